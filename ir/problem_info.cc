#include "ir/problem_info.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "runtime/axes.h"
#include "runtime/device.h"
#include "runtime/element_type.h"

namespace gemmsmith {
namespace {

// Collects the matrices of one batch.
class MatrixList {
 public:
  explicit MatrixList(const google::protobuf::RepeatedField<int64_t>& batch)
      : batch_(batch.begin(), batch.end()) {}

  void Add(std::string name, const proto::MatrixLayout& layout, int64_t rows, int64_t columns,
           bool factor = false) {
    list_.push_back({std::move(name), layout, batch_, rows, columns, factor});
  }

  void AddInputs(absl::string_view name, const proto::ScalarFunction& function, int64_t rows,
                 int64_t columns) {
    for (int i = 0; i < function.inputs_size(); ++i) {
      Add(absl::StrCat(name, " input ", i), function.inputs(i), rows, columns);
    }
  }

  void Add(Matrices matrices) { list_.push_back(std::move(matrices)); }

  std::vector<Matrices> Take() { return std::move(list_); }

 private:
  std::vector<int64_t> batch_;
  std::vector<Matrices> list_;
};

proto::MatrixLayout Dense(ElementType type, int64_t rows, int64_t columns, bool transposed) {
  proto::MatrixLayout layout;
  layout.set_type(type);
  layout.set_row_stride(transposed ? 1 : columns);
  layout.set_column_stride(transposed ? rows : 1);
  layout.set_alignment(kBufferAlignment);
  return layout;
}

Matrices DenseBatch(std::string name, ElementType type, int64_t batch, int64_t rows,
                    int64_t columns) {
  proto::MatrixLayout layout = Dense(type, rows, columns, /*transposed=*/false);
  layout.add_batch_strides(static_cast<int64_t>(static_cast<uint64_t>(rows) * columns));
  return {std::move(name), std::move(layout), {batch}, rows, columns};
}

Matrices EighMatrices(std::string name, const proto::EighProblem& eigh, int64_t rows) {
  return DenseBatch(std::move(name), eigh.type(), eigh.batch(), rows, eigh.n());
}

std::vector<Matrices> OperandsOf(const proto::LinalgProblem& p) {
  if (p.kind() != proto::LinalgProblem::TRIANGULAR_SOLVE)
    return {DenseBatch("A", p.type(), p.batch(), p.rows(), p.columns())};
  return {DenseBatch("A", p.type(), p.batch(), p.rows(), p.rows()),
          DenseBatch("B", p.type(), p.batch(), p.rows(), p.columns())};
}

std::vector<Matrices> ResultsOf(const proto::LinalgProblem& p) {
  const char* name = p.kind() == proto::LinalgProblem::TRIANGULAR_SOLVE ? "X" : "the factors";
  std::vector<Matrices> results = {DenseBatch(name, p.type(), p.batch(), p.rows(), p.columns())};
  if (p.kind() != proto::LinalgProblem::LU) return results;
  results.push_back(
      DenseBatch("the pivots", proto::I32, p.batch(), 1, std::min(p.rows(), p.columns())));
  results.push_back(DenseBatch("the permutation", proto::I32, p.batch(), 1, p.rows()));
  return results;
}

absl::Status Validate(const proto::LinalgProblem& p) {
  if (proto::LinalgProblem::Kind_IsValid(p.kind()) &&
      (p.type() == proto::F32 || p.type() == proto::F64) &&
      (p.kind() != proto::LinalgProblem::CHOLESKY || p.rows() == p.columns())) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("it is no factorisation or solve in f32 or f64");
}

absl::Status ValidateGroups(const proto::Problem& problem) {
  const proto::GemmProblem& gemm = problem.gemm();
  const auto is_shared = [](const Matrices& x) {
    return x.name == "group ends" || (x.factor && x.name != "A") || x.layout.batch_strides(0) == 0;
  };
  if (gemm.batch_size() == 1 && gemm.group_ends().type() == proto::I32 &&
      gemm.group_ends().batch_strides(0) == 1 && IsFloat(gemm.a().type()) &&
      !HoldsWindows(gemm.a()) && std::ranges::all_of(BuffersOf(problem), is_shared)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("its groups do not fit its layouts");
}

absl::Status ValidateGate(const proto::Problem& problem) {
  const proto::GemmProblem& gemm = problem.gemm();
  if (problem.has_gemm() && gemm.n() % 2 == 0 && IsFloat(gemm.a().type()) && gemm.b().constant() &&
      gemm.epilogue().inputs().empty() && gemm.activation() == proto::GemmProblem::UNRECOGNISED &&
      !gemm.has_c() && !gemm.has_bias() && !gemm.has_group_ends() && !HoldsWindows(gemm.a())) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("a gate needs the two halves of a plain product with a weight");
}

// The size and the stride of each dimension.
std::vector<std::pair<int64_t, int64_t>> DimensionsOf(const Matrices& matrices) {
  std::vector<std::pair<int64_t, int64_t>> dimensions;
  const auto add = [&](const StridedAxes& axes, int64_t size, int64_t stride) {
    if (axes.empty()) dimensions.emplace_back(size, stride);
    for (const proto::Axis& axis : axes) dimensions.emplace_back(axis.size(), axis.stride());
  };
  add(matrices.layout.row_axes(), matrices.rows, matrices.layout.row_stride());
  add(matrices.layout.column_axes(), matrices.columns, matrices.layout.column_stride());
  for (int i = 0; i < matrices.layout.batch_strides_size(); ++i) {
    dimensions.emplace_back(matrices.batch[i], matrices.layout.batch_strides(i));
  }
  return dimensions;
}

bool Span(const StridedAxes& axes, int64_t size, int64_t stride) {
  for (const proto::Axis& axis : axes) {
    if (axis.size() < 1 || size % axis.size() != 0) return false;
    size /= axis.size();
  }
  return !axes.empty() && size == 1 && axes.rbegin()->stride() == stride;
}

absl::Status Validate(const Matrices& matrices) {
  const auto invalid = [&](absl::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat(matrices.name, " ", why));
  };
  if (ByteWidth(matrices.type()) == 0) return invalid("has no known element type");
  if (std::ssize(matrices.batch) != matrices.layout.batch_strides_size()) {
    return invalid("needs one stride for each batch dimension");
  }
  const proto::MatrixLayout& layout = matrices.layout;
  if ((HoldsWindows(layout) || !layout.row_axes().empty()) &&
      (matrices.name != "A" || !Span(layout.row_axes(), matrices.rows, layout.row_stride()) ||
       !Span(layout.column_axes(), matrices.columns, layout.column_stride()))) {
    return invalid("has axes that do not fit it");
  }
  const int64_t alignment = layout.alignment();
  if (alignment < 0 || (alignment > 0 && kBufferAlignment % alignment != 0)) {
    return invalid("has an alignment that does not divide 256");
  }
  constexpr double kMaxElements = 0x1p56;  // So that sizes in bytes, and their sums, fit 63 bits.
  double elements = 1;
  double span = 1;
  for (const auto& [size, stride] : DimensionsOf(matrices)) {
    if (size < 1 || stride < 0) return invalid("has a size below 1 or a negative stride");
    elements *= static_cast<double>(size);
    span += static_cast<double>(size - 1) * static_cast<double>(stride);
  }
  return std::max(elements, span) > kMaxElements ? invalid("is too large") : absl::OkStatus();
}

absl::Status Validate(const proto::EighProblem& problem) {
  if (problem.type() == proto::F32 || problem.type() == proto::F64) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("eigh takes f32 or f64, not ", ElementTypeName(problem.type())));
}

std::vector<int64_t> SizesOf(const proto::Problem& problem,
                             int64_t (*choose)(const proto::Limit&)) {
  std::vector<int64_t> sizes;
  ForEachLimit(problem, [&](const proto::Limit& limit) {
    if (!limit.has_size()) return;
    sizes.resize(std::max<size_t>(sizes.size(), limit.size() + 1));
    sizes[limit.size()] = std::max(sizes[limit.size()], choose(limit));
  });
  return sizes;
}

int64_t LeastSize(const proto::Limit& limit) { return std::max<int64_t>(limit.least(), 1); }

// The geometric mean, unless the range is so wide that its upper part, where the time goes, would
// have no say.
int64_t TimedSize(const proto::Limit& limit) {
  const double product =
      static_cast<double>(LeastSize(limit)) * static_cast<double>(limit.extent());
  return std::max<int64_t>(std::llround(std::sqrt(product)), limit.extent() / 8);
}

bool Fit(const Limits& limits, int64_t count) {
  return std::ranges::all_of(limits, [&](const proto::Limit& x) {
    return x.size() >= 0 && x.size() <= kMostFormulas && x.inner() > 0 && x.extent() > 0 &&
           x.least() >= 0 && x.least() <= x.extent() && count % x.inner() == 0 &&
           std::exchange(count, x.inner()) / x.inner() % x.extent() == 0;
  });
}

ElementType AccumulatorFor(std::initializer_list<ElementType> types) {
  return std::ranges::count(types, proto::F64) > 0 ? proto::F64 : proto::F32;
}

const char* PaddingOf(const proto::Problem& problem) {
  bool any = false;
  ForEachLimit(problem, [&](const proto::Limit&) { any = true; });
  return any ? " padded" : "";
}

std::string Batched(const std::vector<int64_t>& batch, const std::string& sizes) {
  return batch.empty() ? sizes : absl::StrCat(absl::StrJoin(batch, "x"), "x[", sizes, "]");
}

// As BLAS names an operand, here for row-major matrices.
const char* Orientation(const Matrices& matrices) {
  const bool transposed = matrices.layout.row_stride() == 1 && matrices.columns > 1 &&
                          matrices.layout.column_stride() != 1;
  return transposed ? "T" : "N";
}

// Such as " as i8 by i4/32", for quantised activations and a weight in groups of 32.
std::string EncodingOf(const proto::GemmProblem& gemm) {
  if (!gemm.has_encoding()) return "";
  const proto::Encoding& encoding = gemm.encoding();
  return absl::StrCat(
      encoding.quantizes_a() ? " as i8" : "", gemm.b().type() == proto::U8 ? " by ui" : " by i",
      encoding.bits(),
      encoding.group_size() < gemm.k() ? absl::StrCat("/", encoding.group_size()) : "");
}

}  // namespace

