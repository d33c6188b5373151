// The public API, through its C++ header.

#include <malloc.h>

#include <array>
#include <atomic>
#include <barrier>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "gemmsmith/gemmsmith.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/cpu/cpu_info.h"
#include "runtime/saved/format.h"
#include "tests/api/must.h"

namespace gemmsmith {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

using Floats = std::vector<float>;

// Large enough for the GEMMs to be shared between threads.
constexpr int64_t kRows = 32;
constexpr int64_t kSize = 128;

// max(x . w, memory . w)
constexpr char kModel[] = R"(
func.func @main(%w: tensor<128x128xf32> loc("w"), %memory: tensor<32x128xf32> loc("memory"),
                %x: tensor<32x128xf32> loc("x")) -> tensor<32x128xf32> {
  %0 = stablehlo.dot_general %memory, %w, contracting_dims = [1] x [0]
      : (tensor<32x128xf32>, tensor<128x128xf32>) -> tensor<32x128xf32>
  %1 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<32x128xf32>, tensor<128x128xf32>) -> tensor<32x128xf32>
  %2 = stablehlo.maximum %0, %1 : tensor<32x128xf32>
  return %2 : tensor<32x128xf32>
})";

// Small whole numbers, so that every order of summing gives the same bits.
Floats Numbers(int64_t count, int seed) {
  Floats numbers(count);
  for (int64_t i = 0; i < count; ++i) {
    numbers[i] = static_cast<float>((i * i + seed * (i + 3)) % 13 - 6);
  }
  return numbers;
}

Tensor Matrix(const Floats& data) { return {data.data(), {std::ssize(data) / kSize, kSize}}; }

Floats Expected(const Floats& w, const Floats& memory, const Floats& x) {
  Floats y(kRows * kSize);
  for (int64_t i = 0; i < kRows * kSize; ++i) {
    float first = 0;
    float second = 0;
    for (int64_t k = 0; k < kSize; ++k) {
      first += memory[i / kSize * kSize + k] * w[k * kSize + i % kSize];
      second += x[i / kSize * kSize + k] * w[k * kSize + i % kSize];
    }
    y[i] = std::max(first, second);
  }
  return y;
}

Floats Call(const Model& model, const std::vector<Tensor>& arguments) {
  Floats y(kRows * kSize);
  EXPECT_STREQ(model.Run(arguments, {Matrix(y)}).message(), "");
  return y;
}

Compilation Compile(Options options = {{"weight-args", "w"}, {"context", "memory"}}) {
  options.insert({{"device", "cpu"}, {"threads", "2"}});
  if (!options.contains("autotune-level")) options.emplace("autotune-level", "0");
  return Must(Compilation::FromText(kModel, "model.mlir", options));
}

class ApiTest : public testing::Test {
 protected:
  Compilation compilation_ = Compile();
  Executable executable_ = Must(compilation_.Load());
  Floats w_ = Numbers(kSize * kSize, 1);
  Floats memory_ = Numbers(kRows * kSize, 2);
  Floats x_ = Numbers(kRows * kSize, 3);
  Model model_ = Must(executable_.BindWeights({Matrix(w_)}));
};

TEST_F(ApiTest, DescribesItsSignature) {
  const Signature signature = executable_.signature();
  ASSERT_EQ(signature.arguments().size(), 3);
  const gemmsmith_value& memory = *signature.arguments()[1];
  EXPECT_STREQ(memory.name, "memory");
  EXPECT_EQ(memory.type, GEMMSMITH_F32);
  EXPECT_THAT(std::vector(memory.shape, memory.shape + memory.rank), ElementsAre(kRows, kSize));
  EXPECT_EQ(memory.role, GEMMSMITH_CONTEXT);
  EXPECT_EQ(signature.results().at(0)->bytes, 4 * kRows * kSize);
  EXPECT_EQ(signature.Find("x"), 2);
  EXPECT_EQ(signature.Find("arg3"), std::nullopt);
  EXPECT_EQ(executable_.device(), "cpu");
}

