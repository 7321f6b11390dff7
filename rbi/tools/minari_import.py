"""`rbi import-minari`: conversion of a Minari data set to rbi's own format."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from rbi.algorithms.registry import OFFLINE
from rbi.config.config import Config
from rbi.config.env_defaults import frame_defaults
from rbi.config.overrides import Override
from rbi.config.resolve import overridden
from rbi.envs.conversion.actions import ActionCodec
from rbi.envs.conversion.observations import ObservationCodec
from rbi.envs.games import Game, find_game, probe_spaces
from rbi.envs.suites.single_atari import to_greyscale_frame
from rbi.errors import RbiError
from rbi.experience.episodes import EpisodeWriter, Recorded
from rbi.interfaces import MASK, OBSERVATION, Arrays, Spaces, not_finite
from rbi.runs.data_sets import DataSetWriter, Setting
from rbi.runs.trust import require_permission

_REMEDY = "The episodes before it were kept. Fix or remove that episode, and import again."
_log = logging.getLogger(__name__)


def import_minari(
    source: str, out: Path, game_name: str | None, overrides: Sequence[Override], allow_import: bool
) -> DataSetWriter:
    """Convert a Minari data set into a new data set at `out`, and return the closed writer.

    `source` is the id of a data set that Minari has downloaded, or its folder. The environment and
    its settings come from the data set's metadata, unless `game_name` is given.
    """
    folder = _find(source)
    dataset, spec = _open(folder, allow_import)
    if not (game_name or spec):
        raise RbiError(f"{folder} does not say which environment it is from. Give --game.")
    if not game_name and ":" in spec["id"] and not allow_import:
        require_permission(folder, [spec["id"]])
    game = _find_game(game_name or spec["id"], is_given=bool(game_name))
    frames = frame_defaults(game, overrides) if game.is_atari else {}
    defaults = Config.from_values(OFFLINE, game.id, {"preset": "", **frames})
    config = overridden(defaults, [*([] if game_name else _env_overrides(spec, game)), *overrides])
    spaces = probe_spaces(game.id, config.run.env)
    _require_same_spaces(dataset, game, spaces, config)
    with DataSetWriter(out, Setting.of(game.id, config.values(), spaces), [dataset.id]) as writer:
        for number, episode in enumerate(_episodes(dataset, folder)):
            if len(episode):
                writer.add(0, _convert_episode(number, episode, dataset, config, game.is_atari))
    return writer


def _find(source: str) -> Path:
    """Return the folder that holds the data set's metadata.json."""
    try:
        from minari.storage import get_dataset_path
    except ModuleNotFoundError as error:
        raise RbiError("Reading Minari's files needs it: pip install 'minari[hdf5]'") from error
    given = Path(source).expanduser()
    for folder in (given, given / "data", get_dataset_path(source) / "data"):
        if (folder / "metadata.json").is_file():
            return folder
    raise RbiError(
        f"{source!r} is neither the folder of a Minari data set nor the id of a local one. "
        "`minari list local` shows them, and `minari download ID` gets one."
    )


def _open(folder: Path, allow_import: bool) -> tuple[Any, dict[str, Any]]:
    """Return the `MinariDataset` and its environment spec, which is empty if it has none."""
    from minari import MinariDataset

    try:
        metadata = json.loads((folder / "metadata.json").read_bytes())
        spec = json.loads(metadata.get("env_spec") or "{}")
        if not (allow_import or {"observation_space", "action_space"} <= metadata.keys()):
            # To find the spaces, Minari would make the environment, which imports its code.
            require_permission(folder, [str(spec.get("entry_point"))])
        return MinariDataset(folder), spec
    except (ValueError, KeyError, AssertionError, ImportError, OSError) as error:
        raise _unreadable(folder, error) from error


def _episodes(dataset: Any, folder: Path) -> Iterator[Any]:
    """Yield the data set's episodes, turning Minari's errors into `RbiError`."""
    try:
        yield from dataset.iterate_episodes()
    except (ValueError, KeyError, AssertionError, OSError) as error:
        raise _unreadable(folder, error) from error


def _unreadable(folder: Path, error: Exception) -> RbiError:
    return RbiError(f"Minari can't read {folder}: {error}. Download it again, or upgrade minari.")


