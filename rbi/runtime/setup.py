"""A config, checked against its game and this machine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rbi.config.config import Config
from rbi.config.overrides import Override
from rbi.config.resolve import last_value, new_config
from rbi.envs.games import Game, probe_spaces
from rbi.errors import RbiError
from rbi.interfaces import EXPLORE, Algorithm, Hardware, Spaces
from rbi.runtime import hardware as machine
from rbi.runtime.mirrors import require_wandb


@dataclass(frozen=True)
class Setup:
    """A config, and what it comes to on this machine."""

    config: Config
    algorithm: Algorithm
    hardware: Hardware
    threads: int
    spaces: Spaces


def default_config(algorithm: str, game: Game, overrides: Sequence[Override]) -> Config:
    """A new run's config. The preset is `paper` with a GPU and `quick` without."""
    device = last_value(overrides, "learner.device", "auto")
    on_gpu = str(machine.find_device(device) if device == "auto" else device).startswith("cuda")
    return new_config(algorithm, game, "paper" if on_gpu else "quick", overrides)


def set_up(config: Config) -> Setup:
    """Whatever can be found wrong is found here, before the run directory is touched."""
    spaces = probe_spaces(config.game, config.run.env)
    device = machine.find_device(config.run.learner.device)
    hardware = machine.choose_hardware(device, config.run, spaces)
    algorithm = config.build(spaces)
    algorithm.policy(EXPLORE, machine.player_hardware(config.run, spaces), np.random.default_rng(0))
    _require_room_in_replay(config, algorithm)
    if config.run.log.wandb:
        require_wandb()
    if config.run.eval.env or config.run.eval.kwargs:
        require_same_spaces(spaces, probe_spaces(*config.evaluation_game()))
    return Setup(
        config, algorithm, hardware, machine.learner_threads(config.run, hardware, spaces), spaces
    )


def _require_room_in_replay(config: Config, algorithm: Algorithm) -> None:
    actors, window = config.run.actors, algorithm.window
    reach = config.run.env.stack + window.before + window.length + window.after + window.stride
    need = actors.players * (2 * actors.chunk_steps + reach)
    if algorithm.replay and need > algorithm.replay.capacity:
        raise RbiError(
            f"Two chunks, with a window for each environment, are {need:,} steps, which "
            f"do not fit a replay of {algorithm.replay.capacity:,}. Raise replay.capacity, or "
            "lower --n-players or actors.chunk_steps."
        )


def require_same_spaces(training: Spaces, evaluation: Spaces) -> None:
    if evaluation != training:
        raise RbiError(
            f"The evaluation's environment has {evaluation}, but training has {training}. Choose "
            "an eval.env and eval.kwargs with the same spaces; between Atari games, "
            "env.full_action_space = true evens the actions out."
        )
