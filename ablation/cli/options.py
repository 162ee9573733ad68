"""The launch options as the flags of `run` and `plan`."""

import inspect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import Field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ablation.errors import about
from ablation.launch.options import StudyOptions, flag

if TYPE_CHECKING:
    from ablation.launch.launch import Launch

Study = Annotated[str, Argument(metavar="STUDY", help="A study file, or a bundled name such as quickstart.")]
Command = Callable[..., None]

_VALUES = ("seeds", "steps", "max_seeds")  # typed as the study file would have them
_AS_TYPED = {
    "out": Path | None,
    "margin": str | None,
    "overrides": list[str] | None,
    "only": list[str] | None,
    **dict.fromkeys(_VALUES, str | None),
}


def flags_of(options: type[StudyOptions]) -> Callable[[Command], Command]:
    """Show Typer a flag for each option, in place of a command's `**flags`."""

    def add(command: Command) -> Command:
        study, *own, _ = inspect.signature(command).parameters.values()
        parameters = [study, *map(_parameter, fields(options)), *own]
        vars(command)["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return add


def _parameter(option: "Field[Any]") -> inspect.Parameter:
    described = Option(flag(option.name), metavar=option.metadata["metavar"], help=option.metadata["help"])
    annotation: Any = Annotated[_AS_TYPED.get(option.name, option.type), described]
    default = False if option.type is bool else option.default
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def launch_from(study: str, flags: dict[str, Any]) -> "Launch":
    from ablation.launch.launch import prepare
    from ablation.study.document import parse_value, split_assignment

    options: dict[str, Any] = flags | {name: parse_value(flags[name]) for name in _VALUES if flags[name] is not None}
    with about("--set"):
        options["overrides"] = {key: parse_value(text) for key, text in map(split_assignment, flags["overrides"] or [])}
    only: dict[str, list[str]] = defaultdict(list)
    with about("--only"):
        for key, value in map(split_assignment, flags["only"] or []):
            only[key].append(value)
    options["report"] = not flags.get("report", True)  # the flag is --no-report, and `plan` writes none
    return prepare(study, **options | {"only": only})
