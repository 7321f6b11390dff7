"""The improvement step from a policy beta to a better policy pi, given Q-values."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, cast, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike
from pydantic import ValidationError
from torch import Tensor

from rbi.algorithms.common.exploration import uniform_policy
from rbi.errors import RbiError, did_you_mean
from rbi.interfaces import BEHAVIOURAL, ImprovementKind, Tensors
from rbi.networks.counts import COUNTS
from rbi.ops import improvement
from rbi.ops.distributions import entropy
from rbi.ops.values import expected_value
from rbi.settings import FIXED, SCHEDULED, Fraction, NonNegative, Positive, settings

_SUM_TOLERANCE = 0.01
"""Wide enough for probabilities that were rounded to bfloat16."""
PAPER_STEPS = ("reroute", "tv", "ppo", "kl", "greedy")
"""The steps that RBI's paper compares."""
COUNTING_STEPS = ("spibb", "soft_spibb")
"""The steps that need to know how often a data set has each action at a state."""


@settings
class ImprovementSettings:
    """The improvement step from beta to pi."""

    step: Annotated[ImprovementKind, FIXED] = "reroute"
    """What limits the step: bounds on pi/beta, total variation, PPO's clip, KL, nothing, BCQ's
    filter, or in `offline` the counts of the data's actions."""
    c_min: Annotated[float, SCHEDULED] = 0.1
    """The lower bound of "reroute" on pi/beta, for every action; with 1, pi is beta."""
    c_max: Annotated[float, SCHEDULED] = 2.0
    """The upper bound of "reroute" on pi/beta. A higher one is greedier, and trusts Q more."""
    beta_floor: Fraction = 0.0
    """The weight of the uniform policy that is mixed into beta in the lower bound."""
    delta: Annotated[Fraction, SCHEDULED] = 0.25
    """The largest total variation between pi and beta, for "tv"."""
    epsilon: Annotated[NonNegative, SCHEDULED] = 0.5
    """The clip range of "ppo", which gains nothing from a pi/beta above 1 plus this."""
    temperature: Annotated[Positive, SCHEDULED] = 1.0
    """For "kl", pi is beta * exp(Q / temperature), with Q in the units of the shaped rewards."""
    threshold: Annotated[Fraction, SCHEDULED] = 0.3
    """The step "bcq" keeps to actions with this fraction of beta's highest probability or more."""
    least_count: Annotated[NonNegative, SCHEDULED] = 10.0
    """The step "spibb" changes an action's probability only if the data has it this often."""
    budget: Annotated[NonNegative, SCHEDULED] = 0.1
    """The most that "soft_spibb" lets the sum of |pi - beta| / √count be."""
    c_greedy: Annotated[Fraction, SCHEDULED] = 0.1
    """The weight of the greedy policy that is mixed into pi after any step."""

    def __post_init__(self) -> None:
        if not 0 <= self.c_min <= 1 <= self.c_max:
            raise ValueError(
                f"c_min={self.c_min}, c_max={self.c_max} are not valid bounds on "
                "pi/beta. Set c_min in [0, 1] and c_max to 1 or more"
            )

    @property
    def eval_modes(self) -> tuple[str, str]:
        return "rerouted" if self.step == "reroute" else self.step, BEHAVIOURAL


def steps_for(config: Mapping[str, Any]) -> list[str]:
    """Return the improvement steps that a run with these config values can take."""
    has_counts = config.get("count_bits", 0) > 0
    return [one for one in get_args(ImprovementKind) if has_counts or one not in COUNTING_STEPS]


def improved_policy(outputs: Tensors, mode: str, settings: ImprovementSettings) -> Tensor:
    """Return pi [..., A], or beta in its mode, from `logits`, and `q` in the rewards' units."""
    beta = outputs["logits"].softmax(dim=-1)
    if mode == BEHAVIOURAL:
        return beta
    floor = beta.lerp(uniform_policy(outputs), settings.beta_floor)
    return _improve(beta, outputs["q"], settings, floor, outputs.get(COUNTS))


@torch.no_grad()
def improvement_metrics(outputs: Tensors, pi: Tensor) -> dict[str, Tensor]:
    """Return beta's entropy, its distance from pi, and the gain that Q predicts, each [...]."""
    beta = outputs["logits"].softmax(dim=-1)
    return {
        "policy/beta_entropy": entropy(beta),
        "step/distance": (pi - beta).abs().sum(dim=-1) / 2,
        "step/predicted_gain": expected_value(pi - beta, outputs["q"]),
    }


