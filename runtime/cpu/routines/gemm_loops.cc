#include "runtime/cpu/routines/gemm_loops.h"

#include <algorithm>
#include <new>

#include "absl/strings/str_format.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

using proto::GeneratedGemm;

// Eight steps of a full tile take 50 to 100 cycles, several times the second cache's latency.
constexpr int64_t kNearSteps = 8;

// A core reads 10 to 20 bytes a nanosecond from a memory that is 100 ns away.
constexpr int64_t kFarBytes = 4096;

// A run of this length is long enough for a core's own prefetcher to follow.
constexpr int64_t kStreamBytes = 1024;

// From this depth a tile lasts long enough to hide the fetching of its output.
constexpr int64_t kPrefetchOutDepth = 32;

// The part of an operand that a thread's scratch memory holds.
struct PackedPart {
  const char* source = nullptr;
  int64_t extent = 0;
  int64_t depth = 0;

  // Returns whether that is a change.
  bool Become(const PackedPart& part) {
    if (source == part.source && extent == part.extent && depth == part.depth) return false;
    *this = part;
    return true;
  }
};

struct PackedParts {
  PackedPart a;
  PackedPart b;
};

// A block's extent: all of the dimension, or else whole tiles.
int64_t BlockExtent(int64_t extent, int64_t limit, int64_t tile) {
  return std::min(extent, EvenBlock(extent, limit, tile));
}

// With 32 registers LLVM spills from 31 on, and two are no loss.
int64_t UsableRegisters(const CpuInfo& cpu) {
  return cpu.vector_registers - (cpu.vector_registers >= 32 ? 2 : 0);
}

proto::ScalarFunction Conversion(ElementType from, ElementType to) {
  proto::ScalarFunction function;
  function.set_mlir(absl::StrFormat(R"(func.func @main(%%0: tensor<%1$s>) -> tensor<%2$s> {
  %%1 = stablehlo.convert %%0 : (tensor<%1$s>) -> tensor<%2$s>
  return %%1 : tensor<%2$s>
})",
                                    ElementTypeName(from), ElementTypeName(to)));
  return function;
}

absl::Status CheckPanelsInTile(const GeneratedGemm& algorithm, int64_t lanes, const CpuInfo& cpu) {
  const int64_t panel = algorithm.panel_columns();
  if (algorithm.b() != GeneratedGemm::PREPACKED || algorithm.walk() != GeneratedGemm::ACROSS ||
      algorithm.widens_b()) {
    return absl::InvalidArgumentError(
        "a tile can read several panels only of a prepacked B, as it is stored, going across");
  }
  if (panel < 1 || panel % lanes != 0 || algorithm.tile_columns() % panel != 0 ||
      algorithm.tile_columns() / panel >
          MaxPanelsInTile(algorithm.tile_rows(), panel / lanes, cpu)) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "a %dx%d tile on panels of %d does not fit %d registers of %d lanes", algorithm.tile_rows(),
        algorithm.tile_columns(), panel, cpu.vector_registers, lanes));
  }
  return absl::OkStatus();
}

}  // namespace

int64_t MaxOuterProductRows(int64_t vectors, const CpuInfo& cpu) {
  // A row of B and one value of A are held too. One row alone uses each vector of B only once.
  if (vectors > cpu.vector_registers / 2) return 0;
  return std::max<int64_t>(1, (UsableRegisters(cpu) - vectors - 1) / vectors);
}

int64_t MaxPanelsInTile(int64_t rows, int64_t vectors, const CpuInfo& cpu) {
  // A column of A and one vector of B are held too.
  return (UsableRegisters(cpu) - rows - 1) / (rows * vectors);
}

int64_t MaxDotProductRows(int64_t columns, const CpuInfo& cpu) {
  // The vectors of the shorter side are held too, and one of the longer side.
  const int64_t spare = cpu.vector_registers - 1;
  return std::max(spare / (columns + 1), (spare - columns) / columns);
}

absl::Status CheckOuterProductTile(int64_t rows, int64_t columns, ElementType accumulator,
                                   const CpuInfo& cpu) {
  const int64_t lanes = cpu.vector_bytes / ByteWidth(accumulator);
  if (columns % lanes == 0 && rows <= MaxOuterProductRows(columns / lanes, cpu)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrFormat("a %dx%d tile does not fit %d registers of %d lanes", rows, columns,
                      cpu.vector_registers, lanes));
}

