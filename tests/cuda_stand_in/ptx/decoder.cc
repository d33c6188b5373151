#include "tests/cuda_stand_in/ptx/decoder.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tests/cuda_stand_in/numbers.h"

namespace gemmsmith::stand_in::ptx {
namespace {

using Form = Operand::Form;
using Registers = std::vector<Register>;

constexpr Type kPredicate = {'p', 1};
constexpr Type kB32 = {'b', 32};
constexpr Type kB64 = {'b', 64};

bool OneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

// The modifiers of cvt.
struct Conversion {
  std::string from;
  std::string to;
  int rounding;          // A Rounding, or -1.
  int integer_rounding;  // Likewise.
  bool flushes;
  bool saturates;
};

// Each method takes the modifiers that it understands out of `words_`. None may be left.
class Decoder {
 public:
  Decoder(const Statement& statement, int target, Builder& builder)
      : operands_(statement.operands), target_(target), b_(builder) {
    words_ = absl::StrSplit(statement.opcode, '.');
    name_ = words_.front();
    words_.erase(words_.begin());
  }

  void Run() {
    if (OneOf(name_, {"ld", "st"})) {
      LoadOrStore();
    } else if (OneOf(name_, {"atom", "red"})) {
      Atomic();
    } else if (OneOf(name_, {"bra", "ret", "exit", "trap", "nanosleep"})) {
      Control();
    } else if (OneOf(name_, {"bar", "barrier"})) {
      Barrier();
    } else if (name_ == "shfl") {
      ShuffleLanes();
    } else if (name_ == "ldmatrix") {
      LoadTiles();
    } else if (name_ == "mma") {
      MultiplyTiles();
    } else if (name_ == "cvta") {
      ConvertAddress();
    } else if (name_ == "cvt") {
      Convert();
    } else if (name_ == "mov" && std::ranges::count(operands_, Form::kVector, &Operand::form)) {
      PackOrUnpack();
    } else if (OneOf(name_, {"addc", "subc"}) || std::ranges::count(words_, "cc")) {
      AddWithCarry();
    } else {
      Arithmetic();
    }
    Require(words_.empty());
  }

 private:
  bool Require(bool known) {
    if (!known) b_.Fail("unknown instruction");
    return known;
  }

  bool HasOperands(size_t count) {
    if (operands_.size() != count) b_.Fail(absl::StrCat("expected ", count, " operands"));
    return b_.error().empty();
  }

  // The index of the first of `choices` that is there, or -1.
  int TakeOne(std::initializer_list<std::string_view> choices) {
    for (const std::string_view& choice : choices) {
      if (const auto found = std::ranges::find(words_, choice); found != words_.end()) {
        words_.erase(found);
        return static_cast<int>(&choice - choices.begin());
      }
    }
    return -1;
  }

  bool Take(std::string_view word) { return TakeOne({word}) == 0; }

  std::string TakeLast() {
    if (words_.empty()) return "";
    std::string last = words_.back();
    words_.pop_back();
    return last;
  }

  Space TakeSpace() {
    if (Take("const")) return Space::kGlobal;
    return static_cast<Space>(1 + TakeOne({"global", "shared", "local", "param"}));
  }

  Register Mode(int rounding) { return b_.Literal(std::max(rounding, 0), 32); }

  void Control() {
    if (name_ == "nanosleep") {
      if (Require(Take("u32")) && HasOperands(1)) b_.Source(operands_[0], kB32);
    } else if (name_ == "bra") {
      Take("uni");
      if (HasOperands(1)) b_.EmitBranch(operands_[0].name);
    } else if (HasOperands(0)) {
      b_.Emit(name_ == "trap" ? Opcode::kTrap : Opcode::kExit);
    }
  }

  void Barrier() {
    if (!Require(Take("sync")) || !HasOperands(1)) return;
    if (Take("warp")) {
      const Register members = b_.Source(operands_[0], kB32);
      b_.Emit(Opcode::kWarpBarrier).operands[0] = members;
      return;
    }
    Take("cta");
    if (name_ == "barrier") Take("aligned");
    Require(operands_[0].form == Form::kInteger && operands_[0].value < 16);
    b_.Emit(Opcode::kBarrier).offset = static_cast<int64_t>(operands_[0].value);
  }

