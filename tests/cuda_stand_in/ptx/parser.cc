#include "tests/cuda_stand_in/ptx/parser.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "tests/cuda_stand_in/ptx/builder.h"
#include "tests/cuda_stand_in/ptx/decoder.h"

namespace gemmsmith::stand_in::ptx {
namespace {

using Form = Operand::Form;

constexpr int kBadPtx = CUDA_ERROR_INVALID_PTX;

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

bool IsWordCharacter(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) || c == '_' || c == '$' || c == '%' ||
         c == '.';
}

// A token is a word, which may hold dots, a string, or any other single character.
class Lexer {
 public:
  explicit Lexer(std::string_view text) : rest_(text) { Next(); }

  std::string_view Peek() const { return token_; }  // Empty at the end.
  int line() const { return line_; }

  std::string Next() {
    std::string result(token_);
    SkipSpace();
    size_t length = std::ranges::find_if_not(rest_, IsWordCharacter) - rest_.begin();
    if (rest_.starts_with('"')) length = rest_.find('"', 1) + 1;
    token_ = rest_.substr(0, std::max<size_t>(length, 1));
    rest_.remove_prefix(token_.size());
    return result;
  }

  bool Accept(std::string_view token) {
    if (token_ != token) return false;
    Next();
    return true;
  }

 private:
  void SkipSpace() {
    while (!rest_.empty()) {
      size_t length = std::isspace(static_cast<unsigned char>(rest_[0])) ? 1 : 0;
      if (rest_.starts_with("//")) length = std::min(rest_.find('\n'), rest_.size());
      if (rest_.starts_with("/*")) length = std::min(rest_.find("*/", 2), rest_.size() - 2) + 2;
      if (length == 0) return;
      line_ += static_cast<int>(std::ranges::count(rest_.substr(0, length), '\n'));
      rest_.remove_prefix(length);
    }
  }

  std::string_view rest_;
  std::string_view token_;
  int line_ = 1;
};

// The lowest .version that knows each target.
int FirstVersion(int target) {
  if (target >= 120) return 87;
  if (target >= 100) return 86;
  if (target >= 89) return 78;
  return target >= 86 ? 71 : (target >= 80 ? 70 : 63);
}

class Parser {
 public:
  Parser(std::string_view text, Memory& memory, Module& module)
      : in_(text), memory_(memory), module_(module) {}

  Outcome Run() {
    STAND_IN_TRY(Header());
    while (!in_.Peek().empty()) {
      const bool external = in_.Accept(".extern");
      if (!external && !in_.Accept(".visible")) in_.Accept(".weak");
      if (in_.Accept(".shared")) {
        STAND_IN_TRY(ModuleLevelVariable(Space::kShared, external));
      } else if (!external && (in_.Accept(".global") || in_.Accept(".const"))) {
        STAND_IN_TRY(ModuleLevelVariable(Space::kGlobal, external));
      } else if (!external && in_.Accept(".entry")) {
        STAND_IN_TRY(Entry());
      } else {
        return Unexpected("a kernel or a variable");
      }
    }
    return {};
  }

 private:
  Outcome Unexpected(std::string_view wanted) const {
    return Misuse(kBadPtx, "line %d: expected %s, but found \"%s\"", in_.line(),
                  std::string(wanted), std::string(in_.Peek()));
  }

  Outcome Expect(std::string_view token) {
    return in_.Accept(token) ? Outcome() : Unexpected(token);
  }

  Outcome Name(std::string& name) {
    const std::string_view token = in_.Peek();
    if (token.empty() || !IsWordCharacter(token[0]) || IsDigit(token[0]) ||
        token.find('.') != std::string_view::npos) {
      return Unexpected("a name");
    }
    name = in_.Next();
    return {};
  }

  Outcome TypeName(Type& type) {
    if (in_.Peek().starts_with('.')) type = TypeNamed(in_.Peek().substr(1));
    if (type.bits == 0 || type.kind == 'h') return Unexpected("a type");
    in_.Next();
    return {};
  }

  Outcome Number(Operand& number) {
    const bool negative = in_.Accept("-");
    std::string text(in_.Peek());
    if (text.empty() || !IsDigit(text[0])) return Unexpected("a number");
    const int prefix = text[0] == '0' ? std::tolower(text[1]) : 0;
    char* end = nullptr;
    if ((prefix == 'f' && text.size() == 10) || (prefix == 'd' && text.size() == 18)) {
      number.form = prefix == 'f' ? Form::kSingle : Form::kDouble;
      number.value = std::strtoull(&text[2], &end, 16);
      if (negative) number.value ^= uint64_t{1} << (prefix == 'f' ? 31 : 63);
    } else if (text.find('.') != std::string::npos) {
      number.form = Form::kDouble;
      number.value = std::bit_cast<uint64_t>((negative ? -1 : 1) * std::strtod(text.c_str(), &end));
    } else {
      if (text.ends_with('U')) text.pop_back();
      number.form = Form::kInteger;
      number.value = std::strtoull(text.c_str(), &end, 0);
      if (negative) number.value = -number.value;
    }
    if (*end != '\0') return Unexpected("a number");
    in_.Next();
    return {};
  }

