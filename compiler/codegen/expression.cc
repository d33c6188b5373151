#include "compiler/codegen/expression.h"

#include <numeric>
#include <utility>

#include "ir/types.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/Support/MathExtras.h"

namespace gemmsmith {
namespace {

using Kind = Node::Kind;

// index = divisor * whole + rest, where `rest` is never negative and has no multiple of the divisor
// as a coefficient.
struct Parts {
  Index whole;
  Index rest;
};

Parts Separate(const Index& index, int64_t divisor) {
  Parts parts = {.whole = 0, .rest = index.constant};
  for (const Index::Term& term : index.terms) {
    if (term.coefficient % divisor == 0) {
      parts.whole.terms.push_back({term.atom, term.coefficient / divisor});
    } else {
      parts.rest.terms.push_back(term);
    }
  }
  parts.whole.constant = llvm::divideFloorSigned(parts.rest.Lowest(), divisor);
  parts.rest.constant -= parts.whole.constant * divisor;
  return parts;
}

int64_t KeyOf(const void* pointer) { return reinterpret_cast<intptr_t>(pointer); }

}  // namespace

VariableSet VariablesOf(llvm::ArrayRef<const Node*> nodes) {
  VariableSet variables = 0;
  for (const Node* node : nodes) variables |= node->variables;
  return variables;
}

Index Index::Of(const Node* atom) {
  Index index;
  index.terms.push_back({atom, 1});
  return index;
}

VariableSet Index::variables() const {
  VariableSet variables = 0;
  for (const Term& term : terms) variables |= term.atom->variables;
  return variables;
}

int64_t Index::Lowest() const {
  int64_t sum = constant;
  for (const Term& term : terms) {
    if (term.coefficient < 0) sum += term.coefficient * (term.atom->extent - 1);
  }
  return sum;
}

int64_t Index::Highest() const {
  int64_t sum = constant;
  for (const Term& term : terms) {
    if (term.coefficient > 0) sum += term.coefficient * (term.atom->extent - 1);
  }
  return sum;
}

std::optional<int64_t> Index::StrideAlong(const Node* variable) const {
  int64_t stride = 0;
  for (const Term& term : terms) {
    if (term.atom == variable) {
      stride = term.coefficient;
    } else if (term.atom->DependsOn(variable)) {
      return std::nullopt;
    }
  }
  return stride;
}

void Index::AppendKey(std::vector<int64_t>& key) const {
  key.insert(key.end(), {constant, std::ssize(terms)});
  for (const Term& term : terms) key.insert(key.end(), {term.atom->id, term.coefficient});
}

Index operator+(const Index& a, const Index& b) {
  Index sum = a;
  sum.constant += b.constant;
  for (const Index::Term& term : b.terms) {
    Index::Term* place = sum.terms.begin();
    while (place != sum.terms.end() && place->atom->id < term.atom->id) ++place;
    if (place == sum.terms.end() || place->atom != term.atom) {
      sum.terms.insert(place, term);
    } else if ((place->coefficient += term.coefficient) == 0) {
      sum.terms.erase(place);
    }
  }
  return sum;
}

Index operator-(const Index& a, const Index& b) { return a + b * -1; }

Index operator*(const Index& a, int64_t factor) {
  if (factor == 0) return 0;
  Index product = a;
  product.constant *= factor;
  for (Index::Term& term : product.terms) term.coefficient *= factor;
  return product;
}

Nodes Node::Inputs() const {
  Nodes inputs = operands;
  for (const Index::Term& term : index.terms) inputs.push_back(term.atom);
  if (reduction != nullptr) {
    llvm::append_range(inputs, reduction->inputs);
    llvm::append_range(inputs, reduction->initial);
  }
  return inputs;
}

Nodes Node::CertainInputs() const {
  if (kind != Kind::kChoose) return Inputs();
  Nodes atoms;
  for (const Index::Term& term : index.terms) atoms.push_back(term.atom);
  return atoms;
}

namespace {

void WalkAlong(Nodes (Node::*inputs)() const, llvm::ArrayRef<const Node*> roots,
               llvm::function_ref<bool(const Node*)> visit) {
  llvm::DenseSet<const Node*> seen;
  llvm::SmallVector<const Node*, 32> pending(roots.rbegin(), roots.rend());
  while (!pending.empty()) {
    const Node* node = pending.pop_back_val();
    if (!seen.insert(node).second || !visit(node)) continue;
    const Nodes next = (node->*inputs)();
    pending.append(next.rbegin(), next.rend());
  }
}

}  // namespace

void Walk(llvm::ArrayRef<const Node*> roots, llvm::function_ref<bool(const Node*)> visit) {
  WalkAlong(&Node::Inputs, roots, visit);
}

void WalkCertain(llvm::ArrayRef<const Node*> roots, llvm::function_ref<bool(const Node*)> visit) {
  WalkAlong(&Node::CertainInputs, roots, visit);
}

Graph::Graph(mlir::MLIRContext* context) : index_type_(mlir::IntegerType::get(context, 64)) {}

const Node* Graph::NewVariable(int64_t extent) {
  const int number = variable_count_++;
  return Add({.kind = Kind::kVariable,
              .type = index_type_,
              .number = number,
              .extent = extent,
              .variables = VariableSet{1} << (number % kMaxVariables)});
}

const Node* Graph::NewArgument(mlir::Type type) {
  return Add({.kind = Kind::kArgument, .type = type, .number = node_count()});
}

Index Graph::Divide(const Index& index, int64_t divisor) {
  const auto [whole, rest] = Separate(index, divisor);
  if (rest.Highest() < divisor) return whole;
  // (g * a + b) / (g * d) = a / d, if b is in [0, g).
  for (const Index::Term& term : rest.terms) {
    const int64_t factor = std::gcd(term.coefficient, divisor);
    if (factor == 1) continue;
    const Parts parts = Separate(rest, factor);
    if (parts.rest.Highest() < factor) return whole + Divide(parts.whole, divisor / factor);
  }
  if (rest.terms.size() == 1 && rest.terms[0].coefficient == 1) {
    const Node* atom = rest.terms[0].atom;
    if (atom->kind == Kind::kQuotient) {
      return whole + Divide(atom->index + rest.constant * atom->number, atom->number * divisor);
    }
  }
  return whole + Index::Of(Add({.kind = Kind::kQuotient,
                                .type = index_type_,
                                .index = rest,
                                .number = divisor,
                                .extent = rest.Highest() / divisor + 1}));
}

Index Graph::Clamp(const Node* value, int64_t highest) {
  if (highest == 0) return 0;
  if (value->kind == Kind::kConstant) {
    const llvm::APInt number = mlir::cast<mlir::IntegerAttr>(value->constant).getValue();
    const bool is_signed = IsSigned(value->type);
    return is_signed && number.isNegative() ? 0
                                            : static_cast<int64_t>(number.getLimitedValue(highest));
  }
  return Index::Of(
      Add({.kind = Kind::kClamp, .type = index_type_, .operands = {value}, .extent = highest + 1}));
}

const Node* Graph::Add(Node node) {
  std::vector<int64_t> key = {static_cast<int64_t>(node.kind),
                              KeyOf(node.type.getAsOpaquePointer()),
                              node.number,
                              node.extent,
                              KeyOf(node.op),
                              KeyOf(node.constant.getAsOpaquePointer()),
                              KeyOf(node.reduction)};
  node.index.AppendKey(key);
  for (const Node* operand : node.operands) key.push_back(operand->id);
  const Node*& known = known_[std::move(key)];
  if (known == nullptr) {
    node.id = node_count();
    node.variables |= VariablesOf(node.operands) | node.index.variables();
    known = &nodes_.emplace_back(std::move(node));
  }
  return known;
}

const Reduction* Graph::Add(Reduction reduction) {
  Reduction& added = reductions_.emplace_back(std::move(reduction));
  const VariableSet free =
      (VariablesOf(added.inputs) & ~VariablesOf(added.variables)) | VariablesOf(added.initial);
  for (auto [number, initial] : llvm::enumerate(added.initial)) {
    added.results.push_back(Add({.kind = Kind::kReduced,
                                 .type = initial->type,
                                 .number = static_cast<int64_t>(number),
                                 .reduction = &added,
                                 .variables = free}));
  }
  return &added;
}

}  // namespace gemmsmith
