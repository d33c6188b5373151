#include "compiler/backends/opencl/source.h"

#include <bit>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "compiler/backends/opencl/expressions.h"
#include "compiler/codegen/llvm_module.h"
#include "llvm/ADT/PostOrderIterator.h"
#include "llvm/IR/CFG.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Operator.h"

namespace gemmsmith::opencl {
namespace {

using llvm::Value;

// The driver optimises. These only keep the text short, and bring in no new kinds of instruction.
constexpr char kCleanUp[] = "function(mem2reg,early-cse,dce)";

int LanesOf(const llvm::Type* type) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type);
  return vector == nullptr ? 1 : static_cast<int>(vector->getNumElements());
}

// Whether OpenCL has the type. Any other vector is a variable for each lane.
bool IsNative(const llvm::Type* type) {
  const unsigned lanes = LanesOf(type);
  return lanes == 1 || (!type->isPtrOrPtrVectorTy() && lanes <= 16 && std::has_single_bit(lanes));
}

std::string NativeType(const llvm::Type* type) {
  return LanesOf(type) == 1 ? ScalarType(type) : absl::StrCat(ScalarType(type), LanesOf(type));
}

std::string LaneOfVariable(const std::string& name, const llvm::Type* type, int lane) {
  if (LanesOf(type) == 1) return name;
  return IsNative(type) ? absl::StrFormat("%s.s%x", name, lane) : absl::StrCat(name, "_", lane);
}

class KernelPrinter {
 public:
  explicit KernelPrinter(const llvm::Function& function) : function_(function) {}

  bool uses_f64() const { return uses_f64_; }

  absl::StatusOr<std::string> Print() {
    std::vector<std::string> parameters;
    for (const llvm::Argument& argument : function_.args()) {
      const unsigned i = argument.getArgNo();
      parameters.push_back(
          absl::StrFormat("__global uchar* restrict buffer%d, ulong offset%d", i, i));
      Line(NameOf(&argument), " = buffer", i, " + offset", i, ";");
    }
    for (const llvm::BasicBlock* block : llvm::ReversePostOrderTraversal(&function_)) {
      absl::StrAppend(&body_, LabelOf(block), ":;\n");
      for (const llvm::Instruction& op : *block) {
        if (!PrintInstruction(op))
          return absl::InternalError(absl::StrCat("OpenCL C has no form for ", op.getOpcodeName(),
                                                  " in ", function_.getName().str()));
      }
    }
    return absl::StrFormat(
        "\n__kernel __attribute__((reqd_work_group_size(%s, 1, 1)))\nvoid %s(\n    %s) {\n%s%s}\n",
        function_.getFnAttribute("nvvm.maxntid").getValueAsString().str(),
        function_.getName().str(), absl::StrJoin(parameters, ",\n    "), declarations_, body_);
  }

 private:
  template <typename... Parts>
  void Line(const Parts&... parts) {
    absl::StrAppend(&body_, "  ", parts..., "\n");
  }

  int64_t BytesOf(llvm::Type* type) const {
    return static_cast<int64_t>(function_.getDataLayout().getTypeAllocSize(type));
  }

  void Declare(const std::string& name, const llvm::Type* type) {
    uses_f64_ |= type->getScalarType()->isDoubleTy();
    if (IsNative(type))
      return absl::StrAppend(&declarations_, "  ", NativeType(type), " ", name, ";\n");
    for (int lane = 0; lane < LanesOf(type); ++lane)
      absl::StrAppend(&declarations_, "  ", ScalarType(type), " ", LaneOfVariable(name, type, lane),
                      ";\n");
  }

  void DeclareArray(const char* space, const std::string& name, int64_t bytes,
                    llvm::Align alignment) {
    absl::StrAppendFormat(&declarations_, "  %s uchar %s[%d] __attribute__((aligned(%d)));\n",
                          space, name, bytes, alignment.value());
  }

