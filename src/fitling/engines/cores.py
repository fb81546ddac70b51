"""How many cores this process can keep busy."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path


def usable_cores() -> int:
    """A thread that spins uses up a container's quota, and then the whole process is paused."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return max(int(min(cores, quota())), 1)


@functools.cache
def quota(root: Path = Path("/")) -> float:
    """In cores: the least that Linux allows this process's control group, or one above it."""
    quotas, mount = [math.inf], root / "sys/fs/cgroup"
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # Version 1 names its controllers, and has the two numbers in two files.
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            for place in (own := Path(group.lstrip("/")), *own.parents):
                with contextlib.suppress(OSError, ValueError):
                    texts = ((mount / controllers / place / name).read_text() for name in files)
                    allowed, period = map(int, " ".join(texts).split())
                    quotas.append(allowed / period if allowed > 0 else math.inf)
    return min(quotas)
