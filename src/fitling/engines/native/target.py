"""The processor that code is made for."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import llvmlite.binding as llvm

from fitling.graph.node import DType

_USUAL_CACHE = 2**20


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    cache_bytes: int = _USUAL_CACHE
    """The size of a core's second-level cache."""

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def narrowed(self, vector_bytes: int) -> Target:
        """The same processor without AVX-512, as an older one would run."""
        features = self.features.replace("+avx512", "-avx512").replace("+avx10", "-avx10")
        return replace(self, features=features, vector_bytes=vector_bytes, registers=16)


@functools.cache
def host() -> Target:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    if features.get("avx512f"):
        vector_bytes, registers = 64, 32
    elif features.get("avx"):
        vector_bytes, registers = 32, 16
    else:
        vector_bytes, registers = 16, 16 if triple.startswith("x86") else 32
    cpu = llvm.get_host_cpu_name()
    return Target(triple, cpu, features.flatten(), vector_bytes, registers, _cache_bytes())


def _cache_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return 1024 * int(size.strip().removesuffix("K"))
    except (OSError, ValueError):
        return _USUAL_CACHE
