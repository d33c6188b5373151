#include "compiler/backends/cpu/gemm_checks.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/cpu/microkernels/microkernels.h"
#include "compiler/backends/cpu/planning.h"
#include "ir/quantized_activations.h"
#include "runtime/cpu/routines/kernel_abi.h"

namespace gemmsmith {
namespace {

using proto::GeneratedGemm;

absl::Status CheckIntegers(const proto::GemmProblem& p) {
  const ElementType a = p.a().type();
  const ElementType sum = AccumulatorType(p);
  if ((IsByte(p.b().type()) ? IsByte(a) || a == proto::I16 : a == sum && p.b().type() == sum) &&
      (p.has_epilogue() || p.d().type() == sum) && p.alpha() == 1 && !p.has_c() && !p.has_bias() &&
      !p.has_encoding()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "integers must be i32, i64, or bytes in B and at most 16 bits in A, with no alpha, C or "
      "bias");
}

absl::Status CheckEncoding(const proto::GemmProblem& p, const CpuInfo& cpu) {
  const proto::Encoding& e = p.encoding();
  const auto has_groups_of = [&](int64_t unit) {
    return e.group_size() > 0 && (e.group_size() >= p.k() || e.group_size() % unit == 0);
  };
  const auto is_fit = [](const Matrices& x) {
    return x.layout.constant() && ByteWidth(x.type()) <= 4;
  };
  if (!IsByte(p.b().type()) || !p.b().constant() || (e.bits() != 4 && e.bits() != 8) ||
      !has_groups_of(kCodesPerRound) || AccumulatorType(p) != proto::F32 ||
      !std::ranges::all_of(ParametersOf(p), is_fit)) {
    return absl::InvalidArgumentError(
        "an encoded B must be a weight of 4 or 8 bits, in groups of a multiple of 8, summed in "
        "f32");
  }
  if (!e.quantizes_a()) return absl::OkStatus();
  // Without multiply-adds of bytes, quantising A would cost accuracy and gain no speed.
  if (!cpu.Has("x86-64-v2") && !HasDotInstructions(cpu))
    return absl::InvalidArgumentError("this processor has no kernels for quantised activations");
  if (p.b().type() == proto::I8 && has_groups_of(kActivationGroup) && e.has_scales() &&
      ParametersOf(p).size() == 1 && e.rounds_to() == proto::ELEMENT_TYPE_UNSPECIFIED) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "quantised activations need signed codes that have only scales, in groups of a multiple of "
      "32");
}

// With 32 registers LLVM spills from 31 on, and two are no loss.
int64_t UsableRegisters(const CpuInfo& cpu) {
  return cpu.vector_registers - (cpu.vector_registers >= 32 ? 2 : 0);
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

absl::Status CheckCodes(const proto::GemmProblem& problem, const GeneratedGemm& algorithm) {
  const bool integers = MultipliesCodes(problem);
  if (algorithm.transposed() || algorithm.form() != GeneratedGemm::OUTER_PRODUCT ||
      algorithm.b() == GeneratedGemm::IN_PLACE ||
      (problem.has_encoding() && algorithm.b() != GeneratedGemm::PREPACKED)) {
    return absl::InvalidArgumentError("codes must be packed as the B of outer products");
  }
  if (integers && (algorithm.a() != GeneratedGemm::PACKED || algorithm.widens_b() ||
                   algorithm.block_depth() < problem.k())) {
    return absl::InvalidArgumentError("a tile of integers takes all of K, from a packed A");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckFloat(absl::string_view name, const proto::MatrixLayout& layout) {
  if (IsFloat(layout.type())) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat("%s is %s, but must be floating-point", name,
                                                    ElementTypeName(layout.type())));
}

absl::Status CheckGemm(const proto::GemmProblem& p, const CpuInfo& cpu) {
  if (p.epilogue().gated()) return absl::InvalidArgumentError("the CPU's epilogues take one sum");
  if (!IsFloat(p.a().type())) return CheckIntegers(p);
  GS_RETURN_IF_ERROR(p.has_encoding() ? CheckEncoding(p, cpu) : CheckFloat("B", p.b()));
  if (p.has_c()) GS_RETURN_IF_ERROR(CheckFloat("C", p.c()));
  if (p.has_bias()) GS_RETURN_IF_ERROR(CheckFloat("the bias", p.bias()));
  return p.has_epilogue() ? absl::OkStatus() : CheckFloat("D", p.d());
}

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

absl::Status CheckGemmLoops(const proto::GemmProblem& problem, const GeneratedGemm& algorithm,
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
  // Columns can only be cut short, so a race at the bound would hide what their gaps cost.
  if (algorithm.transposed() && !problem.column_limits().empty()) {
    return fail("rows that vary cannot become columns");
  }
  if (problem.has_group_ends() && (algorithm.transposed() || algorithm.splits_depth()))
    return fail("groups of rows cannot become columns, or share out K");
  // Transposing has moved any codes to A.
  if (HasCodes(problem) || ByteWidth(problem.a().type()) == 1)
    GS_RETURN_IF_ERROR(CheckCodes(problem, algorithm));
  if (algorithm.splits_depth() && (HasCodes(problem) || algorithm.block_depth() >= problem.k()))
    return fail("K can be split only into several blocks of floats");
  if (HoldsWindows(problem.b()) ||
      (HoldsWindows(problem.a()) && algorithm.a() != GeneratedGemm::PACKED)) {
    return fail("windows must be packed, as A");
  }
  if (algorithm.dot_instructions() && (!MultipliesCodes(problem) || !HasDotInstructions(cpu) ||
                                       (cpu.Has("asimddp") && !problem.has_encoding()))) {
    return fail("this processor has no dot-product instructions for these operands");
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
  if (algorithm.non_temporal() &&
      (algorithm.b() != GeneratedGemm::PREPACKED || algorithm.widens_b() || rows < problem.m())) {
    return fail("only a prepacked B that is read once can bypass the caches");
  }
  if (algorithm.b() == GeneratedGemm::IN_PLACE &&
      (dot ? problem.b().row_stride() : problem.b().column_stride()) != 1) {
    return fail("B can be read in place only if its vectors have a unit stride");
  }
  return absl::OkStatus();
}

}  // namespace gemmsmith
