#include "compiler/backends/cuda/routine_kernels.h"

#include "base/status_macros.h"
#include "compiler/backends/gpu/entry.h"
#include "compiler/codegen/scalar_expression.h"
#include "ir/types.h"

namespace gemmsmith::cuda {
namespace {

using gpu::Array;
using gpu::Digits;

// Each of these kernels has four buffers, of which the first `operands` are only read.
absl::StatusOr<proto::KernelLaunch> AddKernel(KernelSources& kernels, const std::string& name,
                                              const std::string& key, size_t operands,
                                              int64_t count,
                                              std::function<absl::Status(Emitter&, Digits)> body) {
  return gpu::RoutineKernel::ForThreads({}, {.operands = operands, .results = 4 - operands}, count,
                                        std::move(body))
      .AddTo(kernels, name, key);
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
    words_.RaiseAtomically(matrix_, exponent);
  }

  void Scale() {
    const Val peak = words_.Get(matrix_);
    const Val scaled = ReadSymmetric() * PowerOfTwo(greatest_exponent_ - Normal(peak));
    Buffer(3).Set(Index(row_, column_), Select(peak > greatest_exponent_, 0.0, scaled));
  }

  void Finish() {
    const Val peak = words_.Get(matrix_);
    const Val failed = (peak > greatest_exponent_) | (words_.Get(matrix_ + problem_.batch()) != 0);
    Buffer(1).Set(Index(row_, column_), Select(failed, kNaN, Buffer(3).Get(Index(column_, row_))));
    code_.If(row_ == 0, [&] {
      const Val index = matrix_ * n_ + column_;
      Buffer(2).Set(index, Select(failed, kNaN, Buffer(2).Get(index) * PowerOfTwo(Normal(peak))));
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

absl::Status PlanEpilogue(const proto::ScalarFunction& epilogue, proto::CublasPlan& plan,
                          KernelSources& kernels) {
  const auto body = [=](Emitter& emitter, Digits digits) {
    ScalarExpression function;
    if (!epilogue.mlir().empty()) {
      GS_ASSIGN_OR_RETURN(function,
                          ParseScalarFunction(emitter.code().builder().getContext(), epilogue));
    }
    EmitEpilogue(plan, function, emitter, digits);
    return absl::OkStatus();
  };
  const proto::CublasCall& call = plan.call();
  GS_ASSIGN_OR_RETURN(*plan.mutable_epilogue(),
                      AddKernel(kernels, "epilogue", call.SerializeAsString() + epilogue.mlir(),
                                /*operands=*/3, call.batch() * call.m() * call.n(), body));
  return absl::OkStatus();
}

absl::Status PlanEighKernels(proto::CudaEighPlan& plan, KernelSources& kernels) {
  const proto::EighProblem& problem = plan.problem();
  const auto add = [&](const std::string& name, void (EighThread::*step)()) {
    return AddKernel(kernels, name, problem.SerializeAsString(), /*operands=*/1,
                     problem.batch() * problem.n() * problem.n(),
                     [=](Emitter& emitter, Digits digits) {
                       (EighThread(plan, emitter, digits).*step)();
                       return absl::OkStatus();
                     });
  };
  GS_ASSIGN_OR_RETURN(*plan.add_before(), add("eigh_measure", &EighThread::Measure));
  GS_ASSIGN_OR_RETURN(*plan.add_before(), add("eigh_scale", &EighThread::Scale));
  GS_ASSIGN_OR_RETURN(*plan.mutable_after(), add("eigh_finish", &EighThread::Finish));
  return absl::OkStatus();
}

}  // namespace gemmsmith::cuda
