"""The public types and parts for writing an algorithm.

docs/how-to/own-algorithm.md and docs/how-to/whole-algorithm.md show how to use them.
"""

from rbi.algorithms.actor_critic.steps import ActorSteps, CriticSteps
from rbi.algorithms.common.ema import TargetNetwork
from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.rewards import shaped_rewards
from rbi.algorithms.common.settings import AgentSettings, ReplayAgentSettings
from rbi.algorithms.common.spec import Preset
from rbi.algorithms.common.transitions import n_step_returns, two_ends
from rbi.algorithms.extension.method import Method, ModelPolicy, ModelTrainer
from rbi.algorithms.extension.steps import (
    ActingStep,
    LossSteps,
    RewardSteps,
    StepAhead,
    Steps,
    UpdateContext,
)
from rbi.algorithms.on_policy.trainer import OnPolicySteps
from rbi.algorithms.q_learning.steps import QSteps
from rbi.interfaces import (
    Arrays,
    Batch,
    BatchSpec,
    ExportablePolicy,
    Hardware,
    Policy,
    PolicyOutput,
    Progress,
    ReplayPlan,
    Spaces,
    Tensors,
    Trainer,
    Update,
    ValueHead,
)
from rbi.settings import (
    FIXED,
    SCHEDULED,
    Count,
    Discount,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Share,
    Size,
    SizeOrZero,
    settings,
)

__all__ = [
    "FIXED",
    "SCHEDULED",
    "ActingStep",
    "ActorSteps",
    "AgentSettings",
    "Arrays",
    "Batch",
    "BatchSpec",
    "Count",
    "CriticSteps",
    "Discount",
    "ExportablePolicy",
    "Fraction",
    "Hardware",
    "LossSteps",
    "Method",
    "ModelPolicy",
    "ModelTrainer",
    "NonNegative",
    "OnPolicySteps",
    "Optimiser",
    "Policy",
    "PolicyOutput",
    "Positive",
    "PositiveCount",
    "Preset",
    "Progress",
    "QSteps",
    "ReplayAgentSettings",
    "ReplayPlan",
    "RewardSteps",
    "Share",
    "Size",
    "SizeOrZero",
    "Spaces",
    "StepAhead",
    "Steps",
    "TargetNetwork",
    "Tensors",
    "Trainer",
    "Update",
    "UpdateContext",
    "ValueHead",
    "n_step_returns",
    "settings",
    "shaped_rewards",
    "two_ends",
]
