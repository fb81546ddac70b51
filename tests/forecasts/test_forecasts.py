from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fitling as fl

DAYS = pd.date_range("2024-01-01", periods=300)


def weekly(seed=0):
    rng = np.random.default_rng(seed)
    holiday = rng.random(300) < 0.1
    views = (
        100
        + 0.2 * np.arange(300)
        + 15 * (DAYS.day_of_week > 4)
        + 40 * holiday
        + rng.normal(0, 2, 300)
    )
    return pd.DataFrame({"day": DAYS, "views": views, "holiday": holiday, "leak": views * 2})


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("model", [None, lambda x, w, b: w * x[0] + b])
def test_lags_go_by_time(order, model):
    table = pd.DataFrame({"day": DAYS[:10], "y": np.arange(0.0, 100, 10)}).drop(index=[4, 5])[
        ::order
    ]

    forecast = (
        fl.Forecaster(lags=1, model=model).fit(table, time="day", target="y").predict(horizon=2)
    )

    assert forecast["forecast"].tolist() == pytest.approx([100, 110], rel=1e-3)
    assert forecast["time"].tolist() == list(DAYS[10:12])


def test_trend_season_and_known_columns(tmp_path):
    table = weekly()
    past, future = table[:293], table[293:]
    fl.Forecaster().fit(past, time="day", target="views", known=["holiday"]).save(
        tmp_path / "model"
    )
    forecaster = fl.load(tmp_path / "model")

    forecast = forecaster.predict(horizon=7, future=future[["holiday", "day"]][::-1])

    assert list(forecast) == ["time", "forecast", "lower", "upper"]
    np.testing.assert_allclose(forecast["forecast"], future["views"], atol=7)
    with pytest.raises(fl.FitlingError, match=r"future values of \['holiday'\]"):
        forecaster.predict(horizon=7)


def test_a_future_value_changes_no_earlier_forecast():
    table, changed = weekly(), weekly()
    changed.loc[290:, "views"] *= -50
    changed["leak"] = 0

    first, second = (
        fl.Forecaster().fit(t, "day", "views").backtest(horizon=5).forecasts
        for t in (table, changed)
    )

    is_earlier, guesses = first["origin"] < DAYS[290], ["forecast", "lower", "upper"]
    pd.testing.assert_frame_equal(
        first.loc[is_earlier, guesses], second.loc[is_earlier, guesses], check_exact=True
    )
    assert (first.loc[~is_earlier, "forecast"] != second.loc[~is_earlier, "forecast"]).all()


@pytest.mark.slow
def test_intervals_cover_over_a_long_backtest_of_real_data():
    co2 = pd.read_csv(Path(__file__).parents[2] / "examples/data/co2.csv")

    backtest = fl.Forecaster(model="linear").fit(co2, "date", "co2").backtest(horizon=4, origins=60)

    assert 0.85 <= backtest.coverage <= 0.95
    assert backtest.mae < backtest.naive_mae / 3
    assert backtest.by_step["step"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("frequency", ["MS", "ME", "QS", "YS", "B", "W", "h", "15min"])
def test_the_calendar_is_followed(frequency):
    times = pd.date_range("2001-01-01", periods=43, freq=frequency)
    table = pd.DataFrame({"time": times[:40].astype(str), "y": np.arange(40.0)}).drop(index=7)

    forecast = fl.Forecaster().fit(table, "time", "y").predict(3)

    assert forecast["time"].tolist() == list(times[40:])
    assert forecast["forecast"].tolist() == pytest.approx([40, 41, 42], abs=0.01)


def test_many_series_and_repeated_times():
    both = pd.concat(
        [
            weekly(1).assign(site="north"),
            weekly(2)[:200].assign(site="south"),
            weekly(3)[:1].assign(site="new"),
        ]
    ).sample(frac=1, random_state=0)
    alone = fl.Forecaster().fit(weekly(2)[:200], "day", "views").predict(3)

    forecast = fl.Forecaster().fit(both, "day", "views", by="site").predict(3)

    np.testing.assert_allclose(
        forecast.loc[forecast.site == "south", "forecast"], alone["forecast"]
    )
    assert forecast.loc[forecast.site == "new", "forecast"].tolist() == [weekly(3).views[0]] * 3
    with pytest.raises(fl.FitlingError, match="2024-01-01 is repeated"):
        fl.Forecaster().fit(both, "day", "views")


def test_one_tiny_last_value_does_not_blow_the_forecast_up():
    values = 100 * np.exp(np.random.default_rng(0).normal(0.01, 0.03, 300).cumsum())
    values[-1] = 1e-6
    forecast = fl.Forecaster().fit(pd.DataFrame({"day": DAYS, "y": values})).predict(14)
    assert abs(forecast["forecast"]).max() < 3 * values.max()


@pytest.mark.parametrize(
    "table",
    [
        lambda y: pd.DataFrame({"day": DAYS, "y": y})[::-1],
        lambda y: pd.Series(y, DAYS)[::-1],
        lambda y: pd.DataFrame({"date": DAYS.strftime("%Y%m%d").astype(int), "y": y}),
        lambda y: pd.DataFrame({"day": pd.array(DAYS.date, "date32[pyarrow]"), "y": y}),
    ],
)
def test_the_dates_are_found_wherever_the_table_holds_them(table):
    forecast = fl.Forecaster().fit(table(np.arange(300.0))).predict(2)
    assert forecast["time"].tolist() == list(pd.date_range("2024-10-27", periods=2))
    np.testing.assert_allclose(forecast["forecast"], [300, 301], atol=0.5)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_hours_in_a_zone_continue_at_the_right_moment(convert):
    hours = pd.date_range("2024-03-25", periods=301, freq="h", tz="Europe/Berlin")
    table = convert(pd.DataFrame({"hour": hours[:-1], "y": np.arange(300.0)}))
    assert fl.Forecaster().fit(table).predict(1)["time"][0] == hours[-1]


def test_a_known_category_matches_in_any_case_and_a_new_one_is_refused():
    is_sale = np.random.default_rng(0).random(300) < 0.2
    table = pd.DataFrame({"event": np.where(is_sale, "sale", "plain"), "y": 10.0 + 5 * is_sale})
    forecaster = fl.Forecaster().fit(table, target="y", known=["event"])
    assert forecaster.predict(1, {"event": ["SALE"]})["forecast"][0] == pytest.approx(15, abs=0.3)
    with pytest.raises(fl.FitlingError, match="'sail'"):
        forecaster.predict(1, {"event": ["sail"]})
