"""Bad input: one exception, and the wording that its messages share."""

import difflib
from collections.abc import Collection, Iterator
from contextlib import contextmanager

_MOST_LISTED = 20


class InputError(ValueError):
    """A study file, option, log or results folder cannot be used. The message names the cause and the mend."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Start the message of any `InputError` from the block with the file or key that it concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error.__cause__


def unknown(kind: str, name: str, choices: Collection[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one or else all of them."""
    folded = {choice.casefold(): choice for choice in choices}
    if nearest := difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.7):
        return InputError(f"unknown {kind} {name!r}; did you mean {folded[nearest[0]]!r}?")
    if 0 < len(choices) <= _MOST_LISTED:
        return InputError(f"unknown {kind} {name!r}; choose from {', '.join(choices)}")
    return InputError(f"unknown {kind} {name!r}")
