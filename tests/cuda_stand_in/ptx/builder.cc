#include "tests/cuda_stand_in/ptx/builder.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace gemmsmith::stand_in::ptx {

using Form = Operand::Form;

Type TypeNamed(std::string_view name) {
  if (name == "pred") return {'p', 1};
  if (name == "bf16") return {'h', 16};
  if (name.empty() || name == "f8" || std::string_view("busf").find(name[0]) > 3) return {};
  for (const int bits : {8, 16, 32, 64}) {
    if (name.substr(1) == std::to_string(bits)) return {name[0], bits};
  }
  return {};
}

std::optional<uint64_t> LiteralBits(const Operand& literal, Type type) {
  if (literal.form == Form::kInteger && !type.is_float()) {
    if (type.bits == 1) return literal.value != 0;
    return literal.value << (64 - type.bits) >> (64 - type.bits);
  }
  if (literal.form == Form::kSingle && type.bits == 32) return literal.value;
  if (literal.form == Form::kDouble && type.bits == 64) return literal.value;
  if (literal.form == Form::kDouble && type == Type{'f', 32}) {
    return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(literal.value)));
  }
  return std::nullopt;
}

void Builder::Fail(std::string reason) {
  if (error_.empty()) error_ = std::move(reason);
}

void Builder::DeclareRegisters(const std::string& name, Type type, std::optional<uint64_t> count) {
  Scope& scope = scopes_.back();
  const bool fresh = count ? scope.ranges.emplace(name, Declaration{type.bits, *count}).second
                           : scope.registers.emplace(name, NewRegister(type.bits)).second;
  if (!fresh) Fail(absl::StrCat(name, " is declared twice"));
}

void Builder::DeclareVariable(Space space, Variable variable) {
  Layout& layout = space == Space::kShared  ? kernel_.shared
                   : space == Space::kLocal ? kernel_.local
                                            : kernel_.parameters;
  const uint64_t address = ((layout.variables.size() + 1) << kVariableShift) + variable.alignment;
  if (!symbols_.emplace(variable.name, Symbol{space, address}).second) {
    Fail(absl::StrCat(variable.name, " is declared twice"));
  }
  variable.offset = __builtin_align_up(layout.bytes, variable.alignment);
  layout.bytes = variable.offset + variable.bytes;
  layout.variables.push_back(std::move(variable));
  if (kernel_.shared.bytes > kMaxSharedBytes) Fail("static shared memory is over 48 KiB");
  if (kernel_.local.bytes > 512 << 10) Fail("local memory is over 512 KiB");
}

void Builder::DeclareLabel(const std::string& name) {
  if (!labels_.emplace(name, kernel_.code.size()).second) {
    Fail(absl::StrCat(name, " is declared twice"));
  }
}

void Builder::Begin(const Statement& statement) {
  prototype_ = {.line = statement.line};
  if (!statement.guard) return;
  prototype_.guard =
      Checked(FindRegister(statement.guard->name), *statement.guard, {'p', 1}, false);
  prototype_.guard_negated = statement.guard->negated;
}

Instruction& Builder::Emit(Opcode opcode) {
  prototype_.opcode = opcode;
  return kernel_.code.emplace_back(prototype_);
}

void Builder::EmitBranch(const std::string& label) {
  branches_.emplace_back(kernel_.code.size(), label);
  Emit(Opcode::kBranch);
}

const Operation* Builder::FindOperation(std::string_view name) {
  static const OperationTable* const table = [] {
    auto* all = new OperationTable;
    AddIntegerOperations(*all);
    AddFloatOperations(*all);
    return all;
  }();
  const auto found = table->find(name);
  return found == table->end() ? nullptr : &found->second;
}

Register Builder::Apply(const std::string& name, const std::vector<Register>& operands,
                        Register result) {
  const Operation* operation = FindOperation(name);
  if (operation == nullptr || operation->operands.size() != operands.size()) {
    Fail("unknown instruction");
    return result;
  }
  if (result.bits == 0) result = NewRegister(operation->result.bits);
  Instruction& instruction = Emit(Opcode::kCompute);
  instruction.compute = operation->compute;
  instruction.result = result;
  std::ranges::copy(operands, instruction.operands.begin());
  return result;
}

void Builder::Redirect(Register result) {
  if (!error_.empty()) return;
  kernel_.register_bytes = std::exchange(kernel_.code.back().result, result).offset;
}

Register Builder::NewRegister(int bits) {
  const Register result = {kernel_.register_bytes, static_cast<uint8_t>(bits)};
  kernel_.register_bytes += result.bytes();
  return result;
}

