"""The update that fits beta and Q to a data set."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.policy_improvement import improvement_metrics
from rbi.algorithms.common.schedules import scheduled_values, with_values
from rbi.algorithms.common.tensor_dict import slice_time
from rbi.algorithms.common.trainer import BaseTrainer
from rbi.algorithms.offline.settings import OfflineSettings
from rbi.interfaces import Arrays, Batch, Progress, Tensors, Update, never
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
        loss = means["loss/policy"] + settings.value_weight * means["loss/q"]
        gradient_norm = self._optimiser.step(loss, lr)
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
        return {
            "loss/policy": -of_action(outputs["logits"].log_softmax(dim=-1), action),
            "loss/q": 0.5 * (taken - self._target(inputs, batch)).square(),
            "policy/accuracy": (outputs["logits"].argmax(dim=-1) == action).float(),
            "value/q": taken,
            **improvement_metrics(outputs, settings.rbi),
        }

    @torch.no_grad()
    def _target(self, inputs: Tensors, batch: Batch) -> Tensor:
        """Return Q's targets [1, B]. A truncated episode bootstraps from beta's last value."""
        if all(len(values) == 1 for values in inputs.values()):
            return batch.extras["return"]
        last = self._network(slice_time(inputs, 1, 2))
        value = expected_value(last["logits"].softmax(dim=-1), last["q"])
        return batch.extras["return"] + batch.extras["discount"] * value
