"""Records what Stable-Baselines3's PPO computes on one batch, as sb3_ppo.json beside this file.

Run it in an environment that has stable-baselines3; the tests need only its output.
"""

import json
from pathlib import Path

import stable_baselines3
import torch
from stable_baselines3.common.logger import Logger


def record(game):
    model = stable_baselines3.PPO(
        "MlpPolicy", game, 0.0, n_steps=48, batch_size=48, n_epochs=1, ent_coef=0.02, seed=0
    )
    model.learn(48)
    buffer, policy = model.rollout_buffer, model.policy
    with torch.no_grad():
        last_value = policy.predict_values(torch.tensor(model._last_obs)).item()
        for parameter in policy.parameters():  # Far enough for some ratios to be clipped.
            parameter += 0.25 * torch.randn_like(parameter)
        observations = torch.tensor(buffer.observations)
        now = policy.get_distribution(observations).distribution
        is_discrete = hasattr(now, "logits")
        head = now.logits if is_discrete else torch.cat([now.mean, now.stddev.log()], dim=1)
        values = policy.predict_values(observations)
    model.set_logger(Logger(None, []))
    model.train()
    return {
        "logits" if is_discrete else "gaussian": head.tolist(),
        "value": values.tolist(),
        "action": (buffer.actions.ravel() if is_discrete else buffer.actions).tolist(),
        "reward": buffer.rewards.ravel().tolist(),
        "ends": [
            *map(bool, buffer.episode_starts.ravel()[1:]),
            bool(model._last_episode_starts[0]),
        ],
        "old_value": [*buffer.values.ravel().tolist(), last_value],
        "log_prob": buffer.log_probs.ravel().tolist(),
        "advantage": buffer.advantages.ravel().tolist(),
        "target": buffer.returns.ravel().tolist(),
        "loss": model.logger.name_to_value["train/loss"],
        "clip_fraction": model.logger.name_to_value["train/clip_fraction"],
    }


if __name__ == "__main__":
    batches = {game: record(game) for game in ("CartPole-v1", "Pendulum-v1")}
    text = json.dumps({"version": stable_baselines3.__version__, **batches})
    Path(__file__).with_name("sb3_ppo.json").write_text(text + "\n")
