// GEMMs whose A is the windows of an image. The operands are small integers, so every algorithm but
// Winograd's gives the same bits.

#include <cmath>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "ir/problem_info.h"
#include "tests/compiler/backends/cpu/harness.h"

namespace gemmsmith {
namespace {

using Kind = proto::CpuAlgorithm;

struct Sizes {
  int64_t images = 1, height = 9, width = 9;  // Of the results.
  int64_t taps = 3, stride = 1;
  int64_t groups = 1, channels = 16, features = 16;  // Of each group.
  ElementType type = proto::F32;
  bool weights = true;
};

// Channels last, with a bias.
proto::Problem Convolution(const Sizes& s) {
  const int64_t pixel = s.groups * s.channels, features = s.groups * s.features;
  const int64_t line = ((s.width - 1) * s.stride + s.taps) * pixel;
  proto::Problem problem =
      DenseGemm(s.images * s.height * s.width, s.features, s.taps * s.taps * s.channels, s.weights);
  proto::GemmProblem& p = *problem.mutable_gemm();
  p.set_batch(0, s.groups);
  const auto add = [](auto* axes, int64_t size, int64_t stride) {
    axes->Add()->set_size(size);
    axes->rbegin()->set_stride(stride);
  };
  proto::MatrixLayout& a = *p.mutable_a();
  add(a.mutable_row_axes(), s.images, ((s.height - 1) * s.stride + s.taps) * line);
  add(a.mutable_row_axes(), s.height, s.stride * line);
  add(a.mutable_row_axes(), s.width, s.stride * pixel);
  add(a.mutable_column_axes(), s.taps, line);
  add(a.mutable_column_axes(), s.taps, pixel);
  if (s.channels > 1) add(a.mutable_column_axes(), s.channels, 1);
  a.set_row_stride(s.stride * pixel);
  a.set_column_stride(s.channels > 1 ? 1 : pixel);
  a.set_batch_strides(0, s.channels);
  for (proto::MatrixLayout* layout : {p.mutable_b(), p.mutable_d()}) {
    layout->set_row_stride(features);
    layout->set_batch_strides(0, s.features);
  }
  *p.mutable_bias() = p.d();
  p.mutable_bias()->set_row_stride(0);
  a.set_type(s.type);
  p.mutable_b()->set_type(s.type);
  return problem;
}

class ConvolutionCase {
 public:
  ConvolutionCase(const Sizes& sizes, Dice& dice) : problem(Convolution(sizes)) {
    for (size_t i = 0; i < shapes_.size(); ++i) {
      data_.push_back(FencedBytes(shapes_[i].SpanBytes()));
      for (int64_t j = 0; j < shapes_[i].Span(); ++j) Set(i, j, dice.Between(-3, 3));
    }
  }

  void Set(size_t buffer, int64_t index, double value) {
    StoreElement(shapes_[buffer].type(), data_[buffer].get(), index, value);
  }

  void Check(const Backend& backend, const proto::Algorithm& algorithm) {
    SCOPED_TRACE(problem.ShortDebugString() + "\n" + algorithm.ShortDebugString());
    data_.back() = FencedBytes(shapes_.back().SpanBytes());
    ASSERT_EQ(RunRoutine(backend, problem, algorithm,
                         {data_[0].get(), data_[1].get(), data_[2].get(), data_[3].get()}),
              absl::OkStatus());
    const proto::GemmProblem& p = problem.gemm();
    // A typical sum is four times the root of its length.
    const double slack = algorithm.cpu().has_winograd() ? 1e-4 * std::sqrt(p.k()) : 0;
    int wrong = 0;
    for (int64_t group = 0; group < p.batch(0); ++group) {
      for (int64_t i = 0; i < p.m() * p.n(); ++i) {
        const int64_t row = i / p.n(), column = i % p.n();
        double want = Get(2, group, row, column);
        for (int64_t k = 0; k < p.k(); ++k)
          want += Get(0, group, row, k) * Get(1, group, k, column);
        const double got = Get(3, group, row, column);
        wrong +=
            std::isnan(want) ? !std::isnan(got) : got != want && !(std::abs(got - want) <= slack);
      }
    }
    EXPECT_EQ(wrong, 0);
  }

  const proto::Problem problem;

 private:
  double Get(size_t buffer, int64_t group, int64_t row, int64_t column) const {
    const Matrices& shape = shapes_[buffer];
    return LoadElement(shape.type(), data_[buffer].get(), shape.Offset(group, row, column));
  }

