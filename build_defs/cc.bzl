"""C++ targets. `kind` picks the precompiled headers, the libraries and the optimisation level."""

load("@toolchain//:prefix.bzl", "PATH", "PREFIX")

# Code that runs per call is optimised fully. The compiler spends its time inside LLVM and
# MLIR, and tests spend theirs in the code under test, so both are built for build speed.
_COMPILER_COPTS = select({
    "//build_defs:quick": ["-O0"],
    "//conditions:default": ["-O1"],
})

KIND_COPTS = {
    "base": [],
    "codegen": _COMPILER_COPTS,
    "mlir": _COMPILER_COPTS,
    "mlir_test": ["-O0"],
    "test": ["-O0"],
}

def _target(rule, kind, deps = [], copts = [], **kwargs):
    header = "//build_defs:" + kind
    libraries = ["//third_party:abseil", "//third_party:protobuf"]
    if kind not in ("base", "test"):
        libraries.append("//third_party:mlir")
    rule(
        copts = KIND_COPTS[kind] + ["-include-pch", "$(location %s)" % header] + copts,
        deps = deps + libraries + [header],
        **kwargs
    )

def gemmsmith_library(kind = "base", **kwargs):
    _target(native.cc_library, kind, **kwargs)

def gemmsmith_binary(kind = "base", deps = [], **kwargs):
    _target(native.cc_binary, kind, deps = deps + ["//third_party:private_libstdcxx"], **kwargs)

def gemmsmith_test(kind = "test", deps = [], **kwargs):
    _target(native.cc_test, kind, deps = deps + ["//third_party:gtest_main"], **kwargs)

def gemmsmith_proto(name, deps = [], visibility = None):
    """Compiles NAME.proto to the library NAME. `deps` names the protos that it imports."""
    native.filegroup(name = name + "_sources", srcs = [name + ".proto"] + [d + "_sources" for d in deps])
    native.genrule(
        name = name + "_generated",
        srcs = [name + "_sources"],
        outs = [name + ".pb.cc", name + ".pb.h"],
        cmd = "PATH=%s protoc --cpp_out=$(GENDIR) %s/%s.proto" % (PATH, native.package_name(), name),
        tools = ["@toolchain//:versions.txt"],
    )
    gemmsmith_library(
        name = name,
        srcs = [name + ".pb.cc"],
        hdrs = [name + ".pb.h"],
        copts = ["-w"],
        visibility = visibility,
        deps = deps,
    )

def gemmsmith_tablegen(name, source, outputs, includes = []):
    """Runs mlir-tblgen on `source`; `outputs` maps each file to the flags that make it."""
    native.genrule(
        name = name,
        srcs = [source] + includes,
        outs = outputs.keys(),
        cmd = " && ".join([
            "{0}/bin/mlir-tblgen -I{0}/include -I. {1} $(location {2}) -o $(location {3})"
                .format(PREFIX, flags, source, output)
            for output, flags in outputs.items()
        ]),
        tools = ["@toolchain//:versions.txt"],
    )
