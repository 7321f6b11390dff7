"""The agent that --init-from names, and what a new run takes from it."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import torch

from rbi.config.config import all_keys
from rbi.config.overrides import Override
from rbi.errors import RbiError, option
from rbi.runs.packing import Packed
from rbi.runtime.launch.request import LaunchOptions
from rbi.runtime.launch.saved_agent import SavedAgent
from rbi.runtime.launch.setup import ResolvedConfig
from rbi.runtime.launch.transfer.layout import UNSCALED, Layout
from rbi.runtime.launch.transfer.matching import Matcher
from rbi.runtime.system.devices import actor_hardware

_ENCODER = "encoder"
_OF_ENCODER = (
    *("env.stack", "env.version", "env.grey", "env.channels", "env.height", "env.width"),
    *("network.encoder", "network.kwargs", "network.impala_channels", "network.convolutions"),
    *("network.pooling", "network.grids", "network.hidden", "network.activation"),
    *("network.layer_norm", "network.normalise", "network.pixel_gain"),
)
"""Prefixes of the keys that give an encoder's weights their shape and their meaning."""
_OF_HEADS = ("network.", "env.full_action_space", "rescale", "value.scale", "dueling")
_OF_ALGORITHM = ("value.", "noisy", "policy.kind", "critics.count", "critics.hidden", "members")
"""These are taken only from the same algorithm, or c51 would quietly become dqn."""


class InitialWeights(NamedTuple):
    """Weights that a launch starts from in place of its checkpoint's, or of random ones."""

    weights: Packed
    """Some or all of the trainer's weights, by the trainer's names."""
    notes: tuple[str, ...] = ()
    """Sentences that list the parts that were loaded and left out, unless it was all of them."""


@dataclass(frozen=True)
class TransferSource:
    """A trained agent that a new run starts from."""

    agent: SavedAgent
    encoder_only: bool

    @classmethod
    def find(cls, text: str, options: LaunchOptions) -> Self:
        """Load the agent of `RUN`, `FILE`, `RUN:encoder` or `FILE:encoder`."""
        name, colon, part = text.rpartition(":")
        if not colon or "/" in part or Path(text).expanduser().exists():
            name, part = text, ""
        elif part != _ENCODER or not name:
            raise RbiError(
                f"{option('init_from')} {text} is no file or run. Write RUN for every part that "
                f"fits, or RUN:{_ENCODER} for the encoder alone."
            )
        return cls(
            SavedAgent.find(name, options.base_dir, "last", options.allow_import), bool(part)
        )

    def inherited_settings(self, algorithm: str) -> list[Override]:
        """Return the agent's settings that give the wanted weights their shape and meaning."""
        prefixes: tuple[str, ...] = _OF_ENCODER
        if not self.encoder_only:
            prefixes += _OF_HEADS
            prefixes += _OF_ALGORITHM if self.agent.config.algorithm == algorithm else ()
        known, values = all_keys(algorithm), UNSCALED | self.agent.config.values()
        return [
            Override(key, value, "--init-from")
            for key, value in values.items()
            if key in known and key.startswith(prefixes)
        ]

    def weights_for(self, resolved: ResolvedConfig) -> InitialWeights:
        """Return the agent's weights that fit a new run, or raise RbiError if none do."""
        config, arrays = resolved.config, self.agent.weights.arrays
        with torch.random.fork_rng(devices=[]):
            fresh = resolved.algorithm.trainer(actor_hardware(config, resolved.spaces)).weights()
        member = f"{config.algorithm}."  # An ensemble's member is named after its algorithm.
        arrays = {
            name.removeprefix(member): values
            for name, values in arrays.items()
            if name.startswith(member)
        } or arrays
        source = Layout({name: v.shape for name, v in arrays.items()}, self.agent.config.values())
        target = Layout({name: tuple(v.shape) for name, v in fresh.items()}, config.values())
        pairs = Matcher(
            source, target, self.encoder_only, len(resolved.spaces.actions.parts) > 1
        ).pairs()
        if not pairs:
            raise RbiError(self._refusal(source, f"{config.algorithm} on {config.game}"))
        weights = Packed(
            {new: arrays[old] for new, old in pairs.items()}, self.agent.weights.values
        )
        left_out = {
            "Left as newly initialised": target.describe(fresh.keys() - pairs.keys()),
            "Not taken from the source": source.describe(arrays.keys() - set(pairs.values())),
        }
        lists = {"Loaded": target.describe(pairs), **left_out} if any(left_out.values()) else {}
        notes = (f"{title}: {', '.join(parts)}." for title, parts in lists.items() if parts)
        return InitialWeights(weights, tuple(notes))

    def _refusal(self, source: Layout, new_run: str) -> str:
        config = self.agent.config
        return (
            f"The weights of {self.agent.source} do not fit {new_run}"
            f"{', as far as the encoder goes' if self.encoder_only else ' in any part'}. They are "
            f"of {config.algorithm} on {config.game}, and hold: "
            f"{', '.join(source.describe(source.shapes))}. An encoder fits if the observations "
            "have the same shape, and no setting under `network` or `env` changes its layers. "
            "Choose another source, or leave out such settings."
        )
