"""Model files: a safetensors file whose arrays are named by a JSON document. There is no pickle."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fitling.errors import FitlingError
from fitling.files.atomic import PathLike, replacing
from fitling.files.migrations import migrated
from fitling.graph.node import Array

VERSION = 3
_ARRAY = "$array"
_DOCUMENT = "document"

Loaded = TypeVar("Loaded")


def write(path: PathLike, kind: str, record: Mapping[str, Any]) -> None:
    """Saves nested dicts and lists, in which arrays may stand anywhere."""
    from safetensors.numpy import save

    arrays: dict[str, Array] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        name = str(len(arrays))
        arrays[name] = np.array(value, order="C")
        return {_ARRAY: name}

    text = json.dumps({"kind": kind, "record": record}, default=set_aside)
    # The document is an array too, because safetensors limits its header to 100 MB.
    arrays[_DOCUMENT] = np.frombuffer(text.encode(), np.uint8)
    content = save(arrays, {"fitling": str(VERSION), "sha256": _digest(arrays)})
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def read(path: PathLike, readers: Mapping[str, Callable[[Any], Loaded]]) -> Loaded:
    """What the reader for the file's kind makes of its record."""
    from safetensors import SafetensorError, safe_open

    if not Path(path).is_file():
        raise FitlingError(f"There is no model file {path}.")
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            version = int(metadata["fitling"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if version <= VERSION:
            if _digest(arrays) != metadata["sha256"]:
                raise FitlingError("its checksum does not match")
            document = json.loads(
                arrays[_DOCUMENT].tobytes(),
                object_hook=lambda item: arrays[item[_ARRAY]] if list(item) == [_ARRAY] else item,
            )
            if (kind := document["kind"]) not in readers:
                raise FitlingError(f"it holds a {kind}, not a {' or '.join(readers)}")
            return readers[kind](migrated(kind, document["record"], version))
    except (
        SafetensorError,
        OSError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        MemoryError,
    ) as error:
        raise FitlingError(
            f"{path} is damaged, or is not a Fitling model file ({error!s:.200}). Copy or save it "
            "again."
        ) from error
    raise FitlingError(
        f"{path} has format version {version}, from a newer Fitling. Upgrade to open it."
    )


def _digest(arrays: Mapping[str, Array]) -> str:
    import hashlib

    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
