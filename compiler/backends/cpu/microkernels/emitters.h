// Writes the functions that proto/cpu_kernel.proto describes, in MLIR's LLVM dialect. Their
// arguments are in runtime/cpu/routines/kernel_abi.h.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_EMITTERS_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_EMITTERS_H_

#include "absl/status/status.h"
#include "compiler/codegen/code.h"
#include "mlir/IR/BuiltinOps.h"
#include "proto/cpu_kernel.pb.h"

namespace gemmsmith {

void EmitTileKernel(mlir::ModuleOp module, llvm::StringRef name, const proto::TileKernelSpec& spec,
                    int vector_bytes);

void EmitIntegerRowsKernel(mlir::ModuleOp module, llvm::StringRef name,
                           const proto::IntegerRowsKernelSpec& spec, int vector_bytes);

void EmitSoftmaxKernel(mlir::ModuleOp module, llvm::StringRef name,
                       const proto::SoftmaxKernelSpec& spec, int vector_bytes);

void EmitPanelKernel(mlir::ModuleOp module, llvm::StringRef name,
                     const proto::PanelKernelSpec& spec, int vector_bytes);

void EmitWinogradKernel(mlir::ModuleOp module, llvm::StringRef name,
                        const proto::WinogradKernelSpec& spec, int vector_bytes);

// Fails if the epilogue does not parse.
absl::Status EmitDirectKernel(mlir::ModuleOp module, llvm::StringRef name,
                              const proto::DirectKernelSpec& spec, int vector_bytes);

void EmitPeakKernel(mlir::ModuleOp module, llvm::StringRef name, const proto::PeakKernelSpec& spec,
                    int vector_bytes);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_EMITTERS_H_
