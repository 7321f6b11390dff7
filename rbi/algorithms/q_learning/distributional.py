"""Presets of the distributional Q-learners: C51, QR-DQN, IQN, Rainbow and recurrent IQN.

They are the rule of ape.py with another `value.kind`, whose losses are in common/value_losses.py.
"""

from rbi.algorithms.q_learning import dqn, r2d2

_C51 = {"value.kind": "categorical", "optimiser.max_grad_norm": 10.0}
# Outside Atari the rewards are not clipped. This holds the returns of rewards within ±1.
_C51_VECTORS = {"value.min": -100.0, "value.max": 100.0}
C51 = {
    "paper": dqn.LATER_PAPERS.override(_C51, vectors=_C51_VECTORS),
    "quick": dqn.QUICK.override(_C51, vectors=_C51_VECTORS),
}

_QR = {"value.kind": "quantile"}
_QR_IMAGES = {"value.atoms": 201, "optimiser.lr": 5e-5, "optimiser.max_grad_norm": 10.0}
QR = {
    "paper": dqn.LATER_PAPERS.override(_QR, _QR_IMAGES),
    "quick": dqn.QUICK.override(_QR | {"value.atoms": 16}),
}

_IQN = {"value.kind": "implicit"}
_IQN_IMAGES = {"optimiser.lr": 5e-5, "replay.warmup": 20_000}
IQN = {
    "paper": dqn.LATER_PAPERS.override(_IQN | {"value.atoms": 64}, _IQN_IMAGES),
    "quick": dqn.QUICK.override(_IQN | {"value.atoms": 8}, vectors={"average_over": 100}),
}

_RAINBOW = {
    "double": True,
    "dueling": True,
    "noisy": True,
    "n_step": 3,
    "replay.draw": "prioritised",
    "replay.priority_from": "loss",
    "replay.priority_exponent": 0.5,
    "schedule": {"replay.weight_exponent": [[1, 1.0]]},
    "exploration.epsilon": 0.0,
    "exploration.eval_epsilon": 0.0,
}
_RAINBOW_IMAGES = {
    "noisy_scale": 0.1,
    "target_every": 2000,
    "optimiser.lr": 6.25e-5,
    "optimiser.eps": 1.5e-4,
    "replay.warmup": 20_000,
}
# Van Hasselt et al. 2019.
_DATA_EFFICIENT = {
    "steps": 100_000,
    "batch": 32,
    "replay_ratio": 32.0,
    "n_step": 20,
    "target_every": 2000,
    "network.head_hidden": [256],
    "optimiser.lr": 1e-4,
    "replay.capacity": 110_000,  # All of the run, with each episode's last observation.
    "replay.warmup": 1600,
    "actors.count": 1,
    "actors.num_envs": 1,
    "learner.publish_every": 16,
    "eval.every": 10_000,
    "log.every": 2000,
}
_RAINBOW_PAPER = C51["paper"].override(_RAINBOW | {"exploration.decay_steps": 0}, _RAINBOW_IMAGES)
RAINBOW = {
    "paper": _RAINBOW_PAPER,
    "quick": C51["quick"].override(_RAINBOW),
    "data-efficient": _RAINBOW_PAPER.override(
        _DATA_EFFICIENT, images={"network.convolutions": [[32, 5, 5], [64, 5, 5]]}
    ),
}

_IQN_LSTM = {
    "value.kind": "implicit",
    "rescale_values": False,
    "replay.draw": "uniform",
    "sequence.burn_in": 0,
}
_CLIPPED = {"reward.clip": 1.0}
_IQN_LSTM_PAPER = {
    "batch": 32,
    "discount": 0.99,
    "n_step": 2,
    "value.atoms": 32,
    "sequence.length": 20,
    "sequence.overlap": 19,
    "optimiser.lr": 3e-4,
    "optimiser.final_lr_share": 0.0,
    "optimiser.eps": 1e-5,
    "exploration.lowest": 0.01,
    "schedule": {"exploration.epsilon": [[0.5, 0.01]]},
}
_IQN_LSTM_PAPER_IMAGES = _CLIPPED | {
    "steps": 50_000_000,
    "replay_ratio": 4.0,
    "target_every": 125,  # 20,000 steps.
    "env.stack": 1,
    "network.hidden": [],
    "replay.capacity": 1_000_000,
    "actors.count": 2,
    "eval.every": 250_000,
}
IQN_LSTM = {
    "paper": r2d2.PRESETS["paper"].override(_IQN_LSTM | _IQN_LSTM_PAPER, _IQN_LSTM_PAPER_IMAGES),
    "quick": r2d2.QUICK.override(_IQN_LSTM | {"value.atoms": 8}, _CLIPPED, {"average_over": 50}),
}
