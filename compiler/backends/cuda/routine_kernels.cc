#include "compiler/backends/cuda/routine_kernels.h"

#include <limits>

#include "base/fingerprint.h"
#include "base/status_macros.h"
#include "compiler/backends/cuda/cuda_kernel_generator.h"
#include "compiler/codegen/scalar_expression.h"
#include "ir/types.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace gemmsmith::cuda {
namespace {

using gpu::Array;
using gpu::Digits;
using ThreadBody = std::function<void(Emitter&, Digits)>;

// Each of these kernels has four buffers, of which the first `operands` are only read.
absl::Status EmitThreads(mlir::ModuleOp module, const std::string& symbol, size_t operands,
                         int64_t count, ThreadBody body) {
  const gpu::Phase phase = gpu::EachThread(count, std::move(body));
  WriteEntry(module, symbol, {.operands = operands, .results = 4 - operands}, {&phase, 1});
  return absl::OkStatus();
}

proto::KernelLaunch LaunchOf(const std::string& symbol, int64_t count) {
  const gpu::Phase phase = gpu::EachThread(count, nullptr);
  proto::KernelLaunch launch;
  launch.set_symbol(symbol);
  launch.set_tasks(phase.blocks);
  launch.set_threads_per_block(phase.threads);
  return launch;
}

// One of a kernel's buffers.
Array Elements(Emitter& emitter, int buffer, ElementType type, int64_t byte_offset = 0) {
  Code& code = emitter.code();
  return {code.Address(emitter.buffer(buffer), code.Int(8), byte_offset),
          FromElementType(code.builder().getContext(), type)};
}

void EmitEpilogue(const proto::CublasPlan& plan, const ScalarExpression& function, Emitter& emitter,
                  Digits digits) {
  const proto::CublasCall& call = plan.call();
  const Val row = digits.Take(call.m());
  const Val column = digits.Take(call.n());
  const auto in = [&](const proto::CublasCall::Matrix& matrix) {
    return digits.rest() * matrix.batch_stride() + column * matrix.ld() + row;
  };
  const ElementType type = call.d().type();
  const Array d = Elements(emitter, 3, type);
  // Buffers must not alias, so a product that lies in D is read through D.
  const Array product = Elements(emitter, type == call.accumulator() ? 3 : 0, call.accumulator());
  Val value = product.Get(in(plan.product().d())) * call.alpha();
  if (call.adds_c()) value = Fma(Elements(emitter, 1, type).Get(in(call.c())), call.beta(), value);
  if (call.has_bias_buffer()) value = value + Elements(emitter, 2, type).Get(row);
  if (function.result != nullptr) {
    emitter.Provide(function.arguments[0], value);
    value = emitter.Emit(function.result);
  }
  d.Set(in(call.d()), value);
}

// The work of one thread on one element of a batch of matrices.
class EighThread {
 public:
  EighThread(const proto::CudaEighPlan& plan, Emitter& emitter, Digits digits)
      : problem_(plan.problem()),
        emitter_(emitter),
        code_(emitter.code()),
        column_(digits.Take(n_)),
        row_(digits.Take(n_)),
        matrix_(digits.rest()),
        words_(Elements(emitter, 3, proto::I32, plan.peaks_offset())) {}

  // Raises the matrix's peak, from 0, to the greatest exponent field in its triangle.
  void Measure() {
    const Val bits = Bitcast(ReadSymmetric(), code_.Int(wide_ ? 64 : 32));
    const Val exponent = Cast(bits >> fraction_bits_, code_.Int(32)) & (greatest_exponent_ + 1);
    mlir::LLVM::AtomicRMWOp::create(code_.builder(), code_.location(),
                                    mlir::LLVM::AtomicBinOp::umax, words_.Address(matrix_).value(),
                                    exponent.value(), mlir::LLVM::AtomicOrdering::monotonic);
  }

