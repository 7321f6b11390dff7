"""The commands that use a run's weights and logs, and the one that cleans up after dead runs."""

import logging
import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from rbi.cli.options import AllowImport, BaseDir, Checkpoint, Run, StoreDir, option
from rbi.config.overrides import Override, parse_assignment
from rbi.errors import RbiError
from rbi.runs.catalogue import Catalogue
from rbi.runtime.system.orphans import end_orphans
from rbi.store.location import remove_dead_stores, stores_root
from rbi.text import as_score

_OTHER_FORMATS = {".pt": "a torch pickle", ".pth": "a torch pickle", ".zip": "a zip archive"}
_log = logging.getLogger(__name__)

MaxFrames = Annotated[
    int | None,
    option(help="Cut each episode off after N frames. [default: eval.max_frames]", metavar="N"),
]
Opponent = Annotated[
    str | None,
    option(
        help="Who plays a game's other agents: random, self, file.py:function, a run, an exported "
        "file, or a snapshot as RUN@STEP or @STEP. [default: eval.opponent]",
        metavar="WHO",
    ),
]


def evaluate(
    context: typer.Context,
    run: Run,
    episodes: Annotated[
        int | None,
        option(help="The number of episodes in each mode. [default: eval.episodes]", metavar="N"),
    ] = None,
    n_envs: Annotated[
        int,
        option(
            help="The number of episodes that run at once. [default: 16]",
            metavar="N",
            min=1,
            max=4096,
        ),
    ] = 16,
    checkpoint: Checkpoint = "last",
    seed: Annotated[
        int, option(help="The seed of the episodes. [default: 0]", metavar="N", min=0)
    ] = 0,
    sticky_actions: Annotated[
        float | None,
        option(
            help="Atari: the probability that the previous action repeats, such as 0.25. "
            "[default: as trained]",
            metavar="PROBABILITY",
        ),
    ] = None,
    noop_max: Annotated[
        int | None,
        option(
            help="Atari: the most no-op frames at the start of an episode. [default: as trained]",
            metavar="N",
        ),
    ] = None,
    max_frames: MaxFrames = None,
    opponent: Opponent = None,
    improvement: Annotated[
        list[str] | None,
        option(
            help="Evaluate this policy improvement operator beside the behavioural policy: "
            "reroute, tv, ppo, kl, greedy, all of those five, bcq, spibb or soft_spibb. May be "
            "repeated.",
            metavar="NAME",
        ),
    ] = None,
    step: Annotated[list[str] | None, option(help="The former --improvement.", hidden=True)] = None,
    set: Annotated[
        list[str] | None,
        option(
            help="Change a setting, such as eval.env=ALE/Pong-v5. May be repeated.",
            metavar="KEY=VALUE",
        ),
    ] = None,
    base_dir: BaseDir = None,
    allow_import: AllowImport = False,
) -> None:
    """Evaluate a run's weights, and write the scores to eval.json in its directory."""
    found = Catalogue(base_dir).find(run)
    named = {"eval.episodes": episodes, "eval.max_frames": max_frames}
    overrides = [*context.obj.overrides, *map(parse_assignment, set or ()), *_flag_overrides(named)]
    overrides += _flag_overrides({"env.sticky_actions": sticky_actions, "env.noop_max": noop_max})
    from rbi.tools.score import score_run

    operators = [*(improvement or ()), *(step or ())]
    report, path = score_run(
        found, checkpoint, seed, n_envs, overrides, allow_import, operators, opponent, base_dir
    )
    for mode, result in report["modes"].items():
        count, capped = len(result["scores"]), sum(result["capped"])
        mean, deviation = as_score(result["mean"]), as_score(result["std"])
        print(f"{mode}: {mean} ± {deviation} over {count} episodes", end="")
        if gain := result.get("gain"):
            error = "" if gain["error"] is None else f", standard error {as_score(gain['error'])}"
            print(f"; gain {as_score(gain['mean'], '+')}{error}", end="")
        print(f", {capped} of them cut off" if capped else "")
        for agent, counts in result.get("outcomes", {}).items():
            outcomes = ", ".join(f"{count} {name}" for name, count in counts.items())
            print(f"  as {agent} against {result['opponent']}: {outcomes}")
    print(path)