int64_t Matrices::count() const {
  return std::accumulate(batch.begin(), batch.end(), int64_t{1}, std::multiplies<>());
}

int64_t Matrices::Offset(int64_t matrix, int64_t row, int64_t column) const {
  int64_t offset = OffsetAlong(layout.row_axes(), layout.row_stride(), row) +
                   OffsetAlong(layout.column_axes(), layout.column_stride(), column);
  for (int i = layout.batch_strides_size() - 1; i >= 0; --i) {
    offset += matrix % batch[i] * layout.batch_strides(i);
    matrix /= batch[i];
  }
  return offset;
}

int64_t Matrices::Span() const { return Offset(count() - 1, rows - 1, columns - 1) + 1; }

int64_t Matrices::SpanBytes() const { return Span() * ByteWidth(type()); }

int64_t Matrices::Bytes() const {
  int64_t elements = 1;
  for (const auto& [size, stride] : DimensionsOf(*this)) elements *= stride == 0 ? 1 : size;
  elements = std::min(elements, Span());  // Sliding windows overlap.
  return nibbles ? (elements + 1) / 2 : elements * ByteWidth(type());
}

absl::Status ValidateProblem(const proto::Problem& problem) {
  if (problem.kind_case() == proto::Problem::KIND_NOT_SET) {
    return absl::InvalidArgumentError("it is of no known kind");
  }
  for (const Matrices& buffer : BuffersOf(problem)) GS_RETURN_IF_ERROR(Validate(buffer));
  if (problem.has_eigh()) return Validate(problem.eigh());
  if (problem.has_linalg()) return Validate(problem.linalg());
  if (problem.gemm().has_group_ends()) GS_RETURN_IF_ERROR(ValidateGroups(problem));
  const Matrices result = ResultsOf(problem).front();
  const proto::GemmProblem& gemm = problem.gemm();
  const proto::AttentionProblem& attention = problem.attention();
  if (gemm.epilogue().gated() || attention.score().gated())
    GS_RETURN_IF_ERROR(ValidateGate(problem));
  Limits keys;
  if (attention.has_true_keys()) *keys.Add() = attention.true_keys();
  if (Fit(gemm.batch_limits(), result.count()) && Fit(gemm.row_limits(), result.rows) &&
      Fit(gemm.column_limits(), result.columns) && Fit(attention.batch_limits(), result.count()) &&
      Fit(attention.query_limits(), result.rows) && Fit(keys, attention.keys())) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("its limits do not fit its sizes");
}

