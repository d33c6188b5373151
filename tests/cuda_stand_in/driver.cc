#include "tests/cuda_stand_in/driver.h"

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace gemmsmith::stand_in {
namespace {

void Append(Stream& stream, Work work) {
  stream.pending.push_back(std::move(work));
  ++stream.enqueued;
}

// Makes `waiter` wait for everything that `other` has been given so far.
void OrderAfter(Context& context, Stream& waiter, const std::shared_ptr<Stream>& other) {
  if (other->pending.empty()) return;
  Append(waiter, {"the default stream", [&context, other, position = other->enqueued](Memory&) {
                    return context.RunUntil(*other, position);
                  }});
}

}  // namespace

Handle NewHandle() {
  static std::atomic<Handle> next = uint64_t{1} << 53;
  return next += 16;
}

std::shared_ptr<Stream> Context::FindStream(Handle stream) const {
  if (stream <= 1) return legacy_stream;
  std::shared_ptr<Stream> found = streams.Find(stream);
  return found != nullptr && !found->destroyed ? found : nullptr;
}

Outcome Context::Enqueue(Handle handle, Work work) {
  const std::shared_ptr<Stream> stream = FindStream(handle);
  STAND_IN_REQUIRE(stream, CUDA_ERROR_INVALID_HANDLE, "the stream is not one of this context");
  if (Capture* capture = stream->capture.get()) {
    if (capture->invalidated) {
      return Decline(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture has already failed");
    }
    capture->work.push_back(std::move(work));
    capture->unjoined.insert(stream.get());
    ++stream->captured;
    return {};
  }
  if (stream == legacy_stream) {
    for (const auto& [unused, other] : streams.all()) {
      if (!other->blocking) continue;
      if (other->capture) other->capture->invalidated = true;
      STAND_IN_REQUIRE(!other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                       "the default stream is used while a blocking stream captures");
      OrderAfter(*this, *stream, other);
    }
  } else if (stream->blocking) {
    OrderAfter(*this, *stream, legacy_stream);
  }
  Append(*stream, std::move(work));
  return {};
}

Outcome Context::RunUntil(Stream& stream, uint64_t position) {
  while (fault.ok() && stream.enqueued - stream.pending.size() < position) {
    const Work work = std::move(stream.pending.front());
    stream.pending.pop_front();
    const Outcome outcome = work.run(memory);
    if (!outcome.ok() && fault.ok()) {
      fault = Decline(Report(work.call, outcome), "earlier work has faulted on the device");
    }
  }
  return fault;
}

Outcome Context::Synchronize() {
  for (const auto& [unused, stream] : streams.all()) {
    STAND_IN_TRY(RunUntil(*stream, stream->enqueued));
  }
  return RunUntil(*legacy_stream, legacy_stream->enqueued);
}

Outcome Context::RequireNoCapture() {
  for (const auto& [unused, stream] : streams.all()) {
    Capture* capture = stream->capture.get();
    if (capture == nullptr || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    if (capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
        capture->thread == std::this_thread::get_id()) {
      capture->invalidated = true;
      return Misuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed while a stream captures");
    }
  }
  return {};
}

Handles<Context>& Contexts() {
  static auto* const contexts = new Handles<Context>;
  return *contexts;
}

std::vector<Handle>& ContextStack() {
  thread_local std::vector<Handle> stack;
  return stack;
}

std::shared_ptr<Context> CurrentContext() {
  return ContextStack().empty() ? nullptr : Contexts().Find(ContextStack().back());
}

int Call(const char* name, const std::function<Outcome()>& body) {
  static auto* const mutex = new std::mutex;
  const std::lock_guard lock(*mutex);
  return Report(name, body());
}

int CallInContext(const char* name, const std::function<Outcome(Context&)>& body) {
  return Call(name, [&]() -> Outcome {
    const std::shared_ptr<Context> context = CurrentContext();
    STAND_IN_REQUIRE(context, CUDA_ERROR_INVALID_CONTEXT, "this thread has no current context");
    STAND_IN_TRY(context->fault);
    return body(*context);
  });
}

Outcome BindHandle(const LibraryCodes& codes, LibraryHandle& handle) {
  const std::shared_ptr<Context> context = CurrentContext();
  STAND_IN_REQUIRE(context, codes.not_initialized, "this thread has no current context");
  STAND_IN_TRY(WithCode(codes.not_initialized, context->fault));
  handle.context = context;
  return WithCode(codes.not_initialized, context->RequireNoCapture());
}

Outcome CheckHandle(const LibraryCodes& codes, const LibraryHandle* handle) {
  STAND_IN_REQUIRE(handle, codes.not_initialized, "the handle is unknown or destroyed");
  const std::shared_ptr<Context> context = handle->context.lock();
  STAND_IN_REQUIRE(context, codes.not_initialized, "the handle has outlived its context");
  STAND_IN_REQUIRE(context == CurrentContext(), codes.execution_failed,
                   "the handle's context is not current on this thread");
  return WithCode(codes.execution_failed, context->fault);
}

Outcome ReleaseHandle(const LibraryCodes& codes, const LibraryHandle* handle) {
  STAND_IN_TRY(CheckHandle(codes, handle));
  STAND_IN_TRY(WithCode(codes.execution_failed, CurrentContext()->RequireNoCapture()));
  return WithCode(codes.execution_failed, CurrentContext()->Synchronize());
}

}  // namespace gemmsmith::stand_in
