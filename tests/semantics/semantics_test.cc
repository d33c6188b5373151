// Checks what graphs compute: the cases' recorded answers, and random graphs against the evaluator.
//
// A case is a module with a `// GIVEN` line for each argument and a `// GIVES` line for each
// result. The answers are XLA:CPU's, SciPy's for zeta and polygamma, or follow from the
// specification.
//
// GEMMSMITH_SEEDS=FIRST-END chooses other random graphs.

#include <dlfcn.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/file.h"
#include "base/status_macros.h"
#include "compiler/backends/backends.h"
#include "compiler/compile.h"
#include "compiler/import/errors.h"
#include "compiler/import/import.h"
#include "compiler/pipeline/pipeline.h"
#include "gtest/gtest.h"
#include "ir/entry.h"
#include "ir/evaluator/evaluator.h"
#include "ir/types.h"
#include "passes/legalize/legalize.h"
#include "tests/semantics/random_graph.h"

namespace gemmsmith {
namespace {

using Results = absl::StatusOr<std::vector<Tensor>>;

Results Evaluate(const std::string& text, const std::vector<Tensor>& arguments, bool legalized) {
  const std::unique_ptr<mlir::MLIRContext> context = CreateContext();
  GS_ASSIGN_OR_RETURN(auto module, ImportText(*context, text, "graph"));
  if (legalized) {
    const ErrorCollector errors(context.get());
    mlir::PassManager passes(context.get());
    passes.addPass(CreateLegalizePass());
    if (failed(passes.run(*module))) return errors.ToStatus();
  }
  return EvaluateFunction(EntryFunction(*module), arguments);
}

// The evaluator knows Gemmsmith's own ops, so it can also judge the passes without the kernels.
struct Engine {
  std::string name;
  std::string device;  // Empty to evaluate the legalized graph.
  bool rewrites = true;
  bool evaluates = false;
};

absl::StatusOr<std::shared_ptr<CodegenBackend>> Open(const std::string& name) {
  static auto& devices = *new std::map<std::string, std::shared_ptr<CodegenBackend>>;
  if (devices.contains(name)) return devices[name];
  for (const char* library : {"libcuda.so.1", "libcublas.so.13", "libcublasLt.so.13",
                              "libcusolver.so.12", "libcudnn.so.9"}) {
    dlopen(absl::StrCat("tests/cuda_stand_in/lib/", library).c_str(), RTLD_NOW);
  }
  setenv("CUDA_STAND_IN_ABORT", "1", /*overwrite=*/0);
  setenv("OCL_ICD_VENDORS", "pocl.icd", /*overwrite=*/0);
  setenv("POCL_CACHE_DIR", testing::TempDir().c_str(), /*overwrite=*/0);
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<CodegenBackend> device,
                      OpenBackend({.name = name, .threads = 2}));
  return devices[name] = device;
}

Results Compute(const Engine& engine, const std::string& text, const std::vector<Tensor>& arguments,
                const std::vector<Stage>& roles = {}) {
  if (engine.device.empty()) return Evaluate(text, arguments, /*legalized=*/true);
  CompileOptions options = {.autotune = {.level = 0, .deterministic = true}};
  GS_ASSIGN_OR_RETURN(options.backend, Open(engine.device));
  if (!engine.rewrites) options.disabled_passes = PassNames(/*only_optional=*/true);
  GS_ASSIGN_OR_RETURN(Compilation compilation, Compilation::FromText(text, "graph", options));
  for (int i = 0; i < std::ssize(roles); ++i) {
    if (roles[i] != proto::CALL_STAGE)
      GS_RETURN_IF_ERROR(compilation.MarkArguments({&i, 1}, roles[i]));
  }
  if (engine.evaluates) {
    GS_ASSIGN_OR_RETURN(const std::string annotated, compilation.AnnotatedText());
    return Evaluate(annotated, arguments, /*legalized=*/false);
  }
  GS_ASSIGN_OR_RETURN(const Executable executable, compilation.Load());
  // Another model differs in its first weight, so the weight store holds only some of the work.
  const auto first_weight = std::ranges::find(roles, proto::WEIGHT_STAGE) - roles.begin();
  const auto other_weight = [&](int i) -> absl::StatusOr<Tensor> {
    if (i != first_weight) return arguments[i];
    GS_ASSIGN_OR_RETURN(Tensor zeros, Tensor::Allocate(arguments[i].spec()));
    std::memset(zeros.data(), 0, zeros.spec().bytes());
    return zeros;
  };
  GS_ASSIGN_OR_RETURN(const Model other_model, executable.BindWeights(other_weight));
  return executable.RunOnce(arguments);
}

// `allowed` gives the error that a finite element may have.
testing::AssertionResult Agrees(const Tensor& actual, const Tensor& expected,
                                const std::function<double(double)>& allowed) {
  const TensorSpec& spec = expected.spec();
  if (actual.spec() != spec) {
    return testing::AssertionFailure() << actual.spec().ToString() << " is not " << spec.ToString();
  }
  for (int64_t i = 0; i < spec.elements(); ++i) {
    const double a = actual.Get(i);
    const double e = expected.Get(i);
    if (a == e || (std::isnan(a) && std::isnan(e))) continue;
    if (IsFloat(spec.type) && std::isfinite(e) && std::abs(a - e) <= allowed(e)) continue;
    return testing::AssertionFailure() << "element " << i << " is " << a << ", not " << e;
  }
  if (!IsFloat(spec.type) && spec.bytes() != 0 &&
      std::memcmp(actual.data(), expected.data(), spec.bytes()) != 0) {
    return testing::AssertionFailure() << "the lowest bits differ";
  }
  return testing::AssertionSuccess();
}

// One tensor of each type, from the lines that start with `marker`.
std::vector<Tensor> ReadTensors(const std::string& text, absl::string_view marker,
                                mlir::TypeRange types) {
  std::vector<Tensor> tensors;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    if (!absl::ConsumePrefix(&line, marker)) continue;
    const TensorSpec spec = ToTensorSpec(mlir::cast<mlir::RankedTensorType>(types[tensors.size()]));
    const Tensor& tensor = tensors.emplace_back(*Tensor::Allocate(spec));
    const std::vector<std::string> words = absl::StrSplit(line, ' ', absl::SkipEmpty());
    EXPECT_EQ(std::ssize(words), spec.elements()) << line;
    for (int64_t i = 0; i < std::min(std::ssize(words), spec.elements()); ++i) {
      if (IsFloat(spec.type)) {
        tensor.Set(i, std::stod(words[i]));
      } else {
        const uint64_t bits = std::stoull(words[i]);
        const int64_t width = ByteWidth(spec.type);
        std::memcpy(static_cast<char*>(tensor.data()) + i * width, &bits, width);
      }
    }
  }
  return tensors;
}

