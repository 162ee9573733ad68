"""Writing one run's folder."""

import math
import os
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from ablation.store import manifests

_EPISODES = "step,return,length\n"


class RunWriter:
    """Rows wait in memory until `flush`. run.json says that the run is finished only once the rest is on disk."""

    def __init__(self, folder: Path, manifest: manifests.Manifest, cohort: int):
        self._folder, self._manifest = folder, manifest
        self.status = "running"
        self.start(cohort)

    def start(self, cohort: int) -> None:
        """Begin from step 0, in a cohort of this size. Whatever an unfinished attempt left is replaced."""
        self._manifest = self._manifest | {"cohort": cohort}
        self.steps = 0
        self.latest_returns: deque[float] = deque(maxlen=10)
        self._started = time.monotonic()
        self._pending = {"episodes.csv": [_EPISODES], "evaluations.csv": [_EPISODES], "updates.csv": []}
        self._has_updates = False
        self._write_manifest(durable=False)
        for name in self._pending:
            (self._folder / name).write_bytes(b"")

    def add_episode(self, step: int, score: float, length: int) -> None:
        self._pending["episodes.csv"].append(f"{step},{score!r},{length}\n")
        self.latest_returns.append(score)

    def add_evaluation(self, step: int, score: float, length: int) -> None:
        self._pending["evaluations.csv"].append(f"{step},{score!r},{length}\n")

    def describe(self, **keys: object) -> None:
        """Add to run.json what is known only once training starts."""
        self._manifest = self._manifest | keys

    def add_update(self, step: int, row: Mapping[str, float]) -> None:
        lines = self._pending["updates.csv"]
        if not self._has_updates:
            lines.append(",".join(["step", *row]) + "\n")
            self._has_updates = True
        cells = ["" if math.isnan(value) else f"{value:.6g}" for value in row.values()]
        lines.append(f"{step},{','.join(cells)}\n")

    def flush(self) -> None:
        self._append(durable=False)
        self._write_manifest(durable=False)

    def finish(
        self,
        status: str,
        *,
        agent: Mapping[str, np.ndarray] | None = None,
        reason: str | None = None,
        traceback: str | None = None,
    ) -> None:
        if not self._has_updates:
            self._pending["updates.csv"].append("step\n")
        self._append(durable=True)
        if agent is not None:
            arrays = {name: np.array(value, order="C") for name, value in agent.items()}
            manifests.replace_file(self._folder / "agent.safetensors", safetensors.numpy.save(arrays))
        self.status = status
        self._write_manifest(durable=True, reason=reason, traceback=traceback)

    def _append(self, *, durable: bool) -> None:
        for name, lines in self._pending.items():
            with (self._folder / name).open("ab") as file:
                file.write("".join(lines).encode())
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            lines.clear()

    def _write_manifest(self, *, durable: bool, reason: str | None = None, traceback: str | None = None) -> None:
        seconds = round(time.monotonic() - self._started, 3)
        outcome = {"status": self.status, "steps": self.steps, "seconds": seconds, "reason": reason}
        manifest = self._manifest | outcome | ({"traceback": traceback} if traceback else {})
        manifests.write(self._folder / "run.json", manifest, durable=durable)
