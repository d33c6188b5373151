#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "tests/cuda_stand_in/abi.h"
#include "tests/cuda_stand_in/fixture.h"
#include "tests/cuda_stand_in/numbers.h"

namespace gemmsmith::stand_in {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

constexpr int kFailed = CUDA_ERROR_LAUNCH_FAILED;
constexpr size_t kWords = 256;

// A kernel in which %t is the thread, %out the buffer, %mine the thread's word of it, and %slot its
// word of `tile`.
std::string Module(const std::string& body) {
  return absl::StrCat(R"(.version 7.8
.target sm_80
.address_size 64
.global .align 4 .b8 table[8] = {1, 0, 0, 0, 2, 1};
.visible .entry test(.param .u64 .ptr .align 1 buffer) .maxntid 128 {
  .reg .pred %p<3>; .reg .b16 %h<3>; .reg .b32 %r<3>, %t, %slot; .reg .b64 %d<3>, %out, %mine;
  .shared .align 4 .b8 tile[256];
  .local .align 4 .b8 stack[8];
  ld.param.b64 %out, [buffer];
  mov.u32 %t, %tid.x;
  mad.wide.u32 %mine, %t, 4, %out;
  mov.u32 %slot, tile;
  mad.lo.s32 %slot, %t, 4, %slot;
)",
                      body, "\n  ret;\n}\n");
}

class PtxTest : public StandInTest {
 protected:
  int Load(const std::string& text) {
    return Cu("cuModuleLoadDataEx", &module_, text.c_str(), 0, nullptr, nullptr);
  }

  // In a fresh context, so that an earlier fault does not count.
  int Launch(const std::string& body, int threads = 1, int blocks = 1) {
    Restart();
    if (const int status = Load(Module(body))) return status;
    out_ = Upload(std::vector<uint32_t>(kWords));
    std::array<void*, 1> arguments = {&out_};
    const int status = Cu("cuLaunchKernel", Create("cuModuleGetFunction", module_, "test"), blocks,
                          1, 1, threads, 1, 1, 0, stream_, arguments.data(), nullptr);
    return status != 0 ? status : Wait();
  }

  // Each thread's %r0.
  std::vector<uint32_t> Results(const std::string& body, int threads) {
    EXPECT_EQ(Launch(body + " st.global.b32 [%mine], %r0;", threads), 0);
    return Download<uint32_t>(out_, threads);
  }