std::vector<Matrices> ParametersOf(const proto::GemmProblem& gemm) {
  const proto::Encoding& encoding = gemm.encoding();
  const int64_t groups = (gemm.k() - 1) / std::max<int64_t>(encoding.group_size(), 1) + 1;
  MatrixList list(gemm.batch());
  const auto add = [&](const char* name, bool present, const proto::MatrixLayout& layout) {
    if (present) list.Add(name, layout, groups, gemm.n(), /*factor=*/true);
  };
  add("scales", encoding.has_scales(), encoding.scales());
  add("zero points", encoding.has_zero_points(), encoding.zero_points());
  add("offsets", encoding.has_offsets(), encoding.offsets());
  return list.Take();
}

std::vector<Matrices> OperandsOf(const proto::Problem& problem) {
  if (problem.has_eigh()) return {EighMatrices("the matrices", problem.eigh(), problem.eigh().n())};
  if (problem.has_linalg()) return OperandsOf(problem.linalg());
  if (problem.has_attention()) {
    const proto::AttentionProblem& p = problem.attention();
    MatrixList list(p.batch());
    list.Add("Q", p.q(), p.queries(), p.key_size(), /*factor=*/true);
    list.Add("K", p.k(), p.keys(), p.key_size(), /*factor=*/true);
    list.Add("V", p.v(), p.keys(), p.value_size(), /*factor=*/true);
    if (p.has_key_limit()) list.Add("key_limit", p.key_limit(), p.queries(), 1);
    if (p.has_key_start()) list.Add("key_start", p.key_start(), p.queries(), 1);
    if (p.has_key_mask()) list.Add("key_mask", p.key_mask(), 1, p.keys());
    list.AddInputs("score", p.score(), p.queries(), p.keys());
    return list.Take();
  }
  const proto::GemmProblem& p = problem.gemm();
  MatrixList list(p.batch());
  list.Add("A", p.a(), p.m(), p.k(), /*factor=*/true);
  list.Add({"B",
            p.b(),
            {p.batch().begin(), p.batch().end()},
            p.k(),
            p.n(),
            /*factor=*/true,
            /*nibbles=*/p.encoding().bits() == 4});
  for (Matrices& parameter : ParametersOf(p)) list.Add(std::move(parameter));
  if (p.has_group_ends()) list.Add("group ends", p.group_ends(), 1, 1);
  if (p.has_c()) list.Add("C", p.c(), p.m(), p.n());
  if (p.has_bias()) list.Add("bias", p.bias(), p.m(), p.n());
  list.AddInputs("epilogue", p.epilogue(), p.m(), p.n());
  return list.Take();
}

