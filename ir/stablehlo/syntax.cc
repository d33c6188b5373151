#include "ir/stablehlo/syntax.h"

#include <array>
#include <string>

#include "ir/stablehlo/elementwise.h"
#include "ir/types.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace gemmsmith::stablehlo {
namespace {

using mlir::failure;
using mlir::OpAsmParser;
using mlir::OpAsmPrinter;
using mlir::ParseResult;
using mlir::success;
using Delimiter = mlir::AsmParser::Delimiter;
using Integers = llvm::SmallVector<int64_t>;

ParseResult ParseList(mlir::AsmParser& parser, Integers& values) {
  return parser.parseCommaSeparatedList(Delimiter::Square,
                                        [&] { return parser.parseInteger(values.emplace_back()); });
}

// `= [0] x [1]`.
ParseResult ParseDimensionPair(OpAsmParser& parser, Integers& lhs, Integers& rhs) {
  return failure(parser.parseEqual() || ParseList(parser, lhs) || parser.parseKeyword("x") ||
                 ParseList(parser, rhs));
}

// One tensor's part of a convolution's dimensions. `letters` names its two that are not spatial.
ParseResult ParseConvLayout(mlir::AsmParser& parser, llvm::StringRef letters, Integers& positions) {
  const llvm::SMLoc start = parser.getCurrentLocation();
  Integers roles;
  const auto parse_role = [&]() -> ParseResult {
    int32_t spatial = 0;
    if (mlir::OptionalParseResult number = parser.parseOptionalInteger(spatial);
        number.has_value()) {
      roles.push_back(spatial < 0 ? -1 : int64_t{spatial} + 2);
      return *number;
    }
    llvm::StringRef letter;
    if (parser.parseKeyword(&letter)) return failure();
    roles.push_back(letter.size() == 1 ? static_cast<int64_t>(letters.find(letter)) : -1);
    return success();
  };
  if (parser.parseCommaSeparatedList(Delimiter::Square, parse_role)) return failure();
  positions.assign(std::max<size_t>(roles.size(), 2), -1);
  for (auto [position, role] : llvm::enumerate(roles)) {
    if (role >= 0 && role < std::ssize(positions)) positions[role] = position;
  }
  if (llvm::is_contained(positions, -1)) {
    return parser.emitError(start) << "expected " << letters.take_front() << ", "
                                   << letters.take_back() << " and each spatial number once";
  }
  return success();
}

// `input_batch_dimension = 0, ...`, in any order. A list that is left out is empty.
ParseResult ParseRawConvLayouts(mlir::AsmParser& parser, std::array<Integers, 3>& layouts) {
  const llvm::SMLoc start = parser.getCurrentLocation();
  layouts.fill({0, 0});
  const auto parse_field = [&]() -> ParseResult {
    llvm::StringRef name;
    if (parser.parseKeyword(&name) || parser.parseEqual()) return failure();
    const bool of_kernel = name.consume_front("kernel_");
    Integers& layout = layouts[of_kernel ? 1 : name.consume_front("input_") ? 0 : 2];
    if (name.ends_with("spatial_dimensions")) return ParseList(parser, layout);
    return parser.parseInteger(layout[name.contains(of_kernel ? "input" : "batch") ? 0 : 1]);
  };
  if (parser.parseCommaSeparatedList(parse_field)) return failure();
  if (llvm::all_of(layouts, mlir::isPermutationVector)) return success();
  return parser.emitError(start, "expected each dimension of each tensor once");
}

void PrintConvLayout(mlir::AsmPrinter& printer, llvm::StringRef letters,
                     llvm::ArrayRef<int64_t> positions) {
  llvm::SmallVector<std::string> names(positions.size());
  for (auto [role, position] : llvm::enumerate(positions)) {
    names[position] = role < 2 ? letters.substr(role, 1).str() : std::to_string(role - 2);
  }
  printer << "[";
  llvm::interleaveComma(names, printer.getStream());
  printer << "]";
}

// The op that `applies` can stand for, or null.
mlir::Operation* AppliedOp(ReduceOp reduce) {
  mlir::Block& body = reduce.getBody().front();
  if (reduce.getInputs().size() != 1 || !llvm::hasNItems(body, 2)) return nullptr;
  mlir::Operation* op = &body.front();
  const mlir::Type scalar = reduce.getInitValues().front().getType();
  const bool plain = ElementwiseKind(op) && op->getAttrDictionary().empty() &&
                     llvm::equal(op->getOperands(), body.getArguments()) &&
                     llvm::equal(op->getResults(), body.back().getOperands()) &&
                     op->getResult(0).getType() == scalar;
  return plain ? op : nullptr;
}

ParseResult BuildAppliedBody(OpAsmParser& parser, mlir::OperationState& state, llvm::StringRef name,
                             mlir::FunctionType signature) {
  // MHLO has the same syntax.
  const std::string own = (name.starts_with("mhlo.") ? "stable" + name.drop_front() : name).str();
  auto registered = mlir::RegisteredOperationName::lookup(own, parser.getContext());
  if (!registered || signature.getNumInputs() != 2) {
    return parser.emitError(parser.getNameLoc())
           << "cannot apply '" << name << "'; it needs one input and a binary elementwise op";
  }
  const mlir::Type scalar = signature.getInput(1);
  mlir::OpBuilder builder(parser.getContext());
  mlir::Block* body = builder.createBlock(state.addRegion(), {}, {scalar, scalar},
                                          {state.location, state.location});
  mlir::Operation* op =
      builder.create(state.location, registered->getIdentifier(), body->getArguments(), scalar);
  ReturnOp::create(builder, state.location, op->getResults());
  if (ElementwiseKind(op)) return success();
  return parser.emitError(parser.getNameLoc()) << "cannot apply '" << name << "' to two elements";
}

// `reducer(%a: A, %c: A) (%b: B, %d: B) {...}`, whose block takes %a, %b, %c, %d.
ParseResult ParseReducer(OpAsmParser& parser, mlir::OperationState& state) {
  if (parser.parseKeyword("reducer")) return failure();
  llvm::SmallVector<OpAsmParser::Argument> accumulators;
  llvm::SmallVector<OpAsmParser::Argument> elements;
  while (succeeded(parser.parseOptionalLParen())) {
    if (parser.parseArgument(accumulators.emplace_back(), /*allowType=*/true) ||
        parser.parseComma() || parser.parseArgument(elements.emplace_back(), /*allowType=*/true) ||
        parser.parseRParen()) {
      return failure();
    }
  }
  accumulators.append(elements);
  return parser.parseRegion(*state.addRegion(), accumulators);
}

}  // namespace

