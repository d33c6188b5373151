#include "compiler/backends/cpu/gemm_search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <utility>

#include "compiler/backends/cpu/gemm_checks.h"
#include "compiler/backends/cpu/microkernels/microkernels.h"
#include "compiler/backends/cpu/planning.h"
#include "ir/quantized_activations.h"

namespace gemmsmith {
namespace {

using proto::GeneratedGemm;

// Claiming and starting a task takes about 200 cycles, which is 1% of this.
constexpr double kCyclesPerTask = 20000;

// A thread that runs out of work waits for half a task on average: with this many, 1.5% of the
// time.
constexpr int64_t kTasksPerThread = 32;

// A part of K that is shorter than this takes about as long to add to the others as to compute.
constexpr int64_t kLeastSplitDepth = 256;

// What one core gets from memory.
constexpr double kBytesPerCycle = 6;

// A core reads fastest from this many places at once, and loses these bytes as it starts on each.
constexpr int64_t kStreams = 4;
constexpr double kStreamStartBytes = 1200;
// Short panels follow each other in memory, so the prefetcher runs on from one into the next, and
// starting is taken to cost no more than this share of the time.
constexpr double kMostStartShare = 0.15;

// To start on each run of neighbouring elements, as windows are gathered.
constexpr double kCyclesPerRun = 12;

// The costs below are rough guesses, in cycles. They only rank the candidates.
// To start a product, and to start each copy of an operand or of the result.
constexpr double kProductCycles = 100;
constexpr double kCopyStartCycles = 50;
// To widen a vector of B in registers: a shift or a conversion, and for codes also a mask and a
// scale. In memory it takes a store and a second load as well.
constexpr double kWidenFloatCycles = 0.5;
constexpr double kWidenCodeCycles = 1.5;
constexpr double kWidenInMemoryCycles = 2.5;
// A block is copied again for about every so many rows or columns of the other operand.
constexpr double kExtentPerCopy = 512;
// The share of a one-row tile's time that goes to reading a packed block from the second cache.
constexpr double kPackedBlockShare = 0.1;

// Factors on a tile's time. They only rank the candidates, which the picker then times.
// Dot products load both operands a vector at a time, which tells once either is read again.
constexpr double kRereadDotProducts = 1.2;
// An operand whose steps along K overflow the first cache misses it on each step: A once for a few
// scalars, and B once for whole vectors.
constexpr double kScatteredA = 1.4;
constexpr double kScatteredB = 1.25;
// These break near ties: towards a packed B, the usual panel, and a weight that is packed once.
constexpr double kUnpackedB = 1.01;
constexpr double kUnusualPanel = 1.03;
constexpr double kUnpreparedWeight = 1.04;
// For 5 to 16 rows, a narrow weight is up to a quarter faster in another form. That is not worth
// the second copy that it would take beside the other sizes of a model.
constexpr double kUnsharedNarrowWeight = 1.5;

// The time of a tile that multiplies codes, over that of one in f32, as measured on Zen 3.
constexpr double kQuantizedProducts = 0.39;
constexpr double kExactProducts = 0.6;
// Each does the work of two others, but the scaling of each group remains.
constexpr double kDotInstructions = 0.75;

// A tile of integers takes all of K. A block keeps this many rows even if they overflow the second
// cache, or the weights would be read from memory too often.
constexpr int64_t kFewestIntegerRows = 32;

// Sums `tile(rows, columns)` over the whole and the partial tiles of a matrix.
template <typename Cost>
double OverTiles(int64_t rows, int64_t columns, int64_t tile_rows, int64_t tile_columns,
                 Cost tile) {
  const auto over = [](int64_t extent, int64_t size, auto part) {
    const int64_t whole = extent / size;
    return static_cast<double>(whole) * part(size) + (extent % size ? part(extent % size) : 0);
  };
  return over(rows, tile_rows, [&](int64_t r) {
    return over(columns, tile_columns, [&](int64_t c) { return tile(r, c); });
  });
}

// A cycle starts two multiply-adds and two loads, and a multiply-add takes four. Loads that fit
// beside the arithmetic still get in its way a little.
double StepCycles(int64_t rows, int64_t vectors, double latency) {
  const auto loads = static_cast<double>(rows + vectors);
  return std::max({static_cast<double>(rows * vectors) / 2, loads / 2, latency}) + loads / 32;
}

double DotProductCycles(const proto::GemmProblem& p, const GeneratedGemm& gemm, int64_t lanes) {
  return OverTiles(p.m(), p.n(), gemm.tile_rows(), gemm.tile_columns(), [&](int64_t r, int64_t c) {
    return static_cast<double>(CeilDiv(p.k(), lanes)) * StepCycles(r, c, /*latency=*/4) +
           static_cast<double>(12 + r * (3 + 2 * c));
  });
}

// To copy one element into a matrix whose rows are dense.
double CopyCycles(const Matrix& source) {
  if (source.column_stride == 1) return 0.25;
  return source.row_stride == 1 ? 0.6 : 1.5;
}

// The vectors in a panel of prepacked weights. GEMMs that share weights can share their packed
// form if they agree on this. 4x3 and 6x4 are the tiles with the fewest loads for each product.
int64_t UsualVectors(const CpuInfo& cpu) { return cpu.vector_registers >= 32 ? 4 : 3; }

// How the blocks are cut. The first values suit most problems.
struct Blocking {
  double depth_scale = 1;
  int64_t tasks_per_thread = kTasksPerThread;
  double cache_scale = 1;
};

// Routers are uneven, so tiles and blocks suit a group of this many times the mean.
constexpr int64_t kBusyGroup = 4;

// A grouped GEMM is searched as a batch of such groups.
proto::GemmProblem AsBatch(proto::GemmProblem problem) {
  if (!problem.has_group_ends()) return problem;
  const int64_t rows = std::min(problem.m(), kBusyGroup * CeilDiv(problem.m(), problem.batch(0)));
  problem.set_batch(0, CeilDiv(problem.m(), rows));
  problem.set_m(rows);
  problem.clear_row_limits();
  return problem;
}

// The search in one orientation.
class Search {
 public:
  Search(const proto::GemmProblem& problem, bool transposed, const CpuInfo& cpu)
      : problem_(transposed ? Transposed(problem) : problem),
        transposed_(transposed),
        cpu_(cpu),
        width_(ByteWidth(AccumulatorType(problem))),
        lanes_(cpu.vector_bytes / width_),
        batch_(BatchSize(problem)),
        m_(problem_.m()),
        n_(problem_.n()),
        k_(problem_.k()) {
    for (const Matrices& operand : OperandsOf(AsProblem(problem_))) {
      const int64_t stride = operand.layout.column_stride();
      strided_addends_ += !operand.factor && stride != 0 && stride != 1;
    }
  }