  void ShuffleLanes() {
    const int kind = TakeOne({"up", "down", "bfly", "idx"});
    if (!Require(kind >= 0 && Take("sync") && Take("b32")) || !HasOperands(5)) return;
    Registers sources;
    for (int i = 1; i < 5; ++i) sources.push_back(b_.Source(operands_[i], kB32));
    const bool pair = operands_[0].form == Form::kPair;
    Instruction& in = b_.Emit(Opcode::kShuffle);
    in.shuffle = static_cast<Shuffle>(kind);
    in.result = b_.Destination(pair ? operands_[0].elements[0] : operands_[0], kB32);
    if (pair) in.address = b_.Destination(operands_[0].elements[1], kPredicate);
    std::ranges::copy(sources, in.operands.begin());
  }

  Instruction& EmitAccess(Opcode opcode, Space space, Type type, const Operand& address,
                          const Registers& values) {
    const Register base = b_.Base(address, space);
    Instruction& in = b_.Emit(opcode);
    in.space = space;
    in.element_bytes = type.bits / 8;
    in.address = base;
    in.offset = static_cast<int64_t>(address.value);
    std::ranges::copy(values, in.operands.begin());
    return in;
  }

  void LoadOrStore() {
    const bool loads = name_ == "ld";
    const Type type = TypeNamed(TakeLast());
    Require(loads || !(Take("const") || Take("param")));
    const Space space = TakeSpace();
    const bool non_coherent = loads && space == Space::kGlobal && Take("nc");
    const bool is_volatile = Take("volatile");
    const int count = 1 << (1 + TakeOne({"v2", "v4"}));
    Require(type.bits >= 8 && type.bits * count <= 128 && !(type.is_float() && type.bits == 16));
    if (!HasOperands(2)) return;
    const Operand& data = operands_[loads ? 0 : 1];
    const std::vector<Operand> elements =
        data.form == Form::kVector ? data.elements : std::vector<Operand>{data};
    if (std::ssize(elements) != count) return b_.Fail("the vector has the wrong length");
    Registers values;
    for (const Operand& element : elements) {
      values.push_back(loads ? b_.Destination(element, type, /*wider=*/!type.is_float())
                             : b_.Source(element, type, /*wider=*/!type.is_float()));
    }
    Instruction& in = EmitAccess(loads ? Opcode::kLoad : Opcode::kStore, space, type,
                                 operands_[loads ? 1 : 0], values);
    in.elements = count;
    in.sign_extends = type.kind == 's';
    in.non_coherent = non_coherent;
    in.is_volatile = is_volatile;
  }

  Registers Fragment(const Operand& vector, size_t count, bool is_written) {
    if (vector.elements.size() != count) b_.Fail("the vector has the wrong length");
    Registers registers;
    for (const Operand& element : vector.elements)
      registers.push_back(is_written ? b_.Destination(element, kB32) : b_.Source(element, kB32));
    return registers;
  }

  void LoadTiles() {
    const int count = TakeOne({"x1", "x2", "x4"});
    if (!Require(target_ >= 75 && count >= 0 && Take("sync") && Take("aligned") && Take("m8n8") &&
                 Take("b16")) ||
        !HasOperands(2)) {
      return;
    }
    const Registers tiles = Fragment(operands_[0], size_t{1} << count, /*is_written=*/true);
    if (!b_.error().empty()) return;
    Instruction& in =
        EmitAccess(Opcode::kLoadTile, Take("shared") ? Space::kShared : Space::kGeneric, kB32,
                   operands_[1], tiles);
    in.elements = tiles.size();
    in.transposes = Take("trans");
  }

  void MultiplyTiles() {
    const std::string shape = absl::StrJoin(std::exchange(words_, {}), ".");
    const bool is_bf16 = shape == "sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32";
    if (!Require(target_ >= 80 &&
                 (is_bf16 || shape == "sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")) ||
        !HasOperands(4)) {
      return;
    }
    std::vector<TileProduct>& products = b_.kernel().products;
    products.push_back({is_bf16, Fragment(operands_[0], 4, true), Fragment(operands_[1], 4, false),
                        Fragment(operands_[2], 2, false), Fragment(operands_[3], 4, false)});
    b_.Emit(Opcode::kMultiplyTiles).offset = std::ssize(products) - 1;
  }

