// Stages, memory plans and control flow, from StableHLO to results.

#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "compiler/compile.h"
#include "compiler/lowering/arena.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/executable.pb.h"
#include "tests/compiler/programs.h"
#include "tests/runtime/cuda/stand_in.h"

namespace gemmsmith {
namespace {

using ::testing::HasSubstr;

int Count(const proto::ThunkList& list, proto::Thunk::KindCase kind) {
  int count = 0;
  for (const proto::Thunk& thunk : list.thunks()) {
    count += thunk.kind_case() == kind;
    if (thunk.has_loop()) count += Count(thunk.loop().body(), kind);
    for (const proto::ThunkList& branch : thunk.choice().branches()) count += Count(branch, kind);
  }
  return count;
}

int Count(Compilation& compilation, proto::Stage stage, proto::Thunk::KindCase kind) {
  return Count(Must(compilation.Lower())->entries(0).stages(stage).body(), kind);
}

TEST(ArenaTest, BuffersThatAreLiveTogetherNeverOverlap) {
  std::mt19937 random(1);
  for (int round = 0; round < 20; ++round) {
    std::vector<Lifetime> buffers(60);
    for (Lifetime& buffer : buffers) {
      buffer.first = static_cast<int64_t>(random() % 50);
      buffer.last = buffer.first + static_cast<int64_t>(random() % 8);
      buffer.bytes = 1 + static_cast<int64_t>(random() % 3000);
    }
    const ArenaLayout layout = LayOutArena(buffers);
    for (size_t i = 0; i < buffers.size(); ++i) {
      const int64_t end = layout.offsets[i] + buffers[i].bytes;
      ASSERT_LE(end, layout.bytes);
      for (size_t j = 0; j < i; ++j) {
        if (buffers[i].last < buffers[j].first || buffers[j].last < buffers[i].first) continue;
        ASSERT_TRUE(end <= layout.offsets[j] ||
                    layout.offsets[j] + buffers[j].bytes <= layout.offsets[i]);
      }
    }
  }
}

TEST(ArenaTest, AChainNeedsTwoBuffers) {
  std::vector<Lifetime> chain;
  for (int i = 0; i < 100; ++i) chain.push_back({i, i + 1, 1024});
  EXPECT_EQ(LayOutArena(chain).bytes, 2048);
}

constexpr char kStaged[] = R"(
func.func @main(%w: tensor<64x64xf32>, %v: tensor<64x64xf32>, %c: tensor<48x64xf32>,
                %x: tensor<48x64xf32>) -> tensor<48x64xf32> {
  %0 = stablehlo.add %w, %v : tensor<64x64xf32>
  %1 = stablehlo.dot_general %c, %0, contracting_dims = [1] x [1]
      : (tensor<48x64xf32>, tensor<64x64xf32>) -> tensor<48x64xf32>
  %2 = stablehlo.dot_general %x, %0, contracting_dims = [1] x [1]
      : (tensor<48x64xf32>, tensor<64x64xf32>) -> tensor<48x64xf32>
  %3 = stablehlo.maximum %1, %2 : tensor<48x64xf32>
  return %3 : tensor<48x64xf32>
})";

TEST(StagesTest, EachOpRunsAsSeldomAsItCanAndAWeightIsPackedOnce) {
  Compilation compilation = Compile(kStaged, "arg0-arg1", "arg2");
  EXPECT_EQ(Count(compilation, proto::WEIGHT_STAGE, proto::Thunk::kKernel), 1);
  EXPECT_EQ(Count(compilation, proto::WEIGHT_STAGE, proto::Thunk::kPack), 1);
  EXPECT_EQ(Count(compilation, proto::CONTEXT_STAGE, proto::Thunk::kRoutine), 1);
  EXPECT_EQ(Count(compilation, proto::CALL_STAGE, proto::Thunk::kRoutine), 1);
  EXPECT_EQ(Count(compilation, proto::CALL_STAGE, proto::Thunk::kCopyBytes), 0);
}

TEST(StagesTest, ContextsStayApartAndPreparedWeightsAreReleased) {
  Compilation compilation = Compile(kStaged, "arg0-arg1", "arg2");
  std::vector<Tensor> first = Arguments(compilation.signature());
  std::vector<Tensor> second = first;
  second[2] = first[3];
  const Model model = Must(Must(compilation.Load()).BindWeights([&](int i) { return first[i]; }));
  EXPECT_EQ(first[0].shared_data().use_count(), 2);  // In `first` and `second`.
  const Model a = Must(model.BindContext({&first[2], 1}));
  const Model b = Must(model.BindContext({&second[2], 1}));
  const auto expected = Values(Must(compilation.Evaluate(first)));
  EXPECT_EQ(Values(Must(a.Run({&first[3], 1}))), expected);
  EXPECT_EQ(Values(Must(b.Run({&first[3], 1}))), Values(Must(compilation.Evaluate(second))));
  EXPECT_EQ(Values(Must(model.Run({&first[2], 2}))), expected);
}

TEST(MemoryTest, RefusesAnAbsurdModelAtItsLine) {
  Compilation compilation = Compile(R"(func.func @main() -> tensor<4000000000000xi32> {
    %0 = stablehlo.iota dim = 0 : tensor<4000000000000xi32>
    return %0 : tensor<4000000000000xi32>
  })");
  EXPECT_THAT(std::string(compilation.Lower().status().message()),
              HasSubstr("model.mlir:2:10: error: this value needs 14.6 TiB"));
}

