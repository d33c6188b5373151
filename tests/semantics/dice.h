// Seeded choices that are the same on every machine.

#ifndef GEMMSMITH_TESTS_SEMANTICS_DICE_H_
#define GEMMSMITH_TESTS_SEMANTICS_DICE_H_

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <random>
#include <vector>

#include "tests/semantics/graph_writer.h"

namespace gemmsmith::graphs {

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  // The standard fixes the engine's output, but not that of its distributions.
  int64_t Below(int64_t end) { return static_cast<int64_t>(random_() % end); }
  bool OneIn(int64_t count) { return Below(count) == 0; }

  template <typename T>
  T Any(const std::vector<T>& choices) {
    return choices[Below(std::ssize(choices))];
  }
  template <typename T>
  T Any(std::initializer_list<T> choices) {
    return Any(std::vector<T>(choices));
  }

  Ints Shuffled(Ints values) {
    for (int64_t i = std::ssize(values); i > 1; --i) std::swap(values[i - 1], values[Below(i)]);
    return values;
  }

  Ints SomeOf(const Ints& values) {
    Ints some;
    std::ranges::copy_if(values, std::back_inserter(some), [&](int64_t) { return OneIn(2); });
    return some;
  }

 private:
  std::mt19937_64 random_;
};

}  // namespace gemmsmith::graphs

#endif  // GEMMSMITH_TESTS_SEMANTICS_DICE_H_
