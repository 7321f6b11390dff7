"""How an environment is set up."""

from typing import Annotated

from pydantic import Field

from rbi.settings import Fraction, Size, SizeOrZero, settings

Frames = Annotated[int, Field(ge=1, le=2**31 - 1)]


@settings
class EnvSettings:
    """The environment. All keys but `stack` are for Atari games."""

    stack: Annotated[int, Field(ge=1, le=256)] = 1
    """Consecutive observations that the agent sees at once."""
    sticky_actions: Fraction = 0.0
    """The chance that a frame repeats the last action; 0.25 for `ALE/...-v5` ids."""
    frame_skip: Size = 4
    """Frames per agent step."""
    height: Annotated[int, Field(ge=1, le=1024)] = 84
    """Height of the grey screen that the agent sees."""
    width: Annotated[int, Field(ge=1, le=1024)] = 84
    """Its width."""
    noop_max: SizeOrZero = 30
    """An episode starts with up to this many idle frames."""
    fire_reset: bool = True
    """Press FIRE at the start of an episode, in games that have it."""
    max_frames: Frames = 108_000
    """A training episode is cut off after this many frames."""
