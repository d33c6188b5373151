// The operands are small integers, so every order of summation gives the same bits.

#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "runtime/cpu/routines/matrix.h"
#include "tests/compiler/backends/cpu/harness.h"

namespace gemmsmith {
namespace {

using ::testing::HasSubstr;

constexpr char kSubtractEpilogue[] = R"(
  func.func @main(%sum: tensor<SUM>, %input: tensor<SUM>) -> tensor<OUT> {
    %0 = stablehlo.subtract %sum, %input : tensor<SUM>
    %1 = stablehlo.convert %0 : (tensor<SUM>) -> tensor<OUT>
    return %1 : tensor<OUT>
  })";

proto::Problem RandomGemm(Dice& dice, int64_t most = 75, int64_t most_items = 3) {
  const auto size = [&] { return dice.OneIn(4) ? dice.Between(1, 4) : dice.Between(5, most); };
  const int64_t m = size(), n = size(), k = size();
  proto::Problem problem = DenseGemm(m, n, k);
  proto::GemmProblem& gemm = *problem.mutable_gemm();
  gemm.set_batch(0, dice.Between(1, most_items));
  const ElementType usual =
      dice.Among({proto::F32, proto::F32, proto::F16, proto::BF16, proto::F64});
  const ElementType sum = usual == proto::F64 ? proto::F64 : proto::F32;
  const auto type = [&] { return dice.OneIn(4) ? dice.Among({proto::F32, proto::BF16}) : usual; };
  *gemm.mutable_a() = dice.Layout(usual, m, k, /*input=*/true);
  *gemm.mutable_b() = dice.Layout(type(), k, n, /*input=*/true);
  *gemm.mutable_d() = dice.Layout(type(), m, n, /*input=*/false);
  gemm.set_alpha(dice.Among({1.0, 0.5, -2.0}));
  gemm.set_beta(dice.Among({1.0, -0.25}));
  if (dice.OneIn(3)) *gemm.mutable_c() = dice.Layout(type(), m, n, /*input=*/true);
  if (dice.OneIn(3)) {
    *gemm.mutable_bias() = dice.Layout(type(), 1, n, /*input=*/true);
    gemm.mutable_bias()->set_row_stride(0);
  }
  if (dice.OneIn(3)) {
    if (dice.OneIn(4)) gemm.mutable_d()->set_type(proto::I32);
    gemm.mutable_epilogue()->set_mlir(absl::StrReplaceAll(
        kSubtractEpilogue,
        {{"SUM", ElementTypeName(sum)}, {"OUT", ElementTypeName(gemm.d().type())}}));
    *gemm.mutable_epilogue()->add_inputs() = dice.Layout(sum, m, n, /*input=*/true);
  }
  return problem;
}

class GemmCase {
 public:
  GemmCase(proto::Problem problem, Dice& dice) : problem_(std::move(problem)) {
    const proto::GemmProblem& p = problem_.gemm();
    const auto add = [&](const proto::MatrixLayout& layout, int64_t rows, int64_t columns) {
      operands_.emplace_back(layout, p.batch(0), rows, columns).Fill([&] {
        return dice.Between(-3, 3);
      });
    };
    add(p.a(), p.m(), p.k());
    add(p.b(), p.k(), p.n());
    if (p.has_c()) add(p.c(), p.m(), p.n());
    if (p.has_bias()) add(p.bias(), p.m(), p.n());
    if (p.has_epilogue()) add(p.epilogue().inputs(0), p.m(), p.n());
  }

  TestMatrix& operand(int index) { return operands_[index]; }

