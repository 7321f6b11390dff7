"""What every registered algorithm has to do."""

import json
import re

import numpy as np
import pytest

import rbi
from rbi.algorithms.registry import ALL_NAMES, NAMES, OFFLINE, find_algorithm
from rbi.runs.checkpoints import Checkpoints
from tests.support import commands
from tests.support.commands import game_for, runs, small
from tests.support.data import TINY


def options_for(algorithm, folder):
    if algorithm not in ("gail", OFFLINE):
        return small(algorithm)
    assert commands.train(f"--run-dir {folder}/source", steps=10) == 0
    assert commands.rbi(f"record {folder}/source --episodes 10 --out {folder}/data") == 0
    return f"{TINY if algorithm == OFFLINE else small(algorithm)} --data {folder}/data"


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALL_NAMES)
def test_it_trains_saves_resumes_and_plays(algorithm, tmp_path):
    options, game = options_for(algorithm, tmp_path), game_for(algorithm)
    assert commands.rbi(f"train {algorithm} demo {game} {options} --serial --steps 512") == 0
    (run,) = runs()
    before = Checkpoints(run).weights("last")

    assert commands.rbi("resume demo --serial --steps 1024") == 0

    after = Checkpoints(run).weights("last")
    assert 0 < before.values["updates"] < after.values["updates"]
    assert any((before.arrays[name] != after.arrays[name]).any() for name in before.arrays)
    assert (run.state, set(rbi.Run("demo").evaluations()["step"]) - {0}) == (
        "finished",
        {512, 1024},
    )
    assert np.isfinite(rbi.Run("demo").metrics()["value"]).all()
    assert commands.rbi("eval demo --episodes 3") == 0
    assert len(json.loads((run.path / "eval.json").read_text())["scores"]) == 3
    assert commands.rbi(f"export demo --out {tmp_path}/agent") == 0
    assert commands.rbi(f"play {tmp_path}/agent --video {tmp_path}/a.gif --max-frames 3") == 0


BOTH = {"munchausen.enabled": True, "rnd.enabled": True}
SMALL_ATARI = {"env.height": 36, "env.width": 36, "steps": 384, "learner.precision": "float32"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm, game, config",
    [
        *((name, None, {}) for name in NAMES),
        *((name, "minatar/breakout", {"steps": 384}) for name in ("pqn", "drq", "spr", "btr")),
        *((name, "pong", SMALL_ATARI) for name in ("pqn", "drq", "spr", "btr")),
        ("spr", None, {"preset": "sr-spr", "spr.reset_every": 10}),
        ("crossq", "CarRacing-v3", SMALL_ATARI),
        *((name, None, BOTH) for name in ("iqn", "c51", "r2d2", "spr")),
        *((name, None, {"rnd.enabled": True}) for name in ("rbi", "rbi_rnn", "ppo")),
        ("ppo", "pong", SMALL_ATARI | {"rnd.enabled": True}),
    ],
)
def test_it_passes_the_check_that_a_user_runs(algorithm, game, config):
    rbi.testing.check_algorithm(algorithm, game, config)


@pytest.mark.parametrize("algorithm", ALL_NAMES)
def test_its_quick_preset_is_not_tuned_for_any_one_environment(algorithm):
    by_environment = find_algorithm(algorithm).presets["quick"].envs
    length, range_of_returns = {"steps", "eval.every", "log.every"}, {"value.min", "value.max"}
    assert set().union(*by_environment.values()) <= length | range_of_returns


def test_the_listing_has_them_all_with_their_spaces_and_presets(capsys):
    assert commands.rbi("algorithms") == 0
    table, notes = capsys.readouterr().out.split("\n\n")
    rows = [re.split(r"  +", line) for line in table.splitlines()[1::2]]
    assert [row[0] for row in rows] == list(ALL_NAMES)
    assert [
        "rainbow",
        "Discrete, MultiDiscrete (up to 1,024)",
        "paper, quick, data-efficient",
    ] in rows
    assert ["a2c", "Discrete, MultiDiscrete, Box, Mixed", "paper, quick"] in rows
    assert ["sac", "Box (bounded)", "paper, quick"] in rows
    assert "MultiDiscrete includes MultiBinary" in notes


def test_each_has_an_entry_in_the_docs():
    text = "".join(page.read_text() for page in commands.CHECKOUT.glob("docs/algorithms/*.md"))
    assert set(ALL_NAMES) <= set(re.findall(r"^## (\w+)$", text, re.MULTILINE))
