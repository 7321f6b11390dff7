"""`rbi import-minari`: conversion of a Minari data set to rbi's own format."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rbi.config.overrides import Override
from rbi.envs.conversion.steps import checked_flags
from rbi.envs.games import Game, find_game
from rbi.errors import RbiError
from rbi.experience.episodes import encode_episode
from rbi.interfaces import Arrays
from rbi.runs.data_set_writer import DataSetWriter, writing_data_set
from rbi.runs.trust import require_permission
from rbi.tools.importing.conversion import Converter, setting_of
from rbi.tools.importing.episodes import MISSING, Repair, Steps, warn_of, whole_episodes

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
    own = [] if game_name else _env_overrides(spec, game)
    setting, settings = setting_of(game, [*own, *overrides])
    converter = Converter(
        dataset.observation_space, dataset.action_space, game, setting.spaces, settings
    )
    with writing_data_set(out, setting, [dataset.id]) as writer:
        for stream, rows in enumerate(_converted(_episodes(dataset, folder), converter)):
            writer.add(0, encode_episode(stream, rows))
        writer.contents.gaps = converter.repairs[Repair.GAP]
        writer.flush()
    warn_of(converter.repairs)
    if not writer.contents.episodes:
        raise RbiError(f"{folder} has no whole step, so nothing was written. Collect it again.")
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


def _converted(episodes: Iterator[Any], converter: Converter) -> Iterator[Arrays]:
    """Yield the rows of each whole episode that Minari's episodes hold."""
    for number, episode in enumerate(episodes):
        length = len(episode.rewards)
        per_step = _lengths((episode.actions, episode.terminations, episode.truncations))
        counts = _lengths(episode.observations)
        if per_step != {length} or counts not in ({length}, {length + 1}):
            converter.repairs[Repair.NOT_LINED_UP] += 1
        elif length:
            try:
                steps = _steps(episode, length, counts.pop(), converter)
            except RbiError as error:
                raise RbiError(f"In episode {number}: {error} Nothing was imported.") from error
            yield from whole_episodes(steps, converter.repairs)


def _steps(episode: Any, length: int, observations: int, converter: Converter) -> Steps:
    """Convert a Minari episode that has these numbers of steps and of observations."""
    index = np.arange(length)
    return Steps(
        observations=converter.observations(episode.observations, observations),
        before=index,
        after=np.where(index + 1 < observations, index + 1, MISSING),
        fields=converter.steps(episode.actions, episode.rewards, episode.terminations),
        truncated=checked_flags(episode.truncations, "truncated"),
        first=index == 0,
        after_gap=np.zeros(length, bool),
    )


def _lengths(values: Any) -> set[int]:
    """Return the lengths that occur among the arrays of a nested dict or tuple."""
    if isinstance(values, Mapping | tuple):
        parts = values.values() if isinstance(values, Mapping) else values
        return {length for part in parts for length in _lengths(part)}
    return {len(values)}
