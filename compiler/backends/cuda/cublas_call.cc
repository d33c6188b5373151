#include "compiler/backends/cuda/cublas_call.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "ir/problem_info.h"
#include "runtime/axes.h"
#include "runtime/device.h"

namespace gemmsmith::cuda {
namespace {

using Gemm = proto::GemmProblem;
using Layout = proto::MatrixLayout;

constexpr int64_t kLargestSize = std::numeric_limits<int32_t>::max();

constexpr int64_t kMostSplits = 32;
constexpr int kHopper = 90;

// Epilogues have faulted on a bias that is aligned to less.
constexpr int64_t kBiasAlignment = 16;

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat("cuBLAS ", parts...));
}

absl::Status CheckTypes(const Gemm& problem) {
  const ElementType in = problem.a().type();
  const ElementType out = problem.d().type();
  const bool widens = (in == proto::F16 || in == proto::BF16) && out == proto::F32;
  if (in == proto::I8 && problem.b().type() == in && out == proto::I32 && problem.alpha() == 1 &&
      !problem.has_c() && !problem.has_bias() && !problem.has_epilogue()) {
    return absl::OkStatus();
  }
  if (!IsFloat(in) || problem.b().type() != in || (out != in && !widens)) {
    return Refuse("has no product of ", ElementTypeName(in), " and ",
                  ElementTypeName(problem.b().type()), " that gives ", ElementTypeName(out));
  }
  if (problem.has_c() && problem.c().type() != out) return Refuse("needs a C of D's type");
  if (problem.has_bias() && problem.bias().type() != out) return Refuse("needs a bias of D's type");
  return absl::OkStatus();
}

// The conditions under which cuBLASLt multiplies bytes in their ordinary layout.
absl::Status CheckBytes(const GemmCall& call) {
  int64_t sizes = call.m() | call.k();
  for (const CallMatrix* x : {&call.a(), &call.b(), &call.d()}) sizes |= x->ld() | x->alignment();
  if (sizes % 4 == 0 && call.a().transposed() && !call.b().transposed()) return absl::OkStatus();
  return Refuse("needs bytes that lie in order along K, with sizes that are multiples of 4");
}

absl::StatusOr<Gemm::Activation> ActivationOf(const Gemm& problem) {
  if (!problem.has_epilogue()) return Gemm::UNRECOGNISED;
  const Gemm::Activation activation = problem.activation();
  const bool gelu = activation == Gemm::GELU_TANH;
  if (problem.epilogue().inputs_size() > 0 || !(gelu || activation == Gemm::RELU)) {
    return Refuse("has only ReLU and tanh-GELU as epilogues");
  }
  if (gelu && problem.d().type() == proto::F64) return Refuse("has no exact GELU for f64");
  return gelu ? Gemm::GELU_TANH : Gemm::RELU;
}

struct BatchDimension {
  int64_t size = 1;
  std::array<int64_t, 4> strides = {};  // Of the library's a, b, c and d.
};

// Merges dimensions that step as one in every matrix, and puts the largest first.
absl::StatusOr<std::vector<BatchDimension>> MergeBatch(
    const Gemm& problem, const std::array<const Layout*, 4>& layouts) {
  std::vector<BatchDimension> dimensions;
  for (int i = 0; i < problem.batch_size(); ++i) {
    if (problem.batch(i) < 1) return Refuse("needs batch sizes of at least 1");
    if (problem.batch(i) == 1) continue;
    dimensions.push_back({.size = problem.batch(i)});
    for (size_t j = 0; j < layouts.size(); ++j) {
      if (i >= layouts[j]->batch_strides_size() || layouts[j]->batch_strides(i) < 0) {
        return Refuse("needs batch strides that are not negative");
      }
      dimensions.back().strides[j] = layouts[j]->batch_strides(i);
    }
    const std::array<int64_t, 4>& strides = dimensions.back().strides;
    if (strides[2] == 0 || strides[3] == 0) return Refuse("cannot broadcast C along the batch");
  }
  std::ranges::sort(dimensions, {}, [](const BatchDimension& d) { return d.strides[3]; });
  std::vector<BatchDimension> merged;
  for (const BatchDimension& outer : dimensions) {
    const bool continues =
        !merged.empty() && outer.size <= kLargestSize / merged.back().size &&
        std::ranges::equal(merged.back().strides, outer.strides, [&](int64_t inner, int64_t next) {
          return inner * merged.back().size == next;
        });
    if (continues) {
      merged.back().size *= outer.size;
    } else {
      merged.push_back(outer);
    }
  }
  if (merged.empty()) merged.emplace_back();
  std::ranges::stable_sort(merged, std::greater(), &BatchDimension::size);

  int64_t trips = 1;
  for (size_t i = 1; i < merged.size() && trips <= kMostTrips; ++i) trips *= merged[i].size;
  if (trips > kMostTrips || merged[0].size > kLargestSize) {
    return Refuse("has one batch stride for each matrix, and these dimensions do not merge");
  }
  return merged;
}

