// A kernel under construction: the names in scope, and the instructions so far.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_BUILDER_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_BUILDER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/cuda_stand_in/ptx/operations.h"
#include "tests/cuda_stand_in/ptx/program.h"

namespace gemmsmith::stand_in::ptx {

struct Operand {
  enum class Form : uint8_t { kName, kInteger, kSingle, kDouble, kAddress, kVector, kPair };

  Form form = Form::kName;
  std::string name;    // Also the base of an address.
  uint64_t value = 0;  // A literal's bits, or what is added to a name.
  bool negated = false;
  std::vector<Operand> elements;  // Of {a, b} or a|b.
};

struct Statement {
  int line = 0;
  std::optional<Operand> guard;
  std::string opcode;
  std::vector<Operand> operands;
};

// A variable outside any kernel. One in shared memory joins the layout of each kernel that uses it.
struct ModuleVariable {
  Space space;
  Variable variable;
  DevicePointer address = 0;
};
using ModuleVariables = std::map<std::string, ModuleVariable>;

// From a name such as "f32", with no dot. Its `bits` are 0 if there is no such type.
Type TypeNamed(std::string_view name);

// The bits of a literal as a value of the type, if it can be one.
std::optional<uint64_t> LiteralBits(const Operand& literal, Type type);

// After the first error, methods go on returning harmless values and `error()` keeps that error.
class Builder {
 public:
  explicit Builder(const ModuleVariables& module) : module_(module) {}

  Kernel& kernel() { return kernel_; }
  const std::string& error() const { return error_; }
  void Fail(std::string reason);

  void OpenScope() { scopes_.emplace_back(); }
  void CloseScope() { scopes_.pop_back(); }
  // With a `count`, declares name0, name1 and so on.
  void DeclareRegisters(const std::string& name, Type type, std::optional<uint64_t> count);
  void DeclareVariable(Space space, Variable variable);
  void DeclareLabel(const std::string& name);

  // Gives its line and guard to what is emitted from now on.
  void Begin(const Statement& statement);
  Instruction& Emit(Opcode opcode);
  void EmitBranch(const std::string& label);
  // Emits the named operation. With no `result`, it goes to a new register.
  Register Apply(const std::string& name, const std::vector<Register>& operands,
                 Register result = {});
  // Sends the last operation's result to `result`, and takes back the new register that it had.
  void Redirect(Register result);
  static const Operation* FindOperation(std::string_view name);

  Register NewRegister(int bits);
  Register Literal(uint64_t value, int bits);
  Register Carry();

  // ld, st and cvt may name a register that is `wider` than their type.
  Register Source(const Operand& operand, Type type, bool wider = false);
  Register Destination(const Operand& operand, Type type, bool wider = false);
  // The register that holds the base of [base + offset].
  Register Base(const Operand& address, Space space);

  // Ends the code and resolves the labels.
  void Finish();

 private:
  struct Declaration {
    int bits;
    uint64_t count;
  };

  struct Scope {
    std::map<std::string, Declaration> ranges;
    std::map<std::string, Register> registers;
  };

  struct Symbol {
    Space space;
    uint64_t address;
  };

  Register FindRegister(const std::string& name);
  Register FindSpecial(const std::string& name);
  const Symbol* FindSymbol(const std::string& name);
  Register Checked(Register found, const Operand& operand, Type type, bool wider);

  const ModuleVariables& module_;
  Kernel kernel_;
  std::string error_;
  std::vector<Scope> scopes_;
  std::map<std::string, Symbol> symbols_;
  std::map<std::string, Register> specials_;
  std::map<std::pair<uint64_t, int>, Register> literals_;
  std::map<std::string, int64_t> labels_;
  std::vector<std::pair<size_t, std::string>> branches_;
  Instruction prototype_;
  Register carry_;
};

}  // namespace gemmsmith::stand_in::ptx

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_BUILDER_H_
