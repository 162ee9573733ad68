"""Rejax's steps per second on CartPole, once compiled. It runs in an environment of its own, without ablate."""

import json
import sys
import time
from typing import Any

import jax
from rejax import PPO


def rate(runs: int, steps: int, train: dict[str, Any]) -> tuple[float, float]:
    """Its PPO in the shape of our settings, over `runs` vmapped seeds. It neither evaluates nor logs.

    Also returns the seconds that compiling took.
    """
    algorithm = PPO.create(
        env="CartPole-v1",
        num_envs=train["num_envs"],
        num_steps=train["rollout"],
        num_epochs=train["epochs"],
        num_minibatches=train["minibatches"],
        learning_rate=train["lr"],
        gae_lambda=train["gae_lambda"],
        ent_coef=train["entropy_coef"],
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": train["hidden"]},
    ).replace(eval_callback=lambda *_: ())
    keys = jax.random.split(jax.random.PRNGKey(0), runs)
    began = time.perf_counter()
    compiled = jax.jit(jax.vmap(algorithm.train)).lower(keys).compile()
    started = time.perf_counter()
    state, _ = jax.block_until_ready(compiled(keys))
    return float(state.global_step.sum()) / (time.perf_counter() - started), started - began


if __name__ == "__main__":
    print(json.dumps(rate(int(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3]))))
