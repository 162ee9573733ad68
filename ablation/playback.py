"""Playing a saved agent."""

from pathlib import Path
from typing import Any

import pandas as pd
import safetensors.torch
import torch
from pydantic import ValidationError

from ablation.envs.film import Film
from ablation.envs.lookup import find_env
from ablation.errors import InputError, about
from ablation.normalizers.catalogue import fingerprints
from ablation.sources import Sources, names_file
from ablation.store import manifests
from ablation.study.atari import Atari
from ablation.study.checks import Count, Natural, checked
from ablation.study.schema import load_study
from ablation.study.settings import Settings
from ablation.study.specs import RunSpec
from ablation.training import evaluation
from ablation.training.agent import Agent
from ablation.training.numerics import reproducible
from ablation.video import require_writable, write_video

_EPISODES = 10  # for a run that was trained without evaluation


def evaluate(
    run: str | Path,
    *,
    episodes: int | None = None,
    deterministic: bool | None = None,
    seed: int | None = None,
    video: str | Path | None = None,
    study: str | Path | None = None,
) -> pd.DataFrame:
    """Play the agent in the folder `run` with frozen statistics. Returns each episode's `return` and `length`.

    By default this repeats the run's own last evaluation. `video` gets the first episode. A results folder never
    makes code run, so a run that used an environment or observation normalizer of your own needs its `study` file.
    """
    folder, path = Path(run), None if video is None else Path(video)
    spec = _stored_run(folder, study)
    stored = spec.settings.evaluation
    count = (stored.episodes or _EPISODES) if episodes is None else checked(Count, episodes, "--episodes")
    greedy = stored.deterministic if deterministic is None else checked(bool, deterministic, "deterministic")
    protocol = stored.model_copy(update={"episodes": count, "deterministic": greedy})
    seeds = [spec.seed if seed is None else checked(Natural, seed, "--seed")]
    if path:
        with about("--video"):
            require_writable(path)

    source = find_env(spec.env, spec.settings.atari or Atari(), spec.sources)
    film = Film(spec.env, source) if path else None
    with reproducible():
        agent = Agent([spec], source.spaces, torch.device("cpu"))
        agent.load([_stored_tensors(folder / "agent.safetensors", agent.tensors_of(0))])
        played = evaluation.evaluate(agent, film or source, seeds, protocol, step=0)
    if path and film:
        write_video(path, film.frames(played[0].length), film.rate)
    return pd.DataFrame([(episode.score, episode.length) for episode in played], columns=["return", "length"])


def _stored_run(folder: Path, study: str | Path | None) -> RunSpec:
    if not (folder / "run.json").is_file():
        inside = next(iter(sorted(folder.glob("**/seed-*/run.json"))), None)
        example = f", such as {inside.parent}" if inside else ""
        raise InputError(f"{folder} has no run.json; name one run's folder{example}")
    manifest = manifests.read(folder / "run.json")
    if manifest["status"] != "done":
        raise InputError(f"{folder} holds no agent, since its status is {manifest['status']}")
    try:
        settings = Settings.model_validate(manifest["settings"])
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{folder / 'run.json'}: this version of ablate cannot use its setting {key}") from None
    # The other sites play no part in acting.
    chains = {site: chain for site, chain in settings.normalizers.items() if site == "observation"}
    settings = settings.model_copy(update={"normalizers": chains})
    with about(str(folder)):
        sources = _sources(manifest["env"], settings, study)
    env, algo, arm, point, seed = (manifest[key] for key in ("env", "algo", "arm", "point", "seed"))
    return RunSpec(env, algo, arm, point, seed, settings, sources)


def _sources(env: str, settings: Settings, study: str | Path | None) -> Sources:
    """Only code that the caller's study names may run, and only if it is what the run was trained with."""
    uses = settings.normalizers.get("observation", [])
    sources, vouched = Sources(Path.cwd()), set()
    if study is not None:
        parsed = load_study(study)
        chains = [arm.chains.get("observation", []) for arm in parsed.arms.values()]
        sources, vouched = parsed.sources, {*parsed.envs, *(name for chain in chains for name, _ in chain)}
    for name in [env, *(use.use for use in uses)]:
        if name.rpartition(":")[0] not in ("", "gymnasium") and name not in vouched:
            raise InputError(f"it was trained with the code {name}; give --study, with a study file that names it")
    present = fingerprints(settings.normalizers, sources) | ({env: sources.fingerprint(env)} if names_file(env) else {})
    for name, digest in present.items():
        if not sources.agree(settings.sources.get(name, digest), digest):
            raise InputError(f"the source of {name} has changed since it was trained; restore it")
    return sources


def _stored_tensors(path: Path, expected: dict[str, torch.Tensor]) -> dict[str, Any]:
    try:
        tensors = safetensors.torch.load(path.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} cannot be read ({error}); a packed copy has no agents") from None
    for name, value in expected.items():
        if name not in tensors or (name.startswith("network.") and tensors[name].shape != value.shape):
            raise InputError(f"{path} does not fit its run.json: it should have {name}, of shape {list(value.shape)}")
        if name.startswith("network.") and not tensors[name].isfinite().all():
            raise InputError(f"{path} is damaged: {name} is not finite")
    return tensors