  void Check(const Backend& backend, const proto::Algorithm& algorithm) {
    SCOPED_TRACE(problem_.ShortDebugString() + "\n" + algorithm.ShortDebugString());
    const proto::GemmProblem& p = problem_.gemm();
    if (!expected_) {
      expected_.emplace(p.d(), p.batch(0), p.m(), p.n());
      expected_->ForEach([&](auto... at) { expected_->Set(at..., Compute(at...)); });
    }
    const TestMatrix d(p.d(), p.batch(0), p.m(), p.n());
    std::vector<void*> buffers;
    for (const TestMatrix& operand : operands_) buffers.push_back(operand.data());
    buffers.push_back(d.data());
    ASSERT_EQ(RunRoutine(backend, problem_, algorithm, buffers), absl::OkStatus());
    int wrong = 0;
    d.ForEach([&](auto... at) {
      const double want = expected_->Get(at...);
      wrong += std::isnan(want) ? !std::isnan(d.Get(at...)) : d.Get(at...) != want;
    });
    EXPECT_EQ(wrong, 0);
    EXPECT_TRUE(d.GapsAreUntouched());
  }

 private:
  double Compute(int64_t item, int64_t row, int64_t column) const {
    const proto::GemmProblem& p = problem_.gemm();
    double sum = 0;
    for (int64_t k = 0; k < p.k(); ++k) {
      sum += operands_[0].Get(item, row, k) * operands_[1].Get(item, k, column);
    }
    sum *= p.alpha();
    int next = 2;
    if (p.has_c()) sum += p.beta() * operands_[next++].Get(item, row, column);
    if (p.has_bias()) sum += operands_[next++].Get(item, row, column);
    return p.has_epilogue() ? sum - operands_[next].Get(item, row, column) : sum;
  }

  proto::Problem problem_;
  std::vector<TestMatrix> operands_;
  std::optional<TestMatrix> expected_;
};

proto::Algorithm Parse(const std::string& text) {
  proto::Algorithm algorithm;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, algorithm.mutable_cpu()));
  return algorithm;
}

// Any valid algorithm, however slow, with blocks that need not suit its tile.
proto::Algorithm RandomAlgorithm(const Backend& backend, const proto::Problem& problem,
                                 Dice& dice) {
  using proto::GeneratedGemm;
  while (true) {
    proto::Algorithm algorithm;
    GeneratedGemm& gemm = *algorithm.mutable_cpu()->mutable_generated();
    const bool dot = dice.OneIn(5);
    gemm.set_form(dot ? GeneratedGemm::DOT_PRODUCT : GeneratedGemm::OUTER_PRODUCT);
    gemm.set_transposed(dice.OneIn(3));
    gemm.set_tile_rows(dice.Between(1, 6));
    gemm.set_tile_columns(dot ? dice.Between(1, 5) : 8 * dice.Between(1, 4));
    gemm.set_block_rows(dice.Between(1, 60));
    gemm.set_block_columns(dice.Between(1, 80));
    gemm.set_block_depth(dice.Between(1, 80));
    gemm.set_a(static_cast<GeneratedGemm::Packing>(dice.Between(0, 1)));
    gemm.set_b(static_cast<GeneratedGemm::Packing>(dice.Between(0, 2)));
    gemm.set_walk(dice.Among({GeneratedGemm::DOWN, GeneratedGemm::ACROSS}));
    gemm.set_threads(dice.Between(1, 4));
    gemm.set_widens_b(dice.OneIn(2));
    gemm.set_non_temporal(dice.OneIn(2));
    if (dice.OneIn(2)) gemm.set_panel_columns(8 * dice.Between(1, 2));
    if (backend.Plan(problem, algorithm).ok()) return algorithm;
  }
}

struct Registers {
  int bytes;
  int count;
  int seeds;
};

class GemmOnRegisters : public testing::TestWithParam<Registers> {};

TEST_P(GemmOnRegisters, RandomProblemsAreExact) {
  const Backend& backend = CpuBackend(3, SmallCpu(GetParam().bytes, GetParam().count));
  for (int seed = 0; seed < GetParam().seeds; ++seed) {
    Dice dice(1000 * GetParam().bytes + seed);
    const proto::Problem problem = RandomGemm(dice);
    GemmCase gemm(problem, dice);
    gemm.Check(backend, seed % 3 == 0 ? backend.DefaultAlgorithm(problem)
                                      : RandomAlgorithm(backend, problem, dice));
  }
}

INSTANTIATE_TEST_SUITE_P(, GemmOnRegisters,
                         testing::Values(Registers{16, 32, 30}, Registers{32, 16, 90},
                                         Registers{64, 32, 20}));

