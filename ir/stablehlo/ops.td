// The ops that remain after legalization, less those in elementwise_ops.td.

include "ir/stablehlo/base.td"

// Its region computes on single elements. Import copies in the constants that it uses.
defvar WithScalarRegion = [RecursiveMemoryEffects, RecursivelySpeculatable, IsolatedFromAbove];
defvar ControlFlow = [RecursiveMemoryEffects, RecursivelySpeculatable];

// The parser takes any elements, and import makes them dense before it verifies them.
def DenseValue : Attr<CPred<"::llvm::isa<::mlir::DenseIntOrFPElementsAttr>($_self)">,
                      "dense elements"> {
  let storageType = "::mlir::ElementsAttr";
  let returnType = "::mlir::DenseElementsAttr";
  let convertFromStorage = "::llvm::cast<::mlir::DenseElementsAttr>($_self)";
}

def ConstantOp : Stablehlo_Op<"constant", [Pure, ConstantLike]> {
  let arguments = (ins DenseValue:$value);
  let results = (outs Tensor:$output);
  let builders = [OpBuilder<(ins "::mlir::DenseElementsAttr":$value),
      "build($_builder, $_state, value.getType(), value);">];
  let hasCustomAssemblyFormat = 1;
  let hasFolder = 1;
}

def IotaOp : Stablehlo_Op<"iota"> {
  let arguments = (ins Int:$iota_dimension);
  let results = (outs Tensor:$output);
  let assemblyFormat = "`dim` `=` $iota_dimension attr-dict `:` type($output)";
}

def CompareOp : Stablehlo_Op<"compare"> {
  let arguments = (ins Tensor:$lhs, Tensor:$rhs, ComparisonDirectionAttr:$comparison_direction,
      OptionalAttr<ComparisonTypeAttr>:$compare_type);
  let results = (outs Tensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$lhs, "::mlir::Value":$rhs,
      "ComparisonDirection":$direction, CArg<"ComparisonType", "ComparisonType::NOTYPE">:$order)>];
  let assemblyFormat =
      WithSignature<"`` $comparison_direction `,` $lhs `,` $rhs (`,` `` $compare_type^)?">.text;
}

def ReducePrecisionOp : Stablehlo_Op<"reduce_precision"> {
  let arguments = (ins Tensor:$operand, I32Attr:$exponent_bits, I32Attr:$mantissa_bits);
  let results = (outs Tensor:$output);
  let assemblyFormat = [{
    $operand `,` `format` `=` custom<FloatFormat>($exponent_bits, $mantissa_bits) attr-dict `:`
    custom<SameType>(type($operand), type($output))
  }];
}

def BroadcastInDimOp : Stablehlo_Op<"broadcast_in_dim"> {
  let arguments = (ins Tensor:$operand, Ints:$broadcast_dimensions);
  let results = (outs Tensor:$result);
  let assemblyFormat = WithSignature<"$operand `,` `dims` `=` $broadcast_dimensions">.text;
}

def TransposeOp : Stablehlo_Op<"transpose"> {
  let arguments = (ins Tensor:$operand, Ints:$permutation);
  let results = (outs Tensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$operand,
      "::llvm::ArrayRef<int64_t>":$permutation)>];
  let assemblyFormat = WithSignature<"$operand `,` `dims` `=` $permutation">.text;
}

def ReshapeOp : Stablehlo_Op<"reshape"> {
  let arguments = (ins Tensor:$operand);
  let results = (outs Tensor:$result);
  let assemblyFormat = WithSignature<"$operand">.text;
}

def SliceOp : Stablehlo_Op<"slice"> {
  let arguments = (ins Tensor:$operand, Ints:$start_indices, Ints:$limit_indices, Ints:$strides);
  let results = (outs Tensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$operand, "::llvm::ArrayRef<int64_t>":$starts,
      "::llvm::ArrayRef<int64_t>":$limits, "::llvm::ArrayRef<int64_t>":$strides)>];
  let assemblyFormat =
      WithSignature<"$operand custom<SliceRanges>($start_indices, $limit_indices, $strides)">.text;
}

def ReverseOp : Stablehlo_Op<"reverse"> {
  let arguments = (ins Tensor:$operand, Ints:$dimensions);
  let results = (outs Tensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$operand, "::llvm::ArrayRef<int64_t>":$dimensions),
      "build($_builder, $_state, operand.getType(), operand, dimensions);">];
  let assemblyFormat = [{
    $operand `,` `dims` `=` $dimensions attr-dict `:`
    custom<SameType>(type($operand), type($result))
  }];
}

def PadOp : Stablehlo_Op<"pad"> {
  let arguments = (ins Tensor:$operand, Tensor:$padding_value, Ints:$edge_padding_low,
      Ints:$edge_padding_high, Ints:$interior_padding);
  let results = (outs Tensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$operand, "::mlir::Value":$padding_value,
      "::llvm::ArrayRef<int64_t>":$low, "::llvm::ArrayRef<int64_t>":$high,
      "::llvm::ArrayRef<int64_t>":$interior)>];
  let assemblyFormat = WithSignature<[{
    $operand `,` $padding_value `,` `low` `=` $edge_padding_low `,` `high` `=` $edge_padding_high
    `,` `interior` `=` $interior_padding
  }]>.text;
}

