// Runs compiled programs.
//
//   auto executable = Executable::Load(program, device);
//   auto model = executable->BindWeights(weights);   // Once.
//   auto step = model->BindContext(encoder_states);  // Once for each request, if at all.
//   auto results = step->Run(arguments);

#ifndef GEMMSMITH_RUNTIME_EXECUTABLE_H_
#define GEMMSMITH_RUNTIME_EXECUTABLE_H_

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/signature.h"
#include "runtime/tensor.h"

namespace gemmsmith {

namespace proto {
class Executable;
class PeakProbe;
}  // namespace proto

class Device;
class Profile;
class LoadedProgram;
struct BoundMemory;

// The keys of prepared weights start with this, and then with the version of their format.
inline constexpr char kPreparedKey[] = "gemmsmith.prepared.";

// A dense, row-major array of the caller's, with the type and shape that the signature gives.
struct Buffer {
  void* data = nullptr;
  bool on_device = false;
  // Lets a model go on reading `data`, which must then not change. Without an owner, a model
  // copies whatever it needs later.
  std::shared_ptr<void> owner = nullptr;
  // Nothing but `owner` leads to the data, so as a weight it can never change, and other models
  // may share it.
  bool is_private = false;
  // Needed only where the signature's sizes vary, and only until the function returns.
  std::span<const int64_t> shape = {};
};

struct RunOptions {
  // Run may turn these arguments, numbered as in the signature, into results, in place.
  std::span<const int> donate = {};
  // Times each op by itself, and adds it to this profile.
  Profile* profile = nullptr;
  // The caller's CUstream. The work is ordered on it, and may be unfinished on return if every
  // result is on the device.
  std::optional<void*> stream = std::nullopt;
  // First fills all padding with NaN, to show that no result depends on it.
  bool poison_padding = false;
};

// An executable with its weights, and perhaps its context. Copies share them. It is immutable, so
// any number of threads may use it at once, and it keeps its executable and device alive.
class Model {
 public:
  // The arguments that are still to be given, in the order that Run takes them.
  const std::vector<int>& parameters() const;

  // Runs the context stage. `context` holds the context arguments, in order.
  absl::StatusOr<Model> BindContext(std::span<const Tensor> context) const;
  absl::StatusOr<Model> BindContextBuffers(std::span<const Buffer> context,
                                           const RunOptions& options = {}) const;

  // Runs the call stage, after the context stage if no context is bound.
  absl::StatusOr<std::vector<Tensor>> Run(std::span<const Tensor> arguments,
                                          const RunOptions& options = {}) const;

  // The results of a call with arguments of these shapes. Their data is not read.
  absl::StatusOr<std::vector<TensorSpec>> ResultsFor(std::span<const Buffer> arguments) const;

  // Runs into the caller's memory. To donate an argument, pass its memory as a result too.
  absl::Status RunInto(std::span<const Buffer> arguments, std::span<const Buffer> results,
                       const RunOptions& options = {}) const;

  // All that the calls read of the weights, in its prepared form. A quantised model's is small.
  absl::StatusOr<std::map<std::string, Tensor>> PreparedWeights() const;

 private:
  friend class Executable;
  struct Bound;

  explicit Model(std::shared_ptr<const Bound> bound) : bound_(std::move(bound)) {}

  std::shared_ptr<const Bound> bound_;
};

// One function of a program, whose kernels and routines are ready on a device. Immutable; copies
// share it.
class Executable {
 public:
  // Also loads the other entries that have this one's name.
  static absl::StatusOr<Executable> Load(proto::Executable program, std::shared_ptr<Device> device,
                                         int entry = 0);

  const Signature& signature() const;
  Device& device() const;
  const proto::PeakProbe& peak_probe() const;

  // The argument that becomes `result` with no copy if it is donated.
  std::optional<int> UpdatedArgument(int result) const;

  // Uninitialised memory for a result, with an owner. `spec` is needed if the result's sizes vary.
  // Otherwise host memory is recycled.
  absl::StatusOr<Buffer> AllocateResult(int result, bool on_device,
                                        const TensorSpec* spec = nullptr) const;

  // Runs the weight stage. Each weight is asked for once, as late as possible, and dropped as soon
  // as nothing more needs it, so weights that are read or made on demand are never all in memory.
  // What another model in the process has prepared from equal weights is shared, and not made
  // again. Entries for further sizes ask again only for what they cannot share.
  absl::StatusOr<Model> BindWeights(absl::FunctionRef<absl::StatusOr<Tensor>(int argument)> weight,
                                    bool are_private = false) const;
  absl::StatusOr<Model> BindWeightBuffers(
      absl::FunctionRef<absl::StatusOr<Buffer>(int argument)> weight) const;

  // Takes what Model::PreparedWeights gave, in place of running the weight stage. `find` gives
  // nothing for a key that it lacks.
  absl::StatusOr<Model> BindPreparedWeights(
      absl::FunctionRef<std::optional<absl::StatusOr<Tensor>>(const std::string& key)> find) const;

  // Runs every stage, given every argument.
  absl::StatusOr<std::vector<Tensor>> RunOnce(std::span<const Tensor> arguments,
                                              const RunOptions& options = {}) const;

 private:
  explicit Executable(std::shared_ptr<LoadedProgram> loaded) : loaded_(std::move(loaded)) {}

  Model WithMemory(std::vector<std::shared_ptr<const BoundMemory>> memory) const;

  std::shared_ptr<LoadedProgram> loaded_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_EXECUTABLE_H_
