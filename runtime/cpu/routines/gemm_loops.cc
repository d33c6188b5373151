#include "runtime/cpu/routines/gemm_loops.h"

#include <algorithm>
#include <new>
#include <utility>

#include "runtime/axes.h"

namespace gemmsmith {
namespace {

using proto::GemmLoopsPlan;
using proto::GeneratedGemm;

// The part of an operand that a thread's scratch memory holds.
struct PackedPart {
  const char* source = nullptr;
  int64_t first = 0;  // Its first element's number, where windows overlap so that no address tells.
  int64_t extent = 0;
  int64_t depth = 0;

  // Records that `part` is wanted. Returns true if it is not there yet, and must be packed.
  bool Update(const PackedPart& part) { return std::exchange(*this, part) != part; }
  bool operator==(const PackedPart&) const = default;
};

struct PackedParts {
  PackedPart a;
  PackedPart b;
};
static_assert(sizeof(PackedParts) <= kNoteBytes);

template <typename Real>
void AddRow(const char* from, char* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i)
    reinterpret_cast<Real*>(to)[i] += reinterpret_cast<const Real*>(from)[i];
}

}  // namespace

GemmLoops::GemmLoops(const GemmLoopsPlan& plan, Symbols& symbols)
    : plan_(plan),
      widen_(plan.widen(), symbols),
      epilogue_(plan.epilogue(), symbols),
      widen_codes_(symbols.Get<TileKernel>(plan.codes().widen_kernel())),
      pack_a_(symbols.Get<IntegerRowsKernel>(plan.codes().a_kernel())) {
  const int64_t tile_rows = std::max<int64_t>(blocking_.tile_rows(), 1);
  tile_kernels_.resize(tile_rows + 1);
  for (int i = 0; i < plan.tile_kernels_size(); ++i) {
    const int64_t fewer = plan.rows_vary() ? i / 2 : plan.m();
    tile_kernels_[i < 2 ? tile_rows : fewer % tile_rows][i % 2] =
        symbols.Get<TileKernel>(plan.tile_kernels(i));
  }
  const auto step = [&](const Matrix& matrix) {
    return down_ ? matrix.Offset(blocking_.tile_rows(), 0)
                 : matrix.Offset(0, blocking_.tile_columns());
  };
  arguments_ = {.alpha = plan.alpha(),
                .beta = plan.beta(),
                .a = {.step = down_ ? step(a_) : 0},
                .b = {.step = down_ ? 0 : plan.b_tile_step()},
                .c = {.step = step(c_)},
                .bias = {.step = step(bias_)},
                .out = {.step = step(sums_)},
                .background = {.step = plan.background_step()},
                .background_round_step = plan.background_round_step()};
  for (const auto& parameter : plan.codes().parameters()) {
    if (parameters_.size() == std::size(arguments_.parameters)) break;
    const Matrix panel(parameter.source().type(), panel_columns(), 1);
    const int64_t bytes = panel.Offset(CeilDiv(plan.k(), plan.codes().group_size()), 0);
    arguments_.parameters[parameters_.size()].step =
        down_ ? 0 : CeilDiv(blocking_.tile_columns(), panel_columns()) * bytes;
    parameters_.push_back({Matrix(parameter.source()), panel, bytes});
  }
}

void GemmLoops::ResetScratch(char* scratch) const {
  if (blocking_.a() == GeneratedGemm::PACKED || copies_b()) new (scratch) PackedParts;
}

void GemmLoops::Prepack(const char* b, char* packed, int64_t first_panel, int64_t count) const {
  const int64_t column = first_panel * panel_columns();
  const int64_t columns = std::min(count * panel_columns(), plan_.n() - column);
  b += source_b_.Offset(0, column);
  packed += first_panel * panel_bytes();
  if (plan_.has_codes()) return PackCodes(b, source_b_, packed, codes_, plan_.k(), columns);
  PackPanels(b, source_b_, packed, panel_, panel_bytes(), plan_.k(), columns);
}

