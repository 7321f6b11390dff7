"""A GPU that is only pretended, to find the faults of a CUDA path on a machine that has none.

The numbers are the CPU's. Each storage remembers whether it is meant to be on the GPU, operations
raise where CUDA's would, and whatever would make the host wait is counted by its place in the code.
"""

import inspect
import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rbi.runtime.compilation import obstacles
from rbi.runtime.compilation.user_code import is_users

CUDA, CPU = torch.device("cuda"), torch.device("cpu")
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal"}
_SHAPE_VARIES = {"nonzero", "unique", "masked_select", "bincount"}
_UNCHECKED = {"__set__", "untyped_storage", "_has_compatible_shallow_copy_type", "_parse_to"}
_TORCH = str(Path(torch.__file__).parent)
_Generator = torch.Generator


class DeviceError(RuntimeError):
    pass


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


def _placed(tree, on_gpu):
    for tensor in _tensors(tree):
        tensor.untyped_storage().on_gpu = on_gpu
    return tree


def _is_here(frame):
    return frame.f_code.co_filename == __file__


def _caller():
    frame = inspect.currentframe()
    while frame.f_code.co_filename.startswith((_TORCH, __file__, obstacles.__file__)):
        frame = frame.f_back
    return frame.f_code.co_qualname


class _DeviceGenerator(_Generator):
    def __new__(cls, device="cpu"):
        return _Generator.__new__(cls)

    def __init__(self, device="cpu"):
        self.on_gpu = torch.device(device).type == "cuda"


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits = Counter()
        """By function, how often it has made the host wait."""
        self.is_capturing = False
        self.sync_debug_mode, self.free_bytes = "default", 2**40

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        kwargs.pop("pin_memory", None)
        if name in _UNCHECKED:
            return func(*args, **kwargs)
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("to", "cpu", "pin_memory"):
            return self._move(name, args, kwargs)
        given = _tensors((args, kwargs))
        on_gpu = any(map(_on_gpu, given))
        if kwargs.get("device") is not None:
            on_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
        elif on_gpu:
            self._check(name, args, given)
        if on_gpu and name in ("tensor", "as_tensor", "new_tensor"):
            self._wait()  # A copy from memory that is not pinned.
        if (generator := kwargs.get("generator")) and getattr(generator, "on_gpu", False) != on_gpu:
            raise DeviceError(f"{_caller()} samples with the generator of another device")
        result = func(*args, **kwargs)
        return _placed(result, True) if on_gpu and name != "copy_" else result

    def _attribute(self, getter, tensor):
        on_gpu, name = _on_gpu(tensor), getter.__self__.__name__
        pretended = {"device": CUDA if on_gpu else CPU, "is_cuda": on_gpu, "is_cpu": not on_gpu}
        return pretended[name] if name in pretended else _placed(getter(tensor), on_gpu)

    def _move(self, name, args, kwargs):
        tensor, copies = args[0], kwargs.pop("copy", False)
        if name == "pin_memory":
            return tensor.clone()
        if name == "to" and len(args) > 1 and isinstance(args[1], torch.Tensor):
            args = tensor, CUDA if _on_gpu(args[1]) else CPU, args[1].dtype
        wanted = (CPU,) if name == "cpu" else args[1:]
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*wanted, **kwargs)
        on_gpu = _on_gpu(tensor) if device is None else device.type == "cuda"
        moves = on_gpu != _on_gpu(tensor)
        if moves and not non_blocking:
            self._wait()
        layout = layout or torch.preserve_format
        result = tensor.to(dtype or tensor.dtype, copy=copies or moves, memory_format=layout)
        return _placed(result, on_gpu)

    def _check(self, name, args, given):
        """Raise, or count a wait, for an operation with at least one tensor on the GPU."""
        on_host = [one for one in given if not _on_gpu(one)]
        is_in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        if name in ("numpy", "__array__"):
            raise DeviceError(f"{_caller()} converts a tensor on the GPU to numpy")
        if name == "copy_":
            waits = bool(on_host)
        elif name in ("__getitem__", "__setitem__") and _on_gpu(args[0]):
            indices = _tensors(args[1])
            waits = any(one.dtype == torch.bool or not _on_gpu(one) for one in indices)
        elif any(one.ndim or name in ("cat", "stack") for one in on_host) or (
            is_in_place and not _on_gpu(given[0])
        ):
            raise DeviceError(f"{_caller()} mixes devices in {name}")
        else:
            waits = name in _READS | _SHAPE_VARIES
        if waits:
            self._wait()

    def _wait(self):
        if self.is_capturing:
            raise DeviceError(f"{_caller()} waits for the GPU within a CUDA graph")
        self.waits[_caller()] += 1
        if self.sync_debug_mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)


