#include <algorithm>
#include <cfloat>
#include <cmath>
#include <optional>
#include <vector>

#include "gtest/gtest.h"
#include "tests/compiler/backends/cpu/harness.h"

namespace gemmsmith {
namespace {

proto::Problem RandomAttention(Dice& dice) {
  const ElementType type =
      dice.Among({proto::F32, proto::F32, proto::F16, proto::BF16, proto::F64});
  const int64_t queries =
      dice.Among({dice.Between(1, 5), dice.Between(6, 50), dice.Between(160, 200)});
  const int64_t keys = dice.Between(1, 90), key_size = dice.Between(1, 24);
  const int64_t value_size = dice.Between(1, 24);
  proto::Problem problem = DenseAttention(type, queries, keys, key_size, value_size, dice.OneIn(2));
  proto::AttentionProblem& p = *problem.mutable_attention();
  *p.mutable_q() = dice.Layout(type, queries, key_size, /*input=*/true);
  *p.mutable_k() = dice.Layout(type, keys, key_size, /*input=*/true);
  *p.mutable_v() = dice.Layout(type, keys, value_size, /*input=*/true);
  *p.mutable_o() = dice.Layout(type, queries, value_size, /*input=*/false);
  if (p.has_score()) {
    proto::MatrixLayout& mask = *p.mutable_score()->mutable_inputs(0);
    mask = dice.Layout(mask.type(), queries, keys, /*input=*/true);
  }
  return problem;
}

class AttentionCase {
 public:
  AttentionCase(const proto::Problem& problem, Dice& dice)
      : problem_(problem),
        p_(problem_.attention()),
        q(p_.q(), 2, p_.queries(), p_.key_size()),
        k(p_.k(), 2, p_.keys(), p_.key_size()),
        v(p_.v(), 2, p_.keys(), p_.value_size()) {
    const auto next = [&] { return static_cast<double>(dice.Between(-64, 64)) / 32; };
    for (TestMatrix* matrix : {&q, &k, &v}) matrix->Fill(next);
    if (p_.has_score()) mask.emplace(p_.score().inputs(0), 2, p_.queries(), p_.keys()).Fill(next);
    if (p_.has_key_limit()) limit.emplace(p_.key_limit(), 2, p_.queries(), 1);
  }

  TestMatrix Run(const Backend& backend, const proto::Algorithm& algorithm) const {
    TestMatrix o(p_.o(), 2, p_.queries(), p_.value_size());
    std::vector<void*> buffers = {q.data(), k.data(), v.data()};
    if (limit) buffers.push_back(limit->data());
    if (mask) buffers.push_back(mask->data());
    buffers.push_back(o.data());
    EXPECT_EQ(RunRoutine(backend, problem_, algorithm, buffers), absl::OkStatus());
    EXPECT_TRUE(o.GapsAreUntouched());
    return o;
  }

  // `size` scales the tolerance, for values or scores that are larger or smaller than usual.
  void Check(const Backend& backend, const proto::Algorithm& algorithm, double size = 1) const {
    SCOPED_TRACE(problem_.ShortDebugString() + "\n" + algorithm.ShortDebugString());
    const TestMatrix o = Run(backend, algorithm);
    // Values are at most 2. The scores' rounding adds to that of the result.
    const double tolerance =
        size *
        (Epsilon(p_.o().type()) + 40 * (p_.o().type() == proto::F64 ? DBL_EPSILON : FLT_EPSILON));
    std::vector<double> weights;
    int wrong = 0;
    o.ForEach([&](int64_t item, int64_t query, int64_t column) {
      if (column == 0) weights = Probabilities(item, query);
      double want = 0;
      for (int64_t key = 0; key < p_.keys(); ++key) want += weights[key] * v.Get(item, key, column);
      const double got = o.Get(item, query, column);
      wrong +=
          std::isnan(want) ? !std::isnan(got) : got != want && !(std::abs(got - want) <= tolerance);
    });
    EXPECT_EQ(wrong, 0);
  }

 private:
  std::vector<double> Probabilities(int64_t item, int64_t query) const {
    std::vector<double> row(p_.keys());
    double maximum = -HUGE_VAL;
    for (int64_t key = 0; key < p_.keys(); ++key) {
      for (int64_t i = 0; i < p_.key_size(); ++i)
        row[key] += q.Get(item, query, i) * k.Get(item, key, i);
      row[key] = row[key] * p_.scale() + (mask ? mask->Get(item, query, key) : 0);
      maximum = std::max(maximum, row[key]);
    }
    if (p_.zero_masked_rows() && std::ranges::count(row, -HUGE_VAL) == p_.keys()) {
      return std::vector<double>(p_.keys());
    }
    double sum = 0;
    for (double& score : row) sum += score = std::exp(score - maximum);
    for (double& score : row) score /= sum;
    return row;
  }

  proto::Problem problem_;
  const proto::AttentionProblem& p_;

