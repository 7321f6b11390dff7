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
    """The network that acts, in [-1, 1]."""

    kind: Annotated[Literal["deterministic", "gaussian", "sde"], FIXED] = "deterministic"
    """One action; or a squashed Gaussian that is paid for its entropy, with "sde" that of gSDE."""
    update_every: PositiveCount = 1
    """It is trained, and the target networks move, at one update in so many."""
    saturation_cost: NonNegative = 0.0
    """A deterministic one pays this for each squared unit of tanh's input beyond -2 or 2."""
    sde_log_std: Annotated[float, Field(ge=-20, le=2), FIXED] = -3.0
    """Of each entry of gSDE's matrix, at the start."""


@settings
class CriticSettings:
    """The networks that value an action."""

    count: Annotated[int, Field(ge=1, le=256), FIXED] = 1
    """How many there are."""
    hidden: Annotated[tuple[Size, ...], FIXED] = ()
    """Their widths, if not those of network.hidden."""
    target: Literal["lowest", "mean"] = "lowest"
    """The target takes the critic of the lowest mean, or the mixture of all."""
    drop: SizeOrZero = 0
    """So many quantiles for each critic are dropped from the top of that mixture, as in TQC."""
    guide: Literal["first", "lowest", "mean"] = "lowest"
    """The value that the policy climbs."""
    smoothing: Annotated[NonNegative, SCHEDULED] = 0.0
    """The deviation of noise on the target's action, as in TD3."""
    smoothing_limit: NonNegative = 0.5
    """That noise is held within plus and minus this."""


@settings
class EntropySettings:
    """The bonus of a policy that is not deterministic."""

    temperature: Annotated[Positive, SCHEDULED] = 1.0
    """The reward for a nat of entropy; if it is learnt, at the start."""
    learn: bool = True
    """Move the temperature so that the entropy meets its target."""
    target: Annotated[float, SCHEDULED] = -1.0
    """In nats, for each of the action's numbers."""


@settings
class NoiseSettings:
    """An environment of rank r in (0, 1) gets noise of deviation scale * lowest_share ** r."""

    kinds: tuple[NoiseKind, ...] = ()
    """The environments are divided among these. By default "policy" if it draws, or "gaussian"."""
    scale: Annotated[NonNegative, SCHEDULED] = 0.1
    """The top of the ladder, in actions of [-1, 1]. It has no bearing on "policy"."""
    lowest_share: Fraction = 1.0
    """How far down it reaches; with 1, all environments explore alike."""
    ou_pull: Annotated[float, Field(gt=0, le=1)] = 0.15
    """The share of its value that "ou" noise forgets at each step."""
    sde_steps: PositiveCount = 8
    """Steps for which an environment keeps its gSDE matrix."""
    random_share: Annotated[Fraction, SCHEDULED] = 0.0
    """The chance of a uniformly random action."""
    random_updates: Count = 1
    """Actors play uniformly until the learner has made this many updates."""


@settings
class ActorCriticSettings(OffPolicySettings):
    """Settings of every actor-critic."""

    target_rate: Annotated[float, Field(gt=0, le=1), SCHEDULED] = 0.005
    """The share of the way by which the target networks move."""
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
