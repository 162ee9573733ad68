"""The `[atari]` table."""

from typing import Annotated

from pydantic import Field

from ablation.study.checks import Count, Fraction, Frozen, Natural

_C_INT = Field(le=2**30)  # the emulator counts in 32 bits


class Atari(Frozen):
    """The emulator protocol."""

    sticky_actions: Fraction = 0.25
    frame_skip: Annotated[Count, _C_INT] = 4
    frame_stack: Annotated[Count, _C_INT] = 4
    max_frames: Annotated[Count, _C_INT] = 108_000
    noops: Annotated[Natural, _C_INT] = 0
    fire_reset: bool = False
    life_loss: bool = False
    full_action_space: bool = False
