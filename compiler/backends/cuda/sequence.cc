#include "compiler/backends/cuda/sequence.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/status_macros.h"
#include "runtime/device.h"

namespace gemmsmith::cuda {

Sequence::Sequence(const proto::Problem& problem, proto::RoutinePlan start)
    : free_{static_cast<int>(BuffersOf(problem).size())}, plan_(std::move(start)) {
  for (int i = 0; i < free_.buffer; ++i) buffers_.push_back({i});
}

Sequence::Place Sequence::Reserve(const Matrices& matrices) {
  return std::exchange(free_, free_ + AlignBuffer(matrices.SpanBytes()));
}

void Sequence::Add(const proto::RoutinePlan& plan, Places buffers) {
  buffers.push_back(free_);
  AddStep(plan, buffers);
}

absl::Status Sequence::Add(const absl::StatusOr<proto::KernelLaunch>& launch, Places buffers) {
  GS_RETURN_IF_ERROR(launch.status());
  buffers.push_back({free_.buffer});
  AddStep(gpu::PlanOf(*launch), buffers);
  return absl::OkStatus();
}

void Sequence::AddStep(const proto::RoutinePlan& plan, const Places& buffers) {
  proto::PlanSequence& sequence = *plan_.mutable_sequence();
  proto::PlanSequence::Step& step = *sequence.add_steps();
  const auto known = std::ranges::find(sequence.plans(), plan.SerializeAsString(),
                                       &proto::RoutinePlan::SerializeAsString);
  step.set_plan(static_cast<int>(known - sequence.plans().begin()));
  if (step.plan() == sequence.plans_size()) *sequence.add_plans() = plan;
  for (const auto [buffer, offset] : buffers) {
    proto::PlanSequence::Place& place = *step.add_buffers();
    place.set_buffer(buffer);
    place.set_offset(offset);
  }
  plan_.set_workspace_bytes(
      std::max(plan_.workspace_bytes(), free_.offset + plan.workspace_bytes()));
}

void LowerAlignment(proto::MatrixLayout& layout, int64_t step) {
  const int64_t width = ByteWidth(layout.type());
  layout.set_alignment(std::gcd(std::max(layout.alignment(), width), step * width));
}

}  // namespace gemmsmith::cuda