mlir::FailureOr<Integers> ParseIntegers(mlir::AsmParser& parser) {
  Integers values;
  if (ParseList(parser, values)) return failure();
  return values;
}

void PrintIntegers(mlir::AsmPrinter& printer, llvm::ArrayRef<int64_t> values) {
  printer << "[";
  llvm::interleaveComma(values, printer.getStream());
  printer << "]";
}

ParseResult ParseElementwise(OpAsmParser& parser, mlir::OperationState& state) {
  llvm::SmallVector<UnresolvedOperand> operands;
  llvm::SmallVector<mlir::Type> types;
  if (parser.parseOperandList(operands) || parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonTypeList(types)) {
    return failure();
  }
  if (auto function = mlir::dyn_cast<mlir::FunctionType>(types[0]); function && types.size() == 1) {
    state.addTypes(function.getResults());
    types.assign(function.getInputs().begin(), function.getInputs().end());
  } else if (succeeded(parser.parseOptionalArrow())) {
    if (parser.parseType(state.types.emplace_back())) return failure();
  } else {
    state.addTypes(types.back());
    if (types.size() < operands.size()) types.resize(operands.size(), state.types.back());
  }
  return parser.resolveOperands(operands, types, parser.getNameLoc(), state.operands);
}

void PrintElementwise(OpAsmPrinter& printer, mlir::Operation* op) {
  printer << " " << op->getOperands();
  printer.printOptionalAttrDict(op->getAttrDictionary().getValue());
  printer << " : ";
  const mlir::Type result = op->getResult(0).getType();
  if (op->getName().getDialectNamespace() == ChloDialect::getDialectNamespace()) {
    printer << op->getOperandTypes() << " -> " << result;
  } else if (ElementwiseKind(op) == Elementwise::kSelect) {
    printer << op->getOperand(0).getType() << ", " << result;
  } else if (llvm::all_of(op->getOperandTypes(), [&](mlir::Type type) { return type == result; })) {
    printer << result;
  } else {
    printer.printFunctionalType(op);
  }
}

