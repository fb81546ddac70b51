"""Compiled code on disk, so that the next process need not compile it again.

The folder is only ever a short cut: whatever is wrong with it or with a file, the code is compiled.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import tempfile
from pathlib import Path

import llvmlite
import numpy as np
import platformdirs

MOST_BYTES = 2**26
_SUFFIX, _CHECKSUM_BYTES = ".code", 32
_OURS = re.compile(r"([0-9a-f]{40}|fitling-\w{8})\.code")


def _folder() -> Path | None:
    """Code is run as it is found, so nobody else may be able to write there."""
    if (chosen := os.environ.get("FITLING_CACHE")) == "":
        return None
    folder = Path(chosen) if chosen else platformdirs.user_cache_path("fitling", appauthor=False)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    about = folder.stat()
    is_exposed = hasattr(os, "geteuid") and (about.st_uid != os.geteuid() or about.st_mode & 0o022)
    return None if is_exposed else folder


@functools.cache
def _compiler() -> bytes:
    """It changes with any edit to the code that writes code."""
    package = Path(__file__).parents[2]
    sources = sorted(
        path for name in ("engines", "graph") for path in (package / name).rglob("*.py")
    )
    versions = f"{llvmlite.__version__} {np.__version__}".encode()
    return hashlib.sha256(b"".join([versions, *(path.read_bytes() for path in sources)])).digest()


def _name(key: str) -> str:
    return hashlib.sha256(_compiler() + key.encode()).hexdigest()[:40] + _SUFFIX


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def fetched(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        if folder := _folder():
            whole = (path := folder / _name(key)).read_bytes()
            if whole[:_CHECKSUM_BYTES] == _checksum(path.name, content := whole[_CHECKSUM_BYTES:]):
                with contextlib.suppress(OSError):
                    path.touch()
                return content
    return None


def keep(key: str, content: bytes) -> None:
    with contextlib.suppress(OSError):
        if folder := _folder():
            # A file that a crash leaves half written is cleared in time, like any other.
            handle, temporary = tempfile.mkstemp(_SUFFIX, "fitling-", folder)
            with open(handle, "wb") as file:
                file.write(_checksum(name := _name(key), content) + content)
            os.replace(temporary, folder / name)
            _clear_oldest(folder)


def _clear_oldest(folder: Path) -> None:
    with os.scandir(folder) as entries:
        files = [(entry.stat(), entry.path) for entry in entries if _OURS.fullmatch(entry.name)]
    total = 0
    for about, path in sorted(files, key=lambda file: -file[0].st_mtime):
        if (total := total + about.st_size) > MOST_BYTES:
            os.unlink(path)
