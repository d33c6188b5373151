"""Factorisations and solves, spelt as JAX spells them. Only a batch's sizes may vary."""

import torch

from gemmsmith._export import quoted
from gemmsmith._torch.graph import Value
from gemmsmith._torch.lowerings.indexing import Indices, diagonal_of
from gemmsmith._torch.lowerings.layers import with_common_batch
from gemmsmith._torch.registry import Result, lowers
from gemmsmith._torch.sizes import Shape, same_shape

# XLA's Eigh takes "lower,sort,sweeps,tolerance". PyTorch's eigenvalues are sorted. The most sweeps
# and the tolerance are for XLA's Jacobi method, should it run an export: Gemmsmith reads neither.
_EIGH_SETTINGS = "1,100,1e-6"


def _matrices(x: Value) -> Value:
    return x.fixed_from(x.rank - 2).widened()


def _transposed(x: Value, transposes: bool = True) -> Value:
    return x.move(x.rank - 1, x.rank - 2) if transposes else x


def _call(
    target: str, x: Value, results: list[tuple[Shape, torch.dtype]], **attributes: str
) -> list[Value]:
    name = quoted(target)
    return x.graph.emit_many("custom_call", [x], results, call_target_name=name, **attributes)


def _where(like: Value, direction: str) -> Value:
    """Compares the number of each element's row with that of its column."""
    rows, columns = (like.graph.iota(like.shape[-2:], dim, torch.int32) for dim in (0, 1))
    return rows.compare(direction, columns)


def _identity(like: Value) -> Value:
    return _where(like, "EQ").to(like.dtype).expand(like.shape)


def _diagonal(x: Value) -> Value:
    return diagonal_of(x, min(map(int, x.shape[-2:])), 0, -2, -1).gather()


def _steps(like: Value) -> Value:
    return like.graph.iota(like.shape, like.rank - 1, torch.int32)


def _solve_triangular(
    a: Value, b: Value, lower: bool, transposed: bool = False, unit: bool = False, left: bool = True
) -> Value:
    a, b = with_common_batch(_matrices(a), _matrices(b))
    return a.graph.emit(
        "triangular_solve",
        [a, b],
        b.shape,
        b.dtype,
        left_side=str(left).lower(),
        lower=str(lower).lower(),
        unit_diagonal=str(unit).lower(),
        transpose_a=f"#stablehlo<transpose {'' if transposed else 'NO_'}TRANSPOSE>",
    )


def check_errors(info: Value, name: str) -> list[Value]:
    fault = "is not positive-definite" if "cholesky" in name else "is singular"
    info.graph.require(info.compare("EQ", 0), f"{name}: a matrix {fault}")
    return []


lowers("_linalg_check_errors")(lambda _out, info, name, _is_matrix: check_errors(info, name))


def _checked(out: Result, info: Value, checks: bool) -> Value:
    if checks:
        check_errors(info, str(out.node.target))
    return info


@lowers("linalg_cholesky_ex.default")
def _cholesky(out: Result, a: Value, upper: bool, checks: bool) -> list[Value]:
    a = _matrices(a)
    order = [a.rank - 2, a.rank - 1, *range(a.rank - 2)[::-1]]
    layouts = f"[dense<{order}> : tensor<{a.rank}xindex>]"
    factor, info = _call(
        f"lapack_{'d' if a.dtype == torch.float64 else 's'}potrf_ffi",
        a,
        [(a.shape, a.dtype), (a.shape[:-2], torch.int32)],
        backend_config=f"{{uplo = {ord('U' if upper else 'L')} : ui8}}",
        operand_layouts=layouts,
        result_layouts=layouts,
    )
    return [_where(a, "LE" if upper else "GE").select(factor, 0), _checked(out, info, checks)]


@lowers("cholesky_solve.default")
def _cholesky_solve(out: Result, b: Value, factor: Value, upper: bool) -> Value:
    half = _solve_triangular(factor, b, not upper, transposed=upper)
    return _solve_triangular(factor, half, not upper, transposed=not upper)


@lowers("cholesky_inverse.default")
def _cholesky_inverse(out: Result, factor: Value, upper: bool) -> Value:
    factor = _matrices(factor)
    out.graph.require(_diagonal(factor).compare("NE", 0), "cholesky_inverse: a matrix is singular")
    return _cholesky_solve(out, _identity(factor), factor, upper)


@lowers("linalg_solve_triangular.default")
def _linalg_triangular(
    out: Result, a: Value, b: Value, upper: bool, left: bool, unit: bool
) -> Value:
    return _solve_triangular(a, b, not upper, unit=unit, left=left)


@lowers("triangular_solve.default")
def _old_triangular(
    out: Result, b: Value, a: Value, upper: bool, transposed: bool, unit: bool
) -> list[Value]:
    return [_solve_triangular(a, b, not upper, transposed, unit), with_common_batch(a, b)[0]]


