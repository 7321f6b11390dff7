"""Choosing devices, precision and thread counts for this machine, where the config says "auto"."""

import ctypes
import functools
import logging
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import torch

from rbi.config.config import Config
from rbi.config.settings import RunSettings
from rbi.errors import RbiError, first_line
from rbi.interfaces import Hardware, Spaces
from rbi.runtime.system.resources import usable_cores

CPU = torch.device("cpu")
_GPU_DECODER_THREADS = 2
_log = logging.getLogger(__name__)


def find_device(name: str) -> torch.device:
    """Return the torch device of this name. "auto" is a GPU if one works, and else the CPU."""
    if name == "auto":
        return _default_device()
    device, count = torch.device(name), torch.cuda.device_count()
    if device.type == "cuda" and (device.index or 0) >= count:
        raise RbiError(
            f"There is no device {name}: torch {torch.__version__} sees {count} GPU(s) here. "
            "Set learner.device (likewise actors.device) to cpu or auto, or install a CUDA build "
            "of torch."
        )
    if device.type == "cuda" and (problem := _why_unusable(device)):
        raise RbiError(f"{problem} Or set learner.device (likewise actors.device) to cpu.")
    return device


@functools.cache
def _default_device() -> torch.device:
    if not torch.cuda.device_count():
        return CPU
    if problem := _why_unusable(gpu := torch.device("cuda")):
        _log.warning("%s Until then, rbi uses the CPU.", problem)
    return CPU if problem else gpu


def _why_unusable(device: torch.device) -> str | None:
    """Run one kernel on a GPU. If that fails, return the cause and the remedy."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        cause = first_line(error).rstrip(".")
        remedy = "See whether nvidia-smi works, and whether another program has filled the GPU."
        if "driver" in cause:
            remedy = "Update the driver, or install a build of torch for an older CUDA."
        elif "no kernel image" in cause:
            remedy = "Install a build of torch for a CUDA version that supports this card."
        return f"Torch {torch.__version__} can't use the GPU {device}: {cause}. {remedy}"
    return None


def choose_hardware(device: torch.device, config: Config, spaces: Spaces) -> Hardware:
    """Return the learner's `Hardware` on `device`.

    Precision "auto" is bfloat16 for images on a device that supports it, and otherwise float32. On
    a CPU without the instructions, bfloat16 is emulated and much slower than float32.
    """
    precision = config.run.learner.precision
    if precision == "auto":
        precision = "bfloat16" if config.has_images(spaces) and has_bfloat16(device) else "float32"
    return Hardware(device, getattr(torch, precision))


def actor_hardware(config: Config, spaces: Spaces, device: str = "cpu") -> Hardware:
    """Return an actor's or an evaluator's `Hardware`, which never emulates bfloat16."""
    if not has_bfloat16(resolved := find_device(device)):
        return Hardware(resolved, torch.float32)
    return Hardware(resolved, choose_hardware(resolved, config, spaces).dtype)


def decoder_threads(settings: RunSettings, hardware: Hardware) -> int:
    """Return how many threads decompress batches ahead of the learner."""
    if not settings.learner.prefetch:
        return 0
    return 1 if hardware.device == CPU else _GPU_DECODER_THREADS


def describe(hardware: Hardware, threads: int) -> str:
    """Describe the hardware in a few words, for the start of a run."""
    precision = str(hardware.dtype).removeprefix("torch.")
    if hardware.device.type == "cuda":
        return f"{hardware.device} ({torch.cuda.get_device_name(hardware.device)}), {precision}"
    return f"cpu ({threads} of {usable_cores()} cores), {precision}"


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Make torch use `count` CPU threads within the block."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory() -> None:
    """Stop glibc from returning each batch's pages to the kernel, only to fault them in again."""
    trim_threshold, mmap_threshold = -1, -3
    with suppress(OSError, AttributeError):
        mallopt = ctypes.CDLL("libc.so.6").mallopt
        mallopt(trim_threshold, 2**29)
        mallopt(mmap_threshold, 2**25)


def has_bfloat16(device: torch.device) -> bool:
    """Return whether a device has native bfloat16 instructions."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return "avx512_bf16" in processor().features


class Processor(NamedTuple):
    name: str
    features: str


@functools.cache
def processor() -> Processor:
    """Return the CPU's model and the instructions that it has, as far as the system tells them."""
    found = {}
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        found = {key.strip(): v.strip() for key, _, v in (line.partition(":") for line in lines)}
    name = found.get("model name", platform.processor())
    return Processor(name, found.get("flags", found.get("Features", "")))
