// The compiler's front door.
//
//   auto compilation = Compilation::FromFile("model.mlir", options);
//   compilation->MarkArguments(...);           // Optional, and only before the steps below.
//   compilation->AnnotatedText();              // Rewrites and tunes.
//   auto executable = compilation->Load();     // Also generates kernels and plans memory.
//
// Each step runs the ones before it, once. Any of them fails with kCancelled if it is interrupted
// at a checkpoint (base/checkpoint.h).

#ifndef GEMMSMITH_COMPILER_COMPILE_H_
#define GEMMSMITH_COMPILER_COMPILE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "compiler/quantization_error.h"
#include "passes/autotune/options.h"
#include "passes/quantize_options.h"
#include "runtime/device_options.h"
#include "runtime/executable.h"
#include "runtime/files/file_uses.h"
#include "runtime/signature.h"

namespace mlir {
class PassManager;
}  // namespace mlir

namespace gemmsmith {

class CodegenBackend;
class Target;

struct CompileOptions {
  DeviceOptions device;
  std::shared_ptr<CodegenBackend> backend;  // If set, it is used instead of opening `device`.
  std::string target;                       // --target: an absent GPU, such as "sm_90".
  std::string cpu;                          // --cpu: an absent CPU, such as "neoverse-n1".

  std::string entry;                     // --entry. If empty, @main or the only public function.
  std::string weights;                   // --weight-args, as Signature::Select takes them.
  std::string context;                   // --context.
  std::vector<std::string> shapes;       // --shape.
  std::vector<std::string> ranges;       // --range.
  std::vector<std::string> near_shapes;  // --shape-near.
  std::vector<std::string> bounds;       // --bounds.

  std::vector<std::string> passes;  // --passes. If empty, the whole pipeline.
  std::vector<std::string> disabled_passes;
  bool stop_early = false;  // After the last of `passes`. Such a model can only be printed.
  std::vector<std::string> printed_passes;  // Those that --mlir-print-ir-* name.
  bool fast_math = false;
  bool tf32 = false;
  QuantizeOptions quantize;
  AutotuneOptions autotune;

  // The rest are optional. Each message is one "file:line:col: ..." line, with no newline.
  std::function<void(const std::string&)> explain;  // --explain.
  std::function<void(const std::string&)> warn;
  // Applies --mlir-print-ir-* and --mlir-timing.
  std::function<void(mlir::PassManager&)> configure_pass_manager;

  bool keep_original = false;  // Needed by Evaluate and MeasureQuantization.
};

// The files that compiling the model at `path` reads and writes. A caller adds its own, and checks.
FileUses FilesOfCompile(const std::string& path, const CompileOptions& options);

// The results of one eigh.
struct Eigenpairs {
  Tensor vectors;  // As columns.
  Tensor values;
};

// One model on its way through the compiler, for one thread at a time.
class Compilation {
 public:
  // Both import the model and choose the device. `path` may be "-". `name` stands in messages.
  static absl::StatusOr<Compilation> FromFile(const std::string& path, CompileOptions options);
  static absl::StatusOr<Compilation> FromText(absl::string_view text, const std::string& name,
                                              CompileOptions options);

  Compilation(Compilation&&) noexcept;
  Compilation& operator=(Compilation&&) noexcept;
  ~Compilation();

  // A symbolic model has sizes of -1 here until those of all its arguments are known, and for good
  // where they have a range.
  const Signature& signature() const;
  const Target& target() const;

  // Whether the input was annotated MLIR, whose arguments keep the roles that it records. Options
  // that concern the rewrites are an error for it.
  bool was_annotated() const;

  // Declares weights or context, as the options do. An argument cannot be both. On annotated MLIR
  // it is an error to change a role.
  absl::Status MarkArguments(std::span<const int> arguments, Stage role);

  // Gives some arguments their shapes. The steps below need every size to be known, or to have a
  // range.
  absl::Status SetShapes(const std::map<int, std::vector<int64_t>>& shapes);

  // Runs the passes, the picker among them.
  absl::Status Optimize();
  absl::StatusOr<std::string> AnnotatedText();
  const AutotuneOutcome& autotuning() const;

  // Generates kernels and plans memory. Needs no device. The result lives as long as this object.
  absl::StatusOr<const proto::Executable*> Lower();

  // The entries of --stats, in a fixed order. Lowers the model, unless --passes left it unfit. For
  // a range, those that describe the graph are of its largest bound.
  absl::StatusOr<std::vector<std::pair<std::string, int64_t>>> Statistics();

  // The positions of the results that may depend on an eigenvector, whose sign is arbitrary.
  absl::StatusOr<std::vector<int>> ResultsFromEigenvectors();

  // The result does not need this object.
  absl::StatusOr<Executable> Load();

  // The contents of an executable file, which LoadExecutable in runtime/saved/load.h takes.
  // `others` become further entries. They must have the same target, and other functions' names.
  // The autotuning results of each that is optimized here include those of the entries before it.
  absl::StatusOr<std::string> Serialize(std::span<Compilation> others = {});

  // The reference evaluator's results for the graph as it was read, given every argument.
  // `eighs` gets the decompositions that it makes on the way.
  absl::StatusOr<std::vector<Tensor>> Evaluate(std::span<const Tensor> arguments,
                                               std::vector<Eigenpairs>* eighs = nullptr);

  // What --quantize costs on these arguments. It compiles the graph again, and runs it for each
  // layer.
  absl::StatusOr<QuantizationError> MeasureQuantization(std::span<const Tensor> arguments);

 private:
  struct State;

  explicit Compilation(std::unique_ptr<State> state);
  static absl::StatusOr<Compilation> Create(std::string text, const std::string& name,
                                            CompileOptions options);

  std::unique_ptr<State> state_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_COMPILE_H_
