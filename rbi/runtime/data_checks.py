"""Fitting a run's config to its data set."""

from collections.abc import Sequence

from rbi.config.config import all_keys
from rbi.config.overrides import Override
from rbi.config.resolve import last_value
from rbi.envs.games import Game, find_game
from rbi.errors import RbiError
from rbi.interfaces import DataPlan, Spaces
from rbi.runs.data_sets import DataSet
from rbi.runtime.data_feed import split_sizes
from rbi.runtime.sizes import require_memory


def with_data(
    algorithm: str, game: Game, overrides: Sequence[Override], allow_import: bool
) -> list[Override]:
    """If they name a data set, the overrides on top of the settings that it was played with."""
    if not (path := last_value(overrides, "data.path", "")) or not isinstance(path, str):
        return list(overrides)
    if "data.path" not in all_keys(algorithm):
        raise RbiError(f"{algorithm} learns from no data set. Leave out --data, or use gail.")
    data = DataSet(path)
    setting, origin = data.permitted(allow_import), str(data.path)
    if (played := find_game(setting.game_id).name) != game.name:
        raise RbiError(
            f"{data.path} holds episodes of {played}, not of {game.name}. Name that game."
        )
    inherited = [Override(key, value, origin) for key, value in setting.env.items()]
    digest = last_value(overrides, "data.id", "") or data.contents.id
    return [*inherited, *overrides, Override("data.id", digest, origin)]


def require_fitting_data(plan: DataPlan, spaces: Spaces) -> None:
    if not plan.path:
        raise RbiError(
            "This algorithm learns from a data set. Give --data DIR, from `rbi record` or "
            "`rbi import-minari`."
        )
    contents = DataSet(plan.path).contents
    if contents.id != plan.id:
        raise RbiError(
            f"{plan.path} is not the data set that this run began with: its id is {contents.id}, "
            f"not {plan.id}. Give --set data.path=DIR for that one, or start a new experiment."
        )
    if contents.setting.spaces != spaces:
        raise RbiError(
            f"{plan.path} was played with {contents.setting.spaces}, but this run has {spaces}. "
            "Leave out the env settings that change them."
        )
    split_sizes(plan, len(contents.episodes))
    size = sum(sum(entry.chunk_sizes) for entry in contents.episodes)
    require_memory(size, "The data set", "Record fewer episodes.")
