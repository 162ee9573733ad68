"""The five tensor tasks, with their restarts and time limit. A state is four float64 variables, or the first two."""

import math

import triton
import triton.language as tl

from ablation.kernels.gpu.launches import Call, Launch, blocks

_TILE = 64
_PI = tl.constexpr(math.pi)
_LEVER = tl.constexpr(0.5 * 0.1 / 1.1)  # CartPole's half length times the pole's share of the mass

# Quoted where they are used, since Triton refuses a name that it does not know.
Four = tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]
Moved = tuple[Four, tl.tensor, tl.tensor]  # the state, the reward, and whether the state is terminal


def step_classic(call: Call) -> Launch:
    return Launch(_step_classic, (blocks(call.runs * call.envs, _TILE),), call, warps=2, tile=_TILE)


@triton.jit
def _exactly(number: tl.constexpr) -> tl.tensor:
    """Triton rounds a plain number to float32 in a comparison, though not in arithmetic."""
    return tl.full((), number, tl.float64)


@triton.jit
def _clamp(x: tl.tensor, low: tl.constexpr, high: tl.constexpr) -> tl.tensor:
    return tl.where(x < _exactly(low), _exactly(low), tl.where(x > _exactly(high), _exactly(high), x))


@triton.jit
def _wrap(angle: tl.tensor) -> tl.tensor:
    return angle - tl.floor((angle + _PI) / (2 * _PI)) * (2 * _PI)


@triton.jit
def _cart_pole(state: "Four", action: tl.tensor) -> "Moved":
    position, speed, angle, spin = state
    sine, cosine = tl.sin(angle), tl.cos(angle)
    push = (action - 0.5) * (20 / 1.1) + spin * spin * sine * _LEVER
    spin_rate = (9.8 * sine - cosine * push) / (2 / 3 - cosine * cosine * _LEVER)
    position, speed = position + 0.02 * speed, speed + 0.02 * (push - spin_rate * cosine * _LEVER)
    angle, spin = angle + 0.02 * spin, spin + 0.02 * spin_rate
    fallen = (tl.abs(position) > _exactly(2.4)) | (tl.abs(angle) > _exactly(12 * (_PI / 180)))
    return (position, speed, angle, spin), tl.zeros_like(action) + 1, fallen


@triton.jit
def _ahead(state: "Four", rates: "Four", time: tl.constexpr) -> "Four":
    return (
        state[0] + rates[0] * time,
        state[1] + rates[1] * time,
        state[2] + rates[2] * time,
        state[3] + rates[3] * time,
    )


@triton.jit
def _acrobot_rates(state: "Four", torque: tl.tensor) -> "Four":
    shoulder, elbow, shoulder_spin, elbow_spin = state
    sine, cosine, outer_weight = tl.sin(elbow), tl.cos(elbow), 4.9 * tl.sin(shoulder + elbow)
    inertia, coupling = 3.5 + cosine, 1.25 + 0.5 * cosine
    on_shoulder = sine * elbow_spin * (0.5 * elbow_spin + shoulder_spin) - 14.7 * tl.sin(shoulder) - outer_weight
    on_elbow = torque - 0.5 * sine * shoulder_spin * shoulder_spin - outer_weight
    determinant = 1.25 * inertia - coupling * coupling
    shoulder_rate = (1.25 * on_shoulder - coupling * on_elbow) / determinant
    return shoulder_spin, elbow_spin, shoulder_rate, (inertia * on_elbow - coupling * on_shoulder) / determinant


@triton.jit
def _acrobot(state: "Four", action: tl.tensor) -> "Moved":
    first = _acrobot_rates(state, action - 1)
    second = _acrobot_rates(_ahead(state, first, 0.1), action - 1)
    third = _acrobot_rates(_ahead(state, second, 0.1), action - 1)
    fourth = _acrobot_rates(_ahead(state, third, 0.2), action - 1)
    rates = _ahead(_ahead(first, _ahead(second, third, 1), 2), fourth, 1)
    shoulder, elbow, shoulder_spin, elbow_spin = _ahead(state, rates, 0.2 / 6)
    raised = tl.cos(shoulder) + tl.cos(shoulder + elbow) < -1
    shoulder_spin, elbow_spin = _clamp(shoulder_spin, -4 * _PI, 4 * _PI), _clamp(elbow_spin, -9 * _PI, 9 * _PI)
    return (_wrap(shoulder), _wrap(elbow), shoulder_spin, elbow_spin), raised.to(tl.float64) - 1, raised


