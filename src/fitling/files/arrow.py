"""Between Arrow's tables and pandas' frames, with no value changed."""

from __future__ import annotations

from collections.abc import Mapping

import pandas as pd
import pyarrow as pa


def as_pandas(table: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    """With Arrow's own types, in which a whole number stays exact beside a gap."""
    return table.to_pandas(
        ignore_metadata=True,
        types_mapper=lambda kind: (
            None if isinstance(kind, pa.ExtensionType) else pd.ArrowDtype(kind)
        ),
    )


def as_arrow(frame: pd.DataFrame, types: Mapping[str, pa.DataType]) -> pa.Table:
    """A sheet's column may mix types, and then becomes text."""

    def converted(name: str, cells: pd.Series) -> pa.Array:
        if name in types or cells.dtype == object:
            cells = cells.mask(cells == "")
        try:
            array = pa.array(cells)
        except (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
            array = pa.array(cells.astype("string"))
        is_unknown = pa.types.is_null(array.type)
        return array.cast(types.get(name, pa.string() if is_unknown else array.type))

    return pa.table({name: converted(name, cells) for name, cells in frame.items()})