// Fills rows 0 to 2 of a cache with a row.
constexpr char kCacheLoop[] = R"(
func.func @main(%cache: tensor<8x4xf32>, %row: tensor<1x4xf32>) -> tensor<8x4xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %c = %cache) : tensor<i32>, tensor<8x4xf32>
  cond {
    %n = stablehlo.constant dense<3> : tensor<i32>
    %p = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %p : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %u = stablehlo.dynamic_update_slice %c, %row, %i, %zero
        : (tensor<8x4xf32>, tensor<1x4xf32>, tensor<i32>, tensor<i32>) -> tensor<8x4xf32>
    %j = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %j, %u : tensor<i32>, tensor<8x4xf32>
  }
  return %r#1 : tensor<8x4xf32>
})";

int64_t LargestCopy(const proto::ThunkList& list) {
  int64_t bytes = 0;
  for (const proto::Thunk& thunk : list.thunks()) {
    bytes =
        std::max(bytes, thunk.has_loop() ? LargestCopy(thunk.loop().body()) : thunk.copy_bytes());
  }
  return bytes;
}

TEST(DonationTest, ACacheIsUpdatedInPlaceOnlyIfItIsDonated) {
  Compilation compilation = Compile(kCacheLoop);
  EXPECT_LE(LargestCopy(Must(compilation.Lower())->entries(0).stages(proto::CALL_STAGE).body()), 4);
  const Executable executable = Must(compilation.Load());
  EXPECT_EQ(executable.UpdatedArgument(0), 0);
  const std::vector<Tensor> arguments = Arguments(compilation.signature());
  const auto before = Values(arguments);
  const auto expected = Values(Must(compilation.Evaluate(arguments)));
  const Model model = Must(executable.BindWeights([&](int i) { return arguments[i]; }));
  EXPECT_EQ(Values(Must(model.Run(arguments))), expected);
  EXPECT_EQ(Values(arguments), before);
  const std::vector<Tensor> results = Must(model.Run(arguments, {.donate = std::vector{0}}));
  EXPECT_EQ(Values(results), expected);
  EXPECT_EQ(results[0].data(), arguments[0].data());
}

// Programs over one type, in which values are swapped, repeated, captured and updated in place
// across nested loops and branches. Few distinct kernels are made, so they compile quickly.
class RandomProgram {
 public:
  static constexpr int kArguments = 4;

  explicit RandomProgram(int seed) : random_(seed) {}

  std::string Text() {
    Values values = {"%a0", "%a1", "%a2", "%a3"};
    const std::string body = Block(values, /*depth=*/0, "return", kArguments, "");
    return absl::StrReplaceAll(
        absl::StrCat("func.func @main(%a0: $T, %a1: $T, %a2: $T, %a3: $T) -> (", Types(kArguments),
                     ") {\n%zero = stablehlo.constant dense<0> : $I\n",
                     "%one = stablehlo.constant dense<1> : $I\n",
                     "%three = stablehlo.constant dense<3> : $I\n", body, "}"),
        {{"$T", "tensor<8xi32>"}, {"$I", "tensor<i32>"}});
  }

 private:
  using Values = std::vector<std::string>;

  int Below(size_t count) { return static_cast<int>(random_() % count); }
  std::string Name() { return absl::StrCat("%v", names_++); }
  static std::string Types(int count) { return absl::StrJoin(Values(count, "$T"), ", "); }

  // Recent values are the likeliest, so that few are dead.
  std::string Pick(const Values& values) {
    return values[values.size() - 1 - Below(Below(3) == 0 ? values.size() : 4)];
  }

