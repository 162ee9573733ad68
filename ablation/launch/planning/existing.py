"""A grid against what its results folder already holds: what is finished, and what must not be mixed."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ablate_format.folder import paths
from ablate_format.folder.runs import stored_runs
from ablation.errors import InputError
from ablation.launch.planning.grid import Grid
from ablation.normalizers.catalogue import with_new_options
from ablation.store import checkpoints, manifests
from ablation.study.checks import shown
from ablation.study.settings import Settings
from ablation.study.specs import RunSpec

Group = tuple[str, str, str, str]  # env, algo, arm, point


def folder_of(root: Path, run: RunSpec) -> Path:
    return root / paths.run_folder(**run.identity)


def key_of(run: RunSpec) -> str:
    """The name under which a worker claims the run."""
    return str(paths.run_folder(**run.identity))


def start_of(root: Path, run: RunSpec) -> int:
    """The step from which the run would go on, if its latest checkpoint is sound."""
    return checkpoints.latest_steps(folder_of(root, run))


def unfinished(root: Path, runs: Sequence[RunSpec]) -> list[RunSpec]:
    found = (manifests.read_run(folder_of(root, run)) or {} for run in runs)
    return [run for run, manifest in zip(runs, found, strict=True) if manifest.get("status") not in manifests.FINISHED]


def random_policy_key(env: str) -> str:
    return f"{paths.env_folder(env)}/random.json"


def random_policy(root: Path, env: str, protocol: dict[str, Any]) -> manifests.Manifest | None:
    """The environment's random.json, if it has one under this protocol."""
    path = root / random_policy_key(env)
    return score if path.exists() and (score := manifests.read(path)).get("protocol") == protocol else None


def same_settings(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether stored settings mean what today's do. They may be an earlier version's, with fewer keys."""
    try:
        return old == new or not _changes(_parsed(old), Settings.model_validate(new))
    except ValidationError:
        return False


def finished_runs(grid: Grid, root: Path) -> set[tuple[Any, ...]]:
    """The identities of the stored runs that are results.

    Refuses a grid that contradicts any of them, or that would cost an unfinished run its checkpoints.
    """
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file, not a folder; choose another --out")
    if (root / "study.json").exists():
        manifests.read(root / "study.json")
    wanted = {run.group: run.settings for run in grid.runs}
    by_env = {run.env: run.settings for run in grid.runs}
    finished = set()
    stored_now = stored_runs(root)
    for unreadable in stored_now.unreadable:
        raise InputError(f"{unreadable.damage}; restore it, or move its folder away")
    for folder, manifest in stored_now.manifests.items():
        group: Group = (manifest["env"], manifest["algo"], manifest["arm"], manifest["point"])
        is_result = manifest["status"] in manifests.FINISHED
        if not (is_result or (group in wanted and checkpoints.steps_saved(folder))):
            continue
        if folder != (proper := root / paths.run_folder(*group, manifest["seed"])):
            raise InputError(f"{folder} holds the run that belongs in {proper}; move it there, or out of {root}")
        stored = _settings(manifest, folder)
        if group in wanted:
            _require_same(_changes(stored, wanted[group]), root, paths.group_folder(*group))
        elif group[0] in by_env:
            # New arms will be compared with this run, so they must play the same game for as long.
            shared = ("steps", "atari.", f"source of {group[0]}")
            changes = stored.differences(by_env[group[0]])
            _require_same(
                {key: changes[key] for key in changes if key.startswith(shared)},
                root,
                paths.env_folder(group[0]),
            )
        if is_result:
            finished.add((*group, manifest["seed"]))
    _require_own_folders([*wanted, *(identity[:4] for identity in finished)])
    return finished


def study_manifest(grid: Grid) -> manifests.Manifest:
    """The content of study.json."""
    study = grid.study
    groups = {
        run.group: {
            **{name: value for name, value in run.identity.items() if name != "seed"},
            "seeds": list(study.seeds),
            "settings": run.settings.model_dump(),
        }
        for run in grid.runs
        if run.seed == study.seeds[0]
    }
    return {
        "name": study.path.stem,
        "baseline": study.baseline,
        "design": study.design,
        "factors": study.factors,
        "report": study.report,
        "groups": list(groups.values()),
    }


def _settings(manifest: manifests.Manifest, folder: Path) -> Settings:
    try:
        return _parsed(manifest["settings"])
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{folder / 'run.json'}: this version of ablate cannot use its setting {key}") from None


def _changes(old: Settings, new: Settings) -> dict[str, tuple[Any, Any]]:
    # Version 0.1 stored no hash of a plug-in in a module, and no evaluation, so there is none to contradict.
    evaluation = old.evaluation if "evaluation" in old.model_fields_set else new.evaluation
    return old.model_copy(update={"sources": new.sources | old.sources, "evaluation": evaluation}).differences(new)


def _parsed(stored: dict[str, Any]) -> Settings:
    settings = Settings.model_validate(stored)
    chains = {site: [with_new_options(site, use) for use in chain] for site, chain in settings.normalizers.items()}
    return settings.model_copy(update={"normalizers": chains})


def _require_same(changes: dict[str, tuple[Any, Any]], root: Path, folder: object) -> None:
    if changes:
        lines = "".join(f"\n  {key}: {shown(old)} there, {shown(new)} now" for key, (old, new) in changes.items())
        raise InputError(
            f"{root}/{folder} holds runs with other settings:{lines}\n"
            "Nothing was changed. Use another --out, restore the settings, or remove those runs. "
            "To try other settings beside them, add an arm; to try other code, add a file."
        )


def _require_own_folders(groups: list[Group]) -> None:
    """Names that differ only in case would share a folder on Windows and macOS."""
    owners: dict[str, str] = {}
    for env, algo, arm, _ in groups:
        for name, folder in ((env, paths.env_folder(env)), (arm, paths.group_folder(env, algo, arm, ""))):
            owner = owners.setdefault(str(folder).casefold(), name)
            if owner != name:
                raise InputError(f"{name!r} and {owner!r} would share the folder {folder}; rename one")
