// Persistent worker threads for parallel loops.

#ifndef GEMMSMITH_RUNTIME_CPU_THREAD_POOL_H_
#define GEMMSMITH_RUNTIME_CPU_THREAD_POOL_H_

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"

namespace gemmsmith {

// After a loop the workers spin for a moment and then sleep, so an idle pool uses no CPU.
class ThreadPool {
 public:
  // `worker` is below size(), and no two tasks of one loop run at once with the same value, so it
  // can index scratch memory that belongs to the loop.
  using Task = absl::FunctionRef<void(int64_t task, int worker)>;

  // The same for parts `first` to `end` - 1 of a task.
  using Parts = absl::FunctionRef<void(int64_t task, int first, int end, int worker)>;

  // Above any machine's core count, and low enough for the system to start them all.
  static constexpr int kMaxThreads = 1024;

  // `threads` counts the caller, so one fewer are started.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  // The process's pool of this size, which lives while anyone holds it.
  static std::shared_ptr<ThreadPool> Shared(int threads);

  int size() const { return size_; }

  // Runs tasks 0 to `count` - 1 and returns when all have finished. Worker w, the caller being 0,
  // starts on the w-th equal range in ascending order, and then steals from the far end of the
  // others' ranges. A late worker's range is done without it, so a task must never wait for
  // another. Any number of threads, and tasks themselves, may call this at once.
  void ParallelFor(int64_t count, Task task);

  // The same for tasks that can each be cut into `parts`. They run whole until a range is nearly
  // done, and then in ever fewer parts, so that the workers finish together.
  void ParallelFor(int64_t count, int parts, Parts run);

 private:
  class Workers;

  int size_;
  std::unique_ptr<Workers> workers_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_THREAD_POOL_H_
