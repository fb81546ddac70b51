"""Calendars are learnt from the times, and pandas' own date ranges are the oracle."""

import numpy as np
import pandas as pd
import pytest

import fitling as fl
from fitling.files.migrations import _timeline
from fitling.forecasts.timeline import Timeline

DAYS = pd.date_range("2022-03-02", periods=200)
HOURS = pd.date_range("2024-09-20", periods=24 * 42, freq="h")
OPEN = HOURS[(HOURS.hour >= 8) & (HOURS.hour < np.where(HOURS.day_of_week == 5, 13, 18))]
MONTHS = pd.date_range("2016-01-01", periods=60, freq="MS")


def every(frequency, count=60):
    return pd.date_range("2016-01-01", periods=count, freq=frequency)


CALENDARS = {
    "closed on Mondays": DAYS[DAYS.day_of_week > 0],
    "Tuesdays and Fridays": DAYS[DAYS.day_of_week.isin([1, 4])],
    "short Saturdays": OPEN[OPEN.day_of_week < 6],
    "opening hours in a zone": OPEN.tz_localize("Europe/Paris"),
    "days in a zone": DAYS.tz_localize("America/New_York"),
    "three-hourly on the local clock": HOURS[::3].tz_localize("Europe/Paris"),
    "three-hourly in UTC": HOURS[::3].tz_localize("UTC").tz_convert("Europe/Paris"),
    "the 29th": pd.DatetimeIndex(
        [pd.Timestamp(2017, 1, 29) + pd.DateOffset(months=k) for k in range(40)]
    ),
    "the business day by the 15th": (MONTHS + pd.Timedelta(days=15)) - pd.offsets.BDay(),
    **{name: every(name) for name in ("BMS", "BME", "BQE", "SMS", "SME", "WOM-3FRI", "2W", "4W")},
}


@pytest.mark.parametrize("name", CALENDARS)
def test_a_calendar_is_continued(name, tmp_path):
    times, kept = CALENDARS[name], np.delete(np.arange(len(CALENDARS[name]) - 14), 9)
    fl.Forecaster().fit({"time": times[kept], "y": kept * 2.0}).save(tmp_path / "model")

    found = fl.load(tmp_path / "model").predict(14)

    assert found["time"].tolist() == list(times[-14:])
    np.testing.assert_allclose(found["forecast"], 2 * np.arange(len(times))[-14:], rtol=1e-4)


def test_a_holiday_may_move_a_month_end():
    times = every("BME").to_series()
    times.iloc[[4, 23]] -= pd.Timedelta(days=3)
    found = fl.Forecaster().fit({"time": times.to_numpy()[:-3], "y": np.ones(57)}).predict(3)
    assert found["time"].tolist() == list(times[-3:])


@pytest.mark.parametrize(("frequency", "days"), [("W-FRI", -1), ("B", 2)])
def test_one_odd_date_does_not_change_the_calendar(frequency, days):
    times = every(frequency, 70).to_series()
    times.iloc[20] += pd.Timedelta(days=days)
    found = fl.Forecaster().fit({"time": times.to_numpy()[:-8], "y": np.ones(62)}).predict(8)
    assert found["time"].tolist() == list(times[-8:])


def test_weeks_of_the_year_are_dates():
    weeks = every("W-MON", 110)
    table = {"week": weeks[:-9].strftime("%G%V").astype(int), "y": np.ones(101)}
    assert fl.Forecaster().fit(table, "week").predict(9)["time"].tolist() == list(weeks[-9:])


@pytest.mark.parametrize("seed", range(5))
def test_scattered_gaps_are_no_pattern(seed):
    days = DAYS[:70][np.random.default_rng(seed).random(70) < 0.6]
    assert Timeline.of(days.to_numpy()).describe() == "1 day"


def test_a_daily_shape_follows_the_local_clock():
    times = HOURS.tz_localize("UTC").tz_convert("Europe/Paris")[: 24 * 39]
    y = 10.0 + 30 * (times.hour == 7)
    found = fl.Forecaster().fit({"time": times[:-96], "y": y[:-96]}).predict(96)
    np.testing.assert_allclose(found["forecast"], y[-96:], atol=1)


@pytest.mark.parametrize(
    "table",
    [
        {"date": HOURS.strftime("%Y-%m-%d"), "hr": HOURS.hour},
        {"date": HOURS.normalize(), "time": HOURS.strftime("%H:%M")},
        {"Date": np.round((HOURS - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1), 5)},
    ],
)
def test_times_in_two_columns_or_as_serials(table):
    found = fl.Forecaster().fit(table | {"y": HOURS.hour * 1.0}, target="y").predict(3)
    assert found["time"].tolist() == list(pd.date_range("2024-11-01", periods=3, freq="h"))
    np.testing.assert_allclose(found["forecast"], [0, 1, 2], atol=0.01)


def test_business_days_of_an_older_file_keep_their_steps():
    timeline = Timeline(**_timeline("business day", 14_003, 1, 3_600_000_000))
    days = np.busday_offset("1970-01-01", 14_003 + np.arange(-3, 20))
    assert (timeline.times(np.arange(-3, 20)) == days + np.timedelta64(1, "h")).all()
    assert timeline.seasons() == pytest.approx([5, 260.89], abs=0.01)


RANDOM = np.random.default_rng(0)
NAIVE = HOURS.tz_localize("UTC").tz_convert("Europe/Paris").tz_localize(None)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"time": DAYS[0] + pd.to_timedelta(RANDOM.choice(10**7, 500, False), "s")}, "events"),
        ({"time": DAYS[RANDOM.integers(50, size=500)]}, "events"),
        ({"time": DAYS.repeat(2), "shop": ["a", "b"] * 200}, "a series for each 'shop'"),
        ({"time": DAYS[0] + pd.to_timedelta(np.cumsum([28, 28, 35] * 12), "D")}, "not evenly"),
        ({"time": NAIVE}, "clocks went back"),
        ({"time": DAYS.insert(5, DAYS[5])}, "Drop the repeats"),
    ],
)
def test_a_refusal_names_its_cause(table, cause):
    with pytest.raises(fl.FitlingError, match=cause):
        fl.Forecaster().fit(pd.DataFrame(table).assign(y=1.0), "time", "y")
