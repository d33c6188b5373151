// Attention for a few queries, which is limited by reading K and V.
//
// A team of threads shares the features of one key at a time, and keeps a running softmax. The
// teams of a block are merged through shared memory, and the blocks that split the keys by a second
// kernel. Splits take their keys in turn, and stop at the first that does not exist, so a cache
// that is partly filled is shared evenly and the rest is never read.

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/cuda/attention_code.h"
#include "compiler/backends/cuda/families.h"
#include "compiler/codegen/math/functions.h"

namespace gemmsmith::cuda {
namespace {

using gpu::Array;
using gpu::Run;
using llvm::divideCeilSigned;

constexpr int kThreads = 128;

// Of a thread's registers for its queries, and as many for its outputs.
constexpr int64_t kMostBytes = 128;
constexpr int64_t kMostKeysAtOnce = 8;
constexpr int64_t kMostSplits = 64;

// Two blocks for each multiprocessor of a large GPU, none with so few keys that the second launch
// would take longer than they do.
constexpr int64_t kEnoughBlocks = 256;
constexpr int64_t kFewestKeysInSplit = 512;

struct Layout {
  explicit Layout(const proto::Problem& whole) {
    const proto::AttentionProblem& problem = whole.attention();
    const std::vector<Matrices> operands = OperandsOf(whole);
    const Run widest =
        Run::InRow(static_cast<int>(gpu::kVectorBytes / ByteWidth(problem.k().type())));
    lanes = std::min(ContiguousLanes(operands[1], widest), ContiguousLanes(operands[2], widest));
    const int64_t features = std::max(problem.key_size(), problem.value_size());
    members = static_cast<int>(
        std::min<uint64_t>(std::bit_ceil<uint64_t>(features / lanes), gpu::kWarpSize));
    const int64_t bytes = Pieces(features) * lanes * ByteWidth(AccumulatorType(problem));
    rows = std::min({problem.queries(), kMostBytes / bytes, gpu::kFewRows});
    items = operands[0].count();
  }

  int teams() const { return kThreads / members; }
  int64_t Pieces(int64_t features) const { return divideCeilSigned(features / lanes, members); }

  int lanes;
  int members;
  int64_t rows;  // Of a block. 0 if the heads are too large.
  int64_t items;
  int64_t keys_at_once = 1;
  int64_t splits = 1;
};

// What some of the keys give for one row. `values` is for one feature.
struct Partial {
  Val maximum, total, values;
};

// Partial results lie in records of a maximum, a total and the values.
class Records {
 public:
  Records(const Array& array, int64_t features) : array_(array), size_(features + 2) {}

  void SetRow(Val record, Val maximum, Val total) const {
    array_.Set(record * size_, maximum);
    array_.Set(record * size_ + 1, total);
  }
  void SetValue(Val record, Val feature, Val value) const {
    array_.Set(record * size_ + 2 + feature, value);
  }

  Partial Merge(Val first, int64_t count, Val feature) const {
    Code& code = first.code();
    const auto get = [&](Val i, Val field) { return array_.Get((first + i) * size_ + field); };
    const Cell maximum(get(0, 0));
    code.For(1, count, 1, [&](Val i) { maximum.Set(Max(get(i, 0), maximum.Get())); });
    const Cell total(maximum.Get().Like(0));
    const Cell values(total.Get());
    code.For(0, count, 1, [&](Val i) {
      const Val weight = ExpOfNonPositive(get(i, 0) - AttentionCode::Shift(maximum.Get()));
      total.Set(Fma(weight, get(i, 1), total.Get()));
      values.Set(Fma(weight, get(i, feature + 2), values.Get()));
    });
    return {maximum.Get(), total.Get(), values.Get()};
  }

 private:
  Array array_;
  int64_t size_;
};

Records InWorkspace(Emitter& emitter, const proto::Problem& problem) {
  const Val workspace = emitter.buffer(static_cast<int>(BuffersOf(problem).size()));
  return {Array(workspace, gpu::TypeIn(emitter.code(), AccumulatorType(problem.attention()))),
          problem.attention().value_size()};
}

class DecodeWriter {
 public:
  DecodeWriter(const proto::Problem& whole, const Layout& layout, gpu::Block& block,
               const AttentionCode& attention, Val first_row)
      : whole_(whole),
        layout_(layout),
        block_(block),
        attention_(attention),
        first_row_(first_row) {
    gpu::Digits thread(block.thread(), kThreads);
    member_ = thread.Take(layout.members);
    team_ = thread.rest();
    for (int64_t i = 0; i < layout.rows; ++i) {
      Row& row =
          rows_.emplace_back(Load("Q", first_row + i, /*exists=*/code_.Constant(code_.Int(1), 1)),
                             Cell(attention.Number(-HUGE_VAL)), Cell(attention.Number(0)));
      for (int64_t piece = 0; piece < layout.Pieces(problem_.value_size()); ++piece)
        row.values.emplace_back(attention.Number(0, layout.lanes));
    }
  }

