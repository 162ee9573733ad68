"""Whether a finished run's files are still the ones that it wrote."""

import csv
import math
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import safetensors

from ablate_format.manifests import FINISHED, Manifest

AGENT = "agent.safetensors"
LOGS = ("episodes.csv", "evaluations.csv", "updates.csv")

_UNREADABLE = (ValueError, IndexError, OverflowError, csv.Error, safetensors.SafetensorError)


class Damage(NamedTuple):
    path: Path
    problem: str  # what follows the file's name in a sentence

    def __str__(self) -> str:
        return f"{self.path} {self.problem}"


def seal(data: bytes) -> dict[str, int]:
    """A file's entry in run.json's `files`."""
    return {"bytes": len(data), "crc32": zlib.crc32(data)}


def damage_of(folder: Path, manifest: Manifest, names: Sequence[str] = (*LOGS, AGENT)) -> list[Damage]:
    """What is wrong with those of a finished run's files that have these names. Nothing, for an unfinished run."""
    if manifest["status"] not in FINISHED:
        return []
    found = []
    for name in names:
        path, sealed = folder / name, manifest.get("files")
        problem = None
        try:
            if sealed is None and _is_expected(name, manifest):
                problem = _CONTRADICTIONS[name](path, manifest)
            elif sealed and name in sealed:
                problem = _broken_seal(path, sealed[name])
        except FileNotFoundError:
            problem = "is missing"
        except OSError as error:
            problem = f"cannot be read ({error.strerror or error})"
        except _UNREADABLE:
            problem = "is cut off, or is not as ablate writes it"
        if problem:
            found.append(Damage(path, problem))
    return found


def _broken_seal(path: Path, sealed: dict[str, int]) -> str | None:
    data, written = path.read_bytes(), {key: sealed[key] for key in ("bytes", "crc32")}
    # A checkout on Windows changes a CSV's line ends, not its numbers.
    if seal(data) == written or (path.name in LOGS and seal(data.replace(b"\r\n", b"\n")) == written):
        return None
    if len(data) != sealed["bytes"]:
        return f"has {len(data):,} bytes, and the run wrote {sealed['bytes']:,}"
    return "is not the file that the run wrote: its checksum differs"


# Runs of version 0.3 and before have no seals. Their files can only be held against their settings and steps.


def _is_expected(name: str, manifest: Manifest) -> bool:
    settings, done = manifest["settings"], manifest["status"] == "done"
    if "num_envs" not in settings.get("train", {}):  # made by another program, which promises none of this
        return False
    evaluated = done and settings.get("evaluation", {}).get("episodes", 0) > 0
    return bool({AGENT: done, "evaluations.csv": evaluated}.get(name, True))


def _episodes(path: Path, manifest: Manifest) -> str | None:
    (header, *rows), steps = _lines(path), manifest["steps"]
    last = max(_counts(header, rows[-1:], "step"), default=0)
    if _ends_early(last, path, manifest):  # only then is it worth reading every row, in case they have been sorted
        last = max(_counts(header, rows, "step"), default=0)
        if _ends_early(last, path, manifest, max(_counts(header, rows, "length"), default=0)):
            return f"has lost rows: it ends at step {last:,} of {steps:,}"
    return f"has an episode at step {last:,}, and the run ended at {steps:,}" if last > steps else None


def _ends_early(last: int, path: Path, manifest: Manifest, longest: int = 0) -> bool:
    settings, num_envs = manifest["settings"], manifest["settings"]["train"]["num_envs"]
    unended = (manifest["steps"] - last) // num_envs  # every environment has played this long without an end
    if not manifest.get("resumed", {}).get("exact", True):  # it may have dropped episodes
        return False
    if unended > _time_limit(manifest):
        return True
    # One episode may run long by chance. Four at once, while the final policy's evaluation had none like it, do not.
    if num_envs < 4 or not _is_expected("evaluations.csv", manifest):
        return False
    with suppress(*_UNREADABLE, OSError):  # which is that file's damage
        header, *rows = _lines(path.with_name("evaluations.csv"))
        evaluated = max(_counts(header, rows, "length"))
        return bool(evaluated < settings["evaluation"].get("max_length", 0) and unended > 3 * max(evaluated, longest))
    return False


def _time_limit(manifest: Manifest) -> float:
    """In agent steps, where it is known without running any code."""
    if atari := manifest["settings"].get("atari"):
        return float(atari.get("max_frames", math.inf) / atari.get("frame_skip", 1) + 1)
    return _TIME_LIMITS.get(manifest["env"], math.inf)


# Gymnasium's, for the environments that ablate names. A registered id's limit never changes.
_TIME_LIMITS = {
    "CartPole-v1": 500,
    "Acrobot-v1": 500,
    "MountainCar-v0": 200,
    "Pendulum-v1": 200,
    "MountainCarContinuous-v0": 999,
    "LunarLander-v3": 1000,
    "LunarLanderContinuous-v3": 1000,
    **{
        f"{robot}-v{version}": 1000
        for robot in ("Ant", "HalfCheetah", "Hopper", "Humanoid", "InvertedPendulum", "Swimmer", "Walker2d")
        for version in (4, 5)
    },
}


def _evaluations(path: Path, manifest: Manifest) -> str | None:
    episodes, steps = manifest["settings"]["evaluation"]["episodes"], manifest["steps"]
    header, *rows = _lines(path)
    closing = _counts(header, rows, "step").count(steps)
    return None if closing == episodes else f"has {closing} episodes at step {steps:,}, and the run played {episodes}"


def _updates(path: Path, manifest: Manifest) -> str | None:
    (header, *rows), settings = _lines(path), manifest["settings"]
    last, train = max(_counts(header, rows[-1:], "step"), default=0), settings["train"]
    if last > manifest["steps"]:
        return f"has an update at step {last:,}, and the run ended at {manifest['steps']:,}"
    if manifest["status"] == "done" and train.get("rollout"):
        batch = train["num_envs"] * train["rollout"]
        expected = manifest["steps"] // batch * batch
        if last != expected and (last := max(_counts(header, rows, "step"), default=0)) != expected:
            return f"has lost rows: it ends at step {last:,}, and the last update was at {expected:,}"
    measured = {name.partition(".")[0] for name in next(csv.reader([header.decode("utf-8-sig")])) if "." in name}
    if rows and measured != set(settings.get("normalizers", {})):
        return "is another arm's: its columns are of other normalizers than the run's"
    return None


def _agent(path: Path, manifest: Manifest) -> str | None:
    path.stat()  # for the usual errors
    with safetensors.safe_open(path, "np") as tensors:  # which compares the file's size with its header
        sites = {name.partition(".")[0] for name in tensors.keys()} - {"network"}  # noqa: SIM118
    if sites - set(manifest["settings"].get("normalizers", {})):
        return "is another arm's: it holds other normalizers than the run's"
    return None


_CONTRADICTIONS: dict[str, Callable[[Path, Manifest], str | None]] = {
    "episodes.csv": _episodes,
    "evaluations.csv": _evaluations,
    "updates.csv": _updates,
    AGENT: _agent,
}


def _lines(path: Path) -> list[bytes]:
    data = path.read_bytes()
    if not data.endswith((b"\n", b"\r")):
        raise ValueError
    return data.rstrip().splitlines()


def _counts(header: bytes, rows: list[bytes], name: str) -> list[int]:
    table = csv.reader(line.decode("utf-8-sig") for line in (header, *rows))
    column = next(table).index(name)
    return [int(float(row[column])) for row in table if any(row)]
