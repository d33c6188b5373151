"""The headers of Python and the sources of nanobind, wherever ./dev or pip says that they are."""

_FOLDERS = {"GEMMSMITH_NANOBIND": "nanobind", "GEMMSMITH_PYTHON_INCLUDE": "python"}

# The oldest Python that the module is for, if it is for later ones too.
_STABLE_ABI = "GEMMSMITH_STABLE_ABI"

_BUILD = """
cc_library(
    name = "nanobind",
    srcs = ["nanobind/src/nb_combined.cpp"],
    hdrs = glob(["python/**/*.h", "nanobind/**/*.h", "nanobind/**/*.inl"]),
    textual_hdrs = glob(["nanobind/src/*.cpp"]),
    includes = ["nanobind/ext/robin_map/include", "nanobind/include", "python"],
    defines = %r,
    copts = ["-fno-strict-aliasing", "-w", "-DNDEBUG"],
    visibility = ["//visibility:public"],
)
"""

def _impl(ctx):
    for variable, name in _FOLDERS.items():
        if variable in ctx.os.environ:
            ctx.symlink(ctx.os.environ[variable], name)
    stable = ctx.os.environ.get(_STABLE_ABI)
    ctx.file("BUILD.bazel", _BUILD % (["Py_LIMITED_API=" + stable] if stable else []))

python_repository = repository_rule(_impl, environ = _FOLDERS.keys() + [_STABLE_ABI])
