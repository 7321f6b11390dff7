"""Fitted Q evaluation (Le et al. 2019) of several policies at once, with one network.

The network also reads the time within the episode, since the logs end at a time limit. It has a
head that clones the behaviour policy, for logs that lack its probabilities.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rbi.interfaces import OBSERVATION, Array, Hardware, ObservationSpec, Spaces
from rbi.networks.heads import DuelingHead, Head
from rbi.networks.network import HeadFactory, Network
from rbi.networks.settings import NetworkSettings
from rbi.runtime.common.weights import to_tensors
from rbi.runtime.system.devices import CPU
from rbi.tools.estimation.estimators import retrace_targets
from rbi.tools.estimation.logs import Logs

_TIME = f"{OBSERVATION}/time in the episode"
_ROUNDS, _RETURN_ROUNDS = 30, 4
"""The rounds of new targets. The first few fit the logged returns, which are a close start."""
_ROUND_STEPS, _UPDATES, _BATCH = 8192, 40, 128
_LEARNING_RATE = 2e-3
_PASS_BATCH = 1024
_LEAST_PROBABILITY = 1e-8
_LARGE_IMAGE = 36


class Values(NamedTuple):
    """What the network says of N steps."""

    q: Array
    """[N, P], each policy's value of the logged action."""
    v: Array
    """[N, P], each policy's value of the state."""
    behaviour: Array
    """[N], the logged action's probability: the given one, or else that of the clone."""


class FittedQ:
    """The Q-values of the policies whose probabilities in the `logs` are `pi` [N, P, A]."""

    def __init__(self, logs: Logs, pi: Array, behaviour: Array | None) -> None:
        self._logs, self._pi, self._behaviour = logs, pi, behaviour
        time = {_TIME: ObservationSpec((1,), "float32")}
        spaces = replace(logs.spaces, observations={**logs.spaces.observations, **time})
        policies, actions = pi.shape[1:]
        heads: dict[str, HeadFactory] = {
            "estimates": partial(DuelingHead, outputs=actions, atoms=policies),
            "logits": partial(Head, outputs=actions),
        }
        hardware = Hardware(CPU, torch.float32)
        self._network = Network(spaces, logs.stack, _settings(spaces), heads, hardware, logs.joint)
        self._mean, self._scale = 0.0, 1.0

    def fit(self, episodes: Array, rng: np.random.Generator) -> None:
        """Fit the network to the episodes with these indices, and to no others."""
        logs, network = self._logs, self._network
        optimiser = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, fused=True)
        count = math.ceil(_ROUND_STEPS / logs.episodes.lengths[episodes].mean())
        for number in range(_ROUNDS):
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - number / _ROUNDS)
            chosen = rng.permutation(episodes)[:count]
            steps = logs.episodes.steps_of(chosen)
            targets = self._targets(chosen, are_returns=number < _RETURN_ROUNDS)
            if number == 0:
                self._mean, self._scale = targets.mean(), targets.std() or 1.0
                inputs = self._inputs(rng.permutation(steps)[:_PASS_BATCH])
                network.observe({name: values[..., -1] for name, values in inputs.items()})
            scaled = torch.from_numpy((targets - self._mean) / self._scale).float()
            for batch in rng.integers(len(steps), size=(_UPDATES, _BATCH)):
                q, logits = self._outputs(steps[batch])
                action = torch.from_numpy(logs.actions[steps[batch]])
                loss = functional.mse_loss(q[torch.arange(_BATCH), action], scaled[batch])
                if self._behaviour is None:
                    loss = loss + functional.cross_entropy(logits, action)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()

    @torch.no_grad()
    def values(self, steps: Array) -> Values:
        """Return the network's values at these steps [N]."""
        parts = []
        for part in np.array_split(steps, math.ceil(len(steps) / _PASS_BATCH)):
            scaled, logits = self._outputs(part)
            q = self._mean + self._scale * scaled.double().numpy()
            taken = np.arange(len(part)), self._logs.actions[part]
            cloned = np.maximum(logits.softmax(dim=-1).numpy()[taken], _LEAST_PROBABILITY)
            behaviour = cloned if self._behaviour is None else self._behaviour[part]
            parts.append((q[taken], np.einsum("npa,nap->np", self._pi[part], q), behaviour))
        return Values(*map(np.concatenate, zip(*parts, strict=True)))

    def _targets(self, chosen: Array, are_returns: bool) -> Array:
        """Return the targets [N, P] for the steps of the `chosen` episodes."""
        episodes, steps = self._logs.episodes.subset(chosen), self._logs.episodes.steps_of(chosen)
        if are_returns:
            zeros = np.zeros((len(steps), self._pi.shape[1]))
            return retrace_targets(episodes, zeros + 1, zeros, zeros)
        q, v, behaviour = self.values(steps)
        ratios = self._pi[steps, :, self._logs.actions[steps]] / behaviour[:, None]
        return retrace_targets(episodes, np.minimum(ratios, 1), q, v)

    def _outputs(self, steps: Array) -> tuple[Tensor, Tensor]:
        """Return the scaled Q-values [B, A, P] and the clone's logits [B, A]."""
        inputs = to_tensors({name: values[None] for name, values in self._inputs(steps).items()})
        outputs = self._network.run_step(inputs, None)
        return outputs["estimates"].unflatten(-1, (self._pi.shape[2], -1)), outputs["logits"]

    def _inputs(self, steps: Array) -> dict[str, Array]:
        times = self._logs.episodes.times[steps].astype(np.float32)
        return self._logs.inputs(steps) | {_TIME: np.tile(times[:, None, None], self._logs.stack)}


def _settings(spaces: Spaces) -> NetworkSettings:
    """Return a small network, whose convolutions suit the smallest image."""
    images = [spec for spec in spaces.observations.values() if spec.is_image]
    side = min((min(spec.shape[:2]) for spec in images), default=1)
    return NetworkSettings(
        convolutions=((16, 8, 4), (32, 4, 2)) if side >= _LARGE_IMAGE else ((16, min(side, 3), 1),),
        hidden=(128, 128),
        head_hidden=(),
        layer_norm=True,
        shared_torso=True,
        normalise="warmup",
        output_gain=0.1,
    )