def _find_game(name: str, is_given: bool) -> Game:
    """Look up an environment, with advice on --game if the name came from the data set."""
    try:
        return find_game(name)
    except RbiError as error:
        if is_given:
            raise
        raise RbiError(
            f"The data set is from {name!r}, which rbi does not know. If a package registers it, "
            f"give --game package:{name}."
        ) from error


def _env_overrides(spec: Mapping[str, Any], game: Game) -> list[Override]:
    """Translate a Gymnasium environment spec into `env.*` settings."""
    given = {key: value for key, value in (spec.get("kwargs") or {}).items() if value is not None}
    if game.is_atari:
        values = {
            "env.sticky_actions": given.get(
                "repeat_action_probability", game.sticky_actions or 0.0
            ),
            "env.full_action_space": given.get("full_action_space", False),
        }
        if isinstance(skip := given.get("frameskip"), int) and not spec.get("additional_wrappers"):
            values["env.frame_skip"] = skip
    else:
        given.pop("render_mode", None)
        limit = spec.get("max_episode_steps")
        values = {"env.kwargs": given | ({"max_episode_steps": limit} if limit else {})}
    if wrappers := [str(wrapper.get("name")) for wrapper in spec.get("additional_wrappers") or ()]:
        message = "The data set used the wrappers %s. To evaluate with them too, set env.wrappers."
        _log.warning(message, ", ".join(wrappers))
    return [Override(key, value, "The data set's environment") for key, value in values.items()]


def _require_same_spaces(dataset: Any, game: Game, spaces: Spaces, config: Config) -> None:
    """Raise `RbiError` unless the data set has the environment's observation and action spaces."""
    space = dataset.observation_space
    is_screen = game.is_atari and len(space.shape or ()) > 1 and space.shape[2:] in ((), (3,))
    observations = (
        spaces.observations if is_screen else ObservationCodec(space, config.run.env).specs
    )
    has_mask = isinstance(space, gymnasium.spaces.Dict) and MASK in space.spaces
    actions = ActionCodec(dataset.action_space, config.run.env, has_mask and spaces.actions.masked)
    found = Spaces(observations, actions.spec)
    if found != spaces:
        raise RbiError(
            f"The data set has {found}, but {game.name} has {spaces}. Make them agree with --game, "
            "or with --set and env.kwargs, env.wrappers or env.action_mask = false."
        )


def _convert_episode(
    number: int, episode: Any, dataset: Any, config: Config, is_atari: bool
) -> Recorded:
    """Validate one Minari episode, and convert it to the rows that an actor would have written."""

    observations = ObservationCodec(dataset.observation_space, config.run.env)

    def observation(t: int) -> Arrays:
        value = _at(episode.observations, t)
        if is_atari:
            return {OBSERVATION: to_greyscale_frame(value, config.run.env)}
        has_mask = isinstance(value, Mapping) and MASK in value and config.run.env.action_mask
        mask = {MASK: np.ravel(value[MASK]).astype(bool)} if has_mask else {}
        return {name: values[0] for name, values in observations.encode([value]).items()} | mask

    def require_finite(row: Arrays) -> Arrays:
        if name := not_finite(row):
            raise RbiError(f"The {name} of episode {number} holds NaN or infinity. {_REMEDY}")
        return row

    writer = EpisodeWriter(number, require_finite(observation(0)))
    try:
        codec = ActionCodec(dataset.action_space, config.run.env, masked=False)
        actions, _ = codec.from_env_batched(episode.actions)
    except RbiError as error:
        raise RbiError(f"Episode {number}: {error} The episodes before it were kept.") from error
    for t in range(len(episode)):
        step = {
            "action": actions[t, ...],
            "reward": np.array(episode.rewards[t], np.float32),
            "terminated": np.array(episode.terminations[t], bool),
            "life_lost": np.array(False),
        }
        writer.add(require_finite({**observation(t + 1), **step}))
    return writer.finish()


def _at(values: Any, t: int) -> Any:
    """Return step `t` of an array, or of each array in a nested dict or tuple."""
    if isinstance(values, Mapping):
        return {name: _at(part, t) for name, part in values.items()}
    return tuple(_at(part, t) for part in values) if isinstance(values, tuple) else values[t]
