// Writes the code for expressions. It knows nothing of threads or of the order of loops: a driver
// makes the loops or the grid, binds their variables, and asks for values and stores.
//
//   Emitter emitter(code, buffers);
//   code.For(0, variable->extent, 8, [&](Val i) {
//     Emitter::Scope scope(emitter);
//     emitter.Bind(variable, i, /*lanes=*/8);
//     emitter.EmitStores(nest.stores, nest.guard);
//   });
//
// Values have their ComputeType (storage.h). A value is a vector exactly when it depends on the
// variable that has several lanes; at most one has at a time.

#ifndef GEMMSMITH_COMPILER_CODEGEN_EMITTER_H_
#define GEMMSMITH_COMPILER_CODEGEN_EMITTER_H_

#include <vector>

#include "compiler/codegen/code.h"
#include "compiler/codegen/expression.h"
#include "compiler/codegen/plan.h"
#include "llvm/ADT/DenseMap.h"

namespace gemmsmith {

// One variable for each value of a reduction.
class Cells {
 public:
  Cells(llvm::ArrayRef<Val> initial, int lanes);
  Vals Get() const;
  void Set(llvm::ArrayRef<Val> values) const;

 private:
  std::vector<Cell> cells_;
};

class Emitter {
 public:
  // Values and bindings are remembered until the innermost Scope ends. Open one inside each loop
  // body or branch.
  class Scope {
   public:
    explicit Scope(Emitter& emitter);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    Emitter& emitter_;
  };

  // `buffers` are pointers. A `buffer_alignment` above 0 promises that many bytes for each of them,
  // and that a variable with lanes starts at a multiple of their number; loads and stores of
  // vectors then state the alignment that follows.
  Emitter(Code& code, llvm::ArrayRef<Val> buffers, int buffer_alignment = 0);

  Code& code() { return code_; }
  Val buffer(int number) const { return buffers_[number]; }

  // Lane l has the value `first` + l, which must be in range. `first` is an i64 scalar or literal.
  void Bind(const Node* variable, Val first, int lanes = 1);

  // Runs `body` in serial loops over the variables, each with its own Scope.
  void ForEachPoint(llvm::ArrayRef<const Node*> variables, llvm::function_ref<void()> body);

  // Gives a node a value from elsewhere: a reduction's result, or a load staged through a tile.
  void Provide(const Node* node, Val value);

  Val Emit(const Node* node);
  Vals Emit(llvm::ArrayRef<const Node*> nodes);

  // Emits now what `roots` will certainly need and the bound variables settle, to keep it out of
  // the loops that follow. Those loops may bind the variables in `inner` afresh.
  void Hoist(llvm::ArrayRef<const Node*> roots, VariableSet inner = 0);

  // Computes all the values, and then stores them. `guard` must be the same in all lanes.
  void EmitStores(llvm::ArrayRef<Store> stores, const Node* guard = nullptr);

  // For one row of a nest with a `running` reduction.
  void EmitScan(const Nest& nest);

  // Applies the reduction's combining function to scalars or vectors.
  Vals Combine(const Reduction& reduction, llvm::ArrayRef<Val> left, llvm::ArrayRef<Val> right);

  // The number of lanes of a value that depends on these variables.
  int LanesOf(VariableSet variables) const;

 private:
  struct Frame {
    llvm::DenseMap<const Node*, Val> values;
    llvm::DenseMap<const Node*, Val> first_lanes;  // Of the variables bound here.
    VariableSet bound = 0;
    const Node* vector_variable = nullptr;
    int lanes = 1;
  };

  const Val* Find(const Node* node) const;
  Val FirstLane(const Node* variable) const;
  Val Compute(const Node* node);
  Val EmitIndex(const Index& index, bool first_lane_only);
  std::optional<int64_t> LaneStride(const Index& index) const;
  int Alignment(const Index& index, mlir::Type stored) const;
  Val EmitLoad(const Node* node);
  void EmitStore(const Store& store, Val value);
  Val EmitChoice(const Node* node);
  void EmitSerialReduction(const Reduction& reduction);

  Code& code_;
  Vals buffers_;
  int buffer_alignment_;
  std::vector<Frame> frames_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_EMITTER_H_
