// Pieces of StableHLO's pretty syntax that several ops share.

#ifndef GEMMSMITH_IR_STABLEHLO_SYNTAX_H_
#define GEMMSMITH_IR_STABLEHLO_SYNTAX_H_

#include <cstdint>

#include "ir/stablehlo/ops.h"

namespace gemmsmith::stablehlo {

using UnresolvedOperand = mlir::OpAsmParser::UnresolvedOperand;

// `[1, 2, 3]`.
mlir::FailureOr<llvm::SmallVector<int64_t>> ParseIntegers(mlir::AsmParser& parser);
void PrintIntegers(mlir::AsmPrinter& printer, llvm::ArrayRef<int64_t> values);

// Operands, attributes and one of the signatures `(A, B) -> C`, `A, B -> C`, `A` or, for select,
// `Pred, A`.
mlir::ParseResult ParseElementwise(mlir::OpAsmParser& parser, mlir::OperationState& state);
void PrintElementwise(mlir::OpAsmPrinter& printer, mlir::Operation* op);

// The rest are named as ODS names its `custom` directives.

// `e5m10`.
mlir::ParseResult parseFloatFormat(mlir::OpAsmParser& parser, mlir::IntegerAttr& exponent,
                                   mlir::IntegerAttr& mantissa);
void printFloatFormat(mlir::OpAsmPrinter& printer, mlir::Operation*, mlir::IntegerAttr exponent,
                      mlir::IntegerAttr mantissa);

// `A`, or `(A) -> B`.
mlir::ParseResult parseSameType(mlir::OpAsmParser& parser, mlir::Type& operand, mlir::Type& result);
void printSameType(mlir::OpAsmPrinter& printer, mlir::Operation*, mlir::Type operand,
                   mlir::Type result);

// `[0:4, 1:7:2]`.
mlir::ParseResult parseSliceRanges(mlir::OpAsmParser& parser, mlir::DenseI64ArrayAttr& starts,
                                   mlir::DenseI64ArrayAttr& limits,
                                   mlir::DenseI64ArrayAttr& strides);
void printSliceRanges(mlir::OpAsmPrinter& printer, mlir::Operation*, llvm::ArrayRef<int64_t> starts,
                      llvm::ArrayRef<int64_t> limits, llvm::ArrayRef<int64_t> strides);

// `%a, %b,`.
mlir::ParseResult parseOperandsWithComma(mlir::OpAsmParser& parser,
                                         llvm::SmallVectorImpl<UnresolvedOperand>& operands);
void printOperandsWithComma(mlir::OpAsmPrinter& printer, mlir::Operation*,
                            mlir::OperandRange operands);

// `batching_dims = [0] x [0], contracting_dims = [2] x [1]`.
mlir::ParseResult parseDotDimensions(mlir::OpAsmParser& parser, DotDimensionNumbersAttr& numbers);
void printDotDimensions(mlir::OpAsmPrinter& printer, mlir::Operation*,
                        DotDimensionNumbersAttr numbers);

// `, precision = [DEFAULT, DEFAULT], algorithm = <...>`.
mlir::ParseResult parseDotPrecision(mlir::OpAsmParser& parser, mlir::ArrayAttr& precision,
                                    DotAlgorithmAttr& algorithm);
void printDotPrecision(mlir::OpAsmPrinter& printer, mlir::Operation*, mlir::ArrayAttr precision,
                       DotAlgorithmAttr algorithm);

// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`.
mlir::ParseResult parseConvDimensions(mlir::AsmParser& parser, ConvDimensionNumbersAttr& numbers);
void printConvDimensions(mlir::AsmPrinter& printer, mlir::Operation*,
                         ConvDimensionNumbersAttr numbers);

}  // namespace gemmsmith::stablehlo

#endif  // GEMMSMITH_IR_STABLEHLO_SYNTAX_H_
