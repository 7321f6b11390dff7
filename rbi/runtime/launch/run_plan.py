"""Turn what the user asked for into a locked run with a resolved config. No process starts here."""

import dataclasses
import secrets
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rbi.config.config import Config
from rbi.config.overrides import Override, read_file
from rbi.config.render import to_toml
from rbi.config.resolve import resumed_config
from rbi.errors import RbiError, option
from rbi.imports import short_reference
from rbi.interfaces import Spaces
from rbi.runs.catalogue import Catalogue
from rbi.runs.checkpoints import Checkpoint, Checkpoints
from rbi.runs.directory import RunDirectory
from rbi.runs.provenance import git_commit, package_versions
from rbi.runs.record import Launch, Record
from rbi.runs.trust import is_own_run, named_code, require_permission, sign
from rbi.runs.user_code.record import UserCode
from rbi.runtime.launch.launch_code import code_names, launch_code
from rbi.runtime.launch.request import LaunchOptions
from rbi.runtime.launch.run_selector import RunSelector
from rbi.runtime.launch.saved_agent import stored_config
from rbi.runtime.launch.setup import ResolvedConfig, default_config, set_up, with_data
from rbi.runtime.launch.transfer.source import InitialWeights, TransferSource
from rbi.runtime.system import devices
from rbi.runtime.system.restarts import no_actors
from rbi.runtime.workers.handover import needs_caller, pack
from rbi.store.location import store_path, stores_root, user_name


@dataclass(frozen=True, kw_only=True)
class PreparedRun(ResolvedConfig):
    """A resolved config, together with its locked run and the state to start from."""

    directory: RunDirectory
    record: Record
    """The run's record, whose latest launch is this one."""
    checkpoint: Checkpoint | None
    """The checkpoint to resume from, if there is one."""
    initial: InitialWeights | None
    """Weights to start from in place of the checkpoint's, for --init-from and --from-best."""
    handover: bytes
    """The pickled objects that the launch's own workers could not import."""
    undo: Callable[[], None] = lambda: None
    """Returns a resumed run's record and config to what they were before this launch."""

    @property
    def needs_caller(self) -> bool:
        """Whether the run uses an object or a Gymnasium id that only this process has."""
        return any(map(needs_caller, code_names(self.config)))


def prepare_run(options: LaunchOptions) -> AbstractContextManager[PreparedRun]:
    """Create or reopen the run that `options` names, and keep it locked until the block ends."""
    if isinstance(options.run, RunDirectory):
        return _resume_run(options.run, None, options)
    selector = options.run
    if (run := selector.find_existing()) is None:
        return _create_run(selector, options)
    if (sticky := selector.game.sticky_actions) is not None:
        implied = Override("env.sticky_actions", sticky, "the environment's id")
        options = dataclasses.replace(options, overrides=[implied, *options.overrides])
    return _resume_run(run, selector, options)


@contextmanager
def _create_run(selector: RunSelector, options: LaunchOptions) -> Iterator[PreparedRun]:
    """Resolve a new run's config, and only then create its directory."""
    identity, game = selector.identity, selector.game
    if options.from_best:
        raise RbiError("A new experiment has no best weights. Name an experiment to resume.")
    source = TransferSource.find(options.init_from, options) if options.init_from else None
    inherited = source.inherited_settings(selector.algorithm) if source else []
    overrides = with_data(
        selector.algorithm, game, [*inherited, *options.overrides], options.allow_import
    )
    config = default_config(selector.algorithm, game, overrides)
    if config.run.seed == "random":
        seeded = dataclasses.replace(config.run, seed=secrets.randbelow(2**31))
        config = dataclasses.replace(config, run=seeded)
    resolved, handover = _resolve(config, options), _handover(config, options)
    initial = source.weights_for(resolved) if source else None
    code, copies = launch_code(config, options.workers == "serial")
    with ExitStack() as run_lock:
        with ExitStack() as numbering_lock:
            number, run = 0, selector.place
            if isinstance(run, Catalogue):
                number, run = numbering_lock.enter_context(run.next_experiment(identity))
            run_lock.enter_context(run.lock(create=True))
            if run.exists:
                raise RbiError(f"Another command has just made a run in {run.path}. Resume it.")
            env = config.run.env
            record = Record(
                identity=identity,
                experiment=number,
                game_id=game.id,
                algorithm_file=_algorithm_file(config),
                frames_per_step=env.frame_skip if game.is_atari or env.version > 1 else 1,
                launches=[_describe_launch(run, resolved, {}, code, options)],
            )
            run.create(record, to_toml(config), copies)
        yield PreparedRun(
            **vars(resolved),
            directory=run,
            record=record,
            checkpoint=None,
            initial=initial,
            handover=handover,
        )


