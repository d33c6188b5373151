// Products too thin for the register tiles, such as depthwise convolutions and batches of tiny
// matrices, as one kernel that reads every operand where it lies. Its vectors may run along any
// dimension, the batch included.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/cpu/microkernels/microkernels.h"
#include "compiler/backends/cpu/planning.h"

namespace gemmsmith {
namespace {

using proto::DirectGemm;
using proto::DirectKernelSpec;
using Loop = DirectKernelSpec::Loop;

// Nothing is blocked, so each matrix of B must stay in the first cache, unless it is one column.
constexpr int64_t kMostElementsOfB = 1024;
// The other families spend about 100 cycles on each item of a batch, which tells from this many.
constexpr int64_t kLeastBatch = 8;
// The estimates of the register tiles leave out their loads' misses, and so must these.
constexpr double kUnblocked = 1.3;

constexpr int kMostSums = 12;  // With the operands, they fit 16 registers.

// Every dimension of the problem, with one step in a tile.
class Loops {
 public:
  explicit Loops(const proto::GemmProblem& p) : buffers_(BuffersOf(AsProblem(p))) {
    *spec_.mutable_problem() = p;
    spec_.set_accumulator(AccumulatorType(p));
    for (const Matrices& buffer : buffers_) spec_.add_types(buffer.type());
    for (int i = 0; i < p.batch_size(); ++i) {
      Loop& loop = Add(*spec_.mutable_outer(), p.batch(i),
                       [&](size_t, const auto& x) { return x.batch_strides(i); });
      if (!along_[DirectGemm::BATCH] || StrideOfD(loop) < StrideOfD(*along_[DirectGemm::BATCH]))
        along_[DirectGemm::BATCH] = &loop;
    }
    ForEachAxis(p.a().row_axes(), p.m(), p.a().row_stride(),
                [&](int64_t size, int64_t stride, int64_t inner) {
                  along_[DirectGemm::ROWS] =
                      &Add(*spec_.mutable_outer(), size, [&](size_t i, const auto& x) {
                        return i == 0 ? stride : i == 1 ? 0 : inner * x.row_stride();
                      });
                });
    along_[DirectGemm::COLUMNS] = &Add(*spec_.mutable_outer(), p.n(), [](size_t i, const auto& x) {
      return i == 0 ? 0 : x.column_stride();
    });
    ForEachAxis(p.a().column_axes(), p.k(), p.a().column_stride(),
                [&](int64_t size, int64_t stride, int64_t inner) {
                  along_[DirectGemm::DEPTH] =
                      &Add(*spec_.mutable_summed(), size, [&](size_t i, const auto& x) {
                        return i == 0 ? stride : i == 1 ? inner * x.row_stride() : 0;
                      });
                });
  }
  Loops(const Loops&) = delete;
  Loops& operator=(const Loops&) = delete;

  // The innermost of its kind. There may be no batch.
  int64_t SizeOf(DirectGemm::Direction direction) const {
    return along_[direction] == nullptr ? 0 : along_[direction]->size();
  }

  // The most steps that a tile can take.
  int64_t StepsAlong(DirectGemm::Direction direction, const DirectGemm& gemm) const {
    return std::max<int64_t>(
        SizeOf(direction) / (gemm.vectors_along() == direction ? gemm.lanes() : 1), 1);
  }