ParseResult parseFloatFormat(OpAsmParser& parser, mlir::IntegerAttr& exponent,
                             mlir::IntegerAttr& mantissa) {
  const llvm::SMLoc start = parser.getCurrentLocation();
  llvm::StringRef text;
  if (parser.parseKeyword(&text)) return failure();
  int32_t exponent_bits = 0;
  int32_t mantissa_bits = 0;
  if (!text.consume_front("e") || text.consumeInteger(10, exponent_bits) ||
      !text.consume_front("m") || text.getAsInteger(10, mantissa_bits)) {
    return parser.emitError(start, "expected a format such as e5m10");
  }
  exponent = parser.getBuilder().getI32IntegerAttr(exponent_bits);
  mantissa = parser.getBuilder().getI32IntegerAttr(mantissa_bits);
  return success();
}

void printFloatFormat(OpAsmPrinter& printer, mlir::Operation*, mlir::IntegerAttr exponent,
                      mlir::IntegerAttr mantissa) {
  printer << "e" << exponent.getInt() << "m" << mantissa.getInt();
}

ParseResult parseSameType(OpAsmParser& parser, mlir::Type& operand, mlir::Type& result) {
  if (parser.parseType(result)) return failure();
  operand = result;
  auto function = mlir::dyn_cast<mlir::FunctionType>(result);
  if (function && function.getNumInputs() == 1 && function.getNumResults() == 1) {
    operand = function.getInput(0);
    result = function.getResult(0);
  }
  return success();
}

void printSameType(OpAsmPrinter& printer, mlir::Operation*, mlir::Type, mlir::Type result) {
  printer << result;
}

ParseResult parseSliceRanges(OpAsmParser& parser, mlir::DenseI64ArrayAttr& starts,
                             mlir::DenseI64ArrayAttr& limits, mlir::DenseI64ArrayAttr& strides) {
  std::array<Integers, 3> lists;
  const auto parse_range = [&]() -> ParseResult {
    if (parser.parseInteger(lists[0].emplace_back()) || parser.parseColon() ||
        parser.parseInteger(lists[1].emplace_back())) {
      return failure();
    }
    lists[2].push_back(1);
    if (failed(parser.parseOptionalColon())) return success();
    return parser.parseInteger(lists[2].back());
  };
  if (parser.parseCommaSeparatedList(Delimiter::Square, parse_range)) return failure();
  starts = parser.getBuilder().getDenseI64ArrayAttr(lists[0]);
  limits = parser.getBuilder().getDenseI64ArrayAttr(lists[1]);
  strides = parser.getBuilder().getDenseI64ArrayAttr(lists[2]);
  return success();
}

void printSliceRanges(OpAsmPrinter& printer, mlir::Operation*, llvm::ArrayRef<int64_t> starts,
                      llvm::ArrayRef<int64_t> limits, llvm::ArrayRef<int64_t> strides) {
  printer << "[";
  for (size_t d = 0; d < starts.size(); ++d) {
    printer << (d == 0 ? "" : ", ") << starts[d] << ":" << limits[d];
    if (strides[d] != 1) printer << ":" << strides[d];
  }
  printer << "]";
}

ParseResult parseOperandsWithComma(OpAsmParser& parser,
                                   llvm::SmallVectorImpl<UnresolvedOperand>& operands) {
  while (true) {
    UnresolvedOperand operand;
    const mlir::OptionalParseResult parsed = parser.parseOptionalOperand(operand);
    if (!parsed.has_value()) return success();
    if (failed(*parsed) || parser.parseComma()) return failure();
    operands.push_back(operand);
  }
}

void printOperandsWithComma(OpAsmPrinter& printer, mlir::Operation*, mlir::OperandRange operands) {
  for (mlir::Value operand : operands) printer << " " << operand << ",";
}

ParseResult parseDotDimensions(OpAsmParser& parser, DotDimensionNumbersAttr& numbers) {
  std::array<Integers, 4> lists;
  if (succeeded(parser.parseOptionalKeyword("batching_dims")) &&
      (ParseDimensionPair(parser, lists[0], lists[1]) || parser.parseComma())) {
    return failure();
  }
  if (parser.parseKeyword("contracting_dims") || ParseDimensionPair(parser, lists[2], lists[3])) {
    return failure();
  }
  numbers =
      DotDimensionNumbersAttr::get(parser.getContext(), lists[0], lists[1], lists[2], lists[3]);
  return success();
}

