"""CrossQ (Bhatt et al. 2024): SAC with batch renormalisation in place of target networks.

(s, a) and (s', a') pass through the critics as one batch, so both are normalised by the statistics
of their mixture. With a' sampled from the policy, and τ the learnt temperature:

    TD target          y = R + Γ·(min Q(s', a') - τ·log π(a'|s')), without a gradient
    critic loss        Σ ½(Q(s, a) - y)², over two critics
    policy loss        τ·log π(a|s) - min Q(s, a), with a sampled from π, at every third update
    temperature loss   log τ·(entropy + the number of action dimensions)

Images pass through an encoder first, which the critics train and the policy only reads.
"""

from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rbi import core, networks, ops

_PAPER: dict[str, Any] = {"steps": 1_000_000, "batch": 256, "replay_ratio": 256.0, "n_step": 1}
_PAPER |= {"optimiser.lr": 1e-3, "optimiser.betas": [0.5, 0.999], "optimiser.eps": 1e-8}
_PAPER |= {"replay.capacity": 1_000_000, "replay.warmup": 5000, "replay.lookahead": 0}
_PAPER |= {"actors.count": 1, "actors.num_envs": 1, "actors.chunk_steps": 32}
_PAPER |= {"actors.reload_every": 32, "learner.publish_every": 32, "learner.prefetch": False}
_PAPER |= {"network.head_hidden": [], "reward.clip": 0.0, "eval.every": 25_000}
_QUICK = _PAPER | {"steps": 100_000, "batch": 128, "replay_ratio": 64.0, "replay.warmup": 1000}
_QUICK |= {"actor_hidden": [128, 128], "critic_hidden": [256, 256], "eval.every": 10_000}
# Nothing is published for images. The encoder is that of rbi's other actor-critics.
_IMAGES: dict[str, Any] = {"env.stack": 3, "random_shift": 4, "replay.capacity": 100_000}
_IMAGES |= {"network.convolutions": [[16, 4, 4], [32, 3, 2], [32, 3, 2]], "network.hidden": [64]}


class CrossQ(core.Method):
    """CrossQ (Bhatt et al. 2024): SAC with batch renormalisation, and no target networks."""

    @core.settings
    class Settings(core.ReplayAgentSettings):
        """Settings of CrossQ."""

        actor_hidden: Annotated[tuple[core.Size, ...], core.FIXED] = (256, 256)
        """The widths of the policy's layers, which follow those of `network.hidden`."""
        critic_hidden: Annotated[tuple[core.Size, ...], core.FIXED] = (2048, 2048)
        """The widths of each critic's layers."""
        policy_every: core.PositiveCount = 3
        """Train the policy and the temperature once in this many updates."""
        renorm_after: core.Count = 100_000
        """Updates with plain batch normalisation, before renormalisation starts."""

        def __post_init__(self) -> None:
            if self.network.lstm or self.batch < 2:
                raise ValueError("crossq needs a batch of 2 or more, and no network.lstm")

    action_kinds = ("Box",)
    presets = {  # noqa: RUF012
        "paper": core.Preset(_PAPER | _IMAGES, _PAPER),
        "quick": core.Preset(_QUICK | _IMAGES, _QUICK),
    }

    def policy(self, mode: str, hardware: core.Hardware, rng: np.random.Generator) -> core.Policy:
        return SquashedGaussian(self.settings, Model(self, hardware), mode, rng)

    def trainer(self, hardware: core.Hardware) -> core.Trainer:
        return CrossQTrainer(self.settings, Model(self, hardware))


class BatchRenorm(nn.BatchNorm1d):
    """Batch normalisation, corrected towards the running statistics (Ioffe 2017) if `corrects`."""

    corrects = False

    def forward(self, input: Tensor) -> Tensor:
        assert self.running_mean is not None and self.running_var is not None
        weight, bias = self.weight, self.bias
        if self.training and self.corrects:
            variance, mean = torch.var_mean(input.detach(), dim=0, correction=0)
            running_std = (self.running_var + self.eps).sqrt()
            r = ((variance + self.eps).sqrt() / running_std).clamp(1 / 3, 3)
            d = ((mean - self.running_mean) / running_std).clamp(-5, 5)
            weight, bias = weight * r, bias + weight * d  # type: ignore[assignment]
        statistics = (self.running_mean, self.running_var)
        return functional.batch_norm(
            input, *statistics, weight, bias, self.training, 0.01, self.eps
        )


