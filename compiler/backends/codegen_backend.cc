#include "compiler/backends/codegen_backend.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/checkpoint.h"
#include "base/status_macros.h"
#include "compiler/codegen/code.h"
#include "compiler/codegen/llvm_module.h"

namespace gemmsmith {
namespace {

// Estimates are good to about this ratio, so a family that trails by more races only its first.
constexpr double kEstimateMargin = 1.3;

// From this size on, a second packed form of a weight costs more than another layout could gain.
constexpr int64_t kLargeWeightBytes = 256 << 10;

bool PacksAlike(const proto::RoutinePlan& a, const proto::RoutinePlan& b) {
  return std::ranges::equal(a.packed(), b.packed(), [](const auto& x, const auto& y) {
    return x.index() == y.index() && x.layout() == y.layout();
  });
}

}  // namespace

std::vector<proto::Algorithm> CodegenBackend::Rank(const proto::Problem& problem,
                                                   bool exhaustive) const {
  std::vector<Configurations> lists;
  for (const auto& family : families_) {
    if (lists.emplace_back(family->List(problem, exhaustive)).algorithms.empty()) lists.pop_back();
  }
  std::ranges::stable_sort(
      lists, {}, [](const Configurations& list) { return list.cycles.value_or(HUGE_VAL); });
  std::vector<proto::Algorithm> ranked;
  for (const Configurations& list : lists) ranked.push_back(list.algorithms.front());
  for (const Configurations& list : lists) {
    if (!exhaustive && list.cycles && *list.cycles > kEstimateMargin * *lists.front().cycles)
      continue;
    ranked.insert(ranked.end(), list.algorithms.begin() + 1, list.algorithms.end());
  }
  return ranked;
}

absl::StatusOr<std::vector<proto::Algorithm>> CodegenBackend::Candidates(
    const proto::Problem& problem, bool exhaustive) const {
  GS_RETURN_IF_ERROR(Accepts(problem));
  std::vector<proto::Algorithm> candidates;
  absl::flat_hash_set<std::string> seen;
  // The default fixes how a large weight is packed, so that the noise of a race cannot keep two
  // compiles from sharing it.
  std::optional<proto::RoutinePlan> fixed;
  for (proto::Algorithm& algorithm : Rank(problem, exhaustive)) {
    if (!seen.insert(algorithm.SerializeAsString()).second) continue;
    const absl::StatusOr<proto::RoutinePlan> plan = Plan(problem, algorithm);
    if (!plan.ok() || (fixed && !PacksAlike(*plan, *fixed))) continue;
    if (candidates.empty() && !exhaustive && !plan->packed().empty() &&
        plan->packed(0).bytes() >= kLargeWeightBytes) {
      fixed = *plan;
    }
    candidates.push_back(std::move(algorithm));
  }
  return candidates;
}

std::vector<proto::Algorithm> CodegenBackend::Neighbours(const proto::Problem& problem,
                                                         const proto::Algorithm& leader) const {
  const AlgorithmFamily* family = FamilyOf(leader);
  return family == nullptr ? std::vector<proto::Algorithm>() : family->Neighbours(problem, leader);
}

proto::Algorithm CodegenBackend::DefaultAlgorithm(const proto::Problem& problem) const {
  if (!Accepts(problem).ok()) return {};
  for (const proto::Algorithm& algorithm : Rank(problem, /*exhaustive=*/false)) {
    if (Plan(problem, algorithm).ok()) return algorithm;
  }
  return {};
}

const AlgorithmFamily* CodegenBackend::FamilyOf(const proto::Algorithm& algorithm) const {
  const auto found =
      std::ranges::find_if(families_, [&](const auto& family) { return family->Owns(algorithm); });
  return found == families_.end() ? nullptr : found->get();
}

void CodegenBackend::AddFamily(std::unique_ptr<AlgorithmFamily> family) {
  for (const std::string& version : family->Versions()) {
    if (!llvm::is_contained(description_.libraries(), version)) description_.add_libraries(version);
  }
  families_.push_back(std::move(family));
}

std::vector<std::string> CodegenBackend::VersionsOf(const proto::Algorithm& algorithm) const {
  const AlgorithmFamily* family = FamilyOf(algorithm);
  return family == nullptr || family->Versions().empty() ? Backend::VersionsOf(algorithm)
                                                         : family->Versions();
}

std::string CodegenBackend::Summarize(const proto::Algorithm& algorithm) const {
  const AlgorithmFamily* family = FamilyOf(algorithm);
  return family == nullptr ? "an unknown algorithm" : family->Summarize(algorithm);
}

absl::StatusOr<proto::RoutinePlan> CodegenBackend::Plan(const proto::Problem& problem,
                                                        const proto::Algorithm& algorithm,
                                                        KernelSources& kernels) const {
  GS_RETURN_IF_ERROR(Accepts(problem));
  if (const AlgorithmFamily* family = FamilyOf(algorithm))
    return family->Plan(problem, algorithm, kernels);
  if (algorithm.has_named()) {
    return absl::InvalidArgumentError("no family is named '" + algorithm.named().family() + "'");
  }
  return absl::InvalidArgumentError("the algorithm is unknown, or is not for a " +
                                    description_.kind() + " device");
}

absl::StatusOr<proto::RoutinePlan> CodegenBackend::Plan(const proto::Problem& problem,
                                                        const proto::Algorithm& algorithm) const {
  KernelSources unused;
  return Plan(problem, algorithm, unused);
}

absl::StatusOr<CompiledRoutine> CodegenBackend::Compile(const proto::Problem& problem,
                                                        const proto::Algorithm& algorithm) const {
  CompiledRoutine routine;
  KernelSources kernels;
  GS_ASSIGN_OR_RETURN(routine.plan, Plan(problem, algorithm, kernels));
  GS_ASSIGN_OR_RETURN(routine.modules, Generate(kernels));
  return routine;
}

absl::StatusOr<bool> CodegenBackend::AddModule(const KernelSources& kernels,
                                               absl::flat_hash_set<std::string>& wanted) const {
  if (context_ == nullptr) {
    context_ = std::make_shared<mlir::MLIRContext>(mlir::MLIRContext::Threading::DISABLED);
    LoadCodeDialects(*context_);
  }
  const mlir::OwningOpRef source = mlir::ModuleOp::create(mlir::UnknownLoc::get(context_.get()));
  if (capabilities().lacks_f64) Code::AvoidF64(*source);
  proto::KernelModule fresh;
  for (const auto& [symbol, emit] : kernels) {
    if (wanted.erase(symbol) == 0) continue;
    GS_RETURN_IF_ERROR(emit(*source));
    fresh.add_symbols(symbol);
  }
  if (fresh.symbols().empty()) return false;
  GS_RETURN_IF_ERROR(CompileModule(*source, fresh));
  modules_.push_back(std::move(fresh));
  return true;
}

absl::StatusOr<std::vector<proto::KernelModule>> CodegenBackend::GenerateForProgram(
    std::span<const KernelSources> routines) const {
  absl::flat_hash_set<std::string> missing;
  for (const KernelSources& kernels : routines) {
    for (const KernelSource& kernel : kernels) missing.insert(kernel.symbol);
  }
  std::vector<proto::KernelModule> modules;
  std::unique_lock lock(mutex_);
  for (const proto::KernelModule& module : modules_) {
    if (!llvm::all_of(module.symbols(), [&](const auto& x) { return missing.contains(x); }))
      continue;
    for (const std::string& symbol : module.symbols()) missing.erase(symbol);
    modules.push_back(module);
  }
  lock.unlock();
  for (const KernelSources& kernels : routines) {
    GS_RETURN_IF_ERROR(Checkpoint());
    const std::scoped_lock generating(mutex_);
    GS_ASSIGN_OR_RETURN(const bool added, AddModule(kernels, missing));
    if (added) modules.push_back(modules_.back());
  }
  return modules;
}

absl::StatusOr<std::vector<proto::KernelModule>> CodegenBackend::Generate(
    const KernelSources& kernels) const {
  const std::scoped_lock lock(mutex_);
  absl::flat_hash_set<std::string> unknown;
  for (const KernelSource& kernel : kernels) {
    if (!module_of_symbol_.contains(kernel.symbol)) unknown.insert(kernel.symbol);
  }
  GS_ASSIGN_OR_RETURN(const bool added, AddModule(kernels, unknown));
  if (added) {
    for (const std::string& symbol : modules_.back().symbols())
      module_of_symbol_[symbol] = modules_.size() - 1;
  }
  std::set<size_t> needed;
  for (const KernelSource& kernel : kernels) needed.insert(module_of_symbol_[kernel.symbol]);
  std::vector<proto::KernelModule> modules;
  for (const size_t number : needed) modules.push_back(modules_[number]);
  return modules;
}

}  // namespace gemmsmith
