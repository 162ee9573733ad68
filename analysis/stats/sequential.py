"""The rule for adding seeds until a difference has a verdict. benchmarks/deciding.py simulates it; it is not proved."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from analysis.stats.inference import ALPHA

BETTER, WORSE, EQUIVALENT, UNDECIDED = "better", "worse", "equivalent", "undecided"
VERDICTS = (None, EQUIVALENT, BETTER, WORSE)  # by the code that `Rule.verdicts` gives; None is "go on"


class Look(NamedTuple):
    """An arm's mean minus the baseline's, on their first `n` seeds."""

    n: int
    difference: float
    low: float
    high: float
    verdict: str | None


class Rule(NamedTuple):
    """For one family. With arrays of margins and reaches, it is for many families at once."""

    looks: Sequence[int]
    comparisons: int
    margin: float | np.ndarray
    reach: float | np.ndarray

    def half_width(self, n: int, spread: float | np.ndarray) -> np.ndarray:
        """Student's interval, widened for collapses so rare that `n` seeds may all have missed them."""
        alpha = ALPHA / (2 * self.comparisons) * n / sum(self.looks)
        student = -special.stdtrit(n - 1, alpha) * spread / math.sqrt(n)
        return np.asarray(np.hypot(student, self.reach * (1 - alpha ** (1 / n))))

    def verdicts(self, gain: float | np.ndarray, half_width: np.ndarray) -> np.ndarray:
        """Indices into `VERDICTS`. A difference that is certain but inside the margin counts as equivalent."""
        return np.select([abs(gain) + half_width < self.margin, gain > half_width, gain < -half_width], [1, 2, 3], 0)

    def look(self, differences: np.ndarray, sign: int = 1) -> Look:
        """`differences` has one entry for each seed of the look. `sign` is -1 where lower is better."""
        mean, half = float(differences.mean()), self.half_width(len(differences), float(differences.std(ddof=1)))
        verdict = VERDICTS[int(self.verdicts(sign * mean, half))]
        return Look(len(differences), mean, mean - float(half), mean + float(half), verdict)
