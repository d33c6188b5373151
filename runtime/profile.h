// The time that each op of a run took, as a table and as a trace.

#ifndef GEMMSMITH_RUNTIME_PROFILE_H_
#define GEMMSMITH_RUNTIME_PROFILE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace gemmsmith {

namespace proto {
class OpInfo;
}  // namespace proto

// The most that a device can do. Zeros mean that it has not been measured.
struct Roofline {
  double flops_per_second = 0;
  double bytes_per_second = 0;
};

// Gathers any number of runs of one executable, from one thread at a time.
class Profile {
 public:
  struct Op {
    std::string name;
    std::string source;
    int64_t flops = 0;  // This and `bytes` are for one run of the op.
    int64_t bytes = 0;
    int64_t runs = 0;
    double seconds = 0;  // Over all its runs.
  };

  // `share` is the part of the op's work that was not padding.
  void Record(const proto::OpInfo& info, double seconds, double share = 1);
  void CountCall() { ++calls_; }

  // One line for each op, the slowest first, with its share of the time and of its limit. The
  // last line gives the time of a call, and the share of each kind of op.
  std::string Table(const Roofline& roofline) const;

  // JSON in the Trace Event Format, which Perfetto opens. The ops are laid end to end.
  std::string Trace(const Roofline& roofline) const;

 private:
  struct Event {
    int op;
    double seconds;
  };

  // As if every run had taken the op's median time, which one interruption does not move.
  std::vector<Op> TypicalOps() const;

  absl::flat_hash_map<const proto::OpInfo*, int> positions_;
  std::vector<Op> ops_;
  std::vector<Event> events_;
  int64_t calls_ = 0;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_PROFILE_H_
