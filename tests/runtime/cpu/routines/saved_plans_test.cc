// A saved executable holds its routines' kernels, and the runtime that loads it plans their loops
// again. So an algorithm must go on needing the same kernels, and no more memory. If this test
// fails, put the change behind a new field of the algorithm. The samples are never rewritten.

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "proto/executable.pb.h"
#include "runtime/files/file.h"
#include "tests/runtime/cpu/routines/harness.h"

namespace gemmsmith {
namespace {

CpuInfo CpuOf(const proto::Executable& program) {
  return {.vector_bytes = program.cpu().vector_bytes(),
          .vector_registers = program.cpu().vector_registers(),
          .l1_bytes = program.cpu().l1_bytes(),
          .l2_bytes = program.cpu().l2_bytes(),
          .last_cache_bytes = program.cpu().last_cache_bytes()};
}

void CheckSample(const std::string& path) {
  proto::Executable program;
  ASSERT_TRUE(program.ParseFromString(*ReadFile(path)));
  EXPECT_GT(program.routines_size(), 30);
  const CpuRoutines routines(2, CpuOf(program));
  const auto& symbols = program.routine_kernels().symbols();
  const std::set<std::string> saved(symbols.begin(), symbols.end());
  for (const proto::Executable::Routine& routine : program.routines()) {
    SCOPED_TRACE(path + ": " + routine.ShortDebugString());
    const absl::StatusOr<MemoryPlan> plan = routines.Plan(routine.problem(), routine.algorithm());
    ASSERT_EQ(plan.status(), absl::OkStatus());
    EXPECT_LE(plan->workspace_bytes, routine.workspace_bytes());
    EXPECT_TRUE(
        std::ranges::equal(plan->packed, routine.packed_bytes(), {}, &PackedOperand::bytes));
    const auto specs = routines.RequiredKernels(routine.problem(), routine.algorithm());
    for (const proto::CpuKernelSpec& spec : *specs) {
      EXPECT_TRUE(saved.contains(KernelSymbol(spec))) << spec.ShortDebugString();
    }
  }
}

TEST(SavedPlans, NeedTheSameKernelsAndMemory) {
  int samples = 0;
  for (const auto& file : std::filesystem::directory_iterator("tests/runtime/cpu/routines/plans")) {
    CheckSample(file.path());
    ++samples;
  }
  EXPECT_GE(samples, 3);
}

std::vector<proto::Problem> SampleProblems() {
  std::vector<proto::Problem> problems = {DenseGemm(4096, 40, 4096), DenseGemm(1, 70, 9000),
                                          DenseGemm(77, 77, 64)};
  for (const ElementType type : {proto::F32, proto::BF16}) {
    for (const int64_t rows : {1, 8, 130}) {
      problems.push_back(DenseGemm(rows, 3072, 1100, /*weights=*/true));
      problems.back().mutable_gemm()->mutable_b()->set_type(type);
    }
    for (const int64_t queries : {1, 16, 500}) {
      problems.push_back(DenseAttention(type, queries, 2001, 64, 40, /*masked=*/queries == 16));
    }
  }
  return problems;
}

// The files that this leaves in TEST_TMPDIR are the samples to add when algorithms gain a field.
TEST(SavedPlans, FollowFromWhatAFileRecords) {
  for (const int bytes : {16, 32, 64}) {
    proto::Executable program;
    proto::Executable::Cpu& cpu = *program.mutable_cpu();
    cpu.set_vector_bytes(bytes);
    cpu.set_vector_registers(bytes == 32 ? 16 : 32);
    cpu.set_l1_bytes(32 << 10);
    cpu.set_l2_bytes(1 << 20);
    cpu.set_last_cache_bytes(32 << 20);
    const CpuRoutines routines(2, CpuOf(program));
    std::set<std::string> symbols;
    for (const proto::Problem& problem : SampleProblems()) {
      const auto candidates = routines.Candidates(problem, /*exhaustive=*/false);
      for (const proto::Algorithm& algorithm : *candidates) {
        if (algorithm.cpu().has_onednn()) continue;
        proto::Executable::Routine& routine = *program.add_routines();
        *routine.mutable_problem() = problem;
        *routine.mutable_algorithm() = algorithm;
        const MemoryPlan plan = *routines.Plan(problem, algorithm);
        routine.set_workspace_bytes(plan.workspace_bytes);
        for (const PackedOperand& packed : plan.packed) routine.add_packed_bytes(packed.bytes);
        const auto specs = routines.RequiredKernels(problem, algorithm);
        for (const proto::CpuKernelSpec& spec : *specs) symbols.insert(KernelSymbol(spec));
      }
    }
    program.mutable_routine_kernels()->mutable_symbols()->Add(symbols.begin(), symbols.end());
    const std::string path = absl::StrCat(testing::TempDir(), "/vectors_of_", bytes, ".pb");
    ASSERT_EQ(WriteFile(path, program.SerializeAsString()), absl::OkStatus());
    CheckSample(path);
  }
}

}  // namespace
}  // namespace gemmsmith