std::vector<Matrices> ResultsOf(const proto::Problem& problem) {
  if (problem.has_linalg()) return ResultsOf(problem.linalg());
  if (problem.has_eigh()) {
    return {EighMatrices("the eigenvectors", problem.eigh(), problem.eigh().n()),
            EighMatrices("the eigenvalues", problem.eigh(), 1)};
  }
  if (problem.has_attention()) {
    const proto::AttentionProblem& p = problem.attention();
    MatrixList list(p.batch());
    list.Add("O", p.o(), p.queries(), p.value_size());
    return list.Take();
  }
  const proto::GemmProblem& p = problem.gemm();
  MatrixList list(p.batch());
  list.Add("D", p.d(), p.m(), p.epilogue().gated() ? p.n() / 2 : p.n());
  return list.Take();
}

std::vector<Matrices> BuffersOf(const proto::Problem& problem) {
  std::vector<Matrices> buffers = OperandsOf(problem);
  for (Matrices& result : ResultsOf(problem)) buffers.push_back(std::move(result));
  return buffers;
}

std::optional<int> PositionOf(const proto::Problem& problem, absl::string_view name) {
  const std::vector<Matrices> operands = OperandsOf(problem);
  const auto found = std::ranges::find(operands, name, &Matrices::name);
  return found == operands.end() ? std::nullopt : std::optional<int>(found - operands.begin());
}

std::vector<int64_t> LeastSizesOf(const proto::Problem& problem) {
  return SizesOf(problem, LeastSize);
}

std::vector<int64_t> TimedSizesOf(const proto::Problem& problem) {
  return SizesOf(problem, TimedSize);
}

ElementType AccumulatorType(const proto::GemmProblem& problem) {
  if (!IsFloat(problem.a().type()))
    return problem.a().type() == proto::I64 ? proto::I64 : proto::I32;
  return AccumulatorFor({problem.a().type(), problem.b().type(), problem.d().type()});
}

ElementType AccumulatorType(const proto::AttentionProblem& problem) {
  return AccumulatorFor(
      {problem.q().type(), problem.k().type(), problem.v().type(), problem.o().type()});
}

