#include "tools/gpu_check/attention.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/status_macros.h"
#include "ir/problem_info.h"
#include "tools/gpu_check/gemms.h"

namespace gemmsmith::gpu_check {
namespace {

using Score = AttentionShape::Score;
using Item = std::array<int64_t, 3>;

constexpr const char* kBias =
    R"(func.func @main(%s: tensor<f32>, %bias: tensor<TYPE>) -> tensor<f32> {
  %wide = stablehlo.convert %bias : (tensor<TYPE>) -> tensor<f32>
  %sum = stablehlo.add %s, %wide : tensor<f32>
  return %sum : tensor<f32>
})";

constexpr const char* kMask =
    R"(func.func @main(%s: tensor<f32>, %keep: tensor<i1>) -> tensor<f32> {
  %out = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %kept = stablehlo.select %keep, %s, %out : tensor<i1>, tensor<f32>
  return %kept : tensor<f32>
})";

proto::MatrixLayout Layout(ElementType type, const Item& batch_strides, int64_t row_stride,
                           int64_t column_stride = 1) {
  proto::MatrixLayout layout;
  layout.set_type(type);
  layout.mutable_batch_strides()->Add(batch_strides.begin(), batch_strides.end());
  layout.set_row_stride(row_stride);
  layout.set_column_stride(column_stride);
  layout.set_alignment(kBufferAlignment);
  return layout;
}

int64_t Offset(const proto::MatrixLayout& layout, const Item& item, int64_t row, int64_t column) {
  int64_t offset = row * layout.row_stride() + column * layout.column_stride();
  for (int i = 0; i < 3; ++i) offset += item[i] * layout.batch_strides(i);
  return offset;
}

class Example {
 public:
  Example(const proto::Problem& problem, std::mt19937& random)
      : p_(problem.attention()),
        shapes_(OperandsOf(problem)),
        operands_(ExactOperands(problem, random, /*nan=*/false)),
        existing_(p_.has_key_mask() ? 1 + static_cast<int64_t>(random() % p_.keys()) : p_.keys()) {
    const bool masks_a_row = random() % 3 == 0;
    ForEachRow([&](const Item& item, int64_t query) {
      const int64_t limit =
          masks_a_row && query == 0
              ? 0
              : std::max<int64_t>(p_.keys() - 3 * (p_.queries() - query) - item[0], 1);
      if (p_.has_key_limit())
        Set(3, item, query, 0, static_cast<double>(limit == 0 ? p_.keys() : limit));
      for (int64_t key = 0; key < p_.keys(); ++key) {
        if (p_.has_key_mask()) Set(3, item, 0, key, key < existing_ ? 1 : 0);
        if (key >= existing_) Set(1, item, key, 0, NAN), Set(2, item, key, 0, NAN);
        if (selects()) Set(last(), item, query, key, key < limit ? 1 : 0);
        if (p_.has_score() && !selects() && key >= limit) Set(last(), item, query, key, -HUGE_VAL);
      }
    });
    // In Q, or in the last key or value, which a mask hides from most queries.
    if (const int spoilt = static_cast<int>(random() % 6); spoilt < 3)
      Set(spoilt, {}, spoilt == 0 ? 0 : existing_ - 1, 0, NAN);
  }

  const Contents& operands() const { return operands_; }

  absl::Status Compare(const std::string& result) const {
    // The values are up to 1.5. A probability and the result are each rounded, and sums are in f32.
    const double tolerance = 1.5 * (Epsilon(p_.o().type()) + 64 * Epsilon(proto::F32));
    absl::Status status;
    ForEachRow([&](const Item& item, int64_t query) {
      const std::vector<double> weights = Probabilities(item, query);
      for (int64_t column = 0; column < p_.value_size(); ++column) {
        double want = 0;
        for (int64_t key = 0; key < existing_; ++key)
          want += weights[key] * Get(2, item, key, column);
        const int64_t offset = Offset(p_.o(), item, query, column);
        const double got = LoadElement(p_.o().type(), result.data(), offset);
        if (std::isnan(want) ? std::isnan(got) : std::abs(got - want) <= tolerance) continue;
        status.Update(absl::DataLossError(
            absl::StrFormat("element %d of O is %.9g, not %.9g", offset, got, want)));
      }
    });
    return status;
  }

 private:
  int last() const { return static_cast<int>(shapes_.size()) - 1; }
  bool selects() const { return p_.has_score() && p_.score().inputs(0).type() == proto::I1; }

  double Get(int operand, const Item& item, int64_t row, int64_t column) const {
    return LoadElement(shapes_[operand].type(), operands_[operand].data(),
                       Offset(shapes_[operand].layout, item, row, column));
  }

  void Set(int operand, const Item& item, int64_t row, int64_t column, double value) {
    StoreElement(shapes_[operand].type(), operands_[operand].data(),
                 Offset(shapes_[operand].layout, item, row, column), value);
  }

  void ForEachRow(absl::FunctionRef<void(const Item&, int64_t)> visit) const {
    for (int64_t i = 0; i < p_.batch(0) * p_.batch(1) * p_.batch(2); ++i) {
      for (int64_t query = 0; query < p_.queries(); ++query)
        visit({i / p_.batch(2) / p_.batch(1), i / p_.batch(2) % p_.batch(1), i % p_.batch(2)},
              query);
    }
  }