TEST(Gemm, SumsThatThreadsShareAreExact) {
  const Backend& backend = CpuBackend(3, SmallCpu(32, 16));
  const auto splits = [](const proto::Algorithm& x) { return x.cpu().generated().splits_depth(); };
  EXPECT_TRUE(std::ranges::any_of(*backend.Candidates(DenseGemm(2, 16, 20000), false), splits));
  EXPECT_TRUE(std::ranges::none_of(*backend.Candidates(DenseGemm(2, 4096, 2000), false), splits));
  for (int seed = 0; seed < 24; ++seed) {
    Dice dice(seed);
    const proto::Problem problem = RandomGemm(dice);
    std::vector<proto::Algorithm> all = *backend.Candidates(problem, /*exhaustive=*/true);
    std::erase_if(all, [](const proto::Algorithm& x) { return !x.cpu().has_generated(); });
    proto::Algorithm& algorithm = all[dice.Between(0, std::ssize(all) - 1)];
    proto::GeneratedGemm& split = *algorithm.mutable_cpu()->mutable_generated();
    split.set_block_depth(8);
    split.set_splits_depth(problem.gemm().k() > 8);
    split.set_threads(3);
    GemmCase(problem, dice).Check(backend, algorithm);
  }
}

TEST(Gemm, DirectKernelsAreExactWhicheverWayTheirVectorsRun) {
  std::set<int> directions;
  for (int seed = 0; seed < 60; ++seed) {
    Dice dice(seed);
    const Backend& backend = CpuBackend(3, SmallCpu(16 << seed % 3, 32));
    const proto::Problem problem = RandomGemm(dice, /*most=*/9, /*most_items=*/40);
    std::vector<proto::Algorithm> all = *backend.Candidates(problem, /*exhaustive=*/true);
    std::erase_if(all, [](const proto::Algorithm& x) { return !x.cpu().has_direct(); });
    if (all.empty()) continue;
    const proto::Algorithm& algorithm = all[dice.Between(0, std::ssize(all) - 1)];
    directions.insert(algorithm.cpu().direct().vectors_along());
    GemmCase(problem, dice).Check(backend, algorithm);
  }
  EXPECT_EQ(directions.size(), proto::DirectGemm::Direction_ARRAYSIZE);
}

TEST(Gemm, EveryCandidateIsExactAndKeepsNaNs) {
  const Backend& backend = CpuBackend(2);
  Dice dice(1);
  proto::Problem problem = DenseGemm(37, 50, 67, /*weights=*/true);
  *problem.mutable_gemm()->mutable_c() = problem.gemm().d();  // With a beta of 0.
  GemmCase gemm(problem, dice);
  gemm.operand(0).Set(0, 3, 66, NAN);
  gemm.operand(1).Set(0, 0, 49, INFINITY);
  gemm.operand(2).Set(0, 36, 0, NAN);
  const std::vector<proto::Algorithm> candidates = *backend.Candidates(problem, false);
  ASSERT_GE(candidates.size(), 4);
  EXPECT_EQ(candidates[0].DebugString(), backend.DefaultAlgorithm(problem).DebugString());
  for (const proto::Algorithm& algorithm : candidates) gemm.Check(backend, algorithm);
}

TEST(Gemm, OnlyAnExhaustiveRaceChangesTheLayoutOfALargeWeight) {
  const Backend& backend = CpuBackend(2);
  const auto layouts = [&](int64_t size, bool exhaustive) {
    std::set<std::string> found;
    for (const int64_t rows : {1, 8, 77, 128, 512}) {
      const proto::Problem problem = DenseGemm(rows, size, size, /*weights=*/true);
      const std::vector<proto::Algorithm> candidates = *backend.Candidates(problem, exhaustive);
      for (const proto::Algorithm& algorithm : candidates) {
        const proto::RoutinePlan plan = *backend.Plan(problem, algorithm);
        found.insert(plan.packed().empty() ? "in place" : plan.packed(0).layout());
      }
    }
    return found.size();
  };
  EXPECT_EQ(layouts(768, /*exhaustive=*/false), 1);
  EXPECT_GT(layouts(768, /*exhaustive=*/true), 1);
  EXPECT_GT(layouts(96, /*exhaustive=*/false), 1);
}

