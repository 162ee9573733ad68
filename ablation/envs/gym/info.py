"""The numbers in a step's `info`. The key `a.b` also reaches into a nested dict."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from ablation.errors import InputError, unknown


def info_number(info: Mapping[str, Any], key: str) -> float:
    """NaN where there is no single number under the key."""
    value = dict(entries(info)).get(key) if info else None
    return float(np.asarray(value).item()) if is_number(value) else math.nan


def entries(info: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in info.items():
        if isinstance(value, Mapping):
            yield from entries(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def is_number(value: object) -> bool:
    if isinstance(value, bool | int | float):
        return True
    return hasattr(value, "__array__") and (array := np.asarray(value)).size == 1 and array.dtype.kind in "biuf"


def require_info(keys: Collection[str], offered: Collection[str], mend: str) -> None:
    """`mend` says how the environment could come to offer another."""
    for key in keys:
        if key not in offered:
            missing = unknown("info key", key, offered) if offered else f"it gives no info to record as {key!r}"
            raise InputError(f"{missing}{'' if str(missing).endswith('?') else '.'} {mend}")
