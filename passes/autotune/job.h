// The autotuner's unit of work, and its warnings about those.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_JOB_H_
#define GEMMSMITH_PASSES_AUTOTUNE_JOB_H_

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "passes/autotune/autotuner.h"

namespace gemmsmith {

// The ops that share a problem and a record, and so a choice.
struct Job {
  bool decided() const { return choice.has_algorithm(); }
  std::string DescribeFailure(const proto::AutotuneResult& result) const;

  const TuningSite* site = nullptr;  // The first.
  double cost = 0;                   // To one call of the model.
  double run_seconds = 0;            // Of its choice, if that has been timed.
  proto::AutotuningLog log;
  proto::GemmBackendConfig choice;
  bool keeps_record = false;  // Whether the op's record stands, if nothing better is found.
  bool tried_bucket = false;
};

// Adds a job for each distinct site, in order, and returns the number of each site's job.
std::vector<size_t> GatherJobs(std::span<const TuningSite> sites, const Backend& backend,
                               std::vector<Job>& jobs);

// Gathers the problems that a warning applies to, so that it is said once.
class Warnings {
 public:
  // Also notes the warning in the problem's log.
  void Add(proto::AutotuningLog& log, const std::string& text);
  void Flush(const std::function<void(const std::string&)>& warn);

 private:
  struct Group {
    std::string text;
    std::string first;
    int count = 0;
  };

  std::vector<Group> groups_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_JOB_H_
