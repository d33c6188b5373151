"""The folders in dependency order. A folder may use only those before it."""

_LAYERS = ["base", "proto", "runtime", "ir", "passes", "compiler"]
_USERS = ["api", "benchmarks", "build_defs", "python", "tests", "tools"]

def layers():
    """Defines the visibility `//:from_X`, for folder X and everything after it."""
    for i, layer in enumerate(_LAYERS):
        native.package_group(
            name = "from_" + layer,
            packages = ["//%s/..." % folder for folder in _LAYERS[i:] + _USERS],
        )
