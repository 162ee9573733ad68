"""Advantages, optimizer steps, gradient norms and normalizers' effects. A program takes one run."""

import math

import triton
import triton.language as tl

from ablation.kernels.gpu.launches import Call, Launch, block, blocks
from ablation.kernels.gpu.tiles import own_run

_TILE = 2048
_LOG_MEAN_DECAY, _LOG_SQUARE_DECAY = tl.constexpr(math.log(0.9)), tl.constexpr(math.log(0.999))


def advantages(call: Call) -> Launch:
    tile = block(call.envs, 2, 32)
    return Launch(_advantages, (call.runs, blocks(call.envs, tile)), call, warps=1, tile=tile, contracts=False)


def adam(call: Call) -> Launch:
    return Launch(_adam, (call.runs,), call, by_column=call.rates > 1, tile=_TILE)


def rmsprop(call: Call) -> Launch:
    return Launch(_rmsprop, (call.runs,), call, by_column=call.rates > 1, tile=_TILE)


def norms(call: Call) -> Launch:
    return Launch(_norms, (call.runs,), call, tile=_TILE)


def tally(call: Call) -> Launch:
    return Launch(_tally, (call.runs,), call, tile=block(call.count, 128, 512))


@triton.jit
def _takes_part(active: tl.tensor, active_row: tl.tensor, run: tl.tensor) -> tl.tensor:
    return tl.full((), 1, tl.int1) if active is None else tl.load(active + run * active_row) != 0


@triton.jit
def _advantages(
    rewards: tl.tensor,
    rewards_row: tl.tensor,
    values: tl.tensor,
    values_row: tl.tensor,
    next_values: tl.tensor,
    next_values_row: tl.tensor,
    terminal: tl.tensor,
    terminal_row: tl.tensor,
    ends: tl.tensor,
    ends_row: tl.tensor,
    gamma: tl.tensor,
    gamma_row: tl.tensor,
    lam: tl.tensor,
    lam_row: tl.tensor,
    advantages: tl.tensor,
    time: tl.tensor,
    envs: tl.tensor,
    tile: tl.constexpr,
) -> None:
    run, env = own_run(), tl.program_id(1) * tile + tl.arange(0, tile)
    discount, live = tl.load(gamma + run * gamma_row), env < envs
    carry, later = discount * tl.load(lam + run * lam_row), tl.zeros((tile,), tl.float32)
    for back in range(time):
        at = (time - 1 - back) * envs + env
        is_terminal = tl.load(terminal + run * terminal_row + at, live, 0) != 0
        following = tl.where(is_terminal, 0.0, tl.load(next_values + run * next_values_row + at, live, 0.0))
        error = tl.load(rewards + run * rewards_row + at, live, 0.0) + discount * following
        error -= tl.load(values + run * values_row + at, live, 0.0)
        later = error + tl.where(tl.load(ends + run * ends_row + at, live, 0) != 0, 0.0, carry) * later
        tl.store(advantages + run * time * envs + at, later, live)


