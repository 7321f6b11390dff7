"""The learner's side of self-play: the pool of snapshots, their ratings, and which is played."""

import logging
import math
from collections.abc import Iterable, Sequence

import numpy as np

from rbi.config.settings import SelfPlaySettings
from rbi.envs.multi_agent.one_agent import OUTCOME
from rbi.errors import DamagedError, RbiError
from rbi.experience.chunk import Episode
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import EvalSnapshot, EvalState, PoolMember, Rating
from rbi.runs.packing import read_packed
from rbi.runtime.common.messages import EpisodeResult
from rbi.runtime.common.opponents import OPPONENT_STEP
from rbi.runtime.common.seeds import generator
from rbi.store.files import read_whole

_ELO_SCALE = 400 / math.log(10)
_PRIOR_DEVIATION = 200.0
_ANCHOR = Rating(0.0, 1.0)
"""The rating of `eval.opponent`, from which all others are measured."""
_AVERAGED_GAMES = 100
_LEAST_WEIGHT = 0.01
"""Keeps a snapshot in play that always loses, in case the learner forgets how to beat it."""
_log = logging.getLogger(__name__)


def require_openskill() -> None:
    """Raise RbiError unless the library that computes ratings is installed."""
    try:
        import openskill  # noqa: F401
    except ModuleNotFoundError as error:
        raise RbiError(
            "Self-play needs OpenSkill: pip install openskill, or rbi's extra `pettingzoo`."
        ) from error


def rate(prior: float, games: Iterable[tuple[Rating, float]]) -> Rating:
    """Return a player's rating from its outcomes against opponents, whose ratings stay as they are.

    This is the Bradley-Terry model, with the updates of Weng and Lin (2011).
    """
    from openskill.models import BradleyTerryFull

    # A player that is a fixed snapshot does not drift, so every game counts equally.
    model = BradleyTerryFull(beta=_ELO_SCALE / math.sqrt(2), tau=0.0, gamma=lambda *_: 1.0)
    player = model.rating(prior, _PRIOR_DEVIATION)
    for opponent, outcome in games:
        teams, ranks = [[player], [model.rating(*opponent)]], [1 - outcome, outcome]
        player = model.rate(teams, ranks=ranks)[0][0]
    return Rating(player.mu, player.sigma)


def draw_probabilities(beaten: Sequence[float]) -> list[float]:
    """Return each snapshot's probability of being played, from how often the learner beats it.

    This is prioritised fictitious self-play (Vinyals et al. 2019), with weights (1 - beaten)².
    """
    weights = (1 - np.array(beaten)) ** 2 + _LEAST_WEIGHT
    return (weights / weights.sum()).tolist()


class OpponentPool:
    """Keeps `EvalState.pool`, which every checkpoint saves."""

    def __init__(
        self, settings: SelfPlaySettings, state: EvalState, run: RunDirectory, seed: int
    ) -> None:
        self._settings, self._state, self._run, self._seed = settings, state, run, seed
        self._drawn: tuple[int, bytes] | None = None
        self._period = -1
        state.pool = self._readable(state.pool[-settings.pool :])
        for evaluation in state.pending:
            evaluation.opponents = self._readable(evaluation.opponents)

    def opponent(self, steps: int) -> tuple[int, bytes] | None:
        """Return the step and the file of the snapshot for the actors, or None if there is none."""
        period, members = steps // self._settings.swap_every, self._state.pool
        if members and period != self._period:
            probabilities = draw_probabilities([member.beaten for member in members])
            index = generator(self._seed, "opponent", period).choice(len(members), p=probabilities)
            path = self._run.snapshots / members[index].snapshot
            self._drawn, self._period = (members[index].step, read_whole(path)), period
        return self._drawn

    def note(self, episodes: Iterable[Episode]) -> dict[str, float]:
        """Take in training episodes, and return the metric of those that were against the pool."""
        members, outcomes = {member.step: member for member in self._state.pool}, []
        for info in (episode.info for episode in episodes):
            if member := members.get(int(info.get(OPPONENT_STEP, -1))):
                member.beaten += (info[OUTCOME] - member.beaten) / _AVERAGED_GAMES
                outcomes.append(info[OUTCOME])
        return {"self_play/training_outcome": float(np.mean(outcomes))} if outcomes else {}

    def add(
        self,
        evaluation: EvalSnapshot,
        scored: Sequence[EpisodeResult],
        against_pool: Sequence[EpisodeResult],
    ) -> dict[str, float]:
        """Rate evaluated weights, add them to the pool, and return their metrics.

        `scored` are their episodes against `eval.opponent`.
        """
        ratings = {member.step: member.rating for member in evaluation.opponents}
        games = [(_ANCHOR, episode.info[OUTCOME]) for episode in scored]
        games += [(ratings[int(e.info[OPPONENT_STEP])], e.info[OUTCOME]) for e in against_pool]
        step, pool = evaluation.moment.step, self._state.pool
        order = generator(self._seed, "rating", step).permutation(len(games))
        rating = rate(pool[-1].rating.mean if pool else 0.0, (games[index] for index in order))
        others = [member for member in pool if member.step != step]
        member = PoolMember(step=step, snapshot=evaluation.snapshot, rating=rating)
        self._state.pool, evaluation.opponents = [*others, member][-self._settings.pool :], []
        metrics = {"rating": rating.mean, **_rates("", scored), **_rates("pool_", against_pool)}
        return {f"self_play/{name}": value for name, value in metrics.items()}

    def _readable(self, members: Sequence[PoolMember]) -> list[PoolMember]:
        kept = []
        for member in members:
            try:
                read_packed(self._run.snapshots / member.snapshot)
                kept.append(member)
            except DamagedError as error:
                _log.warning("%s. It leaves the pool of opponents.", error)
        return kept


def _rates(prefix: str, episodes: Sequence[EpisodeResult]) -> dict[str, float]:
    """Return the fractions of wins, draws and losses, if there are episodes."""
    outcomes = np.array([episode.info[OUTCOME] for episode in episodes])
    names = {"win": 1.0, "draw": 0.5, "loss": 0.0} if episodes else {}
    return {f"{prefix}{name}_rate": float((outcomes == v).mean()) for name, v in names.items()}
