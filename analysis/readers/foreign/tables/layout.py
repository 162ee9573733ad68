"""The shape of a table: which columns hold scores, whose they are, and which column is the clock."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from analysis.data.results import STEPS
from analysis.errors import InputError
from analysis.readers.foreign import paths, tools
from analysis.readers.foreign.logs import BASELINES, EVALUATION, FRAMES, RETURN, NoReturnsError, Origin, Reading
from analysis.readers.foreign.tables import cells, headers
from analysis.readers.foreign.tables.headers import CLOCKS
from analysis.readers.foreign.tools import Tool
from analysis.text.numbers import listing

EPISODES = "episodes"
_UNITS = {"step": STEPS, "episode": EPISODES, "update": "updates"}
_CHART_LINE = re.compile(r"(?P<run>.+) - (?P<metric>.+?)(?P<bound>__MIN|__MAX)?")
_NO_ARM = re.compile(r"loss|entropy|time|length|lr|rate|kl|fps|acc|value|result|perf|metric|note|comment|unnamed|^.?$")

Scores = dict[int, dict[str, str]]  # each column of scores, with the names that its header gives its runs


@dataclass(frozen=True)
class Layout:
    columns: Mapping[str, int]  # by role, but for the scores
    scores: Scores
    origin: Origin
    tools: Sequence[Tool]
    unit: str  # of the clock, if there is one

    @property
    def clock(self) -> int | None:
        return next((self.columns[role] for role in CLOCKS if role in self.columns), None)

    @property
    def is_wide(self) -> bool:
        return any(self.scores.values())

    def unused(self, header: Sequence[str]) -> list[int]:
        used = {*self.columns.values(), *self.scores}
        return [column for column, name in enumerate(header) if column not in used and name.strip()]


def rate(header: Sequence[str], reading: Reading) -> int:
    """How much a line looks like the header of several columns, rather than a title or a row."""
    if len(header) < 2:
        return 0
    roles = headers.roles(header)
    known = {column for columns in roles.values() for column in columns} | set(headers.return_like(header))
    known |= {column for name in reading.columns.values() for column in headers.find(header, name)}
    statistics, seeds = headers.statistic_columns(header), set(headers.seed_columns(header))
    if any(map(cells.is_number, header)):
        # Bare numbers name seeds only beside a clock or a statistic, and nothing else.
        beside = statistics | {columns[0] for role, columns in roles.items() if role in CLOCKS}
        if not beside or len(seeds) < 2 or len(known | statistics | seeds) < len(header) - (not header[0].strip()):
            return 0
    if tools.writers(header) or _chart_lines(header):
        return len(header)
    rating = len(known | statistics | seeds)
    if rating > 1 or (known and not any(map(cells.is_number, header))):
        return rating
    return int(bool(reading.wide) or any(name.strip().casefold() in BASELINES for name in header))


def layout_of(where: str, header: Sequence[str], known: Mapping[str, str], reading: Reading) -> Layout:
    """`known` has the names that the file's path gives its runs."""
    writers = [tools.WANDB_CHART] if _chart_lines(header) else tools.writers(header)
    if writers == [tools.WANDB_CHART]:
        scores, score = _chart_runs(where, header, known, reading)
    else:
        scores, score = _wide_runs(where, header, known, reading) if reading.wide or not writers else ({}, "")

    named = {role: name for role, name in reading.columns.items() if not (scores and role == "return")}
    # A counter is the clock only if there is no other.
    counters = [at for at, name in enumerate(header) if name.strip() in {tool.counter for tool in writers} - {""}]
    ignored = {*scores, *headers.statistic_columns(header)} if scores else set()
    ignored |= set() if "step" in named else set(counters)
    visible = ["" if at in ignored else name for at, name in enumerate(header)]
    of_tools = {"step": _tools_own(visible, [tool.clocks for tool in writers])}
    if not scores and "return" not in named:
        of_tools["return"] = _returns(where, visible, writers, reading)
    columns = headers.assign(where, visible, named, {role: found for role, found in of_tools.items() if found})
    counter = ""
    if counters and "step" not in columns and named.keys().isdisjoint(CLOCKS):
        columns["step"], counter = counters[0], header[counters[0]].strip()

    if scores:
        columns.pop("return", None)
    else:
        scores = {columns.pop("return"): {}}
        score = header[next(iter(scores))].strip()
    role = next((role for role in CLOCKS if role in columns), None)
    if role is None and writers == [tools.WANDB_CHART]:
        raise InputError(
            f"{where}: the chart's x axis is {header[0]!r}; export it against steps or, if it does count them, give "
            f"--column {f'step={header[0]}'!r}"
        )
    clock, unit = _clock(header[columns[role]].strip(), role, writers, reading) if role else ("", "")
    clock += ", which counts calls of the logger unless the run gave it steps" * bool(counter)
    origin = origin_of(score, clock, writers)._replace(counter=counter)
    if any(scores.values()) and not writers:
        (role, *_), first = next(iter(scores.values())), header[next(iter(scores))].strip()
        # Headers such as `Seed 1` do not say what they measure.
        says = headers.return_like([score]) or "return" in headers.roles([score])
        words = f"a column for each {role}, such as {first!r}"
        origin = origin._replace(score=words, described=True, measure=origin.measure if says else RETURN)
    return Layout(columns, scores, origin, writers, unit)


