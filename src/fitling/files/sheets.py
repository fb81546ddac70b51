"""The cells of a workbook's sheet, each of the type that it is stored as."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetTypeEnum
from python_calamine import SheetVisibleEnum as Visibility

from fitling.errors import FitlingError
from fitling.files.names import find_name

_FORMULA = re.compile(rb"<c ([^>]*)><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v>([^<]*)</v>)?")


def read_sheet(path: Path, wanted: str | None) -> tuple[list[list[object]], list[str]]:
    """The rows of the wanted sheet, or else of the first visible one, and a note on which."""
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = [s for s in book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
            names = [sheet.name for sheet in sheets]
            visible = [sheet.name for sheet in sheets if sheet.visible == Visibility.Visible]
            name = find_name(wanted or [*visible, "0"][0], names, noun="sheet")
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(preserve_errors=True)
    except CalamineError as error:
        raise FitlingError(f"{path} cannot be read as a spreadsheet: {error}.") from error
    if path.suffix.lower() in (".xlsx", ".xlsm") and (cell := _never_calculated(path, name)):
        raise FitlingError(
            f"In {path}, cell {cell} holds a formula with no stored value. Open the workbook in a "
            "spreadsheet program and save it, which calculates its formulas."
        )
    note = f"Read the sheet {name!r}, one of {len(names)}; --sheet names another."
    return [list(map(_plain, row)) for row in rows], [note] * (len(names) > 1 and not wanted)


def _plain(cell: object) -> object:
    """A workbook stores whole numbers as floats too."""
    is_whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**63
    return cell.value if isinstance(cell, CellError) else int(cell) if is_whole else cell  # type: ignore[call-overload]


def _never_calculated(path: Path, name: str) -> str | None:
    """calamine reads such a cell as empty, so the sheet's XML is searched."""
    with zipfile.ZipFile(path) as archive:
        book, links = (archive.read(f"xl/{n}") for n in ("workbook.xml", "_rels/workbook.xml.rels"))
        (sheet,) = (
            s for s in ElementTree.fromstring(book).iterfind(".//{*}sheet") if s.get("name") == name
        )
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        parts = {part.get("Id"): part.get("Target", "") for part in ElementTree.fromstring(links)}
        formulas = _FORMULA.findall(
            archive.read("xl/" + parts[link].lstrip("/").removeprefix("xl/"))
        )
    # XlsxWriter stores 0 for every formula, and asks for them to be calculated on loading.
    are_zeros = b'fullCalcOnLoad="1"' in book and all(value == b"0" for _, value in formulas)
    empty = [about for about, value in formulas if are_zeros or not (value or b'"str"' in about)]
    return re.sub(r'.*\br="(\w+)".*', r"\1", empty[0].decode()) if empty else None
