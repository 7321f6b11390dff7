"""`rbi sweep`: reading a study, running and resuming it, and dividing the machine."""

import pytest

import rbi
from rbi.sweep.queue import allocate_slots
from rbi.sweep.study import read_study
from tests.support import commands
from tests.support.commands import ENVS, runs, saved_steps, wait_until

STUDY = """
preset = "quick"
games = "CartPole-v1"
algorithms = ["ppo"]
seeds = [4]
[settings]
steps = 300
eval = {episodes = 1, workers = 0}
log.tensorboard = false
[algorithm.ppo]
batch = 128
[variants.plain]
[variants.slow]
optimiser.lr = 1e-5
"""


@pytest.fixture
def study(tmp_path):
    (tmp_path / "lr.toml").write_text(STUDY)
    return tmp_path / "lr.toml"


def test_an_interrupted_study_resumes_and_then_skips_what_has_finished(study, shell, capsys):
    study.write_text(STUDY.replace("= 1e-5", "= 1e-5\nsteps = 8000\ncheckpoint.minutes = 0.002"))
    sweep = shell.rbi("sweep lr.toml --cores 1 --gpus 0")
    wait_until(lambda: len(runs()) == 2 and saved_steps())
    sweep.terminate()
    assert sweep.finish() == 3
    assert [run.state for run in runs()] == ["finished", "stopped"]
    assert "(1 of 1 cores)" in runs()[0].record().launches[0].hardware

    assert commands.rbi(f"sweep {study} --dry-run") == 0
    assert "ppo lr-slow CartPole-v1 seed 4   to resume" in capsys.readouterr().out
    for _ in range(2):
        assert commands.rbi(f"sweep {study} --index 1") == 0
    assert [(run.state, len(run.record().launches)) for run in runs()] == [
        ("finished", 1),
        ("finished", 2),
    ]
    rows = rbi.load_runs(config=True)[["identifier", "seed", "config.optimiser.lr", "config.batch"]]
    rows = rows.drop_duplicates()
    assert rows.values.tolist() == [["lr-plain", 4, 2e-3, 128], ["lr-slow", 4, 1e-5, 128]]

    study.write_text(STUDY.replace("128", "64"))
    assert commands.rbi(f"sweep {study}") == 0
    assert "was started with another batch, and keeps it" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_study_file_may_have_any_encoding_and_number_format(encoding, study):
    text = STUDY.replace("[4]", "2e0").replace("300", "1_000\ngae-lambda = 0.5\nupdates = 1e3")
    study.write_bytes(text.replace("\n", "\r\n").encode(encoding))
    jobs = read_study(study)
    values = [jobs[0].config.values()[key] for key in ("steps", "gae_lambda", "updates")]
    assert (len(jobs), values) == (4, [1000, 0.5, 1000])


@pytest.mark.slow
def test_a_failed_run_is_reported(study, capsys):
    text = STUDY.replace("CartPole-v1", f"{ENVS}:Countdown")
    study.write_text(text.replace("workers = 0", f"workers = 0, env = '{ENVS}:Raises'"))
    assert commands.rbi(f"sweep {study} --index 0") == 1
    assert "my own bug" in capsys.readouterr().err


def test_a_run_that_fails_without_a_word_is_reported_with_its_exit_code(study, capsys):
    (study.parent / "exits.py").write_text(
        "import os, gymnasium\n"
        "def make():\n"
        "    env = gymnasium.make('CartPole-v1')\n"
        "    return gymnasium.wrappers.TransformReward(env, lambda reward: os._exit(7))\n"
    )
    study.write_text(STUDY.replace("CartPole-v1", f"{study.parent}/exits.py:make"))
    assert commands.rbi(f"sweep {study} --index 0 --serial") == 1
    assert "It exited with code 7." in capsys.readouterr().err


@pytest.mark.parametrize(
    "old, new, message",
    [
        ('preset = "quick"', "", "`preset` is missing"),
        ("seeds", "seed", "line 5: a study has no key 'seed'. Did you mean seeds"),
        ("[4]", "[4, 4]", "twice"),
        ("optimiser.lr", "optimizer.lr", "line 14: ppo has no setting"),
        ("steps = 300", "seed = 1", "line 7: give a study's seeds"),
        ("algorithm.ppo", "algorithm.ape", "not among `algorithms`"),
        ("variants.plain", "variants.'a b'", "can't be an identifier"),
        ("CartPole-v1", "CartPol-v1", "Did you mean CartPole-v1"),
    ],
)
def test_an_invalid_study_starts_nothing(study, old, new, message, capsys):
    study.write_text(STUDY.replace(old, new))
    assert commands.rbi(f"sweep {study}") == 2
    assert message in capsys.readouterr().err
    assert not runs()