TEST_F(ApiTest, AModelNeedsNeitherItsSourcesNorTheirArrays) {
  const Floats expected = Expected(w_, memory_, x_);
  EXPECT_EQ(Call(model_, {Matrix(memory_), Matrix(x_)}), expected);
  const Model step =
      Must(Must(Must(Compile().Load()).BindWeights({Matrix(w_)})).BindContext({Matrix(memory_)}));
  std::ranges::fill(w_, 0);
  std::ranges::fill(memory_, 0);
  EXPECT_EQ(Call(step, {Matrix(x_)}), expected);
}

TEST_F(ApiTest, ASymbolicModelTakesItsSizesFromOptions) {
  const std::string text = absl::StrReplaceAll(kModel, {{"<32x", "<?x"}});
  Options options = {{"device", "cpu"},
                     {"autotune-level", "0"},
                     {"weight-args", "w"},
                     {"shape", "x=n,128"},
                     {"shape", "memory=n,128"}};
  Compilation open = Must(Compilation::FromText(text, "model.mlir", options));
  EXPECT_EQ(open.signature().arguments().at(2)->shape[0], -1);
  EXPECT_EQ(open.signature().results().at(0)->bytes, -1);
  EXPECT_THAT(open.Load().error().message(), HasSubstr("arg1 (memory) is a tensor<?x128xf32>"));

  options.emplace("shape", "x=32,?");
  Compilation sized = Must(Compilation::FromText(text, "model.mlir", options));
  EXPECT_EQ(sized.signature().results().at(0)->shape[0], kRows);
  const Model model = Must(Must(sized.Load()).BindWeights({Matrix(w_)}));
  EXPECT_EQ(Call(model, {Matrix(memory_), Matrix(x_)}), Expected(w_, memory_, x_));
}

TEST_F(ApiTest, OneSavedExecutableServesARange) {
  const Options options = {{"device", "cpu"},    {"autotune-level", "0"},   {"weight-args", "w"},
                           {"shape", "x=n,128"}, {"shape", "memory=n,128"}, {"range", "n=1:31"}};
  const std::string path = ::testing::TempDir() + "/range.gsx";
  const std::string text = absl::StrReplaceAll(kModel, {{"<32x", "<?x"}});
  ASSERT_TRUE(Must(Compilation::FromText(text, "model.mlir", options)).Save(path).ok());
  const Executable executable = Must(Executable::LoadFile(path));
  const gemmsmith_value& x = *executable.signature().arguments().at(2);
  EXPECT_THAT((std::vector{x.shape[0], x.least_shape[0], x.most_shape[0]}), ElementsAre(-1, 1, 31));

  const Model model = Must(executable.BindWeights({Matrix(w_)}));
  const Floats expected = Expected(w_, memory_, x_);
  const auto first = [&](int64_t rows) {
    return std::vector<Tensor>{{memory_.data(), {rows, kSize}}, {x_.data(), {rows, kSize}}};
  };
  for (int64_t rows = 1; rows < kRows; ++rows) {
    const Tensor y = Must(model.AllocateResult(first(rows), 0));
    ASSERT_THAT(y.shape, ElementsAre(rows, kSize));
    ASSERT_STREQ(model.Run(first(rows), {y}).message(), "");
    EXPECT_TRUE(std::equal(expected.begin(), expected.begin() + rows * kSize,
                           static_cast<const float*>(y.data)));
  }
  EXPECT_THAT(model.Run(first(kRows), {Matrix(x_)}).message(), HasSubstr("the size n is 32"));
}

