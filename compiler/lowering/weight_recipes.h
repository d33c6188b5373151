// Describes each thunk of the weight stage by what it computes, and not by where it stands. That
// lets the runtime's weight store find equal work in other entries and other programs.

#ifndef GEMMSMITH_COMPILER_LOWERING_WEIGHT_RECIPES_H_
#define GEMMSMITH_COMPILER_LOWERING_WEIGHT_RECIPES_H_

#include "compiler/lowering/buffer_assigner.h"
#include "proto/executable.pb.h"

namespace gemmsmith {

// `buffers` have been assigned, but the slices of `entry` still hold their ids as indices.
void AddWeightRecipes(const proto::Executable& program, BufferAssigner& buffers,
                      proto::Entry& entry);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_LOWERING_WEIGHT_RECIPES_H_
