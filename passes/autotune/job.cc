#include "passes/autotune/job.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "ir/problem_info.h"

namespace gemmsmith {
namespace {

using Log = proto::AutotuningLog;
using Result = proto::AutotuneResult;

constexpr int kLocationsInLog = 8;

void DescribeTargetInLog(const proto::TargetDescription& target, Log& log) {
  *log.mutable_target() = target;
  log.set_blas_version(absl::StrJoin(target.libraries(), ", "));
  absl::string_view architecture = target.architecture();
  if (int sm = 0;
      absl::ConsumePrefix(&architecture, "sm_") && absl::SimpleAtoi(architecture, &sm)) {
    log.mutable_compute_capability()->set_major(sm / 10);
    log.mutable_compute_capability()->set_minor(sm % 10);
  }
}

}  // namespace

std::string Job::DescribeFailure(const Result& result) const {
  return absl::StrFormat("for %s at %s, candidate %d (%s) failed with %s: %s", log.fusion_name(),
                         log.locations(0), result.gemm().algorithm(), result.summary(),
                         Result::FailureKind_Name(result.failure().kind()), result.failure().msg());
}

std::vector<size_t> GatherJobs(std::span<const TuningSite> sites, const Backend& backend,
                               std::vector<Job>& jobs) {
  std::map<std::pair<std::string, std::string>, size_t> positions;
  std::vector<size_t> job_of_site;
  double weight_bytes = 0;
  for (const TuningSite& site : sites) {
    const std::string record = site.recorded.ok() ? site.recorded->SerializeAsString()
                                                  : std::string(site.recorded.status().message());
    const auto [it, is_new] =
        positions.try_emplace({site.problem.SerializeAsString(), record}, jobs.size());
    if (is_new) jobs.push_back({.site = &site});
    Job& job = jobs[it->second];
    job.cost += NominalSecondsOf(site.problem) * site.runs_per_call;
    job.log.set_fusion_count(job.log.fusion_count() + 1);
    if (job.log.locations_size() < kLocationsInLog) job.log.add_locations(site.location);
    weight_bytes += static_cast<double>(ConstantBytesOf(site.problem));
    job_of_site.push_back(it->second);
  }
  const std::shared_ptr<Device> device = backend.device();
  const bool outgrown = device && weight_bytes > static_cast<double>(device->cache_bytes());
  for (Job& job : jobs) {
    const proto::Problem& problem = job.site->problem;
    *job.log.mutable_problem() = problem;
    job.log.set_fusion_name(NameOf(problem));
    job.log.set_cold_weights(outgrown && ConstantBytesOf(problem) > 0);
    DescribeTargetInLog(backend.description(), job.log);
  }
  return job_of_site;
}

void Warnings::Add(Log& log, const std::string& text) {
  absl::StrAppend(log.mutable_note(), log.note().empty() ? "" : "; ", text);
  auto it = std::ranges::find(groups_, text, &Group::text);
  if (it == groups_.end()) it = groups_.insert(it, {text, log.fusion_name()});
  ++it->count;
}

void Warnings::Flush(const std::function<void(const std::string&)>& warn) {
  for (const auto& [text, first, count] : std::exchange(groups_, {})) {
    const std::string others = absl::StrCat(" and ", count - 1, count == 2 ? " other" : " others");
    if (warn) warn(absl::StrCat(first, count == 1 ? "" : others, ": ", text));
  }
}

}  // namespace gemmsmith
