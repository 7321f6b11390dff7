"""What `--opponent` names, and the table of a game's outcomes."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from rbi.config.config import Config
from rbi.config.overrides import Override
from rbi.config.resolve import overridden
from rbi.envs.games import make_envs, probe_spaces
from rbi.envs.multi_agent.one_agent import OUTCOME, SIDE, OneAgentEnvs
from rbi.errors import RbiError, option
from rbi.runs.catalogue import Catalogue
from rbi.runs.packing import read_packed
from rbi.runtime.common.opponents import SavedOpponent
from rbi.runtime.launch.saved_agent import SavedAgent
from rbi.runtime.launch.setup import require_fitting_opponents


def against(
    agent: SavedAgent, name: str | None, base_dir: Path | None
) -> tuple[SavedAgent, list[SavedOpponent]]:
    """Return the agent with `name` as its `eval.opponent`, or with the weights that `name` names.

    Weights are a run, `RUN@CHECKPOINT`, `@CHECKPOINT` of the agent's own run, an exported file, or
    a file among a run's snapshots.
    """
    if name is None:
        return agent, []
    source, _, function = name.rpartition(":")
    is_function = source and function.isidentifier() and not Path(name).exists()
    has_weights = not (is_function or name in ("random", "self"))
    origin = f"{option('opponent')} {name}"
    override = Override("eval.opponent", "random" if has_weights else name, origin)
    agent = replace(agent, config=overridden(agent.config, [override]))
    require_fitting_opponents(agent.config)
    if not has_weights:
        return agent, []
    other = _find_weights(agent, name, base_dir).permitted()
    ours, theirs = (probe_spaces(one.config.game, one.config.run.env) for one in (agent, other))
    if ours != theirs:
        raise RbiError(
            f"{origin} was trained with {theirs.shapes}, but this game has {ours.shapes}. Name an "
            "agent of the same game."
        )
    return agent, [SavedOpponent(other.config, other.weights)]


def _find_weights(agent: SavedAgent, name: str, base_dir: Path | None) -> SavedAgent:
    path, checkpoint = Path(name).expanduser(), "last"
    if path.is_file() and (folder := path.resolve().parent).name == "snapshots":
        run = Catalogue(base_dir).find(str(folder.parent))
        return replace(
            SavedAgent.of_run(run, "last", agent.allow_import), weights=read_packed(path)
        )
    if "@" in name and not path.exists():
        name, _, checkpoint = name.rpartition("@")
        name = name or str(agent.source)
    return SavedAgent.find(name, base_dir, checkpoint, agent.allow_import)


def outcomes_by_agent(
    config: Config, infos: Sequence[Mapping[str, float]]
) -> dict[str, dict[str, int]]:
    """Count the wins, draws and losses on each side that an evaluation has played."""
    game_id, settings = config.evaluation_game()
    with closing(make_envs(game_id, 1, settings)) as envs:
        assert isinstance(envs, OneAgentEnvs)
    played = [(int(info[SIDE]), info[OUTCOME]) for info in infos]
    names = {"wins": 1.0, "draws": 0.5, "losses": 0.0}
    return {
        str(envs.games.agents[side]): {name: played.count((side, v)) for name, v in names.items()}
        for side in sorted({side for side, _ in played})
    }
