// The driver's state, which lives in libcuda.so.1 and which the math libraries build on.
//
// Work given to a stream runs as late as the contract allows: when something waits for it. So a
// missing synchronisation always shows, where a GPU would show it only sometimes.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_DRIVER_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_DRIVER_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "tests/cuda_stand_in/abi.h"
#include "tests/cuda_stand_in/memory.h"
#include "tests/cuda_stand_in/outcome.h"

namespace gemmsmith::stand_in {

// The live objects of one kind. A handle is a number that is never used twice, not an address.
using Handle = uint64_t;
Handle NewHandle();

template <typename T>
class Handles {
 public:
  Handle Add(std::shared_ptr<T> object) {
    return objects_.emplace(NewHandle(), std::move(object)).first->first;
  }
  std::shared_ptr<T> Find(Handle handle) const {
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : found->second;
  }
  bool Remove(Handle handle) { return objects_.erase(handle) != 0; }
  const std::map<Handle, std::shared_ptr<T>>& all() const { return objects_; }

 private:
  std::map<Handle, std::shared_ptr<T>> objects_;
};

// Each library has its own.
template <typename T>
static Handles<T>& Live() {
  static auto* const handles = new Handles<T>;
  return *handles;
}

// One step of a stream or a graph. Its failure is a fault on the device, which ends the context.
struct Work {
  const char* call;
  std::function<Outcome(Memory&)> run;
};

struct Stream;

struct Capture {
  const Stream* origin = nullptr;
  int mode = 0;
  std::thread::id thread;
  std::vector<Work> work;
  std::set<const Stream*> unjoined;  // Streams with work that no other has waited for.
  bool invalidated = false;
  bool ended = false;
};

struct Stream {
  bool blocking = true;  // Whether it is ordered with the legacy default stream.
  bool destroyed = false;
  std::deque<Work> pending;
  uint64_t enqueued = 0;
  uint64_t captured = 0;
  std::shared_ptr<Capture> capture;
};

struct Event {
  bool timed = true;
  std::shared_ptr<Stream> stream;    // Null until it is recorded.
  uint64_t position = 0;             // The stream's `enqueued`, or in a capture its `captured`.
  std::shared_ptr<Capture> capture;  // Set if it was last recorded in one.
  std::shared_ptr<double> milliseconds;
};

// A chain of nodes.
struct Graph {
  struct Node {
    enum class Kind : uint8_t { kKernel, kCopy, kChild } kind;
    size_t position;  // In `work`.
  };

  std::vector<Work> work;
  std::map<Handle, Node> nodes = {};
};

namespace ptx {
struct Kernel;
}  // namespace ptx

struct LoadedModule {
  std::map<std::string, Handle> functions;
  std::vector<DevicePointer> variables;
};

// A device's primary context.
struct Context {
  // Null for a stream that is unknown or destroyed. Handles 0 and 1 are the legacy default stream.
  std::shared_ptr<Stream> FindStream(Handle stream) const;

  // Adds `work` to the stream, or to the graph that the stream is capturing.
  Outcome Enqueue(Handle stream, Work work);

  // Runs the first `position` steps that the stream was ever given, and returns the first fault.
  Outcome RunUntil(Stream& stream, uint64_t position);
  Outcome Synchronize();

  // Refuses, and spoils the capture, if a capture's mode forbids this thread to make calls that
  // allocate or synchronise.
  Outcome RequireNoCapture();

  int device = 0;
  int references = 0;
  Outcome fault;
  Memory memory;
  std::shared_ptr<Stream> legacy_stream = std::make_shared<Stream>();
  Handles<Stream> streams;
  Handles<Event> events;
  Handles<Graph> graphs;
  Handles<Graph> executable_graphs;
  Handles<LoadedModule> modules;
  Handles<const ptx::Kernel> functions;
};

Handles<Context>& Contexts();

// These check a launch or a copy, for a stream or for a graph.
Outcome PrepareLaunch(const Context& context, const char* call, const KernelParameters& parameters,
                      Work& work);
Outcome PrepareCopy(const Context& context, const char* call, DevicePointer to, DevicePointer from,
                    size_t bytes, Work& work);

// This thread's stack of contexts.
std::vector<Handle>& ContextStack();

// Null if this thread has none, or if it has been destroyed.
std::shared_ptr<Context> CurrentContext();

// Runs an entry point's body under the one lock, and reports its outcome.
int Call(const char* name, const std::function<Outcome()>& body);

// The same for a call of the driver that needs a current context with no fault in it.
int CallInContext(const char* name, const std::function<Outcome(Context&)>& body);

// What a math library's handle is made of, and the statuses with which that library refuses.
struct LibraryHandle {
  std::weak_ptr<Context> context;
  Handle stream = 0;
};

struct LibraryCodes {
  int not_initialized;
  int invalid_value;
  int execution_failed;
};

inline constexpr LibraryCodes kCublasCodes = {
    CUBLAS_STATUS_NOT_INITIALIZED, CUBLAS_STATUS_INVALID_VALUE, CUBLAS_STATUS_EXECUTION_FAILED};

// Binds a new handle to the current context.
Outcome BindHandle(const LibraryCodes& codes, LibraryHandle& handle);

// Checks that `handle` exists, and that its context is current and has no fault.
Outcome CheckHandle(const LibraryCodes& codes, const LibraryHandle* handle);

// Checks that `handle` may be destroyed now, and waits for the device as the libraries do.
Outcome ReleaseHandle(const LibraryCodes& codes, const LibraryHandle* handle);

}  // namespace gemmsmith::stand_in

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_DRIVER_H_
