"""Training with the kernel, against the torch path. Under `make kernels` it is the GPU's."""

import numpy as np
import pytest
import torch

import ablation
from ablation.kernels import library
from ablation.networks.fused import FusedActorCritic
from ablation.networks.torso import has_convolutions
from ablation.training import loop
from tests.launch.faulty import manifests
from tests.studies import EVERY_POLICY, EVERY_SITE, PLUGINS, learned, make_agent, write_study

pytestmark = [
    pytest.mark.skipif(library.kernel_for("cpu") is None, reason="needs the CPU kernel"),
    pytest.mark.filterwarnings("error:the GPU kernel", "error:.*could not be recorded"),
    pytest.mark.slow,
]
only_in_c = pytest.mark.skipif(library.is_interpreted(), reason="is about the CPU kernel")

SMALL = {"num_envs": 3, "rollout": 7, "hidden": [13, 6], "lr": 3e-3, "entropy_coef": 0.1}


@pytest.mark.parametrize(
    ("env", "algo", "train", "arm", "fused_layers"),
    [
        ("CartPole-v1", "a2c", {}, EVERY_SITE | {"return": "popart"}, True),
        ("CartPole-v1", "reinforce", {"episodes_per_update": 1, "hidden": []}, {}, True),
        ("Acrobot-v1", "ppo", {"shared": True, "aux_coef": 1, "activation": "relu"}, {"value": "two-hot"}, True),
        ("Pendulum-v1", "ppo", {"critic_hidden": [5]}, {"reward": f"{PLUGINS}:RmsReward", "weights": "decay"}, True),
        ("Pendulum-v1", "a2c", {"action_std": "fixed", "shared": True, "hidden": []}, {}, True),
        *(("Pendulum-v1", "ppo", EVERY_POLICY[name], {}, True) for name in ("state-std", "squashed", "schedules")),
        (f"{PLUGINS}:odd_shapes", "ppo", {"aux_coef": 1}, {}, True),
        (f"{PLUGINS}:pixels", "a2c", {"network": "mlp"}, {}, True),
        (f"{PLUGINS}:pixels", "a2c", {"network": "small-cnn"}, {}, False),
        (f"{PLUGINS}:pixels", "ppo", {"network": "nature-cnn", "shared": False, "lr": 1e-4}, {}, False),
        (f"{PLUGINS}:pixels", "reinforce", {"episodes_per_update": 1}, {"features": "layer-norm"}, False),
        ("Pendulum-v1", "ppo", EVERY_POLICY["lstm"], {}, False),
        ("CartPole-v1", "a2c", {}, {"features": "layer-norm"}, False),
        ("CartPole-v1", "a2c", {"activation": "gelu"}, {}, False),
    ],
)
def test_it_learns_what_the_torch_path_does(env, algo, train, arm, fused_layers, monkeypatch, numerics):
    def trained():
        keys = {"envs": [env], "algos": [algo], "seeds": 1, "train": SMALL | train, "arms": {"arm": arm}}
        agent, _, source = make_agent(**keys)
        start = agent.parameters.clone()
        rows = [each.statistics for each in loop.train(agent, source, [0], 63)]
        return agent, agent.parameters - start, np.stack([row for row in rows if row is not None])

    agent, moved, statistics = trained()
    fused = not (library.is_interpreted() and has_convolutions(agent.train.network))
    assert (agent.fused, isinstance(agent.network, FusedActorCritic)) == (fused, fused_layers)
    monkeypatch.setenv("ABLATE_KERNEL", "0")
    reference, expected, expected_statistics = trained()
    assert not reference.fused
    assert torch.linalg.norm(moved - expected) < 1e-3 * torch.linalg.norm(expected)
    np.testing.assert_allclose(statistics, expected_statistics, rtol=1e-3, atol=1e-4)


@only_in_c
def test_frames_train_alike_as_bytes_and_as_the_floats_that_a_neighbours_normalizer_needs(numerics):
    def trained(**others):
        keys = {"envs": [f"{PLUGINS}:pixels"], "algos": ["a2c"], "seeds": 1, "train": SMALL}
        agent, _, source = make_agent(**keys, arms={"none": {}, **others})
        list(loop.train(agent, source, [0] * len(agent.parameters), 63))
        return agent.parameters

    alone, together = trained(), trained(scaled={"observation": "running"})
    assert torch.equal(alone[0], together[0])
    assert not torch.equal(alone[0], together[1])


def train(out, **options):
    ablation.run(write_study(), out=out, jobs=1, report=False, **options)
    return [each["kernel"] for each in manifests(out)]


@only_in_c
def test_a_folder_stays_on_the_path_that_it_was_begun_on(monkeypatch):
    kernel = library.instructions()
    assert train("fused", seeds=1) == [kernel]
    monkeypatch.setenv("ABLATE_KERNEL", "0")
    assert train("whole") == [None] * 2
    train("begun", seeds=1, steps=200)
    monkeypatch.delenv("ABLATE_KERNEL")
    assert train("begun") == [None] * 3  # with the shorter run, which is kept
    assert train("fused") == [kernel] * 2
    assert learned("whole").items() <= learned("begun").items()
    assert learned("fused") != learned("whole")


@only_in_c
def test_a_resume_without_the_kernel_is_not_called_exact(monkeypatch):
    train("out", seeds=1, steps=200)
    monkeypatch.setenv("ABLATE_KERNEL", "0")
    train("out", seeds=1)
    [resumed] = [each["resumed"] for each in manifests("out") if each["steps"] == 400]
    assert not resumed["exact"]
    assert "its kernel changed" in resumed["notes"][0]
