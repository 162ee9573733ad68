"""A methods paragraph and the tables of settings, from the manifests of the runs that were really trained."""

from collections.abc import Iterable, Mapping
from typing import Any

from analysis.data.results import Run
from analysis.data.scores import by_seed, members
from analysis.experiment import Experiment
from analysis.stats import inference
from analysis.text import numbers
from analysis.text.escaping import Table

_SCALES = {
    "best arm": "the random policy (0) to the best arm's mean (1)",
    "reference": "the random policy (0) to a reference score (1)",
    "score range": "a stated range to between 0 and 1",
}


def paragraph(experiment: Experiment) -> str:
    return " ".join(filter(None, [*_training(experiment), *_scoring(experiment), *_inference(experiment)]))


def hyperparameters(experiment: Experiment) -> Table | None:
    """The baseline's settings. Environments with the same settings share a column, and swept values a cell."""
    groups: dict[tuple[str, str], dict[str, dict[str, None]]] = {}
    for run in _examples(experiment):
        values = groups.setdefault((run.family.algo, run.family.env), {})
        for key, value in _flat(run.settings).items():
            values.setdefault(key, {})[numbers.setting(value)] = None
    columns: dict[tuple[str, tuple[tuple[str, str], ...]], list[str]] = {}
    for (algo, env), values in groups.items():
        columns.setdefault((algo, tuple((key, " / ".join(texts)) for key, texts in values.items())), []).append(env)
    if not columns:
        return None
    headers = [f"{algo.upper()}: {numbers.listing(envs, 3)}" for (algo, _), envs in columns.items()]
    cells = [dict(values) for _, values in columns]
    keys = dict.fromkeys(key for column in cells for key, text in column.items() if text != numbers.setting(None))
    rows = [[key, *(column.get(key, "") for column in cells)] for key in keys]
    return Table("Hyperparameters", ["setting", *headers], rows, "l" * (len(cells) + 1))


def arms(experiment: Experiment) -> Table | None:
    """What each arm changes: its normalizers, and any setting that differs from the table of hyperparameters."""
    examples = {run.family: _flat(run.settings) for run in _examples(experiment)}
    parts: dict[str, dict[str, None]] = {}
    for family, family_arms in experiment.trained.items():
        for arm, runs in family_arms.items():
            if settings := runs[0].run.settings:
                chains = [numbers.chain(site, uses) for site, uses in settings.get("normalizers", {}).items()]
                usual = examples[family]
                changes = {key: value for key, value in _flat(settings).items() if value != usual.get(key, value)}
                texts = chains + [f"{key} = {numbers.setting(value)}" for key, value in changes.items()]
                parts.setdefault(arm, {}).update(dict.fromkeys(texts))
    rows = [
        [experiment.results.label(arm) if index == 0 else "", text]
        for arm, texts in parts.items()
        for index, text in enumerate(texts or ["no normalizer"])
    ]
    return Table("Arms", ["arm", "normalizers and settings"], rows, "ll") if rows else None


def _examples(experiment: Experiment) -> Iterable[Run]:
    """For each family that has settings, a run of the baseline or else of its first arm."""
    for arms in experiment.trained.values():
        if ours := {arm: runs[0].run for arm, runs in arms.items() if runs[0].run.settings}:
            yield ours.get(experiment.baseline, next(iter(ours.values())))


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat = {"steps": settings["steps"], **settings.get("train", {})}
    for section in ("atari", "evaluation"):
        flat |= {f"{section}.{key}": value for key, value in (settings.get(section) or {}).items()}
    return flat


def _training(experiment: Experiment) -> Iterable[str]:
    results, families = experiment.results, experiment.trained
    algos = numbers.listing(dict.fromkeys(family.algo.upper() for family in families if family.algo))
    envs = numbers.listing(dict.fromkeys(family.env for family in families), 8)
    others = len({run.arm for run in results.runs} - {experiment.baseline})
    seeds = numbers.span(len(runs) for arms in families.values() for runs in arms.values())
    budgets = numbers.span(next(members(arms)).budget for arms in families.values())
    units = numbers.listing(sorted({results.unit(family.env) for family in families}))
    yield (
        f"We compared {numbers.counted(others, 'arm')} with the baseline, {results.label(experiment.baseline)}, "
        f"{f'for {algos} ' if algos else ''}on {envs}, with n = {seeds} seeds each and a budget of {budgets} {units}."
    )
    if points := dict.fromkeys(family.point for family in families if family.point):
        yield f"The runs were repeated at {numbers.listing(points)}."
    versions: dict[str, set[str]] = {}
    for run in results.runs:
        for name, version in run.manifest.get("versions", {}).items():
            if version:
                versions.setdefault(name, set()).add(version)
    if versions:
        software = numbers.listing(f"{name} {' / '.join(sorted(each))}" for name, each in versions.items())
        processors = sorted({run.manifest["processor"] for run in results.runs if run.manifest.get("processor")})
        yield f"Training used {software}" + (f" on {' / '.join(processors)}." if processors else ".")


def _scoring(experiment: Experiment) -> Iterable[str]:
    results = experiment.results
    yield "A run's final return is the mean of the returns recorded in the last tenth of its budget."
    evaluated = [
        each for arms in experiment.trained.values() for each in members(arms) if by_seed([each], "evaluation")
    ]
    if protocols := [protocol for each in evaluated if (protocol := each.run.settings.get("evaluation"))]:
        episodes = numbers.span(protocol["episodes"] for protocol in protocols)
        kinds = sorted({"its likeliest" if protocol["deterministic"] else "sampled" for protocol in protocols})
        actions = " or ".join(kinds)
        yield f"Its evaluation return is the mean of {episodes} episodes after training, with {actions} actions."
    if diverged := sum(each.diverged for arms in experiment.trained.values() for each in members(arms)):
        yield (
            f"{diverged:,} of {len(results.runs):,} runs diverged; from then on, each counts as the worst of the "
            "random policy, where that is known, and the finished runs that it is compared with."
        )
    if results.unfinished:
        yield f"We left out {numbers.counted(len(results.unfinished), 'unfinished run')}."


def _inference(experiment: Experiment) -> Iterable[str]:
    yield "Intervals within an environment are 95% Student-t intervals over seeds."
    names = {"paired": "a t test paired by seed", "welch": "Welch's t test"}
    if tests := [names[test] for test in sorted(set(experiment.comparisons["test"]))]:
        yield (
            f"Each arm was tested against the baseline by {' or, where their seeds differ, '.join(tests)}, two-sided, "
            "with Holm's correction at 0.05 over the arms of one environment, algorithm, metric and sweep point."
        )
    if experiment.sweeps:
        yield (
            "To compare arms at their best, each half of the seeds was scored at the value that did best on the other "
            f"half, and standard errors were multiplied by {inference.HELD_OUT_WIDENING} to allow for this."
        )
    if len(experiment.factorial):
        yield "Main effects and two-way interactions are contrasts within each seed, with Holm's correction over all."
    if experiment.pools:
        yield (
            f"Across environments, returns were scaled from {_SCALES[next(iter(experiment.scales.values())).source]}. "
            "The interquartile mean and optimality gap (Agarwal et al., 2021) have stratified bootstrap intervals, "
            "widened for few runs; probabilities of improvement and performance profiles have Wilson intervals."
        )