 public:
  TestMatrix q, k, v;
  std::optional<TestMatrix> mask, limit;
};

// The first two candidates are the best of each form.
std::vector<proto::Algorithm> BothForms(const Backend& backend, const proto::Problem& problem) {
  std::vector<proto::Algorithm> candidates = *backend.Candidates(problem, /*exhaustive=*/false);
  candidates.resize(2);
  EXPECT_NE(candidates[0].cpu().kind_case(), candidates[1].cpu().kind_case());
  return candidates;
}

TEST(Attention, RandomProblemsMatchThePlainFormula) {
  for (int seed = 0; seed < 30; ++seed) {
    Dice dice(seed);
    const Backend& backend =
        CpuBackend(3, seed % 5 < 3 ? SmallCpu(32, 16) : SmallCpu(seed % 5 == 3 ? 16 : 64, 32));
    const proto::Problem problem = RandomAttention(dice);
    const AttentionCase attention(problem, dice);
    const std::vector<proto::Algorithm> all = *backend.Candidates(problem, /*exhaustive=*/true);
    attention.Check(backend, all[seed % 2]);
    attention.Check(backend, all[dice.Between(0, std::ssize(all) - 1)]);
  }
}

TEST(Attention, MaskedRowsAndNaNsComeOutAsWritten) {
  const Backend& backend = CpuBackend(2, SmallCpu(32, 16));
  for (bool zero_masked_rows : {false, true}) {
    Dice dice(1);
    proto::Problem problem = DenseAttention(proto::F32, 19, 61, 8, 5, /*masked=*/true);
    problem.mutable_attention()->set_zero_masked_rows(zero_masked_rows);
    AttentionCase attention(problem, dice);
    for (int key = 0; key < 61; ++key) {
      for (int item = 0; item < 2; ++item) attention.mask->Set(item, 0, key, -HUGE_VAL);
      attention.mask->Set(0, 1, key, -FLT_MAX);  // Every key then has the same weight.
      if (key < 60) attention.mask->Set(0, 2, key, -HUGE_VAL);
      if (key > 0) attention.mask->Set(0, 3, key, -HUGE_VAL);
      attention.mask->Set(0, 4, key, key == 30 ? NAN : -HUGE_VAL);
    }
    attention.mask->Set(0, 5, 40, HUGE_VAL);
    attention.q.Set(0, 18, 7, NAN);
    attention.v.Set(1, 60, 2, NAN);
    for (const auto& algorithm : BothForms(backend, problem)) attention.Check(backend, algorithm);
  }
}

// Many queries and no mask: the blocked form leaves out the maximum wherever that is safe.
class UnmaskedAttention : public testing::Test {
 protected:
  static proto::Problem Problem() { return DenseAttention(proto::F32, 170, 61, 9, 7, false); }

  // Every score is then close to `score`, and the norms bound it tightly.
  void MakeScores(double score) {
    attention_.q.Fill([&] { return score / 3; });
    attention_.k.Fill([&] { return 1 + static_cast<double>(dice_.Between(-8, 0)) / 512; });
  }

  void ScaleValues(double factor) {
    attention_.v.Fill([&] { return factor * static_cast<double>(dice_.Between(-64, 64)) / 32; });
  }

  void CheckBothForms(double size = 1) {
    for (const auto& form : BothForms(backend_, Problem())) attention_.Check(backend_, form, size);
  }

  const Backend& backend_ = CpuBackend(3, SmallCpu(32, 16));
  Dice dice_{1};
  AttentionCase attention_{Problem(), dice_};
};

TEST_F(UnmaskedAttention, TakesAnyScoresWithAnyValues) {
  for (const double score : {-300, -95, -44, 0, 44, 95, 300}) {
    MakeScores(score);
    for (const double factor : {0x1p-110, 0x1p-54, 1.0, 0x1p50, 0x1p110}) {
      SCOPED_TRACE(testing::Message() << score << " " << factor);
      ScaleValues(factor);
      CheckBothForms(factor * std::max(1.0, std::abs(score) / 50));
    }
  }
}

TEST_F(UnmaskedAttention, OneLongQueryOrKeyIsNoticed) {
  for (const int query : {0, 40, 169}) attention_.q.Set(0, query, 8, 4096);
  attention_.k.Set(1, 60, 8, -4096);
  CheckBothForms(/*size=*/100);
}

TEST_F(UnmaskedAttention, KeepsNaNs) {
  attention_.q.Set(0, 3, 8, NAN);
  attention_.q.Set(0, 169, 0, HUGE_VAL);
  CheckBothForms();
  attention_.k.Set(0, 60, 8, NAN);
  attention_.v.Set(1, 0, 6, NAN);
  CheckBothForms();
}

TEST_F(UnmaskedAttention, IsRightWithOtherVectors) {
  for (const int bytes : {16, 64}) {
    const Backend& backend = CpuBackend(3, SmallCpu(bytes, 32));
    for (const auto& form : BothForms(backend, Problem())) attention_.Check(backend, form);
  }
}

TEST(Attention, BlocksThatThreadsShareAreRight) {
  const Backend& backend = CpuBackend(3);
  Dice dice(1);
  const proto::Problem problem = DenseAttention(proto::F32, 203, 100, 24, 24, /*masked=*/false);
  proto::Algorithm algorithm = BothForms(backend, problem)[0];
  if (!algorithm.cpu().has_blocked_attention()) algorithm = BothForms(backend, problem)[1];
  algorithm.mutable_cpu()->mutable_blocked_attention()->set_block_queries(150);
  algorithm.mutable_cpu()->mutable_blocked_attention()->set_threads(3);
  AttentionCase(problem, dice).Check(backend, algorithm);
}

class CausalAttention : public testing::Test {
 protected:
  static proto::Problem Problem() {
    proto::Problem problem = DenseAttention(proto::F32, 70, 70, 8, 16, /*masked=*/true);
    *problem.mutable_attention()->mutable_key_limit() = DenseLayout(proto::I32, 70, 1);
    return problem;
  }

