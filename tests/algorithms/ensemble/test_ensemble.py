import numpy as np
import pytest
import torch

import rbi
from rbi.errors import RbiError
from rbi.interfaces import Progress
from tests.support import commands
from tests.support.building import config_of
from tests.support.continuous import Bare, steps


def test_a_member_learns_what_it_would_alone_on_the_same_batches():
    values = {"replay.draw": "prioritised", "optimiser.lr": 0.01}
    members = ["ddpg", {"algorithm": "quantile_ddpg", "name": "slow", "optimiser": {"lr": 1e-4}}]
    ensemble = Bare("ensemble", values | {"members": members}).trainer
    alone = {
        "ddpg": Bare("ddpg", values).trainer,
        "slow": Bare("quantile_ddpg", values | {"optimiser.lr": 1e-4}).trainer,
    }
    ensemble.load_weights({f"{n}.{k}": v for n in alone for k, v in alone[n].weights().items()})

    for number in range(1, 4):
        given = steps(torch.randn(5), action=torch.rand(5)), Progress(updates=number)
        first, second = (trainer.update(*given).priorities for trainer in alone.values())
        torch.testing.assert_close(ensemble.update(*given).priorities, (first + second) / 2)

    expected = {f"{n}.{k}": v for n in alone for k, v in alone[n].weights().items()}
    torch.testing.assert_close(dict(ensemble.weights()), expected)


def test_the_environments_are_divided_among_the_members():
    values = {"members": ["ddpg", "td3", "ddpg"], "exploration.scale": 0}
    bare = Bare("ensemble", values)
    assert bare.algorithm.eval_modes == ("ddpg", "td3", "ddpg_2")
    own = [bare.play(mode)[0].action.item() for mode in bare.algorithm.eval_modes]
    assert len(set(own)) == 3
    np.testing.assert_allclose(bare.actions(6, 2), [np.repeat(own, 2)] * 2, atol=1e-7)
    np.testing.assert_allclose(bare.actions(1, 2), [[own[1]]] * 2, atol=1e-7)


@pytest.mark.slow
def test_each_member_is_scored_and_plotted(tmp_path, capsys):
    for seed in (1, 2):
        options = f"""--seed {seed} --set 'members=["sac", "td3"]'"""
        assert commands.train(options, "ensemble", steps=200) == 0
    assert commands.train("", "ddpg", steps=200) == 0
    rows = rbi.load_runs(config=True)

    table = rbi.summarise_runs(rows)
    capsys.readouterr()
    assert commands.rbi(f"plot --mode td3 -o {tmp_path}/one.png") == 0

    assert table["method"].tolist() == ["ddpg", "ensemble: sac", "ensemble: td3"]
    assert table["runs"].tolist() == [1, 2, 2]
    assert table["median"].tolist() == pytest.approx(rows.groupby("mode")["score"].mean().tolist())
    assert "ensemble:" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "values, words",
    [
        ({"members": []}, "at least 1"),
        ({"members": ["dqn"]}, "It can be ddpg"),
        ({"members": [{"algorithm": "sac", "batch": 3}]}, "all members share batch"),
        ({"members": [{"algorithm": "sac", "discont": 1}]}, "Did you mean discount"),
        ({"members": [{"algorithm": "sac", "discount": 2}]}, "member sac discount: .* equal to 1"),
        ({"members": [{"algorithm": "sac", "name": "a.b"}]}, "can't be named 'a.b'"),
        ({"members": ["sac", {"algorithm": "td3", "name": "sac"}]}, "can't be named 'sac'"),
        ({"critics.count": 5}, "critics.count is part of what tqc is"),
    ],
)
def test_members_that_cannot_be_made_are_refused(values, words):
    with pytest.raises(RbiError, match=words):
        config_of("ensemble", values)