void GemmLoops::PrepackParameter(int index, const char* from, char* packed, int64_t first_panel,
                                 int64_t count) const {
  const auto& [source, panel, bytes] = parameters_[index];
  const int64_t column = first_panel * panel_columns();
  PackPanels(from + source.Offset(0, column), source, packed + first_panel * bytes, panel, bytes,
             CeilDiv(plan_.k(), plan_.codes().group_size()),
             std::min(count * panel_columns(), plan_.n() - column));
}

// The work on one block of D. A strip is a row or a column of its tiles.
class GemmLoops::BlockRun {
 public:
  BlockRun(const GemmLoops& loops, std::span<char* const> matrices, const Rectangle& block,
           std::span<const Stretch> rows, char* scratch)
      : loops_(loops),
        plan_(loops.plan_),
        blocking_(loops.blocking_),
        matrices_(matrices),
        block_(block),
        rows_(rows),
        scratch_(scratch),
        arguments_(loops.arguments_) {
    if (plan_.background_round_bytes() == 0) return;
    int64_t tiles = 0;
    for (const Stretch& run : rows) tiles += CeilDiv(run.count, blocking_.tile_rows());
    arguments_.background_round_step = std::min(
        CeilDiv(plan_.background_round_bytes(), std::max<int64_t>(tiles, 1)), kCacheLineBytes);
  }

  void Run(int64_t depth) {
    for (k_ = 0; k_ < depth; k_ += blocking_.block_depth()) {
      const int64_t count = std::min(blocking_.block_depth(), depth - k_);
      Walk(count, /*accumulates=*/k_ > 0, /*finishes=*/k_ + count == depth);
    }
  }

  void RunPart(int64_t k, char* sums) {
    k_ = k;
    sums_ = sums;
    Walk(std::min(blocking_.block_depth(), plan_.k() - k), /*accumulates=*/false,
         /*finishes=*/false);
  }

  void FinishSums(char* sums) {
    sums_ = sums;
    Walk(/*depth=*/0, /*accumulates=*/true, /*finishes=*/true);
  }

 private:
  void Walk(int64_t depth, bool accumulates, bool finishes) {
    arguments_.depth = depth;
    arguments_.accumulate = accumulates;
    arguments_.finish = finishes;
    loops_.down_ ? WalkDown() : WalkAcross();
  }

  // Over two thirds of a tile, the arithmetic hides the second cache.
  bool HasShortRuns() const {
    int64_t count = 0;
    for (const Stretch& run : rows_) count += run.count;
    return rows_.size() > 2 && 3 * count <= 2 * std::ssize(rows_) * blocking_.tile_rows();
  }

  void WalkDown() {
    const char* a = ReadyA(rows_);
    const int64_t end = block_.column + block_.columns;
    const bool slices = plan_.slice_depth() > 0 && arguments_.depth > 0 && HasShortRuns();
    for (int64_t column = block_.column; column < end; column += blocking_.tile_columns()) {
      const Stretch columns = {column, std::min<int64_t>(blocking_.tile_columns(), end - column)};
      const char* b = ReadyB({.column = column, .columns = columns.count});
      if (plan_.background() == GemmLoopsPlan::NEXT_PANEL_OF_B) unfetched_ = NextPanel(columns);
      slices ? MultiplyInSlices(a, b, columns) : MultiplyRuns(a, b, columns);
    }
    // A strip of dot products is narrower than a vector.
    if (!arguments_.finish || !loops_.dot_) return;
    for (const Stretch& run : rows_) Finish({run.first, block_.column, run.count, block_.columns});
  }

  void MultiplyRuns(const char* a, const char* b, const Stretch& columns) {
    const bool skips_gaps = blocking_.a() == GeneratedGemm::PACKED;
    int64_t above = 0;
    for (const Stretch& run : rows_) {
      const Rectangle strip = {run.first, columns.first, run.count, columns.count};
      Multiply(a + loops_.a_.Offset(skips_gaps ? above : run.first - block_.row, 0), b, strip);
      above += run.count;
      if (arguments_.finish && !loops_.dot_) Finish(strip);
    }
  }

