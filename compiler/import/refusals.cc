#include "compiler/import/refusals.h"

#include <algorithm>
#include <optional>

#include "compiler/import/bytecode/properties.h"
#include "compiler/import/dynamic_ops.h"
#include "compiler/import/limits.h"
#include "compiler/import/respell.h"
#include "ir/stablehlo/ops.h"
#include "ir/types.h"
#include "llvm/ADT/StringSwitch.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace gemmsmith {
namespace {

using llvm::StringRef;
using mlir::failure;
using mlir::LogicalResult;
using mlir::Operation;
using mlir::success;
using mlir::func::FuncOp;

constexpr const char* kSymbolicShapes =
    "ranks must be known, and sizes must follow from those of the arguments. Export the model with "
    "fixed sizes, or with jax.export.symbolic_shape";
constexpr const char* kRealNumbers =
    "complex numbers are not supported. Keep real and imaginary parts in separate tensors";
constexpr const char* kUniformTypes =
    "only uniform quantised types are read, in StableHLO's ops that have no regions. Dequantise "
    "with stablehlo.uniform_dequantize first";
constexpr const char* kOneDevice =
    "a model runs on one device. Export it without pmap, shard_map or collectives";
constexpr const char* kNoEffects =
    "a model cannot talk to its host. Remove callbacks and debug prints, and export it again";
constexpr const char* kOutside = "compute it outside the model, and pass the result as an argument";

const char* RemedyForOp(StringRef name) {
  const auto [dialect, op] = name.split('.');
  if (dialect == "vhlo") return "this is a portable artifact in text. Give its binary form";
  if (dialect == "shape") return kSymbolicShapes;
  if (dialect == "sdy") return kOneDevice;
  if (dialect == "quant") return kUniformTypes;
  if (dialect != "stablehlo" && dialect != "chlo") {
    return "only StableHLO and CHLO are read. Save jax.jit(f).lower(*args).as_text(); for a "
           "PyTorch module, use gemmsmith.export";
  }
  return llvm::StringSwitch<const char*>(op)
      .Cases(
          {"all_gather", "all_reduce", "all_to_all", "collective_broadcast", "collective_permute",
           "cross-replica-sum", "partition_id", "reduce_scatter", "replica_id"},
          kOneDevice)
      .Cases({"after_all", "create_token", "infeed", "outfeed", "recv", "send"}, kNoEffects)
      .Cases({"complex", "fft"}, kRealNumbers)
      .Case("set_dimension_size", kSymbolicShapes)
      .StartsWith("uniform_", kUniformTypes)
      .Cases({"rng", "rng_bit_generator"},
             "use JAX's default threefry generator, or pass random numbers as an argument")
      .Cases({"select_and_scatter", "batch_norm_grad"},
             "it computes a gradient. Export the forward pass alone")
      .Cases({"bessel_i1e", "next_after"}, kOutside)
      .Default("check its spelling against the ops in docs/input.md");
}

LogicalResult CheckType(mlir::Location location, mlir::Type type, int max_rank) {
  if (auto tuple = mlir::dyn_cast<mlir::TupleType>(type)) {
    return success(llvm::all_of(
        tuple, [&](mlir::Type part) { return succeeded(CheckType(location, part, max_rank)); }));
  }
  const auto refuse = [&] { return mlir::emitError(location) << "cannot use " << type << ": "; };
  auto tensor = mlir::dyn_cast<mlir::TensorType>(type);
  const mlir::Type element = tensor ? tensor.getElementType() : type;
  auto opaque = mlir::dyn_cast<mlir::OpaqueType>(element);
  if (element.getDialect().getNamespace() == "quant") return refuse() << kUniformTypes;
  if (opaque && opaque.getTypeData() == "token") return refuse() << kNoEffects;
  if (!tensor) return refuse() << "every value must be a tensor, or a tuple of tensors";
  if (!tensor.hasRank()) return refuse() << kSymbolicShapes;
  if (mlir::isa<mlir::ComplexType>(element)) return refuse() << kRealNumbers;
  if (element.isInteger(4)) {
    return refuse()
           << "an op on it depends on the width of its elements. Convert them to 8 bits first";
  }
  if (ToElementType(element) == proto::ELEMENT_TYPE_UNSPECIFIED) {
    return refuse()
           << "elements must be i1, integers of 4, 8, 16, 32 or 64 bits, f16, bf16, f32 or f64. "
              "Convert to one of those before exporting";
  }
  if (tensor.getRank() > max_rank) {
    return refuse() << "its rank is past the limit of " << max_rank << ". Merge some dimensions";
  }
  if (mlir::cast<mlir::RankedTensorType>(tensor).getEncoding()) {
    return refuse() << "tensors must be dense, with no encoding";
  }
  llvm::SmallVector<int64_t> least(tensor.getShape());
  std::ranges::replace(least, mlir::ShapedType::kDynamic, 1);
  if (stablehlo::IsSupportedTensor(tensor.clone(least))) return success();
  return refuse() << "it is past the limit of " << stablehlo::kMaxElements
                  << " elements. Check the model's shapes";
}

LogicalResult CheckPlace(Operation* op) {
  const StringRef name = op->getName().getStringRef();
  const bool known = op->isRegistered()
                         ? op->getName().getDialectNamespace() != "builtin" &&
                               !name.starts_with("quant.") && name != "func.constant" &&
                               name != "func.call_indirect"
                         : CanRespell(name) || IsDynamicOp(op);
  if (mlir::isa<mlir::ModuleOp>(op)) {
    return op->emitError("a file must hold one module, with none inside it. Save each on its own");
  }
  if (!known) return op->emitError(RefuseOp(name));
  if (op->hasAttr(bytecode::kUnreadProperties)) {
    return op->emitOpError(
        "has properties that cannot be read from bytecode. Give the model as text");
  }
  if (mlir::isa<FuncOp>(op) != mlir::isa<mlir::ModuleOp>(op->getParentOp())) {
    return op->emitOpError("is misplaced: a module holds functions, and functions hold other ops");
  }
  // Generic syntax can name a value of a function that has since been erased as unreachable.
  if (llvm::is_contained(op->getOperands(), mlir::Value())) {
    return op->emitOpError("uses a value of another function");
  }
  if (op->getNumSuccessors() != 0 || llvm::any_of(op->getRegions(), [](mlir::Region& region) {
        return !region.empty() && !region.hasOneBlock();
      })) {
    return op->emitOpError("has several blocks. Use stablehlo.while and stablehlo.case to branch");
  }
  return success();
}

// What a function or an op amounts to once its calls are inlined.
struct Extent {
  int64_t ops = 0;
  int depth = 0;
};

class CallChecker {
 public:
  explicit CallChecker(mlir::ModuleOp module) : symbols_(module) {}