def origin_of(score: str, clock: str, writers: Sequence[Tool]) -> Origin:
    owner = next((tool for tool in [*writers, *tools.writers([score])] if score in tool.returns), None)
    measure = headers.measure(score)
    if owner and not owner.signature:
        measure = EVALUATION if score in owner.evaluations else RETURN
    quirk = owner.quirks.get(score, "") if owner else ""
    return Origin(score, clock, measure, listing(tool.name for tool in writers), quirk)


def _clock(name: str, role: str, writers: Sequence[Tool], reading: Reading) -> tuple[str, str]:
    """In words, and its unit."""
    unit = next((tool.unit for tool in writers if name in tool.clocks), _UNITS[role])
    words = repr(name) + f", times {headers.multiple(name)[1]:,}" * (headers.multiple(name)[1] > 1)
    if role == "step" and headers.key(name) in ("frame", "frames"):
        return words + f", divided by {reading.frame_skip}" * bool(reading.frame_skip), FRAMES
    return words, unit


def _tools_own(header: Sequence[str], choices: Sequence[Sequence[str]]) -> list[int]:
    """For each tool, the column with the best of its names."""
    names = [name.strip().casefold() for name in header]
    best = (next((names.index(name.casefold()) for name in each if name.casefold() in names), None) for each in choices)
    return list(dict.fromkeys(column for column in best if column is not None))


def _returns(where: str, header: Sequence[str], writers: Sequence[Tool], reading: Reading) -> list[int]:
    """The columns that are most like the returns: a tool's own or a plain name, or else any other name for them."""
    plain = headers.roles(header, {"return": headers.ALIASES["return"][:1]}).get("return", [])
    if [header[column].strip() for column in plain] == ["return"]:  # our own name, so the file was made for us
        return plain
    if found := list(dict.fromkeys(_tools_own(header, [tool.returns for tool in writers]) + plain)):
        return found
    like, other = headers.return_like(header), headers.roles(header).get("return", [])
    if like and other:
        reading.unsettled.append(headers.ambiguous(where, "return", header[like[0]], header[other[0]]))
    if like or other:
        return like or other
    listed = listing([name.strip() for name in header if name.strip()], most=20).replace(" and ", ", ")
    problem = f"{where}: no column of returns among {listed}; name it with --column"
    if writers:
        raise NoReturnsError(problem, other_values=True)
    raise InputError(problem + " or, if each is an arm's, give --wide arm" * ("arm" not in headers.roles(header)))


def _wide_runs(where: str, header: Sequence[str], known: Mapping[str, str], reading: Reading) -> tuple[Scores, str]:
    """The columns of a table that has one for each seed, arm or environment, and the name they share."""
    roles, named = headers.roles(header), reading.columns
    taken = {column for role, columns in roles.items() if role != "return" for column in columns}
    taken |= {column for role, name in named.items() if role != "return" for column in headers.find(header, name)}
    rest = {
        column: cells.name(name)
        for column, name in enumerate(header)
        if column not in taken and name.strip() and not headers.is_statistic(name) and not name.startswith("Unnamed: ")
    }
    if (
        reading.wide == "arm"
        and rest.keys() <= headers.seed_columns(header).keys()
        and any(map(_without_seed, rest.values()))
        and "arm" not in known
    ):
        return _by_arm_and_seed(header, headers.seed_columns(header))
    if reading.wide:
        if reading.wide in roles or reading.wide in known or not rest:
            raise InputError(f"{where}: --wide {reading.wide} does not fit, as the columns are no {reading.wide}s")
        return _by_header(rest, reading.wide)
    if "return" in named and headers.find(header, named["return"]):
        return {}, ""
    if "seed" not in roles and "seed" not in named and (seeds := _seed_runs(where, header, known, reading))[0]:
        return seeds
    if "return" in roles or "return" in named or len(rest) < 2:
        return {}, ""
    if "env" not in roles and "env" not in known and all(map(paths.ENV_ID.fullmatch, rest.values())):
        return _by_header(rest, "env")
    if "arm" in roles or "arm" in known:
        return {}, ""
    final_scores = "seed" in roles and roles.keys().isdisjoint(CLOCKS) and not headers.return_like(header)
    if any(name.casefold() in BASELINES for name in rest.values()) or (
        final_scores and not any(_NO_ARM.search(headers.key(name)) for name in rest.values())
    ):
        return _by_header(rest, "arm")
    return {}, ""


