"""LLVM: from a module to machine code in this process."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Sequence

import llvmlite.binding as llvm
from llvmlite import ir

from fitling.engines.native.target import Target
from fitling.errors import FitlingError
from fitling.graph.special import entry_points

FROM_SCIPY = "scipy_special_"

compiling = threading.RLock()
"""Held while LLVM works. A fork waits for it, or the child would inherit LLVM's locks, taken."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling.release,
    )


@functools.cache
def _start_llvm() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def _machine(target: Target) -> llvm.TargetMachine:
    _start_llvm()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, jit=True
    )


def object_code(module: ir.Module, target: Target) -> bytes:
    """The kernels are written as they should run, so no optimizing pass is needed."""
    module.triple = target.triple
    # LLVM never frees a context's types and constants, so each module has a context of its own.
    with (
        compiling,
        llvm.create_context() as context,
        llvm.parse_assembly(str(module), context) as parsed,
        _machine(target) as machine,
    ):
        parsed.verify()
        return machine.emit_object(parsed)


def outside_functions(module: ir.Module) -> list[str]:
    names = (function.name for function in module.functions if function.is_declaration)
    return [name for name in names if not name.startswith("llvm.")]


class Library:
    """Machine code, loaded. It is freed with this object."""

    def __init__(self, code: bytes, outside: Sequence[str], target: Target) -> None:
        with compiling:
            self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
            for name in outside:
                if name.startswith(FROM_SCIPY):
                    llvm.add_symbol(name, entry_points()[name.removeprefix(FROM_SCIPY)][0])
                # LLVM takes a missing symbol in silence, and the call then crashes.
                if not llvm.address_of_symbol(name):
                    raise FitlingError(
                        f"This system's C library has no {name}. Pass engine='numpy'."
                    )
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self._engine.finalize_object()

    def function(self, name: str, arguments: int) -> Callable[..., None]:
        """A function of 64-bit integers. Calling it releases the GIL."""
        with compiling:
            address = self._engine.get_function_address(name)
        return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(address)

    def __del__(self, lock: threading.RLock = compiling) -> None:
        with lock:
            self.__dict__.pop("_engine", None)
