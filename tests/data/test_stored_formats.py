"""A data set of each released format still opens. Never remake these folders: add one instead."""

from pathlib import Path

import pytest

from rbi import Run
from rbi.config.overrides import Override
from rbi.envs.games import find_game
from rbi.runs.data_sets import DataSet
from rbi.runtime.launch.setup import default_config, with_data
from tests.support.commands import rbi, runs
from tests.support.data import TINY

FORMATS = sorted(Path(__file__).parent.glob("format-*"))


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_data_set_opens_whole_and_is_learnt_from(folder):
    episodes = list(DataSet(folder).episodes())
    assert [sum(chunk.steps for chunk in chunks) for chunks in episodes] == [6] * 6
    assert [chunks[-1]["reward"].sum() for chunks in episodes] == [6] * 6
    small = "--set 'network.convolutions=[[4,4,4]]' --serial --steps 640 --allow-import"
    assert rbi(f"offline old {folder} {TINY} {small}") == 0
    run = Run(runs()[0].path)
    assert (run.state, set(run.evaluations()["score"])) == ("finished", {6})


def test_a_data_set_of_release_0_3_passes_its_version_on(capsys):
    folder = FORMATS[0]
    contents = DataSet(folder).contents
    assert (contents.id, contents.setting.env["env.version"]) == ("89faf03b6da756fc", 1)
    game = find_game(contents.setting.game_id)
    for algorithm in ("offline", "gail"):
        given = [Override("data.path", str(folder), "")]
        overrides = with_data(algorithm, game, given, allow_import=True)
        assert default_config(algorithm, game, overrides).run.env.version == 1
    assert rbi(f"offline old {folder} {TINY} --allow-import --set env.version=2") == 2
    assert "Set env.version=1" in capsys.readouterr().err
