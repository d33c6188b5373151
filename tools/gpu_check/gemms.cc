#include "tools/gpu_check/gemms.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "ir/problem_info.h"

namespace gemmsmith::gpu_check {
namespace {

using Gemm = proto::GemmProblem;

// In every floating-point type these bytes make a finite number that no test computes.
constexpr uint8_t kUnwritten = 0x3D;

constexpr int kCandidatesInOrder = 4;

constexpr const char* kRelu = R"(
  %zero = stablehlo.constant dense<0.0> : tensor<SUM>
  %y = stablehlo.maximum %x, %zero : tensor<SUM>)";

constexpr const char* kGelu = R"(
  %cubic = stablehlo.constant dense<0.044715> : tensor<SUM>
  %root = stablehlo.constant dense<0.7978845608028654> : tensor<SUM>
  %half = stablehlo.constant dense<0.5> : tensor<SUM>
  %0 = stablehlo.multiply %x, %x : tensor<SUM>
  %1 = stablehlo.multiply %0, %x : tensor<SUM>
  %2 = stablehlo.multiply %1, %cubic : tensor<SUM>
  %3 = stablehlo.add %x, %2 : tensor<SUM>
  %4 = stablehlo.multiply %3, %root : tensor<SUM>
  %5 = stablehlo.tanh %4 : tensor<SUM>
  %6 = stablehlo.multiply %5, %half : tensor<SUM>
  %7 = stablehlo.add %6, %half : tensor<SUM>
  %y = stablehlo.multiply %x, %7 : tensor<SUM>)";

bool OneIn(std::mt19937& random, unsigned count) { return random() % count == 0; }

// Stacks the dimensions in a random order, with gaps. A dimension of size 1 gets any stride.
proto::MatrixLayout RandomLayout(std::mt19937& random, const Gemm& gemm, ElementType type,
                                 int64_t rows, int64_t columns, bool transposed, bool broadcasts) {
  std::vector<int64_t> sizes = {transposed ? rows : columns, transposed ? columns : rows};
  sizes.insert(sizes.end(), gemm.batch().rbegin(), gemm.batch().rend());
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  if (OneIn(random, 3)) std::swap(order[1], order[1 + random() % (order.size() - 1)]);

  const bool has_gaps = OneIn(random, 2);
  std::vector<int64_t> strides(sizes.size());
  int64_t stride = 1;
  for (const size_t dimension : order) {
    if (dimension >= 2 && broadcasts && OneIn(random, 4)) continue;
    strides[dimension] = sizes[dimension] == 1 ? Pick<int64_t>(random, {0, 1, 5}) : stride;
    stride = stride * sizes[dimension] + (has_gaps ? Pick<int64_t>(random, {0, 1, 3, 8}) : 0);
  }
  proto::MatrixLayout layout;
  layout.set_type(type);
  layout.set_row_stride(strides[transposed ? 0 : 1]);
  layout.set_column_stride(strides[transposed ? 1 : 0]);
  layout.mutable_batch_strides()->Add(strides.rbegin(), strides.rend() - 2);
  layout.set_alignment(std::max(ByteWidth(type), Pick<int64_t>(random, {2, 8, 16, 256, 256})));
  return layout;
}

Gemm AnyGemm(std::mt19937& random, int scale) {
  Gemm gemm;
  const auto size = [&] {
    const auto base = Pick<int64_t>(random, {1, 2, 3, 7, 8, 16, 17, 24});
    return base < 8 ? base : base * scale;
  };
  gemm.set_m(size());
  gemm.set_n(OneIn(random, 5) ? gemm.m() : size());
  gemm.set_k(OneIn(random, 5) ? 272 * scale : size());
  for (int rank = Pick(random, {0, 0, 1, 1, 2, 3}); rank > 0; --rank) {
    gemm.add_batch(Pick(random, {1, 2, 3}));
  }
  const ElementType in =
      Pick(random, {proto::F32, proto::F32, proto::F16, proto::BF16, proto::F64});
  const ElementType out = ByteWidth(in) == 2 && OneIn(random, 3) ? proto::F32 : in;
  const bool transposed = OneIn(random, 6);
  *gemm.mutable_a() = RandomLayout(random, gemm, in, gemm.m(), gemm.k(), OneIn(random, 2), true);
  *gemm.mutable_b() = RandomLayout(random, gemm, in, gemm.k(), gemm.n(), OneIn(random, 2), true);
  *gemm.mutable_d() = RandomLayout(random, gemm, out, gemm.m(), gemm.n(), transposed, false);
  gemm.set_alpha(Pick(random, {1.0, 1.0, 1.0, 0.25, 0.25, -2.0, -2.0, 0.0}));
  gemm.set_allow_tf32(OneIn(random, 4));
  if (OneIn(random, 3)) {
    *gemm.mutable_c() = RandomLayout(random, gemm, out, gemm.m(), gemm.n(), transposed, false);
    gemm.set_beta(Pick(random, {1.0, 1.0, -0.5, 0.0}));
  }
  if (OneIn(random, 2)) {
    AddBias(gemm);
    gemm.mutable_bias()->set_alignment(Pick(random, {16, 256}));
    gemm.mutable_bias()->set_row_stride(transposed ? 1 : 0);
    gemm.mutable_bias()->set_column_stride(transposed ? 0 : 1);
  }
  if (OneIn(random, 2)) AddActivation(gemm, Pick(random, {Gemm::RELU, Gemm::GELU_TANH}));
  return gemm;
}

