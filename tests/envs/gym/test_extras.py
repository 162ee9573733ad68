import sys

import gymnasium
import pytest

import ablation
from tests.studies import learned, write_study

EXTRAS = [
    ("Hopper-v5", "mujoco", "mujoco"),
    ("LunarLander-v3", "box2d", "Box2D"),
    ("MinAtar/Breakout-v1", "minatar", "minatar.gym"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("env", "extra", "module"), EXTRAS)
def test_an_extras_environment_trains_to_the_same_bytes_in_any_cohort(env, extra, module):
    train = {"num_envs": 2} | ({"network": "minatar-cnn"} if extra == "minatar" else {})
    study = write_study(envs=[env], train=train, evaluation={"episodes": 1})
    for cohort in (1, 2):
        assert ablation.run(study, out=str(cohort), jobs=1, cohort=cohort, report=False)["status"].eq("done").all()
    assert learned("1") == learned("2")


@pytest.mark.parametrize(("env", "extra", "module"), EXTRAS)
def test_a_missing_extra_is_named(env, extra, module, monkeypatch, ablate):
    monkeypatch.setitem(sys.modules, module, None)
    for name in [name for name in gymnasium.registry if name.startswith("MinAtar/")]:
        monkeypatch.delitem(gymnasium.registry, name)
    status, _, error = ablate("run", write_study(envs=[env]))
    assert status == 2
    assert f'pip install ".[{extra}]"' in error
