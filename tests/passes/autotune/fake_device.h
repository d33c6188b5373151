// A device whose candidates take the time, and make the mistakes, that a test asks for.

#ifndef GEMMSMITH_TESTS_PASSES_AUTOTUNE_FAKE_DEVICE_H_
#define GEMMSMITH_TESTS_PASSES_AUTOTUNE_FAKE_DEVICE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "passes/backend.h"
#include "runtime/element_type.h"

namespace gemmsmith {

enum class Fault : uint8_t {
  kNone,
  kWritesNothing,
  kSkipsLastRow,
  kWritesPastEnd,
  kWritesBeforeStart,
  kWritesBetweenRows,
  kOverrunsWorkspace,
  kDamagesInput,
  kDamagesPackedInput,
  kOverrunsPacking,
  kDropsOneTerm,
  kDropsOneTermOfOneElement,  // The one in the middle.
  kPacksOneElementWrongly,
  kRepeatsAfter29Rows,
  kIgnoresAlpha,
  kIgnoresC,
  kIgnoresEpilogue,
  kAddsToOutput,
  kReadsWorkspace,
  kWrongAfterFirstRun,
  kCannotPrepare,
  kCannotRun,
};

struct FakeCandidate {
  proto::Algorithm algorithm() const;

  std::string name;
  std::vector<double> seconds = {1e-3};  // Successive runs go round these.
  Fault fault = Fault::kNone;
  int64_t workspace_bytes = 64;
  bool packs = false;  // Whether it wants B packed.
};

// A GEMM of row-major operands. A gap follows each row of D if `gap` is not 0.
proto::Problem FakeGemm(int64_t m, int64_t n, int64_t k, ElementType type = proto::F32,
                        int64_t gap = 0);

// It solves GEMMs. Its clock is imaginary, and its addresses fault if the host follows them.
class FakeDevice : public Device, public Backend {
 public:
  explicit FakeDevice(std::vector<FakeCandidate> candidates);

  const proto::TargetDescription& description() const override { return identity; }
  Capabilities capabilities() const override { return {}; }
  absl::Status Accepts(const proto::Problem& problem) const override;
  proto::Algorithm DefaultAlgorithm(const proto::Problem& problem) const override;
  absl::StatusOr<proto::RoutinePlan> Plan(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm) const override;
  absl::StatusOr<CompiledRoutine> Compile(const proto::Problem& problem,
                                          const proto::Algorithm& algorithm) const override;
  absl::StatusOr<std::vector<proto::Algorithm>> Candidates(const proto::Problem& problem,
                                                           bool exhaustive) const override;
  std::shared_ptr<Device> device() const override {
    return {std::shared_ptr<Device>(), present ? const_cast<FakeDevice*>(this) : nullptr};
  }
  std::string Summarize(const proto::Algorithm& algorithm) const override;
  std::vector<std::string> VersionsOf(const proto::Algorithm& algorithm) const override {
    return versions.empty() ? Backend::VersionsOf(algorithm) : versions;
  }

  std::string name() const override { return "fake"; }
  bool shares_host_memory() const override { return false; }
  int64_t cache_bytes() const override { return 16 << 10; }
  absl::StatusOr<DeviceMemory> Allocate(int64_t bytes) override;
  absl::StatusOr<std::unique_ptr<Stream>> CreateStream() override;
  absl::StatusOr<std::unique_ptr<KernelLibrary>> Load(
      std::span<const proto::KernelModule> modules) override;

  std::vector<FakeCandidate> candidates;
  proto::TargetDescription identity;
  std::vector<std::string> versions;  // That the candidates rest on, unless it is all of them.
  bool present = true;
  // What a problem's epilogue computes, if it has one.
  std::function<double(double)> epilogue;
  // Called when a problem's candidates are listed.
  std::function<void(const proto::Problem&)> on_listing;

  // What the device has seen.
  double clock = 0;
  int64_t runs = 0;
  int64_t bytes_held = 0;
  int64_t most_bytes_held = 0;
  std::set<double> first_elements_of_a;
  std::set<const void*> addresses_of_b;
  bool saw_stale_output = false;  // Whether a candidate's first run found another's result in D.

  absl::StatusOr<FakeCandidate> Find(const proto::Algorithm& algorithm) const;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_TESTS_PASSES_AUTOTUNE_FAKE_DEVICE_H_
