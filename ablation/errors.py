"""Bad input: one exception, and the wording that its messages share."""

import difflib
import importlib
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager

_MOST_LISTED = 20


class InputError(ValueError):
    """A study file, option or results folder cannot be used. The message names the cause and the mend."""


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


def require_extra(extra: str, module: str, needed_by: str) -> None:
    """Refuse a feature whose optional packages are not installed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'{needed_by} needs the {extra} extra ({error}); in ablate\'s folder, run: pip install ".[{extra}]"'
        ) from None