  void List(int threads, std::vector<EstimatedGemm>& list) const {
    for (GeneratedGemm gemm : Tiles()) {
      for (auto a : {GeneratedGemm::IN_PLACE, GeneratedGemm::PACKED}) {
        for (auto b : {GeneratedGemm::PREPACKED, GeneratedGemm::IN_PLACE, GeneratedGemm::PACKED}) {
          gemm.set_a(a);
          gemm.set_b(b);
          gemm.set_walk(Walk(gemm));
          for (bool widens : {false, true}) {
            gemm.set_widens_b(widens);
            for (bool dot_instructions : {true, false}) {
              gemm.set_dot_instructions(dot_instructions);
              Add(gemm, threads, list);
            }
          }
        }
      }
    }
  }

  bool ReadsOnce(const GeneratedGemm& gemm) const {
    return gemm.b() == GeneratedGemm::PREPACKED && !gemm.widens_b() && m_ <= gemm.tile_rows();
  }

  GeneratedGemm Blocked(GeneratedGemm gemm, double cycles, const Blocking& blocking) const {
    const bool down = gemm.walk() == GeneratedGemm::DOWN;
    const double packed_width = !integers_ ? static_cast<double>(width_)
                                : problem_.has_encoding()
                                    ? double{kPackedGroupBytes} / kActivationGroup
                                    : sizeof(int16_t);
    const auto held = static_cast<int64_t>(blocking.cache_scale * cpu_.l2_bytes / 2 / packed_width);
    // Rows of A in place stream quickly enough from the last cache, should some be evicted.
    const bool streams_a = down && gemm.a() == GeneratedGemm::IN_PLACE;
    const int64_t room = streams_a ? held * 3 / 2 : held;
    const auto deepest = static_cast<int64_t>(blocking.depth_scale * Depth(gemm, room));
    const int64_t depth = integers_ ? k_ : std::min(k_, EvenBlock(k_, deepest, lanes_));

    // The block of one operand stays in cache while the other passes. Sums that are added to
    // again, or are moved into D later, stay there too.
    Side rows = {m_, gemm.tile_rows()};
    Side columns = {n_, gemm.tile_columns()};
    Side& staying = down ? rows : columns;
    Side& passing = down ? columns : rows;
    // A taller block also spreads the cost of packing B over more rows.
    staying.Limit(
        std::max((streams_a && gemm.b() == GeneratedGemm::PACKED ? 4 * held : room) / depth,
                 integers_ ? kFewestIntegerRows : 0));
    const bool direct =
        problem_.d().column_stride() == 1 && ByteWidth(problem_.d().type()) == width_;
    if (!direct) passing.Limit(held / 2 / staying.block);
    if (depth < k_) passing.Limit(2 * held / staying.block);

    // Cutting the passing side is free, unless the staying block must then be packed again.
    const bool repacks = (down ? gemm.a() : gemm.b()) == GeneratedGemm::PACKED && depth < k_;
    const int64_t threads = gemm.threads();
    const auto worthwhile = static_cast<int64_t>(std::min(cycles / kCyclesPerTask / threads, 1e3));
    int64_t most = blocking.tasks_per_thread;
    if (repacks) most = std::min<int64_t>(most, 8);
    if (ReadsAlongRows(gemm)) most = 2;  // Its runs of memory are only as long as a block is wide.
    const int64_t each = std::clamp<int64_t>(worthwhile, 1, most);
    const int64_t wanted = threads == 1 ? 1 : CeilDiv(threads * each, batch_);
    if (repacks) {
      staying.Cut(std::min(CeilDiv(wanted, passing.count()), CeilDiv(staying.extent, 64)));
    }
    passing.Cut(CeilDiv(repacks ? CeilDiv(wanted, 2) : wanted, staying.count()));
    // Cutting the staying side means reading the other operand again, so it is the last resort.
    const int64_t needed = std::min(wanted, CeilDiv(4 * threads, batch_));
    if (passing.block == passing.tile) staying.Cut(CeilDiv(needed, passing.count()));

    gemm.set_block_rows(rows.block);
    gemm.set_block_columns(columns.block);
    gemm.set_block_depth(depth);
    return gemm;
  }

