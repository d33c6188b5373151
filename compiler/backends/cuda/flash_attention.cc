// Attention on tensor cores, with any score function. It stores no scores.
//
// Each warp keeps 16 queries, their outputs and a running softmax in registers, while tiles of K
// and V pass through shared memory. The sums of Q.K^T already lie as the next product needs its A.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/cuda/attention_code.h"
#include "compiler/backends/cuda/families.h"
#include "compiler/backends/cuda/tensor_cores.h"

namespace gemmsmith::cuda {
namespace {

using gpu::Array;
using gpu::Run;
using gpu::Within;
using llvm::divideCeilSigned;

constexpr int64_t kSide = 16;  // Of the tensor cores' A.
constexpr int kRun = 8;        // The elements in the widest access.

// Beyond this, a thread's queries and outputs outgrow its registers.
constexpr int64_t kMostFeatures = 160;
// Beyond this, they leave room for the scores of only 32 keys.
constexpr int64_t kMostFeaturesFor64Keys = 64;

// What one block searches for numbers that are not finite.
constexpr int64_t kRowsInSearch = 256;

struct Blocking {
  int threads() const { return static_cast<int>(warps) * gpu::kWarpSize; }
  int64_t rows() const { return warps * kSide; }

  int64_t warps;
  int64_t keys;
};

int64_t SearchesOf(const proto::AttentionProblem& problem) {
  return divideCeilSigned(std::max(problem.queries(), problem.keys()), kRowsInSearch);
}

Array FlagsOf(Emitter& emitter, const proto::Problem& problem) {
  return {emitter.buffer(static_cast<int>(BuffersOf(problem).size())), emitter.code().Int(32)};
}

// A masked key may be skipped only if it could not have made a NaN. This flags each part of Q, K
// and V that is not finite.
gpu::RoutineKernel SearchKernel(const proto::Problem& problem) {
  const int64_t searches = SearchesOf(problem.attention());
  const int64_t blocks = ResultsOf(problem)[0].count() * searches;
  const int threads = gpu::Resources().usual_threads();
  return {
      gpu::Buffers::Of(problem), blocks, threads, [=](gpu::Block& block) {
        Code& code = block.code();
        gpu::Digits digits(block.number(), blocks);
        const Val first = digits.Take(searches) * kRowsInSearch;
        GS_ASSIGN_OR_RETURN(const AttentionCode attention,
                            AttentionCode::Create(block.emitter(), problem,
                                                  TakeItem(digits, problem.attention().batch())));
        const auto flag = [&](int value) {
          FlagsOf(block.emitter(), problem).Set(block.number(), code.Constant(code.Int(32), value));
        };
        code.If(block.thread() == 0, [&] { flag(0); });
        block.Barrier();
        for (const char* name : {"Q", "K", "V"}) {
          const gpu::Matrix matrix = attention.buffers().Named(name);
          const int lanes = ContiguousLanes(matrix.shape(), Run::InRow(kRun));
          const int64_t runs = matrix.shape().columns / lanes;
          code.For(block.thread(), Min(matrix.shape().rows - first, kRowsInSearch) * runs, threads,
                   [&](Val number) {
                     gpu::Digits place(number, kRowsInSearch * runs);
                     const Val column = place.Take(runs) * lanes;
                     const Val row = first + place.rest();
                     const Val size = Abs(matrix.Get(row, column, Run::InRow(lanes)));
                     const Val found = AnyLane(~(size < HUGE_VAL));
                     code.If(matrix.shape().name == "Q" ? found : found & attention.Exists(row),
                             [&] { flag(1); });
                   });
        }
        return absl::OkStatus();
      }};
}

class FlashWriter {
 public:
  FlashWriter(const proto::Problem& whole, const Blocking& blocking, gpu::Block& block,
              const AttentionCode& attention, Val first_row)
      : whole_(whole),
        blocking_(blocking),
        block_(block),
        attention_(attention),
        first_row_(first_row) {
    gpu::Digits thread(block.thread(), blocking.threads());
    lane_ = thread.Take(gpu::kWarpSize);
    row_ = first_row + thread.rest() * kSide + (lane_ >> 2);
    pair_ = (lane_ & 3) * 2;
    for (int half = 0; half < 2; ++half) {
      maxima_.emplace_back(attention.Number(-HUGE_VAL));
      totals_.emplace_back(attention.Number(0));
    }
    for (int64_t column = 0; column < Padded(problem_.value_size()); column += kSide / 2)
      outputs_.emplace_back(attention.Number(0, 4));
  }