  void Atomic() {
    const std::string type_name = TakeLast();
    const Type type = TypeNamed(type_name);
    const Space space = TakeSpace();
    Take("relaxed");
    TakeOne({"cta", "gpu", "sys"});
    std::string action = TakeLast();
    const size_t returns = name_ == "atom" ? 1 : 0;
    if (returns && OneOf(action, {"exch", "cas"})) action.insert(0, "$");
    const Operation* operation = Builder::FindOperation(absl::StrCat(action, ".", type_name));
    if (!Require(operation && type.bits >= 32 && space <= Space::kShared &&
                 OneOf(action, {"add", "min", "max", "and", "or", "xor", "$exch", "$cas"}) &&
                 (action == "add" || !type.is_float())) ||
        !HasOperands(returns + operation->operands.size())) {
      return;
    }
    Registers values = {b_.NewRegister(type.bits)};
    for (size_t i = returns + 1; i < operands_.size(); ++i) {
      values.push_back(b_.Source(operands_[i], type));
    }
    Instruction& in = EmitAccess(Opcode::kAtomic, space, type, operands_[returns], values);
    in.compute = operation->compute;
    if (returns) in.result = b_.Destination(operands_[0], type);
  }

  void ConvertAddress() {
    const bool from_generic = Take("to");
    const Space space = TakeSpace();
    if (!Require(space != Space::kGeneric && Take("u64")) || !HasOperands(2)) return;
    b_.Apply(from_generic ? "sub.u64" : "add.u64",
             {b_.Source(operands_[1], kB64), b_.Literal(WindowOf(space), 64)},
             b_.Destination(operands_[0], kB64));
  }

  Register Pack(const Operand* parts, size_t count, int bits, Register result = {}) {
    if (count == 1) return b_.Source(*parts, {'b', bits});
    const size_t half = count / 2;
    return b_.Apply(absl::StrCat("$pack.b", bits),
                    {Pack(parts, half, bits / 2), Pack(parts + half, half, bits / 2)}, result);
  }

  void Unpack(Register whole, const Operand* parts, size_t count, int bits) {
    for (const char* half : {"$low.b", "$high.b"}) {
      const Register part =
          b_.Apply(absl::StrCat(half, bits), {whole},
                   count == 2 ? b_.Destination(*parts, {'b', bits / 2}) : Register());
      if (count > 2) Unpack(part, parts, count / 2, bits / 2);
      parts += count / 2;
    }
  }

  void PackOrUnpack() {
    const Type type = TypeNamed(TakeLast());
    if (!HasOperands(2)) return;
    const bool packs = operands_[1].form == Form::kVector;
    const std::vector<Operand>& parts = operands_[packs ? 1 : 0].elements;
    if (!Require(type.kind == 'b' && (parts.size() == 2 || parts.size() == 4))) return;
    if (packs) {
      Pack(parts.data(), parts.size(), type.bits, b_.Destination(operands_[0], type));
    } else {
      Unpack(b_.Source(operands_[1], type), parts.data(), parts.size(), type.bits);
    }
  }

  void AddWithCarry() {
    const std::string type_name = TakeLast();
    const Type type = TypeNamed(type_name);
    if (!Require(OneOf(name_, {"add", "addc", "sub", "subc"}) && type.bits >= 32) ||
        !HasOperands(3)) {
      return;
    }
    const std::string action = "$" + name_.substr(0, 3);
    const Registers sources = {b_.Source(operands_[1], type), b_.Source(operands_[2], type),
                               name_.size() == 4 ? b_.Carry() : b_.Literal(0, 1)};
    const Register sum = b_.Apply(absl::StrCat(action, ".", type_name), sources);
    if (Take("cc")) b_.Apply(absl::StrCat(action, ".carry.", type_name), sources, b_.Carry());
    b_.Apply("mov." + type_name, {sum}, b_.Destination(operands_[0], type));
  }

