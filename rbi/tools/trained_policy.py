"""A trained policy that acts on observations as an environment gives them, alone or in batches."""

import copy
from collections.abc import Hashable, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from rbi.config.overrides import Override
from rbi.config.resolve import overridden
from rbi.envs.base import TimeStep
from rbi.envs.conversion.actions import ActionCodec
from rbi.envs.conversion.masks import checked_mask, checked_masks
from rbi.envs.conversion.observations import ObservationCodec
from rbi.envs.games import find_game, make_single_env, probe_spaces
from rbi.envs.multi_agent.turns import agent_spaces
from rbi.envs.suites.single_atari import to_greyscale_frame
from rbi.errors import RbiError
from rbi.interfaces import BEHAVIOURAL, HIDDEN_STATE, MASK, Array, Arrays, PolicyOutput
from rbi.networks.joint_actions import JointActions
from rbi.runtime.common.policy_runner import PolicyRunner
from rbi.runtime.common.weights import loaded_policy
from rbi.runtime.launch.saved_agent import SavedAgent
from rbi.tools.deployment.module import PolicyModule

# So that the actions are the same on every machine, and those of an ONNX file.
_ON_ANY_CPU = {"learner.precision": "float32", "learner.compile": False, "actors.device": "cpu"}


@dataclass(frozen=True)
class Prediction:
    """What a policy makes of an observation. For a batch of them, each field has a batch axis."""

    action: Any
    """An action in the environment's own action space."""
    probabilities: Array | None
    """The probability of each discrete action, without evaluation's epsilon."""
    q: Array | None
    """The Q-value of each discrete action, if the algorithm has them."""
    value: Array | None
    """The state's value, in the units of the training rewards."""