  void MultiplyInSlices(const char* a, const char* b, const Stretch& columns) {
    const TileArguments whole = arguments_;
    for (int64_t k = 0; k < whole.depth; k += plan_.slice_depth()) {
      arguments_.depth = std::min(plan_.slice_depth(), whole.depth - k);
      arguments_.accumulate = whole.accumulate || k > 0;
      arguments_.finish = whole.finish && k + arguments_.depth == whole.depth;
      MultiplyRuns(a + loops_.a_.Offset(0, k), b + loops_.PanelBytes(k), columns);
    }
    arguments_ = whole;
  }

  void WalkAcross() {
    const char* b = ReadyB(block_);
    for (const Stretch& run : rows_) {
      Rectangle strip = block_;
      for (strip.row = run.first; strip.row < run.end(); strip.row += blocking_.tile_rows()) {
        strip.rows = std::min<int64_t>(blocking_.tile_rows(), run.end() - strip.row);
        Multiply(ReadyA(std::array{Stretch{strip.row, strip.rows}}), b, strip);
        if (arguments_.finish) Finish(strip);
      }
    }
  }

  PackedParts& packed() const { return *reinterpret_cast<PackedParts*>(scratch_); }

  // These two give the operand of a part of D, for the current block of K. A copy has no gaps.
  const char* ReadyA(std::span<const Stretch> rows) const {
    const auto source = [&](const Stretch& run) {
      return matrices_[0] + loops_.source_a_.Offset(run.first, k_);
    };
    if (blocking_.a() == GeneratedGemm::IN_PLACE) return source(rows[0]);
    char* copy = scratch_ + plan_.a_offset();
    const bool gathers = HoldsWindows(plan_.source_a());
    if (!packed().a.Update({gathers ? matrices_[0] : source(rows[0]),
                            gathers ? rows[0].first * plan_.k() + k_ : 0,
                            rows.back().end() - rows[0].first, arguments_.depth}))
      return copy;
    for (char* to = copy; const Stretch& run : rows) {
      if (gathers) {
        PackWindows(run, to);
      } else if (loops_.pack_a_) {
        loops_.pack_a_(source(run), to, run.count);
      } else {
        CopyMatrix(source(run), loops_.source_a_, to, loops_.a_, run.count, arguments_.depth);
      }
      to += loops_.a_.Offset(run.count, 0);
    }
    return copy;
  }

  void PackWindows(const Stretch& rows, char* to) const {
    if (!loops_.pack_a_) return GatherWindows(rows, to, loops_.a_);
    char* window = scratch_ + plan_.window_offset();
    for (int64_t row = 0; row < rows.count; ++row) {
      GatherWindows({rows.first + row, 1}, window, Matrix(loops_.source_a_.type, plan_.k(), 1));
      loops_.pack_a_(window, to + loops_.a_.Offset(row, 0), 1);
    }
  }

  // Within the last axis of the rows and that of the columns, windows are a plain matrix.
  void GatherWindows(const Stretch& rows, char* to, const Matrix& target) const {
    const StridedAxes& positions = plan_.source_a().row_axes();
    const StridedAxes& taps = plan_.source_a().column_axes();
    const Matrix& source = loops_.source_a_;
    const int64_t end = k_ + arguments_.depth;
    for (int64_t row = rows.first, count = 0; row < rows.end(); row += count) {
      count = RunAlong(positions, row, rows.end());
      const char* from = matrices_[0] + OffsetAlong(positions, 0, row) * source.width;
      for (int64_t k = k_, depth = 0; k < end; k += depth) {
        depth = RunAlong(taps, k, end);
        CopyMatrix(from + OffsetAlong(taps, 0, k) * source.width, source,
                   to + target.Offset(row - rows.first, k - k_), target, count, depth);
      }
    }
  }

  void PointAtParameters(int64_t column, TileArguments& call) const {
    for (size_t i = 0; const Parameter& parameter : loops_.parameters_) {
      call.parameters[i].first = matrices_[2 + i] +
                                 column / loops_.panel_columns() * parameter.panel_bytes +
                                 parameter.panel.Offset(k_ / plan_.codes().group_size(), 0);
      ++i;
    }
  }

