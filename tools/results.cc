#include "tools/results.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"

namespace gemmsmith {
namespace {

// 64-bit integers do not all fit in a double.
std::string FormatElement(const Tensor& tensor, int64_t index) {
  switch (tensor.spec().type) {
    case proto::I64:
      return absl::StrCat(static_cast<const int64_t*>(tensor.data())[index]);
    case proto::U64:
      return absl::StrCat(static_cast<const uint64_t*>(tensor.data())[index]);
    default:
      return absl::StrFormat("%.*g", IsFloat(tensor.spec().type) ? 6 : 10, tensor.Get(index));
  }
}

std::string SummarizeRange(const Tensor& tensor) {
  double lowest = std::numeric_limits<double>::infinity();
  double highest = -lowest;
  double sum = 0;
  int64_t nans = 0;
  const int64_t count = tensor.spec().elements();
  for (int64_t i = 0; i < count; ++i) {
    const double value = tensor.Get(i);
    if (std::isnan(value)) {
      ++nans;
      continue;
    }
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
    sum += value;
  }
  if (nans == count) return "all NaN";
  return absl::StrFormat("min %g, mean %g, max %g%s", lowest,
                         sum / static_cast<double>(count - nans), highest,
                         nans > 0 ? absl::StrCat(", ", nans, " NaN") : "");
}

}  // namespace

std::string ResultKey(size_t index) { return absl::StrCat("result", index); }

std::string SummarizeResults(std::span<const Tensor> results) {
  constexpr int64_t kMostShownWhole = 8;
  constexpr int64_t kShownOtherwise = 4;
  std::string text;
  for (size_t r = 0; r < results.size(); ++r) {
    const Tensor& result = results[r];
    const int64_t count = result.spec().elements();
    const bool whole = count <= kMostShownWhole;
    absl::StrAppend(&text, ResultKey(r), ": ", result.spec().ToString(), " [");
    for (int64_t i = 0; i < (whole ? count : kShownOtherwise); ++i) {
      absl::StrAppend(&text, i > 0 ? ", " : "", FormatElement(result, i));
    }
    absl::StrAppend(&text, whole ? "]" : ", ...] " + SummarizeRange(result), "\n");
  }
  return text;
}

absl::Status Detach(std::vector<Tensor>& tensors) {
  for (Tensor& tensor : tensors) {
    GS_ASSIGN_OR_RETURN(Tensor copy, Tensor::Allocate(tensor.spec()));
    if (const int64_t bytes = tensor.spec().bytes()) std::memcpy(copy.data(), tensor.data(), bytes);
    tensor = std::move(copy);
  }
  return absl::OkStatus();
}

}  // namespace gemmsmith