  // `depth` counts the regions and calls around `op`.
  std::optional<Extent> Measure(Operation* op, int depth) {
    if (failed(CheckNesting(op, depth))) return std::nullopt;
    if (auto call = mlir::dyn_cast<mlir::func::CallOp>(op)) return MeasureCall(call, depth);
    Extent total = {.ops = 1};
    for (mlir::Region& region : op->getRegions()) {
      for (Operation& inner : region.getOps()) {
        const std::optional<Extent> part = Measure(&inner, depth + 1);
        if (!part) return std::nullopt;
        total = {.ops = total.ops + part->ops, .depth = std::max(total.depth, part->depth + 1)};
        if (failed(CheckOpCount(&inner, total.ops))) return std::nullopt;
      }
    }
    return total;
  }

  bool HasSeen(Operation* function) const { return functions_.contains(function); }

 private:
  std::optional<Extent> MeasureCall(mlir::func::CallOp call, int depth) {
    auto callee = symbols_.lookup<FuncOp>(call.getCallee());
    if (callee.isExternal()) {
      call.emitError() << "@" << call.getCallee() << " has no body. Export the whole model";
      return std::nullopt;
    }
    if (functions_.try_emplace(callee).second) {
      const std::optional<Extent> extent = Measure(callee, depth);
      if (!extent) return std::nullopt;
      functions_[callee] = extent;
    }
    const std::optional<Extent> extent = functions_[callee];
    if (!extent) {
      call.emitError() << "@" << call.getCallee()
                       << " calls itself, and recursion is not supported. Use stablehlo.while";
    }
    return extent && succeeded(CheckNesting(call, depth + extent->depth)) ? extent : std::nullopt;
  }

  mlir::SymbolTable symbols_;
  llvm::DenseMap<Operation*, std::optional<Extent>> functions_;  // Empty while being measured.
};

}  // namespace

std::string RefuseOp(StringRef name) {
  return ("unknown or unsupported op '" + name + "': " + RemedyForOp(name)).str();
}

std::string RefuseCustomCall(StringRef target) {
  const char* remedy = kOutside;
  if (target.contains("callback")) remedy = kNoEffects;
  if (target.starts_with("SPMD") || target.starts_with("xla.sdy.")) remedy = kOneDevice;
  if (target.starts_with("stablehlo.dynamic_")) remedy = "export this op with fixed sizes";
  if (target.starts_with("__cudnn") || target.contains("triton") || target.contains("mosaic") ||
      target == "tpu_custom_call") {
    remedy = "it is a hand-written kernel. Export the plain version, as with implementation='xla'";
  }
  return ("unsupported custom call @" + target + ": " + remedy).str();
}

LogicalResult CheckNesting(Operation* op, int depth) {
  if (depth <= kMaxNesting) return success();
  return op->emitError() << "calls and regions are nested deeper than the limit of " << kMaxNesting
                         << "; flatten the model's control flow";
}

LogicalResult CheckOpCount(Operation* op, int64_t count) {
  if (count <= kMaxOps) return success();
  return op->emitError() << "with calls inlined, the model has more than the limit of " << kMaxOps
                         << " ops; roll repeated steps into a loop, as jax.lax.scan does";
}

LogicalResult CheckSupported(mlir::ModuleOp module) {
  const int max_rank = module->hasAttr("gemmsmith.version") ? kMaxAnnotatedRank : kMaxRank;
  llvm::DenseSet<mlir::Type> checked;
  const auto refused = [&](mlir::Value value) {
    return checked.insert(value.getType()).second &&
           failed(CheckType(value.getLoc(), value.getType(), max_rank));
  };
  const mlir::WalkResult walk =
      module.getBody()->walk<mlir::WalkOrder::PreOrder>([&](Operation* op) {
        bool bad = failed(CheckPlace(op)) || llvm::any_of(op->getResults(), refused);
        for (mlir::Region& region : op->getRegions()) {
          bad = bad || llvm::any_of(region.getArguments(), refused);
        }
        return bad ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
      });
  return failure(walk.wasInterrupted());
}

LogicalResult CheckCalls(mlir::ModuleOp module) {
  CallChecker checker(module);
  for (FuncOp function : module.getOps<FuncOp>()) {
    if (!checker.HasSeen(function) && !checker.Measure(function, 0)) return failure();
  }
  return success();
}

}  // namespace gemmsmith
