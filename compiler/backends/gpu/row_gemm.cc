// GEMMs with a few rows, or a few in each group. Each element of B is read and decoded once, and
// the threads of a team share K so that there are enough of them to keep memory busy.

#include <algorithm>
#include <bit>
#include <numeric>

#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/gpu/gemm_code.h"

namespace gemmsmith::gpu {
namespace {

// The sums that a thread keeps in registers, and then puts in shared memory.
constexpr int64_t kMostSums = 32;
constexpr int64_t kMostColumns = 8;

struct Teams {
  int64_t rows;
  int64_t members;
  int64_t columns;  // Of one team.
};

class RowWriter {
 public:
  RowWriter(const proto::Problem& problem, Form form, const Teams& teams, int threads, Block& block,
            const Tile& tile)
      : problem_(problem.gemm()),
        teams_(teams),
        count_(threads / teams.members),
        threads_(threads),
        block_(block),
        tile_(tile),
        along_k_(IsColumnMajor(gemm_.stored_b())),
        lanes_(LanesAlongK(problem, form,
                           static_cast<int>(kVectorBytes / ByteWidth(problem_.b().type())))) {
    // Neighbouring threads read neighbouring bytes of B.
    Digits thread(block.thread(), threads);
    const Val inner = thread.Take(along_k_ ? teams.members : count_);
    member_ = along_k_ ? inner : thread.rest();
    team_ = along_k_ ? thread.rest() : inner;
  }

  void Write() {
    const std::vector<Cell> sums = Multiply();
    const int64_t width = count_ * teams_.columns;
    const Array parts = block_.SharedArray(gemm_.Zero().element(), threads_ * std::ssize(sums));
    for (int64_t i = 0; i < std::ssize(sums); ++i) {
      const Val line = member_ * teams_.rows + i / teams_.columns;
      parts.Set(line * width + team_ * teams_.columns + i % teams_.columns, sums[i].Get());
    }
    block_.Barrier();
    const auto total = [&](Val line, Val column) {
      const Cell sum(gemm_.Zero());
      code_.For(0, teams_.members, 1, [&](Val member) {
        sum.Set(sum.Get() + parts.Get((member * teams_.rows + line) * width + column));
      });
      return sum.Get();
    };
    const int64_t written = width / halves_;
    code_.For(block_.thread(), teams_.rows * written, threads_, [&](Val element) {
      const Val line = DivideUnsigned(element, written);
      const Val own = element & (written - 1);
      const Val row = tile_.row + line;
      const Val column = DivideUnsigned(tile_.column, halves_) + own;
      code_.If((row < tile_.end) & (column < problem_.n() / halves_), [&] {
        if (halves_ == 1) return gemm_.Finish(row, column, total(line, own));
        const Val first = total(line, own);
        gemm_.FinishGate(row, column, first, total(line, own + written));
      });
    });
  }

 private:
  // For a gate, the later teams take the same columns in B's second half.
  Val FirstColumn() const {
    if (halves_ == 1) return tile_.column + team_ * teams_.columns;
    return (tile_.column >> 1) + (team_ & (count_ / 2 - 1)) * teams_.columns +
           DivideUnsigned(team_, count_ / 2) * (problem_.n() / 2);
  }

  std::vector<Cell> Multiply() {
    std::vector<Cell> sums;
    for (int64_t i = 0; i < teams_.rows * teams_.columns; ++i) sums.emplace_back(gemm_.Zero());
    const Val first = FirstColumn();
    const int columns = static_cast<int>(teams_.columns);
    const int lanes = along_k_ ? lanes_ : 1;
    code_.For(member_ * lanes, problem_.k(), teams_.members * lanes, [&](Val k) {
      Vals b;
      const Val line =
          along_k_ ? Val() : gemm_.B(k, Within(first, problem_.n(), columns), Run::InRow(columns));
      for (int j = 0; j < columns; ++j) {
        b.push_back(along_k_ ? gemm_.B(k, Within(first + j, problem_.n()), Run::InColumn(lanes))
                             : Lane(line, j));
      }
      for (int64_t i = 0; i < teams_.rows; ++i) {
        const Val a = gemm_.A(Min(tile_.row + i, tile_.end - 1), k, Run::InRow(lanes));
        for (int j = 0; j < columns; ++j) {
          const Cell& sum = sums[i * columns + j];
          Val total = sum.Get();
          for (int lane = 0; lane < lanes; ++lane)
            total = MultiplyAdd(Lane(a, lane), Lane(b[j], lane), total);
          sum.Set(total);
        }
      }
    });
    return sums;
  }

