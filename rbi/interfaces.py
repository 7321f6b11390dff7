"""The types that the runtime and the algorithms share.

An algorithm never sees a file, a process or a clock, and the runtime never names an algorithm.
Shapes are written with T for time, B for batch, E for environments and A for actions.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch
    from torch import Tensor

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = Mapping[str, Array]
Tensors: TypeAlias = Mapping[str, "Tensor"]
LearntRewards: TypeAlias = Callable[[Arrays], tuple[Array, Array]]
"""Maps raw steps to the rewards and the discounts that the value function is trained on."""
_Step = TypeVar("_Step", bound=Callable[..., Any])
ActionKind: TypeAlias = Literal["Discrete", "MultiDiscrete", "Box", "Mixed"]
ImprovementKind: TypeAlias = Literal[
    "reroute", "tv", "ppo", "kl", "greedy", "bcq", "spibb", "soft_spibb"
]

OBSERVATION = "observation"
"""The name of an observation's field, or the prefix of its parts' names."""
MASK = "action_mask"
"""The actions [A] that an observation allows. It is stored and stacked like a part of it."""
HIDDEN_STATE = "state"
"""The field of a recurrent policy's hidden state, from before the observation it acted on."""
OUTSIDE = "outside/"
"""The prefix of the name of an environment that runs in thin clients only."""
EXPLORE = "explore"
"""The mode of the policy in actors, whose steps are trained on."""
BEHAVIOURAL = "behavioural"
"""The evaluation mode of RBI's beta, the policy that the first mode is meant to improve on."""
UNBOUNDED = 1e9
"""A bound of a continuous action that is this far from 0, or further, stands for no bound."""


def never() -> bool:
    """The default `should_stop` of an update."""
    return False


def not_finite(arrays: Arrays) -> str | None:
    """Return the name of the first array that holds NaN or infinity, if any does."""
    for name, values in arrays.items():
        if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
            return name
    return None


@dataclass(frozen=True)
class ObservationSpec:
    """One part of an observation: an image, uint8 [H, W] or [H, W, C], or a vector [D]."""

    shape: tuple[int, ...]
    dtype: str

    @property
    def is_image(self) -> bool:
        return len(self.shape) > 1


@dataclass(frozen=True)
class ActionSpec:
    """An action: one of `size` choices, one choice from each of `parts`, `size` numbers, or a mix.

    Every space of several choices is "MultiDiscrete" here, and every space of numbers is a "Box".
    A "Mixed" action is stored as floats: the choices, and then the numbers.
    """

    size: int
    """`choices + numbers`. Numbers are scaled from [-1, 1] to their bounds."""
    kind: ActionKind = "Discrete"
    parts: tuple[int, ...] = ()
    masked: bool = False
    names: tuple[str, ...] = field(default=(), compare=False)
    bounded: bool = field(default=True, compare=False)
    limits: tuple[tuple[float, float], ...] = ()
    """Where each number is clipped, on the policy's scale, unless that is at -1 and 1 for all."""

    @property
    def choices(self) -> int:
        """The number of choices in all parts together, which is the length of an action mask."""
        return self.size if self.kind == "Discrete" else sum(self.parts)

    @property
    def numbers(self) -> int:
        """The number of continuous dimensions."""
        return self.size - self.choices

    def blank(self, count: int) -> Array:
        """Return actions [E, ...] of the right shape and type, all zero."""
        if self.numbers:
            return np.zeros((count, len(self.parts) + self.numbers), np.float32)
        return np.zeros((count, len(self.parts)) if self.parts else count, np.int32)


