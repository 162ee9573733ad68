"""The runs in a table: a row per measurement (tidy), a column per run (wide), or one column."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from analysis.data.digest import Columns
from analysis.data.results import FINAL_SCORES
from analysis.errors import InputError
from analysis.readers.foreign import clocks, limits, settings
from analysis.readers.foreign.logs import Log, NoReturnsError, Reading, nth_run, rows_of
from analysis.readers.foreign.tables import cells, headers, records, rows
from analysis.readers.foreign.tables.column import BY_ROW, read_column
from analysis.readers.foreign.tables.curves import Curve, Doubts
from analysis.readers.foreign.tables.delimited import Sheet, read_text, split
from analysis.readers.foreign.tables.layout import EPISODES, Layout, layout_of, rate
from analysis.text.numbers import listing

_FINAL = "none, so each row is a final score"
_KINDS_OF_ROW = ("tag", "metric", "measure", "variable", "split", "mode")

Names = Mapping[str, str]


def read_table(path: Path, known: Names, reading: Reading) -> list[Log]:
    """`known` has the names that the file's path gives its runs."""
    text = read_text(path)
    if records.is_json(text):
        return read_sheet(records.json_sheet(text, reading.notes), known, reading)
    if (found := text.find_header(partial(rate, reading=reading))) is None:
        return [read_column(text, known, reading)]
    header = split(text.head()[found[0]], found[1])
    layout = layout_of(f"{path}, line {found[0] + 1}", header, known, reading)
    # Runs of uneven length leave the ends of rows empty, and some writers leave those out.
    sheet = text.sheet(*found, ragged=layout.is_wide and max(layout.scores) == len(header) - 1)
    return _Table.of(sheet, layout, reading).logs(known)


def read_sheet(sheet: Sheet, known: Names, reading: Reading) -> list[Log]:
    return _Table.of(sheet, layout_of(str(sheet.path), sheet.header, known, reading), reading).logs(known)


