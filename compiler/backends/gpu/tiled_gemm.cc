// The general GEMM of a GPU, for whatever no library takes. A driver needs about a second to build
// a candidate, so the race starts from a few unlike ones, and then tries the leader's neighbours.

#include <algorithm>
#include <array>
#include <bit>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/gpu/tiling.h"

namespace gemmsmith::gpu {
namespace {

// In the order of an algorithm's numbers.
constexpr std::array kFields = {&Tiling::threads_down, &Tiling::threads_across, &Tiling::rows,
                                &Tiling::columns,      &Tiling::depth,          &Tiling::vector,
                                &Tiling::padding,      &Tiling::stages,         &Tiling::packs};

constexpr int64_t kMostSide = 64;    // Of a thread's sums.
constexpr int64_t kMostVector = 16;  // The widest in OpenCL.
constexpr int64_t kMostDepth = 64;
constexpr int64_t kMostUnrolled = 8;

// In vectors of the device's own width. A GPU's thread has about 128 registers, and a CPU 32.
constexpr int64_t kMostSums = 64;

// With fewer rows, a copy of B costs more than it saves.
constexpr int64_t kFewestRowsToPack = 32;

int64_t Ceiling(int64_t size) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(size)); }

class TiledGemms final : public NamedFamily {
 public:
  explicit TiledGemms(const GpuTarget& target)
      : NamedFamily("tiled", kFields.size()), target_(target) {}

  Configurations List(const proto::Problem& problem, bool exhaustive) const override {
    const proto::GemmProblem& gemm = problem.gemm();
    if (!problem.has_gemm() || !CheckGeneratedGemm(gemm).ok() ||
        (target_.has_library && !gemm.has_group_ends())) {
      return {};
    }
    const int64_t lanes = std::max(target_.vector_lanes, 4);
    const int64_t packs = gemm.m() >= kFewestRowsToPack ? 1 : 0;
    std::vector<Tiling> seeds = {{16, 8, 4, 8, 16, 4, 1, 1},
                                 {8, 8, 8, 8, 8, 4, 0, 1},
                                 {8, 8, 4, 4, 16, 4, 0, 1},
                                 {4, 16, 8, 4, 4, 4, 0, 0, packs},
                                 {8, 8, 4, 4, 1, 4, 0, 0, 0}};
    // A CPU has caches in place of shared memory, and runs a block's threads in turn.
    if (target_.vector_lanes > 1) {
      seeds.insert(seeds.begin(), {{8, 1, 4, 2 * lanes, 2, lanes, 0, 0, packs},
                                   {8, 1, 4, 4 * lanes, 1, lanes, 0, 0, packs},
                                   {8, 1, 8, 2 * lanes, 1, lanes, 0, 0, packs}});
    }
    Configurations list;
    for (const Tiling& seed : seeds) list.algorithms.push_back(ToAlgorithm(Fitted(gemm, seed)));
    for (size_t i = 0; exhaustive && i < seeds.size(); ++i)
      llvm::append_range(list.algorithms, Neighbours(problem, list.algorithms[i]));
    return list;
  }

  // The likelier gains come first: the registers, and then how the factors reach them.
  std::vector<proto::Algorithm> Neighbours(const proto::Problem& problem,
                                           const proto::Algorithm& algorithm) const override {
    const Tiling from = Read(algorithm);
    std::vector<proto::Algorithm> found;
    const auto add = [&](auto change) {
      Tiling tiling = from;
      change(tiling);
      if (Check(problem.gemm(), tiling).ok() &&
          NumbersOf(ToAlgorithm(Fitted(problem.gemm(), tiling))) ==
              NumbersOf(ToAlgorithm(tiling))) {
        found.push_back(ToAlgorithm(tiling));
      }
    };
    const auto scale = [&](auto... fields) {
      add([&](Tiling& x) { ((x.*fields *= 2), ...); });
      add([&](Tiling& x) { ((x.*fields /= 2), ...); });
    };
    for (const auto field : {&Tiling::rows, &Tiling::columns, &Tiling::vector}) scale(field);
    scale(&Tiling::columns, &Tiling::vector);
    add([](Tiling& x) { x.packs ^= 1; });
    add([](Tiling& x) { x.stages ^= 1, x.padding = 0, x.depth = x.stages != 0 ? 8 : 2; });
    for (const auto field : {&Tiling::threads_down, &Tiling::threads_across, &Tiling::depth})
      scale(field);
    add([](Tiling& x) { x.padding ^= 1; });
    return found;
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& kernels) const override {
    if (!problem.has_gemm()) return WrongKindOfProblem();
    const Tiling tiling = Read(algorithm);
    GS_RETURN_IF_ERROR(CheckGeneratedGemm(problem.gemm()));
    GS_RETURN_IF_ERROR(Check(problem.gemm(), tiling));
    const Form form = tiling.packs != 0 ? Form::kPanels : FormOfWeight(problem.gemm(), target_);
    GS_ASSIGN_OR_RETURN(proto::RoutinePlan plan,
                        PlanForm(problem, form, target_.resources, kernels));
    const RoutineKernel kernel = TileKernel(
        problem, form, tiling.tile_rows(), tiling.tile_columns(),
        static_cast<int>(tiling.threads()),
        [=](Block& block, const Tile& tile) { WriteTile(problem, form, tiling, block, tile); });
    GS_ASSIGN_OR_RETURN(
        *plan.mutable_launches()->add_launches(),
        kernel.AddTo(kernels, "gemm", problem.SerializeAsString() + algorithm.SerializeAsString()));
    return plan;
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    const Tiling x = Read(algorithm);
    return absl::StrFormat("generated %dx%d threads of %dx%d depth=%d vector=%d %s%s%s",
                           x.threads_down, x.threads_across, x.rows, x.columns, x.depth, x.vector,
                           x.stages != 0 ? "local" : "direct", x.padding != 0 ? " padded" : "",
                           x.packs != 0 ? ", B copied" : "");
  }

