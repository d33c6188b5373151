#include "base/checkpoint.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <ctime>
#include <thread>
#include <utility>

namespace gemmsmith {
namespace {

// Prompt to a person, and rare enough for a check that has to wait 5 ms for Python's lock.
constexpr int64_t kCheckMilliseconds = 200;

// A fork takes several times this long.
constexpr std::chrono::microseconds kForkPoll{100};

struct ThreadState {
  int depth = 0;  // Of CallScopes.
  int (*check)(void*) = nullptr;
  void* user = nullptr;
  int64_t next_check = 0;  // 0 until the call's first checkpoint.
  bool interrupted = false;
};

constinit thread_local ThreadState this_thread;
constinit std::atomic<int> threads_inside = 0;
constinit std::atomic<bool> forking = false;

void Enter() {
  for (++threads_inside; forking; ++threads_inside) {
    --threads_inside;
    while (forking) std::this_thread::sleep_for(kForkPoll);
  }
}

int OwnCount() { return this_thread.depth > 0 ? 1 : 0; }

void BeforeFork() {
  while (forking.exchange(true)) std::this_thread::sleep_for(kForkPoll);
  while (threads_inside > OwnCount()) std::this_thread::sleep_for(kForkPoll);
}

void InParent() { forking = false; }

void InChild() {
  threads_inside = OwnCount();
  forking = false;
}

[[maybe_unused]] const int kWatchingForks = pthread_atfork(BeforeFork, InParent, InChild);

// The coarse clock is read from memory, with no system call or time-stamp counter.
int64_t Milliseconds() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

bool CheckIsDue(ThreadState& state) {
  if (state.check == nullptr || state.interrupted) return false;
  const int64_t now = Milliseconds();
  if (now < state.next_check) return false;
  return std::exchange(state.next_check, now + kCheckMilliseconds) != 0;
}

}  // namespace

CallScope::CallScope() {
  if (this_thread.depth++ > 0) return;
  Enter();
  this_thread.next_check = 0;
}

CallScope::~CallScope() {
  if (--this_thread.depth > 0) return;
  --threads_inside;
  this_thread.interrupted = false;
}

OutsideScope::OutsideScope() : depth_(std::exchange(this_thread.depth, 0)) {
  if (depth_ > 0) --threads_inside;
}

OutsideScope::~OutsideScope() {
  if (depth_ > 0) Enter();
  this_thread.depth = depth_;
}

void SetInterruptCheck(int (*check)(void* user), void* user) {
  this_thread.check = check;
  this_thread.user = user;
}

absl::Status Checkpoint() {
  ThreadState& state = this_thread;
  if (state.depth == 0) return absl::OkStatus();
  if (const bool due = CheckIsDue(state); due || forking.load(std::memory_order_relaxed)) {
    const OutsideScope outside;
    if (due) state.interrupted = state.check(state.user) != 0;
  }
  return state.interrupted ? absl::CancelledError("interrupted") : absl::OkStatus();
}

}  // namespace gemmsmith
