// Figures that describe a module after the pipeline. A loop body counts once.

#ifndef GEMMSMITH_COMPILER_PIPELINE_STATISTICS_H_
#define GEMMSMITH_COMPILER_PIPELINE_STATISTICS_H_

#include <cstdint>
#include <vector>

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace gemmsmith {

struct GraphStatistics {
  int64_t gemms = 0;
  int64_t eighs = 0;
  int64_t fusions = 0;
  int64_t attention_sites = 0;
  int64_t attention_rewritten = 0;
  int64_t flops_per_call = 0;
  int64_t bytes_copied_per_call = 0;
};

GraphStatistics CollectStatistics(mlir::func::FuncOp function);

// The positions of the results that may depend on an eigenvector, whose sign is arbitrary.
std::vector<int> ResultsFromEigenvectors(mlir::func::FuncOp function);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_PIPELINE_STATISTICS_H_