double FlopsOf(const proto::Problem& problem) {
  const Matrices result = ResultsOf(problem).front();
  const auto rows =
      static_cast<double>(result.rows * (problem.gemm().has_group_ends() ? 1 : result.count()));
  const auto columns = static_cast<double>(result.columns);
  if (problem.has_linalg()) {
    const auto height = static_cast<double>(result.rows);
    const double steps = std::min(height, columns);
    if (problem.linalg().kind() == proto::LinalgProblem::LU)
      return rows / height * steps * steps * (std::max(height, columns) - steps / 3);
    return rows * columns * height /
           (problem.linalg().kind() == proto::LinalgProblem::CHOLESKY ? 3 : 1);
  }
  if (problem.has_eigh()) return 9 * rows * columns * columns;
  if (problem.has_gemm())
    return 2 * rows * static_cast<double>(problem.gemm().n() * problem.gemm().k());
  const proto::AttentionProblem& p = problem.attention();
  return 2 * rows * static_cast<double>(p.keys()) *
         static_cast<double>(p.key_size() + p.value_size());
}

int64_t TrafficOf(const proto::Problem& problem) {
  int64_t bytes = 0;
  const proto::GemmProblem& gemm = problem.gemm();
  for (Matrices& buffer : BuffersOf(problem)) {
    // A group with no rows reads nothing.
    if (gemm.has_group_ends()) buffer.batch[0] = std::min(buffer.batch[0], gemm.m());
    bytes += buffer.Bytes();
  }
  return bytes;
}

double NominalSecondsOf(const proto::Problem& problem) {
  const double flops_per_second = problem.has_eigh() || problem.has_linalg() ? 2e9 : 50e9;
  constexpr double kBytesPerSecond = 10e9;
  return FlopsOf(problem) / flops_per_second +
         static_cast<double>(TrafficOf(problem)) / kBytesPerSecond;
}

int64_t ConstantBytesOf(const proto::Problem& problem) {
  int64_t bytes = 0;
  for (const Matrices& operand : OperandsOf(problem)) {
    if (operand.factor && operand.layout.constant()) bytes += operand.Bytes();
  }
  return bytes;
}

proto::Problem PlainGemm(ElementType type, const GemmShape& shape) {
  proto::Problem problem;
  proto::GemmProblem& gemm = *problem.mutable_gemm();
  gemm.set_m(shape.m);
  gemm.set_n(shape.n);
  gemm.set_k(shape.k);
  gemm.set_alpha(1);
  *gemm.mutable_a() = Dense(type, shape.m, shape.k, shape.transpose_a);
  *gemm.mutable_b() = Dense(type, shape.k, shape.n, shape.transpose_b);
  *gemm.mutable_d() = Dense(type, shape.m, shape.n, /*transposed=*/false);
  gemm.mutable_b()->set_constant(true);
  return problem;
}

std::string NameOf(const proto::Problem& problem) {
  const std::vector<Matrices> operands = OperandsOf(problem);
  const Matrices& first = operands.front();
  const absl::string_view type = ElementTypeName(first.type());
  if (problem.has_eigh()) {
    return absl::StrFormat("eigh %s %dx[%dx%d]", type, first.count(), first.rows, first.rows);
  }
  if (problem.has_linalg()) {
    const proto::LinalgProblem& p = problem.linalg();
    return absl::StrFormat("%s %s %dx[%dx%d]",
                           absl::AsciiStrToLower(proto::LinalgProblem::Kind_Name(p.kind())), type,
                           p.batch(), p.rows(), p.columns());
  }
  if (problem.has_attention()) {
    const proto::AttentionProblem& p = problem.attention();
    const std::string sizes = absl::StrFormat("%dx%dx%d", p.queries(), p.keys(), p.key_size());
    return absl::StrCat("attention ", type, " ", Batched(first.batch, sizes),
                        p.has_score() ? " +score" : "", PaddingOf(problem));
  }
  const proto::GemmProblem& p = problem.gemm();
  const std::string sizes = absl::StrFormat("%dx%dx%d", p.m(), p.n(), p.k());
  const bool windows = HoldsWindows(p.a());
  return absl::StrCat(
      p.has_group_ends() ? "grouped " : "", windows ? "convolution " : "gemm ", type, EncodingOf(p),
      " ", Batched(first.batch, sizes),
      windows ? "" : absl::StrCat(" ", Orientation(first), Orientation(operands[1])),
      p.has_c() ? " +C" : "", p.has_bias() ? " +bias" : "",
      p.epilogue().gated() ? " +gate"
      : p.has_epilogue()   ? " +epilogue"
                           : "",
      PaddingOf(problem));
}

}  // namespace gemmsmith