absl::Status GemmLoops::Check(const proto::GemmProblem& problem, const GeneratedGemm& algorithm,
                              const CpuInfo& cpu) {
  const auto fail = [](absl::string_view reason) { return absl::InvalidArgumentError(reason); };
  if (!GeneratedGemm::Form_IsValid(algorithm.form()) ||
      !GeneratedGemm::Walk_IsValid(algorithm.walk()) ||
      !GeneratedGemm::Packing_IsValid(algorithm.a()) ||
      !GeneratedGemm::Packing_IsValid(algorithm.b())) {
    return fail("the algorithm names an unknown form, walk or packing");
  }
  const int64_t rows = algorithm.tile_rows();
  const int64_t columns = algorithm.tile_columns();
  if (std::min({rows, columns, algorithm.block_rows(), algorithm.block_columns(),
                algorithm.block_depth()}) < 1) {
    return fail("the algorithm has an empty tile or block");
  }
  const bool dot = algorithm.form() == GeneratedGemm::DOT_PRODUCT;
  const ElementType accumulator = AccumulatorType(problem);
  if (algorithm.panel_columns() != 0) {
    GS_RETURN_IF_ERROR(
        CheckPanelsInTile(algorithm, cpu.vector_bytes / ByteWidth(accumulator), cpu));
  } else if (!dot) {
    GS_RETURN_IF_ERROR(CheckOuterProductTile(rows, columns, accumulator, cpu));
  } else if (rows > MaxDotProductRows(columns, cpu)) {
    return fail(absl::StrFormat("a %dx%d tile of dot products does not fit %d registers", rows,
                                columns, cpu.vector_registers));
  }
  if (algorithm.a() == GeneratedGemm::PREPACKED) return fail("only B can be prepacked");
  if (algorithm.a() == GeneratedGemm::IN_PLACE) {
    if (problem.a().type() != accumulator) return fail("A must be packed, to widen its elements");
    if (dot && problem.a().column_stride() != 1) {
      return fail("dot products can read A in place only if K has a unit stride");
    }
  }
  if (algorithm.b() == GeneratedGemm::PREPACKED && (dot || !problem.b().constant())) {
    return fail("only a constant B can be prepacked, and only for outer products");
  }
  if (algorithm.widens_b() &&
      (algorithm.b() != GeneratedGemm::PREPACKED || problem.b().type() == accumulator)) {
    return fail("only a prepacked B of a narrow type can be widened");
  }
  if (algorithm.b() == GeneratedGemm::IN_PLACE &&
      (dot ? problem.b().row_stride() : problem.b().column_stride()) != 1) {
    return fail("B can be read in place only if its vectors have a unit stride");
  }
  return absl::OkStatus();
}

GemmLoops::GemmLoops(const proto::GemmProblem& problem, const GeneratedGemm& algorithm,
                     const CpuInfo& cpu, KernelTable& kernels)
    : kernels_(&kernels),
      accumulator_(AccumulatorType(problem)),
      lanes_(kernels.Lanes(accumulator_)),
      m_(problem.m()),
      n_(problem.n()),
      k_(problem.k()),
      dot_(algorithm.form() == GeneratedGemm::DOT_PRODUCT),
      down_(algorithm.walk() == GeneratedGemm::DOWN),
      a_packing_(algorithm.a()),
      b_packing_(algorithm.b()),
      tile_rows_(std::min<int64_t>(algorithm.tile_rows(), m_)),
      tile_columns_(std::min<int64_t>(algorithm.tile_columns(), n_)),
      block_rows_(BlockExtent(m_, algorithm.block_rows(), tile_rows_)),
      block_columns_(BlockExtent(n_, algorithm.block_columns(), tile_columns_)),
      block_depth_(BlockExtent(k_, algorithm.block_depth(), lanes_)),
      source_a_(problem.a()),
      source_b_(problem.b()),
      c_(problem.c()),
      bias_(problem.bias()),
      d_(problem.d()) {
  int index = 2;
  if (problem.has_c()) c_index_ = index++;
  if (problem.has_bias()) bias_index_ = index++;
  inputs_index_ = index;
  d_index_ = index + problem.epilogue().inputs_size();
  if (problem.has_epilogue()) epilogue_.emplace(problem.epilogue(), kernels);
  if (algorithm.widens_b()) widen_.emplace(Conversion(source_b_.type, accumulator_), kernels);
  const int64_t panel = algorithm.panel_columns() > 0 ? algorithm.panel_columns() : tile_columns_;
  panel_ = Matrix(source_b_.type, RoundUp(std::min(panel, n_), lanes_), 1);
  PlanMemory(problem);
  PlanKernels(problem, cpu, kernels);
}

