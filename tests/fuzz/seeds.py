"""Writes the inputs that each fuzz target starts from, in a folder named after it."""

import json
import re
import struct
import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]

OWN_OPS = """!m = tensor<2x2xf32>
#loc = loc("x")
module attributes {gemmsmith.version = 1} {
  func.func @main(%x: !m loc(#loc)) -> !m {
    %r = stablehlo.constant dense_resource<r> : tensor<2xi8>
    %0 = gemmsmith.gemm "ab,bc->ac" %x, %x c(%x) {beta = 1.0} : (!m, !m, !m) -> !m epilogue {
    ^bb0(%s: tensor<f32>):
      %t = stablehlo.tanh %s : tensor<f32>
      gemmsmith.yield %t : tensor<f32>
    }
    %1 = gemmsmith.attention "qd,kd,ke->qe" scores "qk" %0, %x, %x : (!m, !m, !m) -> !m
    %2 = gemmsmith.fusion(%1) : (!m) -> !m {
    ^bb0(%a: !m):
      %w = gemmsmith.windows %a {strides = array<i64: 1, 1>, dilations = array<i64: 1, 1>}
          : (!m) -> tensor<1x2x2x1xf32>
      %v = stablehlo.reshape %w : (tensor<1x2x2x1xf32>) -> !m
      %c = gemmsmith.contiguous %v : !m
      gemmsmith.yield %c : !m
    }
    return %2 : !m
  }
}
{-# dialect_resources: {builtin: {r: "0x010000000102"}} #-}
"""


def models() -> list[bytes]:
    texts = [OWN_OPS]
    for path in [*TESTS.glob("semantics/cases/*.mlir"), *TESTS.glob("traps/*.mlir")]:
        texts += [re.sub(r"(?m)^//.*\n", "", case) for case in path.read_text().split("// -----")]
    return [text.encode() for text in texts] + [OWN_OPS.encode("utf-16")]


def backend_configs() -> list[bytes]:
    return [
        b"selected_algorithm: 7 alpha_real: 0.5 beta: 1 epilogue: BIAS version: 1 algorithm { cpu "
        b"{ generated { tile_rows: 6 tile_columns: 16 b: PREPACKED } } } libraries: 'a \\' \"b\"'",
        b"version: 1 algorithm { cpu { eigh { method: 'jacobi' threads: 2 } } } autotune_level: 4",
        b"version: 1 dot_dimension_numbers { lhs_batch_dimensions: [0, 1] } algorithm { cuda {} }",
        b"kind: 'cpu' architecture: 'x86-64-avx2' parallelism: 2",
    ]


def safetensors() -> list[bytes]:
    header = {
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
        "b": {"dtype": "BOOL", "shape": [1], "data_offsets": [24, 25]},
        "c": {"dtype": "BF16", "shape": [], "data_offsets": [25, 27]},
        "d": {"dtype": "I64", "shape": [0, 3], "data_offsets": [27, 27]},
    }
    text = json.dumps(header).encode()
    return [struct.pack("<Q", len(text)) + text + bytes(27)]


def npy() -> list[bytes]:
    files = []
    for version, kind, fortran in [(1, "<f4", False), (2, ">i8", True), (3, "|b1", True)]:
        text = f"{{'descr': '{kind}', 'fortran_order': {fortran}, 'shape': (2, 3), }}\n".encode()
        length = struct.pack("<H" if version == 1 else "<I", len(text))
        files.append(b"\x93NUMPY" + bytes([version, 0]) + length + text + bytes(6 * int(kind[2])))
    return files


def main() -> None:
    seeds = {
        "model": models(),
        "bytecode": [path.read_bytes() for path in TESTS.glob("compiler/import/samples/*")],
        "backend_config": backend_configs(),
        "safetensors": safetensors(),
        "npy": npy(),
    }
    for target, files in seeds.items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(files):
            (folder / f"seed{number}").write_bytes(content)


if __name__ == "__main__":
    main()
