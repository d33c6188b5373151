"""Shared libraries that export the C API and nothing else."""

load("//build_defs:cc.bzl", "SELF_CONTAINED")

def shared_library(name, deps):
    native.cc_binary(
        name = name,
        linkopts = SELF_CONTAINED + [
            "-Wl,-soname," + name,
            "-Wl,--version-script=$(location :exports.lds)",
            "-Wl,-z,defs",
        ],
        linkshared = True,
        deps = ["//third_party:shared_abseil"] + deps + [":exports.lds"],
    )
