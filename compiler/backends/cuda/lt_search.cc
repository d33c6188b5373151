#include "compiler/backends/cuda/lt_search.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace gemmsmith::cuda {
namespace {

using Config = proto::CublasLtConfig;

constexpr std::array kSplits = {2, 4, 8, 3, 16, 6, 32, 5, 12};

// A shorter share of K spends more on adding the shares than on the product.
constexpr int64_t kLeastKInSplit = 64;

constexpr size_t kSeedsWithNeighbours = 3;
constexpr size_t kNeighboursInList = 4;
constexpr int kMostIds = 256;

// What may be varied for one id.
struct Space {
  std::vector<uint32_t> tiles;
  std::vector<uint32_t> stages;
  std::vector<std::pair<int32_t, uint32_t>> splits;  // With their reduction schemes.
  uint32_t swizzles = 1;
  uint32_t custom_options = 1;
};

std::vector<uint32_t> ListOf(const Blas& blas, const LtAlgorithm& algorithm,
                             Attribute<uint32_t> attribute) {
  const auto& get = blas.cublasLtMatmulAlgoCapGetAttribute;
  size_t bytes = 0;
  if (!get(&algorithm, attribute.id, nullptr, 0, &bytes).ok() || bytes == 0) return {0};
  std::vector<uint32_t> list(bytes / sizeof(uint32_t));
  if (!get(&algorithm, attribute.id, list.data(), bytes, &bytes).ok()) return {0};
  return list;
}

// The library numbers tiles and stages by size, so those with close numbers are alike.
std::vector<uint32_t> Nearest(std::vector<uint32_t> list, uint32_t to) {
  std::erase(list, to);
  std::ranges::stable_sort(list, {}, [&](int64_t value) { return std::abs(value - to); });
  list.resize(std::min(list.size(), kNeighboursInList));
  return list;
}

class Searcher {
 public:
  Searcher(const LtMatmul& matmul, LtBudget budget, int64_t workspace_limit)
      : matmul_(matmul),
        call_(matmul.call()),
        blas_(matmul.context().blas()),
        budget_(budget),
        workspace_limit_(workspace_limit) {}

  std::vector<LtChoice> Run(const std::vector<LtChoice>& seeds) {
    for (const LtChoice& seed : seeds) seen_.insert(seed.config.SerializeAsString());
    for (size_t i = 0; i < std::min(seeds.size(), kSeedsWithNeighbours); ++i) Vary(seeds[i]);
    Sweep();
    return std::move(found_);
  }

 private:
  bool Spent() const { return budget_.checks <= 0 || std::ssize(found_) >= budget_.count; }

  void Try(const Config& config) {
    if (Spent()) return;
    --budget_.checks;
    if (!seen_.insert(config.SerializeAsString()).second) return;
    absl::StatusOr<LtChoice> choice = matmul_.Rebuild(config, workspace_limit_);
    if (choice.ok()) found_.push_back(*std::move(choice));
  }

  Space SpaceOf(const LtAlgorithm& algorithm) const {
    Space space = {
        .tiles = ListOf(blas_, algorithm, kCanTiles),
        .stages = ListOf(blas_, algorithm, kCanStages),
        .splits = {{1, 0}},
        .swizzles = CapabilityOf(blas_, algorithm, kCanSwizzle, 0U) == 0 ? 1U : 2U,
        .custom_options = 1U + std::max(0, CapabilityOf(blas_, algorithm, kCanCustomOptions, 0))};
    if (CapabilityOf(blas_, algorithm, kCanSplitK, 0) == 0) return space;
    const uint32_t schemes =
        CapabilityOf(blas_, algorithm, kCanReduce, 0U) & ExactReductionsOf(call_);
    for (const uint32_t scheme : {kReduceInComputeType, kReduceInPlace}) {
      for (const int split : kSplits) {
        if ((schemes & scheme) != 0 && call_.k() >= split * kLeastKInSplit) {
          space.splits.emplace_back(split, scheme);
        }
      }
    }
    return space;
  }