  void Write(Val item) {
    const std::vector<Words> queries = LoadQueries();
    const Array keys = NewTile(problem_.key_size());
    const Array values = NewTile(problem_.value_size());
    const auto [start, end] = KeptKeys(item);
    const Cell first(start);
    code_.While([&] { return (first.Get() < end) & attention_.Exists(first.Get()); },
                [&] {
                  Stage("K", keys, first.Get());
                  Stage("V", values, first.Get());
                  block_.Barrier();
                  Mix(Weigh(Multiply(queries, keys), first.Get()), values);
                  block_.Barrier();
                  first.Set(first.Get() + blocking_.keys);
                });
    Store();
  }

 private:
  static int64_t Padded(int64_t features) { return divideCeilSigned(features, kSide) * kSide; }

  // The eight rows that are loaded together then lie in different banks.
  static int64_t Pitch(int64_t features) { return Padded(features) + kRun; }

  Array NewTile(int64_t features) {
    return block_.SharedArray(code_.Int(16), blocking_.keys * Pitch(features));
  }

  // Zeros past the last feature.
  Val Read(const gpu::Matrix& matrix, Val row, Val feature, int lanes) const {
    const Matrices& shape = matrix.shape();
    const Val stored = matrix.Stored(Within(row, shape.rows), Within(feature, shape.columns, lanes),
                                     Run::InRow(lanes));
    if (shape.columns % kSide == 0) return stored;
    return Select(shape.columns % lanes == 0
                      ? feature < shape.columns
                      : feature + code_.LaneNumbers(code_.Int(64), lanes) < shape.columns,
                  stored, 0);
  }

  std::vector<Words> LoadQueries() const {
    const gpu::Matrix q = attention_.buffers().Named("Q");
    std::vector<Words> queries;
    for (int64_t feature = 0; feature < problem_.key_size(); feature += kSide) {
      Words& words = queries.emplace_back();
      for (int i = 0; i < 4; ++i)
        words[i] = PackPair(Read(q, row_ + i % 2 * 8, pair_ + feature + i / 2 * 8, 2), type_);
    }
    return queries;
  }

  std::pair<Val, Val> KeptKeys(Val item) const {
    if (!problem_.has_key_limit()) return {code_.I64(0), code_.I64(problem_.keys())};
    const Cell start(code_.I64(problem_.has_key_start() ? problem_.keys() : 0));
    const Cell end(code_.I64(0));
    code_.For(first_row_, Min(first_row_ + blocking_.rows(), problem_.queries()), 1, [&](Val row) {
      const auto read = [&](const char* name) {
        return attention_.buffers().Named(name).As(proto::I64, row, 0);
      };
      end.Set(Max(end.Get(), read("key_limit")));
      if (problem_.has_key_start()) start.Set(Max(Min(start.Get(), read("key_start")), 0));
    });
    const int64_t searches = SearchesOf(problem_);
    code_.For(item * searches, (item + 1) * searches, 1, [&](Val i) {
      const Val is_finite = FlagsOf(block_.emitter(), whole_).Get(i) == 0;
      start.Set(Select(is_finite, start.Get(), 0));
      end.Set(Select(is_finite, end.Get(), problem_.keys()));
    });
    return {start.Get() & -blocking_.keys, end.Get()};
  }

  void Stage(const char* name, const Array& tile, Val first) const {
    const gpu::Matrix matrix = attention_.buffers().Named(name);
    const int64_t runs = Padded(matrix.shape().columns) / kRun;
    code_.For(block_.thread(), blocking_.keys * runs, blocking_.threads(), [&](Val number) {
      gpu::Digits place(number, blocking_.keys * runs);
      const Val feature = place.Take(runs) * kRun;
      const Val key = first + place.rest();
      tile.Set(place.rest() * Pitch(matrix.shape().columns) + feature,
               Select(attention_.Exists(key), Read(matrix, key, feature, kRun), 0));
    });
  }

