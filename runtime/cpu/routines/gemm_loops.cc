#include "runtime/cpu/routines/gemm_loops.h"

#include <algorithm>
#include <new>

namespace gemmsmith {
namespace {

using proto::GemmLoopsPlan;
using proto::GeneratedGemm;

// The part of an operand that a thread's scratch memory holds.
struct PackedPart {
  const char* source = nullptr;
  int64_t extent = 0;
  int64_t depth = 0;

  // Records that `part` is wanted. Returns true if it is not there yet, and must be packed.
  bool Update(const PackedPart& part) {
    if (source == part.source && extent == part.extent && depth == part.depth) return false;
    *this = part;
    return true;
  }
};

struct PackedParts {
  PackedPart a;
  PackedPart b;
};
static_assert(sizeof(PackedParts) <= kNoteBytes);

}  // namespace

GemmLoops::GemmLoops(const GemmLoopsPlan& plan, Symbols& symbols)
    : plan_(plan), widen_(plan.widen(), symbols), epilogue_(plan.epilogue(), symbols) {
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
}

void GemmLoops::ResetScratch(char* scratch) const {
  if (blocking_.a() == GeneratedGemm::PACKED || copies_b()) new (scratch) PackedParts;
}

bool GemmLoops::takes_gaps() const {
  return plan_.sums_in_d() && (blocking_.a() == GeneratedGemm::IN_PLACE || !down_);
}

void GemmLoops::Prepack(const char* b, char* packed, int64_t first_panel, int64_t count) const {
  const int64_t column = first_panel * panel_columns();
  PackPanels(b + source_b_.Offset(0, column), source_b_, packed + first_panel * panel_bytes(),
             panel_, panel_bytes(), plan_.k(),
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
    for (const Stretch& run : rows) tiles += run.count / blocking_.tile_rows();
    arguments_.background_round_step = std::min(
        CeilDiv(plan_.background_round_bytes(), std::max<int64_t>(tiles, 1)), kCacheLineBytes);
  }

  void Run(int64_t depth) {
    for (k_ = 0; k_ < depth; k_ += blocking_.block_depth()) {
      arguments_.depth = std::min(blocking_.block_depth(), depth - k_);
      arguments_.accumulate = k_ > 0;
      arguments_.finish = k_ + arguments_.depth == depth;
      loops_.down_ ? WalkDown() : WalkAcross();
    }
  }

 private:
  void WalkDown() {
    const char* a = ReadyA(block_);
    const int64_t end = block_.column + block_.columns;
    for (int64_t column = block_.column; column < end; column += blocking_.tile_columns()) {
      const int64_t columns = std::min<int64_t>(blocking_.tile_columns(), end - column);
      const char* b = ReadyB({.column = column, .columns = columns});
      tiles_above_ = 0;
      for (const Stretch& run : rows_) {
        const Rectangle strip = {run.first, column, run.count, columns};
        Multiply(a + loops_.a_.Offset(run.first - block_.row, 0), b, strip);
        if (arguments_.finish && !loops_.dot_) Finish(strip);
      }
    }
    // A strip of dot products is narrower than a vector.
    if (!arguments_.finish || !loops_.dot_) return;
    for (const Stretch& run : rows_) Finish({run.first, block_.column, run.count, block_.columns});
  }

  void WalkAcross() {
    const char* b = ReadyB(block_);
    for (const Stretch& run : rows_) {
      Rectangle strip = block_;
      for (strip.row = run.first; strip.row < run.end(); strip.row += blocking_.tile_rows()) {
        strip.rows = std::min<int64_t>(blocking_.tile_rows(), run.end() - strip.row);
        Multiply(ReadyA(strip), b, strip);
        if (arguments_.finish) Finish(strip);
      }
    }
  }

  PackedParts& packed() const { return *reinterpret_cast<PackedParts*>(scratch_); }

  // These two give the operand of a part of D, for the current block of K.
  const char* ReadyA(const Rectangle& part) const {
    const char* source = matrices_[0] + loops_.source_a_.Offset(part.row, k_);
    if (blocking_.a() == GeneratedGemm::IN_PLACE) return source;
    char* copy = scratch_ + plan_.a_offset();
    if (packed().a.Update({source, part.rows, arguments_.depth})) {
      CopyMatrix(source, loops_.source_a_, copy, loops_.a_, part.rows, arguments_.depth);
    }
    return copy;
  }

  const char* ReadyB(const Rectangle& part) const {
    const char* source = blocking_.b() == GeneratedGemm::PREPACKED
                             ? Prepacked(k_, part.column)
                             : matrices_[1] + loops_.source_b_.Offset(k_, part.column);
    if (!loops_.copies_b()) return source;
    char* copy = scratch_ + plan_.b_offset();
    if (!packed().b.Update({source, part.columns, arguments_.depth})) return copy;
    if (loops_.widen_) {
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
           loops_.panel_.Offset(k, 0);
  }

  // After a block's last panel comes, most likely, the block to its right.
  const char* NextPanel(const Rectangle& strip) const {
    const int64_t column = strip.column + strip.columns;
    if (column < block_.column + block_.columns) return Prepacked(k_, column);
    if (!arguments_.finish) return Prepacked(k_ + arguments_.depth, block_.column);
    return Prepacked(0, column < plan_.n() ? column : 0);
  }

  char* Sums(const Rectangle& part) const {
    if (plan_.sums_in_d()) return D(part);
    return scratch_ + plan_.sums_offset() +
           loops_.sums_.Offset(part.row - block_.row, part.column - block_.column);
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
    if (buffers.has_c()) {
      call.c.first = matrices_[buffers.c()] + l.c_.Offset(strip.row, strip.column);
    }
    if (buffers.has_bias()) {
      call.bias.first = matrices_[buffers.bias()] + l.bias_.Offset(strip.row, strip.column);
    }
    if (plan_.background() == GemmLoopsPlan::NEXT_PANEL_OF_B) {
      const int64_t step = call.depth / kStepsPerRound * call.background_round_step;
      call.background = {NextPanel(strip) + tiles_above_ * step, step};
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
    tiles_above_ += call.tiles;
    if (call.tiles > 0) kernel(tile)(&call);
    const int64_t rest = length - call.tiles * tile;
    if (rest == 0) return;
    for (TileCursor* cursor :
         {&call.a, &call.b, &call.c, &call.bias, &call.out, &call.background}) {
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
  TileArguments arguments_;
  int64_t k_ = 0;            // Where the current block of K starts.
  int64_t tiles_above_ = 0;  // Going down, the whole tiles that are done in these columns.
};

void GemmLoops::RunBlock(std::span<char* const> matrices, const Rectangle& block,
                         std::span<const Stretch> rows, int64_t depth, char* scratch) const {
  BlockRun(*this, matrices, block, rows, scratch).Run(depth);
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
