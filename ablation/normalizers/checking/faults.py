"""Saying in plain words what is wrong with a plug-in."""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ablation.normalizers.protocol import Normalizer

# What torch says when it cannot batch something, and what that means.
_UNBATCHABLE = {
    "data-dependent control flow": "it branches on a tensor's value (`if`, `while`, `and`, `or`, or Python's `max` or "
    "`min`), which differs between runs; use `torch.where`, `torch.maximum` or `clamp`",
    ".item()": "it reads a tensor as a Python number (`.item()`, `float()`, `math.sqrt` and the like), and each run "
    "has its own; keep it a tensor",
    "dynamic shape": "it selects by value (`x[mask]`, `nonzero`, `unique`), so each run would get another shape; "
    "use `torch.where`, or multiply by the mask",
    "randomness": "it draws random numbers, which would tie a run to its neighbours",
    "storage": "it takes a tensor out of torch (`.numpy()`, `.tolist()`, a NumPy function); use torch's functions",
    "inplace": "it writes a run's values into a tensor of its own making; build the result with `torch.where`, "
    "`torch.cat` or `torch.stack`",
}


class Fault(Exception):
    """The plug-in fails a check. The message says how, and what to do."""


class Doubt(Fault):
    """It would train, but perhaps not as its author expects."""


@contextmanager
def explained(kind: type[Normalizer]) -> Iterator[None]:
    """Turn whatever the plug-in raises into a fault that names its line."""
    try:
        yield
    except Fault:
        raise
    except Exception as error:
        files = {inspect.unwrap(each).__code__.co_filename for _, each in inspect.getmembers(kind, inspect.isfunction)}
        own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
        place = f"{Path(own[-1].filename).name}, line {own[-1].lineno} (`{own[-1].line}`): " if own else ""
        meaning = next((plain for words, plain in _UNBATCHABLE.items() if words in str(error)), None)
        notes = "".join(f" {note}" for note in getattr(error, "__notes__", []))
        raise Fault(place + (meaning or f"{type(error).__name__}: {first_line(error)}{notes}")) from error


def first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
