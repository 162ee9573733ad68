import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ablation.store.digits import six_digits

RANDOM = np.random.default_rng(0)
POWERS = 10.0 ** RANDOM.integers(-12, 12, 20_000)
SIX = RANDOM.integers(10**5, 10**6, 20_000)
EDGES = np.array([float(f"{digits}e{power}") for digits in (1, 9.999995, 1.000005) for power in range(-110, 110)])


def assert_as_python_writes(values):
    written = [cell.replace(b"\0", b"").decode() for cell in six_digits(values).tolist()]
    assert written == ["," if math.isnan(value) else f",{value:.6g}" for value in values.tolist()]


@given(st.lists(st.floats() | st.floats(width=32), min_size=1))
def test_any_float(values):
    assert_as_python_writes(np.array(values))


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.normal(size=20_000) * POWERS,
        SIX // 10 ** RANDOM.integers(0, 6, 20_000) * POWERS,
        (SIX + 0.5) * POWERS,
        np.concatenate([EDGES, np.nextafter(EDGES, 0), -np.nextafter(EDGES, np.inf)]),
    ],
    ids=["ordinary", "few digits", "ties", "powers of ten"],
)
def test_every_layout_and_rounding(values):
    assert_as_python_writes(values)
