"""Epsilon-greedy exploration, with an epsilon for each environment as in Ape-X."""

from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from rbi.aliases import with_former_attributes
from rbi.interfaces import MASK, Array, Progress, Tensors
from rbi.settings import SCHEDULED, Count, Fraction, NonNegative, Size, settings


@with_former_attributes("exploration")
@settings
class ExplorationSettings:
    """Epsilon-greedy exploration. Each environment has a rank r in (0, 1), and its own epsilon."""

    epsilon: Annotated[Fraction, SCHEDULED] = 0.4
    """Largest probability of a random action: rank r uses epsilon ** (1 + spread * r)."""
    spread: NonNegative = 7.0
    """How steeply epsilon falls with the rank (Ape-X's alpha); with 0 all ranks use the same."""
    lowest: Annotated[Fraction, SCHEDULED] = 0.0
    """Smallest probability of a random action, whatever the environment's rank."""
    decay_steps: Count = 0
    """A lower bound on every epsilon decays linearly from 1 to 0 over this many steps; 0 is off."""
    longest_repeat: Size = 1
    """Most steps that a random action is held for. Holding it for n steps has weight 1/n²."""
    random_updates: Count = 0
    """Actors take uniformly random actions until the learner has made this many updates."""
    eval_epsilon: Fraction = 0.001
    """Probability of a random action in evaluation."""


def apex_epsilon(rank: Array, progress: Progress, settings: ExplorationSettings) -> Array:
    """Return the probability [E] of a random action for environments of each `rank` [E]."""
    floor = 1 - progress.steps / settings.decay_steps if settings.decay_steps else 0.0
    return np.maximum(settings.epsilon ** (1 + settings.spread * rank), max(floor, settings.lowest))


def split_ranks(rank: Array, count: int) -> tuple[Array, Array]:
    """Split ranks [E] evenly into `count` groups. Return each one's group and rank within it."""
    group = np.minimum(rank * count, count - 1).astype(np.int64)
    return group, rank * count - group


def epsilon_greedy(
    pi: Array,
    uniform: Array,
    epsilon: Array,
    last_action: Array,
    repeats: Array,
    longest_repeat: int,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array]:
    """Sample epsilon-greedy actions [E]. Also return their repeats [E] and probabilities [E, A].

    With `longest_repeat` above 1 this is εz-greedy (Dabney et al. 2021), except that `epsilon` [E]
    stays the fraction of steps that are random. In the paper it is the probability of starting to
    repeat an action, so that longer repeats make more of the steps random.

    Args:
        pi: [E, A], the policy's action probabilities.
        uniform: [E, A], equal probabilities for the allowed actions.
        repeats: [E], how often `last_action` [E] is still to be repeated, if it stays allowed.
    """
    if longest_repeat == 1:
        mixture = (1 - epsilon[:, None]) * pi + epsilon[:, None] * uniform
        return sample_actions(mixture, rng), np.zeros_like(repeats), mixture
    lengths = np.arange(1, longest_repeat + 1)
    length_weights = np.broadcast_to(1 / lengths**2, (len(pi), longest_repeat))
    mean_length = np.average(lengths, weights=length_weights[0])
    start = epsilon / (epsilon + mean_length * (1 - epsilon))
    starts_repeat = rng.random(len(pi)) < start
    continues = (repeats > 0) & (uniform[np.arange(len(pi)), last_action] > 0)
    action = sample_actions(np.where(starts_repeat[:, None], uniform, pi), rng)
    mixture = (1 - start[:, None]) * pi + start[:, None] * uniform
    return (
        np.where(continues, last_action, action),
        np.where(continues, repeats - 1, starts_repeat * sample_actions(length_weights, rng)),
        np.where(continues[:, None], np.arange(pi.shape[1]) == last_action[:, None], mixture),
    )


def uniform_policy(outputs: Tensors) -> Tensor:
    """Return equal probabilities [..., A] for the actions that a network's outputs allow."""
    if MASK not in outputs:
        return torch.full_like(outputs["q"], 1 / outputs["q"].shape[-1])
    allowed = outputs[MASK].float()
    return allowed / allowed.sum(dim=-1, keepdim=True)


def sample_actions(pi: Array, rng: np.random.Generator) -> Array:
    """Sample one action [E] from each row of `pi` [E, A]; never one whose probability is 0."""
    cumulative = pi.cumsum(axis=1, dtype=np.float64)
    return (cumulative <= rng.random((len(pi), 1)) * cumulative[:, -1:]).sum(axis=1, dtype=np.int32)