void printDotDimensions(OpAsmPrinter& printer, mlir::Operation*, DotDimensionNumbersAttr numbers) {
  const auto print_pair = [&](llvm::ArrayRef<int64_t> lhs, llvm::ArrayRef<int64_t> rhs) {
    PrintIntegers(printer, lhs);
    printer << " x ";
    PrintIntegers(printer, rhs);
  };
  if (!numbers.getLhsBatchingDimensions().empty()) {
    printer << "batching_dims = ";
    print_pair(numbers.getLhsBatchingDimensions(), numbers.getRhsBatchingDimensions());
    printer << ", ";
  }
  printer << "contracting_dims = ";
  print_pair(numbers.getLhsContractingDimensions(), numbers.getRhsContractingDimensions());
}

ParseResult parseDotPrecision(OpAsmParser& parser, mlir::ArrayAttr& precision,
                              DotAlgorithmAttr& algorithm) {
  if (failed(parser.parseOptionalComma())) return success();
  if (succeeded(parser.parseOptionalKeyword("precision"))) {
    llvm::SmallVector<mlir::Attribute> list;
    const auto parse_one = [&] {
      return success(!!list.emplace_back(PrecisionAttr::parse(parser, {})));
    };
    if (parser.parseEqual() ||
        parser.parseCommaSeparatedList(Delimiter::Square,
                                       [&]() -> ParseResult { return parse_one(); })) {
      return failure();
    }
    precision = parser.getBuilder().getArrayAttr(list);
    if (failed(parser.parseOptionalComma())) return success();
  }
  if (parser.parseKeyword("algorithm") || parser.parseEqual()) return failure();
  return parser.parseCustomAttributeWithFallback(algorithm);
}

void printDotPrecision(OpAsmPrinter& printer, mlir::Operation*, mlir::ArrayAttr precision,
                       DotAlgorithmAttr algorithm) {
  if (precision) {
    printer << ", precision = [";
    llvm::interleaveComma(precision.getAsRange<PrecisionAttr>(), printer,
                          [&](PrecisionAttr one) { printer << stringifyEnum(one.getValue()); });
    printer << "]";
  }
  if (algorithm) {
    printer << ", algorithm = ";
    algorithm.print(printer);
  }
}

ParseResult parseConvDimensions(mlir::AsmParser& parser, ConvDimensionNumbersAttr& numbers) {
  std::array<Integers, 3> layouts;
  auto& [input, kernel, output] = layouts;
  if (succeeded(parser.parseOptionalKeyword("raw"))) {
    if (ParseRawConvLayouts(parser, layouts)) return failure();
  } else if (ParseConvLayout(parser, "bf", input) || parser.parseKeyword("x") ||
             ParseConvLayout(parser, "io", kernel) || parser.parseArrow() ||
             ParseConvLayout(parser, "bf", output)) {
    return failure();
  }
  numbers = ConvDimensionNumbersAttr::get(parser.getContext(), input, kernel, output);
  return success();
}

void printConvDimensions(mlir::AsmPrinter& printer, mlir::Operation*,
                         ConvDimensionNumbersAttr numbers) {
  PrintConvLayout(printer, "bf", numbers.getInput());
  printer << "x";
  PrintConvLayout(printer, "io", numbers.getKernel());
  printer << "->";
  PrintConvLayout(printer, "bf", numbers.getOutput());
}

ParseResult ConstantOp::parse(OpAsmParser& parser, mlir::OperationState& state) {
  if (succeeded(parser.parseOptionalLParen())) {  // `() {value = ...} : () -> T`, from old files.
    mlir::FunctionType signature;
    if (parser.parseRParen() || parser.parseOptionalAttrDict(state.attributes) ||
        parser.parseColonType(signature)) {
      return failure();
    }
    state.addTypes(signature.getResults());
    return success();
  }
  mlir::ElementsAttr value;
  if (parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseAttribute(value, "value", state.attributes)) {
    return failure();
  }
  state.addTypes(value.getType());
  return success();
}

