// Quantises a weight, with ops that run in the weight stage. It needs no calibration.

#ifndef GEMMSMITH_PASSES_ENCODINGS_QUANTIZE_H_
#define GEMMSMITH_PASSES_ENCODINGS_QUANTIZE_H_

#include <string>

#include "passes/encodings/encoded.h"

namespace gemmsmith {

// `matrix` has a row for each output. With 8 bits each row gets a scale, and with 4 bits each group
// of 32. Either suits quantised activations. A row or a group that is not finite becomes NaN.
Encoded Quantize(GraphBuilder& builder, mlir::Value matrix, int bits);

// Whether an entry of --quantize-except names the argument.
bool Exempts(const std::string& pattern, const std::string& name, int64_t position);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_ENCODINGS_QUANTIZE_H_