def improve(
    beta: Tensor | ArrayLike,
    q: Tensor | ArrayLike,
    step: str = "reroute",
    *,
    c_min: float = ImprovementSettings.c_min,
    c_max: float = ImprovementSettings.c_max,
    delta: float = ImprovementSettings.delta,
    epsilon: float = ImprovementSettings.epsilon,
    temperature: float = ImprovementSettings.temperature,
    c_greedy: float = 0.0,
    threshold: float = ImprovementSettings.threshold,
    counts: Tensor | ArrayLike | None = None,
    least_count: float = ImprovementSettings.least_count,
    budget: float = ImprovementSettings.budget,
) -> Any:
    """Return the policy pi [..., A] that one improvement step makes of beta.

    Args:
        beta: [..., A], probabilities.
        q: [..., A], action values. Its leading axes and beta's are broadcast.
        step: "reroute" (c_min, c_max), "tv" (delta), "ppo" (epsilon), "kl" (temperature),
            "greedy", "bcq" (threshold), "spibb" (least_count) or "soft_spibb" (budget). The numbers
            mean what the config keys `rbi.*` do.
        counts: [..., A], how often the data has each action at the state. The last two need it.

    Returns:
        A tensor if either input is one, and otherwise a numpy array.

    Raises:
        RbiError: The shapes do not match, beta is not a distribution, or a bound is not valid.
    """
    if step not in (steps := get_args(ImprovementKind)):
        offer = did_you_mean(str(step), steps)
        raise RbiError(f"There is no step {step!r}.{offer} The steps are {', '.join(steps)}.")
    given: dict[str, Any] = {"step": step, "c_min": c_min, "c_max": c_max, "c_greedy": c_greedy}
    given |= {"delta": delta, "epsilon": epsilon, "temperature": temperature}
    given |= {"threshold": threshold, "least_count": least_count, "budget": budget}
    try:
        checked = ImprovementSettings(**given)
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        raise RbiError(": ".join([*map(str, first["loc"]), problem]) + ".") from None
    tensors = _as_tensors(beta, q)
    seen = _as_counts(counts, tensors[0]) if step in COUNTING_STEPS else None
    pi = _improve(*tensors, checked, counts=seen)
    return pi if torch.is_tensor(beta) or torch.is_tensor(q) else pi.numpy()


def _improve(
    beta: Tensor,
    q: Tensor,
    settings: ImprovementSettings,
    floor: Tensor | None = None,
    counts: Tensor | None = None,
) -> Tensor:
    best = improvement.greedy(q)
    match settings.step:
        case "reroute":
            pi = improvement.max_reroute(beta, q, settings.c_min, settings.c_max, floor)
        case "tv":
            pi = improvement.max_total_variation(beta, q, settings.delta)
        case "ppo":
            pi = improvement.max_ppo(beta, q, settings.epsilon)
        case "kl":
            pi = improvement.forward_kl(beta, q, settings.temperature)
        case "greedy":
            pi = best
        case "bcq":
            pi = improvement.bcq(beta, q, settings.threshold)
        case "spibb":
            pi = improvement.spibb(beta, q, cast(Tensor, counts), settings.least_count)
        case "soft_spibb":
            pi = improvement.soft_spibb(beta, q, cast(Tensor, counts), settings.budget)
    return pi.lerp(best, settings.c_greedy)


def _as_counts(counts: Tensor | ArrayLike | None, beta: Tensor) -> Tensor:
    """Check a user's counts, and give them beta's shape, type and device."""
    with suppress(RuntimeError, TypeError):
        if ((seen := torch.as_tensor(counts).to(beta).expand_as(beta)) >= 0).all():
            return seen
    raise RbiError(f"This step needs counts of 0 or more, for the shape {tuple(beta.shape)}.")


def _as_tensors(*inputs: Tensor | ArrayLike) -> tuple[Tensor, Tensor]:
    """Check a user's beta and q, and give them one shape, type and device."""
    like = next((one for one in inputs if isinstance(one, Tensor)), torch.zeros(()).double())
    dtype = torch.promote_types(like.dtype, torch.float32)
    beta, q = (
        (one if isinstance(one, Tensor) else torch.tensor(np.array(one, float))).to(
            like.device, dtype
        )
        for one in inputs
    )
    sides = zip(reversed(beta.shape), reversed(q.shape), strict=False)
    same_actions = beta.ndim > 0 and beta.shape[-1:] == q.shape[-1:]
    if not same_actions or any(a != b and 1 not in (a, b) for a, b in sides):
        raise RbiError(
            f"beta has shape {tuple(beta.shape)} and q has {tuple(q.shape)}. Give both the actions "
            "as their last axis, and leading axes that broadcast."
        )
    total = beta.sum(dim=-1, keepdim=True)
    if not ((beta >= 0).all() and ((total - 1).abs() <= _SUM_TOLERANCE).all()):
        raise RbiError("beta has to be probabilities that sum to 1. Take the softmax of logits.")
    if not q.isfinite().all():
        raise RbiError("q holds NaN or infinity. Give a forbidden action a low, finite value.")
    return torch.broadcast_tensors(beta / total, q)
