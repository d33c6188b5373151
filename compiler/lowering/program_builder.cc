#include "compiler/lowering/program_builder.h"

#include <utility>

#include "base/checkpoint.h"
#include "base/fingerprint.h"
#include "base/status_macros.h"

namespace gemmsmith {

void ForEachThunk(proto::Thunk& thunk, absl::FunctionRef<void(proto::Thunk&)> visit) {
  visit(thunk);
  const auto enter = [&](proto::ThunkList* list) {
    for (proto::Thunk& inner : *list->mutable_thunks()) ForEachThunk(inner, visit);
  };
  if (thunk.has_loop()) {
    enter(thunk.mutable_loop()->mutable_condition());
    enter(thunk.mutable_loop()->mutable_body());
  }
  for (int i = 0; i < thunk.choice().branches_size(); ++i)
    enter(thunk.mutable_choice()->mutable_branches(i));
}

ProgramBuilder::ProgramBuilder(const CodegenBackend& backend) : backend_(backend) {
  *program_.mutable_target() = backend.description();
}

absl::StatusOr<int> ProgramBuilder::AddRoutine(const proto::Problem& problem,
                                               const proto::Algorithm& algorithm) {
  proto::Executable::Routine routine;
  *routine.mutable_problem() = problem;
  *routine.mutable_algorithm() = algorithm;
  const auto [entry, is_new] =
      routines_.try_emplace(routine.SerializeAsString(), program_.routines_size());
  if (!is_new) return entry->second;
  GS_RETURN_IF_ERROR(Checkpoint());
  // Its kernels are generated later, and may refer to the problem, so that has to be the program's.
  proto::Executable::Routine& own = *program_.add_routines() = std::move(routine);
  GS_ASSIGN_OR_RETURN(*own.mutable_plan(),
                      backend_.Plan(own.problem(), own.algorithm(), sources_.emplace_back()));
  return entry->second;
}

int ProgramBuilder::AddKernel(const proto::FusionKernel& kernel) {
  const auto [entry, is_new] =
      kernels_.try_emplace(kernel.SerializeAsString(), program_.kernels_size());
  if (is_new) *program_.add_kernels() = kernel;
  return entry->second;
}

int64_t ProgramBuilder::AddConstant(absl::string_view bytes) {
  std::string& constants = *program_.mutable_constants();
  const auto [entry, is_new] =
      constants_.try_emplace(Fingerprint(bytes), AlignBuffer(std::ssize(constants)));
  if (is_new) {
    constants.resize(entry->second);
    constants.append(bytes.data(), bytes.size());
  }
  return entry->second;
}

void ProgramBuilder::AddModule(proto::KernelModule module) {
  const size_t known = symbols_.size();
  symbols_.insert(module.symbols().begin(), module.symbols().end());
  if (symbols_.size() > known) *program_.add_modules() = std::move(module);
}

absl::StatusOr<proto::Executable> ProgramBuilder::Finish() {
  GS_ASSIGN_OR_RETURN(std::vector<proto::KernelModule> modules,
                      backend_.GenerateForProgram(sources_));
  for (proto::KernelModule& module : modules) AddModule(std::move(module));
  GS_ASSIGN_OR_RETURN(*program_.mutable_peak(), backend_.CompilePeakProbe(proto::F32));
  return std::move(program_);
}

}  // namespace gemmsmith
