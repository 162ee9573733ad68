"""The cores and memory that this process may really use, within any container's or batch job's limits."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import joblib
import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """joblib heeds the affinity mask and a container's quota, but not the quota of a group further down."""
    cores = [joblib.cpu_count()]
    for group in _groups("cpu"):
        words = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdigit():
            cores.append(math.ceil(int(words[0]) / int(words[1])))
    return int(min(cores))


def usable_memory() -> int:
    """Bytes that can still be taken."""
    room = [psutil.virtual_memory().available]
    for group in _groups("memory"):
        limits = [word for name in ("max", "high", "limit_in_bytes") for word in _words(group / f"memory.{name}")]
        used = _words(group / "memory.current") or _words(group / "memory.usage_in_bytes") or ["0"]
        words = _words(group / "memory.stat")
        counts = dict(zip(words[::2], words[1::2], strict=False))
        # Cached files count as used, but give way.
        cached = sum(int(counts.get(f"total_{name}", counts.get(name, 0))) for name in ("active_file", "inactive_file"))
        room += [int(limit) - int(used[0]) + cached for limit in limits if limit.isdigit()]
    return max(int(min(room)), 0)


def _groups(controller: str) -> Iterator[Path]:
    """This process's control group and those above it, in version 1 or 2. The limits of each apply."""
    membership = _MEMBERSHIP.read_text() if _MEMBERSHIP.exists() else ""
    for controllers, name in re.findall(r"^\d+:([^:\n]*):/(.*)$", membership, re.MULTILINE):
        if not controllers or controller in controllers.split(","):
            mount = _CGROUPS / controller if controllers else _CGROUPS
            yield from (mount / part for part in (Path(name), *Path(name).parents))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