  // Call it once.
  absl::StatusOr<DirectKernelSpec> Tile(const DirectGemm& gemm, int64_t most_lanes) {
    if (!DirectGemm::Direction_IsValid(gemm.vectors_along()) || SizeOf(gemm.vectors_along()) == 0 ||
        gemm.lanes() < 1 || gemm.lanes() > most_lanes ||
        !std::has_single_bit<unsigned>(gemm.lanes()) ||
        std::min(gemm.tile_rows(), gemm.tile_columns()) < 1 ||
        int64_t{gemm.tile_rows()} * gemm.tile_columns() > kMostSums ||
        gemm.tile_rows() > StepsAlong(DirectGemm::ROWS, gemm) ||
        gemm.tile_columns() > StepsAlong(DirectGemm::COLUMNS, gemm)) {
      return absl::InvalidArgumentError("the tile does not fit the problem or the registers");
    }
    Loop& vectors = *along_[gemm.vectors_along()];
    if (gemm.vectors_along() == DirectGemm::DEPTH &&
        (vectors.strides(0) != 1 || vectors.strides(1) != 1))
      return absl::InvalidArgumentError("vectors can run along K only where it has a unit stride");
    vectors.set_lanes(gemm.lanes());
    along_[DirectGemm::ROWS]->set_count(gemm.tile_rows());
    along_[DirectGemm::COLUMNS]->set_count(gemm.tile_columns());
    std::stable_sort(spec_.mutable_outer()->begin(), spec_.mutable_outer()->end(),
                     [](const Loop& a, const Loop& b) { return StrideOfD(a) > StrideOfD(b); });
    return spec_;
  }

 private:
  static int64_t StrideOfD(const Loop& loop) { return *loop.strides().rbegin(); }

  // `visit` also gets the number of rows or columns within one step of the axis.
  template <typename Visit>
  static void ForEachAxis(const StridedAxes& axes, int64_t size, int64_t stride, Visit visit) {
    if (axes.empty()) visit(size, stride, 1);
    for (const proto::Axis& axis : axes) visit(axis.size(), axis.stride(), size /= axis.size());
  }

  template <typename Stride>
  Loop& Add(google::protobuf::RepeatedPtrField<Loop>& loops, int64_t size, Stride stride_in) {
    Loop& loop = *loops.Add();
    loop.set_size(size);
    loop.set_count(1);
    loop.set_lanes(1);
    for (size_t i = 0; i < buffers_.size(); ++i) loop.add_strides(stride_in(i, buffers_[i].layout));
    return loop;
  }

  const std::vector<Matrices> buffers_;
  DirectKernelSpec spec_;
  std::array<Loop*, DirectGemm::Direction_ARRAYSIZE> along_ = {};
};

int64_t TilesOf(const DirectKernelSpec& spec) {
  int64_t tiles = 1;
  for (const Loop& loop : spec.outer())
    tiles *= CeilDiv(loop.size(), int64_t{loop.count()} * loop.lanes());
  return tiles;
}

// A cycle starts two loads and two multiply-adds. A strided vector is moved lane by lane.
double TileCycles(const DirectKernelSpec& spec) {
  const auto moves = [&](int buffer) {
    double count = 1;
    for (const Loop& loop : spec.outer()) {
      if (loop.strides(buffer) != 0) count *= loop.count();
      if (loop.strides(buffer) > 1 && loop.lanes() > 1) count *= 2.0 * loop.lanes();
    }
    return count;
  };
  double sums = 1;
  for (const Loop& loop : spec.outer()) sums *= loop.count();
  double steps = 1;
  double finish = 4;
  for (const Loop& loop : spec.summed()) {
    steps *= static_cast<double>(CeilDiv(loop.size(), loop.lanes()));
    finish += sums * std::log2(loop.lanes());
  }
  for (int buffer = 2; buffer < spec.types_size(); ++buffer) finish += moves(buffer);
  // A core overlaps the sums of short tiles, and waits for those of long ones.
  const double latency = steps > 16 ? 4 : 0;
  return steps * std::max({(moves(0) + moves(1)) / 2, sums / 2, latency}) + finish;
}

class DirectGemms final : public CpuFamily {
 public:
  using CpuFamily::CpuFamily;

  bool Owns(const proto::Algorithm& algorithm) const override {
    return algorithm.cpu().has_direct();
  }

