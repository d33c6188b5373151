#include "compiler/codegen/emitter.h"

#include <functional>
#include <limits>
#include <numeric>
#include <set>

#include "compiler/codegen/elementwise.h"
#include "compiler/codegen/storage.h"
#include "ir/stablehlo/elementwise.h"
#include "ir/types.h"

namespace gemmsmith {
namespace {

using Kind = Node::Kind;

// A serial sum starts afresh after this many terms, so that its error grows with their root.
constexpr int64_t kSerialBlock = 1024;

bool FitsInt32(const Index& index) {
  return index.Lowest() >= std::numeric_limits<int32_t>::min() &&
         index.Highest() <= std::numeric_limits<int32_t>::max();
}

// Whether the node selects by one condition for the whole kernel, and so may leave a tensor unread.
bool SelectsWholeLoad(const Node* node) {
  const auto is_load = [](const Node* side) {
    return side->kind == Kind::kLoad && side->variables != 0;
  };
  return ElementwiseKind(node->op) == Elementwise::kSelect && node->operands[0]->variables == 0 &&
         (is_load(node->operands[1]) || is_load(node->operands[2]));
}

Val Reversed(Val vector) {
  llvm::SmallVector<int> positions(vector.lanes());
  std::iota(positions.rbegin(), positions.rend(), 0);
  return Shuffle(vector, vector, positions);
}

}  // namespace

Cells::Cells(llvm::ArrayRef<Val> initial, int lanes) {
  for (const Val& value : initial) cells_.emplace_back(Widen(value, lanes));
}

Vals Cells::Get() const {
  Vals values;
  for (const Cell& cell : cells_) values.push_back(cell.Get());
  return values;
}

void Cells::Set(llvm::ArrayRef<Val> values) const {
  for (auto [cell, value] : llvm::zip(cells_, values)) cell.Set(value);
}

Emitter::Scope::Scope(Emitter& emitter) : emitter_(emitter) {
  Frame frame;
  frame.vector_variable = emitter.frames_.back().vector_variable;
  frame.lanes = emitter.frames_.back().lanes;
  emitter.frames_.push_back(std::move(frame));
}

Emitter::Scope::~Scope() { emitter_.frames_.pop_back(); }

Emitter::Emitter(Code& code, llvm::ArrayRef<Val> buffers, int buffer_alignment)
    : code_(code), buffers_(buffers), buffer_alignment_(buffer_alignment), frames_(1) {}

void Emitter::Bind(const Node* variable, Val first, int lanes) {
  Frame& frame = frames_.back();
  llvm::SmallVector<const Node*> stale;
  for (const auto& entry : frame.values) {
    if (entry.first->DependsOn(variable)) stale.push_back(entry.first);
  }
  for (const Node* node : stale) frame.values.erase(node);
  frame.bound |= variable->variables;
  frame.first_lanes[variable] = code_.I64(first);
  if (lanes > 1 || frame.vector_variable == variable) {
    frame.vector_variable = lanes > 1 ? variable : nullptr;
    frame.lanes = lanes;
  }
}

void Emitter::Provide(const Node* node, Val value) { frames_.back().values[node] = value; }

int Emitter::LanesOf(VariableSet variables) const {
  const Frame& frame = frames_.back();
  return frame.vector_variable && (frame.vector_variable->variables & variables) ? frame.lanes : 1;
}

const Val* Emitter::Find(const Node* node) const {
  for (const Frame& frame : llvm::reverse(frames_)) {
    if (auto known = frame.values.find(node); known != frame.values.end()) return &known->second;
    if ((frame.bound & node->variables) != 0) break;
  }
  return nullptr;
}

Val Emitter::FirstLane(const Node* variable) const {
  for (const Frame& frame : llvm::reverse(frames_)) {
    if (frame.first_lanes.contains(variable)) return frame.first_lanes.lookup(variable);
  }
  return code_.I64(0);
}

Val Emitter::Emit(const Node* node) {
  if (const Val* known = Find(node)) return *known;
  const Val value = Widen(Compute(node), LanesOf(node->variables));
  Provide(node, value);
  return value;
}

Vals Emitter::Emit(llvm::ArrayRef<const Node*> nodes) {
  Vals values;
  for (const Node* node : nodes) values.push_back(Emit(node));
  return values;
}

void Emitter::Hoist(llvm::ArrayRef<const Node*> roots, VariableSet inner) {
  VariableSet bound = 0;
  for (const Frame& frame : frames_) bound |= frame.bound;
  std::set<std::pair<const Reduction*, VariableSet>> entered;
  std::function<void(llvm::ArrayRef<const Node*>, VariableSet)> hoist;
  hoist = [&](llvm::ArrayRef<const Node*> nodes, VariableSet settled) {
    WalkCertain(nodes, [&](const Node* node) {
      if (node->kind == Kind::kVariable || node->kind == Kind::kArgument) return false;
      if ((node->variables & ~settled) == 0) {
        Emit(node);
        return false;
      }
      if (node->reduction == nullptr) return true;
      const VariableSet inside = settled & ~VariablesOf(node->reduction->variables);
      if (entered.emplace(node->reduction, inside).second) hoist(node->Inputs(), inside);
      return false;
    });
  };
  hoist(roots, bound & ~inner);
}

Val Emitter::Compute(const Node* node) {
  const auto integer = [&] {
    const Node* operand = node->operands[0];
    return Cast(Emit(operand), code_.Int(64), IsSigned(operand->type));
  };
  switch (node->kind) {
    case Kind::kVariable: {
      const int lanes = LanesOf(node->variables);
      return lanes == 1 ? FirstLane(node)
                        : FirstLane(node) + code_.LaneNumbers(code_.Int(64), lanes);
    }
    case Kind::kQuotient: {
      const Val index = EmitIndex(node->index, /*first_lane_only=*/false);
      if (!FitsInt32(node->index)) return DivideUnsigned(index, node->number);
      return Cast(DivideUnsigned(Cast(index, code_.Int(32)), node->number), code_.Int(64),
                  /*is_signed=*/false);
    }
    case Kind::kClamp: {
      const Val start = IsSigned(node->operands[0]->type) ? Max(integer(), 0) : integer();
      return Select(LessUnsigned(start, node->extent), start, node->extent - 1);
    }
    case Kind::kIndex: {
      const Val index = EmitIndex(node->index, /*first_lane_only=*/false);
      const mlir::Type type = code_.Int(FitsInt32(node->index) ? 32 : 64);
      return Convert(Cast(index, type), type, node->type);
    }
    case Kind::kConstant:
      return EmitConstant(code_, node->constant);
    case Kind::kLoad:
      return EmitLoad(node);
    case Kind::kElementwise:
      return SelectsWholeLoad(node) ? EmitChoice(node)
                                    : EmitElementwise(*node, Emit(node->operands));
    case Kind::kChoose:
      return EmitChoice(node);
    case Kind::kInRange: {
      const Val inside = LessUnsigned(integer(), node->extent);
      return node->operands.size() == 1 ? inside : inside & Emit(node->operands[1]);
    }
    case Kind::kReduced:
      EmitSerialReduction(*node->reduction);
      return *Find(node);
    case Kind::kArgument:  // Always provided.
      break;
  }
  return code_.Constant(ComputeType(node->type), 0);
}

Val Emitter::EmitIndex(const Index& index, bool first_lane_only) {
  Val sum = code_.I64(index.constant);
  // Atoms that vary least have the lowest ids, so LLVM can keep their part out of inner loops.
  for (const auto& [atom, coefficient] : index.terms) {
    const Val value =
        first_lane_only && atom->kind == Kind::kVariable ? FirstLane(atom) : Emit(atom);
    sum = sum + (coefficient == 1 ? value : value * coefficient);
  }
  return sum;
}

std::optional<int64_t> Emitter::LaneStride(const Index& index) const {
  const Node* variable = frames_.back().vector_variable;
  return variable == nullptr ? 0 : index.StrideAlong(variable);
}

int Emitter::Alignment(const Index& index, mlir::Type stored) const {
  if (buffer_alignment_ == 0) return 0;
  const Frame& frame = frames_.back();
  int64_t elements = std::gcd<int64_t>(index.constant, frame.lanes);
  for (const auto& [atom, coefficient] : index.terms) {
    if (atom != frame.vector_variable) elements = std::gcd(elements, coefficient);
  }
  return static_cast<int>(
      std::gcd<int64_t>(elements * stored.getIntOrFloatBitWidth() / 8, buffer_alignment_));
}

Val Emitter::EmitLoad(const Node* node) {
  const mlir::Type stored = StorageType(node->type);
  const std::optional<int64_t> stride = LaneStride(node->index);
  const int lanes = frames_.back().lanes;
  const Val address =
      code_.Address(buffers_[node->number], stored, EmitIndex(node->index, stride.has_value()));
  Val value;
  if (!stride || stride == 0) {
    value = code_.Load(stored, address);
  } else if (stride == 1) {
    value = code_.Load(stored, address, lanes, Alignment(node->index, stored));
  } else if (stride == -1) {
    value = Reversed(code_.Load(stored, code_.Address(address, stored, 1 - lanes), lanes));
  } else {
    value = Widen(code_.Load(stored, address), lanes);
    for (int lane = 1; lane < lanes; ++lane) {
      value =
          WithLane(value, lane, code_.Load(stored, code_.Address(address, stored, lane * *stride)));
    }
  }
  return FromStorage(value, node->type);
}

void Emitter::EmitStore(const Store& store, Val value) {
  const mlir::Type stored = value.element();
  const std::optional<int64_t> stride = LaneStride(store.index);
  const int lanes = frames_.back().lanes;
  const Val address =
      code_.Address(buffers_[store.buffer], stored, EmitIndex(store.index, stride.has_value()));
  if (stride == 0) return code_.Store(Lane(value, lanes - 1), address);
  if (!stride) return code_.Store(Widen(value, lanes), address);
  if (stride == 1) return code_.Store(Widen(value, lanes), address, Alignment(store.index, stored));
  for (int lane = 0; lane < lanes; ++lane) {
    code_.Store(Lane(value, lane), code_.Address(address, stored, lane * *stride));
  }
}

void Emitter::EmitStores(llvm::ArrayRef<Store> stores, const Node* guard) {
  if (guard != nullptr) {
    return code_.If(Emit(guard), [&] {
      const Scope scope(*this);
      EmitStores(stores);
    });
  }
  Vals values;
  for (const Store& store : stores) {
    const Node* node = store.value;
    const Val value = Emit(node);
    // A copied bf16 needs no rounding, which LLVM cannot see because of NaNs.
    const bool is_copy = node->kind == Kind::kLoad && node->type.isBF16();
    values.push_back(is_copy ? Cast(Bitcast(value, code_.Int(32)) >> 16, code_.Int(16))
                             : ToStorage(value, node->type));
  }
  for (auto [store, value] : llvm::zip(stores, values)) EmitStore(store, value);
}

Val Emitter::EmitChoice(const Node* node) {
  const Cell chosen(Widen(code_.Constant(ComputeType(node->type), 0), LanesOf(node->variables)));
  const auto take = [&](const Node* branch) {
    const Scope scope(*this);
    chosen.Set(Emit(branch));
  };
  const llvm::ArrayRef<const Node*> sides = llvm::ArrayRef(node->operands).take_back(2);
  const bool is_select = node->kind == Kind::kElementwise;
  // Whatever else a select needs comes first, since later nodes would otherwise repeat its code.
  for (const Node* side : sides) {
    if (is_select && side->kind != Kind::kLoad) Emit(side);
  }
  code_.If(
      is_select ? Emit(node->operands[0]) : EmitIndex(node->index, /*first_lane_only=*/true) < 0,
      [&] { take(sides[0]); }, [&] { take(sides[1]); });
  return chosen.Get();
}

Vals Emitter::Combine(const Reduction& reduction, llvm::ArrayRef<Val> left,
                      llvm::ArrayRef<Val> right) {
  const Scope scope(*this);
  int lanes = 1;
  for (size_t i = 0; i < left.size(); ++i) {
    Provide(reduction.left[i], left[i]);
    Provide(reduction.right[i], right[i]);
    lanes = std::max({lanes, left[i].lanes(), right[i].lanes()});
  }
  Vals combined = Emit(reduction.combined);
  for (Val& value : combined) value = Widen(value, lanes);
  return combined;
}

void Emitter::EmitSerialReduction(const Reduction& reduction) {
  const int lanes = LanesOf(reduction.results[0]->variables);
  const Cells total(Emit(reduction.initial), lanes);
  const Node* innermost = reduction.variables.back();
  const auto fold = [&](const Cells& cells, Val begin, Val end) {
    code_.For(begin, end, 1, [&](Val i) {
      const Scope scope(*this);
      Bind(innermost, i);
      cells.Set(Combine(reduction, cells.Get(), Emit(reduction.inputs)));
    });
  };
  const bool in_blocks =
      !reduction.identities.empty() && PointCount(reduction.variables) > kSerialBlock;
  ForEachPoint(llvm::ArrayRef(reduction.variables).drop_back(), [&] {
    Hoist(reduction.inputs, VariablesOf(reduction.variables.back()));
    if (!in_blocks) return fold(total, 0, innermost->extent);
    code_.For(0, innermost->extent, kSerialBlock, [&](Val begin) {
      const Scope scope(*this);
      const Cells part(Emit(reduction.identities), lanes);
      fold(part, begin, Min(begin + kSerialBlock, innermost->extent));
      total.Set(Combine(reduction, total.Get(), part.Get()));
    });
  });
  for (auto [result, value] : llvm::zip(reduction.results, total.Get())) Provide(result, value);
}

void Emitter::EmitScan(const Nest& nest) {
  const Reduction& running = *nest.running;
  std::optional<Cells> total;
  const auto step = [&](Val position) {
    const Scope scope(*this);
    Bind(nest.columns[0], position);
    const Vals next = Emit(running.inputs);
    if (total) {
      total->Set(Combine(running, total->Get(), next));
    } else {
      total.emplace(next, LanesOf(running.results[0]->variables));
    }
    for (auto [result, value] : llvm::zip(running.results, total->Get())) Provide(result, value);
    EmitStores(nest.stores);
  };
  step(0);
  code_.For(1, nest.columns[0]->extent, 1, step);
}

void Emitter::ForEachPoint(llvm::ArrayRef<const Node*> variables, llvm::function_ref<void()> body) {
  if (variables.empty()) return body();
  code_.For(0, variables[0]->extent, 1, [&](Val i) {
    const Scope scope(*this);
    Bind(variables[0], i);
    ForEachPoint(variables.drop_front(), body);
  });
}

}  // namespace gemmsmith
