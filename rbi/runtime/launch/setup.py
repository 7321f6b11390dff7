"""A config, checked against its game and this machine."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from rbi.config.config import Config, all_keys
from rbi.config.overrides import Override
from rbi.config.resolve import last_value, new_config
from rbi.envs.games import Game, find_game, probe_spaces
from rbi.envs.goals import GoalRules
from rbi.errors import RbiError
from rbi.interfaces import EXPLORE, OUTSIDE, AlgorithmBuilder, DataPlan, Hardware, Spaces
from rbi.runs.data_sets import DataSet
from rbi.runtime.launch.size_checks import limiting_networks, require_memory, require_workable_sizes
from rbi.runtime.learner.core_allocation import CoreAllocation
from rbi.runtime.learner.dataset_source import split_sizes
from rbi.runtime.metrics.writers import require_wandb
from rbi.runtime.system import devices
from rbi.runtime.system.resources import usable_cores
from rbi.runtime.system.restarts import no_actors


@dataclass(frozen=True)
class ResolvedConfig:
    """A config, and what it comes to on this machine."""

    config: Config
    algorithm: AlgorithmBuilder
    hardware: Hardware
    allocation: CoreAllocation
    spaces: Spaces

    @property
    def threads(self) -> int:
        """Those that the learner starts with."""
        return self.allocation.threads(self.allocation.first_actors)


def default_config(algorithm: str, game: Game, overrides: Sequence[Override]) -> Config:
    """A new run's config. The preset is `paper` with a GPU and `quick` without."""
    device = last_value(overrides, "learner.device", "auto")
    on_gpu = str(devices.find_device(device) if device == "auto" else device).startswith("cuda")
    return new_config(algorithm, game, "paper" if on_gpu else "quick", overrides)


def takes_experience(algorithm: AlgorithmBuilder) -> bool:
    return algorithm.data is None or algorithm.batch_spec.on_policy


def set_up(config: Config) -> ResolvedConfig:
    """Whatever can be found wrong is found here, before the run directory is touched."""
    spaces = probe_spaces(config.game, config.run.env)
    device = devices.find_device(config.run.learner.device)
    hardware = devices.choose_hardware(device, config.run, spaces)
    algorithm = config.build(spaces)
    require_workable_sizes(config, algorithm, spaces)
    if algorithm.data:
        require_fitting_data(algorithm.data, spaces)
    if algorithm.replay and algorithm.replay.hindsight:
        with closing(GoalRules(config.game, config.run.env)) as goals:
            goals.require_true_rewards()
    has_actors = takes_experience(algorithm) and not config.game.startswith(OUTSIDE)
    if not has_actors and config.run.actors.count != "auto":
        raise no_actors(config.game)
    with limiting_networks():
        player = devices.actor_hardware(config.run, spaces)
        algorithm.policy(EXPLORE, player, np.random.default_rng(0))
    if config.run.log.wandb:
        require_wandb()
    if config.run.eval.env or config.run.eval.kwargs:
        require_same_spaces(spaces, probe_spaces(*config.evaluation_game()))
    devices.find_device(config.run.actors.device)
    allocation = CoreAllocation(
        settings=config.run,
        batch_spec=algorithm.batch_spec,
        cores=usable_cores(),
        on_gpu=device != devices.CPU,
        has_images=spaces.has_images,
        has_actors=has_actors,
        replay_ratio=algorithm.replay.ratio if algorithm.replay else 0.0,
    )
    return ResolvedConfig(config, algorithm, hardware, allocation, spaces)


def require_same_spaces(training: Spaces, evaluation: Spaces) -> None:
    if evaluation != training:
        raise RbiError(
            f"The evaluation's environment has {evaluation}, but training has {training}. Choose "
            "an eval.env and eval.kwargs with the same spaces; between Atari games, "
            "env.full_action_space = true evens the actions out."
        )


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
