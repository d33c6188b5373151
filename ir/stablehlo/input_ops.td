// The ops that a model may have, but that import or legalization replaces.

include "ir/stablehlo/base.td"

def ConvolutionOp : Stablehlo_Op<"convolution"> {
  let arguments = (ins Tensor:$lhs, Tensor:$rhs, OptionalAttr<Ints>:$window_strides,
      OptionalAttr<I64ElementsAttr>:$padding, OptionalAttr<Ints>:$lhs_dilation,
      OptionalAttr<Ints>:$rhs_dilation, OptionalAttr<DenseBoolArrayAttr>:$window_reversal,
      ConvDimensionNumbers:$dimension_numbers, Int:$feature_group_count, Int:$batch_group_count,
      OptionalAttr<PrecisionConfig>:$precision_config);
  let results = (outs Tensor:$result);
  let assemblyFormat = WithSignature<[{
    `(` $lhs `,` $rhs `)` `dim_numbers` `=` custom<ConvDimensions>($dimension_numbers) `,`
    `window` `=` custom<Window>($window_strides, $padding, $lhs_dilation, $rhs_dilation,
                                $window_reversal)
  }]>.text;
  let extraClassDeclaration = [{
    // One for each spatial dimension.
    llvm::SmallVector<WindowDimension> getWindow();
  }];
}

def ReduceWindowOp : Stablehlo_Op<"reduce_window", [RecursiveMemoryEffects,
    RecursivelySpeculatable, IsolatedFromAbove, SameVariadicOperandSize]> {
  let arguments = (ins Variadic<Tensor>:$inputs, Variadic<Tensor>:$init_values,
      Ints:$window_dimensions, OptionalAttr<Ints>:$window_strides,
      OptionalAttr<Ints>:$base_dilations, OptionalAttr<Ints>:$window_dilations,
      OptionalAttr<I64ElementsAttr>:$padding);
  let results = (outs Variadic<Tensor>);
  let regions = (region SizedRegion<1>:$body);
  let extraClassDeclaration = [{
    // One for each dimension.
    llvm::SmallVector<WindowDimension> getWindow();
  }];
}

def TupleOp : Stablehlo_Op<"tuple"> {
  let arguments = (ins Variadic<TensorOrTuple>:$val);
  let results = (outs TensorOrTuple:$result);
  let assemblyFormat = "$val attr-dict `:` custom<TupleTypes>(type($val), type($result))";
}

def GetTupleElementOp : Stablehlo_Op<"get_tuple_element"> {
  let arguments = (ins TensorOrTuple:$operand, I32Attr:$index);
  let results = (outs TensorOrTuple:$result);
  let assemblyFormat = WithSignature<"$operand `[` $index `]`">.text;
}
