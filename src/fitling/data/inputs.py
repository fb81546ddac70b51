"""A model's x, from a table's columns or a series. Plain numbers need no pandas."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fitling.data.examples import Table, as_numbers, check_indexes, column_names
from fitling.data.meaning import Meaning
from fitling.errors import FitlingError
from fitling.files.names import find_name

if TYPE_CHECKING:
    from fitling.data.columns import Column


def meanings_of(x: Table, names: Sequence[str] | None) -> tuple[Meaning, ...]:
    """Those of the named columns, or of x itself. Plain numbers have none."""
    if names is None:
        is_a_series = getattr(x, "ndim", 1) == 1 and not isinstance(x, Mapping)
        named = {str(getattr(x, "name", None) or "x"): x} if is_a_series else {}
    else:
        named = {name: x[name] for name in names}
    read = [_column(values, name) for name, values in named.items() if not _is_plain(values)]
    return tuple(c.as_an_axis("number" if c.kind == "category" else None) for c in read)


def by_name(x: Table, names: Sequence[str] | None, meanings: Sequence[Meaning]) -> Table:
    """A table's columns in the given order, as numbers. An array of numbers is taken as it is."""
    if names and hasattr(x, "iloc") and x.ndim == 1 and names[0] in x.index:
        x = x.to_dict()  # One row of a pandas frame.
    if (present := column_names(x)) is None or names is None:
        is_one_column = len(meanings) == 1 and len(names or "x") == 1 and not _is_plain(x)
        return _numbers(x, meanings[0]) if is_one_column else x
    if tuple(names) == present and not (meanings or isinstance(x, Mapping)) and _is_plain(x):
        return x
    check_indexes({"x": x})
    known = {meaning.name: meaning for meaning in meanings}
    columns = [
        _numbers(x[find_name(name, present, by_position=False)], known.get(name, Meaning(name)))
        for name in names
    ]
    if len({column.shape for column in columns}) > 1:
        raise FitlingError(f"The columns differ in length: {[len(c) for c in columns]}.")
    return np.stack(columns, axis=-1)


def _is_plain(values: Table) -> bool:
    """Or else so irregular that it is for `as_numbers` to refuse."""
    if "style" in getattr(values, "attrs", ()):
        return False
    try:
        array = np.asarray(values)
    except ValueError:
        return True
    is_text_or_time = array.dtype.kind in "OUSTMm" and not hasattr(values, "toarray")
    return not is_text_or_time or (array.ndim > 1 and not hasattr(values, "columns"))


def _column(values: Table, name: str) -> Column:
    from fitling.data.frames import as_column

    return as_column(values, name)


def _numbers(values: Table, meaning: Meaning) -> Table:
    if meaning.kind != "date" and _is_plain(values):
        return as_numbers(values, f"The column {meaning.name!r}")
    numbers = _column(values, meaning.name).numbers(meaning)
    return numbers if np.ndim(values) else numbers[0]
