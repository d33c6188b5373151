// Winners that outlive a process: results files, and the cache, which has one such file for each.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_RESULTS_H_
#define GEMMSMITH_PASSES_AUTOTUNE_RESULTS_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>

#include "absl/status/statusor.h"
#include "passes/backend.h"
#include "proto/autotuning.pb.h"

namespace gemmsmith {

inline constexpr int kLogVersion = 1;

using ResultEntry = proto::AutotuneResults::Entry;

// Such as "cpu x86-64-avx2, AMD EPYC 7B13, 2 threads, oneDNN 2.6.3".
std::string DescribeTarget(const proto::TargetDescription& target);

// The target without its libraries' versions.
proto::TargetDescription HardwareOf(proto::TargetDescription target);

// The entry for the log's problem and target, with `result` as its winner.
ResultEntry MakeEntry(const proto::AutotuningLog& log, const proto::AutotuneResult& result);

struct ResultQuery {
  const Backend& backend;
  const proto::Problem& problem;
  int level = 0;                     // The least that an entry must have been checked at.
  std::optional<bool> cold_weights;  // Empty if either will do.
};

// The Find methods below fail with kNotFound if nothing is stored for the problem. Any other error
// says why what is stored cannot be used.

// Entries in a fixed order, one for each problem, target and state of the weights.
class ResultSet {
 public:
  // Fails with kDataLoss if the file is damaged, cut short, or of another version.
  static absl::StatusOr<ResultSet> Read(const std::string& path);
  absl::Status Write(const std::string& path) const;
  proto::AutotuneResults ToProto() const;

  // Fails if `path` is a file that this build cannot read whole, such as a later release's. Call it
  // before writing a results file.
  static absl::Status CheckReplaceable(const std::string& path);

  // Of two entries for one thing it keeps the better checked, and then the faster, so the order in
  // which sets are merged does not matter.
  void Merge(const ResultSet& other);
  void Replace(ResultEntry entry);

  // An entry with the other state of the weights serves if there is no better.
  absl::StatusOr<ResultEntry> Find(const ResultQuery& query) const;

  // The winner of a race for any problem in the query's bucket, with the same state of the weights.
  absl::StatusOr<ResultEntry> FindInBucket(const ResultQuery& query) const;

  size_t size() const { return entries_.size(); }

 private:
  // The problem's name and bytes, the target's bytes, and whether the weights were cold.
  using Key = std::tuple<std::string, std::string, std::string, bool>;

  static Key KeyOf(const ResultEntry& entry);
  void Add(ResultEntry entry);

  std::map<Key, ResultEntry> entries_;
};

// Either may be empty.
struct CacheFolders {
  CacheFolders Within(absl::string_view name) const;

  std::string writable;
  std::string base;  // Read where the other has nothing, and never written.
};

// Folders that any number of processes may share. A file appears whole or not at all, and the last
// writer wins, so there is no lock for a killed process to leave behind.
class ResultCache {
 public:
  explicit ResultCache(CacheFolders folders) : folders_(std::move(folders)) {}

  absl::StatusOr<ResultEntry> Find(const ResultQuery& query);
  absl::Status Store(const ResultEntry& entry) const;

  // A candidate that has ended one process is not raced again on that target.
  absl::Status StoreFault(const proto::AutotuningLog& log,
                          const proto::AutotuneResult& result) const;
  bool HasFaulted(const proto::Problem& problem, const proto::TargetDescription& target,
                  const proto::Algorithm& algorithm) const;

 private:
  absl::StatusOr<ResultEntry> FindIn(const std::string& folder, const ResultQuery& query);
  const std::set<std::string>& Listing(const std::string& folder);

  CacheFolders folders_;
  std::map<std::string, std::set<std::string>> listings_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_RESULTS_H_
