"""The public base classes of a whole algorithm: the method, its policy and its trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch import nn

from rbi.algorithms.common.ema import TargetNetwork
from rbi.algorithms.common.rewards import rewards_and_discounts
from rbi.algorithms.common.schedules import current_settings
from rbi.algorithms.common.settings import AgentSettings, ReplayAgentSettings
from rbi.algorithms.common.spec import Preset
from rbi.algorithms.extension.own_state import OwnState
from rbi.interfaces import (
    EXPLORE,
    ActionKind,
    Array,
    Arrays,
    Batch,
    BatchSpec,
    DataPlan,
    Hardware,
    Policy,
    PolicyOutput,
    Preprocess,
    Progress,
    ReplayPlan,
    Spaces,
    Tensors,
    Trainer,
    Update,
    never,
)
from rbi.networks.network import Network


class Method(ABC):
    """A whole algorithm. Subclass it, and train it as `file.py:Name`.

    If its `Settings` derive from `ReplayAgentSettings`, it gets n-step transitions from a replay
    buffer. Otherwise, or for other batches, set `batch_spec` and `replay` in `__init__`.
    """

    Settings: ClassVar[Any] = AgentSettings
    """The class of its settings, whose fields are its config keys."""
    presets: ClassVar[Mapping[str, Preset]] = {}
    """Config values by preset. "paper" and "quick" are empty unless they are given."""
    action_kinds: ClassVar[tuple[ActionKind, ...]] = ("Discrete",)
    """The action spaces that it takes: "Discrete", "MultiDiscrete", a bounded "Box" or "Mixed"."""
    batch_spec: BatchSpec
    """The batches that its trainer is given."""
    replay: ReplayPlan | None = None
    """Its replay buffer, unless it is on-policy."""
    eval_modes: Sequence[str] = ("greedy",)
    """The `mode` of each policy that is evaluated. The first gives the run's score."""
    data: DataPlan | None = None

    def __init__(self, settings: Any, spaces: Spaces, stack: int) -> None:
        """Keep the `settings`, the environment's `spaces` and the depth of the frame `stack`."""
        self.settings, self.spaces, self.stack = settings, spaces, stack
        if isinstance(settings, ReplayAgentSettings):
            self.batch_spec, self.replay = settings.batch_spec, settings.replay_plan

    @abstractmethod
    def policy(self, mode: str, hardware: Hardware, rng: np.random.Generator) -> Policy:
        """Build a policy, with its own networks. In actors the `mode` is "explore"."""

    @abstractmethod
    def trainer(self, hardware: Hardware) -> Trainer:
        """Build the trainer, with its own networks."""


class ModelPolicy(ABC):
    """A `Policy` that acts with one module, `model`. A subclass has to define only `act`.

    To be exported to ONNX, it also needs the method `decide` of an `ExportablePolicy`.
    """

    settings: Any
    """The settings, with each scheduled one at its present value."""
    progress: Progress
    """How far the run had come when the weights were published."""
    explores: bool
    """True in actors, and false in evaluation."""

    def __init__(self, settings: Any, model: Any, mode: str, rng: np.random.Generator) -> None:
        self.settings = self._run_settings = settings
        self.model, self.rng, self.explores = model.eval(), rng, mode == EXPLORE
        self.progress = Progress()

    @abstractmethod
    def act(self, obs: Arrays, state: Arrays) -> PolicyOutput:
        """Act on observations [E, *shape, stack], `first`, `last_action` and `last_reward`."""

    def load(self, weights: Tensors, progress: Progress) -> None:
        self.model.load_state_dict(weights)
        self.settings, self.progress = current_settings(self._run_settings, progress), progress

    def initial_state(self, rank: Array) -> Arrays:
        return {"rank": rank}

    def modules(self) -> list[nn.Module]:
        return [self.model]

    def priorities(self, windows: Arrays) -> Array | None:
        return None

    def learnt_rewards(self, steps: Arrays) -> tuple[Array, Array]:
        return rewards_and_discounts(steps, self.settings.reward, self.settings.discount)


class ModelTrainer(ABC):
    """A `Trainer` that publishes one module, `model`. A subclass has to define only `train`.

    Every module, `Optimiser`, torch optimiser and `TargetNetwork` that its `__init__` assigns to
    an attribute is saved and resumed.
    """

    settings: Any
    """The settings, with each scheduled one at its present value."""

    def __init__(self, settings: Any, model: Any) -> None:
        self.settings = self._run_settings = settings
        self.model = model

    @abstractmethod
    def train(self, batch: Batch, progress: Progress) -> Update:
        """Train on a batch, and return scalar metrics and maybe new priorities [B]."""

    def update(
        self, batch: Batch, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        state, self.settings = self._state, current_settings(self._run_settings, progress)
        update = self.train(batch, progress)
        state.after_update()
        return Update({name: v.detach() for name, v in update.metrics.items()}, update.priorities)

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        if progress.updates == 0 or self.settings.network.keeps_normalising:
            for module in self.model.modules():
                if isinstance(module, Network):
                    module.observe(new_rows)

    def preprocessor(self, progress: Progress, ahead: int) -> Preprocess | None:
        return None

    def weights(self) -> Tensors:
        return self.model.state_dict()

    def load_weights(self, weights: Tensors) -> None:
        self.model.load_state_dict(weights)
        for part in vars(self).values():
            if isinstance(part, TargetNetwork):
                part.update()

    def state_dict(self) -> Tensors:
        return self._state.state_dict()

    def load_state_dict(self, state: Tensors) -> None:
        self._state.load_state_dict(state)

    @cached_property
    def _state(self) -> OwnState:
        return OwnState({"trainer": self})
