"""How Q-learners act: epsilon-greedy on top of their rule's policy."""

import numpy as np
import torch
from torch import Tensor, nn

from rbi.algorithms.common.exploration import apex_epsilon, epsilon_greedy, uniform_policy
from rbi.algorithms.common.rewards import rewards_and_discounts
from rbi.algorithms.common.schedules import current_settings
from rbi.algorithms.common.transitions import n_step_returns
from rbi.algorithms.extension.acting import ActingHooks
from rbi.algorithms.extension.extension import Extension
from rbi.algorithms.q_learning.rule import QRule
from rbi.interfaces import (
    BEHAVIOURAL,
    EXPLORE,
    HIDDEN_STATE,
    Array,
    Arrays,
    Batch,
    PolicyOutput,
    Progress,
    Tensors,
)
from rbi.networks.joint_actions import JointActions
from rbi.networks.network import Network
from rbi.networks.noise import sampling, seeded_generator
from rbi.networks.numpy_step import NumpyStep
from rbi.ops.values import expected_value, of_action


class QPolicy:
    """The `Policy` of every Q-learner."""

    def __init__(
        self,
        rule: QRule,
        network: Network,
        joint: JointActions,
        mode: str,
        rng: np.random.Generator,
        extension: Extension,
    ) -> None:
        self._rule, self._network, self._mode, self._rng = rule, network.eval(), mode, rng
        self._run_settings, self._extension = rule.settings, extension
        self._hooks = ActingHooks(extension, mode == EXPLORE)
        self._joint, self._progress, self._step = joint, Progress(), NumpyStep(network)
        is_stochastic, device = rule.settings.is_stochastic, network.hardware.device
        self._noise = seeded_generator(rng, device) if is_stochastic else None

    def load(self, weights: Tensors, progress: Progress) -> None:
        self._network.load_state_dict(self._hooks.load(weights, progress))
        self._step.read_statistics()
        self._progress, settings = progress, current_settings(self._run_settings, progress)
        self._rule = type(self._rule)(settings, self._extension.value_heads)

    def initial_state(self, rank: Array) -> Arrays:
        return {
            "rank": rank,
            "score": np.zeros(len(rank)),
            "repeats": np.zeros(len(rank), np.int64),
            **self._network.initial_state(len(rank)),
            **self._hooks.initial_state(len(rank)),
        }

    @torch.inference_mode()
    def act(self, obs: Arrays, state: Arrays) -> PolicyOutput:
        exploration, explores = self._rule.settings.exploration, self._mode == EXPLORE
        with sampling(explores, self._noise):
            outputs, hidden_state = self._step(obs, state)
        outputs, own_state, stored = self._hooks.observe_step(obs, state, outputs)
        probs = self._probs(outputs, self._mode)
        pi, uniform = probs.numpy(), uniform_policy(outputs).numpy()
        if explores and self._progress.updates < exploration.random_updates:
            pi = uniform
        score = np.where(obs["first"], 0, state["score"] + obs["last_reward"])
        action, repeats, probabilities = epsilon_greedy(
            pi,
            uniform,
            self._epsilon(state["rank"], score),
            self._joint.index(obs["last_action"]),
            state["repeats"] * ~obs["first"],
            exploration.longest_repeat if explores else 1,
            self._rng,
        )
        return PolicyOutput(
            action=self._joint.action(action),
            state={**state, **hidden_state, **own_state, "score": score, "repeats": repeats},
            extras={**self._rule.extras(pi), **stored, **{n: state[n] for n in hidden_state}},
            info={"q": outputs["q"].numpy()} if explores else self._eval_info(outputs, probs),
            probabilities=probabilities,
        )

    def modules(self) -> list[nn.Module]:
        return [self._network, self._hooks.exported_modules()]

    def decide(self, obs: Tensors, hidden_state: Tensor | None) -> Tensors:
        outputs = self._network.run_step(obs, hidden_state)
        pi, q = self._probs(outputs, self._mode), self._rule.transform.inverse(outputs["q"])
        return decision({**outputs, "q": q}, pi, self._joint)

    def priorities(self, windows: Arrays) -> Array | None:
        """Return first priorities [B] from the Q-values that were computed to act, as in Ape-X."""
        rule = self._rule
        changes_rewards = self._extension.overriding("change_rewards")
        if rule.settings.replay.priority_from == "loss" or changes_rewards:
            return None
        batch = Batch.from_fields({name: torch.from_numpy(v) for name, v in windows.items()})
        q, length = batch.extras["q"], rule.settings.sequence.length
        reward, discount, horizon = n_step_returns(batch, rule.settings, length)
        next_value = rule.state_value(rule.transform.inverse(q), batch.extras)
        # Nothing acts on a truncated episode's last observation, so the one before stands in.
        next_value = torch.where(batch.valid, next_value, next_value.roll(1, dims=0))
        next_value = next_value.gather(0, torch.arange(length)[:, None] + horizon)
        td_target = rule.transform.forward(reward + discount * next_value)
        td_error = td_target - of_action(q, self._joint.index(batch.action))[:length]
        value = rule.state_value(q, batch.extras)[:length]
        return rule.priority(td_error, value, batch.valid[:length]).numpy()

    def learnt_rewards(self, steps: Arrays) -> tuple[Array, Array]:
        settings = self._rule.settings
        return rewards_and_discounts(steps, settings.reward, settings.discount)

    def _probs(self, outputs: Tensors, mode: str) -> Tensor:
        probs = self._rule.policy(outputs, mode)
        return probs if mode == BEHAVIOURAL else self._hooks.probabilities(outputs, probs)

    def _eval_info(self, outputs: Tensors, pi: Tensor) -> Arrays:
        others = {mode for mode in self._rule.eval_modes if mode != self._mode}
        by_mode = {self._mode: pi} | {mode: self._probs(outputs, mode) for mode in others}
        shown = {"beta" if mode == BEHAVIOURAL else "policy": v for mode, v in by_mode.items()}
        q = self._rule.transform.inverse(outputs["q"])
        return eval_info({**outputs, "q": q}, pi, shown)

    def _epsilon(self, rank: Array, score: Array) -> Array:
        """Return the probability [E] of a random action in each environment."""
        exploration = self._rule.settings.exploration
        if self._mode != EXPLORE:
            return np.full(len(rank), exploration.eval_epsilon)
        explores = self._rule.explores(score, rank, self._progress)
        return apex_epsilon(rank, self._progress, exploration) * explores


def decision(outputs: Tensors, pi: Tensor, joint: JointActions) -> Tensors:
    """Return the result of `ExportablePolicy.decide` for the policy `pi` [E, A]."""
    action, q = joint.action(pi.argmax(dim=-1)), outputs["q"]
    state = {name: outputs[name] for name in (HIDDEN_STATE,) if name in outputs}
    return {"action": action, "probabilities": pi, "q": q, "value": expected_value(pi, q), **state}


def eval_info(outputs: Tensors, pi: Tensor, shown: Tensors) -> Arrays:
    """Return a `PolicyOutput.info`: the value and advantages under `pi` [E, A], and `shown`."""
    value = expected_value(pi, outputs["q"])
    advantage = (outputs["q"] - value[:, None]) * (uniform_policy(outputs) > 0)
    info = {"value": value, "advantage": advantage, "q": outputs["q"], **shown}
    return {name: values.numpy() for name, values in info.items()}
