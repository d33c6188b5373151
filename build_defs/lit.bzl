"""Tests written as lit scripts and checked by FileCheck."""

def gemmsmith_lit_tests(
        name = "lit",
        srcs = None,
        tools = ["//tools:opt-tool"],
        data = [],
        cuda_stand_in = False,
        **kwargs):
    """Runs this folder's .mlir and .test files in one lit process.

    Args:
      name: The test's name. `--test_filter=REGEX` picks files within it.
      srcs: The tests, when they are not all of the folder's.
      tools: Programs to put on the PATH, beside FileCheck, not, count and split-file.
      data: Other files, found under %{root}. Those in Inputs/ are included, and are not tests.
      cuda_stand_in: Whether `--device=cuda` opens the stand-in for the CUDA libraries.
      **kwargs: Passed to sh_test.
    """
    if srcs == None:
        srcs = native.glob(["*.mlir", "*.test"])
    if cuda_stand_in:
        data = data + ["//tests/cuda_stand_in:libraries"]
    native.sh_test(
        name = name,
        srcs = ["//tests/lit:run_lit.sh"],
        args = ["--param=tools=" + ":".join(["$(rootpath %s)" % tool for tool in tools])] +
               (["--param=libraries=tests/cuda_stand_in/lib"] if cuda_stand_in else []) +
               ["$(rootpath %s)" % src for src in srcs],
        data = srcs + tools + data + native.glob(["Inputs/**"]) + ["//tests/lit:lit.cfg.py"],
        **kwargs
    )
