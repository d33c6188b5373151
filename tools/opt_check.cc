#include "tools/opt_check.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "passes/target.h"
#include "tools/results.h"
#include "tools/verify.h"

namespace gemmsmith {
namespace {

double ToleranceFor(const OptFlags& flags, const Compilation& compilation) {
  const auto allows_tf32 = [](const proto::AutotuningLog& log) {
    return log.problem().gemm().allow_tf32() || log.problem().attention().allow_tf32();
  };
  const bool rounds = compilation.target().capabilities().has_tf32 &&
                      std::ranges::any_of(compilation.autotuning().logs.logs(), allows_tf32);
  return DefaultTolerance(compilation.signature(), flags.compile.fast_math || rounds);
}

// A quantised run may be this much further off than the measured one, which rounds in other places.
constexpr double kQuantizationSlack = 2;
constexpr size_t kLayersNamed = 5;

// Says what quantising costs, and checks that the run is off by no more than that explains.
absl::StatusOr<ResultCheck> PrepareQuantizedCheck(const OptFlags& flags,
                                                  std::span<const Tensor> arguments,
                                                  std::vector<Tensor> expected,
                                                  Compilation& compilation, Console& console) {
  console.Progress("measuring each layer's error");
  GS_ASSIGN_OR_RETURN(const QuantizationError cost, compilation.MeasureQuantization(arguments));
  const double tolerance = flags.verify_tolerance.value_or(ToleranceFor(flags, compilation) +
                                                           kQuantizationSlack * cost.error);
  return [expected = std::move(expected), cost, tolerance,
          &console](std::span<const Tensor> actual) {
    const double error = ResultError(actual, expected);
    console.Note(
        absl::StrFormat("quantising %s gives a relative error of %.2g against the original graph",
                        Count(std::ssize(cost.layers), "layer"), error));
    if (!cost.layers.empty())
      console.Note("these contribute most, each by itself; --quantize-except takes their names:");
    for (const auto& layer :
         std::span(cost.layers).first(std::min(kLayersNamed, cost.layers.size())))
      console.Note(absl::StrFormat("  %-8.2g %s", layer.error, layer.weights));
    if (std::isfinite(error) && error <= tolerance) return absl::OkStatus();
    return absl::DataLossError(absl::StrFormat(
        "the results differ from the original graph's by %.2e, with a tolerance of %.2e", error,
        tolerance));
  };
}

}  // namespace

absl::StatusOr<ResultCheck> PrepareCheck(const OptFlags& flags, const Inputs& inputs,
                                         Compilation& compilation, Console& console) {
  std::vector<int> all(compilation.signature().arguments.size());
  std::iota(all.begin(), all.end(), 0);
  console.Progress("evaluating the original graph");
  GS_ASSIGN_OR_RETURN(const std::vector<Tensor> arguments, inputs.Get(all));
  std::vector<Eigenpairs> eighs;
  GS_ASSIGN_OR_RETURN(std::vector<Tensor> expected, compilation.Evaluate(arguments, &eighs));
  if (!flags.run_flags.donate.empty()) GS_RETURN_IF_ERROR(Detach(expected));
  if (flags.compile.quantize.bits != 0)
    return PrepareQuantizedCheck(flags, arguments, std::move(expected), compilation, console);
  GS_ASSIGN_OR_RETURN(const std::vector<int> free_signs, compilation.ResultsFromEigenvectors());
  const VerifyOptions options = {
      .tolerance = flags.verify_tolerance.value_or(ToleranceFor(flags, compilation)),
      .free_column_signs = free_signs,
      .eighs = eighs};
  return [expected = std::move(expected), options, &console](std::span<const Tensor> actual) {
    GS_ASSIGN_OR_RETURN(const double error, CompareResults(actual, expected, options));
    std::string note = absl::StrFormat(
        "verified against the original graph: relative error %.2g, with a tolerance of %.2g", error,
        options.tolerance);
    if (!options.free_column_signs.empty()) {
      absl::StrAppend(&note, ", ignoring the signs of the columns of result",
                      absl::StrJoin(options.free_column_signs, ", result"));
    }
    console.Note(note);
    return absl::OkStatus();
  };
}

}  // namespace gemmsmith