  // If D has too few tiles to keep the threads busy, each tile's K is shared out.
  std::optional<GeneratedGemm> WithSplitDepth(GeneratedGemm gemm) const {
    const int64_t tiles = batch_ * CeilDiv(m_, gemm.tile_rows()) * CeilDiv(n_, gemm.tile_columns());
    const int64_t parts = std::min(CeilDiv(4 * gemm.threads(), tiles), k_ / kLeastSplitDepth);
    if (gemm.threads() == 1 || tiles >= 2 * gemm.threads() || parts < 2 || HasCodes(problem_))
      return std::nullopt;
    gemm.set_block_rows(gemm.tile_rows());
    gemm.set_block_columns(gemm.tile_columns());
    gemm.set_block_depth(std::min(RoundUp(CeilDiv(k_, parts), lanes_),
                                  std::max(gemm.block_depth(), kLeastSplitDepth)));
    // Every part keeps its sums until the last is done.
    const int64_t sums =
        CeilDiv(k_, gemm.block_depth()) * tiles * gemm.tile_rows() * gemm.tile_columns();
    if (sums * width_ > gemm.threads() * cpu_.l2_bytes) return std::nullopt;
    gemm.set_splits_depth(true);
    return gemm;
  }

 private:
  // The rows or the columns of D, in blocks of whole tiles.
  struct Side {
    int64_t count() const { return CeilDiv(extent, block); }
    void Limit(int64_t most) { block = std::min(block, EvenBlock(extent, most, tile)); }
    void Cut(int64_t pieces) { block = std::min(block, RoundUp(CeilDiv(extent, pieces), tile)); }

