"""An ONNX file gives the deterministic actions of `load_policy`, in a process without rbi."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnx
import pytest
import torch
from gymnasium import spaces

import rbi
from tests.support import commands
from tests.support.commands import CHECKOUT, ENVS, OWN
from tests.support.data import TINY

ACTION_ENVS = ENVS.with_name("action_envs.py")
RESIZED = "--set env.height=40 --set env.width=37 --set env.grey=true --set env.stack=2"
BOARD = "--set network.board=[2,2,1] --set network.convolutions=[[8,2,1]]"
SHORT_ATARI = "--set eval.max_frames=40 --set env.max_frames=240"
ENVIRONMENTS, STEPS = 8, 125


class Mixture(gymnasium.Env):
    """Has every kind of observation, at random."""

    action_space = spaces.Box(np.array([-3.0, 5]), np.array([1.0, 6]), dtype=np.float64)

    def __init__(self):
        self.observation_space = spaces.Dict(
            camera=spaces.Box(0, 1, (3, 48, 50)),
            parts=spaces.Tuple(
                [spaces.Discrete(3, start=-1), spaces.Box(-9, 9, (2, 2), np.float64)]
            ),
            dials=spaces.MultiDiscrete([2, 3], start=[4, 0]),
            switches=spaces.MultiBinary(3),
        )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), action[0], self.np_random.random() < 0.2, False, {}


def flattened(values, name):
    if not isinstance(values, dict | tuple):
        return {name: values}
    parts = values.items() if isinstance(values, dict) else enumerate(values)
    return {k: v for key, part in parts for k, v in flattened(part, f"{name}/{key}").items()}


def played(policy, is_masked):
    """Return the inputs and the predictions of 1,000 steps, each as [steps, environments, ...]."""
    envs = gymnasium.vector.SyncVectorEnv(
        [policy.make_env] * ENVIRONMENTS, autoreset_mode="SameStep"
    )
    (observation, info), history = envs.reset(seed=0), []
    first, reward = np.ones(ENVIRONMENTS, bool), np.zeros(ENVIRONMENTS)
    for _ in range(STEPS):
        inputs = {
            "first": first,
            "reward": reward.astype(np.float32),
            **flattened(observation, "observation"),
        }
        if is_masked:
            mask = info["action_mask"] if "action_mask" in info else envs.call("action_masks")
            mask = [[1, 1, 0, 1, 1] if isinstance(one, dict) else one for one in mask]
            inputs["action_mask"] = np.array(mask, bool)
        policy.reset(first)
        found = policy.predict(observation, reward, inputs.get("action_mask"), deterministic=True)
        outputs = vars(found) | {"action": None} | flattened(found.action, "action")
        history.append((inputs, {name: v for name, v in outputs.items() if v is not None}))
        observation, reward, terminated, truncated, info = envs.step(found.action)
        first = terminated | truncated
    return [
        {name: np.stack([step[name] for step in part]) for name in part[0]}
        for part in zip(*history, strict=True)
    ]


def assert_exported(run, folder, mode=None, is_masked=False):
    model, steps, out = (folder / name for name in ("agent.onnx", "steps.npz", "out.npz"))
    assert commands.rbi(f"export {run} --out {model} {f'--mode {mode}' if mode else ''}") == 0
    inputs, expected = played(rbi.load_policy(run, mode=mode), is_masked)
    np.savez(steps, **inputs)
    script = Path(__file__).with_name("run_onnx.py")
    subprocess.run([sys.executable, "-I", script, model, steps, out], check=True, timeout=120)
    found = np.load(out)
    assert set(expected) - {"probabilities"} <= set(found) <= set(expected)
    # A grey level that lies halfway between two may round either way.
    atol = 5e-3 if "observation/camera" in inputs and not is_masked else 1e-4
    for name, values in found.items():
        assert (values.dtype, values.shape[:2]) == (expected[name].dtype, (STEPS, ENVIRONMENTS))
        np.testing.assert_allclose(values, expected[name], rtol=1e-3, atol=atol, err_msg=name)
    assert len(np.unique(expected["value"])) > 1
    assert str(CHECKOUT).encode() not in model.read_bytes()
    return onnx.load(model).graph


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm, game, options",
    [
        ("rbi", "pong", SHORT_ATARI),
        ("rbi_rnn", "CartPole-v1", ""),
        ("r2d2", f"{ENVS}:Masked", "--set env.kwargs.parts=[3,4] --set env.stack=2"),
        ("rainbow", "CartPole-v1", "--set rnd.enabled=true"),
        ("qr", "CartPole-v1", "--set value.scale=auto --set reward.clip=0.25"),
        ("btr", "minatar/breakout", ""),
        ("ppo", "Pendulum-v1", "--set network.lstm=8"),
        ("ppo", f"{ACTION_ENVS}:Mixed", ""),
        ("ppo", "CartPole-v1", f"{BOARD} --set env.stack=2"),
        ("sac", f"{__file__}:Mixture", RESIZED),
        ("ensemble", "Pendulum-v1", ""),
        ("pqn", f"{ENVS}:Masked", ""),
        ("crossq", "Pendulum-v1", ""),
        (f"{OWN}:Stubborn", f"{ENVS}:Masked", ""),
    ],
)
def test_onnxruntime_gives_the_actions_of_load_policy(algorithm, game, options, tmp_path):
    assert commands.train(options, algorithm, game, steps=256) == 0
    assert_exported("demo", tmp_path, is_masked="Masked" in game or "Mixed" in game)


@pytest.mark.slow
def test_an_offline_policy_is_exported_in_either_mode(tmp_path):
    assert commands.train(steps=10) == 0
    assert commands.rbi(f"record demo --episodes 10 --out {tmp_path}/data") == 0
    assert commands.rbi(f"offline fit {tmp_path}/data {TINY} --serial --steps 512") == 0
    for mode in (None, "behavioural"):
        graph = assert_exported("fit", tmp_path, mode)
    assert [one.name for one in graph.input] == ["observation"]
    assert [one.name for one in graph.output] == ["action", "probabilities", "q", "value"]
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"


class Counting(rbi.Algorithm):
    def initial_state(self, count):
        return {"steps": torch.zeros(count)}


def test_the_suffix_chooses_the_format_and_what_can_not_be_exported_is_explained(tmp_path, capsys):
    assert commands.train(algorithm=f"{__file__}:Counting", steps=10) == 0
    for name, code, message in [
        ("a.pt", 0, "is a safetensors file, and not a torch pickle"),
        ("a.zip", 0, "not a zip archive"),
        ("a.bin --mode greedy", 2, "--mode is for an .onnx file"),
        ("a.ONNX", 2, "keeps such state can't be exported"),
    ]:
        assert commands.rbi(f"export demo --out {tmp_path}/{name}") == code
        assert message in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.glob("a.*")) == ["a.pt", "a.zip"]
    assert rbi.load_policy(tmp_path / "a.pt").act(np.zeros(4)) in (0, 1)
