#include "runtime/cpu/routines/cpu_routines.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "runtime/cpu/eigh/eigh.h"
#include "runtime/cpu/routines/attention.h"
#include "runtime/cpu/routines/eigh_routine.h"
#include "runtime/cpu/routines/gemm.h"
#include "runtime/cpu/routines/gemm_search.h"
#include "runtime/status_macros.h"

namespace gemmsmith {
namespace {

using proto::CpuAlgorithm;
using proto::GeneratedGemm;

// Raise the number when a change to the kernels makes the last release's timings misleading.
constexpr char kKernelsVersion[] = "Gemmsmith kernels 1";

template <typename Problem>
absl::Status CheckShapes(const Problem& problem, std::initializer_list<int64_t> sizes) {
  const auto empty = [](int64_t size) { return size < 1; };
  if (std::ranges::any_of(sizes, empty) || std::ranges::any_of(problem.batch(), empty)) {
    return absl::InvalidArgumentError("a dimension is empty");
  }
  for (const proto::MatrixLayout* layout : LayoutsOf(problem)) {
    if (layout->batch_strides_size() != problem.batch_size()) {
      return absl::InvalidArgumentError("a matrix lacks a stride for some batch dimension");
    }
    if (ByteWidth(layout->type()) == 0) return absl::InvalidArgumentError("a matrix has no type");
  }
  return absl::OkStatus();
}

absl::Status CheckFloat(absl::string_view name, const proto::MatrixLayout& layout) {
  if (IsFloat(layout.type())) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrFormat("%s is %s, but must be floating-point", name,
                                                    ElementTypeName(layout.type())));
}

absl::Status Check(const proto::GemmProblem& p) {
  GS_RETURN_IF_ERROR(CheckShapes(p, {p.m(), p.n(), p.k()}));
  GS_RETURN_IF_ERROR(CheckFloat("A", p.a()));
  GS_RETURN_IF_ERROR(CheckFloat("B", p.b()));
  if (p.has_c()) GS_RETURN_IF_ERROR(CheckFloat("C", p.c()));
  if (p.has_bias()) GS_RETURN_IF_ERROR(CheckFloat("the bias", p.bias()));
  return p.has_epilogue() ? absl::OkStatus() : CheckFloat("D", p.d());
}

absl::Status Check(const proto::AttentionProblem& p) {
  GS_RETURN_IF_ERROR(CheckShapes(p, {p.queries(), p.keys(), p.key_size(), p.value_size()}));
  GS_RETURN_IF_ERROR(CheckFloat("Q", p.q()));
  GS_RETURN_IF_ERROR(CheckFloat("K", p.k()));
  GS_RETURN_IF_ERROR(CheckFloat("V", p.v()));
  if (p.has_key_limit() && p.key_limit().type() != proto::I32) {
    return absl::InvalidArgumentError("key_limit must be i32");
  }
  return CheckFloat("O", p.o());
}

absl::Status Check(const proto::EighProblem& p) {
  if (p.type() == proto::F32 || p.type() == proto::F64) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("eigh takes f32 or f64, not %s", ElementTypeName(p.type())));
}

absl::Status Check(const proto::Problem& problem) {
  if (problem.has_gemm()) return Check(problem.gemm());
  if (problem.has_attention()) return Check(problem.attention());
  if (problem.has_eigh()) return Check(problem.eigh());
  return absl::InvalidArgumentError("the problem is no gemm, attention or eigh");
}

absl::StatusOr<std::unique_ptr<CpuRoutine>> Create(const proto::Problem& problem,
                                                   const proto::Algorithm& algorithm,
                                                   const CpuInfo& cpu) {
  GS_RETURN_IF_ERROR(Check(problem));
  if (!algorithm.has_cpu()) return absl::InvalidArgumentError("the algorithm is not for the CPU");
  const CpuAlgorithm& choice = algorithm.cpu();
  if (problem.has_gemm() && choice.has_generated()) {
    return CreateGeneratedGemm(problem.gemm(), choice.generated(), cpu);
  }
  if (problem.has_gemm() && choice.has_onednn()) {
    return CreateOneDnnGemm(problem.gemm(), choice.onednn(), cpu);
  }
  if (problem.has_attention() && choice.has_blocked_attention()) {
    return CreateBlockedAttention(problem.attention(), choice.blocked_attention(), cpu);
  }
  if (problem.has_attention() && choice.has_row_attention()) {
    return CreateRowAttention(problem.attention(), choice.row_attention(), cpu);
  }
  if (problem.has_eigh() && choice.has_eigh())
    return CreateEigh(problem.eigh(), choice.eigh(), cpu);
  return absl::InvalidArgumentError("the algorithm is unknown, or is for another kind of op");
}

std::vector<CpuAlgorithm> Search(const proto::Problem& problem, const CpuInfo& cpu, int threads,
                                 bool exhaustive) {
  if (problem.has_gemm()) return GemmCandidates(problem.gemm(), cpu, threads, exhaustive);
  if (problem.has_eigh()) return EighCandidates(problem.eigh(), threads);
  return AttentionCandidates(problem.attention(), cpu, threads, exhaustive);
}

std::string TileOf(const GeneratedGemm& gemm) {
  return absl::StrCat(gemm.form() == GeneratedGemm::DOT_PRODUCT ? "dot " : "", gemm.tile_rows(),
                      "x", gemm.tile_columns(), gemm.transposed() ? " transposed" : "");
}