    int64_t extent;
    int64_t tile;
    int64_t block = extent;
  };

  void Add(GeneratedGemm gemm, int threads, std::vector<EstimatedGemm>& list) const {
    if (!CheckGemmLoops(problem_, gemm, cpu_).ok()) return;
    const double cycles = Cycles(gemm);
    gemm.set_threads(UsefulThreads(cycles, threads));
    const std::vector<GeneratedGemm> variants = WideTiles(gemm);
    double least = StreamingTime(gemm);
    for (const GeneratedGemm& variant : variants) least = std::min(least, StreamingTime(variant));
    for (const GeneratedGemm& variant : variants) {
      list.push_back({Blocked(variant, cycles, {}), cycles * StreamingTime(variant) / least});
    }
  }

  // The algorithm itself, and if one tile holds all the rows, those that read several of its
  // panels side by side.
  std::vector<GeneratedGemm> WideTiles(GeneratedGemm gemm) const {
    std::vector<GeneratedGemm> variants = {gemm};
    const int64_t width = gemm.tile_columns();
    if (m_ > gemm.tile_rows()) return variants;
    gemm.set_panel_columns(width);
    for (int64_t panels = kStreams - 1; panels <= std::min(kStreams, n_ / width); ++panels) {
      gemm.set_tile_columns(panels * width);
      if (CheckGemmLoops(problem_, gemm, cpu_).ok()) variants.push_back(gemm);
    }
    return variants;
  }

  // To read a prepacked B, over the least time that it could take. Each stream takes a while to get
  // up to speed, and wide tiles may give the threads uneven shares.
  double StreamingTime(const GeneratedGemm& gemm) const {
    const int64_t width = gemm.panel_columns() > 0 ? gemm.panel_columns() : gemm.tile_columns();
    const int64_t panels = gemm.tile_columns() / width;
    const auto panel_bytes = static_cast<double>(k_ * width * BitsOfB(problem_)) / 8;
    const double start = kStreamStartBytes / (panels > 1 ? panel_bytes : panel_bytes / kStreams);
    const int64_t tiles = batch_ * CeilDiv(n_, gemm.tile_columns());
    const auto covered = static_cast<double>(RoundUp(tiles, gemm.threads()) * gemm.tile_columns());
    const double idle = covered / static_cast<double>(batch_ * n_) - 1;
    // An idle thread leaves more of the bandwidth to the others.
    return 1 + std::min(start, kMostStartShare) + idle / 2;
  }

  // For each width, as many rows as the registers hold, evened out over M.
  std::vector<GeneratedGemm> Tiles() const {
    std::vector<GeneratedGemm> tiles;
    const auto add = [&](GeneratedGemm::Form form, int64_t most_rows, int64_t columns) {
      GeneratedGemm& gemm = tiles.emplace_back();
      gemm.set_form(form);
      gemm.set_transposed(transposed_);
      gemm.set_tile_rows(EvenBlock(m_, std::min<int64_t>(most_rows, 12), 1));
      gemm.set_tile_columns(columns);
      gemm.set_block_rows(m_);
      gemm.set_block_columns(n_);
      gemm.set_block_depth(k_);
    };
    if (HasCodes(problem_)) {
      // Unpacking codes takes a few registers, unless they have been widened.
      const int64_t most = MaxOuterProductRows(kVectorsOfCodes, cpu_);
      for (const int64_t rows : {cpu_.vector_registers / int64_t{4}, integers_ ? most - 1 : most}) {
        add(GeneratedGemm::OUTER_PRODUCT, rows, kVectorsOfCodes * lanes_);
      }
      return tiles;
    }
    const int64_t widest = std::min<int64_t>(CeilDiv(n_, lanes_), 8);
    for (int64_t vectors = 1; vectors <= widest; ++vectors) {
      add(GeneratedGemm::OUTER_PRODUCT, MaxOuterProductRows(vectors, cpu_), vectors * lanes_);
    }
    for (int64_t columns : {1, 2, 3, 4, 6, 8}) {
      if (columns <= n_) add(GeneratedGemm::DOT_PRODUCT, MaxDotProductRows(columns, cpu_), columns);
    }
    return tiles;
  }

