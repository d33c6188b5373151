// The ops that Gemmsmith adds to StableHLO.

include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Gemmsmith_Dialect : Dialect {
  let name = "gemmsmith";
  let cppNamespace = "::gemmsmith";
}

class Gemmsmith_Op<string mnemonic, list<Trait> traits = []>
    : Op<Gemmsmith_Dialect, mnemonic, traits # [Pure]> {
  let hasVerifier = 1;
}

defvar Static = AnyStaticShapeTensor;

def GemmOp : Gemmsmith_Op<"gemm", [AttrSizedOperandSegments, IsolatedFromAbove]> {
  let summary = "D = epilogue(alpha * A.B + beta * C + bias)";
  let description = [{
    `equation` gives each dimension of A, B and D a letter, as einsum does: "bmk,bnk->bmn".
    Letters that D lacks are summed over, and must be in both A and B. Products accumulate in
    f32, or in f64 if an operand or the result is f64.

    `c`, `bias` and `inputs` have D's shape, and are usually broadcasts. The epilogue, if there
    is one, works on rank-0 tensors: it takes the sum in the accumulator's type and one element
    of each input, and gives an element of D. `fast_math` allows TF32, and `exact` forbids
    Winograd's method.

    With `code_bits`, B holds integer codes, and its summed dimensions come last. The other
    attributes and operands are then those of `Encoding` in proto/problem.proto. A parameter has
    B's other dimensions, and then one for the groups. Without it, integers are multiplied exactly,
    in i32 or i64.

    With `group_ends`, it is a `ragged_dot`: B's first letter, which is in no other tensor, numbers
    the groups.

    With `gated`, D has half as many columns as B along its last letter. The epilogue then takes two
    sums, one from each half of the product, and there are no addends or inputs.
  }];
  let arguments = (ins Static:$lhs, Static:$rhs, Optional<Static>:$c, Optional<Static>:$bias,
      Variadic<Static>:$inputs, Optional<Static>:$scales, Optional<Static>:$zero_points,
      Optional<Static>:$offsets, Optional<Static>:$group_ends, StrAttr:$equation,
      DefaultValuedAttr<F64Attr, "1.0">:$alpha, DefaultValuedAttr<F64Attr, "0.0">:$beta,
      UnitAttr:$fast_math, OptionalAttr<I32Attr>:$code_bits, OptionalAttr<I64Attr>:$group_size,
      OptionalAttr<TypeAttr>:$rounds_to, UnitAttr:$quantizes_lhs, UnitAttr:$exact, UnitAttr:$gated,
      OptionalAttr<StrAttr>:$backend_config);
  let results = (outs Static:$result);
  let regions = (region MaxSizedRegion<1>:$epilogue);
  let extraClassDeclaration = [{
    // C, the bias and the epilogue's inputs.
    mlir::OperandRange getAddends() { return getOperands().slice(2, getParametersStart() - 2); }
    // The scales, the zero points and the offsets.
    mlir::OperandRange getParameters() {
      return getOperands().drop_front(getParametersStart()).drop_back(getGroupEnds() ? 1 : 0);
    }
    // The letter that numbers the groups, or none.
    std::string getGroupLabel();
    unsigned getParametersStart() { return 2 + !!getC() + !!getBias() + getInputs().size(); }
  }];
  let assemblyFormat = [{
    $equation $lhs `,` $rhs (`c` `(` $c^ `)`)? (`bias` `(` $bias^ `)`)?
    (`inputs` `(` $inputs^ `)`)? (`scales` `(` $scales^ `)`)?
    (`zero_points` `(` $zero_points^ `)`)? (`offsets` `(` $offsets^ `)`)?
    (`group_ends` `(` $group_ends^ `)`)?
    attr-dict `:` functional-type(operands, results) (`epilogue` $epilogue^)?
  }];
}

