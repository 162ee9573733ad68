import threading
from contextlib import closing
from functools import partial

import pytest

from ablation.store.cohort import Background


@pytest.fixture
def background():
    with closing(Background()) as made:
        yield made


@pytest.mark.parametrize("following", [Background.wait, lambda it: it.start(list), lambda it: it.do_all([])])
def test_an_error_in_writing_is_raised_by_the_next_call(background, following):
    background.start(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        following(background)


@pytest.mark.parametrize("failing", [0, 50, 99])
def test_so_is_an_error_in_any_of_many(background, failing):
    with pytest.raises(ZeroDivisionError):
        background.do_all(partial(divmod, 1, run - failing) for run in range(100))


def test_training_goes_on_beside_a_task_and_later_tasks_wait_for_it(background):
    done, gate = [], threading.Event()
    background.start(lambda: done.append(gate.wait(60) and "rows"))
    done.append("training")
    threading.Timer(0.02, gate.set).start()
    background.do_all([partial(done.append, "checkpoint")])
    assert done == ["training", "rows", "checkpoint"]