  void Write(Val item, Val split) {
    const int64_t step = layout_.teams() * layout_.keys_at_once;
    const Cell first(split * step);
    code_.While([&] { return attention_.Exists(first.Get()); },
                [&] {
                  Attend(first.Get() + team_);
                  first.Set(first.Get() + step * layout_.splits);
                });
    Conclude(item, split);
  }

 private:
  struct Row {
    Row(Vals query, Cell maximum, Cell total)
        : query(std::move(query)), maximum(maximum), total(total) {}

    Vals query;
    Cell maximum, total;
    std::vector<Cell> values;
  };

  Val Feature(int64_t piece) const { return (member_ + piece * layout_.members) * layout_.lanes; }

  // This thread's pieces of a row, with zeros for what does not exist.
  Vals Load(const char* name, Val row, Val exists) const {
    const gpu::Matrix matrix = attention_.buffers().Named(name);
    const int64_t features = matrix.shape().columns;
    Vals pieces;
    for (int64_t piece = 0; piece < layout_.Pieces(features); ++piece) {
      const Val loaded = matrix.As(AccumulatorType(problem_), gpu::Within(row, matrix.shape().rows),
                                   gpu::Within(Feature(piece), features, layout_.lanes),
                                   Run::InRow(layout_.lanes));
      pieces.push_back(Select(exists & (Feature(piece) < features), loaded, 0.0));
    }
    return pieces;
  }

  Val Dot(const Vals& a, const Vals& b) const {
    Val sum = attention_.Number(0);
    for (const auto [x, y] : llvm::zip(a, b)) {
      for (int lane = 0; lane < layout_.lanes; ++lane) sum = Fma(Lane(x, lane), Lane(y, lane), sum);
    }
    return SumAcross(block_, sum, layout_.members);
  }

  void Attend(Val first) {
    std::vector<Vals> scores(rows_.size());
    std::vector<Vals> values;
    for (int64_t i = 0; i < layout_.keys_at_once; ++i) {
      const Val key = first + i * layout_.teams();
      const Val exists = attention_.Exists(key);
      const Vals features = Load("K", key, exists);
      values.push_back(Load("V", key, exists));
      for (auto [r, row] : llvm::enumerate(rows_))
        scores[r].push_back(attention_.Score(first_row_ + r, key, Dot(row.query, features)));
    }
    for (auto [row, own] : llvm::zip(rows_, scores)) {
      Val maximum = row.maximum.Get();
      for (const Val& score : own) maximum = Max(score, maximum);
      const Val shift = AttentionCode::Shift(maximum);
      const Val fading = ExpOfNonPositive(row.maximum.Get() - shift);
      row.maximum.Set(maximum);
      row.total.Set(row.total.Get() * fading);
      for (const Cell& sum : row.values) sum.Set(sum.Get() * fading);
      for (const auto [score, pieces] : llvm::zip(own, values)) {
        const Val weight = ExpOfNonPositive(score - shift);
        row.total.Set(row.total.Get() + weight);
        for (const auto [sum, piece] : llvm::zip(row.values, pieces))
          sum.Set(Fma(weight, piece, sum.Get()));
      }
    }
  }

  void Conclude(Val item, Val split) {
    const int64_t features = problem_.value_size();
    const Records shared(block_.SharedArray(attention_.Number(0).element(),
                                            layout_.rows * layout_.teams() * (features + 2)),
                         features);
    for (auto [r, row] : llvm::enumerate(rows_)) {
      const Val record = team_ + r * layout_.teams();
      code_.If(member_ == 0, [&] { shared.SetRow(record, row.maximum.Get(), row.total.Get()); });
      for (int64_t piece = 0; piece < std::ssize(row.values); ++piece) {
        code_.If(Feature(piece) < features, [&] {
          for (int lane = 0; lane < layout_.lanes; ++lane)
            shared.SetValue(record, Feature(piece) + lane, Lane(row.values[piece].Get(), lane));
        });
      }
    }
    block_.Barrier();
    const Val count = Min(problem_.queries() - first_row_, layout_.rows) * features;
    code_.For(block_.thread(), count, kThreads, [&](Val element) {
      gpu::Digits digits(element, layout_.rows * features);
      const Val feature = digits.Take(features);
      const Val row = first_row_ + digits.rest();
      const Partial merged =
          shared.Merge(digits.rest() * layout_.teams(), layout_.teams(), feature);
      if (layout_.splits == 1)
        return attention_.buffers().Named("O").Set(
            row, feature, attention_.Normalize(merged.values, merged.total));
      const Records parts = InWorkspace(block_.emitter(), whole_);
      const Val record = (item * problem_.queries() + row) * layout_.splits + split;
      parts.SetValue(record, feature, merged.values);
      code_.If(feature == 0, [&] { parts.SetRow(record, merged.maximum, merged.total); });
    });
  }