// The leading dimension of a column-major matrix with these strides, if it is one. A dimension of
// size 1 may carry any stride.
std::optional<int64_t> LeadingDimension(int64_t rows, int64_t columns, int64_t row_stride,
                                        int64_t column_stride) {
  if (rows > 1 && row_stride != 1) return std::nullopt;
  const int64_t ld = columns == 1 ? rows : column_stride;
  if (ld < rows || ld > kLargestSize) return std::nullopt;
  return ld;
}

// Builds the call for one of the two orientations.
class CallBuilder {
 public:
  CallBuilder(const proto::Problem& problem, bool swap)
      : whole_(problem), problem_(problem.gemm()), swap_(swap) {}

  absl::StatusOr<GemmCall> Build() {
    const Layout& a = swap_ ? problem_.b() : problem_.a();
    const Layout& b = swap_ ? problem_.a() : problem_.b();
    const Layout& c = problem_.has_c() ? problem_.c() : problem_.d();
    GS_ASSIGN_OR_RETURN(batch_, MergeBatch(problem_, {&a, &b, &c, &problem_.d()}));
    GemmCall call;
    call.set_m(swap_ ? problem_.n() : problem_.m());
    call.set_n(swap_ ? problem_.m() : problem_.n());
    call.set_k(problem_.k());
    call.set_batch(batch_[0].size);
    call.set_adds_c(problem_.has_c());
    call.set_alpha(problem_.alpha());
    call.set_beta(problem_.has_c() ? problem_.beta() : 0);
    call.set_tf32(problem_.allow_tf32() && a.type() == proto::F32);
    call.set_accumulator(a.type() == proto::I8    ? proto::I32
                         : a.type() == proto::F64 ? proto::F64
                                                  : proto::F32);
    GS_ASSIGN_OR_RETURN(const Gemm::Activation activation, ActivationOf(problem_));
    call.set_activation(activation);
    GS_ASSIGN_OR_RETURN(*call.mutable_d(), Describe("D", problem_.d(), 3, call.m(), call.n()));
    GS_ASSIGN_OR_RETURN(*call.mutable_a(), Describe(swap_ ? "B" : "A", a, 0, call.m(), call.k()));
    GS_ASSIGN_OR_RETURN(*call.mutable_b(), Describe(swap_ ? "A" : "B", b, 1, call.k(), call.n()));
    GS_ASSIGN_OR_RETURN(*call.mutable_c(), Describe("C", c, 2, call.m(), call.n()));
    if (a.type() == proto::I8) GS_RETURN_IF_ERROR(CheckBytes(call));
    if (problem_.has_bias()) {
      GS_RETURN_IF_ERROR(CheckBias(call));
      call.set_bias_buffer(*PositionOf(whole_, "bias"));
      call.set_bias_alignment(problem_.bias().alignment());
    }
    return call;
  }

 private:
  int64_t RowStride(const Layout& l) const { return swap_ ? l.column_stride() : l.row_stride(); }
  int64_t ColumnStride(const Layout& l) const { return swap_ ? l.row_stride() : l.column_stride(); }

