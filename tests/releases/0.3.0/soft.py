# soft.py
import torch
from torch.nn.functional import huber_loss, one_hot

import rbi


def of_action(values, action):
    return values.gather(-1, action[..., None]).squeeze(-1)


def soft_value(logits, critics, temperature):
    """The policy's mean of the lower critic, plus the bonus for its entropy."""
    q = torch.minimum(critics["q"], critics["twin"]).detach()
    return (logits.softmax(dim=-1) * (q - temperature * logits.log_softmax(dim=-1))).sum(dim=-1)


class Soft(rbi.Algorithm):
    base = "dqn"
    defaults = {
        "exploration.base": 0.0,  # The policy explores by itself.
        "n_step": 3,
        "network.shared_torso": False,
    }

    class Settings:
        temperature: float = 0.2
        """What a nat of entropy is worth, in rewards."""

    def heads(self, actions):
        return {"logits": actions, "twin": actions}

    def policy(self, outputs, chances, explores):
        logits = outputs["logits"]
        if explores:
            return logits.softmax(dim=-1)
        return one_hot(logits.argmax(dim=-1), logits.shape[-1])

    def loss(self, steps):
        now, temperature = steps.outputs, self.settings.temperature
        later = soft_value(steps.later["logits"], steps.target_later, temperature)
        target = steps.reward + steps.discount * later
        critics = sum(
            huber_loss(of_action(now[name], steps.action), target, reduction="none")
            for name in ("q", "twin")
        )
        actor = -soft_value(now["logits"], now, temperature)
        return {
            "loss": critics + actor,
            "priority": target - steps.value,
            "critics": critics,
            "entropy": torch.distributions.Categorical(logits=now["logits"]).entropy(),
        }
