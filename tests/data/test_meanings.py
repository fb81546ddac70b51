"""A row's prediction depends on that row and the model alone."""

import io
import time

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fitling as fl
from fitling.cli.predictions import predict_file
from fitling.data.frames import column
from fitling.files.tables import Options, open_table

SMALL = {"layers": (8,), "members": 2, "epochs": 5}
ROWS = 120


def table():
    rng = np.random.default_rng(0)
    hours = np.sort(rng.choice(2400, ROWS, replace=False))
    return pd.DataFrame(
        {
            "when": pd.date_range("2024-02-15", periods=2400, freq="h", tz="America/New_York")[
                hours
            ],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 90, ROWS), "D"),
            "size": np.where(rng.random(ROWS) < 0.1, np.nan, rng.integers(1, 9999, ROWS) / 1000),
            "code": rng.choice(["007", "1.10", "1.1", "A1", "B2", "C3", "D4"], ROWS),
            "flag": rng.random(ROWS) < 0.5,
            "wait": pd.to_timedelta(rng.integers(0, 200_000, ROWS), "s"),
            "clock": pd.to_datetime(rng.integers(0, 86_400, ROWS), unit="s").time,
            "note": [" ".join(rng.choice(list("abcdefghijklmnop"), 5)) for _ in range(ROWS)],
        }
    )


def german(rows, path):
    rows.assign(day=rows.day.dt.strftime("%d/%m/%Y")).to_csv(
        path, sep=";", decimal=",", index=False
    )


def elsewhere(rows):
    return rows.assign(when=rows.when.dt.tz_convert("Asia/Kolkata"), flag=rows.flag.astype(int))


WRITERS = {
    "a.csv": lambda rows, path: rows.to_csv(path, index=False),
    "b.csv": german,
    "c.tsv": lambda rows, path: elsewhere(rows).to_csv(path, sep="\t", index=False),
    "a.parquet": lambda rows, path: rows.to_parquet(path),
    "b.parquet": lambda rows, path: pl.from_pandas(elsewhere(rows)).write_parquet(path),
    "a.jsonl": lambda rows, path: rows.astype(dict.fromkeys(["when", "day", "wait"], str)).to_json(
        path, orient="records", lines=True
    ),
    "a.xlsx": lambda rows, path: rows.assign(
        when=rows.when.dt.tz_localize(None), wait=rows.wait.astype(str)
    ).to_excel(path, index=False),
}


@pytest.fixture(params=["regressor", "formula"], scope="module")
def saved(request, tmp_path_factory):
    """Learnt from text whose offsets shift, with decimal commas and the day first."""
    folder, y = tmp_path_factory.mktemp("meanings"), np.random.default_rng(1).normal(size=ROWS)
    german(table().fillna({"size": 1.5}), folder / "t.csv")
    with open_table(folder / "t.csv") as file:
        frame = file.frame()
    if request.param == "regressor":
        model = fl.Regressor(**SMALL).fit(frame, y + 3 * table().flag)
        assert not model.dropped_
    else:
        model = fl.fit("p*when + q*day + r*size + s*flag + u*wait + v*clock", frame, y)
    model.save(folder / "m")
    return folder / "m"


@pytest.fixture(params=["UTC", "Asia/Tokyo"])
def machine_zone(request, monkeypatch):
    monkeypatch.setenv("TZ", request.param)
    getattr(time, "tzset", int)()
    yield
    monkeypatch.undo()
    getattr(time, "tzset", int)()


@pytest.mark.xdist_group("meanings")
@pytest.mark.parametrize("name", WRITERS)
def test_any_subset_in_any_format_and_zone_predicts_alike(saved, name, machine_zone, tmp_path):
    rows, rng = table(), np.random.default_rng(len(name))
    expected = fl.load(saved).predict(rows)
    is_numeric_code = rows.code.str[0].str.isdigit() & (rows.day.dt.day <= 12)
    for chosen in (rng.permutation(ROWS), np.flatnonzero(is_numeric_code), rng.choice(ROWS, 1)):
        WRITERS[name](rows.iloc[chosen], tmp_path / name)
        predict_file(saved, tmp_path / name, Options(), tmp_path / "out.csv", None)
        found = pd.read_csv(tmp_path / "out.csv")["prediction"]
        np.testing.assert_allclose(found, expected[chosen], atol=1e-7)


