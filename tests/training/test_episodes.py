from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ablation.training import episodes
from ablation.training.episodes import Episodes

RUNS, TIME, ENVS = 2, 24, 3


def one_by_one(rewards, finished, info):
    found, scores, lengths = [], np.zeros((RUNS, ENVS)), np.zeros((RUNS, ENVS), int)
    for time, run, env in np.ndindex(TIME, RUNS, ENVS):
        scores[run, env] += rewards[run, time, env]
        lengths[run, env] += 1
        if finished[run, time, env]:
            found.append((run, env, (time + 1) * ENVS, scores[run, env], lengths[run, env], [*info[run, time, env]]))
            scores[run, env] = lengths[run, env] = 0
    return found


@given(st.integers(0, 99), st.sets(st.integers(1, TIME - 1)), st.integers(1, 200), st.integers(1, TIME))
def test_episodes_are_the_same_in_any_blocks_and_through_a_resume(seed, cuts, most, resumed_at):
    random = np.random.default_rng(seed)
    rewards, info = random.normal(size=(RUNS, TIME, ENVS)), random.normal(size=(RUNS, TIME, ENVS, 2))
    finished = random.random(rewards.shape) < seed / 200
    tally, blocks = Episodes(RUNS, ENVS), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(episodes, "_MOST_STEPS", most)
        for first, end in pairwise(sorted({0, *cuts, resumed_at, TIME})):
            tally.hold(*(torch.from_numpy(x[:, first:end]) for x in (rewards, finished, info)))
            if end == resumed_at:
                saved = [tally.save(run) for run in range(RUNS)]
                blocks += tally.take()
                (tally := Episodes(RUNS, ENVS)).restore(saved)
    found = [row for ends in blocks + tally.take() for row in zip(*(x.tolist() for x in ends), strict=True)]
    assert found == one_by_one(rewards, finished, info)
