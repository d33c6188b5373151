// The two dialects and their attributes, and the syntax of the ops that have no class.
//
// An op that is only another spelling of other ops, such as stablehlo.dot, is parsed here without
// being registered. Import then checks and replaces it.

#include "ir/stablehlo/ops.h"
#include "ir/stablehlo/syntax.h"
#include "ir/types.h"
#include "llvm/ADT/StringSwitch.h"
#include "mlir/IR/DialectImplementation.h"

// Generated.
#include "ir/stablehlo/chlo_dialect.cc.inc"
#include "ir/stablehlo/enums.cc.inc"
#include "ir/stablehlo/stablehlo_dialect.cc.inc"
#define GET_ATTRDEF_CLASSES
#include "ir/stablehlo/attributes.cc.inc"

namespace gemmsmith::stablehlo {
namespace {

using mlir::failure;
using mlir::OpAsmParser;
using mlir::ParseResult;

// Attributes that no supported op reads stay text, so that an op is refused by its own name.
mlir::Attribute ParseAttribute(const mlir::Dialect& dialect, mlir::DialectAsmParser& parser,
                               mlir::Type type) {
  llvm::StringRef mnemonic;
  mlir::Attribute attribute;
  if (generatedAttributeParser(parser, &mnemonic, type, attribute).has_value()) return attribute;
  mlir::Builder& builder = parser.getBuilder();
  return mlir::OpaqueAttr::get(builder.getStringAttr(dialect.getNamespace()),
                               parser.getFullSymbolSpec(), builder.getNoneType());
}

// `{attributes} : (A, B) -> C`.
ParseResult ParseSignature(OpAsmParser& parser, llvm::ArrayRef<UnresolvedOperand> operands,
                           mlir::OperationState& state) {
  mlir::FunctionType signature;
  if (parser.parseOptionalAttrDict(state.attributes) || parser.parseColonType(signature)) {
    return failure();
  }
  state.addTypes(signature.getResults());
  return parser.resolveOperands(operands, signature.getInputs(), parser.getNameLoc(),
                                state.operands);
}

// `%a, %b, dims = [1, 2]`, or `%a, dim = 1`.
ParseResult ParseWithField(OpAsmParser& parser, mlir::OperationState& state) {
  using Field = std::pair<llvm::StringRef, llvm::StringRef>;
  const auto [keyword, attribute] =
      llvm::StringSwitch<Field>(state.name.stripDialect())
          .Case("broadcast", {"sizes", "broadcast_sizes"})
          .Case("dynamic_broadcast_in_dim", {"dims", "broadcast_dimensions"})
          .Case("dynamic_iota", {"dim", "iota_dimension"})
          .Default({"dim", "dimension"});
  llvm::SmallVector<UnresolvedOperand> operands;
  mlir::IntegerAttr one;
  mlir::DenseI64ArrayAttr list;
  return failure(parseOperandsWithComma(parser, operands) || parser.parseKeyword(keyword) ||
                 parser.parseEqual() ||
                 (keyword == "dim" ? parser.parseAttribute(one, parser.getBuilder().getI64Type(),
                                                           attribute, state.attributes)
                                   : parser.parseCustomAttributeWithFallback(list, {}, attribute,
                                                                             state.attributes)) ||
                 ParseSignature(parser, operands, state));
}

ParseResult ParseDot(OpAsmParser& parser, mlir::OperationState& state) {
  llvm::SmallVector<UnresolvedOperand> operands(2);
  mlir::ArrayAttr precision;
  DotAlgorithmAttr algorithm;
  if (parser.parseOperand(operands[0]) || parser.parseComma() || parser.parseOperand(operands[1]) ||
      parseDotPrecision(parser, precision, algorithm)) {
    return failure();
  }
  if (precision) state.addAttribute("precision_config", precision);
  if (algorithm) state.addAttribute("algorithm", algorithm);
  return ParseSignature(parser, operands, state);
}

ParseResult ParseCustomCall(OpAsmParser& parser, mlir::OperationState& state) {
  mlir::StringAttr target;
  llvm::SmallVector<UnresolvedOperand> operands;
  if (parser.parseSymbolName(target, "call_target_name", state.attributes) ||
      parser.parseOperandList(operands, OpAsmParser::Delimiter::Paren)) {
    return failure();
  }
  return ParseSignature(parser, operands, state);
}

ParseResult ParseComposite(OpAsmParser& parser, mlir::OperationState& state) {
  std::string name;
  llvm::SmallVector<UnresolvedOperand> operands;
  if (parser.parseString(&name) || parser.parseOperandList(operands)) return failure();
  state.addAttribute("name", parser.getBuilder().getStringAttr(name));
  return ParseSignature(parser, operands, state);
}

// `%a, lower = true : A`.
ParseResult ParseCholesky(OpAsmParser& parser, mlir::OperationState& state) {
  UnresolvedOperand operand;
  mlir::BoolAttr lower;
  mlir::Type type;
  if (parser.parseOperand(operand) ||
      (succeeded(parser.parseOptionalComma()) &&
       (parser.parseKeyword("lower") || parser.parseEqual() ||
        parser.parseAttribute(lower, "lower", state.attributes))) ||
      parser.parseOptionalAttrDict(state.attributes) || parser.parseColonType(type)) {
    return failure();
  }
  auto signature = mlir::dyn_cast<mlir::FunctionType>(type);
  if (!signature) signature = parser.getBuilder().getFunctionType(type, type);
  state.addTypes(signature.getResults());
  return parser.resolveOperands(llvm::ArrayRef(operand), signature.getInputs(), parser.getNameLoc(),
                                state.operands);
}

// `%a, %b : A, B`, or `()`.
ParseResult ParseBarrier(OpAsmParser& parser, mlir::OperationState& state) {
  if (parser.parseOptionalAttrDict(state.attributes)) return failure();
  if (succeeded(parser.parseOptionalLParen())) return parser.parseRParen();
  llvm::SmallVector<UnresolvedOperand> operands;
  return failure(
      parser.parseOperandList(operands) || parser.parseColonTypeList(state.types) ||
      parser.resolveOperands(operands, state.types, parser.getNameLoc(), state.operands));
}

using Parser = ParseResult (*)(OpAsmParser&, mlir::OperationState&);

std::optional<mlir::Dialect::ParseOpHook> HookFor(llvm::StringRef name) {
  const Parser parser =
      llvm::StringSwitch<Parser>(name)
          .Case("stablehlo.cholesky", ParseCholesky)
          .Case("stablehlo.composite", ParseComposite)
          .Case("stablehlo.custom_call", ParseCustomCall)
          .Case("stablehlo.dot", ParseDot)
          .Cases({"stablehlo.broadcast", "stablehlo.dynamic_broadcast_in_dim",
                  "stablehlo.dynamic_iota", "stablehlo.get_dimension_size"},
                 ParseWithField)
          .Case("stablehlo.optimization_barrier", ParseBarrier)
          .Case("chlo.constant", ConstantOp::parse)
          .Cases({"stablehlo.dynamic_reshape", "stablehlo.imag", "stablehlo.real", "chlo.conj",
                  "chlo.is_inf", "chlo.is_neg_inf", "chlo.is_pos_inf"},
                 ParseElementwise)
          .Cases({"chlo.digamma", "chlo.lgamma", "chlo.polygamma", "chlo.zeta"}, ParseElementwise)
          .Cases({"stablehlo.dynamic_pad", "stablehlo.real_dynamic_slice"}, ParseElementwise)
          .Cases({"stablehlo.uniform_dequantize", "stablehlo.uniform_quantize"}, ParseElementwise)
          .StartsWith("chlo.broadcast_", ParseElementwise)
          .Default(nullptr);
  if (parser == nullptr) return std::nullopt;
  return mlir::Dialect::ParseOpHook(*parser);
}

// `budget` bounds the work, since a type may name one tuple many times over.
bool IsSupportedWithin(mlir::Type type, int64_t& budget) {
  if (--budget < 0) return false;
  auto tuple = mlir::dyn_cast<mlir::TupleType>(type);
  if (!tuple) return IsSupportedTensor(type);
  return llvm::all_of(tuple, [&](mlir::Type part) { return IsSupportedWithin(part, budget); });
}

}  // namespace

bool IsSupportedTensor(mlir::Type type) {
  auto tensor = mlir::dyn_cast<mlir::RankedTensorType>(type);
  if (!tensor || tensor.getEncoding() ||
      ToElementType(tensor.getElementType()) == proto::ELEMENT_TYPE_UNSPECIFIED) {
    return false;
  }
  int64_t count = 1;
  for (int64_t size : tensor.getShape()) {
    if (size < 0 || size > kMaxElements / count) return false;
    count *= std::max<int64_t>(size, 1);
  }
  return true;
}

bool IsSupportedTensorOrTuple(mlir::Type type) {
  int64_t budget = 1 << 20;
  return IsSupportedWithin(type, budget);
}

void StablehloDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "ir/stablehlo/attributes.cc.inc"
      >();
  registerElementwiseOps();
  registerInputOps();
  registerOps();
  allowUnknownOperations();
  allowUnknownTypes();
}

