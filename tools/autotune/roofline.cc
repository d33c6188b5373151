#include "tools/autotune/roofline.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <vector>

#include "passes/autotune/encoding.h"
#include "passes/autotune/problem_info.h"
#include "passes/autotune/race.h"
#include "passes/autotune/stopwatch.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/routines/peak.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

proto::MatrixLayout Dense(ElementType type, int64_t rows, int64_t columns, bool transposed) {
  proto::MatrixLayout layout;
  layout.set_type(type);
  layout.set_row_stride(transposed ? 1 : columns);
  layout.set_column_stride(transposed ? rows : 1);
  layout.set_alignment(kBufferAlignment);
  return layout;
}

// Doubles the size until a run lasts 2 ms, by when every multiprocessor has many tiles.
absl::StatusOr<double> BestGemmFlops(Device& device, ElementType type) {
  constexpr double kMostSeconds = 1;
  const Stopwatch stopwatch;
  double best = 0;
  for (int64_t size = 64; size <= 8192 && stopwatch.Seconds() < kMostSeconds; size *= 2) {
    const proto::Problem problem = PlainGemm(type, {size, size, size, false, /*transpose_b=*/true});
    GS_ASSIGN_OR_RETURN(const std::vector<proto::Algorithm> candidates,
                        device.Candidates(problem, /*exhaustive=*/false));
    const absl::StatusOr<RaceResult> race = RunRace(
        device, problem, candidates,
        {.level = 2, .effort = {.candidates = 4, .rounds = 5, .final_seconds = kMostSeconds / 20}});
    if (!race.ok() || !race->winner) break;
    const double seconds = ToSeconds(race->results[*race->winner].run_time());
    if (seconds > 0) best = std::max(best, FlopsOf(problem) / seconds);
    if (seconds > 2e-3) break;
  }
  if (best > 0) return best;
  return absl::UnavailableError("the device's peak cannot be measured, since no GEMM runs on it");
}

absl::StatusOr<double> CopyBandwidth(Device& device, Stream& stream) {
  const int64_t bytes = std::min(8 * device.cache_bytes(), device.memory_bytes() / 8);
  GS_ASSIGN_OR_RETURN(const DeviceMemory from, device.Allocate(bytes));
  GS_ASSIGN_OR_RETURN(const DeviceMemory to, device.Allocate(bytes));
  GS_RETURN_IF_ERROR(stream.Fill(from.get(), 1, bytes));
  double best = kForever;
  for (int round = 0; round < 8; ++round) {
    GS_ASSIGN_OR_RETURN(const double seconds,
                        stream.Time([&] { return stream.Copy(to.get(), from.get(), bytes); }));
    if (seconds > 0) best = std::min(best, seconds);
  }
  return 2 * static_cast<double>(bytes) / best;
}

}  // namespace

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

absl::StatusOr<proto::DevicePeak> MeasurePeak(Device& device, std::span<const ElementType> types) {
  proto::DevicePeak peak;
  peak.set_version(kPeakVersion);
  *peak.mutable_target() = device.target().description();
  const bool on_cpu = peak.target().kind() == "cpu";
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, device.CreateStream());
  std::map<ElementType, double> measured;
  for (const ElementType type : types) {
    // The CPU multiplies narrower types in f32.
    const ElementType product = on_cpu && type != proto::F64 ? proto::F32 : type;
    if (!measured.contains(product)) {
      GS_ASSIGN_OR_RETURN(measured[product],
                          on_cpu ? MeasureCpuFlops(*stream, KernelSourceOf(device), product)
                                 : BestGemmFlops(device, product));
    }
    proto::DevicePeak::Compute& compute = *peak.add_compute();
    compute.set_type(type);
    compute.set_flops_per_second(measured[product]);
  }
  GS_ASSIGN_OR_RETURN(const double bandwidth,
                      on_cpu ? MeasureCpuBandwidth(*stream) : CopyBandwidth(device, *stream));
  peak.set_bytes_per_second(bandwidth);
  return peak;
}

Roofline RooflineOf(const proto::DevicePeak& peak, ElementType type) {
  const auto compute = std::ranges::find(peak.compute(), type, &proto::DevicePeak::Compute::type);
  return {compute == peak.compute().end() ? 0 : compute->flops_per_second(),
          peak.bytes_per_second()};
}

absl::StatusOr<Roofline> MeasureRoofline(Device& device) {
  GS_ASSIGN_OR_RETURN(const proto::DevicePeak peak, MeasurePeak(device, std::array{proto::F32}));
  return RooflineOf(peak, proto::F32);
}

}  // namespace gemmsmith
