"""Selecting and averaging Q-values, and R2D2's value rescaling."""

from typing import NamedTuple

from torch import Tensor


def of_action(values: Tensor, action: Tensor) -> Tensor:
    """Return the entries [...] of `values` [..., A] that `action` [...] selects."""
    return values.gather(-1, action.long().unsqueeze(-1)).squeeze(-1)


def expected_value(pi: Tensor, q: Tensor) -> Tensor:
    """Return the mean [...] of `q` [..., A] under the policy `pi` [..., A]."""
    return (pi * q).sum(dim=-1)


class ValueTransform(NamedTuple):
    """R2D2's h(x) = sign(x)(√(|x| + 1) - 1) + eps·x, or the identity if `eps` is 0.

    Both directions are in forms that keep float32's precision near 0, where the textbook forms
    lose three digits.
    """

    eps: float = 0.0

    def forward(self, value: Tensor) -> Tensor:
        """Apply h: from the units of the rewards to those of the network."""
        if not self.eps:
            return value
        return value / ((value.abs() + 1).sqrt() + 1) + self.eps * value

    def inverse(self, scaled: Tensor) -> Tensor:
        """Apply h⁻¹: from the units of the network to those of the rewards."""
        if not self.eps:
            return scaled
        size, b = scaled.abs(), 1 + 2 * self.eps
        root = 2 * size / (b + (b**2 + 4 * self.eps * size).sqrt())
        return scaled.sign() * root * (root + 2)