  const proto::GemmProblem& problem_;
  Teams teams_;
  int64_t count_;  // Of teams.
  int64_t halves_ = problem_.epilogue().gated() ? 2 : 1;
  int threads_;
  Block& block_;
  Code& code_ = block_.code();
  const Tile& tile_;
  const GemmCode& gemm_ = tile_.gemm;
  bool along_k_;
  int lanes_;
  Val member_;
  Val team_;
};

class RowGemms final : public NamedFamily {
 public:
  explicit RowGemms(const GpuTarget& target) : NamedFamily("rows", 3), target_(target) {}

  Configurations List(const proto::Problem& problem, bool exhaustive) const override {
    const proto::GemmProblem& gemm = problem.gemm();
    if (!problem.has_gemm() || !CheckGeneratedGemm(gemm).ok()) return {};
    const int64_t usual =
        gemm.has_group_ends() ? llvm::divideCeilSigned(gemm.m(), gemm.batch(0)) : gemm.m();
    if (usual > kFewRows) return {};
    const int64_t most_sums = MostSums(gemm);
    const int64_t rows = std::min(usual, most_sums);
    const Matrices b = StoredB(problem, FormOfWeight(gemm, target_));
    const bool along_k = IsColumnMajor(b);
    const auto columns = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(
        {most_sums / rows, along_k ? 2 : kVectorBytes / ByteWidth(b.type()), MostColumns(gemm)})));
    // A warp reads 512 bytes of one column, or 128 of each of four rows.
    const int64_t members =
        std::min<int64_t>({along_k ? kWarpSize : threads_ / 8, MostMembers(gemm),
                           static_cast<int64_t>(std::bit_ceil<uint64_t>(gemm.k()))});
    Configurations list = {{Named({rows, members, columns})}};
    for (const int64_t share : {members * 4, members * 2, members / 2, members / 4, members}) {
      for (const int64_t width : {columns, columns * 2, columns / 2}) {
        if (exhaustive || share == members || width == columns)
          list.algorithms.push_back(Named({rows, share, width}));
      }
    }
    // Where no library takes the problem as it is, these come first.
    if (gemm.has_encoding() || gemm.has_group_ends())
      list.cycles = static_cast<double>(TrafficOf(problem));
    return list;
  }

  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm,
                                          KernelSources& kernels) const override {
    if (!problem.has_gemm()) return WrongKindOfProblem();
    GS_RETURN_IF_ERROR(CheckGeneratedGemm(problem.gemm()));
    const Numbers numbers = NumbersOf(algorithm);
    const Teams teams = {numbers[0], numbers[1], numbers[2]};
    if (teams.rows < 1 || teams.rows > kFewRows ||
        !IsPowerOfTwoUpTo(teams.members, MostMembers(problem.gemm())) ||
        !IsPowerOfTwoUpTo(teams.columns, MostColumns(problem.gemm())) ||
        teams.rows * teams.columns > MostSums(problem.gemm())) {
      return absl::InvalidArgumentError("the teams do not fit a block and its shared memory");
    }
    const Form form = FormOfWeight(problem.gemm(), target_);
    GS_ASSIGN_OR_RETURN(proto::RoutinePlan plan,
                        PlanForm(problem, form, target_.resources, kernels));
    const RoutineKernel kernel =
        TileKernel(problem, form, teams.rows, threads_ / teams.members * teams.columns, threads_,
                   [=, threads = threads_](Block& block, const Tile& tile) {
                     RowWriter(problem, form, teams, threads, block, tile).Write();
                   });
    GS_ASSIGN_OR_RETURN(
        *plan.mutable_launches()->add_launches(),
        kernel.AddTo(kernels, "rows", problem.SerializeAsString() + algorithm.SerializeAsString()));
    return plan;
  }

  std::string Summarize(const proto::Algorithm& algorithm) const override {
    const Numbers numbers = NumbersOf(algorithm);
    return absl::StrFormat("generated rows %dx%d, K shared by %d", numbers[0], numbers[2],
                           numbers[1]);
  }

 private:
  // A gate needs a team for each half of B, and runs that start as aligned in both.
  int MostMembers(const proto::GemmProblem& gemm) const {
    return gemm.epilogue().gated() ? threads_ / 2 : threads_;
  }
  static int64_t MostColumns(const proto::GemmProblem& gemm) {
    return gemm.epilogue().gated() ? std::gcd(gemm.n() / 2, kMostColumns) : kMostColumns;
  }

  int64_t MostSums(const proto::GemmProblem& gemm) const {
    return std::min(kMostSums,
                    target_.resources.shared_bytes / threads_ / ByteWidth(AccumulatorType(gemm)));
  }

  GpuTarget target_;
  int threads_ = target_.resources.usual_threads();
};

}  // namespace

std::unique_ptr<AlgorithmFamily> CreateRowGemms(const GpuTarget& target) {
  return std::make_unique<RowGemms>(target);
}

}  // namespace gemmsmith::gpu
