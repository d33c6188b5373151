#include "compiler/backends/gpu/gemm_code.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/fingerprint.h"
#include "base/status_macros.h"
#include "compiler/codegen/storage.h"
#include "runtime/device.h"

namespace gemmsmith::gpu {
namespace {

using llvm::divideCeilSigned;

// As wide as any thread's block of sums.
constexpr int64_t kPanelColumns = 64;

// What a packed form depends on. It leaves out the batch dimensions that repeat B.
std::string LayoutName(const Matrices& b, Form form) {
  std::string key = absl::StrCat(b.type(), " ", b.rows, "x", b.columns, " ", b.layout.row_stride(),
                                 " ", b.layout.column_stride());
  for (const auto [size, stride] : llvm::zip(b.batch, b.layout.batch_strides())) {
    if (size > 1 && stride != 0) absl::StrAppend(&key, " ", size, ":", stride);
  }
  return absl::StrCat(form == Form::kNibbles ? "gpu nibbles " : "gpu panels ", key);
}

void PackElement(const Matrix& from, const Matrix& to, Form form, Val row, Val column) {
  const Matrices& shape = from.shape();
  const auto read = [&](Val k) {
    const Val stored = from.Stored(Within(k, shape.rows), Within(column, shape.columns));
    return Select((k < shape.rows) & (column < shape.columns), stored, 0);
  };
  to.Put(row, column,
         form == Form::kPanels ? read(row) : (read(row * 2) & 15) | (read(row * 2 + 1) << 4));
}

// The group and the rows of tile number `wanted`, as runtime/groups.h divides them.
void FindGroup(Emitter& emitter, const proto::Problem& problem, int64_t rows, Val wanted,
               llvm::function_ref<void(Val group, Val row, Val end)> found) {
  Code& code = emitter.code();
  const proto::GemmProblem& gemm = problem.gemm();
  const Array ends(emitter.buffer(*PositionOf(problem, "group ends")), code.Int(32));
  const Cell group(code.I64(-1));
  const Cell first(code.I64(0));
  const Cell end(code.I64(0));
  const Cell rest(wanted);  // Counted from this group's first tile.
  const auto tiles = [&] { return DivideUnsigned(end.Get() - first.Get() + (rows - 1), rows); };
  const int64_t last = gemm.batch(0) - 1;
  code.While(
      [&] { return (rest.Get() >= tiles()) & (group.Get() < last); },
      [&] {
        rest.Set(rest.Get() - tiles());
        group.Set(group.Get() + 1);
        first.Set(end.Get());
        const Val given = Cast(ends.Get(group.Get()), code.Int(64));
        end.Set(Select(group.Get() == last, gemm.m(), Min(Max(given, first.Get()), gemm.m())));
      });
  code.If(rest.Get() < tiles(),
          [&] { found(group.Get(), first.Get() + rest.Get() * rows, end.Get()); });
}

}  // namespace

absl::Status CheckGeneratedGemm(const proto::GemmProblem& p) {
  if (p.epilogue().gated() && p.m() > kFewRows)
    return absl::InvalidArgumentError("with so many rows, a gate is better off in its own kernel");
  if (!IsFloat(p.a().type())) {
    if (!IsFloat(p.b().type()) && p.a().type() != proto::I1 && p.b().type() != proto::I1 &&
        (p.has_epilogue() || p.d().type() == AccumulatorType(p)) && p.alpha() == 1 && !p.has_c() &&
        !p.has_bias() && !p.has_encoding()) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError("a product of integers has no alpha, C or bias");
  }
  if ((p.has_c() && !IsFloat(p.c().type())) || (p.has_bias() && !IsFloat(p.bias().type())) ||
      !(p.has_epilogue() || IsFloat(p.d().type())) ||
      !(p.has_encoding() || IsFloat(p.b().type()))) {
    return absl::InvalidArgumentError("with a floating-point A, so must the other matrices be");
  }
  const proto::Encoding& e = p.encoding();
  if (!p.has_encoding() ||
      (IsByte(p.b().type()) && p.b().constant() && (e.bits() == 4 || e.bits() == 8) &&
       e.group_size() > 0 && !e.quantizes_a() && AccumulatorType(p) == proto::F32)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "an encoded B must be a weight of 4 or 8 bits, summed in f32 with A as it is");
}

Form FormOfWeight(const proto::GemmProblem& problem, const GpuTarget& target) {
  if (problem.has_encoding()) return problem.encoding().bits() == 4 ? Form::kNibbles : Form::kPlain;
  return problem.b().constant() && !target.has_library ? Form::kPanels : Form::kPlain;
}

Matrices StoredB(const proto::Problem& problem, Form form) {
  Matrices b = OperandsOf(problem)[1];
  if (form == Form::kPlain) return b;
  if (form == Form::kNibbles) {
    b.rows = static_cast<int64_t>(llvm::alignTo(divideCeilSigned(b.rows, 2), kVectorBytes));
    return DenseLike(b, proto::U8, /*column_major=*/true);
  }
  const auto width = std::min<int64_t>(std::bit_ceil<uint64_t>(b.columns), kPanelColumns);
  b.columns = static_cast<int64_t>(llvm::alignTo(b.columns, width));
  b = DenseLike(b, b.type(), /*column_major=*/false);
  b.layout.set_row_stride(width);
  for (const auto [size, stride] : {std::pair(b.columns / width, b.rows * width), {width, 1}}) {
    proto::Axis& axis = *b.layout.add_column_axes();
    axis.set_size(size);
    axis.set_stride(stride);
  }
  return b;
}

absl::StatusOr<proto::RoutinePlan> PlanForm(const proto::Problem& problem, Form form,
                                            const Resources& resources, KernelSources& kernels) {
  proto::RoutinePlan plan;
  if (form == Form::kPlain) return plan;
  const Matrices source = OperandsOf(problem)[1];
  const Matrices stored = StoredB(problem, form);
  const bool ahead = source.layout.constant();
  const Buffers buffers = ahead ? Buffers{.operands = 1, .results = 1} : Buffers::Of(problem);
  const RoutineKernel kernel =
      FillKernel(resources, buffers, stored, /*lanes=*/1,
                 [=](Emitter& emitter, const Vals& item, Val row, Val column) {
                   PackElement({emitter.buffer(ahead ? 0 : 1), source, item},
                               {emitter.buffer(static_cast<int>(buffers.size()) - 1), stored, item},
                               form, row, column);
                   return absl::OkStatus();
                 });
  const std::string layout = LayoutName(source, form);
  GS_ASSIGN_OR_RETURN(const proto::KernelLaunch launch,
                      kernel.AddTo(kernels, "pack", absl::StrCat(buffers.size(), layout)));
  if (!ahead) {
    plan = PlanOf(launch);
    plan.set_workspace_bytes(AlignBuffer(stored.SpanBytes()));
    return plan;
  }
  proto::PackedOperand& packed = *plan.add_packed();
  packed.set_index(1);
  packed.set_bytes(stored.SpanBytes());
  packed.set_layout(layout);
  *packed.mutable_kernel() = launch;
  return plan;
}

int LanesAlongK(const proto::Problem& problem, Form form, int most) {
  const proto::GemmProblem& gemm = problem.gemm();
  int64_t lanes = form == Form::kNibbles
                      ? std::gcd(gemm.k(), most)
                      : ContiguousLanes(StoredB(problem, form), Run::InColumn(most));
  if (gemm.has_encoding() && gemm.encoding().group_size() < gemm.k())
    lanes = std::gcd(lanes, gemm.encoding().group_size());
  return static_cast<int>(lanes);
}

GemmCode::GemmCode(ProblemCode buffers, const proto::Problem& problem, Form form)
    : buffers_(std::move(buffers)),
      problem_(problem.gemm()),
      accumulator_(AccumulatorType(problem_)),
      form_(form),
      a_(buffers_.Named("A")),
      b_(form == Form::kPlain || problem_.b().constant()
             ? buffers_.InBuffer(1, StoredB(problem, form))
             : buffers_.InWorkspace(0, StoredB(problem, form))) {}

Val GemmCode::Zero(int lanes) const {
  Code& code = buffers_.emitter().code();
  return Widen(code.Constant(ComputeType(TypeIn(code, accumulator_)), 0), lanes);
}

Val GemmCode::B(Val k, Val column, Run run) const {
  if (!problem_.has_encoding()) return b_.As(accumulator_, k, column, run);
  Code& code = buffers_.emitter().code();
  k = code.I64(k);
  Val value;
  if (form_ == Form::kPlain) {
    value = b_.As(proto::F32, k, column, run);
  } else {
    const Val bytes = b_.As(proto::I32, k >> 1, column, {std::max(run.rows / 2, 1), run.columns});
    // Each code goes to the top of a word, and comes down with or without its sign.
    Val top;
    if (run.rows == 1) {
      top = bytes << (28 - Cast(k & 1, code.Int(32)) * 4);
    } else {
      const auto in_turn = llvm::map_to_vector(
          llvm::seq(run.rows), [&](int lane) { return lane / 2 + lane % 2 * run.rows / 2; });
      top = Shuffle(bytes << 28, bytes << 24, in_turn);
    }
    value =
        Cast(problem_.b().type() == proto::I8 ? ShiftRightSigned(top, 28) : top >> 28, code.F32());
  }
  const proto::Encoding& encoding = problem_.encoding();
  const Val group = encoding.group_size() >= problem_.k()
                        ? code.I64(0)
                        : DivideUnsigned(k, encoding.group_size());
  const auto parameter = [&](const char* name) {
    return buffers_.Named(name).As(proto::F32, group, column, Run::InRow(run.columns));
  };
  if (encoding.has_zero_points()) value = value - parameter("zero points");
  if (encoding.has_scales()) value = value * parameter("scales");
  if (encoding.has_offsets()) value = value + parameter("offsets");
  return IsFloat(encoding.rounds_to()) ? RoundTo(value, TypeIn(code, encoding.rounds_to())) : value;
}

void GemmCode::Finish(Val row, Val column, Val sums) const {
  const auto addend = [&](const char* name) {
    return buffers_.Named(name).As(accumulator_, row, column, Run::InRow(sums.lanes()));
  };
  if (problem_.alpha() != 1) sums = sums * problem_.alpha();
  if (problem_.has_c()) sums = sums + addend("C") * problem_.beta();
  if (problem_.has_bias()) sums = sums + addend("bias");
  buffers_.Named("D").Set(row, column, buffers_.Apply(row, column, sums));
}

void GemmCode::FinishGate(Val row, Val column, Val first, Val second) const {
  const double alpha = problem_.alpha();
  buffers_.Named("D").Set(row, column, buffers_.ApplyGate(first * alpha, second * alpha));
}

RoutineKernel TileKernel(const proto::Problem& problem, Form form, int64_t rows, int64_t columns,
                         int threads, std::function<void(Block&, const Tile&)> emit) {
  const proto::GemmProblem& shape = problem.gemm();
  const bool grouped = shape.has_group_ends();
  const Matrices d = ResultsOf(problem).front();
  // Each group but the last may end in a tile that it does not fill.
  const int64_t down =
      std::min(shape.m(), divideCeilSigned(shape.m(), rows) + (grouped ? d.count() - 1 : 0));
  const int64_t across = divideCeilSigned(shape.n(), columns);
  const int64_t blocks = down * across * (grouped ? 1 : d.count());
  return {Buffers::Of(problem), blocks, threads, [=, emit = std::move(emit)](Block& block) {
            // Blocks that run together then share columns of B, which is the larger factor.
            Digits digits(block.number(), blocks);
            const Val number = digits.Take(down);
            const Val column = digits.Take(across) * columns;
            absl::Status status;
            const auto write = [&](Vals item, Val row, Val end) {
              auto buffers = ProblemCode::Create(block.emitter(), problem, std::move(item));
              status = buffers.status();
              if (status.ok())
                emit(block, {GemmCode(*std::move(buffers), problem, form), row, end, column});
            };
            if (grouped) {
              FindGroup(block.emitter(), problem, rows, number, [&](Val group, Val row, Val end) {
                write({group}, row, end);
                block.Rejoin();
              });
            } else {
              write(TakeItem(digits, d.batch), number * rows, block.code().I64(d.rows));
            }
            return status;
          }};
}

}  // namespace gemmsmith::gpu