  Configurations List(const proto::Problem& problem, bool exhaustive) const override {
    const proto::GemmProblem& p = problem.gemm();
    if (!problem.has_gemm() || !Takes(p) || (p.n() > 1 && p.k() * p.n() > kMostElementsOfB) ||
        (BatchSize(p) < kLeastBatch && (p.n() >= LanesOf(p) || p.k() > kMostElementsOfB))) {
      return {};
    }
    std::vector<std::pair<double, DirectGemm>> ranked;
    for (const DirectGemm& gemm : Tiles(p)) {
      const absl::StatusOr<DirectKernelSpec> spec = Loops(p).Tile(gemm, LanesOf(p));
      if (spec.ok())
        ranked.emplace_back(static_cast<double>(TilesOf(*spec)) * TileCycles(*spec), gemm);
    }
    if (ranked.empty()) return {};
    std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
    Configurations list = {.cycles = kUnblocked * ranked[0].first};
    for (const auto& [cycles, gemm] : ranked) {
      if (exhaustive || cycles < 2 * ranked[0].first)
        *list.algorithms.emplace_back().mutable_cpu()->mutable_direct() = gemm;
    }
    return list;
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& sources) const override {
    if (!problem.has_gemm()) return WrongKindOfProblem();
    if (!Takes(problem.gemm()))
      return absl::InvalidArgumentError("a direct kernel takes only floats, and no groups");
    GS_ASSIGN_OR_RETURN(
        const DirectKernelSpec spec,
        Loops(problem.gemm()).Tile(algorithm.cpu().direct(), LanesOf(problem.gemm())));
    proto::RoutinePlan routine;
    proto::KernelLaunch& launch = *routine.mutable_launches()->add_launches();
    launch.set_symbol(Microkernels(cpu_.vector_bytes, sources).Add(spec));
    launch.set_tasks(TilesOf(spec));
    launch.set_task_cost(std::llround(TileCycles(spec)));
    return routine;
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    const DirectGemm& x = algorithm.cpu().direct();
    return absl::StrFormat("direct %dx%d, %d lanes along the %s", x.tile_rows(), x.tile_columns(),
                           x.lanes(),
                           absl::AsciiStrToLower(DirectGemm::Direction_Name(x.vectors_along())));
  }

 private:
  static bool Takes(const proto::GemmProblem& p) {
    return IsFloat(p.a().type()) && IsFloat(p.b().type()) && !p.has_group_ends();
  }

  int64_t LanesOf(const proto::GemmProblem& p) const {
    return cpu_.vector_bytes / ByteWidth(AccumulatorType(p));
  }

  // For each direction, the largest tile and one of half its rows, evened out over the sides.
  std::vector<DirectGemm> Tiles(const proto::GemmProblem& p) const {
    const Loops loops(p);
    std::vector<DirectGemm> tiles;
    for (const auto direction :
         {DirectGemm::COLUMNS, DirectGemm::BATCH, DirectGemm::ROWS, DirectGemm::DEPTH}) {
      const int64_t size = loops.SizeOf(direction);
      if (size < 2) continue;
      DirectGemm gemm;
      gemm.set_vectors_along(direction);
      gemm.set_lanes(static_cast<int>(std::bit_ceil<uint64_t>(std::min(size, LanesOf(p)))));
      const auto even = [&](DirectGemm::Direction side, int64_t most) {
        const int64_t steps = CeilDiv(loops.SizeOf(side), side == direction ? gemm.lanes() : 1);
        return static_cast<int>(EvenBlock(steps, std::min(most, loops.StepsAlong(side, gemm)), 1));
      };
      gemm.set_tile_columns(even(DirectGemm::COLUMNS, 4));
      for (const int sums : {kMostSums, kMostSums / 2}) {
        gemm.set_tile_rows(even(DirectGemm::ROWS, sums / gemm.tile_columns()));
        tiles.push_back(gemm);
      }
    }
    return tiles;
  }
};

}  // namespace

std::unique_ptr<AlgorithmFamily> CreateDirectGemms(const CpuTarget& target) {
  return std::make_unique<DirectGemms>(target);
}

}  // namespace gemmsmith
