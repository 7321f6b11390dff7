"""Judges a run's policies on logged episodes that they were not fitted to."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from rbi.algorithms.common.policy_improvement import steps_for
from rbi.config.config import Config
from rbi.config.overrides import Override
from rbi.config.resolve import overridden
from rbi.errors import RbiError, option
from rbi.interfaces import BEHAVIOURAL, Array, Spaces
from rbi.networks.joint_actions import MAX_JOINT_ACTIONS, JointActions
from rbi.runs.data_sets import DataSet
from rbi.runs.directory import RunDirectory
from rbi.runtime.common.seeds import generator
from rbi.runtime.common.weights import loaded_policy
from rbi.runtime.launch.saved_agent import SavedAgent
from rbi.runtime.launch.setup import takes_experience
from rbi.runtime.learner.dataset_source import trained_episodes
from rbi.runtime.system.devices import torch_threads
from rbi.tools.estimation.bounds import judge
from rbi.tools.estimation.fitted_q import FittedQ, Values
from rbi.tools.estimation.logs import Logs
from rbi.tools.estimation.report import Report
from rbi.tools.score import configs_by_step

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asked for. The fields are the arguments of `rbi.estimate`."""

    data: Path | None
    confidence: float
    return_range: tuple[float, float] | None
    improvement: Sequence[str]
    discount: float
    overrides: Sequence[Override]
    checkpoint: str
    seed: int
    allow_import: bool

    def __post_init__(self) -> None:
        if not 0.5 <= self.confidence <= 0.999:
            raise RbiError(f"{option('confidence')} has to be from 0.5 to 0.999, such as 0.95.")
        if not 0 < self.discount <= 1:
            raise RbiError(f"{option('discount')} has to be above 0, and 1 at most.")
        if (ends := self.return_range) and not -np.inf < ends[0] < ends[1] < np.inf:
            raise RbiError(f"{option('return_range')} takes two finite numbers, the lower first.")
        for key, _, origin, _ in self.overrides:
            if not key.startswith("rbi.") or key == "rbi.step":
                raise RbiError(
                    f"{origin}: only the improvement steps' settings, rbi.*, can be set here. "
                    f"Choose the steps with {option('improvement')}."
                )


def judge_run(run: RunDirectory, request: Request) -> Report:
    """Estimate the gain of each of the run's policies, and bound it from below."""
    agent = SavedAgent.of_run(run, request.checkpoint, request.allow_import)
    config = overridden(agent.config, request.overrides)
    data = _data_set(run, config, request.data)
    spaces, rng = data.contents.setting.spaces, generator(request.seed, "estimate")
    is_offline = not takes_experience(config.build(spaces))
    steps = request.improvement or (steps_for(config.values()) if is_offline else [])
    configs = configs_by_step(config, steps) if steps else {_first_mode(config, spaces): config}
    policies = [loaded_policy(one, spaces, agent.weights, None, rng) for one in configs.values()]
    logs = _read_logs(data, config, is_offline, request.discount)
    episodes = logs.episodes
    _require_within(episodes.returns, request.return_range)
    if gaps := data.contents.gaps:
        _log.warning(
            "%s has %d episode(s) that begin after a gap in its logs. They are not whole or "
            "independent, so no bound has a guarantee. Import only the episodes without gaps.",
            data.path,
            gaps,
        )

    behaviour = logs.behaviour
    with torch_threads(1), torch.random.fork_rng(devices=[]):
        torch.manual_seed(int(rng.integers(2**62)))
        pi = logs.probabilities(policies)
        if behaviour is None:
            _log.warning(
                "%s lacks the probabilities of its actions, so a cloned policy stands in for them. "
                "No bound has a guarantee then. Import them, or record the data again.",
                data.path,
            )
        if behaviour is None and is_offline and _is_own(data, config):
            beta = logs.probabilities(
                [loaded_policy(config, spaces, agent.weights, BEHAVIOURAL, rng)]
            )
            behaviour = np.maximum(beta[np.arange(len(beta)), 0, logs.actions], 1e-30, dtype=float)
        values = _fitted_values(logs, pi, behaviour, rng)

    ratios = pi[np.arange(len(pi)), :, logs.actions] / values.behaviour[:, None]
    unseen = pi[..., np.bincount(logs.actions, minlength=logs.joint.count) == 0].sum(axis=-1)
    risk = (1 - request.confidence) / len(configs)  # So that any of them may then be chosen.
    by_policy = zip(configs, ratios.T, values.q.T, values.v.T, unseen.T, strict=True)
    # Each gets the same resamples, so that equal policies get equal bounds.
    verdicts = {
        name: judge(episodes, ratio, q, v, lacking, risk, request.return_range, copy.deepcopy(rng))
        for name, ratio, q, v, lacking in by_policy
    }
    accepted = {name: one.lower_bound for name, one in verdicts.items() if one.accepted}
    return Report(
        improvements=verdicts,
        best=max(accepted, key=accepted.__getitem__, default=None),
        logged_return=episodes.returns.mean(),
        episodes=len(episodes.lengths),
        data=str(data.path),
        data_id=data.contents.id,
        confidence=request.confidence,
        bound="bernstein" if request.return_range else "bootstrap",
        return_range=request.return_range,
        probabilities="cloned" if logs.behaviour is None else "logged",
        guaranteed=bool(request.return_range) and logs.behaviour is not None and not gaps,
        discount=request.discount,
        checkpoint=request.checkpoint,
        step=agent.weights.values["steps"],
        seed=request.seed,
        settings={
            key: value
            for key, value in config.values().items()
            if key.startswith("rbi.") and key != "rbi.step"
        },
    )


