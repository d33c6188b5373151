#include "compiler/quantization_error.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/checkpoint.h"
#include "base/status_macros.h"

namespace gemmsmith {

double ResultError(std::span<const Tensor> actual, std::span<const Tensor> expected) {
  double worst = 0;
  for (size_t r = 0; r < expected.size(); ++r) {
    const bool is_float = IsFloat(expected[r].spec().type);
    double errors = 0;
    double total = 0;
    for (int64_t i = 0, count = expected[r].spec().elements(); i < count; ++i) {
      const double a = actual[r].Get(i);
      const double e = expected[r].Get(i);
      if (std::isfinite(e)) total += is_float ? e * e : 1;
      if (a == e || (std::isnan(a) && std::isnan(e))) continue;
      if (!std::isfinite(a - e)) return INFINITY;
      errors += is_float ? (a - e) * (a - e) : 1;
    }
    if (errors > 0) worst = std::max(worst, is_float ? std::sqrt(errors / total) : errors / total);
  }
  return worst;
}

absl::StatusOr<QuantizationError> MeasureLayers(const Executable& switched,
                                                std::span<const Tensor> arguments,
                                                std::span<const std::string> layers) {
  std::vector<Tensor> all(arguments.begin(), arguments.end());
  for (size_t i = 0; i < layers.size(); ++i) {
    GS_ASSIGN_OR_RETURN(all.emplace_back(), Tensor::Allocate({proto::I1, {}}));
  }
  if (all.size() != switched.signature().arguments.size())
    return absl::InvalidArgumentError("measuring the error needs a value for every argument");
  GS_ASSIGN_OR_RETURN(const Model model, switched.BindWeights([&](int i) { return all[i]; }));
  std::vector<Tensor> rest;
  for (const int argument : model.parameters()) rest.push_back(all[argument]);
  const auto run = [&](size_t first, size_t end) -> absl::StatusOr<std::vector<Tensor>> {
    GS_RETURN_IF_ERROR(Checkpoint());
    for (size_t i = 0; i < layers.size(); ++i)
      all[arguments.size() + i].Set(0, i >= first && i < end ? 1 : 0);
    return model.Run(rest);
  };
  GS_ASSIGN_OR_RETURN(const std::vector<Tensor> exact, run(0, 0));
  GS_ASSIGN_OR_RETURN(std::vector<Tensor> results, run(0, layers.size()));
  QuantizationError report = {ResultError(results, exact)};
  for (size_t i = 0; i < layers.size(); ++i) {
    GS_ASSIGN_OR_RETURN(results, run(i, i + 1));
    report.layers.push_back({layers[i], ResultError(results, exact)});
  }
  std::ranges::stable_sort(report.layers, std::greater(), &QuantizationError::Layer::error);
  return report;
}

}  // namespace gemmsmith
