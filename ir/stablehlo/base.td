// The `stablehlo` and `chlo` dialects, their attributes, and what their ops share.
// Names follow https://openxla.org/stablehlo/spec.

#ifndef GEMMSMITH_IR_STABLEHLO_BASE_TD_
#define GEMMSMITH_IR_STABLEHLO_BASE_TD_

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Stablehlo_Dialect : Dialect {
  let name = "stablehlo";
  let cppNamespace = "::gemmsmith::stablehlo";
  let hasConstantMaterializer = 1;
  let extraClassDeclaration = [{
    mlir::Attribute parseAttribute(mlir::DialectAsmParser& parser, mlir::Type type) const override;
    void printAttribute(mlir::Attribute attribute, mlir::DialectAsmPrinter& printer) const override;
    std::optional<ParseOpHook> getParseOperationHook(llvm::StringRef name) const override;
    void registerElementwiseOps();
    void registerInputOps();
    void registerOps();
  }];
}

def Chlo_Dialect : Dialect {
  let name = "chlo";
  let cppNamespace = "::gemmsmith::stablehlo";
  let dependentDialects = ["StablehloDialect"];
  let extraClassDeclaration = [{
    mlir::Attribute parseAttribute(mlir::DialectAsmParser& parser, mlir::Type type) const override;
    std::optional<ParseOpHook> getParseOperationHook(llvm::StringRef name) const override;
    void registerElementwiseOps();
    void registerOps();
  }];
}

class Stablehlo_Op<string mnemonic, list<Trait> traits = [Pure]>
    : Op<Stablehlo_Dialect, mnemonic, traits> {
  let hasVerifier = 1;
}

class WithSignature<string format> {
  string text = format # " attr-dict `:` functional-type(operands, results)";
}

def Tensor : Type<CPred<"::gemmsmith::stablehlo::IsSupportedTensor($_self)">,
    "a tensor of static shape with i1, 8- to 64-bit integer, f16, bf16, f32 or f64 elements",
    "::mlir::RankedTensorType">;

def TensorOrTuple : Type<CPred<"::gemmsmith::stablehlo::IsSupportedTensorOrTuple($_self)">,
    "a tensor of static shape, or a tuple of them">;

def Int : TypedSignlessIntegerAttrBase<I64, "int64_t", "64-bit signless integer attribute"> {
  let convertFromStorage = "$_self.getInt()";
}

defvar Ints = DenseI64ArrayAttr;
defvar Flag = DefaultValuedOptionalAttr<BoolAttr, "false">;

class Stablehlo_Enum<string name, string summary, list<string> cases>
    : I32EnumAttr<name, summary,
                  !foreach(i, !range(cases), I32EnumAttrCase<cases[i], i>)> {
  let cppNamespace = "::gemmsmith::stablehlo";
  let genSpecializedAttr = 0;
}

def ComparisonDirection : Stablehlo_Enum<"ComparisonDirection", "a comparison",
    ["EQ", "NE", "GE", "GT", "LE", "LT"]>;
def ComparisonType : Stablehlo_Enum<"ComparisonType", "an order",
    ["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"]>;
def Precision : Stablehlo_Enum<"Precision", "a precision", ["DEFAULT", "HIGH", "HIGHEST"]>;

def ComparisonDirectionAttr
    : EnumAttr<Stablehlo_Dialect, ComparisonDirection, "comparison_direction">;
def ComparisonTypeAttr : EnumAttr<Stablehlo_Dialect, ComparisonType, "comparison_type">;
def PrecisionAttr : EnumAttr<Stablehlo_Dialect, Precision, "precision">;
def PrecisionConfig : TypedArrayAttrBase<PrecisionAttr, "a list of precisions">;

def Dimensions : OptionalArrayRefParameter<"int64_t"> {
  let parser = "ParseIntegers($_parser)";
  let printer = "PrintIntegers($_printer, $_self)";
}

class Stablehlo_Struct<string name, string keyword> : AttrDef<Stablehlo_Dialect, name> {
  let mnemonic = keyword;
  let assemblyFormat = "`<` struct(params) `>`";
}

def DotDimensionNumbers : Stablehlo_Struct<"DotDimensionNumbers", "dot"> {
  let parameters = (ins Dimensions:$lhs_batching_dimensions, Dimensions:$rhs_batching_dimensions,
      Dimensions:$lhs_contracting_dimensions, Dimensions:$rhs_contracting_dimensions);
}

def DotAlgorithm : Stablehlo_Struct<"DotAlgorithm", "dot_algorithm"> {
  let parameters = (ins "::mlir::Type":$lhs_precision_type, "::mlir::Type":$rhs_precision_type,
      "::mlir::Type":$accumulation_type, "int64_t":$lhs_component_count,
      "int64_t":$rhs_component_count, "int64_t":$num_primitive_operations,
      "bool":$allow_imprecise_accumulation);
}

def GatherDimensionNumbers : Stablehlo_Struct<"GatherDimensionNumbers", "gather"> {
  let parameters = (ins Dimensions:$offset_dims, Dimensions:$collapsed_slice_dims,
      Dimensions:$operand_batching_dims, Dimensions:$start_indices_batching_dims,
      Dimensions:$start_index_map, DefaultValuedParameter<"int64_t", "0">:$index_vector_dim);
}

def ScatterDimensionNumbers : Stablehlo_Struct<"ScatterDimensionNumbers", "scatter"> {
  let parameters = (ins Dimensions:$update_window_dims, Dimensions:$inserted_window_dims,
      Dimensions:$input_batching_dims, Dimensions:$scatter_indices_batching_dims,
      Dimensions:$scatter_dims_to_operand_dims,
      DefaultValuedParameter<"int64_t", "0">:$index_vector_dim);
}

def ConvDimensionNumbers : AttrDef<Stablehlo_Dialect, "ConvDimensionNumbers"> {
  let mnemonic = "conv";
  let description = [{
    For each tensor, where its dimensions stand: batch, feature and then the spatial ones for the
    input and the output; input feature, output feature and then the spatial ones for the kernel.
  }];
  let parameters = (ins Dimensions:$input, Dimensions:$kernel, Dimensions:$output);
  let hasCustomAssemblyFormat = 1;
}

#endif  // GEMMSMITH_IR_STABLEHLO_BASE_TD_