void GemmLoops::PlanMemory(const proto::GemmProblem& problem) {
  a_ = source_a_;
  b_ = source_b_;
  b_tile_bytes_ = b_.Offset(0, tile_columns_);
  if (copies()) scratch_.Reserve(sizeof(PackedParts));
  // The operand that stays in cache is packed a block at a time, and the other a tile at a time.
  if (a_packing_ == GeneratedGemm::PACKED) {
    a_ = Matrix::Padded(accumulator_, block_depth_);
    a_offset_ = scratch_.Reserve(a_.Offset(down_ ? block_rows_ : tile_rows_, 0));
  }
  if (copies_b()) {
    b_ = dot_ ? Matrix::Padded(accumulator_, block_depth_).Transposed()
              : Matrix(accumulator_, panel_columns(), 1);
    b_tile_bytes_ = dot_ ? b_.Offset(0, tile_columns_) : b_.Offset(block_depth_, 0);
    const int64_t tiles = down_ ? 1 : CeilDiv(block_columns_, tile_columns_);
    b_offset_ = scratch_.Reserve(tiles * b_tile_bytes_);
  } else if (b_packing_ == GeneratedGemm::PREPACKED) {
    b_ = panel_;
    b_tile_bytes_ = CeilDiv(tile_columns_, panel_columns()) * panel_bytes();
  }
  last_b_ = b_;
  // Gaps in a narrow panel would take up cache, and the prefetcher would fetch them.
  if (b_packing_ == GeneratedGemm::PACKED && !dot_ && n_ % tile_columns_ != 0) {
    last_b_.row_stride = RoundUp(n_ % tile_columns_, lanes_);
  }
  sums_in_d_ = d_.type == accumulator_ && d_.column_stride == 1;
  sums_ = sums_in_d_ ? d_ : Matrix::Padded(accumulator_, block_columns_);
  if (!sums_in_d_) sums_offset_ = scratch_.Reserve(sums_.Offset(block_rows_, 0));
  if (problem.has_epilogue() && d_.column_stride != 1) {
    staged_ = Matrix::Padded(d_.type, block_columns_);
    staged_offset_ = scratch_.Reserve(staged_.Offset(block_rows_, 0));
  }
}

// Each element of B is used once, as it arrives from memory. A core's own prefetcher keeps more
// requests under way than instructions can, but only on runs that are read in order.
void GemmLoops::PlanStreaming(proto::TileKernelSpec& spec) {
  const int64_t length = dot_ ? block_depth_ : block_columns_;
  const bool dense = (dot_ ? b_.column_stride : b_.row_stride) == length;
  if (b_packing_ == GeneratedGemm::PREPACKED || (!dot_ && dense && n_ == tile_columns_)) {
    return spec.set_interleaves(spec.b_panel_stride() == 0);
  }
  if (length * b_.width >= kStreamBytes || (dense && m_ == 1)) return;
  if (dense && !down_) {
    // The tiles jump about, so they also ask in order for what comes later.
    const int64_t tile_bytes =
        dot_ ? tile_columns_ * length * b_.width
             : CeilDiv(block_depth_ * length * b_.width, CeilDiv(length, tile_columns_));
    background_ = Background::kLaterInB;
    background_distance_ = dot_ ? kFarBytes : block_depth_ * length * b_.width;
    arguments_.background.step = tile_bytes;
    arguments_.background_round_step =
        CeilDiv(tile_bytes, CeilDiv(block_depth_, dot_ ? lanes_ : kStepsPerRound));
    spec.set_background_lines(CeilDiv(arguments_.background_round_step, kCacheLineBytes));
    spec.set_background_stride(kCacheLineBytes);
  } else {
    // Short runs that lie far apart, such as one head of many.
    const int64_t tiles = CeilDiv(kFarBytes, tile_columns_ * block_depth_ * b_.width);
    const int64_t steps = CeilDiv(kFarBytes, tile_columns_ * b_.width);
    spec.set_b_far_lookahead(dot_ ? tiles * tile_columns_ * b_.column_stride
                                  : steps * b_.row_stride);
  }
}

