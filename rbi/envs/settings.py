"""How an environment is set up."""

from dataclasses import field
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StringConstraints

from rbi.imports import absolute_reference
from rbi.settings import Fraction, Size, SizeOrZero, Table, settings

Frames = Annotated[int, Field(ge=1, le=2**31 - 1)]


def _wrapper(given: Any) -> Any:
    """Either spelling, with a file's path made absolute."""
    table = {"name": given} if isinstance(given, str) else given
    if not isinstance(table, dict) or ":" not in str(table.get("name")):
        raise ValueError('Write a wrapper as "module:name", or as {name = "module:name", ...}')
    return table | {"name": absolute_reference(str(table["name"]))}


@settings
class EnvSettings:
    """The environment. The keys from `sticky_actions` on are for Atari games."""

    stack: Annotated[int, Field(ge=1, le=256)] = 1
    """Consecutive observations that the agent sees at once."""
    kwargs: Table = field(default_factory=dict)
    """Keyword arguments for a Gymnasium environment, or for your own."""
    wrappers: tuple[Annotated[Table, BeforeValidator(_wrapper)], ...] = ()
    """Innermost first: "module:name", or {name = "module:name", ...} with its arguments."""
    info_keys: tuple[Annotated[str, StringConstraints(min_length=1, max_length=32)], ...] = ()
    """Numbers in the `info` of an episode's last step, to log with the episode."""
    action_mask: bool = True
    """Keep to the environment's action mask, if it offers one."""
    sticky_actions: Fraction = 0.0
    """The chance that a frame repeats the last action; 0.25 for `ALE/...-v5` ids."""
    full_action_space: bool = False
    """All 18 actions, instead of those that the game needs."""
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
