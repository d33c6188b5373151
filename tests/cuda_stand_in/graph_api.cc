// The driver's entry points for graphs.

#include <algorithm>
#include <memory>
#include <vector>

#include "tests/cuda_stand_in/abi.h"
#include "tests/cuda_stand_in/driver.h"
#include "tests/cuda_stand_in/outcome.h"

namespace gemmsmith::stand_in {
namespace {

constexpr int kInvalid = CUDA_ERROR_INVALID_VALUE;

using Kind = Graph::Node::Kind;

// A GPU may run nodes that are not ordered at the same time, so the stand-in refuses them.
Outcome Append(Context& context, Handle* node, Handle handle, const Handle* before, size_t count,
               Kind kind, const std::vector<Work>& work) {
  const std::shared_ptr<Graph> graph = context.graphs.Find(handle);
  STAND_IN_REQUIRE(graph, kInvalid, "the graph is not one of this context");
  STAND_IN_REQUIRE(
      graph->nodes.empty() ? count == 0 : count == 1 && *before == graph->nodes.rbegin()->first,
      kInvalid, "the node does not depend on the one before it");
  *node = NewHandle();
  graph->nodes.emplace(*node, Graph::Node{kind, graph->work.size()});
  graph->work.insert(graph->work.end(), work.begin(), work.end());
  return {};
}

// Launches that have been made keep what they had.
Outcome Replace(Context& context, Handle executable, Handle node, Kind kind, const Work& work) {
  const std::shared_ptr<Graph> graph = context.executable_graphs.Find(executable);
  STAND_IN_REQUIRE(graph && graph->nodes.contains(node) && graph->nodes.at(node).kind == kind,
                   kInvalid, "the executable graph has no such node");
  STAND_IN_REQUIRE(
      std::ranges::any_of(context.graphs.all(),
                          [&](const auto& entry) { return entry.second->nodes.contains(node); }),
      kInvalid, "the node's graph has been destroyed");
  graph->work[graph->nodes.at(node).position] = work;
  return {};
}

Outcome PrepareCopyNode(const Context& context, const char* call, const CopyParameters& copy,
                        Handle owner, Work& work) {
  STAND_IN_REQUIRE(Contexts().Find(owner).get() == &context, kInvalid, "the context is another");
  STAND_IN_REQUIRE(copy.width > 0 && copy.height == 1 && copy.depth == 1, kInvalid,
                   "the copy must be one row that is not empty");
  for (const CopyParameters::End& end : {copy.from, copy.to}) {
    STAND_IN_REQUIRE(end.memory_type == CU_MEMORYTYPE_DEVICE && end.pitch >= copy.width &&
                         (end.x | end.y | end.z | end.level) == 0 && end.reserved == nullptr,
                     kInvalid, "each end must be plain device memory");
  }
  return PrepareCopy(context, call, copy.to.device, copy.from.device, copy.width, work);
}

}  // namespace

extern "C" {

int cuGraphCreate(Handle* graph, unsigned flags) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    STAND_IN_REQUIRE(flags == 0, kInvalid, "unknown flags %#x", flags);
    *graph = context.graphs.Add(std::make_shared<Graph>());
    return {};
  });
}

int cuGraphAddKernelNode_v2(Handle* node, Handle graph, const Handle* before, size_t count,
                            const KernelParameters* launch) {
  const char* call = __func__;
  return CallInContext(call, [&](Context& context) -> Outcome {
    Work work;
    STAND_IN_TRY(PrepareLaunch(context, call, *launch, work));
    return Append(context, node, graph, before, count, Kind::kKernel, {work});
  });
}

int cuGraphAddMemcpyNode(Handle* node, Handle graph, const Handle* before, size_t count,
                         const CopyParameters* copy, Handle owner) {
  const char* call = __func__;
  return CallInContext(call, [&](Context& context) -> Outcome {
    Work work;
    STAND_IN_TRY(PrepareCopyNode(context, call, *copy, owner, work));
    return Append(context, node, graph, before, count, Kind::kCopy, {work});
  });
}

int cuGraphAddChildGraphNode(Handle* node, Handle graph, const Handle* before, size_t count,
                             Handle child) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    const std::shared_ptr<Graph> found = context.graphs.Find(child);
    STAND_IN_REQUIRE(found, kInvalid, "the child is not a graph of this context");
    return Append(context, node, graph, before, count, Kind::kChild, found->work);
  });
}

int cuGraphExecKernelNodeSetParams_v2(Handle executable, Handle node,
                                      const KernelParameters* launch) {
  const char* call = __func__;
  return CallInContext(call, [&](Context& context) -> Outcome {
    Work work;
    STAND_IN_TRY(PrepareLaunch(context, call, *launch, work));
    return Replace(context, executable, node, Kind::kKernel, work);
  });
}

int cuGraphExecMemcpyNodeSetParams(Handle executable, Handle node, const CopyParameters* copy,
                                   Handle owner) {
  const char* call = __func__;
  return CallInContext(call, [&](Context& context) -> Outcome {
    Work work;
    STAND_IN_TRY(PrepareCopyNode(context, call, *copy, owner, work));
    return Replace(context, executable, node, Kind::kCopy, work);
  });
}

int cuGraphInstantiateWithFlags(Handle* executable, Handle handle, uint64_t flags) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    const std::shared_ptr<Graph> graph = context.graphs.Find(handle);
    STAND_IN_REQUIRE(graph, kInvalid, "the graph is not one of this context");
    STAND_IN_REQUIRE(flags == 0, kInvalid, "unknown flags %#x", flags);
    *executable = context.executable_graphs.Add(std::make_shared<Graph>(*graph));
    return {};
  });
}

int cuGraphLaunch(Handle executable, Handle handle) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    const std::shared_ptr<Graph> graph = context.executable_graphs.Find(executable);
    const std::shared_ptr<Stream> stream = context.FindStream(handle);
    STAND_IN_REQUIRE(graph, kInvalid, "the executable graph is not one of this context");
    STAND_IN_REQUIRE(stream, CUDA_ERROR_INVALID_HANDLE, "the stream is not one of this context");
    if (stream->capture) {
      stream->capture->invalidated = true;
      return Misuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph's launch cannot be captured");
    }
    for (const Work& work : graph->work) STAND_IN_TRY(context.Enqueue(handle, work));
    return {};
  });
}

int cuGraphDestroy(Handle graph) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    STAND_IN_REQUIRE(context.graphs.Remove(graph), kInvalid,
                     "the graph is not one of this context");
    return {};
  });
}

int cuGraphExecDestroy(Handle graph) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    STAND_IN_REQUIRE(context.executable_graphs.Remove(graph), kInvalid,
                     "the executable graph is not one of this context");
    return {};
  });
}

}  // extern "C"
}  // namespace gemmsmith::stand_in
