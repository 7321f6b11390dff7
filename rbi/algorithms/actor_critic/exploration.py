"""How an actor-critic's environments explore."""

import numpy as np
import torch
from torch import Tensor

from rbi.algorithms.actor_critic.model import FEATURES, LOG_STD, MEAN, Model
from rbi.algorithms.actor_critic.parameter_noise import action_with, perturbed
from rbi.algorithms.common.exploration import divided
from rbi.interfaces import Array, Arrays, Progress, Tensors


class Explorer:
    """Each kind of noise gets its own environments, and with them a whole ladder."""

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        self._model, self._rng = model, rng
        self._settings, self._kinds = (
            model.settings.exploration,
            np.array(model.settings.noise_kinds),
        )
        self._perturbed: dict[int, dict[str, Tensor]] = {}  # By seed.
        self._progress = Progress()

    def follow(self, progress: Progress) -> None:
        """The model has new weights."""
        self._progress, self._perturbed = progress, {}

    def initial_state(self, rank: Array) -> Arrays:
        count, actions = len(rank), self._model.actions
        kind, rank = divided(rank, len(self._kinds))
        features = self._model.actor.feature_sizes[MEAN] * (
            self._model.settings.policy.kind == "sde"
        )
        return {
            "kind": self._kinds[kind],
            "rank": rank,
            "age": np.zeros(count, np.int64),
            "drift": np.zeros((count, actions)),
            "seed": np.zeros(count, np.int64),
            "matrix": np.zeros((count, features, actions), np.float32),
        }

    def act(self, inputs: Tensors, first: Array, state: Arrays) -> tuple[Array, Arrays]:
        """Actions [E, A] from `inputs` [1, E, ...], and the next state."""
        settings, kind, state = self._settings, state["kind"], self._advanced(state, first)
        outputs = {name: v[0].cpu().numpy() for name, v in self._model.actor(inputs).items()}
        scale = settings.scale * settings.lowest_share ** state["rank"]
        action = np.tanh(outputs[MEAN]) + scale[:, None] * state["drift"]
        if "policy" in kind:
            action[kind == "policy"] = self._drawn(outputs, state)[kind == "policy"]
        if "parameter" in kind:
            envs = np.flatnonzero(kind == "parameter")
            action[envs] = self._with_noisy_weights(inputs, envs, scale, state["seed"])
        is_early = self._progress.updates < settings.random_updates
        is_random = is_early | (self._rng.random((len(kind), 1)) < settings.random_share)
        action = np.where(is_random, self._rng.uniform(-1, 1, action.shape), action.clip(-1, 1))
        return action.astype(np.float32), state

    def _advanced(self, state: Arrays, first: Array) -> Arrays:
        """`drift` [E, A] is standard normal at every step; only for "ou" do the steps correlate."""
        rng, matrix = self._rng, state["matrix"]
        kept = ((1 - self._settings.ou_pull) * (state["kind"] == "ou") * ~first)[:, None]
        drift = kept * state["drift"] + np.sqrt(1 - kept**2) * rng.normal(size=state["drift"].shape)
        age = np.where(first, 0, state["age"] + 1)
        if (due := age % self._settings.sde_steps == 0).any():
            matrix = matrix.copy()
            matrix[due] = rng.standard_normal(matrix[due].shape, np.float32)
        seed = np.where(first, rng.integers(2**62, size=len(first)), state["seed"])
        return {**state, "age": age, "drift": drift, "seed": seed, "matrix": matrix}

    def _drawn(self, outputs: Arrays, state: Arrays) -> Array:
        if FEATURES not in outputs:
            return np.tanh(outputs[MEAN] + np.exp(outputs[LOG_STD]) * state["drift"])
        std = self._model.head_weight("matrix_log_std").exp().cpu().numpy()
        return np.tanh(outputs[MEAN] + (outputs[FEATURES][:, None] @ (std * state["matrix"]))[:, 0])

    def _with_noisy_weights(
        self, inputs: Tensors, envs: Array, scale: Array, seeds: Array
    ) -> Array:
        """An environment keeps its draw for an episode, on top of whichever weights are newest."""
        known, self._perturbed, actions = self._perturbed, {}, []
        for env, seed in zip(envs, seeds[envs].tolist(), strict=True):
            weights = known.get(seed) or perturbed(self._model, scale[env], seed)
            self._perturbed[seed] = weights
            own = {name: values[:, env : env + 1] for name, values in inputs.items()}
            actions.append(action_with(weights, self._model, own)[0])
        return torch.cat(actions).cpu().numpy()
