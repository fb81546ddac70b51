"""What instruments and programs write around a table is skipped, and the reader says so."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

import fitling as fl
from fitling.data.frames import column
from fitling.files import tables
from fitling.files.table_output import number_types, write_table
from fitling.files.tables import Options, open_table

ROWS = "".join(f"{x},{2.5 * x + 0.5}\n" for x in range(12))
SETTINGS = "Instrument,XR-7\nGain,12\nOffset,0.5\nAverages,4\nMode,fast\n"
HALF = ROWS.index("6,")


def read(path, **options):
    with open_table(path, Options(**options), ["y"]) as file:
        frame = file.frame()
    return [column(frame, name).numbers().tolist() for name in "xy"], " ".join(file.notes)


@pytest.mark.parametrize("separator", [",", "\t", " "])
@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("# x,y\n" + ROWS, ""),
        ("# A scan of y\n# x,y\n" + ROWS, "1 line above"),
        ("x,y\n" + ROWS[:HALF] + "# lamp changed, again\n" + ROWS[HALF:], "1 line of comment"),
        ("x,y\n" + ROWS[:HALF] + "#5.5,99\n" + ROWS[HALF:], "1 line of comment"),
        ("x,y\ns,mV\n" + ROWS, "x in s, y in mV"),
        ("x,y\n[s],[widgets]\n" + ROWS, "y in widgets"),
        (SETTINGS + "x,y\n" + ROWS, "5 lines above"),
        (">>>>>Begin<<<<<\nx,y\n" + ROWS + ">>>>>End<<<<<\n", "1 line below"),
        ("x,y\n" + ROWS + "\nOperator,7\nDone\n", "2 lines below"),
        ("x,y\n" + ROWS + "Total,171\n", "from 'Total'"),
        ("x,y\n" + ROWS + "\0" * 40, ""),
        ("x,y\n" + ROWS + "\x1a", ""),
        ("x,y\n" + ROWS + ",\n" * 500, ""),
    ],
    ids=range(13),
)
def test_reads_as_the_clean_file(text, note, separator, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "CELLS_IN_A_PIECE", 10)
    (tmp_path / "t.txt").write_text(text.replace(",", separator))

    (x, y), notes = read(tmp_path / "t.txt")

    assert (x, y) == ([*range(12)], [2.5 * k + 0.5 for k in range(12)])
    assert note in notes


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("5.5", "Row 7 .* fewer"),
        ("1,2,3", "Row 7 .* more"),
        ("oops,again", "row 7, the column 'x'"),
    ],
)
def test_a_broken_row_inside_the_data_is_refused(row, cause, tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n# a\n\n" + ROWS[:HALF] + row + "\n" + ROWS[HALF:])
    with pytest.raises(fl.FitlingError, match=cause):
        read(tmp_path / "t.csv")


def test_text_that_starts_with_a_hash_or_spans_lines_is_data(tmp_path):
    (tmp_path / "t.csv").write_text('colour,y\n#ff0000,1\n"a\n\n# b",2\n#1,3\n')
    with open_table(tmp_path / "t.csv") as file:
        assert file.frame()["colour"].tolist() == ["#ff0000", "a\n\n# b", "#1"]


def workbook(path, *rows):
    book = openpyxl.Workbook()
    book.active.sheet_state = "hidden"
    for name, own in (("run", rows), ("other", [[5, 6]])):
        sheet = book.create_sheet(name)
        for row in (["x", "y", "note"], *own):
            sheet.append(row)
    book.active = 1
    book.save(path)
    return path


def test_a_workbooks_first_visible_sheet_keeps_its_types_and_counts_its_errors(tmp_path):
    path = workbook(tmp_path / "t.xlsx", [1.234, "#DIV/0!", "1,5"], [2.345, 3], [3.456, 4])

    values, notes = read(path)

    np.testing.assert_array_equal(values, [[1.234, 2.345, 3.456], [np.nan, 3, 4]])
    assert "sheet 'run'" in notes and "1 spreadsheet error" in notes
    assert read(path, sheet="Other")[0] == [[5], [6]]


def test_a_workbooks_durations_are_seconds(tmp_path):
    rows = [[1, datetime.timedelta(hours=hours)] for hours in (1, 25)]
    with open_table(workbook(tmp_path / "t.xlsx", *rows)) as file:
        assert column(file.frame(), "y").numbers().tolist() == [3600, 90_000]


def test_a_formula_with_no_stored_value_is_refused(tmp_path):
    with pytest.raises(fl.FitlingError, match="cell B3 holds a formula"):
        read(workbook(tmp_path / "t.xlsx", [1, 2], [2, "=A3*2"]))


def test_text_becomes_numbers_in_parquet_only_if_nothing_is_lost(tmp_path):
    text = (
        "id,zip,version,price,huge\n1152921504606846977,00501,1.10,1.50,1"
        + "0" * 20
        + "1\n,1,1.1,2.00,2\n"
    )
    (tmp_path / "t.csv").write_text(text)
    with open_table(tmp_path / "t.csv") as file:
        write_table(file.chunks(1), tmp_path / "t.parquet", number_types(file.chunks(1)))

    first = pd.read_parquet(tmp_path / "t.parquet", dtype_backend="pyarrow").iloc[0].tolist()

    assert first == [1152921504606846977, "00501", "1.10", 1.5, "1" + "0" * 20 + "1"]


NAMED = "name,x,y\n" + "".join(f"s{x},{x},{2 * x}\n" for x in range(12))


@pytest.mark.parametrize(
    "footer",
    ["Sum,66,132\n", "Total,66,132\nMean,5.5,11\n", "Average,5.5,11\nSD,3.6,7.2\nN,12,12\n"],
)
def test_a_summary_is_a_footer_though_its_label_stands_among_names(footer, tmp_path):
    (tmp_path / "t.csv").write_text(NAMED + footer)
    (x, _), notes = read(tmp_path / "t.csv")

    assert x == list(range(12)) and "below the table" in notes


def test_totals_amid_the_data_are_counted(tmp_path):
    (tmp_path / "t.csv").write_text(NAMED.replace("s3", "Subtotal"))

    assert "1 row named Total" in read(tmp_path / "t.csv")[1]


def test_a_stray_quote_swallows_no_rows(tmp_path):
    (tmp_path / "t.csv").write_text(NAMED.replace("s3", '"').replace("s4", '"'))
    with pytest.raises(fl.FitlingError, match="runs on into the next rows"):
        read(tmp_path / "t.csv")

    (tmp_path / "t.csv").write_text(NAMED.replace("s3", '"two\nlines, quoted"'))
    assert read(tmp_path / "t.csv")[0][0] == list(range(12))


def test_fortran_exponents_and_iso_durations():
    frame = pd.DataFrame({"a": ["1.5D+02", "2.0d-01"], "b": ["P1DT2H0M0S", "PT1.5S"]})
    cells = [column(frame, name) for name in "ab"]

    assert [c.numbers(c.meaning()).tolist() for c in cells] == [[150, 0.2], [93_600, 1.5]]