  // Four sums for each eight keys.
  Vals Multiply(const std::vector<Words>& queries, const Array& keys) const {
    const int64_t pitch = Pitch(problem_.key_size());
    const Val own = ((lane_ >> 4) * 8 + (lane_ & 7)) * pitch + (lane_ & 8);
    Vals products(blocking_.keys / 8, attention_.Number(0, 4));
    for (int64_t j = 0; j < std::ssize(products); j += 2) {
      for (auto [i, query] : llvm::enumerate(queries)) {
        const Words b =
            LoadTiles(keys.Address(own + (j * 8 * pitch + i * kSide)), /*transposed=*/false);
        products[j] = MultiplyTiles(type_, query, b[0], b[1], products[j]);
        products[j + 1] = MultiplyTiles(type_, query, b[2], b[3], products[j + 1]);
      }
    }
    return products;
  }

  static Val Exp(Val x) { return Intrinsic("llvm.exp2", {x * std::numbers::log2e}); }

  // The exponentials of the scores, as an A for each 16 keys. What came before fades to match.
  std::vector<Words> Weigh(const Vals& products, Val first) const {
    std::vector<Words> weights(products.size() / 2);
    Vals fading;
    for (int half = 0; half < 2; ++half) {
      Vals scores;
      Val maximum = maxima_[half].Get();
      for (auto [j, sums] : llvm::enumerate(products)) {
        scores.push_back(
            attention_.Score(row_ + half * 8, first + pair_ + j * 8, Lanes(sums, half * 2, 2)));
        maximum = Max(Lane(scores.back(), 1), Max(Lane(scores.back(), 0), maximum));
      }
      maximum = MaxAcross(block_, maximum, 4);
      const Val shift = AttentionCode::Shift(maximum);
      fading.push_back(Exp(maxima_[half].Get() - shift));
      Val total = totals_[half].Get() * fading.back();
      for (auto [j, pair] : llvm::enumerate(scores)) {
        const Val low = Exp(Lane(pair, 0) - shift);
        const Val high = Exp(Lane(pair, 1) - shift);
        total = total + (low + high);
        weights[j / 2][j % 2 * 2 + half] = PackPair(Join(low, high), type_);
      }
      maxima_[half].Set(maximum);
      totals_[half].Set(total);
    }
    const Val by_lane = Shuffle(fading[0], fading[1], {0, 0, 1, 1});
    for (const Cell& sums : outputs_) sums.Set(sums.Get() * by_lane);
    return weights;
  }

  void Mix(const std::vector<Words>& weights, const Array& values) const {
    const int64_t pitch = Pitch(problem_.value_size());
    const Val own = (lane_ & 15) * pitch + (lane_ >> 4) * 8;
    for (auto [j, weight] : llvm::enumerate(weights)) {
      for (int64_t i = 0; i < std::ssize(outputs_); i += 2) {
        const Words b =
            LoadTiles(values.Address(own + (j * kSide * pitch + i * 8)), /*transposed=*/true);
        outputs_[i].Set(MultiplyTiles(type_, weight, b[0], b[1], outputs_[i].Get()));
        outputs_[i + 1].Set(MultiplyTiles(type_, weight, b[2], b[3], outputs_[i + 1].Get()));
      }
    }
  }

  void Store() const {
    const gpu::Matrix o = attention_.buffers().Named("O");
    for (int half = 0; half < 2; ++half) {
      const Val total = SumAcross(block_, totals_[half].Get(), 4);
      const Val row = row_ + half * 8;
      for (int64_t i = 0; i * 8 < problem_.value_size(); ++i) {
        const Val feature = pair_ + i * 8;
        code_.If((row < problem_.queries()) & (feature < problem_.value_size()), [&] {
          o.Set(row, feature, attention_.Normalize(Lanes(outputs_[i].Get(), half * 2, 2), total));
        });
      }
    }
  }

