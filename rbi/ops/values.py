"""State values from action values."""

from torch import Tensor


def of_action(values: Tensor, action: Tensor) -> Tensor:
    """Pick `action` [...] from `values` [..., A]."""
    return values.gather(-1, action.long().unsqueeze(-1)).squeeze(-1)


def double_q_value(q_online: Tensor, q_target: Tensor) -> Tensor:
    """The target net's value [...] of the online net's best action (van Hasselt et al. 2016).

    Both inputs are [..., A].
    """
    return of_action(q_target, q_online.argmax(dim=-1))


def expected_value(pi: Tensor, q: Tensor) -> Tensor:
    """The mean [...] of `q` [..., A] under the policy `pi` [..., A]."""
    return (pi * q).sum(dim=-1)
