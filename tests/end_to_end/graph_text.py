"""Writes StableHLO text from tensors whose dimensions have names, as in einsum."""

import math
from dataclasses import dataclass

INFINITY = {"f32": "0xFF800000", "f16": "0xFC00", "bf16": "0xFF80"}
LOWEST = {"f32": "0xFF7FFFFF", "f16": "0xFBFF", "bf16": "0xFF7F"}


@dataclass(frozen=True)
class Tensor:
    name: str
    # Each dimension is one letter, or several that are flattened into it.
    dims: tuple[str, ...]
    dtype: str


class Graph:
    def __init__(self, sizes):
        self.sizes = sizes
        self.arguments = []
        self.lines = []

    def shape(self, dims):
        return [math.prod(self.sizes[letter] for letter in dim) for dim in dims]

    def type(self, tensor):
        return f"tensor<{''.join(f'{n}x' for n in self.shape(tensor.dims))}{tensor.dtype}>"

    def argument(self, dims, dtype="f32"):
        self.arguments.append(Tensor(f"%arg{len(self.arguments)}", tuple(dims), dtype))
        return self.arguments[-1]

    def emit(self, text, dims, dtype, operands=None):
        """With `operands`, the op ends in a whole signature rather than in its result's type."""
        result = Tensor(f"%{len(self.lines)}", tuple(dims), dtype)
        signature = self.type(result)
        if operands is not None:
            signature = f"({', '.join(map(self.type, operands))}) -> {signature}"
        self.lines.append(f"{result.name} = {text} : {signature}")
        return result

    def constant(self, value, like):
        scalar = self.emit(f"stablehlo.constant dense<{value}>", (), like.dtype)
        return self.arrange(scalar, like.dims)

    def iota(self, letter):
        return self.emit("stablehlo.iota dim = 0", letter, "i32")

    def arrange(self, x, dims):
        """Transposes and broadcasts."""
        dims = tuple(dims)
        if x.dims == dims:
            return x
        if len(x.dims) == len(dims):
            order = [x.dims.index(dim) for dim in dims]
            return self.emit(f"stablehlo.transpose {x.name}, dims = {order}", dims, x.dtype, [x])
        places = [dims.index(dim) for dim in x.dims]
        text = f"stablehlo.broadcast_in_dim {x.name}, dims = {places}"
        return self.emit(text, dims, x.dtype, [x])

    def regroup(self, x, dims):
        """Arranges `x` as `dims`, whichever letters either of them flattens."""
        if x.dims == tuple(dims):
            return x
        x = self.reshape(x, "".join(x.dims))
        return self.reshape(self.arrange(x, "".join(dims)), dims)

    def reshape(self, x, dims):
        if x.dims == tuple(dims):
            return x
        return self.emit(f"stablehlo.reshape {x.name}", dims, x.dtype, [x])

    def pick(self, x, letter, index):
        ranges = ", ".join(
            f"{index}:{index + 1}" if dim == letter else f"0:{size}"
            for dim, size in zip(x.dims, self.shape(x.dims), strict=True)
        )
        dims = ["" if dim == letter else dim for dim in x.dims]
        part = self.emit(f"stablehlo.slice {x.name} [{ranges}]", dims, x.dtype, [x])
        return self.reshape(part, [dim for dim in dims if dim])

    def stack(self, parts, letter):
        rows = [self.reshape(part, ("", *part.dims)) for part in parts]
        text = f"stablehlo.concatenate {', '.join(row.name for row in rows)}, dim = 0"
        return self.emit(text, (letter, *parts[0].dims), parts[0].dtype, rows)

    def fit(self, x, like):
        return self.regroup(x, like.dims) if isinstance(x, Tensor) else self.constant(x, like)

    def apply(self, op, x, *others):
        names = ", ".join(t.name for t in (x, *(self.fit(other, x) for other in others)))
        return self.emit(f"stablehlo.{op} {names}", x.dims, x.dtype)

    def convert(self, x, dtype):
        return self.emit(f"stablehlo.convert {x.name}", x.dims, dtype, [x])

    def compare(self, direction, x, y):
        y = self.fit(y, x)
        return self.emit(f"stablehlo.compare {direction}, {x.name}, {y.name}", x.dims, "i1", [x, y])

    def select(self, test, yes, no):
        like = yes if isinstance(yes, Tensor) else no
        operands = [self.fit(test, like), self.fit(yes, like), self.fit(no, like)]
        text = f"stablehlo.select {', '.join(t.name for t in operands)}"
        return self.emit(text, like.dims, like.dtype, operands)

    def reduce(self, op, x, dim):
        start = {"add": "0.0", "or": "false", "and": "true"}.get(op) or INFINITY[x.dtype]
        init = self.emit(f"stablehlo.constant dense<{start}>", (), x.dtype)
        text = (
            f"stablehlo.reduce({x.name} init: {init.name}) applies stablehlo.{op} "
            f"across dimensions = [{x.dims.index(dim)}]"
        )
        return self.emit(text, [d for d in x.dims if d != dim], x.dtype, [x, init])

    def dot(self, a, b, summed, dtype=None):
        batch = [dim for dim in a.dims if dim in b.dims and dim != summed]
        free = [dim for dim in a.dims + b.dims if dim not in batch and dim != summed]

        def pair(dims):
            return " x ".join(str([t.dims.index(dim) for dim in dims]) for t in (a, b))

        text = (
            f"stablehlo.dot_general {a.name}, {b.name}, batching_dims = {pair(batch)}, "
            f"contracting_dims = {pair([summed])}"
        )
        return self.emit(text, batch + free, dtype or a.dtype, [a, b])

    def text(self, *results):
        arguments = ", ".join(f"{a.name}: {self.type(a)}" for a in self.arguments)
        types = ", ".join(map(self.type, results))
        body = "\n  ".join([*self.lines, f"return {', '.join(r.name for r in results)} : {types}"])
        return f"func.func @main({arguments}) -> ({types}) {{\n  {body}\n}}\n"