  const proto::Problem& whole_;
  const proto::AttentionProblem& problem_ = whole_.attention();
  const ElementType type_ = problem_.q().type();
  const Blocking& blocking_;
  gpu::Block& block_;
  Code& code_ = block_.code();
  const AttentionCode& attention_;
  Val first_row_;
  Val lane_;
  Val row_;   // This thread has it and the eighth after it.
  Val pair_;  // The first of its two columns in each eight.
  std::vector<Cell> maxima_, totals_, outputs_;
};

gpu::RoutineKernel FlashKernel(const proto::Problem& problem, const Blocking& blocking) {
  const int64_t tiles = divideCeilSigned(problem.attention().queries(), blocking.rows());
  const int64_t blocks = ResultsOf(problem)[0].count() * tiles;
  return {gpu::Buffers::Of(problem), blocks, blocking.threads(), [=](gpu::Block& block) {
            block.KeepRegisters();
            gpu::Digits digits(block.number(), blocks);
            // Under a causal mask the last rows take longest, so they start first.
            const Val first_row = (tiles - 1 - digits.Take(tiles)) * blocking.rows();
            const Val item = digits.rest();
            GS_ASSIGN_OR_RETURN(
                const AttentionCode attention,
                AttentionCode::Create(block.emitter(), problem,
                                      TakeItem(digits, problem.attention().batch())));
            FlashWriter(problem, blocking, block, attention, first_row).Write(item);
            return absl::OkStatus();
          }};
}

class FlashAttentions final : public gpu::NamedFamily {
 public:
  explicit FlashAttentions(const CudaTarget& target)
      : NamedFamily("flash", 2), capability_(target.capability) {}

  Configurations List(const proto::Problem& problem, bool /*exhaustive*/) const override {
    if (!Check(problem).ok()) return {};
    const proto::AttentionProblem& p = problem.attention();
    const bool is_wide = std::max(p.key_size(), p.value_size()) > kMostFeaturesFor64Keys;
    const int64_t keys = p.keys() <= 32 || is_wide ? 32 : 64;
    const int64_t warps = p.queries() <= kSide ? 1 : 4;
    Configurations list = {{Named({warps, keys}), Named({warps, keys / 2})}};
    if (p.queries() > 4 * kSide) list.algorithms.push_back(Named({8, keys}));
    return list;
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& kernels) const override {
    GS_RETURN_IF_ERROR(Check(problem));
    const Blocking blocking = {NumbersOf(algorithm)[0], NumbersOf(algorithm)[1]};
    if (!gpu::IsPowerOfTwoUpTo(blocking.warps, 8) || !gpu::IsPowerOfTwoUpTo(blocking.keys, 64) ||
        blocking.keys < kSide)
      return absl::InvalidArgumentError("a block has up to 8 warps, and 16, 32 or 64 keys");
    proto::RoutinePlan plan;
    proto::FusionKernel& launches = *plan.mutable_launches();
    const std::string key = problem.SerializeAsString();
    if (problem.attention().has_key_limit()) {
      GS_ASSIGN_OR_RETURN(*launches.add_launches(),
                          SearchKernel(problem).AddTo(kernels, "finite", key));
      plan.set_workspace_bytes(launches.launches(0).tasks() * int64_t{sizeof(int32_t)});
    }
    GS_ASSIGN_OR_RETURN(*launches.add_launches(),
                        FlashKernel(problem, blocking)
                            .AddTo(kernels, "flash", key + algorithm.SerializeAsString()));
    return plan;
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    return absl::StrFormat("generated flash %dx%d", NumbersOf(algorithm)[0] * kSide,
                           NumbersOf(algorithm)[1]);
  }

 private:
  absl::Status Check(const proto::Problem& problem) const {
    GS_RETURN_IF_ERROR(CheckAttentionTypes(problem));
    const proto::AttentionProblem& p = problem.attention();
    if (capability_ >= kAmpere && ByteWidth(p.q().type()) == 2 &&
        AccumulatorType(p) == proto::F32 &&
        std::max(p.key_size(), p.value_size()) <= kMostFeatures) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(
        "the flash kernel needs sm_80, f16 or bf16, and heads of up to 160");
  }

  int capability_;
};

}  // namespace

std::unique_ptr<AlgorithmFamily> CreateFlashAttentions(const CudaTarget& target) {
  return std::make_unique<FlashAttentions>(target);
}

}  // namespace gemmsmith::cuda