  std::vector<double> Probabilities(const Item& item, int64_t query) const {
    std::vector<double> scores(existing_);
    double total = 0;
    for (int64_t key = 0; double& score : scores) {
      for (int64_t i = 0; i < p_.key_size(); ++i)
        score += p_.scale() * Get(0, item, query, i) * Get(1, item, key, i);
      if (selects() && Get(last(), item, query, key) == 0) score = -HUGE_VAL;
      if (p_.has_score() && !selects()) score += Get(last(), item, query, key);
      total += score = std::exp(score);
      ++key;
    }
    for (double& score : scores) score = total == 0 && p_.zero_masked_rows() ? 0 : score / total;
    return scores;
  }

  const proto::AttentionProblem& p_;
  std::vector<Matrices> shapes_;
  Contents operands_;
  int64_t existing_;
};

}  // namespace

proto::Problem DenseAttention(const AttentionShape& x) {
  proto::Problem problem;
  proto::AttentionProblem& p = *problem.mutable_attention();
  for (const int64_t size : {x.sequences, x.heads, x.group}) p.add_batch(size);
  p.set_queries(x.queries);
  p.set_keys(x.keys);
  p.set_key_size(x.key_size);
  p.set_value_size(x.value_size);
  p.set_scale(1 / std::sqrt(static_cast<double>(x.key_size)));
  const auto tokens = [&](int64_t count, int64_t group, int64_t size) {
    const int64_t width = x.heads * group * size;
    return Layout(x.type, {count * width, group * size, group > 1 ? size : 0}, width);
  };
  *p.mutable_q() = tokens(x.queries, x.group, x.key_size);
  *p.mutable_k() = tokens(x.keys, 1, x.key_size);
  *p.mutable_v() = tokens(x.keys, 1, x.value_size);
  *p.mutable_o() = tokens(x.queries, x.group, x.value_size);
  if (x.score == Score::kNone) return problem;
  const bool adds = x.score == Score::kBias;
  p.mutable_score()->set_mlir(
      absl::StrReplaceAll(adds ? kBias : kMask, {{"TYPE", ElementTypeName(x.type)}}));
  *p.mutable_score()->add_inputs() =
      Layout(adds ? x.type : proto::I1, {x.queries * x.keys, 0, 0}, x.keys);
  return problem;
}

proto::Problem RandomAttention(std::mt19937& random, int scale) {
  const auto pick = [&](std::initializer_list<int64_t> sizes) { return Pick(random, sizes); };
  AttentionShape shape = {
      .type = static_cast<ElementType>(pick({proto::F16, proto::BF16, proto::F16, proto::F32})),
      .sequences = pick({1, 2}),
      .heads = pick({1, 2}),
      .group = pick({1, 1, 3}),
      .queries = pick({1, 1, 3, 17, int64_t{70} * scale}),
      .keys = pick({2, 16, 33, 77, 200}) * scale,
      .key_size = pick({5, 8, 16, 40, 64}),
      .score = static_cast<Score>(pick({0, 1, 2}))};
  shape.value_size = pick({shape.key_size, shape.key_size, 3, 24});
  proto::Problem problem = DenseAttention(shape);
  proto::AttentionProblem& p = *problem.mutable_attention();
  p.set_zero_masked_rows(pick({0, 1}) == 1);
  if (pick({0, 0, 0, 1}) == 1) {
    *p.mutable_key_mask() = Layout(proto::I1, {}, 0);
  } else if (p.has_score() && pick({0, 1}) == 1) {
    *p.mutable_key_limit() = Layout(proto::I32, {shape.queries, 0, 0}, 1, 0);
  }
  return problem;
}

absl::StatusOr<std::vector<std::string>> CheckAttention(const Backend& gpu,
                                                        const proto::Problem& problem,
                                                        std::mt19937& random) {
  const Example example(problem, random);
  GS_ASSIGN_OR_RETURN(std::vector<proto::Algorithm> algorithms,
                      gpu.Candidates(problem, /*exhaustive=*/false));
  algorithms.insert(algorithms.begin(), gpu.DefaultAlgorithm(problem));
  std::vector<std::string> summaries;
  for (const proto::Algorithm& algorithm : algorithms) {
    const absl::StatusOr<Contents> actual =
        RunAlgorithm(gpu, problem, algorithm, example.operands(), /*replay=*/summaries.empty());
    // A library may decline a candidate, and the picker then passes over it.
    if (!summaries.empty() && absl::IsFailedPrecondition(actual.status())) continue;
    summaries.push_back(gpu.Summarize(algorithm));
    const absl::Status status = actual.ok() ? example.Compare(actual->front()) : actual.status();
    if (!status.ok()) {
      return absl::Status(status.code(),
                          absl::StrFormat("%s: %s; the problem is %s", summaries.back(),
                                          status.message(), problem.ShortDebugString()));
    }
  }
  return summaries;
}

}  // namespace gemmsmith::gpu_check