TEST_F(ApiTest, TakesStridedArguments) {
  Floats transposed(w_.size());
  Floats reversed(x_.size());
  for (int64_t i = 0; i < kSize * kSize; ++i) transposed[i % kSize * kSize + i / kSize] = w_[i];
  for (int64_t i = 0; i < kRows * kSize; ++i) {
    reversed[(kRows - 1 - i / kSize) * kSize + i % kSize] = x_[i];
    memory_[i] = memory_[i % kSize];
  }
  Tensor w = Matrix(transposed);
  w.strides = {1, kSize};
  Tensor memory = Matrix(memory_);
  memory.strides = {0, 1};
  Tensor x(&reversed[(kRows - 1) * kSize], {kRows, kSize});
  x.strides = {-kSize, 1};
  EXPECT_EQ(Call(Must(executable_.BindWeights({w})), {memory, x}), Expected(w_, memory_, x_));
}

TEST_F(ApiTest, NamesWhatIsWrongWithACall) {
  Floats y(kRows * kSize);
  auto with = [&](const std::function<void(Tensor & x, Tensor & result)>& change) {
    Tensor x = Matrix(x_);
    Tensor result = Matrix(y);
    change(x, result);
    const Status status = model_.Run({Matrix(memory_), x}, {result});
    EXPECT_EQ(status.code(), GEMMSMITH_INVALID_ARGUMENT);
    return std::string(status.message());
  };
  EXPECT_THAT(with([](auto& x, auto&) { x.shape[0] = 1; }),
              StartsWith("arg2 (x) is a tensor<1x128xf32>, but the model takes"));
  EXPECT_THAT(with([](auto& x, auto&) { x.type = GEMMSMITH_BF16; }), HasSubstr("32x128xbf16"));
  EXPECT_THAT(with([](auto& x, auto&) { x.type = 99; }), StartsWith("arg2 (x) has the unknown"));
  EXPECT_THAT(with([](auto& x, auto&) { x.data = nullptr; }), "arg2 (x) has no data");
  EXPECT_THAT(with([](auto& x, auto&) { x.strides = {1}; }), HasSubstr("number of strides"));
  EXPECT_THAT(with([](auto& x, auto&) { x.memory = GEMMSMITH_CUDA; }),
              StartsWith("arg2 (x) is in a GPU's memory"));
  EXPECT_THAT(with([](auto&, auto& r) { r.shape.pop_back(); }), StartsWith("result0 is given a"));
  EXPECT_THAT(with([](auto&, auto& r) { r.strides = {1, kRows}; }), HasSubstr("is not dense"));
  EXPECT_THAT(model_.Run({Matrix(x_)}, {Matrix(y)}).message(),
              HasSubstr("expected 2 arguments [arg1 (memory), arg2 (x)], but got 1"));
  EXPECT_THAT(model_.Run({Matrix(memory_), Matrix(x_)}, {}).message(), HasSubstr("has 1 results"));
  EXPECT_THAT(model_.Run({Matrix(memory_), Matrix(x_)}, {Matrix(y)}, /*stream=*/&y).message(),
              HasSubstr("has no streams"));
  EXPECT_STREQ(Status(gemmsmith_model_run(nullptr, nullptr, 0, nullptr, 0, nullptr)).message(),
               "model is NULL");
  EXPECT_EQ(y, Floats(y.size()));
}

TEST(OwnerTest, IsHeldWhileTheModelReadsItAndReleasedOnFailure) {
  constexpr char kAdd[] = R"(func.func @main(%w: tensor<2xi32>, %x: tensor<2xi32>)
      -> tensor<2xi32> { %0 = stablehlo.add %w, %x : tensor<2xi32> return %0 : tensor<2xi32> })";
  const Executable executable =
      Must(Must(Compilation::FromText(kAdd, "add", {{"weight-args", "arg0"}, {"device", "cpu"}}))
               .Load());
  const auto numbers = std::make_shared<std::array<int32_t, 2>>(std::array{3, 4});
  Tensor w(numbers->data(), {2});
  w.owner = numbers;
  std::optional<Tensor> sum;
  {
    const Model model = Must(executable.BindWeights({w}));
    EXPECT_EQ(numbers.use_count(), 3);
    sum = Must(executable.AllocateResult(0));
    ASSERT_TRUE(model.Run({w}, {*sum}));
  }
  EXPECT_EQ(static_cast<int32_t*>(sum->data)[1], 8);
  EXPECT_FALSE(executable.BindWeights({w, w}));
  EXPECT_EQ(numbers.use_count(), 2);
  EXPECT_THAT(executable.AllocateResult(1).error().message(), HasSubstr("no result1"));
}

