"""`rbi.load_policy`: a trained policy for use in the user's own loop."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from rbi.envs.games import find_game
from rbi.runtime.launch.objects import reference_to
from rbi.runtime.launch.saved_agent import SavedAgent
from rbi.tools.trained_policy import TrainedPolicy


def load_policy(
    source: str | os.PathLike[str],
    checkpoint: str | int = "last",
    *,
    game: Any = None,
    mode: str | None = None,
    seed: int | None = None,
    base_dir: str | os.PathLike[str] | None = None,
    allow_import: bool = False,
) -> TrainedPolicy:
    """Load a trained policy from a run or an exported file. It runs on the CPU.

    The policy acts as it does in evaluation, without training's exploration.

    Args:
        source: A file written by `rbi export`, a run's path, or a unique part of a run's name.
        checkpoint: Which of a run's weights to load: "last", "best", or the step of a snapshot.
        game: The environment, as `rbi.train` takes it. Needed only if the run was trained on an
            object, such as a lambda, in another process.
        mode: One of the algorithm's evaluation modes. By default, its first.
        seed: The seed for the policy's random choices. By default they differ on each load.
        base_dir: Where to look up a run's name. By default $RBI_BASE_DIR, or else ~/data/rbi.
        allow_import: Allow importing the Python code that another user's run or file names, such as
            a custom environment or algorithm.

    Returns:
        The policy, with the methods `make_env`, `reset`, `act` and `predict`.

    Raises:
        RbiError: If the source, checkpoint or mode does not exist, the weights are damaged, or the
            source names another user's code and `allow_import` is False.

    Example:
        ```python
        policy = rbi.load_policy("demo", "best")
        env = policy.make_env()
        observation, info = env.reset()
        policy.reset()
        reward, done = 0.0, False
        while not done:
            action = policy.act(observation, reward)
            observation, reward, terminated, truncated, info = env.step(action)
            done = terminated or truncated
        ```
    """
    base = Path(base_dir) if base_dir else None
    saved = SavedAgent.find(os.fspath(source), base, str(checkpoint), allow_import)
    saved = saved.permitted()
    if game is not None:
        game_id = find_game(reference_to(game)).id
        saved = replace(saved, config=replace(saved.config, game=game_id))
    return TrainedPolicy(saved, mode, seed)
