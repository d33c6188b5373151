#include "runtime/cuda/graph.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "base/status_macros.h"

namespace gemmsmith::cuda {
namespace {

// Whether one node can do both, given the right addresses.
bool AreAlike(const Command& a, const Command& b) {
  return a.kernel == b.kernel && a.blocks == b.blocks && a.threads == b.threads &&
         a.bytes == b.bytes && a.caller == b.caller && a.addresses.size() == b.addresses.size();
}

class Launch {
 public:
  explicit Launch(Command& command) {
    for (void*& address : command.addresses) arguments_.push_back(static_cast<void*>(&address));
    node_ = {.function = command.kernel,
             .grid = {command.blocks, 1, 1},
             .block = {command.threads, 1, 1},
             .arguments = arguments_.data()};
  }

  const KernelNode* node() const { return &node_; }

 private:
  std::vector<void*> arguments_;
  KernelNode node_;
};

CopyNode CopyOf(const Command& command) {
  const auto bytes = static_cast<size_t>(command.bytes);
  return {.from = {.device = command.addresses[1], .pitch = bytes},
          .to = {.device = command.addresses[0], .pitch = bytes},
          .extent = {bytes, 1, 1}};
}

class GraphRecording final : public Recording {
 public:
  explicit GraphRecording(CudaStream& stream) : stream_(stream) {}

  absl::Status Record(Stream::Work work, bool is_warm_up) override {
    GS_ASSIGN_OR_RETURN(std::vector<Command> commands, stream_.Collect(work));
    const Context::Scope scope(context_);
    bool fits = std::ranges::equal(commands, steps_, AreAlike, {}, &Step::command);
    std::vector<Step> old = fits ? std::vector<Step>() : std::exchange(steps_, {});
    steps_.resize(commands.size());
    for (size_t i = 0; i < commands.size(); ++i) {
      Step& step = steps_[i];
      const bool moved = commands[i].addresses != step.command.addresses;
      step.command = std::move(commands[i]);
      if (!moved) continue;
      if (!step.command.call) {
        fits = fits && Move(step).ok();
        continue;
      }
      fits = fits && step.captured == nullptr && !is_warm_up;
      step.captured = is_warm_up ? Capture(step.command, old) : Recall(step.command, old);
    }
    return fits ? absl::OkStatus() : Build();
  }

  absl::Status Replay() override {
    const Context::Scope scope(context_);
    for (const Part& part : parts_) {
      GS_RETURN_IF_ERROR(part.executable != nullptr
                             ? driver_.cuGraphLaunch(part.executable.get(), stream_.handle())
                             : steps_[part.step].command.call());
    }
    return absl::OkStatus();
  }

 private:
  struct Step {
    Command command;
    Owned captured;  // A library call's own graph, if it has one.
    Handle node = nullptr;
    size_t part = 0;
  };

  // A graph, or else one step that is a library's call.
  struct Part {
    Owned graph;
    Owned executable;
    size_t step = 0;
  };

  static Owned Recall(const Command& command, const std::vector<Step>& old) {
    const auto found = std::ranges::find_if(old, [&](const Step& step) {
      return step.command.caller == command.caller && step.command.addresses == command.addresses;
    });
    return found == old.end() ? nullptr : found->captured;
  }

  Owned Capture(const Command& command, const std::vector<Step>& old) {
    const Owned known = Recall(command, old);
    return known != nullptr ? known : stream_.Capture(command).value_or(nullptr);
  }

  absl::Status Move(Step& step) {
    Handle executable = parts_[step.part].executable.get();
    if (step.command.kernel != nullptr)
      return driver_.cuGraphExecKernelNodeSetParams_v2(executable, step.node,
                                                       Launch(step.command).node());
    const CopyNode copy = CopyOf(step.command);
    return driver_.cuGraphExecMemcpyNodeSetParams(executable, step.node, &copy, context_.handle());
  }

  absl::Status Add(Step& step, Handle graph, Handle before) {
    const size_t count = before != nullptr ? 1 : 0;
    if (step.captured != nullptr)
      return driver_.cuGraphAddChildGraphNode(&step.node, graph, &before, count,
                                              step.captured.get());
    if (step.command.kernel != nullptr)
      return driver_.cuGraphAddKernelNode_v2(&step.node, graph, &before, count,
                                             Launch(step.command).node());
    const CopyNode copy = CopyOf(step.command);
    return driver_.cuGraphAddMemcpyNode(&step.node, graph, &before, count, &copy,
                                        context_.handle());
  }

  absl::Status Build() {
    parts_.clear();
    Handle last = nullptr;
    for (size_t i = 0; i < steps_.size(); ++i) {
      Step& step = steps_[i];
      if (step.command.call && step.captured == nullptr) {
        parts_.push_back({.step = i});
        last = nullptr;
        continue;
      }
      if (last == nullptr) {
        GS_ASSIGN_OR_RETURN(parts_.emplace_back().graph,
                            context_.Make(driver_.cuGraphDestroy, driver_.cuGraphCreate, 0));
      }
      GS_RETURN_IF_ERROR(Add(step, parts_.back().graph.get(), last));
      step.part = parts_.size() - 1;
      last = step.node;
    }
    for (Part& part : parts_) {
      if (part.graph == nullptr) continue;
      GS_ASSIGN_OR_RETURN(part.executable,
                          context_.Make(driver_.cuGraphExecDestroy,
                                        driver_.cuGraphInstantiateWithFlags, part.graph.get(), 0));
    }
    return absl::OkStatus();
  }

  CudaStream& stream_;
  const Context& context_ = stream_.context();
  const Driver& driver_ = context_.driver();
  std::vector<Step> steps_;
  std::vector<Part> parts_;
};

}  // namespace

std::unique_ptr<Recording> CreateGraphRecording(CudaStream& stream) {
  return std::make_unique<GraphRecording>(stream);
}

}  // namespace gemmsmith::cuda
