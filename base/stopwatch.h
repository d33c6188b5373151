// Time on the wall clock.

#ifndef GEMMSMITH_BASE_STOPWATCH_H_
#define GEMMSMITH_BASE_STOPWATCH_H_

#include <chrono>

namespace gemmsmith {

class Stopwatch {
 public:
  double Seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_BASE_STOPWATCH_H_
