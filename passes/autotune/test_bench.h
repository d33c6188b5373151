// The buffers of one problem on a device, where candidates are run, checked and timed.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_TEST_BENCH_H_
#define GEMMSMITH_PASSES_AUTOTUNE_TEST_BENCH_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "passes/autotune/guarded_buffer.h"
#include "passes/autotune/result_check.h"
#include "passes/backend.h"
#include "proto/autotuning.pb.h"

namespace gemmsmith {

// The levels from which operands are random, outputs are reset, and everything is checked.
inline constexpr int kRandomDataLevel = 2;
inline constexpr int kResetLevel = 3;
inline constexpr int kCheckLevel = 4;

using Failure = proto::AutotuneResult::FailureResult;

// A candidate, with the buffers that it runs on. It must not outlive its bench.
struct Contender {
  // A packed operand, shared by the contenders that want its layout.
  struct Packed {
    std::shared_ptr<GuardedBuffer> buffer;
    std::optional<std::string> checksum;  // Empty until it is packed.
  };

  LoadedRoutine loaded;
  std::map<int, std::shared_ptr<Packed>> packed;  // By operand.
  std::shared_ptr<GuardedBuffer> workspace;
};

class TestBench {
 public:
  struct Trial {
    double seconds = 0;
    std::optional<Failure> failure;
  };

  // `level` is from 1 to 4. Timed runs take each constant factor, and on a GPU every factor, from
  // copies that fill `cold_bytes`, so that it has left the cache when its turn comes again.
  static absl::StatusOr<std::unique_ptr<TestBench>> Create(const Backend& backend,
                                                           TuningContext& context,
                                                           const proto::Problem& problem, int level,
                                                           int64_t cold_bytes,
                                                           const ScalarReference& scalar_reference);

  absl::StatusOr<Contender> Enter(const proto::Algorithm& algorithm);

  // Packs what is not packed yet, runs once, and makes the level's checks. After a failure the
  // operands are restored, so that the next contender is not blamed for it.
  absl::StatusOr<Trial> Try(Contender& contender);

  // The same, but it packs for itself instead of trusting another contender's work, and then does
  // it all again on operands of long periods, and at the least sizes. For kCheckLevel only.
  absl::StatusOr<Trial> Confirm(Contender& contender);

  // The slow part of the first call to Time, which otherwise does it.
  absl::Status PrepareTiming(Contender& contender);

  // The seconds that one run takes, over `runs` in a row. A padded problem runs at sizes in the
  // middle of its ranges.
  absl::StatusOr<double> Time(Contender& contender, int64_t runs);

 private:
  struct TestCase {
    std::vector<OperandData> operands;
    ResultCheck check;
    std::vector<int64_t> sizes;  // Of a padded problem. Empty for its bounds.
  };

  TestBench(const Backend& backend, TuningContext& context, proto::Problem problem, int level,
            int64_t cold_bytes);

  absl::Status AllocateBuffers();
  absl::Status FillOperands(const TestCase& test);
  absl::Status ResetOutputs(Contender& contender);
  absl::StatusOr<std::optional<Failure>> Pack(Contender& contender);
  absl::StatusOr<double> RunOnce(const Contender& contender, TrueSizes sizes);
  absl::StatusOr<Trial> RunAndCheck(Contender& contender, const TestCase& test);
  absl::StatusOr<std::optional<Failure>> CheckOperand(int index) const;
  absl::StatusOr<std::optional<Failure>> CheckInputs(const Contender& contender) const;
  absl::StatusOr<std::optional<Failure>> CheckOutputs(const Contender& contender) const;

  // What the routine is given: each operand or its packed form, and then each result.
  std::vector<GuardedBuffer*> BuffersOf(const Contender& contender) const;

  const Backend& backend_;
  TuningContext& context_;
  proto::Problem problem_;
  int level_;
  int64_t cold_bytes_;

  std::vector<Matrices> result_shapes_;
  TestCase usual_;     // For timing, and for the check of every element.
  TestCase sampled_;   // Of long periods.
  TestCase smallest_;  // A padded problem at its least sizes.
  std::vector<int64_t> timed_sizes_;
  const TestCase* filled_ = nullptr;  // What the operands hold. Null if they may be damaged.

  std::vector<std::shared_ptr<GuardedBuffer>> operands_;
  std::vector<std::shared_ptr<GuardedBuffer>> results_;
  // These live as long as a contender holds them.
  std::map<std::string, std::weak_ptr<Contender::Packed>> packed_;
  std::map<int64_t, std::weak_ptr<GuardedBuffer>> workspaces_;  // By size.
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_TEST_BENCH_H_