@triton.jit
def _pendulum(state: "Four", action: tl.tensor, pull: tl.constexpr) -> "Moved":
    torque, angle, spin = _clamp(action, -2, 2), _wrap(state[0]), state[1]
    reward = -(angle * angle + 0.1 * (spin * spin) + 0.001 * (torque * torque))
    spin = _clamp(spin + 0.05 * (tl.sin(state[0]) * pull + 3 * torque), -8, 8)
    return (state[0] + 0.05 * spin, spin, state[2], state[3]), reward, tl.zeros(action.shape, tl.int1)


@triton.jit
def _drive(state: "Four", thrust: tl.tensor, goal: tl.constexpr) -> "tuple[Four, tl.tensor]":
    speed = _clamp(state[1] + thrust - 0.0025 * tl.cos(3 * state[0]), -0.07, 0.07)
    position = _clamp(state[0] + speed, -1.2, 0.6)
    speed = tl.where((position <= _exactly(-1.2)) & (speed < 0), _exactly(0), speed)
    return (position, speed, state[2], state[3]), (position >= _exactly(goal)) & (speed >= 0)


@triton.jit
def _advance(task: tl.constexpr, state: "Four", action: tl.tensor, pull: tl.constexpr) -> "Moved":
    """`task` is a place in `operators.TASKS`."""
    if task == 0:
        reached, reward, terminal = _cart_pole(state, action)
    elif task == 1:
        reached, reward, terminal = _acrobot(state, action)
    elif task == 2:
        reached, reward, terminal = _pendulum(state, action, pull)
    elif task == 3:
        reached, terminal = _drive(state, 0.001 * (action - 1), 0.5)
        reward = tl.zeros_like(action) - 1
    else:
        throttle = _clamp(action, -1, 1)
        reached, terminal = _drive(state, 0.0015 * throttle, 0.45)
        reward = 100 * terminal.to(tl.float64) - 0.1 * (throttle * throttle)
    return reached, reward, terminal


@triton.jit
def _observe(out: tl.tensor, x: tl.tensor, variable: tl.constexpr, angles: tl.constexpr, live: tl.tensor) -> None:
    """The first variables are `angles`, which are seen as their cosine and sine."""
    if variable < angles:
        tl.store(out + 2 * variable, tl.cos(x).to(tl.float32), live)
        tl.store(out + 2 * variable + 1, tl.sin(x).to(tl.float32), live)
    else:
        tl.store(out + angles + variable, x.to(tl.float32), live)


@triton.jit(do_not_specialize_on_alignment=["starts"])
def _step_classic(
    state: tl.tensor,
    state_row: tl.tensor,
    starts: tl.tensor,
    starts_row: tl.tensor,
    age: tl.tensor,
    age_row: tl.tensor,
    choices: tl.tensor,
    choices_row: tl.tensor,
    forces: tl.tensor,
    forces_row: tl.tensor,
    next_state: tl.tensor,
    next_age: tl.tensor,
    observations: tl.tensor,
    cut_off: tl.tensor,
    rewards: tl.tensor,
    terminated: tl.tensor,
    truncated: tl.tensor,
    finished: tl.tensor,
    runs: tl.tensor,
    envs: tl.tensor,
    time_limit: tl.tensor,
    variables: tl.constexpr,
    features: tl.constexpr,
    task: tl.constexpr,
    pull: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    place = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile)
    run, env, live = place // envs, place % envs, place < runs * envs
    if choices is None:
        action = tl.load(forces + run * forces_row + env, live, 0).to(tl.float64)
    else:
        action = tl.load(choices + run * choices_row + env, live, 0).to(tl.float64)
    now = (
        tl.load(state + place, live, 0),
        tl.load(state + state_row + place, live, 0),
        tl.load(state + 2 % variables * state_row + place, live, 0),
        tl.load(state + 3 % variables * state_row + place, live, 0),
    )
    reached, reward, terminal = _advance(task, now, action, pull)
    older = tl.load(age + run * age_row + env, live, 0) + 1
    ended = terminal | (older >= time_limit)
    tl.store(rewards + place, reward, live)
    tl.store(terminated + place, terminal, live)
    tl.store(truncated + place, ended ^ terminal, live)
    tl.store(finished + place, ended, live)
    tl.store(next_age + place, tl.where(ended, 0, older), live)
    for variable in tl.static_range(variables):
        following = tl.where(ended, tl.load(starts + variable * starts_row + place, live, 0), reached[variable])
        tl.store(next_state + variable * runs * envs + place, following, live)
        _observe(cut_off + place * features, reached[variable], variable, features - variables, live)
        _observe(observations + place * features, following, variable, features - variables, live)