  const char* ReadyB(const Rectangle& part) const {
    const char* source = blocking_.b() == GeneratedGemm::PREPACKED
                             ? Prepacked(k_, part.column)
                             : matrices_[1] + loops_.source_b_.Offset(k_, part.column);
    if (!loops_.copies_b()) return source;
    char* copy = scratch_ + plan_.b_offset();
    // The items of a batch may share their codes and not their parameters.
    if (!packed().b.Update({source, 0, part.columns, arguments_.depth}) &&
        loops_.parameters_.empty())
      return copy;
    if (loops_.widen_codes_) {
      TileArguments call = arguments_;
      call.tiles = CeilDiv(part.columns, loops_.panel_columns());
      call.b = {source, loops_.panel_bytes()};
      call.out = {copy, plan_.b_tile_step()};
      PointAtParameters(part.column, call);
      loops_.widen_codes_(&call);
    } else if (plan_.has_codes()) {
      PackCodes(source, loops_.source_b_, copy, loops_.codes_, plan_.k(), part.columns);
    } else if (loops_.widen_) {
      // Each panel is one long row.
      const int64_t width = loops_.panel_columns();
      loops_.widen_.Apply(
          source, plan_.k() * width, copy, blocking_.block_depth() * width,
          {.rows = CeilDiv(part.columns, width), .columns = arguments_.depth * width},
          /*inputs=*/nullptr);
    } else if (loops_.dot_) {
      CopyMatrix(source, loops_.source_b_, copy, loops_.b_, arguments_.depth, part.columns);
    } else {
      const int64_t tiles = part.columns / blocking_.tile_columns();
      const int64_t whole = tiles * blocking_.tile_columns();
      PackPanels(source, loops_.source_b_, copy, loops_.b_, plan_.b_tile_step(), arguments_.depth,
                 whole);
      PackPanels(source + loops_.source_b_.Offset(0, whole), loops_.source_b_,
                 copy + tiles * plan_.b_tile_step(), loops_.last_b_, /*panel_bytes=*/0,
                 arguments_.depth, part.columns - whole);
    }
    return copy;
  }

  const char* Prepacked(int64_t k, int64_t column) const {
    return matrices_[1] + column / loops_.panel_columns() * loops_.panel_bytes() +
           loops_.PanelBytes(k);
  }

  // After a block's last panel comes, most likely, the block to its right.
  const char* NextPanel(const Stretch& columns) const {
    const int64_t column = columns.end();
    if (column < block_.column + block_.columns) return Prepacked(k_, column);
    if (!arguments_.finish) return Prepacked(k_ + arguments_.depth, block_.column);
    return Prepacked(0, column < plan_.n() ? column : 0);
  }

  char* Sums(const Rectangle& part) const {
    if (plan_.sums_in_d()) return D(part);
    return sums_ + loops_.sums_.Offset(part.row - block_.row, part.column - block_.column);
  }

  char* D(const Rectangle& part) const {
    return matrices_.back() + loops_.d_.Offset(part.row, part.column);
  }

  void Multiply(const char* a, const char* b, const Rectangle& strip) {
    const GemmLoops& l = loops_;
    const proto::GemmBuffers& buffers = plan_.buffers();
    TileArguments& call = arguments_;
    call.a.first = a;
    call.b.first = b;
    call.out.first = Sums(strip);
    PointAtParameters(strip.column, call);
    if (buffers.has_c()) {
      call.c.first = matrices_[buffers.c()] + l.c_.Offset(strip.row, strip.column);
    }
    if (buffers.has_bias()) {
      call.bias.first = matrices_[buffers.bias()] + l.bias_.Offset(strip.row, strip.column);
    }
    if (plan_.background() == GemmLoopsPlan::NEXT_PANEL_OF_B) {
      const int64_t step = call.depth / l.round_depth_ * call.background_round_step;
      call.background = {unfetched_, step};
      unfetched_ += CeilDiv(strip.rows, blocking_.tile_rows()) * step;
    } else if (plan_.background() == GemmLoopsPlan::NEXT_ROWS_OF_A) {
      call.background.first = a + l.a_.Offset(blocking_.tile_rows(), 0);
    } else if (plan_.background() == GemmLoopsPlan::LATER_IN_B) {
      call.background.first = b + plan_.background_distance();
    }

    const int64_t length = l.down_ ? strip.rows : strip.columns;
    const int64_t tile = l.down_ ? blocking_.tile_rows() : blocking_.tile_columns();
    const auto kernel = [&](int64_t extent) {
      return l.down_ ? l.tile_kernels_[extent][strip.columns < blocking_.tile_columns()]
                     : l.tile_kernels_[strip.rows][extent < tile];
    };
    call.tiles = length == tile ? 1 : length / tile;
    if (call.tiles > 0) kernel(tile)(&call);
    const int64_t rest = length - call.tiles * tile;
    if (rest == 0) return;
    for (TileCursor* cursor : {&call.a, &call.b, &call.c, &call.bias, &call.out, &call.background,
                               &call.parameters[0], &call.parameters[1], &call.parameters[2]}) {
      cursor->first = static_cast<const char*>(cursor->first) + call.tiles * cursor->step;
    }
    call.tiles = 1;
    kernel(rest)(&call);
  }

