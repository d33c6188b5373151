// Reads the tile kernels' inner loops in the assembly for each kind of processor. A spilled sum or
// a split vector still gives right answers, so nothing else would notice one.

#include <map>
#include <regex>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "compiler/microkernels/jit_kernel_source.h"
#include "gtest/gtest.h"
#include "runtime/cpu/routines/kernel_abi.h"
#include "runtime/cpu/routines/peak.h"
#include "tests/runtime/cpu/routines/harness.h"

namespace gemmsmith {
namespace {

struct Processor {
  std::string name;
  CpuMachine machine;
  int vector_bytes;
  int vector_registers;
  std::string multiply_add;  // On whole vectors.
  std::string stack;
};

void PrintTo(const Processor& processor, std::ostream* out) { *out << processor.name; }

int64_t Count(const std::vector<std::string>& lines, const std::string& pattern) {
  const std::regex regex(pattern);
  return std::ranges::count_if(
      lines, [&](const std::string& line) { return std::regex_search(line, regex); });
}

// The longest block that branches to its own label.
std::vector<std::string> InnerLoop(const std::string& assembly) {
  std::vector<std::string> longest;
  std::vector<std::string> block;
  std::string label = "none";
  for (absl::string_view line : absl::StrSplit(assembly, '\n')) {
    if (absl::StartsWith(line, ".LBB")) {
      label = std::string(line.substr(0, line.find(':')));
      block.clear();
    } else if (absl::EndsWith(line, label)) {
      if (block.size() > longest.size()) longest = block;
    } else if (absl::StartsWith(line, "\t")) {
      block.emplace_back(line);
    }
  }
  return longest;
}

class Assembly : public testing::TestWithParam<Processor> {
 protected:
  // Checks the tile kernels of the problem's first candidates.
  static void Check(const proto::Problem& problem, size_t candidates = 1) {
    const Processor& processor = GetParam();
    const CpuRoutines routines(2, {.vector_bytes = processor.vector_bytes,
                                   .vector_registers = processor.vector_registers});
    std::vector<proto::Algorithm> algorithms = *routines.Candidates(problem, /*exhaustive=*/false);
    algorithms.resize(std::min(candidates, algorithms.size()));
    std::map<std::tuple<bool, int, int, bool, bool>, proto::CpuKernelSpec> specs;
    for (const proto::Algorithm& algorithm : algorithms) {
      const auto required = routines.RequiredKernels(problem, algorithm);
      for (const proto::CpuKernelSpec& spec : *required) {
        const proto::TileKernelSpec& t = spec.tile();
        if (spec.has_tile())
          specs.insert(
              {{t.dot_product(), t.rows(), t.columns(), t.rescales(), t.exponentiates()}, spec});
      }
    }
    ASSERT_FALSE(specs.empty());
    for (const auto& [shape, spec] : specs) {
      const auto module = CompileCpuKernels({&spec, 1}, processor.machine, CodeFormat::kAssembly);
      ASSERT_EQ(module.status(), absl::OkStatus());
      const std::vector<std::string> loop = InnerLoop(module->code());
      SCOPED_TRACE(spec.ShortDebugString() + "\n" + absl::StrJoin(loop, "\n"));
      const proto::TileKernelSpec& tile = spec.tile();
      const int lanes = processor.vector_bytes / 4;
      const int per_row = tile.dot_product()
                              ? tile.columns()
                              : kStepsPerRound * ((tile.columns() + lanes - 1) / lanes);
      EXPECT_EQ(Count(loop, processor.multiply_add), tile.rows() * per_row);
      EXPECT_EQ(Count(loop, processor.stack), 0);
    }
  }
};

// The peak would be overstated if LLVM merged any two of the sums.
TEST_P(Assembly, PeakKernelDoesWhatIsCounted) {
  proto::CpuKernelSpec spec = PeakKernels(proto::F32)[0];
  spec.set_vector_bytes(GetParam().vector_bytes);
  spec.mutable_peak()->set_accumulators(GetParam().vector_registers * 3 / 4);
  const auto module = CompileCpuKernels({&spec, 1}, GetParam().machine, CodeFormat::kAssembly);
  ASSERT_EQ(module.status(), absl::OkStatus());
  const std::vector<std::string> loop = InnerLoop(module->code());
  EXPECT_EQ(Count(loop, GetParam().multiply_add), spec.peak().accumulators());
  EXPECT_LE(std::ssize(loop), spec.peak().accumulators() + 2) << absl::StrJoin(loop, "\n");
}

TEST_P(Assembly, GemmWithWeights) { Check(DenseGemm(120, 1920, 768, /*weights=*/true), 12); }

TEST_P(Assembly, GemmOfTwoActivations) { Check(DenseGemm(512, 512, 512)); }

TEST_P(Assembly, OneRow) { Check(DenseGemm(1, 3072, 768, /*weights=*/true)); }

TEST_P(Assembly, BlockedAttention) { Check(DenseAttention(proto::F32, 4096, 4096, 40, 40, false)); }

TEST_P(Assembly, FewQueries) { Check(DenseAttention(proto::F32, 4, 1024, 64, 64, false)); }

const Processor kProcessors[] = {
    {"avx2", {"x86_64-linux-gnu", "znver3", ""}, 32, 16, "vfmadd.*ymm", "%rsp"},
    {"avx512", {"x86_64-linux-gnu", "skylake-avx512", ""}, 64, 32, "vfmadd.*zmm", "%rsp"},
    {"neon", {"aarch64-linux-gnu", "neoverse-n1", ""}, 16, 32, "fmla\tv[0-9]+\\.4s", "\\[sp"},
};

INSTANTIATE_TEST_SUITE_P(, Assembly, testing::ValuesIn(kProcessors),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace gemmsmith
