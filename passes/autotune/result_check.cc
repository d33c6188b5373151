#include "passes/autotune/result_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "passes/autotune/eigh_check.h"
#include "passes/autotune/linalg_check.h"
#include "passes/autotune/reference.h"
#include "passes/autotune/sampling.h"
#include "runtime/element_type.h"
#include "runtime/groups.h"

namespace gemmsmith {
namespace {

// The reference takes about 3 ns a term, so this is 12 ms for a problem.
constexpr int64_t kSampledTerms = 1 << 22;
constexpr int64_t kFewestSamples = 64;
constexpr int64_t kMostSamples = 4096;
// A point of a scalar function costs as much as hundreds of terms.
constexpr int64_t kMostScalarPoints = 1024;

// Counts the wrong elements of one result, and describes the first.
class Comparison {
 public:
  Comparison(const Matrices& result, const void* data) : result_(result), data_(data) {}

  // Compares `count` elements along the row from `start`, going round `bounds`.
  void AddRow(const Position& start, int64_t count, std::span<const Bounds> bounds) {
    const ElementType type = result_.type();
    const int64_t stride = result_.layout.column_stride();
    int64_t offset = result_.Offset(start.matrix, start.row, start.column);
    size_t next = 0;
    for (int64_t i = 0; i < count; ++i, offset += stride) {
      // A call for each element would take longer than most candidates do.
      const double actual = type == proto::F32 ? static_cast<const float*>(data_)[offset]
                                               : LoadElement(type, data_, offset);
      if (!(actual >= bounds[next].low && actual <= bounds[next].high)) {
        AddOutlier({start.matrix, start.row, start.column + i}, actual, bounds[next]);
      }
      if (++next == bounds.size()) next = 0;
    }
    compared_ += count;
  }

  std::optional<std::string> Verdict(absl::string_view elements) const {
    if (wrong_ == 0) return std::nullopt;
    return absl::StrFormat("%s; %d of %d %s are wrong", first_, wrong_, compared_, elements);
  }

 private:
  void AddOutlier(const Position& at, double actual, const Bounds& bounds) {
    const bool admits_nan = std::isinf(bounds.low) && bounds.high == -bounds.low;
    if (admits_nan || wrong_++ > 0) return;
    first_ = absl::StrFormat("%s[%d, %d] of matrix %d is %.7g, not from %.7g to %.7g", result_.name,
                             at.row, at.column, at.matrix, actual, bounds.low, bounds.high);
  }

  const Matrices& result_;
  const void* data_;
  int64_t compared_ = 0;
  int64_t wrong_ = 0;
  std::string first_;
};

// Rows of the result are equal if every operand starts them at the same place in its pattern.
struct DistinctRows {
  DistinctRows(std::span<const Position> starts, std::span<const OperandData> operands) {
    absl::flat_hash_map<std::vector<int64_t>, int64_t> known;
    std::vector<int64_t> phases(operands.size());
    for (const Position& start : starts) {
      for (size_t i = 0; i < operands.size(); ++i) {
        const bool read_whole = i > 0 && operands[i].matrices().factor;
        phases[i] = operands[i].Phase(start.matrix, read_whole ? 0 : start.row, 0);
      }
      const auto [place, is_new] = known.try_emplace(phases, std::ssize(firsts));
      if (is_new) firsts.push_back(start);
      of_row.push_back(place->second);
    }
  }