void GemmLoops::PlanPrefetches(const proto::GemmProblem& problem, const CpuInfo& cpu,
                               proto::TileKernelSpec& spec) {
  const int64_t batch = BatchSize(problem);
  const bool large_a = batch * m_ * k_ * a_.width > cpu.l2_bytes / 2;
  const bool large_b = problem.b().constant() || batch * n_ * k_ * b_.width > cpu.l2_bytes / 2;

  if (m_ == tile_rows_ && large_b && !copies_b()) return PlanStreaming(spec);
  // With narrower vectors the prefetches cost more issue slots than they save.
  if (!dot_ && cpu.vector_bytes >= kCacheLineBytes && spec.b_panel_stride() == 0 &&
      block_depth_ * b_.Offset(1, 0) > cpu.l1_bytes / 2) {
    spec.set_b_near_lookahead(kNearSteps * b_.row_stride);
  }
  if (down_ && b_packing_ == GeneratedGemm::PREPACKED && panels() > 1) {
    // The tiles of one panel share out the reading of the next. Where a round must ask for
    // several lines, each is from a stream of its own.
    background_ = Background::kNextPanelOfB;
    const int64_t run = block_rows_ / tile_rows_;
    const int64_t round_bytes = panel_.Offset(kStepsPerRound, 0);
    const int64_t streams = CeilDiv(round_bytes, run * kCacheLineBytes);
    arguments_.background_round_step = CeilDiv(round_bytes, run * streams);
    spec.set_background_lines(streams);
    if (streams > 1) spec.set_background_stride(panel_.Offset(block_depth_, 0) / streams);
  } else if (large_a && a_packing_ == GeneratedGemm::IN_PLACE && a_.column_stride == 1 &&
             (!down_ || n_ == tile_columns_)) {
    // The tiles on one set of rows share out the reading of the next set.
    background_ = Background::kNextRowsOfA;
    const int64_t rows =
        down_ ? tile_rows_ : CeilDiv(tile_rows_, CeilDiv(block_columns_, tile_columns_));
    arguments_.background.step = a_.Offset(rows, 0);
    arguments_.background_round_step = a_.Offset(0, dot_ ? lanes_ : kStepsPerRound);
    spec.set_background_lines(rows);
    spec.set_background_stride(a_.Offset(1, 0));
  }
}

void GemmLoops::PlanKernels(const proto::GemmProblem& problem, const CpuInfo& cpu,
                            KernelTable& kernels) {
  proto::TileKernelSpec spec;
  spec.set_dot_product(dot_);
  if (dot_) spec.set_depth_tail(k_ % lanes_);
  *spec.mutable_a() = a_.ToProto();
  *spec.mutable_b() = b_.ToProto();
  if (problem.has_c()) *spec.mutable_c() = c_.ToProto();
  if (problem.has_bias()) *spec.mutable_bias() = bias_.ToProto();
  *spec.mutable_out() = sums_.ToProto();
  spec.set_accumulates(block_depth_ < k_);
  spec.set_scales(problem.alpha() != 1);
  spec.set_b_padded(!dot_ && b_packing_ != GeneratedGemm::IN_PLACE);
  if (tile_columns_ > panel_columns()) spec.set_b_panel_stride(k_ * panel_columns());
  spec.set_prefetches_out(sums_in_d_ && !dot_ && block_depth_ >= kPrefetchOutDepth);
  PlanPrefetches(problem, cpu, spec);

  const std::array<int64_t, 2> rows = {tile_rows_, m_ % tile_rows_};
  const std::array<int64_t, 2> columns = {tile_columns_, n_ % tile_columns_};
  for (int r = 0; r < 2; ++r) {
    for (int c = 0; c < 2; ++c) {
      if (rows[r] == 0 || columns[c] == 0) continue;
      proto::TileKernelSpec tile = spec;
      tile.set_rows(rows[r]);
      tile.set_columns(columns[c]);
      if (c == 1) *tile.mutable_b() = last_b_.ToProto();
      if (down_ && r == 1) {  // The whole tiles above it have done the prefetching.
        tile.clear_background_lines();
        tile.clear_background_stride();
      }
      tile_kernels_[r][c] = kernels.Add(tile);
    }
  }

  const auto step = [&](const Matrix& matrix) {
    return down_ ? matrix.Offset(tile_rows_, 0) : matrix.Offset(0, tile_columns_);
  };
  arguments_.alpha = problem.alpha();
  arguments_.beta = problem.beta();
  arguments_.a.step = down_ ? step(a_) : 0;
  arguments_.b.step = down_ ? 0 : b_tile_bytes_;
  arguments_.c.step = step(c_);
  arguments_.bias.step = step(bias_);
  arguments_.out.step = step(sums_);
}

