"""The viewer, videos, and the notebooks."""

import itertools
import re

import imageio_ffmpeg
import nbclient
import nbformat
import numpy as np
import pytest
from PIL import Image

import rbi
from rbi.analysis.watching import video
from rbi.analysis.watching.finding import find_run
from rbi.analysis.watching.video import tile
from rbi.envs.rendering import make_rendered_envs
from rbi.envs.settings import EnvSettings
from rbi.envs.suites.single_atari import to_greyscale_frame
from tests.support import commands
from tests.support.building import ATARI_FRAMES
from tests.support.commands import CHECKOUT, ENVS, KINDS, runs, small, wait_until
from tests.support.stored_runs import add_run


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
    assert re.search(r"finished · weights of step 10 · (rerouted|greedy) policy", label.value)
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


@pytest.mark.parametrize(
    "arguments, expected",
    [
        ({"identifier": "last"}, "qbert_rbi_other_exp_0000"),
        ({"identifier": "demo", "resume": "last"}, "pong_ape_demo_exp_0001"),
        ({"identifier": "demo", "resume": None}, "pong_ape_demo_exp_0001"),
        ({"identifier": "demo", "resume": "0"}, "pong_ape_demo_exp_0000"),
        ({"identifier": "pong_ape_demo_exp_0000"}, "pong_ape_demo_exp_0000"),
        ({"identifier": "Qbert"}, "qbert_rbi_other"),
        ({"game": "ALE/Pong-v5", "algorithm": "APE"}, "pong_ape_demo"),
        ({"identifier": "other", "game": "Qbert", "basedir": "base/results"}, "qbert_rbi_other"),
    ],
)
def test_the_viewer_takes_what_people_type(arguments, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for started, (game, algorithm, identifier) in enumerate(
        [("pong", "ape", "demo"), ("pong", "ape", "demo"), ("qbert", "rbi", "other")]
    ):
        add_run(game, algorithm, 0, [1], identifier, started=str(started))
    given = {"identifier": None, "resume": -1, "basedir": None, "game": None, "algorithm": None}
    assert find_run(**given | arguments).path.name.startswith(expected)


def test_messages_in_python_name_arguments_and_those_of_a_command_name_flags(capsys):
    with pytest.raises(rbi.RbiError, match="Check the name and `base_dir`"):
        rbi.load_policy("nothing")
    with pytest.raises(rbi.RbiError, match="resume can't be 'newest'"):
        rbi.watch("demo", "newest")
    assert commands.rbi("eval nothing") == 2
    assert "Check the name and --base-dir" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("name", ["evaluate", "results"])
def test_without_runs_a_notebook_says_how_to_start_one(name):
    notebook = nbformat.read(CHECKOUT / f"notebooks/{name}.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, timeout=200).execute()
    assert "rbi train rbi demo" in str([cell.get("outputs") for cell in notebook.cells])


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


@pytest.mark.parametrize("is_noisy, most_frames", [(False, 1000), (True, 30)])
def test_an_endless_gif_is_cut_short_and_says_where(
    is_noisy, most_frames, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(video, "_GIF_LIMITS", (*video._GIF_LIMITS[:2], 100_000))
    rng, side = np.random.default_rng(0), 64 if is_noisy else 2
    frames = (rng.integers(256, size=(side, side, 3), dtype=np.uint8) for _ in itertools.count())
    video.write_video(frames, tmp_path / "a.gif", fps=15)
    with Image.open(tmp_path / "a.gif") as gif:
        assert f"stops after {gif.n_frames:,} steps" in caplog.text
        assert most_frames / 3 < gif.n_frames <= most_frames
    assert (tmp_path / "a.gif").stat().st_size <= 100_000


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
