"""Results folders made by hand, where every number is known."""

import json
import zlib
from pathlib import Path

import numpy as np

from ablate_format.folder.damage import seal

BUDGET = 1000
DESIGN = {"design": "factorial", "factors": {"none": [], "a": ["a"], "b": ["b"], "a+b": ["a", "b"]}}
UPDATES = {"loss": (1, 3), "policy_loss": (-1, 1), "value_loss": (2, 400)}


def store(arms, random=2.0, planned=(), env="Toy-v0", point="", root="out", sealed=False, warnings=None, **study):
    """Add one family to a folder. `arms` maps a name to its runs, which get the seeds 0, 1 and so on.

    A run is a list of (step, return) or (step, return, length), or a dict with these as `episodes`. Its `evaluations`
    are the same, its `updates` and `info` are columns, and its other keys go into run.json, unless they are None.
    With `sealed`, each run has an agent, and run.json the files' checksums.
    """
    root, key = Path(root), {"format": 1, "env": env, "algo": "ppo", "point": point}
    groups = json.loads((root / "study.json").read_text())["groups"] if (root / "study.json").exists() else []
    for index, (arm, runs) in enumerate(arms.items()):
        groups.append(key | {"arm": arm, "seeds": [*range(len(runs)), *planned]})
        for seed, run in enumerate(runs):
            run = dict(run) if isinstance(run, dict) else {"episodes": run}
            folder = root / _slug(env) / "ppo" / f"{index}{point}" / f"seed-{seed}"
            folder.mkdir(parents=True)
            for name in {"episodes", "evaluations"} & set(run):
                info = run.pop("info", {}) if name == "episodes" else {}
                rows = [(*(*row, 1)[:3], *more) for row, *more in zip(run.pop(name), *info.values(), strict=True)]
                _write(folder / f"{name}.csv", ["step", "return", "length", *(f"info.{key}" for key in info)], rows)
            updates = run.pop("updates", UPDATES)
            rows = list(zip(*updates.values(), strict=True))
            rows = [(BUDGET * (at + 1) // len(rows), *row) for at, row in enumerate(rows)]
            _write(folder / "updates.csv", ["step", *updates], rows)
            manifest = key | {"arm": arm, "seed": seed, "status": "done", "steps": BUDGET} | run
            manifest["settings"] = {"steps": BUDGET} | run.get("settings", {})
            if sealed:
                (folder / "agent.safetensors").write_text(f"the agent of {arm}, seed {seed}")
                manifest["files"] = {path.name: seal(path.read_bytes()) for path in sorted(folder.iterdir())}
            (folder / "run.json").write_text(json.dumps({name: of for name, of in manifest.items() if of is not None}))
    study = {"format": 1, "name": "toy", "baseline": groups[0]["arm"], "groups": groups} | study
    (root / "study.json").write_text(json.dumps(study))
    played = {"mean": random, "standard_error": 0.1} | ({"warnings": warnings} if warnings else {})
    (root / _slug(env) / "random.json").write_text(json.dumps(key | played))


def flat(*scores):
    """A run for each score, with that as its only episode."""
    return [[(BUDGET, score)] for score in scores]


def sound(name, seeds=6, final=100, **changes):
    """Runs that learn, with a normalizer called `name` that does something, and noise of their own."""
    random, runs = np.random.default_rng(zlib.crc32(name.encode())), []
    steps = np.arange(50, BUDGET + 1, 50)
    chains = {} if name == "none" else {"reward": [{"use": name, "options": {"limit": 1}}]}
    effects = {f"reward.{name}.{kind}": (0.5,) * 4 for kind in ("scale", "change", "rms", "clipped") if chains}
    for _ in range(seeds):
        returns = final * steps / BUDGET + random.normal(0, 5, len(steps))
        run = {
            "episodes": list(zip(steps.tolist(), returns.tolist(), strict=True)),
            "updates": dict.fromkeys(UPDATES, (4, 3, 2, 1)) | {"entropy": (0.69, 0.6, 0.5, 0.3)} | effects,
            "settings": {"train": {"lr": 0.1, "layer_norm": False}, "normalizers": chains, "sources": {}},
            "versions": {"torch": "2.0"},
            "actions": {"discrete": True, "size": 2},
        }
        runs.append(changed(run, **changes))
    return runs


def changed(run, **changes):
    """Tables are merged one level deep."""
    return run | {key: run[key] | new if key in run and isinstance(new, dict) else new for key, new in changes.items()}


def _slug(env):
    return env.lower().removesuffix("-v0").replace("/", "_")


def _write(path, header, rows):
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))