  Handle module_ = 0;
  DevicePointer out_ = 0;
};

// Triton knows the hardware's layout of fragments, so its kernels judge the interpreter's.
TEST_F(PtxTest, TritonsTensorCoreKernelsGiveTheProduct) {
  for (const std::string type : {"fp16", "bf16"}) {
    std::stringstream text;
    text << std::ifstream("tests/cuda_stand_in/triton/" + type + ".ptx").rdbuf();
    ASSERT_EQ(Load(text.str()), 0);
    const auto value = [](int i) { return i * i % 251 % 15 - 7; };
    std::vector<uint16_t> numbers(32 * 32 + 32 * 16);
    for (int i = 0; uint16_t& number : numbers)
      number = type == "fp16" ? Half::From(value(i++)).bits : Bfloat::From(value(i++)).bits;
    std::vector<float> expected(size_t{32} * 16);
    for (int i = 0; i < 32 * 16 * 32; ++i)
      expected[i / 32] += static_cast<float>(value(i / 512 * 32 + i % 32) *
                                             value(1024 + i % 32 * 16 + i / 32 % 16));
    DevicePointer a = Upload(numbers);
    DevicePointer b = a + 2048;
    DevicePointer d = Upload(std::vector<float>(expected.size()));
    std::array<void*, 5> arguments = {&a, &b, &d, &out_, &out_};
    ASSERT_EQ(Cu("cuLaunchKernel", Create("cuModuleGetFunction", module_, "product"), 1, 1, 1, 32,
                 1, 1, 8192, stream_, arguments.data(), nullptr),
              0);
    EXPECT_EQ(Download<float>(d, expected.size()), expected);
  }
}

// The expected values are worked out from the definitions in the PTX ISA.
TEST_F(PtxTest, InstructionsFollowTheIsaAtTheirEdges) {
  struct Case {
    const char* code;
    uint32_t r0;
  };
  const std::vector<Case> cases = {
      {"mul.hi.s32 %r0, -2, 3;", 0xFFFFFFFF},
      {"mul.hi.u32 %r0, -2, 3;", 2},
      {"mul.wide.s16 %r0, -2, 3;", 0xFFFFFFFA},
      {"mul.hi.u64 %d0, -1, 0x500000000; mov.b64 {_, %r0}, %d0;", 4},
      {"div.s32 %r0, -7, 2;", 0xFFFFFFFD},
      {"div.s32 %r0, -2147483648, -1;", 0x80000000},
      {"rem.s32 %r0, -7, 2;", 0xFFFFFFFF},
      {"shl.b32 %r0, 1, 32;", 0},
      {"shr.s32 %r0, -8, 40;", 0xFFFFFFFF},
      {"shr.u16 %h0, -8, 1; cvt.u32.u16 %r0, %h0;", 0x7FFC},
      {"min.u32 %r0, -1, 5;", 5},
      {"bfe.s32 %r0, 0xF80, 4, 8;", 0xFFFFFFF8},
      {"bfe.u32 %r0, 0xF0000000, 28, 8;", 15},
      {"bfi.b32 %r0, 0xAB, 0x11111111, 8, 4;", 0x11111B11},
      {"prmt.b32 %r0, 0x03020180, 0x07060504, 0x8741U;", 0xFF070401},
      {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3},
      {"clz.b64 %r0, 1;", 63},
      {"add.cc.u32 %r1, -1, 1; addc.u32 %r0, 5, 0;", 6},
      {"sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 0;", 4},
      {"mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1;", 0xFFFFFF80},
      {"mov.b32 %r1, -5; cvt.s64.s32 %d0, %r1; mov.b64 {_, %r0}, %d0;", 0xFFFFFFFF},
      {"mov.b32 %r1, 300; cvt.sat.u8.s32 %r0, %r1;", 255},
      {"fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002;", 0x28800000},
      {"sub.rn.f32 %r0, 0f7F800000, 0f7F800000;", 0x7FFFFFFF},
      {"mul.rn.f32 %r0, 0f00800000, 0f3F000000;", 0x00400000},
      {"mul.rn.ftz.f32 %r0, 0f00800000, 0f3F000000;", 0},
      {"max.f32 %r0, 0f7FC00000, 0f3F800000;", 0x3F800000},
      {"max.NaN.f32 %r0, 0f7FC00000, 0f3F800000;", 0x7FFFFFFF},
      {"min.f32 %r0, 0f00000000, 0f80000000;", 0x80000000},
      {"copysign.f32 %r0, 0fBF800000, 0f40000000;", 0xC0000000},
      {"setp.ne.f32 %p0, 0f7FC00000, 0f00000000; selp.b32 %r0, 1, 2, %p0;", 2},
      {"setp.ltu.f32 %p0, 0f7FC00000, 0f00000000; selp.b32 %r0, 1, 2, %p0;", 1},
      {"cvt.rni.s32.f32 %r0, 0f40200000;", 2},
      {"cvt.rmi.f32.f32 %r0, 0fBF000000;", 0xBF800000},
      {"cvt.rzi.s32.f32 %r0, 0f7F000000;", 0x7FFFFFFF},
      {"cvt.rzi.s32.f32 %r0, 0f7FC00000;", 0},
      {"cvt.rzi.s32.f64 %r0, 0d7FF8000000000000;", 0x80000000},
      {"mov.b64 %d0, 0x1000001000000001; cvt.rn.f32.u64 %r0, %d0;", 0x5D800001},
      {"mov.b32 %r1, -16777217; cvt.rm.f32.s32 %r0, %r1;", 0xCB800001},
      {"cvt.rn.f16.f32 %h0, 0f477FF000; cvt.rz.f16.f32 %h1, 0f477FF000; mov.b32 %r0, {%h0, %h1};",
       0x7BFF7C00},
      {"cvt.rn.f16.f32 %h0, 0f33C00000; cvt.f32.f16 %r0, %h0;", 0x34000000},
      {"cvt.rn.bf16x2.f32 %r0, 0f3F808000, 0f3F818000;", 0x3F803F82},
      {"mov.b32 %r1, 0x3C004000; add.rn.f16x2 %r0, %r1, %r1;", 0x40004400},
      {"ld.global.b32 %r0, [table+4];", 0x102},
      {"st.local.b8 [stack+1], 0x80; ld.local.s8 %r0, [stack+1];", 0xFFFFFF80},
      {"ld.shared.b32 %r0, [%slot];", 0xFFFFFFFF},
      {"mov.b64 %d0, tile; cvta.shared.u64 %d0, %d0; st.b32 [%d0+4], 9;"
       "ld.shared.b32 %r0, [tile+4];",
       9},
      {"st.global.v2.b32 [%out+8], {3, 4}; ld.global.v4.b32 {%r1, %r2, %t, %r0}, [%out];", 4},
      {"mov.b32 %r0, 1; { .reg .b32 %r0; mov.b32 %r0, 2; }", 1},
  };
  for (const auto& [code, r0] : cases) EXPECT_THAT(Results(code, 1), ElementsAre(r0)) << code;
}

TEST_F(PtxTest, ThreadsDivergeAndMeetAgainAtAShuffle) {
  // Thread t loops t times. Odd threads then reach the shuffle from code that lies after it.
  const std::vector<uint32_t> results = Results(R"(
      mov.b32 %r0, 0; mov.b32 %r1, %t;
    loop:
      setp.eq.s32 %p0, %r1, 0; @%p0 bra done;
      add.s32 %r0, %r0, %r1; sub.s32 %r1, %r1, 1; bra.uni loop;
    done:
      and.b32 %r1, %t, 1; setp.eq.s32 %p0, %r1, 0; @!%p0 bra detour;
    meet:
      shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1; bra.uni end;
    detour:
      add.s32 %r0, %r0, 1000; bra.uni meet;
    end:)",
                                                40);
  for (uint32_t t = 0; t < 40; ++t) {
    const uint32_t other = t ^ 1;
    EXPECT_EQ(results[t], other * (other + 1) / 2 + other % 2 * 1000);
  }
}

