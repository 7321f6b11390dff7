"""The `env.*` config keys, which set up and preprocess the environment."""

from dataclasses import field
from typing import Annotated, Any, Literal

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
    """The environment, and the preprocessing of its observations."""

    stack: Annotated[int, Field(ge=1, le=256)] = 1
    """The depth of the frame stack: how many consecutive observations the agent sees at once."""
    kwargs: Table = field(default_factory=dict)
    """Keyword arguments for a Gymnasium environment, or for your own."""
    wrappers: tuple[Annotated[Table, BeforeValidator(_wrapper)], ...] = ()
    """Gymnasium wrappers to apply, innermost first. Write each as "module:name", or with its
    arguments as {name = "module:name", ...}."""
    vector: bool = False
    """Step a Gymnasium id as one batch, through its `vector_entry_point`."""
    info_keys: tuple[Annotated[str, StringConstraints(min_length=1, max_length=32)], ...] = ()
    """Keys of numbers in the `info` of an episode's last step, to log with the episode."""
    action_mask: bool = True
    """Never take an action that the environment's action mask forbids, if it has a mask."""
    frame_skip: Size = 1
    """The number of frames, or of the environment's own steps, for which each action is repeated.
    For Atari the default is 4."""
    max_frames: Frames = 108_000
    """A training episode is truncated after this many of those."""
    height: Annotated[int, Field(ge=0, le=1024)] = 0
    """Images are resized to this height. With 0 they keep theirs. For Atari the default is 84."""
    width: Annotated[int, Field(ge=0, le=1024)] = 0
    """Images are resized to this width. With 0 they keep theirs. For Atari the default is 84."""
    grey: bool = False
    """Turn RGB images into greyscale. Atari's frames always are."""
    channels: Literal["auto", "first", "last", "none"] = "auto"
    """Where an image's channels are. "first" and "last" also make any Box of 2 to 4 axes an image,
    and "none" makes every Box a vector."""
    sticky_actions: Fraction = 0.0
    """Atari: the probability that a frame repeats the previous action; 0.25 for `-v5` ids."""
    full_action_space: bool = False
    """Atari and MinAtar: use all actions, instead of the game's minimal action set."""
    noop_max: SizeOrZero = 30
    """Atari: each episode starts with a random number of no-op frames, up to this many."""
    fire_reset: bool = True
    """Atari: press FIRE at the start of an episode, in games that have it."""
    version: Annotated[int, Field(ge=1, le=2)] = 2
    """How spaces are read. Runs and data sets of rbi 0.3 have 1, which keeps their networks as they
    were, and applies the keys from `frame_skip` to `channels` to Atari only."""

    @property
    def atari_screen(self) -> tuple[int, int]:
        """The height and width of an Atari game's frames."""
        return self.height or 210, self.width or 160
