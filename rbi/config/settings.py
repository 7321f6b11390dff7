"""Settings that every run has, whatever its algorithm."""

from dataclasses import field
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from rbi.envs.settings import EnvSettings, Frames
from rbi.imports import absolute_reference
from rbi.settings import FIXED, Count, Positive, PositiveCount, Size, Table, settings

Processes = Annotated[int, Field(ge=1, le=4096)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]


@settings
class ActorSettings:
    """The processes that play for the learner."""

    count: Processes | Literal["auto"] = "auto"
    """Actors that one command starts; "auto" adds some while the learner waits for them."""
    device: Device = "cpu"
    """Where their networks run: "cpu", "cuda" or "cuda:N"; "auto" takes a GPU if there is one."""
    num_envs: Annotated[int, Field(ge=1, le=4096)] = 16
    """Environments in each actor."""
    chunk_steps: Size = 16
    """Steps that each environment takes for one chunk."""
    reload_every: PositiveCount = 16
    """Steps of each environment between looks for newer weights, which come between chunks."""
    unread_chunks: Size = 2
    """An actor waits while this many of its chunks lie unread."""
    timeout: Positive = 300.0
    """Seconds that starting up, or one step, may take before the process counts as hung."""


@settings
class LearnerSettings:
    """The process that trains."""

    device: Device = "auto"
    """"cpu", "cuda" or "cuda:N"; "auto" takes a GPU if there is one."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of hidden activations; "auto" is bfloat16 for images, where the hardware has it."""
    threads: Processes | Literal["auto"] = "auto"
    """Torch threads; "auto" takes the cores that the actors leave."""
    publish_every: PositiveCount = 100
    """Updates between new weights for the actors. On-policy actors get every update."""
    prefetch: bool = True
    """Get the next batches from replay ready during an update, in other threads."""
    compile: bool = False
    """Run the encoders through torch.compile. That takes a minute or so, and needs a compiler."""


@settings
class EvalSettings:
    """Evaluation, which never feeds replay."""

    every: PositiveCount = 100_000
    """Steps between evaluations. There is one more at the end."""
    episodes: Size = 10
    """Episodes in each evaluation of each mode."""
    max_frames: Frames = 108_000
    """An episode is cut off after this many frames; outside Atari, steps."""
    env: Annotated[str, AfterValidator(absolute_reference), FIXED] = ""
    """Another game to evaluate on, with the same spaces. It gets env.wrappers, not env.kwargs."""
    kwargs: Annotated[Table, FIXED] = field(default_factory=dict)
    """Keyword arguments for the evaluation's environment, on top of those that it gets anyway."""
    workers: Annotated[int, Field(ge=0, le=4096)] = 2
    """Low-priority processes that evaluate; with 0 the learner does it."""


@settings
class CheckpointSettings:
    """What is saved, and when."""

    minutes: Positive = 2.0
    """Time between checkpoints."""
    updates: Count = 0
    """Also save after every this many updates; 0 is off."""
    snapshots: Count = 10
    """Also keep the weights of up to this many evaluations, spread evenly over `steps`."""
    replay: bool = True
    """Save replay too. Without it, a resumed run repeats its warm-up before it trains on."""


@settings
class LogSettings:
    """Logs."""

    every: PositiveCount = 5000
    """Steps between rows of training metrics."""
    numpy: bool = True
    """Write the numpy logs, from which the dataframes are made."""
    tensorboard: bool = True
    """Write TensorBoard events."""
    wandb: bool = False
    """Mirror the metrics to Weights & Biases."""


@settings
class RunSettings:
    """Settings of every run."""

    seed: Annotated[Annotated[int, Field(ge=0, lt=2**63)] | Literal["random"], FIXED] = "random"
    """All random numbers derive from this; "random" picks one and records it."""
    steps: PositiveCount = 1_000_000
    """The run finishes at this many agent steps, over all actors and all resumes."""
    updates: Count = 0
    """It also finishes at this many updates; 0 is off."""
    env: Annotated[EnvSettings, FIXED] = field(default_factory=EnvSettings)
    actors: ActorSettings = field(default_factory=ActorSettings)
    learner: LearnerSettings = field(default_factory=LearnerSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    checkpoint: CheckpointSettings = field(default_factory=CheckpointSettings)
    log: LogSettings = field(default_factory=LogSettings)
