// Calls the C API from Python's threads: without the GIL, open to Ctrl-C, and safely at exit.

#ifndef GEMMSMITH_PYTHON_THREADS_H_
#define GEMMSMITH_PYTHON_THREADS_H_

#include <functional>

#include "gemmsmith/c_api.h"
#include "python/arrays.h"

namespace gemmsmith::python {

// Call it once, on import.
void WatchProcess();

// Guards everything that Python calls in this module. A finalising interpreter ends its daemon
// threads by unwinding their stacks, which C++ frames turn into an abort. So the interpreter waits
// just before that until no other thread is in a NativeCall, and they sleep for ever instead.
class NativeCall {
 public:
  NativeCall();
  NativeCall(const NativeCall&) = delete;
  NativeCall& operator=(const NativeCall&) = delete;
  ~NativeCall();
};

// Releases the GIL while it lives. The C API's checkpoints run Python's signal handlers, and a call
// is interrupted if one of them raises.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  PyThreadState* state_;
};

// Frees the error, and raises what a signal handler raised or else the package's exception.
void Check(gemmsmith_error* error);

template <typename Function, typename... Arguments>
void Call(Function function, Arguments... arguments) {
  Check([&] {
    const Unlocked unlocked;
    return function(arguments...);
  }());
}

// For compiling, where checkpoints can be seconds apart. `work` gets a thread of its own, and after
// an interruption it is left to stop by itself, so it must own all that it uses.
void CallInBackground(std::function<gemmsmith_error*()> work);

}  // namespace gemmsmith::python

#endif  // GEMMSMITH_PYTHON_THREADS_H_