@pytest.mark.xdist_group("meanings")
def test_frames_of_any_library_predict_alike(saved):
    rows, model = table(), fl.load(saved)
    for other in (
        pl.from_pandas(rows),
        rows.convert_dtypes(dtype_backend="pyarrow"),
        rows.to_dict("list"),
    ):
        np.testing.assert_allclose(model.predict(other), model.predict(rows), atol=1e-7)


def read_by(training, later):
    meaning = column(pd.DataFrame({"c": training}), "c").meaning()
    return column(pd.DataFrame({"c": later}), "c").numbers(meaning).tolist()


def test_what_training_showed_settles_a_doubtful_cell():
    assert read_by(["1,500.5", "2"], ["1,234"]) == [1234]
    assert read_by(["1.500,5", "2"], ["1.234"]) == [1234]
    assert read_by(["13/01/1970"], ["02/01/1970"]) == [1]
    assert read_by(["01/13/1970"], ["02/01/1970"]) == [31]


@pytest.mark.parametrize(
    ("training", "later"),
    [
        (["1,5"], ["1,234", "5.5"]),
        (["7"], ["1,234"]),
        (["1,5", "2"], ["1.234"]),
        (["13/01/1970"], ["01/13/1970", "02/01/1970"]),
    ],
)
def test_a_doubtful_cell_is_refused_if_nothing_or_two_things_settle_it(training, later):
    with pytest.raises(fl.FitlingError, match="ambiguous"):
        read_by(training, later)


def test_a_code_that_pandas_read_as_a_number_finds_its_level():
    cells = column(pd.read_csv(io.StringIO("c\n007\n1.10\n8\n")), "c")
    assert [part.tolist() for part in cells.codes(["007", "1.10"])] == [[1, 2, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    "wrap",
    [
        pd.Series,
        pd.DatetimeIndex,
        np.array,
        lambda d: pl.Series(d.to_numpy()),
        list,
        lambda d: [*d.astype(str)],
    ],
)
def test_dates_are_days_since_the_first(wrap):
    days = pd.date_range("2024-01-30", periods=6, freq="2D")
    fit = fl.fit("a * x + b", wrap(days), 1 + 3.0 * np.arange(6))

    assert fit.params == pytest.approx({"a": 1.5, "b": 1})
    assert "days since 2024-01-30" in repr(fit)
    assert fit.predict(wrap(days[-2:])) == pytest.approx([13, 16])
    assert fit.predict("2024-02-01") == fit.predict(2) == pytest.approx(4)


def test_a_formulas_days_run_evenly_as_summer_begins():
    hours = pd.Series(pd.date_range("2024-03-30", periods=72, freq="h", tz="Europe/Berlin"))
    assert fl.fit("a * x", hours.astype(str), np.arange(72)).params["a"] == pytest.approx(24)


def test_a_formula_finds_columns_in_any_case_but_leaves_letters_to_parameters():
    rows = {"Dose Rate": [1.0, 2, 3], "X": [1.0, 0, 1], "A": [9.0, 9, 7]}
    assert fl.fit("a * dose_rate + b * x", rows, [3, 4, 7]).params == pytest.approx(
        {"a": 2, "b": 1}
    )
    with pytest.raises(fl.FitlingError, match="'u' twice"):
        fl.fit("a * u", pd.DataFrame([[1.0, 5], [2, 3]], columns=["u", "u"]), [2, 4])


def test_an_hourly_forecast_keeps_its_zone_over_a_change_of_clocks():
    hours = pd.date_range("2024-10-25", periods=103, freq="h", tz="Europe/Berlin")
    rows = pd.DataFrame({"t": hours[:100].astype(str), "y": np.arange(100.0)})
    coming = fl.Forecaster(model="linear").fit(rows, target="y").predict(3)
    assert [*coming.time.astype(str)] == [*hours[100:].astype(str)]


def test_an_old_model_refuses_offsets_that_it_may_have_learnt_either_way(request):
    model = fl.load(request.path.parents[1] / "models/regressor-1.fitling")
    rows = {
        "t": [1, 1],
        "kind": ["a", "a"],
        "day": ["2024-01-02 03:00+01:00", "2024-01-02 03:00+02:00"],
    }
    with pytest.raises(fl.FitlingError, match="too old"):
        model.predict(rows)
    with pytest.raises(fl.FitlingError, match="no intervals"):
        model.predict_interval(rows | {"day": ["2024-01-02"] * 2})
