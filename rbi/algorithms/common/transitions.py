"""The n-step returns of a batch from a replay buffer, and the observations at their two ends."""

import torch
from torch import Tensor

from rbi.algorithms.common.rewards import shaped_rewards
from rbi.algorithms.common.settings import ReplayAgentSettings
from rbi.interfaces import Batch, Tensors
from rbi.ops.returns import NStep, n_step_return


def n_step_returns(
    batch: Batch,
    settings: ReplayAgentSettings,
    length: int = 1,
    reward: Tensor | None = None,
    discount: float | None = None,
) -> NStep:
    """Return the n-step returns [length, B] from the first steps of each window.

    The rewards are shaped as the settings say, unless another `reward` [T, B] is given.
    """
    shaped, ends = shaped_rewards(batch, settings.reward)
    reward, end = shaped if reward is None else reward, length + settings.n_step
    gamma = settings.discount if discount is None else discount
    return n_step_return(reward[:end], ends[:end], batch.valid[:end], gamma, settings.n_step)


def two_ends(batch: Batch, horizon: Tensor) -> Tensors:
    """Return the observations [2, B, ...] at transitions' starts and `horizon` [1, B] steps on."""
    if all(len(values) == 2 for values in batch.inputs.values()):
        return batch.inputs
    time = torch.cat([torch.zeros_like(horizon), horizon])
    window = torch.arange(time.shape[1], device=time.device)
    return {name: values[time, window] for name, values in batch.inputs.items()}