@dataclass(frozen=True)
class Spaces:
    """An environment's observation and action spaces, as the networks see them."""

    observations: Mapping[str, ObservationSpec]
    """Each part of the observation by name, with its `shape` and `dtype`."""
    actions: ActionSpec
    """The actions' `kind`, and their number or dimension, `size`."""

    @property
    def has_images(self) -> bool:
        """Whether any part of the observation is an image."""
        return any(spec.is_image for spec in self.observations.values())

    @property
    def shapes(self) -> str:
        """All that networks and stored experience depend on, in words."""
        actions, parts = self.actions, sorted(self.observations.items())
        sizes = {
            "Discrete": actions.size,
            "Box": actions.size,
            "MultiDiscrete": list(actions.parts),
        }
        size = sizes.get(actions.kind, f"{list(actions.parts)} and {actions.numbers} numbers")
        observed = ", ".join(f"{name} {spec.dtype} {spec.shape}" for name, spec in parts)
        return f"{observed}, and {'masked ' * actions.masked}actions {actions.kind}({size})"


@dataclass(frozen=True)
class Progress:
    """How far a run has come. It is published with the weights."""

    steps: int = 0
    """Agent steps so far, over all actors."""
    updates: int = 0
    """Updates so far."""
    fraction: float = 0.0
    """The fraction of the run's length that is done, which schedules follow."""
    high_score: float | None = None
    """The 90th percentile of the scores in the latest evaluation."""


class Compile(Protocol):
    """Returns a function that does what `step` does, and is compiled if the run wants that."""

    def __call__(self, step: _Step, /) -> _Step: ...


@dataclass(frozen=True)
class Hardware:
    """The device that a network runs on, its precision, and the compiler of its gradient step."""

    device: torch.device
    """The CPU or a GPU."""
    dtype: torch.dtype
    """float32, or a half-precision type for autocast."""
    compile: Compile = field(default=lambda step: step, compare=False, repr=False)
    """`compile(step)` returns a gradient step that follows `learner.compile`. Whatever differs
    between calls has to be a tensor that is changed in place, or an argument. A float argument may
    arrive as a scalar tensor."""

    def __deepcopy__(self, memo: object) -> Hardware:
        return self  # A target network shares its original's compiler.


@dataclass(frozen=True, kw_only=True)
class BatchSpec:
    """The batches that an algorithm asks for: `batch` windows of T = `length + n_step` steps.

    A window is a run of consecutive steps of one environment. With a `length` of 1, it is an n-step
    transition.
    """

    batch: int
    """Windows in a batch or, on-policy, the steps that an update waits for."""
    length: int = 1
    """Steps of each window that are trained on."""
    n_step: int = 0
    """Further steps, which only the returns look ahead to."""
    all_observations: bool = False
    """Give all T + 1 observations of a transition, in place of its two ends."""
    unrolled: bool = False
    """Give every observation of a window, and the hidden state at its start, in place of its two
    ends. Such windows run on across the ends of episodes."""
    burn_in: int = 0
    """Observations before the first step, which only bring the hidden state up to date."""
    stride: int = 1
    """Steps between the starts of an environment's windows."""
    sampler: Literal["uniform", "prioritised", "fresh"] = "uniform"
    """"fresh" is on-policy: each step is used once, as soon as there are `batch` steps. Each
    window is then one environment's whole rollout, padded to the longest."""
    max_lag: int = 0
    """On-policy steps are dropped if their weights are more than this many updates old."""
    whole_episodes: bool = False
    """On-policy steps wait until their episode has ended, however old they are by then."""

    @property
    def on_policy(self) -> bool:
        """Whether the sampler is "fresh"."""
        return self.sampler == "fresh"


