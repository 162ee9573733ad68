"""The evaluations.npz of Stable-Baselines3's `EvalCallback`: `results[evaluations, episodes]` at `timesteps`."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from analysis.errors import InputError, unknown
from analysis.readers.foreign import limits
from analysis.readers.foreign.logs import EVALUATION, Log, NoReturnsError, Origin, Reading, alternatives, rows_of
from analysis.readers.foreign.tables.delimited import read_bytes
from analysis.readers.foreign.tools import SB3

NAME = "evaluations.npz"
_CLOCK, _RETURNS = "timesteps", "results"


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def read_evaluations(path: Path, names: Mapping[str, str], reading: Reading) -> Log:
    clock, wanted = reading.columns.get("step") or _CLOCK, reading.columns.get("return", _RETURNS)
    if not (data := read_bytes(path)):
        raise NoReturnsError(f"{path} is empty")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > limits.LARGEST_FILE:
                raise InputError(f"{path} unpacks to more than the limit of {limits.LARGEST_FILE // 2**20} MB a file")
        with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
            score = next((name for name in alternatives(wanted) if name in arrays), wanted)
            for role, name in [("step", clock), ("return", score)]:
                if name not in arrays:
                    raise InputError(f"{path}: {unknown('array', name, arrays.files)} (--column {role}=NAME names it)")
            steps, scores, others = arrays[clock].astype(float), arrays[score].astype(float), arrays.files
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, TypeError, ValueError) as error:
        # NumPy keeps evaluations of unequal sizes as a pickle, which could run code.
        raise InputError(f"{path} is damaged, or holds other than plain arrays of numbers ({error})") from None
    if not scores.size:
        raise NoReturnsError(f"{path} has no evaluation")
    if steps.ndim != 1 or scores.shape[:1] != steps.shape:
        raise InputError(f"{path}: {score!r} has the shape {scores.shape}, and not a row for each of {clock!r}")
    if not ((steps >= 0) & (steps < 2**53) & (steps == np.floor(steps))).all():
        raise InputError(f"{path}: {clock!r} must be whole numbers of 0 or more")
    origin = Origin(score, repr(clock), EVALUATION if score == _RETURNS else score, SB3.name, "of evaluation episodes")
    reading.tally(origin, path, [name for name in others if name not in (clock, score)])
    returns = np.where(np.isfinite(scores), scores, np.inf).ravel()
    return Log(path, names, rows_of(steps.astype(np.int64).repeat(scores[0].size), returns), origin)
