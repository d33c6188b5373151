// Runs each model of kernels.mlir through the stand-in. A model starts with "// Name: purpose", and
// may go on with lines that say what it is meant to exercise:
//
//   // PTX: text       Its PTX holds this.
//   // LAUNCHES: n     Its longest fusion takes this many launches.
//   // BARRIER         It has barriers, and goes wrong without them.

#include <fstream>
#include <numeric>
#include <regex>
#include <sstream>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status_macros.h"
#include "compiler/compile.h"
#include "proto/executable.pb.h"
#include "tests/runtime/cuda/stand_in.h"
#include "tests/runtime/cuda/toolkit.h"
#include "tools/inputs.h"
#include "tools/verify.h"

namespace gemmsmith {
namespace {

struct Model {
  std::string text;
  std::string name() const { return text.substr(3, text.find(':') - 3); }
  friend void PrintTo(const Model& model, std::ostream* stream) { *stream << model.name(); }
};

std::vector<Model> Models() {
  std::stringstream file;
  file << std::ifstream("tests/compiler/codegen/gpu/kernels.mlir").rdbuf();
  std::vector<Model> models;
  const std::string all = file.str();
  for (absl::string_view text : absl::StrSplit(all, "\n// -----\n")) {
    models.push_back({std::string(text)});
  }
  return models;
}

class GpuKernelsTest : public StandInTest, public testing::WithParamInterface<Model> {
 protected:
  // Compares a run of `program`, which may have been edited, with the plain evaluator.
  absl::Status Check(Compilation& compilation, const proto::Executable& program) {
    Console console("test");
    const Signature& signature = compilation.signature();
    GS_ASSIGN_OR_RETURN(const Inputs inputs, Inputs::Open({}, signature, console));
    std::vector<int> all(signature.arguments.size());
    std::iota(all.begin(), all.end(), 0);
    GS_ASSIGN_OR_RETURN(const std::vector<Tensor> arguments, inputs.Get(all));
    GS_ASSIGN_OR_RETURN(const std::vector<Tensor> expected, compilation.Evaluate(arguments));
    GS_ASSIGN_OR_RETURN(const Executable executable, Executable::Load(program, gpu));
    GS_ASSIGN_OR_RETURN(const std::vector<Tensor> actual, executable.RunOnce(arguments));
    return CompareResults(actual, expected, {.tolerance = DefaultTolerance(signature, false)})
        .status();
  }

  void ExpectNeedsBarriers(Compilation& compilation, proto::Executable program) {
    TolerateMisuse();
    std::string& ptx = *program.mutable_modules(0)->mutable_code();
    const size_t size = ptx.size();
    ptx = std::regex_replace(ptx, std::regex(R"(bar\.sync\s+0;)"), "");
    ASSERT_LT(ptx.size(), size);
    EXPECT_NE(Check(compilation, program), absl::OkStatus());
  }
};

TEST_P(GpuKernelsTest, AgreesWithTheEvaluator) {
  auto compilation = Compilation::FromText(GetParam().text, GetParam().name(),
                                           {.backend = backend, .keep_original = true});
  ASSERT_EQ(compilation.status(), absl::OkStatus());
  const absl::StatusOr<const proto::Executable*> lowered = compilation->Lower();
  ASSERT_EQ(lowered.status(), absl::OkStatus());
  const proto::Executable& program = **lowered;
  ASSERT_EQ(program.modules_size(), 1);
  EXPECT_EQ(Check(*compilation, program), absl::OkStatus());
  for (const char* architecture : {"sm_80", "sm_90", "sm_100", "sm_120"}) {
    if (HasToolkit()) ExpectAssemblesWithoutSpills(program.modules(0).code(), architecture);
  }

  int launches = 0;
  for (const proto::FusionKernel& kernel : program.kernels()) {
    launches = std::max(launches, kernel.launches_size());
  }
  for (absl::string_view line : absl::StrSplit(GetParam().text, '\n')) {
    if (absl::ConsumePrefix(&line, "// PTX: ")) {
      EXPECT_THAT(program.modules(0).code(), testing::HasSubstr(std::string(line)));
    } else if (absl::ConsumePrefix(&line, "// LAUNCHES: ")) {
      EXPECT_EQ(std::to_string(launches), line);
    } else if (line == "// BARRIER") {
      ExpectNeedsBarriers(*compilation, program);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, GpuKernelsTest, testing::ValuesIn(Models()),
                         [](const auto& info) { return info.param.name(); });

}  // namespace
}  // namespace gemmsmith