TEST_F(PtxTest, ShufflesKeepToTheirSegments) {
  EXPECT_THAT(Results("shfl.sync.down.b32 %r0, %t, 1, 0x1C1F, 0xFF;", 8),
              ElementsAre(1, 2, 3, 3, 5, 6, 7, 7));
  EXPECT_THAT(Results("shfl.sync.up.b32 %r0|%p0, %t, 2, 0, 15; @!%p0 mov.b32 %r0, 9;", 4),
              ElementsAre(9, 9, 0, 1));
  EXPECT_THAT(Results("shfl.sync.idx.b32 %r0, %t, 1, 0x1E1F, 15;", 4), ElementsAre(1, 1, 3, 3));
  EXPECT_THAT(Results("shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;", 3), ElementsAre(1, 0, UINT32_MAX));
}

TEST_F(PtxTest, AtomicsFromEveryBlockAddUp) {
  ASSERT_EQ(Launch("red.global.add.u32 [%out], %t; mov.u32 %r1, %ctaid.x;"
                   "atom.global.max.u32 %r0, [%out+4], %r1;",
                   100, 3),
            0);
  EXPECT_THAT(Download<uint32_t>(out_, 2), ElementsAre(3 * 4950, 2));
}

TEST_F(PtxTest, DroppingEitherBarrierIsARaceEvenWithinAWarp) {
  const std::string body =
      "st.shared.b32 [%slot], %t; FIRST ld.shared.b32 %r0, [tile+4]; SECOND "
      "st.shared.b32 [%slot], 0;";
  const auto with = [&](const char* first, const char* second) {
    return absl::StrReplaceAll(body, {{"FIRST", first}, {"SECOND", second}});
  };
  const char* block = "bar.sync 0;";
  const char* warp = "bar.warp.sync -1;";
  EXPECT_THAT(Results(with(block, block), 64), Each(1));
  EXPECT_THAT(Results(with(warp, warp), 32), Each(1));
  EXPECT_REFUSED(Launch(with("", block), 32), kFailed, "shared memory with another thread's write");
  EXPECT_REFUSED(Launch(with(block, ""), 32), kFailed, "shared memory with another thread's read");
  EXPECT_REFUSED(Launch(with(warp, block), 64), kFailed, "thread 32: a race");
  EXPECT_REFUSED(Launch(with(block, warp), 64), kFailed, "a race");
}

TEST_F(PtxTest, FindsRacesInGlobalMemory) {
  const char* exchange = "st.global.b32 [%mine], %t; bar.sync 0; ld.global.b32 %r0, [%out];";
  EXPECT_EQ(Launch(exchange, 64), 0);
  EXPECT_REFUSED(Launch(exchange, 64, 2), kFailed, "block 1, thread 0: a race in global memory");
  EXPECT_EQ(Launch("st.global.b32 [%out], 5;", 64, 2), 0);
  EXPECT_REFUSED(Launch("st.global.b32 [%out], %t;", 2), kFailed, "another thread's write");
  EXPECT_REFUSED(Launch("st.global.b32 [%out], 1; ld.global.nc.b32 %r0, [%out];"), kFailed,
                 "ld.global.nc");
}

