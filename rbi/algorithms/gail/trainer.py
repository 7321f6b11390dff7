"""On-policy learning from a discriminator's reward."""

from collections.abc import Callable

import torch
from torch import Tensor

from rbi.algorithms.common.optimiser import Optimiser, OptimiserSettings
from rbi.algorithms.common.tensor_dict import slice_time, strip_prefix, with_prefixes
from rbi.algorithms.gail.discriminator import Discriminator, discriminator_loss, imitation_reward
from rbi.algorithms.gail.settings import GailSettings
from rbi.algorithms.on_policy.trainer import OnPolicyTrainer
from rbi.interfaces import EXPERT, Arrays, Progress, Tensors, Update, never


class GailTrainer:
    """Fits the discriminator to a batch, and hands that on with its reward in the game's place."""

    def __init__(
        self, settings: GailSettings, agent: OnPolicyTrainer, discriminator: Discriminator
    ) -> None:
        self._settings, self._agent, self._discriminator = settings, agent, discriminator
        optimiser = OptimiserSettings(lr=settings.discriminator.lr, eps=1e-8)
        self._optimiser = Optimiser(discriminator, optimiser)
        self.groundwork, self.weights = agent.groundwork, agent.weights
        self.load_weights = agent.load_weights

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        self._agent.observe(new_rows, progress)
        if progress.updates == 0 or self._settings.network.keeps_normalising:
            self._discriminator.network.observe(new_rows)

    def update(
        self, batch: Tensors, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        expert, valid = strip_prefix(batch, EXPERT), batch["valid"]
        steps = slice_time(self._judged(batch), 0, len(valid))
        own = {name: values[valid][None] for name, values in steps.items()}
        metrics = self._fit(self._judged(expert), own, progress)
        with torch.no_grad():
            # Both sides have as many steps, so the odds of an ending are the ratio of the counts.
            endings = (expert["terminated"].sum() + 1) / (batch["terminated"][valid].sum() + 1)
            ending = endings.log() if self._settings.discriminator.absorbing else None
            log_odds = self._discriminator.eval()(steps)
            reward = imitation_reward(
                log_odds, batch["terminated"], ending, self._settings.discount
            )
        blind = {"reward": reward, "last_reward": torch.zeros_like(batch["last_reward"])}
        update = self._agent.update({**batch, **blind}, progress, should_stop)
        return Update({**update.metrics, **metrics, "discriminator/reward": reward[valid].mean()})

    def state_dict(self) -> Tensors:
        return with_prefixes(
            agent=self._agent.state_dict(),
            discriminator=self._discriminator.state_dict(),
            optimiser=self._optimiser.state_dict(),
        )

    def load_state_dict(self, state: Tensors) -> None:
        self._agent.load_state_dict(strip_prefix(state, "agent"))
        self._discriminator.load_state_dict(strip_prefix(state, "discriminator"))
        self._optimiser.load_state_dict(strip_prefix(state, "optimiser"))

    def _judged(self, steps: Tensors) -> dict[str, Tensor]:
        return self._discriminator.network.seen_in(steps) | {"action": steps["action"]}

    def _fit(self, expert: Tensors, own: Tensors, progress: Progress) -> dict[str, Tensor]:
        """Both are steps [1, N, ...]."""
        settings, history = self._settings.discriminator, []
        order = torch.randperm(own["action"].shape[1])
        for part in order.tensor_split(min(settings.minibatches, len(order))):
            both = {name: torch.cat([expert[name][:, part], own[name][:, part]], 1) for name in own}
            theirs, ours = self._discriminator.train()(both)[0].chunk(2)
            loss = discriminator_loss(theirs, ours, settings.entropy_weight)
            norm = self._optimiser.step(loss, progress)
            accuracy = torch.cat([theirs > 0, ours < 0]).float().mean()
            history.append(torch.stack([loss.detach(), norm, accuracy]))
        names = [f"discriminator/{name}" for name in ("loss", "gradient_norm", "accuracy")]
        return dict(zip(names, torch.stack(history).mean(dim=0), strict=True))
