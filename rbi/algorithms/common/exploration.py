"""The epsilon ladder, and drawing actions."""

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
    """An environment of rank r in (0, 1) acts at random with chance epsilon ** (1 + spread * r)."""

    epsilon: Annotated[Fraction, SCHEDULED] = 0.4
    """The top of the ladder."""
    spread: NonNegative = 7.0
    """How far down it reaches; with 0, all environments explore alike."""
    lowest: Annotated[Fraction, SCHEDULED] = 0.0
    """No environment explores less than this."""
    decay_steps: Count = 0
    """A floor under the whole ladder falls from 1 to 0 over this many steps."""
    longest_repeat: Size = 1
    """A random action is kept for n steps, up to this many, with a chance that goes as 1/n²."""
    random_updates: Count = 0
    """Actors play uniformly until the learner has made this many updates."""
    eval_epsilon: Fraction = 0.001
    """The chance of a random action in evaluation."""


def apex_epsilon(rank: Array, progress: Progress, settings: ExplorationSettings) -> Array:
    """The chance [E] of a random action at each `rank` [E]."""
    floor = 1 - progress.steps / settings.decay_steps if settings.decay_steps else 0.0
    return np.maximum(settings.epsilon ** (1 + settings.spread * rank), max(floor, settings.lowest))


def divided(rank: Array, count: int) -> tuple[Array, Array]:
    """Shares ranks [E] out evenly: each one's group of `count`, and its rank within that."""
    group = np.minimum(rank * count, count - 1).astype(np.int64)
    return group, rank * count - group


def explore(
    pi: Array,
    uniform: Array,
    epsilon: Array,
    last_action: Array,
    repeats: Array,
    longest_repeat: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Actions [E] of which a share `epsilon` [E] are random, and each one's repeats to come [E].

    This is εz-greedy (Dabney et al. 2021), but for the meaning of epsilon: there it is the chance
    to start a run of repeats, so that longer runs would make more of the steps random.

    Args:
        pi, uniform: [E, A], the policy and equal chances for the actions that are allowed.
        repeats: [E], how often `last_action` [E] is still to be played, while it is allowed.
    """
    if longest_repeat == 1:
        chance = epsilon[:, None]
        return draw_actions((1 - chance) * pi + chance * uniform, rng), np.zeros_like(repeats)
    lengths = np.arange(1, longest_repeat + 1)
    odds = np.broadcast_to(1 / lengths**2, (len(pi), longest_repeat))
    mean_length = np.average(lengths, weights=odds[0])
    starts = rng.random(len(pi)) < epsilon / (epsilon + mean_length * (1 - epsilon))
    goes_on = (repeats > 0) & (uniform[np.arange(len(pi)), last_action] > 0)
    action = draw_actions(np.where(starts[:, None], uniform, pi), rng)
    return (
        np.where(goes_on, last_action, action),
        np.where(goes_on, repeats - 1, starts * draw_actions(odds, rng)),
    )


def uniform_policy(outputs: Tensors) -> Tensor:
    """Equal chances [..., A] for the actions that are allowed at a network's outputs."""
    allowed = outputs[MASK].float() if MASK in outputs else torch.ones_like(outputs["q"])
    return allowed / allowed.sum(dim=-1, keepdim=True)


def draw_actions(pi: Array, rng: np.random.Generator) -> Array:
    """One action [E] from each row of `pi` [E, A]; never one whose probability is 0."""
    edges = pi.cumsum(axis=1, dtype=np.float64)
    return (edges <= rng.random((len(pi), 1)) * edges[:, -1:]).sum(axis=1, dtype=np.int32)
