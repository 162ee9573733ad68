"""Does the sequential rule keep false verdicts to 5% of families, and how many seeds does it spend?

A family is a baseline and twelve arms, with independent seeds. Its margin is given in the score's units, so that a true
difference can lie exactly on it. Its reach comes from its first look, as in a real study.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import special

from ablate_format.decide import LOOKS
from analysis.data.scores import values
from analysis.experiment import gather
from analysis.stats.inference import ALPHA
from analysis.stats.sequential import BETTER, EQUIVALENT, VERDICTS, WORSE, Rule

ARMS = 12
PUBLISHED = Path(__file__).parents[1] / "results" / "published"
RESAMPLED = ("classic-decided", "reward-scale")
_QUANTILES = (np.arange(3000) + 0.5) / 3000
_NORMAL = special.ndtri(_QUANTILES)
_BATCH = 500


class Larger(Rule):
    """A cheaper variant: the larger of the two terms of the half-width, in place of their hypotenuse."""

    def half_width(self, n: int, spread: float | np.ndarray) -> np.ndarray:
        alpha = ALPHA / (2 * self.comparisons) * n / sum(self.looks)
        student = -special.stdtrit(n - 1, alpha) * spread / math.sqrt(n)
        return np.asarray(np.maximum(student, self.reach * (1 - alpha ** (1 / n))))


class Student(Rule):
    """A group-sequential t test, which knows nothing of collapses that it has not seen."""

    def half_width(self, n: int, spread: float | np.ndarray) -> np.ndarray:
        return Rule(self.looks, self.comparisons, self.margin, 0).half_width(n, spread)


RULES: Mapping[str, type[Rule]] = {"the rule": Rule, "larger term": Larger, "t alone": Student}


class Truth(NamedTuple):
    """A family's populations of scores, the baseline's first. Random play scores 0."""

    populations: Sequence[np.ndarray]
    margin: float

    @property
    def differences(self) -> np.ndarray:
        return np.array([each.mean() - self.populations[0].mean() for each in self.populations[1:]])

    def draw(self, generator: np.random.Generator, families: int) -> np.ndarray:
        """`[families, arms, seeds]`."""
        return np.stack([generator.choice(each, (families, LOOKS[-1])) for each in self.populations], 1)


class Outcome(NamedTuple):
    false: float  # the share of families with any false verdict
    decided: float  # the share of arms
    seeds: float  # an arm's mean


def decide(scores: np.ndarray, margin: float, kind: type[Rule] = Rule) -> tuple[np.ndarray, np.ndarray]:
    """From `scores[families, arms, seeds]`, each arm's index into `VERDICTS`, and the seeds at which it stopped."""
    first, differences = scores[..., : LOOKS[0]], scores[:, 1:] - scores[:, :1]
    reach = first.mean(2).max(1) - np.minimum(first.min((1, 2)), 0)
    rule = kind(LOOKS, differences.shape[1], margin, reach[:, None])
    verdicts, seeds = np.zeros((2, *differences.shape[:2]), int)
    for n in LOOKS:
        going, sample = verdicts == 0, differences[..., :n]
        verdicts[going] = rule.verdicts(sample.mean(2), rule.half_width(n, sample.std(2, ddof=1)))[going]
        seeds[going] = n
    return verdicts, seeds


def is_false(verdicts: np.ndarray, differences: np.ndarray, margin: float) -> np.ndarray:
    rounding = 1e-9 * margin
    untrue = {
        BETTER: differences < rounding,
        WORSE: differences > -rounding,
        EQUIVALENT: abs(differences) > margin - rounding,
    }
    return np.asarray(np.any([(verdicts == VERDICTS.index(verdict)) & where for verdict, where in untrue.items()], 0))


def simulate(truth: Truth, trials: int, generator: np.random.Generator) -> dict[str, Outcome]:
    """Every rule gets the same scores."""
    totals = {name: np.zeros(3) for name in RULES}
    for done in range(0, trials, _BATCH):
        scores = truth.draw(generator, min(_BATCH, trials - done))
        for name, kind in RULES.items():
            verdicts, seeds = decide(scores, truth.margin, kind)
            false = is_false(verdicts, truth.differences, truth.margin).any(1)
            totals[name] += [false.sum(), (verdicts > 0).mean(1).sum(), seeds.mean(1).sum()]
    return {name: Outcome(*(total / trials).tolist()) for name, total in totals.items()}


