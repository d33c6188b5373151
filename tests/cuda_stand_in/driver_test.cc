#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <thread>
#include <vector>

#include "tests/cuda_stand_in/abi.h"
#include "tests/cuda_stand_in/fixture.h"

namespace gemmsmith::stand_in {
namespace {

using ::testing::ElementsAre;
using ::testing::IsNan;

constexpr int kInvalid = CUDA_ERROR_INVALID_VALUE;
constexpr size_t kWord = 4;

class DriverTest : public StandInTest {
 protected:
  static int Fill(DevicePointer address, int byte, Handle stream) {
    return Cu("cuMemsetD8Async", address, static_cast<unsigned char>(byte), kWord, stream);
  }

  int EndCapture() { return Cu("cuStreamEndCapture", stream_, &graph_); }

  Handle graph_ = 0;
};

TEST_F(DriverTest, NewMemoryIsPoisonedAndNoBetterAlignedThanPromised) {
  const DevicePointer address = Allocate(4);
  EXPECT_EQ(address % 512, 256);
  EXPECT_THAT(Download<float>(address, 1), ElementsAre(IsNan()));
}

TEST_F(DriverTest, TheHostCannotTouchDeviceMemory) {
  auto* pointer = reinterpret_cast<volatile char*>(Allocate(4));
  EXPECT_DEATH(*pointer = 0, "");
}

TEST_F(DriverTest, RefusesBadCopies) {
  const DevicePointer address = Allocate(8);
  int host = 0;
  EXPECT_REFUSED(Cu("cuMemcpyHtoDAsync_v2", address + 5, &host, kWord, stream_), kInvalid,
                 "4 bytes at offset 5 of an allocation of 8");
  EXPECT_REFUSED(Cu("cuMemcpyHtoDAsync_v2", &host, &host, kWord, stream_), kInvalid,
                 "is not device memory");
  EXPECT_REFUSED(Cu("cuMemcpyDtoHAsync_v2", address, address, kWord, stream_), kInvalid,
                 "is not host memory");
  EXPECT_REFUSED(Cu("cuMemcpyDtoDAsync_v2", address + 2, address, kWord, stream_), kInvalid,
                 "overlap");
  EXPECT_REFUSED(Cu("cuMemFree_v2", address + 1), kInvalid, "not the start");
  ASSERT_EQ(Cu("cuMemFree_v2", address), 0);
  EXPECT_REFUSED(Fill(address, 0, stream_), kInvalid, "freed");
}

TEST_F(DriverTest, SettingsDescribeTheMachine) {
  Set("MEMORY", "1000");
  DevicePointer address = Allocate(600);
  EXPECT_EQ(Cu("cuMemAlloc_v2", &address, size_t{600}), CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_REFUSED(Cu("cuMemAlloc_v2", &address, size_t{0}), kInvalid, "the size is 0");
  int value = 0;
  Set("CAPABILITY", "90");
  Cu("cuDeviceGetAttribute", &value, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0);
  EXPECT_EQ(value, 9);
  Set("DRIVER_VERSION", "11080");
  Cu("cuDriverGetVersion", &value);
  EXPECT_EQ(value, 11080);
  Set("DEVICES", "0");
  EXPECT_EQ(Cu("cuInit", 0), CUDA_ERROR_NO_DEVICE);
}

TEST_F(DriverTest, AbortStopsAtAMisuseButNotAtAPlainNo) {
  Set("ABORT", "1");
  int device = 0;
  EXPECT_EQ(Cu("cuDeviceGet", &device, 7), CUDA_ERROR_INVALID_DEVICE);
  EXPECT_DEATH(Cu("cuInit", 1), "cuda stand-in: cuInit: the flags must be 0");
}

TEST_F(DriverTest, EachThreadNeedsTheContextAndHandlesBelongToOne) {
  std::thread([&] {
    EXPECT_REFUSED(Wait(), CUDA_ERROR_INVALID_CONTEXT, "no current context");
  }).join();
  const Handle old_stream = stream_;
  Restart();
  EXPECT_REFUSED(Cu("cuStreamSynchronize", old_stream), CUDA_ERROR_INVALID_HANDLE, "the stream");
}

TEST_F(DriverTest, WorkRunsOnlyWhenSomethingWaitsForIt) {
  const DevicePointer address = Upload<int>({7});
  int host = 0;
  ASSERT_EQ(Cu("cuMemcpyDtoHAsync_v2", &host, address, kWord, stream_), 0);
  EXPECT_EQ(host, 0);
  ASSERT_EQ(Wait(), 0);
  EXPECT_EQ(host, 7);
}

TEST_F(DriverTest, StreamsAreOrderedOnlyByEvents) {
  const DevicePointer address = Upload<int>({7});
  const Handle other = Create("cuStreamCreate", CU_STREAM_NON_BLOCKING);
  const Handle event = Create("cuEventCreate", 0);
  ASSERT_EQ(Fill(address, 0, other), 0);
  ASSERT_EQ(Cu("cuEventRecord", event, other), 0);
  ASSERT_EQ(Fill(address, 1, other), 0);
  EXPECT_THAT(Download<int>(address, 1), ElementsAre(7));
  ASSERT_EQ(Cu("cuStreamWaitEvent", stream_, event, 0), 0);
  EXPECT_THAT(Download<int>(address, 1), ElementsAre(0));
}

TEST_F(DriverTest, OnlyABlockingStreamFollowsTheDefaultStream) {
  const DevicePointer address = Upload<int>({7});
  ASSERT_EQ(Fill(address, 0, /*stream=*/0), 0);
  EXPECT_THAT(Download<int>(address, 1), ElementsAre(7));
  stream_ = Create("cuStreamCreate", 0);
  EXPECT_THAT(Download<int>(address, 1), ElementsAre(0));
}

TEST_F(DriverTest, ElapsedTimeNeedsFinishedEventsWithTiming) {
  const Handle timed = Create("cuEventCreate", 0);
  const Handle untimed = Create("cuEventCreate", CU_EVENT_DISABLE_TIMING);
  for (const Handle event : {untimed, timed}) ASSERT_EQ(Cu("cuEventRecord", event, stream_), 0);
  float time = -1;
  EXPECT_REFUSED(Cu("cuEventElapsedTime", &time, timed, timed), CUDA_ERROR_NOT_READY, "waited");
  ASSERT_EQ(Cu("cuEventSynchronize", timed), 0);
  EXPECT_REFUSED(Cu("cuEventElapsedTime", &time, untimed, timed), CUDA_ERROR_INVALID_HANDLE,
                 "timing disabled");
  EXPECT_EQ(Cu("cuEventElapsedTime", &time, timed, timed), 0);
  EXPECT_EQ(time, 0);
}

TEST_F(DriverTest, AGraphRunsAtLaunchAndMustNotOutliveItsMemory) {
  const DevicePointer address = Upload<int>({7});
  ASSERT_EQ(BeginCapture(), 0);
  ASSERT_EQ(Fill(address, 0, stream_), 0);
  ASSERT_EQ(EndCapture(), 0);
  const Handle executable = Create("cuGraphInstantiateWithFlags", graph_, uint64_t{0});
  EXPECT_THAT(Download<int>(address, 1), ElementsAre(7));
  ASSERT_EQ(Cu("cuGraphLaunch", executable, stream_), 0);
  EXPECT_THAT(Download<int>(address, 1), ElementsAre(0));

  ASSERT_EQ(Cu("cuMemFree_v2", address), 0);
  ASSERT_EQ(Cu("cuGraphLaunch", executable, stream_), 0);
  EXPECT_REFUSED(Wait(), CUDA_ERROR_ILLEGAL_ADDRESS, "freed");
  DevicePointer another = 0;
  EXPECT_EQ(Cu("cuMemAlloc_v2", &another, kWord), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST_F(DriverTest, AllocatingOrWaitingSpoilsACapture) {
  constexpr int kUnsupported = CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  DevicePointer address = 0;
  ASSERT_EQ(BeginCapture(), 0);
  EXPECT_REFUSED(Cu("cuMemAlloc_v2", &address, kWord), kUnsupported, "while a stream captures");
  EXPECT_EQ(EndCapture(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  ASSERT_EQ(BeginCapture(), 0);
  EXPECT_REFUSED(Wait(), kUnsupported, "the stream is capturing");
  EXPECT_EQ(EndCapture(), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_REFUSED(Cu("cuStreamBeginCapture_v2", Handle{0}, 0), kUnsupported, "default stream");
}

TEST_F(DriverTest, AThreadLocalCaptureBindsOnlyItsOwnThread) {
  ASSERT_EQ(BeginCapture(), 0);
  std::thread([&] {
    Cu("cuCtxPushCurrent_v2", context_);
    EXPECT_NE(Allocate(4), 0);
    EXPECT_REFUSED(EndCapture(), CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread");
  }).join();
  EXPECT_EQ(EndCapture(), 0);
}

TEST_F(DriverTest, AForkOfACaptureMustBeJoined) {
  const DevicePointer address = Allocate(4);
  const Handle other = Create("cuStreamCreate", CU_STREAM_NON_BLOCKING);
  const Handle event = Create("cuEventCreate", 0);
  const auto order = [&](Handle first, Handle second) {
    EXPECT_EQ(Cu("cuEventRecord", event, first), 0);
    EXPECT_EQ(Cu("cuStreamWaitEvent", second, event, 0), 0);
  };
  for (const bool joins : {true, false}) {
    ASSERT_EQ(BeginCapture(), 0);
    order(stream_, other);
    ASSERT_EQ(Fill(address, 0, other), 0);
    if (joins) order(other, stream_);
    EXPECT_EQ(EndCapture(), joins ? 0 : CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
  }
}

TEST_F(DriverTest, ACaptureForbidsSynchronisingTheDeviceOnAnyThread) {
  ASSERT_EQ(BeginCapture(), 0);
  std::jthread([&] {
    ASSERT_EQ(Cu("cuCtxPushCurrent_v2", context_), 0);
    EXPECT_REFUSED(Cu("cuCtxSynchronize"), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "is capturing");
  }).join();
}

}  // namespace
}  // namespace gemmsmith::stand_in
