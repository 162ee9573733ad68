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
    """Whose rules the other keys follow."""
    sticky_actions: Fraction = _default(0.25, cleanrl=0.0)
    """The chance that a frame repeats the previous action."""
    frame_skip: Annotated[Count, Field(le=1000)] = 4
    """Frames in an agent step."""
    frame_stack: Annotated[Count, Field(le=1000)] = 4
    """Frames in an observation; with `cleanrl`, at most 84."""
    max_frames: Annotated[Count, Field(le=2**30)] = 108_000  # the emulator counts in 32 bits
    """The time limit."""
    noops: Annotated[Natural, Field(le=10_000)] = _default(0, cleanrl=30)
    """At the start of a game, 0 to `noops` - 1 frames without an action; with `cleanrl`, 1 to `noops`."""
    fire_reset: bool = _default(False, cleanrl=True)
    """Press fire for a frame when a game starts. `cleanrl` takes a step of fire and one of the next action, at the
    start of every life that the learner sees."""
    life_loss: bool = _default(False, cleanrl=True)
    """The learner treats a lost life as a terminal state. `cleanrl` then takes a no-op step, and starts a new frame
    stack."""
    full_action_space: bool = False
    """All 18 actions, instead of the game's own."""