  // Declares the variable on its first use. A phi has a second one, which its predecessors set.
  std::string NameOf(const Value* value) {
    const auto [entry, is_new] = names_.try_emplace(value, absl::StrCat("v", names_.size()));
    const std::string& name = entry->second;
    if (!is_new) return name;
    if (const auto* shared = llvm::dyn_cast<llvm::GlobalVariable>(value)) {
      DeclareArray("__local", name, BytesOf(shared->getValueType()),
                   shared->getAlign().valueOrOne());
    } else if (const auto* array = llvm::dyn_cast<llvm::AllocaInst>(value)) {
      const int64_t count = llvm::cast<llvm::ConstantInt>(array->getArraySize())->getSExtValue();
      DeclareArray("__private", name, count * BytesOf(array->getAllocatedType()),
                   array->getAlign());
    } else {
      Declare(name, value->getType());
      if (llvm::isa<llvm::PHINode>(value)) Declare("next_" + name, value->getType());
    }
    return name;
  }

  std::string LabelOf(const llvm::BasicBlock* block) {
    return labels_.try_emplace(block, absl::StrCat("block", labels_.size())).first->second;
  }

  // A scalar stands for all lanes.
  std::string Lane(const Value* value, int lane = 0) {
    const auto* constant = llvm::dyn_cast<llvm::Constant>(value);
    if (constant == nullptr || llvm::isa<llvm::GlobalVariable>(value))
      return LaneOfVariable(NameOf(value), value->getType(), lane);
    if (const auto* address = llvm::dyn_cast<llvm::GEPOperator>(value))
      return "(" + Address(*address, lane) + ")";
    uses_f64_ |= value->getType()->getScalarType()->isDoubleTy();
    // Some drivers fold x * 0 and x + 0, whatever x is. No offset has its top bit set.
    if (value->getType()->isFloatTy() && constant->isZeroValue())
      return absl::StrCat("as_float(as_uint(", Literal(*constant), ") | (uint)(offset0 >> 63))");
    return value->getType()->isVectorTy() ? Lane(constant->getAggregateElement(lane))
                                          : Literal(*constant);
  }

  std::string Gathered(const llvm::Type* type, llvm::function_ref<std::string(int)> lane) {
    if (LanesOf(type) == 1) return lane(0);
    std::vector<std::string> lanes(LanesOf(type));
    for (int i = 0; i < LanesOf(type); ++i) lanes[i] = lane(i);
    if (llvm::all_equal(lanes)) lanes.resize(1);
    return absl::StrCat("((", NativeType(type), ")(", absl::StrJoin(lanes, ", "), "))");
  }

  std::string Whole(const Value* value) {
    if (!llvm::isa<llvm::Constant>(value)) return NameOf(value);
    return Gathered(value->getType(), [&](int lane) { return Lane(value, lane); });
  }

  void SetLanes(const std::string& name, const llvm::Type* type,
                llvm::function_ref<std::string(int)> lane) {
    // A vector's parts must have its elements' type.
    const auto typed = [&](int i) {
      return absl::StrCat("(", ScalarType(type), ")(", lane(i), ")");
    };
    if (IsNative(type))
      return Line(name, " = ", Gathered(type, LanesOf(type) == 1 ? lane : typed), ";");
    for (int i = 0; i < LanesOf(type); ++i)
      Line(LaneOfVariable(name, type, i), " = ", lane(i), ";");
  }

  bool Define(const llvm::Instruction& op, llvm::function_ref<std::string(int)> lane) {
    SetLanes(NameOf(&op), op.getType(), lane);
    return true;
  }

  // Generated code gives an address one index.
  std::string Address(const llvm::GEPOperator& address, int lane) {
    const Value* index = address.getOperand(1);
    return absl::StrCat(Lane(address.getPointerOperand(), lane), " + ",
                        Signed(index->getType(), Lane(index, lane)), " * ",
                        BytesOf(address.getSourceElementType()));
  }

  // `pointer` is a vector of addresses, or that of the first lane.
  std::string Element(const Value* pointer, const llvm::Type* type, int lane) {
    return absl::StrFormat("((%s %s*)%s)[%d]", AddressSpace(pointer->getType()), ScalarType(type),
                           Lane(pointer, lane), pointer->getType()->isVectorTy() ? 0 : lane);
  }

  // Empty unless one aligned access reaches the whole vector.
  std::string AlignedVector(const Value* pointer, llvm::Type* type, llvm::Align alignment) {
    if (static_cast<int64_t>(alignment.value()) < BytesOf(type)) return "";
    return absl::StrFormat("*(%s %s*)%s", AddressSpace(pointer->getType()), NativeType(type),
                           Lane(pointer));
  }