  GeneratedGemm::Walk Walk(const GeneratedGemm& gemm) const {
    if (m_ <= gemm.tile_rows()) return GeneratedGemm::ACROSS;
    if (n_ <= gemm.tile_columns() || HasCodes(problem_)) return GeneratedGemm::DOWN;
    // A small operand stays in cache, and the other and D then pass once: across, row by row.
    const auto small = [&](int64_t side) { return side * k_ * width_ <= cpu_.l2_bytes / 2; };
    const bool across =
        gemm.b() == GeneratedGemm::PACKED ? small(n_) || !small(m_) : small(n_) && n_ <= m_;
    return across ? GeneratedGemm::ACROSS : GeneratedGemm::DOWN;
  }

  // Each block of K costs a pass over the sums, so it is as deep as the cache allows.
  int64_t Depth(const GeneratedGemm& gemm, int64_t held) const {
    if (ReadsAlongRows(gemm)) {
      // The rows of B that half of the first cache holds. If they are far apart each is a stream of
      // its own, and a core follows about eight.
      const int64_t rows = cpu_.l1_bytes / 2 / (std::abs(problem_.b().row_stride()) * width_);
      return std::max<int64_t>(rows, m_ > gemm.tile_rows() ? 128 : n_ > 128 ? 8 : 32);
    }
    const int64_t staying = gemm.walk() == GeneratedGemm::DOWN ? m_ : n_;
    if (m_ <= gemm.tile_rows() && gemm.b() != GeneratedGemm::PACKED) return held / m_;
    const int64_t narrowest = gemm.b() == GeneratedGemm::PACKED ? 64 : 1;
    return held / std::clamp<int64_t>(staying, narrowest, 128);
  }

  // Whether B lies in place in rows that are longer than a tile, and is best read a few at a time.
  bool ReadsAlongRows(const GeneratedGemm& gemm) const {
    return gemm.form() == GeneratedGemm::OUTER_PRODUCT && gemm.b() == GeneratedGemm::IN_PLACE &&
           Scattered(problem_.b().row_stride()) && n_ > gemm.tile_columns();
  }

  // Whether the K steps of an operand in place spread over more than the first cache holds.
  bool Scattered(int64_t stride) const {
    return std::abs(stride) * width_ > kCacheLineBytes &&
           std::abs(stride) * width_ * k_ > cpu_.l1_bytes;
  }

