"""A torso and its heads, forward and backward, each in one launch.

A program belongs to one run. Its layers hand their results on through memory, which is in the cache by then, with a
barrier between them. So no width is limited by the registers.
"""

import triton
import triton.language as tl

from ablation.kernels.gpu.launches import Call, Launch, block, blocks
from ablation.kernels.gpu.tiles import own_run, read, write

# A layer is a row of numbers, since Triton's compiler takes no record within a tuple.
WEIGHTS = tl.constexpr(0)  # where they start among the parameters
BIAS = tl.constexpr(1)
INPUTS = tl.constexpr(2)  # that are not padding
STORED = tl.constexpr(3)  # rows of the weights
OUTPUTS = tl.constexpr(4)
SOURCE = tl.constexpr(5)  # the column of `hidden` at which its inputs start, or -1 if they are the network's
TARGET = tl.constexpr(6)  # the column of `hidden`, or of the heads, at which its outputs start
TILE_IN = tl.constexpr(7)
TILE_OUT = tl.constexpr(8)


def _table(call: Call) -> tuple[tuple[tl.constexpr, ...], ...]:
    table: list[tuple[int, ...]] = []
    for index, (at, stored, outputs) in enumerate(zip(*(call.layers[first::3] for first in range(3)), strict=True)):
        below = min(index, call.depth) - 1
        inputs, source = (call.features, -1) if below < 0 else (stored, table[below][TARGET])
        target = 0 if index in (0, call.depth) else table[-1][TARGET] + table[-1][OUTPUTS]
        tiles = block(stored, 16, 64), block(outputs, 16, 64)
        table.append((at, at + stored * outputs, inputs, stored, outputs, source, target, *tiles))
    return tuple(tuple(map(tl.constexpr, row)) for row in table)


