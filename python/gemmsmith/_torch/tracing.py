"""What every use of PyTorch's tracers shares: their lock, and the wording of their failures."""

import contextlib
import re
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch
from torch._dynamo.convert_frame import compile_lock

from gemmsmith._errors import Error
from gemmsmith._locks import hold_during_fork
from gemmsmith._torch import watch  # noqa: F401

# Tracing changes PyTorch's global state, which Dynamo guards with this lock. A trace goes on to
# take the locks of `watch`, and importing that first makes a fork take them in the same order.
LOCK = hold_during_fork(compile_lock)

_NOT_THE_MODEL = (*torch.__path__, str(Path(__file__).parent), contextlib.__file__)


def summary(error: Exception) -> str:
    """PyTorch's message without its hints and graphs, and the model's line."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    told = [line.removeprefix("Explanation: ") for line in lines if line.startswith("Explanation")]
    cause = ": ".join([*lines[:1], *told[:1]]).rstrip(".") or type(error).__name__
    stack = getattr(error, "real_stack", None) or traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if not frame.filename.startswith(_NOT_THE_MODEL)]
    return cause + (", at\n" + "".join(traceback.format_list(frames[-1:])).rstrip()) * bool(frames)


@contextlib.contextmanager
def tracing(module: torch.nn.Module) -> Iterator[None]:
    """Holds the lock, and turns a tracer's failure into an Error."""
    with LOCK:
        try:
            yield
        except Error:
            raise
        except Exception as error:
            advice = "\ntorch.compile runs in PyTorch what it cannot trace" * bool(
                re.search("data.dependent", str(error), re.IGNORECASE)
            )
            raise Error(f"cannot trace {type(module).__name__}: {summary(error)}{advice}") from None