  Outcome Integer(uint64_t& value) {
    Operand number;
    STAND_IN_TRY(Number(number));
    value = number.value;
    return number.form == Form::kInteger ? Outcome() : Unexpected("an integer before this");
  }

  Outcome Header() {
    STAND_IN_TRY(Expect(".version"));
    const std::string version = in_.Next();
    STAND_IN_REQUIRE(version.size() == 3 && IsDigit(version[0]) && IsDigit(version[2]), kBadPtx,
                     "\"%s\" is not a version", version);
    module_.version = 10 * (version[0] - '0') + version[2] - '0';
    STAND_IN_TRY(Expect(".target"));
    if (!in_.Peek().starts_with("sm_") || !IsDigit(in_.Peek().back())) return Unexpected("sm_NN");
    module_.target = std::atoi(in_.Next().c_str() + 3);
    STAND_IN_REQUIRE(module_.version >= FirstVersion(module_.target), kBadPtx,
                     "PTX %s does not know sm_%d", version, module_.target);
    STAND_IN_TRY(Expect(".address_size"));
    return Expect("64");
  }

  // [.align N] .type [.ptr [.global] [.align N]] name [ '[' N ']' ]
  Outcome Declaration(Variable& variable, Type& type) {
    uint64_t alignment = 0;
    if (in_.Accept(".align")) STAND_IN_TRY(Integer(alignment));
    STAND_IN_TRY(TypeName(type));
    if (in_.Accept(".ptr")) {
      in_.Accept(".global");
      uint64_t of_target = 0;
      if (in_.Accept(".align")) STAND_IN_TRY(Integer(of_target));
    }
    STAND_IN_TRY(Name(variable.name));
    uint64_t count = 1;
    if (in_.Accept("[")) {
      variable.dynamic = in_.Peek() == "]";
      count = 0;
      if (!variable.dynamic) STAND_IN_TRY(Integer(count));
      STAND_IN_TRY(Expect("]"));
    }
    variable.bytes = count * (type.bits / 8);
    variable.alignment = std::max<uint64_t>(alignment, type.bits / 8);
    STAND_IN_REQUIRE(
        std::has_single_bit(variable.alignment) && variable.alignment <= 256 && count <= INT32_MAX,
        kBadPtx, "line %d: %s has an illegal size or alignment", in_.line(), variable.name);
    return {};
  }

  Outcome ModuleLevelVariable(Space space, bool external) {
    ModuleVariable declared = {space, {}};
    const Variable& variable = declared.variable;
    Type type;
    STAND_IN_TRY(Declaration(declared.variable, type));
    if (variable.dynamic != external) return Unexpected("a size exactly when it is not .extern");
    if (space == Space::kGlobal) {
      declared.address = memory_.Allocate(std::max<uint64_t>(variable.bytes, 1));
      if (declared.address == 0) return Decline(CUDA_ERROR_OUT_OF_MEMORY, "the device is full");
      module_.variables.push_back(declared.address);
      std::byte* data = memory_.Find(declared.address).data;
      std::memset(data, 0, variable.bytes);
      if (in_.Accept("=")) STAND_IN_TRY(Initialiser(type, data, variable.bytes));
    }
    STAND_IN_REQUIRE(variables_.emplace(variable.name, declared).second, kBadPtx,
                     "line %d: %s is declared twice", in_.line(), variable.name);
    return Expect(";");
  }

  Outcome Initialiser(Type type, std::byte* data, uint64_t bytes) {
    const bool braces = in_.Accept("{");
    uint64_t offset = 0;
    do {
      Operand number;
      STAND_IN_TRY(Number(number));
      const std::optional<uint64_t> bits = LiteralBits(number, type);
      STAND_IN_REQUIRE(bits && offset < bytes, kBadPtx, "line %d: the initialiser does not fit",
                       in_.line());
      std::memcpy(data + offset, &*bits, type.bits / 8);
      offset += type.bits / 8;
    } while (braces && in_.Accept(","));
    return braces ? Expect("}") : Outcome();
  }

  Outcome KernelVariable(Space space, Builder& builder) {
    Variable variable;
    Type type;
    STAND_IN_TRY(Declaration(variable, type));
    if (variable.dynamic) return Unexpected("a size before this");
    builder.DeclareVariable(space, std::move(variable));
    return {};
  }

  Outcome Entry() {
    Builder builder(variables_);
    Kernel& kernel = builder.kernel();
    STAND_IN_TRY(Name(kernel.name));
    STAND_IN_TRY(Expect("("));
    while (!in_.Accept(")")) {
      if (!kernel.parameters.variables.empty()) STAND_IN_TRY(Expect(","));
      STAND_IN_TRY(Expect(".param"));
      STAND_IN_TRY(KernelVariable(Space::kParameter, builder));
    }
    const uint64_t limit = module_.version >= 81 ? 32764 : 4352;
    STAND_IN_REQUIRE(kernel.parameters.bytes <= limit, kBadPtx,
                     "%s has %d bytes of parameters, but the limit is %d", kernel.name,
                     kernel.parameters.bytes, limit);
    while (!in_.Accept("{")) STAND_IN_TRY(Tuning(kernel));
    STAND_IN_TRY(Block(builder));
    builder.Finish();
    STAND_IN_REQUIRE(builder.error().empty(), kBadPtx, "%s: %s", kernel.name, builder.error());
    const std::string name = kernel.name;
    STAND_IN_REQUIRE(
        module_.kernels.emplace(name, std::make_shared<Kernel>(std::move(kernel))).second, kBadPtx,
        "%s is defined twice", name);
    return {};
  }