def shifted(populations: Sequence[np.ndarray], margin: float) -> dict[str, Truth]:
    """Each arm keeps its shape, and is moved onto the baseline's mean, or by turns a margin above and below it."""
    baseline, *arms = populations
    centred = [each - each.mean() + baseline.mean() for each in arms]
    apart = [each + margin * (-1) ** index for index, each in enumerate(centred)]
    return {"0": Truth([baseline, *centred], margin), "the margin": Truth([baseline, *apart], margin)}


def humps(low: float, high: float, share: float, spread: float) -> np.ndarray:
    """`share` of the runs end around `low`. Each hump is symmetric, so the mean is exact."""
    counts = round(share * len(_QUANTILES)), round((1 - share) * len(_QUANTILES))
    noise = [spread * special.ndtri((np.arange(count) + 0.5) / count) for count in counts]
    return np.concatenate([low + noise[0], high + noise[1]])


def made_up() -> Iterator[tuple[str, Mapping[str, Truth]]]:
    """The baseline's mean is 500 and the margin 50. Where runs collapse, more collapses make the difference."""
    yield "Normal", shifted([500 + 75 * _NORMAL] * (ARMS + 1), 50)
    tail = 50 * np.exp(_NORMAL)
    yield "Skewed", shifted([500 + tail.mean() - tail] * (ARMS + 1), 50)

    def family(baseline: np.ndarray, equal: np.ndarray, behind: np.ndarray, *, others: int = 0) -> dict[str, Truth]:
        cases = {"0": equal, "the margin": behind}
        return {
            name: Truth([baseline, *[arm] * (ARMS - others), *[baseline] * others], 50) for name, arm in cases.items()
        }

    yield "Two humps", family(*(humps(200, 700, share, 30) for share in (0.4, 0.4, 0.5)))
    top = 500 / 0.95
    yield "5% of runs collapse", family(*(humps(0, top, share, 10) for share in (0.05, 0.05, 0.145)))
    ceiling = np.full(1, 500.0)
    yield "Only the arms collapse", family(ceiling, humps(0, top, 0.05, 0), humps(0, 500, 0.1, 0))
    deep = [humps(high - 1500, high, 1 / 30, 0) for high in (550, 500)]
    yield "One arm falls far below random", family(ceiling, *deep, others=ARMS - 1)


def resampled(studies: Sequence[str] = RESAMPLED) -> Iterator[tuple[str, Mapping[str, Truth]]]:
    """Each published family in which an arm is above random play, with a tenth of the best arm's lead as its margin.

    One with fewer than twelve arms repeats them. Pilots are left out: their six seeds show too little of a shape.
    """
    for study in studies:
        experiment = gather(sorted(path.parent for path in (PUBLISHED / study).glob("*/pack.json")))
        for family in experiment.headline if experiment.standing else experiment.trained:
            arms = experiment.families[family]
            scores = {arm: values(runs) - experiment.results.random[family.env].mean for arm, runs in arms.items()}
            margin = 0.1 * max(float(each.mean()) for each in scores.values())
            baseline, others = scores.pop(experiment.baseline), list(scores.values())
            if margin > 0:
                populations = [baseline, *(others[index % len(others)] for index in range(ARMS))]
                yield f"`{study}`", {**shifted(populations, margin), "as found": Truth(populations, margin)}


def table(trials: int, seed: int = 0) -> Iterator[str]:
    """Markdown. Each kind of scores gets `trials` families, and each published family a tenth of that."""
    generator = np.random.default_rng(seed)
    found: dict[tuple[str, str], list[dict[str, Outcome]]] = {}
    for kinds, count in [(made_up(), trials), (resampled(), max(trials // 10, 1))]:
        for name, truths in kinds:
            for difference, truth in truths.items():
                found.setdefault((name, difference), []).append(simulate(truth, count, generator))
    yield f"| Scores | True difference | {' | '.join(f'{name}: false, decided, seeds' for name in RULES)} |"
    yield "|---|---|" + "--:|" * len(RULES)
    for key, outcomes in found.items():
        cells = []
        for name in RULES:
            false, decided, seeds = np.array([each[name] for each in outcomes]).T
            worst = f" (worst {false.max():.1%})" if len(outcomes) > 1 else ""
            cells.append(f"{false.mean():.1%}{worst}, {decided.mean():.0%}, {seeds.mean():.0f}")
        yield f"| {' | '.join([*key, *cells])} |"
