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
    """Steps, from any actors, that an update waits for. It is rounded up to whole chunks."""
    epochs: Size = 4
    """Passes over each batch."""
    minibatches: Size = 4
    """Gradient steps in each epoch. With an LSTM, a minibatch is made of whole rollouts."""
    gae_lambda: Fraction = 0.95
    """Lambda of GAE: 0 bootstraps after one step, and 1 sums the rewards to the rollout's end."""
    objective: Literal["clipped", "plain"] = "clipped"
    """PPO's clipped objective, or the plain policy gradient: log-probability times advantage."""
    baseline: bool = True
    """Subtract the value from the return. If off, the value still bootstraps at a time limit."""
    whole_episodes: bool = False
    """Train on a step only once its episode has ended, so that its whole return is known."""
    clip_range: Annotated[Positive, SCHEDULED] = 0.2
    """Epsilon of the clipped objective, which clips the probability ratio to 1 ± this."""
    value_clip: NonNegative = 0.0
    """The clip range of the value loss, around the value before the update; 0 is off."""
    value_weight: Annotated[NonNegative, SCHEDULED] = 0.5
    """The weight of the value loss, which is half the squared error."""
    entropy_weight: Annotated[NonNegative, SCHEDULED] = 0.0
    """The weight of the entropy bonus."""
    normalise_advantages: bool = True
    """Standardise the advantages of each minibatch."""
    normalise_rewards: Annotated[bool, FIXED] = False
    """Divide rewards by the running deviation of the discounted return, before reward.clip."""
    max_policy_lag: SizeOrZero = 0
    """Updates by which an actor's weights may be behind. From 1 on, actors act during updates."""
    v_trace: bool = False
    """Correct the advantages and the value targets for the actors' lag, by V-trace."""
    initial_log_std: Annotated[float, Field(ge=-20, le=5), FIXED] = 0.0
    """The initial log standard deviation of continuous actions, whose bounds count as ±1."""
    eval_mode: Literal["sampled", "greedy"] = "sampled"
    """Evaluate with sampled actions, or with the most probable ones."""
