"""From a cohort's iterations to each run's files."""

from collections.abc import Sequence

import numpy as np

from ablation.envs.interface import Saved
from ablation.state.tree import part_of
from ablation.store.writer import RunWriter
from ablation.training.agent import Agent
from ablation.training.diagnostics import Diagnostics, Row
from ablation.training.loop import Iteration
from ablation.training.saving import Resume, on_host, save_parts


class Recorder:
    """What a run's files hold depends on that run alone, never on when its neighbours end."""

    def __init__(self, agent: Agent, writers: Sequence[RunWriter], steps: int):
        self.live = dict(enumerate(writers))
        self._agent, self._budget = agent, steps
        self._diagnostics = Diagnostics(agent, steps)
        self._milestone_from = self._diagnostics.last if agent.train.rollout else 0  # the step at which one is next due
        for writer in writers:
            writer.describe(actions={"discrete": agent.spaces.discrete, "size": agent.spaces.actions})

    def resume(self) -> Resume | None:
        """Take up the writers' checkpoints, if they have any. The result is for the loop, which holds the rest."""
        saved = [writer.saved for writer in self.live.values() if writer.saved is not None]
        if not saved:
            return None
        for (run, writer), own in zip(self.live.items(), part_of(saved, "recorder"), strict=True):
            self._diagnostics.restore(run, own)
            if writer.has_new_budget:
                for step, row in self._diagnostics.rows_so_far(run):
                    writer.add_update(step, row)

        def report(astray: np.ndarray) -> None:
            for run, writer in self.live.items():
                writer.resumed(int(astray[run].sum()))
                if writer.steps >= self._milestone_from and self._diagnostics.fits_any_budget[run]:
                    writer.milestone(saved[run])  # no whole rollout may follow
            saved.clear()  # or a copy of every network would be held to the end

        return Resume([_without_ours(own) for own in saved], report)

    def checkpoint(self, iteration: Iteration) -> None:
        """Save every unfinished run, as the iteration just recorded left it."""
        for run, writer in self.live.items():
            writer.checkpoint(self._state(iteration, run), fits_any_budget=self._diagnostics.fits_any_budget[run])

    def record(self, iteration: Iteration) -> None:
        for episode in iteration.episodes:
            if episode.run in self.live:
                self.live[episode.run].add_episode(episode.step, episode.score, episode.length, *episode.info)
        for writer in self.live.values():
            writer.steps = iteration.steps
        for run in self.live.keys() & np.flatnonzero(~iteration.finite).tolist():
            reason = f"a reward, value, loss or parameter was not finite by step {iteration.steps}"
            self.live.pop(run).finish("diverged", reason=reason)

        every, before = self._agent.evaluation.every, self._diagnostics.updated_at
        if iteration.statistics is not None:
            statistics = np.where(iteration.finite[:, None], iteration.statistics, 0)
            self._add_rows(self._diagnostics.add(iteration.steps, statistics))
        # A milestone has the evaluations that a longer run would have too, and so not one that only closes this run.
        scheduled = every is not None and iteration.steps // every > before // every
        if scheduled:
            self._add_evaluations(iteration)
        if iteration.statistics is not None and iteration.steps >= self._milestone_from:
            self._mark_milestone(iteration)
        if not scheduled:
            self._add_evaluations(iteration)
        if iteration.steps >= self._budget:
            self._finish()

    def _add_rows(self, rows: Sequence[Row]) -> None:
        for run, writer in self.live.items() if rows else ():
            writer.add_update(self._diagnostics.updated_at, rows[run])

    def _add_evaluations(self, iteration: Iteration) -> None:
        for episode in iteration.evaluations:
            if episode.run in self.live:
                self.live[episode.run].add_evaluation(episode.step, episode.score, episode.length)

    def _mark_milestone(self, iteration: Iteration) -> None:
        for run, writer in self.live.items():
            if self._diagnostics.fits_any_budget[run]:
                writer.milestone(self._state(iteration, run))
        # With whole episodes nobody knows which update is the last, so there is one whenever the rest has halved.
        self._milestone_from = (iteration.steps + self._budget) // 2

    def _finish(self) -> None:
        self._add_rows(self._diagnostics.rest())
        remark = "the budget ended before train.episodes_per_update episodes, so nothing was learned"
        for run in list(self.live):
            agent = on_host(self._agent.tensors_of(run))
            self.live.pop(run).finish("done", agent=agent, reason=None if self._diagnostics.updated_at else remark)

    def _state(self, iteration: Iteration, run: int) -> Saved:
        return {**iteration.save(run), **save_parts({"recorder": self._diagnostics}, run)}


def _without_ours(saved: Saved) -> Saved:
    return {name: value for name, value in saved.items() if not name.startswith("recorder/")}
