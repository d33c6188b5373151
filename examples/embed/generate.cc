// Generates greedily, with only the runtime library, from what `gemmsmith export --generate` wrote.
// It takes and prints the numbers of tokens: generate FOLDER MAX_NEW_TOKENS TOKEN...

#include <gemmsmith/gemmsmith.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <iterator>

namespace {

using gemmsmith::Executable;
using gemmsmith::Model;
using gemmsmith::Result;
using gemmsmith::Status;
using gemmsmith::Tensor;
using Tokens = std::vector<int64_t>;

Tensor Row(const Tokens& tokens) { return {tokens.data(), {1, std::ssize(tokens)}}; }

// Runs the encoder, and binds its states to the decoder, which projects them once.
Result<Model> BindSource(const std::string& folder, const Tokens& source, const Model& decoder) {
  const auto executable = Executable::LoadFile(folder + "/encoder.gsx");
  if (!executable) return executable.error();
  const auto encoder = executable->BindWeightFiles({folder + "/encoder.safetensors"});
  if (!encoder) return encoder.error();
  const int64_t width = executable->signature().results()[0]->shape[2];
  std::vector<float> memory(source.size() * width);
  const Tensor states(memory.data(), {1, std::ssize(source), width});
  if (Status status = encoder->Run({Row(source)}, {states}); !status) return status;
  return decoder.BindContext({states});
}

Status Generate(const std::string& folder, int most_new, Tokens tokens) {
  std::ifstream special(folder + "/special_tokens.txt");
  int64_t start = -1;  // Only a model with an encoder has one.
  special >> start;
  const Tokens ends(std::istream_iterator<int64_t>(special), {});

  const auto executable = Executable::LoadFile(folder + "/decode.gsx");
  if (!executable) return executable.error();
  auto decode = executable->BindWeightFiles({folder + "/decoder.safetensors"});
  if (decode && start >= 0) decode = BindSource(folder, std::exchange(tokens, {start}), *decode);
  if (!decode) return decode.error();
  auto step = decode;
  if (tokens.size() > 1) {  // The two executables share one copy of the packed weights.
    const auto prefill = Executable::LoadFile(folder + "/prefill.gsx");
    step = prefill ? prefill->BindWeightFiles({folder + "/decoder.safetensors"}) : prefill.error();
    if (!step) return step.error();
  }

  // The results are the logits, their normaliser and the cache. The cache is an argument too, and
  // so is updated in place.
  std::vector<Tensor> results;
  for (size_t i = 0; i < executable->signature().results().size(); ++i) {
    const auto result = executable->AllocateResult(i);
    if (!result) return result.error();
    results.push_back(*result);
  }
  const auto* logits = static_cast<const float*>(results[0].data);
  for (Tokens mask; most_new-- > 0; step = decode) {
    mask.resize(mask.size() + tokens.size(), 1);  // Its length is that of the sequence so far.
    std::vector<Tensor> arguments = {Row(tokens), Row(mask)};
    arguments.insert(arguments.end(), results.begin() + 2, results.end());
    if (Status status = step->Run(arguments, results); !status) return status;
    tokens = {std::max_element(logits, logits + results[0].shape[1]) - logits};
    std::printf("%s\n", std::to_string(tokens[0]).c_str());
    if (std::ranges::count(ends, tokens[0]) > 0) break;
  }
  return {};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) {
    std::fprintf(stderr, "usage: generate FOLDER MAX_NEW_TOKENS TOKEN...\n");
    return 2;
  }
  Tokens tokens;
  for (int i = 3; i < argc; ++i) tokens.push_back(std::strtoll(argv[i], nullptr, 10));
  const auto most_new = static_cast<int>(std::strtol(argv[2], nullptr, 10));
  const Status status = Generate(argv[1], most_new, std::move(tokens));
  if (!status) std::fprintf(stderr, "%s\n", status.message());
  return status ? 0 : 1;
}
