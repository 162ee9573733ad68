"""CUDA graphs, with a stand-in that keeps their rules on a CPU: fixed addresses, no Python, no reading of values."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import ablation
from ablation.training import graphs
from ablation.training.graphs import Graphed
from tests.studies import EVERY_NORMALIZER, EVERY_POLICY, EVERY_SITE, PLUGINS, learned, write_study

pytestmark = pytest.mark.filterwarnings("error:.*without a CUDA graph")
aten = torch.ops.aten


class Tape(TorchDispatchMode):
    launches = 0

    def __init__(self):
        super().__init__()
        self.kernels = []

    def __torch_dispatch__(self, kernel, types, arguments=(), keywords=None):
        if kernel.overloadpacket in (aten._local_scalar_dense, aten.nonzero, aten.is_nonzero, aten.equal):
            raise RuntimeError("a value was read during capture")
        result = kernel(*arguments, **keywords or {})
        if not kernel.is_view and kernel.overloadpacket is not aten._unsafe_view:
            self.kernels.append((kernel, arguments, keywords or {}, result))
        return result

    @torch.no_grad()
    def launch(self):
        Tape.launches += 1
        for kernel, arguments, keywords, result in self.kernels:
            for fixed, value in zip(tree_leaves(result), tree_leaves(kernel(*arguments, **keywords)), strict=True):
                if fixed is not value:
                    fixed.copy_(value)


def record(function):
    with Tape() as tape:
        return function(), tape.launch


def pretend_to_have_a_gpu(monkeypatch):
    monkeypatch.setattr(graphs, "recorder_for", lambda device: record)
    monkeypatch.setattr(Tape, "launches", 0)
    for module in ("envs.tensor", "training.rollout", "training.update"):
        monkeypatch.setattr(f"ablation.{module}.is_readable", lambda x: False)


def train(study, out):
    runs = ablation.run(study, out=out, jobs=1, device="cpu", report=False)
    assert not runs["status"].eq("failed").any(), runs["reason"].dropna().iloc[0]
    return learned(out)


SMALL = {"num_envs": 2, "rollout": 30, "epochs": 2, "minibatches": 2, "hidden": [8]}
ARMS = {"none": {}, "all": EVERY_SITE | {"return": "popart"}, "nan": {"reward": f"{PLUGINS}:Poison"}}


@pytest.mark.parametrize(
    ("env", "algo", "settings", "arms", "launches"),
    [
        # Seven rollouts, past Pendulum's time limit, and a shorter one. The first two are not replayed.
        ("CartPole-v1", "a2c", {"epochs": 1, "minibatches": 1}, EVERY_NORMALIZER, 2 * (5 + 5)),
        ("Pendulum-v1", "ppo", EVERY_POLICY["schedules"], ARMS, 5 + 5),
        ("Pendulum-v1", "ppo", EVERY_POLICY["shared-lstm"], ARMS, 5 + 5),
        (f"{PLUGINS}:odd_shapes", "ppo", EVERY_POLICY["lstm"], ARMS, 213 + 5),
        (f"{PLUGINS}:pixels", "a2c", {"epochs": 1, "minibatches": 1}, {"none": {}}, 213 + 5),
        ("CartPole-v1", "reinforce", {"episodes_per_update": 2}, {"a": {"observation": "running"}}, 428),
    ],
    ids=["every normalizer", "schedules", "lstm", "gym", "pixels", "whole episodes"],
)
def test_training_from_graphs_gives_the_eager_bytes(env, algo, settings, arms, launches, monkeypatch):
    study = write_study(envs=[env], algos=[algo], seeds=1, steps=430, train=SMALL | settings, arms=arms)
    eager = train(study, "eager")
    pretend_to_have_a_gpu(monkeypatch)
    graphed = train(study, "graphed")
    assert [name for name in eager if eager[name] != graphed[name]] == []
    assert Tape.launches == launches


class Counter:
    def __init__(self):
        self.total, self.calls, self.in_python = torch.zeros(()), torch.zeros(()), 0

    def reads(self, x):
        return self.sound(x) if x.item() >= 0 else None

    def counts_in_python(self, x):
        self.in_python += 1
        return self.sound(x) + 0 * self.in_python if self.in_python != 4 else self.sound(x) + 1

    def sound(self, x):
        self.total = self.total + x
        self.calls += 1
        return 2 * self.total


@pytest.mark.parametrize(
    ("method", "reason"), [("reads", "a value was read"), ("counts_in_python", "first replay differed")]
)
def test_a_graph_that_fails_is_dropped_with_a_warning_and_no_harm(method, reason):
    counter = Counter()
    graphed = Graphed("It", getattr(counter, method), record, [(counter, "total")], [counter.calls])
    with pytest.warns(UserWarning, match=f"It runs without a CUDA graph.*{reason}"):
        results = [graphed(torch.tensor(float(x))) for x in range(1, 7)]
    assert results == [2, 6, 12, 20, 30, 42]
    assert counter.calls == 6


def test_results_outlive_the_next_replay_and_other_shapes_run_eagerly():
    counter = Counter()
    graphed = Graphed("It", counter.sound, record, [(counter, "total")], [counter.calls])
    assert [graphed(torch.tensor(1.0)) for _ in range(6)] == [2, 4, 6, 8, 10, 12]
    assert graphed(torch.ones(2)).tolist() == [14, 14]
    assert counter.calls == 7


def test_graphs_are_for_a_gpu_and_can_be_switched_off(monkeypatch):
    assert graphs.recorder_for(torch.device("cpu")) is None
    assert graphs.recorder_for(torch.device("cuda")) is not None
    monkeypatch.setenv("ABLATE_CUDA_GRAPHS", "0")
    assert graphs.recorder_for(torch.device("cuda")) is None


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("algo", ["a2c", "ppo"])
@pytest.mark.parametrize("env", ["Pendulum-v1", f"{PLUGINS}:pixels"])
def test_cuda_graphs_are_captured_and_give_the_eager_bytes(env, algo, monkeypatch):
    study = write_study(
        envs=[env], algos=[algo], steps=430, train={"num_envs": 2, "rollout": 30}, arms=EVERY_NORMALIZER
    )
    for out in "01":
        monkeypatch.setenv("ABLATE_CUDA_GRAPHS", out)
        assert not ablation.run(study, out=out, jobs=1, device="cuda:0", report=False)["status"].eq("failed").any()
    assert learned("0") == learned("1")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_goes_on_after_a_capture_that_fails():
    stream = torch.cuda.current_stream()
    graphed = Graphed("It", lambda x: x + x.item(), graphs.recorder_for(torch.device("cuda:0")))
    with pytest.warns(UserWarning, match="It runs without a CUDA graph"):
        assert [graphed(torch.tensor(float(x), device="cuda:0")).item() for x in range(5)] == [0, 2, 4, 6, 8]
    assert torch.cuda.current_stream() == stream
