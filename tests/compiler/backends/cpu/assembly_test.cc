// Reads the tile kernels' inner loops in the assembly for each kind of processor. A spilled sum or
// a split vector still gives right answers, so nothing else would notice one.

#include <regex>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "compiler/backends/cpu/microkernels/microkernels.h"
#include "compiler/backends/cpu/object_compiler.h"
#include "compiler/backends/cpu/planning.h"
#include "compiler/codegen/llvm_module.h"
#include "gtest/gtest.h"
#include "llvm/Target/TargetMachine.h"
#include "runtime/cpu/routines/kernel_abi.h"
#include "tests/compiler/backends/cpu/harness.h"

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
  static std::vector<std::string> InnerLoopOf(const KernelSource& kernel) {
    mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
    LoadCodeDialects(context);
    const mlir::OwningOpRef module = mlir::ModuleOp::create(mlir::UnknownLoc::get(&context));
    EXPECT_EQ(kernel.emit(*module), absl::OkStatus());
    const CpuMachine& machine = GetParam().machine;
    const auto target = machine.CreateTarget().value();
    const auto translated = LlvmModule::Translate(*module).value();
    return InnerLoop(translated->Compile(*target, /*assembly=*/true, machine.tune).value());
  }

  // Checks one tile kernel of each shape, among those of the problem's first candidates.
  static void Check(const proto::Problem& problem, size_t candidates = 1) {
    const Processor& processor = GetParam();
    const CpuInfo cpu = {.features = HostCpu().features,
                         .vector_bytes = processor.vector_bytes,
                         .vector_registers = processor.vector_registers};
    std::vector<proto::Algorithm> algorithms =
        *CpuBackend(2, cpu).Candidates(problem, /*exhaustive=*/false);
    algorithms.resize(std::min(candidates, algorithms.size()));
    KernelSources kernels;
    for (const auto create : {CreateGeneratedGemms, CreateBlockedAttentions, CreateRowAttentions}) {
      const std::unique_ptr<AlgorithmFamily> family = create({cpu, /*threads=*/2});
      for (const proto::Algorithm& algorithm : algorithms) {
        if (family->Owns(algorithm)) ASSERT_TRUE(family->Plan(problem, algorithm, kernels).ok());
      }
    }
    std::set<std::string> shapes;
    for (const KernelSource& kernel : kernels) {
      std::smatch tile;
      if (!std::regex_search(kernel.symbol, tile, std::regex(R"(^(tile|dot)_(\d+)x(\d+).*_)")) ||
          !shapes.insert(tile[0]).second)
        continue;
      const std::vector<std::string> loop = InnerLoopOf(kernel);
      SCOPED_TRACE(kernel.symbol + "\n" + absl::StrJoin(loop, "\n"));
      const int lanes = processor.vector_bytes / 4;
      const int columns = std::stoi(tile[3]);
      const int per_row = tile[1] == "dot" ? columns : kStepsPerRound * CeilDiv(columns, lanes);
      EXPECT_EQ(Count(loop, processor.multiply_add), std::stoi(tile[2]) * per_row);
      EXPECT_EQ(Count(loop, processor.stack), 0);
    }
    EXPECT_FALSE(shapes.empty());
  }
};

// The peak would be overstated if LLVM merged any two of the sums.
TEST_P(Assembly, PeakKernelDoesWhatIsCounted) {
  proto::PeakKernelSpec spec;
  spec.set_type(proto::F32);
  spec.set_accumulators(GetParam().vector_registers * 3 / 4);
  KernelSources kernels;
  Microkernels(GetParam().vector_bytes, kernels).Add(spec);
  const std::vector<std::string> loop = InnerLoopOf(kernels[0]);
  EXPECT_EQ(Count(loop, GetParam().multiply_add), spec.accumulators());
  EXPECT_LE(std::ssize(loop), spec.accumulators() + 2) << absl::StrJoin(loop, "\n");
}

TEST_P(Assembly, GemmWithWeights) { Check(DenseGemm(120, 1920, 768, /*weights=*/true), 12); }

TEST_P(Assembly, GemmOfTwoActivations) { Check(DenseGemm(512, 512, 512)); }

TEST_P(Assembly, OneRow) { Check(DenseGemm(1, 3072, 768, /*weights=*/true)); }

TEST_P(Assembly, BlockedAttention) { Check(DenseAttention(proto::F32, 4096, 4096, 40, 40, false)); }

TEST_P(Assembly, FewQueries) { Check(DenseAttention(proto::F32, 4, 1024, 64, 64, false)); }

const Processor kProcessors[] = {
    {"avx2", {"x86_64-linux-gnu", "x86-64-v3", "znver3"}, 32, 16, "vfmadd.*ymm", "%rsp"},
    {"avx512", {"x86_64-linux-gnu", "x86-64-v4", "skylake-avx512"}, 64, 32, "vfmadd.*zmm", "%rsp"},
    {"neon",
     {"aarch64-linux-gnu", "generic", "neoverse-n1"},
     16,
     32,
     "fmla\tv[0-9]+\\.4s",
     "\\[sp"},
};

INSTANTIATE_TEST_SUITE_P(, Assembly, testing::ValuesIn(kProcessors),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace gemmsmith
