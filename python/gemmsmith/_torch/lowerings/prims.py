"""The primitives into which PyTorch's own decompositions break its less common ops."""

from gemmsmith._torch.graph import Operand, Value
from gemmsmith._torch.lowerings import indexing, pointwise, shapes, special  # noqa: F401
from gemmsmith._torch.registry import LOWERINGS, Result, lowers

# These take the same arguments as the ATen ops of their names, which the imports have registered.
_AS_IN_ATEN = (
    "abs acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor cat "
    "ceil clone cos cosh div eq erf erfc exp exp2 expm1 floor fmod ge gt le log log10 log1p log2 "
    "lt maximum minimum mul ne neg pow reciprocal remainder rsqrt scalar_tensor sign sin sinh sqrt "
    "squeeze tan tanh trunc"
)
_RENAMED = {
    "collapse_view convert_element_type reshape split_dim view_of": "view.default",
    "erf_inv": "erfinv",
    "rev": "flip",
    "round": "round.default",
    "transpose": "permute",
    "where": "where.self",
}
for _names, _aten in (*((name, name) for name in _AS_IN_ATEN.split()), *_RENAMED.items()):
    for _name in _names.split():
        lowers(f"prims.{_name}")(LOWERINGS[f"aten.{_aten}"])


@lowers("prims.add")
def _add(out: Result, a: Operand, b: Operand) -> Value:
    return out.cast(a) + b


@lowers("prims.sub")
def _subtract(out: Result, a: Operand, b: Operand) -> Value:
    return out.cast(a) - b


@lowers("prims.broadcast_in_dim")
def _broadcast(out: Result, x: Value, _shape: object, dims: list[int]) -> Value:
    return x.broadcast(out.shape, dims)