  // Changes one attribute at a time.
  void Vary(const LtChoice& seed) {
    Space space = SpaceOf(seed.algorithm);
    const auto with = [&](auto change) {
      Config config = seed.config;
      change(config);
      Try(config);
    };
    space.splits.resize(std::min(space.splits.size(), kNeighboursInList + 1));
    for (const auto& [split, scheme] : space.splits) {
      with([&](Config& config) {
        config.set_split_k(split);
        config.set_reduction_scheme(scheme);
      });
    }
    for (const uint32_t tile : Nearest(space.tiles, seed.config.tile())) {
      with([&](Config& config) { config.set_tile(tile); });
    }
    for (const uint32_t stages : Nearest(space.stages, seed.config.stages())) {
      with([&](Config& config) { config.set_stages(stages); });
    }
    if (space.swizzles > 1) with([](Config& config) { config.set_swizzle(config.swizzle() ^ 1); });
  }

  bool LosesPrecision(const LtAlgorithm& algorithm) const {
    const bool exact_inputs = call_.a().type() == proto::F32 && !call_.tf32();
    const uint64_t forbidden = kAccumulatesInF16 | (exact_inputs ? kNarrowsF32Inputs : 0);
    return (CapabilityOf(blas_, algorithm, kCanNumerics, forbidden) & forbidden) != 0;
  }

  std::vector<std::pair<int, Space>> Spaces() const {
    std::vector<int> ids(kMostIds);
    int count = 0;
    const absl::Status status = blas_.cublasLtMatmulAlgoGetIds(
        matmul_.context().lt(), ComputeTypeOf(call_), DataTypeOf(call_.accumulator()),
        DataTypeOf(call_.a().type()), DataTypeOf(call_.b().type()), DataTypeOf(call_.c().type()),
        DataTypeOf(call_.d().type()), kMostIds, ids.data(), &count);
    ids.resize(status.ok() ? std::clamp(count, 0, kMostIds) : 0);
    std::vector<std::pair<int, Space>> spaces;
    for (const int id : ids) {
      const absl::StatusOr<LtAlgorithm> algorithm = matmul_.Initialise(id);
      if (algorithm.ok() && matmul_.CheckBuffers(*algorithm).ok() && !LosesPrecision(*algorithm)) {
        spaces.emplace_back(id, SpaceOf(*algorithm));
      }
    }
    return spaces;
  }

  // The ids take turns, so that one with hundreds of tiles does not use up the budget.
  void Sweep() {
    if (Spent()) return;
    std::vector<std::pair<int, Space>> spaces = Spaces();
    for (size_t point = 0; !spaces.empty() && !Spent(); ++point) {
      std::erase_if(spaces,
                    [&](const auto& entry) { return !TryPoint(entry.first, entry.second, point); });
    }
  }

  // False once `point` is past the end of the space.
  bool TryPoint(int id, const Space& space, size_t point) {
    const auto digit = [&](size_t base) { return std::exchange(point, point / base) % base; };
    Config config;
    config.set_library_version(blas_.version);
    config.set_id(id);
    config.set_tile(space.tiles[digit(space.tiles.size())]);
    config.set_stages(space.stages[digit(space.stages.size())]);
    const auto [split, scheme] = space.splits[digit(space.splits.size())];
    config.set_split_k(split);
    config.set_reduction_scheme(scheme);
    config.set_swizzle(digit(space.swizzles));
    config.set_custom_option(digit(space.custom_options));
    if (point == 0) Try(config);
    return point == 0;
  }

  const LtMatmul& matmul_;
  const GemmCall& call_;
  const Blas& blas_;
  LtBudget budget_;
  int64_t workspace_limit_;
  absl::flat_hash_set<std::string> seen_;
  std::vector<LtChoice> found_;
};

}  // namespace

std::vector<LtChoice> SearchLt(const LtMatmul& matmul, const std::vector<LtChoice>& seeds,
                               LtBudget budget, int64_t workspace_limit) {
  const Context::Scope scope(matmul.context());
  return Searcher(matmul, budget, workspace_limit).Run(seeds);
}

}  // namespace gemmsmith::cuda