def two_algorithms(study, variants):
    study.write_text(f'preset="quick"\ngames="CartPole-v1"\nalgorithms=["rbi","ape"]\n{variants}')
    return study


@pytest.mark.parametrize(
    "variants, of_ape",
    [
        ("variants = {a = {rbi.c_max = 4}, b = {}}", ["lr-b"]),
        ("variants = {a = {rbi.c_max = 4}, b = {rbi.c_max = 3}}", ["lr"]),
        ("variants = {a = {schedule.rbi.c_max = [[1, 4]]}, b = {batch = 7}}", ["lr", "lr-b"]),
        ("variants = {a = {rbi.c_max = 4, batch = 7}, b = {rbi.c_max = 3, batch = 7}}", ["lr-a"]),
        ("variants = {a = {rbi.c_max = 4, batch = 7}, b = {batch = 8}}", ["lr-a", "lr-b"]),
    ],
)
def test_an_algorithm_runs_each_config_once_with_the_keys_that_it_has(study, variants, of_ape):
    jobs = read_study(two_algorithms(study, variants))
    names = [(job.identity.algorithm, job.identity.identifier) for job in jobs]
    assert names == [("rbi", "lr-a"), ("rbi", "lr-b"), *(("ape", name) for name in of_ape)]
    assert jobs[0].config.values() != jobs[1].config.values()
    assert (jobs[2].config.values()["batch"] == 7) == (of_ape[0] == "lr-a")


def test_a_variant_may_set_and_schedule_a_key_of_an_open_table(study):
    variant = "[variants.a]\ncurriculum.length = 1\nschedule.curriculum.length = [[1, 4]]"
    jobs = read_study(two_algorithms(study, variant))
    assert [job.config.values()["curriculum"] for job in jobs] == [{"length": 1}] * 2


def test_a_key_that_no_algorithm_has_is_refused(study):
    with pytest.raises(rbi.RbiError, match=r"line 5: rbi and ape have no setting 'rbi.cmax'. Did"):
        read_study(two_algorithms(study, "[variants.a]\nrbi.cmax = 4"))


@pytest.mark.slow
def test_a_serial_study_says_that_its_code_was_edited(study, tmp_path, capsys):
    env = tmp_path / "env.py"
    env.write_text(ENVS.read_text())
    text = STUDY.replace("CartPole-v1", f"{env}:Countdown").replace("[4]", "2")
    study.write_text(text.partition("[variants")[0])
    assert commands.rbi(f"sweep {study} --serial --index 0") == 0
    env.write_text(env.read_text() + "# A comment.\n")
    assert commands.rbi(f"sweep {study} --dry-run") == 0
    assert "has changed" not in capsys.readouterr().err

    env.write_text(env.read_text().replace("3.0", "-3.0"))
    assert commands.rbi(f"sweep {study} --serial --index 1") == 0
    assert capsys.readouterr().err.count("has changed since seed 0 ran, in env.py") == 1
    assert [run.record().latest.serial for run in runs()] == [True, True]
    assert sorted(rbi.summarise_runs(rbi.load_runs(config=True))["median"]) == [-15, 15]


def test_cores_and_gpus_are_divided_evenly(monkeypatch):
    monkeypatch.setattr("rbi.sweep.queue.usable_cores", lambda: 8)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)), raising=False)
    slots = allocate_slots(None, ["0", "3"], runs_per_gpu=2, cores_per_run=2, jobs=9)
    assert [slot.gpu for slot in slots] == ["0", "3", "0", "3"]
    assert sorted(core for slot in slots for core in slot.cores) == list(range(8))
    assert [len(slot.cores) for slot in allocate_slots(6, [], 1, 2, jobs=9)] == [2, 2, 2]
    assert [len(slot.cores) for slot in allocate_slots(3, [], 1, 1, jobs=9)] == [1, 1, 1]
    assert [len(slot.cores) for slot in allocate_slots(None, [], 1, 2, jobs=1)] == [8]