 private:
  static Tiling Read(const proto::Algorithm& algorithm) {
    Tiling tiling;
    for (const auto [field, number] : llvm::zip(kFields, NumbersOf(algorithm)))
      tiling.*field = number;
    return tiling;
  }

  proto::Algorithm ToAlgorithm(const Tiling& tiling) const {
    Numbers numbers;
    for (const auto field : kFields) numbers.push_back(tiling.*field);
    return Named(numbers);
  }

  static int64_t SharedBytes(const proto::GemmProblem& gemm, const Tiling& x) {
    const auto bytes = [&](int64_t pitch) {
      return llvm::alignTo(x.depth * pitch * ByteWidth(AccumulatorType(gemm)), kVectorBytes);
    };
    return x.stages == 0 ? 0 : static_cast<int64_t>(bytes(x.a_pitch()) + bytes(x.b_pitch()));
  }

  int64_t MostSums(const proto::GemmProblem& gemm) const {
    return kMostSums * target_.vector_lanes * 4 / ByteWidth(AccumulatorType(gemm));
  }

  // Shrinks a tiling to the problem and to the device.
  Tiling Fitted(const proto::GemmProblem& gemm, Tiling x) const {
    const int64_t rows =
        Ceiling(gemm.m() / (gemm.has_group_ends() ? std::min(gemm.m(), gemm.batch(0)) : 1));
    x.rows = std::min(x.rows, rows);
    x.columns = std::min({x.columns, Ceiling(gemm.n()), kMostSide});
    while (x.rows * x.columns > MostSums(gemm)) x.rows /= 2;
    x.vector = std::min({x.vector, x.columns, kMostVector});
    x.threads_down = std::min(x.threads_down, rows / x.rows);
    x.threads_across = std::min(x.threads_across, Ceiling(gemm.n()) / x.columns);
    while (x.threads() > target_.resources.most_threads)
      (x.threads_down > 1 ? x.threads_down : x.threads_across) /= 2;
    x.depth = std::min(x.depth, Ceiling(gemm.k()));
    if (SharedBytes(gemm, x) > target_.resources.shared_bytes) x.padding = 0;
    while (x.depth > 1 && SharedBytes(gemm, x) > target_.resources.shared_bytes) x.depth /= 2;
    if (gemm.b().constant()) x.packs = 0;
    return x;
  }

  absl::Status Check(const proto::GemmProblem& gemm, const Tiling& x) const {
    if (gemm.epilogue().gated())
      return absl::InvalidArgumentError("a tile holds one half of a gate");
    const Resources& most = target_.resources;
    const auto is_switch = [](int64_t value) { return value == 0 || value == 1; };
    if (!IsPowerOfTwoUpTo(x.threads_down, most.most_threads) ||
        !IsPowerOfTwoUpTo(x.threads_across, most.most_threads / x.threads_down)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the threads must be powers of 2, and at most ", most.most_threads, " in all"));
    }
    if (!IsPowerOfTwoUpTo(x.rows, kMostSide) || !IsPowerOfTwoUpTo(x.columns, kMostSide) ||
        x.rows * x.columns > MostSums(gemm) ||
        !IsPowerOfTwoUpTo(x.vector, std::min(x.columns, kMostVector)) ||
        x.rows * x.columns / x.vector > kMostSums ||
        !IsPowerOfTwoUpTo(x.depth, x.stages != 0 ? kMostDepth : kMostUnrolled) ||
        !is_switch(x.stages) || !is_switch(x.padding) || x.padding > x.stages ||
        !is_switch(x.packs) || (x.packs != 0 && gemm.b().constant())) {
      return absl::InvalidArgumentError("the tiling is outside the search space");
    }
    if (SharedBytes(gemm, x) <= most.shared_bytes) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrFormat("it needs %d bytes of local memory, and the limit is %d",
                        SharedBytes(gemm, x), most.shared_bytes));
  }

  GpuTarget target_;
};

}  // namespace

std::unique_ptr<AlgorithmFamily> CreateTiledGemms(const GpuTarget& target) {
  return std::make_unique<TiledGemms>(target);
}

}  // namespace gemmsmith::gpu
