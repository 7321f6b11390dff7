"""PQN (Gallici et al. 2025): Q(λ) on parallel rollouts, with no replay and no target network.

Layer normalisation before each ReLU keeps it stable. With V(s) = max Q(s), by the weights that
acted, and going backwards from the end of each rollout:

    target   Gₜ = rₜ + gamma·[λ·Gₜ₊₁ + (1 - λ)·V(sₜ₊₁)], or rₜ alone where the return ends
    loss     ½(Q(sₜ, aₜ) - Gₜ)², over several epochs of shuffled minibatches
    policy   epsilon-greedy, with an epsilon that falls linearly
"""

from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor, nn

from rbi import core, networks, ops

_ALWAYS: dict[str, Any] = {
    "network.head_hidden": [],
    "network.layer_norm": True,
    "optimiser.kind": "RAdam",
    "optimiser.eps": 1e-8,
    "optimiser.max_grad_norm": 10.0,
    "actors.count": 1,
    "actors.num_envs": 128,
    "actors.chunk_steps": 32,
    "log.every": 20_000,
}
_ATARI = _ALWAYS | {"steps": 50_000_000, "eval.every": 1_000_000, "optimiser.lr": 2.5e-4}
_ATARI |= {"env.stack": 4, "env.sticky_actions": 0.0, "actors.count": 4, "actors.num_envs": 32}
_ATARI |= {"network.hidden": [512], "network.channel_norm": True}
_MINATAR = {"steps": 10_000_000, "final_epsilon": 0.05, "reward.clip": 0.0}
_MINATAR |= {"optimiser.lr": 5e-4, "optimiser.final_lr_share": 0.0}
_MINATAR |= {"actors.count": 1, "actors.num_envs": 128}
_CLASSIC = _ALWAYS | {"steps": 500_000, "batch": 2048, "epochs": 4, "minibatches": 16}
_CLASSIC |= {"q_lambda": 0.95, "final_epsilon": 0.2, "exploration_fraction": 0.2}
_CLASSIC |= {"optimiser.lr": 1e-4, "optimiser.final_lr_share": 0.0, "reward.clip": 0.0}
_CLASSIC |= {"network.hidden": [256, 256], "actors.num_envs": 32, "actors.chunk_steps": 64}
_QUICK = {"batch": 512, "minibatches": 4, "epochs": 4, "final_epsilon": 0.02}
_QUICK |= {"optimiser.kind": "adam", "optimiser.lr": 1e-3, "optimiser.final_lr_share": 0.0}  # type: ignore[dict-item]
_QUICK |= {"actors.count": 1, "actors.num_envs": 32, "actors.chunk_steps": 16}
_QUICK_IMAGES = {"steps": 1_000_000, "eval.every": 100_000, "network.hidden": [256]}
_QUICK_IMAGES |= {"network.convolutions": [[16, 4, 4], [32, 3, 2], [32, 4, 2]]}
_QUICK_VECTORS = {"steps": 200_000, "eval.every": 20_000, "network.hidden": [128, 128]}


class Pqn(core.Method):
    """PQN (Gallici et al. 2025): Q(λ) with layer normalisation, and no replay or target network."""

    @core.settings
    class Settings(core.AgentSettings):
        """Settings of PQN."""

        batch: core.PositiveCount = 4096
        """Steps, from any actors, that an update waits for. It is rounded up to whole chunks."""
        epochs: core.Size = 2
        """Passes over each batch."""
        minibatches: core.Size = 32
        """Gradient steps in each epoch."""
        q_lambda: Annotated[core.Fraction, core.SCHEDULED] = 0.65
        """Lambda: 0 bootstraps after one step, and 1 sums the rewards to the rollout's end."""
        final_epsilon: core.Fraction = 0.001
        """The probability of a random action falls from 1 to this. In evaluation it is 0."""
        exploration_fraction: core.Share = 0.1
        """The fraction of the run over which it falls."""

        def __post_init__(self) -> None:
            if self.network.lstm:
                raise ValueError(
                    "pqn takes no network.lstm. For a history of observations, set env.stack"
                )

    presets = {  # noqa: RUF012
        "paper": core.Preset(_ATARI, _CLASSIC, grids=_MINATAR),
        "quick": core.Preset(_ATARI | _QUICK | _QUICK_IMAGES, _CLASSIC | _QUICK | _QUICK_VECTORS),
    }

    def __init__(self, settings: Settings, spaces: core.Spaces, stack: int) -> None:
        super().__init__(settings, spaces, stack)
        self.batch_spec = core.BatchSpec(batch=settings.batch, unrolled=True, sampler="fresh")

    def policy(self, mode: str, hardware: core.Hardware, rng: np.random.Generator) -> core.Policy:
        return EpsilonGreedy(self.settings, self._network(hardware), mode, rng)

    def trainer(self, hardware: core.Hardware) -> core.Trainer:
        return QLambda(self.settings, self._network(hardware))

    def _network(self, hardware: core.Hardware) -> networks.Network:
        heads = {"q": partial(networks.Head, outputs=self.spaces.actions.size)}
        network = networks.Network(self.spaces, self.stack, self.settings.network, heads, hardware)
        for layer in () if self.settings.network.orthogonal else network.torso.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        return network


