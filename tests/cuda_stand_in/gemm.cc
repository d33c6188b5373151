#include "tests/cuda_stand_in/gemm.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <optional>
#include <utility>
#include <vector>

#include "tests/cuda_stand_in/memory.h"
#include "tests/cuda_stand_in/numbers.h"

namespace gemmsmith::stand_in {
namespace {

constexpr int kInvalid = CUBLAS_STATUS_INVALID_VALUE;
constexpr int kUnsupported = CUBLAS_STATUS_NOT_SUPPORTED;

// For f32 data, the format to which a FAST compute type cuts the inputs.
std::optional<FloatFormat> InputFormat(int compute_type) {
  if (compute_type == CUBLAS_COMPUTE_32F_FAST_16F) return kF16;
  if (compute_type == CUBLAS_COMPUTE_32F_FAST_16BF) return kBf16;
  if (compute_type == CUBLAS_COMPUTE_32F_FAST_TF32) return kTf32;
  return std::nullopt;
}

template <typename T>
T As(const void* data) {
  T value;
  std::memcpy(&value, data, sizeof(T));
  return value;
}

// From the first element to the last, in bytes. It saturates.
uint64_t Extent(const Matrix& x, int64_t batch) {
  if (x.rows == 0 || x.columns == 0 || batch == 0) return 0;
  const __int128 elements =
      x.rows + __int128{x.columns - 1} * x.ld + __int128{batch - 1} * x.stride;
  return std::min<__int128>(elements * BytesOf(x.type), INT64_MAX);
}

using Span = std::pair<DevicePointer, DevicePointer>;

std::vector<Span> SortedColumns(const Matrix& x, int64_t batch) {
  std::vector<Span> spans;
  for (int64_t b = 0; b < batch; ++b) {
    for (int64_t j = 0; j < x.columns; ++j) {
      const DevicePointer start = x.address + (b * x.stride + j * x.ld) * BytesOf(x.type);
      spans.emplace_back(start, start + x.rows * BytesOf(x.type));
    }
  }
  std::ranges::sort(spans);
  return spans;
}

// Exact, since matrices may interleave without sharing an element.
bool Overlap(const Matrix& x, int64_t x_batch, const Matrix& y, int64_t y_batch) {
  if (std::min(x.address + Extent(x, x_batch), y.address + Extent(y, y_batch)) <=
      std::max(x.address, y.address)) {
    return false;
  }
  const std::vector<Span> xs = SortedColumns(x, x_batch);
  const std::vector<Span> ys = SortedColumns(y, y_batch);
  for (size_t i = 0, j = 0; i < xs.size() && j < ys.size();) {
    if (std::max(xs[i].first, ys[j].first) < std::min(xs[i].second, ys[j].second)) return true;
    ++(xs[i].second < ys[j].second ? i : j);
  }
  return false;
}

bool OverlapsItself(const Matrix& x, int64_t batch) {
  if (batch == 1 || static_cast<uint64_t>(x.stride) >= Extent(x, 1) / BytesOf(x.type)) return false;
  const std::vector<Span> spans = SortedColumns(x, batch);
  return std::ranges::adjacent_find(spans, [](const Span& first, const Span& second) {
           return second.first < first.second;
         }) != spans.end();
}

std::vector<std::pair<const char*, const Matrix*>> UsedMatrices(const Gemm& gemm) {
  std::vector<std::pair<const char*, const Matrix*>> used = {{"D", &gemm.d}};
  if (gemm.k() > 0) used.insert(used.end(), {{"A", &gemm.a}, {"B", &gemm.b}});
  if (gemm.beta != 0) used.emplace_back("C", &gemm.c);
  if (gemm.has_bias()) used.emplace_back("the bias", &gemm.bias);
  return used;
}

Outcome CheckBounds(const Gemm& gemm, const Memory& memory, int code) {
  for (const auto& [name, x] : UsedMatrices(gemm)) {
    STAND_IN_TRY(memory.Check(code, name, x->address, Extent(*x, gemm.batch)));
    STAND_IN_REQUIRE(x->address % BytesOf(x->type) == 0, code, "%s is misaligned for its type",
                     name);
  }
  if (gemm.workspace_bytes == 0) return {};
  return memory.Check(code, "the workspace", gemm.workspace, gemm.workspace_bytes);
}

Outcome CheckAliasing(const Gemm& gemm) {
  STAND_IN_REQUIRE(!OverlapsItself(gemm.d, gemm.batch), kInvalid, "the batches of D overlap");
  const auto halves = static_cast<int64_t>(gemm.workspace_bytes / 2);
  const Matrix workspace = {CUDA_R_16F, halves, 1, halves, 0, gemm.workspace};
  for (const auto& [name, x] : UsedMatrices(gemm)) {
    STAND_IN_REQUIRE(!Overlap(*x, gemm.batch, workspace, 1), kInvalid, "%s overlaps the workspace",
                     name);
    if (x == &gemm.d || (x == &gemm.c && gemm.c.address == gemm.d.address)) continue;
    STAND_IN_REQUIRE(!Overlap(*x, gemm.batch, gemm.d, gemm.batch), kInvalid, "%s overlaps D", name);
  }
  return {};
}

// One batch of one matrix.
class Elements {
 public:
  Elements(const Matrix& x, int64_t batch, const Memory& memory)
      : x_(x),
        bytes_(BytesOf(x.type)),
        data_(memory.Translate(x.address + batch * x.stride * bytes_, 1)) {}

