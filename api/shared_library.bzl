"""Shared libraries that export the C API and nothing else."""

def shared_library(name, deps):
    native.cc_binary(
        name = name,
        linkopts = [
            "-Wl,-soname," + name,
            "-Wl,--version-script=$(location :exports.lds)",
            "-Wl,-z,defs",
        ],
        linkshared = True,
        deps = ["//third_party:shared_abseil"] + deps + [":exports.lds", "//third_party:private_libstdcxx"],
    )
