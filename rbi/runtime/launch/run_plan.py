"""From what the user asks for to a locked run and a checked config. Nothing is started yet."""

import dataclasses
import secrets
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from rbi.config.config import Config, all_keys
from rbi.config.overrides import Override, read_file
from rbi.config.render import to_toml
from rbi.config.resolve import resumed_config
from rbi.errors import RbiError
from rbi.imports import short_reference
from rbi.interfaces import OUTSIDE
from rbi.runs.catalogue import Catalogue
from rbi.runs.checkpoints import Checkpoint, Checkpoints
from rbi.runs.directory import RunDirectory
from rbi.runs.packing import Packed
from rbi.runs.provenance import git_commit, package_versions
from rbi.runs.record import Launch, Record
from rbi.runs.trust import is_own_run, named_code, require_permission, sign
from rbi.runtime.common.weights import loaded_policy
from rbi.runtime.launch.request import LaunchOptions
from rbi.runtime.launch.run_selector import RunSelector
from rbi.runtime.launch.saved_agent import SavedAgent, stored_config
from rbi.runtime.launch.setup import ResolvedConfig, default_config, set_up, with_data
from rbi.runtime.system import devices
from rbi.runtime.system.restarts import no_actors
from rbi.store.location import remove_dead_stores, store_path, stores_root, user_name


@dataclass(frozen=True)
class PreparedRun:
    run: RunDirectory
    record: Record
    setup: ResolvedConfig
    checkpoint: Checkpoint | None = None
    weights: Packed | None = None
    """To train on from, in place of the checkpoint's."""


def make_plan(
    target: RunSelector | RunDirectory, request: LaunchOptions
) -> AbstractContextManager[PreparedRun]:
    """The run stays locked until the block ends."""
    remove_dead_stores(stores_root(request.store_dir))
    if isinstance(target, RunDirectory):
        return _resumed_run(target, None, request)
    if (run := target.find_existing()) is None:
        return _new_run(target, request)
    sticky = target.game.sticky_actions
    from_id = [] if sticky is None else [Override("env.sticky_actions", sticky, "the game's id")]
    request = dataclasses.replace(request, overrides=[*from_id, *request.overrides])
    return _resumed_run(run, target, request)


@contextmanager
def _new_run(target: RunSelector, request: LaunchOptions) -> Iterator[PreparedRun]:
    identity, game = target.identity, target.game
    if request.from_best:
        raise RbiError("A new experiment has no best weights. Name an experiment to resume.")
    source = _source(request.init_from, request) if request.init_from else None
    inherited = _shaping_settings(source.config, target.algorithm) if source else []
    overrides = with_data(
        target.algorithm, game, [*inherited, *request.overrides], request.allow_import
    )
    config = default_config(target.algorithm, game, overrides)
    if config.run.seed == "random":
        seeded = dataclasses.replace(config.run, seed=secrets.randbelow(2**31))
        config = dataclasses.replace(config, run=seeded)
    setup = _set_up(config, request)
    if source:
        loaded_policy(config, setup.spaces, source.weights, None, np.random.default_rng(0))
    with ExitStack() as held:
        with ExitStack() as numbering:
            number, run = 0, target.place
            if isinstance(run, Catalogue):
                number, run = numbering.enter_context(run.next_experiment(identity))
            held.enter_context(run.lock())
            if run.exists:
                raise RbiError(f"Another command has just made a run in {run.path}. Resume it.")
            record = Record(
                identity=identity,
                experiment=number,
                game_id=game.id,
                algorithm_file=_algorithm_file(config),
                frames_per_step=config.run.env.frame_skip if game.is_atari else 1,
                launches=[_launch(run, setup, {}, request)],
            )
            run.create(record, to_toml(config))
        yield PreparedRun(run, record, setup, weights=source.weights if source else None)


