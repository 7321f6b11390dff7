"""A whole policy as one torch module, which keeps no state between its calls."""

import math

import torch
from torch import Tensor, nn

from rbi.envs.conversion.actions import ActionCodec
from rbi.envs.conversion.observations import ObservationCodec
from rbi.errors import RbiError
from rbi.interfaces import HIDDEN_STATE, MASK, ExportablePolicy, Policy, Spaces, Tensors
from rbi.tools.deployment.codecs import LeafEncoder, decoded_actions

_STATE, _STARTED = "state", "started"


class PolicyModule(nn.Module):
    """Maps a batch of observations, as the environment gives them, to deterministic actions.

    It takes and returns a dict of tensors. `example_inputs` shows which ones it needs.
    """

    def __init__(
        self,
        policy: Policy,
        spaces: Spaces,
        stack: int,
        observations: ObservationCodec,
        actions: ActionCodec,
    ) -> None:
        super().__init__()
        if not isinstance(policy, ExportablePolicy):
            raise RbiError(
                f"{type(policy).__name__} acts in numpy, so it is no torch module. Give it the "
                "methods of rbi.core.ExportablePolicy. A ModelPolicy lacks only `decide`."
            )
        self._decide, self.networks = policy.decide, nn.ModuleList(policy.modules())
        self._spaces, self._stack, self._actions = spaces, stack, actions
        self._encoders = {
            name: [*map(LeafEncoder, observations.parts[name])] for name in spaces.observations
        }
        past = {name: (*spec.shape, stack - 1) for name, spec in spaces.observations.items()}
        self._remembered = dict(past) if stack > 1 else {}
        """The shape of each part of one environment's state."""
        if (hidden := policy.initial_state(torch.ones(1).numpy()).get(HIDDEN_STATE)) is not None:
            last_action = spaces.actions.blank(1).shape[1:]
            self._remembered |= {HIDDEN_STATE: hidden.shape[1:], "last_action": last_action}
        self._remembered |= {_STARTED: ()} if self._remembered else {}
        self.eval()

    def example_inputs(self, count: int = 1) -> dict[str, Tensor]:
        """Return valid inputs for `count` environments at the start of their episodes."""
        leaves = (leaf for leaves in self._encoders.values() for leaf in leaves)
        inputs = {leaf.name: torch.stack([leaf.blank] * count) for leaf in leaves}
        if self._spaces.actions.masked:
            inputs[MASK] = torch.ones(count, self._spaces.actions.choices, dtype=torch.bool)
        if self._remembered:
            inputs[_STATE] = torch.zeros(count, sum(map(math.prod, self._remembered.values())))
        return inputs | ({"reward": torch.zeros(count)} if HIDDEN_STATE in self._remembered else {})

    def forward(self, inputs: Tensors) -> dict[str, Tensor]:
        """Return `action`, and maybe `probabilities`, `q`, `value` and `next_state`."""
        before = self._unpacked(inputs[_STATE]) if self._remembered else {}
        stacks = {name: self._stacked(name, inputs, before) for name in self._encoders}
        obs = stacks | ({MASK: inputs[MASK][..., None]} if MASK in inputs else {})
        if HIDDEN_STATE in before:
            obs |= {"first": before[_STARTED] == 0, "last_action": before["last_action"]}
            obs["last_reward"] = inputs["reward"] * before[_STARTED]
        outputs = dict(self._decide({k: v[None] for k, v in obs.items()}, before.get(HIDDEN_STATE)))
        action, hidden = outputs.pop("action"), outputs.pop(HIDDEN_STATE, None)
        if before:
            after = {name: values[..., 1:] for name, values in stacks.items()}
            after |= {"last_action": action, _STARTED: torch.ones_like(before[_STARTED])}
            after |= {} if hidden is None else {HIDDEN_STATE: hidden}
            parts = [
                after[name].reshape(-1, math.prod(shape))
                for name, shape in self._remembered.items()
            ]
            outputs["next_state"] = torch.cat([part.float() for part in parts], dim=1)
        return decoded_actions(self._actions, action) | outputs

    def _stacked(self, name: str, inputs: Tensors, before: Tensors) -> Tensor:
        """Return a part's frame stack [B, *shape, stack]. An episode's first frame fills it."""
        leaves = [encode(inputs[encode.name]) for encode in self._encoders[name]]
        frame = torch.cat(leaves, dim=1)[..., None]
        if self._stack == 1:
            return frame
        has_started = before[_STARTED].reshape(-1, *[1] * (frame.ndim - 1)) > 0
        return torch.cat([torch.where(has_started, before[name], frame), frame], dim=-1)

    def _unpacked(self, state: Tensor) -> dict[str, Tensor]:
        shapes = self._remembered
        parts = state.split([*map(math.prod, shapes.values())], dim=1)
        return {
            name: part.reshape(-1, *shapes[name]) for name, part in zip(shapes, parts, strict=True)
        }
