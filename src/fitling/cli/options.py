"""The options that several commands share, and the checks on them."""

from __future__ import annotations

import contextlib
import enum
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fitling.errors import FitlingError, require

if TYPE_CHECKING:
    from fitling.files.tables import Options


class Decimal(enum.StrEnum):
    POINT = "point"
    COMMA = "comma"


class Dates(enum.StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


class Task(enum.StrEnum):
    REGRESSION = "regression"
    CLASSIFICATION = "classification"


class Engine(enum.StrEnum):
    AUTO = "auto"
    NATIVE = "native"
    NUMPY = "numpy"
    JAX = "jax"


def option(panel: str, help: str, metavar: str | None = None, *names: str, **more: Any) -> Any:
    return typer.Option(
        *names, help=help, metavar=metavar, rich_help_panel=panel, show_default=False, **more
    )


_FILE, _OUTPUT, _RUNNING = "Reading the file", "Output", "Running"

Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", help="A CSV, TSV, Parquet, JSON lines or xlsx table.", show_default=False
    ),
]
Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A file that --out wrote.", show_default=False)
]
Header = Annotated[
    bool | None,
    option(
        _FILE,
        "Whether the first row names the columns, if that is not plain.",
        None,
        "--header/--no-header",
    ),
]
Encoding = Annotated[
    str, option(_FILE, "The text's encoding, if not UTF-8: cp1252, utf-16...", "NAME")
]
Skip = Annotated[
    int | None,
    option(_FILE, "The number of lines above the table, if that is not plain.", "N", min=0),
]
Sheet = Annotated[
    str | None, option(_FILE, "A workbook's sheet. The default is the first visible one.", "NAME")
]
DecimalMark = Annotated[
    Decimal | None, option(_FILE, "point or comma, where 1,234 could be read two ways.", "MARK")
]
DateOrder = Annotated[
    Dates | None, option(_FILE, "day-first or month-first, for dates such as 01/02/2024.", "ORDER")
]
Out = Annotated[Path | None, option(_OUTPUT, "Save the model to this file.", "MODEL")]
Report = Annotated[
    Path | None, option(_OUTPUT, "Write a page with the results and pictures.", "PAGE.html")
]
Json = Annotated[bool, option(_OUTPUT, "Print the results as JSON.", None, "--json")]
Seed = Annotated[int, option(_RUNNING, "Fixes all that is random. The default is 0.", "N", min=0)]
EngineName = Annotated[
    Engine, option(_RUNNING, "auto (the default), native, numpy or jax.", "ENGINE")
]
Threads = Annotated[
    int | None, option(_RUNNING, "The most threads to use. The default is every core.", "N", min=1)
]
Cluster = Annotated[
    str | None,
    option(_RUNNING, "A Dask scheduler whose workers fit formulas or series.", "ADDRESS"),
]


def file_options(
    header: bool | None,
    encoding: str,
    skip: int | None,
    sheet: str | None,
    decimal: Decimal | None,
    dates: Dates | None,
    categories: Sequence[str] = (),
) -> Options:
    from fitling.files.cells import Style
    from fitling.files.tables import Options

    style = Style(
        decimal and ".,"[decimal is Decimal.COMMA],
        None if dates is None else dates is Dates.DAY_FIRST,
        categories=categories,
    )
    return Options(header, encoding, skip, style, sheet)


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuses, before any work is done, to write over an input or where nothing can be written."""
    taken = [path for path in inputs if path]
    for output in filter(None, outputs):
        for other in taken:
            if os.path.realpath(output) == os.path.realpath(other) or (
                output.exists() and other.exists() and output.samefile(other)
            ):
                raise FitlingError(
                    f"Writing {output} would overwrite {other}, which this command also uses. "
                    "Choose another name."
                )
        if output.is_dir() or not output.parent.is_dir():
            raise FitlingError(
                f"Cannot write {output}: "
                + ("it is a folder." if output.is_dir() else f"there is no folder {output.parent}.")
            )
        taken.append(output)


def refuse_unused(reason: str, **given: Any) -> None:
    for name, value in given.items():
        if value:
            raise FitlingError(f"--{name.replace('_', '-')} does not apply {reason}.")


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    require("distributed", "--cluster", extra="cluster")
    from distributed import Client

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise FitlingError(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=30)
        except TimeoutError:
            raise FitlingError(
                f"The scheduler has no workers. Start some with `dask worker {address}`."
            ) from None
        yield client