def RaggedDotOp : Gemmsmith_Op<"ragged_dot"> {
  let summary = "Multiplies each group of consecutive rows by a matrix of its own";
  let description = [{
    `lhs` is M x K, `rhs` is G x K x N, and the result is M x N. `group_ends` has an i32 for each
    group, which runtime/groups.h explains. The op becomes a gemm once the rewrites that move rows
    have run.
  }];
  let arguments = (ins Static:$lhs, Static:$rhs, Static:$group_ends, UnitAttr:$exact);
  let results = (outs Static:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def AttentionOp : Gemmsmith_Op<"attention", [AttrSizedOperandSegments, IsolatedFromAbove]> {
  let summary = "O = softmax(score(scale * Q.K)) . V";
  let description = [{
    `equation` names the dimensions of Q, K, V and O, as in "bqd,bkd,bke->bqe", and `scores`
    those of the score matrix, "bqk". The softmax runs over the letters of `scores` that O lacks.

    `inputs` have the scores' shape. The score function, if there is one, works on rank-0
    tensors: it takes the scaled product and one element of each input, and gives the score, both
    in the accumulator's type. With `zero_masked_rows`, a row of -inf has probabilities of 0.

    `key_limit` is a hint that never changes the result. It is i32, has the scores' shape without
    the keys, and says that a row's keys from that one on are masked. `key_start`, which needs a
    limit, says the same of the keys before that one.

    `key_mask` has the scores' shape, and is a broadcast of a padded function's mask (ir/padding.h)
    along the keys, or of `true_rows`. Where it is false a key does not exist, whatever K and V hold there.
  }];
  let arguments = (ins Static:$query, Static:$key, Static:$value, Optional<Static>:$key_limit,
      Optional<Static>:$key_start, Optional<Static>:$key_mask, Variadic<Static>:$inputs,
      StrAttr:$equation, StrAttr:$scores,
      DefaultValuedAttr<F64Attr, "1.0">:$scale, UnitAttr:$zero_masked_rows, UnitAttr:$fast_math,
      OptionalAttr<StrAttr>:$backend_config);
  let results = (outs Static:$result);
  let regions = (region MaxSizedRegion<1>:$score);
  let assemblyFormat = [{
    $equation `scores` $scores $query `,` $key `,` $value (`key_limit` `(` $key_limit^ `)`)?
    (`key_start` `(` $key_start^ `)`)? (`key_mask` `(` $key_mask^ `)`)?
    (`inputs` `(` $inputs^ `)`)? attr-dict `:` functional-type(operands, results) (`score` $score^)?
  }];
}

def EighOp : Gemmsmith_Op<"eigh"> {
  let summary = "Eigendecompositions of a batch of symmetric matrices";
  let description = [{
    Reads the lower or upper triangle of each matrix in the last two dimensions. The eigenvalues
    ascend, and the eigenvectors are the columns of `vectors`.
  }];
  let arguments = (ins Static:$matrices, BoolAttr:$lower, OptionalAttr<StrAttr>:$backend_config);
  let results = (outs Static:$vectors, Static:$values);
  let assemblyFormat = "$matrices attr-dict `:` functional-type(operands, results)";
}

def CholeskyOp : Gemmsmith_Op<"cholesky", [AllTypesMatch<["matrices", "factors"]>]> {
  let summary = "The lower triangular L with L.L^T = A, for each of a batch";
  let description = [{
    Reads only the lower triangle, and writes zeros above it. If a leading minor is not positive,
    the diagonal is NaN from there on.
  }];
  let arguments = (ins Static:$matrices, OptionalAttr<StrAttr>:$backend_config);
  let results = (outs Static:$factors);
  let assemblyFormat = "$matrices attr-dict `:` type($matrices)";
}

def LuOp : Gemmsmith_Op<"lu"> {
  let summary = "LU factorisations with partial pivoting";
  let description = [{
    `factors` has U, and below the diagonal L, whose own diagonal is 1. Step j swapped rows j and
    `pivots[j]`, and row i of L.U is row `permutation[i]` of the matrix. Both count from 0, in i32.
    A column whose pivot is 0 is not divided.
  }];
  let arguments = (ins Static:$matrices, OptionalAttr<StrAttr>:$backend_config);
  let results = (outs Static:$factors, Static:$pivots, Static:$permutation);
  let assemblyFormat = "$matrices attr-dict `:` functional-type(operands, results)";
}

def TriangularSolveOp : Gemmsmith_Op<"triangular_solve", [AllTypesMatch<["b", "x"]>]> {
  let summary = "The X with A.X = B, or with A^T.X = B, for each of a batch";
  let description = [{
    Reads one triangle of A, and with `unit_diagonal` takes its diagonal for ones.
  }];
  let arguments = (ins Static:$a, Static:$b, UnitAttr:$lower, UnitAttr:$transposed,
      UnitAttr:$unit_diagonal, OptionalAttr<StrAttr>:$backend_config);
  let results = (outs Static:$x);
  let assemblyFormat = "operands attr-dict `:` type($a) `,` type($b)";
}

def ContiguousOp : Gemmsmith_Op<"contiguous", [AllTypesMatch<["input", "result"]>]> {
  let summary = "A dense, row-major copy";
  let arguments = (ins Static:$input);
  let results = (outs Static:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
  let hasVerifier = 0;
}

def WindowsOp : Gemmsmith_Op<"windows"> {
  let summary = "A view of sliding windows";
  let description = [{
    Doubles the rank: `result[p..., w...] = input[p * strides + w * dilations]`. The result's
    shape gives the number of positions and then the size of the window, for each dimension.
  }];
  let arguments = (ins Static:$input, DenseI64ArrayAttr:$strides, DenseI64ArrayAttr:$dilations);
  let results = (outs Static:$result);
  let assemblyFormat = "$input attr-dict `:` functional-type(operands, results)";
}

def ScanOp : Gemmsmith_Op<"scan", [IsolatedFromAbove]> {
  let summary = "A running reduction";
  let description = [{
    Along `dimension`, the first element of each result is that of its input, and each later one
    combines the one before with the input's. The body is like that of a `stablehlo.reduce`.
  }];
  let arguments = (ins Variadic<Static>:$inputs, I64Attr:$dimension);
  let results = (outs Variadic<Static>:$results);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "`(` $inputs `)` attr-dict `:` functional-type(operands, results) $body";
}

def FusionOp : Gemmsmith_Op<"fusion", [IsolatedFromAbove]> {
  let summary = "Ops that run as one generated kernel";
  let description = [{
    The body has one argument for each operand. Operands and results are dense. It may instead
    hold one loop of other fusions, as ir/small_loops.h describes.

    `in_place`, if present, has an entry for each result: -1, or the operand that the result
    starts as. The kernel then writes only the elements that change, and that result may share
    the operand's memory if no other operand does.
  }];
  let arguments = (ins Variadic<Static>:$inputs, OptionalAttr<DenseI64ArrayAttr>:$in_place);
  let results = (outs Variadic<Static>:$outputs);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "`(` $inputs `)` attr-dict `:` functional-type(operands, results) $body";
}

def AssertOp : Op<Gemmsmith_Dialect, "assert"> {
  let summary = "Ends the run with an error unless a condition holds";
  let description = [{
    The error is `message`, with "{0}", "{1}" and so on replaced by `values`. This is the only op
    with an effect: it runs although nothing uses it, and stays in its loop or branch.
  }];
  let arguments = (ins 0DTensorOf<[I1]>:$condition, Variadic<0DTensorOf<[I64]>>:$values,
      StrAttr:$message);
  let assemblyFormat = "$message `(` operands `)` attr-dict `:` type(operands)";
}

def TrueRowsOp : Gemmsmith_Op<"true_rows"> {
  let summary = "Tells a padded function how long each sequence of its batch is";
  let description = [{
    `result[b, s] = s < lengths[b] and size_mask[s]`, where `size_mask` is one of the function's
    masks (ir/padding.h) and each length is at least 1. The ragged limits of the ops that follow
    refer to these lengths.
  }];
  let arguments = (ins 1DTensorOf<[I32]>:$lengths, 1DTensorOf<[I1]>:$size_mask);
  let results = (outs Static:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

def YieldOp : Gemmsmith_Op<"yield",
    [Terminator, ParentOneOf<["GemmOp", "AttentionOp", "ScanOp", "FusionOp"]>]> {
  let summary = "Ends the region of a gemm, an attention, a scan or a fusion";
  let arguments = (ins Variadic<Static>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let hasVerifier = 0;
}
