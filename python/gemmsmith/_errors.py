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


def raise_error(code: int, message: bytes) -> NoReturn:
    """Raises the exception for an error of the C API's."""
    kind = {1: InvalidArgumentError, 2: NotFoundError, 3: OutOfMemoryError}.get(code, Error)
    raise kind(message.decode(errors="replace"))
