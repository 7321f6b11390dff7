"""How an actor-critic acts."""

import numpy as np
import torch

from rbi.algorithms.actor_critic.exploration import Explorer
from rbi.algorithms.actor_critic.model import MEAN, Model
from rbi.algorithms.common.rewards import rewards_and_discounts
from rbi.algorithms.common.schedules import follow_schedules
from rbi.interfaces import EXPLORE, Array, Arrays, PolicyOutput, Progress, Tensors


class ActorPolicy:
    """It explores in actors, and otherwise plays its likeliest action."""

    def __init__(self, model: Model, mode: str, rng: np.random.Generator) -> None:
        self._model, self._settings = model.eval(), model.settings
        self._explorer = Explorer(model, rng) if mode == EXPLORE else None

    def load(self, weights: Tensors, progress: Progress) -> None:
        self._model.load_state_dict(weights)
        follow_schedules(self._settings, progress)
        if self._explorer:
            self._explorer.follow(progress)

    def initial_state(self, rank: Array) -> Arrays:
        return self._explorer.initial_state(rank) if self._explorer else {}

    @torch.inference_mode()
    def act(self, seen: Arrays, state: Arrays) -> PolicyOutput:
        inputs = self._model.actor.prepare_step(seen)
        if self._explorer:
            return PolicyOutput(*self._explorer.act(inputs, seen["first"], state))
        action = self._model.actor(inputs)[MEAN].tanh()
        notes = {"value": self._model.value(inputs, action), "policy": action}
        shown = {name: values[0].cpu().numpy() for name, values in notes.items()}
        return PolicyOutput(shown["policy"], state, info=shown)

    def priorities(self, windows: Arrays) -> None:
        """Actors run no critic, so a new step gets the highest priority yet."""

    def learnt_rewards(self, steps: Arrays) -> tuple[Array, Array]:
        return rewards_and_discounts(steps, self._settings.reward, self._settings.discount)