class TrainedPolicy:
    """A trained policy that acts in one environment, or in a batch. `load_policy` creates it.

    It stacks frames, normalises observations and carries its recurrent hidden state by itself.
    """

    def __init__(self, saved: SavedAgent, mode: str | None, seed: int | None) -> None:
        config = overridden(saved.config, [Override(*pair, "rbi") for pair in _ON_ANY_CPU.items()])
        self._game, self._settings, self._mode = config.game, config.run.env, mode
        self._is_atari = find_game(self._game).is_atari
        self._spaces = probe_spaces(self._game, self._settings)
        rng = np.random.default_rng(seed)
        self._policy = loaded_policy(config, self._spaces, saved.weights, mode, rng)
        with closing(self.make_env()) as env:
            observation_space, action_space = agent_spaces(env)
        self._observations = ObservationCodec(observation_space, self._settings)
        self._actions = ActionCodec(action_space, self._settings, self._spaces.actions.masked)
        state = self._policy.initial_state(np.ones(1))
        self._remembers = self._settings.stack > 1 or HIDDEN_STATE in state
        self._episodes: tuple[PolicyRunner, Array] | None = None  # With the last actions.
        self._restarted: Array = np.zeros(0, bool)
        self._agents: dict[Hashable, TrainedPolicy] = {}

    @cached_property
    def module(self) -> PolicyModule:
        """The whole deterministic policy as a torch module, with the inputs and outputs of ONNX."""
        stack = self._settings.stack
        return PolicyModule(self._policy, self._spaces, stack, self._observations, self._actions)

    def make_env(self) -> gymnasium.Env[Any, Any]:
        """Create an environment with the same settings and preprocessing as in training.

        Returns:
            A single environment, not a vector of them. It is Gymnasium's, or PettingZoo's for a
            game of several agents. The caller closes it.
        """
        return make_single_env(self._game, self._settings)

    def for_agent(self, agent: Hashable) -> "TrainedPolicy":
        """Return the policy of one agent in a game, with its own frame stack and hidden state.

        The same agent gets the same object, until `reset` is called on this one.

        Args:
            agent: The agent's name, as PettingZoo gives it.
        """
        if agent not in self._agents:
            own = self._agents[agent] = copy.copy(self)
            own._episodes, own._agents = None, {}
        return self._agents[agent]

    def reset(self, which: Any = None) -> None:
        """Clear the frame stack and the hidden state. Call this before each episode.

        Args:
            which: For a batch, a boolean for each environment, true where the next observation that
                it is given starts an episode. By default that is all of them.
        """
        if which is None or self._episodes is None:
            self._episodes, self._agents = None, {}
        elif (which := np.asarray(which)).dtype == bool and which.shape == self._restarted.shape:
            self._restarted = self._restarted | which
        else:
            raise RbiError(
                f"`which` has to be {len(self._restarted)} booleans, one for each environment."
            )

    def act(
        self,
        observation: Any,
        reward: Any = 0.0,
        action_mask: Any = None,
        *,
        deterministic: bool = False,
    ) -> Any:
        """Choose the action for an observation. Call this once for each step, in order.

        Args:
            observation: One observation as the environment returns it, or a batch of them as a
                `VectorEnv` does. For Atari, Gymnasium's raw colour screen works too.
            reward: The reward of the previous action. Only a recurrent policy uses it.
            action_mask: Which actions are allowed. Needed if the policy was trained with a mask and
                the observation does not contain it.
            deterministic: Take the most probable action. By default the policy acts as it does in
                evaluation, which may sample, or take a random action now and then.

        Returns:
            An action in the environment's own action space, or a batch, ready for `env.step`.

        Raises:
            RbiError: If the policy needs an action mask, and that is missing or invalid.
        """
        return self.predict(observation, reward, action_mask, deterministic=deterministic).action

    def predict(
        self,
        observation: Any,
        reward: Any = 0.0,
        action_mask: Any = None,
        *,
        deterministic: bool = False,
    ) -> Prediction:
        """Take a step as `act` does, and return the action with its probabilities and values."""
        count = self._batch_size(observation)
        runner = self._advanced(self._inputs(observation, action_mask, count), reward)
        output = runner.act()
        policy = output.info.get("beta" if self._mode == BEHAVIOURAL else "policy")
        action = self._most_probable(output, policy) if deterministic else output.action
        self._episodes, self._restarted = (runner, action), np.zeros(len(action), bool)
        choices = self._spaces.actions.choices
        probabilities = policy if "q" in output.info or policy is None else policy[:, :choices]
        values = (
            probabilities if choices else None,
            output.info.get("q"),
            output.info.get("value"),
        )
        if count is None:
            first = (None if one is None else one[0] for one in values)
            return Prediction(self._actions.to_env(action[0]), *first)
        return Prediction(self._actions.to_env_batched(action), *values)

    def _batch_size(self, observation: Any) -> int | None:
        """Return the number of observations in a batch, or None for a single one."""
        leaf = next((leaf for leaf in self._observations.leaves if leaf.is_array), None)
        if leaf is None:
            return None
        shape, single = leaf.copy(observation).shape, leaf.space.shape
        if self._is_atari and shape[-1:] in ((3,), (4,)):  # Colour screens.
            single = shape[-3:]
        # A Discrete observation may come in an array of one element.
        is_batch = len(shape) == len(single) + 1 and (shape, single) != ((1,), ())
        return shape[0] if is_batch else None

    def _inputs(self, observation: Any, action_mask: Any, count: int | None) -> Arrays:
        """Return the parts [E, ...] of `count` observations or of a single one, and the masks."""
        if self._is_atari:
            screens = [observation] if count is None else observation
            inputs = self._observations.encode(
                [to_greyscale_frame(one, self._settings) for one in screens]
            )
        elif count is None:
            inputs = self._observations.encode([observation])
        else:
            inputs = self._observations.encode_batched(observation, count)
        if not self._spaces.actions.masked:
            return inputs
        if isinstance(observation, Mapping) and action_mask is None:
            action_mask = observation.get(MASK)
        if action_mask is None:
            raise RbiError("This policy was trained with an action mask. Pass action_mask=.")
        if count is None:
            return inputs | {MASK: checked_mask(action_mask, self._actions, terminated=False)[None]}
        return inputs | {MASK: checked_masks(action_mask, self._actions, np.zeros(count, bool))}

    def _advanced(self, inputs: Arrays, reward: Any) -> PolicyRunner:
        """Return the runner of the present episodes, after the step that led to `inputs`."""
        count = len(next(iter(inputs.values())))
        if self._episodes and count == len(self._restarted):
            (runner, last_action), false = self._episodes, np.zeros(count, bool)
            if np.size(reward) not in (1, count):
                raise RbiError(f"Give one reward for each of the {count} observations.")
            rewards = np.broadcast_to(np.ravel(reward).astype(np.float32), count)
            runner.observe(
                last_action, TimeStep(inputs, inputs, rewards, self._restarted, false, false)
            )
            return runner
        if self._episodes and self._remembers:
            raise RbiError(
                f"This policy remembers the episodes of {len(self._restarted)} environment(s), and "
                f"was given {count} observation(s). Call reset() first."
            )
        stack, actions = self._settings.stack, self._spaces.actions
        return PolicyRunner(self._policy, stack, actions, np.ones(count), inputs)

    def _most_probable(self, output: PolicyOutput, policy: Array | None) -> Array:
        """Return the actions [E, ...] for `policy`: choices' probabilities, then mean numbers."""
        spec = self._spaces.actions
        if policy is None:
            raise RbiError(
                "This policy does not show which action is the most probable. Return that from its "
                '`act` as info["policy"], or leave out `deterministic`.'
            )
        if spec.kind == "Discrete" or ("q" in output.info and not spec.numbers):
            return JointActions(spec).action(policy.argmax(axis=1).astype(np.int32))
        *parts, numbers = np.split(policy, np.cumsum(spec.parts, dtype=int), axis=1)
        choices = [part.argmax(axis=1) for part in parts]
        return np.column_stack([*choices, numbers]).astype(output.action.dtype)
