#include "tools/inputs.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "runtime/files/stored_arguments.h"

namespace gemmsmith {
namespace {

// SplitMix64, which gives the same values with every standard library.
uint64_t NextRandom(uint64_t& state) {
  uint64_t bits = state += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// A matrix with variance 1/n keeps the size of what it multiplies, so that a deep model neither
// overflows nor saturates its softmaxes. Values uniform in [-a, a] have the variance a * a / 3.
double RandomRange(const TensorSpec& spec) {
  if (spec.shape.size() != 2) return 0.5;
  return std::sqrt(3.0 / static_cast<double>(std::max({spec.shape[0], spec.shape[1], int64_t{3}})));
}

// Integers are 0 or 1, which is valid as a mask and as an index.
absl::StatusOr<Tensor> RandomTensor(const TensorSpec& spec, uint64_t state) {
  GS_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(spec));
  state = NextRandom(state);
  const bool is_float = IsFloat(spec.type);
  const double scale = RandomRange(spec) * 0x1p-63;
  for (int64_t i = 0, count = spec.elements(); i < count; ++i) {
    const auto bits = static_cast<int64_t>(NextRandom(state));
    tensor.Set(i, is_float ? static_cast<double>(bits) * scale : bits < 0);
  }
  return tensor;
}

std::string DescribeArguments(const Signature& signature, std::span<const int> arguments) {
  std::vector<std::string> names;
  for (const int argument : arguments) names.push_back(signature.Describe(argument));
  return ListSome(names);
}

std::string KeyAdvice(const Signature& signature) {
  if (signature.arguments.empty()) return "the model takes no arguments";
  const bool named = std::ranges::any_of(
      signature.arguments, [](const Signature::Argument& a) { return !a.name.empty(); });
  return absl::StrCat(
      "the model's keys are arg0 to arg", signature.arguments.size() - 1,
      named ? ", and its arguments' names" : "; export it with debug_info=True to use names");
}

}  // namespace

absl::StatusOr<Inputs> Inputs::Open(const InputOptions& options, const Signature& signature,
                                    Console& console) {
  Inputs inputs;
  inputs.signature_ = signature;
  inputs.options_ = options;
  for (const std::string& path : options.weights_files) {
    GS_RETURN_IF_ERROR(inputs.AddSafetensors(path, /*are_weights=*/true, console));
  }
  for (const auto& [argument, read] : inputs.values_) inputs.weights_.push_back(argument);
  if (inputs.weights_.empty() && !inputs.unused_.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--weights: ", inputs.DescribeUnused(), "; ", KeyAdvice(signature)));
  }
  for (const std::string& path : options.inputs_files) {
    GS_RETURN_IF_ERROR(inputs.AddSafetensors(path, /*are_weights=*/false, console));
  }
  for (const auto& [key, path] : options.npy_files) GS_RETURN_IF_ERROR(inputs.AddNpy(key, path));
  // JAX drops unused arguments, so a spare tensor is no error in itself.
  if (!inputs.unused_.empty()) console.Warn(inputs.DescribeUnused());
  GS_RETURN_IF_ERROR(inputs.SetSignature(signature));
  return inputs;
}

absl::Status Inputs::SetSignature(Signature signature) {
  std::vector<int64_t> sizes(signature.sizes.size(), kUnknownSize);
  for (const auto& [name, value] : options_.sizes) {
    const auto size = std::ranges::find(signature.sizes, name, &Signature::Size::name);
    if (size == signature.sizes.end() || value < size->least || value > size->most) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "--size: no range of the model is called %s and holds %d; see --range", name, value));
    }
    sizes[size - signature.sizes.begin()] = value;
  }
  for (const auto& [argument, shape] : shapes_)
    GS_RETURN_IF_ERROR(signature.ReadSizes(argument, shape, sizes));
  signature.FixSizes(sizes);
  signature_ = std::move(signature);
  return absl::OkStatus();
}

