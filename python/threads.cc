#include "python/threads.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <memory>
#include <thread>
#include <utility>

namespace gemmsmith::python {
namespace {

using std::chrono::milliseconds;

// How soon a waiting thread sees a signal.
constexpr milliseconds kSignalPoll{50};

// Longer than the library goes between two checks, so that interrupted work usually has stopped,
// and tidied up, before the exception is raised.
constexpr milliseconds kTimeToStop{400};

// A thread that takes longer than this to reach a checkpoint is stuck, as on a pipe.
constexpr milliseconds kTimeToExit{10'000};

std::atomic<pthread_t> main_thread;  // The only one on which Python runs signal handlers.
std::atomic<bool> exit_hooks_ran = false;
std::atomic<pthread_t> exiting_thread = 0;
std::atomic<int> native_calls = 0;
thread_local int own_native_calls = 0;
std::atomic<int> background_threads = 0;

bool AnotherThreadIsExiting() { return exiting_thread != 0 && exiting_thread != pthread_self(); }

// The thread must not hold the GIL.
[[noreturn]] void SleepForEver() {
  native_calls -= own_native_calls;
  while (true) pause();
}

void WaitUntil(const std::atomic<int>& count, int value) {
  const auto deadline = std::chrono::steady_clock::now() + kTimeToExit;
  while (count > value && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(milliseconds(1));
  }
}

void StopOtherThreads() {
  exiting_thread = pthread_self();
  const nb::gil_scoped_release unlocked;
  WaitUntil(native_calls, own_native_calls);
  // Registered last, it runs before any static object that a compile may be using is destroyed.
  std::atexit([] { WaitUntil(background_threads, 0); });
}

// Leaves a handler's exception pending.
int IsInterrupted(void* /*unused*/) {
  if (AnotherThreadIsExiting()) return 1;
  if (pthread_self() != main_thread) return 0;
  const nb::gil_scoped_acquire locked;
  return PyErr_CheckSignals();
}

struct BackgroundJob {
  ~BackgroundJob() { gemmsmith_error_free(error); }

  std::function<gemmsmith_error*()> work;
  std::atomic<bool> abandoned = false;
  gemmsmith_error* error = nullptr;
  std::promise<void> finished;
};

void RunJob(std::shared_ptr<BackgroundJob> job) {
  gemmsmith_set_interrupt_check(
      [](void* user) -> int { return static_cast<BackgroundJob*>(user)->abandoned; }, job.get());
  job->error = std::exchange(job->work, nullptr)();
  job->finished.set_value();
  job = nullptr;
  --background_threads;
}

}  // namespace

void WatchProcess() {
  main_thread =
      nb::cast<pthread_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] {
    main_thread = pthread_self();
    native_calls = own_native_calls;
    background_threads = 0;
  });
  // Python drops its exit hooks' arguments after the last hook has run, so a hook may still join a
  // thread that uses Gemmsmith. multiprocessing drops them in a new child too, without running any.
  const nb::capsule last_of_all(&exit_hooks_ran, [](void* /*unused*/) noexcept {
    if (exit_hooks_ran) StopOtherThreads();
  });
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([](nb::handle /*capsule*/) { exit_hooks_ran = true; }), last_of_all);
}

NativeCall::NativeCall() {
  if (AnotherThreadIsExiting()) {
    PyEval_SaveThread();
    SleepForEver();
  }
  ++native_calls;
  ++own_native_calls;
}

NativeCall::~NativeCall() {
  --native_calls;
  --own_native_calls;
}

Unlocked::Unlocked() : state_(PyEval_SaveThread()) {
  gemmsmith_set_interrupt_check(IsInterrupted, nullptr);
}

Unlocked::~Unlocked() {
  if (AnotherThreadIsExiting()) SleepForEver();
  PyEval_RestoreThread(state_);
}

void Check(gemmsmith_error* error) {
  const std::unique_ptr<gemmsmith_error, decltype(&gemmsmith_error_free)> held(
      error, gemmsmith_error_free);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (error != nullptr) Raise(gemmsmith_error_code(error), gemmsmith_error_message(error));
}

void CallInBackground(std::function<gemmsmith_error*()> work) {
  const auto job = std::make_shared<BackgroundJob>();
  job->work = std::move(work);
  const std::future<void> finished = job->finished.get_future();
  std::thread(RunJob, job).detach();
  ++background_threads;
  Call([&]() -> gemmsmith_error* {
    while (finished.wait_for(kSignalPoll) == std::future_status::timeout) {
      if (IsInterrupted(nullptr) == 0) continue;
      job->abandoned = true;
      finished.wait_for(kTimeToStop);
      return nullptr;
    }
    return std::exchange(job->error, nullptr);
  });
}

}  // namespace gemmsmith::python
