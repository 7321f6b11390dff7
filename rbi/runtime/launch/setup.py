"""Resolve a config: check it against its environment and this machine, and settle each "auto"."""

import logging
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from rbi.config.config import Config
from rbi.config.overrides import Override, last_value
from rbi.config.resolve import new_config
from rbi.config.settings import RunSettings
from rbi.envs.base import Envs
from rbi.envs.games import Game, find_game, make_envs, probe_spaces
from rbi.envs.goals import GoalFunctions
from rbi.envs.multi_agent.one_agent import OneAgentEnvs
from rbi.envs.multi_agent.opponents import FunctionOpponent
from rbi.errors import RbiError, option
from rbi.interfaces import EXPLORE, OUTSIDE, AlgorithmBuilder, DataPlan, Hardware, Spaces
from rbi.runs.data_sets import DataSet
from rbi.runtime.launch.data_origins import open_origin, other_data
from rbi.runtime.launch.replay_data import replay_data
from rbi.runtime.launch.size_checks import limiting_networks, require_memory, require_workable_sizes
from rbi.runtime.learner.core_allocation import CoreAllocation
from rbi.runtime.learner.dataset_source import split_sizes
from rbi.runtime.learner.opponent_pool import require_openskill
from rbi.runtime.learner.seeded_source import ReplayData
from rbi.runtime.metrics.writers import require_wandb
from rbi.runtime.system import devices
from rbi.runtime.system.resources import tightest_memory, usable_cores
from rbi.runtime.system.restarts import no_actors

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResolvedConfig:
    """A checked config, with the algorithm, devices and cores that it comes to on this machine."""

    config: Config
    algorithm: AlgorithmBuilder
    hardware: Hardware
    allocation: CoreAllocation
    spaces: Spaces
    data: ReplayData | None
    """What `--data` gives the replay buffer."""

    @property
    def settings(self) -> RunSettings:
        """The settings that every run has, whatever its algorithm."""
        return self.config.run

    @property
    def is_fed_by_clients(self) -> bool:
        """Whether the run's experience comes from thin clients alone."""
        return self.config.game.startswith(OUTSIDE) and takes_experience(self.algorithm)

    @property
    def threads(self) -> int:
        """The number of torch threads that the learner starts with."""
        return self.allocation.threads(self.allocation.first_actors)


def default_config(algorithm: str, game: Game, overrides: Sequence[Override]) -> Config:
    """Return a new run's config. The default preset is `paper` with a GPU and `quick` without."""
    device = last_value(overrides, "learner.device", "auto")
    on_gpu = str(devices.find_device(device) if device == "auto" else device).startswith("cuda")
    return new_config(algorithm, game, "paper" if on_gpu else "quick", overrides)


def takes_experience(algorithm: AlgorithmBuilder) -> bool:
    """Return whether the algorithm learns from actors, and not from a data set alone."""
    return algorithm.data is None or algorithm.batch_spec.on_policy


def set_up(config: Config) -> ResolvedConfig:
    """Resolve `config` for this machine.

    Every fault that can be found before training is raised here, before the run's directory is
    touched.
    """
    spaces = _try_environment(config)
    device = devices.find_device(config.run.learner.device)
    hardware = devices.choose_hardware(device, config, spaces)
    algorithm = config.build(spaces)
    require_workable_sizes(config, algorithm, spaces)
    if algorithm.data:
        _require_fitting_data(algorithm.data, spaces)
    if algorithm.replay and algorithm.replay.hindsight:
        with closing(GoalFunctions(config.game, config.run.env)) as goals:
            goals.require_consistent_rewards()
    has_actors = takes_experience(algorithm) and not config.game.startswith(OUTSIDE)
    if not has_actors and config.run.actors.count != "auto":
        raise no_actors(config.game)
    if config.run.curriculum:
        _try_curriculum(config, has_actors)
    with limiting_networks():
        actor_hardware = devices.actor_hardware(config, spaces)
        algorithm.policy(EXPLORE, actor_hardware, np.random.default_rng(0))
    is_seeded = algorithm.replay and config.run.data.path
    data = replay_data(config, algorithm, spaces) if is_seeded else None
    if config.run.log.wandb:
        require_wandb()
    if config.run.eval.env or config.run.eval.kwargs:
        for _ in range(2):  # The second time shows whether one object is handed out again.
            require_same_spaces(spaces, probe_spaces(*config.evaluation_game()))
        require_fitting_opponents(config)
    if config.run.self_play.enabled:
        require_openskill()
        if config.run.eval.opponent == "self":
            raise RbiError(
                "Against itself an agent always scores about 0, so self-play could not be rated. "
                'Set eval.opponent to "random" or to a function.'
            )
    devices.find_device(config.run.actors.device)
    allocation = CoreAllocation(
        settings=config.run,
        batch_spec=algorithm.batch_spec,
        cores=usable_cores(),
        free_memory=tightest_memory().free,
        on_gpu=device != devices.CPU,
        has_images=config.has_images(spaces),
        has_actors=has_actors,
        replay_ratio=algorithm.replay.ratio if algorithm.replay else 0.0,
    )
    return ResolvedConfig(config, algorithm, hardware, allocation, spaces, data)


