"""The entries of `[arms]` and `[factors]`: normalizers by site, and training settings."""

from collections.abc import Collection
from dataclasses import dataclass

from ablation.errors import InputError
from ablation.study.checks import Table, checked, checked_model, checked_table, dotted
from ablation.study.settings import Train
from ablation.study.sites import SITES


@dataclass(frozen=True)
class Arm:
    chains: dict[str, list[tuple[str, Table]]]  # by site, each normalizer's name and options
    train: Table


def parse_arms(value: object, table: str, swept: Collection[str], top_level: Collection[str] = ()) -> dict[str, Arm]:
    """The entries of the table named `table`. `top_level` has the keys that may have strayed into it."""
    arms = {}
    for name, entry in checked(Table, value, table).items():
        key = dotted(table, name)
        require_visible(name, key)
        if name in top_level and not isinstance(entry, dict):
            raise InputError(f"{key}: {name} belongs above the first [table]")
        for setting in checked(Table, entry, key):
            if setting in Train.model_fields:
                raise InputError(f"{key}: {setting} is a training setting; write train = {{ {setting} = ... }}")
        parts = checked_table(entry, [*SITES, "train"], key)
        train = parse_train(parts.get("train", {}), f"{key}.train")
        if both := sorted(train.keys() & swept):
            raise InputError(f"{key}.train.{both[0]}: [sweep] sets this too; keep one of them")
        chains = {site: _chain(parts.get(site, []), f"{key}.{site}") for site in SITES}
        arms[name] = Arm({site: chain for site, chain in chains.items() if chain}, train)
    return arms


def parse_train(value: object, key: str) -> Table:
    """The training settings that a table gives, and no defaults."""
    return checked_model(Train, value, key).model_dump(exclude_unset=True)


def require_visible(name: str, key: str) -> None:
    if not name.strip() or not name.isprintable():
        raise InputError(f"{key}: an arm's name must be visible text on one line")


def _chain(value: object, key: str) -> list[tuple[str, Table]]:
    chain: list[tuple[str, Table]] = []
    for entry in value if isinstance(value, list) else [value]:
        match entry:
            case str(name):
                chain.append((name, {}))
            case {"use": str(name), **options}:
                chain.append((name, {str(option): setting for option, setting in options.items()}))
            case _:
                raise InputError(
                    f"""{key}: must be a normalizer's name, a table such as {{ use = "name", option = 1 }}, """
                    "or a list of these"
                )
    return chain
