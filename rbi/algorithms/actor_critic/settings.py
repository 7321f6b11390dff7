"""Settings that all actor-critics share."""

from dataclasses import field
from typing import Annotated, Literal

from pydantic import Field

from rbi.algorithms.common.settings import OffPolicySettings
from rbi.settings import (
    FIXED,
    SCHEDULED,
    Count,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Size,
    SizeOrZero,
    settings,
)

NoiseKind = Literal["policy", "gaussian", "ou", "parameter"]


@settings
class PolicySettings:
    """The policy network, whose actions lie in [-1, 1]."""

    kind: Annotated[Literal["deterministic", "gaussian", "sde"], FIXED] = "deterministic"
    """A deterministic policy; or with an entropy bonus, a squashed Gaussian or gSDE ("sde")."""
    update_every: PositiveCount = 1
    """Train the policy, and move the target networks, once in this many updates."""
    saturation_cost: NonNegative = 0.0
    """For a deterministic policy, the weight of a squared penalty on tanh's input beyond ±2."""
    sde_log_std: Annotated[float, Field(ge=-20, le=2), FIXED] = -3.0
    """The initial log standard deviation of each entry of gSDE's noise matrix."""


@settings
class CriticSettings:
    """The critics: the networks that give an action's Q-value."""

    count: Annotated[int, Field(ge=1, le=256), FIXED] = 1
    """The number of critics."""
    hidden: Annotated[tuple[Size, ...], FIXED] = ()
    """The widths of the critics' hidden layers; by default, those of network.hidden."""
    target: Literal["lowest", "mean"] = "lowest"
    """The TD target takes the critic with the lowest mean, or the mixture of all."""
    drop: SizeOrZero = 0
    """Drop this many quantiles for each critic from the top of that mixture, as in TQC."""
    guide: Literal["first", "lowest", "mean"] = "lowest"
    """The critic whose value the policy maximises: the first, the lowest, or the mean of all."""
    smoothing: Annotated[NonNegative, SCHEDULED] = 0.0
    """The standard deviation of the noise on the TD target's action, as in TD3."""
    smoothing_limit: NonNegative = 0.5
    """Clip that noise to plus and minus this."""


@settings
class EntropySettings:
    """The entropy bonus of a stochastic policy."""

    temperature: Annotated[Positive, SCHEDULED] = 1.0
    """SAC's alpha, the weight of the entropy bonus. If it is learnt, this is its first value."""
    learn: bool = True
    """Learn the temperature, so that the entropy meets its target."""
    target: Annotated[float, SCHEDULED] = -1.0
    """The target entropy, in nats for each dimension of the action."""


@settings
class NoiseSettings:
    """Exploration noise. At rank r in (0, 1), its deviation is scale * lowest_share ** r."""

    kinds: tuple[NoiseKind, ...] = ()
    """The kinds of noise to use; by default "policy" if it samples, or "gaussian"."""
    scale: Annotated[NonNegative, SCHEDULED] = 0.1
    """The largest deviation of the noise, for actions in [-1, 1]. "policy" does not use it."""
    lowest_share: Fraction = 1.0
    """The smallest deviation, as a fraction of `scale`; with 1, all environments explore alike."""
    ou_pull: Annotated[float, Field(gt=0, le=1)] = 0.15
    """Theta of "ou" (Ornstein-Uhlenbeck) noise: the fraction by which it decays at each step."""
    sde_steps: PositiveCount = 8
    """Steps between new samples of an environment's gSDE noise matrix."""
    random_share: Annotated[Fraction, SCHEDULED] = 0.0
    """The probability of a uniformly random action."""
    random_updates: Count = 1
    """Actors take uniformly random actions until the learner has made this many updates."""


@settings
class ActorCriticSettings(OffPolicySettings):
    """Settings of every actor-critic."""

    target_rate: Annotated[float, Field(gt=0, le=1), SCHEDULED] = 0.005
    """Tau: the fraction of the way by which the target networks move to the online ones."""
    policy: PolicySettings = field(default_factory=PolicySettings)
    critics: CriticSettings = field(default_factory=CriticSettings)
    entropy: EntropySettings = field(default_factory=EntropySettings)
    exploration: NoiseSettings = field(default_factory=NoiseSettings)

    def __post_init__(self) -> None:
        if self.network.lstm or self.network.shared_torso:
            raise ValueError(
                "an actor-critic takes neither network.lstm nor network.shared_torso. For a "
                "history of observations, set env.stack"
            )
        if "policy" in self.exploration.kinds and not self.has_entropy:
            raise ValueError(
                'a deterministic policy can\'t explore by itself. Take "policy" out of '
                'exploration.kinds, or set policy.kind to "gaussian" or "sde"'
            )
        has_quantiles = self.value.kind in ("quantile", "implicit")
        most = self.value.atoms - 1 if has_quantiles and self.critics.target == "mean" else 0
        if self.critics.drop > most:
            raise ValueError(
                f'critics.drop={self.critics.drop} needs critics.target = "mean", a value.kind of '
                "quantiles, and more value.atoms than that. Set those, or critics.drop to 0"
            )

    @property
    def has_entropy(self) -> bool:
        return self.policy.kind != "deterministic"

    @property
    def noise_kinds(self) -> tuple[NoiseKind, ...]:
        return self.exploration.kinds or (("policy",) if self.has_entropy else ("gaussian",))
