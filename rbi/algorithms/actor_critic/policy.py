"""How an actor-critic acts."""

import numpy as np
import torch

from rbi.algorithms.actor_critic.exploration import Explorer
from rbi.algorithms.actor_critic.model import MEAN, Model
from rbi.algorithms.common.rewards import rewards_and_discounts
from rbi.algorithms.common.schedules import current_settings
from rbi.interfaces import EXPLORE, Array, Arrays, PolicyOutput, Progress, Tensors


class ActorPolicy:
    """Adds exploration noise in actors, and takes its most probable action in evaluation."""

    def __init__(self, model: Model, mode: str, rng: np.random.Generator) -> None:
        self._model, self._settings = model.eval(), model.settings
        self._explorer = Explorer(model, rng) if mode == EXPLORE else None

    def load(self, weights: Tensors, progress: Progress) -> None:
        self._model.load_state_dict(weights)
        if self._explorer:
            self._explorer.on_new_weights(
                current_settings(self._settings, progress).exploration, progress
            )

    def initial_state(self, rank: Array) -> Arrays:
        return self._explorer.initial_state(rank) if self._explorer else {}

    @torch.inference_mode()
    def act(self, obs: Arrays, state: Arrays) -> PolicyOutput:
        inputs = self._model.actor.prepare_step(obs)
        if self._explorer:
            return PolicyOutput(*self._explorer.act(inputs, obs["first"], state))
        action = self._model.actor(inputs)[MEAN].tanh()
        info = {"value": self._model.value(inputs, action), "policy": action}
        shown = {name: values[0].cpu().numpy() for name, values in info.items()}
        return PolicyOutput(shown["policy"], state, info=shown)

    def priorities(self, windows: Arrays) -> None:
        """Return None: actors run no critic, so a new step gets the highest priority so far."""

    def learnt_rewards(self, steps: Arrays) -> tuple[Array, Array]:
        return rewards_and_discounts(steps, self._settings.reward, self._settings.discount)