class EpsilonGreedy(core.ModelPolicy):
    @torch.inference_mode()
    def act(self, obs: core.Arrays, state: core.Arrays) -> core.PolicyOutput:
        outputs, _ = self.model.step(obs, state)
        q = outputs["q"].numpy()
        action = q.argmax(axis=1)
        pi = np.eye(q.shape[1])[action]
        if not self.explores:
            info = {"value": q.max(axis=1), "q": q, "policy": pi}
            return core.PolicyOutput(action.astype(np.int32), state, info=info, probabilities=pi)
        decay = self.progress.fraction / self.settings.exploration_fraction
        epsilon = np.interp(decay, [0, 1], [1, self.settings.final_epsilon])
        allowed = outputs["action_mask"].numpy() if "action_mask" in outputs else np.ones_like(q)
        random = (self.rng.uniform(1, 2, q.shape) * allowed).argmax(axis=1)
        action = np.where(self.rng.random(len(q)) < epsilon, random, action)
        pi = (1 - epsilon) * pi + epsilon * allowed / allowed.sum(axis=1, keepdims=True)
        return core.PolicyOutput(action.astype(np.int32), state, probabilities=pi)

    def decide(self, obs: core.Tensors, hidden_state: None) -> core.Tensors:
        q = self.model.run_step(obs, None)["q"]
        return {"action": q.argmax(dim=1), "q": q, "value": q.amax(dim=1)}


class QLambda(core.ModelTrainer):
    def __init__(self, settings: Pqn.Settings, network: networks.Network) -> None:
        super().__init__(settings, network)
        self.optimiser = core.Optimiser(network, settings.optimiser)
        self.step = network.hardware.compile(self.gradient_step)

    def train(self, batch: core.Batch, progress: core.Progress) -> core.Update:
        settings, network, history = self.settings, self.model, []
        with torch.no_grad():
            value = network(network.prepare(batch.inputs))["q"].amax(dim=-1)
            reward, ends = core.shaped_rewards(batch, settings.reward)
            # The λ-return is the value target of GAE.
            _, target = ops.gae(
                reward, ends, batch.valid, value, settings.discount, settings.q_lambda
            )
        observations, steps = network.select_inputs(batch.inputs), batch.valid.nonzero()
        for _ in range(settings.epochs):
            shuffled = steps[torch.randperm(len(steps))]
            for minibatch in shuffled.tensor_split(min(settings.minibatches, len(steps))):
                time, env = minibatch.T[:, None]
                chosen = {name: values[time, env] for name, values in observations.items()}
                lr = settings.optimiser.lr_at(progress)
                history.append(self.step(chosen, batch.action[time, env], target[time, env], lr))
        names = ("loss/total", "value/q", "loss/gradient_norm")
        return core.Update(dict(zip(names, torch.stack(history).mean(dim=0), strict=True)))

    def gradient_step(self, obs: core.Tensors, action: Tensor, target: Tensor, lr: float) -> Tensor:
        outputs = self.model(self.model.prepare(obs, self.settings.random_shift))
        q = ops.of_action(outputs["q"], action)
        loss = 0.5 * (q - target).square().mean()
        return torch.stack([loss, q.mean(), self.optimiser.step(loss, lr)]).detach()