Register Builder::Literal(uint64_t value, int bits) {
  Register& where = literals_[{value, bits}];
  if (where.bits == 0) kernel_.literals.emplace_back(where = NewRegister(bits), value);
  return where;
}

Register Builder::Carry() {
  if (carry_.bits == 0) carry_ = NewRegister(1);
  return carry_;
}

Register Builder::FindRegister(const std::string& name) {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto found = scope->registers.find(name); found != scope->registers.end()) {
      return found->second;
    }
    const size_t digits = name.find_last_not_of("0123456789") + 1;
    const auto range = scope->ranges.find(name.substr(0, digits));
    uint64_t index = 0;
    if (range != scope->ranges.end() && absl::SimpleAtoi(name.substr(digits), &index) &&
        index < range->second.count) {
      return scope->registers[name] = NewRegister(range->second.bits);
    }
  }
  return {};
}

Register Builder::FindSpecial(const std::string& name) {
  if (const auto found = specials_.find(name); found != specials_.end()) return found->second;
  const auto add = [&](Special which, int axis) {
    kernel_.specials.push_back({NewRegister(32), which, axis});
    return specials_[name] = kernel_.specials.back().where;
  };
  if (name == "%laneid") return add(Special::kLane, 0);
  for (int axis = 0; axis < 3; ++axis) {
    const std::string suffix = {'.', "xyz"[axis]};
    if (name == "%tid" + suffix) return add(Special::kThread, axis);
    if (name == "%ntid" + suffix) return add(Special::kBlockSize, axis);
    if (name == "%ctaid" + suffix) return add(Special::kBlock, axis);
    if (name == "%nctaid" + suffix) return add(Special::kGridSize, axis);
  }
  return {};
}

const Builder::Symbol* Builder::FindSymbol(const std::string& name) {
  if (const auto outer = module_.find(name); outer != module_.end() && !symbols_.contains(name)) {
    if (outer->second.space == Space::kShared) {
      DeclareVariable(Space::kShared, outer->second.variable);
    } else {
      symbols_[name] = {Space::kGlobal, outer->second.address};
    }
  }
  const auto found = symbols_.find(name);
  return found == symbols_.end() ? nullptr : &found->second;
}

Register Builder::Checked(Register found, const Operand& operand, Type type, bool wider) {
  if (operand.form != Form::kName) {
    Fail("an operand has the wrong form");
  } else if (found.bits == 0) {
    Fail(absl::StrCat(operand.name, " is not declared"));
  } else if (found.bits != type.bits && !(wider && found.bits > type.bits)) {
    Fail(absl::StrFormat("%s has %d bits, but %d are needed", operand.name, found.bits, type.bits));
  }
  return found;
}

Register Builder::Source(const Operand& operand, Type type, bool wider) {
  if (const std::optional<uint64_t> bits = LiteralBits(operand, type)) {
    return Literal(*bits, type.bits);
  }
  Register found = FindRegister(operand.name);
  if (found.bits == 0) found = FindSpecial(operand.name);
  if (const Symbol* symbol = found.bits == 0 ? FindSymbol(operand.name) : nullptr) {
    found = Literal(symbol->address + operand.value,
                    symbol->space != Space::kGlobal && type.bits == 32 ? 32 : 64);
  } else if (operand.form == Form::kName && operand.value != 0) {
    Fail("only a variable takes an offset");
  }
  found = Checked(found, operand, type, wider);
  return operand.negated ? Apply(type.bits == 1 ? "not.pred" : "", {found}) : found;
}

Register Builder::Destination(const Operand& operand, Type type, bool wider) {
  if (operand.name == "_") return NewRegister(type.bits);
  return Checked(FindRegister(operand.name), operand, type, wider);
}

Register Builder::Base(const Operand& address, Space space) {
  if (address.form != Form::kAddress) Fail("an address is needed");
  if (address.name.empty()) return Literal(0, 64);
  if (const Register found = FindRegister(address.name); found.bits != 0) {
    if (found.bits < (space <= Space::kGlobal ? 64 : 32)) Fail("the address is too narrow");
    return found;
  }
  const Symbol* symbol = FindSymbol(address.name);
  if (symbol == nullptr || (space != Space::kGeneric && space != symbol->space)) {
    Fail(absl::StrCat(address.name, " is not declared in that state space"));
    return {};
  }
  return Literal(symbol->address + (space == Space::kGeneric ? WindowOf(symbol->space) : 0), 64);
}

void Builder::Finish() {
  prototype_ = {};
  Emit(Opcode::kExit);
  for (const auto& [position, label] : branches_) {
    if (!labels_.contains(label)) Fail(absl::StrCat("there is no label ", label));
    kernel_.code[position].offset = labels_[label];
  }
}

}  // namespace gemmsmith::stand_in::ptx
