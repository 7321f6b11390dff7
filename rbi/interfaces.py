"""What the runtime and an algorithm know of each other.

An algorithm never sees a file, a process or a clock, and the runtime never names an algorithm.
Shapes are written with T for time, B for batch, E for environments and A for actions.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = Mapping[str, Array]
Tensors: TypeAlias = Mapping[str, "torch.Tensor"]
LearntRewards: TypeAlias = Callable[[Arrays], tuple[Array, Array]]
"""From raw steps to the rewards and the discounts that a value sums."""
ActionKind: TypeAlias = Literal["Discrete", "MultiDiscrete", "Box"]
ImprovementKind: TypeAlias = Literal["reroute", "tv", "ppo", "kl", "greedy"]

OBSERVATION = "observation"
"""The name of an observation's field, or the prefix of its parts' names."""
MASK = "action_mask"
"""The actions [A] that an observation allows. It is stored and stacked like a part of it."""
HIDDEN_STATE = "state"
"""A recurrent policy's field: its state before it saw the observation that it acted on."""
EXPERT = "expert"
"""The prefix of the fields that a data set adds to a fresh batch."""
OUTSIDE = "outside/"
"""The prefix of a game that only thin clients can play."""
EXPLORE = "explore"
"""The mode of a policy that feeds the learner."""
BEHAVIOURAL = "behavioural"
"""The mode of the policy that the first mode is meant to improve on, if there is one."""


def never() -> bool:
    return False


def not_finite(arrays: Arrays) -> str | None:
    """The name of the first array that holds NaN or infinity."""
    floats = (name for name, values in arrays.items() if values.dtype.kind == "f")
    return next((name for name in floats if not np.isfinite(arrays[name]).all()), None)


@dataclass(frozen=True)
class ObservationSpec:
    """An image, uint8 [H, W] or [H, W, C], or a vector [D]."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def is_image(self) -> bool:
        return len(self.shape) > 1


@dataclass(frozen=True)
class ActionSpec:
    """One of `size` choices, one choice from each of several `parts`, or `size` numbers."""

    size: int
    """For several choices, the sum of `parts`. Numbers are scaled from [-1, 1] to their bounds."""
    kind: ActionKind = "Discrete"
    parts: tuple[int, ...] = ()
    masked: bool = False
    names: tuple[str, ...] = field(default=(), compare=False)
    bounded: bool = field(default=True, compare=False)

    def blank(self, count: int) -> Array:
        """Actions [E, ...] of the right shape and type, all zero."""
        if self.kind == "Box":
            return np.zeros((count, self.size), np.float32)
        return np.zeros((count, len(self.parts)) if self.parts else count, np.int32)


@dataclass(frozen=True)
class Spaces:
    """What an environment shows and accepts."""

    observations: Mapping[str, ObservationSpec]
    actions: ActionSpec

    @property
    def has_images(self) -> bool:
        return any(spec.is_image for spec in self.observations.values())


@dataclass(frozen=True)
class Progress:
    """How far a run has come. It travels with the weights."""

    steps: int = 0
    updates: int = 0
    fraction: float = 0.0
    """The share of the run's length that is done."""
    high_score: float | None = None
    """The 90th percentile of the scores in the latest evaluation."""


@dataclass(frozen=True)
class Hardware:
    """Where a network runs, and the type of its hidden activations."""

    device: torch.device
    dtype: torch.dtype
    compiles: bool = False


@dataclass(frozen=True, kw_only=True)
class BatchSpec:
    """What an algorithm wants from experience: B stretches of T = `length + after` steps.

    A batch holds, each as [T, B, ...]: `action`, `reward`, `terminated`, `life_lost`, the
    policy's own fields, and `valid`. An episode's last observation takes a place in time but is
    followed by no action, so `valid` is false there, as it is beyond the end of a stream.

    Observations are [2, B, *shape, stack]: the first step's, and the one to bootstrap from,
    which lies `after` steps on or at the episode's end if that is sooner. From replay, `weight` [B]
    holds full importance weights, over the batch's largest.
    """

    batch: int
    length: int = 1
    """Steps trained on."""
    n_step: int = 0
    """Further steps that the returns look ahead to."""
    unrolled: bool = False
    """Give all that a policy saw, [before + T + 1, B, ...], in place of the two observations, and
    its `state` [B, ...] at the start. Such windows run on across the ends of episodes."""
    burn_in: int = 0
    """Observations ahead of the first step, for burn-in."""
    stride: int = 1
    """The spacing of a stream's windows."""
    sampler: Literal["uniform", "prioritised", "fresh"] = "uniform"
    """"fresh" hands each step over once, as soon as there are `batch` of them. Each unrolled window
    is then all that one environment did, padded to the longest."""
    max_lag: int = 0
    """Fresh steps are dropped if their weights are more than this many updates old."""
    whole_episodes: bool = False
    """Fresh steps wait until their episode has ended, however old they are by then."""

    @property
    def on_policy(self) -> bool:
        return self.sampler == "fresh"


