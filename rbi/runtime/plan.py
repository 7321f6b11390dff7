"""From what the user asks for to a locked run and a checked config. Nothing is started yet."""

import dataclasses
import secrets
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rbi.config.config import Config
from rbi.config.overrides import Override, read_file
from rbi.config.render import to_toml
from rbi.config.resolve import last_value, new_config, resumed_config
from rbi.envs.games import Game, probe_spaces
from rbi.errors import RbiError
from rbi.interfaces import Algorithm, Hardware
from rbi.runs.catalogue import Catalogue
from rbi.runs.checkpoints import Checkpoint, Checkpoints
from rbi.runs.directory import RunDirectory
from rbi.runs.provenance import git_commit, package_versions
from rbi.runs.record import Identity, Launch, Record
from rbi.runtime import hardware as machine
from rbi.runtime.request import Request
from rbi.store.location import remove_dead_stores, store_path, stores_root, user_name


@dataclass(frozen=True)
class Setup:
    """A config, and what it comes to on this machine."""

    config: Config
    algorithm: Algorithm
    hardware: Hardware
    threads: int


@dataclass(frozen=True)
class Plan:
    run: RunDirectory
    record: Record
    setup: Setup
    checkpoint: Checkpoint | None = None


def default_config(algorithm: str, game: Game, overrides: Sequence[Override]) -> Config:
    """A new run's config. The preset is `paper` with a GPU and `quick` without."""
    device = last_value(overrides, "learner.device", "auto")
    on_gpu = str(machine.find_device(device) if device == "auto" else device).startswith("cuda")
    return new_config(algorithm, game, "paper" if on_gpu else "quick", overrides)


def stored_config(run: RunDirectory, overrides: Sequence[Override]) -> tuple[Config, dict[str, Any]]:
    """A run's config with edits to its config.toml and `overrides`, and the keys that changed."""
    record = run.record()
    edits = read_file(run.config_file) if run.config_file.exists() else []
    return resumed_config(
        record.identity.algorithm,
        Game(record.game_id),
        record.launches[-1].config,
        [*edits, *overrides],
    )


@contextmanager
def new_run(
    identity: Identity, game: Game, place: Catalogue | RunDirectory, request: Request
) -> Iterator[Plan]:
    """The next experiment of a catalogue, or a run in a directory of the user's choice."""
    config = default_config(identity.algorithm, game, request.overrides)
    if config.run.seed == "random":
        seeded = dataclasses.replace(config.run, seed=secrets.randbelow(2**31))
        config = dataclasses.replace(config, run=seeded)
    setup = _set_up(config, request)
    with ExitStack() as held:
        with ExitStack() as numbering:
            number, run = 0, place
            if isinstance(run, Catalogue):
                number, run = numbering.enter_context(run.next_experiment(identity))
            held.enter_context(run.lock())
            if run.exists:
                raise RbiError(f"Another command has just made a run in {run.path}. Resume it.")
            record = Record(
                identity=identity,
                experiment=number,
                game_id=game.id,
                frames_per_step=config.run.env.frame_skip if game.is_atari else 1,
                launches=[_launch(run, setup, {}, request)],
            )
            run.create(record, to_toml(config))
        yield Plan(run, record, setup)


@contextmanager
def resumed_run(run: RunDirectory, request: Request) -> Iterator[Plan]:
    with run.lock():
        config, changes = stored_config(run, request.overrides)
        setup = _set_up(config, request)
        checkpoint = Checkpoints(run).recover()
        run.add_launch(_launch(run, setup, changes, request), to_toml(config))
        yield Plan(run, run.record(), setup, checkpoint)


def _set_up(config: Config, request: Request) -> Setup:
    """Whatever can be found wrong is found here, before the run directory is touched."""
    spaces = probe_spaces(config.game, config.run.env)
    device = machine.find_device(config.run.learner.device)
    hardware = machine.choose_hardware(device, config.run, spaces)
    algorithm = config.build(spaces)
    remove_dead_stores(stores_root(request.store_dir))
    return Setup(config, algorithm, hardware, machine.learner_threads(config.run, hardware, spaces))


def _launch(run: RunDirectory, setup: Setup, changes: dict[str, Any], request: Request) -> Launch:
    return Launch(
        started=datetime.now().astimezone().isoformat(timespec="seconds"),
        config=setup.config.values(),
        changes=changes,
        store=str(store_path(stores_root(request.store_dir), run.path)),
        serial=request.workers == "serial",
        hardware=machine.describe(setup.hardware, setup.threads),
        user=user_name(),
        host=socket.gethostname(),
        versions=package_versions(),
        git_commit=git_commit(),
    )