std::string PackingOf(const GeneratedGemm& gemm) {
  return absl::StrCat(
      gemm.a() == GeneratedGemm::PACKED ? " packed A" : "",
      gemm.b() == GeneratedGemm::PACKED ? " packed B" : "",
      gemm.b() == GeneratedGemm::PREPACKED ? " prepacked B" : "",
      gemm.panel_columns() > 0 ? absl::StrCat(" in panels of ", gemm.panel_columns()) : "",
      gemm.widens_b() ? " widened" : "");
}

std::string OnThreads(const std::string& summary, int threads) {
  return absl::StrCat(summary, ", ", threads, threads == 1 ? " thread" : " threads");
}

}  // namespace

CpuRoutines::CpuRoutines(int threads, CpuInfo cpu)
    : threads_(std::max(threads, 1)), cpu_(std::move(cpu)) {}

const proto::TargetDescription& CpuRoutines::description() const {
  std::call_once(described_, [&] {
    description_.set_kind("cpu");
    description_.set_model(cpu_.model);
    description_.set_architecture(cpu_.architecture);
    description_.set_parallelism(threads_);
    description_.add_libraries(kKernelsVersion);
    for (const std::string& library : {OneDnnDescription(), LapackDescription()}) {
      if (!library.empty()) description_.add_libraries(library);
    }
  });
  return description_;
}

absl::Status CpuRoutines::Accepts(const proto::Problem& problem) const { return Check(problem); }

proto::Algorithm CpuRoutines::DefaultAlgorithm(const proto::Problem& problem) const {
  proto::Algorithm algorithm;
  if (!Check(problem).ok()) return algorithm;
  const std::vector<CpuAlgorithm> candidates = Search(problem, cpu_, threads_, false);
  if (!candidates.empty()) *algorithm.mutable_cpu() = candidates.front();
  return algorithm;
}

absl::StatusOr<MemoryPlan> CpuRoutines::Plan(const proto::Problem& problem,
                                             const proto::Algorithm& algorithm) const {
  GS_ASSIGN_OR_RETURN(const auto routine, Create(problem, algorithm, cpu_));
  return routine->memory();
}

std::string CpuRoutines::Summarize(const proto::Algorithm& algorithm) const {
  const CpuAlgorithm& choice = algorithm.cpu();
  if (const auto& x = choice.generated(); choice.has_generated()) {
    return OnThreads(
        absl::StrFormat("generated %s mc=%d nc=%d kc=%d %s%s", TileOf(x), x.block_rows(),
                        x.block_columns(), x.block_depth(),
                        x.walk() == GeneratedGemm::DOWN ? "down" : "across", PackingOf(x)),
        x.threads());
  }
  if (const auto& x = choice.onednn(); choice.has_onednn()) {
    return OnThreads(absl::StrFormat("oneDNN mc=%d nc=%d", x.block_rows(), x.block_columns()),
                     x.threads());
  }
  if (const auto& x = choice.blocked_attention(); choice.has_blocked_attention()) {
    return OnThreads(absl::StrFormat("blocked %dx%d queries=%d keys=%d%s", x.tile_rows(),
                                     x.tile_queries(), x.block_queries(), x.block_keys(),
                                     x.pack_keys_and_values() ? " packed K and V" : ""),
                     x.threads());
  }
  if (const auto& x = choice.row_attention(); choice.has_row_attention()) {
    return OnThreads(absl::StrFormat("whole rows queries=%d, scores %s%s, values %s%s",
                                     x.block_queries(), TileOf(x.scores()), PackingOf(x.scores()),
                                     TileOf(x.values()), PackingOf(x.values())),
                     x.threads());
  }
  if (choice.has_eigh()) return OnThreads(choice.eigh().method(), choice.eigh().threads());
  return "an unknown algorithm";
}

absl::StatusOr<std::vector<proto::Algorithm>> CpuRoutines::Candidates(const proto::Problem& problem,
                                                                      bool exhaustive) const {
  GS_RETURN_IF_ERROR(Check(problem));
  std::vector<proto::Algorithm> candidates;
  absl::flat_hash_set<std::string> seen;
  for (CpuAlgorithm& choice : Search(problem, cpu_, threads_, exhaustive)) {
    proto::Algorithm algorithm;
    *algorithm.mutable_cpu() = std::move(choice);
    if (seen.insert(algorithm.SerializeAsString()).second && Plan(problem, algorithm).ok()) {
      candidates.push_back(std::move(algorithm));
    }
  }
  return candidates;
}

absl::StatusOr<std::vector<proto::CpuKernelSpec>> CpuRoutines::RequiredKernels(
    const proto::Problem& problem, const proto::Algorithm& algorithm) const {
  GS_ASSIGN_OR_RETURN(const auto routine, Create(problem, algorithm, cpu_));
  return routine->kernels().specs();
}

absl::StatusOr<std::unique_ptr<Routine>> CpuRoutines::Prepare(const proto::Problem& problem,
                                                              const proto::Algorithm& algorithm,
                                                              KernelSource& kernels) const {
  GS_ASSIGN_OR_RETURN(std::unique_ptr<CpuRoutine> routine, Create(problem, algorithm, cpu_));
  GS_RETURN_IF_ERROR(routine->kernels().Resolve(kernels));
  return routine;
}

}  // namespace gemmsmith
