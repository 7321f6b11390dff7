"""Settings of on-policy learners."""

from typing import Annotated, Literal

from pydantic import Field

from rbi.algorithms.common.settings import AgentSettings
from rbi.settings import (
    FIXED,
    SCHEDULED,
    Fraction,
    NonNegative,
    Positive,
    Size,
    SizeOrZero,
    settings,
)


@settings
class OnPolicySettings(AgentSettings):
    """Settings of every on-policy learner."""

    batch: Annotated[int, Field(ge=1, le=10**8)] = 1024
    """Steps, from any actors, that an update waits for. It takes whole chunks."""
    epochs: Size = 4
    """Passes over those steps."""
    minibatches: Size = 4
    """Gradient steps in a pass. With an LSTM, each takes whole environments."""
    gae_lambda: Fraction = 0.95
    """0 trusts the value head after one step; 1 sums the rewards to the rollout's end."""
    objective: Literal["clipped", "plain"] = "clipped"
    """PPO's, or the plain policy gradient: the log-probability times the advantage."""
    baseline: bool = True
    """Subtract the value from the return. Off, it is still fitted, and follows a time limit."""
    whole_episodes: bool = False
    """Train on a step only once its episode has ended, so that its whole return is known."""
    clip_range: Annotated[Positive, SCHEDULED] = 0.2
    """The clipped objective ignores changes in an action's chance beyond this share."""
    value_clip: NonNegative = 0.0
    """The value loss is no less than that of a value held this near its old one; 0 is off."""
    value_weight: Annotated[NonNegative, SCHEDULED] = 0.5
    """The weight of the value loss, which is half the squared error."""
    entropy_weight: Annotated[NonNegative, SCHEDULED] = 0.0
    """The weight of the entropy bonus."""
    normalise_advantages: bool = True
    """Standardise the advantages of each minibatch."""
    normalise_rewards: Annotated[bool, FIXED] = False
    """Divide rewards by the running deviation of the discounted return, before reward.clip."""
    max_policy_lag: SizeOrZero = 0
    """Updates by which an actor's weights may be behind. From 1 on, actors play during updates."""
    v_trace: bool = False
    """Correct the advantages and the value targets for that lag."""
    initial_log_std: Annotated[float, Field(ge=-20, le=5), FIXED] = 0.0
    """Of continuous actions, whose bounds count as -1 and 1."""
    eval_mode: Literal["sampled", "greedy"] = "sampled"
    """Evaluate the policy as it acts, or its likeliest actions."""
