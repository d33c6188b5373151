#include "runtime/profile.h"

#include <algorithm>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "proto/executable.pb.h"

namespace gemmsmith {
namespace {

// An event takes about 200 bytes of JSON, so this bounds a trace to 40 MB.
constexpr size_t kMaxEvents = 200'000;

double Rate(int64_t amount, double seconds) {
  return seconds > 0 ? static_cast<double>(amount) / seconds : 0;
}

// How close one run came to the nearer of the two limits, such as "87% of compute".
std::string ShareOfLimit(const Profile::Op& op, double seconds, const Roofline& roofline) {
  if (roofline.flops_per_second <= 0 || roofline.bytes_per_second <= 0) return "-";
  const double compute = Rate(op.flops, seconds) / roofline.flops_per_second;
  const double memory = Rate(op.bytes, seconds) / roofline.bytes_per_second;
  return absl::StrFormat("%.0f%% of %s", 100 * std::max(compute, memory),
                         compute > memory ? "compute" : "memory");
}

// Such as ": 90.0% gemm, 10.0% fusion". An op's kind is the first word of its name.
std::string SharesByKind(const std::vector<Profile::Op>& ops, double total) {
  if (total <= 0) return "";
  std::map<std::string, double> seconds;
  for (const Profile::Op& op : ops) seconds[op.name.substr(0, op.name.find(' '))] += op.seconds;
  std::vector<std::pair<std::string, double>> kinds(seconds.begin(), seconds.end());
  std::ranges::stable_sort(kinds, std::greater(), [](const auto& kind) { return kind.second; });
  std::string text;
  for (const auto& [kind, time] : kinds) {
    absl::StrAppendFormat(&text, "%s%.1f%% %s", text.empty() ? ": " : ", ", 100 * time / total,
                          kind);
  }
  return text;
}

std::string JsonString(absl::string_view text) {
  return nlohmann::json(text).dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false,
                                   nlohmann::json::error_handler_t::replace);
}

}  // namespace

void Profile::Record(const proto::OpInfo& info, double seconds, double share) {
  const auto [position, is_new] = positions_.try_emplace(&info, ops_.size());
  const auto part = [&](int64_t all) {
    return static_cast<int64_t>(share * static_cast<double>(all));
  };
  const int64_t bytes = info.weight_bytes() + part(info.bytes() - info.weight_bytes());
  if (is_new) ops_.push_back({info.name(), info.source(), part(info.flops()), bytes});
  Op& op = ops_[position->second];
  ++op.runs;
  op.seconds += seconds;
  if (events_.size() < kMaxEvents) events_.push_back({position->second, seconds});
}

std::vector<Profile::Op> Profile::TypicalOps() const {
  std::vector<std::vector<double>> times(ops_.size());
  for (const Event& event : events_) times[event.op].push_back(event.seconds);
  std::vector<Op> typical = ops_;
  for (size_t i = 0; i < typical.size(); ++i) {
    if (times[i].empty()) continue;
    const auto median = times[i].begin() + std::ssize(times[i]) / 2;
    std::ranges::nth_element(times[i], median);
    typical[i].seconds = *median * static_cast<double>(typical[i].runs);
  }
  return typical;
}

std::string Profile::Table(const Roofline& roofline) const {
  std::vector<Op> ranked = TypicalOps();
  std::ranges::stable_sort(ranked, std::greater(), &Op::seconds);
  double total = 0;
  int name_width = 2;
  for (const Op& op : ranked) {
    total += op.seconds;
    name_width = std::max(name_width, static_cast<int>(op.name.size()));
  }
  std::string table =
      absl::StrFormat("%6s %10s %6s %8s %7s %16s  %-*s  %s\n", "share", "us/run", "runs", "GFLOP/s",
                      "GB/s", "limit", name_width, "op", "source");
  for (const Op& op : ranked) {
    const double seconds = op.seconds / static_cast<double>(op.runs);
    absl::StrAppendFormat(&table, "%5.1f%% %10.1f %6d %8.1f %7.1f %16s  %-*s  %s\n",
                          total > 0 ? 100 * op.seconds / total : 0, seconds * 1e6, op.runs,
                          Rate(op.flops, seconds) * 1e-9, Rate(op.bytes, seconds) * 1e-9,
                          ShareOfLimit(op, seconds, roofline), name_width, op.name, op.source);
  }
  absl::StrAppendFormat(&table, "%d ops, %.3f ms for each call%s\n", ranked.size(),
                        total * 1e3 / static_cast<double>(std::max<int64_t>(calls_, 1)),
                        SharesByKind(ranked, total));
  return table;
}

std::string Profile::Trace(const Roofline& roofline) const {
  std::string json =
      R"({"displayTimeUnit": "ns", "traceEvents": [
{"ph": "M", "pid": 1, "tid": 1, "name": "process_name", "args": {"name": "gemmsmith"}})";
  // Whole nanoseconds, so that rounding cannot make one event overlap the next.
  int64_t start = 0;
  for (const Event& event : events_) {
    const Op& op = ops_[event.op];
    const auto length = static_cast<int64_t>(event.seconds * 1e9);
    absl::StrAppendFormat(&json,
                          ",\n"
                          R"({"ph": "X", "pid": 1, "tid": 1, "ts": %.3f, "dur": %.3f, "name": %s, )"
                          R"("args": {"source": %s, "flops": %d, "bytes": %d, "limit": "%s"}})",
                          static_cast<double>(start) * 1e-3, static_cast<double>(length) * 1e-3,
                          JsonString(op.name), JsonString(op.source), op.flops, op.bytes,
                          ShareOfLimit(op, event.seconds, roofline));
    start += length + 1;
  }
  return absl::StrCat(json, "\n]}\n");
}

}  // namespace gemmsmith