TEST(Gemm, EveryWayToReadPrepackedPanelsIsExact) {
  const Backend& backend = CpuBackend(3, SmallCpu(32, 16));
  Dice dice(1);
  for (const ElementType type : {proto::BF16, proto::F16}) {
    proto::Problem problem = DenseGemm(9, 133, 43, /*weights=*/true);
    problem.mutable_gemm()->mutable_b()->set_type(type);
    GemmCase gemm(problem, dice);
    for (const std::string way : {"tile_rows: 1 tile_columns: 96 panel_columns: 24 walk: ACROSS",
                                  "tile_rows: 4 tile_columns: 24 widens_b: true walk: ACROSS",
                                  "tile_rows: 4 tile_columns: 24 widens_b: true walk: DOWN"}) {
      gemm.Check(backend, Parse("generated { b: PREPACKED block_rows: 9 block_columns: 96 "
                                "block_depth: 24 threads: 3 " +
                                way + "}"));
    }
  }
}

// These blocks are large enough to be cut, and the last ones are short.
TEST(Gemm, BlocksThatThreadsShareAreExact) {
  const Backend& backend = CpuBackend(3, SmallCpu(32, 16));
  Dice dice(1);
  GemmCase gemm(DenseGemm(101, 290, 90, /*weights=*/true), dice);
  for (const std::string way :
       {"b: PREPACKED block_rows: 101 block_columns: 48",
        "b: PREPACKED a: PACKED block_rows: 60 block_columns: 200",
        "b: PACKED walk: ACROSS block_rows: 60 block_columns: 200",
        "walk: ACROSS block_rows: 8 block_columns: 290", "block_rows: 101 block_columns: 290"}) {
    gemm.Check(backend, Parse("generated { tile_rows: 4 tile_columns: 24 block_depth: 64 "
                              "threads: 3 " +
                              way + "}"));
  }
}

TEST(Gemm, OneDnnIsExactInEveryOrientation) {
  const Backend& backend = CpuBackend(2);
  const proto::Algorithm onednn = Parse("onednn { block_rows: 16 block_columns: 9 threads: 2 }");
  if (absl::IsFailedPrecondition(backend.Plan(DenseGemm(2, 2, 2), onednn).status())) {
    GTEST_SKIP() << "oneDNN is not installed";
  }
  int checked = 0;
  for (int seed = 0; checked < 12; ++seed) {
    Dice dice(seed);
    const proto::Problem problem = RandomGemm(dice);
    if (!backend.Plan(problem, onednn).ok()) continue;
    GemmCase(problem, dice).Check(backend, onednn);
    ++checked;
  }
}

TEST(Gemm, EveryProblemHasAValidDefault) {
  for (int seed = 0; seed < 150; ++seed) {
    Dice dice(seed);
    const Backend& backend =
        CpuBackend(dice.Among({1, 2, 64}), SmallCpu(16 << seed % 3, 16 << seed % 2));
    const auto size = [&] { return dice.Between(1, int64_t{1} << dice.Between(0, 20)); };
    const proto::Problem problem =
        seed % 2 == 0 ? RandomGemm(dice) : DenseGemm(size(), size(), size(), dice.OneIn(2));
    const absl::StatusOr<proto::RoutinePlan> plan =
        backend.Plan(problem, backend.DefaultAlgorithm(problem));
    ASSERT_EQ(plan.status(), absl::OkStatus()) << problem.ShortDebugString();
    EXPECT_LE(plan->workspace_bytes(), 64 * 16 * SmallCpu(16, 16).l2_bytes)
        << problem.ShortDebugString();
  }
}