@triton.jit
def _adam(
    gradient: tl.tensor,
    gradient_row: tl.tensor,
    lr: tl.tensor,
    lr_row: tl.tensor,
    active: tl.tensor,
    active_row: tl.tensor,
    parameters: tl.tensor,
    parameters_row: tl.tensor,
    square: tl.tensor,
    square_row: tl.tensor,
    mean: tl.tensor,
    mean_row: tl.tensor,
    steps: tl.tensor,
    steps_row: tl.tensor,
    size: tl.tensor,
    eps: tl.constexpr,
    by_column: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    run = own_run()
    moves, count = _takes_part(active, active_row, run), tl.load(steps + run * steps_row) + 1
    # The bias corrections go into eps and the step size.
    root = tl.sqrt(1 - tl.exp(count.to(tl.float64) * _LOG_SQUARE_DECAY))
    correction = (root / (1 - tl.exp(count.to(tl.float64) * _LOG_MEAN_DECAY))).to(tl.float32)
    for start in range(0, size, tile):
        at = start + tl.arange(0, tile)
        live = (at < size) & moves
        slope = tl.load(gradient + run * gradient_row + at, live, 0.0)
        rate = tl.load(lr + run * lr_row + at, live, 0.0) if by_column else tl.load(lr + run * lr_row)
        first = tl.load(mean + run * mean_row + at, live, 0.0)
        first += 0.1 * (slope - first)
        second = 0.999 * tl.load(square + run * square_row + at, live, 0.0) + 0.001 * slope * slope
        direction = tl.div_rn(first, tl.sqrt_rn(second) + (root * eps).to(tl.float32))
        own = parameters + run * parameters_row + at
        tl.store(own, tl.load(own, live, 0.0) - correction * rate * direction, live)
        tl.store(mean + run * mean_row + at, first, live)
        tl.store(square + run * square_row + at, second, live)
    tl.debug_barrier()  # every thread has read the old count
    tl.store(steps + run * steps_row, count, moves)


@triton.jit
def _rmsprop(
    gradient: tl.tensor,
    gradient_row: tl.tensor,
    lr: tl.tensor,
    lr_row: tl.tensor,
    active: tl.tensor,
    active_row: tl.tensor,
    parameters: tl.tensor,
    parameters_row: tl.tensor,
    square: tl.tensor,
    square_row: tl.tensor,
    size: tl.tensor,
    eps_inside: tl.constexpr,
    eps_outside: tl.constexpr,
    by_column: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    run = own_run()
    moves = _takes_part(active, active_row, run)
    for start in range(0, size, tile):
        at = start + tl.arange(0, tile)
        live = (at < size) & moves
        slope = tl.load(gradient + run * gradient_row + at, live, 0.0)
        rate = tl.load(lr + run * lr_row + at, live, 0.0) if by_column else tl.load(lr + run * lr_row)
        second = 0.99 * tl.load(square + run * square_row + at, live, 0.0) + 0.01 * slope * slope
        direction = tl.div_rn(slope, tl.sqrt_rn(second + eps_inside) + eps_outside)
        own = parameters + run * parameters_row + at
        tl.store(own, tl.load(own, live, 0.0) - rate * direction, live)
        tl.store(square + run * square_row + at, second, live)


@triton.jit
def _squares(x: tl.tensor, first: tl.tensor, end: tl.tensor, tile: tl.constexpr) -> tl.tensor:
    sums = tl.zeros((tile,), tl.float32)
    for start in range(first, end, tile):
        at = start + tl.arange(0, tile)
        values = tl.load(x + at, at < end, 0.0)
        sums += values * values
    return tl.sum(sums.to(tl.float64), 0)


@triton.jit
def _norms(
    gradient: tl.tensor,
    gradient_row: tl.tensor,
    norms: tl.tensor,
    size: tl.tensor,
    actor: tl.tensor,
    critic: tl.tensor,
    tile: tl.constexpr,
) -> None:
    run = own_run()
    own, out = gradient + run * gradient_row, norms + 3 * run
    of_actor, of_critic = _squares(own, actor, critic, tile), _squares(own, critic, size, tile)
    tl.store(out, tl.sqrt(_squares(own, 0, actor, tile) + of_actor + of_critic).to(tl.float32))
    tl.store(out + 1, tl.sqrt(of_actor).to(tl.float32))
    tl.store(out + 2, tl.sqrt(of_critic).to(tl.float32))


@triton.jit
def _total(parts: tl.tensor) -> tl.tensor:
    return tl.sum(parts.to(tl.float64), 0)


@triton.jit
def _spread(squares: tl.tensor, sums: tl.tensor, count: tl.tensor) -> tl.tensor:
    total = _total(sums)
    about_mean = _total(squares) - total * total / count
    return tl.where(about_mean < 0, 0.0, about_mean)


@triton.jit
def _add(place: tl.tensor, value: tl.tensor, counts: tl.tensor) -> None:
    tl.store(place, tl.load(place) + value, counts)


@triton.jit
def _tally(
    before: tl.tensor,
    before_row: tl.tensor,
    after: tl.tensor,
    after_row: tl.tensor,
    clipped: tl.tensor,
    clipped_row: tl.tensor,
    floored: tl.tensor,
    floored_row: tl.tensor,
    active: tl.tensor,
    active_row: tl.tensor,
    sums: tl.tensor,
    sums_row: tl.tensor,
    count: tl.tensor,
    flags: tl.tensor,
    centred: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    run = own_run()
    before += run * before_row
    after += run * after_row
    sums += run * sums_row
    counts, zeros = _takes_part(active, active_row, run), tl.zeros((tile,), tl.float32)
    of_x, of_y, of_change, sum_x, sum_y, shifted_x, shifted_y = zeros, zeros, zeros, zeros, zeros, zeros, zeros
    for start in range(0, count, tile):
        at = start + tl.arange(0, tile)
        x, y = tl.load(before + at, at < count, 0.0), tl.load(after + at, at < count, 0.0)
        of_x, of_y, of_change = of_x + x * x, of_y + y * y, of_change + (y - x) * (y - x)
        if centred:  # measuring from the first value makes a constant's spread exactly 0
            x, y = tl.where(at < count, x - tl.load(before), 0.0), tl.where(at < count, y - tl.load(after), 0.0)
            sum_x, sum_y, shifted_x, shifted_y = sum_x + x, sum_y + y, shifted_x + x * x, shifted_y + y * y
    _add(sums, _total(of_x), counts)
    _add(sums + 1, _total(of_y), counts)
    _add(sums + 2, _total(of_change), counts)
    _add(sums + 3, _spread(shifted_x, sum_x, count) if centred else _total(of_x), counts)
    _add(sums + 4, _spread(shifted_y, sum_y, count) if centred else _total(of_y), counts)
    _add(sums + 5, count, counts)
    if clipped is not None:
        hits = tl.zeros((tile,), tl.int32)
        for start in range(0, flags, tile):
            at = start + tl.arange(0, tile)
            hits += (tl.load(clipped + run * clipped_row + at, at < flags, 0) != 0).to(tl.int32)
        _add(sums + 6, _total(hits) / flags * count, counts)
    if floored is not None:
        _add(sums + 7, count, counts & (tl.load(floored + run * floored_row) != 0))
