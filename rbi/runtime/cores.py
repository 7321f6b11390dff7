"""How many cores there are, and how many actors fit them."""

import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal


def usable_cores() -> int:
    """The cores that the affinity mask and the cgroup's quota leave this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(cores or 1, math.ceil(int(quota) / int(period)))
    return cores or 1


def actor_count(setting: int | Literal["auto"], learner_on_gpu: bool) -> int:
    """On a CPU the learner is the bottleneck, so it keeps most of the cores."""
    if setting != "auto":
        return setting
    return max(1, usable_cores() - 2 if learner_on_gpu else usable_cores() // 4)
