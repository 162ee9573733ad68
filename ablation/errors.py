"""Bad input."""

import importlib
import warnings

from ablate_format.errors import InputError, about, unknown

__all__ = ["InputError", "about", "require_extra", "unknown"]


def require_extra(extra: str, module: str, needed_by: str) -> None:
    """Refuse a feature whose optional packages are not installed."""
    try:
        with warnings.catch_warnings(action="ignore"):
            importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f'{needed_by} needs the {extra} extra ({error}); in ablate\'s folder, run: pip install ".[{extra}]"'
        ) from None
