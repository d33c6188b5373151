"""Shared libraries that export the C API and nothing else."""

# Debian's archives of these parts of Abseil use a kind of thread-local storage that a shared
# library cannot hold. Named first, their shared forms keep the linker from taking the archives.
_SHARED_ABSEIL = ["base", "cordz_functions", "raw_hash_set"]

def shared_library(name, deps):
    native.cc_binary(
        name = name,
        linkopts = [
            "-Wl,-soname," + name,
            "-Wl,--version-script=$(location :exports.map)",
            "-Wl,-z,defs",
        ] + ["-labsl_" + part for part in _SHARED_ABSEIL],
        linkshared = True,
        deps = deps + [":exports.map"],
    )
