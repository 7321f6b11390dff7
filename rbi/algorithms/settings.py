"""Settings that every algorithm has."""

from dataclasses import field
from typing import Annotated

from pydantic import Field

from rbi.algorithms.optimiser import OptimiserSettings
from rbi.algorithms.rewards import RewardSettings
from rbi.algorithms.schedules import Schedules
from rbi.networks.settings import NetworkSettings
from rbi.settings import FIXED, Fraction, settings


@settings
class AgentSettings:
    """Settings of every algorithm."""

    discount: Fraction = 0.99
    """Gamma."""
    random_shift: Annotated[int, Field(ge=0, le=32)] = 0
    """Images are moved by up to this many pixels each way before they are trained on."""
    schedule: Schedules = field(default_factory=dict)
    """By key, the [share of the run, value] points that a setting moves through, from its own."""
    network: Annotated[NetworkSettings, FIXED] = field(default_factory=NetworkSettings)
    optimiser: OptimiserSettings = field(default_factory=OptimiserSettings)
    reward: RewardSettings = field(default_factory=RewardSettings)
