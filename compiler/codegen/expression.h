// "The value at this index": a graph of scalar expressions over loop variables.
//
// Views leave no nodes, only arithmetic in the indices of loads. Indices are symbolic, so a driver
// can see which loads are contiguous along a variable, and which values do not depend on it.

#ifndef GEMMSMITH_COMPILER_CODEGEN_EXPRESSION_H_
#define GEMMSMITH_COMPILER_CODEGEN_EXPRESSION_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace gemmsmith {

struct Node;
using Nodes = llvm::SmallVector<const Node*, 4>;

// One bit for each variable of a graph.
using VariableSet = uint64_t;
VariableSet VariablesOf(llvm::ArrayRef<const Node*> nodes);

// constant + the sum of coefficient * atom, where an atom is a kVariable, kQuotient or kClamp.
struct Index {
  struct Term {
    const Node* atom;
    int64_t coefficient;
  };

  Index(int64_t constant = 0) : constant(constant) {}  // NOLINT(google-explicit-constructor)
  static Index Of(const Node* atom);

  VariableSet variables() const;
  int64_t Lowest() const;
  int64_t Highest() const;

  // How much the index grows with each step of `variable`. Empty if that varies.
  std::optional<int64_t> StrideAlong(const Node* variable) const;

  // Appends numbers that identify the index within its graph.
  void AppendKey(std::vector<int64_t>& key) const;

  int64_t constant;
  llvm::SmallVector<Term, 4> terms;  // In the order of the atoms' ids.
};

Index operator+(const Index& a, const Index& b);
Index operator-(const Index& a, const Index& b);
Index operator*(const Index& a, int64_t factor);

// Folds `inputs` over all values of `variables`, starting from `initial`.
struct Reduction {
  Nodes variables;  // Outermost first. Other reductions and loops may use the same ones.
  Nodes inputs;
  Nodes initial;

  // `combined` is a function of the kArgument nodes `left` and `right`.
  Nodes left;
  Nodes right;
  Nodes combined;

  // Present if the elements may be combined in any order: a value for each input that changes
  // nothing. Without them, the order must be kept, though the grouping is free.
  Nodes identities;

  Nodes results;
};

struct Node {
  enum class Kind : uint8_t {
    kVariable,     // Runs over [0, extent).
    kQuotient,     // `index` / `number`, in [0, extent). The index is never negative.
    kClamp,        // The integer operands[0], clamped to [0, extent).
    kIndex,        // `index`, converted to `type`.
    kConstant,     // `constant`.
    kLoad,         // Element `index` of buffer `number`.
    kElementwise,  // `op` applied to `operands`.
    kChoose,       // operands[0] if `index` < 0, else operands[1]. Only that one may be evaluated.
    kInRange,   // Whether the integer operands[0] is in [0, extent), and operands[1] holds if any.
    kArgument,  // An argument of a reduction's combining function.
    kReduced,   // Result `number` of `reduction`.
  };

  Kind kind;
  mlir::Type type;  // The StableHLO element type; i64 for atoms.
  Nodes operands;
  Index index;
  int64_t number = 0;
  int64_t extent = 0;
  mlir::Operation* op = nullptr;
  mlir::TypedAttr constant;
  const Reduction* reduction = nullptr;

  int id = 0;                 // Greater than those of the nodes that it is made from.
  VariableSet variables = 0;  // Those that the value depends on.

  bool DependsOn(const Node* variable) const { return (variables & variable->variables) != 0; }

  // The operands, the atoms of the index, and a reduction's inputs and initial values.
  Nodes Inputs() const;
  // The same, without the branches of a kChoose.
  Nodes CertainInputs() const;
};

// Visits each node behind `roots` once, before its inputs. Those are skipped if `visit` says false.
void Walk(llvm::ArrayRef<const Node*> roots, llvm::function_ref<bool(const Node*)> visit);
// The same, along CertainInputs().
void WalkCertain(llvm::ArrayRef<const Node*> roots, llvm::function_ref<bool(const Node*)> visit);

// Owns nodes. Equal expressions are one node.
class Graph {
 public:
  static constexpr int kMaxVariables = 64;

  explicit Graph(mlir::MLIRContext* context);

  int node_count() const { return static_cast<int>(nodes_.size()); }
  // The graph must not be used if this has passed kMaxVariables.
  int variable_count() const { return variable_count_; }

  const Node* NewVariable(int64_t extent);
  const Node* NewArgument(mlir::Type type);

  // Rounds down. Adds no atom if the ranges of the variables settle the quotient.
  Index Divide(const Index& index, int64_t divisor);
  Index Clamp(const Node* value, int64_t highest);

  // Fills in `id`, and adds to `variables` those of the operands and the index.
  const Node* Add(Node node);
  // Fills in `results`.
  const Reduction* Add(Reduction reduction);

 private:
  mlir::Type index_type_;
  int variable_count_ = 0;
  std::deque<Node> nodes_;
  std::deque<Reduction> reductions_;
  std::map<std::vector<int64_t>, const Node*> known_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_EXPRESSION_H_