@dataclass(frozen=True, kw_only=True)
class Batch:
    """What a trainer is given: B windows of T steps, as its `BatchSpec` asked for them."""

    inputs: Tensors
    """What the network reads, by name. Observations are [2, B, *shape, stack]: the first step's,
    and the one to bootstrap from, `n_step` steps on or at the episode's end if that is sooner.
    With `all_observations` they are [T + 1, B, ...]. Unrolled, they are [burn_in + T + 1, B, ...],
    with `first`, `last_action` and `last_reward`."""
    action: Tensor
    """[T, B, ...]."""
    reward: Tensor
    """[T, B], as the environment gave it."""
    terminated: Tensor
    """[T, B]: whether the step terminated its episode. A time limit does not."""
    life_lost: Tensor
    """[T, B]: whether it cost a life, on Atari."""
    valid: Tensor
    """[T, B]. It is false in padding, and at an episode's last observation, which takes a place in
    time but is followed by no action."""
    extras: Tensors = field(default_factory=dict)
    """What the policy stored with each step, [T, B, ...]."""
    hidden_state: Tensor | None = None
    """[B, ...], a recurrent policy's at the first of `inputs`."""
    weight: Tensor | None = None
    """[B], from a replay buffer: full importance weights, over the largest in the batch."""
    priority: Tensor | None = None
    """[B], from a replay buffer: the priorities that the windows had when they were sampled."""
    expert: Batch | None = None
    """For imitation: as many steps from the data set."""
    preprocessed: Any = None
    """What the trainer's `preprocessor` has made of this batch, if it has run."""

    @classmethod
    def from_fields(cls, fields: Tensors) -> Batch:
        """Sort tensors that are named like the fields of a chunk into a batch."""
        rest = dict(fields)
        inputs = {name: rest.pop(name) for name in fields if name.partition("/")[0] in _INPUTS}
        return cls(
            inputs=inputs,
            action=rest.pop("action"),
            reward=rest.pop("reward"),
            terminated=rest.pop("terminated"),
            life_lost=rest.pop("life_lost"),
            valid=rest.pop("valid"),
            hidden_state=rest.pop(HIDDEN_STATE, None),
            weight=rest.pop("weight", None),
            priority=rest.pop("priority", None),
            extras=rest,
        )


_INPUTS = (OBSERVATION, MASK, "first", "last_action", "last_reward")
Preprocess: TypeAlias = Callable[[Batch], Batch]


@dataclass(frozen=True, kw_only=True)
class ReplayPlan:
    """The replay buffer that an algorithm asks for, and how often it is sampled."""

    capacity: int
    """Steps that the buffer holds."""
    warmup: int = 0
    """Steps to collect before the first update."""
    ratio: float = 0.0
    """Samples trained on for each step acted; with 0, neither side waits for the other."""
    lookahead: int = 0
    """Updates by which a batch is sampled before it is trained on."""
    priority_exponent: float = 0.0
    """A window's probability is proportional to its priority to this power."""
    hindsight: float = 0.0
    """The fraction of samples that get a goal which was reached within `hindsight_steps`."""
    hindsight_steps: int = 1
    """How many steps later that goal may lie."""


@dataclass(frozen=True, kw_only=True)
class DataPlan:
    """A data set to learn from, in place of actors. Each step that is trained on counts as a step.

    Its batches have T = 1. Their extras are `return`, the discounted rewards to the episode's end,
    and `discount`, which is left there: 0 unless the episode was truncated. Observations are
    [1, B, *shape, stack], or if any episode was truncated [2, ...], with the episode's last.

    An on-policy algorithm keeps its actors, and gets the data set's steps as `Batch.expert`.
    """

    path: str
    id: str
    episodes: int
    """How many of its episodes to use; 0 is all."""
    validation: float
    """The fraction of those that is held out."""
    learnt_rewards: LearntRewards
    one_step: bool = False
    """If true, each step is treated as if its episode were truncated right after it."""


@dataclass(frozen=True, kw_only=True)
class ValueHead:
    """A further value head, which learns the return of rewards of its own, such as a bonus."""

    discount: float
    """Its discount factor."""
    weight: float = 1.0
    """The agent maximises the base's return plus this times the head's."""
    episodic: bool = True
    """If false, its return goes on into the next episode. That needs an on-policy base."""