  const proto::Problem& whole_;
  const proto::AttentionProblem& problem_ = whole_.attention();
  const Layout& layout_;
  gpu::Block& block_;
  Code& code_ = block_.code();
  const AttentionCode& attention_;
  Val first_row_;
  Val member_;
  Val team_;
  std::vector<Row> rows_;
};

gpu::RoutineKernel Attend(const proto::Problem& problem, const Layout& layout) {
  const int64_t tiles = divideCeilSigned(problem.attention().queries(), layout.rows);
  const int64_t blocks = layout.items * tiles * layout.splits;
  return {gpu::Buffers::Of(problem), blocks, kThreads, [=](gpu::Block& block) {
            gpu::Digits digits(block.number(), blocks);
            const Val first_row = digits.Take(tiles) * layout.rows;
            const Val split = digits.Take(layout.splits);
            const Val item = digits.rest();
            GS_ASSIGN_OR_RETURN(
                const AttentionCode attention,
                AttentionCode::Create(block.emitter(), problem,
                                      TakeItem(digits, problem.attention().batch())));
            DecodeWriter(problem, layout, block, attention, first_row).Write(item, split);
            return absl::OkStatus();
          }};
}

gpu::RoutineKernel MergeSplits(const proto::Problem& problem, const Layout& layout) {
  const Matrices o = ResultsOf(problem).front();
  return gpu::RoutineKernel::ForThreads(
      {}, gpu::Buffers::Of(problem), o.count() * o.rows * o.columns,
      [=](Emitter& emitter, gpu::Digits digits) {
        const Val feature = digits.Take(o.columns);
        const Partial merged = InWorkspace(emitter, problem)
                                   .Merge(digits.rest() * layout.splits, layout.splits, feature);
        const Val row = digits.Take(o.rows);
        GS_ASSIGN_OR_RETURN(const AttentionCode attention,
                            AttentionCode::Create(emitter, problem, TakeItem(digits, o.batch)));
        attention.buffers().Named("O").Set(row, feature,
                                           attention.Normalize(merged.values, merged.total));
        return absl::OkStatus();
      });
}

class DecodeAttentions final : public gpu::NamedFamily {
 public:
  DecodeAttentions() : NamedFamily("decode", 2) {}

  Configurations List(const proto::Problem& problem, bool /*exhaustive*/) const override {
    if (!CheckAttentionTypes(problem).ok() || problem.attention().queries() > gpu::kFewRows)
      return {};
    const auto splits = static_cast<int64_t>(std::bit_floor<uint64_t>(
        std::clamp<int64_t>(std::min(kEnoughBlocks / Layout(problem).items,
                                     problem.attention().keys() / kFewestKeysInSplit),
                            1, kMostSplits)));
    return {{Named({4, splits}), Named({4, splits * 2}), Named({4, splits / 2}), Named({2, splits}),
             Named({4, 1})}};
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& kernels) const override {
    GS_RETURN_IF_ERROR(CheckAttentionTypes(problem));
    Layout layout(problem);
    layout.keys_at_once = NumbersOf(algorithm)[0];
    layout.splits = NumbersOf(algorithm)[1];
    if (layout.rows == 0 || !gpu::IsPowerOfTwoUpTo(layout.keys_at_once, kMostKeysAtOnce) ||
        !gpu::IsPowerOfTwoUpTo(layout.splits, kMostSplits)) {
      return absl::InvalidArgumentError("the heads, the keys at once or the splits are too many");
    }
    const std::string key = problem.SerializeAsString() + algorithm.SerializeAsString();
    GS_ASSIGN_OR_RETURN(const proto::KernelLaunch launch,
                        Attend(problem, layout).AddTo(kernels, "decode", key));
    proto::RoutinePlan plan = gpu::PlanOf(launch);
    if (layout.splits == 1) return plan;
    GS_ASSIGN_OR_RETURN(*plan.mutable_launches()->add_launches(),
                        MergeSplits(problem, layout).AddTo(kernels, "merge", key));
    const proto::AttentionProblem& p = problem.attention();
    plan.set_workspace_bytes(layout.items * p.queries() * layout.splits * (p.value_size() + 2) *
                             ByteWidth(AccumulatorType(p)));
    return plan;
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    return absl::StrFormat("generated decode, %d keys at once, splits=%d", NumbersOf(algorithm)[0],
                           NumbersOf(algorithm)[1]);
  }
};

}  // namespace

std::unique_ptr<AlgorithmFamily> CreateDecodeAttentions(const CudaTarget& /*target*/) {
  return std::make_unique<DecodeAttentions>();
}

}  // namespace gemmsmith::cuda