void GemmLoops::ResetScratch(char* scratch) const {
  if (copies()) new (scratch) PackedParts;
}

void GemmLoops::Prepack(const char* b, char* packed, int64_t first_panel, int64_t count) const {
  const int64_t column = first_panel * panel_columns();
  PackPanels(b + source_b_.Offset(0, column), source_b_, packed + first_panel * panel_bytes(),
             panel_, panel_bytes(), k_, std::min(count * panel_columns(), n_ - column));
}

// The work on one block of D. A strip is a row or a column of its tiles.
class GemmLoops::BlockRun {
 public:
  BlockRun(const GemmLoops& loops, char* const* matrices, const Rectangle& block, char* scratch)
      : loops_(loops),
        matrices_(matrices),
        block_(block),
        scratch_(scratch),
        arguments_(loops.arguments_) {}

  void Run(int64_t depth) {
    for (k_ = 0; k_ < depth; k_ += loops_.block_depth_) {
      arguments_.depth = std::min(loops_.block_depth_, depth - k_);
      arguments_.accumulate = k_ > 0;
      arguments_.finish = k_ + arguments_.depth == depth;
      loops_.down_ ? WalkDown() : WalkAcross();
    }
  }

 private:
  void WalkDown() {
    const char* a = ReadyA(block_);
    const int64_t end = block_.column + block_.columns;
    for (Rectangle strip = block_; strip.column < end; strip.column += loops_.tile_columns_) {
      strip.columns = std::min(loops_.tile_columns_, end - strip.column);
      Multiply(a, ReadyB(strip), strip);
      if (arguments_.finish && !loops_.dot_) Finish(strip);
    }
    // A strip of dot products is narrower than a vector.
    if (arguments_.finish && loops_.dot_) Finish(block_);
  }

  void WalkAcross() {
    const char* b = ReadyB(block_);
    const int64_t end = block_.row + block_.rows;
    for (Rectangle strip = block_; strip.row < end; strip.row += loops_.tile_rows_) {
      strip.rows = std::min(loops_.tile_rows_, end - strip.row);
      Multiply(ReadyA(strip), b, strip);
      if (arguments_.finish) Finish(strip);
    }
  }

  PackedParts& packed() const { return *reinterpret_cast<PackedParts*>(scratch_); }

  // These two give the operand of a part of D, for the current block of K.
  const char* ReadyA(const Rectangle& part) const {
    const char* source = matrices_[0] + loops_.source_a_.Offset(part.row, k_);
    if (loops_.a_packing_ == GeneratedGemm::IN_PLACE) return source;
    char* copy = scratch_ + loops_.a_offset_;
    if (packed().a.Become({source, part.rows, arguments_.depth})) {
      CopyMatrix(source, loops_.source_a_, copy, loops_.a_, part.rows, arguments_.depth);
    }
    return copy;
  }

