"""`rbi estimate`, from logs to an exported policy, where the true gains are known."""

import json

import numpy as np
import pandas as pd
import pytest

import rbi as package
from rbi.runs.data_sets import DataSet
from rbi.runtime.learner import dataset_source
from rbi.tools.estimation import fitted_q, judging
from scripts.tabular_mdp import Mdp
from tests.support.commands import rbi, runs, train
from tests.support.data import DOORS, TINY, doors_data

STATES = 6
FIT = f"{TINY} --serial --steps 40000 --set optimiser.lr=0.01 --set discount=1"


@pytest.fixture
def quick_fit(monkeypatch):
    monkeypatch.setattr(fitted_q, "_UPDATES", 2)


def import_logs(folder, episodes, with_probabilities=True, missing=()):
    """Import logs of a random MDP into `folder`/data, and return the MDP and its beta."""
    rng = np.random.default_rng(1)
    mdp, beta = Mdp.random(rng, STATES, 3), rng.dirichlet([8] * 3, STATES)
    lengths, states, actions, rewards = mdp.play(beta, episodes, rng)
    table = pd.DataFrame({"obs": states, "action": actions, "reward": rewards})
    table["terminated"] = np.isin(table.index, lengths.cumsum() - 1)
    if with_probabilities:
        table["prob"] = beta[states, actions]
    if missing:
        table["episode"] = np.arange(episodes).repeat(lengths)
        table["step"] = table.groupby("episode").cumcount()
        table = table[~table["step"].isin(missing)]
    table.to_parquet(folder / "logs.parquet")
    space = f"--set 'env.kwargs.observation={{choices={STATES}}}'"
    assert rbi(f"import {folder}/logs.parquet --out {folder}/data {space}") == 0
    return mdp, beta


def table_of(policy):
    return np.array([policy.predict(state).probabilities for state in range(STATES)], float)


@pytest.mark.slow
def test_logs_become_an_accepted_policy_whose_gain_is_as_estimated(tmp_path, capsys):
    mdp, beta = import_logs(tmp_path, 6000)
    assert rbi(f"offline mine {tmp_path}/data {FIT} --set data.validation=0.5") == 0
    assert rbi(f"export mine --accepted --out {tmp_path}/agent") == 2
    assert rbi("estimate mine --confidence 0.95") == 0
    assert "rbi export" in capsys.readouterr().out
    report = json.loads((runs()[0].path / "estimate.json").read_text())
    steps = report["improvements"]
    assert list(steps) == ["reroute", "tv", "ppo", "kl", "greedy", "bcq", "spibb", "soft_spibb"]
    assert (report["episodes"], report["guaranteed"], steps["reroute"]["accepted"]) == (
        3000,
        False,
        True,
    )
    assert (runs()[0].path / "estimate.png").read_bytes().startswith(b"\x89PNG")

    assert rbi(f"export mine --accepted --out {tmp_path}/agent") == 0
    best = steps[report["best"]]
    assert best["lower_bound"] == max(
        one["lower_bound"] for one in steps.values() if one["accepted"]
    )
    gain = mdp.value(table_of(package.load_policy(tmp_path / "agent"))) - mdp.value(beta)
    assert 0 < best["lower_bound"] < gain
    assert [best["gain"], best["fitted_q_gain"]] == pytest.approx([gain] * 2, abs=0.06)
    gain = mdp.value(table_of(package.load_policy("mine"))) - mdp.value(beta)
    for estimate in ("gain", "fitted_q_gain", "importance_sampling_gain"):
        assert steps["reroute"][estimate] == pytest.approx(gain, abs=0.03)

    sure = package.estimate("mine", improvement="reroute", return_range=(0, 1))
    assert (sure["guaranteed"], sure["bound"]) == (True, "bernstein")
    assert sure["improvements"]["reroute"]["lower_bound"] < steps["reroute"]["lower_bound"]
    assert rbi("resume mine --serial --steps 41000") == 0
    assert rbi(f"export mine --accepted --out {tmp_path}/agent") == 2


