"""Whole arrays of numbers as the text that Python would write, in cells that are padded with zero bytes."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

_EXPONENTS = range(-99, 100)
_CELL = np.dtype([("opening", "S7"), ("high", "S4"), ("low", "S4"), ("exponent", "S4")])


def each_distinct(values: np.ndarray, write: Callable[[Any], str]) -> np.ndarray:
    """`write` of each 64-bit value, called once for equal ones. They are told apart by their bits, for -0.0."""
    codes, distinct = pd.factorize(values.view(np.int64))
    cells: np.ndarray = np.array(list(map(write, distinct.view(values.dtype).tolist())), np.bytes_).take(codes)
    return cells


@np.errstate(all="ignore")
def six_digits(values: np.ndarray) -> np.ndarray:
    """`f",{value:.6g}"` of each float64, and only the comma for NaN. The text is looked up three digits at a time."""
    scales, wholes, openings, highs, lows, exponents = _tables()
    size = np.abs(values)
    place = np.nan_to_num(np.log10(size) - _EXPONENTS[0]).clip(0, len(_EXPONENTS) - 1).astype(np.intp)
    scaled = size * scales.take(place)
    rounded = np.rint(scaled)
    # Python writes the rest: zeros, extremes, and whatever lies so near a tie that scaling may have tipped it.
    clear = (scaled >= 1e5) & (rounded < 1e6) & (np.abs(scaled - rounded) < 0.499999)
    digits = np.where(clear, rounded, 0).astype(np.intp)
    high, whole = digits // 1000, wholes.take(place)
    low = digits - 1000 * high

    cells = np.empty(values.shape, _CELL)
    cells["opening"], cells["exponent"] = openings.take(2 * place + (values < 0)), exponents.take(place)
    cells["high"], cells["low"] = highs.take(2 * (1000 * whole + high) + (low == 0)), lows.take(1000 * whole + low)
    text = cells.view(f"S{_CELL.itemsize}")
    text[~clear] = each_distinct(values[~clear], lambda value: "," if math.isnan(value) else f",{value:.6g}")
    return text


@cache
def _tables() -> tuple[np.ndarray, ...]:
    """By exponent, or by how many of the six digits stand before the point and then by three of them."""
    scales = [float(f"1e{5 - power}") for power in _EXPONENTS]
    wholes = [max(power + 1, 0) if -4 <= power < 6 else 1 for power in _EXPONENTS]
    zeros = ["0." + "0" * (-power - 1) if -4 <= power < 0 else "" for power in _EXPONENTS]
    exponents = ["" if -4 <= power < 6 else f"e{power:+03}" for power in _EXPONENTS]
    threes = [(whole, f"{digits:03}") for whole in range(7) for digits in range(1000)]
    highs = [_pointed(digits, whole, 0, is_last) for whole, digits in threes for is_last in (False, True)]
    lows = [_pointed(digits, whole, 3, True) for whole, digits in threes]
    texts = [f",{sign}{each}" for each in zeros for sign in ("", "-")], highs, lows, exponents
    return np.array(scales), np.array(wholes), *(np.array(each, np.bytes_) for each in texts)


def _pointed(digits: str, whole: int, first: int, is_last: bool) -> str:
    """Three digits from the place `first`, with the point if it falls before one of them, and no closing zeros."""
    cut = max(whole - first, 0)
    fraction = digits[cut:].rstrip("0") if is_last else digits[cut:]
    return digits[:cut] + ("." if fraction and whole >= max(first, 1) else "") + fraction