  double Cycles(const GeneratedGemm& gemm) const {
    const bool dot = gemm.form() == GeneratedGemm::DOT_PRODUCT;
    const Matrix a(problem_.a());
    const Matrix b(problem_.b());
    const auto m = static_cast<double>(m_);
    const auto n = static_cast<double>(n_);
    const auto k = static_cast<double>(k_);
    const int64_t vectors = gemm.tile_columns() / lanes_;
    double cycles = dot ? DotProductCycles(problem_, gemm, lanes_)
                        : OuterProductCycles(m_, n_, k_, gemm.tile_rows(), vectors, lanes_);
    if (dot && m_ > gemm.tile_rows() && n_ > gemm.tile_columns()) cycles *= kRereadDotProducts;
    if (!dot && gemm.a() == GeneratedGemm::IN_PLACE && Scattered(a.column_stride))
      cycles *= kScatteredA;
    if (!dot && gemm.b() == GeneratedGemm::IN_PLACE) {
      cycles *= Scattered(b.row_stride) ? kScatteredB : kUnpackedB;
      if (n_ % lanes_ != 0) cycles += m * k / gemm.tile_rows();
    }
    if (integers_) {
      cycles *= problem_.has_encoding() ? kQuantizedProducts : kExactProducts;
      if (gemm.dot_instructions()) cycles *= kDotInstructions;
    } else if (!dot && gemm.b() != GeneratedGemm::PACKED && b.width != width_) {
      // To widen a vector of B: in memory, or in registers for each tile.
      const double in_registers = HasCodes(problem_) ? kWidenCodeCycles : kWidenFloatCycles;
      const double each = gemm.widens_b() ? kWidenInMemoryCycles * (1 + m / kExtentPerCopy)
                                          : in_registers * CeilDiv(m_, gemm.tile_rows());
      cycles += each * CeilDiv(n_, lanes_) * k;
    }
    // A packed block streams from the second cache, and a taller tile makes more of each row.
    if (!dot && gemm.b() == GeneratedGemm::PACKED)
      cycles *= 1 + kPackedBlockShare / gemm.tile_rows();
    if (problem_.b().constant())
      cycles = std::max(cycles, n * k * BitsOfB(problem_) / 8 / kBytesPerCycle);
    if (problem_.a().constant()) cycles = std::max(cycles, m * k * a.width / kBytesPerCycle);
    if (gemm.b() == GeneratedGemm::PREPACKED) {
      if (vectors != UsualVectors(cpu_)) cycles *= kUnusualPanel;
    } else if (problem_.b().constant() || problem_.a().constant()) {
      cycles *= kUnpreparedWeight;
    }
    const auto is_narrow_weight = [&](const proto::MatrixLayout& layout) {
      return layout.constant() && ByteWidth(layout.type()) < width_ && !HasCodes(problem_);
    };
    if ((is_narrow_weight(problem_.a()) || is_narrow_weight(problem_.b())) &&
        (gemm.b() != GeneratedGemm::PREPACKED || vectors != UsualVectors(cpu_))) {
      cycles *= kUnsharedNarrowWeight;
    }

    if (gemm.a() == GeneratedGemm::PACKED)
      cycles += kCopyStartCycles + m * k * CopyCycles(a) * (1 + n / kExtentPerCopy);
    if (const auto& taps = problem_.a().column_axes(); !taps.empty())
      cycles += m * k / static_cast<double>(taps.rbegin()->size()) * kCyclesPerRun;
    if (gemm.b() == GeneratedGemm::PACKED) {
      cycles += kCopyStartCycles +
                n * k * CopyCycles(dot ? b.Transposed() : b) * (1 + m / kExtentPerCopy);
    }
    if (problem_.d().column_stride() != 1)
      cycles += kCopyStartCycles + m * n * CopyCycles(Matrix(problem_.d()));
    cycles += strided_addends_ * m * n;
    return (cycles + kProductCycles) * static_cast<double>(batch_);
  }

  proto::GemmProblem problem_;
  bool transposed_;
  const CpuInfo& cpu_;
  int64_t width_, lanes_, batch_, m_, n_, k_;
  bool integers_ = MultipliesCodes(problem_);
  int strided_addends_ = 0;  // C, the bias and the epilogue's inputs that must be gathered.
};

class CandidateList {
 public:
  CandidateList(const proto::GemmProblem& problem, const CpuInfo& cpu, int threads)
      : searches_{Search(problem, /*transposed=*/false, cpu),
                  Search(problem, /*transposed=*/true, cpu)},
        ranked_(RankGemms(problem, cpu, threads)),
        threads_(threads) {}

  // Tiny problems try only the first few, so those differ the most.
  void AddLikely() {
    const EstimatedGemm& best = ranked_.front();
    const std::vector<EstimatedGemm> rivals = Rivals(/*ratio=*/1.35, /*most=*/5);
    if (const auto split = searches_[best.algorithm.transposed()].WithSplitDepth(best.algorithm))
      *list_.emplace_back().mutable_cpu()->mutable_generated() = *split;
    Add(best);
    if (searches_[best.algorithm.transposed()].ReadsOnce(best.algorithm)) {
      // Never the default: it gains a little on Zen 3, and can lose 60% on Ice Lake.
      EstimatedGemm other = best;
      other.algorithm.set_non_temporal(true);
      Add(other);
    }
    if (DoubtsThreads(best.cycles, threads_)) Add(WithOtherThreads(best));
    for (size_t i = 0; i < std::min<size_t>(rivals.size(), 2); ++i) Add(rivals[i]);
    Add(best, {.depth_scale = 0.5});
    Add(best, {.depth_scale = 2});
    Add(best, {.tasks_per_thread = 4});
    Add(WithOtherWalk(best));
    // Which walk suits a packed B depends on the tile's shape.
    if (!rivals.empty() && best.algorithm.b() == GeneratedGemm::PACKED)
      Add(WithOtherWalk(rivals[0]));
    for (size_t i = 2; i < rivals.size(); ++i) Add(rivals[i]);
    Add(best, {.cache_scale = 0.5});
  }

