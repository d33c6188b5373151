// GEMMs on 8-bit and 4-bit codes. Their data make every sum exact, so results are compared bit for
// bit.

#include <cmath>
#include <functional>
#include <set>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "ir/problem_info.h"
#include "ir/quantized_activations.h"
#include "runtime/cpu/routines/matrix.h"
#include "tests/compiler/backends/cpu/harness.h"

namespace gemmsmith {
namespace {

using proto::GeneratedGemm;

class CodesCase {
 public:
  explicit CodesCase(proto::Problem problem) : problem_(std::move(problem)) {
    for (const Matrices& x : OperandsOf(problem_)) {
      names_.push_back(x.name);
      operands_.emplace_back(x.layout, x.count(), x.rows, x.columns);
    }
  }

  TestMatrix* Find(const std::string& name) {
    const auto found = std::ranges::find(names_, name);
    return found == names_.end() ? nullptr : &operands_[found - names_.begin()];
  }

  void Fill(const std::string& name, const std::function<double()>& next) {
    if (TestMatrix* operand = Find(name)) operand->Fill(next);
  }

  // `tolerance` is relative to the sum of the terms' magnitudes.
  void Check(const Backend& backend, const proto::Algorithm& algorithm, double tolerance = 0) {
    SCOPED_TRACE(problem_.ShortDebugString() + "\n" + algorithm.ShortDebugString());
    const TestMatrix d(p_.d(), p_.batch(0), p_.m(), p_.n());
    std::vector<void*> buffers;
    for (const TestMatrix& operand : operands_) buffers.push_back(operand.data());
    buffers.push_back(d.data());
    ASSERT_EQ(RunRoutine(backend, problem_, algorithm, buffers), absl::OkStatus());
    int wrong = 0;
    d.ForEach([&](int64_t item, int64_t row, int64_t column) {
      const auto [want, slack] = Compute(item, row, column, tolerance);
      const double got = d.Get(item, row, column);
      wrong += std::isnan(want) ? !std::isnan(got) : !(std::abs(got - want) <= slack);
    });
    EXPECT_EQ(wrong, 0);
    EXPECT_TRUE(d.GapsAreUntouched());
  }

 private:
  struct Number {
    double value;
    double slack = 0;
  };

  // An activation that lies halfway between two codes may get either.
  std::vector<Number> RowOfA(int64_t item, int64_t row) const {
    std::vector<double> a(p_.k());
    for (int64_t k = 0; k < p_.k(); ++k) a[k] = operands_[0].Get(item, row, k);
    std::vector<Number> numbers;
    for (size_t first = 0; first < a.size(); first += 32) {
      const auto group = std::span(a).subspan(first, std::min<size_t>(32, a.size() - first));
      const bool quantizes = p_.encoding().quantizes_a();
      const double step = quantizes ? ActivationStep(group, p_.encoding().bits()) : 0;
      for (const double x : group) {
        const double code = std::nearbyint(x / step);
        const bool tied = std::abs(x / step - code) > 0.49999;
        numbers.push_back(quantizes ? Number{code * step, tied ? step : 0} : Number{x});
      }
    }
    return numbers;
  }

  Number Compute(int64_t item, int64_t row, int64_t column, double tolerance) {
    const auto at = [&](const TestMatrix* x, int64_t own_row, double absent) {
      return x ? x->Get(item, own_row, column) : absent;
    };
    const TestMatrix *scales = Find("scales"), *zeros = Find("zero points"),
                     *offsets = Find("offsets");
    const double bias = at(Find("bias"), row, 0);
    double sum = 0, slack = tolerance * std::abs(bias);
    for (int64_t k = 0; const Number a : RowOfA(item, row)) {
      const int64_t g = p_.has_encoding() ? k / p_.encoding().group_size() : 0;
      double b =
          (at(&operands_[1], k++, 0) - at(zeros, g, 0)) * at(scales, g, 1) + at(offsets, g, 0);
      if (const ElementType type = p_.encoding().rounds_to(); IsFloat(type)) {
        double stored = 0;
        StoreElement(type, &stored, 0, b);
        b = LoadElement(type, &stored, 0);
      }
      sum += a.value * b;
      slack += (tolerance * std::abs(a.value) + a.slack) * std::abs(b);
    }
    if (p_.d().type() == proto::I32) return {1.0 * static_cast<int32_t>(static_cast<int64_t>(sum))};
    return {p_.alpha() * sum + bias, slack};
  }

