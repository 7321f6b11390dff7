"""Action distributions: what a policy head's outputs mean, for each kind of action space."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Normal

from rbi.interfaces import ActionSpec, Tensors
from rbi.networks.heads import GaussianHead, Head
from rbi.networks.network import HeadFactory
from rbi.ops.values import of_action


class ActionDistribution(Protocol):
    """The policy head for an action space, and the distribution that its outputs describe."""

    heads: dict[str, HeadFactory]

    def sample(self, outputs: Tensors, rng: np.random.Generator | None) -> Tensor:
        """Sample actions [E, ...], or with no `rng` return the most probable."""

    def log_prob_and_entropy(self, outputs: Tensors, action: Tensor) -> tuple[Tensor, Tensor]:
        """Return the actions' log-probabilities [...], and the policy's entropy [...]."""

    def log_prob(self, outputs: Tensors, action: Tensor) -> Tensor:
        """Return the actions' log-probabilities [...] alone, which is all that an actor needs."""
        return self.log_prob_and_entropy(outputs, action)[0]

    def probs(self, outputs: Tensors) -> Tensor:
        """Return each choice's probability, or the mean action, as [E, A], for the viewer."""


class CategoricalPolicy(ActionDistribution):
    """One categorical distribution, or several independent ones."""

    def __init__(self, spec: ActionSpec) -> None:
        self.heads: dict[str, HeadFactory] = {"logits": partial(Head, outputs=spec.choices)}
        self._spec = spec

    def sample(self, outputs: Tensors, rng: np.random.Generator | None) -> Tensor:
        logits = outputs["logits"]
        if rng is not None:  # The largest logit after Gumbel noise is a sample from the softmax.
            logits = torch.from_numpy(logits.numpy() + rng.gumbel(size=logits.shape))
        best = [part.argmax(dim=-1).int() for part in self._split(logits)]
        return torch.stack(best, dim=-1) if self._spec.parts else best[0]

    def log_prob_and_entropy(self, outputs: Tensors, action: Tensor) -> tuple[Tensor, Tensor]:
        parts = self._log_probs(outputs)
        entropies = [-(part.exp() * part).sum(dim=-1) for part in parts]
        return self._log_prob(parts, action), reduce(torch.add, entropies)

    def log_prob(self, outputs: Tensors, action: Tensor) -> Tensor:
        return self._log_prob(self._log_probs(outputs), action)

    def probs(self, outputs: Tensors) -> Tensor:
        return torch.cat([part.softmax(dim=-1) for part in self._split(outputs["logits"])], dim=-1)

    def _split(self, logits: Tensor) -> Sequence[Tensor]:
        return logits.split(self._spec.parts, dim=-1) if self._spec.parts else [logits]

    def _log_probs(self, outputs: Tensors) -> list[Tensor]:
        return [part.log_softmax(dim=-1) for part in self._split(outputs["logits"])]

    def _log_prob(self, parts: list[Tensor], action: Tensor) -> Tensor:
        chosen = action.unbind(dim=-1) if self._spec.parts else [action]
        return reduce(torch.add, map(of_action, parts, chosen))


class GaussianPolicy(ActionDistribution):
    """Independent Gaussians. The environment clips a sample, but PPO's ratio is of the sample."""

    def __init__(self, spec: ActionSpec, log_std: float) -> None:
        head = partial(GaussianHead, outputs=spec.numbers, log_std=log_std)
        self.heads: dict[str, HeadFactory] = {"gaussian": head}

    def sample(self, outputs: Tensors, rng: np.random.Generator | None) -> Tensor:
        mean, log_std = outputs["gaussian"].chunk(2, dim=-1)
        if rng is None:
            return mean
        return mean + log_std.exp() * torch.from_numpy(rng.standard_normal(mean.shape, np.float32))

    def log_prob_and_entropy(self, outputs: Tensors, action: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = outputs["gaussian"].chunk(2, dim=-1)
        normal = Normal(mean, log_std.exp(), validate_args=False)
        return normal.log_prob(action).sum(dim=-1), normal.entropy().sum(dim=-1)

    def probs(self, outputs: Tensors) -> Tensor:
        return self.sample(outputs, None)


class MixedPolicy(ActionDistribution):
    """Categorical choices and Gaussian numbers, which are independent given the state."""

    def __init__(self, spec: ActionSpec, log_std: float) -> None:
        self._choices, self._numbers = CategoricalPolicy(spec), GaussianPolicy(spec, log_std)
        self.heads = self._choices.heads | self._numbers.heads
        self._widths = [len(spec.parts), spec.numbers]

    def sample(self, outputs: Tensors, rng: np.random.Generator | None) -> Tensor:
        choices = self._choices.sample(outputs, rng).float()
        return torch.cat([choices, self._numbers.sample(outputs, rng)], dim=-1)

    def log_prob_and_entropy(self, outputs: Tensors, action: Tensor) -> tuple[Tensor, Tensor]:
        choices, numbers = action.split(self._widths, dim=-1)
        log_prob, entropy = self._choices.log_prob_and_entropy(outputs, choices.long())
        log_density, differential_entropy = self._numbers.log_prob_and_entropy(outputs, numbers)
        return log_prob + log_density, entropy + differential_entropy

    def probs(self, outputs: Tensors) -> Tensor:
        return torch.cat([self._choices.probs(outputs), self._numbers.probs(outputs)], dim=-1)


def action_distribution(spec: ActionSpec, log_std: float) -> ActionDistribution:
    """Return the distribution for such actions. A Gaussian starts with this `log_std`."""
    if spec.kind == "Mixed":
        return MixedPolicy(spec, log_std)
    return GaussianPolicy(spec, log_std) if spec.kind == "Box" else CategoricalPolicy(spec)
