// What a program keeps of the code that a race has generated.

#include <set>
#include <string>
#include <vector>

#include "compiler/lowering/program_builder.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/cpu/cpu_device.h"
#include "tests/compiler/backends/cpu/harness.h"

namespace gemmsmith {
namespace {

TEST(Program, HoldsEachOfTheWinnersKernelsOnceAndNoOthers) {
  const auto backend = CreateCpuBackend(*CreateCpuDevice(2));
  const proto::Problem problem = DenseAttention(proto::F32, 4, 256, 64, 64, false);
  const std::vector<proto::Algorithm> candidates = *backend->Candidates(problem, false);
  for (const proto::Algorithm& algorithm : candidates)
    ASSERT_EQ(backend->Compile(problem, algorithm).status(), absl::OkStatus());

  int sharing = 0;
  for (const proto::Algorithm& winner : candidates) {
    KernelSources sources;
    ASSERT_EQ(backend->Plan(problem, winner, sources).status(), absl::OkStatus());
    std::set<std::string> needed;
    for (const KernelSource& source : sources) needed.insert(source.symbol);
    sharing += backend->Compile(problem, winner).value().modules.size() > 1 ? 1 : 0;

    ProgramBuilder builder(*backend);
    ASSERT_EQ(builder.AddRoutine(problem, winner).status(), absl::OkStatus());
    const proto::Executable program = builder.Finish().value();
    std::vector<std::string> held;
    for (const proto::KernelModule& module : program.modules())
      held.insert(held.end(), module.symbols().begin(), module.symbols().end());
    EXPECT_THAT(held, testing::UnorderedElementsAreArray(needed)) << backend->Summarize(winner);
  }
  EXPECT_GT(sharing, 0);
}

}  // namespace
}  // namespace gemmsmith
