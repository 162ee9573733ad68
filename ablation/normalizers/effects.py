"""What a normalizer did to the values that the learner saw."""

import torch
from torch import Tensor

SUMS = 7  # columns of `tally`, and one more for a normalizer with a floor


def tally(
    before: Tensor, after: Tensor, clipped: Tensor | None, floored: Tensor | None, *, centred: bool = True
) -> Tensor:
    """Sums to add up over calls, `[runs, SUMS]`, for `[runs, ...]` values and each run's share of clipped ones.

    Without `centred` the mean is taken to be 0, which saves most of the work on a gradient.
    """
    alike, before, after = before.shape == after.shape, before.flatten(1), after.flatten(1)
    squares = [_squares(x) for x in (before, after)]
    spreads = [_spread(before), _spread(after)] if centred else squares[:]
    if alike:
        squares.append(_squares(after - before))
    else:  # sizes are compared per value, and the two count as having nothing in common
        squares[0], spreads[0] = (x * (after.shape[1] / before.shape[1]) for x in (squares[0], spreads[0]))
        squares.append(squares[0] + squares[1])
    count = torch.full_like(squares[0], after.shape[1])
    shares = [0 if clipped is None else clipped, *([] if floored is None else [floored])]
    return torch.stack([*squares, *spreads, count, *(count * share for share in shares)], 1)


def add_tally(
    before: Tensor,
    after: Tensor,
    clipped: Tensor | None,
    floored: Tensor | None,
    active: Tensor | None,
    sums: Tensor,
    *,
    centred: bool,
) -> None:
    """To the `sums` of the `active` runs, or of all. `clipped` has a flag for each value."""
    share = None if clipped is None else clipped.count_nonzero(1).double() / clipped.shape[1]
    new = tally(before, after, share, floored, centred=centred)
    sums += new if active is None else torch.where(active[:, None], new, 0)


def summarize(sums: Tensor, *, clips: bool) -> dict[str, Tensor]:
    """The columns of updates.csv, each `[runs]`. 0/0 is NaN."""
    before, after, difference, spread_before, spread_after, count, clipped, *floored = sums.T
    columns = {
        "scale": before.sqrt() / after.sqrt(),
        "change": difference.sqrt() / before.sqrt(),
        "sigma": (spread_before / spread_after).sqrt(),
        "rms": (after / count).sqrt(),
    }
    columns |= {"clipped": clipped / count} if clips else {}
    return columns | ({"floored": floored[0] / count} if floored else {})


def _squares(x: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(x, dim=1)
    return norms.double().square()


def _spread(x: Tensor) -> Tensor:
    """The sum of squares about the mean. Measuring from the first value makes it exactly 0 for a constant."""
    x = x - x[:, :1]
    return (_squares(x) - x.sum(1).double().square() / x.shape[1]).clamp_min(0)
