"""A run is a function of its settings and seed."""

import json
from pathlib import Path

import pytest

import ablation
from tests.studies import EVERY_NORMALIZER, EVERY_OPTION, EVERY_POLICY, EVERY_SITE, PLUGINS, files, learned, write_study


def train(study, out, **options):
    runs = ablation.run(study, out=out, device="cpu", report=False, **{"jobs": 1} | options)
    assert not runs["status"].eq("failed").any(), runs["reason"].unique()
    return learned(out)


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "steps"), [("a2c", 400), ("ppo", 1024)])
def test_alone_in_a_cohort_of_every_normalizer_and_on_two_workers(algo, steps):
    arms = EVERY_NORMALIZER | EVERY_OPTION
    arms |= {
        "mine": {"reward": f"{PLUGINS}:RmsReward"},
        "tuned": {"train": {"lr": 3e-3, "gamma": 0.9, "entropy_coef": 0.1, "reward_scale": 7}},
    }
    study = write_study(algos=[algo], steps=steps, arms=arms, evaluation={"episodes": 3})

    together = train(study, "together", cohort=100)
    assert len(together) == 4 * 2 * len(arms) > 4 * 64
    assert len({data for name, data in together.items() if name.endswith("agent.safetensors")}) > 60
    assert train(study, "two-workers", jobs=2) == together
    alone = train(study, "alone", cohort=1, only={"seed": 1})
    assert len(alone) == 4 * len(arms)
    assert [name for name in alone if alone[name] != together[name]] == []


@pytest.mark.slow
@pytest.mark.parametrize("policy", EVERY_POLICY)
@pytest.mark.parametrize("env", ["odd_shapes", "offsets", "pixels"])
def test_every_policy(env, policy):
    shapes = {"num_envs": 3, "rollout": 7, "epochs": 2, "minibatches": 2, "hidden": [13]}
    study = write_study(
        envs=[f"{PLUGINS}:{env}"],
        algos=["ppo"],
        steps=42,
        train=shapes | EVERY_POLICY[policy],
        evaluation={"episodes": 11},
        arms={"none": {}, "all": EVERY_SITE | {"return": "popart", "gradient": "autoclip"}},
    )
    together = train(study, "together", cohort=4)
    alone = train(study, "alone", cohort=1, only={"seed": 1})
    assert len(alone) == 4 * 2
    assert [name for name in alone if alone[name] != together[name]] == []


@pytest.mark.slow
def test_whole_episode_runs_train_alone_whatever_the_cohort_size():
    study = write_study(algos=["ppo", "reinforce"], steps=200, train={"episodes_per_update": 2})
    assert train(study, "together", cohort=4) == train(study, "two-workers", jobs=2)
    assert {json.loads(text)["cohort"] for text in files("together", "run.json").values()} == {1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "algo", "settings"),
    [
        ("Pendulum-v1", "ppo", {"num_envs": 1, "rollout": 67, "minibatches": 3, "epochs": 2}),
        ("Acrobot-v1", "a2c", {"num_envs": 1, "rollout": 37, "shared": True, "hidden": [65]}),
        ("MountainCar-v0", "a2c", {"num_envs": 1, "rollout": 50, "hidden": []}),
        (f"{PLUGINS}:odd_shapes", "ppo", {"num_envs": 5, "rollout": 15, "minibatches": 2, "hidden": [33, 7]}),
        (f"{PLUGINS}:one_feature", "a2c", {"num_envs": 37, "rollout": 1}),
        (f"{PLUGINS}:offsets", "a2c", {"num_envs": 3, "rollout": 11}),
        (f"{PLUGINS}:pixels", "ppo", {"num_envs": 3, "rollout": 23, "epochs": 1, "hidden": [18]}),
    ],
    ids=lambda value: value.rpartition(":")[2] if isinstance(value, str) else "",
)
def test_awkward_shapes(env, algo, settings):
    arms = {"none": {}, "all": EVERY_SITE, "batch": {"observation": "batch", "reward": "batch"}}
    study = write_study(envs=[env], algos=[algo], seeds=3, steps=210, train=settings, arms=arms)
    together = train(study, "together", cohort=9)
    alone = train(study, "alone", cohort=1, only={"seed": 1})
    assert len(alone) == 4 * 3
    assert [name for name in alone if alone[name] != together[name]] == []


@pytest.mark.slow
def test_atari_alone_and_in_a_cohort():
    study = write_study(
        envs=["ALE/Pacman-v5"],
        steps=60,
        train={"num_envs": 2, "hidden": [32]},
        atari={"max_frames": 100},
        arms={"none": {}, "all": EVERY_SITE},
    )
    together = train(study, "together", cohort=4)
    alone = train(study, "alone", only={"seed": 1, "arm": "all"})
    assert alone["ALE_Pacman-v5/a2c/all/seed-1/episodes.csv"].count(b"\n") == 3
    assert alone.items() <= together.items()


@pytest.mark.slow
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", f"{PLUGINS}:odd_shapes"], ids=["discrete", "box", "gym"])
def test_a_run_that_turns_nan_is_diverged_and_leaves_its_neighbours_alone(env):
    sound = {"none": {}, "all": EVERY_SITE}
    poisoned = {"none": {}, "nan": EVERY_SITE | {"reward": f"{PLUGINS}:Poison"}, "all": EVERY_SITE}
    expected = train(write_study(envs=[env], steps=1640, arms=sound), "sound")
    study = write_study(envs=[env], steps=1640, arms=poisoned)
    mixed = train(study, "mixed")
    assert expected.items() <= mixed.items()

    runs = ablation.status("mixed")
    assert runs["status"].tolist() == ["done"] * 2 + ["diverged"] * 2 + ["done"] * 2
    assert json.loads(Path(runs["folder"][2], "run.json").read_text())["steps"] == 5 * 40
    assert train(study, "alone", only={"arm": "nan", "seed": 0}).items() <= mixed.items()


def test_an_overflowing_learning_rate_diverges():
    runs = ablation.run(write_study(arms={"none": {}, "wild": {"train": {"lr": 1e38}}}), jobs=1, report=False)
    assert runs["status"].tolist() == ["done", "done", "diverged", "diverged"]
