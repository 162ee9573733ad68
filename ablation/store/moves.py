"""Moving a run's folder. Each move is one rename, so a kill leaves the run whole, in one place or the other."""

import itertools
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ablate_format.folder import paths
from ablate_format.manifests import GROUP, UnreadableError, identity_of
from ablation.store import manifests

_WORTHLESS = re.compile(r"run\.json|(episodes|evaluations|updates)\.csv|events\.out\.tfevents\..*\.ablate|\..*\.draft")


def rename(root: Path, folder: Path, arm: str, point: str) -> None:
    """Give a run another arm or point. Its run.json changes first, since readers go by that and not by the folder."""
    manifest = manifests.read(folder / "run.json")
    if (manifest["arm"], manifest["point"]) != (arm, point):
        formerly = [*manifest.get("formerly", []), {key: manifest[key] for key in GROUP}]
        manifest |= {"arm": arm, "point": point, "formerly": formerly}
        manifests.write(folder / "run.json", manifest)
    move(root, folder, root / paths.run_folder(*identity_of(manifest)))


def is_half_renamed(root: Path, folder: Path, manifest: manifests.Manifest) -> bool:
    """Whether the run lies where it did under an earlier name, as a kill within `rename` leaves it."""
    earlier = (identity_of(manifest | group) for group in manifest.get("formerly", []))
    return any(folder == root / paths.run_folder(*identity) for identity in earlier)


def is_vacant(folder: Path) -> bool:
    """Whether it holds at most the logs of a run that has neither ended nor saved anything."""
    if not folder.exists():
        return True
    with suppress(UnreadableError):
        is_ours = all(_WORTHLESS.fullmatch(path.name) for path in folder.iterdir())
        return is_ours and (manifests.read_run(folder) or {}).get("status") not in manifests.FINISHED
    return False


def move(root: Path, folder: Path, destination: Path) -> None:
    if destination.exists() and is_vacant(destination):
        for path in sorted(destination.iterdir(), key=lambda path: path.name == "run.json"):  # or it would seem lost
            path.unlink()
        destination.rmdir()
    destination.parent.mkdir(parents=True, exist_ok=True)
    folder.rename(destination)
    with suppress(OSError):
        for parent in folder.relative_to(root).parents[:-1]:
            (root / parent).rmdir()  # if empty


def room_for(places: Iterable[Path], folder: Path) -> Path:
    """The first of `folder`, `folder`-2 and so on in which none of these relative places is taken."""
    wanted = list(places)
    rooms = (folder.with_name(f"{folder.name}-{count}") if count > 1 else folder for count in itertools.count(1))
    return next(room for room in rooms if not any((room / place).exists() for place in wanted))