def _try_environment(config: Config) -> Spaces:
    """Check an environment's first observation, say how it is read, and return its spaces."""
    with closing(make_envs(config.game, 1, config.run.env)) as envs:
        if envs.observation_codec:
            envs.reset(np.zeros(1, np.int32))
            for notice in envs.observation_codec.notices():
                _log.warning("%s", notice)
        if envs.simulator:
            if envs.simulator.is_fixed:
                envs.simulator.require_count(config.run.actors.num_envs)
            for notice in envs.simulator.notices(config.run.env):
                _log.warning("%s", notice)
        _check_opponents(config, envs)
        if isinstance(envs, OneAgentEnvs):
            how = "One learns by self-play" if config.run.self_play.enabled else "All of them learn"
            count = len(envs.games.agents)
            _log.info("The game has %d agents. %s, as self_play.enabled says.", count, how)
        return envs.spaces


def require_fitting_opponents(config: Config) -> None:
    """Raise RbiError unless the settings for several agents fit the evaluation's environment."""
    game_id, settings = config.evaluation_game()
    with closing(make_envs(game_id, 1, settings)) as envs:
        _check_opponents(config, envs)


def _check_opponents(config: Config, envs: Envs) -> None:
    evaluation, plays_itself = config.run.eval, config.run.self_play.enabled
    if not isinstance(envs, OneAgentEnvs):
        if plays_itself or evaluation.opponent != "auto" or evaluation.random_moves:
            raise RbiError(
                "Self-play, an opponent and eval.random_moves are for PettingZoo's games of "
                "several agents, and this environment has one. Leave them out."
            )
    elif ":" in evaluation.opponent:
        FunctionOpponent(evaluation.opponent, envs.games)


def _try_curriculum(config: Config, has_actors: bool) -> None:
    """Raise RbiError unless there are actors whose environments take the curriculum's values."""
    if not has_actors:
        raise RbiError(
            "A curriculum is set in the environments of rbi's own actors, and a run that learns "
            "from thin clients or from a data set alone has none. Leave out curriculum."
        )
    with closing(make_envs(config.game, 1, config.run.env)) as envs:
        for name, value in config.run.curriculum.items():
            envs.set_attribute(name, value)


def require_same_spaces(training: Spaces, evaluation: Spaces) -> None:
    """Raise RbiError unless evaluation has the observation and action spaces of training."""
    if evaluation != training:
        raise RbiError(
            f"The evaluation's environment has {evaluation}, but training has {training}. Choose "
            "an eval.env and eval.kwargs with the same spaces; between Atari games, "
            "env.full_action_space = true gives both the same actions."
        )


def with_data(
    algorithm: str, game: Game, overrides: Sequence[Override], allow_import: bool
) -> list[Override]:
    """Return `overrides`, on top of the environment settings of the data that they name.

    The data's id is added as `data.id`. Without data, they are returned as they are.
    """
    if not (path := last_value(overrides, "data.path", "")) or not isinstance(path, str):
        return list(overrides)
    data = open_origin(path)
    data.require_trust(allow_import)
    if (recorded_on := find_game(data.game_id).name) != game.name:
        raise RbiError(
            f"{data.path} holds episodes of {recorded_on}, not of {game.name}. Name that game, "
            f"or leave out {option('data')}."
        )
    version = data.env["env.version"]
    if last_value(overrides, "env.version", version) != version:
        raise RbiError(
            f"{data.path} has env.version = {version}, and a run has to read its environment as "
            f"its data does. Set env.version={version}."
        )
    if (wanted := last_value(overrides, "data.id", "")) not in ("", data.id):
        raise other_data(data, wanted)
    inherited = [Override(key, value, str(data.path)) for key, value in data.env.items()]
    return [*inherited, *overrides, Override("data.id", data.id, str(data.path))]


def _require_fitting_data(data_plan: DataPlan, spaces: Spaces) -> None:
    """Raise RbiError unless the data set is the run's own, has its spaces, and fits in memory."""
    if not data_plan.path:
        raise RbiError(
            f"This algorithm learns from a data set. Name one with {option('data')}, from "
            "`rbi record`, `rbi import` or `rbi import-minari`."
        )
    contents = DataSet(data_plan.path).contents
    if contents.id != data_plan.id:
        raise RbiError(
            f"{data_plan.path} is not the data set that this run began with: its id is "
            f"{contents.id}, not {data_plan.id}. Set data.path to that one, or start "
            "a new experiment."
        )
    if contents.setting.spaces != spaces:
        raise RbiError(
            f"{data_plan.path} was recorded with {contents.setting.spaces}, but this run has "
            f"{spaces}. Leave out the env settings that change them."
        )
    split_sizes(data_plan, len(contents.episodes))
    size = sum(sum(entry.chunk_sizes) for entry in contents.episodes)
    require_memory(size, "The data set", "Record fewer episodes.")
