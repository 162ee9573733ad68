"""The kernel's operators. Each is a function in c/, which says what it computes, and another in gpu/."""

from collections.abc import Sequence
from typing import Any

from ablation.kernels.binding import Operator

_EACH = "float32 runs"
_FLAT = "float32 runs size"
_SAMPLES = "float32 runs samples"
_INPUTS = "float32 runs samples features"
_HIDDEN = "float32 runs samples units"
_HEADS = "float32 runs samples outputs"
_ACTIONS = "float32 runs samples actions"
_STEPS = "float32 runs time envs"
_STATE = "float64 variables runs envs"

# Each task's variables, its observation's features, and whether its actions are choices.
TASKS = {
    "CartPole": (4, 4, True),
    "Acrobot": (4, 6, True),
    "Pendulum": (2, 3, False),
    "MountainCar": (2, 2, True),
    "MountainCarContinuous": (2, 2, False),
}


def _layers_fit(
    size: int, samples: int, features: int, units: int, outputs: int, depth: int, layers: Sequence[int], **rest: Any
) -> bool:
    """`layers` has the offset, inputs and outputs of each: first the torso's `depth`, and then the heads."""
    if len(layers) % 3 or not 0 <= depth < len(layers) // 3 or min(samples, features) < 1:
        return False
    offsets, ins, outs = layers[::3], layers[1::3], layers[2::3]
    below = [-(-features // 4) * 4, *outs[:depth]]
    return (
        all(width > 0 and width % 4 == 0 for width in outs)
        and all(width == below[min(index, depth)] for index, width in enumerate(ins))
        and all(0 <= at <= size - a * b - -(-b // 16) * 16 for at, a, b in zip(offsets, ins, outs, strict=True))
        and (units, outputs) == (sum(outs[:depth]), sum(outs[depth:]))
        and rest.get("kept", 0) in ((0, units) if "known" in rest["absent"] else (0,))
    )


def _actions_fit(actions: int, outputs: int, **_: Any) -> bool:
    return 0 < actions <= outputs


def _rates_fit(rates: int, size: int, **_: Any) -> bool:
    return size > 0 and rates in (1, size)


def _task_fits(task: int, variables: int, features: int, absent: set[str], **_: Any) -> bool:
    described = variables, features, "forces" in absent
    return 0 <= task < len(TASKS) and len(absent) == 1 and list(TASKS.values())[task] == described


_NETWORK = {"relu": "bool", "depth": "int", "layers": "int[]"}
forward = Operator(
    "forward",
    reads={"parameters": _FLAT, "inputs": _INPUTS, "known": f"{_HIDDEN}?"},
    makes={"hidden": "float32 runs samples kept", "heads": _HEADS},
    numbers={"units": "int", "kept": "int", "outputs": "int", **_NETWORK},
    check=_layers_fit,
)
backward = Operator(
    "backward",
    reads={"parameters": _FLAT, "inputs": _INPUTS, "hidden": _HIDDEN, "slopes": _HEADS},
    changes={"gradient": _FLAT},
    numbers=_NETWORK,
    check=_layers_fit,
)

sample_categorical = Operator(
    "sample_categorical",
    reads={"heads": _HEADS, "noise": _ACTIONS},
    makes={"chosen": "int64 runs samples", "log_probabilities": _SAMPLES},
    check=_actions_fit,
)
sample_gaussian = Operator(
    "sample_gaussian",
    reads={"heads": _HEADS, "noise": _ACTIONS, "log_std": "float32 runs actions"},
    makes={"chosen": _ACTIONS, "log_probabilities": _SAMPLES},
    check=_actions_fit,
)

_OBJECTIVE = {"old": _SAMPLES, "advantages": _SAMPLES, "clip": _EACH, "entropy_coef": _EACH}
_TERMS = {"terms": "float32 runs 4", "slopes": _HEADS}
loss_categorical = Operator(
    "loss_categorical",
    reads={"heads": _HEADS, "chosen": "int64 runs samples", **_OBJECTIVE},
    makes=_TERMS,
    numbers={"actions": "int", "clips": "bool"},
    check=_actions_fit,
)
loss_gaussian = Operator(
    "loss_gaussian",
    reads={"heads": _HEADS, "log_std": "float32 runs actions", "chosen": _ACTIONS, **_OBJECTIVE},
    makes={**_TERMS, "std_slopes": "float32 runs actions"},
    numbers={"clips": "bool"},
    check=_actions_fit,
)

advantages = Operator(
    "advantages",
    reads={
        **dict.fromkeys(("rewards", "values", "next_values"), _STEPS),
        **dict.fromkeys(("terminal", "ends"), "bool runs time envs"),
        **dict.fromkeys(("gamma", "lam"), _EACH),
    },
    makes={"advantages": _STEPS},
)

_STEP = {"gradient": _FLAT, "lr": "float32 runs rates", "active": "bool runs?"}
adam = Operator(
    "adam",
    reads=_STEP,
    changes={"parameters": _FLAT, "square": _FLAT, "mean": _FLAT, "steps": _EACH},
    numbers={"eps": "float"},
    check=_rates_fit,
)
rmsprop = Operator(
    "rmsprop",
    reads=_STEP,
    changes={"parameters": _FLAT, "square": _FLAT},
    numbers={"eps_inside": "float", "eps_outside": "float"},
    check=_rates_fit,
)

norms = Operator(
    "norms",
    reads={"gradient": _FLAT},
    makes={"norms": "float32 runs 3"},
    numbers={"actor": "int", "critic": "int"},
    check=lambda size, actor, critic, **_: 0 <= actor <= critic <= size,
)

tally = Operator(
    "tally",
    reads={
        **dict.fromkeys(("before", "after"), "float32 runs count"),
        "clipped": "bool runs flags?",
        **dict.fromkeys(("floored", "active"), "bool runs?"),
    },
    changes={"sums": "float64 runs columns"},
    numbers={"centred": "bool"},
    check=lambda count, columns, absent, **_: count > 0 and columns == (7 if "floored" in absent else 8),
)

step_classic = Operator(
    "step_classic",
    reads={
        **dict.fromkeys(("state", "starts"), _STATE),
        "age": "int64 runs envs",
        "choices": "int64 runs envs?",
        "forces": "float32 runs envs?",
    },
    makes={
        "next_state": _STATE,
        "next_age": "int64 runs envs",
        **dict.fromkeys(("observations", "cut_off"), "float32 runs envs features"),
        "rewards": "float64 runs envs",
        **dict.fromkeys(("terminated", "truncated", "finished"), "bool runs envs"),
    },
    numbers={"features": "int", "task": "int", "time_limit": "int", "pull": "float"},
    check=_task_fits,
)
