"""Pair the weights of a new run with those of a trained agent, by what they mean.

A part is loaded if the source has one with the same job and shapes, and if the layers that feed it
are loaded from the layers that fed that one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from rbi.runtime.launch.transfer.layout import Layout, Shapes

Pairs: TypeAlias = dict[str, str]
"""For each weight that is loaded, its name in the source."""

_POLICY_HEADS, _VALUE_HEADS = ("logits", "gaussian"), ("q", "value")


@dataclass(frozen=True)
class Matcher:
    """Finds the weights of `source` that `target` can start from."""

    source: Layout
    target: Layout
    encoder_only: bool = False
    has_action_parts: bool = False
    """Whether an action has several discrete parts."""

    def pairs(self) -> Pairs:
        """Return the weights to load. It is empty if nothing but a normaliser fits."""
        source, target = self.source, self.target
        is_same = source.shapes == target.shapes and source.value_kind == target.value_kind
        if is_same and not self.encoder_only:
            return {name: name for name in target.shapes}
        pairs: Pairs = {}
        for network in target.networks:
            choices = [network] if network in source.networks else source.networks
            options: list[Pairs] = [{}, *(self._network(network, other) for other in choices)]
            fullest = max(options, key=len)
            pairs |= fullest
        takes_modules = not self.encoder_only and self._has_kept_heads(pairs)
        for module in target.other_modules if pairs or not target.networks else ():
            pairs |= (takes_modules and self._other(module)) or self._critic_encoder(module)
        return pairs

    def _network(self, new: str, old: str) -> Pairs:
        """Pair the network under the target's prefix `new` with that under the source's `old`."""
        if self.target.under(f"{new}inputs").keys() != self.source.under(f"{old}inputs").keys():
            return {}  # The first layer would get observations on another scale.
        heads = sorted(self.target.children(f"{new}heads"), key=lambda h: h not in _POLICY_HEADS)
        pairs: Pairs = {}
        for torso in dict.fromkeys(self.target.torso_of(new, head) for head in heads):
            readers = [head for head in heads if self.target.torso_of(new, head) == torso]
            other = self.source.torso_of(old, self._nearest_head(old, readers))
            found, is_whole = self._torso(f"{new}torsos.{torso}", f"{old}torsos.{other}")
            pairs |= found
            core = self._same(f"{new}cores.{torso}", f"{old}cores.{other}")
            if self.encoder_only or not is_whole or core is None:
                continue
            pairs |= core
            for head in readers:
                if self.source.torso_of(old, head) == other and self._means_the_same(
                    head, new, old
                ):
                    pairs |= self._same(f"{new}heads.{head}", f"{old}heads.{head}") or {}
        for number in self.target.children(f"{new}inputs") if pairs else ():
            pairs |= self._same(f"{new}inputs.{number}", f"{old}inputs.{number}") or {}
        return pairs

    def _nearest_head(self, old: str, wanted: Sequence[str]) -> str:
        """Return a head of the source: one of `wanted`, one with a like job, or else its first."""
        heads = self.source.children(f"{old}heads")
        alike = _POLICY_HEADS if wanted[0] in _POLICY_HEADS else _VALUE_HEADS
        order = (*wanted, *alike, *_POLICY_HEADS, *_VALUE_HEADS, *heads)
        return next(head for head in order if head in heads)

    def _torso(self, new: str, old: str) -> tuple[Pairs, bool]:
        """Pair two encoders, and return whether all of their layers fit."""
        parts = self._same(f"{new}.parts", f"{old}.parts")
        if parts is not None:
            hidden = self._same(f"{new}.hidden", f"{old}.hidden")
            return parts | (hidden or {}), hidden is not None
        pairs: Pairs = {}
        for number in self.target.children(f"{new}.parts"):
            pairs |= self._same(f"{new}.parts.{number}", f"{old}.parts.{number}") or {}
        return pairs, False

    def _means_the_same(self, head: str, new: str, old: str) -> bool:
        """Return whether the outputs of a head stand for the same in both networks."""
        if head in _VALUE_HEADS:
            return self.source.value_units == self.target.value_units
        if head == "logits" and self.has_action_parts:
            # Beside a Q head they are over the combinations of the parts, and else part by part.
            had_q, has_q = self.source.under(f"{old}heads.q"), self.target.under(f"{new}heads.q")
            return bool(had_q) == bool(has_q)
        return True

    def _has_kept_heads(self, pairs: Pairs) -> bool:
        """Return whether the networks are as the modules beside them were trained with.

        Critics, for one, value the policy that they were trained with, and no other.
        """
        heads = [
            f"{network}heads.{head}"
            for network in self.target.networks
            for head in self.target.children(f"{network}heads")
        ]
        return all(
            any(head + rest in pairs for rest in self.target.under(head))
            for head in heads
            if self.source.under(head)
        )

    def _other(self, module: str) -> Pairs | None:
        """Pair a module outside the networks with the source's module of the same name."""
        if module.endswith("critics") and self.source.value_units != self.target.value_units:
            return None
        return self._same(module, module)

    def _critic_encoder(self, module: str) -> Pairs:
        """Pair the image encoder that an actor-critic's critics have, if `module` is those."""
        new = f"{module}.encoder.parts"
        choices = [new] + [
            f"{old}torsos.{self.source.torso_of(old, self._nearest_head(old, _VALUE_HEADS))}.parts"
            for old in self.source.networks
        ]
        return next(filter(None, (self._same(new, old) for old in choices)), {})

    def _same(self, new: str, old: str) -> Pairs | None:
        """Pair the weights of two modules, or return None unless they have the same layers.

        A noisy layer and a plain one are the same, apart from the noise.
        """
        wanted, offered = self.target.under(new), self.source.under(old)
        if _without_noise(wanted) != _without_noise(offered):
            return None
        return {new + rest: old + rest for rest in wanted if rest in offered}


def _without_noise(shapes: Shapes) -> Shapes:
    noise = (".weight_sigma", ".bias_sigma")
    return {name: shape for name, shape in shapes.items() if not name.endswith(noise)}