std::string Inputs::DescribeUnused() const {
  std::vector<std::string> keys;
  keys.reserve(unused_.size());
  for (const UnusedTensor& tensor : unused_) keys.push_back(absl::StrCat("'", tensor.key, "'"));
  return absl::StrCat("no argument is called ", ListSome(keys));
}

absl::Status Inputs::AddSafetensors(const std::string& path, bool are_weights, Console& console) {
  GS_ASSIGN_OR_RETURN(StoredArguments stored,
                      StoredArguments::Open(signature_, {&path, 1}, options_.access));
  (are_weights ? prepared_ : stored.unused).merge(stored.prepared);
  for (const auto& [key, tensor] : stored.unused)
    unused_.push_back({key, tensor.spec, are_weights});
  std::vector<int> replaced;
  for (const auto& [argument, tensor] : stored.found) {
    if (values_.contains(argument)) replaced.push_back(argument);
    values_[argument] = [tensor] { return tensor.Read(); };
    shapes_[argument] = tensor.spec.shape;
  }
  if (!replaced.empty()) {
    console.Warn(absl::StrCat(path, " replaces an earlier file's ",
                              DescribeArguments(signature_, replaced)));
  }
  return absl::OkStatus();
}

absl::Status Inputs::AddNpy(const std::string& key, const std::string& path) {
  const std::optional<int> argument = signature_.Find(key);
  if (!argument) {
    return absl::InvalidArgumentError(
        absl::StrCat("--input: no argument is called '", key, "'; ", KeyAdvice(signature_)));
  }
  GS_ASSIGN_OR_RETURN(const Tensor tensor, ReadNpy(path));
  if (const absl::Status status = signature_.Check(*argument, tensor.spec()); !status.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": ", status.message()));
  }
  values_[*argument] = [tensor] { return tensor; };
  shapes_[*argument] = tensor.spec().shape;
  return absl::OkStatus();
}

absl::Status Inputs::CheckMissing(const Signature& signature, bool saves_results,
                                  Console& console) const {
  std::vector<int> missing;
  bool lacks_weight = false;
  for (int i = 0; i < std::ssize(signature.arguments); ++i) {
    const Signature::Argument& argument = signature.arguments[i];
    if (values_.contains(i) || (argument.role == proto::WEIGHT_STAGE && !prepared_.empty()))
      continue;
    missing.push_back(i);
    // Where the files themselves say what is a weight, a misspelt one is known by its type.
    lacks_weight |= argument.role == proto::WEIGHT_STAGE ||
                    std::ranges::any_of(unused_, [&](const UnusedTensor& tensor) {
                      return tensor.among_weights && tensor.spec == argument.spec;
                    });
  }
  if (missing.empty()) return absl::OkStatus();

  const std::string lack = absl::StrCat("no file holds ", DescribeArguments(signature, missing));
  const bool means_real_values = saves_results || !options_.inputs_files.empty() ||
                                 !options_.npy_files.empty() ||
                                 (lacks_weight && !options_.weights_files.empty());
  if (means_real_values && !options_.seed) {
    return absl::InvalidArgumentError(absl::StrCat(
        lack, unused_.empty() ? "" : absl::StrCat(", and ", DescribeUnused()), "; ",
        KeyAdvice(signature), "; give every value, or pass --seed=0 to use random ones"));
  }
  console.Note(values_.empty() ? "no inputs were given, so they are seeded random values"
                               : absl::StrCat(lack, "; using seeded random values"));
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Inputs::Get(int argument) const {
  if (const auto given = values_.find(argument); given != values_.end()) return given->second();
  return RandomTensor(signature_.arguments[argument].spec,
                      (static_cast<uint64_t>(options_.seed.value_or(0)) << 32) + argument);
}

absl::StatusOr<std::vector<Tensor>> Inputs::Get(std::span<const int> arguments) const {
  std::vector<Tensor> values;
  for (const int argument : arguments) {
    GS_ASSIGN_OR_RETURN(values.emplace_back(), Get(argument));
  }
  return values;
}

}  // namespace gemmsmith
