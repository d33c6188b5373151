"""The configuration of every lit test. lit itself defines `config` and `lit_config`."""

import os
from pathlib import Path

import lit.formats

root = Path(lit_config.params["root"])
tool_folders = [str((root / tool).parent) for tool in lit_config.params["tools"].split(":")]

config.name = "gemmsmith"
config.test_format = lit.formats.ShTest(execute_external=True)
config.suffixes = [".mlir", ".test"]
config.test_source_root = str(root)
config.test_exec_root = os.environ["TEST_TMPDIR"]
config.substitutions.append(("%{root}", str(root)))
config.environment["PATH"] = ":".join([*tool_folders, os.environ["PATH"]])

if libraries := lit_config.params.get("libraries"):
    config.environment["LD_LIBRARY_PATH"] = str(root / libraries)
else:
    # So that --device=auto takes the CPU on every machine.
    config.environment["CUDA_VISIBLE_DEVICES"] = ""
