"""The StableHLO spelling of each ATen op. Importing this registers them all."""

from gemmsmith._torch.lowerings import (  # noqa: F401
    indexing,
    layers,
    linalg,
    pointwise,
    prims,
    reductions,
    resizing,
    shapes,
    special,
)
