"""The `env.*` config keys, which set up and preprocess the environment."""

from dataclasses import field
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StringConstraints

from rbi.imports import absolute_reference
from rbi.settings import Fraction, Size, SizeOrZero, Table, settings

Frames = Annotated[int, Field(ge=1, le=2**31 - 1)]


def _wrapper(given: Any) -> Any:
    """Return a wrapper, given as a string or a table, as a table with an absolute path."""
    table = {"name": given} if isinstance(given, str) else given
    if not isinstance(table, dict) or ":" not in str(table.get("name")):
        raise ValueError('Write a wrapper as "module:name", or as {name = "module:name", ...}')
    return table | {"name": absolute_reference(str(table["name"]))}


@settings
class EnvSettings:
    """The environment. The keys from `sticky_actions` on apply to Atari games."""

    stack: Annotated[int, Field(ge=1, le=256)] = 1
    """The depth of the frame stack: how many consecutive observations the agent sees at once."""
    kwargs: Table = field(default_factory=dict)
    """Keyword arguments for a Gymnasium environment, or for your own."""
    wrappers: tuple[Annotated[Table, BeforeValidator(_wrapper)], ...] = ()
    """Gymnasium wrappers to apply, innermost first. Write each as "module:name", or with its
    arguments as {name = "module:name", ...}."""
    info_keys: tuple[Annotated[str, StringConstraints(min_length=1, max_length=32)], ...] = ()
    """Keys of numbers in the `info` of an episode's last step, to log with the episode."""
    action_mask: bool = True
    """Never take an action that the environment's action mask forbids, if it has a mask."""
    sticky_actions: Fraction = 0.0
    """The probability that a frame repeats the previous action; 0.25 for `ALE/...-v5` ids."""
    full_action_space: bool = False
    """Use all 18 Atari actions, instead of the game's minimal action set."""
    frame_skip: Size = 4
    """The number of frames for which each action is repeated."""
    height: Annotated[int, Field(ge=1, le=1024)] = 84
    """The height in pixels of the greyscale frames that the agent sees."""
    width: Annotated[int, Field(ge=1, le=1024)] = 84
    """The width in pixels of the greyscale frames that the agent sees."""
    noop_max: SizeOrZero = 30
    """Each episode starts with a random number of no-op frames, up to this many."""
    fire_reset: bool = True
    """Press FIRE at the start of an episode, in games that have it."""
    max_frames: Frames = 108_000
    """A training episode is truncated after this many frames."""
    version: Annotated[int, Field(ge=1, le=2)] = 2
    """How spaces are read. Runs and data sets of rbi 0.3 have 1, which keeps their networks,
    and applies the keys from `frame_skip` to `max_frames` to Atari only."""
