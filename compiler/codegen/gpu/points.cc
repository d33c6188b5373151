#include <cstdlib>
#include <optional>

#include "compiler/codegen/gpu/schedules.h"

namespace gemmsmith::gpu {
namespace {

using llvm::divideCeilSigned;

// With fewer points, a launch takes as long as its slowest thread, so each should do one.
constexpr int64_t kFewestPointsForVectors = 2048;

constexpr int kTile = kWarpSize;
// Puts the elements of a tile's column in different banks.
constexpr int kTilePitch = kTile + 1;
// Below this, most of a tile's threads would idle, and the cache does as well.
constexpr int64_t kShortestTiledSide = 16;
// Four tiles of f64 take 33 of the 48 KiB of shared memory.
constexpr size_t kMostTiles = 4;

Phase Scatter(const Nest& nest) {
  Nodes parallel;
  Nodes serial;
  for (const Node* variable : nest.rows) {
    ((variable->variables & nest.ordered) != 0 ? serial : parallel).push_back(variable);
  }
  return EachThread(PointCount(parallel), [=, &nest](Emitter& emitter, Digits digits) {
    digits.Bind(emitter, parallel);
    emitter.ForEachPoint(serial, [&] { emitter.EmitStores(nest.stores, nest.guard); });
  });
}

Phase Scan(const Nest& nest) {
  return EachThread(PointCount(nest.rows), [&nest](Emitter& emitter, Digits digits) {
    digits.Bind(emitter, nest.rows);
    emitter.EmitScan(nest);
  });
}

// One dimension whose length is no multiple of the lanes: the last threads do one point each.
Phase VectorsWithTail(const Nest& nest, int lanes) {
  const Node* variable = nest.rows.front();
  const int64_t vectors = variable->extent / lanes;
  return EachThread(vectors + variable->extent % lanes,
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

Phase Elementwise(const Nest& nest) {
  const int64_t points = PointCount(nest.rows);
  int lanes = 1;
  if (points >= kFewestPointsForVectors) {
    const Node* innermost = nest.rows.back();
    lanes = UsefulLanes(nest.Roots(), nest.stores, innermost);
    if (nest.rows.size() == 1 && points % lanes != 0) return VectorsWithTail(nest, lanes);
    while (innermost->extent % lanes != 0) lanes /= 2;
  }
  return EachThread(points / lanes, [lanes, &nest](Emitter& emitter, Digits digits) {
    digits.Bind(emitter, nest.rows, lanes);
    emitter.EmitStores(nest.stores);
  });
}

// Loads that are contiguous along `across`, while the stores are so along the innermost variable.
struct Transposition {
  const Node* across = nullptr;
  Nodes loads;
};

std::optional<Transposition> FindTransposition(const Nest& nest) {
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
  return best.loads.empty() ? std::nullopt : std::optional(best);
}

// A block does one square. Its warps read lines along `across`, and write lines along `along`.
Phase Transpose(const Nest& nest, const Transposition& transposition) {
  const Node* along = nest.rows.back();
  const Node* across = transposition.across;
  Nodes others(nest.rows.begin(), nest.rows.end() - 1);
  llvm::erase(others, across);
  const int64_t tiles_along = divideCeilSigned(along->extent, kTile);
  const int64_t tiles_across = divideCeilSigned(across->extent, kTile);
  const int64_t blocks = PointCount(others) * tiles_along * tiles_across;
  const auto emit = [=, &nest, loads = transposition.loads](Block& block) {
    constexpr int kWarps = kUsualThreads / kWarpSize;
    Emitter& emitter = block.emitter();
    Digits digits(block.number(), blocks);
    const Val first_along = digits.Take(tiles_along) * kTile;
    const Val first_across = digits.Take(tiles_across) * kTile;
    digits.Bind(emitter, others);
    const Val lane = block.thread() & (kWarpSize - 1);
    const Val warp = DivideUnsigned(block.thread(), kWarpSize);

    std::vector<Array> tiles;
    for (const Node* load : loads)
      tiles.push_back(block.SharedArray(load->type, kTile * kTilePitch));
    // Reading the edge again past it needs no branch, so all the loads are in flight together.
    const auto within = [](Val position, const Node* variable) {
      return variable->extent % kTile == 0 ? position : Min(position, variable->extent - 1);
    };
    for (int step = 0; step < kTile; step += kWarps) {
      const Emitter::Scope scope(emitter);
      const Val line = warp + step;
      emitter.Bind(across, within(first_across + lane, across));
      emitter.Bind(along, within(first_along + line, along));
      for (auto [tile, load] : llvm::zip(tiles, loads)) {
        tile.Set(line * kTilePitch + lane, emitter.Emit(load));
      }
    }
    block.Barrier();
    block.code().If(first_along + lane < along->extent, [&] {
      block.code().For(warp, Min(across->extent - first_across, kTile), kWarps, [&](Val line) {
        const Emitter::Scope scope(emitter);
        emitter.Bind(across, first_across + line);
        emitter.Bind(along, first_along + lane);
        for (auto [tile, load] : llvm::zip(tiles, loads)) {
          emitter.Provide(load, tile.Get(lane * kTilePitch + line));
        }
        emitter.EmitStores(nest.stores);
      });
    });
  };
  return {.blocks = blocks, .emit = emit};
}

}  // namespace

Schedule SchedulePoints(const Nest& nest) {
  if (nest.running != nullptr) return {Scan(nest)};
  if (nest.accumulates) return {Scatter(nest)};
  const std::optional<Transposition> transposition = FindTransposition(nest);
  return {transposition ? Transpose(nest, *transposition) : Elementwise(nest)};
}

}  // namespace gemmsmith::gpu
