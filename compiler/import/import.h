// Reads a model's text into a verified module, or refuses it with the place, cause and remedy.
//
// Each op's location is its line and column in the text, whatever debug information that holds.
// An argument whose location has a name gets the attribute `gemmsmith.name`. The module is
// otherwise the graph as written, so a clone of it is the reference for the compiled one.
//
// An error that has a place reads "file:line:col: error: ..."; any other has no such prefix.

#ifndef GEMMSMITH_COMPILER_IMPORT_IMPORT_H_
#define GEMMSMITH_COMPILER_IMPORT_IMPORT_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/MLIRContext.h"
#include "mlir/IR/OwningOpRef.h"
#include "proto/sizes.pb.h"

namespace gemmsmith {

// A single-threaded context with every dialect that a model may use.
std::unique_ptr<mlir::MLIRContext> CreateContext();

// The bytes of a model's file, or of standard input for "-".
absl::StatusOr<std::string> ReadModel(const std::string& path);

// `name` stands for the text in locations. `entry` becomes the only public function, and its tuples
// are flattened. An empty `entry` means @main, or else the only public function.
absl::StatusOr<mlir::OwningOpRef<mlir::ModuleOp>> ImportText(mlir::MLIRContext& context,
                                                             std::string text, llvm::StringRef name,
                                                             llvm::StringRef entry = "");

// Whether the entry's arguments have sizes of `?`. If so, only its signature is verified, and may
// be read, until RefineModule succeeds.
bool IsSymbolic(mlir::ModuleOp module);

// Makes a symbolic module what ImportText would give for arguments of these shapes, or else leaves
// it fit only to be destroyed.
absl::Status RefineModule(mlir::ModuleOp module, llvm::ArrayRef<std::vector<int64_t>> shapes);

// The same for ranges of sizes: it leaves one padded function for each of `entries`, which hold
// only symbols, unless the model refuses all its sizes. `shapes` has the sizes that are fixed.
// RefineModule must have succeeded on a copy.
absl::Status PadModule(mlir::ModuleOp module, llvm::ArrayRef<std::vector<int64_t>> shapes,
                       std::vector<proto::SizeRules> entries);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_IMPORT_H_
