// What the user chose to quantise.

#ifndef GEMMSMITH_PASSES_QUANTIZE_OPTIONS_H_
#define GEMMSMITH_PASSES_QUANTIZE_OPTIONS_H_

#include <string>
#include <vector>

namespace gemmsmith {

struct QuantizeOptions {
  int bits = 0;  // --quantize: 8 or 4, or 0 for nothing.
  // --quantize-except. Each is an argument's name or "argN", a pattern with *, or a name's first
  // parts.
  std::vector<std::string> exempt;

  // If set, each layer is computed both ways, and the function gets a last argument with an i1 for
  // each, which chooses the quantised way. This receives the layers' names.
  std::vector<std::string>* switched_layers = nullptr;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_QUANTIZE_OPTIONS_H_
