"""The arguments that `run` and `plan` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ablation.errors import about

if TYPE_CHECKING:
    from ablation.launch.launch import Launch

Study = Annotated[str, Argument(metavar="STUDY", help="A study file, or a bundled name such as quickstart.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The results folder. Default: results/<study's name>.")]
Jobs = Annotated[
    int | None, Option(metavar="N", help="Worker processes. Default: one per core or a few per GPU, if memory allows.")
]
Device = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda or cuda:K.")]
Cohort = Annotated[int | None, Option(metavar="N", help="The most runs that are trained together.")]
Seeds = Annotated[str | None, Option(metavar="N", help="Use seeds 0 to N-1 instead of the study's.")]
Steps = Annotated[str | None, Option(metavar="N", help="Agent steps per run, instead of the study's.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a key of the study file, as in train.lr=1e-3. Repeatable."),
]
Only = Annotated[
    list[str] | None,
    Option(metavar="KEY=VALUE", help="Keep to one env, algo, arm, point or seed, as in arm=rbs. Repeatable."),
]


def launch_from(
    study: str,
    out: Path | None,
    jobs: int | None,
    device: str,
    cohort: int | None,
    seeds: str | None,
    steps: str | None,
    assignments: list[str] | None,
    only: list[str] | None,
    **of_run: Any,
) -> "Launch":
    from ablation.launch.launch import prepare
    from ablation.study.document import parse_value, split_assignment

    with about("--set"):
        texts = dict(map(split_assignment, assignments or []))
    texts |= {key: text for key, text in {"seeds": seeds, "steps": steps}.items() if text is not None}
    wanted: dict[str, list[str]] = {}
    with about("--only"):
        for key, value in map(split_assignment, only or []):
            wanted.setdefault(key, []).append(value)
    overrides = {key: parse_value(text) for key, text in texts.items()}
    return prepare(study, out=out, jobs=jobs, device=device, cohort=cohort, overrides=overrides, only=wanted, **of_run)
