"""The package's exceptions."""

from typing import NoReturn


class Error(RuntimeError):
    """Any failure of Gemmsmith's."""


class InvalidArgumentError(Error, ValueError, TypeError):
    """A bad model, option or array."""


class NotFoundError(Error, FileNotFoundError):
    """A missing file or device."""


class OutOfMemoryError(Error, MemoryError):
    """The host or the device has too little memory."""


class CheckFailedError(Error, IndexError, AssertionError):
    """An assertion in the model failed as it ran, such as that an index is in range."""


# By the C API's codes.
_ERRORS = {1: InvalidArgumentError, 2: NotFoundError, 3: OutOfMemoryError, 7: CheckFailedError}


def raise_error(code: int, message: bytes) -> NoReturn:
    """Raises the exception for an error of the C API's."""
    raise _ERRORS.get(code, Error)(message.decode(errors="replace"))