  bool Load(const llvm::LoadInst& op) {
    const Value* pointer = op.getPointerOperand();
    llvm::Type* type = op.getType();
    if (LanesOf(type) == 1 || !IsNative(type))
      return Define(op, [&](int lane) { return Element(pointer, type, lane); });
    const std::string aligned = AlignedVector(pointer, type, op.getAlign());
    Line(NameOf(&op), " = ",
         aligned.empty()
             ? absl::StrCat("vload", LanesOf(type), "(0, &", Element(pointer, type, 0), ")")
             : aligned,
         ";");
    return true;
  }

  void Store(const llvm::StoreInst& op) {
    const Value* pointer = op.getPointerOperand();
    const Value* value = op.getValueOperand();
    llvm::Type* type = value->getType();
    if (LanesOf(type) == 1 || !IsNative(type)) {
      for (int lane = 0; lane < LanesOf(type); ++lane)
        Line(Element(pointer, type, lane), " = ", Lane(value, lane), ";");
    } else if (const std::string aligned = AlignedVector(pointer, type, op.getAlign());
               !aligned.empty()) {
      Line(aligned, " = ", Whole(value), ";");
    } else {
      Line("vstore", LanesOf(type), "(", Whole(value), ", 0, &", Element(pointer, type, 0), ");");
    }
  }

  void Branch(const llvm::BranchInst& op) {
    for (const llvm::BasicBlock* target : op.successors()) {
      for (const llvm::PHINode& phi : target->phis()) {
        const Value* value = phi.getIncomingValueForBlock(op.getParent());
        if (IsNative(phi.getType())) {
          Line("next_", NameOf(&phi), " = ", Whole(value), ";");
        } else {
          SetLanes("next_" + NameOf(&phi), phi.getType(),
                   [&](int lane) { return Lane(value, lane); });
        }
      }
    }
    if (op.isConditional())
      Line("if (!", Lane(op.getCondition()), ") goto ", LabelOf(op.getSuccessor(1)), ";");
    Line("goto ", LabelOf(op.getSuccessor(0)), ";");
  }

  bool Intrinsic(const llvm::IntrinsicInst& op) {
    namespace id = llvm::Intrinsic;
    const auto operand = [&](int i) { return op.getArgOperand(i); };
    switch (op.getIntrinsicID()) {
      case id::nvvm_barrier_cta_sync_aligned_all:
        Line("barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);");
        return true;
      case id::masked_load:
      case id::masked_gather:
        return Define(op, [&](int lane) {
          return absl::StrCat(Lane(operand(1), lane), " ? ",
                              Element(operand(0), op.getType(), lane), " : ",
                              Lane(operand(2), lane));
        });
      case id::masked_store:
      case id::masked_scatter:
        for (int lane = 0; lane < LanesOf(operand(0)->getType()); ++lane)
          Line("if (", Lane(operand(2), lane), ") ",
               Element(operand(1), operand(0)->getType(), lane), " = ", Lane(operand(0), lane),
               ";");
        return true;
      case id::vector_reduce_or:
        return Define(op, [&](int /*lane*/) {
          std::string any = Lane(operand(0));
          for (int lane = 1; lane < LanesOf(operand(0)->getType()); ++lane)
            absl::StrAppend(&any, " | ", Lane(operand(0), lane));
          return any;
        });
      case id::fmuladd:
        if (!IsNative(op.getType())) return LaneByLane(op, op.arg_size());
        Line(NameOf(&op), " = multiply_add_", NativeType(op.getType()), "(", Whole(operand(0)),
             ", ", Whole(operand(1)), ", ", Whole(operand(2)), ");");
        return true;
      default:
        return LaneByLane(op, op.arg_size());
    }
  }

  bool LaneByLane(const llvm::Instruction& op, unsigned operands) {
    // The arithmetic of floats is spelt in the same way for a whole vector.
    const bool whole =
        op.isBinaryOp() && op.getType()->isFPOrFPVectorTy() && IsNative(op.getType());
    std::vector<std::string> lanes;
    for (int lane = 0; lane < (whole ? 1 : LanesOf(op.getType())); ++lane) {
      std::vector<std::string> x(operands);
      for (unsigned i = 0; i < operands; ++i)
        x[i] = whole ? Whole(op.getOperand(i)) : Lane(op.getOperand(i), lane);
      const std::optional<std::string> expression = LaneExpression(op, x);
      if (!expression) return false;
      lanes.push_back(*expression);
    }
    if (!whole) return Define(op, [&](int lane) { return lanes[lane]; });
    Line(NameOf(&op), " = ", lanes.front(), ";");
    return true;
  }

