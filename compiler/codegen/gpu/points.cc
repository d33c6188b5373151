#include <cstdlib>
#include <optional>

#include "compiler/codegen/gpu/schedules.h"

namespace gemmsmith::gpu {
namespace {

using llvm::divideCeilSigned;

// With fewer points, a launch takes as long as its slowest thread, so each should do one.
constexpr int64_t kFewestPointsForVectors = 2048;

// Below this, most of a tile's threads would idle, and the cache does as well.
constexpr int64_t kShortestTiledSide = 16;
constexpr size_t kMostTiles = 4;

Phase Scan(const Nest& nest, const Resources& resources) {
  return EachThread(resources, PointCount(nest.rows), [&nest](Emitter& emitter, Digits digits) {
    digits.Bind(emitter, nest.rows);
    emitter.EmitScan(nest);
  });
}

// One dimension whose length is no multiple of the lanes: the last threads do one point each.
Phase VectorsWithTail(const Nest& nest, const Resources& resources, int lanes) {
  const Node* variable = nest.rows.front();
  const int64_t vectors = variable->extent / lanes;
  return EachThread(resources, vectors + variable->extent % lanes,
                    [=, &nest](Emitter& emitter, Digits digits) {
                      const Val thread = digits.rest();
                      const auto store = [&](Val first, int count) {
                        const Emitter::Scope scope(emitter);
                        emitter.Bind(variable, first, count);
                        emitter.EmitStores(nest.stores);
                      };
                      emitter.code().If(
                          thread < vectors, [&] { store(thread * lanes, lanes); },
                          [&] { store(thread + vectors * (lanes - 1), 1); });
                    });
}

Phase Elementwise(const Nest& nest, const Resources& resources) {
  const int64_t points = PointCount(nest.rows);
  int lanes = 1;
  if (points >= kFewestPointsForVectors) {
    const Node* innermost = nest.rows.back();
    lanes = UsefulLanes(nest.Roots(), nest.stores, innermost);
    if (nest.rows.size() == 1 && points % lanes != 0)
      return VectorsWithTail(nest, resources, lanes);
    while (innermost->extent % lanes != 0) lanes /= 2;
  }
  return EachThread(resources, points / lanes, [lanes, &nest](Emitter& emitter, Digits digits) {
    digits.Bind(emitter, nest.rows, lanes);
    emitter.EmitStores(nest.stores);
  });
}

// Loads that are contiguous along `across`, while the stores are so along the innermost variable.
struct Transposition {
  const Node* across = nullptr;
  Nodes loads;
  int side = kWarpSize;  // Of a tile.
};

// One more element in each line puts those of a column in different banks.
int64_t TileBytes(const Transposition& transposition) {
  int64_t bytes = 0;
  for (const Node* load : transposition.loads) bytes += Array::ElementBytes(load->type);
  return bytes * transposition.side * (transposition.side + 1);
}

std::optional<Transposition> FindTransposition(const Nest& nest, const Resources& resources) {
  if (nest.rows.size() < 2 || nest.rows.back()->extent < kShortestTiledSide) return std::nullopt;
  Nodes strided = UnconditionalLoads(nest.Roots());
  llvm::erase_if(strided, [&](const Node* load) {
    const std::optional<int64_t> stride = load->index.StrideAlong(nest.rows.back());
    return !stride || std::abs(*stride) <= 1 || (load->variables & ~VariablesOf(nest.rows)) != 0;
  });
  Transposition best;
  for (const Node* variable : llvm::drop_end(nest.rows)) {
    if (variable->extent < kShortestTiledSide) continue;
    Nodes loads;
    for (const Node* load : strided) {
      if (load->index.StrideAlong(variable) == 1 && loads.size() < kMostTiles)
        loads.push_back(load);
    }
    if (loads.size() > best.loads.size()) best = {variable, loads};
  }
  if (TileBytes(best) > resources.shared_bytes) best.side = kShortestTiledSide;
  while (TileBytes(best) > resources.shared_bytes) best.loads.pop_back();
  return best.loads.empty() ? std::nullopt : std::optional(best);
}

// A block does one square. Its warps read lines along `across`, and write lines along `along`.
Phase Transpose(const Nest& nest, const Transposition& transposition, int threads) {
  const int side = transposition.side;
  const int pitch = side + 1;
  const int lines = threads / side;
  const Node* along = nest.rows.back();
  const Node* across = transposition.across;
  Nodes others(nest.rows.begin(), nest.rows.end() - 1);
  llvm::erase(others, across);
  const int64_t tiles_along = divideCeilSigned(along->extent, side);
  const int64_t tiles_across = divideCeilSigned(across->extent, side);
  const int64_t blocks = PointCount(others) * tiles_along * tiles_across;
  const auto emit = [=, &nest, loads = transposition.loads](Block& block) {
    Emitter& emitter = block.emitter();
    Digits digits(block.number(), blocks);
    const Val first_along = digits.Take(tiles_along) * side;
    const Val first_across = digits.Take(tiles_across) * side;
    digits.Bind(emitter, others);
    const Val lane = block.thread() & (side - 1);
    const Val warp = DivideUnsigned(block.thread(), side);

    std::vector<Array> tiles;
    for (const Node* load : loads) tiles.push_back(block.SharedArray(load->type, side * pitch));
    // Reading the edge again past it needs no branch, so all the loads are in flight together.
    const auto within = [side](Val position, const Node* variable) {
      return variable->extent % side == 0 ? position : Min(position, variable->extent - 1);
    };
    for (int step = 0; step < side; step += lines) {
      const Emitter::Scope scope(emitter);
      const Val line = warp + step;
      emitter.Bind(across, within(first_across + lane, across));
      emitter.Bind(along, within(first_along + line, along));
      for (auto [tile, load] : llvm::zip(tiles, loads)) {
        tile.Set(line * pitch + lane, emitter.Emit(load));
      }
    }
    block.Barrier();
    block.code().If(first_along + lane < along->extent, [&] {
      block.code().For(warp, Min(across->extent - first_across, side), lines, [&](Val line) {
        const Emitter::Scope scope(emitter);
        emitter.Bind(across, first_across + line);
        emitter.Bind(along, first_along + lane);
        for (auto [tile, load] : llvm::zip(tiles, loads)) {
          emitter.Provide(load, tile.Get(lane * pitch + line));
        }
        emitter.EmitStores(nest.stores);
      });
    });
  };
  return {.blocks = blocks, .threads = threads, .emit = emit};
}

}  // namespace

Schedule SchedulePoints(const Nest& nest, const Resources& resources) {
  if (nest.running != nullptr) return {Scan(nest, resources)};
  const std::optional<Transposition> transposition = FindTransposition(nest, resources);
  return {transposition ? Transpose(nest, *transposition, resources.usual_threads())
                        : Elementwise(nest, resources)};
}

}  // namespace gemmsmith::gpu