def ConcatenateOp : Stablehlo_Op<"concatenate"> {
  let arguments = (ins Variadic<Tensor>:$inputs, Int:$dimension);
  let results = (outs Tensor:$result);
  let builders = [OpBuilder<(ins "::mlir::ValueRange":$inputs, "int64_t":$dimension)>];
  let assemblyFormat = WithSignature<"`` custom<OperandsWithComma>($inputs) `dim` `=` $dimension">.text;
}

def DynamicSliceOp : Stablehlo_Op<"dynamic_slice"> {
  let arguments = (ins Tensor:$operand, Variadic<Tensor>:$start_indices, Ints:$slice_sizes);
  let results = (outs Tensor:$result);
  let assemblyFormat =
      WithSignature<"$operand `,` `` custom<OperandsWithComma>($start_indices) `sizes` `=` $slice_sizes">.text;
}

def DynamicUpdateSliceOp : Stablehlo_Op<"dynamic_update_slice"> {
  let arguments = (ins Tensor:$operand, Tensor:$update, Variadic<Tensor>:$start_indices);
  let results = (outs Tensor:$result);
  let assemblyFormat = WithSignature<"operands">.text;
}

def GatherOp : Stablehlo_Op<"gather"> {
  let arguments = (ins Tensor:$operand, Tensor:$start_indices,
      GatherDimensionNumbers:$dimension_numbers, Ints:$slice_sizes, Flag:$indices_are_sorted);
  let results = (outs Tensor:$result);
}

def ScatterOp : Stablehlo_Op<"scatter", WithScalarRegion # [SameVariadicOperandSize]> {
  let arguments = (ins Variadic<Tensor>:$inputs, Tensor:$scatter_indices, Variadic<Tensor>:$updates,
      ScatterDimensionNumbers:$scatter_dimension_numbers, Flag:$indices_are_sorted,
      Flag:$unique_indices);
  let results = (outs Variadic<Tensor>);
  let regions = (region SizedRegion<1>:$update_computation);
}

def ReduceOp : Stablehlo_Op<"reduce", WithScalarRegion # [SameVariadicOperandSize]> {
  let description = "The body takes every accumulator, and then an element of every input.";
  let arguments = (ins Variadic<Tensor>:$inputs, Variadic<Tensor>:$init_values, Ints:$dimensions);
  let results = (outs Variadic<Tensor>);
  let regions = (region SizedRegion<1>:$body);
  let hasCustomAssemblyFormat = 1;
}

def SortOp : Stablehlo_Op<"sort", WithScalarRegion> {
  let description = [{
    The comparator takes the left and the right element of each input in turn. A negative
    dimension counts from the end; legalization leaves none.
  }];
  let arguments = (ins Variadic<Tensor>:$inputs, DefaultValuedOptionalAttr<Int, "-1">:$dimension,
      Flag:$is_stable);
  let results = (outs Variadic<Tensor>);
  let regions = (region SizedRegion<1>:$comparator);
}

def TopKOp : Op<Chlo_Dialect, "top_k", [Pure]> {
  let arguments = (ins Tensor:$operand, Int:$k);
  let results = (outs Tensor:$values, Tensor:$indices);
  let assemblyFormat = [{
    `(` $operand `,` `k` `=` $k `)` attr-dict `:` type($operand) `->`
    `(` type($values) `,` type($indices) `)`
  }];
  let hasVerifier = 1;
}

def DotGeneralOp : Stablehlo_Op<"dot_general"> {
  let arguments = (ins Tensor:$lhs, Tensor:$rhs, DotDimensionNumbers:$dot_dimension_numbers,
      OptionalAttr<PrecisionConfig>:$precision_config, OptionalAttr<DotAlgorithm>:$algorithm);
  let results = (outs Tensor:$result);
  let assemblyFormat = WithSignature<[{
    $lhs `,` $rhs `,` custom<DotDimensions>($dot_dimension_numbers) ``
    custom<DotPrecision>($precision_config, $algorithm)
  }]>.text;
  let extraClassDeclaration = [{
    // Whether HIGHEST precision or an explicit algorithm forbids a cheaper product.
    bool isExact();
    // Whether the algorithm is one that rounds its operands to TF32.
    bool asksForTf32();
  }];
}

def WhileOp : Stablehlo_Op<"while", ControlFlow> {
  let arguments = (ins Variadic<TensorOrTuple>:$operand);
  let results = (outs Variadic<TensorOrTuple>);
  let regions = (region SizedRegion<1>:$cond, SizedRegion<1>:$body);
  let hasCustomAssemblyFormat = 1;
}

def CaseOp : Stablehlo_Op<"case", ControlFlow> {
  let description = "An index that is out of range chooses the last branch.";
  let arguments = (ins Tensor:$index);
  let results = (outs Variadic<TensorOrTuple>);
  let regions = (region VariadicRegion<SizedRegion<1>>:$branches);
}

def ReturnOp : Stablehlo_Op<"return", [Pure, Terminator]> {
  let arguments = (ins Variadic<TensorOrTuple>:$results);
  let assemblyFormat = "$results attr-dict (`:` type($results)^)?";
}
