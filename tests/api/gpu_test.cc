// The public API with the caller's GPU memory and stream, on the CUDA stand-in. That runs work only
// when something waits for it, so a missing order between streams gives a wrong answer.

#include <dlfcn.h>

#include <memory>
#include <vector>

#include "gemmsmith/gemmsmith.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/api/must.h"
#include "tests/runtime/cuda/stand_in.h"

namespace gemmsmith {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Floats = std::vector<float>;

// Shifts the rows of `state` up, and appends (last row + bias) . w.
constexpr char kModel[] = R"(
func.func @main(%w: tensor<2x2xf32>, %bias: tensor<1x2xf32>, %state: tensor<2x2xf32>)
    -> tensor<2x2xf32> {
  %last = stablehlo.slice %state [1:2, 0:2] : (tensor<2x2xf32>) -> tensor<1x2xf32>
  %sum = stablehlo.add %last, %bias : tensor<1x2xf32>
  %next = stablehlo.dot_general %sum, %w, contracting_dims = [1] x [0]
      : (tensor<1x2xf32>, tensor<2x2xf32>) -> tensor<1x2xf32>
  %new = stablehlo.concatenate %last, %next, dim = 0
      : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<2x2xf32>
  return %new : tensor<2x2xf32>
})";

v1::Compilation Compile(const char* option, const char* value) {
  return Must(v1::Compilation::FromText(
      kModel, "model.mlir",
      {{option, value}, {"weight-args", "arg0"}, {"context", "arg1"}, {"autotune-level", "0"}}));
}

template <typename... Arguments>
void Driver(const char* name, Arguments... arguments) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
  ASSERT_EQ(reinterpret_cast<int (*)(Arguments...)>(function)(arguments...), 0) << name;
}

class GpuApiTest : public StandInTest {
 protected:
  void SetUp() override {
    StandInTest::SetUp();
    void* context = nullptr;
    Driver("cuDevicePrimaryCtxRetain", &context, 0);
    Driver("cuCtxPushCurrent_v2", context);
    Driver("cuStreamCreate", &stream_, /*non-blocking*/ 1U);
  }

  void TearDown() override {
    void* context = nullptr;
    Driver("cuStreamDestroy_v2", stream_);
    for (char* allocation : allocations_) Driver("cuMemFree_v2", allocation);
    Driver("cuCtxPopCurrent_v2", &context);
    Driver("cuDevicePrimaryCtxRelease_v2", 0);
  }

  // The values arrive only once the stream has run.
  v1::Tensor Upload(const Floats& values, size_t misalignment = 0) {
    Driver("cuMemAlloc_v2", &allocations_.emplace_back(), 4 * values.size() + misalignment);
    v1::Tensor tensor(GEMMSMITH_F32, allocations_.back() + misalignment,
                      {std::ssize(values) / 2, 2});
    tensor.memory = GEMMSMITH_CUDA;
    Driver("cuMemcpyHtoDAsync_v2", tensor.data, values.data(), 4 * values.size(), stream_);
    return tensor;
  }

  Floats Download(const v1::Tensor& tensor) {
    Floats values(4);
    Driver("cuMemcpyDtoHAsync_v2", values.data(), tensor.data, 4 * values.size(), stream_);
    Driver("cuStreamSynchronize", stream_);
    return values;
  }

  void* stream_ = nullptr;
  std::vector<char*> allocations_;
  const Floats w_ = {0, 1, 2, 0};
  const Floats bias_ = {1, 0};
  const Floats state_ = {0, 0, 1, 2};
};

TEST_F(GpuApiTest, CallsAreOrderedOnTheCallersStream) {
  const v1::Executable executable = Must(Compile("device", "cuda").Load());
  EXPECT_EQ(executable.device(), "cuda:0");
  const v1::Model model = Must(executable.BindWeights({{w_.data(), {2, 2}}}));
  for (const size_t misalignment : {0, 4}) {
    const v1::Model step = Must(model.BindContext({Upload(bias_, misalignment)}, stream_));
    const v1::Tensor state = Upload(state_, misalignment);
    for (int call = 0; call < 4; ++call) {
      ASSERT_STREQ(step.Run({state}, {state}, stream_).message(), "");
    }
    EXPECT_THAT(Download(state), ElementsAre(10, 5, 10, 11));
  }
}

TEST_F(GpuApiTest, FreeingAModelReleasesItsWeightsAfterARunOnAStream) {
  const v1::Executable executable = Must(Compile("device", "cuda").Load());
  v1::Tensor w = Upload(w_);
  w.owner = std::make_shared<int>();
  Driver("cuStreamSynchronize", stream_);
  const v1::Tensor state = Upload(state_);
  ASSERT_TRUE(Must(executable.BindWeights({w})).Run({Upload(bias_), state}, {state}, stream_));
  EXPECT_EQ(w.owner.use_count(), 1);
  EXPECT_THAT(Download(state), ElementsAre(1, 2, 4, 2));
}

TEST_F(GpuApiTest, MixesHostAndDeviceMemory) {
  const v1::Executable executable = Must(Compile("device", "cuda").Load());
  const v1::Tensor w = Upload(w_);
  Driver("cuStreamSynchronize", stream_);
  const v1::Model model = Must(executable.BindWeights({w}));
  const v1::Tensor bias(bias_.data(), {1, 2});
  const v1::Tensor middle = Must(executable.AllocateResult(0, GEMMSMITH_CUDA));
  ASSERT_STREQ(model.Run({bias, {state_.data(), {2, 2}}}, {middle}).message(), "");
  Floats end(4);
  ASSERT_STREQ(model.Run({bias, middle}, {{end.data(), {2, 2}}}, stream_).message(), "");
  EXPECT_THAT(end, ElementsAre(4, 2, 4, 5));

  v1::Tensor elsewhere = middle;
  elsewhere.ordinal = 1;
  EXPECT_THAT(model.Run({bias, elsewhere}, {middle}).message(), HasSubstr("arg2 is on cuda:1"));
  v1::Tensor strided = middle;
  strided.strides = {1, 2};
  EXPECT_THAT(model.Run({bias, strided}, {middle}).message(), HasSubstr("is not dense"));
}

TEST_F(GpuApiTest, AFileRunsOnlyOnTheGpuThatItNames) {
  auto load = [](const char* target) {
    return v1::Executable::LoadBytes(
        Must(Compile("target", target).Output(GEMMSMITH_EXECUTABLE_BYTES)));
  };
  EXPECT_THAT(load("sm_90").error().message(),
              AllOf(HasSubstr("another GPU (sm_90)"), HasSubstr("--target=sm_80")));
  const v1::Model model = Must(Must(load("sm_80")).BindWeights({{w_.data(), {2, 2}}}));
  Floats result(4);
  EXPECT_TRUE(
      model.Run({{bias_.data(), {1, 2}}, {state_.data(), {2, 2}}}, {{result.data(), {2, 2}}}));
  EXPECT_THAT(result, ElementsAre(1, 2, 4, 2));
}

}  // namespace
}  // namespace gemmsmith