TEST(Gemm, PrefillAndDecodeShareTheirPackedWeights) {
  const Backend& backend = CpuBackend(2);
  std::set<std::string> layouts;
  for (int64_t rows : {1, 4, 77, 128, 512}) {
    const proto::Problem problem = DenseGemm(rows, 3072, 768, /*weights=*/true);
    const proto::RoutinePlan plan = *backend.Plan(problem, backend.DefaultAlgorithm(problem));
    ASSERT_EQ(plan.packed_size(), 1);
    EXPECT_EQ(plan.packed(0).bytes(), 3072 * 768 * 4);
    layouts.insert(plan.packed(0).layout());
  }
  EXPECT_EQ(layouts.size(), 1);
}

TEST(Gemm, UnsafeAlgorithmsAreRefused) {
  const Backend& backend = CpuBackend(2, SmallCpu(32, 16));
  proto::Problem problem = DenseGemm(20, 20, 20);
  const auto refusal = [&](const std::string& change) {
    proto::Algorithm algorithm = Parse(
        "generated { tile_rows: 6 tile_columns: 16 block_rows: 9 block_columns: 9 block_depth: 9 "
        "threads: 1 }");
    EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(change, algorithm.mutable_cpu()));
    return std::string(backend.Plan(problem, algorithm).status().message());
  };
  EXPECT_EQ(refusal(""), "");
  EXPECT_THAT(refusal("generated { tile_rows: 7 }"), HasSubstr("does not fit 16 registers"));
  EXPECT_THAT(refusal("generated { tile_columns: 12 }"), HasSubstr("of 8 lanes"));
  EXPECT_THAT(refusal("generated { block_depth: -1 }"), HasSubstr("empty tile or block"));
  EXPECT_THAT(refusal("generated { threads: 0 }"), HasSubstr("0 threads"));
  EXPECT_THAT(refusal("generated { walk: 7 }"), HasSubstr("unknown form, walk or packing"));
  EXPECT_THAT(refusal("generated { b: PREPACKED }"), HasSubstr("only a constant B"));
  EXPECT_THAT(refusal("generated { widens_b: true }"), HasSubstr("only a prepacked B"));
  EXPECT_THAT(refusal("generated { non_temporal: true }"), HasSubstr("that is read once"));
  EXPECT_THAT(refusal("generated { panel_columns: 8 }"), HasSubstr("only of a prepacked B"));
  EXPECT_THAT(refusal("generated { transposed: true }"), HasSubstr("unit stride"));
  EXPECT_THAT(refusal("eigh { threads: 1 }"), HasSubstr("another kind of op"));
  problem.mutable_gemm()->mutable_a()->set_type(proto::BF16);
  EXPECT_THAT(refusal(""), HasSubstr("A must be packed"));
  problem.mutable_gemm()->mutable_a()->set_type(proto::I32);
  EXPECT_THAT(refusal(""), HasSubstr("integers must be"));
}

TEST(CopyMatrix, ConvertsEveryHalfPrecisionValue) {
  for (ElementType type : {proto::F16, proto::BF16}) {
    constexpr int kCount = 1 << 16;
    std::vector<uint16_t> bits(kCount);
    std::iota(bits.begin(), bits.end(), 0);
    const Matrix half(type, kCount, 1);
    const Matrix single(proto::F32, kCount, 1);
    std::vector<float> wide(kCount);
    const auto bytes = [](auto& values) { return reinterpret_cast<char*>(values.data()); };
    CopyMatrix(bytes(bits), half, bytes(wide), single, 1, kCount);
    int wrong = 0;
    const auto compare = [&](double got, double want) {
      wrong += std::isnan(want) ? !std::isnan(got) : got != want;
    };
    for (int i = 0; i < kCount; ++i) compare(wide[i], LoadElement(type, bits.data(), i));

    // Halfway between neighbours, where rounding must go to the even one.
    for (int i = 0; i + 1 < kCount; ++i) wide[i] += (wide[i + 1] - wide[i]) / 2;
    CopyMatrix(bytes(wide), single, bytes(bits), half, 1, kCount);
    for (int i = 0; i < kCount; ++i) {
      uint16_t want = 0;
      StoreElement(type, &want, 0, wide[i]);
      compare(LoadElement(type, bits.data(), i), LoadElement(type, &want, 0));
    }
    EXPECT_EQ(wrong, 0) << ElementTypeName(type);
  }
}

}  // namespace
}  // namespace gemmsmith