class _Lu:
    """Row i of L.U is row `order[i]` of the matrix. The pivots count from 0."""

    def __init__(self, factors: Value, pivots: Value, order: Value) -> None:
        self.factors, self.pivots, self.order = factors, pivots, order

    @staticmethod
    def of(a: Value, pivoting: bool = True) -> "_Lu":
        if not pivoting:
            raise NotImplementedError("an LU factorisation always pivots")
        a = _matrices(a)
        steps = (*a.shape[:-2], min(map(int, a.shape[-2:])))
        types = [(a.shape, a.dtype), (steps, torch.int32), (a.shape[:-1], torch.int32)]
        return _Lu(*_call("LuDecomposition", a, types))

    @staticmethod
    def given(factors: Value, pivots: Value) -> "_Lu":
        factors, pivots = _matrices(factors), pivots.fixed_from(pivots.rank - 1) - 1
        rows = factors.shape[-2]
        is_row = pivots.compare("GE", 0) & pivots.compare("LT", rows)
        factors.graph.require(is_row, "a pivot is not the number of a row")
        types = [((*pivots.shape[:-1], rows), torch.int32)]
        return _Lu(factors, pivots, *_call("cu_lu_pivots_to_permutation", pivots, types))

    def packed(self) -> list[Value]:
        return [self.factors, self.pivots + 1]

    def info(self) -> Value:
        """The first step whose pivot is 0, counted from 1, or else 0."""
        diagonal, none = _diagonal(self.factors), torch.iinfo(torch.int32).max
        first = diagonal.compare("EQ", 0).select(_steps(diagonal) + 1, none).reduce("minimum", [-1])
        return first.apply("remainder", none)

    def permutation_matrix(self) -> Value:
        shape = (*self.order.shape, self.order.shape[-1])
        rows = self.order.graph.iota(shape, len(shape) - 2, torch.int32)
        by_column = self.order.broadcast(shape, [*range(len(shape) - 2), len(shape) - 1])
        return rows.compare("EQ", by_column)

    def unpacked(self) -> list[Value]:
        x, steps = self.factors, self.pivots.shape[-1]
        lower = _where(x, "GT").select(x, _identity(x)).narrow(x.rank - 1, 0, steps)
        upper = _where(x, "LE").select(x, 0).narrow(x.rank - 2, 0, steps)
        return [self.permutation_matrix(), lower, upper]

    def solve(self, b: Value, left: bool = True, adjoint: bool = False) -> Value:
        factors, b = with_common_batch(self.factors, _transposed(_matrices(b), not left))
        places = {dim: b.graph.iota(b.shape[:-1], dim, torch.int32) for dim in range(b.rank - 2)}
        places[b.rank - 2] = self.order.expand(b.shape[:-1])
        if adjoint == left:
            x = _solve_triangular(factors, b, lower=False, transposed=True)
            x = _solve_triangular(factors, x, lower=True, transposed=True, unit=True)
            x = Indices(x, places, 0).scatter(x)
        else:
            x = _solve_triangular(factors, Indices(b, places, 0).gather(), lower=True, unit=True)
            x = _solve_triangular(factors, x, lower=False)
        return _transposed(x, not left)

    def signed_diagonal(self) -> Value:
        """Its product is the determinant."""
        diagonal = _diagonal(self.factors)
        return self.pivots.compare("EQ", _steps(self.pivots)).select(diagonal, diagonal * -1)


@lowers("linalg_lu_factor_ex.default")
def _lu_factor(out: Result, a: Value, pivoting: bool, checks: bool) -> list[Value]:
    lu = _Lu.of(a, pivoting)
    return [*lu.packed(), _checked(out, lu.info(), checks)]


@lowers("linalg_lu.default")
def _lu(out: Result, a: Value, pivoting: bool) -> list[Value]:
    return _Lu.of(a, pivoting).unpacked()


@lowers("lu_unpack.default")
def _lu_unpack(out: Result, factors: Value, pivots: Value, data: bool, rows: bool) -> list[Value]:
    parts = _Lu.given(factors, pivots).unpacked()
    empty = factors.like(0).expand([0])
    return [part if asked else empty for part, asked in zip(parts, (rows, data, data), strict=True)]


@lowers("linalg_lu_solve.default")
def _lu_solve(
    out: Result, factors: Value, pivots: Value, b: Value, left: bool, adjoint: bool
) -> Value:
    return _Lu.given(factors, pivots).solve(b, left, adjoint)


@lowers("_linalg_solve_ex.default")
def _solve(out: Result, a: Value, b: Value, left: bool, checks: bool) -> list[Value]:
    if b.rank == 1 or same_shape(b.shape, a.shape[:-1]):
        b = b.reshape((*b.shape, 1))
    lu = _Lu.of(a)
    return [lu.solve(b, left), *lu.packed(), _checked(out, lu.info(), checks)]


@lowers("linalg_inv_ex.default")
def _inverse(out: Result, a: Value, checks: bool) -> list[Value]:
    lu = _Lu.of(a)
    return [lu.solve(_identity(lu.factors)), _checked(out, lu.info(), checks)]


@lowers("_linalg_det.default")
def _determinant(out: Result, a: Value) -> list[Value]:
    lu = _Lu.of(a)
    return [lu.signed_diagonal().reduce("multiply", [-1]), *lu.packed()]


@lowers("_linalg_slogdet.default")
def _log_determinant(out: Result, a: Value) -> list[Value]:
    lu = _Lu.of(a)
    diagonal = lu.signed_diagonal()
    signs = diagonal.is_nan().select(diagonal.like(0), diagonal.apply("sign"))
    logarithms = diagonal.apply("abs").apply("log")
    return [signs.reduce("multiply", [-1]), logarithms.reduce("add", [-1]), *lu.packed()]


@lowers("_linalg_eigh.default")
def _eigh(out: Result, a: Value, triangle: str, with_vectors: bool) -> list[Value]:
    a = _matrices(a)
    vectors, values = _call(
        "Eigh",
        a,
        [(a.shape, a.dtype), (a.shape[:-1], a.dtype)],
        backend_config=quoted(f"{int(triangle.upper() == 'L')},{_EIGH_SETTINGS}"),
    )
    return [values, vectors if with_vectors else a.like(0).expand([0])]
