"""Reading and writing part of a matrix. `step` is the distance between its rows."""

import triton
import triton.language as tl


@triton.jit
def own_run() -> tl.tensor:
    """64 bits wide, since a cohort's buffers can have more than 2**31 values."""
    return tl.program_id(0).to(tl.int64)


@triton.jit
def read(
    matrix: tl.tensor, step: tl.tensor, rows: tl.tensor, columns: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """Zeros stand for whatever lies beyond `height` or `width`."""
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    return tl.load(matrix + rows[:, None] * step + columns[None, :], inside, 0.0)


@triton.jit
def write(
    matrix: tl.tensor,
    step: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    values: tl.tensor,
) -> None:
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    tl.store(matrix + rows[:, None] * step + columns[None, :], values, inside)
