"""Writing a file so that it is either whole or untouched."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from fitling.errors import FitlingError

PathLike = str | os.PathLike[str]


def no_room_in(folder: str, error: Exception) -> FitlingError:
    cause = getattr(error, "strerror", error)
    return FitlingError(
        f"Cannot keep working files in {folder}: {cause}. Set TMPDIR to a disk with room."
    )


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Gives a temporary path to write to, which takes the file's place if all goes well."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.part")
    try:
        if target.exists() and not target.is_file():
            raise FitlingError(f"Cannot write {path}: it is not an ordinary file.")
        temporary.touch(exist_ok=False)
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise FitlingError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
