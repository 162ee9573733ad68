"""Building the Triton programs of real cohorts for an H100, with no GPU. `make kernels` runs this."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from ablation.kernels import library, trials
from ablation.training import loop
from tests.studies import EVERY_POLICY, EVERY_SITE, PLUGINS, make_agent

triton = pytest.importorskip("triton")
pytestmark = [pytest.mark.skipif(library.is_interpreted(), reason="needs Triton's compiler"), pytest.mark.slow]

SHARED_MEMORY = 227 * 1024  # the most that a block may have on sm_90


@pytest.fixture
def built(monkeypatch):
    """Each launch is compiled as Triton would for its arguments, and the torch path then does its work."""
    from ablation.kernels.gpu.launches import Launch

    programs, target = {}, triton.backends.compiler.GPUTarget("cuda", 90, 32)
    driver = SimpleNamespace(
        get_current_device=lambda: "none", get_current_stream=lambda _: 0, get_current_target=lambda: target
    )

    def build(launch):
        program = launch.kernel.warmup(**launch.arguments, **launch.options, grid=launch.grid)
        programs[program.hash] = program

    def never(name, program, fused, reference, arguments, changed):
        fused(*arguments)
        return False

    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(Launch, "__call__", build)
    monkeypatch.setattr(trials, "passes", never)
    monkeypatch.setattr(library, "is_interpreted", lambda: True)
    return programs.values()


ONE_OF_EACH = {"num_envs": 1, "rollout": 1, "hidden": [], "optimizer": "rmsprop-tf"}  # Triton makes a 1 a constant
WIDE = {"shared": True, "aux_coef": 1, "activation": "relu", "hidden": [256, 256, 20], "rollout": 8, "epochs": 1}


@pytest.mark.parametrize(
    ("env", "algo", "train", "arm", "count"),
    [
        ("CartPole-v1", "a2c", {}, {}, 8),
        ("CartPole-v1", "ppo", {"epochs": 1}, EVERY_SITE, 9),
        ("Acrobot-v1", "ppo", WIDE, {"value": "two-hot"}, 9),
        ("Pendulum-v1", "ppo", EVERY_POLICY["schedules"] | {"rollout": 8, "epochs": 1}, {"td": "rbs"}, 9),
        ("MountainCar-v0", "a2c", ONE_OF_EACH, {"reward": "dynamic-clip"}, 9),
        ("MountainCarContinuous-v0", "a2c", ONE_OF_EACH, {}, 8),
        (f"{PLUGINS}:pixels", "a2c", {"network": "mlp"}, {}, 7),
    ],
)
def test_a_cohorts_programs_build(env, algo, train, arm, count, built, numerics):
    agent, _, source = make_agent(envs=[env], algos=[algo], seeds=1, steps=4096, train=train, arms={"arm": arm})
    list(loop.train(agent, source, [0], agent.train.batch))
    assert len({program.name for program in built}) == count
    for program in built:
        assert program.asm["cubin"]
        assert program.metadata.shared <= SHARED_MEMORY
        # No TF32, no sum in any order, and no load from a cache that misses what the layer before has written.
        assert not re.search(r"\.tf32|\batom\.|\bred\.", program.asm["ptx"])
        assert program.name not in ("_forward", "_backward") or ".nc" not in program.asm["ptx"]
        if program.name == "_step_classic":  # no constant has lost its digits by passing through float32
            numbers = np.array(re.findall(r"constant dense<(\S+)> : tensor<\d+xf64>", program.asm["ttir"]), float)
            assert len(numbers) > 3
            assert ((numbers * 4 % 1 == 0) | (numbers.astype(np.float32) != numbers)).all()
