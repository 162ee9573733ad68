"""Bad input."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ablate_format.errors import InputError, unknown

__all__ = ["InputError", "InputWarning", "unknown", "writing_to"]


class InputWarning(UserWarning):
    """A log was read, but only by making a choice. The message names the file and the choice."""


@contextmanager
def writing_to(out: Path) -> Iterator[None]:
    """Make the folder `out`, and blame it for any failure to write."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}; choose another --out") from None
