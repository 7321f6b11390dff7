"""A config, checked against its game and this machine."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from rbi.config.config import Config
from rbi.config.overrides import Override
from rbi.config.resolve import last_value, new_config
from rbi.envs.games import Game, probe_spaces
from rbi.envs.goals import GoalRules
from rbi.errors import RbiError
from rbi.interfaces import EXPLORE, OUTSIDE, Algorithm, Hardware, Spaces
from rbi.runtime import hardware as machine
from rbi.runtime.cores import usable_cores
from rbi.runtime.data_checks import require_fitting_data
from rbi.runtime.division import Division
from rbi.runtime.failures import no_actors
from rbi.runtime.mirrors import require_wandb
from rbi.runtime.sizes import limiting_networks, require_workable_sizes


@dataclass(frozen=True)
class Setup:
    """A config, and what it comes to on this machine."""

    config: Config
    algorithm: Algorithm
    hardware: Hardware
    division: Division
    spaces: Spaces

    @property
    def threads(self) -> int:
        """Those that the learner starts with."""
        return self.division.threads(self.division.first_actors)


def default_config(algorithm: str, game: Game, overrides: Sequence[Override]) -> Config:
    """A new run's config. The preset is `paper` with a GPU and `quick` without."""
    device = last_value(overrides, "learner.device", "auto")
    on_gpu = str(machine.find_device(device) if device == "auto" else device).startswith("cuda")
    return new_config(algorithm, game, "paper" if on_gpu else "quick", overrides)


def takes_experience(algorithm: Algorithm) -> bool:
    return algorithm.data is None or algorithm.window.draw == "fresh"


def set_up(config: Config) -> Setup:
    """Whatever can be found wrong is found here, before the run directory is touched."""
    spaces = probe_spaces(config.game, config.run.env)
    device = machine.find_device(config.run.learner.device)
    hardware = machine.choose_hardware(device, config.run, spaces)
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
        player = machine.player_hardware(config.run, spaces)
        algorithm.policy(EXPLORE, player, np.random.default_rng(0))
    if config.run.log.wandb:
        require_wandb()
    if config.run.eval.env or config.run.eval.kwargs:
        require_same_spaces(spaces, probe_spaces(*config.evaluation_game()))
    machine.find_device(config.run.actors.device)
    division = Division(
        settings=config.run,
        window=algorithm.window,
        cores=usable_cores(),
        on_gpu=device != machine.CPU,
        has_images=spaces.has_images,
        has_actors=has_actors,
        replay_ratio=algorithm.replay.ratio if algorithm.replay else 0.0,
    )
    return Setup(config, algorithm, hardware, division, spaces)


def require_same_spaces(training: Spaces, evaluation: Spaces) -> None:
    if evaluation != training:
        raise RbiError(
            f"The evaluation's environment has {evaluation}, but training has {training}. Choose "
            "an eval.env and eval.kwargs with the same spaces; between Atari games, "
            "env.full_action_space = true evens the actions out."
        )
