#include "compiler/pipeline/pipeline.h"

#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/checkpoint.h"
#include "passes/attention/attention.h"
#include "passes/autotune/backend_config.h"
#include "passes/autotune/gemm_algorithm_picker.h"
#include "passes/batch_small_ops.h"
#include "passes/encodings/encode_weights.h"
#include "passes/encodings/integer_gemms.h"
#include "passes/fuse_baddbmm.h"
#include "passes/fuse_epilogues.h"
#include "passes/fusion/fuse_loops.h"
#include "passes/fusion/join_fusions.h"
#include "passes/group_gemms.h"
#include "passes/layout/contiguous.h"
#include "passes/legalize/legalize.h"
#include "passes/loops/fuse_small_loops.h"
#include "passes/loops/unroll_layers.h"
#include "passes/normalise/normalise.h"
#include "passes/padding/skip_padding.h"
#include "passes/pick_rows.h"
#include "passes/projections/fold_kv_projections.h"
#include "passes/share_beams.h"

namespace gemmsmith {
namespace {

using mlir::func::FuncOp;

// One pass may be several steps, at different places.
struct Step {
  llvm::StringLiteral name;
  bool optional = false;
  std::unique_ptr<mlir::Pass> pass;
};

std::vector<Step> Steps(const PassEnvironment& environment, std::unique_ptr<mlir::Pass> picker) {
  std::vector<Step> steps;
  const auto add = [&](llvm::StringLiteral name, bool optional,
                       void (*run)(FuncOp, const PassEnvironment&)) {
    steps.push_back({name, optional, CreateFunctionPass(name, [=](FuncOp function) {
                       if (!Checkpoint().ok()) return mlir::failure();
                       run(function, environment);
                       return mlir::success();
                     })});
  };
  constexpr bool kOptional = true;
  constexpr bool kRequired = false;

  steps.push_back({"legalize", kRequired, CreateLegalizePass()});
  add("drop-contiguous", kOptional,
      [](FuncOp function, const PassEnvironment&) { StripContiguous(function); });
  add("normalise", kRequired, [](FuncOp function, const PassEnvironment& settings) {
    FormGemms(function, settings.tf32);
    Normalise(function);
  });
  add(kFindRaggedDots, kOptional, FindRaggedDots);
  add(kUnrollLayers, kOptional, UnrollLayers);
  add("share-beams", kOptional, ShareBeams);
  // Before an addend that changes on each trip can tie a projection to its loop.
  add(kFoldKvProjections, kOptional, HoistProjections);
  add("fuse-baddbmm", kOptional, FuseBaddbmm);
  add(kFoldKvProjections, kOptional, [](FuncOp function, const PassEnvironment& settings) {
    AbsorbProjections(function, settings);
    MergeProjections(function, settings);
  });
  add("find-attention", kRequired, FindAttention);
  add("fuse-attention", kOptional, FuseAttention);
  add("pick-rows", kOptional, PickRows);
  add("batch-small-ops", kOptional, BatchSmallOps);
  add("fit-attention", kRequired, FitAttentionToDevice);
  // The GEMMs that attention has been taken apart into may have addends of their own.
  if (environment.target != nullptr && !environment.target->capabilities().fused_attention) {
    add("fuse-baddbmm", kOptional, FuseBaddbmm);
  }
  add(kFuseSmallLoops, kOptional, ExpandGemmsOfSmallLoops);
  add("form-grouped-gemms", kRequired, FormGroupedGemms);
  add(kEncodeWeights, /*optional=*/environment.quantize.bits == 0, EncodeWeights);
  add(kFormIntegerGemms, kOptional, FormIntegerGemms);
  add("skip-padding", kOptional, FindTrueRows);
  add("fuse-epilogues", kOptional, FuseEpilogues);
  steps.push_back({"insert-contiguous", kRequired,
                   CreateFunctionPass("insert-contiguous", [=](FuncOp function) {
                     return InsertContiguous(function, environment);
                   })});
  add("drop-contiguous", kOptional, DropContiguous);
  add("fuse-epilogues", kOptional, FuseGates);
  steps.push_back({"fuse-loops", kRequired, CreateFuseLoopsPass(environment)});
  add("skip-padding", kOptional, SkipPadding);
  add(kFuseSmallLoops, kOptional, FuseSmallLoops);
  add("join-fusions", kOptional, JoinFusions);
  steps.push_back({kPickerName, kOptional, std::move(picker)});
  return steps;
}

bool IsEnabled(const Step& step, const PipelineOptions& options) {
  if (!step.optional) return true;
  return !llvm::is_contained(options.disabled_passes, step.name) &&
         (options.passes.empty() || llvm::is_contained(options.passes, step.name));
}

}  // namespace

std::vector<std::string> PassNames(bool only_optional) {
  std::vector<std::string> names;
  for (const Step& step : Steps({}, nullptr)) {
    std::erase(names, step.name.str());
    if (step.optional || !only_optional) names.push_back(step.name.str());
  }
  return names;
}

absl::Status CheckPassNames(const PipelineOptions& options) {
  const std::vector<std::string> all = PassNames(/*only_optional=*/false);
  const std::vector<std::string> optional = PassNames(/*only_optional=*/true);
  for (const std::string& name :
       llvm::concat<const std::string>(options.passes, options.disabled_passes)) {
    if (!llvm::is_contained(all, name)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "there is no pass \"%s\"; the passes are %s", name, absl::StrJoin(all, ", ")));
    }
  }
  for (const std::string& name : options.disabled_passes) {
    if (!llvm::is_contained(optional, name)) {
      return absl::InvalidArgumentError(
          absl::StrFormat("a model cannot run without %s; the passes that can be disabled are %s",
                          name, absl::StrJoin(optional, ", ")));
    }
  }
  return absl::OkStatus();
}

mlir::LogicalResult RunPipeline(mlir::ModuleOp module, const PipelineOptions& options,
                                std::unique_ptr<mlir::Pass> picker) {
  std::vector<Step> steps = Steps(options.environment, std::move(picker));
  size_t count = steps.size();
  if (options.stop_early && !options.passes.empty()) {
    while (count > 0 && !llvm::is_contained(options.passes, steps[count - 1].name)) --count;
  }
  mlir::PassManager manager(module.getContext());
  for (Step& step : llvm::MutableArrayRef(steps).take_front(count)) {
    if (step.name == kPickerName || (IsEnabled(step, options) && !IsAnnotated(module))) {
      manager.addPass(std::move(step.pass));
    }
  }
  if (options.configure) options.configure(manager);
  return manager.run(module);
}

}  // namespace gemmsmith