// The buffer ends where its allocation does, so that an overrun is not hidden.
absl::StatusOr<DeviceAddress> Place(const Backend& backend, const Matrices& matrices,
                                    std::vector<DeviceMemory>& memory) {
  const int64_t offset = matrices.layout.alignment() % kBufferAlignment;
  GS_ASSIGN_OR_RETURN(memory.emplace_back(),
                      backend.device()->Allocate(offset + matrices.SpanBytes()));
  return DeviceAddress(memory.back().get(), offset);
}

}  // namespace

proto::Problem DenseGemm(ElementType type, int64_t batch, int64_t m, int64_t n, int64_t k) {
  proto::Problem problem = PlainGemm(type, {m, n, k});
  Gemm& gemm = *problem.mutable_gemm();
  gemm.add_batch(batch);
  gemm.mutable_a()->add_batch_strides(m * k);
  gemm.mutable_b()->add_batch_strides(k * n);
  gemm.mutable_d()->add_batch_strides(m * n);
  gemm.mutable_b()->clear_constant();
  return problem;
}

void AddBias(Gemm& gemm) {
  proto::MatrixLayout& bias = *gemm.mutable_bias();
  bias.set_type(gemm.d().type());
  bias.mutable_batch_strides()->Resize(gemm.batch_size(), 0);
  bias.set_column_stride(1);
  bias.set_alignment(kBufferAlignment);
}

void AddActivation(Gemm& gemm, Gemm::Activation activation) {
  const std::string text = absl::StrCat("func.func @main(%x: tensor<SUM>) -> tensor<OUT> {",
                                        activation == Gemm::RELU ? kRelu : kGelu, R"(
  %out = stablehlo.convert %y : (tensor<SUM>) -> tensor<OUT>
  return %out : tensor<OUT>
})");
  const ElementType out = gemm.d().type();
  gemm.set_activation(activation);
  gemm.mutable_epilogue()->set_mlir(absl::StrReplaceAll(
      text, {{"SUM", out == proto::F64 ? "f64" : "f32"}, {"OUT", ElementTypeName(out)}}));
}

proto::Problem RandomGemm(const Target& target, std::mt19937& random, int scale) {
  proto::Problem problem;
  *problem.mutable_gemm() = AnyGemm(random, scale);
  while (!target.Accepts(problem).ok()) *problem.mutable_gemm() = AnyGemm(random, scale);
  return problem;
}

Contents ExactOperands(const proto::Problem& problem, std::mt19937& random, bool nan) {
  Contents operands;
  for (const Matrices& operand : OperandsOf(problem)) {
    std::string& bytes = operands.emplace_back(operand.SpanBytes(), '\0');
    for (int64_t i = 0, span = operand.Span(); i < span; ++i) {
      StoreElement(operand.type(), bytes.data(), i, Pick(random, {-1.0, -0.5, 0.5, 1.0, 1.5}));
    }
    if (nan && (operand.name == "A" || operand.name == "C")) {
      StoreElement(operand.type(), bytes.data(), operand.name == "A" ? 0 : operand.Span() - 1,
                   std::numeric_limits<double>::quiet_NaN());
    }
  }
  return operands;
}