void ConstantOp::print(OpAsmPrinter& printer) {
  printer.printOptionalAttrDict((*this)->getAttrs(), {"value"});
  printer << " " << getValueAttr();
}

ParseResult ReduceOp::parse(OpAsmParser& parser, mlir::OperationState& state) {
  llvm::SmallVector<UnresolvedOperand> operands;
  llvm::SmallVector<UnresolvedOperand> initial;
  const auto parse_pair = [&]() -> ParseResult {
    return failure(parser.parseLParen() || parser.parseOperand(operands.emplace_back()) ||
                   parser.parseKeyword("init") || parser.parseColon() ||
                   parser.parseOperand(initial.emplace_back()) || parser.parseRParen());
  };
  if (parser.parseCommaSeparatedList(parse_pair)) return failure();
  operands.append(initial);

  llvm::StringRef applied;
  if (succeeded(parser.parseOptionalKeyword("applies")) && parser.parseKeyword(&applied)) {
    return failure();
  }
  Integers dimensions;
  mlir::FunctionType signature;
  if (parser.parseKeyword("across") || parser.parseKeyword("dimensions") || parser.parseEqual() ||
      ParseList(parser, dimensions) || parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonType(signature) ||
      parser.resolveOperands(operands, signature.getInputs(), parser.getNameLoc(),
                             state.operands)) {
    return failure();
  }
  state.addAttribute("dimensions", parser.getBuilder().getDenseI64ArrayAttr(dimensions));
  state.addTypes(signature.getResults());
  return applied.empty() ? ParseReducer(parser, state)
                         : BuildAppliedBody(parser, state, applied, signature);
}

void ReduceOp::print(OpAsmPrinter& printer) {
  const size_t count = getInputs().size();
  for (size_t i = 0; i < count; ++i) {
    printer << (i == 0 ? "(" : ", (") << getInputs()[i] << " init: " << getInitValues()[i] << ")";
  }
  mlir::Operation* applied = AppliedOp(*this);
  if (applied != nullptr) printer << " applies " << applied->getName().getStringRef();
  printer << " across dimensions = ";
  PrintIntegers(printer, getDimensions());
  printer.printOptionalAttrDict((*this)->getAttrs(), {"dimensions"});
  printer << " : ";
  printer.printFunctionalType(*this);
  if (applied != nullptr) return;
  printer.printNewline();
  printer << " reducer";
  for (size_t i = 0; i < count; ++i) {
    printer << "(";
    printer.printRegionArgument(getBody().getArgument(i));
    printer << ", ";
    printer.printRegionArgument(getBody().getArgument(count + i));
    printer << ") ";
  }
  printer.printRegion(getBody(), /*printEntryBlockArgs=*/false);
}

ParseResult WhileOp::parse(OpAsmParser& parser, mlir::OperationState& state) {
  llvm::SmallVector<OpAsmParser::Argument> arguments;
  llvm::SmallVector<UnresolvedOperand> operands;
  if (parser.parseAssignmentList(arguments, operands) ||
      (!operands.empty() && parser.parseColonTypeList(state.types)) ||
      parser.resolveOperands(operands, state.types, parser.getNameLoc(), state.operands) ||
      parser.parseOptionalAttrDictWithKeyword(state.attributes)) {
    return failure();
  }
  for (auto [argument, type] : llvm::zip(arguments, state.types)) argument.type = type;
  return failure(parser.parseKeyword("cond") || parser.parseRegion(*state.addRegion(), arguments) ||
                 parser.parseKeyword("do") || parser.parseRegion(*state.addRegion(), arguments));
}

// The printer numbers sibling regions alike, so the body's arguments have the condition's names.
void WhileOp::print(OpAsmPrinter& printer) {
  printer << "(";
  for (auto [i, operand] : llvm::enumerate(getOperands())) {
    printer << (i == 0 ? "" : ", ") << getCond().getArgument(i) << " = " << operand;
  }
  printer << ")";
  if (getNumOperands() != 0) printer << " : " << getOperandTypes();
  printer.printOptionalAttrDictWithKeyword((*this)->getAttrs());
  printer.printNewline();
  printer << "cond ";
  printer.printRegion(getCond(), /*printEntryBlockArgs=*/false);
  printer << " do ";
  printer.printRegion(getBody(), /*printEntryBlockArgs=*/false);
}

}  // namespace gemmsmith::stablehlo