def test_no_episode_that_was_trained_on_is_judged(tmp_path, monkeypatch, quick_fit):
    data = doors_data(tmp_path / "data", [[1] * length for length in range(1, 21)], endless=True)
    buffers, judged, risks = [], [], []

    def buffer(episodes, *more, make=dataset_source.DatasetBuffer):
        buffers.append({sum(chunk.steps for chunk in episode) for episode in episodes})
        return make(episodes, *more)

    def judge(episodes, *more, judge=judging.judge):
        judged.append(set(episodes.lengths))
        risks.append(more[4])
        return judge(episodes, *more)

    monkeypatch.setattr(dataset_source, "DatasetBuffer", buffer)
    monkeypatch.setattr(judging, "judge", judge)
    options = "--steps 64 --set data.episodes=15 --set eval.max_frames=2"
    assert rbi(f"offline mine {data} {TINY} --serial {options}") == 0
    for named in (None, data):
        report = package.estimate("mine", named, improvement=["tv", "kl"], confidence=0.9)
        assert judged[-1] == set(range(1, 21)) - buffers[0]
    assert (report["best"], report["improvements"]["tv"]["reason"]) == (None, "too few episodes")
    assert risks == pytest.approx([0.05] * 4)


def test_logs_without_probabilities_lose_the_guarantee(tmp_path, capsys, quick_fit):
    import_logs(tmp_path, 400, with_probabilities=False)
    assert rbi(f"offline mine {tmp_path}/data {TINY} --serial --steps 640") == 0
    assert rbi("estimate mine --return-range 0 1 --set rbi.c_min=1 --improvement reroute") == 0
    assert "the guarantee is gone" in capsys.readouterr().out
    report = json.loads((runs()[0].path / "estimate.json").read_text())
    assert (report["guaranteed"], report["probabilities"]) == (False, "cloned")
    assert report["improvements"]["reroute"]["effective_sample_size"] == pytest.approx(40)
    assert rbi(f"export mine --accepted --out {tmp_path}/agent") == 2
    for options, message in (
        ("--return-range 0 0.5", "returns from 0 to 1"),
        ("--return-range 1 0", "the lower first"),
        ("--confidence 95", "such as 0.95"),
        ("--set batch=1", "only the improvement steps' settings"),
        ("--improvement best", "rbi.step"),
    ):
        assert rbi(f"estimate mine {options}") == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("missing, is_guaranteed", [([], True), ([2], False)])
def test_logs_with_gaps_lose_the_guarantee(missing, is_guaranteed, tmp_path, capsys, quick_fit):
    import_logs(tmp_path, 100, missing=missing)
    assert rbi(f"offline mine {tmp_path}/data {TINY} --serial --steps 640") == 0
    assert rbi("estimate mine --return-range 0 1 --improvement reroute") == 0
    assert ("begin after a gap" in capsys.readouterr().err) != is_guaranteed
    report = json.loads((runs()[0].path / "estimate.json").read_text())
    assert report["guaranteed"] == is_guaranteed


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ape", "r2d2", "rbi", "ppo", "pqn"])
def test_record_stores_true_probabilities_by_which_any_agent_is_judged(
    algorithm, tmp_path, capsys, quick_fit
):
    assert train(algorithm=algorithm, game=DOORS, steps=200) == 0
    assert rbi("estimate demo") == 2
    assert "has no data set" in capsys.readouterr().err
    assert rbi(f"record demo --episodes 800 --no-repeats --out {tmp_path}/data") == 0
    rows = [chunks[0] for chunks in DataSet(tmp_path / "data").episodes()]
    actions = np.array([row["action"][1] for row in rows])
    inverse = np.exp([-row["behaviour_log_prob"][1] for row in rows])
    for action in set(actions):  # True probabilities weight each action up to a frequency of 1.
        weighted = inverse * (actions == action)
        assert abs(weighted.mean() - 1) < 4 * weighted.std() / 800**0.5 + 0.01

    (verdict,) = package.estimate("demo", tmp_path / "data")["improvements"].values()
    policy = package.load_policy("demo")
    played = np.mean([policy.reset() or policy.act(np.ones(1)) for _ in range(300)])
    assert verdict["importance_sampling_gain"] == pytest.approx(played - actions.mean(), abs=0.2)
