// The driver's entry points for streams, events and capture.

#include <chrono>
#include <cmath>
#include <memory>
#include <thread>
#include <utility>

#include "tests/cuda_stand_in/abi.h"
#include "tests/cuda_stand_in/driver.h"
#include "tests/cuda_stand_in/outcome.h"

namespace gemmsmith::stand_in {
namespace {

constexpr int kInvalid = CUDA_ERROR_INVALID_VALUE;

template <typename T>
Outcome RequireFound(const T& found, const char* what) {
  STAND_IN_REQUIRE(found, CUDA_ERROR_INVALID_HANDLE, "the %s is not one of this context", what);
  return {};
}

Outcome Spoil(Capture& capture, int code, const char* reason) {
  capture.invalidated = true;
  return Misuse(code, "%s", reason);
}

Outcome RequireNotCaptured(const Event& event) {
  if (!event.capture) return {};
  return Spoil(*event.capture, CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
}

// Waiting for a captured event brings a stream into the capture, or joins two that are in it.
Outcome WaitInCapture(const Context& context, Stream& stream, const Event& event) {
  Capture& capture = *event.capture;
  STAND_IN_REQUIRE(!capture.ended, CUDA_ERROR_CAPTURED_EVENT, "the event's capture has ended");
  if (&stream == context.legacy_stream.get()) {
    return Spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                 "the default stream cannot capture");
  }
  if (stream.capture && stream.capture != event.capture) {
    return Spoil(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures would merge");
  }
  stream.capture = event.capture;
  if (event.stream.get() != &stream && event.position == event.stream->captured &&
      capture.unjoined.erase(event.stream.get()) != 0) {
    capture.unjoined.insert(&stream);
    ++stream.captured;
  }
  return {};
}

double NowInMilliseconds() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(now).count();
}

}  // namespace

extern "C" {

int cuStreamCreate(Handle* handle, unsigned flags) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    STAND_IN_REQUIRE(flags <= CU_STREAM_NON_BLOCKING, kInvalid, "unknown flags %#x", flags);
    auto stream = std::make_shared<Stream>();
    stream->blocking = flags != CU_STREAM_NON_BLOCKING;
    *handle = context.streams.Add(std::move(stream));
    return {};
  });
}

// Work that is pending still runs, but this call does not wait for it.
int cuStreamDestroy_v2(Handle handle) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    const std::shared_ptr<Stream> stream = context.FindStream(handle);
    STAND_IN_TRY(RequireFound(stream && stream != context.legacy_stream, "stream"));
    STAND_IN_REQUIRE(!stream->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing");
    stream->destroyed = true;
    if (stream->pending.empty()) context.streams.Remove(handle);
    return {};
  });
}

int cuStreamSynchronize(Handle handle) {
  const char* call = __func__;
  return CallInContext(call, [&](Context& context) -> Outcome {
    const std::shared_ptr<Stream> stream = context.FindStream(handle);
    STAND_IN_TRY(RequireFound(stream, "stream"));
    if (stream->capture) {
      return Spoil(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                   "the stream is capturing");
    }
    // An empty step takes on the ordering between blocking streams and the default one.
    STAND_IN_TRY(context.Enqueue(handle, {call, [](Memory&) { return Outcome(); }}));
    return context.RunUntil(*stream, stream->enqueued);
  });
}

int cuStreamWaitEvent(Handle stream_handle, Handle event_handle, unsigned flags) {
  const char* call = __func__;
  return CallInContext(call, [&](Context& context) -> Outcome {
    const std::shared_ptr<Stream> stream = context.FindStream(stream_handle);
    const std::shared_ptr<Event> event = context.events.Find(event_handle);
    STAND_IN_TRY(RequireFound(stream, "stream"));
    STAND_IN_TRY(RequireFound(event, "event"));
    STAND_IN_REQUIRE(flags == 0, kInvalid, "unknown flags %#x", flags);
    if (!event->stream) return {};
    if (event->capture) return WaitInCapture(context, *stream, *event);
    if (stream->capture) {
      return Spoil(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
                   "a capture would depend on work outside it");
    }
    const auto wait = [&context, other = event->stream, position = event->position](Memory&) {
      return context.RunUntil(*other, position);
    };
    return context.Enqueue(stream_handle, {call, wait});
  });
}

