"""Sampling from categorical and Gaussian policies, and their losses with the slopes."""

import triton
import triton.language as tl

from ablation.kernels.gpu.launches import Call, Launch, block, blocks
from ablation.kernels.gpu.tiles import own_run, read, write

_HALF_LOG_TAU = tl.constexpr(0.9189385332046727)


def _tiles(call: Call) -> dict[str, int]:
    """All of a sample's actions are in one tile."""
    width = block(call.actions, 2, 1 << 20)
    tile = block(call.samples, 2, max(1024 // width, 2))
    return {"tile": tile, "width": width, "warps": 1 if tile * width <= 128 else 4}


def sample_categorical(call: Call) -> Launch:
    tiles = _tiles(call)
    return Launch(_sample_categorical, (call.runs, blocks(call.samples, tiles["tile"])), call, **tiles)


def sample_gaussian(call: Call) -> Launch:
    tiles = _tiles(call)
    return Launch(_sample_gaussian, (call.runs, blocks(call.samples, tiles["tile"])), call, **tiles)


def loss_categorical(call: Call) -> Launch:
    return Launch(_loss_categorical, (call.runs,), call, **_tiles(call))


def loss_gaussian(call: Call) -> Launch:
    return Launch(_loss_gaussian, (call.runs,), call, **_tiles(call))


@triton.jit
def _log_softmax(logits: tl.tensor, real: tl.tensor) -> tl.tensor:
    """0 in the columns that are not `real`."""
    shifted = logits - tl.max(tl.where(real, logits, -float("inf")), 1)[:, None]
    return tl.where(real, shifted - tl.log(tl.sum(tl.where(real, tl.exp(shifted), 0.0), 1))[:, None], 0.0)


@triton.jit
def _log_density(z: tl.tensor, log_std: tl.tensor, real: tl.tensor) -> tl.tensor:
    return -tl.sum(tl.where(real, 0.5 * z * z + log_std + _HALF_LOG_TAU, 0.0), 1)


@triton.jit(do_not_specialize_on_alignment=["noise"])  # where a block of it starts must not change a sum's order
def _sample_categorical(
    heads: tl.tensor,
    heads_row: tl.tensor,
    noise: tl.tensor,
    noise_row: tl.tensor,
    chosen: tl.tensor,
    log_probabilities: tl.tensor,
    samples: tl.tensor,
    outputs: tl.constexpr,
    actions: tl.constexpr,
    tile: tl.constexpr,
    width: tl.constexpr,
) -> None:
    run, rows, columns = own_run(), tl.program_id(1) * tile + tl.arange(0, tile), tl.arange(0, width)
    real = columns[None, :] < actions
    log_p = _log_softmax(read(heads + run * heads_row, outputs, rows, columns, samples, actions), real)
    scores = read(noise + run * noise_row, actions, rows, columns, samples, actions) + log_p
    best = tl.argmax(tl.where(real & (scores == scores), scores, -float("inf")), 1)  # in range even for NaN
    tl.store(chosen + run * samples + rows, best.to(tl.int64), rows < samples)
    picked = tl.sum(tl.where(columns[None, :] == best[:, None], log_p, 0.0), 1)
    tl.store(log_probabilities + run * samples + rows, picked, rows < samples)


@triton.jit(do_not_specialize_on_alignment=["noise"])
def _sample_gaussian(
    heads: tl.tensor,
    heads_row: tl.tensor,
    noise: tl.tensor,
    noise_row: tl.tensor,
    log_std: tl.tensor,
    log_std_row: tl.tensor,
    chosen: tl.tensor,
    log_probabilities: tl.tensor,
    samples: tl.tensor,
    outputs: tl.constexpr,
    actions: tl.constexpr,
    tile: tl.constexpr,
    width: tl.constexpr,
) -> None:
    run, rows, columns = own_run(), tl.program_id(1) * tile + tl.arange(0, tile), tl.arange(0, width)
    logs = tl.load(log_std + run * log_std_row + columns, columns < actions, 0.0)[None, :]
    means, std = read(heads + run * heads_row, outputs, rows, columns, samples, actions), tl.exp(logs)
    drawn = means + std * read(noise + run * noise_row, actions, rows, columns, samples, actions)
    write(chosen + run * samples * actions, actions, rows, columns, samples, actions, drawn)
    densities = _log_density((drawn - means) / std, logs, columns[None, :] < actions)
    tl.store(log_probabilities + run * samples + rows, densities, rows < samples)


@triton.jit
def _objective(
    log_p: tl.tensor,
    entropy: tl.tensor,
    old: tl.tensor,
    advantages: tl.tensor,
    live: tl.tensor,
    clip: tl.tensor,
    clips: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Each sample's four terms, and the slope of its loss in its log-probability. `old` and `advantages` point."""
    log_ratio, advantage = (log_p - tl.load(old, live, 0.0)).to(tl.float64), tl.load(advantages, live, 0.0)
    exact = tl.exp(log_ratio)
    if clips:
        ratio = exact.to(tl.float32)
        gain = ratio * advantage
        held = tl.where(ratio < 1 - clip, 1 - clip, tl.where(ratio > 1 + clip, 1 + clip, ratio)) * advantage
        loss, slope = -tl.where(held < gain, held, gain), tl.where(held < gain, 0.0, -gain)
        clipped = (tl.abs(exact - 1) > clip).to(tl.float32)
    else:
        loss, slope, clipped = -advantage * log_p, -advantage, tl.zeros_like(log_p)
    kl, place = (exact - 1 - log_ratio).to(tl.float32), tl.arange(0, 4)[None, :]
    first, last = (
        tl.where(place == 0, loss[:, None], entropy[:, None]),
        tl.where(place == 2, kl[:, None], clipped[:, None]),
    )
    return tl.where(live[:, None], tl.where(place < 2, first, last), 0.0), tl.where(live, slope, 0.0)


@triton.jit
def _write_slopes(
    slopes: tl.tensor, values: tl.tensor, rows: tl.tensor, samples: tl.tensor, outputs: tl.constexpr
) -> None:
    """And zeros for the other heads."""
    columns = tl.arange(0, values.shape[1])
    write(slopes, outputs, rows, columns, samples, outputs, values)
    for start in range(values.shape[1], outputs, values.shape[1]):
        write(slopes, outputs, rows, start + columns, samples, outputs, tl.zeros_like(values))


@triton.jit
def _loss_categorical(
    heads: tl.tensor,
    heads_row: tl.tensor,
    chosen: tl.tensor,
    chosen_row: tl.tensor,
    old: tl.tensor,
    old_row: tl.tensor,
    advantages: tl.tensor,
    advantages_row: tl.tensor,
    clip: tl.tensor,
    clip_row: tl.tensor,
    entropy_coef: tl.tensor,
    entropy_coef_row: tl.tensor,
    terms: tl.tensor,
    slopes: tl.tensor,
    samples: tl.tensor,
    outputs: tl.constexpr,
    actions: tl.constexpr,
    clips: tl.constexpr,
    tile: tl.constexpr,
    width: tl.constexpr,
) -> None:
    run, columns = own_run(), tl.arange(0, width)
    reach, bonus = tl.load(clip + run * clip_row), tl.load(entropy_coef + run * entropy_coef_row)
    real, sums = columns[None, :] < actions, tl.zeros((tile, 4), tl.float64)
    for top in range(0, samples, tile):
        rows = top + tl.arange(0, tile)
        log_p = _log_softmax(read(heads + run * heads_row, outputs, rows, columns, samples, actions), real)
        p = tl.where(real, tl.exp(log_p), 0.0)
        entropy, action = -tl.sum(p * log_p, 1), tl.load(chosen + run * chosen_row + rows, rows < samples, 0)
        taken = columns[None, :] == action[:, None]
        picked = tl.where((action >= 0) & (action < actions), tl.sum(tl.where(taken, log_p, 0.0), 1), float("nan"))
        earlier, gains = old + run * old_row + rows, advantages + run * advantages_row + rows
        own, slope = _objective(picked, entropy, earlier, gains, rows < samples, reach, clips)
        sums += own
        values = slope[:, None] * (taken.to(tl.float32) - p) + bonus * p * (log_p + entropy[:, None])
        _write_slopes(slopes + run * samples * outputs, tl.where(real, values / samples, 0.0), rows, samples, outputs)
    tl.store(terms + run * 4 + tl.arange(0, 4), (tl.sum(sums, 0) / samples).to(tl.float32))


@triton.jit
def _loss_gaussian(
    heads: tl.tensor,
    heads_row: tl.tensor,
    log_std: tl.tensor,
    log_std_row: tl.tensor,
    chosen: tl.tensor,
    chosen_row: tl.tensor,
    old: tl.tensor,
    old_row: tl.tensor,
    advantages: tl.tensor,
    advantages_row: tl.tensor,
    clip: tl.tensor,
    clip_row: tl.tensor,
    entropy_coef: tl.tensor,
    entropy_coef_row: tl.tensor,
    terms: tl.tensor,
    slopes: tl.tensor,
    std_slopes: tl.tensor,
    samples: tl.tensor,
    outputs: tl.constexpr,
    actions: tl.constexpr,
    clips: tl.constexpr,
    tile: tl.constexpr,
    width: tl.constexpr,
) -> None:
    run, columns = own_run(), tl.arange(0, width)
    reach, bonus = tl.load(clip + run * clip_row), tl.load(entropy_coef + run * entropy_coef_row)
    logs = tl.load(log_std + run * log_std_row + columns, columns < actions, 0.0)
    real, std = columns[None, :] < actions, tl.exp(logs)[None, :]
    entropy = tl.zeros((tile,), tl.float32) + (tl.sum(logs, 0) + actions * (0.5 + _HALF_LOG_TAU))
    sums, to_std = tl.zeros((tile, 4), tl.float64), tl.zeros((tile, width), tl.float32)
    for top in range(0, samples, tile):
        rows = top + tl.arange(0, tile)
        means = read(heads + run * heads_row, outputs, rows, columns, samples, actions)
        z = (read(chosen + run * chosen_row, actions, rows, columns, samples, actions) - means) / std
        log_p = _log_density(z, logs[None, :], real)
        earlier, gains = old + run * old_row + rows, advantages + run * advantages_row + rows
        own, slope = _objective(log_p, entropy, earlier, gains, rows < samples, reach, clips)
        sums += own
        share = slope[:, None] / samples
        to_std += share * (z * z - 1)
        _write_slopes(slopes + run * samples * outputs, tl.where(real, share * z / std, 0.0), rows, samples, outputs)
    tl.store(std_slopes + run * actions + columns, tl.sum(to_std, 0) - bonus, columns < actions)
    tl.store(terms + run * 4 + tl.arange(0, 4), (tl.sum(sums, 0) / samples).to(tl.float32))
