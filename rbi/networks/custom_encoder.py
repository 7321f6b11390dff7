"""The wrapper for an encoder that the user names in `network.encoder`."""

import torch
from torch import Tensor, nn

from rbi.errors import RbiError
from rbi.imports import find_named, require_fit
from rbi.networks.settings import NetworkSettings

_TRIAL_BATCH = 2


class CustomEncoder(nn.Module):
    """Wraps the user's module, which maps images [N, C, H, W] or vectors [N, D] to [N, size].

    `size` is found by running the module once on zeros.
    """

    def __init__(self, shape: tuple[int, ...], settings: NetworkSettings) -> None:
        super().__init__()
        name, factory = settings.encoder, find_named(settings.encoder)
        module = None
        if callable(factory):
            require_fit(name, factory, (shape,), settings.kwargs, "network.kwargs")
            module = factory(shape, **settings.kwargs)
        if not isinstance(module, nn.Module):
            raise RbiError(
                f"{name} is not an encoder. Name a torch.nn.Module class, or a function that "
                "returns a module. It is called with the shape of an observation."
            )
        self.module = module
        with torch.no_grad():
            features = module.eval()(torch.zeros(_TRIAL_BATCH, *shape))
        module.train()
        if not torch.is_tensor(features) or features.ndim < 2 or len(features) != _TRIAL_BATCH:
            got = list(features.shape) if torch.is_tensor(features) else type(features).__name__
            raise RbiError(
                f"{name} returned {got} for {_TRIAL_BATCH} observations of shape {list(shape)}. "
                f"Return one tensor of shape [{_TRIAL_BATCH}, features]."
            )
        self.size = features[0].numel()

    def forward(self, inputs: Tensor) -> Tensor:
        # Images come with their channels last in memory, where a plain `view` would fail.
        return self.module(inputs.contiguous()).flatten(1)
