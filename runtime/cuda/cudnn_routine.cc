#include "runtime/cuda/cudnn_routine.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "base/status_macros.h"
#include "runtime/cuda/cuda_stream.h"
#include "runtime/cuda/cudnn_graph.h"
#include "runtime/element_type.h"

namespace gemmsmith::cuda {
namespace {

// Each is a compile of about a second.
constexpr size_t kEnginesForDefault = 3;

class CudnnRoutine final : public Routine {
 public:
  CudnnRoutine(CudnnGraph graph, Owned plan) : graph_(std::move(graph)), plan_(std::move(plan)) {}

  bool calls_library() const override { return true; }

  absl::Status Run(Stream& any, DeviceAddresses buffers, DeviceAddress workspace) const override {
    CudaStream& stream = CudaStream::From(any);
    GS_ASSIGN_OR_RETURN(Handle handle, stream.DnnHandle());
    Command command = {.caller = this};
    for (const DeviceAddress& buffer : buffers) command.addresses.push_back(buffer.pointer());
    command.addresses.push_back(workspace.pointer());
    command.call = [this, handle, addresses = command.addresses] {
      const std::scoped_lock lock(mutex_);
      return graph_.Execute(handle, plan_.get(), addresses, addresses.back());
    };
    return stream.Submit(std::move(command));
  }

 private:
  CudnnGraph graph_;
  Owned plan_;
  mutable std::mutex mutex_;  // A plan is for one thread at a time.
};

int64_t SpanBytes(const proto::CudnnGraph::Tensor& tensor) {
  int64_t span = 1;
  for (int i = 0; i < tensor.sizes_size(); ++i) span += (tensor.sizes(i) - 1) * tensor.strides(i);
  return span * ByteWidth(tensor.type());
}

// Writes one element, and then doubles what has been written.
absl::Status FillWith(Stream& stream, DeviceAddress start, const proto::CudnnGraph::Tensor& tensor,
                      double value) {
  double element = 0;
  StoreElement(tensor.type(), &element, 0, value);
  GS_RETURN_IF_ERROR(stream.Upload(start, &element, ByteWidth(tensor.type())));
  for (int64_t done = ByteWidth(tensor.type()); done < SpanBytes(tensor); done *= 2)
    GS_RETURN_IF_ERROR(stream.Copy(start + done, start, std::min(done, SpanBytes(tensor) - done)));
  return absl::OkStatus();
}

absl::Status RunProbes(const Context& context, const proto::CudnnPlan& plan,
                       const Routine& routine) {
  if (plan.probes().empty()) return absl::OkStatus();
  const int result = plan.probes(0).fills_size();
  std::vector<const proto::CudnnGraph::Tensor*> tensors(result + 1);
  std::vector<DeviceMemory> memory;
  std::vector<DeviceAddress> buffers(tensors.size());
  for (const proto::CudnnGraph::Tensor& tensor : plan.graph().tensors()) {
    if (!tensor.has_buffer()) continue;
    GS_ASSIGN_OR_RETURN(memory.emplace_back(), context.Allocate(SpanBytes(tensor)));
    tensors[tensor.buffer()] = &tensor;
    buffers[tensor.buffer()] = memory.back().get();
  }
  GS_ASSIGN_OR_RETURN(const DeviceMemory workspace,
                      context.Allocate(plan.algorithm().library_workspace_bytes()));
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<CudaStream> stream, CudaStream::Create(context));
  for (const proto::CudnnProbe& probe : plan.probes()) {
    for (int i = 0; i < result; ++i) {
      if (tensors[i] != nullptr)
        GS_RETURN_IF_ERROR(FillWith(*stream, buffers[i], *tensors[i], probe.fills(i)));
    }
    GS_RETURN_IF_ERROR(routine.Run(*stream, buffers, workspace.get()));
    const ElementType type = tensors[result]->type();
    double first = 0;
    GS_RETURN_IF_ERROR(stream->Download(&first, buffers[result], ByteWidth(type)));
    first = LoadElement(type, &first, 0);
    // The expected value is NaN, 0 or 1, and a rounding is not the question here.
    if (std::isnan(probe.expected()) ? !std::isnan(first)
                                     : !(std::abs(first - probe.expected()) < 0.25))
      return absl::FailedPreconditionError("this cuDNN engine is wrong for " + probe.name());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Routine>> LoadCudnn(const Context& context,
                                                   const proto::CudnnPlan& plan) {
  const int64_t workspace = plan.algorithm().library_workspace_bytes();
  absl::StatusOr<std::unique_ptr<Routine>> loaded =
      absl::FailedPreconditionError("cuDNN has no engine for this problem");
  GS_RETURN_IF_ERROR(context.WithDnnHandle([&](const Dnn& dnn, Handle handle) {
    GS_ASSIGN_OR_RETURN(const CudnnGraph graph, CudnnGraph::Create(dnn, plan.graph(), handle));
    std::vector<CudnnChoice> choices = {{plan.algorithm().cudnn().config()}};
    if (!plan.algorithm().cudnn().has_config()) {
      GS_ASSIGN_OR_RETURN(choices, graph.Heuristic(workspace));
    }
    const auto load = [&](const CudnnChoice& choice) -> absl::StatusOr<std::unique_ptr<Routine>> {
      GS_ASSIGN_OR_RETURN(Owned compiled, graph.Plan(choice.config, workspace));
      auto routine = std::make_unique<CudnnRoutine>(graph, std::move(compiled));
      GS_RETURN_IF_ERROR(RunProbes(context, plan, *routine));
      return routine;
    };
    choices.resize(std::min(choices.size(), kEnginesForDefault));
    for (const CudnnChoice& choice : choices) {
      loaded = load(choice);
      if (!absl::IsFailedPrecondition(loaded.status())) break;
    }
    return absl::OkStatus();
  }));
  return loaded;
}

}  // namespace gemmsmith::cuda