  const char* ReadyB(const Rectangle& part) const {
    const char* source = loops_.b_packing_ == GeneratedGemm::PREPACKED
                             ? Prepacked(k_, part.column)
                             : matrices_[1] + loops_.source_b_.Offset(k_, part.column);
    if (!loops_.copies_b()) return source;
    char* copy = scratch_ + loops_.b_offset_;
    if (!packed().b.Become({source, part.columns, arguments_.depth})) return copy;
    if (loops_.widen_) {
      // Each panel is one long row.
      const int64_t width = loops_.panel_columns();
      loops_.widen_->Apply(
          source, loops_.k_ * width, copy, loops_.block_depth_ * width,
          {.rows = CeilDiv(part.columns, width), .columns = arguments_.depth * width},
          /*inputs=*/nullptr);
    } else if (loops_.dot_) {
      CopyMatrix(source, loops_.source_b_, copy, loops_.b_, arguments_.depth, part.columns);
    } else {
      const int64_t tiles = part.columns / loops_.tile_columns_;
      const int64_t whole = tiles * loops_.tile_columns_;
      PackPanels(source, loops_.source_b_, copy, loops_.b_, loops_.b_tile_bytes_, arguments_.depth,
                 whole);
      PackPanels(source + loops_.source_b_.Offset(0, whole), loops_.source_b_,
                 copy + tiles * loops_.b_tile_bytes_, loops_.last_b_, /*panel_bytes=*/0,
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
    return Prepacked(0, column < loops_.n_ ? column : 0);
  }

  char* Sums(const Rectangle& part) const {
    if (loops_.sums_in_d_) return D(part);
    return scratch_ + loops_.sums_offset_ +
           loops_.sums_.Offset(part.row - block_.row, part.column - block_.column);
  }

  char* D(const Rectangle& part) const {
    return matrices_[loops_.d_index_] + loops_.d_.Offset(part.row, part.column);
  }

  void Multiply(const char* a, const char* b, const Rectangle& strip) {
    const GemmLoops& l = loops_;
    TileArguments& call = arguments_;
    call.a.first = a;
    call.b.first = b;
    call.out.first = Sums(strip);
    if (l.c_index_ >= 0)
      call.c.first = matrices_[l.c_index_] + l.c_.Offset(strip.row, strip.column);
    if (l.bias_index_ >= 0) {
      call.bias.first = matrices_[l.bias_index_] + l.bias_.Offset(strip.row, strip.column);
    }
    if (l.background_ == Background::kNextPanelOfB) {
      call.background = {NextPanel(strip),
                         call.depth / kStepsPerRound * call.background_round_step};
    } else if (l.background_ == Background::kNextRowsOfA) {
      call.background.first = a + l.a_.Offset(l.tile_rows_, 0);
    } else if (l.background_ == Background::kLaterInB) {
      call.background.first = b + l.background_distance_;
    }

    const int64_t length = l.down_ ? strip.rows : strip.columns;
    const int64_t tile = l.down_ ? l.tile_rows_ : l.tile_columns_;
    const bool thin = l.down_ ? strip.columns < l.tile_columns_ : strip.rows < l.tile_rows_;
    const auto kernel = [&](bool edge) {
      return l.kernels_->Get<TileKernel>(l.down_ ? l.tile_kernels_[edge][thin]
                                                 : l.tile_kernels_[thin][edge]);
    };
    call.tiles = length == tile ? 1 : length / tile;
    if (call.tiles > 0) kernel(/*edge=*/false)(&call);
    if (call.tiles * tile == length) return;
    for (TileCursor* cursor :
         {&call.a, &call.b, &call.c, &call.bias, &call.out, &call.background}) {
      cursor->first = static_cast<const char*>(cursor->first) + call.tiles * cursor->step;
    }
    call.tiles = 1;
    kernel(/*edge=*/true)(&call);
  }

  void Finish(const Rectangle& part) const {
    const GemmLoops& l = loops_;
    if (!l.epilogue_) {
      if (!l.sums_in_d_) CopyMatrix(Sums(part), l.sums_, D(part), l.d_, part.rows, part.columns);
      return;
    }
    const bool direct = l.d_.column_stride == 1;
    char* out = direct ? D(part) : scratch_ + l.staged_offset_;
    l.epilogue_->Apply(Sums(part), l.sums_.row_stride, out, (direct ? l.d_ : l.staged_).row_stride,
                       part, matrices_ + l.inputs_index_);
    if (!direct) CopyMatrix(out, l.staged_, D(part), l.d_, part.rows, part.columns);
  }

  const GemmLoops& loops_;
  char* const* matrices_;
  Rectangle block_;
  char* scratch_;
  TileArguments arguments_;
  int64_t k_ = 0;  // Where the current block of K starts.
};

void GemmLoops::RunBlock(char* const* matrices, const Rectangle& block, int64_t depth,
                         char* scratch) const {
  BlockRun(*this, matrices, block, scratch).Run(depth);
}

void GemmLoops::Run(char* const* matrices, int64_t columns, int64_t depth, char* scratch) const {
  for (int64_t row = 0; row < m_; row += block_rows_) {
    for (int64_t column = 0; column < columns; column += block_columns_) {
      RunBlock(matrices,
               {row, column, std::min(block_rows_, m_ - row),
                std::min(block_columns_, columns - column)},
               depth, scratch);
    }
  }
}

}  // namespace gemmsmith
