"""The update of GAIL."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from rbi.algorithms.common.optimiser import Optimiser, OptimiserSettings
from rbi.algorithms.common.schedules import current_settings
from rbi.algorithms.common.tensor_dict import slice_time
from rbi.algorithms.common.trainer import BaseTrainer
from rbi.algorithms.gail.discriminator import Discriminator, discriminator_loss, imitation_reward
from rbi.algorithms.gail.settings import GailSettings
from rbi.interfaces import Arrays, Batch, Progress, Tensors, Trainer, Update, never


class GailTrainer(BaseTrainer):
    """Fits the discriminator to a batch, and then trains the agent on it with GAIL's reward."""

    def __init__(
        self, settings: GailSettings, agent: Trainer, discriminator: Discriminator
    ) -> None:
        self._settings, self._agent, self._discriminator = settings, agent, discriminator
        self._optimiser = Optimiser(discriminator, OptimiserSettings(eps=1e-8))
        self.saved = {"agent": agent, "discriminator": discriminator, "optimiser": self._optimiser}

    def update(
        self, batch: Batch, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        expert, valid = batch.expert, batch.valid
        assert expert is not None
        steps = slice_time(self._discriminator_inputs(batch), 0, len(valid))
        agent_steps = {name: values[valid][None] for name, values in steps.items()}
        metrics = self._train_discriminator(self._discriminator_inputs(expert), agent_steps)
        with torch.no_grad():
            # Both sides have as many steps, so the odds of an ending are the ratio of the counts.
            odds = (expert.terminated.sum() + 1) / (batch.terminated[valid].sum() + 1)
            ending = odds.log() if self._settings.discriminator.absorbing else None
            log_odds = self._discriminator.eval()(steps)
            gamma = current_settings(self._settings, progress).discount
            reward = imitation_reward(log_odds, batch.terminated, ending, gamma)
        inputs = {**batch.inputs, "last_reward": torch.zeros_like(batch.inputs["last_reward"])}
        batch = replace(batch, inputs=inputs, reward=reward)
        update = self._agent.update(batch, progress, should_stop)
        return Update({**update.metrics, **metrics, "discriminator/reward": reward[valid].mean()})

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        if progress.updates == 0 or self._settings.network.keeps_normalising:
            self._discriminator.network.observe(new_rows)

    def weights(self) -> Tensors:
        return self._agent.weights()

    def load_weights(self, weights: Tensors) -> None:
        self._agent.load_weights(weights)

    def _discriminator_inputs(self, batch: Batch) -> dict[str, Tensor]:
        return self._discriminator.network.select_inputs(batch.inputs) | {"action": batch.action}

    def _train_discriminator(self, expert: Tensors, agent: Tensors) -> dict[str, Tensor]:
        """Make one pass over N steps [1, N, ...] of each side, and return its mean metrics."""
        settings, history = self._settings.discriminator, []
        order = torch.randperm(agent["action"].shape[1])
        for index in order.tensor_split(min(settings.minibatches, len(order))):
            both = {
                key: torch.cat([expert[key][:, index], agent[key][:, index]], 1) for key in agent
            }
            expert_odds, agent_odds = self._discriminator.train()(both)[0].chunk(2)
            loss = discriminator_loss(expert_odds, agent_odds, settings.entropy_weight)
            gradient_norm = self._optimiser.step(loss, settings.lr)
            accuracy = torch.cat([expert_odds > 0, agent_odds < 0]).float().mean()
            history.append(torch.stack([loss.detach(), gradient_norm, accuracy]))
        names = [f"discriminator/{name}" for name in ("loss", "gradient_norm", "accuracy")]
        return dict(zip(names, torch.stack(history).mean(dim=0), strict=True))
