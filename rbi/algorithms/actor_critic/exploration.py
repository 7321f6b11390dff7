"""Exploration of actor-critics: Gaussian, Ornstein-Uhlenbeck and parameter noise, and gSDE."""

import numpy as np
import torch
from torch import Tensor

from rbi.algorithms.actor_critic.model import FEATURES, LOG_STD, MEAN, Model
from rbi.algorithms.actor_critic.parameter_noise import action_with, perturbed
from rbi.algorithms.actor_critic.settings import NoiseSettings
from rbi.algorithms.common.exploration import split_ranks
from rbi.interfaces import Array, Arrays, Progress, Tensors


class Explorer:
    """Adds noise to actions. Each kind of noise gets its own environments, at all of the scales."""

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        self._model, self._rng = model, rng
        self._settings = model.settings.exploration
        self._kinds = np.array(model.settings.noise_kinds)
        self._perturbed: dict[int, dict[str, Tensor]] = {}  # By seed.
        self._progress = Progress()

    def on_new_weights(self, settings: NoiseSettings, progress: Progress) -> None:
        """Take the present settings, and forget the noisy copies of the old weights."""
        self._settings, self._progress, self._perturbed = settings, progress, {}

    def initial_state(self, rank: Array) -> Arrays:
        """Return the noise's state for environments of these exploration ranks [E]."""
        count, actions = len(rank), self._model.actions
        kind, rank = split_ranks(rank, len(self._kinds))
        is_sde = self._model.settings.policy.kind == "sde"
        features = self._model.actor.feature_sizes[MEAN] if is_sde else 0
        return {
            "kind": self._kinds[kind],
            "rank": rank,
            "age": np.zeros(count, np.int64),
            "noise": np.zeros((count, actions)),
            "seed": np.zeros(count, np.int64),
            "matrix": np.zeros((count, features, actions), np.float32),
        }

    def act(
        self, inputs: Tensors, outputs: Arrays, first: Array, state: Arrays
    ) -> tuple[Array, Arrays]:
        """Return noisy actions [E, A] and the next state.

        `outputs` [E, ...] are those of the policy network on `inputs` [1, E, ...].
        """
        settings, kind, state = self._settings, state["kind"], self._next_state(state, first)
        scale = settings.scale * settings.lowest_share ** state["rank"]
        action = np.tanh(outputs[MEAN]) + scale[:, None] * state["noise"]
        if "policy" in kind:
            action[kind == "policy"] = self._policy_sample(outputs, state)[kind == "policy"]
        if "parameter" in kind:
            envs = np.flatnonzero(kind == "parameter")
            action[envs] = self._with_noisy_weights(inputs, envs, scale, state["seed"])
        is_early = self._progress.updates < settings.random_updates
        is_random = is_early | (self._rng.random((len(kind), 1)) < settings.random_share)
        action = np.where(is_random, self._rng.uniform(-1, 1, action.shape), action.clip(-1, 1))
        return action.astype(np.float32), state

    def _next_state(self, state: Arrays, first: Array) -> Arrays:
        """Advance the noise. `noise` [E, A] is standard normal, and correlated only for "ou"."""
        rng, matrix = self._rng, state["matrix"]
        kept = ((1 - self._settings.ou_pull) * (state["kind"] == "ou") * ~first)[:, None]
        noise = kept * state["noise"] + np.sqrt(1 - kept**2) * rng.normal(size=state["noise"].shape)
        age = np.where(first, 0, state["age"] + 1)
        if (due := age % self._settings.sde_steps == 0).any():
            matrix = matrix.copy()
            matrix[due] = rng.standard_normal(matrix[due].shape, np.float32)
        seed = np.where(first, rng.integers(2**62, size=len(first)), state["seed"])
        return {**state, "age": age, "noise": noise, "seed": seed, "matrix": matrix}

    def _policy_sample(self, outputs: Arrays, state: Arrays) -> Array:
        """Sample actions [E, A] from a stochastic policy, by its own deviation or by gSDE."""
        if FEATURES not in outputs:
            return np.tanh(outputs[MEAN] + np.exp(outputs[LOG_STD]) * state["noise"])
        std = self._model.head_weight("matrix_log_std").exp().cpu().numpy()
        return np.tanh(outputs[MEAN] + (outputs[FEATURES][:, None] @ (std * state["matrix"]))[:, 0])

    def _with_noisy_weights(
        self, inputs: Tensors, envs: Array, scale: Array, seeds: Array
    ) -> Array:
        """Act with parameter noise. An environment keeps its noise for a whole episode."""
        known, self._perturbed, actions = self._perturbed, {}, []
        for env, seed in zip(envs, seeds[envs].tolist(), strict=True):
            weights = known.get(seed) or perturbed(self._model, scale[env], seed)
            self._perturbed[seed] = weights
            env_inputs = {name: values[:, env : env + 1] for name, values in inputs.items()}
            actions.append(action_with(weights, self._model, env_inputs)[0])
        return torch.cat(actions).cpu().numpy()
