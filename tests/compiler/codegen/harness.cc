#include "tests/compiler/codegen/harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <random>

#include "compiler/backends/cpu/schedules/cpu_kernel_generator.h"
#include "compiler/import/import.h"
#include "gtest/gtest.h"
#include "ir/evaluator/evaluator.h"
#include "ir/types.h"
#include "ir/views.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "passes/fusion/fuse_loops.h"
#include "runtime/cpu/loaded_object.h"

namespace gemmsmith {
namespace {

using Exports = absl::flat_hash_map<std::string, void*>;
using Kernels = llvm::DenseMap<mlir::Operation*, proto::FusionKernel>;

void SetEdge(const Tensor& tensor, int64_t index, int64_t edge) {
  const ElementType type = tensor.spec().type;
  constexpr double kReal[kEdgeCount] = {0,    -0.0, 1,        -1,        0.5,   -0.5, 1.5,
                                        2.5,  -3,   2,        0.37,      255.5, 3e4,  -4e9,
                                        1e-7, 1e19, INFINITY, -INFINITY, NAN};
  if (IsFloat(type)) return tensor.Set(index, kReal[edge]);
  const int64_t bits = 8 * ByteWidth(type);
  const uint64_t top = uint64_t{1} << (bits - 1);
  const int64_t whole[kEdgeCount] = {0,
                                     1,
                                     -1,
                                     2,
                                     -2,
                                     3,
                                     5,
                                     -7,
                                     10,
                                     100,
                                     -100,
                                     bits - 1,
                                     bits,
                                     bits + 1,
                                     static_cast<int64_t>(top),
                                     static_cast<int64_t>(top - 1),
                                     static_cast<int64_t>(top + 1),
                                     0x123456789ABCDEF,
                                     0x1010001};
  const int64_t value = type == proto::I1 ? whole[edge] & 1 : whole[edge];
  std::memcpy(static_cast<char*>(tensor.data()) + index * bits / 8, &value, bits / 8);
}

std::vector<Tensor> MakeArguments(mlir::func::FuncOp function, Inputs inputs) {
  std::mt19937 random(3);
  std::vector<Tensor> arguments;
  for (mlir::BlockArgument argument : function.getArguments()) {
    const Tensor tensor = AllocateGuarded(ToTensorSpec(TypeOf(argument)));
    const ElementType type = tensor.spec().type;
    for (int64_t i = 0; i < CountOf(argument); ++i) {
      const auto drawn = static_cast<int>(random() % 1000);
      if (inputs == Inputs::kEdges) {
        SetEdge(tensor, i,
                (arguments.empty()       ? i
                 : arguments.size() == 1 ? i / kEdgeCount
                                         : drawn) %
                    kEdgeCount);
      } else {
        tensor.Set(i, IsFloat(type)       ? (drawn % 33 - 16) / 8.0
                      : type == proto::I1 ? drawn % 2
                                          : drawn % 14 - 2);
      }
    }
    arguments.push_back(tensor);
  }
  return arguments;
}

Tensor GuardedCopy(const Tensor& source, const TensorSpec& spec) {
  Tensor copy = AllocateGuarded(spec);
  std::memcpy(copy.data(), source.data(), spec.bytes());
  return copy;
}

std::vector<Tensor> RunKernel(FusionOp fusion, const proto::FusionKernel& kernel,
                              const Exports& code, std::vector<Tensor> tensors) {
  for (Tensor& operand : tensors) operand = GuardedCopy(operand, operand.spec());
  for (mlir::OpResult result : fusion.getResults()) {
    const TensorSpec spec = ToTensorSpec(TypeOf(result));
    const int64_t start =
        fusion.getInPlace() ? (*fusion.getInPlace())[result.getResultNumber()] : -1;
    tensors.push_back(start < 0 ? AllocateGuarded(spec) : tensors[start]);
  }
  tensors.push_back(AllocateGuarded({proto::U8, {kernel.scratch_bytes()}}));
  std::vector<void*> buffers;
  for (const Tensor& tensor : tensors) buffers.push_back(tensor.data());
  for (const proto::KernelLaunch& launch : kernel.launches()) {
    const auto run = reinterpret_cast<void (*)(void**, int64_t, int64_t)>(code.at(launch.symbol()));
    for (int64_t task = launch.tasks(); task > 0; --task) run(buffers.data(), task - 1, task);
  }
  return {tensors.begin() + fusion.getNumOperands(), tensors.end() - 1};
}

std::vector<Tensor> RunFused(mlir::func::FuncOp function, const Kernels& kernels,
                             const Exports& code, const std::vector<Tensor>& arguments) {
  llvm::DenseMap<mlir::Value, Tensor> values;
  for (auto [argument, tensor] : llvm::zip(function.getArguments(), arguments))
    values[argument] = tensor;
  std::vector<Tensor> operands;
  for (mlir::Operation& op : function.front()) {
    operands.clear();
    for (mlir::Value operand : op.getOperands()) operands.push_back(values[operand]);
    if (op.getNumResults() == 0) break;
    auto fusion = mlir::dyn_cast<FusionOp>(op);
    EXPECT_TRUE(fusion || IsViewOp(&op) || op.hasTrait<mlir::OpTrait::ConstantLike>());
    const std::vector<Tensor> results = fusion ? RunKernel(fusion, kernels.at(&op), code, operands)
                                               : EvaluateOp(&op, operands).value();
    for (auto [result, tensor] : llvm::zip(op.getResults(), results)) values[result] = tensor;
  }
  return operands;
}

bool Agree(const Tensor& actual, const Tensor& expected, int64_t i, Inputs inputs) {
  const ElementType type = expected.spec().type;
  const int64_t width = ByteWidth(type);
  if (std::memcmp(static_cast<char*>(actual.data()) + i * width,
                  static_cast<char*>(expected.data()) + i * width, width) == 0) {
    return true;
  }
  const double a = actual.Get(i);
  const double e = expected.Get(i);
  if (std::isnan(a) && std::isnan(e)) return true;
  if (!IsFloat(type) || !std::isfinite(e)) return false;
  // The graphs that get small inputs have several steps, and may cancel.
  if (inputs == Inputs::kSmall) return std::abs(a - e) <= 8 * Epsilon(type) * (std::abs(e) + 1);
  const double smallest = type == proto::F16 ? 0x1p-14 : type == proto::F64 ? 0x1p-1022 : 0x1p-126;
  const double ulps = width == 2 ? 1 : 4;
  return e != 0 && std::abs(a - e) <= ulps * Epsilon(type) * std::max(std::abs(e), smallest);
}

void Compare(mlir::func::FuncOp function, const std::vector<Tensor>& actual,
             const std::vector<Tensor>& expected, Inputs inputs) {
  for (size_t result = 0; result < expected.size(); ++result) {
    for (int64_t i = 0; i < expected[result].spec().elements(); ++i) {
      if (Agree(actual[result], expected[result], i, inputs)) continue;
      std::string text;
      llvm::raw_string_ostream(text) << function;
      FAIL() << "element " << i << " of result " << result << " is " << actual[result].Get(i)
             << " instead of " << expected[result].Get(i) << " in\n"
             << text;
    }
  }
}

}  // namespace

Tensor AllocateGuarded(const TensorSpec& spec) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t usable = llvm::alignTo(spec.bytes(), page);
  auto* start = static_cast<char*>(
      mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + page, usable, PROT_READ | PROT_WRITE);
  std::memset(start + page, 0x7B, usable);
  return {spec, std::shared_ptr<void>(start + page + usable - spec.bytes(),
                                      [=](void*) { munmap(start, usable + 2 * page); })};
}

