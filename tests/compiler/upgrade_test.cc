// Stored executables. The samples are never rewritten: a change that breaks one breaks users' files
// too, and needs a new format version. Each .gsx was made by its version's
//   opt-tool staged.mlir --weight-args=w --context=c --deterministic --emit-executable=FILE
// with --device=cpu on an AMD processor, or with --target=sm_80.

#include "compiler/upgrade.h"

#include <zlib.h>

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/file.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/executable_v1.pb.h"
#include "runtime/cpu/cpu_info.h"
#include "runtime/saved/format.h"
#include "runtime/saved/load.h"
#include "tests/compiler/programs.h"
#include "tests/runtime/cuda/stand_in.h"

namespace gemmsmith {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

std::string Sample(const std::string& name) {
  return Must(ReadFile("tests/compiler/samples/" + name));
}

proto::Executable Upgraded(const std::string& file) {
  return Must(ParseExecutable(Must(UpgradeExecutable(file, "old"))));
}

// Later fields of a message are merged into earlier ones.
std::string Version1(const std::string& message, absl::string_view constants = "") {
  const auto word = [](auto number) {
    return std::string(reinterpret_cast<char*>(&number), sizeof(number));
  };
  const std::string rest =
      absl::StrCat(word(message.size()), word(constants.size()), message, constants);
  const uint32_t checksum = crc32_z(0, reinterpret_cast<const Bytef*>(rest.data()), rest.size());
  return absl::StrCat("GEMMSMTH", word(uint32_t{1}), word(checksum), rest);
}

// Applies `edit` to the fields that version 1 shares with version 2, or to its own.
template <typename Message>
std::string Edited(const std::string& file, void (*edit)(Message&)) {
  const ExecutableParts parts = Must(SplitExecutable(file));
  Message message;
  message.ParseFromString(std::string(parts.message));
  edit(message);
  return Version1(message.SerializeAsString(), parts.constants);
}

void ExpectRightAnswers(const std::string& file) {
  const Executable executable =
      Must(LoadExecutable(Must(UpgradeExecutable(file, "old")), "new", {}));
  const std::vector<Tensor> arguments = Arguments(executable.signature());
  const auto expected = Values(Must(Compile(Sample("staged.mlir")).Evaluate(arguments)));
  const auto actual = Values(Must(executable.RunOnce(arguments)));
  EXPECT_EQ(actual[0], expected[0]);
  EXPECT_THAT(actual[1], testing::Pointwise(testing::DoubleNear(1e-4), expected[1]));
}

TEST(SampleTest, FilesForAvx2GiveTheirAnswers) {
  if (HostCpu().vector_bytes < 32) GTEST_SKIP() << "this CPU lacks AVX2";
  ExpectRightAnswers(Sample("staged_v1_avx2.gsx"));
  ExpectRightAnswers(Sample("staged_v2_avx2.gsx"));
}

using GpuSampleTest = StandInTest;
TEST_F(GpuSampleTest, FilesForAGpuGiveTheirAnswers) {
  ExpectRightAnswers(Sample("staged_v1_sm80.gsx"));
  ExpectRightAnswers(Sample("staged_v2_sm80.gsx"));
}

TEST(SampleTest, ANewFileNeedsOnlyAnInstructionSetLevel) {
  for (const auto& [file, level] :
       {std::pair(Sample("staged_v2_avx2.gsx"), std::string("x86-64-v3")),
        {Must(Compile(Sample("staged.mlir")).Serialize()), HostCpu().features.front()}}) {
    const proto::Executable program = Must(ParseExecutable(file));
    ASSERT_GT(program.modules_size(), 1);
    for (const auto& module : program.modules())
      EXPECT_THAT(module.cpu_features(), ElementsAre(level));
  }
}

TEST(UpgradeTest, AnOldFileNeedsAmdOnlyIfItsCodeMay) {
  const std::string file = Sample("staged_v1_avx2.gsx");
  EXPECT_THAT(Upgraded(file).modules(0).cpu_features(),
              testing::AllOf(Contains("avx2"), Not(Contains("sse4a"))));
  const auto add_extrq = +[](proto::Executable& program) {
    *program.mutable_modules(0)->mutable_code() += "\x66\x41\x0F\x79\xC1";
  };
  EXPECT_THAT(Upgraded(Edited(file, add_extrq)).modules(0).cpu_features(), Contains("sse4a"));
}

using GpuUpgradeTest = StandInTest;
TEST_F(GpuUpgradeTest, AWorkspaceMayHaveGrown) {
  const auto shrink = +[](proto::ExecutableV1& old) {
    for (auto& routine : *old.mutable_routines()) routine.set_workspace_bytes(0);
  };
  const std::string file = Sample("staged_v1_sm80.gsx");
  const auto arena = [](const std::string& old) {
    return Upgraded(old).entries(0).stages(proto::CALL_STAGE).arena_bytes();
  };
  EXPECT_GT(arena(Edited(file, shrink)), arena(file));
  ExpectRightAnswers(Edited(file, shrink));
}

// These hold only routines: every kind of algorithm that version 1 had, for each size of vector.
TEST(UpgradeTest, EveryOldAlgorithmStillPacksAsItDid) {
  for (const auto& [bytes, architecture] :
       {std::pair(16, "arm64-neon"), {32, "x86-64-avx2"}, {64, "x86-64-avx512"}}) {
    proto::Executable target;
    target.mutable_target()->set_architecture(architecture);
    proto::ExecutableV1 stages;
    for (int i = 0; i < proto::Stage_ARRAYSIZE; ++i) stages.add_stages();
    const std::string routines = Sample(absl::StrCat("plans_v1_vectors_of_", bytes, ".pb"));
    EXPECT_GT(Upgraded(Version1(routines + target.SerializeAsString() + stages.SerializeAsString()))
                  .routines_size(),
              30);
  }
}

TEST(UpgradeTest, TheRuntimeNamesTheCommandAndDamageIsRefused) {
  const std::string file = Sample("staged_v1_avx2.gsx");
  EXPECT_THAT(LoadExecutable(file, "old", {}).status().ToString(), HasSubstr("opt-tool --upgrade"));
  EXPECT_TRUE(absl::IsDataLoss(UpgradeExecutable(file.substr(0, 999), "old").status()));
  const auto drop_stages = +[](proto::ExecutableV1& old) { old.clear_stages(); };
  EXPECT_TRUE(absl::IsDataLoss(UpgradeExecutable(Edited(file, drop_stages), "old").status()));
  EXPECT_EQ(Must(UpgradeExecutable(Sample("staged_v2_avx2.gsx"), "new")),
            Sample("staged_v2_avx2.gsx"));
}

}  // namespace
}  // namespace gemmsmith
