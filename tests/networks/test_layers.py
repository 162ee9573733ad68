import math
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from ablation.networks import layers
from ablation.networks.actor_critic import ActorCritic
from ablation.networks.layers import convolve_each, convolve_grouped, dense
from ablation.networks.torso import fits, smallest_image
from ablation.study.defaults import resolve_train
from ablation.training.numerics import reproducible


def network(shape, actions=3, discrete=True, **train):
    return ActorCritic(resolve_train("a2c", train, pixels=False), shape, actions, discrete=discrete)


@pytest.fixture(params=[False, True], ids=["torch's tanh", "our tanh"])
def either_tanh(request, monkeypatch):
    monkeypatch.setattr("ablation.networks.layers._SLOW_TANH", request.param)


def normal(*shape):
    return torch.tensor(np.random.default_rng(shape).normal(size=shape), dtype=torch.float32, requires_grad=True)


def assert_same_with_gradients(result, expected, inputs):
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)
    upstream = normal(*result.shape).detach()
    gradients = (torch.autograd.grad(y, inputs, upstream) for y in (result, expected))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("name", "activation"), [(None, torch.clone), ("tanh", torch.tanh), ("relu", torch.relu)])
@pytest.mark.parametrize("outputs", [4, 16])
@pytest.mark.usefixtures("either_tanh")
def test_dense_is_each_runs_linear_layer(name, activation, outputs):
    inputs = normal(3, 8, 12), normal(3, 12, outputs), normal(3, outputs)
    expected = torch.stack([activation(functional.linear(x, w.T, b)) for x, w, b in zip(*inputs, strict=True)])
    assert_same_with_gradients(dense(*inputs, name), expected, inputs)


@pytest.mark.usefixtures("either_tanh")
def test_tanh_is_accurate_over_the_whole_range():
    x = torch.cat([torch.linspace(-12, 12, 10_001), torch.tensor([0, 1e-9, -1e30, 1e30])])[None, :, None]
    result = dense(x, torch.ones(1, 1, 1), torch.zeros(1, 1), "tanh")
    torch.testing.assert_close(result.double(), x.double().tanh(), rtol=0, atol=2e-7)


@pytest.mark.parametrize("convolve", [convolve_each, convolve_grouped, layers.convolve_patches])
@pytest.mark.parametrize("known", [False, True])
def test_convolutions_are_each_runs_own(convolve, known):
    inputs = normal(3, 2, 9, 11, 4), normal(3, 5, 3, 3, 4), normal(3, 5)
    expected = [
        functional.conv2d(x.movedim(3, 1), kernels.movedim(3, 1), bias, stride=2).relu().movedim(1, 3)
        for x, kernels, bias in zip(*inputs, strict=True)
    ]
    result = convolve(*inputs, 2, torch.stack(expected).detach() if known else None)
    assert_same_with_gradients(result, torch.stack(expected), inputs)


@pytest.mark.parametrize(
    ("shape", "chosen"),
    [
        ((2, 80, 84, 84), "patches"),
        ((16, 80, 84, 84), "patches"),
        ((16, 256, 20, 20), "grouped"),
        ((2, 80, 840, 840), "grouped"),
    ],
)
def test_a_gpu_copies_patches_only_for_few_small_images(shape, chosen, monkeypatch):
    for way in ("patches", "grouped"):
        monkeypatch.setattr(layers, f"convolve_{way}", lambda *_, way=way: way)
    x, kernels = torch.empty(*shape, 4, device="meta"), torch.empty(shape[0], 16, 8, 8, 4, device="meta")
    assert layers.convolve_by_shape(x, kernels, None, 4) == chosen


@pytest.mark.parametrize(
    ("name", "shared", "parameters"),
    [
        ("small-cnn", True, 4_112 + 8_224 + 663_808 + 4 * 257),
        ("small-cnn", False, 2 * (4_112 + 8_224 + 663_808) + 4 * 257),
        ("nature-cnn", True, 8_224 + 32_832 + 36_928 + 1_606_144 + 4 * 513),
    ],
)
def test_parameter_counts(name, shared, parameters):
    layout = network((84, 84, 4), network=name, shared=shared).layout
    assert sum(math.prod(parameter.shape) for parameter in layout.parameters.values()) == parameters


@pytest.mark.parametrize(("name", "side"), [("small-cnn", 20), ("nature-cnn", 36)])
def test_the_smallest_image_works(name, side):
    net = network((side, side, 1), network=name)
    assert net.values(net.layout.stored(net.layout.initial(0)[None]), torch.ones(1, 2, side, side, 1)).shape == (1, 2)
    assert smallest_image(name) == side
    assert not fits(name, (side - 1, side, 1))


def test_initialization_is_orthogonal_with_the_usual_gains():
    layout = network((5,), discrete=False).layout
    values = layout.named(layout.initial(0))
    for name, gain in {"actor.dense0": 2**0.5, "critic.dense1": 2**0.5, "actor.head": 0.01, "critic.head": 1}.items():
        singular = torch.linalg.svdvals(values[f"{name}.weight"])
        torch.testing.assert_close(singular, torch.full_like(singular, gain))
        assert not values[f"{name}.bias"].any()
    assert not values["actor.log_std"].any()


@pytest.mark.slow
@pytest.mark.parametrize("slow_tanh", [False, True])
@given(
    st.integers(1, 70), st.integers(1, 40), st.lists(st.integers(1, 70), max_size=2), st.integers(1, 9), st.booleans()
)
def test_a_runs_bits_do_not_depend_on_its_cohort(slow_tanh, samples, features, hidden, actions, shared):
    net = network((features,), actions, hidden=hidden, shared=shared)
    parameters, inputs = torch.stack([net.layout.initial(seed) for seed in range(4)]), normal(4, samples, features)

    def outputs_and_gradients(runs):
        weights = {name: x.detach().requires_grad_() for name, x in net.layout.stored(parameters[runs].clone()).items()}
        policy, values, *_ = net(weights, inputs[runs].detach().clone())
        return values, *torch.autograd.grad((policy.entropy() * values).sum(), list(weights.values()))

    with reproducible(), mock.patch("ablation.networks.layers._SLOW_TANH", slow_tanh):
        together = outputs_and_gradients(slice(None))
        for runs in (slice(1, 2), slice(3, 4), slice(1, 4)):
            assert all(map(torch.equal, outputs_and_gradients(runs), (x[runs] for x in together)))
