"""Environments whose physics come from an optional package."""

import pytest
from PIL import Image

from tests.support.commands import CHECKOUT, rbi, runs, train


@pytest.mark.parametrize(
    "game, module, command",
    [
        ("BipedalWalker-v3", "Box2D", "pip install 'gymnasium[box2d]'"),
        ("Hopper-v5", "mujoco", "pip install 'gymnasium[mujoco]'"),
        ("hopperbulletenv-v0", "pybullet", "pip install pybullet-envs-gymnasium"),
    ],
)
def test_a_missing_extra_gets_its_install_command(game, module, command, shell):
    hidden = f"import sys; sys.modules['{module}'] = None; sys.path.insert(0, '{CHECKOUT}')"
    program = f"{hidden}; from rbi.cli.main import main; main(['train', 'sac', 'demo', '{game}'])"
    run = shell.python("-c", program)
    assert (run.finish(), command in run.output, runs()) == (2, True, [])


@pytest.mark.parametrize(
    "game, module", [("BipedalWalker-v3", "Box2D"), ("HopperBulletEnv-v0", "pybullet")]
)
def test_a_walker_trains_with_gsde_and_is_rendered(game, module, tmp_path, capfd):
    pytest.importorskip(module)
    assert train("--set eval.max_frames=20 --set policy.kind=sde", "tqc", game, steps=200) == 0
    assert rbi(f"play demo --video {tmp_path}/a.gif --max-frames 5") == 0
    with Image.open(tmp_path / "a.gif") as video:
        assert video.n_frames > 1
    assert "argv" not in capfd.readouterr().out
