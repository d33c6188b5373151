// Enough of Shardy's syntax to skip it. A sharding says where a value lives, never what it is.

#include "compiler/import/other_dialects.h"
#include "compiler/import/respell.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/OpImplementation.h"

namespace gemmsmith {
namespace {

using mlir::failure;
using mlir::OpAsmParser;
using mlir::ParseResult;

bool SkipToken(OpAsmParser& parser) {
  std::string text;
  llvm::StringRef keyword;
  llvm::APInt number;
  mlir::StringAttr symbol;
  return succeeded(parser.parseOptionalLSquare()) || succeeded(parser.parseOptionalRSquare()) ||
         succeeded(parser.parseOptionalLBrace()) || succeeded(parser.parseOptionalRBrace()) ||
         succeeded(parser.parseOptionalLParen()) || succeeded(parser.parseOptionalRParen()) ||
         succeeded(parser.parseOptionalComma()) || succeeded(parser.parseOptionalColon()) ||
         succeeded(parser.parseOptionalEqual()) || succeeded(parser.parseOptionalQuestion()) ||
         succeeded(parser.parseOptionalString(&text)) ||
         succeeded(parser.parseOptionalKeyword(&keyword)) ||
         succeeded(parser.parseOptionalSymbolName(symbol)) ||
         parser.parseOptionalInteger(number).has_value();
}

// `<...> {attributes}`.
ParseResult SkipSharding(OpAsmParser& parser) {
  if (parser.parseLess()) return failure();
  while (SkipToken(parser)) {
  }
  mlir::NamedAttrList ignored;
  return failure(parser.parseGreater() || parser.parseOptionalAttrDict(ignored));
}

// `@mesh = <["data"=1]>`.
ParseResult ParseMesh(OpAsmParser& parser, mlir::OperationState&) {
  mlir::StringAttr name;
  return failure(parser.parseSymbolName(name) || parser.parseEqual() || SkipSharding(parser));
}

// `%x <@mesh, [{"data"}, {}]> : T`.
ParseResult ParseConstraint(OpAsmParser& parser, mlir::OperationState& state) {
  OpAsmParser::UnresolvedOperand operand;
  mlir::Type type;
  return failure(parser.parseOperand(operand) || SkipSharding(parser) ||
                 parser.parseColonType(type) || parser.addTypeToList(type, state.types) ||
                 parser.resolveOperand(operand, type, state.operands));
}

class ShardingDialect : public mlir::Dialect {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ShardingDialect)

  explicit ShardingDialect(mlir::MLIRContext* context)
      : Dialect(getDialectNamespace(), context, mlir::TypeID::get<ShardingDialect>()) {
    allowUnknownOperations();
  }

  static constexpr llvm::StringLiteral getDialectNamespace() { return "sdy"; }

  mlir::Attribute parseAttribute(mlir::DialectAsmParser& parser, mlir::Type) const override {
    return parser.getBuilder().getUnitAttr();
  }

  std::optional<ParseOpHook> getParseOperationHook(llvm::StringRef name) const override {
    if (name == "sdy.mesh") return ParseOpHook(ParseMesh);
    if (name == "sdy.sharding_constraint" || name == "sdy.reshard") {
      return ParseOpHook(ParseConstraint);
    }
    return HookOfOtherDialect(name, getContext());
  }
};

}  // namespace

void LoadShardingDialect(mlir::MLIRContext& context) { context.loadDialect<ShardingDialect>(); }

}  // namespace gemmsmith
