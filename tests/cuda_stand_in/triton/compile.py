"""Writes the PTX beside this file: another compiler's use of ldmatrix and mma.

It needs `pip install triton`, and no GPU. The files were made with Triton 3.9.
"""

import os
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def product(a, b, d):
    rows, depth, columns = tl.arange(0, 32), tl.arange(0, 32), tl.arange(0, 16)
    left = tl.load(a + rows[:, None] * 32 + depth[None, :])
    right = tl.load(b + depth[:, None] * 16 + columns[None, :])
    tl.store(d + rows[:, None] * 16 + columns[None, :], tl.dot(left, right))


os.environ["TRITON_DISABLE_LINE_INFO"] = "1"
for name in ("fp16", "bf16"):
    source = triton.compiler.ASTSource(
        product,
        {"a": f"*{name}", "b": f"*{name}", "d": "*fp32"},
        attrs={(i,): [["tt.divisibility", 16]] for i in range(3)},
    )
    compiled = triton.compile(
        source, GPUTarget("cuda", 80, 32), {"num_warps": 1, "ptx_version": 80}
    )
    Path(__file__).with_name(f"{name}.ptx").write_text(compiled.asm["ptx"])