@dataclass(frozen=True)
class _Table:
    sheet: Sheet
    layout: Layout
    reading: Reading
    numbers: Mapping[int, np.ndarray]  # by column
    steps: np.ndarray  # all 1 if there is no clock
    statuses: np.ndarray
    summaries: int  # the rows that were left out as such

    @classmethod
    def of(cls, whole: Sheet, layout: Layout, reading: Reading) -> "_Table":
        if layout.is_wide:  # a column of remarks is no arm
            kept = {at: names for at, names in layout.scores.items() if any(map(cells.is_number, whole.cells[:, at]))}
            layout = replace(layout, scores=kept or layout.scores)
        sheet = rows.without_summaries(whole, layout.columns, list(layout.scores), reading)
        reading.notes.extend(cells.check_ending(sheet))
        statuses = rows.statuses(sheet, layout.columns.get("status"), "status" in reading.columns)
        counts = [layout.clock, layout.columns.get("length"), layout.columns.get("episode")]
        numeric = list(dict.fromkeys([*layout.scores, *(column for column in counts if column is not None)]))
        for row in np.flatnonzero(statuses != ""):  # a run that failed may have a word for its score
            for column in [column for column in layout.scores if cells.either(sheet.cells[row, column]) is None]:
                sheet.cells[row, column] = ""
        numbers = dict(zip(numeric, cells.numbers(sheet, numeric, reading.decimal), strict=True))
        if any(tool.nan_is_gap for tool in layout.tools):
            numbers |= {at: np.where(np.isinf(numbers[at]), np.nan, numbers[at]) for at in layout.scores}
        steps = np.ones(len(sheet.lines), np.int64)
        if (clock := layout.clock) is not None:
            factor = headers.multiple(sheet.header[clock])[1]
            scored = ~np.isnan([numbers[column] for column in layout.scores]).all(axis=0) & (statuses == "")
            values = np.where(scored | np.isfinite(numbers[clock]), numbers[clock], 0)
            steps = cells.whole(sheet, clock, np.round(values * factor) if factor > 1 else values)
        return cls(sheet, layout, reading, numbers, steps, statuses, len(whole.lines) - len(sheet.lines))

    def logs(self, known: Names) -> list[Log]:
        sheet, layout, reading = self.sheet, self.layout, self.reading
        runs = list(self._runs(known))
        limits.require("runs", len(runs) * len(layout.scores), sheet.path)
        self._require_one_clock()
        self._require_one_measure([own for _, own in runs])
        statuses = [rows.status_of_run(self.statuses[own]) for _, own in runs]
        unused = layout.unused(sheet.header)
        if None in statuses:
            statuses, unused = [""] * len(runs), [*unused, layout.columns["status"]]
        named = not layout.columns.keys().isdisjoint(headers.NAMES) or reading.runs == "rows"
        final = layout.clock is None and named and all(len(own) == 1 for _, own in runs)
        origin = layout.origin._replace(clock=layout.origin.clock or (_FINAL if final else BY_ROW))
        doubts = Doubts(reading.tally(origin, sheet.path, (sheet.header[column].strip() for column in unused)))
        doubts.tally.rows["that sum up others"] += self.summaries
        # A tool logs too many diagnostics that might pass for settings.
        is_setting = settings.is_setting if layout.tools else settings.may_be_setting
        constant = [column for column in unused if is_setting(sheet.header[column])]

        logs = []
        for (names, own), status in zip(runs, statuses, strict=True):
            if len(own) == 1 and len(sheet.lines) > 2 * len(runs) and not status:
                problem = f"the only row of {', '.join(names.values())}"
                doubts.add(sheet.where(own[0]), problem, "it is read as a run, so check it for a slip in a name")
            steps = self.steps[own] if layout.clock is not None or final else self._counted(own, named, unused)
            unit = layout.unit or (FINAL_SCORES if final else EPISODES)
            log = partial(Log, sheet.path, origin=origin, unit=unit, settings=self._settings(own, constant))
            for column, given in layout.scores.items():
                curve = Curve(sheet, own, steps, self.numbers[column][own], doubts)
                if status and status != rows.DIVERGED:
                    logs.append(log(names | given, rows_of(steps[:0], curve.returns[:0]), unfinished=status))
                    continue
                curves = self._curves(curve, column, unused, seeded="seed" in names | given)
                if status and not curves:  # it diverged before its first episode
                    logs.append(log(names | given, rows_of(steps[-1:], np.array([math.inf])), diverged=True))
                for number, each in enumerate(curves):
                    logs.append(
                        log(
                            nth_run(names | given, number, len(curves)) if reading.runs == "restart" else names | given,
                            rows_of(each.steps, each.returns, self._lengths[each.rows]),
                            diverged=bool(status),
                            updates=self._updates(own) if len(curves) == 1 else {},
                        )
                    )
        if not logs:
            raise NoReturnsError(f"{sheet.where(0)}: no row has a return", other_values=True)
        if failed := [log for log in logs if log.unfinished]:
            which = listing((f"{' '.join(log.names.values())} ({log.unfinished})" for log in failed), most=6)
            reading.notes.append(f"{sheet.path}: left out for their status: {which}")
        reading.notes.extend(doubts.notes())
        return logs

    @property
    def _lengths(self) -> np.ndarray:
        column = self.layout.columns.get("length")
        return np.broadcast_to(np.nan, len(self.steps)) if column is None else self.numbers[column]

    def _runs(self, known: Names) -> Iterator[tuple[dict[str, str], np.ndarray]]:
        """The rows with one set of names, unless a setting or a second attempt divides them."""
        sheet, layout = self.sheet, self.layout
        dividing = [sheet.cells[:, at] for at in layout.unused(sheet.header) if settings.is_setting(sheet.header[at])]
        if "point" in self.reading.columns:
            dividing = []
        if layout.clock is None:
            # Without a clock, an annealed setting cannot be told from a swept one, except among final scores.
            dividing = [*dividing, self.statuses + "."] if "seed" in layout.columns else []
        for names, own in rows.by_names(sheet, layout.columns, known):
            parts = list(own[:, None]) if self.reading.runs == "rows" else [own]
            limits.require("runs", len(parts), sheet.path)
            for values in dividing if len(own) > 1 else ():
                parts = [part[each] for part in parts for each in rows.side_by_side(values[part], self.steps[part])]
            for number, part in enumerate(parts):
                yield nth_run(names, number, len(parts)) if self.reading.runs == "rows" else names, part

    def _curves(self, curve: Curve, column: int, unused: Sequence[int], seeded: bool) -> list[Curve]:
        layout, reading = self.layout, self.reading
        curve = curve.without_gaps(column, layout.is_wide, usual=any(tool.sparse for tool in layout.tools))
        if not curve.rows.size:
            return []
        curves = [curve]
        if reading.runs == "restart":
            curves = [curve.only(part) for part in clocks.restarts(curve.steps, self.sheet.path)]
            limits.require("runs", len(curves), self.sheet.path)
        elif reading.runs == "resume":
            curves = [curve.only(clocks.surviving(curve.steps), "that a resumed run replaced")]
        counted = "step" in layout.columns and "episode" in layout.columns
        episodes = self.numbers[layout.columns["episode"]] if counted else None
        return [
            each
            if reading.pool_repeats or each.is_episodic(self._lengths, episodes)
            else each.without_repeats(unused, seeded)
            for each in curves
        ]

    def _counted(self, own: np.ndarray, named: bool, unused: Sequence[int]) -> np.ndarray:
        """Without a clock, rows are episodes in order, unless something in the table speaks against that."""
        sheet, scores = self.sheet, self.layout.scores
        index = [cell.strip() for cell in sheet.cells[own, 0]]
        indexed = not sheet.header[0].strip() and all(re.fullmatch("[0-9]{1,15}", cell) for cell in index)  # as pandas
        # Any other column of numbers might be a clock that is not recognized.
        others = [cell for at, cell in enumerate(sheet.cells[own[0]]) if at >= indexed and at not in scores]
        by_seed = any("seed" in names for names in scores.values())
        if len(own) > 1 and not by_seed and (named or self.layout.is_wide or any(map(cells.is_number, others))):
            if "seed" in self.layout.columns and (apart := self._apart(own, unused)):
                raise sheet.error(
                    own[1],
                    f"a second row of one run, with another {apart!r}; if it is a setting, give "
                    f"--column {f'point={apart}'!r}, and if it is the clock, --column {f'step={apart}'!r}",
                )
            raise sheet.error(
                own[1],
                "a second row of one run, but no column of steps; name it with --column step=NAME or, if each row is "
                "a run of its own, give --runs rows",
            )
        steps = np.array(index, np.int64) if indexed else np.arange(len(own))
        return steps + int(steps.min() == 0)

    def _apart(self, own: np.ndarray, unused: Sequence[int]) -> str | None:
        names = (self.sheet.header[at].strip() for at in unused if len(set(self.sheet.cells[own, at])) == len(own))
        return next(filter(settings.may_be_setting, names), None)

    def _require_one_clock(self) -> None:
        """`step` beside `global_step` may count updates or logged rows. If the two keep pace, either will do."""
        header, clock = self.sheet.header, self.layout.columns.get("step")
        if clock is None or "step" in self.reading.columns:
            return
        outranked = {name for tool in self.layout.tools for name in (tool.counter, *tool.clocks)}
        for column in self.layout.unused(header):
            if "step" in headers.roles([header[column]]) and header[column].strip() not in outranked:
                other = pd.to_numeric(self.sheet.cells[:, column], errors="coerce").astype(float)
                known = np.isfinite(other) & (self.steps > 0)
                shares = [each[known] / max(each[known].max(initial=0), 1) for each in (self.steps, other)]
                if len(set(other[known])) > 1 and np.abs(shares[0] - shares[1]).max() > 0.02:
                    raise InputError(headers.ambiguous(self.sheet.path, "step", header[clock], header[column]))

    def _require_one_measure(self, runs: Sequence[np.ndarray]) -> None:
        """A long table may hold training and test returns, or a return and a loss, in one column."""
        for column in self.layout.unused(self.sheet.header) if "point" not in self.reading.columns else ():
            if headers.key(name := self.sheet.header[column].strip()) not in _KINDS_OF_ROW:
                continue
            for own in runs:
                if len(kinds := dict.fromkeys(filter(None, map(cells.name, self.sheet.cells[own, column])))) > 1:
                    raise InputError(
                        f"{self.sheet.path}: the rows of one run differ in {name!r} ({listing(kinds, most=4)}). Keep "
                        "the rows of one kind or, if all measure the same, give --column point="
                    )

    def _settings(self, own: np.ndarray, columns: Sequence[int]) -> dict[str, str]:
        found = {}
        for column in columns:
            values = self.sheet.cells[own, column]
            if (text := cells.name(values[0])) and (values == values[0]).all():
                value = cells.either(text) if text[-1].isdigit() else None
                found[self.sheet.header[column].strip()] = text if value is None else f"{value:.12g}"
        return found

    def _updates(self, own: np.ndarray) -> Columns:
        names = {name: ours for tool in self.layout.tools for name, ours in tool.updates.items()}
        own = own[np.argsort(self.steps[own], kind="stable")] if names else own
        found = {
            names[name]: pd.to_numeric(self.sheet.cells[own, column], errors="coerce").astype(float)
            for column, name in enumerate(self.sheet.header)
            if name in names
        }
        logged = ~np.isnan(list(found.values())).all(axis=0)
        return {name: values[logged] for name, values in {"step": self.steps[own], **found}.items()} if found else {}
