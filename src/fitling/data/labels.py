"""Categories, classes and groups: which cells are one label, and how that label is spelt."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from fitling.data.dates import BadCell
from fitling.files.cells import GAPS, number_in
from fitling.graph.node import Array

_NAMES = ("Na", "Nan", "Nat")
_TRUTHS = {"true": "1", "false": "0", "1": "true", "0": "false"}


def is_gap(cell: object) -> bool:
    return cell is None or (str(cell).lower() in GAPS and cell not in _NAMES)


def label_of(value: object) -> str:
    """One spelling for a category, so that 3, 3.0 and "3" are one, and so are True and "TRUE"."""
    text = unicodedata.normalize("NFC", str(value)).strip().removesuffix(" 00:00:00")
    if text.lower() in ("true", "false"):
        return text.lower()
    return text.partition(".")[0] if re.fullmatch(r"-?\d+\.0*", text) else text


def codes_among(cells: Sequence[Any], levels: Sequence[object]) -> Array:
    """Counting from 1, or else 0. Failing its own spelling, a cell takes the one level like it."""
    exact = {label_of(level): code for code, level in enumerate(levels, 1)}
    keys = [
        (k, code) for text, code in exact.items() for k in (text.casefold(), number_in(text, "."))
    ]
    counts = Counter(key for key, _ in keys)
    alike: dict[object, int] = {key: code for key, code in keys if counts[key] == 1}

    def code_of(cell: Any) -> int:
        if (label := label_of(cell)) in exact or is_gap(cell):
            return 0 if cell is None else exact.get(label, 0)
        # A program that has read 007 as a number has lost its spelling.
        is_typed = isinstance(cell, int | float)
        by_likeness = alike.get(label.casefold()) or alike.get(cell if is_typed else label)
        return by_likeness or exact.get(_TRUTHS.get(label, ""), 0)

    return np.array(list(map(code_of, cells)), int)


def check_spellings_are_kept(numbers: Sequence[Any], levels: Sequence[object]) -> None:
    """Refuses a number that could have been read from either of two levels."""
    spellings = defaultdict(list)
    for level in levels:
        spellings[number_in(str(level), ".")].append(str(level))
    for k, number in enumerate(numbers):
        if number is not None and len(alike := spellings[number]) > 1:
            raise BadCell(
                k,
                f"which may be the label {alike[0]!r} or {alike[1]!r}. Read the column as text, "
                "as pandas does with dtype=str",
            )


def usual_spellings(cells: Sequence[Any], counts: Array, merges_case: bool) -> list[Any]:
    """For each cell, the commonest way that its label is written. Whole numbers become numbers,
    and Python's True and False truth values.

    As classes, Yes and YES are one. In a short code, such as a genotype, case may matter.
    """
    keys = list(map(label_of, cells))
    if merges_case:
        keys = [k.casefold() if len(k) > 2 or k.casefold() == "no" else k for k in keys]
    usual = {keys[k]: cells[k] for k in np.argsort(counts, kind="stable")}
    if all(isinstance(cell, bool) for cell in usual.values()):
        return [usual[key] for key in keys]
    spelt = {key: cell if isinstance(cell, str) else label_of(cell) for key, cell in usual.items()}
    if set(spelt.values()) == {"True", "False"}:
        return [spelt[key] == "True" for key in keys]
    are_whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", text) for text in spelt.values())
    return [int(spelt[key]) if are_whole else spelt[key] for key in keys]