  std::string Block(Values values, int depth, const char* end, int results, const std::string& i) {
    std::string text;
    for (int count = Below(4) + (depth == 0 ? 3 : 0); count > 0; --count) {
      const std::string name = Name();
      const int kind = Below(depth < 2 ? 4 : 2);
      if (kind >= 2) {
        const int count_of_results = 2 + Below(2);
        text += kind == 2 ? While(name, values, depth, count_of_results)
                          : Case(name, values, depth, count_of_results);
        for (int r = 0; r < count_of_results; ++r) {
          values.push_back(absl::StrCat(name, "#", r + (kind == 2)));
        }
        continue;
      }
      const std::string a = Pick(values);
      const std::string b = Pick(values);
      text += kind == 0 ? absl::StrFormat("%s = stablehlo.add %s, %s : $T\n", name, a, b)
                        : absl::StrFormat(
                              "%1$s_ = stablehlo.slice %3$s [1:4] : ($T) -> tensor<3xi32>\n"
                              "%1$s = stablehlo.dynamic_update_slice %2$s, %1$s_, %%three"
                              " : ($T, tensor<3xi32>, $I) -> $T\n",
                              name, a, b);
      values.push_back(name);
    }
    Values yielded;
    if (!i.empty()) yielded.push_back(i);
    for (int r = 0; r < results; ++r) yielded.push_back(Pick(values));
    return absl::StrCat(text, end, " ", absl::StrJoin(yielded, ", "), " : ",
                        i.empty() ? "" : "$I, ", Types(results), "\n");
  }

  std::string While(const std::string& name, const Values& outer, int depth, int results) {
    Values values = outer;
    std::string state;
    for (int r = 0; r < results; ++r) {
      values.push_back(Name());
      absl::StrAppend(&state, ", ", values.back(), " = ", Pick(outer));
    }
    const char* limit = Below(5) == 0 ? "%zero" : "%three";
    return absl::StrFormat(
        "%1$s:%2$d = stablehlo.while(%1$s_i = %%zero%3$s) : $I, %4$s cond {\n"
        "%1$s_p = stablehlo.compare LT, %1$s_i, %5$s : ($I, $I) -> tensor<i1>\n"
        "stablehlo.return %1$s_p : tensor<i1>\n} do {\n"
        "%1$s_j = stablehlo.add %1$s_i, %%one : $I\n%6$s}\n",
        name, results + 1, state, Types(results), limit,
        Block(values, depth + 1, "stablehlo.return", results, name + "_j"));
  }

  std::string Case(const std::string& name, const Values& values, int depth, int results) {
    const std::string selector = Pick(values);
    Values branches(2 + Below(2));
    for (std::string& branch : branches) {
      branch = Block(values, depth + 1, "stablehlo.return", results, "");
    }
    return absl::StrFormat(
        "%1$s_s = stablehlo.slice %2$s [4:5] : ($T) -> tensor<1xi32>\n"
        "%1$s_r = stablehlo.reshape %1$s_s : (tensor<1xi32>) -> $I\n"
        "%1$s_i = stablehlo.remainder %1$s_r, %%three : $I\n"
        "%1$s:%3$d = \"stablehlo.case\"(%1$s_i) ({\n%4$s}) : ($I) -> (%5$s)\n",
        name, selector, results, absl::StrJoin(branches, "}, {\n"), Types(results));
  }

  std::mt19937 random_;
  int names_ = 0;
};

// $GEMMSMITH_RANDOM_PROGRAMS asks for a longer run.
void CheckRandomPrograms(int count, const std::shared_ptr<CodegenBackend>& backend) {
  if (const char* wanted = std::getenv("GEMMSMITH_RANDOM_PROGRAMS")) count = std::atoi(wanted);
  for (int seed = 0; seed < count; ++seed) {
    const std::string text = RandomProgram(seed).Text();
    SCOPED_TRACE(absl::StrCat("seed ", seed, "\n", text));
    const bool staged = seed % 3 == 0;
    Compilation compilation = Compile(text, staged ? "arg0" : "", staged ? "arg1" : "", backend);
    const Executable executable = Must(compilation.Load());
    for (int round = 0; round < 4; ++round) {
      const std::vector<Tensor> all = Arguments(compilation.signature(), round);
      const auto before = Values(all);
      const auto expected = Values(Must(compilation.Evaluate(all)));
      ASSERT_EQ(Values(Must(executable.RunOnce(all))), expected);
      ASSERT_EQ(Values(all), before);

      // Here each result lands on an argument, whether or not the plan pairs the two.
      if (staged) continue;
      std::vector<Buffer> arguments;
      std::vector<Buffer> results;
      std::vector<Tensor> written;
      for (int i = 0; i < RandomProgram::kArguments; ++i) {
        arguments.push_back({all[i].data()});
        written.push_back(all[(i + round) % RandomProgram::kArguments]);
        results.push_back({written.back().data()});
      }
      const Model model = Must(executable.BindWeights([&](int i) { return all[i]; }));
      ASSERT_EQ(model.RunInto(arguments, results), absl::OkStatus());
      ASSERT_EQ(Values(written), expected);
    }
  }
}

TEST(ControlFlowTest, RandomProgramsMatchTheEvaluator) { CheckRandomPrograms(40, nullptr); }

using GpuControlFlowTest = StandInTest;
TEST_F(GpuControlFlowTest, RandomProgramsMatchTheEvaluator) { CheckRandomPrograms(15, backend); }

}  // namespace
}  // namespace gemmsmith