class Model(nn.Module):
    """The encoder, the policy with its temperature, and the two critics."""

    def __init__(self, method: CrossQ, hardware: core.Hardware) -> None:
        super().__init__()
        settings, actions = method.settings, method.spaces.actions.size
        heads = {"encoded": lambda *_: nn.Identity()}
        self.encoder = networks.Network(
            method.spaces, method.stack, settings.network, heads, hardware
        )

        def layers(size: int, widths: tuple[int, ...], outputs: int) -> nn.Module:
            stack = nn.Sequential(BatchRenorm(size, eps=1e-3))
            for width in widths:
                stack.extend([nn.Linear(size, width), nn.ReLU(), BatchRenorm(width, eps=1e-3)])
                size = width
            return stack.append(networks.Head(size, settings.network, outputs))

        size = self.encoder.feature_size
        self.actor = layers(size, settings.actor_hidden, 2 * actions)
        self.critics = nn.ModuleList(
            layers(size + actions, settings.critic_hidden, 1) for _ in "12"
        )
        self.log_temperature = nn.Parameter(torch.zeros(()))
        self.to(hardware.device)

    def sample(self, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the action [B, A] for standard normal `noise` [B, A], and its log-density [B]."""
        mean, log_std = self.actor(features).chunk(2, dim=-1)
        return ops.squashed_gaussian(mean, log_std.clamp(-20, 2), noise)

    def q(self, features: Tensor, action: Tensor) -> Tensor:
        """Return both critics' values [2, B] of `features` [B, F] and `action` [B, A]."""
        joined = torch.cat([features, action], dim=-1)
        return torch.stack([critic(joined)[:, 0] for critic in self.critics])


class SquashedGaussian(core.ModelPolicy):
    @torch.inference_mode()
    def act(self, obs: core.Arrays, state: core.Arrays) -> core.PolicyOutput:
        model, shape = self.model, obs["last_action"].shape
        if self.explores and self.progress.updates == 0:
            return core.PolicyOutput(self.rng.uniform(-1, 1, shape).astype(np.float32), state)
        features = model.encoder(model.encoder.prepare_step(obs))["encoded"][0].float()
        noise = features.new_tensor(self.explores * self.rng.standard_normal(shape))
        action, _ = model.sample(features, noise)
        info = (
            {} if self.explores else {"value": model.q(features, action).amin(0), "policy": action}
        )
        shown = {name: values.cpu().numpy() for name, values in info.items()}
        return core.PolicyOutput(action.cpu().numpy(), state, info=shown)

    def decide(self, obs: core.Tensors, hidden_state: None) -> core.Tensors:
        features = self.model.encoder.run_step(obs, None)["encoded"]
        action, _ = self.model.sample(features, torch.zeros(()))
        return {"action": action, "value": self.model.q(features, action).amin(0)}


class CrossQTrainer(core.ModelTrainer):
    def __init__(self, settings: CrossQ.Settings, model: Model) -> None:
        super().__init__(settings, model)
        encoder = dict(model.encoder.named_parameters("encoder"))
        self.critic_optimiser = core.Optimiser(model.critics, settings.optimiser, encoder)
        temperature = {"log_temperature": model.log_temperature}
        self.actor_optimiser = core.Optimiser(model.actor, settings.optimiser, temperature)
        self.step = model.encoder.hardware.compile(self.gradient_steps)

    def train(self, batch: core.Batch, progress: core.Progress) -> core.Update:
        settings = self.settings
        corrects = progress.updates >= settings.renorm_after
        for layer in self.model.modules():
            if isinstance(layer, BatchRenorm):
                layer.corrects = corrects
        reward, discount, horizon = core.n_step_returns(batch, settings)
        weight = batch.weight**settings.replay.weight_exponent
        steps = core.two_ends(batch, horizon), batch.action[0], reward, discount, weight
        trains_policy = progress.updates % settings.policy_every == 0
        # The step is compiled for each value of its arguments that are not floats or tensors.
        return self.step(steps, settings.optimiser.lr_at(progress), trains_policy, corrects)

    def gradient_steps(self, steps: Any, lr: float, trains_policy: bool, _: bool) -> core.Update:
        ends, action, reward, discount, weight = steps
        settings, model = self.settings, self.model
        temperature = model.log_temperature.detach().exp()
        inputs = model.encoder.prepare(ends, settings.random_shift)
        features, next_features = model.encoder(inputs)["encoded"].float()

        model.actor.eval()
        model.critics.train()
        with torch.no_grad():
            next_action, next_log_prob = model.sample(next_features, torch.randn_like(action))
        both = torch.cat([features, next_features.detach()]), torch.cat([action, next_action])
        q, next_q = model.q(*both).chunk(2, dim=1)
        error = q - (reward + discount * (next_q.amin(0) - temperature * next_log_prob)).detach()
        loss = (0.5 * error.square().sum(0) * weight).mean()
        metrics = {"loss/total": loss, "value/q": q.mean(), "policy/temperature": temperature}
        metrics["loss/gradient_norm"] = self.critic_optimiser.step(loss, lr)

        if trains_policy:
            model.actor.train()
            model.critics.eval()
            chosen, log_prob = model.sample(features.detach(), torch.randn_like(action))
            policy_loss = (
                temperature * log_prob - model.q(features.detach(), chosen).amin(0)
            ).mean()
            entropy = -log_prob.detach().mean()
            total = policy_loss + model.log_temperature * (entropy + action.shape[-1])
            metrics |= {"loss/policy": policy_loss, "policy/entropy": entropy}
            metrics["policy/gradient_norm"] = self.actor_optimiser.step(total, lr)
        metrics = {name: value.detach() for name, value in metrics.items()}
        return core.Update(metrics, error.detach().abs().mean(0) + settings.replay.priority_floor)