  std::vector<Position> firsts;
  std::vector<int64_t> of_row;  // For each of the starts, the one of `firsts` that it equals.
};

// After how many columns a row of the result repeats.
int64_t ColumnPeriod(const proto::Problem& problem, const Matrices& result,
                     std::span<const OperandData> operands) {
  int64_t period = 1;
  for (const OperandData& operand : operands) {
    const std::string& name = operand.matrices().name;
    const bool along_row = problem.has_gemm() ? name != "A" && name != "group ends" : name == "V";
    if (along_row) period = std::min(result.columns, std::lcm(period, operand.period()));
  }
  return period;
}

// Where rows are in groups, puts each position in the matrix of its row's group.
void AssignGroups(const proto::GemmProblem& gemm, std::span<const OperandData> operands,
                  std::span<Position> positions) {
  if (!gemm.has_group_ends()) return;
  std::vector<int32_t> ends;
  for (int64_t group = 0; group < gemm.batch(0); ++group)
    ends.push_back(static_cast<int32_t>(FindOperand(operands, "group ends")->At(group, 0, 0)));
  std::vector<int64_t> groups;
  ForEachGroup(ends, gemm.m(),
               [&](int64_t group, int64_t /*first*/, int64_t end) { groups.resize(end, group); });
  for (Position& position : positions) position.matrix = groups[position.row];
}

int64_t MatricesOf(const proto::Problem& problem, const Matrices& result) {
  return problem.gemm().has_group_ends() ? 1 : result.count();
}

// The problem with only the keys that exist.
proto::Problem WithTrueKeys(proto::Problem problem, TrueSizes sizes) {
  if (!problem.has_attention()) return problem;
  proto::AttentionProblem& attention = *problem.mutable_attention();
  attention.set_keys(attention.has_true_keys() ? TrueSize(attention.true_keys(), sizes)
                                               : TestedKeys(attention));
  return problem;
}

}  // namespace

absl::StatusOr<ResultCheck> CheckEveryElement(const proto::Problem& problem,
                                              std::span<const OperandData> operands,
                                              const ScalarReference& scalar_reference,
                                              bool rounds_early, TrueSizes sizes) {
  if (problem.has_eigh()) {
    return ResultCheck([eigh = problem.eigh(), operands](std::span<const void* const> results) {
      return CheckEigh(eigh, operands[0], results[0], results[1]);
    });
  }
  if (problem.has_linalg()) return CheckLinalg(problem, operands);
  const Matrices result = ResultsOf(problem).front();
  const int64_t width = ColumnPeriod(problem, result, operands);
  const proto::GemmProblem& gemm = problem.gemm();
  const proto::AttentionProblem& attention = problem.attention();
  const bool is_gemm = problem.has_gemm();
  std::vector<Position> starts;
  const Runs true_rows =
      TrueRuns(result.rows, is_gemm ? gemm.row_limits() : attention.query_limits(), sizes);
  for (const Stretch& matrices :
       TrueRuns(MatricesOf(problem, result),
                is_gemm ? gemm.batch_limits() : attention.batch_limits(), sizes)) {
    for (int64_t matrix = matrices.first; matrix < matrices.end(); ++matrix) {
      for (int64_t i = 0, count = CountOf(true_rows); i < count; ++i)
        starts.push_back({matrix, NumberAt(true_rows, i), 0});
    }
  }
  const Runs true_columns = TrueRuns(result.columns, gemm.column_limits(), sizes);
  const int64_t columns = true_columns.empty() ? 0 : true_columns.back().end();
  AssignGroups(gemm, operands, starts);
  DistinctRows rows(starts, operands);
  GS_ASSIGN_OR_RETURN(std::vector<Bounds> bounds,
                      ComputeReference(WithTrueKeys(problem, sizes), operands, scalar_reference,
                                       rounds_early, rows.firsts, width));
  return ResultCheck([result, width, columns, starts = std::move(starts),
                      of_row = std::move(rows.of_row),
                      bounds = std::move(bounds)](std::span<const void* const> results) {
    Comparison comparison(result, results[0]);
    for (int64_t i = 0; i < std::ssize(of_row); ++i) {
      comparison.AddRow(starts[i], columns, std::span(bounds).subspan(of_row[i] * width, width));
    }
    return comparison.Verdict("elements");
  });
}

absl::StatusOr<ResultCheck> CheckSample(const proto::Problem& problem,
                                        std::span<const OperandData> operands,
                                        const ScalarReference& scalar_reference,
                                        bool rounds_early) {
  const Matrices result = ResultsOf(problem).front();
  // An attention's scores serve a whole row, so it is sampled by rows.
  const int64_t width = problem.has_gemm() ? 1 : result.columns;
  const int64_t limit =
      problem.has_gemm()
          ? std::clamp(kSampledTerms / problem.gemm().k(), kFewestSamples,
                       problem.gemm().has_epilogue() ? kMostScalarPoints : kMostSamples)
          : std::clamp<int64_t>(4 * kMostScalarPoints / problem.attention().keys(), 8, 64);
  std::vector<Position> starts =
      SamplePositions(MatricesOf(problem, result), result.rows, result.columns / width, limit);
  AssignGroups(problem.gemm(), operands, starts);
  GS_ASSIGN_OR_RETURN(std::vector<Bounds> bounds,
                      ComputeReference(WithTrueKeys(problem, {}), operands, scalar_reference,
                                       rounds_early, starts, width));
  return ResultCheck([result, width, starts = std::move(starts),
                      bounds = std::move(bounds)](std::span<const void* const> results) {
    Comparison comparison(result, results[0]);
    for (size_t i = 0; i < starts.size(); ++i) {
      comparison.AddRow(starts[i], width, std::span(bounds).subspan(i * width, width));
    }
    return comparison.Verdict("sampled elements");
  });
}

}  // namespace gemmsmith