  std::byte* At(int64_t i, int64_t j) const { return data_ + (i + j * x_.ld) * bytes_; }
  double operator()(int64_t i, int64_t j) const { return ReadElement(x_.type, At(i, j)); }

  // op(x), dense and column-major.
  template <typename T>
  std::vector<T> Pack(int op, std::optional<FloatFormat> format) const {
    std::vector<T> packed(x_.rows * x_.columns);
    for (int64_t j = 0; j < x_.columns; ++j) {
      for (int64_t i = 0; i < x_.rows; ++i) {
        const double value = format ? RoundTo(*format, (*this)(i, j)) : (*this)(i, j);
        packed[op == CUBLAS_OP_N ? i + j * x_.rows : j + i * x_.columns] = static_cast<T>(value);
      }
    }
    return packed;
  }

 private:
  const Matrix& x_;
  int64_t bytes_;
  std::byte* data_;
};

// sums += a[:, begin:end] * b[begin:end], where `a` has `m` rows.
template <typename T>
void AddProducts(T* __restrict sums, const T* a, const T* b, int64_t m, int64_t begin,
                 int64_t end) {
  int64_t p = begin;
  for (; p + 4 <= end; p += 4) {
    const T* x = a + p * m;
    for (int64_t i = 0; i < m; ++i) {
      sums[i] +=
          (x[i] * b[p] + x[i + m] * b[p + 1]) + (x[i + 2 * m] * b[p + 2] + x[i + 3 * m] * b[p + 3]);
    }
  }
  for (; p < end; ++p) {
    for (int64_t i = 0; i < m; ++i) sums[i] += a[p * m + i] * b[p];
  }
}

// Column j of op(A) * op(B).
template <typename T>
std::vector<T> ProductColumn(const Gemm& gemm, const std::vector<T>& a, const T* b) {
  const int64_t m = gemm.d.rows;
  const int64_t k = gemm.k();
  // An f16 accumulator is a partial sum that is rounded after every term.
  const bool in_f16 = gemm.scale_type == CUDA_R_16F;
  const int64_t parts = in_f16 ? k : gemm.split_k;
  std::vector<T> sums(m);
  for (int64_t part = 0; part < parts; ++part) {
    AddProducts(sums.data(), a.data(), b, m, k * part / parts, k * (part + 1) / parts);
    if (!in_f16 && !gemm.rounds_partial_sums) continue;
    for (T& sum : sums) sum = static_cast<T>(Rounded(gemm.d.type, sum));
  }
  return sums;
}

double Activate(int epilogue, double x, bool relu_drops_nan) {
  if ((epilogue & CUBLASLT_EPILOGUE_RELU) != 0) {
    return x > 0 || (std::isnan(x) && !relu_drops_nan) ? x : 0;
  }
  if ((epilogue & CUBLASLT_EPILOGUE_GELU) == 0) return x;
  // The library uses the hardware's tanh, whose relative error is reported as up to 1.1e-5.
  const double tanh = std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
  const double error = std::abs(tanh) < 1 ? 1.1e-5 * std::sin(4099 * x) : 0;
  return x / 2 * (1 + std::clamp(tanh * (1 + error), -1.0, 1.0));
}

template <typename T>
void Multiply(const Gemm& gemm, const Memory& memory) {
  const bool relu_drops_nan = Injects("relu_drops_nan");
  const std::optional<FloatFormat> format = InputFormat(gemm.compute_type);
  // As in every BLAS, alpha = 0 leaves A and B unread, and beta = 0 leaves C unread.
  const bool has_product = gemm.alpha != 0 && gemm.k() > 0;
  std::vector<T> a;
  std::vector<T> b;
  for (int64_t batch = 0; batch < gemm.batch; ++batch) {
    if (has_product) {
      a = Elements(gemm.a, batch, memory).Pack<T>(gemm.op_a, format);
      b = Elements(gemm.b, batch, memory).Pack<T>(gemm.op_b, format);
    }
    const Elements c(gemm.c, batch, memory);
    const Elements d(gemm.d, batch, memory);
    const Elements bias(gemm.bias, batch, memory);
    for (int64_t j = 0; j < gemm.d.columns; ++j) {
      const std::vector<T> sums =
          has_product ? ProductColumn(gemm, a, &b[j * gemm.k()]) : std::vector<T>(gemm.d.rows);
      for (int64_t i = 0; i < gemm.d.rows; ++i) {
        T value = static_cast<T>(gemm.alpha) * sums[i];
        if (gemm.beta != 0) value += static_cast<T>(gemm.beta * c(i, j));
        if (gemm.rounds_before_bias) value = static_cast<T>(Rounded(gemm.d.type, value));
        if (gemm.has_bias()) value += static_cast<T>(bias(i, 0));
        WriteElement(gemm.d.type, d.At(i, j), Activate(gemm.epilogue, value, relu_drops_nan));
      }
    }
  }
}

Outcome Run(const Gemm& gemm, Memory& memory) {
  if (gemm.faults) return Decline(CUDA_ERROR_ILLEGAL_ADDRESS, "an injected fault");
  STAND_IN_TRY(CheckBounds(gemm, memory, CUDA_ERROR_ILLEGAL_ADDRESS));
  if (gemm.workspace_bytes != 0) {
    std::memset(memory.Translate(gemm.workspace, gemm.workspace_bytes), 0xA7, gemm.workspace_bytes);
  }
  if (gemm.scale_type == CUDA_R_64F || gemm.scale_type == CUDA_R_32I) {
    Multiply<double>(gemm, memory);
  } else {
    Multiply<float>(gemm, memory);
  }
  return {};
}

}  // namespace

double ReadElement(int type, const void* data) {
  if (type == CUDA_R_32F) return As<float>(data);
  if (type == CUDA_R_64F) return As<double>(data);
  if (type == CUDA_R_8I) return As<int8_t>(data);
  if (type == CUDA_R_32I) return As<int32_t>(data);
  return type == CUDA_R_16F ? static_cast<double>(As<Half>(data))
                            : static_cast<double>(As<Bfloat>(data));
}

void WriteElement(int type, void* data, double value) {
  const auto put = [&](auto element) { std::memcpy(data, &element, sizeof(element)); };
  if (type == CUDA_R_32F) put(static_cast<float>(value));
  if (type == CUDA_R_64F) put(value);
  if (type == CUDA_R_8I) put(static_cast<int8_t>(static_cast<int64_t>(value)));
  if (type == CUDA_R_32I) put(static_cast<int32_t>(static_cast<int64_t>(value)));
  if (type == CUDA_R_16F) put(Half::From(value));
  if (type == CUDA_R_16BF) put(Bfloat::From(value));
}

double Rounded(int type, double value) {
  double element = 0;
  WriteElement(type, &element, value);
  return ReadElement(type, &element);
}

int64_t BytesOf(int type) {
  if (type == CUDA_R_16F || type == CUDA_R_16BF) return 2;
  if (type == CUDA_R_8I) return 1;
  return type == CUDA_R_32F || type == CUDA_R_32I ? 4 : (type == CUDA_R_64F ? 8 : 0);
}

int ScaleTypeOf(int compute) {
  if (compute == CUBLAS_COMPUTE_16F || compute == CUBLAS_COMPUTE_16F_PEDANTIC) return CUDA_R_16F;
  if (compute == CUBLAS_COMPUTE_64F || compute == CUBLAS_COMPUTE_64F_PEDANTIC) return CUDA_R_64F;
  if (compute == CUBLAS_COMPUTE_32I) return CUDA_R_32I;
  const bool single = compute == CUBLAS_COMPUTE_32F || compute == CUBLAS_COMPUTE_32F_PEDANTIC;
  return single || InputFormat(compute) ? CUDA_R_32F : -1;
}

Outcome CheckTypes(const GemmTypes& t) {
  STAND_IN_REQUIRE(ScaleTypeOf(t.compute) >= 0 && t.scale == ScaleTypeOf(t.compute), kUnsupported,
                   "scale type %d does not go with compute type %d", t.scale, t.compute);
  const bool short_inputs = BytesOf(t.a) == 2 && t.scale == CUDA_R_32F && !InputFormat(t.compute);
  const int input = t.scale == CUDA_R_32I ? CUDA_R_8I : t.scale;
  STAND_IN_REQUIRE(
      t.a == t.b && t.c == t.d &&
          (short_inputs ? t.d == t.a || t.d == CUDA_R_32F : t.a == input && t.d == t.scale),
      kUnsupported, "types A %d, B %d, C %d and D %d do not go with compute type %d", t.a, t.b, t.c,
      t.d, t.compute);
  return {};
}

Outcome CheckShapes(const Gemm& gemm) {
  STAND_IN_TRY(CheckTypes(gemm.types()));
  for (const int op : {gemm.op_a, gemm.op_b}) {
    STAND_IN_REQUIRE(op >= CUBLAS_OP_N && op <= CUBLAS_OP_C, kInvalid, "unknown operation %d", op);
  }
  STAND_IN_REQUIRE(gemm.batch >= 0, kInvalid, "the batch count is %d", gemm.batch);
  for (const auto& [name, x] :
       {std::pair('A', gemm.a), {'B', gemm.b}, {'C', gemm.c}, {'D', gemm.d}}) {
    STAND_IN_REQUIRE(std::min(x.rows, x.columns) >= 0 && std::max(x.rows, x.columns) <= INT32_MAX,
                     kInvalid, "%c is %d x %d", name, x.rows, x.columns);
    STAND_IN_REQUIRE(x.ld >= std::max<int64_t>(1, x.rows), kInvalid,
                     "the ld of %c is %d, but it is stored with %d rows", name, x.ld, x.rows);
    STAND_IN_REQUIRE(x.stride >= 0, kInvalid, "the batch stride of %c is %d", name, x.stride);
  }
  const auto shape = [](const Matrix& x, int op) {
    return op == CUBLAS_OP_N ? std::pair(x.rows, x.columns) : std::pair(x.columns, x.rows);
  };
  const auto [m, k] = shape(gemm.a, gemm.op_a);
  const auto [b_rows, n] = shape(gemm.b, gemm.op_b);
  STAND_IN_REQUIRE(k == b_rows && std::pair(m, n) == shape(gemm.c, CUBLAS_OP_N) &&
                       std::pair(m, n) == shape(gemm.d, CUBLAS_OP_N),
                   kInvalid, "op(A) is %d x %d and op(B) %d x %d, but C is %d x %d and D %d x %d",
                   m, k, b_rows, n, gemm.c.rows, gemm.c.columns, gemm.d.rows, gemm.d.columns);
  STAND_IN_REQUIRE(
      gemm.a.type != CUDA_R_8I || (gemm.op_a == CUBLAS_OP_T && gemm.op_b == CUBLAS_OP_N &&
                                   gemm.epilogue == CUBLASLT_EPILOGUE_DEFAULT &&
                                   (m | k | gemm.a.ld | gemm.b.ld | gemm.d.ld) % 4 == 0),
      kUnsupported, "bytes need TN, no epilogue, and m, k and each ld in multiples of 4");
  return {};
}

Outcome EnqueueGemm(const char* call, Gemm gemm, const void* alpha, const void* beta,
                    Handle stream) {
  for (const void* scalar : {alpha, beta}) {
    STAND_IN_REQUIRE(scalar && !Memory::IsDeviceAddress(reinterpret_cast<uint64_t>(scalar)),
                     kInvalid, "alpha and beta must be in host memory");
  }
  gemm.alpha = ReadElement(gemm.scale_type, alpha);
  gemm.beta = ReadElement(gemm.scale_type, beta);
  if (Extent(gemm.d, gemm.batch) == 0) return {};
  Context& context = *CurrentContext();
  STAND_IN_TRY(CheckBounds(gemm, context.memory, kInvalid));
  STAND_IN_TRY(CheckAliasing(gemm));
  STAND_IN_REQUIRE(
      Capability() / 2 != 60 || gemm.batch == 1 || (gemm.a.stride != 0 && gemm.b.stride != 0),
      CUBLAS_STATUS_EXECUTION_FAILED,
      "on sm_120 and sm_121, a batch stride of 0 can read out of bounds");
  return WithCode(CUBLAS_STATUS_EXECUTION_FAILED,
                  context.Enqueue(stream, {call, [gemm](Memory& m) { return Run(gemm, m); }}));
}

Outcome EnqueueInjectedFaults(const char* call, const Gemm& gemm, Handle stream) {
  const bool wrong = Injects("wrong_result");
  const bool overrun = Injects("overrun");
  const bool damage = Injects("damage_input");
  if (!wrong && !overrun && !damage) return {};
  const auto inject = [=](Memory& memory) {
    const auto spoil = [&](int type, DevicePointer address) {
      if (std::byte* element = memory.Translate(address, BytesOf(type))) {
        const double value = ReadElement(type, element);
        WriteElement(type, element, std::isfinite(value) && value < 0 ? 1000 : -1000);
      }
    };
    const DevicePointer end = gemm.d.address + Extent(gemm.d, gemm.batch);
    if (wrong) spoil(gemm.d.type, end - BytesOf(gemm.d.type));
    if (overrun) spoil(gemm.d.type, end);
    if (damage) spoil(gemm.a.type, gemm.a.address);
    return Outcome();
  };
  return WithCode(CUBLAS_STATUS_EXECUTION_FAILED,
                  CurrentContext()->Enqueue(stream, {call, inject}));
}

}  // namespace gemmsmith::stand_in