@contextmanager
def _resume_run(
    run: RunDirectory, selector: RunSelector | None, options: LaunchOptions
) -> Iterator[PreparedRun]:
    """Apply the edits of the run's config.toml and the overrides, and find its last checkpoint.

    If the user gave a `selector`, its environment and algorithm replace the stored ones. They
    differ when the file that defines them has moved.
    """
    game_id, algorithm = (selector.game.id, selector.algorithm) if selector else (None, None)
    with run.lock():
        before = stored_config(run, options.allow_import, algorithm)
        record = run.record()
        init_from = record.launches[0].init_from
        if not (options.allow_import or is_own_run(run, before.values())):
            _require_harmless(run, before, options, is_game_given=game_id is not None)
        if options.init_from not in (None, init_from):
            raise RbiError(
                f"{option('init_from')} is for a new run, and {run.path} has begun without those "
                f"weights. Leave it out, or choose another {option('run_dir')}."
            )
        edits = read_file(run.config_file) if run.config_file.exists() else []
        config, changes = resumed_config(before, [*edits, *options.overrides])
        if game_id and game_id != config.game:
            changes["game"] = (config.game, game_id)
            config = dataclasses.replace(config, game=game_id)
        if config.algorithm != record.algorithm_id:
            changes["algorithm"] = (record.algorithm_id, config.algorithm)
        resolved, handover = _resolve(config, options), _handover(config, options)
        if Checkpoints(run).newest_manifest():
            _require_same_spaces(run, record.latest.spaces, resolved.spaces)
        checkpoint = Checkpoints(run).recover()
        initial = InitialWeights(Checkpoints(run).weights("best")) if options.from_best else None
        if checkpoint is None and init_from:  # The run died before its first checkpoint.
            initial = TransferSource.find(init_from, options).weights_for(resolved)
        step = checkpoint.manifest.moment.step if checkpoint else 0
        code, copies = launch_code(config, options.workers == "serial", record, step)
        launch = _describe_launch(run, resolved, changes, code, options)
        undo = run.add_launch(launch, config.game, _algorithm_file(config), to_toml(config), copies)
        record = run.record()
        yield PreparedRun(
            **vars(resolved),
            directory=run,
            record=record,
            checkpoint=checkpoint,
            initial=initial,
            handover=handover,
            undo=undo,
        )


def _require_same_spaces(run: RunDirectory, before: Spaces | None, now: Spaces) -> None:
    if before and before.shapes != now.shapes:
        raise RbiError(
            f"{run.path} was trained with {before.shapes}, but its environment now has "
            f"{now.shapes}. Undo that change, or start a new experiment, to which "
            f"{option('init_from')} can give the weights that still fit. The run is unchanged."
        )


def _resolve(config: Config, options: LaunchOptions) -> ResolvedConfig:
    """Resolve `config` for this machine, and check that it suits the way the actors are run."""
    resolved = set_up(config)
    if options.workers == "serial" and resolved.is_fed_by_clients:
        raise RbiError(
            f"{config.game} is stepped by thin clients, in their own processes. Leave out "
            f"{option('serial')}."
        )
    if options.cluster and not resolved.allocation.has_actors:
        raise no_actors(config.game)
    return resolved


def _handover(config: Config, options: LaunchOptions) -> bytes:
    """Pickle what the launch's own workers could not import, if it has any workers."""
    return pack(code_names(config)) if options.workers == "own" else b""


def _algorithm_file(config: Config) -> str | None:
    """Return the algorithm as `/path/file.py:Name` if it is in a user's file, else None."""
    return None if short_reference(config.algorithm) == config.algorithm else config.algorithm


def _require_harmless(
    run: RunDirectory, config: Config, options: LaunchOptions, is_game_given: bool
) -> None:
    """Refuse to resume another user's run if that would import its code or follow its links.

    Code that the user named on the command line needs no --allow-import.
    """
    given = {one.key for one in options.overrides} | ({"game"} if is_game_given else set())
    require_permission(run.path, named_code(config.game, config.values(), given))
    if links := run.links:
        raise RbiError(
            f"{run.path} was not made by you on this machine, and a resume would write through its "
            f"link {links[0]}. Replace that with a copy, or add {option('allow_import')} if you "
            "trust it."
        )


def _describe_launch(
    run: RunDirectory,
    resolved: ResolvedConfig,
    changes: dict[str, Any],
    code: UserCode | None,
    options: LaunchOptions,
) -> Launch:
    """Return this launch's entry for the run's record."""
    return Launch(
        started=datetime.now().astimezone().isoformat(timespec="seconds"),
        config=resolved.config.values(),
        changes=changes,
        init_from=None if run.exists else options.init_from,
        store=str(store_path(stores_root(options.store_dir), run.path)),
        serial=options.workers == "serial",
        hardware=devices.describe(resolved.hardware, resolved.threads),
        user=user_name(),
        host=socket.gethostname(),
        versions=package_versions(),
        git_commit=git_commit(),
        code=code,
        spaces=resolved.spaces,
        signature=sign(resolved.config.game, resolved.config.values(), resolved.config.algorithm),
    )
