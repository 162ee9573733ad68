"""Gymnasium's classic control tasks as functions of tensors."""

import math

import torch
from torch import Tensor

from ablation.envs.interface import Step
from ablation.envs.spaces import Spaces
from ablation.envs.tensor.dynamics import Dynamics
from ablation.kernels import operators


def _wrap(angle: Tensor) -> Tensor:
    return (angle + math.pi) % math.tau - math.pi


class CartPole(Dynamics):
    """Barto, Sutton and Anderson's pole on a cart, by Euler steps of 0.02 s."""

    spaces = Spaces((4,), 2)
    time_limit = 500
    start = ((-0.05, 0.05),) * 4

    def advance(self, state: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        _, speed, angle, spin = state
        sin, cos = angle.sin(), angle.cos()
        half_length, pole_mass, mass = 0.5, 0.1, 1.1
        lever = half_length * pole_mass / mass
        push = (actions.double() - 0.5) * (20 / mass) + lever * spin * spin * sin
        spin_rate = (9.8 * sin - cos * push) / (half_length * 4 / 3 - lever * cos * cos)
        state = state + 0.02 * torch.stack([speed, push - lever * spin_rate * cos, spin, spin_rate])
        fallen = (state[0].abs() > 2.4) | (state[2].abs() > math.radians(12))
        return state, torch.ones_like(sin), fallen


class Acrobot(Dynamics):
    """Sutton and Barto's two links of unit mass, length and inertia, by one Runge-Kutta step of 0.2 s."""

    spaces = Spaces((6,), 3)
    time_limit = 500
    start = ((-0.1, 0.1),) * 4

    def advance(self, state: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        torque = actions.double() - 1
        first = self._rates(state, torque)
        second = self._rates(state + 0.1 * first, torque)
        third = self._rates(state + 0.1 * second, torque)
        fourth = self._rates(state + 0.2 * third, torque)
        shoulder, elbow, shoulder_spin, elbow_spin = state + 0.2 / 6 * (first + 2 * (second + third) + fourth)
        shoulder_spin = shoulder_spin.clamp(-4 * math.pi, 4 * math.pi)
        elbow_spin = elbow_spin.clamp(-9 * math.pi, 9 * math.pi)
        raised = shoulder.cos() + (shoulder + elbow).cos() < -1
        state = torch.stack([_wrap(shoulder), _wrap(elbow), shoulder_spin, elbow_spin])
        return state, raised.double() - 1, raised

    @staticmethod
    def _rates(state: Tensor, torque: Tensor) -> Tensor:
        """Solve [[inertia, coupling], [coupling, 1.25]] x accelerations = the moments on the two joints."""
        shoulder, elbow, shoulder_spin, elbow_spin = state
        sin, cos = elbow.sin(), elbow.cos()
        inertia, coupling = 3.5 + cos, 1.25 + 0.5 * cos
        outer_weight = 4.9 * (shoulder + elbow).sin()
        on_shoulder = sin * elbow_spin * (0.5 * elbow_spin + shoulder_spin) - 14.7 * shoulder.sin() - outer_weight
        on_elbow = torque - 0.5 * sin * shoulder_spin * shoulder_spin - outer_weight
        determinant = 1.25 * inertia - coupling * coupling
        shoulder_rate = (1.25 * on_shoulder - coupling * on_elbow) / determinant
        elbow_rate = (inertia * on_elbow - coupling * on_shoulder) / determinant
        return torch.stack([shoulder_spin, elbow_spin, shoulder_rate, elbow_rate])

    def observe(self, state: Tensor) -> Tensor:
        shoulder, elbow, *spins = state
        return torch.stack([shoulder.cos(), shoulder.sin(), elbow.cos(), elbow.sin(), *spins], -1)


class Pendulum(Dynamics):
    """A rod of unit mass and length under gravity `g`, to be swung upright, by steps of 0.05 s."""

    spaces = Spaces((3,), 1, ((-2.0,), (2.0,)))
    time_limit = 200
    start = ((-math.pi, math.pi), (-1.0, 1.0))

    def __init__(self, g: float = 10.0):
        self._pull = 1.5 * g

    def advance(self, state: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        angle, spin = state
        torque = actions[..., 0].double().clamp(-2, 2)
        cost = _wrap(angle).square() + 0.1 * spin.square() + 0.001 * torque.square()
        spin = (spin + 0.05 * (self._pull * angle.sin() + 3 * torque)).clamp(-8, 8)
        return torch.stack([angle + 0.05 * spin, spin]), -cost, torch.zeros_like(cost, dtype=torch.bool)

    def observe(self, state: Tensor) -> Tensor:
        angle, spin = state
        return torch.stack([angle.cos(), angle.sin(), spin], -1)


def _drive(state: Tensor, thrust: Tensor, goal: float) -> tuple[Tensor, Tensor]:
    """Moore's car in a valley with a wall on its left: the next state, and whether it has arrived."""
    position, speed = state
    speed = (speed + thrust - 0.0025 * (3 * position).cos()).clamp(-0.07, 0.07)
    position = (position + speed).clamp(-1.2, 0.6)
    speed = torch.where(position <= -1.2, speed.clamp_min(0), speed)
    return torch.stack([position, speed]), (position >= goal) & (speed >= 0)


class MountainCar(Dynamics):
    spaces = Spaces((2,), 3)
    time_limit = 200
    start = ((-0.6, -0.4), (0.0, 0.0))

    def advance(self, state: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        state, arrived = _drive(state, 0.001 * (actions.double() - 1), goal=0.5)
        return state, torch.full_like(state[0], -1), arrived


class MountainCarContinuous(Dynamics):
    spaces = Spaces((2,), 1, ((-1.0,), (1.0,)))
    time_limit = 999
    start = MountainCar.start

    def advance(self, state: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        throttle = actions[..., 0].double().clamp(-1, 1)
        state, arrived = _drive(state, 0.0015 * throttle, goal=0.45)
        return state, 100 * arrived - 0.1 * throttle.square(), arrived


CLASSIC: dict[str, Dynamics] = {
    "CartPole-v1": CartPole(),
    "Acrobot-v1": Acrobot(),
    "Pendulum-v1": Pendulum(),
    "MountainCar-v0": MountainCar(),
    "MountainCarContinuous-v0": MountainCarContinuous(),
}
# The kernel's number for each. It does not know a subclass.
_FUSED = {type(task): list(operators.TASKS).index(type(task).__name__) for task in CLASSIC.values()}


def can_fuse(task: Dynamics) -> bool:
    return type(task) in _FUSED


def fused_step(
    task: Dynamics, time_limit: int, state: Tensor, age: Tensor, actions: Tensor, starts: Tensor
) -> tuple[Tensor, Tensor, Step]:
    """`TensorEnvs.step` in the kernel: the next state and age, and the step."""
    played = (actions, None) if task.spaces.discrete else (None, actions[..., 0])
    numbers = *task.spaces.observation_shape, _FUSED[type(task)], time_limit, getattr(task, "_pull", 0.0)
    state, age, observations, cut_off, rewards, *ends = operators.step_classic(state, starts, age, *played, *numbers)
    terminated, truncated, finished = ends
    return state, age, Step(observations, rewards, terminated, truncated, finished, cut_off)
