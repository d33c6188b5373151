#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "passes/autotune/result_check.h"
#include "passes/autotune/sampling.h"
#include "runtime/cpu/eigh/eigh.h"
#include "tests/passes/autotune/fake_device.h"

namespace gemmsmith {
namespace {

using testing::HasSubstr;
using testing::Optional;

TEST(Sampling, MeetsEveryMatrixRowAndColumnAndTheCorners) {
  for (const auto [matrices, rows, columns] :
       {std::array{1, 128, 3072}, {12, 127, 129}, {1, 1, 3000}, {3000, 2, 3}, {2, 3, 4}}) {
    const std::vector<Position> positions = SamplePositions(matrices, rows, columns, 4096);
    std::array<std::set<int64_t>, 3> seen;
    for (const Position& at : positions) {
      seen[0].insert(at.matrix);
      seen[1].insert(at.row);
      seen[2].insert(at.column);
    }
    EXPECT_THAT(seen, testing::ElementsAre(testing::SizeIs(matrices), testing::SizeIs(rows),
                                           testing::SizeIs(columns)));
    EXPECT_EQ(positions.front(), (Position{0, 0, 0}));
    EXPECT_EQ(positions.back(), (Position{matrices - 1, rows - 1, columns - 1}));
    EXPECT_LE(positions.size(), 4096 + 8);
  }
}

// Each is more than a short period.
constexpr int kQueries = 70;
constexpr int kKeys = 75;
constexpr int kWidth = 36;

// The score function adds its input, as a mask is added.
absl::StatusOr<std::vector<Estimate>> AddInput(const proto::ScalarFunction& /*function*/,
                                               std::vector<Estimate> values,
                                               const std::vector<std::vector<double>>& inputs) {
  for (size_t i = 0; i < values.size(); ++i) values[i].value += inputs[0][i];
  return values;
}

proto::Problem MaskedAttention() {
  proto::Problem problem;
  proto::AttentionProblem& attention = *problem.mutable_attention();
  attention.set_queries(kQueries);
  attention.set_keys(kKeys);
  attention.set_key_size(kWidth);
  attention.set_value_size(kWidth);
  attention.set_scale(0.25);
  *attention.mutable_q() = *attention.mutable_k() = *attention.mutable_v() =
      *attention.mutable_o() = FakeGemm(1, kWidth, 1).gemm().d();
  *attention.mutable_key_limit() = FakeGemm(1, 1, 1, proto::I32).gemm().d();
  attention.mutable_score()->set_mlir("add");
  *attention.mutable_score()->add_inputs() = FakeGemm(1, kKeys, 1).gemm().d();
  return problem;
}

struct AttentionMethod {
  float scale = 0.25;
  bool reads_mask = true;
  int keys_beyond_limit = kKeys;
};

std::vector<float> Attend(const std::vector<OperandData>& operands, const AttentionMethod& method) {
  std::vector<float> output(size_t{kQueries} * kWidth);
  const auto at = [&](int operand, int row, int column) {
    return static_cast<float>(operands[operand].At(0, row, column));
  };
  for (int query = 0; query < kQueries; ++query) {
    const int keys = std::min(kKeys, static_cast<int>(at(3, query, 0)) + method.keys_beyond_limit);
    float* row = &output[size_t{kWidth} * query];
    float total = 0;
    for (int key = 0; key < keys; ++key) {
      float score = 0;
      for (int i = 0; i < kWidth; ++i) score += at(0, query, i) * at(1, key, i);
      const float weight =
          std::exp(score * method.scale + (method.reads_mask ? at(4, query, key) : 0));
      total += weight;
      for (int i = 0; i < kWidth; ++i) row[i] += weight * at(2, key, i);
    }
    for (int i = 0; i < kWidth; ++i) row[i] /= total;
  }
  return output;
}

TEST(Reference, JudgesAttentionOnAMaskThatAgreesWithTheKeyLimit) {
  const proto::Problem problem = MaskedAttention();
  for (const auto& [periods, samples] :
       {std::pair(Periods::kShort, false), std::pair(Periods::kLong, true),
        std::pair(Periods::kLong, false)}) {
    const std::vector<OperandData> operands = RandomOperands(problem, periods, AddInput).value();
    const ResultCheck check = (samples ? CheckSample(problem, operands, AddInput)
                                       : CheckEveryElement(problem, operands, AddInput))
                                  .value();
    const auto passes = [&](const AttentionMethod& method) {
      return !check(std::array<const void*, 1>{Attend(operands, method).data()}).has_value();
    };
    EXPECT_TRUE(passes({}));
    EXPECT_TRUE(passes({.keys_beyond_limit = 0}));
    EXPECT_FALSE(passes({.keys_beyond_limit = -1}));
    EXPECT_FALSE(passes({.reads_mask = false}));
    EXPECT_FALSE(passes({.scale = 0.251}));
  }
}

TEST(Reference, FindsAnyOneWrongElementOfAnAttention) {
  const proto::Problem problem = MaskedAttention();
  const auto operands = RandomOperands(problem, Periods::kShort, AddInput).value();
  const ResultCheck check = CheckEveryElement(problem, operands, AddInput).value();
  std::vector<float> output = Attend(operands, {});
  for (float& element : output) {
    const float right = std::exchange(element, element + 1e-3F);
    ASSERT_THAT(check(std::array<const void*, 1>{output.data()}),
                Optional(HasSubstr("; 1 of 2520 elements")));
    element = right;
  }
}

constexpr int kOrder = 12;
constexpr int kMatrices = 3;
using Floats = std::vector<float>;

// Judges a real solver's answer, after `edit` has had its vectors and values.
std::optional<std::string> JudgeEigh(const std::function<void(Floats&, Floats&)>& edit,
                                     bool solves_lower = true, int order = kOrder,
                                     int matrices = kMatrices) {
  proto::Problem problem;
  proto::EighProblem& eigh = *problem.mutable_eigh();
  eigh.set_type(proto::F32);
  eigh.set_batch(matrices);
  eigh.set_n(order);
  eigh.set_lower(solves_lower);
  const EighSolver solver = EighSolver::Create(eigh, "ql").value();
  eigh.set_lower(true);
  const std::vector<OperandData> operands =
      RandomOperands(problem, Periods::kShort, nullptr).value();
  Floats input(static_cast<size_t>(matrices) * order * order);
  for (int i = 0; i < std::ssize(input); ++i)
    input[i] = static_cast<float>(operands[0].At(0, 0, i));

  Floats vectors(input.size());
  Floats values(input.size() / order);
  struct alignas(64) Line {
    std::array<char, 64> bytes;
  };
  std::vector<Line> scratch(solver.scratch_bytes() / sizeof(Line));
  solver.Run({input.data(), vectors.data(), values.data()}, 0, solver.tasks(), scratch.data());
  edit(vectors, values);
  return CheckEveryElement(problem, operands, nullptr)
      .value()(std::array<const void*, 2>{vectors.data(), values.data()});
}

TEST(Reference, JudgesEighByItsEquations) {
  const auto negate_first_vector = [](Floats& vectors, Floats&) {
    for (size_t row = 0; row < kOrder; ++row) vectors[row * kOrder] *= -1;
  };
  EXPECT_EQ(JudgeEigh(negate_first_vector), std::nullopt);
  EXPECT_THAT(JudgeEigh(negate_first_vector, /*solves_lower=*/false),
              Optional(HasSubstr("residual")));
  EXPECT_THAT(JudgeEigh([](Floats&, Floats& values) { values.back() *= 1.001F; }),
              Optional(HasSubstr("in matrix 2, the relative residual")));
  EXPECT_THAT(JudgeEigh([](Floats&, Floats& values) { std::swap(values[0], values[1]); }),
              Optional(HasSubstr("do not ascend")));
  EXPECT_THAT(JudgeEigh([](Floats& vectors, Floats&) { vectors[5] += 0.01F; }),
              Optional(HasSubstr("in matrix 0")));
  EXPECT_THAT(JudgeEigh([](Floats& vectors, Floats&) {
                for (float& element : vectors) element *= 1.001F;
              }),
              Optional(HasSubstr("orthogonal")));
}

TEST(Reference, FindsOneWrongElementOfAnEighInALongBatchOrALargeMatrix) {
  for (const auto& [order, matrices] : {std::pair(3, 20000), std::pair(400, 1)}) {
    EXPECT_EQ(JudgeEigh([](Floats&, Floats&) {}, true, order, matrices), std::nullopt);
    const auto nudge = [](Floats& vectors, Floats&) { vectors[vectors.size() / 2 + 77] += 4e-3F; };
    EXPECT_NE(JudgeEigh(nudge, true, order, matrices), std::nullopt) << order;
  }
}

}  // namespace
}  // namespace gemmsmith
