#include "compiler/backends/cpu/planning.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace gemmsmith {
namespace {

constexpr int kMaxThreads = 4096;

// Handing work to another core and hearing back takes about 2000 cycles.
constexpr double kCyclesPerThread = 5000;

// With this many times that much work for each thread, handing it out is 2% of the time.
constexpr double kDoubtfulShares = 20;

// A part lasts a few microseconds at least, and the last task is halved at most three times.
constexpr double kLeastProductsInPart = 1 << 17;
constexpr int64_t kMostParts = 8;

void Transpose(proto::MatrixLayout* layout) {
  const int64_t row_stride = layout->row_stride();
  layout->set_row_stride(layout->column_stride());
  layout->set_column_stride(row_stride);
}

}  // namespace

std::vector<std::string> CpuFamily::VersionsWith(const std::string& library) const {
  std::vector<std::string> versions = CpuFamily::Versions();
  if (!library.empty()) versions.push_back(library);
  return versions;
}

absl::Status CpuFamily::CheckLibraries() const {
  if (has_libraries_) return absl::OkStatus();
  return absl::InvalidArgumentError("it calls a library, which the other machine may not have");
}

proto::Problem AsProblem(proto::GemmProblem gemm) {
  proto::Problem problem;
  *problem.mutable_gemm() = std::move(gemm);
  return problem;
}

proto::BatchPlan PlanBatch(std::span<const Matrices> buffers) {
  proto::BatchPlan plan;
  for (int i = static_cast<int>(buffers[0].batch.size()) - 1; i >= 0; --i) {
    plan.add_sizes(buffers[0].batch[i]);
    for (const Matrices& buffer : buffers)
      plan.add_steps(buffer.layout.batch_strides(i) * ByteWidth(buffer.type()));
  }
  return plan;
}

proto::GemmBuffers PlanBuffers(const proto::Problem& gemm) {
  proto::GemmBuffers buffers;
  if (const auto c = PositionOf(gemm, "C")) buffers.set_c(*c);
  if (const auto bias = PositionOf(gemm, "bias")) buffers.set_bias(*bias);
  buffers.set_first_input(PositionOf(gemm, "epilogue input 0").value_or(0));
  return buffers;
}

proto::TaskSplit PlanSplit(int64_t extent, int64_t unit, int64_t products) {
  proto::TaskSplit split;
  split.set_units(CeilDiv(extent, unit));
  split.set_unit(unit);
  const double worthwhile =
      static_cast<double>(extent) * static_cast<double>(products) / kLeastProductsInPart;
  const auto most = static_cast<double>(std::min(split.units(), kMostParts));
  split.set_parts(static_cast<int>(std::clamp(worthwhile, 1.0, most)));
  return split;
}

bool HasCodes(const proto::GemmProblem& problem) { return ByteWidth(problem.b().type()) == 1; }

bool MultipliesCodes(const proto::GemmProblem& problem) {
  return HasCodes(problem) && (!problem.has_encoding() || problem.encoding().quantizes_a());
}

bool HasDotInstructions(const CpuInfo& cpu) {
  return (cpu.vector_bytes == 64 && cpu.Has("avx512vnni")) ||
         (cpu.vector_bytes == 16 && cpu.Has("asimddp"));
}

int BitsOfB(const proto::GemmProblem& problem) {
  return problem.has_encoding() ? problem.encoding().bits()
                                : 8 * static_cast<int>(ByteWidth(problem.b().type()));
}

proto::GemmProblem Transposed(proto::GemmProblem problem) {
  const int64_t m = problem.m();
  problem.set_m(problem.n());
  problem.set_n(m);
  problem.mutable_a()->Swap(problem.mutable_b());
  problem.mutable_row_limits()->Swap(problem.mutable_column_limits());
  for (auto* layout : {problem.mutable_a(), problem.mutable_b(), problem.mutable_d()}) {
    Transpose(layout);
  }
  if (problem.has_c()) Transpose(problem.mutable_c());
  if (problem.has_bias()) Transpose(problem.mutable_bias());
  if (problem.has_epilogue()) {
    for (auto& input : *problem.mutable_epilogue()->mutable_inputs()) Transpose(&input);
  }
  return problem;
}

int UsefulThreads(double cycles, int threads) {
  return static_cast<int>(std::clamp<double>(cycles / kCyclesPerThread, 1, threads));
}

int OtherThreads(int used, int threads) {
  return used < threads ? std::min(2 * used, threads) : (used + 1) / 2;
}

bool DoubtsThreads(double cycles, int threads) {
  return cycles < kDoubtfulShares * kCyclesPerThread * threads;
}

absl::Status CheckThreads(int threads) {
  if (threads >= 1 && threads <= kMaxThreads) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat(
      "the algorithm asks for %d threads, but may use 1 to %d", threads, kMaxThreads));
}

std::string OnThreads(int threads) {
  return absl::StrCat(", ", threads, threads == 1 ? " thread" : " threads");
}

}  // namespace gemmsmith
