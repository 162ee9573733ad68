"""The tables of a paper, rounded and labelled."""

from collections.abc import Mapping, Sequence

import pandas as pd

from analysis.data.results import TUNED, Family
from analysis.data.scores import METRICS
from analysis.experiment import Experiment
from analysis.reporting.prose import Row
from analysis.stats.aggregates import STATISTICS, Pool
from analysis.text import numbers
from analysis.text.escaping import Table


def title(experiment: Experiment, family: Family) -> str:
    random = experiment.results.random.get(family.env)
    remarks = ["each arm at its best value, on held-out seeds"] if family.point == TUNED else []
    remarks += [f"random policy: {numbers.interval(random.mean)}"] if random else []
    return str(family) + (f" ({'; '.join(remarks)})" if remarks else "")


def verdicts(experiment: Experiment, family: Family, summary: Sequence[Row], comparisons: Sequence[Row]) -> Table:
    """One family's final returns, each against the baseline's."""
    tests, rows = _final(comparisons), []
    for arm, score in _final(summary).items():
        against = (
            _outcome(tests[arm], "difference")
            if arm in tests
            else ["", "", "baseline" * (arm == experiment.baseline), ""]
        )
        rows.append([experiment.results.label(arm), _n(score), _interval(score, "mean"), *against])
    headers = ("arm", "n", "final return [95%]", "difference [95%]", *_OUTCOME)
    return Table(title(experiment, family), headers, rows, "lrrrrlr")


def scores(experiment: Experiment, family: Family, summary: Sequence[Row]) -> Table:
    by_key = {(row["arm"], row["metric"]): row for row in summary}
    metrics = list(dict.fromkeys(row["metric"] for row in summary))
    rows = [
        [experiment.results.label(arm), _n(final), *(_interval(by_key[arm, metric], "mean") for metric in metrics)]
        for arm, final in _final(summary).items()
    ]
    headers = ("arm", "n", *(f"{METRICS[metric]} [95%]" for metric in metrics))
    return Table(title(experiment, family), headers, rows, "lr" + "r" * len(metrics))


def pair(experiment: Experiment, family: Family, summary: Sequence[Row], comparisons: Sequence[Row]) -> Table:
    """One arm against the baseline, in every metric."""
    means = {(row["arm"], row["metric"]): _interval(row, "mean") for row in summary}
    arms, first = (comparisons[0]["arm"], experiment.baseline), comparisons[0]
    rows = [
        [METRICS[row["metric"]], *(means[arm, row["metric"]] for arm in arms), *_outcome(row, "difference")]
        for row in comparisons
    ]
    headers = ("", f"{arms[0]} (n={first['n']})", f"{arms[1]} (n={first['n_baseline']})", "difference [95%]")
    caption = f"{title(experiment, family)}, by {'a paired' if first['test'] == 'paired' else 'the Welch'} t test"
    return Table(caption, (*headers, "p", *_OUTCOME[1:]), rows, "lrrrrlr")


def aggregates(experiment: Experiment, pool: Pool, rows: Sequence[Row]) -> Table:
    cells = {(row["arm"], row["statistic"]): numbers.scaled(row["value"], row["low"], row["high"]) for row in rows}
    body = [
        [
            experiment.results.label(arm),
            str(sum(map(len, finals))),
            *(cells.get((arm, name), "") for name in STATISTICS),
        ]
        for arm, finals in pool.finals.items()
    ]
    return Table(pool.title, ("arm", "runs", *(f"{name} [95%]" for name in STATISTICS.values())), body, "lrrrr")


def scales(experiment: Experiment) -> Table:
    rows = [[env, f"{zero:.6g}", f"{one:.6g}", source] for env, (zero, one, source) in experiment.scales.items()]
    return Table("The returns that count as 0 and 1", ("environment", "0", "1", "1 comes from"), rows, "lrrl")


def sensitivity(experiment: Experiment, family: Family, rows: Sequence[Row], summary: Sequence[Row]) -> Table:
    tuned = {arm: _interval(row, "mean") for arm, row in _final(summary).items()}
    body = [
        [
            *(experiment.results.label(row["arm"]), row["best_point"], tuned.get(row["arm"], "")),
            *(numbers.interval(row["mean_over_points"]), _interval(row, "sensitivity")),
        ]
        for row in rows
    ]
    headers = ("arm", "best value", "tuned, held out [95%]", "mean over values", "best minus worst [95%]")
    return Table(f"{family._replace(point='')}: final return over the sweep", headers, body, "llrrr")


def factorial(family: Family, rows: Sequence[Row]) -> Table:
    body = [[term(row), str(row["n"]), *_outcome(row, "effect")] for row in rows if row["metric"] == "final"]
    caption = f"{family}: main effects and interactions on the final return"
    return Table(caption, ("factor", "n", "effect [95%]", *_OUTCOME), body, "lrrrlr")


def term(row: Row) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(filter(None, [row["factor"], row["second_factor"]]))


_OUTCOME = ("adjusted p", "verdict", "seeds needed")


def _outcome(row: Row, estimate: str) -> list[str]:
    needed = "" if pd.isna(row["seeds_needed"]) else str(row["seeds_needed"])
    return [_interval(row, estimate, "+"), numbers.p_value(row["p_adjusted"]), row["verdict"], needed]


def _final(rows: Sequence[Row]) -> Mapping[str, Row]:
    return {row["arm"]: row for row in rows if row["metric"] == "final"}


def _interval(row: Row, estimate: str, sign: str = "") -> str:
    return numbers.interval(row[estimate], row["low"], row["high"], sign)


def _n(row: Row) -> str:
    remarks = ", ".join(f"{row[name]} {name}" for name in ("diverged", "unfinished") if row[name])
    return f"{row['n']} ({remarks})" if remarks else str(row["n"])