class _Graph(TorchDispatchMode):
    """A CUDA graph: its capture changes nothing, and a replay repeats its kernels in place."""

    def __init__(self):
        super().__init__()
        self._kernels, self._overwritten = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        for declared, value in zip(func._schema.arguments, args, strict=False):
            is_statistic = declared.name in ("running_mean", "running_var")
            if is_statistic or (declared.alias_info and declared.alias_info.is_write):
                self._overwritten += [(one, one.clone()) for one in _tensors(value)]
        result = func(*args, **(kwargs or {}))
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            self._kernels.append((func, _aliases(args), _aliases(kwargs or {}), _aliases(result)))
        return result

    @contextmanager
    def capture(self, gpu, stream):
        gpu.is_capturing, gpu.stream, outer = True, stream, gpu.stream
        try:
            with torch.random.fork_rng([]), self:
                yield
        except DeviceError:
            outer = stream  # Torch does not clean up after a capture that CUDA broke off.
            raise
        finally:
            gpu.is_capturing, gpu.stream = False, outer
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for tensor, before in reversed(self._overwritten):
                tensor.copy_(before)

    def replay(self):
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for func, args, kwargs, result in self._kernels:
                pairs = zip(_tensors(result), _tensors(func(*args, **kwargs)), strict=True)
                for memory, values in pairs:
                    memory.copy_(values)


def _aliases(tree):
    """The same memory, in tensors whose shapes no later operation changes."""
    return tree_map_only(torch.Tensor, torch.Tensor.detach, tree)


@contextmanager
def pretend_gpu():
    """Make the device "cuda" work within the block, in this thread, and yield the `PretendGpu`."""
    gpu, autocast = PretendGpu(), torch.autocast
    event = SimpleNamespace(synchronize=lambda: None)
    methods = {"record_event": lambda _: event, "wait_event": lambda *_: None}
    stream = type("Stream", (), methods)
    gpu.stream = stream()
    by_device = torch._C._group_tensors_by_device_and_dtype

    def grouped(lists, with_indices=False):
        groups = by_device(lists, with_indices).items()
        return {(group[0][0][0].device, dtype): group for (_, dtype), group in groups}

    cuda = {
        "Stream": lambda _: stream(),
        "current_stream": lambda _=None: gpu.stream,
        "stream": lambda _: nullcontext(),
        "device": lambda _: nullcontext(),
        "get_rng_state": lambda _: torch.zeros(16, dtype=torch.uint8),
        "set_rng_state": lambda *_: None,
        "mem_get_info": lambda _: (gpu.free_bytes, 2**40),
        "get_sync_debug_mode": lambda: gpu.sync_debug_mode,
        "set_sync_debug_mode": lambda mode: setattr(gpu, "sync_debug_mode", mode),
        "CUDAGraph": _Graph,
        "graph": lambda graph, stream, **_: graph.capture(gpu, stream),
    }
    with ExitStack() as patches:
        for patch in (
            mock.patch.multiple(torch.cuda, **cuda),
            # This file's frames stand for CUDA's own, and are no user's code.
            mock.patch.object(obstacles, "is_users", lambda f: is_users(f) and not _is_here(f)),
            mock.patch.object(torch, "Generator", _DeviceGenerator),
            mock.patch.object(torch, "autocast", lambda _, *a, **k: autocast("cpu", *a, **k)),
            mock.patch.object(torch._C, "_group_tensors_by_device_and_dtype", grouped),
            mock.patch.object(torch.nn.RNNBase, "flatten_parameters", lambda _: None),
            mock.patch.object(torch.Tensor, "record_stream", lambda *_: None),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        ):
            patches.enter_context(patch)
        yield patches.enter_context(gpu)
