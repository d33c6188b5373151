#include "compiler/backends/cuda/attention_code.h"

#include <cmath>

#include "base/status_macros.h"
#include "compiler/backends/algorithm_family.h"

namespace gemmsmith::cuda {

absl::Status CheckAttentionTypes(const proto::Problem& whole) {
  if (!whole.has_attention()) return WrongKindOfProblem();
  const proto::AttentionProblem& p = whole.attention();
  if (IsFloat(p.q().type()) && p.k().type() == p.q().type() && p.v().type() == p.q().type() &&
      IsFloat(p.o().type()) && (!p.has_key_limit() || p.key_limit().type() == proto::I32) &&
      (!p.has_key_start() || p.key_start().type() == proto::I32) &&
      (!p.has_key_mask() || (p.key_mask().type() == proto::I1)) && !p.has_true_keys()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "Q, K and V must have one floating-point type, and masks their own");
}

absl::StatusOr<AttentionCode> AttentionCode::Create(Emitter& emitter, const proto::Problem& problem,
                                                    Vals item) {
  GS_ASSIGN_OR_RETURN(gpu::ProblemCode buffers,
                      gpu::ProblemCode::Create(emitter, problem, std::move(item)));
  return AttentionCode(std::move(buffers), problem.attention());
}

Val AttentionCode::Number(double value, int lanes) const {
  Code& code = buffers_.emitter().code();
  return Widen(code.Constant(gpu::TypeIn(code, AccumulatorType(problem_)), value), lanes);
}

Val AttentionCode::Exists(Val key, int lanes) const {
  Code& code = key.code();
  const Val within = key + code.LaneNumbers(code.Int(64), lanes) < problem_.keys();
  if (!problem_.has_key_mask()) return within;
  return within & buffers_.Named("key_mask")
                      .Get(0, gpu::Within(key, problem_.keys(), lanes), gpu::Run::InRow(lanes));
}

Val AttentionCode::Score(Val row, Val key, Val product) const {
  const int lanes = product.lanes();
  const Val score =
      buffers_.Apply(gpu::Within(row, problem_.queries()), gpu::Within(key, problem_.keys(), lanes),
                     product * problem_.scale());
  return Select(Exists(key, lanes), score, -HUGE_VAL);
}

Val AttentionCode::Shift(Val maximum) { return Select(maximum == -HUGE_VAL, 0.0, maximum); }

Val AttentionCode::Normalize(Val value, Val total) const {
  return value * (1.0 / (problem_.zero_masked_rows() ? Select(total == 0.0, 1.0, total) : total));
}

Val MaxAcross(gpu::Block& block, Val value, int count) {
  for (int mask = 1; mask < count; mask *= 2) value = Max(block.Exchange(value, mask), value);
  return value;
}

Val SumAcross(gpu::Block& block, Val value, int count) {
  for (int mask = 1; mask < count; mask *= 2) value = value + block.Exchange(value, mask);
  return value;
}

}  // namespace gemmsmith::cuda