TEST_F(PtxTest, ChecksEveryAccess) {
  constexpr int kIllegal = CUDA_ERROR_ILLEGAL_ADDRESS;
  EXPECT_EQ(Launch("ld.global.b32 %r0, [%out+1020];"), 0);
  EXPECT_REFUSED(Launch("ld.global.b32 %r0, [%out+1024];"), kIllegal,
                 "test, line 14, block 0, thread 0: the address is out of bounds");
  EXPECT_REFUSED(Launch("st.global.b32 [%out+-4], 0;"), kIllegal, "out of bounds");
  EXPECT_REFUSED(Launch("st.shared.b32 [%slot], 0;", 65), kIllegal, "offset 256 of tile");
  EXPECT_REFUSED(Launch("st.local.b32 [stack+8], 0;"), kIllegal, "offset 8 of stack");
  EXPECT_REFUSED(Launch("ld.global.v2.b32 {%r0, %r1}, [%out+4];"), CUDA_ERROR_MISALIGNED_ADDRESS,
                 "misaligned for 8 bytes");
  EXPECT_REFUSED(Launch("ld.shared.b64 %d0, [tile];"), CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned");
}

TEST_F(PtxTest, FaultsOnWaitsThatCannotEnd) {
  const std::string split = "setp.eq.s32 %p0, %t, 0; ";
  EXPECT_REFUSED(Launch(split + "@%p0 bar.sync 0; @!%p0 bar.sync 0;", 2), kFailed,
                 "a different barrier");
  EXPECT_REFUSED(Launch(split + "@%p0 bar.sync 0; shfl.sync.bfly.b32 %r0, %t, 1, 31, 3;", 2),
                 kFailed, "never arrives");
  EXPECT_REFUSED(Launch("shfl.sync.bfly.b32 %r0, %t, 1, 31, 1;", 2), kFailed, "own member mask");
  EXPECT_REFUSED(Launch("trap;"), kFailed, "trap");
}

TEST_F(PtxTest, RefusesLaunchesBeyondTheLimits) {
  EXPECT_REFUSED(Launch("", 1, 0), CUDA_ERROR_INVALID_VALUE, "a grid of 0 x 1 x 1");
  EXPECT_REFUSED(Launch("", 1025), CUDA_ERROR_INVALID_VALUE, "a block of 1025");
  EXPECT_REFUSED(Launch("", 129), CUDA_ERROR_INVALID_VALUE, ".maxntid 128");
}

TEST_F(PtxTest, RefusesWhatItDoesNotKnow) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {"dp4a.u32.u32 %r0, %r0, %r0, %r0;", "line 14: dp4a.u32.u32: unknown instruction"},
      {"add.rz.f32 %r0, %r0, %r0;", "unknown instruction"},
      {"ld.global.lu.b32 %r0, [%out];", "unknown instruction"},
      {"mul.s32 %r0, %r0, %r0;", "unknown instruction"},
      {"$low.b64 %r0, %d0;", "unknown instruction"},
      {"add.rn.bf16 %h0, %h0, %h0;", "unknown instruction"},
      {"cvt.f32.s32 %r0, %r0;", "the rounding modifier"},
      {"add.s32 %r0, %r0;", "expected 3 operands"},
      {"add.s32 %r0, %d0, 1;", "%d0 has 64 bits, but 32 are needed"},
      {"add.f32 %r0, %r0, 1;", "wrong form"},
      {"mov.b32 %r3, 0;", "%r3 is not declared"},
      {"ld.global.b32 %r0, [tile];", "not declared in that state space"},
      {"bra nowhere;", "no label nowhere"},
      {".shared .b8 big[49000];", "over 48 KiB"},
      {".tex .u64 image;", "a directive that the stand-in knows"},
  };
  for (const auto& [code, reason] : cases) {
    EXPECT_REFUSED(Load(Module(code)), CUDA_ERROR_INVALID_PTX, reason);
  }
}

TEST_F(PtxTest, RefusesEveryTruncatedModule) {
  const std::string text = Module("@%p0 ld.global.v2.b32 {%r0, %r1}, [%out+8];");
  ::testing::internal::CaptureStderr();
  for (size_t size = text.find(".visible") + 1; size < text.size() - 1; ++size) {
    EXPECT_EQ(Load(text.substr(0, size)), CUDA_ERROR_INVALID_PTX) << size;
  }
  ::testing::internal::GetCapturedStderr();
}

TEST_F(PtxTest, TheDeviceAndTheDriverMustBeNewEnough) {
  Set("CAPABILITY", "75");
  EXPECT_REFUSED(Load(Module("")), CUDA_ERROR_INVALID_PTX, "sm_80 cannot run on sm_75");
  Set("DRIVER_VERSION", "11070");
  EXPECT_EQ(Load(Module("")), CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
}

}  // namespace
}  // namespace gemmsmith::stand_in
