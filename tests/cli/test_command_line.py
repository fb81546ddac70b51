import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fitling as fl
from fitling.cli import main
from fitling.tables import job, streaming

DATA = Path(__file__).parents[2] / "examples/data"
IRIS = DATA / "iris.csv"


@pytest.fixture
def fitling(capsys, monkeypatch, tmp_path):
    """Runs a command in a folder of its own. Returns what it printed, or raises its refusal."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fitling", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        if ending.value.code:
            raise fl.FitlingError(ending.value.code)
        return capsys.readouterr().out

    return run


def test_classification_from_file_to_predictions(fitling):
    summary = json.loads(
        fitling("fit", IRIS, "--target", "-1", "--drop", "Sepal Width", "--out", "m", "--json")
    )
    predicted = pd.read_csv(io.StringIO(fitling("predict", "m", IRIS)))

    assert (summary["task"], summary["metric"], summary["rows"]) == (
        "classification",
        "log loss",
        150,
    )
    assert list(summary["dropped"]) == ["sepal_width"]
    assert (
        summary["test_error"]
        < 0.3
        < summary["baseline_error"]
        == pytest.approx(np.log(3), abs=0.01)
    )
    pd.testing.assert_frame_equal(predicted.iloc[:, :5], pd.read_csv(IRIS))
    assert np.mean(predicted.prediction == predicted.species) > 0.93
    np.testing.assert_allclose(predicted.filter(like="probability_").sum(axis=1), 1)


def test_regression_with_gaps_parquet_and_a_test_file(fitling):
    iris = pd.read_csv(IRIS)
    iris.loc[:2, "petal_width"] = iris.loc[10:20, "sepal_width"] = np.nan
    pl.DataFrame(iris[::2].to_dict("list")).write_parquet("training.parquet")
    iris[1::2].iloc[:, ::-1].to_csv("test.csv", index=False)

    printed = fitling(
        "fit",
        "training.parquet",
        "--target",
        "petal_width",
        "--test",
        "test.csv",
        "--layers",
        "16",
        "--out",
        "m",
    )
    fitling("predict", "m", "test.csv", "--out", "out.parquet")

    predicted = pl.read_parquet("out.parquet")
    error = np.sqrt(
        np.nanmean((predicted["prediction"] - predicted["petal_width"]).to_numpy() ** 2)
    )
    assert all(
        part in printed
        for part in ("constant guess", "linear model", "2 rows with no target", f"{error:.4g}")
    )
    assert error < 0.25


def test_predictions_hold_no_spreadsheet_formula(fitling):
    labels = ["=1+1", "@SUM(A1)"] * 10
    pd.DataFrame({"+x": [-1.5, 2] * 10, "prediction": labels}).to_csv("t.csv", index=False)
    fitling("fit", "t.csv", "--target", "prediction", "--out", "m")

    lines = fitling("predict", "m", "t.csv").splitlines()

    assert lines[0].startswith("'+x,prediction,prediction_new,")
    assert lines[1].startswith("-1.5,'=1+1,'=1+1,")


def test_a_formula_alone_and_by_group(fitling):
    t = np.tile(np.linspace(0, 4, 20), 2)
    table = pd.DataFrame(
        {
            "well": ["007"] * 20 + ["B"] * 20,
            "t": t,
            "y": np.repeat([2, 5], 20) * np.exp(-0.7 * t) + 1,
            "sd": 0.1,
        }
    )
    table.to_csv("t.csv", index=False)
    common = "fit", "t.csv", "--target", "y", "--formula", "a * exp(-k * t) + c"

    alone = json.loads(
        fitling(
            *common, "--start", "k=1", "--bound", "a=0:", "--fix", "c=1", "--sigma", "sd", "--json"
        )
    )
    printed = fitling(*common, "--by", "well", "--shared", "k", "--out", "m")
    predicted = pd.read_csv(io.StringIO(fitling("predict", "m", "t.csv")))

    assert alone["params"] == pytest.approx({"a": 3.5, "k": 0.7, "c": 1})
    assert (alone["rows"], list(alone["stderr"])) == (40, ["a", "k", "c"])
    assert "Inputs: t. Parameters: a, k, c." in printed
    assert "007" in printed
    np.testing.assert_allclose(predicted.prediction, table.y, rtol=1e-6)


def test_a_forecast_and_its_saved_model(fitling):
    Path("coming.csv").write_text("date\n2002-01-12\n2002-01-05\n")

    summary = json.loads(
        fitling(
            "forecast",
            DATA / "co2.csv",
            "--target",
            "co2",
            "--horizon",
            2,
            "--origins",
            1,
            "--out",
            "m",
            "--json",
        )
    )
    predicted = pd.read_csv(io.StringIO(fitling("predict", "m", "coming.csv")))

    assert [row["time"] for row in summary["forecast"]] == ["2002-01-05", "2002-01-12"]
    assert predicted.prediction.tolist()[::-1] == pytest.approx(
        [row["forecast"] for row in summary["forecast"]]
    )
    assert predicted.prediction.tolist() == pytest.approx([371.8, 371.8], abs=0.7)


def test_conllu_files_are_tagged(fitling):
    def sentence(words, tags):
        lines = [
            f"{k}\t{word}\t_\t{tag}" + "\t_" * 6
            for k, (word, tag) in enumerate(zip(words, tags, strict=True), 1)
        ]
        return "\n".join(["# a comment", "1-2\tboth" + "\t_" * 8, *lines, "", ""])

    Path("t.conllu").write_text(sentence(["The", "dogs", "barked"], ["DET", "NOUN", "VERB"]) * 10)
    Path("new.conllu").write_text(sentence(["The", "cats", "jumped"], "___"))
    fitling("fit", "t.conllu", "--target", "upos", "--out", "m")

    assert fitling("predict", "m", "new.conllu") == sentence(
        ["The", "cats", "jumped"], ["DET", "NOUN", "VERB"]
    )


@pytest.mark.parametrize("is_classification", [False, True])
def test_a_sorted_file_streams_to_the_same_error(fitling, monkeypatch, is_classification):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=30_000), "b": rng.choice(["u", "v"], 30_000)})
    table["y"] = np.sin(2 * table.a) + (table.b == "u") + rng.normal(0, 0.3, 30_000)
    if is_classification:
        table["y"] = np.where(table.index == 7, "rare", np.where(table.y > 0.5, "high", "low"))
    table.sort_values("y").to_csv("t.csv", index=False)
    command = "fit", "t.csv", "--target", "y", "--layers", "16", "--epochs", "4", "--json"
    in_memory = json.loads(fitling(*command))
    monkeypatch.setattr(job, "MOST_CELLS_IN_MEMORY", 1000)
    monkeypatch.setattr(job, "CELLS_IN_A_PIECE", 12_000)
    monkeypatch.setattr(streaming, "BYTES_IN_A_PILE", 50_000)

    streamed = json.loads(fitling(*command))

    assert streamed["rows"] == 30_000
    assert streamed["test_error"] == pytest.approx(in_memory["test_error"], rel=0.1)
    assert streamed.get("classes") == in_memory.get("classes")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fit", "irs.csv", "--target", "0"], "no file irs.csv. Did you mean 'iris.csv'"),
        (["fit", "iris.csv", "--target", "specie"], "Did you mean 'species'"),
        (["fit", "iris.csv", "--target", "9"], "from 0 to 4"),
        (["fit", "one.csv", "--target", "species"], "only one class"),
        (
            ["fit", "iris.csv", "--target", "species", "--test", "dotted.csv"],
            "'setosa.'.* was not seen",
        ),
        (["fit", "iris.csv", "--target", "species", "--task", "regression"], "not a number"),
        (["fit", "iris.csv", "--target", "0", "--layers", "64;64"], "--layers"),
        (["fit", "iris.csv", "--target", "0", "--out", "./iris.csv"], "overwrite"),
        (["fit", "iris.csv", "--target", "0", "--out", "nowhere/m"], "no folder"),
        (["fit", "iris.csv", "--target", "0", "--start", "k=1"], "without --formula"),
        (
            ["fit", "iris.csv", "--target", "0", "--formula", "a * petal_lenght"],
            "nearly the column",
        ),
        (
            ["fit", "iris.csv", "--target", "0", "--formula", "a * petal_length", "--bound", "a=1"],
            "--bound k=0:",
        ),
        (["predict", "iris.csv", "one.csv"], "not a Fitling model file"),
        (["predict", "m", "iris.csv", "--out", "iris.csv"], "overwrite"),
    ],
)
def test_refusals(fitling, arguments, cause):
    text = IRIS.read_text()
    Path("iris.csv").write_text(text)
    Path("one.csv").write_text("".join(text.splitlines(keepends=True)[:30]))
    Path("dotted.csv").write_text(text.replace("setosa", "setosa."))

    with pytest.raises(fl.FitlingError, match=cause):
        fitling(*arguments)
    assert Path("iris.csv").read_text() == text


def test_labels_keep_their_spelling_and_may_be_weighted(fitling):
    labels = np.array(["1.1", "1.10", "007"])[np.arange(90) % 3]
    pd.DataFrame({"x": np.arange(90) % 3 + np.arange(90) / 900, "k": labels}).to_csv("t.csv")
    command = "fit", "t.csv", "--target", "k", "--task", "classification", "--layers", "8", "--json"

    said = json.loads(fitling(*command, "--class-weight", "007=3", "--refit", "--out", "m"))
    predicted = pd.read_csv(
        io.StringIO(fitling("predict", "m", "t.csv", "--level", 0.9)), dtype=str
    )

    assert said["dropped"] == {"column0": "a row index"} and said["auc"] > 0.99
    assert predicted.prediction.tolist() == labels.tolist() and "prediction_set" in predicted
    assert fl.load("m").model_.constant == pytest.approx([0.6, 0.2, 0.2])


def test_refit_learns_from_the_latest_rows_too(fitling):
    pd.DataFrame({"day": np.arange(100) // 2, "y": np.arange(100.0)}).to_csv("t.csv", index=False)
    command = "fit", "t.csv", "--target", "y", "--time", "day", "--layers", "8", "--out", "m"
    for more, mean in (([], 39.5), (["--refit"], 49.5)):
        fitling(*command, *more)
        assert fl.load("m").model_.constant == pytest.approx(mean)


def test_a_formula_on_dates_by_a_group_named_na(fitling):
    rows = "".join(
        f"{g},2024-01-0{d},{k * d + d % 2 / 100}\n"
        for k, g in enumerate(["EU", "NA"], 1)
        for d in range(2, 8)
    )
    Path("t.csv").write_text("Region,Day,y\n,,kg\n" + rows)
    Path("new.csv").write_text("region,day\nNA,2024-01-09\nAS,2024-01-09\n")

    said = fitling(
        "fit", "t.csv", "--target", "y", "--formula", "a*day+b", "--by", "region", "--out", "m"
    )
    predicted = pd.read_csv(io.StringIO(fitling("predict", "m", "new.csv", "--level", 0.9)))

    assert "days since 2024-01-02" in said and "y (kg)" in said
    assert predicted.lower[0] < predicted.prediction[0] == pytest.approx(18, abs=0.05)
    assert np.isnan(predicted.prediction[1])


@pytest.mark.parametrize(
    ("text", "options", "slope"),
    [
        ("x;y\n500;1,0\n750;1,5\n1.000;2,0\n1.250;2,5\n", [], 0.002),
        ('x,y\n"1,000",1\n"2,000",2\n"3,000",3\n', ["--decimal", "point"], 0.001),
        ("x,y\n01/02/2024,1\n02/02/2024,2\n03/02/2024,3\n", ["--dates", "day-first"], 1),
    ],
)
def test_a_formulas_inputs_are_read_as_the_file_is_written(fitling, text, options, slope):
    Path("t.csv").write_text(text)
    said = fitling("fit", "t.csv", "--target", "y", "--formula", "a * x + b", "--json", *options)

    assert json.loads(said)["params"]["a"] == pytest.approx(slope)


def test_cells_that_could_be_misread_are_refused(fitling):
    def fitted(text):
        Path("t.csv").write_text(text)
        fitling("fit", "t.csv", "--target", "y", "--formula", "a * x + b", "--out", "m")

    fitted("x;y\n0,5;1\n1,5;3\n2,5;5\n")
    with pytest.raises(fl.FitlingError, match="ambiguous"):
        fl.load("m").predict(pd.DataFrame({"x": ["1.250"]}))
    fitted("x,y\n0 days 01:00:00,1\n0 days 02:00:00,2\n0 days 03:00:00,3\n")
    pd.DataFrame({"x": [1 / 24, 2 / 24]}).to_excel("t.xlsx", index=False)
    with pytest.raises(fl.FitlingError, match="days or in seconds"):
        fitling("predict", "m", "t.xlsx")
    with pytest.raises(fl.FitlingError, match="first or last"):
        fitted("x,y\n24-01-11,1\n24-01-12,2\n24-01-13,3\n")
