// Elementwise ops with no attribute that matters. Passes know them through elementwise.h, which
// spares every file that includes it these many classes.

include "ir/stablehlo/base.td"

// FooOp and ChloFooOp are Elementwise::kFoo.
// `elements` is a mask of `ElementClass`; `rule` names a verifier in elementwise.cc.
class Elementwise_Op<Dialect dialect, string mnemonic, string elements, string rule = "SameTypes">
    : Op<dialect, mnemonic, [Pure]> {
  let results = (outs Tensor:$result);
  let hasCustomAssemblyFormat = 1;
  let hasVerifier = 1;
  let extraClassDeclaration = "static constexpr Elementwise kKind = Elementwise::k" #
      !subst("Chlo", "", !subst("Op", "", NAME)) # ";";
  let extraClassDefinition = [{
    mlir::ParseResult $cppClass::parse(mlir::OpAsmParser& parser, mlir::OperationState& state) {
      return ParseElementwise(parser, state);
    }
    void $cppClass::print(mlir::OpAsmPrinter& printer) { PrintElementwise(printer, *this); }
    mlir::LogicalResult $cppClass::verify() { return Verify}] # rule # "(*this, " # elements # "); }";
}

class Unary<string mnemonic, string elements, string rule = "SameTypes">
    : Elementwise_Op<Stablehlo_Dialect, mnemonic, elements, rule> {
  let arguments = (ins Tensor:$operand);
}

// Every function is computed to a few ULP, whichever accuracy it asks for.
class Function<string mnemonic> : Elementwise_Op<Stablehlo_Dialect, mnemonic, "kFloats"> {
  let arguments = (ins Tensor:$operand, OptionalAttr<AnyAttr>:$result_accuracy);
}

class Binary<string mnemonic, string elements>
    : Elementwise_Op<Stablehlo_Dialect, mnemonic, elements> {
  let arguments = (ins Tensor:$lhs, Tensor:$rhs);
}

class Chlo<string mnemonic, string elements = "kFloats">
    : Elementwise_Op<Chlo_Dialect, mnemonic, elements> {
  let arguments = (ins Tensor:$operand);
}

def AbsOp : Unary<"abs", "kNumbers">;
def CeilOp : Unary<"ceil", "kFloats">;
def CountLeadingZerosOp : Unary<"count_leading_zeros", "kIntegers">;
def FloorOp : Unary<"floor", "kFloats">;
def NegateOp : Unary<"negate", "kNumbers">;
def NotOp : Unary<"not", "kBits">;
def PopcntOp : Unary<"popcnt", "kIntegers">;
def RoundNearestAfzOp : Unary<"round_nearest_afz", "kFloats">;
def RoundNearestEvenOp : Unary<"round_nearest_even", "kFloats">;
def SignOp : Unary<"sign", "kNumbers">;
def BitcastConvertOp : Unary<"bitcast_convert", "kAnyElement", "Bitcast">;
def ConvertOp : Unary<"convert", "kAnyElement", "SameShapes">;
def IsFiniteOp : Unary<"is_finite", "kFloats", "Predicate">;

def CbrtOp : Function<"cbrt">;
def CosineOp : Function<"cosine">;
def ExponentialOp : Function<"exponential">;
def ExponentialMinusOneOp : Function<"exponential_minus_one">;
def LogOp : Function<"log">;
def LogPlusOneOp : Function<"log_plus_one">;
def LogisticOp : Function<"logistic">;
def RsqrtOp : Function<"rsqrt">;
def SineOp : Function<"sine">;
def SqrtOp : Function<"sqrt">;
def TanOp : Function<"tan">;
def TanhOp : Function<"tanh">;

def AddOp : Binary<"add", "kAnyElement">;
def AndOp : Binary<"and", "kBits">;
def Atan2Op : Binary<"atan2", "kFloats">;
def DivideOp : Binary<"divide", "kNumbers">;
def MaximumOp : Binary<"maximum", "kAnyElement">;
def MinimumOp : Binary<"minimum", "kAnyElement">;
def MultiplyOp : Binary<"multiply", "kAnyElement">;
def OrOp : Binary<"or", "kBits">;
def PowerOp : Binary<"power", "kNumbers">;
def RemainderOp : Binary<"remainder", "kNumbers">;
def ShiftLeftOp : Binary<"shift_left", "kIntegers">;
def ShiftRightArithmeticOp : Binary<"shift_right_arithmetic", "kIntegers">;
def ShiftRightLogicalOp : Binary<"shift_right_logical", "kIntegers">;
def SubtractOp : Binary<"subtract", "kNumbers">;
def XorOp : Binary<"xor", "kBits">;

def AcosOp : Chlo<"acos">;
def AcoshOp : Chlo<"acosh">;
def AsinOp : Chlo<"asin">;
def AsinhOp : Chlo<"asinh">;
def AtanOp : Chlo<"atan">;
def AtanhOp : Chlo<"atanh">;
def CoshOp : Chlo<"cosh">;
def ErfOp : Chlo<"erf">;
def ErfInvOp : Chlo<"erf_inv">;
def ErfcOp : Chlo<"erfc">;
def SinhOp : Chlo<"sinh">;
def ChloTanOp : Chlo<"tan">;
def SquareOp : Chlo<"square", "kNumbers">;

def ClampOp : Elementwise_Op<Stablehlo_Dialect, "clamp", "kAnyElement", "Clamp"> {
  let arguments = (ins Tensor:$min, Tensor:$operand, Tensor:$max);
}

def SelectOp : Elementwise_Op<Stablehlo_Dialect, "select", "kAnyElement", "Select"> {
  let arguments = (ins Tensor:$pred, Tensor:$on_true, Tensor:$on_false);
}