@contextmanager
def _resumed_run(
    run: RunDirectory, named: RunSelector | None, request: LaunchOptions
) -> Iterator[PreparedRun]:
    """The game and algorithm that the user `named` differ from the run's where a file has moved."""
    game_id, algorithm = (named.game.id, named.algorithm) if named else (None, None)
    with run.lock():
        before = stored_config(run, request.allow_import, algorithm)
        record = run.record()
        source = record.launches[0].init_from
        if not (request.allow_import or is_own_run(run, before.values())):
            _require_harmless(run, before, request, is_game_given=game_id is not None)
        if request.init_from not in (None, source):
            raise RbiError(
                f"--init-from is for a new run, and {run.path} has begun without those weights. "
                "Leave it out, or choose another --run-dir."
            )
        edits = read_file(run.config_file) if run.config_file.exists() else []
        config, changes = resumed_config(before, [*edits, *request.overrides])
        if game_id and game_id != config.game:
            changes["game"] = (config.game, game_id)
            config = dataclasses.replace(config, game=game_id)
        if config.algorithm != record.algorithm_id:
            changes["algorithm"] = (record.algorithm_id, config.algorithm)
        setup = _set_up(config, request)
        checkpoint = Checkpoints(run).recover()
        weights = Checkpoints(run).weights("best") if request.from_best else None
        if checkpoint is None and source:
            weights = _source(source, request).weights  # It died before saving them.
        launch = _launch(run, setup, changes, request)
        run.add_launch(launch, config.game, _algorithm_file(config), to_toml(config))
        yield PreparedRun(run, run.record(), setup, checkpoint, weights)


def _set_up(config: Config, request: LaunchOptions) -> ResolvedConfig:
    if request.workers == "serial" and config.game.startswith(OUTSIDE):
        raise RbiError(
            f"Thin clients play {config.game}, in their own processes. Leave out --serial."
        )
    setup = set_up(config)
    if request.cluster and not setup.allocation.has_actors:
        raise no_actors(config.game)
    return setup


def _source(name: str, request: LaunchOptions) -> SavedAgent:
    return SavedAgent.find(name, request.base_dir, "last", request.allow_import)


def _algorithm_file(config: Config) -> str | None:
    return None if short_reference(config.algorithm) == config.algorithm else config.algorithm


def _require_harmless(
    run: RunDirectory, config: Config, request: LaunchOptions, is_game_given: bool
) -> None:
    """For a stranger's run. Code that this command names itself needs no further leave."""
    given = {one.key for one in request.overrides} | ({"game"} if is_game_given else set())
    require_permission(run.path, named_code(config.game, config.values(), given))
    if links := run.links:
        raise RbiError(
            f"{run.path} was not made by you on this machine, and a resume would write through its "
            f"link {links[0]}. Replace that with a copy, or add --allow-import if you trust it."
        )


def _shaping_settings(source: Config, algorithm: str) -> list[Override]:
    """The settings that give the source's weights their shape and their meaning."""
    shaping: tuple[str, ...] = (
        "network.",
        "env.stack",
        "env.height",
        "env.width",
        "env.full_action_space",
        "rescale",
        "dueling",
    )
    if source.algorithm == algorithm:  # Or c51 would quietly become dqn.
        shaping += ("value.", "noisy", "policy.kind", "critics.count", "critics.hidden", "members")
    values, known = source.values(), all_keys(algorithm)
    return [
        Override(k, v, "--init-from")
        for k, v in values.items()
        if k in known and k.startswith(shaping)
    ]


def _launch(
    run: RunDirectory, setup: ResolvedConfig, changes: dict[str, Any], request: LaunchOptions
) -> Launch:
    return Launch(
        started=datetime.now().astimezone().isoformat(timespec="seconds"),
        config=setup.config.values(),
        changes=changes,
        init_from=None if run.exists else request.init_from,
        store=str(store_path(stores_root(request.store_dir), run.path)),
        serial=request.workers == "serial",
        hardware=devices.describe(setup.hardware, setup.threads),
        user=user_name(),
        host=socket.gethostname(),
        versions=package_versions(),
        git_commit=git_commit(),
        signature=sign(setup.config.game, setup.config.values(), setup.config.algorithm),
    )