def forward(call: Call) -> Launch:
    work = call.known if call.known is not None else call.hidden
    if call.known is None and not call.kept:
        work = call.heads.new_empty(call.runs, call.samples, call.units)
    rows, first = block(call.samples, 16, 32), 0 if call.known is None else call.depth
    more = {"work": work if call.depth else None, "work_row": work.stride(0), "table": _table(call), "first": first}
    return Launch(_forward, (call.runs, blocks(call.samples, rows)), call, warps=rows // 4, tile=rows, **more)


def backward(call: Call) -> Launch:
    deltas = call.hidden.new_empty(call.hidden.shape) if call.depth else None
    rows = block(call.samples, 16, 32)  # with fewer warps, the tiles would not fit in the registers
    return Launch(_backward, (call.runs,), call, warps=8, deltas=deltas, table=_table(call), tile=rows)


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    """By its series near 0, where the exponential would lose the relative precision."""
    square = x * x
    series = square * (6404582 / 10854718875) - 929569 / 638512875
    series = ((series * square + 21844 / 6081075) * square - 1382 / 155925) * square + 62 / 2835
    series = ((series * square - 17 / 315) * square + 2 / 15) * square - 1 / 3
    decay = tl.exp(-2 * tl.abs(x))
    size = (1 - decay) / (1 + decay)
    return tl.where(square < 0.3, x + x * square * series, tl.where(x < 0, -size, size))


@triton.jit
def _apply(
    own: tl.tensor,
    x: tl.tensor,
    x_step: tl.constexpr,
    y: tl.tensor,
    y_step: tl.constexpr,
    rows: tl.tensor,
    samples: tl.tensor,
    layer: tl.constexpr,
    activated: tl.constexpr,
    relu: tl.constexpr,
) -> None:
    for start in range(0, layer[OUTPUTS], layer[TILE_OUT]):
        outs = start + tl.arange(0, layer[TILE_OUT])
        total = tl.zeros((rows.shape[0], layer[TILE_OUT]), tl.float32)
        for first in range(0, layer[INPUTS], layer[TILE_IN]):
            ins = first + tl.arange(0, layer[TILE_IN])
            weights = read(own + layer[WEIGHTS], layer[OUTPUTS], ins, outs, layer[INPUTS], layer[OUTPUTS])
            total = tl.dot(read(x, x_step, rows, ins, samples, layer[INPUTS]), weights, total, input_precision="ieee")
        total += tl.load(own + layer[BIAS] + outs, outs < layer[OUTPUTS], 0.0)[None, :]
        if activated:
            total = tl.where(total < 0, 0.0, total) if relu else _tanh(total)
        write(y + layer[TARGET], y_step, rows, outs, samples, layer[OUTPUTS], total)


@triton.jit
def _forward(
    parameters: tl.tensor,
    parameters_row: tl.tensor,
    inputs: tl.tensor,
    inputs_row: tl.tensor,
    work: tl.tensor,
    work_row: tl.tensor,
    heads: tl.tensor,
    heads_row: tl.tensor,
    samples: tl.tensor,
    features: tl.constexpr,
    units: tl.constexpr,
    outputs: tl.constexpr,
    relu: tl.constexpr,
    depth: tl.constexpr,
    table: tl.constexpr,
    first: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    run, rows = own_run(), tl.program_id(1).to(tl.int64) * tile + tl.arange(0, tile)
    own = parameters + run * parameters_row
    for index in tl.static_range(first, len(table)):
        x = inputs + run * inputs_row if table[index][SOURCE] < 0 else work + run * work_row + table[index][SOURCE]
        y = work + run * work_row if index < depth else heads + run * heads_row
        _apply(
            own,
            x,
            features if table[index][SOURCE] < 0 else units,
            y,
            units if index < depth else outputs,
            rows,
            samples,
            table[index],
            index < depth,
            relu,
        )
        tl.debug_barrier()


@triton.jit
def _to_weights(
    gradient: tl.tensor,
    x: tl.tensor,
    x_step: tl.constexpr,
    slopes: tl.tensor,
    step: tl.constexpr,
    samples: tl.tensor,
    layer: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """The padding is written too: that of the weights, and of the bias, which is stored in whole lines of 16."""
    for start in range(0, layer[OUTPUTS], layer[TILE_OUT]):
        outs = start + tl.arange(0, layer[TILE_OUT])
        for first in range(0, layer[STORED], layer[TILE_IN]):
            ins = first + tl.arange(0, layer[TILE_IN])
            total = tl.zeros((layer[TILE_IN], layer[TILE_OUT]), tl.float32)
            bias = tl.zeros((tile, layer[TILE_OUT]), tl.float32)
            for top in range(0, samples, tile):
                rows = top + tl.arange(0, tile).to(tl.int64)
                slope = read(slopes, step, rows, outs, samples, layer[OUTPUTS])
                below = tl.trans(read(x, x_step, rows, ins, samples, layer[INPUTS]))
                total = tl.dot(below, slope, total, input_precision="ieee")
                bias += slope
            write(gradient + layer[WEIGHTS], layer[OUTPUTS], ins, outs, layer[STORED], layer[OUTPUTS], total)
            tl.store(gradient + layer[BIAS] + outs, tl.sum(bias, 0), outs < (layer[OUTPUTS] + 15) // 16 * 16)


@triton.jit
def _to_inputs(
    own: tl.tensor,
    x: tl.tensor,
    deltas: tl.tensor,
    units: tl.constexpr,
    slopes: tl.tensor,
    step: tl.constexpr,
    samples: tl.tensor,
    layer: tl.constexpr,
    adds: tl.constexpr,
    relu: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """The slopes before the activation that gave `x`. With `adds`, another head's are in `deltas` already."""
    for first in range(0, layer[INPUTS], layer[TILE_IN]):
        ins = first + tl.arange(0, layer[TILE_IN])
        for top in range(0, samples, tile):
            rows = top + tl.arange(0, tile).to(tl.int64)
            total = tl.zeros((tile, layer[TILE_IN]), tl.float32)
            for start in range(0, layer[OUTPUTS], layer[TILE_OUT]):
                outs = start + tl.arange(0, layer[TILE_OUT])
                weights = tl.trans(read(own + layer[WEIGHTS], layer[OUTPUTS], ins, outs, layer[INPUTS], layer[OUTPUTS]))
                slope = read(slopes, step, rows, outs, samples, layer[OUTPUTS])
                total = tl.dot(slope, weights, total, input_precision="ieee")
            y = read(x, units, rows, ins, samples, layer[INPUTS])
            total = tl.where(y <= 0, 0.0, total) if relu else total * (1 - y * y)
            if adds:
                total += read(deltas, units, rows, ins, samples, layer[INPUTS])
            write(deltas, units, rows, ins, samples, layer[INPUTS], total)


@triton.jit
def _through(
    own: tl.tensor,
    gradient: tl.tensor,
    inputs: tl.tensor,
    features: tl.constexpr,
    hidden: tl.tensor,
    deltas: tl.tensor,
    units: tl.constexpr,
    slopes: tl.tensor,
    step: tl.constexpr,
    samples: tl.tensor,
    layer: tl.constexpr,
    adds: tl.constexpr,
    relu: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    slopes += layer[TARGET]
    if layer[SOURCE] < 0:
        _to_weights(gradient, inputs, features, slopes, step, samples, layer, tile)
    else:
        x = hidden + layer[SOURCE]
        _to_weights(gradient, x, units, slopes, step, samples, layer, tile)
        _to_inputs(own, x, deltas + layer[SOURCE], units, slopes, step, samples, layer, adds, relu, tile)
        tl.debug_barrier()


@triton.jit
def _backward(
    parameters: tl.tensor,
    parameters_row: tl.tensor,
    inputs: tl.tensor,
    inputs_row: tl.tensor,
    hidden: tl.tensor,
    hidden_row: tl.tensor,
    slopes: tl.tensor,
    slopes_row: tl.tensor,
    gradient: tl.tensor,
    gradient_row: tl.tensor,
    deltas: tl.tensor,
    samples: tl.tensor,
    features: tl.constexpr,
    units: tl.constexpr,
    outputs: tl.constexpr,
    relu: tl.constexpr,
    depth: tl.constexpr,
    table: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    run = own_run()
    parameters += run * parameters_row
    gradient += run * gradient_row
    inputs += run * inputs_row
    slopes += run * slopes_row
    if depth > 0:
        hidden += run * hidden_row
        deltas += run * samples * units
    for index in tl.static_range(len(table) - 1, -1, -1):
        _through(
            parameters,
            gradient,
            inputs,
            features,
            hidden,
            deltas,
            units,
            deltas if index < depth else slopes,
            units if index < depth else outputs,
            samples,
            table[index],
            depth <= index and index < len(table) - 1,
            relu,
            tile,
        )