void CheckCase(const std::string& text,
               const std::function<Results(const std::string&, const std::vector<Tensor>&)>& run) {
  SCOPED_TRACE(text.substr(0, text.find('\n')));
  const std::unique_ptr<mlir::MLIRContext> context = CreateContext();
  const auto module = ImportText(*context, text, "case");
  ASSERT_TRUE(module.ok()) << module.status();
  mlir::func::FuncOp entry = EntryFunction(**module);
  const std::vector<Tensor> expected = ReadTensors(text, "// GIVES", entry.getResultTypes());
  const Results results = run(text, ReadTensors(text, "// GIVEN", entry.getArgumentTypes()));
  ASSERT_TRUE(results.ok()) << results.status();
  ASSERT_EQ(results->size(), expected.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    const double epsilon = Epsilon(expected[i].spec().type);
    EXPECT_TRUE(
        Agrees((*results)[i], expected[i], [&](double e) { return 8 * epsilon * std::abs(e); }))
        << "in result " << i;
    for (int64_t k = 0; k < expected[i].spec().elements(); ++k) {
      if (expected[i].Get(k) != 0 || (*results)[i].spec() != expected[i].spec()) continue;
      EXPECT_EQ(std::signbit((*results)[i].Get(k)), std::signbit(expected[i].Get(k)))
          << "in the sign of zero " << k << " of result " << i;
    }
  }
}

void CheckCases(const std::function<Results(const std::string&, const std::vector<Tensor>&)>& run) {
  for (const char* name : {"control_flow", "elementwise", "indexing", "reductions"}) {
    const absl::StatusOr<std::string> file =
        ReadFile(absl::StrCat("tests/semantics/cases/", name, ".mlir"));
    ASSERT_TRUE(file.ok()) << file.status();
    for (absl::string_view text : absl::StrSplit(*file, "// -----\n\n")) {
      CheckCase(std::string(text), run);
    }
  }
}

