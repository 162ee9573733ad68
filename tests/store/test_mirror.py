"""--tensorboard, read back with TensorBoard's own reader."""

import sys
from pathlib import Path

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.launch.faulty import after_update, interrupt, run
from tests.studies import learned, write_study

FOLDER = Path("out/CartPole-v1/a2c/none/seed-0")


def mirrored(tag):
    return [(event.step, event.value) for event in EventAccumulator(str(FOLDER)).Reload().Scalars(tag)]


@pytest.mark.slow
@pytest.mark.parametrize("history", ["straight", "resumed", "afterwards"])
def test_the_events_are_the_logs(history):
    write_study(seeds=1, evaluation={"episodes": 2, "every": 200})
    run("plain")
    if history == "resumed":
        interrupt(4, tensorboard=True)
    elif history == "afterwards":
        run()
    run(tensorboard=True)
    assert learned("out") == learned("plain")
    for log, column in [("episodes", "return"), ("evaluations", "length"), ("updates", "entropy")]:
        expected = pd.read_csv(FOLDER / f"{log}.csv").groupby("step")[column].mean()
        steps, values = zip(*mirrored(f"{log}/{column}"), strict=True)
        assert list(steps) == expected.index.tolist()
        assert values == pytest.approx(expected.tolist())


@pytest.mark.slow
def test_events_can_be_read_while_the_run_trains(monkeypatch):
    write_study(seeds=1)
    seen = []
    after_update(monkeypatch, 4, lambda: seen.extend(mirrored("updates/loss")))
    run(tensorboard=True, checkpoint_every=0)
    assert [step for step, _ in seen] == [40, 80, 120]


def test_without_the_extra_the_message_says_how_to_install_it(ablate, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    status, _, error = ablate("run", write_study(), "--tensorboard")
    assert (status, 'pip install ".[tensorboard]"' in error) == (2, True)
    assert not Path("results").exists()
