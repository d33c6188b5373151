// The signature of the kernels that a CPU device launches.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_TASK_FUNCTION_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_TASK_FUNCTION_H_

#include <cstdint>

#include "compiler/codegen/code.h"

namespace gemmsmith {

// void symbol(void* const* buffers, int64_t begin, int64_t end), which runs a range of tasks.
class TaskFunction : public Code {
 public:
  TaskFunction(mlir::ModuleOp module, llvm::StringRef symbol, int64_t buffer_count)
      : Code(module, symbol,
             {PointerType(module.getContext()), mlir::IntegerType::get(module.getContext(), 64),
              mlir::IntegerType::get(module.getContext(), 64)}) {
    for (int64_t i = 0; i < buffer_count; ++i) buffers_.push_back(Load(pointer(), Slot(i)));
  }

  const Vals& buffers() const { return buffers_; }
  Val begin() { return argument(1); }
  Val end() { return argument(2); }

  // Where the address of a buffer is, for one that is loaded only if it is needed.
  Val Slot(int64_t buffer) { return Address(argument(0), pointer(), buffer); }

 private:
  mlir::Type pointer() { return argument(0).element(); }

  Vals buffers_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_TASK_FUNCTION_H_