  void Finish(const Rectangle& part) const {
    const GemmLoops& l = loops_;
    if (!l.epilogue_) {
      if (!plan_.sums_in_d())
        CopyMatrix(Sums(part), l.sums_, D(part), l.d_, part.rows, part.columns);
      return;
    }
    const bool direct = l.d_.column_stride == 1;
    char* out = direct ? D(part) : scratch_ + plan_.staged_offset();
    l.epilogue_.Apply(Sums(part), l.sums_.row_stride, out, (direct ? l.d_ : l.staged_).row_stride,
                      part, matrices_.data() + plan_.buffers().first_input());
    if (!direct) CopyMatrix(out, l.staged_, D(part), l.d_, part.rows, part.columns);
  }

  const GemmLoops& loops_;
  const GemmLoopsPlan& plan_;
  const GeneratedGemm& blocking_;
  std::span<char* const> matrices_;
  Rectangle block_;
  std::span<const Stretch> rows_;
  char* scratch_;
  char* sums_ = scratch_ + plan_.sums_offset();  // Unless they are in D.
  TileArguments arguments_;
  int64_t k_ = 0;                    // Where the current block of K starts.
  const char* unfetched_ = nullptr;  // Going down, what the next tile prefetches of the next panel.
};

void GemmLoops::RunBlock(std::span<char* const> matrices, const Rectangle& block,
                         std::span<const Stretch> rows, int64_t depth, char* scratch) const {
  BlockRun(*this, matrices, block, rows, scratch).Run(depth);
}

void GemmLoops::RunPart(std::span<char* const> matrices, const Rectangle& block, int64_t part,
                        char* parts, char* scratch) const {
  const Stretch rows = {block.row, block.rows};
  BlockRun(*this, matrices, block, {&rows, 1}, scratch)
      .RunPart(part * blocking_.block_depth(), parts + part * part_bytes());
}

void GemmLoops::JoinParts(std::span<char* const> matrices, const Rectangle& block, char* parts,
                          char* scratch) const {
  const auto add = sums_.type == proto::F64 ? AddRow<double> : AddRow<float>;
  for (int64_t part = 1; part < part_count(); ++part) {
    for (int64_t row = 0; row < block.rows; ++row) {
      char* total = parts + sums_.Offset(row, 0);
      add(total + part * part_bytes(), total, block.columns);
    }
  }
  FinishSums(matrices, block, parts, scratch);
}

void GemmLoops::FinishSums(std::span<char* const> matrices, const Rectangle& block, char* sums,
                           char* scratch) const {
  const Stretch rows = {block.row, block.rows};
  BlockRun(*this, matrices, block, {&rows, 1}, scratch).FinishSums(sums);
}

void GemmLoops::Run(std::span<char* const> matrices, int64_t columns, int64_t depth,
                    char* scratch) const {
  for (int64_t row = 0; row < plan_.m(); row += blocking_.block_rows()) {
    const Stretch rows = {row, std::min(blocking_.block_rows(), plan_.m() - row)};
    for (int64_t column = 0; column < columns; column += blocking_.block_columns()) {
      RunBlock(matrices,
               {row, column, rows.count, std::min(blocking_.block_columns(), columns - column)},
               {&rows, 1}, depth, scratch);
    }
  }
}

}  // namespace gemmsmith