  void AddEverything() {
    std::vector<EstimatedGemm> schemes = Rivals(/*ratio=*/2, /*most=*/7);
    schemes.insert(schemes.begin(), ranked_.front());
    for (const EstimatedGemm& scheme : schemes) {
      Add(WithOtherThreads(scheme));
      for (const EstimatedGemm& walk : {scheme, WithOtherWalk(scheme)}) {
        for (double depth_scale : {1.0, 0.5, 2.0}) {
          for (int64_t tasks : {kTasksPerThread, int64_t{4}}) {
            for (double cache_scale : {1.0, 0.5}) Add(walk, {depth_scale, tasks, cache_scale});
          }
        }
      }
    }
  }

  Configurations Take() { return {std::move(list_), ranked_.front().cycles}; }

 private:
  // The runners-up within `ratio` of the best, with at most two of each form and packing.
  std::vector<EstimatedGemm> Rivals(double ratio, size_t most) const {
    std::vector<EstimatedGemm> rivals;
    for (const EstimatedGemm& next : ranked_) {
      if (next.cycles > ratio * ranked_.front().cycles || rivals.size() > most) break;
      const GeneratedGemm& x = next.algorithm;
      const auto alike = std::ranges::count_if(rivals, [&](const EstimatedGemm& earlier) {
        const GeneratedGemm& y = earlier.algorithm;
        return x.form() == y.form() && x.transposed() == y.transposed() && x.b() == y.b();
      });
      if (alike < 2) rivals.push_back(next);
    }
    rivals.erase(rivals.begin());
    return rivals;
  }

  EstimatedGemm WithOtherThreads(EstimatedGemm gemm) const {
    gemm.algorithm.set_threads(OtherThreads(gemm.algorithm.threads(), threads_));
    return gemm;
  }

  static EstimatedGemm WithOtherWalk(EstimatedGemm gemm) {
    const bool down = gemm.algorithm.walk() == GeneratedGemm::DOWN;
    gemm.algorithm.set_walk(down ? GeneratedGemm::ACROSS : GeneratedGemm::DOWN);
    return gemm;
  }

  void Add(const EstimatedGemm& gemm, const Blocking& blocking = {}) {
    *list_.emplace_back().mutable_cpu()->mutable_generated() =
        searches_[gemm.algorithm.transposed()].Blocked(gemm.algorithm, gemm.cycles, blocking);
  }

  std::array<Search, 2> searches_;
  std::vector<EstimatedGemm> ranked_;
  int threads_;
  std::vector<proto::Algorithm> list_;
};

}  // namespace

double OuterProductCycles(int64_t rows, int64_t columns, int64_t depth, int64_t tile_rows,
                          int64_t tile_vectors, int64_t lanes) {
  return OverTiles(rows, CeilDiv(columns, lanes), tile_rows, tile_vectors,
                   [&](int64_t r, int64_t v) {
                     // Tiles of up to four sums keep several copies of them.
                     const double latency = r * v <= 2 ? 1 : r * v <= 4 ? 2 : 4;
                     return static_cast<double>(depth) * StepCycles(r, v, latency) +
                            static_cast<double>(8 + r * v);
                   });
}

std::vector<EstimatedGemm> RankGemms(const proto::GemmProblem& problem, const CpuInfo& cpu,
                                     int threads) {
  std::vector<EstimatedGemm> list;
  for (bool transposed : {false, true}) Search(problem, transposed, cpu).List(threads, list);
  std::ranges::stable_sort(list, {}, &EstimatedGemm::cycles);
  return list;
}

Configurations GemmCandidates(const proto::GemmProblem& problem, const CpuInfo& cpu, int threads,
                              bool exhaustive) {
  CandidateList candidates(AsBatch(problem), cpu, threads);
  candidates.AddLikely();
  if (exhaustive) candidates.AddEverything();
  return candidates.Take();
}

}  // namespace gemmsmith
