"""A file as people save it reads as the clean one does, or is refused with the cause."""

import datetime
import gzip

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import fitling as fl
from fitling.data.frames import column
from fitling.data.meaning import Meaning
from fitling.files.cells import Style
from fitling.files.tables import Options, open_table

CLEAN = "day,size,colour\n2024-01-30,1.5,red\n2024-02-01,,dark blue\n2024-03-13,-1234.25,red\n"
DAYS = np.array(["2024-01-30", "2024-02-01", "2024-03-13"], "M8[us]")


def with_days(*days):
    return (
        CLEAN.replace("2024-01-30", days[0])
        .replace("2024-02-01", days[1])
        .replace("2024-03-13", days[2])
    )


def read(path, **options):
    with open_table(path, Options(**options)) as file:
        frame = file.frame()
    day, size, colour = (column(frame, name) for name in frame.columns)
    assert (day.kind, size.kind, colour.kind) == ("date", "number", "category")
    return day.dates(day.meaning()), size.numbers(), colour.labels()


def assert_reads_as_clean(path, **options):
    days, sizes, colours = read(path, **options)
    np.testing.assert_array_equal(days, DAYS)
    np.testing.assert_array_equal(sizes, [1.5, np.nan, -1234.25])
    assert colours.tolist() == ["red", "dark blue", "red"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace("1.5", '"1,5"').replace("-1234.25", '"-1234,25"'),
        CLEAN.replace("-1234.25", '"-1,234.25"'),
        CLEAN.replace("-1234.25", '"($1,234.25)"').replace("1.5", "150%"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",red", ', "red"'),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        "Sizes by day\n\n" + CLEAN,
        "Sizes by day,,\nMade on 2024-05-01,,\n,,\n" + CLEAN,
        "Sizes, by day\n" + CLEAN,
        CLEAN.partition("\n")[2],
        CLEAN.replace("colour\n", "colour\n,kg,\n"),
        CLEAN + "Total,-1232.75,",
        *(CLEAN.replace(",,", f",{gap},") for gap in ("NA", "n/a", "#N/A", "?", "-")),
        with_days("30/01/2024", "1/2/2024", "13/03/2024"),
        with_days("1/30/24", "2/1/24", "3/13/24"),
        with_days("30.01.2024", "01.02.2024", "13.03.2024"),
        with_days("2024/01/30 00:00", "2024-2-1", "2024-03-13T00:00:00"),
        with_days("30 Jan 2024", '"February 1, 2024"', "13-Mar-24"),
    ],
)
def test_text_as_people_save_it(text, tmp_path):
    path = tmp_path / "sizes [1].csv"
    path.write_bytes(text.encode())

    assert_reads_as_clean(path)


def test_other_formats(tmp_path):
    rows = [
        [datetime.date(2024, 1, 30), 1.5, "red"],
        [datetime.date(2024, 2, 1), None, "dark blue"],
        [datetime.date(2024, 3, 13), -1234.25, "red"],
    ]
    frame, book = pl.DataFrame(rows, ["day", "size", "colour"], orient="row"), openpyxl.Workbook()
    for row in [["A title"], [], frame.columns, *rows]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    frame.write_parquet(tmp_path / "t.parquet")
    (tmp_path / "t.jsonl").write_text(frame.write_ndjson().rstrip())
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    (tmp_path / "t.txt").write_text(CLEAN, "utf-16")

    for name in ("t.xlsx", "t.parquet", "t.jsonl", "t.csv.gz"):
        assert_reads_as_clean(tmp_path / name)
    assert_reads_as_clean(tmp_path / "t.txt", encoding="utf-16")
    with pytest.raises(fl.FitlingError, match="--encoding"):
        read(tmp_path / "t.txt")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            with_days("01/02/2024", "02/02/2024", "03/04/2024"),
            "'01/02/2024', which is ambiguous.*--dates",
        ),
        (
            CLEAN.replace("1.5", '"1,234"').replace("-1234.25", "7"),
            "'1,234', which is ambiguous.*--decimal",
        ),
        (CLEAN.replace(",,", ",12 kg,"), "In row 2, the column 'size' holds '12 kg'"),
        (with_days("2024-02-30", "2024-02-01", "2024-03-13"), "not a real date"),
        (CLEAN.replace("dark blue", "dark, blue"), "Row 2 .* more cells"),
        (CLEAN + "2024-04-01,2", "Row 4 .* fewer cells"),
        (CLEAN.replace("colour", "size"), "twice"),
        ("day,size,colour\n", "empty"),
        ("", "empty"),
        ("," * 20_000 + "a\n" + "1," * 20_000 + "1\n", "limit"),
    ],
    ids=range(10),
)
def test_what_is_ambiguous_or_broken_is_refused(text, cause, tmp_path):
    (tmp_path / "t.csv").write_text(text)

    with pytest.raises(fl.FitlingError, match=cause):
        read(tmp_path / "t.csv")


def test_options_settle_what_is_ambiguous(tmp_path):
    (tmp_path / "t.csv").write_text('day,size,colour\n01/02/2024,"1,234",red\n')

    days, sizes, _ = read(tmp_path / "t.csv", style=Style(",", day_first=True))

    assert (days[0], sizes[0]) == (pd.Timestamp("2024-02-01"), 1.234)


def numbers_in(frame):
    return {name: column(frame, name).numbers().tolist() for name in frame}


def frame_of(tmp_path, text, **options):
    (tmp_path / "table.txt").write_text(text)
    with open_table(tmp_path / "table.txt", Options(**options)) as file:
        return file.frame()


@pytest.mark.parametrize("notes", [0, 9])
def test_numbers_may_be_set_apart_by_spaces(tmp_path, notes):
    text = "a note, in words\n" * notes + "  x    y\n  1.5  2e3\n 10.0 -4\n"
    frame = frame_of(tmp_path, text, skip=notes or None)
    assert numbers_in(frame) == {"x": [1.5, 10], "y": [2000, -4]}


def test_a_blank_line_in_a_single_column_is_a_gap(tmp_path):
    frame = frame_of(tmp_path, 'y\n\n1\n\n3\n""\n5\n\n')
    np.testing.assert_array_equal(numbers_in(frame)["y"], [1, np.nan, 3, np.nan, 5])


def test_consecutive_years_are_a_header(tmp_path):
    assert list(frame_of(tmp_path, "2019,2020,2021\n1,5,2\n4,4,1\n")) == ["2019", "2020", "2021"]


def test_two_digit_years_have_one_century_or_are_refused():
    dates = column(pd.DataFrame({"day": ["13-Jan-70", "13/01/24"]}), "day").dates(Meaning("day"))
    np.testing.assert_array_equal(dates, np.array(["1970-01-13", "2024-01-13"], "M8[us]"))
    with pytest.raises(fl.FitlingError, match="century"):
        column(pd.DataFrame({"day": ["13-Jan-50"]}), "day").dates(Meaning("day"))
