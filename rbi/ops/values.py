"""State values from action values."""

from torch import Tensor


def of_action(values: Tensor, action: Tensor) -> Tensor:
    """Pick `action` [...] from `values` [..., A]."""
    return values.gather(-1, action.long().unsqueeze(-1)).squeeze(-1)


def expected_value(pi: Tensor, q: Tensor) -> Tensor:
    """The mean [...] of `q` [..., A] under the policy `pi` [..., A]."""
    return (pi * q).sum(dim=-1)


def rescale(value: Tensor, eps: float) -> Tensor:
    """R2D2's h(x) = sign(x)(sqrt(|x| + 1) - 1) + eps·x, in a form with no cancellation near 0."""
    return value / ((value.abs() + 1).sqrt() + 1) + eps * value


def unscale(scaled: Tensor, eps: float) -> Tensor:
    """The inverse of `rescale`. The textbook form loses three digits in float32."""
    size, b = scaled.abs(), 1 + 2 * eps
    root = 2 * size / (b + (b**2 + 4 * eps * size).sqrt())
    return scaled.sign() * root * (root + 2)
