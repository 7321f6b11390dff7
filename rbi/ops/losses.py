"""TD targets, losses and replay priorities.

Leading axes, written `...`, are usually time and batch. A is the number of actions, and N that of
the atoms of a value distribution, which is 1 for a plain Q-value. Losses are returned for each
step, and the caller weights and averages them.
"""

import torch
from torch import Tensor
from torch.nn import functional

from rbi.ops.distributional import ValueDistribution
from rbi.ops.distributions import kl_to_logits
from rbi.ops.values import expected_value


@torch.no_grad()
def double_q_target(
    reward: Tensor, discount: Tensor, next_q: Tensor, next_values: ValueDistribution
) -> ValueDistribution:
    """Return the double-Q target R + Γ·Q⁻(s', argmax Q(s')) (van Hasselt et al. 2016).

    Args:
        reward: [...], the discounted sum R of the n rewards that followed.
        discount: [...], Γ = gamma**n; 0 after termination, but not after a time limit.
        next_q: [..., A], the Q-values n steps later that choose the action.
        next_values: [..., A, N], the target network's values there.

    Returns:
        [..., N].
    """
    return next_values.of_action(next_q.argmax(dim=-1)).bellman_backup(reward, discount)


@torch.no_grad()
def expected_q_target(
    reward: Tensor, discount: Tensor, next_pi: Tensor, next_values: ValueDistribution
) -> ValueDistribution:
    """Return the expected-SARSA target R + Γ·Σ π(a|s')·Q⁻(s', a), as [..., A * N].

    `next_pi` [..., A] is the policy n steps later. The rest is as for `double_q_target`.
    """
    return next_values.mixture(next_pi).bellman_backup(reward, discount)


def td_loss(value: Tensor, target: Tensor, huber: bool) -> Tensor:
    """Return the Huber loss [...], or half the squared error, of `value` against `target`."""
    if huber:
        return functional.huber_loss(value, target, reduction="none")
    return 0.5 * (value - target).square()


def rbi_policy_loss(pi: Tensor, beta_logits: Tensor) -> Tensor:
    """Return KL(π‖β) [...], which fits the policy network β to the policy π that acted.

    Both inputs are [..., A], and only `beta_logits` gets a gradient.
    """
    return kl_to_logits(pi, beta_logits)


def value_gap(pi: Tensor, beta: Tensor, q: Tensor, floor: float) -> Tensor:
    """Return the value at stake between two policies, Σ|Q·(β - π)|, relative to a |V| above 1.

    The inputs are [..., A] and the result is [...]. `floor` keeps it positive where they agree.
    """
    return smaller_priority((q * (beta - pi)).abs().sum(dim=-1), expected_value(pi, q), floor)


def td_priority(td_error: Tensor, floor: float) -> Tensor:
    """Return the replay priority |δ| + floor (Schaul et al. 2016), in the shape of `td_error`."""
    return td_error.abs() + floor


def relative_priority(td_error: Tensor, value: Tensor, floor: float) -> Tensor:
    """Return the priority |δ| / |V| [...], with `floor` added above and below."""
    return td_priority(td_error, floor) / (value.abs() + floor)


def smaller_priority(td_error: Tensor, value: Tensor, floor: float) -> Tensor:
    """Return the priority min(|δ|, |δ| / |V|) [...], in a form that is safe where V is 0."""
    return td_priority(td_error, floor) / value.abs().clamp(min=1)


def sequence_priority(priority: Tensor, valid: Tensor, eta: float) -> Tensor:
    """Return R2D2's priority [B] of sequences: eta·max + (1 - eta)·mean over their valid steps.

    `priority` and `valid` are [L, B].
    """
    priority = torch.where(valid, priority, 0)
    mean = priority.sum(dim=0) / valid.sum(dim=0).clamp(min=1)
    return mean.lerp(priority.amax(dim=0), eta)


def clipped_policy_loss(log_ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """Return minus PPO's clipped objective [...] (Schulman et al. 2017).

    `log_ratio` [...] is that of the new policy over the old, and gets the gradient.
    """
    ratio = log_ratio.exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def clipped_value_loss(value: Tensor, old_value: Tensor, target: Tensor, clip: float) -> Tensor:
    """Return half the squared error [...] of `value`, as in OpenAI's PPO.

    With a `clip` above 0, it is no less than the error of a value held that near to `old_value`.
    """
    loss = (value - target).square()
    if clip:
        clipped = value.clamp(old_value - clip, old_value + clip)
        loss = loss.maximum((clipped - target).square())
    return 0.5 * loss


def standardised(values: Tensor, valid: Tensor) -> Tensor:
    """Return `values` [...] with mean 0 and sample deviation 1 over those that are `valid`.

    A single valid value is returned as it is.
    """
    # Masked sums, since selecting the valid values would make the host wait for a GPU.
    count = valid.sum()
    centred = values - (values * (valid / count)).sum()
    deviation = ((centred.square() * valid).sum() / (count - 1).clamp(min=1)).sqrt()
    return torch.where(count > 1, centred / (deviation + 1e-8), values)