  const std::vector<Matrices> shapes_ = BuffersOf(problem);
  std::vector<std::shared_ptr<char>> data_;
};

std::vector<proto::Algorithm> OfKind(const Backend& backend, const proto::Problem& problem,
                                     Kind::KindCase kind) {
  std::vector<proto::Algorithm> all = *backend.Candidates(problem, /*exhaustive=*/true);
  std::erase_if(all, [&](const proto::Algorithm& x) { return x.cpu().kind_case() != kind; });
  return all;
}

Sizes RandomSizes(Dice& dice) {
  return {.images = dice.Between(1, 2),
          .height = dice.Between(1, 11),
          .width = dice.Between(1, 11),
          .type = dice.Among({proto::F32, proto::F32, proto::BF16, proto::F16}),
          .weights = !dice.OneIn(3)};
}

void CheckOne(Kind::KindCase kind, const Sizes& sizes, int vector_bytes, Dice& dice) {
  const Backend& backend = CpuBackend(3, SmallCpu(vector_bytes, vector_bytes == 32 ? 16 : 32));
  ConvolutionCase convolution(sizes, dice);
  const std::vector<proto::Algorithm> all = OfKind(backend, convolution.problem, kind);
  ASSERT_FALSE(all.empty()) << convolution.problem.ShortDebugString();
  convolution.Check(backend, all[dice.Between(0, std::ssize(all) - 1)]);
}

TEST(Convolution, GatheredWindowsAreExact) {
  for (int seed = 0; seed < 24; ++seed) {
    Dice dice(seed);
    Sizes sizes = RandomSizes(dice);
    sizes.taps = dice.Between(1, 4);
    sizes.stride = dice.Between(1, 3);
    sizes.groups = dice.Between(1, 2);
    sizes.channels = dice.Between(1, 12);
    sizes.features = dice.Between(1, 40);
    CheckOne(Kind::kGenerated, sizes, 16 << seed % 3, dice);
  }
}

TEST(Convolution, DirectKernelsAreExact) {
  for (int seed = 0; seed < 24; ++seed) {
    Dice dice(seed);
    Sizes sizes = RandomSizes(dice);
    sizes.taps = dice.Between(1, 5);
    sizes.stride = dice.Between(1, 2);
    sizes.groups = dice.Between(8, 37);
    sizes.channels = dice.OneIn(2) ? 1 : dice.Between(1, 5);
    sizes.features = dice.OneIn(2) ? 1 : dice.Between(1, 5);
    CheckOne(Kind::kDirect, sizes, 16 << seed % 3, dice);
  }
}

TEST(Convolution, WinogradIsRightToRounding) {
  for (int seed = 0; seed < 24; ++seed) {
    Dice dice(seed);
    const int lanes = 4 << seed % 3;
    Sizes sizes = RandomSizes(dice);
    sizes.groups = dice.Between(1, 2);
    sizes.channels = lanes * dice.Between(1, 5);
    sizes.features = lanes * dice.Between(1, 5);
    CheckOne(Kind::kWinograd, sizes, 4 * lanes, dice);
  }
}

TEST(Convolution, WinogradSpreadsNoInfinityOrNaN) {
  const Backend& backend = CpuBackend(2);
  for (const double value : {NAN, INFINITY}) {
    for (const size_t operand : {0, 1, 2}) {
      Dice dice(1);
      ConvolutionCase convolution({}, dice);
      convolution.Set(operand, operand == 2 ? 5 : 1000, value);
      convolution.Check(backend, OfKind(backend, convolution.problem, Kind::kWinograd).at(0));
    }
  }
}

TEST(Convolution, WinogradIsOnlyForDenseThreeByThreeAtTheDefaultPrecision) {
  const Backend& backend = CpuBackend(2);
  const proto::Algorithm winograd = OfKind(backend, Convolution({}), Kind::kWinograd).at(0);
  proto::Problem exact = Convolution({});
  exact.mutable_gemm()->set_exact(true);
  for (const proto::Problem& problem :
       {exact, Convolution({.taps = 5}), Convolution({.stride = 2}), Convolution({.channels = 15}),
        Convolution({.type = proto::F64}), DenseGemm(81, 16, 144, /*weights=*/true)}) {
    EXPECT_THAT(OfKind(backend, problem, Kind::kWinograd), testing::IsEmpty());
    EXPECT_FALSE(backend.Plan(problem, winograd).ok());
  }
}

}  // namespace
}  // namespace gemmsmith