  // `chosen` where `index` is `lane`, and else `other`.
  std::string AtLane(const Value* index, int lane, const std::string& chosen,
                     const std::string& other) {
    if (const auto* known = llvm::dyn_cast<llvm::ConstantInt>(index))
      return known->equalsInt(lane) ? chosen : other;
    return absl::StrCat("(", Lane(index), " == ", lane, " ? ", chosen, " : ", other, ")");
  }

  bool Rearrange(const llvm::Instruction& op) {
    const Value* vector = op.getOperand(0);
    const int lanes = LanesOf(vector->getType());
    return Define(op, [&](int lane) {
      if (const auto* shuffle = llvm::dyn_cast<llvm::ShuffleVectorInst>(&op)) {
        const int from = std::max(shuffle->getMaskValue(lane), 0);
        return Lane(op.getOperand(from / lanes), from % lanes);
      }
      if (llvm::isa<llvm::InsertElementInst>(op))
        return AtLane(op.getOperand(2), lane, Lane(op.getOperand(1)), Lane(vector, lane));
      std::string found = Lane(vector);
      for (int i = 1; i < lanes; ++i) found = AtLane(op.getOperand(1), i, Lane(vector, i), found);
      return found;
    });
  }

  // Returns whether it knows the instruction.
  bool PrintInstruction(const llvm::Instruction& op) {
    using I = llvm::Instruction;
    switch (op.getOpcode()) {
      case I::Alloca:
        break;
      case I::Ret:
        Line("return;");
        break;
      case I::Br:
        Branch(llvm::cast<llvm::BranchInst>(op));
        break;
      case I::Store:
        Store(llvm::cast<llvm::StoreInst>(op));
        break;
      case I::AtomicRMW:
        Line("atomic_max(&", Element(op.getOperand(0), op.getType(), 0), ", ",
             Lane(op.getOperand(1)), ");");
        return llvm::cast<llvm::AtomicRMWInst>(op).getOperation() == llvm::AtomicRMWInst::UMax &&
               op.getType()->isIntegerTy(32) && op.use_empty();
      case I::PHI:
        if (!IsNative(op.getType()))
          return Define(op, [&](int lane) {
            return LaneOfVariable("next_" + NameOf(&op), op.getType(), lane);
          });
        Line(NameOf(&op), " = next_", NameOf(&op), ";");
        break;
      case I::Load:
        return Load(llvm::cast<llvm::LoadInst>(op));
      case I::GetElementPtr:
        return Define(op,
                      [&](int lane) { return Address(llvm::cast<llvm::GEPOperator>(op), lane); });
      case I::ShuffleVector:
      case I::InsertElement:
      case I::ExtractElement:
        return Rearrange(op);
      case I::Call:
        return llvm::isa<llvm::IntrinsicInst>(op) && Intrinsic(llvm::cast<llvm::IntrinsicInst>(op));
      default:
        return LaneByLane(op, op.getNumOperands());
    }
    return true;
  }

  const llvm::Function& function_;
  std::map<const Value*, std::string> names_;
  std::map<const llvm::BasicBlock*, std::string> labels_;
  std::string declarations_;
  std::string body_;
  bool uses_f64_ = false;
};

}  // namespace

absl::StatusOr<std::string> PrintSource(mlir::ModuleOp module, bool has_f64) {
  GS_ASSIGN_OR_RETURN(const std::unique_ptr<LlvmModule> translated, LlvmModule::Translate(module));
  GS_RETURN_IF_ERROR(translated->RunPasses(kCleanUp));
  std::string kernels;
  bool uses_f64 = false;
  for (const llvm::Function& function : translated->module()) {
    if (function.isDeclaration()) continue;
    KernelPrinter printer(function);
    GS_ASSIGN_OR_RETURN(const std::string kernel, printer.Print());
    kernels += kernel;
    uses_f64 |= printer.uses_f64();
  }
  if (uses_f64 && !has_f64)
    return absl::UnimplementedError(
        "this OpenCL device has no f64; export the model in f32, or use --device=cpu");
  return Preamble(uses_f64) + kernels;
}

}  // namespace gemmsmith::opencl