def play(
    run: Annotated[str, typer.Argument(help="A run, or a file from `rbi export`.")],
    video: Annotated[
        Path | None,
        option(help="Write a .gif or an .mp4 instead of opening a window.", metavar="FILE"),
    ] = None,
    episodes: Annotated[
        int | None,
        option(
            help="The number of episodes in each environment. [default: no limit; 1 in a video]",
            metavar="N",
            min=1,
        ),
    ] = None,
    n_envs: Annotated[
        int | None,
        option(
            help="The number of environments, shown as tiles. [default: 4; 1 in a video]",
            metavar="N",
            min=1,
            max=64,
        ),
    ] = None,
    checkpoint: Checkpoint = "last",
    mode: Annotated[
        str | None, option(help="The evaluation mode to show, such as behavioural.", metavar="NAME")
    ] = None,
    seed: Annotated[
        int | None, option(help="The seed of the episodes. [default: random]", metavar="N", min=0)
    ] = None,
    max_frames: MaxFrames = None,
    opponent: Opponent = None,
    base_dir: BaseDir = None,
    allow_import: AllowImport = False,
) -> None:
    """Watch a trained agent in a window, or record it."""
    from rbi.analysis.watching.video import SUFFIXES, play_frames, show_in_window, write_video
    from rbi.config.resolve import overridden
    from rbi.runtime.launch.saved_agent import SavedAgent
    from rbi.tools.opponents import against
    from rbi.tools.playback import Playback

    if video and video.suffix.lower() not in SUFFIXES:
        raise RbiError(f"--video {video} has to end in {' or '.join(SUFFIXES)}.")
    agent = SavedAgent.find(run, base_dir, checkpoint, allow_import).permitted()
    agent, opponents = against(agent, opponent, base_dir)
    config = overridden(agent.config, _flag_overrides({"eval.max_frames": max_frames}))
    scores: list[float] = []
    n_envs = n_envs or (1 if video else 4)
    with closing(
        Playback(replace(agent, config=config), n_envs, mode, seed, opponents)
    ) as playback:
        frames = play_frames(playback, episodes or (1 if video else math.inf), scores)
        if video:
            write_video(
                frames, video, playback.envs.steps_per_second, is_long=bool(max_frames or episodes)
            )
        else:
            show_in_window(
                frames, f"{config.algorithm} on {config.game}", playback.envs.steps_per_second
            )
    print("Scores:", ", ".join(map(as_score, scores)) or "no episode ended")
    if video:
        print(video.resolve())


def export(
    run: Run,
    out: Annotated[
        Path | None,
        option(
            "--out",
            "-o",
            help="The file to write. Its suffix .onnx chooses ONNX. [default: <run>.safetensors]",
            metavar="FILE",
        ),
    ] = None,
    checkpoint: Checkpoint = "last",
    mode: Annotated[
        str | None,
        option(help="For ONNX, the evaluation mode, such as behavioural.", metavar="NAME"),
    ] = None,
    accepted: Annotated[
        bool,
        option(
            "--accepted",
            help="Write the policy that `rbi estimate` has accepted, with the highest lower bound.",
        ),
    ] = False,
    base_dir: BaseDir = None,
    allow_import: AllowImport = False,
) -> None:
    """Write a run's policy as one file: for rbi.load_policy and --init-from, or as ONNX."""
    found = Catalogue(base_dir).find(run)
    from rbi.runtime.launch.saved_agent import SavedAgent

    out = out or Path(f"{found.path.name}.safetensors")
    suffix = out.suffix.lower()
    if not accepted:
        agent = SavedAgent.of_run(found, checkpoint, allow_import)
    elif mode or checkpoint != "last":
        raise RbiError("--accepted chooses the weights and the mode. Leave those options out.")
    else:
        from rbi.tools.estimation.judging import accepted_agent

        agent = accepted_agent(found, allow_import)
        _log.info("The bound is for actions that are drawn with the policy's probabilities.")
    if not out.parent.is_dir() or out.is_dir():
        raise RbiError(f"{out} is not a file in an existing folder. Choose another --out.")
    if suffix == ".onnx":
        from rbi.tools.deployment.onnx_file import write_onnx
        from rbi.tools.trained_policy import TrainedPolicy

        identity = found.record().identity
        about = {"algorithm": identity.algorithm, "game": identity.game}
        about["steps"] = str(agent.weights.values["steps"])
        write_onnx(TrainedPolicy(agent.permitted(), mode, seed=0).module, out, about)
    elif mode:
        raise RbiError("--mode is for an .onnx file. This one holds every mode, so leave it out.")
    else:
        agent.export(out)
        if suffix in _OTHER_FORMATS:
            _log.warning(
                "%s is a safetensors file, and not %s. Load it with rbi.load_policy, or "
                "write an .onnx file.",
                out,
                _OTHER_FORMATS[suffix],
            )
    print(out.resolve())


def postprocess(
    run: Annotated[
        str | None,
        typer.Argument(help="A run's path, or a unique part of its name. [default: every run]"),
    ] = None,
    csv: Annotated[bool, option("--csv", help="Write CSV files too.")] = False,
    base_dir: BaseDir = None,
) -> None:
    """Turn a run's numpy logs into Parquet dataframes."""
    from rbi.runs.dataframes import write_dataframes

    catalogue = Catalogue(base_dir)
    for found in [catalogue.find(run)] if run else catalogue.runs():
        print(*write_dataframes(found, csv), sep="\n")


def clean(store_dir: StoreDir = None) -> None:
    """Remove the stores and end the processes that killed runs have left. Live ones stay."""
    for process in end_orphans(stores_root(store_dir)):
        print(f"Ended {process}")
    removed = remove_dead_stores(stores_root(store_dir))
    print(*(f"Removed {path}" for path in removed), f"{len(removed)} dead store(s).", sep="\n")


def _flag_overrides(values: Mapping[str, float | None]) -> list[Override]:
    """Return overrides for the flags that were given, each named like its key's last part."""
    return [
        Override(key, value, f"--{key.rpartition('.')[2].replace('_', '-')} {value}")
        for key, value in values.items()
        if value is not None
    ]