absl::StatusOr<Contents> RunAlgorithm(const Backend& backend, const proto::Problem& problem,
                                      const proto::Algorithm& algorithm, const Contents& operands,
                                      bool replay) {
  GS_ASSIGN_OR_RETURN(const LoadedRoutine loaded, backend.Load(problem, algorithm));
  GS_ASSIGN_OR_RETURN(const DeviceMemory workspace,
                      backend.device()->Allocate(loaded.plan.workspace_bytes()));
  std::vector<DeviceMemory> memory;
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, backend.device()->CreateStream());

  std::vector<DeviceAddress> buffers;
  for (const Matrices& operand : OperandsOf(problem)) {
    const std::string& bytes = operands[buffers.size()];
    GS_ASSIGN_OR_RETURN(buffers.emplace_back(), Place(backend, operand, memory));
    GS_RETURN_IF_ERROR(stream->Upload(buffers.back(), bytes.data(), std::ssize(bytes)));
  }
  for (const proto::PackedOperand& packed : loaded.plan.packed()) {
    GS_ASSIGN_OR_RETURN(memory.emplace_back(), backend.device()->Allocate(packed.bytes()));
    const DeviceAddress source = std::exchange(buffers[packed.index()], memory.back().get());
    GS_RETURN_IF_ERROR(loaded.routine->Pack(*stream, packed.index(), source, memory.back().get()));
  }
  Contents results;
  for (const Matrices& result : ResultsOf(problem)) {
    GS_ASSIGN_OR_RETURN(buffers.emplace_back(), Place(backend, result, memory));
    results.emplace_back(result.SpanBytes(), '\0');
  }
  const auto clear = [&] {
    absl::Status status;
    for (size_t i = 0; i < results.size(); ++i)
      status.Update(stream->Fill(buffers[operands.size() + i], kUnwritten, std::ssize(results[i])));
    return status;
  };
  const auto run = [&] { return loaded.routine->Run(*stream, buffers, workspace.get()); };
  GS_RETURN_IF_ERROR(clear());
  GS_RETURN_IF_ERROR(run());
  if (const std::unique_ptr<Recording> recording = replay ? stream->CreateRecording() : nullptr) {
    GS_RETURN_IF_ERROR(recording->Record(run, /*is_warm_up=*/true));
    GS_RETURN_IF_ERROR(clear());
    GS_RETURN_IF_ERROR(recording->Replay());
    GS_RETURN_IF_ERROR(stream->Synchronize());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    GS_RETURN_IF_ERROR(
        stream->Download(results[i].data(), buffers[operands.size() + i], std::ssize(results[i])));
  }
  return results;
}

absl::Status CompareGemm(const Gemm& gemm, const Contents& actual, const Contents& expected) {
  const ElementType type = gemm.d().type();
  // The sums are exact, so only GELU can differ: by one step of D, and by 4 ULP of f32 in its gate
  // on either side, for arguments up to 4.
  const bool inexact = gemm.activation() == Gemm::GELU_TANH;
  // As in the picker's check, the gate of a result with 11 bits or fewer may be the hardware's.
  // That is exact for arguments beyond 8.
  const double hardware =
      ByteWidth(type) == 2 || gemm.allow_tf32() ? 8 * kHardwareTanhError / 2 : 0;
  for (int64_t i = 0; i < std::ssize(expected[0]) / ByteWidth(type); ++i) {
    const double got = LoadElement(type, actual[0].data(), i);
    const double want = LoadElement(type, expected[0].data(), i);
    const double tolerance = Epsilon(type) * std::abs(want) + hardware +
                             8 * Epsilon(proto::F32) * std::max(4.0, std::abs(want));
    if (got == want || (std::isnan(got) && std::isnan(want))) continue;
    if (inexact && std::abs(got - want) <= tolerance) continue;
    return absl::DataLossError(
        absl::StrFormat("element %d of D is %.9g, and on the CPU it is %.9g", i, got, want));
  }
  return absl::OkStatus();
}

absl::StatusOr<int> CheckGemm(const Backend& gpu, const Backend& cpu, const proto::Problem& problem,
                              std::mt19937& random, int most) {
  const Contents operands = ExactOperands(problem, random, /*nan=*/OneIn(random, 3));
  GS_ASSIGN_OR_RETURN(const Contents expected,
                      RunAlgorithm(cpu, problem, cpu.DefaultAlgorithm(problem), operands));
  GS_ASSIGN_OR_RETURN(std::vector<proto::Algorithm> algorithms, gpu.Candidates(problem, false));
  for (size_t i = kCandidatesInOrder; i < algorithms.size(); ++i) {
    std::swap(algorithms[i], algorithms[i + random() % (algorithms.size() - i)]);
  }
  algorithms.resize(std::min<size_t>(algorithms.size(), most));
  algorithms.insert(algorithms.begin(), gpu.DefaultAlgorithm(problem));

  int ran = 0;
  for (const proto::Algorithm& algorithm : algorithms) {
    const bool is_default = &algorithm == &algorithms.front();
    const absl::StatusOr<Contents> actual =
        RunAlgorithm(gpu, problem, algorithm, operands, /*replay=*/ran < kCandidatesInOrder);
    // A library may decline a candidate, and the picker then passes over it.
    if (!is_default && absl::IsFailedPrecondition(actual.status())) continue;
    const absl::Status status =
        actual.ok() ? CompareGemm(problem.gemm(), *actual, expected) : actual.status();
    if (!status.ok()) {
      return absl::Status(status.code(),
                          absl::StrFormat("%s: %s; the problem is %s", gpu.Summarize(algorithm),
                                          status.message(), problem.ShortDebugString()));
    }
    ++ran;
  }
  return ran;
}

}  // namespace gemmsmith::gpu_check