mlir::OwningOpRef<mlir::ModuleOp> ParseAndFuse(mlir::MLIRContext& context,
                                               const std::string& text) {
  auto module = mlir::parseSourceString<mlir::ModuleOp>(text, &context);
  mlir::PassManager passes(&context);
  passes.addPass(CreateFuseLoopsPass({}));
  const bool fused = module && mlir::succeeded(passes.run(*module));
  EXPECT_TRUE(fused);
  return fused ? std::move(module) : nullptr;
}

void ExpectKernelsAgreeWithEvaluator(const std::string& text, Inputs inputs) {
  const std::unique_ptr<mlir::MLIRContext> context = CreateContext();
  auto fused = ParseAndFuse(*context, text);
  ASSERT_TRUE(fused);
  const auto generator = CreateHostGenerator(/*threads=*/2);
  Kernels kernels;
  fused->walk([&](FusionOp fusion) {
    const absl::StatusOr<proto::FusionKernel> kernel = generator->Add(fusion);
    ASSERT_TRUE(kernel.ok()) << kernel.status();
    kernels[fusion] = *kernel;
  });
  if (testing::Test::HasFatalFailure()) return;
  const auto modules = generator->Finish();
  ASSERT_TRUE(modules.ok()) << modules.status();
  std::vector<LoadedObject> objects;
  Exports code;
  for (const proto::KernelModule& module : *modules) {
    const Exports& exports =
        objects.emplace_back(LoadedObject::Load(module.code()).value()).exports();
    code.insert(exports.begin(), exports.end());
  }

  auto original = mlir::parseSourceString<mlir::ModuleOp>(text, context.get());
  for (auto [before, after] :
       llvm::zip(original->getOps<mlir::func::FuncOp>(), fused->getOps<mlir::func::FuncOp>())) {
    const std::vector<Tensor> arguments = MakeArguments(before, inputs);
    Compare(after, RunFused(after, kernels, code, arguments),
            EvaluateFunction(before, arguments).value(), inputs);
  }
}

}  // namespace gemmsmith