  void Scale() {
    const Val peak = words_.Get(matrix_);
    const Val scaled = ReadSymmetric() * PowerOfTwo(greatest_exponent_ - Normal(peak));
    Buffer(3).Set(Index(row_, column_), Select(peak > greatest_exponent_, 0.0, scaled));
  }

  void Finish() {
    constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
    const Val peak = words_.Get(matrix_);
    const Val failed = (peak > greatest_exponent_) | (words_.Get(matrix_ + problem_.batch()) != 0);
    Buffer(1).Set(Index(row_, column_), Select(failed, kNan, Buffer(3).Get(Index(column_, row_))));
    code_.If(row_ == 0, [&] {
      const Val index = matrix_ * n_ + column_;
      Buffer(2).Set(index, Select(failed, kNan, Buffer(2).Get(index) * PowerOfTwo(Normal(peak))));
    });
  }

 private:
  Array Buffer(int number) const { return Elements(emitter_, number, problem_.type()); }
  Val Index(Val row, Val column) const { return (matrix_ * n_ + row) * n_ + column; }

  Val ReadSymmetric() const {
    const Val high = Max(row_, column_);
    const Val low = Min(row_, column_);
    return Buffer(0).Get(problem_.lower() ? Index(high, low) : Index(low, high));
  }

  // The nearest exponent field for which the power of 2 and its reciprocal are both normal.
  Val Normal(Val exponent) const { return Min(Max(exponent, 1), greatest_exponent_ - 1); }

  Val PowerOfTwo(Val exponent) const {
    return Bitcast(Cast(exponent, code_.Int(wide_ ? 64 : 32)) << fraction_bits_,
                   wide_ ? code_.F64() : code_.F32());
  }

  const proto::EighProblem& problem_;
  const int64_t n_ = problem_.n();
  const bool wide_ = problem_.type() == proto::F64;
  const int fraction_bits_ = wide_ ? 52 : 23;
  const int greatest_exponent_ = wide_ ? 2046 : 254;  // Of a finite number.
  Emitter& emitter_;
  Code& code_;
  Val column_, row_, matrix_;
  Array words_;  // The peaks, and then the values of `info`.
};

}  // namespace

void PlanEpilogue(const proto::ScalarFunction& epilogue, proto::CublasPlan& plan,
                  KernelSources& kernels) {
  const std::string symbol =
      "epilogue_" + Fingerprint(plan.call().SerializeAsString() + epilogue.mlir());
  const int64_t count = plan.call().batch() * plan.call().m() * plan.call().n();
  *plan.mutable_epilogue() = LaunchOf(symbol, count);
  kernels.push_back({symbol, [=](mlir::ModuleOp module) -> absl::Status {
                       ScalarExpression function;
                       if (!epilogue.mlir().empty()) {
                         GS_ASSIGN_OR_RETURN(function,
                                             ParseScalarFunction(module.getContext(), epilogue));
                       }
                       return EmitThreads(module, symbol, /*operands=*/3, count,
                                          [&](Emitter& emitter, Digits digits) {
                                            EmitEpilogue(plan, function, emitter, digits);
                                          });
                     }});
}

void PlanEighKernels(proto::CudaEighPlan& plan, KernelSources& kernels) {
  const proto::EighProblem& problem = plan.problem();
  const int64_t count = problem.batch() * problem.n() * problem.n();
  const auto add = [&](const std::string& name, void (EighThread::*step)()) {
    const std::string symbol = name + Fingerprint(problem.SerializeAsString());
    kernels.push_back({symbol, [=](mlir::ModuleOp module) {
                         return EmitThreads(module, symbol, /*operands=*/1, count,
                                            [&](Emitter& emitter, Digits digits) {
                                              (EighThread(plan, emitter, digits).*step)();
                                            });
                       }});
    return LaunchOf(symbol, count);
  };
  *plan.add_before() = add("eigh_measure_", &EighThread::Measure);
  *plan.add_before() = add("eigh_scale_", &EighThread::Scale);
  *plan.mutable_after() = add("eigh_finish_", &EighThread::Finish);
}

}  // namespace gemmsmith::cuda
