#include "passes/autotune/results.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <system_error>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/status_macros.h"
#include "ir/problem_info.h"
#include "passes/autotune/buckets.h"
#include "passes/autotune/messages.h"

namespace gemmsmith {
namespace {

constexpr int kResultsVersion = 3;
constexpr int kEntryVersion = 1;

// A processor that is not present has no model, and takes the results of any of its architecture,
// and of its threads if it is a CPU. Otherwise only the libraries that the entry's own algorithm
// rests on must be unchanged.
bool Serves(const ResultEntry& entry, const Backend& backend) {
  const proto::TargetDescription& stored = entry.target();
  const proto::TargetDescription& wanted = backend.description();
  if (wanted.model().empty() && backend.device() == nullptr) {
    return stored.kind() == wanted.kind() && stored.architecture() == wanted.architecture() &&
           (wanted.kind() != "cpu" || stored.parallelism() == wanted.parallelism());
  }
  return HardwareOf(stored).SerializeAsString() == HardwareOf(wanted).SerializeAsString() &&
         std::ranges::all_of(backend.VersionsOf(entry.result().algorithm_config()),
                             [&](const std::string& version) {
                               return std::ranges::count(stored.libraries(), version) > 0;
                             });
}

absl::Status CheckEntry(const ResultEntry& entry, const ResultQuery& query) {
  const auto unusable = [](const auto&... why) {
    return absl::FailedPreconditionError(absl::StrCat(why...));
  };
  if (entry.version() != kEntryVersion) {
    return unusable("the entry has version ", entry.version(), ", and this build reads version ",
                    kEntryVersion);
  }
  if (!Serves(entry, query.backend)) {
    return unusable("the entry is for ", DescribeTarget(entry.target()), "; this is ",
                    DescribeTarget(query.backend.description()));
  }
  const proto::AutotuneResult& result = entry.result();
  if (result.has_failure() || !result.has_algorithm_config() ||
      result.gemm().algorithm() != AlgorithmNumber(result.algorithm_config())) {
    return unusable("the entry's algorithm is unknown or damaged");
  }
  const absl::Status valid = query.backend.Plan(query.problem, result.algorithm_config()).status();
  if (!valid.ok()) return unusable("the entry's algorithm is not valid here: ", valid.message());
  if (entry.autotune_level() < query.level) {
    return unusable("the entry was made at level ", entry.autotune_level(), ", below level ",
                    query.level);
  }
  return absl::OkStatus();
}

// The lesser is the better.
auto Rank(const ResultEntry& entry) {
  return std::tuple(entry.version() != kEntryVersion, -int64_t{entry.autotune_level()},
                    !entry.result().has_run_time(), ToSeconds(entry.result().run_time()),
                    entry.SerializeAsString());
}

absl::StatusOr<proto::AutotuneResults> ReadResults(const std::string& path, bool skip_unknown) {
  proto::AutotuneResults results;
  GS_RETURN_IF_ERROR(ReadMessage(path, results, skip_unknown));
  if (results.version() != 0 && results.version() != kResultsVersion) {
    return absl::DataLossError(absl::StrCat(path, " has version ", results.version(),
                                            ", and this build reads version ", kResultsVersion));
  }
  if (results.version() == 0 || !results.has_result_count()) {
    return absl::DataLossError(absl::StrCat(path, " is cut short, or holds no autotuning results"));
  }
  return results;
}

absl::Status CheckWhole(const std::string& path) {
  GS_ASSIGN_OR_RETURN(const auto results, ReadResults(path, /*skip_unknown=*/false));
  for (const ResultEntry& entry : results.results()) {
    if (entry.version() == kEntryVersion) continue;
    return absl::DataLossError(absl::StrCat(path, " has an entry of version ", entry.version()));
  }
  return absl::OkStatus();
}

// Names start with the problem, so that a miss can find what other targets have stored for it.
std::string CachePrefix(const proto::Problem& problem) {
  return absl::StrFormat("%016x-", StableHash(problem));
}

std::string CacheSuffix(bool cold_weights) {
  return cold_weights ? "-cold.textproto" : "-warm.textproto";
}

std::string FaultName(const proto::Problem& problem, const proto::TargetDescription& target,
                      const proto::Algorithm& algorithm) {
  return absl::StrFormat("/%016x-%016x-%016x.txt", StableHash(problem), StableHash(target),
                         StableHash(algorithm));
}

std::string CacheName(const proto::Problem& problem, const proto::TargetDescription& target,
                      bool cold_weights) {
  return absl::StrFormat("%s%016x%s", CachePrefix(problem), StableHash(target),
                         CacheSuffix(cold_weights));
}

absl::StatusOr<ResultEntry> FindInFile(const std::string& path, const ResultQuery& query) {
  std::error_code error;
  if (!std::filesystem::exists(path, error)) return absl::NotFoundError("there is no entry");
  GS_ASSIGN_OR_RETURN(const ResultSet set, ResultSet::Read(path));
  absl::StatusOr<ResultEntry> entry = set.Find(query);
  if (!absl::IsNotFound(entry.status())) return entry;
  return absl::DataLossError(absl::StrCat(path, " is not about the problem that its name says"));
}

}  // namespace

std::string DescribeTarget(const proto::TargetDescription& target) {
  std::vector<std::string> parts = {absl::StrCat(target.kind(), " ", target.architecture())};
  if (!target.model().empty()) parts.push_back(target.model());
  if (target.parallelism() > 0) {
    parts.push_back(absl::StrCat(target.parallelism(),
                                 target.kind() == "cpu" ? " thread" : " multiprocessor",
                                 target.parallelism() == 1 ? "" : "s"));
  }
  parts.insert(parts.end(), target.libraries().begin(), target.libraries().end());
  return absl::StrJoin(parts, ", ");
}

proto::TargetDescription HardwareOf(proto::TargetDescription target) {
  target.clear_libraries();
  return target;
}

ResultEntry MakeEntry(const proto::AutotuningLog& log, const proto::AutotuneResult& result) {
  ResultEntry entry;
  entry.set_device(DescribeTarget(log.target()));
  entry.set_hlo(log.fusion_name());
  entry.set_version(kEntryVersion);
  *entry.mutable_problem() = log.problem();
  *entry.mutable_target() = log.target();
  entry.set_autotune_level(log.autotune_level());
  entry.set_cold_weights(log.cold_weights());
  *entry.mutable_result() = result;
  entry.mutable_result()->clear_verdict();
  entry.mutable_result()->clear_samples();
  entry.mutable_result()->clear_spread();
  return entry;
}

absl::StatusOr<ResultSet> ResultSet::Read(const std::string& path) {
  GS_ASSIGN_OR_RETURN(auto results, ReadResults(path, /*skip_unknown=*/true));
  ResultSet set;
  for (ResultEntry& entry : *results.mutable_results()) set.Add(std::move(entry));
  return set;
}

absl::Status ResultSet::Write(const std::string& path) const {
  return WriteMessage(path, ToProto());
}

proto::AutotuneResults ResultSet::ToProto() const {
  proto::AutotuneResults results;
  results.set_version(kResultsVersion);
  for (const auto& [key, entry] : entries_) *results.add_results() = entry;
  results.set_result_count(results.results_size());
  return results;
}

absl::Status ResultSet::CheckReplaceable(const std::string& path) {
  std::error_code error;
  if (!IsReplacedOnWrite(path) || std::filesystem::file_size(path, error) == 0 || error) {
    return absl::OkStatus();
  }
  const absl::Status whole = CheckWhole(path);
  if (whole.ok()) return whole;
  return absl::FailedPreconditionError(absl::StrCat(
      "the results would replace a file that this release cannot read whole: ", whole.message(),
      "; write them to another path, or delete that file"));
}

ResultSet::Key ResultSet::KeyOf(const ResultEntry& entry) {
  return {ValidateProblem(entry.problem()).ok() ? NameOf(entry.problem()) : "",
          entry.problem().SerializeAsString(), entry.target().SerializeAsString(),
          entry.cold_weights()};
}

void ResultSet::Add(ResultEntry entry) {
  const auto [place, is_new] = entries_.try_emplace(KeyOf(entry));
  if (is_new || Rank(entry) < Rank(place->second)) place->second = std::move(entry);
}

void ResultSet::Merge(const ResultSet& other) {
  for (const auto& [key, entry] : other.entries_) Add(entry);
}

void ResultSet::Replace(ResultEntry entry) {
  ResultEntry& place = entries_[KeyOf(entry)];
  place = std::move(entry);
}

absl::StatusOr<ResultEntry> ResultSet::Find(const ResultQuery& query) const {
  const Key first = {NameOf(query.problem), query.problem.SerializeAsString(), "", false};
  absl::StatusOr<ResultEntry> found = absl::NotFoundError("there is no entry");
  for (auto it = entries_.lower_bound(first);
       it != entries_.end() && std::get<1>(it->first) == std::get<1>(first); ++it) {
    const ResultEntry& entry = it->second;
    if (const absl::Status status = CheckEntry(entry, query); status.ok()) {
      if (query.cold_weights.value_or(true) == entry.cold_weights()) return entry;
      if (!found.ok()) found = entry;
    } else if (!found.ok() && (absl::IsNotFound(found.status()) || Serves(entry, query.backend))) {
      found = status;
    }
  }
  return found;
}

absl::StatusOr<ResultEntry> ResultSet::FindInBucket(const ResultQuery& query) const {
  const std::string bucket = BucketOf(query.problem).key.SerializeAsString();
  for (const auto& [key, entry] : entries_) {
    if (entry.result().has_run_time() && ValidateProblem(entry.problem()).ok() &&
        query.cold_weights.value_or(entry.cold_weights()) == entry.cold_weights() &&
        BucketOf(entry.problem()).key.SerializeAsString() == bucket &&
        CheckEntry(entry, {query.backend, entry.problem(), query.level}).ok()) {
      return entry;
    }
  }
  return absl::NotFoundError("there is no entry");
}

CacheFolders CacheFolders::Within(absl::string_view name) const {
  const auto within = [&](const std::string& folder) {
    return folder.empty() ? folder : absl::StrCat(folder, "/", name);
  };
  return {within(writable), within(base)};
}

const std::set<std::string>& ResultCache::Listing(const std::string& folder) {
  const auto [listing, is_new] = listings_.try_emplace(folder);
  if (!is_new) return listing->second;
  std::error_code error;
  for (std::filesystem::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    listing->second.insert(file->path().filename());
  }
  return listing->second;
}

absl::StatusOr<ResultEntry> ResultCache::FindIn(const std::string& folder,
                                                const ResultQuery& query) {
  if (folder.empty()) return absl::NotFoundError("there is no cache");
  const bool cold = query.cold_weights.value_or(true);
  absl::StatusOr<ResultEntry> found =
      FindInFile(folder + "/" + CacheName(query.problem, query.backend.description(), cold), query);
  if (!absl::IsNotFound(found.status())) return found;

  const std::string prefix = CachePrefix(query.problem);
  const std::string suffix = query.cold_weights ? CacheSuffix(cold) : ".textproto";
  const std::set<std::string>& names = Listing(folder);
  for (auto name = names.lower_bound(prefix);
       !found.ok() && name != names.end() && absl::StartsWith(*name, prefix); ++name) {
    if (absl::EndsWith(*name, suffix)) found = FindInFile(folder + "/" + *name, query);
  }
  return found;
}

absl::StatusOr<ResultEntry> ResultCache::Find(const ResultQuery& query) {
  absl::StatusOr<ResultEntry> own = FindIn(folders_.writable, query);
  if (own.ok()) return own;
  absl::StatusOr<ResultEntry> shared = FindIn(folders_.base, query);
  return shared.ok() || absl::IsNotFound(own.status()) ? shared : own;
}

absl::Status ResultCache::StoreFault(const proto::AutotuningLog& log,
                                     const proto::AutotuneResult& result) const {
  if (folders_.writable.empty())
    return absl::FailedPreconditionError("there is no --autotune-cache=DIR to note it in");
  const std::string folder = folders_.Within("faults").writable;
  GS_RETURN_IF_ERROR(CreateFolder(folder));
  return WriteFile(
      folder + FaultName(log.problem(), log.target(), result.algorithm_config()),
      absl::StrCat(log.fusion_name(), ": ", result.summary(), ": ", result.failure().msg(), "\n"));
}

bool ResultCache::HasFaulted(const proto::Problem& problem, const proto::TargetDescription& target,
                             const proto::Algorithm& algorithm) const {
  const CacheFolders faults = folders_.Within("faults");
  return std::ranges::any_of(
      std::array{faults.writable, faults.base}, [&](const std::string& folder) {
        std::error_code error;
        return !folder.empty() &&
               std::filesystem::exists(folder + FaultName(problem, target, algorithm), error);
      });
}

absl::Status ResultCache::Store(const ResultEntry& entry) const {
  if (folders_.writable.empty()) return absl::OkStatus();
  GS_RETURN_IF_ERROR(CreateFolder(folders_.writable));
  ResultSet set;
  set.Replace(entry);
  return set.Write(folders_.writable + "/" +
                   CacheName(entry.problem(), entry.target(), entry.cold_weights()));
}

}  // namespace gemmsmith