@dataclass(frozen=True)
class PolicyOutput:
    """A policy's actions for E environments, and what goes with them. Every array is [E, ...]."""

    action: Array
    """Discrete choices as int32, or continuous actions in [-1, 1] as float32."""
    state: Arrays
    """To be passed to the next `act`: the hidden state, and that of the exploration."""
    extras: Arrays = field(default_factory=dict)
    """Stored with the step, for the trainer."""
    info: Arrays = field(default_factory=dict)
    """In an actor, kept for `Policy.priorities`. In an evaluation mode, shown by the viewer:
    `value`, `policy` [E, A] (probabilities, or mean actions), and maybe `advantage` and `beta`."""
    probabilities: Array | None = None
    """[E, A], with which a discrete `action` was drawn, exploration included. MultiDiscrete actions
    are numbered with the last part changing fastest. `rbi record` and `rbi estimate` use them."""


@dataclass(frozen=True)
class Update:
    """The result of training on one batch."""

    metrics: Tensors
    """Scalars to log, by name."""
    priorities: Tensor | None = None
    """New priorities [B], for prioritised replay."""


class Policy(Protocol):
    """Chooses actions, in actors and evaluators."""

    def load(self, weights: Tensors, progress: Progress) -> None:
        """Act with these weights, from `Trainer.weights`, from now on."""

    def initial_state(self, rank: Array) -> Arrays:
        """Return the state of E new environments, whose exploration ranks [E] are in (0, 1)."""

    def act(self, obs: Arrays, state: Arrays) -> PolicyOutput:
        """Act on observations [E, *shape, stack], `first`, `last_action` and `last_reward`."""

    def priorities(self, windows: Arrays) -> Array | None:
        """Return the first priorities [B] of new windows, which hold `info` but no observations.

        With None, they get the highest priority so far.
        """

    def learnt_rewards(self, steps: Arrays) -> tuple[Array, Array]:
        """Return the rewards and discounts that `value` estimates the sum of, for raw steps."""


@runtime_checkable
class ExportablePolicy(Policy, Protocol):
    """A policy whose deterministic actions can be computed in torch alone."""

    def modules(self) -> Sequence[torch.nn.Module]:
        """Return the modules that `decide` uses."""

    def decide(self, obs: Tensors, hidden_state: Tensor | None) -> Tensors:
        """Return the most probable `action` [E, ...] for observations [1, E, *shape, stack].

        The result may also hold `probabilities`, `q`, `value`, and the next hidden `state`.
        """


class Trainer(Protocol):
    """Updates the networks, in the learner. It owns its optimisers and target networks."""

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        """See experience [N, ...] once, as it arrives. A field is decoded only if it is read."""

    def preprocessor(self, progress: Progress, ahead: int) -> Preprocess | None:
        """Return work on the batch of the update `ahead` of the next, that can be done already.

        Another thread may do it during the updates in between. So it is None unless the result
        is exactly what `update` would compute itself.
        """

    def update(
        self, batch: Batch, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        """Train on a batch. Of several gradient steps, those after `should_stop()` are skipped."""

    def weights(self) -> Tensors:
        """Return all that a policy needs."""

    def load_weights(self, weights: Tensors) -> None:
        """Train on from these weights."""

    def state_dict(self) -> Tensors:
        """Return all that a resumed trainer needs."""

    def load_state_dict(self, state: Tensors) -> None:
        """Return to a state from `state_dict`."""


class DataTrainer(Trainer, Protocol):
    """The trainer of an algorithm whose `DataPlan` holds episodes out."""

    def validate(self, batch: Batch) -> Tensors:
        """Return the metrics [B] of held-out steps, without training on them."""

    def count(self, batches: Iterable[Batch]) -> None:
        """See every step that will be trained on, once, before a new run's first update."""


class AlgorithmBuilder(Protocol):
    """An algorithm for given settings and spaces: the data that it needs, and its two halves."""

    batch_spec: BatchSpec
    replay: ReplayPlan | None
    """None if it is on-policy, or learns from `data`."""
    data: DataPlan | None
    eval_modes: Sequence[str]
    """The policies that are evaluated. The first gives the run's score."""

    def policy(self, mode: str, hardware: Hardware, rng: np.random.Generator) -> Policy: ...

    def trainer(self, hardware: Hardware) -> Trainer: ...