  Register ToDouble(const Conversion& c, Register value) {
    const Type from = TypeNamed(c.from);
    if (from.is_float()) {
      if (c.flushes && c.from == "f32") value = b_.Apply("$flush.f32", {value});
      value = b_.Apply("$to_double." + c.from, {value});
      if (c.integer_rounding < 0) return value;
      return b_.Apply("$round.f64", {value, Mode(c.integer_rounding)});
    }
    const int digits = c.to == "f64"   ? 53
                       : c.to == "f32" ? kF32.digits
                       : c.to == "f16" ? kF16.digits
                                       : kBf16.digits;
    return b_.Apply(from.kind == 's' ? "$to_double.s64" : "$to_double.u64",
                    {Widen(c.from, value), b_.Literal(digits, 32), Mode(c.rounding)});
  }

  Register Widen(const std::string& type, Register value, Register result = {}) {
    if (value.wide() && TypeNamed(type).bits < 64) value = b_.Apply("$narrow." + type, {value});
    return b_.Apply("$widen." + type, {value}, result);
  }

  Register Saturate(Type from, Type to, Register value) {
    const uint64_t greatest = UINT64_MAX >> (64 - to.bits + (to.kind == 's' ? 1 : 0));
    if (from.kind == 's') {
      value = b_.Apply("max.s64", {value, b_.Literal(to.kind == 's' ? ~greatest : 0, 64)});
    }
    return b_.Apply(from.kind == 's' && to.kind == 's' ? "min.s64" : "min.u64",
                    {value, b_.Literal(greatest, 64)});
  }

  Register ConvertValue(const Conversion& c, Register value) {
    const Type from = TypeNamed(c.from);
    const Type to = TypeNamed(c.to);
    if (to.is_float()) {
      value = ToDouble(c, value);
      if (c.saturates) value = b_.Apply("$saturate.f64", {value});
      value = b_.Apply("$from_double." + c.to, {value, Mode(c.rounding)});
      return c.flushes && c.to == "f32" ? b_.Apply("$flush.f32", {value}) : value;
    }
    if (from.is_float()) {
      // As the ISA says: NaN gives 0, except from f64 or to 64 bits, where it gives the top bit.
      const uint64_t for_nan = from.bits == 64 || to.bits == 64 ? uint64_t{1} << (to.bits - 1) : 0;
      return b_.Apply("$from_double." + c.to, {ToDouble(c, value), b_.Literal(for_nan, 64)});
    }
    value = Widen(c.from, value);
    if (c.saturates) value = Saturate(from, to, value);
    return to.bits == 64 ? value : b_.Apply("$narrow." + c.to, {value});
  }

  void Convert() {
    Conversion c = {TakeLast(),
                    TakeLast(),
                    TakeOne({"rn", "rz", "rm", "rp"}),
                    TakeOne({"rni", "rzi", "rmi", "rpi"}),
                    Take("ftz"),
                    Take("sat")};
    const bool pair = OneOf(c.to, {"f16x2", "bf16x2"}) && c.from == "f32";
    if (pair) c.to.resize(c.to.size() - 2);
    const Type from = TypeNamed(c.from);
    const Type to = TypeNamed(c.to);
    Require(from.bits >= 8 && to.bits >= 8);
    // Before sm_90, bf16 converts only to and from f32.
    Require(target_ >= 90 || (from.kind != 'h' && to.kind != 'h') || c.from == "f32" ||
            c.to == "f32");
    if (!HasOperands(pair ? 3 : 2)) return;
    const bool inexact = to.is_float() && (!from.is_float() || to.bits < from.bits);
    const bool to_integer = from.is_float() && !to.is_float();
    if ((c.rounding >= 0) != inexact ||
        (c.integer_rounding >= 0 ? !to_integer && !(from.is_float() && from == to) : to_integer)) {
      return b_.Fail("the rounding modifier is missing or illegal");
    }
    const Register result = b_.Destination(operands_[0], pair ? kB32 : to, !to.is_float());
    const Register value = ConvertValue(c, b_.Source(operands_[1], from, !from.is_float()));
    if (pair) {
      b_.Apply("$pack.b32", {ConvertValue(c, b_.Source(operands_[2], from)), value}, result);
    } else if (result.wide() && !value.wide()) {
      Widen(c.to, value, result);
    } else {
      b_.Redirect(result);
    }
  }

