#include "api/tensors.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/checkpoint.h"
#include "base/status_macros.h"

namespace gemmsmith {
namespace {

constexpr int32_t kMaxRank = 64;

std::span<const int64_t> ShapeOf(const gemmsmith_tensor& tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.rank)};
}

TensorSpec SpecOf(const gemmsmith_tensor& tensor) {
  return {static_cast<ElementType>(tensor.type), {tensor.shape, tensor.shape + tensor.rank}};
}

bool Matches(const gemmsmith_tensor& tensor, const TensorSpec& spec) {
  return tensor.type == spec.type &&
         std::ranges::equal(ShapeOf(tensor), spec.shape, [](int64_t given, int64_t wanted) {
           return given >= 0 && (given == wanted || wanted == kUnknownSize);
         });
}

// How many dimensions come before those whose elements lie side by side.
int StridedRank(const gemmsmith_tensor& tensor) {
  if (tensor.strides == nullptr || std::ranges::count(ShapeOf(tensor), 0) > 0) return 0;
  int64_t dense_stride = 1;
  for (int d = tensor.rank - 1; d >= 0; --d) {
    if (tensor.shape[d] != 1 && tensor.strides[d] != dense_stride) return d + 1;
    dense_stride *= tensor.shape[d];
  }
  return 0;
}

// Both say what is wrong with the tensor's own fields, to follow its name. Empty if nothing is.
std::string FaultOfShape(const gemmsmith_tensor& tensor) {
  if (tensor.type < GEMMSMITH_BOOL || tensor.type > GEMMSMITH_F64) {
    return absl::StrCat(" has the unknown element type ", tensor.type);
  }
  if (tensor.rank < 0 || tensor.rank > kMaxRank || (tensor.rank > 0 && tensor.shape == nullptr)) {
    return " has an invalid rank, shape or number of strides";
  }
  return "";
}

std::string FaultOf(const gemmsmith_tensor& tensor, int ordinal) {
  if (std::string fault = FaultOfShape(tensor); !fault.empty()) return fault;
  if (tensor.memory != GEMMSMITH_HOST && tensor.memory != GEMMSMITH_CUDA) {
    return absl::StrCat(" is in the unknown kind of memory ", tensor.memory);
  }
  if (tensor.memory == GEMMSMITH_CUDA && tensor.ordinal != ordinal) {
    return absl::StrFormat(" is on cuda:%d, where the model is not; move it to the model's device",
                           tensor.ordinal);
  }
  if (tensor.data == nullptr && std::ranges::count(ShapeOf(tensor), 0) == 0) return " has no data";
  return "";
}

// A fixed size lets the compiler turn each copy into one move.
template <size_t kBytes>
void CopyRuns(const std::byte* from, int64_t step, int64_t count, size_t bytes, std::byte* to) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * bytes, from + i * step, kBytes == 0 ? bytes : kBytes);
  }
}

// Copies dense runs of `run_bytes`, walking the dimensions in `shape`. Returns the copy's end.
std::byte* Gather(const std::byte* from, std::span<const int64_t> shape, const int64_t* strides,
                  int64_t width, size_t run_bytes, std::byte* to) {
  const int64_t step = strides[0] * width;
  if (shape.size() == 1) {
    auto* copy = run_bytes == 4 ? CopyRuns<4> : run_bytes == 2 ? CopyRuns<2> : CopyRuns<0>;
    copy(from, step, shape[0], run_bytes, to);
    return to + shape[0] * run_bytes;
  }
  for (int64_t i = 0; i < shape[0]; ++i) {
    to = Gather(from + i * step, shape.subspan(1), strides + 1, width, run_bytes, to);
  }
  return to;
}

}  // namespace

absl::Status CheckShape(const Signature& signature, int argument, const gemmsmith_tensor& tensor) {
  if (const std::string fault = FaultOfShape(tensor); !fault.empty())
    return absl::InvalidArgumentError(signature.Describe(argument) + fault);
  if (!Matches(tensor, signature.arguments[argument].spec))
    return signature.Check(argument, SpecOf(tensor));
  absl::InlinedVector<int64_t, 8> sizes(signature.sizes.size(), kUnknownSize);
  return signature.ReadSizes(argument, ShapeOf(tensor), sizes);
}

absl::Status CheckArgument(const Signature& signature, int argument, int ordinal,
                           const gemmsmith_tensor& tensor) {
  std::string fault = FaultOf(tensor, ordinal);
  if (fault.empty()) {
    GS_RETURN_IF_ERROR(CheckShape(signature, argument, tensor));
    if (tensor.memory == GEMMSMITH_HOST || StridedRank(tensor) == 0) return absl::OkStatus();
    fault = " is on a GPU and is not dense; make a row-major copy of it";
  }
  return absl::InvalidArgumentError(signature.Describe(argument) + fault);
}

absl::Status CheckResult(const Signature& signature, int result, int ordinal,
                         const gemmsmith_tensor& tensor) {
  const TensorSpec& wanted = signature.results[result];
  std::string fault = FaultOf(tensor, ordinal);
  if (fault.empty()) {
    if (!Matches(tensor, wanted)) {
      fault = absl::StrFormat(" is given a %s, but the model returns a %s",
                              SpecOf(tensor).ToString(), wanted.ToString());
    } else if (StridedRank(tensor) > 0) {
      fault = " is not dense; give it row-major memory";
    } else {
      return absl::OkStatus();
    }
  }
  return absl::InvalidArgumentError(absl::StrCat("result", result, fault));
}

absl::StatusOr<Buffer> ToBuffer(const gemmsmith_tensor& tensor, std::shared_ptr<void> owner) {
  const int strided = StridedRank(tensor);
  if (strided == 0) {
    return Buffer{.data = tensor.data,
                  .on_device = tensor.memory == GEMMSMITH_CUDA,
                  .owner = std::move(owner),
                  .shape = ShapeOf(tensor)};
  }
  GS_ASSIGN_OR_RETURN(const Tensor dense, Tensor::Allocate(SpecOf(tensor)));
  const int64_t width = ByteWidth(dense.spec().type);
  int64_t run_bytes = width;
  for (const int64_t size : ShapeOf(tensor).subspan(strided)) run_bytes *= size;
  Gather(static_cast<const std::byte*>(tensor.data), ShapeOf(tensor).first(strided), tensor.strides,
         width, run_bytes, static_cast<std::byte*>(dense.data()));
  return Buffer{.data = dense.data(), .owner = dense.shared_data(), .shape = ShapeOf(tensor)};
}

std::vector<std::shared_ptr<void>> TakeOwners(std::span<const gemmsmith_tensor> tensors) {
  std::vector<std::shared_ptr<void>> owners;
  size_t taken = 0;
  try {
    owners.resize(tensors.size());
    for (const gemmsmith_tensor& tensor : tensors) {
      std::shared_ptr<void>& owner = owners[taken++];
      if (tensor.release == nullptr) continue;
      // It points at the data, since `owner` may be null. If this throws, it runs the deleter.
      owner.reset(tensor.data, [release = tensor.release, user = tensor.owner](void*) {
        const OutsideScope outside;
        release(user);
      });
    }
  } catch (...) {
    for (const gemmsmith_tensor& tensor : tensors.subspan(taken)) {
      if (tensor.release != nullptr) tensor.release(tensor.owner);
    }
    throw;
  }
  return owners;
}

}  // namespace gemmsmith