  // `slot` is the matrix's position among the library's a, b, c and d.
  absl::StatusOr<CallMatrix> Describe(const char* name, const Layout& layout, int slot,
                                      int64_t rows, int64_t columns) const {
    CallMatrix matrix;
    matrix.set_type(layout.type());
    // D comes after the operands, and stands in for an absent C.
    matrix.set_buffer(PositionOf(whole_, name).value_or(OperandsOf(whole_).size()));
    std::optional<int64_t> ld =
        LeadingDimension(rows, columns, RowStride(layout), ColumnStride(layout));
    if (!ld && slot < 2) {
      matrix.set_transposed(true);
      std::swap(rows, columns);
      ld = LeadingDimension(rows, columns, ColumnStride(layout), RowStride(layout));
    }
    if (!ld) {
      return Refuse(absl::StrFormat(
          "cannot use %s with strides %d and %d: it needs one of 1%s, and lines that do not "
          "overlap",
          name, layout.row_stride(), layout.column_stride(), slot == 2 ? " where D has it" : ""));
    }
    matrix.set_rows(rows);
    matrix.set_columns(columns);
    matrix.set_ld(*ld);
    matrix.set_batch_stride(batch_[0].strides[slot]);

    const int64_t width = ByteWidth(layout.type());
    matrix.set_alignment(std::gcd(kBufferAlignment, std::max(layout.alignment(), width)));
    matrix.add_trip_bytes(0);
    for (const BatchDimension& dimension : batch_) {
      const int64_t step = dimension.strides[slot] * width;
      matrix.set_alignment(std::gcd(matrix.alignment(), step));
      if (&dimension == &batch_.front()) continue;
      const int inner = matrix.trip_bytes_size();
      for (int i = inner; i < inner * dimension.size; ++i) {
        matrix.add_trip_bytes(matrix.trip_bytes(i - inner) + step);
      }
    }
    return matrix;
  }

  absl::Status CheckBias(const GemmCall& call) const {
    const Layout& bias = problem_.bias();
    bool is_vector =
        (call.m() == 1 || RowStride(bias) == 1) && (call.n() == 1 || ColumnStride(bias) == 0);
    for (int i = 0; i < std::min(problem_.batch_size(), bias.batch_strides_size()); ++i) {
      is_vector &= problem_.batch(i) == 1 || bias.batch_strides(i) == 0;
    }
    if (!is_vector)
      return Refuse("needs a bias that is one dense vector along D's inner dimension");
    if (bias.alignment() < kBiasAlignment) {
      return Refuse("needs a bias that is aligned to ", kBiasAlignment, " bytes");
    }
    return absl::OkStatus();
  }

  const proto::Problem& whole_;
  const Gemm& problem_;
  bool swap_;
  std::vector<BatchDimension> batch_;
};

}  // namespace

absl::StatusOr<GemmCall> DescribeCall(const proto::Problem& whole) {
  const Gemm& problem = whole.gemm();
  GS_RETURN_IF_ERROR(CheckTypes(problem));
  if (HoldsWindows(problem.a())) return Refuse("cannot gather a convolution's windows");
  if (problem.has_group_ends()) return Refuse("cannot take groups of rows");
  for (const int64_t size : {problem.m(), problem.n(), problem.k()}) {
    if (size < 1 || size > kLargestSize) return Refuse("needs M, N and K from 1 to ", kLargestSize);
  }
  absl::StatusOr<GemmCall> row_major = CallBuilder(whole, /*swap=*/true).Build();
  if (row_major.ok()) return row_major;
  absl::StatusOr<GemmCall> column_major = CallBuilder(whole, /*swap=*/false).Build();
  const bool has_dense_rows = problem.n() == 1 || problem.d().column_stride() == 1;
  return column_major.ok() || !has_dense_rows ? column_major : row_major;
}

bool NeedsOwnEpilogue(const GemmCall& call) {
  const auto is_zero = [&](double x) {
    return call.accumulator() == proto::F64 ? x == 0 : static_cast<float>(x) == 0;
  };
  return is_zero(call.alpha()) || (call.adds_c() && is_zero(call.beta())) ||
         (call.activation() == Gemm::GELU_TANH && call.d().type() == proto::F32 && !call.tf32());
}

GemmCall ProductOf(GemmCall call) {
  call.clear_adds_c();
  call.clear_bias_buffer();
  call.clear_activation();
  call.set_alpha(1);
  call.set_beta(0);
  if (CallMatrix& d = *call.mutable_d(); d.type() != call.accumulator()) {
    d.set_type(call.accumulator());
    d.set_ld(call.m());
    d.set_batch_stride(call.batch() > 1 ? call.m() * call.n() : 0);
    d.set_alignment(std::gcd(kBufferAlignment, d.batch_stride() * ByteWidth(d.type())));
  }
  *call.mutable_c() = call.d();
  return call;
}

int64_t LibraryWorkspaceFor(const GemmCall& call, int capability) {
  const double recommended = capability >= kHopper ? 32 << 20 : 4 << 20;
  // Split-K keeps one copy of D for each share.
  const double copies =
      static_cast<double>(kMostSplits * ByteWidth(call.accumulator()) * call.m()) *
      static_cast<double>(call.n() * call.batch());
  return AlignBuffer(static_cast<int64_t>(std::min(recommended, copies + kLeastWorkspace)));
}

}  // namespace gemmsmith::cuda