int cuEventCreate(Handle* handle, unsigned flags) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    STAND_IN_REQUIRE(flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), kInvalid,
                     "unknown flags %#x", flags);
    auto event = std::make_shared<Event>();
    event->timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
    *handle = context.events.Add(std::move(event));
    return {};
  });
}

int cuEventDestroy_v2(Handle event) {
  return CallInContext(__func__, [&](Context& context) {
    return RequireFound(context.events.Remove(event), "event");
  });
}

int cuEventRecord(Handle event_handle, Handle stream_handle) {
  const char* call = __func__;
  return CallInContext(call, [&](Context& context) -> Outcome {
    const std::shared_ptr<Stream> stream = context.FindStream(stream_handle);
    const std::shared_ptr<Event> event = context.events.Find(event_handle);
    STAND_IN_TRY(RequireFound(stream, "stream"));
    STAND_IN_TRY(RequireFound(event, "event"));
    const auto time = std::make_shared<double>(NAN);
    const auto stamp = [time](Memory&) {
      *time = NowInMilliseconds();
      return Outcome();
    };
    if (!stream->capture) STAND_IN_TRY(context.Enqueue(stream_handle, {call, stamp}));
    *event = {event->timed, stream, stream->capture ? stream->captured : stream->enqueued,
              stream->capture, time};
    return {};
  });
}

int cuEventSynchronize(Handle handle) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    const std::shared_ptr<Event> event = context.events.Find(handle);
    STAND_IN_TRY(RequireFound(event, "event"));
    STAND_IN_TRY(RequireNotCaptured(*event));
    return event->stream ? context.RunUntil(*event->stream, event->position) : Outcome();
  });
}

int cuEventElapsedTime(float* milliseconds, Handle start_handle, Handle end_handle) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    const std::shared_ptr<Event> start = context.events.Find(start_handle);
    const std::shared_ptr<Event> end = context.events.Find(end_handle);
    for (const Event* event : {start.get(), end.get()}) {
      STAND_IN_TRY(RequireFound(event, "event"));
      STAND_IN_TRY(RequireNotCaptured(*event));
      STAND_IN_REQUIRE(event->timed && event->stream, CUDA_ERROR_INVALID_HANDLE,
                       "an event has timing disabled, or was never recorded");
      STAND_IN_REQUIRE(!std::isnan(*event->milliseconds), CUDA_ERROR_NOT_READY,
                       "nothing has waited for an event");
    }
    *milliseconds = static_cast<float>(*end->milliseconds - *start->milliseconds);
    return {};
  });
}

int cuStreamBeginCapture_v2(Handle handle, int mode) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    const std::shared_ptr<Stream> stream = context.FindStream(handle);
    STAND_IN_TRY(RequireFound(stream, "stream"));
    STAND_IN_REQUIRE(stream != context.legacy_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                     "the default stream cannot capture");
    STAND_IN_REQUIRE(!stream->capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
    STAND_IN_REQUIRE(mode >= 0 && mode <= CU_STREAM_CAPTURE_MODE_RELAXED, kInvalid,
                     "unknown mode %d", mode);
    stream->capture = std::make_shared<Capture>(
        Capture{.origin = stream.get(), .mode = mode, .thread = std::this_thread::get_id()});
    return {};
  });
}

int cuStreamEndCapture(Handle handle, Handle* graph) {
  return CallInContext(__func__, [&](Context& context) -> Outcome {
    *graph = 0;
    const std::shared_ptr<Stream> stream = context.FindStream(handle);
    STAND_IN_TRY(RequireFound(stream, "stream"));
    const std::shared_ptr<Capture> capture = stream->capture;
    STAND_IN_REQUIRE(capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    STAND_IN_REQUIRE(capture->origin == stream.get(), CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
                     "the capture began in another stream");
    STAND_IN_REQUIRE(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                         capture->thread == std::this_thread::get_id(),
                     CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread");
    capture->ended = true;
    for (const auto& [unused, other] : context.streams.all()) {
      if (other->capture == capture) other->capture = nullptr;
    }
    if (capture->invalidated) {
      return Decline(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture has already failed");
    }
    capture->unjoined.erase(stream.get());
    STAND_IN_REQUIRE(capture->unjoined.empty(), CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                     "a stream that forked from the capture was not joined");
    *graph = context.graphs.Add(std::make_shared<Graph>(Graph{std::move(capture->work)}));
    return {};
  });
}

}  // extern "C"
}  // namespace gemmsmith::stand_in
