"""The update that fits beta and Q to a data set."""

from collections.abc import Callable, Iterable, Mapping

import torch
from torch import Tensor

from rbi.algorithms.common.ema import TargetNetwork
from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.policy_improvement import improved_policy, improvement_metrics
from rbi.algorithms.common.schedules import scheduled_values, with_values
from rbi.algorithms.common.tensor_dict import slice_time
from rbi.algorithms.common.trainer import BaseTrainer
from rbi.algorithms.offline.settings import OfflineSettings
from rbi.interfaces import BEHAVIOURAL, EXPLORE, Arrays, Batch, Progress, Tensors, Update, never
from rbi.networks.counts import CountingNetwork
from rbi.networks.joint_actions import JointActions
from rbi.networks.network import Network
from rbi.ops.values import expected_value, of_action


class OfflineTrainer(BaseTrainer):
    """Minimises the cross-entropy of the actions, and the squared error of their returns."""

    def __init__(self, settings: OfflineSettings, network: Network, joint: JointActions) -> None:
        self._settings, self._network, self._joint = settings, network, joint
        self._optimiser = Optimiser(network, settings.optimiser)
        self._step = network.hardware.compile(self._gradient_step)
        self.published, self.saved = network, {"weights": network, "optimiser": self._optimiser}
        self._target_network = TargetNetwork(network) if settings.q_target == "td" else None
        if self._target_network:
            self.saved = {**self.saved, "target": self._target_network.network}

    def count(self, batches: Iterable[Batch]) -> None:
        if isinstance(self._network, CountingNetwork):
            self._network.counts.table.zero_()  # --init-from may have given it other data's.
            for batch in batches:
                inputs, action = slice_time(batch.inputs, 0, 1), self._joint.index(batch.action)
                self._network.counts.add(inputs, action)

    def load_weights(self, weights: Tensors) -> None:
        super().load_weights(weights)
        if self._target_network:
            self._target_network.update()

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        self._network.observe(new_rows)

    def update(
        self, batch: Batch, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        scheduled = scheduled_values(self._settings, progress)
        lr = with_values(self._settings, scheduled).optimiser.lr_at(progress)
        return self._step(batch, scheduled, lr)

    def _gradient_step(self, batch: Batch, scheduled: Mapping[str, float], lr: float) -> Update:
        settings = with_values(self._settings, scheduled)
        inputs = self._network.train().prepare(batch.inputs, settings.random_shift)
        means = {
            name: values.mean() for name, values in self._losses(inputs, batch, settings).items()
        }
        value_loss = means["loss/q"] + settings.cql_weight * means["loss/cql"]
        loss = means["loss/policy"] + settings.value_weight * value_loss
        gradient_norm = self._optimiser.step(loss, lr)
        if self._target_network:
            self._target_network.update(settings.target_rate)
        means |= {"loss/total": loss, "loss/gradient_norm": gradient_norm}
        return Update({name: mean.detach() for name, mean in means.items()})

    @torch.no_grad()
    def validate(self, batch: Batch) -> Tensors:
        metrics = self._losses(self._network.eval().prepare(batch.inputs), batch, self._settings)
        return {name: metrics[name][0] for name in ("loss/policy", "loss/q", "policy/accuracy")}

    def _losses(
        self, inputs: Tensors, batch: Batch, settings: OfflineSettings
    ) -> dict[str, Tensor]:
        """Return the losses and metrics [1, B] of a batch."""
        outputs, action = self._network(slice_time(inputs, 0, 1)), self._joint.index(batch.action)
        taken = of_action(outputs["q"], action)
        with torch.no_grad():
            pi = improved_policy(outputs, EXPLORE, settings.rbi)
        return {
            "loss/policy": -of_action(outputs["logits"].log_softmax(dim=-1), action),
            "loss/q": 0.5 * (taken - self._target(inputs, batch, settings)).square(),
            "loss/cql": outputs["q"].logsumexp(dim=-1) - taken,
            "policy/accuracy": (outputs["logits"].argmax(dim=-1) == action).float(),
            "value/q": taken,
            **improvement_metrics(outputs, pi),
        }

    @torch.no_grad()
    def _target(self, inputs: Tensors, batch: Batch, settings: OfflineSettings) -> Tensor:
        """Return Q's targets [1, B], which bootstrap from the batch's second observations."""
        if all(len(values) == 1 for values in inputs.values()):
            return batch.extras["return"]
        last = self._network(last_inputs := slice_time(inputs, 1, 2))
        mode = BEHAVIOURAL if settings.target_policy == "beta" else settings.rbi.step
        policy = improved_policy(last, mode, settings.rbi)
        if self._target_network:
            last = self._target_network.network(last_inputs, heads=["q"])
        value = expected_value(policy, last["q"])
        return batch.extras["return"] + batch.extras["discount"] * value