TEST(EvaluatorTest, GivesTheRecordedAnswers) {
  CheckCases([](const std::string& text, const std::vector<Tensor>& arguments) {
    return Evaluate(text, arguments, /*legalized=*/false);
  });
}

TEST(EvaluatorTest, RefusesArgumentsOfAnotherType) {
  const std::string text = "func.func @main(%a: tensor<2xf32>) { return }";
  EXPECT_EQ(Evaluate(text, {*Tensor::Allocate({proto::F32, {3}})}, false).status().message(),
            "argument 0 must be a tensor<2xf32>, but is a tensor<3xf32>");
  EXPECT_FALSE(Evaluate(text, {}, false).ok());
}

class EngineTest : public testing::TestWithParam<Engine> {
 protected:
  // Only Debian's toolchain brings the driver.
  void SetUp() override {
    if (GetParam().device == "opencl" && !std::filesystem::exists("/etc/OpenCL/vendors/pocl.icd"))
      GTEST_SKIP() << "PoCL is not installed";
  }
};

TEST_P(EngineTest, GivesTheRecordedAnswers) {
  CheckCases([](const std::string& text, const std::vector<Tensor>& arguments) {
    return Compute(GetParam(), text, arguments);
  });
}

// Up to ten steps of several roundings each, measured against the largest element or 1.
double Tolerance(const Tensor& expected, double epsilon) {
  double largest = 1;
  for (int64_t i = 0; i < expected.spec().elements(); ++i) {
    largest = std::max(largest, std::abs(expected.Get(i)));
  }
  return (epsilon > Epsilon(proto::F32) ? 8 : 128) * epsilon * largest;
}

void CheckRandomGraph(const Engine& engine, uint64_t seed) {
  const graphs::RandomGraph graph = graphs::MakeRandomGraph(seed);
  SCOPED_TRACE(absl::StrCat("seed ", seed, ", with the roles (weight 0, context 1, call 2) ",
                            absl::StrJoin(graph.roles, "",
                                          [](std::string* text, Stage role) {
                                            absl::StrAppend(text, static_cast<int>(role));
                                          }),
                            "\n", graph.text));
  const Results expected = Evaluate(graph.text, graph.arguments, /*legalized=*/false);
  ASSERT_TRUE(expected.ok()) << expected.status();
  const Results results = Compute(engine, graph.text, graph.arguments, graph.roles);
  ASSERT_TRUE(results.ok()) << results.status();
  ASSERT_EQ(results->size(), expected->size());
  for (size_t i = 0; i < results->size(); ++i) {
    const double tolerance = Tolerance((*expected)[i], graph.errors[i]);
    ASSERT_TRUE(Agrees((*results)[i], (*expected)[i], [&](double) { return tolerance; }))
        << "in result " << i;
  }
}

TEST_P(EngineTest, AgreesWithTheEvaluatorOnRandomGraphs) {
  uint64_t first = 0;
  uint64_t end = GetParam().evaluates ? 100 : 20;
  if (const char* seeds = std::getenv("GEMMSMITH_SEEDS")) {
    const std::pair<std::string, std::string> range = absl::StrSplit(seeds, '-');
    ASSERT_TRUE(absl::SimpleAtoi(range.first, &first) && absl::SimpleAtoi(range.second, &end));
  }
  for (uint64_t seed = first; seed < end; ++seed) CheckRandomGraph(GetParam(), seed);
}

INSTANTIATE_TEST_SUITE_P(
    All, EngineTest,
    testing::Values(Engine{.name = "Legalized", .evaluates = true},
                    Engine{.name = "Annotated", .device = "cpu", .evaluates = true},
                    Engine{.name = "Cpu", .device = "cpu"},
                    Engine{.name = "CpuWithoutRewrites", .device = "cpu", .rewrites = false},
                    Engine{.name = "OpenCl", .device = "opencl"},
                    Engine{.name = "Cuda", .device = "cuda"},
                    Engine{.name = "CudaWithoutRewrites", .device = "cuda", .rewrites = false}),
    [](const testing::TestParamInfo<Engine>& info) { return info.param.name; });

}  // namespace
}  // namespace gemmsmith