  proto::Problem problem_;
  const proto::GemmProblem& p_ = problem_.gemm();
  std::vector<std::string> names_;
  std::vector<TestMatrix> operands_;
};

proto::Problem RandomShapes(Dice& dice, ElementType a, ElementType b, ElementType d) {
  const auto size = [&](int64_t most) { return dice.Between(1, dice.OneIn(4) ? 4 : most); };
  const int64_t m = size(23), n = size(75), k = size(150);
  proto::Problem problem = DenseGemm(m, n, k);
  proto::GemmProblem& gemm = *problem.mutable_gemm();
  gemm.set_batch(0, dice.Between(1, 2));
  *gemm.mutable_a() = dice.Layout(a, m, k, /*input=*/true);
  *gemm.mutable_b() = dice.Layout(b, k, n, /*input=*/true);
  *gemm.mutable_d() = dice.Layout(d, m, n, /*input=*/false);
  return problem;
}

proto::MatrixLayout Parameter(Dice& dice, const proto::GemmProblem& gemm, ElementType type) {
  proto::MatrixLayout layout =
      dice.Layout(type, CeilDiv(gemm.k(), gemm.encoding().group_size()), gemm.n(), /*input=*/true);
  layout.set_constant(true);
  return layout;
}

void AddBiasAndAlpha(Dice& dice, proto::GemmProblem& gemm) {
  gemm.set_alpha(dice.Among({1.0, -0.5}));
  if (dice.OneIn(2)) *gemm.mutable_bias() = dice.Layout(proto::F32, gemm.m(), gemm.n(), true);
}

// The default, or any valid algorithm, with blocks that need not suit its tile.
proto::Algorithm SomeAlgorithm(const Backend& backend, const proto::Problem& problem, Dice& dice,
                               int lanes) {
  if (dice.OneIn(3)) return backend.DefaultAlgorithm(problem);
  while (true) {
    proto::Algorithm algorithm;
    GeneratedGemm& gemm = *algorithm.mutable_cpu()->mutable_generated();
    gemm.set_tile_rows(dice.Between(1, 5));
    gemm.set_tile_columns(lanes * dice.Between(1, 4));
    gemm.set_block_rows(dice.Between(1, 30));
    gemm.set_block_columns(dice.Between(1, 80));
    gemm.set_block_depth(dice.Between(1, 200));
    gemm.set_a(static_cast<GeneratedGemm::Packing>(dice.Between(0, 1)));
    gemm.set_b(static_cast<GeneratedGemm::Packing>(dice.Between(1, 2)));
    gemm.set_walk(dice.Among({GeneratedGemm::DOWN, GeneratedGemm::ACROSS}));
    gemm.set_threads(dice.Between(1, 4));
    gemm.set_widens_b(dice.OneIn(2));
    gemm.set_dot_instructions(!dice.OneIn(3));
    if (dice.OneIn(2)) gemm.set_panel_columns(lanes * dice.Between(1, 2));
    if (backend.Plan(problem, algorithm).ok()) return algorithm;
  }
}

// Either end of the range comes often.
double Code(Dice& dice, ElementType type, int bits) {
  const int64_t low = type == proto::U8 ? 0 : -(1 << (bits - 1));
  const int64_t high = low + (1 << bits) - 1;
  return dice.OneIn(3) ? dice.Among({low, high}) : dice.Between(low, high);
}

struct Registers {
  int bytes;
  int count;
  int seeds;
};

class CodesOnRegisters : public testing::TestWithParam<Registers> {
 protected:
  const Backend& backend_ = CpuBackend(3, SmallCpu(GetParam().bytes, GetParam().count));
  const int lanes_ = GetParam().bytes / 4;
};

TEST_P(CodesOnRegisters, IntegerSumsAreExact) {
  for (int seed = 0; seed < GetParam().seeds; ++seed) {
    Dice dice(seed);
    const bool wide = dice.OneIn(6);
    const ElementType a = wide ? proto::I32 : dice.Among({proto::I8, proto::U8, proto::I16});
    const ElementType b = wide ? proto::I32 : dice.Among({proto::I8, proto::U8});
    const proto::Problem problem = RandomShapes(dice, a, b, proto::I32);
    CodesCase gemm(problem);
    gemm.Fill("A", [&] { return Code(dice, a, ByteWidth(a) == 1 ? 8 : 16); });
    gemm.Fill("B", [&] { return Code(dice, b, wide ? 16 : 8); });
    gemm.Check(backend_, SomeAlgorithm(backend_, problem, dice, lanes_));
  }
}

TEST_P(CodesOnRegisters, EncodedWeightsAreExact) {
  for (int seed = 0; seed < GetParam().seeds; ++seed) {
    Dice dice(100 + seed);
    const ElementType type = dice.Among({proto::I8, proto::U8});
    const int bits = dice.Among({4, 8});
    proto::Problem problem =
        RandomShapes(dice, dice.Among({proto::F32, proto::BF16}), type, proto::F32);
    proto::GemmProblem& p = *problem.mutable_gemm();
    p.mutable_b()->set_constant(true);
    proto::Encoding& encoding = *p.mutable_encoding();
    encoding.set_bits(bits);
    encoding.set_group_size(dice.Among<int64_t>({8, 24, 32, p.k()}));
    const auto real = [&] { return dice.Among({proto::F32, proto::F16, proto::BF16}); };
    if (!dice.OneIn(5)) *encoding.mutable_scales() = Parameter(dice, p, real());
    if (dice.OneIn(2))
      *encoding.mutable_zero_points() = Parameter(dice, p, dice.Among({type, proto::F32}));
    if (dice.OneIn(3)) *encoding.mutable_offsets() = Parameter(dice, p, real());
    if (dice.OneIn(3)) encoding.set_rounds_to(proto::BF16);
    AddBiasAndAlpha(dice, p);
    CodesCase gemm(problem);
    for (const char* name : {"A", "offsets", "bias"})
      gemm.Fill(name, [&] { return dice.Between(-3, 3); });
    for (const char* name : {"B", "zero points"})
      gemm.Fill(name, [&] { return Code(dice, type, bits); });
    gemm.Fill("scales", [&] { return dice.Among({0.0, 0.5, -1.0, 3.0}); });
    if (dice.OneIn(4)) gemm.Find("A")->Set(0, 0, p.k() - 1, NAN);
    gemm.Check(backend_, SomeAlgorithm(backend_, problem, dice, lanes_));
  }
}

TEST_P(CodesOnRegisters, QuantizedActivationsFollowTheScheme) {
  for (int seed = 0; seed < GetParam().seeds; ++seed) {
    Dice dice(200 + seed);
    const int bits = dice.Among({4, 8});
    proto::Problem problem =
        RandomShapes(dice, dice.Among({proto::F32, proto::BF16}), proto::I8, proto::F32);
    proto::GemmProblem& p = *problem.mutable_gemm();
    EncodeWeight(p, bits, dice.Among<int64_t>({32, 64, p.k()}), /*quantizes_a=*/true);
    *p.mutable_encoding()->mutable_scales() =
        Parameter(dice, p, dice.Among({proto::F32, proto::BF16}));
    AddBiasAndAlpha(dice, p);
    if (!backend_.Accepts(problem).ok()) GTEST_SKIP() << "this processor keeps activations in f32";
    CodesCase gemm(problem);
    const double size = dice.Among({1.0, 1e-25, 1e25});
    const bool sparse = dice.OneIn(4);
    gemm.Fill("A", [&] {
      if (sparse && !dice.OneIn(30)) return 0.0;
      return size * std::sin(dice.Between(1, 1 << 20)) * (dice.OneIn(40) ? 300 : 1);
    });
    gemm.Fill("B", [&] { return bits == 4 ? Code(dice, proto::I8, 4) : dice.Between(-60, 60); });
    gemm.Fill("scales", [&] { return dice.Among({0.5, -1.0, 3.0}); });
    gemm.Fill("bias", [&] { return size * dice.Between(-3, 3); });
    if (dice.OneIn(4)) gemm.Find("A")->Set(0, 0, p.k() - 1, dice.Among<double>({NAN, INFINITY}));
    gemm.Check(backend_, SomeAlgorithm(backend_, problem, dice, lanes_), /*tolerance=*/1e-5);
  }
}

INSTANTIATE_TEST_SUITE_P(, CodesOnRegisters,
                         testing::Values(Registers{16, 32, 10}, Registers{32, 16, 40},
                                         Registers{64, 32, 20}));

TEST(Codes, ArmUsesItsDotProductsAndSaysThatItNeedsThem) {
  proto::Problem problem = DenseGemm(4, 16, 64);
  EncodeWeight(*problem.mutable_gemm(), 8, 32, /*quantizes_a=*/true);
  const auto backend = *CreateAbsentCpuBackend("neoverse-n1", /*threads=*/1);
  const proto::Algorithm algorithm = backend->DefaultAlgorithm(problem);
  EXPECT_TRUE(algorithm.cpu().generated().dot_instructions());
  EXPECT_THAT(backend->Compile(problem, algorithm)->modules.back().cpu_features(),
              testing::Contains("asimddp"));
  EXPECT_FALSE((*CreateAbsentCpuBackend("cortex-a72", /*threads=*/1))->Accepts(problem).ok());
}

TEST(Codes, TheLeastBytesDoNotSaturateAndLongSumsWrap) {
  const Backend& backend = CpuBackend(2);
  for (const int64_t k : {2, 1000, (1 << 17) + 5}) {
    proto::Problem problem = DenseGemm(2, 3, k);
    problem.mutable_gemm()->mutable_a()->set_type(proto::I8);
    problem.mutable_gemm()->mutable_b()->set_type(proto::I8);
    problem.mutable_gemm()->mutable_d()->set_type(proto::I32);
    CodesCase gemm(problem);
    for (const char* name : {"A", "B"}) gemm.Fill(name, [] { return -128; });
    gemm.Check(backend, backend.DefaultAlgorithm(problem));
  }
}

// A row and a column that are parallel, and as long as the scheme allows, give the largest sums.
TEST(Codes, QuantizedSumsFitSixteenBitsInTheWorstCase) {
  const Backend& backend = CpuBackend(1);
  constexpr int64_t kCases = 32;
  for (const int bits : {4, 8}) {
    proto::Problem problem = DenseGemm(kCases, kCases, 64);
    EncodeWeight(*problem.mutable_gemm(), bits, 64, /*quantizes_a=*/true);
    if (!backend.Accepts(problem).ok()) GTEST_SKIP() << "this processor keeps activations in f32";
    CodesCase gemm(problem);
    gemm.Fill("scales", [] { return 1; });
    gemm.Find("A")->ForEach([&](int64_t, int64_t i, int64_t k) {
      // So many of each half's 16 elements are equal, and the others are 0.
      const int64_t count = i / 2 + 1;
      const double x = k % 32 / 4 * 2 + k % 2 < count ? (i % 2 == 0 ? 1 : -1) : 0;
      const double most = std::min(127.0, std::floor((kWeightNorm + 2) / std::sqrt(count)));
      gemm.Find("A")->Set(0, i, k, x + x * (k % 2) * 0.013);
      gemm.Find("B")->Set(0, k, i, bits == 8 ? x * most : x * 7.5 - std::abs(x) / 2);
    });
    proto::Algorithm algorithm = backend.DefaultAlgorithm(problem);
    gemm.Check(backend, algorithm, /*tolerance=*/1e-5);
    algorithm.mutable_cpu()->mutable_generated()->clear_dot_instructions();
    gemm.Check(backend, algorithm, /*tolerance=*/1e-5);
  }
}

TEST(Codes, AnyNumberOfRowsSharesOnePackedWeight) {
  const Backend& backend = CpuBackend(2);
  for (const int bits : {4, 8, 16}) {
    std::set<std::string> layouts;
    for (const int64_t rows : {1, 2, 5, 8, 16, 32, 512}) {
      proto::Problem problem = DenseGemm(rows, 960, 576, /*weights=*/true);
      problem.mutable_gemm()->mutable_b()->set_type(proto::BF16);
      if (bits < 16) EncodeWeight(*problem.mutable_gemm(), bits, 32, /*quantizes_a=*/false);
      const std::vector<proto::Algorithm> candidates = *backend.Candidates(problem, false);
      for (const proto::Algorithm& algorithm : candidates) {
        const proto::RoutinePlan plan = *backend.Plan(problem, algorithm);
        layouts.insert(plan.packed().empty() ? "in place" : plan.packed(0).layout());
      }
    }
    EXPECT_EQ(layouts.size(), 1) << bits;
  }
}

}  // namespace
}  // namespace gemmsmith