@dataclass(frozen=True, kw_only=True)
class ReplayPlan:
    """How much experience is kept, and how hard it is worked."""

    capacity: int
    warmup: int = 0
    ratio: float = 0.0
    """Samples trained per step acted; 0 leaves the learner and the actors unpaced."""
    priority_exponent: float = 0.0
    hindsight: float = 0.0
    """The share of samples that get a goal which was reached within `hindsight_steps`."""
    hindsight_steps: int = 1


@dataclass(frozen=True, kw_only=True)
class DataPlan:
    """A data set to learn from, in place of actors. Each step that is trained on counts as a step.

    A batch holds `action`, `terminated`, `return` and `discount`, each [1, B]. The last two are the
    discounted rewards to the episode's end, and the discount left there: 0 unless it was cut off.
    Observations are [1, B, *shape, stack], or if any episode was cut off [2, ...], with its last.

    With fresh windows the actors stay, and each batch comes with as many steps of the data set.
    """

    path: str
    id: str
    episodes: int
    """How many of them to use; 0 is all."""
    validation: float
    """The share of those that is held out."""
    learnt_rewards: LearntRewards


@dataclass(frozen=True)
class PolicyOutput:
    """A policy's answer for E environments; every array is [E, ...]."""

    action: Array
    state: Arrays
    extras: Arrays = field(default_factory=dict)
    """Stored with the step, for the trainer."""
    info: Arrays = field(default_factory=dict)
    """In an actor, kept for `Policy.priorities`. In an evaluation mode, what the policy thinks:
    `value`, `policy` [E, A] (chances, or mean actions), and maybe `advantage` and `beta`."""


@dataclass(frozen=True)
class Update:
    """The outcome of training on one batch."""

    metrics: Tensors
    priorities: torch.Tensor | None = None


class Policy(Protocol):
    """Chooses actions, in actors and evaluators."""

    def load(self, weights: Tensors, progress: Progress) -> None: ...

    def initial_state(self, rank: Array) -> Arrays:
        """The state of E new environments, whose places on the ladder are `rank` [E] in (0, 1)."""

    def act(self, seen: Arrays, state: Arrays) -> PolicyOutput:
        """Decide from observations [E, *shape, stack], `first`, `last_action`, `last_reward`."""

    def priorities(self, windows: Arrays) -> Array | None:
        """First priorities [B] of windows that hold this policy's notes but no observations."""

    def learnt_rewards(self, steps: Arrays) -> tuple[Array, Array]:
        """The rewards and discounts that `value` is meant to sum, for raw steps of any shape."""


class Trainer(Protocol):
    """Learns, in the learner. It owns its optimisers and target networks."""

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        """See experience [N, ...] once, as it arrives. A field is decoded only if it is read."""

    def groundwork(self) -> Callable[[Tensors], Tensors]:
        """The part of an update that does not depend on the updates just before it.

        Another thread may apply it to a batch, while earlier updates go on. `update` takes a batch
        with or without it.
        """

    def update(
        self, batch: Tensors, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        """An update of several gradient steps leaves the rest out once `hurry()` is true."""

    def weights(self) -> Tensors:
        """All that a policy needs."""

    def load_weights(self, weights: Tensors) -> None:
        """Train on from these weights."""

    def state_dict(self) -> Tensors:
        """All that a resumed trainer needs."""

    def load_state_dict(self, state: Tensors) -> None: ...


class DataTrainer(Trainer, Protocol):
    """The trainer of an algorithm that has a `DataPlan`."""

    def validate(self, batch: Tensors) -> Tensors:
        """Metrics [B] of held-out steps. It changes nothing."""


class AlgorithmBuilder(Protocol):
    """Built from its settings, the environment's spaces and the depth of the frame stack."""

    batch_spec: BatchSpec
    replay: ReplayPlan | None
    """None if its windows are fresh, or come from `data`."""
    data: DataPlan | None
    eval_modes: Sequence[str]
    """The ways in which it is scored; the first gives a run's headline score."""

    def policy(self, mode: str, hardware: Hardware, rng: np.random.Generator) -> Policy: ...

    def trainer(self, hardware: Hardware) -> Trainer: ...
