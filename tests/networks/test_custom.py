from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ablation import InputError
from ablation.networks.custom import CustomTorso
from ablation.networks.layout import Layout
from ablation.training import loop
from ablation.training.numerics import reproducible
from tests.networks import torsos
from tests.studies import make_agent

TORSOS = Path(torsos.__file__).as_posix()
SOUND = {"Residual": (3,), "Convolutional": (20, 14, 2), "Fourier": (3,), "Branches": (3,)}


def cohort_outputs(name, seeds, samples):
    """Each run's features and flat gradient."""
    torso = CustomTorso("actor", getattr(torsos, name), SOUND[name])
    layout, starts = Layout(torso.parameters), [torso.initial(seed) for seed in seeds]
    flat = torch.stack([layout.flatten(start) for start in starts]).requires_grad_()
    constants = {key: torch.stack([start[key] for start in starts]) for key in starts[0]}
    y = torso(constants | layout.stored(flat), torch.stack([inputs(name, seed, samples) for seed in seeds]))
    y = y[:, :samples, : torso.features]
    return y, layout.named(torch.autograd.grad(y.square().sum(), flat)[0])


def inputs(name, seed, samples):
    return torch.randn(samples, *SOUND[name], generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("name", SOUND)
def test_each_run_is_the_module_built_under_its_seed(name):
    features, gradients = cohort_outputs(name, [4, 9], 5)
    for run, seed in enumerate([4, 9]):
        torch.manual_seed(seed)
        module = getattr(torsos, name)(SOUND[name])
        expected = module(inputs(name, seed, 5))
        torch.testing.assert_close(features[run], expected)
        expected.square().sum().backward()
        for key, parameter in module.named_parameters():
            if parameter.grad is not None:
                torch.testing.assert_close(gradients[f"actor.torso.{key}"][run], parameter.grad, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", SOUND)
@settings(max_examples=8)
@given(st.integers(1, 70))
def test_a_runs_bits_do_not_depend_on_its_cohort(name, samples):
    with reproducible():
        together, gradients = cohort_outputs(name, range(4), samples)
        for run in (1, 3):
            alone, own = cohort_outputs(name, [run], samples)
            assert torch.equal(alone[0], together[run])
            assert [key for key in own if not torch.equal(own[key][0], gradients[key][run])] == []


@pytest.mark.parametrize(("name", "calls"), [("Residual", 1), ("Fourier", 4), ("Branches", 4)])
def test_ordinary_layers_take_one_call_for_the_whole_cohort(name, calls):
    agent, _, _ = make_agent(seeds=4, train={"network": f"{TORSOS}:{name}"})
    seen = []
    agent.network._torsos["critic"]._module.register_forward_hook(lambda *_: seen.append(1))
    agent.network.values(agent.weights, torch.ones(4, 2, 4))
    assert len(seen) == calls


def test_building_leaves_torchs_generator_alone_and_gives_actor_and_critic_their_own_start():
    before = torch.get_rng_state()
    agent, _, _ = make_agent(train={"network": f"{TORSOS}:Residual"})
    assert torch.equal(torch.get_rng_state(), before)
    actor, critic = (agent.named_parameters[f"{part}.torso.first.weight"] for part in ("actor", "critic"))
    assert len({x.sum().item() for x in (*actor, *critic)}) == 4


def test_training_moves_only_what_the_module_learns():
    agent, _, source = make_agent(train={"network": f"{TORSOS}:Fourier", "shared": True})
    before = {name: x.clone() for name, x in agent.weights.items()}
    list(loop.train(agent, source, [0, 1], 120))
    still = {name.removeprefix("shared.torso.") for name in before if torch.equal(before[name], agent.weights[name])}
    assert still == {"waves", "phase", "unused.weight", "unused.bias"}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("dropout", "draws random numbers"),
        ("batch_norm", "batch statistics"),
        ("batch_norm_without_buffers", "batch statistics"),
        ("wrong_width", r"calling it on \[6, 4\] raised RuntimeError"),
        ("flat", r"must map \[6, 4\] to float32 \[6, features\], and gave torch.float32 \[48\]"),
        ("doubles", "must be float32"),
        ("no_module", "must give a torch.nn.Module"),
        ("unseeded", "one seed gives it two different starts"),
        ("Unregistered", "register_buffer"),
        ("Residul", "did you mean 'Residual'"),
    ],
)
def test_a_module_that_cannot_be_trained_fairly_is_refused(name, reason):
    with pytest.raises(InputError, match=f"train.network: .*{reason}"):
        make_agent(train={"network": f"{TORSOS}:{name}"})
