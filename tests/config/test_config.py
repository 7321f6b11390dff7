import pytest

from rbi.algorithms.registry import ALL_NAMES
from rbi.config.config import all_keys
from rbi.config.overrides import Override, parse_assignment, read_file
from rbi.config.render import to_toml
from rbi.config.resolve import overridden, resumed_config
from rbi.errors import RbiError
from tests.support.building import config_of


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALL_NAMES)
@pytest.mark.parametrize("game", ["pong", "CartPole-v1"])
@pytest.mark.parametrize("preset", ["paper", "quick"])
def test_a_printed_config_reads_back_the_same(algorithm, game, preset, tmp_path):
    config = config_of(algorithm, game=game, preset=preset)
    (tmp_path / "c.toml").write_text(to_toml(config))
    assert overridden(config_of(algorithm, game=game), read_file(tmp_path / "c.toml")) == config


@pytest.mark.parametrize("algorithm", ALL_NAMES)
def test_every_setting_is_described(algorithm):
    assert [name for name, key in all_keys(algorithm).items() if not key.description] == []


def test_an_id_brings_its_sticky_actions():
    assert config_of("ape", game="ALE/Qbert-v5").run.env.sticky_actions == 0.25
    assert config_of("ape", game="qbert").run.env.sticky_actions == 0


def test_a_presets_pooling_goes_with_its_convolutions():
    def after_convolutions(values=(), game="pong"):
        network = config_of("ape", values, game).agent.network
        return network.pooling, network.grids

    own = {"network.convolutions": [[8, 4, 4], [8, 3, 1]]}
    assert after_convolutions() == ((1, 2), (1, 2))
    assert after_convolutions(own) == after_convolutions(own, "minatar/breakout") == ((), (0,))
    assert after_convolutions(game="minatar/breakout") == ((), (1, 2))
    assert after_convolutions({"network.grids": [3]} | own) == ((), (3,))


@pytest.mark.parametrize(
    "text, value",
    [
        ("steps=1e6", 1_000_000),
        ("steps=1_000", 1000),
        ("discount=.5", 0.5),
        ("optimiser.lr=1e-4", 1e-4),
        ("log.tensorboard=false", False),
        ("log.tensorboard=False", False),
        ("loss=squared", "squared"),
        ("network.hidden=[8, 8]", [8, 8]),
        ("n-step=2", 2),
    ],
)
def test_an_override_gets_the_declared_type(text, value):
    override = parse_assignment(text)
    found = overridden(config_of("ape"), [override]).values()[override.key]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    "text, message",
    [
        ("bacth=3", "Did you mean batch"),
        ("lr=3", r"Did you mean optimiser\.lr"),
        ("batch=0", "greater than or equal to 1"),
        ("batch=1.5", "batch can't be 1.5"),
        ("batch=true", "not a switch"),
        ("discount=nan", "finite"),
        ("replay.capacity=10", r"Lower replay\.warmup"),
        ("rbi.c_max=0.5", "c_max to 1 or more"),
        ("learner.device=tpu", "cuda:N"),
        ("batch", "key=value"),
    ],
)
def test_a_bad_override_is_named_with_a_remedy(text, message):
    with pytest.raises(RbiError, match=f"--set {text}.*{message}"):
        overridden(config_of("rbi"), [parse_assignment(text)])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_extends_another_however_it_was_saved(encoding, tmp_path):
    (tmp_path / "base é.toml").write_text("batch = 8\nn_step = 2\n")
    text = "extends = 'base é.toml'\r\nbatch = 4\r\n[optimiser]\r\nmax-grad-norm = 3\r\n"
    (tmp_path / "mine.toml").write_bytes(text.encode(encoding))
    agent = overridden(config_of("ape"), read_file(tmp_path / "mine.toml")).agent
    assert (agent.batch, agent.n_step, agent.optimiser.max_grad_norm) == (4, 2, 3)


@pytest.mark.parametrize(
    "text, message",
    [
        ("extends = 'c.toml'", "in a loop"),
        ("extends = 'gone.toml'", "can't be read"),
        ("batch = " + "[" * 5000, "nested too deeply"),
        ("a." * 100 + "b = 1", "nested too deeply"),
        ("batch = " + "9" * 5000, "not valid TOML"),
        ('extends = "a\\u0000"', "can't be read"),
        ("b\0a\0t\0", "Save it as UTF-8"),
        ("batch = ", "not valid TOML"),
        ("n_step = 1\nn-step = 2", "line 2: n_step is also set"),
        ("batch = 2\n\n[replay]\nwarmup = -1", r"line 4: replay\.warmup"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_a_bad_file_is_explained(text, message, tmp_path):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(RbiError, match=message):
        overridden(config_of("ape"), read_file(tmp_path / "c.toml"))


def test_a_resume_applies_a_change_or_refuses_it():
    config, changes = resumed_config(config_of("ape"), [parse_assignment("batch=7")])
    assert (config.agent.batch, changes) == (7, {"batch": (128, 7)})
    for text in ("network.hidden=[4]", "env.stack=2", "seed=1", "preset=paper"):
        with pytest.raises(RbiError, match="can't change"):
            resumed_config(config, [parse_assignment(text)])


def test_files_that_multiply_each_other_are_refused_at_once(tmp_path):
    for level in range(60):
        (tmp_path / f"{level}.toml").write_text(f"extends = {[f'{level + 1}.toml'] * 2}")
    (tmp_path / "60.toml").touch()
    with pytest.raises(RbiError, match="more than 100 files"):
        read_file(tmp_path / "0.toml")


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ALL_NAMES)
def test_no_changed_number_or_switch_is_ignored_on_a_resume(algorithm):
    before, outcomes = config_of(algorithm), set()
    for key, old in before.values().items():
        if isinstance(old, int | float):
            new = not old if isinstance(old, bool) else old + (1 if type(old) is int else 0.001)
            try:
                after, changes = resumed_config(before, [Override(key, new, "here")])
            except RbiError as error:
                assert key in str(error) or key.rpartition(".")[2] in str(error)
                outcomes.add("refused")
            else:
                assert (after.values()[key], changes) == (new, {key: (old, new)})
                outcomes.add("applied")
    assert outcomes == {"applied", "refused"}
