"""Fitting beta and Q to a data set."""

from collections.abc import Callable

import torch
from torch import Tensor

from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.policy_improvement import step_metrics
from rbi.algorithms.common.schedules import follow_schedules
from rbi.algorithms.common.tensor_dict import slice_time, strip_prefix, with_prefixes
from rbi.algorithms.offline.settings import OfflineSettings
from rbi.interfaces import Arrays, Progress, Tensors, Update, never
from rbi.networks.network import Network
from rbi.ops.values import expected_value, of_action


class OfflineTrainer:
    """Cross-entropy on the actions, and squared error on the returns that followed them."""

    def __init__(self, settings: OfflineSettings, network: Network) -> None:
        self._settings, self._network = settings, network
        self._optimiser = Optimiser(network, settings.optimiser)

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        self._network.observe(new_rows)

    def groundwork(self) -> Callable[[Tensors], Tensors]:
        return dict

    def update(
        self, batch: Tensors, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        follow_schedules(self._settings, progress)
        inputs = self._network.train().prepare(batch, self._settings.random_shift)
        means = {name: values.mean() for name, values in self._judge(inputs, batch).items()}
        loss = means["loss/policy"] + self._settings.value_weight * means["loss/q"]
        means |= {"loss/total": loss, "loss/gradient_norm": self._optimiser.step(loss, progress)}
        return Update({name: mean.detach() for name, mean in means.items()})

    @torch.no_grad()
    def validate(self, batch: Tensors) -> Tensors:
        metrics = self._judge(self._network.eval().prepare(batch), batch)
        return {name: metrics[name][0] for name in ("loss/policy", "loss/q", "policy/accuracy")}

    def weights(self) -> Tensors:
        return self._network.state_dict()

    def load_weights(self, weights: Tensors) -> None:
        self._network.load_state_dict(weights)

    def state_dict(self) -> Tensors:
        return with_prefixes(weights=self.weights(), optimiser=self._optimiser.state_dict())

    def load_state_dict(self, state: Tensors) -> None:
        self.load_weights(strip_prefix(state, "weights"))
        self._optimiser.load_state_dict(strip_prefix(state, "optimiser"))

    def _judge(self, inputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        """Losses and metrics [1, B]."""
        outputs, action = self._network(slice_time(inputs, 0, 1)), batch["action"]
        taken = of_action(outputs["q"], action)
        return {
            "loss/policy": -of_action(outputs["logits"].log_softmax(dim=-1), action),
            "loss/q": 0.5 * (taken - self._target(inputs, batch)).square(),
            "policy/accuracy": (outputs["logits"].argmax(dim=-1) == action).float(),
            "value/q": taken,
            **step_metrics(outputs, self._settings.rbi),
        }

    @torch.no_grad()
    def _target(self, inputs: Tensors, batch: Tensors) -> Tensor:
        """Where an episode was cut off, beta's value there stands in for the rest."""
        if all(len(values) == 1 for values in inputs.values()):
            return batch["return"]
        last = self._network(slice_time(inputs, 1, 2))
        value = expected_value(last["logits"].softmax(dim=-1), last["q"])
        return batch["return"] + batch["discount"] * value
