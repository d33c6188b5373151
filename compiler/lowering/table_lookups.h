// Lets a fusion look up rows in the packed form of a table. An embedding table that is also a
// model's output layer is then held once.

#ifndef GEMMSMITH_COMPILER_LOWERING_TABLE_LOOKUPS_H_
#define GEMMSMITH_COMPILER_LOWERING_TABLE_LOOKUPS_H_

#include "ir/ops.h"
#include "proto/routine.pb.h"

namespace gemmsmith {

// Whether `packed` describes all of the operand, which is large, and of which the fusion reads only
// a few rows.
bool LooksUpRows(FusionOp fusion, unsigned operand, const proto::PackedTable& packed);

// Changes the fusion, so that the operand stands for its packed form, which becomes an argument of
// the fusion's block. That block must belong to no function.
void ReadPackedTable(FusionOp fusion, unsigned operand, const proto::PackedTable& packed);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_LOWERING_TABLE_LOOKUPS_H_