TEST_F(ApiTest, EightThreadsShareOneModelInFlatMemory) {
  constexpr int kThreads = 8;
  constexpr int kCallsEach = 1250;
  std::vector<size_t> heap_bytes;
  heap_bytes.reserve(2);
  std::barrier half_done(kThreads, [&]() noexcept { heap_bytes.push_back(mallinfo().uordblks); });
  std::atomic<int> right = 0;
  std::vector<std::thread> threads;
  for (int t = 0; t < kThreads; ++t) {
    threads.emplace_back([&, t] {
      const Floats memory = Numbers(kRows * kSize, 4 + t);
      const Floats x = Numbers(kRows * kSize, 5 + t);
      const Floats expected = Expected(w_, memory, x);
      std::optional<Model> step;
      for (int call = 0; call < kCallsEach; ++call) {
        if (call % 5 == 0) step = Must(model_.BindContext({Matrix(memory)}));
        const Floats y =
            call % 2 == 0 ? Call(*step, {Matrix(x)}) : Call(model_, {Matrix(memory), Matrix(x)});
        right += std::memcmp(y.data(), expected.data(), 4 * y.size()) == 0;
        if ((call + 1) % (kCallsEach / 2) == 0) half_done.arrive_and_wait();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(right, kThreads * kCallsEach);
  // Each thread may be the first to need one more arena. A tensor lost by each call would be 80 MB.
  EXPECT_LT(heap_bytes.at(1), heap_bytes.at(0) + kThreads * (256 << 10));
}

// Writes the matrix "w", whose last elements are `tail`. The rest is a hole in the file.
void WriteWeight(const std::string& path, int64_t rows, const Floats& tail) {
  constexpr int64_t kHeaderBytes = 120;
  const int64_t bytes = 4 * rows * kSize;
  std::string header = absl::StrFormat(
      R"({"w":{"dtype":"F32","shape":[%d,128],"data_offsets":[0,%d]}})", rows, bytes);
  header.resize(kHeaderBytes, ' ');
  std::ofstream file(path);
  file.write(reinterpret_cast<const char*>(&kHeaderBytes), sizeof(kHeaderBytes)) << header;
  file.seekp(bytes - 4 * std::ssize(tail), std::ios::cur);
  file.write(reinterpret_cast<const char*>(tail.data()), 4 * std::ssize(tail));
}

TEST(WeightFileTest, MayExceedFourGibibytes) {
  constexpr char kLookUp[] = R"(
  func.func @main(%w: tensor<9000000x128xf32> loc("w"), %i: tensor<i32>) -> tensor<1x128xf32> {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %row = stablehlo.dynamic_slice %w, %i, %zero, sizes = [1, 128]
        : (tensor<9000000x128xf32>, tensor<i32>, tensor<i32>) -> tensor<1x128xf32>
    return %row : tensor<1x128xf32>
  })";
  const std::string path = testing::TempDir() + "/large.safetensors";
  const Floats last_row = Numbers(kSize, 1);
  WriteWeight(path, 9'000'000, last_row);
  Compilation compilation =
      Must(Compilation::FromText(kLookUp, "look_up", {{"weights", path}, {"device", "cpu"}}));
  const Model model = Must(Must(compilation.Load()).MapWeightFiles({path}));
  std::remove(path.c_str());
  const int32_t index = 8'999'999;
  Floats row(kSize);
  EXPECT_TRUE(model.Run({{&index, {}}}, {Matrix(row)}));
  EXPECT_EQ(row, last_row);
}

TEST_F(ApiTest, ASavedExecutableTakesItsWeightsFromFiles) {
  const std::string folder = testing::TempDir();
  WriteWeight(folder + "/w.safetensors", kSize, w_);
  ASSERT_TRUE(Compile({{"weights", folder + "/w.safetensors"}}).Save(folder + "/model.gsx"));

  const Executable loaded = Must(Executable::LoadFile(folder + "/model.gsx", {{"threads", "1"}}));
  const Model model = Must(loaded.BindWeightFiles({folder + "/w.safetensors"}));
  EXPECT_EQ(Call(model, {Matrix(memory_), Matrix(x_)}), Expected(w_, memory_, x_));
  EXPECT_THAT(loaded.BindWeightFiles({}).error().message(), HasSubstr("arg0 (w) is in none"));
  EXPECT_EQ(loaded.BindWeightFiles({folder + "/absent"}).error().code(), GEMMSMITH_NOT_FOUND);
}

TEST(WeightFileTest, MayBeRewrittenOrCutShortUnlessItIsMapped) {
  constexpr char kSubtract[] = R"(
  func.func @main(%w: tensor<32x128xf32> loc("w"), %x: tensor<32x128xf32>) -> tensor<32x128xf32> {
    %0 = stablehlo.subtract %w, %x : tensor<32x128xf32>
    return %0 : tensor<32x128xf32>
  })";
  const std::string path = testing::TempDir() + "/live.safetensors";
  const Floats zeros(kRows * kSize);
  const Floats first = Numbers(kRows * kSize, 1);
  const Floats second = Numbers(kRows * kSize, 2);
  WriteWeight(path, kRows, first);
  Compilation compilation =
      Must(Compilation::FromText(kSubtract, "subtract", {{"weights", path}, {"device", "cpu"}}));
  const Executable executable = Must(compilation.Load());
  const Model copied = Must(executable.BindWeightFiles({path}));
  const Model mapped = Must(executable.MapWeightFiles({path}));
  EXPECT_THAT(compilation.Save(path).message(), HasSubstr("would destroy the weights"));

  WriteWeight(path, kRows, second);
  EXPECT_EQ(Call(copied, {Matrix(zeros)}), first);
  EXPECT_EQ(Call(mapped, {Matrix(zeros)}), second);
  std::ofstream(path).close();
  EXPECT_EQ(Call(copied, {Matrix(zeros)}), first);
}

TEST(InterruptTest, EndsAnEndlessLoopAndLeavesTheModelUsable) {
  constexpr char kLoop[] = R"(
  func.func @main(%go: tensor<i1>) -> tensor<i1> {
    %r = stablehlo.while(%again = %go) : tensor<i1> cond {
      stablehlo.return %again : tensor<i1>
    } do {
      stablehlo.return %again : tensor<i1>
    }
    %s:2 = stablehlo.while(%again = %go, %flip = %r) : tensor<i1>, tensor<i1> cond {
      stablehlo.return %again : tensor<i1>
    } do {
      %next = stablehlo.not %flip : tensor<i1>
      stablehlo.return %again, %next : tensor<i1>, tensor<i1>
    }
    return %s#1 : tensor<i1>
  })";
  Compilation compilation = Must(Compilation::FromText(kLoop, "loop", {{"device", "cpu"}}));
  const Model model = Must(Must(compilation.Load()).BindWeights());
  bool go = true;
  bool result = true;
  gemmsmith_set_interrupt_check([](void*) { return 1; }, nullptr);
  EXPECT_EQ(model.Run({{&go, {}}}, {{&result, {}}}).code(), GEMMSMITH_INTERRUPTED);
  go = false;
  EXPECT_TRUE(model.Run({{&go, {}}}, {{&result, {}}}));
  EXPECT_FALSE(result);
  gemmsmith_set_interrupt_check(nullptr, nullptr);
}

TEST(InterruptTest, EndsAFirstCallThatHasNoLoop) {
  constexpr int kProducts = 1000;  // Ten seconds of one core's work, at the least.
  std::string text = "!m = tensor<1024x1024xf32>\nfunc.func @main(%x0: !m) -> !m {\n";
  for (int i = 0; i < kProducts; ++i)
    text += absl::StrFormat("%%x%d = stablehlo.dot %%x%d, %%x0 : (!m, !m) -> !m\n", i + 1, i);
  text += absl::StrFormat("return %%x%d : !m }", kProducts);
  Compilation compilation = Must(Compilation::FromText(
      text, "chain", {{"device", "cpu"}, {"threads", "1"}, {"autotune-level", "0"}}));
  const Model model = Must(Must(compilation.Load()).BindWeights());
  Floats x(1 << 20);
  Floats y(1 << 20);
  gemmsmith_set_interrupt_check([](void*) { return 1; }, nullptr);
  EXPECT_EQ(model.Run({{x.data(), {1024, 1024}}}, {{y.data(), {1024, 1024}}}).code(),
            GEMMSMITH_INTERRUPTED);
  gemmsmith_set_interrupt_check(nullptr, nullptr);
}

TEST_F(ApiTest, RefusesADamagedOrForeignExecutable) {
  const std::string bytes = Must(compilation_.Output(GEMMSMITH_EXECUTABLE_BYTES));
  EXPECT_EQ(Executable::LoadBytes(bytes.substr(0, bytes.size() - 1)).error().code(),
            GEMMSMITH_DAMAGED);
  EXPECT_THAT(Executable::LoadBytes(kModel).error().message(),
              HasSubstr("is not a Gemmsmith executable"));
  EXPECT_THAT(Executable::LoadBytes(bytes, {{"device", "cuda"}}).error().message(),
              HasSubstr("compiled for a cpu device"));
  proto::Executable foreign = *ParseExecutable(bytes);
  foreign.mutable_modules(0)->add_cpu_features("avx9000");
  foreign.mutable_target()->set_model("Future 1");
  EXPECT_THAT(Executable::LoadBytes(SerializeExecutable(foreign)).error().message(),
              AllOf(HasSubstr("another CPU (Future 1"), HasSubstr("lacks avx9000")));
  proto::Executable bare = *ParseExecutable(bytes);
  bare.clear_modules();
  EXPECT_THAT(Executable::LoadBytes(SerializeExecutable(bare)).error().message(),
              HasSubstr("lacks the kernel"));
}

// A change that breaks the sample breaks users' files too, and needs a new format version.
// It was made by:
//   opt-tool examples/embed/layer.mlir --weight-args=w --deterministic --emit-executable=FILE
TEST(SampleTest, AVersionOneFileForAvx2StillRuns) {
  const Result<Executable> executable = Executable::LoadFile("tests/api/layer_v1_avx2.gsx");
  if (HostCpu().vector_bytes < 32) GTEST_SKIP() << "this CPU lacks AVX2";
  const float w[] = {1, -1, 2, -2, 3, 2};
  const float x[] = {1, 2, 3, 4, 5, 6};
  float y[4] = {};
  EXPECT_TRUE(Must(Must(executable).BindWeights({{w, {3, 2}}})).Run({{x, {2, 3}}}, {{y, {2, 2}}}));
  EXPECT_THAT(y, ElementsAre(14, 1, 32, 0));
}

// Made in the same way from attention.mlir. Its kernels take most kinds of arguments.
TEST(SampleTest, AVersionOneFileWithAttentionStillRuns) {
  const Result<Executable> saved = Executable::LoadFile("tests/api/attention_v1_avx2.gsx");
  if (HostCpu().vector_bytes < 32) GTEST_SKIP() << "this CPU lacks AVX2";
  // The first queries are short enough to need no maximum, and the others are not.
  Floats x = Numbers(170 * kSize, 2);
  for (int64_t i = 0; i < std::ssize(x); ++i) x[i] /= i < 80 * kSize ? 256 : 16;
  const Floats w = Numbers(kSize * kSize, 1);
  const Floats k = Numbers(150 * kSize, 3);
  const Floats row = Numbers(kSize, 4);
  const auto run = [&](const Executable& executable) {
    std::array<Floats, 2> results = {Floats(x.size()), Floats(row.size())};
    EXPECT_TRUE(
        Must(executable.BindWeights({Matrix(w)}))
            .Run({Matrix(x), Matrix(k), Matrix(row)}, {Matrix(results[0]), Matrix(results[1])}));
    return results;
  };
  const Options options = {{"weight-args", "w"},
                           {"device", "cpu"},
                           {"autotune-level", "0"},
                           {"disable-passes", "fuse-attention"}};
  const auto expected =
      run(Must(Must(Compilation::FromFile("tests/api/attention.mlir", options)).Load()));
  const auto actual = run(Must(saved));
  EXPECT_THAT(actual[0], testing::Pointwise(testing::FloatNear(1e-4), expected[0]));
  EXPECT_EQ(actual[1], expected[1]);
}

TEST(CompilationTest, GivesItsLogAndReplaysItsChoices) {
  Compilation tuned = Compile({{"autotune-level", "4"}});
  ASSERT_TRUE(tuned.SetRole(0, GEMMSMITH_WEIGHT));
  EXPECT_EQ(tuned.signature().arguments()[0]->role, GEMMSMITH_WEIGHT);
  EXPECT_THAT(tuned.SetRole(0, GEMMSMITH_CONTEXT).message(), HasSubstr("cannot be both"));
  EXPECT_THAT(Must(tuned.Output(GEMMSMITH_AUTOTUNING_LOG_TEXT)), HasSubstr("run_time"));
  EXPECT_THAT(tuned.SetRole(1, GEMMSMITH_CONTEXT).message(), HasSubstr("before compiling"));
  const auto nothing_timed = HasSubstr(R"("candidates_timed": 0,)");
  EXPECT_THAT(Must(tuned.Output(GEMMSMITH_STATISTICS_JSON)), Not(nothing_timed));
  Compilation again = Must(Compilation::FromText(Must(tuned.Output(GEMMSMITH_ANNOTATED_MLIR)),
                                                 "annotated.mlir", {{"threads", "2"}}));
  EXPECT_THAT(Must(again.Output(GEMMSMITH_STATISTICS_JSON)), nothing_timed);
}

TEST(CompilationTest, AnnotatedInputIsTunedOnRequestAndIsNotRewritten) {
  const std::string untimed = Must(Compile().Output(GEMMSMITH_ANNOTATED_MLIR));
  Compilation tuned = Must(Compilation::FromText(untimed, "a.mlir", {{"autotune-level", "4"}}));
  EXPECT_THAT(Must(tuned.Output(GEMMSMITH_ANNOTATED_MLIR)),
              AllOf(HasSubstr("autotune_level: 4"), Not(HasSubstr("autotune_level: 0"))));
  EXPECT_THAT(Compilation::FromText(untimed, "a.mlir", {{"fast-math", "true"}}).error().message(),
              HasSubstr("drop --fast-math"));
}

TEST(CompilationTest, ReportsBadModelsAndOptionsAsValues) {
  auto message = [](const char* text, const Options& options) {
    return std::string(Compilation::FromText(text, "model.mlir", options).error().message());
  };
  EXPECT_THAT(message("func.func @main( {", {}), StartsWith("model.mlir:1:"));
  EXPECT_THAT(message(kModel, {{"autotune-level", "9"}}), HasSubstr("is '9', but takes 0 to 4"));
  EXPECT_THAT(message(kModel, {{"thread", "2"}}), HasSubstr("is no option 'thread'"));
  EXPECT_EQ(message(kModel, {{"autotune-memory-budget", "4G"}}), "");
  EXPECT_THAT(message(kModel, {{"context", "y"}}), HasSubstr("'y' is no argument"));
  EXPECT_EQ(Compilation::FromFile("absent.mlir").error().code(), GEMMSMITH_NOT_FOUND);
}

}  // namespace
}  // namespace gemmsmith
