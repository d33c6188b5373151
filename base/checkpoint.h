// The points in a long call at which it can be interrupted, and at which another thread may fork.
//
// A child process inherits every lock, LLVM's and protobuf's among them, but only the thread that
// forked. So fork() waits until each other thread is outside the library or at a checkpoint, where
// it holds none.

#ifndef GEMMSMITH_BASE_CHECKPOINT_H_
#define GEMMSMITH_BASE_CHECKPOINT_H_

#include "absl/status/status.h"

namespace gemmsmith {

// Marks this thread as inside the library. Scopes may nest.
class CallScope {
 public:
  CallScope();
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;
  ~CallScope();
};

// Steps out of any CallScope, to run the caller's own code or to wait on a pipe. Either may be
// waiting for the thread that forks. No lock may be held.
class OutsideScope {
 public:
  OutsideScope();
  OutsideScope(const OutsideScope&) = delete;
  OutsideScope& operator=(const OutsideScope&) = delete;
  ~OutsideScope();

 private:
  int depth_;
};

// Sets the function that this thread's checkpoints ask, about five times a second, whether to stop.
void SetInterruptCheck(int (*check)(void* user), void* user);

// Fails with kCancelled once the check has said to stop, and from then until the CallScope ends.
// It takes a few nanoseconds. No lock may be held, and no other thread may be working for this one.
absl::Status Checkpoint();

}  // namespace gemmsmith

#endif  // GEMMSMITH_BASE_CHECKPOINT_H_