  Outcome Tuning(Kernel& kernel) {
    uint64_t value = 0;
    if (in_.Accept(".minnctapersm") || in_.Accept(".maxnreg")) return Integer(value);
    const bool required = in_.Accept(".reqntid");
    if (!required && !in_.Accept(".maxntid")) return Unexpected("{");
    Dimensions block = {1, 1, 1};
    size_t axis = 0;
    do {
      STAND_IN_TRY(Integer(value));
      block[axis++] = value;
    } while (axis < block.size() && in_.Accept(","));
    if (required) kernel.required_block = block;
    kernel.max_threads = Volume(block);
    return {};
  }

  Outcome Registers(Builder& builder) {
    Type type;
    STAND_IN_TRY(TypeName(type));
    do {
      std::string name;
      std::optional<uint64_t> count;
      STAND_IN_TRY(Name(name));
      if (in_.Accept("<")) {
        STAND_IN_TRY(Integer(count.emplace()));
        STAND_IN_TRY(Expect(">"));
      }
      builder.DeclareRegisters(name, type, count);
    } while (in_.Accept(","));
    return {};
  }

  // What follows a '{'.
  Outcome Block(Builder& builder) {
    builder.OpenScope();
    while (!in_.Accept("}")) {
      const int line = in_.line();
      std::string opcode(in_.Peek());
      if (in_.Accept("{")) {
        STAND_IN_TRY(Block(builder));
      } else if (opcode.starts_with('.')) {
        STAND_IN_TRY(Directive(builder));
        STAND_IN_TRY(Expect(";"));
      } else {
        STAND_IN_TRY(LabelOrInstruction(builder, opcode));
      }
      STAND_IN_REQUIRE(builder.error().empty(), kBadPtx, "line %d: %s: %s", line, opcode,
                       builder.error());
    }
    builder.CloseScope();
    return {};
  }

  Outcome Directive(Builder& builder) {
    if (in_.Accept(".reg")) return Registers(builder);
    if (in_.Accept(".shared")) return KernelVariable(Space::kShared, builder);
    if (in_.Accept(".local")) return KernelVariable(Space::kLocal, builder);
    if (!in_.Accept(".pragma")) return Unexpected("a directive that the stand-in knows");
    in_.Next();
    return {};
  }

  Outcome LabelOrInstruction(Builder& builder, std::string& opcode) {
    Statement statement = {.line = in_.line()};
    if (in_.Accept("@")) STAND_IN_TRY(Simple(statement.guard.emplace()));
    if (in_.Peek().empty() || !IsWordCharacter(in_.Peek()[0])) return Unexpected("an instruction");
    statement.opcode = opcode = in_.Next();
    if (!statement.guard && opcode.find('.') == std::string::npos && in_.Accept(":")) {
      builder.DeclareLabel(opcode);
      return {};
    }
    while (!in_.Accept(";")) {
      if (!statement.operands.empty()) STAND_IN_TRY(Expect(","));
      STAND_IN_TRY(AnyOperand(statement.operands.emplace_back()));
    }
    Decode(statement, module_.target, builder);
    return {};
  }

  // A literal, or [!] name [+ offset].
  Outcome Simple(Operand& operand) {
    const std::string_view token = in_.Peek();
    if (token == "-" || (!token.empty() && IsDigit(token[0]))) return Number(operand);
    operand.negated = in_.Accept("!");
    if (in_.Peek().empty() || !IsWordCharacter(in_.Peek()[0])) return Unexpected("an operand");
    operand.name = in_.Next();
    return in_.Accept("+") ? Integer(operand.value) : Outcome();
  }

  Outcome AnyOperand(Operand& operand) {
    if (in_.Accept("[")) {
      STAND_IN_TRY(Simple(operand));
      operand.form = Form::kAddress;
      return Expect("]");
    }
    if (in_.Accept("{")) {
      operand.form = Form::kVector;
      do {
        STAND_IN_TRY(Simple(operand.elements.emplace_back()));
      } while (in_.Accept(","));
      return Expect("}");
    }
    STAND_IN_TRY(Simple(operand));
    if (!in_.Accept("|")) return {};
    operand = Operand{.form = Form::kPair, .elements = {operand, Operand()}};
    return Simple(operand.elements[1]);
  }

  Lexer in_;
  Memory& memory_;
  Module& module_;
  ModuleVariables variables_;
};

}  // namespace

Outcome Parse(std::string_view text, Memory& memory, Module& module) {
  return Parser(text, memory, module).Run();
}

}  // namespace gemmsmith::stand_in::ptx
