"""`rbi eval`: evaluation of a run's saved weights."""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rbi.algorithms.common.policy_improvement import PAPER_STEPS
from rbi.aliases import with_former_keys
from rbi.config.config import Config
from rbi.config.env_defaults import warn_of_unused
from rbi.config.overrides import Override
from rbi.config.resolve import overridden
from rbi.envs.games import find_game, probe_spaces
from rbi.envs.multi_agent.one_agent import OUTCOME
from rbi.errors import RbiError, option
from rbi.interfaces import BEHAVIOURAL, Spaces
from rbi.runs.directory import RunDirectory
from rbi.runtime.common.opponents import opponent_name
from rbi.runtime.evaluation.evaluator import Evaluator
from rbi.runtime.launch.saved_agent import SavedAgent
from rbi.runtime.launch.setup import require_fitting_opponents, require_same_spaces
from rbi.runtime.system.devices import torch_threads
from rbi.store.files import write_whole
from rbi.tools.opponents import against, outcomes_by_agent

_SEED_KEY_OFFSET = 2**60
"""Above any step count, so that these episodes differ from those that chose the best weights."""


def score_run(
    run: RunDirectory,
    checkpoint: str,
    seed: int,
    num_envs: int,
    overrides: Sequence[Override],
    allow_import: bool,
    steps: Sequence[str] = (),
    opponent: str | None = None,
    base_dir: Path | None = None,
) -> tuple[dict[str, Any], Path]:
    """Evaluate a checkpoint in each mode, write the run's eval.json, and return it and its path.

    The report's top level describes the first mode. If `steps` names policy improvement operators,
    the modes are those operators and the behavioural policy that they improve on. `opponent` plays
    a game's other agents, and is looked up in `base_dir` if it is a run.
    """
    saved = SavedAgent.of_run(run, checkpoint, allow_import).permitted()
    for key, _, origin, _ in overrides:
        if key == "env.stack" or key.startswith("network."):
            raise RbiError(f"{origin}: the run's weights depend on {key}. Leave it as it is.")
    agent, opponents = against(
        replace(saved, config=overridden(saved.config, overrides)), opponent, base_dir
    )
    config = agent.config
    require_fitting_opponents(config)
    spaces = probe_spaces(saved.config.game, saved.config.run.env)
    warn_of_unused(
        find_game(config.game), spaces.has_images, saved.config.values(), config.values()
    )
    require_same_spaces(spaces, probe_spaces(*config.evaluation_game()))
    modes: dict[str, dict[str, Any]] = {}
    for mode, mode_config in _configs_by_mode(config, spaces, steps).items():
        seed_key = _SEED_KEY_OFFSET + seed
        evaluator = Evaluator(mode_config, saved.weights, mode, seed_key, num_envs, opponents)
        with torch_threads(1), closing(evaluator):
            while evaluator.step():
                pass
        scores, lengths, capped, *_, infos = zip(*evaluator.episodes, strict=True)
        summary = {"mean": float(np.mean(scores)), "std": float(np.std(scores))}
        modes[mode] = summary | {
            "scores": scores,
            "lengths": lengths,
            "capped": capped,
            "infos": infos,
        }
        if OUTCOME in infos[0] and (opponents or opponent_name(config) != "self"):
            modes[mode]["opponent"] = opponent or opponent_name(config)
            modes[mode]["outcomes"] = outcomes_by_agent(config, infos)
    if BEHAVIOURAL in modes:
        for mode in modes.keys() - {BEHAVIOURAL}:
            modes[mode]["gain"] = _paired_gain(modes[mode]["scores"], modes[BEHAVIOURAL]["scores"])
    reported = ("env.", "eval.", "rbi.")
    settings = {key: value for key, value in config.values().items() if key.startswith(reported)}
    report = {
        **next(iter(modes.values())),
        "modes": modes,
        "checkpoint": checkpoint,
        "step": saved.weights.values["steps"],
        "seed": seed,
        "n_envs": num_envs,
        "settings": with_former_keys(settings),
    }
    path = run.path / "eval.json"
    write_whole(path, [json.dumps(report, indent=1).encode()])
    return report, path


def _configs_by_mode(config: Config, spaces: Spaces, steps: Sequence[str]) -> dict[str, Config]:
    """Return the modes to evaluate, each with the config that it needs."""
    if not steps:
        return dict.fromkeys(config.build(spaces).eval_modes, config)
    configs = configs_by_step(config, steps).values()
    return {one.build(spaces).eval_modes[0]: one for one in configs} | {BEHAVIOURAL: config}


def configs_by_step(config: Config, steps: Sequence[str]) -> dict[str, Config]:
    """Return the config with each of these improvement steps. "all" is those of RBI's paper."""
    if "rbi.step" not in config.values():
        raise RbiError(
            f"{config.algorithm} has no policy beta to improve on. Leave out "
            f"{option('improvement')}, or name a run of rbi, rbi_rnn or offline."
        )
    names = [name for step in steps for name in (PAPER_STEPS if step == "all" else [step])]
    return {
        name: overridden(config, [Override("rbi.step", name, f"{option('improvement')} {name}")])
        for name in names
    }


def _paired_gain(after: Sequence[float], before: Sequence[float]) -> dict[str, float | None]:
    """Return the mean of `after - before` and its standard error, pairing episodes by seed."""
    gains = np.subtract(after, before)
    error = float(gains.std(ddof=1) / len(gains) ** 0.5) if len(gains) > 1 else None
    return {"mean": float(gains.mean()), "error": error}