void ChloDialect::initialize() {
  registerElementwiseOps();
  registerOps();
  allowUnknownOperations();
}

mlir::Attribute StablehloDialect::parseAttribute(mlir::DialectAsmParser& parser,
                                                 mlir::Type type) const {
  return ParseAttribute(*this, parser, type);
}

// CHLO's comparison attributes are spelled like StableHLO's, and are read as those.
mlir::Attribute ChloDialect::parseAttribute(mlir::DialectAsmParser& parser, mlir::Type type) const {
  return ParseAttribute(*this, parser, type);
}

void StablehloDialect::printAttribute(mlir::Attribute attribute,
                                      mlir::DialectAsmPrinter& printer) const {
  static_cast<void>(generatedAttributePrinter(attribute, printer));
}

std::optional<mlir::Dialect::ParseOpHook> StablehloDialect::getParseOperationHook(
    llvm::StringRef name) const {
  return HookFor(name);
}

std::optional<mlir::Dialect::ParseOpHook> ChloDialect::getParseOperationHook(
    llvm::StringRef name) const {
  return HookFor(name);
}

mlir::Operation* StablehloDialect::materializeConstant(mlir::OpBuilder& builder,
                                                       mlir::Attribute value, mlir::Type type,
                                                       mlir::Location location) {
  auto dense = mlir::dyn_cast<mlir::DenseElementsAttr>(value);
  if (!dense || dense.getType() != type) return nullptr;
  return ConstantOp::create(builder, location, dense);
}

mlir::Attribute ConvDimensionNumbersAttr::parse(mlir::AsmParser& parser, mlir::Type) {
  ConvDimensionNumbersAttr numbers;
  if (parser.parseLess() || parseConvDimensions(parser, numbers) || parser.parseGreater()) {
    return {};
  }
  return numbers;
}

void ConvDimensionNumbersAttr::print(mlir::AsmPrinter& printer) const {
  printer << "<";
  printConvDimensions(printer, nullptr, *this);
  printer << ">";
}

}  // namespace gemmsmith::stablehlo
