#include "tools/inputs.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "runtime/files/tensor_file.h"
#include "runtime/status_macros.h"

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

std::string FirstFew(std::vector<std::string> items) {
  constexpr size_t kShown = 3;
  if (items.size() <= kShown) return absl::StrJoin(items, ", ");
  const size_t more = items.size() - kShown;
  items.resize(kShown);
  return absl::StrCat(absl::StrJoin(items, ", "), " and ", more, " more");
}

std::string DescribeArguments(const Signature& signature, std::span<const int> arguments) {
  std::vector<std::string> names;
  for (const int argument : arguments) names.push_back(signature.Describe(argument));
  return FirstFew(std::move(names));
}

std::string KeyAdvice(const Signature& signature) {
  if (signature.arguments.empty()) return "the model takes no arguments";
  const bool named = std::ranges::any_of(
      signature.arguments, [](const Signature::Argument& a) { return !a.name.empty(); });
  return absl::StrCat(
      "the model's keys are arg0 to arg", signature.arguments.size() - 1,
      named ? ", and its arguments' names" : "; export it with debug_info=True to use names");
}

std::string UnusedKeys(const std::string& path, const std::vector<std::string>& keys) {
  return absl::StrCat(path, ": no argument is called ", FirstFew(keys));
}

}  // namespace

absl::StatusOr<Inputs> Inputs::Open(const InputOptions& options, const Signature& signature,
                                    Console& console) {
  Inputs inputs;
  inputs.signature_ = signature;
  inputs.seed_ = options.seed;
  GS_RETURN_IF_ERROR(inputs.AddWeights(options.weights_files, console));
  std::vector<std::string> spares;
  for (const std::string& path : options.inputs_files) {
    GS_ASSIGN_OR_RETURN(const Matches matches, inputs.AddSafetensors(path, console));
    if (!matches.other_keys.empty()) spares.push_back(UnusedKeys(path, matches.other_keys));
  }
  for (const auto& [key, path] : options.npy_files) GS_RETURN_IF_ERROR(inputs.AddNpy(key, path));
  if (spares.empty()) return inputs;

  // JAX drops unused arguments, so a spare tensor is harmless unless it looks like a misspelling.
  const std::string unused = absl::StrJoin(spares, "; ");
  if (const std::vector<int> missing = inputs.Missing(); !missing.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(unused, ", and there is no value for ",
                                                   DescribeArguments(signature, missing), "; ",
                                                   KeyAdvice(signature)));
  }
  console.Warn(unused);
  return inputs;
}

absl::Status Inputs::AddWeights(std::span<const std::string> paths, Console& console) {
  std::set<int> found;
  std::vector<std::string> spares;
  for (const std::string& path : paths) {
    GS_ASSIGN_OR_RETURN(const Matches matches, AddSafetensors(path, console));
    found.insert(matches.arguments.begin(), matches.arguments.end());
    if (!matches.other_keys.empty()) spares.push_back(UnusedKeys(path, matches.other_keys));
  }
  weights_.assign(found.begin(), found.end());
  if (spares.empty()) return absl::OkStatus();
  const std::string unused = absl::StrJoin(spares, "; ");
  if (weights_.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(unused, "; ", KeyAdvice(signature_)));
  }
  console.Warn(unused);
  return absl::OkStatus();
}

absl::StatusOr<Inputs::Matches> Inputs::AddSafetensors(const std::string& path, Console& console) {
  GS_ASSIGN_OR_RETURN(NamedTensors tensors, ReadSafetensors(path));
  Matches matches;
  std::set<int> found;
  std::vector<int> replaced;
  for (auto& [key, tensor] : tensors) {
    const std::optional<int> argument = signature_.Find(key);
    if (!argument) {
      matches.other_keys.push_back(absl::StrCat("'", absl::Utf8SafeCHexEscape(key), "'"));
      continue;
    }
    if (!found.insert(*argument).second) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%s: %s is there both by position and by name; remove one", path,
                          signature_.Describe(*argument)));
    }
    if (values_.contains(*argument)) replaced.push_back(*argument);
    GS_RETURN_IF_ERROR(Add(*argument, std::move(tensor), path));
  }
  if (!replaced.empty()) {
    console.Warn(absl::StrCat(path, " replaces an earlier file's ",
                              DescribeArguments(signature_, replaced)));
  }
  matches.arguments.assign(found.begin(), found.end());
  return matches;
}

absl::Status Inputs::AddNpy(const std::string& key, const std::string& path) {
  const std::optional<int> argument = signature_.Find(key);
  if (!argument) {
    return absl::InvalidArgumentError(
        absl::StrCat("--input: no argument is called '", key, "'; ", KeyAdvice(signature_)));
  }
  GS_ASSIGN_OR_RETURN(Tensor tensor, ReadNpy(path));
  return Add(*argument, std::move(tensor), path);
}

absl::Status Inputs::Add(int argument, Tensor value, const std::string& path) {
  if (const absl::Status status = signature_.Check(argument, value.spec()); !status.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": ", status.message()));
  }
  values_[argument] = std::move(value);
  return absl::OkStatus();
}

std::vector<int> Inputs::Missing() const {
  std::vector<int> missing;
  for (int i = 0; i < std::ssize(signature_.arguments); ++i) {
    if (!values_.contains(i)) missing.push_back(i);
  }
  return missing;
}

void Inputs::ReportMissing(Console& console) const {
  const std::vector<int> missing = Missing();
  if (missing.empty()) return;
  if (values_.empty())
    return console.Note("no inputs were given, so they are seeded random values");
  console.Warn(absl::StrCat("no file holds ", DescribeArguments(signature_, missing),
                            "; using seeded random values"));
}

absl::StatusOr<Tensor> Inputs::Get(int argument) const {
  if (const auto given = values_.find(argument); given != values_.end()) return given->second;
  return RandomTensor(signature_.arguments[argument].spec,
                      (static_cast<uint64_t>(seed_) << 32) + argument);
}

absl::StatusOr<std::vector<Tensor>> Inputs::Get(std::span<const int> arguments) const {
  std::vector<Tensor> values;
  for (const int argument : arguments) {
    GS_ASSIGN_OR_RETURN(values.emplace_back(), Get(argument));
  }
  return values;
}

absl::StatusOr<Tensor> Inputs::Take(int argument) {
  absl::StatusOr<Tensor> value = Get(argument);
  values_.erase(argument);
  return value;
}

}  // namespace gemmsmith