  CausalAttention() {
    attention_.mask->ForEach([&](int64_t item, int64_t query, int64_t key) {
      if (key > query) attention_.mask->Set(item, query, key, -HUGE_VAL);
      attention_.limit->Set(item, query, 0, static_cast<double>(query + 1));
    });
  }

  void CheckBothForms() {
    for (const auto& form : BothForms(backend_, Problem())) attention_.Check(backend_, form);
  }

  const Backend& backend_ = CpuBackend(2, SmallCpu(32, 16));
  Dice dice_{1};
  AttentionCase attention_{Problem(), dice_};
};

TEST_F(CausalAttention, IsRight) { CheckBothForms(); }

TEST_F(CausalAttention, SkipsMaskedBlocks) {
  attention_.mask->Set(0, 0, 69, NAN);  // Breaks the limit's promise, to see whether it is read.
  for (const proto::Algorithm& algorithm : BothForms(backend_, Problem())) {
    EXPECT_EQ(attention_.Run(backend_, algorithm).Get(0, 0, 0), attention_.v.Get(0, 0, 0));
  }
}

TEST_F(CausalAttention, SkipsNoNaNInAKeyOrValue) {
  attention_.k.Set(0, 69, 0, NAN);
  attention_.v.Set(1, 69, 3, HUGE_VAL);
  CheckBothForms();
}

TEST(Attention, ThreadsShareTheKeysOfTooFewHeadsAndGiveTheSameBits) {
  const Backend& backend = CpuBackend(3, SmallCpu(32, 16));
  for (int seed = 0; seed < 8; ++seed) {
    Dice dice(seed);
    const int64_t keys = dice.Between(512, 900);
    const ElementType type = dice.Among({proto::F32, proto::BF16, proto::F64});
    proto::Problem problem = DenseAttention(type, dice.Between(3, 6), keys, dice.Between(1, 24),
                                            dice.Between(1, 24), /*masked=*/true);
    problem.mutable_attention()->set_zero_masked_rows(seed % 2 == 0);
    AttentionCase attention(problem, dice);
    // One row keeps no key, one keeps none of its first block, and a NaN lies under that mask.
    for (int64_t key = 0; key < keys; ++key) {
      attention.mask->Set(0, 0, key, -HUGE_VAL);
      for (int item = 0; item < 2 && key < 300; ++item)
        attention.mask->Set(item, 1, key, -HUGE_VAL);
    }
    attention.v.Set(1, 7, 0, NAN);
    const std::vector<proto::Algorithm> all = *backend.Candidates(problem, /*exhaustive=*/false);
    const auto split = std::ranges::find_if(
        all, [](const auto& x) { return x.cpu().row_attention().block_keys() > 0; });
    ASSERT_NE(split, all.end());
    attention.Check(backend, *split);

    proto::Algorithm alone = *split;
    alone.mutable_cpu()->mutable_row_attention()->set_threads(1);
    const TestMatrix one = attention.Run(backend, alone);
    const TestMatrix many = attention.Run(backend, *split);
    one.ForEach([&](int64_t item, int64_t query, int64_t column) {
      const double expected = one.Get(item, query, column);
      const double actual = many.Get(item, query, column);
      EXPECT_TRUE(actual == expected || (std::isnan(actual) && std::isnan(expected)));
    });
  }
}

TEST(Attention, WorkspaceDoesNotGrowWithTheScores) {
  const Backend& backend = CpuBackend(2);
  const proto::Problem problem = DenseAttention(proto::F32, 4096, 4096, 40, 40, /*masked=*/false);
  const std::vector<proto::Algorithm> candidates = *backend.Candidates(problem, false);
  for (const proto::Algorithm& algorithm : candidates) {
    EXPECT_LE(backend.Plan(problem, algorithm)->workspace_bytes(), 4 * HostCpu().l2_bytes);
  }
}

TEST(Attention, OneQueryUsesWholeRowsAndManyUseBlocks) {
  const Backend& backend = CpuBackend(2);
  const auto choice = [&](int64_t queries) {
    return backend.DefaultAlgorithm(DenseAttention(proto::F32, queries, 1024, 64, 64, false)).cpu();
  };
  EXPECT_TRUE(choice(1).has_row_attention());
  EXPECT_TRUE(choice(1024).has_blocked_attention());
}

}  // namespace
}  // namespace gemmsmith
