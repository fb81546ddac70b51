"""Finding a column or a sheet by the name that a user types."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from fitling.errors import FitlingError, suggest

MOST_COLUMNS = 10_000


def check_names(names: list[str], cure: str = "Rename one") -> list[str]:
    if len(names) > MOST_COLUMNS:
        raise FitlingError(f"There are {len(names):,} columns, and the limit is {MOST_COLUMNS:,}.")
    return check_distinct(names, cure)


def check_distinct(names: list[str], cure: str = "Rename one") -> list[str]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise FitlingError(f"The table names the column {repeated[0]!r} twice. {cure}.")
    return names


def name_key(name: str) -> str:
    """Names that differ only in case, spacing or a comment's mark are taken as one."""
    return " ".join(name.replace("_", " ").casefold().split()).lstrip("# ") or name


def find_name(
    wanted: str, names: Sequence[str], by_position: bool = True, noun: str = "column"
) -> str:
    """The one with this name or, counting from 0 or from the end, at this position."""
    if wanted in names:
        return wanted
    alike = [name for name in names if name_key(name) == name_key(wanted)]
    if len(alike) == 1:
        return alike[0]
    if by_position and wanted.removeprefix("-").isdecimal():
        if -len(names) <= int(wanted) < len(names):
            return names[int(wanted)]
        raise FitlingError(
            f"There is no {noun} {wanted}: positions run from 0 to {len(names) - 1}."
        )
    raise FitlingError(f"There is no {noun} {wanted!r}. {suggest(wanted, names)}")