def _first_mode(config: Config, spaces: Spaces) -> str:
    """Return the name of the agent's own policy: its improvement step, or its evaluation mode."""
    return config.values().get("rbi.step") or config.build(spaces).eval_modes[0]


def _is_own(data: DataSet, config: Config) -> bool:
    """Return whether the run has learnt from this data set."""
    return data.contents.id == config.values().get("data.id")


def _data_set(run: RunDirectory, config: Config, path: Path | None) -> DataSet:
    """Open the data set to judge on, and check that it suits the run."""
    if not (chosen := path or config.values().get("data.path")):
        raise RbiError(
            f"{run.path} has no data set. Name one with {option('data')}, from `rbi import` or "
            "`rbi record`."
        )
    data, own = DataSet(chosen), run.record().latest.spaces
    if not (path or _is_own(data, config)):
        raise RbiError(
            f"{data.path} has changed since the run was fitted to it. Name that data set, or one "
            f"with none of its episodes, with {option('data')}."
        )
    spaces = data.contents.setting.spaces
    if own and own.shapes != spaces.shapes:
        raise RbiError(
            f"{data.path} has {spaces.shapes}, but the run has {own.shapes}. Import the logs with "
            "the run's --game or spaces."
        )
    if spaces.actions.numbers or JointActions(spaces.actions).count > MAX_JOINT_ACTIONS:
        raise RbiError(
            f"Estimates need discrete actions, {MAX_JOINT_ACTIONS:,} at most, and {data.path} has "
            f"{spaces.shapes}. Use `rbi eval`."
        )
    return data


def _read_logs(data: DataSet, config: Config, is_offline: bool, discount: float) -> Logs:
    """Return the episodes that the run was not fitted to."""
    spaces, episodes = data.contents.setting.spaces, list(data.episodes())
    trained = np.zeros(0, int)
    if _is_own(data, config):
        if not (is_offline and (plan := config.build(spaces).data)):
            raise RbiError(f"The run has learnt from {data.path}. Name other logs as its data.")
        trained = trained_episodes(plan, len(episodes), config.seed)
    judged = np.setdiff1d(np.arange(len(episodes)), trained)
    if len(judged) < 2:
        raise RbiError(
            f"{data.path} has {len(judged)} episode(s) that the run was not fitted to. Name other "
            f"logs with {option('data')}, or train with a higher data.validation."
        )
    return Logs([episodes[number] for number in judged], spaces, config.run.env.stack, discount)


def _require_within(returns: Array, return_range: tuple[float, float] | None) -> None:
    low, high = return_range or (-np.inf, np.inf)
    slack = 1e-6 * (high - low)  # Rewards are stored as float32.
    if returns.min() < low - slack or returns.max() > high + slack:
        raise RbiError(
            f"The logs have returns from {returns.min():g} to {returns.max():g}. Give "
            f"{option('return_range')} the lowest and the highest that any episode could have."
        )


def _fitted_values(
    logs: Logs, pi: Array, behaviour: Array | None, rng: np.random.Generator
) -> Values:
    """Return the values of all steps. Each half of the episodes is valued by a fit to the other.

    The episodes that a policy was fitted to are not used. A Q from those overrates the policy's own
    choices, and too few weights are large enough to correct that.
    """
    halves = np.array_split(rng.permutation(len(logs.episodes.lengths)), 2)
    parts, steps = [], []
    for fitted, valued in (halves, halves[::-1]):
        model = FittedQ(logs, pi, behaviour)
        model.fit(fitted, rng)
        steps.append(logs.episodes.steps_of(valued))
        parts.append(model.values(steps[-1]))
    order = np.concatenate(steps).argsort()
    return Values(*(np.concatenate(part)[order] for part in zip(*parts, strict=True)))


def accepted_agent(run: RunDirectory, allow_import: bool) -> SavedAgent:
    """Return the run's agent as the policy that its estimate.json has accepted."""
    report = Report.read(run)
    if report.best is None:
        raise RbiError(
            f"`rbi estimate` has accepted no policy of {run.path}. Keep the policy that made the "
            "logs, or estimate on more episodes."
        )
    agent = SavedAgent.of_run(run, report.checkpoint, allow_import)
    if agent.weights.values["steps"] != report.step:
        raise RbiError(f"{run.path} has trained on since its estimate. Run `rbi estimate` again.")
    settings = report.settings and report.settings | {"rbi.step": report.best}
    overrides = [Override(key, value, "estimate.json") for key, value in settings.items()]
    return replace(agent, config=overridden(agent.config, overrides))
