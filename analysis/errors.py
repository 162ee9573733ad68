"""Bad input."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(ValueError):
    """Results cannot be read or reported. The message names the file and the cause."""


class InputWarning(UserWarning):
    """A log was read, but only by making a choice. The message names the file and the choice."""


def unknown(kind: str, name: str, choices: Collection[str]) -> InputError:
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=1)
    mend = f"did you mean {folded[nearest[0]]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return InputError(f"unknown {kind} {name!r}; {mend}")


@contextmanager
def writing_to(out: Path) -> Iterator[None]:
    """Make the folder `out`, and blame it for any failure to write."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}; choose another --out") from None