  // The table's name for the instruction, with `type` in place of its own.
  std::string NameWith(const std::string& type) const {
    return absl::StrCat(name_, ".", absl::StrJoin(words_, "."), words_.empty() ? "" : ".", type);
  }

  // 16-bit floats are computed in a wider type, in which sums and products round only once.
  std::string WorkingType(const std::string& type) const {
    if (!OneOf(type, {"f16", "bf16"})) return type;
    const bool basic = OneOf(name_, {"add", "sub", "mul", "setp"});
    if (basic && type == "bf16" && target_ < 90) return "";
    if (basic || OneOf(name_, {"fma", "neg", "abs"})) return "f64";
    return OneOf(name_, {"min", "max", "ex2", "tanh"}) ? "f32" : "";
  }

  Register Recast(Register value, const std::string& from, const std::string& to) {
    if (from == to) return value;
    return b_.Apply("$from_double." + to, {b_.Apply("$to_double." + from, {value}), Mode(0)});
  }

  Register Evaluate(const std::string& type, const Operation& operation, Registers sources,
                    bool flushes, bool saturates) {
    const std::string working = WorkingType(type);
    for (size_t i = 0; i < sources.size(); ++i) {
      if (!operation.operands[i].is_float()) continue;
      sources[i] = Recast(sources[i], type, working);
      if (flushes) sources[i] = b_.Apply("$flush." + working, {sources[i]});
    }
    Register value = b_.Apply(NameWith(working), sources);
    if (!operation.result.is_float()) return value;
    if (flushes) value = b_.Apply("$flush." + working, {value});
    if (saturates) value = b_.Apply("$saturate." + working, {value});
    return Recast(value, working, type);
  }

  // Everything that is in the table of operations, on scalars or on packed pairs.
  void Arithmetic() {
    std::string type = TakeLast();
    const bool pair =
        OneOf(type, {"f16x2", "bf16x2"}) ||
        (target_ >= 90 && OneOf(type, {"s16x2", "u16x2"}) && OneOf(name_, {"add", "min", "max"}));
    if (pair) type.resize(type.size() - 2);
    const bool flushes = OneOf(type, {"f32", "f64", "bf16"}) && Take("ftz");
    const bool saturates = OneOf(type, {"f32", "f16"}) && Take("sat");
    const Operation* operation = Builder::FindOperation(NameWith(WorkingType(type)));
    if (!Require(operation && name_[0] != '$') || !HasOperands(1 + operation->operands.size())) {
      return;
    }
    const bool short_float = WorkingType(type) != type;
    const auto written = [&](Type t) {
      return pair && t.bits > 1 ? kB32 : (short_float && t.is_float() ? Type{'b', 16} : t);
    };
    Registers sources;
    for (size_t i = 1; i < operands_.size(); ++i) {
      sources.push_back(b_.Source(operands_[i], written(operation->operands[i - 1])));
    }
    if (pair) {
      Registers halves;
      for (const char* half : {"$low.b32", "$high.b32"}) {
        Registers parts;
        for (const Register source : sources) parts.push_back(b_.Apply(half, {source}));
        halves.push_back(Evaluate(type, *operation, parts, flushes, saturates));
      }
      StoreHalves(halves);
    } else {
      const Register result = b_.Destination(operands_[0], written(operation->result));
      Evaluate(type, *operation, sources, flushes, saturates);
      b_.Redirect(result);
    }
    words_.clear();
  }

  void StoreHalves(const Registers& halves) {
    if (name_ != "setp") {
      b_.Apply("$pack.b32", halves, b_.Destination(operands_[0], kB32));
    } else if (Require(operands_[0].form == Form::kPair)) {
      for (int i = 0; i < 2; ++i) {
        b_.Apply("mov.pred", {halves[i]}, b_.Destination(operands_[0].elements[i], kPredicate));
      }
    }
  }

  const std::vector<Operand>& operands_;
  int target_;
  Builder& b_;
  std::string name_;
  std::vector<std::string> words_;
};

}  // namespace

void Decode(const Statement& statement, int target, Builder& builder) {
  builder.Begin(statement);
  Decoder(statement, target, builder).Run();
}

}  // namespace gemmsmith::stand_in::ptx
