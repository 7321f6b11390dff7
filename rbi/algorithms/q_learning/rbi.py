"""RBI (Sarafian, Tamar and Kraus 2020): Q-learning whose policy improves in bounded steps.

Actors follow pi, the best policy by Q that stays within fixed ratios of the policy network's beta.
The learner fits beta to the stored pi, and Q to its expected n-step return.
"""

from dataclasses import field
from functools import partial
from typing import Annotated, Literal

import torch
from torch import Tensor

from rbi.algorithms.common.policy_improvement import StepSettings, policy_of, step_metrics
from rbi.algorithms.q_learning import presets as shared
from rbi.algorithms.q_learning.algorithm import QLearning
from rbi.algorithms.q_learning.rule import Bootstrap, QRule
from rbi.algorithms.q_learning.settings import QSettings
from rbi.algorithms.registry import AlgorithmSpec, Preset
from rbi.interfaces import BEHAVIOURAL, EXPLORE, Array, Arrays, Progress, Tensors
from rbi.networks.heads import Head
from rbi.networks.network import HeadFactory
from rbi.ops.distributional import ValueDistribution
from rbi.ops.distributions import kl_to_logits
from rbi.ops.values import expected_value
from rbi.settings import SCHEDULED, NonNegative, settings


@settings
class RuleSettings(StepSettings):
    """RBI's step from beta to pi, and the points on which its paper and its code differ."""

    policy_weight: Annotated[NonNegative, SCHEDULED] = 1.0
    """The weight of the policy loss against the Q loss."""
    target_policy: Literal["network", "stored", "rerouted"] = "network"
    """Pi in the Q target: the target net's beta, the actor's pi, or the target nets' step."""
    priority: Literal["td", "relative", "smaller"] = "td"
    """|TD error|, that over |V|, or the smaller of the two."""
    policy_weighting: Literal["importance", "value_gap"] = "importance"
    """Weigh the policy loss like the Q loss, or by the value at stake between beta and pi."""
    explore_above_score: bool = False
    """The ladder applies only once an episode scores 1 - rank times the evaluations' high score."""


@settings
class RbiSettings(QSettings):
    """Settings of RBI."""

    rbi: RuleSettings = field(default_factory=RuleSettings)

    def __post_init__(self) -> None:
        if not self.double:
            raise ValueError(
                "RBI's target has no maximum for `double` to change. See rbi.target_policy"
            )


class RbiRule(QRule):
    settings: RbiSettings
    online_bootstrap_heads = ()

    def __init__(self, settings: RbiSettings) -> None:
        super().__init__(settings)
        self.eval_modes = settings.rbi.eval_modes

    def heads(self, actions: int) -> dict[str, HeadFactory]:
        return super().heads(actions) | {"logits": partial(Head, outputs=actions)}

    def policy(self, outputs: Tensors, mode: str) -> Tensor:
        return policy_of(self._in_reward_units(outputs), mode, self.settings.rbi)

    def stored_fields(self, pi: Array) -> Arrays:
        return {"pi": pi}

    def explores(self, score: Array, rank: Array, progress: Progress) -> Array | bool:
        if not self.settings.rbi.explore_above_score or progress.high_score is None:
            return True
        return score >= (1 - rank) * progress.high_score

    def bootstrap(self, later: Bootstrap, steps: Tensors) -> ValueDistribution:
        source = self.settings.rbi.target_policy
        mode = BEHAVIOURAL if source == "network" else EXPLORE
        pi = self.policy(later.target, mode)
        if source == "stored":
            # No pi is stored with a cut-off episode's last observation.
            place = later.place[..., None]
            acted = steps["valid"][..., None].take_along_dim(place, dim=0)
            pi = torch.where(acted, steps["pi"].take_along_dim(place, dim=0), pi)
        return later.returns.under(pi)

    def acting_value(self, q: Tensor, steps: Tensors) -> Tensor:
        return expected_value(steps["pi"], q)

    def priority(self, error: Tensor, value: Tensor) -> Tensor:
        if self.settings.rbi.priority == "td":
            return super().priority(error, value)
        if self.settings.rbi.priority == "relative":
            return super().priority(error, value) / super().priority(value, value)
        return self._smaller(error, value)

    def extra_loss(self, outputs: Tensors, steps: Tensors) -> tuple[Tensor, Tensors]:
        pi, beta = steps["pi"], outputs["logits"].detach().softmax(dim=-1)
        loss = kl_to_logits(pi, outputs["logits"])
        weight = steps["weight"]
        if self.settings.rbi.policy_weighting == "value_gap":
            q = outputs["q"].detach()
            at_stake = self._smaller((q * (beta - pi)).abs().sum(dim=-1), expected_value(pi, q))
            weight = (
                at_stake / steps.get("priority", 1.0)
            ) ** self.settings.replay.priority_exponent
            weight = weight / (weight * steps["valid"]).max()
        metrics = step_metrics(self._in_reward_units(outputs), self.settings.rbi)
        return self.settings.rbi.policy_weight * weight * loss, {"loss/policy": loss, **metrics}

    def _in_reward_units(self, outputs: Tensors) -> Tensors:
        return {**outputs, "q": self.units.inverse(outputs["q"].detach())}

    def _smaller(self, error: Tensor, value: Tensor) -> Tensor:
        """min(|error|, |error| / |value|), in a form that is safe where the value is 0."""
        return super().priority(error, value) / value.abs().clamp(min=1)


class Rbi(QLearning):
    rule_type = RbiRule


_PAPER = {
    "batch": 128,
    "replay_ratio": 0.5,
    "loss": "squared",
    "replay.priority_exponent": 0.5,
    "exploration.random_updates": 2500,
}
_PAPER_ACTORS = {"actors.chunk_steps": 50, "actors.reload_every": 1000}
# Beta learns from the stored pi, so it improves by one bounded step for each turnover of replay.
QUICK_RULE = {
    "rbi.policy_weight": 0.05,
    "rbi.target_policy": "rerouted",
    "replay.capacity": 30_000,
}

RECIPE = AlgorithmSpec(
    settings=RbiSettings,
    build=Rbi,
    presets={
        "paper": Preset(
            _PAPER | shared.PAPER_IMAGES | _PAPER_ACTORS, _PAPER | shared.PAPER_VECTORS
        ),
        "quick": Preset(shared.QUICK_IMAGES | QUICK_RULE, shared.QUICK_VECTORS | QUICK_RULE),
    },
)
