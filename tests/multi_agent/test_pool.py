"""The pool of snapshots: its ratings, which of them is played, and what a checkpoint keeps."""

import numpy as np
import pytest
from scipy import optimize

from rbi.config.settings import SelfPlaySettings
from rbi.experience.chunk import Episode
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.manifest import Rating
from rbi.runtime.learner.opponent_pool import OpponentPool, draw_probabilities, rate
from tests.support.commands import (
    ENDLESS,
    SMALL,
    TIC_TAC_TOE,
    metric,
    rbi,
    runs,
    train,
    wait_until,
)

OFTEN = "--set eval.every=256 --set self_play.swap_every=64 --set eval.episodes=4"


def state():
    manifest = runs() and Checkpoints(runs()[0]).newest_manifest()
    return manifest.evaluations if manifest else None


def ratings():
    return {member.step: member.rating for member in state().pool} if state() else {}


@pytest.mark.parametrize("true", [-150, 100, 400])
def test_a_rating_is_near_the_likeliest_one_on_elos_scale(true):
    def win_probability(rating):
        return 1 / (1 + 10 ** ((opponents - rating) / 400))

    rng = np.random.default_rng(0)
    opponents = rng.choice([0.0, 150.0, 300.0], 1000)
    wins = (rng.random((2, 1000)) < win_probability(true)).mean(axis=0)  # A draw is half of one.
    likeliest = optimize.brentq(lambda r: (wins - win_probability(r)).sum(), -2000, 2000)
    p = win_probability(likeliest)
    rating = rate(0.0, [(Rating(r, 1.0), win) for r, win in zip(opponents, wins, strict=True)])
    assert rating.mean == pytest.approx(likeliest, abs=10)
    assert rating.deviation == pytest.approx(400 / np.log(10) / (p @ (1 - p)) ** 0.5, rel=0.1)


def test_a_snapshot_that_still_wins_is_played_more():
    assert draw_probabilities([0, 0.5, 1]) == pytest.approx(np.array([101, 26, 1]) / 128)
    assert train(OFTEN, game=TIC_TAC_TOE, steps=512) == 0
    pool = OpponentPool(SelfPlaySettings(swap_every=1), state(), runs()[0], seed=0)
    stronger, weaker = ratings()
    for step, outcome in (stronger, 0.0), (weaker, 1.0):
        games = [Episode(0, 0, 1, False, 0.5, {"opponent_step": step, "game_outcome": outcome})]
        assert pool.note(games * 500) == {"self_play/training_outcome": outcome}
    drawn = [pool.opponent(period)[0] for period in range(500)]
    assert 0 < drawn.count(weaker) < 20


def test_the_oldest_snapshot_leaves_and_a_damaged_one_does_not_stop_a_resume(capsys):
    assert train(f"{OFTEN} --set self_play.pool=3", game=TIC_TAC_TOE, steps=1280) == 0
    assert [step // 256 for step in ratings()] == [3, 4, 5]
    assert metric(runs()[0], "self_play/rating")[-3:] == pytest.approx(
        [rating.mean for rating in ratings().values()]
    )
    (runs()[0].snapshots / state().pool[1].snapshot).write_bytes(b"damaged")
    assert rbi("resume demo --serial --steps 1536") == 0
    assert "It leaves the pool" in capsys.readouterr().err
    assert [step // 256 for step in ratings()] == [3, 5, 6]


def test_a_kill_and_a_resume_keep_the_pool_and_its_ratings(shell):
    options = f"{ENDLESS} {OFTEN} --n-actors 1 --set eval.workers=1 --set self_play.pool=1000"
    command = shell.rbi(f"train ape demo {TIC_TAC_TOE} {options}")
    wait_until(lambda: len(ratings()) >= 3)
    command.kill()
    command.wait()
    before = ratings()
    shell.rbi("resume demo")
    wait_until(lambda: len(ratings()) > len(before))
    assert before.items() <= ratings().items()
    assert all((runs()[0].snapshots / member.snapshot).exists() for member in state().pool)


def test_the_pool_reaches_actors_from_another_shell(shell):
    options = f"{SMALL} {OFTEN} --steps 3000 --set eval.workers=0 --set self_play.newest=0"
    learner = shell.rbi(f"learner ape demo {TIC_TAC_TOE} {options}")
    shell.rbi(f"actors ape demo {TIC_TAC_TOE} --n-actors 1")
    assert learner.finish() == 0
    assert len(metric(runs()[0], "self_play/training_outcome"))
