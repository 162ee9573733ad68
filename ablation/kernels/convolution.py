"""The operators of c/convolution.c. Their images are `floats`, or `bytes` that stand for their value over 255."""

from typing import Any

from ablation.kernels.binding import Operator

_IMAGES = {
    "bytes": "uint8 runs samples height width channels?",
    "floats": "float32 runs samples height width channels?",
}
_WEIGHTS = "float32 runs filters size size channels"
_BIAS = "float32 runs filters"
_MAPS = "float32 runs samples rows columns filters"


def _fits(
    height: int, width: int, size: int, stride: int, rows: int, columns: int, absent: set[str], **rest: Any
) -> bool:
    return (
        len(absent) == 1
        and stride > 0
        and 0 < size <= min(height, width)
        and (rows, columns) == ((height - size) // stride + 1, (width - size) // stride + 1)
        and rest["channels"] > 0
        and rest["filters"] % 16 == 0
        and (not rest.get("wanted") or (rest["wanted"] == rest["samples"] and size**2 * rest["channels"] % 16 == 0))
    )


convolve = Operator(
    "convolve",
    reads={**_IMAGES, "weights": _WEIGHTS, "bias": _BIAS},
    makes={"maps": _MAPS},
    numbers={"rows": "int", "columns": "int", "stride": "int", "relu": "bool"},
    check=_fits,
)
convolve_back = Operator(
    "convolve_back",
    reads={**_IMAGES, "weights": _WEIGHTS, "maps": _MAPS, "slopes": _MAPS},
    makes={"to_weights": _WEIGHTS, "to_bias": _BIAS, "to_images": "float32 runs wanted height width channels"},
    numbers={"wanted": "int", "stride": "int", "relu": "bool"},
    check=_fits,
)
