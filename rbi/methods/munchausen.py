"""Munchausen RL (Vieillard et al. 2020). With π = softmax(Q⁻/τ), from the target network Q⁻:

TD target   y = R + alpha·clip(τ·ln π(a|s), floor, 0) + Γ·Σ π(a'|s')·(Q⁻(s', a') - τ·ln π(a'|s'))
"""

from typing import Annotated

import rbi
from rbi import core, ops


class Munchausen(rbi.Algorithm):
    """Munchausen RL: the scaled log-policy is added to the reward, and the maximum is soft."""

    section = "munchausen"

    class Settings:
        enabled: bool = False
        """Use Munchausen's TD target. It has no maximum, so `double` then has no effect."""
        temperature: Annotated[core.Positive, core.SCHEDULED] = 0.03
        """Tau, the temperature of the softmax policy."""
        alpha: Annotated[core.Fraction, core.SCHEDULED] = 0.9
        """The weight of the log-policy in the reward. With 0, this is soft Q-learning."""
        floor: float = -1.0
        """Tau times the log-policy is clipped at this from below."""

    def change_target(self, steps: core.QSteps) -> ops.ValueDistribution:
        own, tau = self.settings.munchausen, self.settings.munchausen.temperature
        log_pi = (steps.q_values(steps.target_outputs) / tau).log_softmax(dim=-1)
        bonus = own.alpha * (tau * ops.of_action(log_pi, steps.action)).clamp(min=own.floor)
        next_log_pi = (steps.q_values(steps.next_target_outputs) / tau).log_softmax(dim=-1)
        next_pi = next_log_pi.exp()[..., None]
        # This averages quantiles, as M-IQN does, and mixes probabilities on fixed atoms.
        atoms, probs = steps.distribution(steps.next_target_outputs)
        soft_atoms = (next_pi * (atoms - tau * next_log_pi[..., None])).sum(dim=-2)
        next_value = ops.ValueDistribution(soft_atoms, (next_pi * probs).sum(dim=-2))
        return next_value.bellman_backup(steps.reward + bonus, steps.discount)
