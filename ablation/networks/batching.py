"""Running a user's module under `vmap` so that, on a CPU, a run's bits do not depend on its cohort."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ablation.networks.layers import without_tail
from ablation.networks.layout import padded

# These round a value the same wherever it lies in memory, or compute nothing.
_ALIKE = {
    *("add", "sub", "rsub", "mul", "div", "truediv", "rdiv", "neg", "abs", "square", "sqrt", "clamp", "where"),
    *("relu", "leaky_relu", "tanh", "exp", "log", "mean", "sum", "layer_norm", "rms_norm", "normalize"),
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "permute", "transpose", "movedim"),
    *("cat", "stack", "split", "chunk", "getitem", "contiguous", "clone", "float", "get", "size", "dim", "len"),
}
_TAILED = {"gelu", "silu", "elu", "mish", "softplus", "sigmoid"}  # these round differently at the end of a buffer


class AlikeInAnyCohort(TorchFunctionMode):
    """Pads linear layers as ours are (see `layout`). `doubtful` collects the functions that it cannot vouch for."""

    def __init__(self) -> None:
        super().__init__()
        self.doubtful: set[str] = set()

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = getattr(function, "__name__", ""), kwargs or {}
        if function is functional.linear:
            return _linear(*args, **options)
        if name in _TAILED and args:
            result = without_tail(lambda x: function(x, *args[1:], **options), args[0])
            return args[0].copy_(result) if options.get("inplace") else result
        if name.strip("_") not in _ALIKE:
            self.doubtful.add(name)
        return function(*args, **options)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = input.reshape(-1, input.shape[-1])
    x, transposed = (functional.pad(each, _extra(each)).contiguous() for each in (rows, weight.T))
    y = (x @ transposed)[: len(rows), : len(weight)]
    return (y.clone() if bias is None else y + bias).reshape(*input.shape[:-1], len(weight))


def _extra(matrix: Tensor) -> list[int]:
    return [count for side in reversed(matrix.shape) for count in (0, padded(side) - side)]
