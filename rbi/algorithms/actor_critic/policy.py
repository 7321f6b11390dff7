"""How an actor-critic acts."""

import numpy as np
import torch
from torch import Tensor, nn

from rbi.algorithms.actor_critic.exploration import Explorer
from rbi.algorithms.actor_critic.model import MEAN, Model
from rbi.algorithms.common.rewards import rewards_and_discounts
from rbi.algorithms.common.schedules import current_settings
from rbi.algorithms.extension.acting import ActingHooks
from rbi.algorithms.extension.extension import Extension
from rbi.interfaces import EXPLORE, Array, Arrays, PolicyOutput, Progress, Tensors


class ActorPolicy:
    """Adds exploration noise in actors, and takes its most probable action in evaluation."""

    def __init__(
        self, model: Model, extension: Extension, mode: str, rng: np.random.Generator
    ) -> None:
        self._hooks = ActingHooks(extension, mode == EXPLORE)
        self._model, self._settings = model.eval(), model.settings
        self._explorer = Explorer(model, rng) if mode == EXPLORE else None

    def load(self, weights: Tensors, progress: Progress) -> None:
        self._model.load_state_dict(self._hooks.load(weights, progress))
        self._settings = current_settings(self._model.settings, progress)
        if self._explorer:
            self._explorer.on_new_weights(self._settings.exploration, progress)

    def initial_state(self, rank: Array) -> Arrays:
        noise = self._explorer.initial_state(rank) if self._explorer else {}
        return {**noise, **self._hooks.initial_state(len(rank))}

    @torch.inference_mode()
    def act(self, obs: Arrays, state: Arrays) -> PolicyOutput:
        inputs = self._model.actor.prepare_step(obs)
        outputs = {name: values[0].cpu() for name, values in self._model.actor(inputs).items()}
        observed = self._hooks.observe_step(obs, state, outputs)
        if self._explorer:
            arrays = {name: values.numpy() for name, values in outputs.items()}
            noisy, state = self._explorer.act(inputs, arrays, obs["first"], state)
            action, info = self._hooks.action(observed.outputs, torch.from_numpy(noisy)), {}
        else:
            action = self._hooks.action(observed.outputs, outputs[MEAN].tanh())
            value = self._model.value(inputs, action[None].to(self._model.noise_gain), {})
            info = {"value": value[0].cpu().numpy(), "policy": action.numpy()}
        return PolicyOutput(action.numpy(), {**state, **observed.state}, observed.stored, info)

    def modules(self) -> list[nn.Module]:
        return [self._model, self._hooks.exported_modules()]

    def decide(self, obs: Tensors, hidden_state: Tensor | None) -> Tensors:
        inputs = self._model.actor.prepare(obs)
        outputs = {name: values[0] for name, values in self._model.actor(inputs).items()}
        action = self._hooks.action(outputs, outputs[MEAN].tanh())
        value = self._model.value(inputs, action[None], {})
        return {"action": action, "value": value[0]}

    def priorities(self, windows: Arrays) -> None:
        """Return None: actors run no critic, so a new step gets the highest priority so far."""

    def learnt_rewards(self, steps: Arrays) -> tuple[Array, Array]:
        return rewards_and_discounts(steps, self._settings.reward, self._settings.discount)
