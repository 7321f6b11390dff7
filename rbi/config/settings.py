"""Settings that every run has, whatever its algorithm."""

from dataclasses import field
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from rbi.algorithms.common.settings import DataSettings
from rbi.envs.settings import EnvSettings, Frames
from rbi.imports import absolute_reference
from rbi.settings import FIXED, Count, Fraction, Positive, PositiveCount, Size, Table, settings

Processes = Annotated[int, Field(ge=1, le=4096)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]


def _opponent(given: str) -> str:
    if given not in ("auto", "random", "self") and ":" not in given:
        raise ValueError('Write "auto", "random", "self", or a function as "file.py:name"')
    return absolute_reference(given)


@settings
class ActorSettings:
    """The actors: processes that step environments and send the experience to the learner."""

    count: Processes | Literal["auto"] = "auto"
    """Actor processes that one command starts; "auto" adds more while the learner waits for them.
    """
    device: Device = "cpu"
    """Device of the actors' networks: "cpu", "cuda" or "cuda:N"; "auto" takes a GPU if any."""
    num_envs: Annotated[int, Field(ge=1, le=4096)] = 16
    """Number of environments that each actor steps together."""
    chunk_steps: Size = 16
    """Steps that each environment takes before the actor sends them to the learner, as one chunk.
    """
    reload_every: PositiveCount = 16
    """Steps of each environment between checks for newer weights, which load between chunks."""
    unread_chunks: Size = 2
    """An actor pauses while the learner has this many of its chunks still to read."""
    timeout: Positive = 300.0
    """Seconds that start-up, or one environment step, may take before a process counts as hung."""


@settings
class LearnerSettings:
    """The learner: the process that updates the networks."""

    device: Device = "auto"
    """Device to train on: "cpu", "cuda" or "cuda:N"; "auto" takes a GPU if there is one."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Precision of hidden activations; "auto" is bfloat16 for images and for `network.board`, if
    the hardware has it."""
    threads: Processes | Literal["auto"] = "auto"
    """Number of torch threads; "auto" takes the cores that the actors leave free."""
    publish_every: PositiveCount = 100
    """Updates between sending new weights to the actors. On-policy actors get every update."""
    prefetch: bool = True
    """Prepare the replay.lookahead next batches in other threads. This changes no result."""
    compile: bool | Literal["auto"] = "auto"
    """Compile the gradient step; "auto" does so on a GPU, and on a CPU in a long enough run."""
    frames_on_gpu: bool = True
    """Copy the replay buffer's frames to the learner's GPU if they fit. This changes no result."""


@settings
class EvalSettings:
    """Evaluation: separate episodes that measure the score, and are never trained on."""

    every: PositiveCount = 100_000
    """Agent steps between evaluations. There is one more evaluation at the end of the run."""
    at_start: bool = True
    """Also evaluate the weights that a new run starts with, at step 0."""
    episodes: Size = 10
    """Episodes in each evaluation, for each of the algorithm's evaluation modes."""
    max_frames: Frames = 108_000
    """An evaluation episode is cut off after this many frames (steps, outside Atari)."""
    env: Annotated[str, AfterValidator(absolute_reference), FIXED] = ""
    """Another environment to evaluate on, with equal spaces. Gets env.wrappers, not env.kwargs."""
    kwargs: Annotated[Table, FIXED] = field(default_factory=dict)
    """Keyword arguments for the evaluation environment, on top of those that it gets anyway."""
    workers: Annotated[int, Field(ge=0, le=4096)] = 2
    """Number of evaluator processes; with 0 the learner itself evaluates."""
    opponent: Annotated[str, AfterValidator(_opponent), FIXED] = "auto"
    """Who plays a game's other agents: "random", "self", or a function as "file.py:name". "auto" is
    "random" with self-play, and "self" without."""
    random_moves: Annotated[Count, FIXED] = 0
    """In a game of several agents, so many of each one's first actions are random."""


@settings
class SelfPlaySettings:
    """Self-play: in a game of several agents, one learns, and opponents play the others."""

    enabled: Annotated[bool, FIXED] = False
    """By default it is on for two agents with opposite rewards. If it is off, all agents learn."""
    newest: Fraction = 0.5
    """The probability that a game's opponent has the newest weights, and not the pool's."""
    pool: Annotated[int, Field(ge=1, le=1000)] = 20
    """The number of snapshots in the pool. Each evaluation adds one, and the oldest leaves."""
    swap_every: PositiveCount = 2000
    """Agent steps between draws of the snapshot that the actors play against."""
    opening_moves: Count = 0
    """Each training game starts with up to this many random moves, which are not trained on."""


@settings
class CheckpointSettings:
    """What is saved, and when."""

    minutes: Positive = 2.0
    """Minutes between checkpoints."""
    updates: Count = 0
    """Also save a checkpoint after every this many updates; 0 turns that off."""
    snapshots: Count = 10
    """Also keep the weights of up to this many evaluations, spread evenly over `steps`."""
    replay: bool = True
    """Save the replay buffer too. If not, a resumed run repeats its warm-up before it trains."""


@settings
class LogSettings:
    """Where metrics are logged, and how often."""

    every: PositiveCount = 5000
    """Agent steps between rows of training metrics, each of which averages over that period."""
    numpy: bool = True
    """Write the numpy logs, from which the dataframes are made."""
    tensorboard: bool = True
    """Write TensorBoard events."""
    wandb: bool = False
    """Mirror the metrics to Weights & Biases."""


@settings
class ReplayDataSettings(DataSettings):
    """The data: a data set, or for an algorithm with a replay buffer also a run that saved one."""

    share: Annotated[float, Field(ge=0, lt=1), FIXED] = 0.0
    """The fraction of each batch from a replay buffer that comes from the data. With 0, the data
    only starts the buffer off, and is dropped in its turn."""


@settings
class RunSettings:
    """Settings of every run."""

    seed: Annotated[Annotated[int, Field(ge=0, lt=2**63)] | Literal["random"], FIXED] = "random"
    """The seed that all random numbers derive from; "random" picks one and records it."""
    protocol: Annotated[Literal["none", "atari100k", "machado", "noop"], FIXED] = "none"
    """A published Atari protocol, which sets the environment, the budget and the evaluation."""
    steps: PositiveCount = 1_000_000
    """The run finishes at this many agent steps, summed over all actors and all resumes."""
    updates: Count = 0
    """The run also finishes once the learner has made this many updates; 0 turns that off."""
    curriculum: Table = field(default_factory=dict)
    """Values for attributes of the training environments, which a schedule or a callback may
    change. Evaluation does not get them."""
    env: Annotated[EnvSettings, FIXED] = field(default_factory=EnvSettings)
    data: ReplayDataSettings = field(default_factory=ReplayDataSettings)
    actors: ActorSettings = field(default_factory=ActorSettings)
    learner: LearnerSettings = field(default_factory=LearnerSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    self_play: SelfPlaySettings = field(default_factory=SelfPlaySettings)
    checkpoint: CheckpointSettings = field(default_factory=CheckpointSettings)
    log: LogSettings = field(default_factory=LogSettings)