def _by_header(names: Mapping[int, str], role: str) -> tuple[Scores, str]:
    return {column: {role: name} for column, name in names.items()}, ""


def _by_arm_and_seed(header: Sequence[str], seeds: Mapping[int, int]) -> tuple[Scores, str]:
    return {at: {"seed": str(seed), "arm": _without_seed(header[at]) or "unnamed"} for at, seed in seeds.items()}, ""


def _seed_runs(where: str, header: Sequence[str], known: Mapping[str, str], reading: Reading) -> tuple[Scores, str]:
    # Tianshou's merged files have the mean, the deviation as `MEAN:shaded`, and each run as `MEAN:PATH`.
    if mean := next((name.removesuffix("shaded") for name in header if name.endswith(":shaded")), None):
        runs = [column for column, name in enumerate(header) if name.startswith(mean) and name != f"{mean}shaded"]
        numbers = {column: match[1] for column in runs if (match := headers.SEED_WITHIN.search(header[column]))}
        if len(set(numbers.values())) < len(runs):
            numbers = {column: header[column].removeprefix(mean) for column in runs}
        return {column: {"seed": seed} for column, seed in numbers.items()}, mean.rstrip(":")
    seeds, statistics = headers.seed_columns(header), headers.statistic_columns(header)
    if wanted := reading.columns.get("return"):
        seeds = {
            column: seed for column, seed in seeds.items() if headers.find([_without_seed(header[column])], wanted)
        }
    worded = sum(bool(re.search("seed|run|trial", header[column], re.IGNORECASE)) for column in seeds)
    if not seeds or (worded < 2 and not statistics.issuperset(headers.roles(header).get("return", ()))):
        return {}, ""
    kinds = {column: _without_seed(header[column]) for column in seeds}
    if len(set(seeds.values())) < len(seeds):
        if "arm" not in known and not set(BASELINES).isdisjoint(map(str.casefold, kinds.values())):
            return _by_arm_and_seed(header, seeds)
        choices = listing(map(repr, dict.fromkeys(filter(None, kinds.values()))), most=4)
        mend = f"choose among {choices} with --column, or give --wide arm if they are arms, or " * bool(choices)
        raise InputError(f"{where}: two columns have the same seed; {mend}keep one measure of one arm in a file")
    kind = next(iter(kinds.values())) if len(set(kinds.values())) == 1 else ""
    return {column: {"seed": str(seed)} for column, seed in seeds.items()}, kind


def _without_seed(name: str) -> str:
    return re.sub(r"(?i)(seed|run|trial)[-_= ]?\d+|(?<![^\W_])s?\d+\W*$", "", name).strip(" _-:/()[].")


def _chart_lines(header: Sequence[str]) -> dict[int, re.Match[str]]:
    """The lines of a W&B chart, without the bounds that the export adds to each."""
    if not any(name.rstrip().endswith("__MIN") for name in header):
        return {}
    matches = {column: _CHART_LINE.fullmatch(name.strip()) for column, name in enumerate(header)}
    return {column: match for column, match in matches.items() if match and not match["bound"]}


def _chart_runs(where: str, header: Sequence[str], known: Mapping[str, str], reading: Reading) -> tuple[Scores, str]:
    lines = _chart_lines(header)
    metrics = list(dict.fromkeys(match["metric"] for match in lines.values() if match["metric"] != "_step"))
    named = {role: name for role, name in reading.columns.items() if role == "return"}
    found = {} if named else {"return": _returns(where, metrics, tools.writers(metrics), reading)}
    metric = metrics[headers.assign(where, metrics, named, found)["return"]]
    runs = {column: match["run"] for column, match in lines.items() if match["metric"] == metric}
    if grouped := [run for run in runs.values() if re.match(r"[\w./]+: ", run) and not run.startswith("Name: ")]:
        raise InputError(
            f"{where}: {grouped[0]!r} is the mean of a group of runs, which has lost their differences; "
            "turn off grouping in the chart, and export it again"
        )
    runs = {column: run.removeprefix("Name: ") for column, run in runs.items()}
    return dict(zip(runs, paths.of_lines(where, list(runs.values()), known, reading), strict=True)), metric
