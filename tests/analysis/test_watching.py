"""The viewer, videos, and the notebooks."""

import imageio_ffmpeg
import nbclient
import nbformat
import numpy as np
import pytest
from PIL import Image

import rbi
from rbi.analysis.video import tile
from rbi.envs.rendering import make_rendered_envs
from rbi.envs.settings import EnvSettings
from rbi.envs.suites.single_atari import to_greyscale_frame
from tests.support import commands
from tests.support.building import ATARI_FRAMES
from tests.support.commands import CHECKOUT, ENVS, KINDS, runs, small, wait_until


def train(algorithm="ape", game="CartPole-v1", options=""):
    command = f"train {algorithm} demo {game} {small(algorithm)} --serial --steps 10 {options}"
    assert commands.rbi(command) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm, game",
    [*((name, "CartPole-v1") for name in KINDS), ("ppo", "Pendulum-v1"), ("rbi", f"{ENVS}:Cue")],
)
def test_the_viewer_plays_pauses_and_steps(algorithm, game):
    train(algorithm, game)
    before = {path: path.stat().st_mtime_ns for path in runs()[0].path.rglob("*")}
    viewer = rbi.watch("demo", 0)
    (clock, step_button, label), image = (
        viewer.widget.children[0].children,
        viewer.widget.children[1],
    )
    images, clock._view_count = set(), 1  # As the browser does.
    for _ in range(4):
        clock.value += 1
        images.add(bytes(image.value))
    step_button.click()
    stepped = bytes(image.value)
    clock.value += 1  # A tick that was already on its way.
    assert (len(images | {stepped}), clock.playing, bytes(image.value)) == (5, False, stepped)
    assert "finished · weights of step 10" in label.value
    frames, clock.playing = [], True
    image.observe(frames.append, "value")
    clock.value += 3  # Three ticks in one slow round trip.
    assert len(frames) == 3
    viewer.close()
    assert {path: path.stat().st_mtime_ns for path in runs()[0].path.rglob("*")} == before


def test_with_no_matching_run_the_viewer_lists_those_there_are(capsys):
    train("ape")
    train("rbi")
    for arguments, problem in (
        (("nope",), "No run"),
        (("demo", 7), "No run"),
        (("demo",), "Several"),
    ):
        assert rbi.watch(*arguments) is None
        output = capsys.readouterr().out
        assert problem in output
        assert "identifier='demo', game='CartPole-v1', algorithm='rbi', resume=0" in output


def test_both_notebooks_run_beside_a_live_run(shell):
    options = f"{small('rbi')} --steps 1e9 --set eval.every=2000 --set eval.max_frames=20"
    live = shell.rbi(f"train rbi demo CartPole-v1 {options} --serial")
    wait_until(lambda: len(rbi.load_runs()))
    for name, shown in (("evaluate", "vnd.jupyter.widget-view+json"), ("results", "image/png")):
        notebook = nbformat.read(CHECKOUT / f"notebooks/{name}.ipynb", as_version=4)
        nbclient.NotebookClient(notebook, timeout=200).execute()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
        assert any(shown in kind for output in outputs for kind in output.get("data", ()))
        if name == "evaluate":
            assert "running · weights of step" in str(notebook.metadata.widgets)
    assert commands.rbi("stop demo") == 0
    assert live.finish() == 3
    assert "Warning" not in live.output


def test_the_colour_screen_matches_the_agents_observation():
    settings, rng = (
        EnvSettings(**ATARI_FRAMES, sticky_actions=0.25, max_frames=300),
        np.random.default_rng(0),
    )
    envs = make_rendered_envs("breakout", 1, settings)
    envs.reset(np.array([3], np.int32))
    for action in rng.integers(4, size=(200, 1)):
        observation = envs.step(action).observation["observation"][0]
        gap = abs(to_greyscale_frame(envs.screens()[0], settings).astype(int) - observation)
        # This allows for rounding. A ball or a paddle in another place differs by 30 or more.
        assert gap.max() <= 3
    envs.close()


@pytest.mark.slow
def test_a_video_decodes_to_changing_frames(tmp_path, capsys):
    train("ape", "pong", "--set eval.max_frames=4 --n-envs 1")
    for name in ("a b.gif", "-a.mp4"):
        assert commands.rbi(f"play demo --video '{tmp_path}/{name}' --max-frames 300 --seed 0") == 0
    with Image.open(tmp_path / "a b.gif") as gif:
        assert (gif.size, gif.n_frames > 20) == ((320, 420), True)
    _, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "-a.mp4"))
    assert 65 <= len(frames) <= 75
    assert frames[30] != frames[-1]


def test_play_says_why_it_can_show_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("DISPLAY", raising=False)
    train(game=f"{ENVS}:Countdown")
    for options, message in (
        ("", "--video FILE"),
        (f"--video {tmp_path}/a.gif", "gives no picture"),
    ):
        assert commands.rbi(f"play demo {options}") == 2
        assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("*.gif"))


def test_screens_are_tiled_in_a_near_square():
    grid = tile([np.full((160, 160, 3), shade, np.uint8) for shade in (1, 2, 3)])
    assert grid[80::160, 80::160, 0].tolist() == [[1, 2], [3, 0]]
