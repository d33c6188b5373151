"""The package's cache folder, through the CUDA stand-in."""

import os
import subprocess
import sys

from harness import STAND_IN

SCRIPT = '''
import logging, sys
import gemmsmith, numpy

logging.basicConfig(level="INFO")
square = "tensor<8x8xf32>"
text = f"""func.func @main(%x: {square}) -> {square} {{
  %y = stablehlo.dot %x, %x : ({square}, {square}) -> {square}
  return %y : {square}
}}"""
model = gemmsmith.compile(text, cache=sys.argv[1], autotune_level=0)
print(model.device, model(numpy.ones((8, 8), "f4"))[0].sum())
'''


def test_an_entry_serves_only_the_device_that_was_found_for_it(tmp_path):
    def run(**environment):
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT, tmp_path],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            check=True,
        )
        return done.stdout.strip(), "took the executable" in done.stderr

    with_gpu = {"LD_LIBRARY_PATH": str(STAND_IN)}
    assert run(**with_gpu) == ("cuda:0 512.0", False)
    assert run(**with_gpu) == ("cuda:0 512.0", True)
    assert run(CUDA_VISIBLE_DEVICES="") == ("cpu 512.0", False)
