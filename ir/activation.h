// Recognises the activations that libraries have built in, however they are spelled.

#ifndef GEMMSMITH_IR_ACTIVATION_H_
#define GEMMSMITH_IR_ACTIVATION_H_

#include "mlir/IR/Block.h"
#include "proto/problem.pb.h"

namespace gemmsmith {

// `epilogue` is the body of a gemm's region.
proto::GemmProblem::Activation RecogniseActivation(mlir::Block& epilogue);

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_ACTIVATION_H_
