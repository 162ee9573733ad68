"""The `[atari]` table."""

from typing import Annotated, Any, Literal

from pydantic import Field

from ablation.study.checks import Count, Fraction, Frozen, Natural


def _default(usual: object, cleanrl: object) -> Any:
    return Field(default_factory=lambda keys: cleanrl if keys["wrappers"] == "cleanrl" else usual)


class Atari(Frozen):
    """The emulator protocol."""

    # Stored only if it is set, so that earlier runs' settings and random scores still match.
    wrappers: Literal["ale-py", "cleanrl"] = Field(default="ale-py", exclude_if=lambda value: value == "ale-py")
    sticky_actions: Fraction = _default(0.25, cleanrl=0.0)
    frame_skip: Annotated[Count, Field(le=1000)] = 4
    frame_stack: Annotated[Count, Field(le=1000)] = 4
    max_frames: Annotated[Count, Field(le=2**30)] = 108_000  # the emulator counts in 32 bits
    noops: Annotated[Natural, Field(le=10_000)] = _default(0, cleanrl=30)
    fire_reset: bool = _default(False, cleanrl=True)
    life_loss: bool = _default(False, cleanrl=True)
    full_action_space: bool = False
