"""The default models: never wild, honest about their errors, and able to move on."""

import numpy as np
import pandas as pd
import pytest

import fitling as fl
from fitling.forecasts import pooled
from fitling.forecasts.smoothing import Settings, smoothed


def long_table(series):
    parts = (pd.DataFrame({"name": k, "t": range(len(y)), "y": y}) for k, y in enumerate(series))
    return pd.concat(parts)


def forecasts(series, horizon, **settings):
    """The forecast, lower and upper, each by series and step."""
    found = fl.Forecaster(**settings).fit(long_table(series), "t", "y", by="name").predict(horizon)
    return found[["forecast", "lower", "upper"]].to_numpy().T.reshape(3, len(series), horizon)


def odd_series(rng):
    t = np.arange(rng.choice([1, 2, 3, 5, 9, 20, 60, 200]))
    y = [
        np.full(len(t), rng.choice([0, 7.5])),
        rng.poisson(rng.choice([0.1, 1, 30]), len(t)),
        rng.normal(size=len(t)).cumsum(),
        np.exp(0.05 * t),
        np.maximum(50 - t, 0),
        100 * (t > len(t) - 3),
        rng.poisson(20, len(t)) * (t % 7 < 5),
    ][rng.integers(7)] * 10.0 ** rng.choice([-9, 0, 0, 12])
    y[rng.integers(len(t))] *= rng.choice([1, 1, 0, 50])
    y[1:-1][rng.random(len(t))[1:-1] < rng.choice([0, 0, 0.3, 0.8])] = np.nan
    return y


@pytest.mark.parametrize("settings", [{}, {"season": 7}, {"lags": 3}])
def test_no_forecast_is_wild(settings):
    rng = np.random.default_rng(len(str(settings)))
    series = [odd_series(rng) for _ in range(100 if "lags" in settings else 300)]

    centres, lowers, uppers = forecasts(series, 30, **settings)

    assert (lowers <= centres).all() and (centres <= uppers).all()
    for y, centre, lower in zip(series, centres, lowers, strict=True):
        low, high = np.nanmin(y), np.nanmax(y)
        reach = (high - low) * (2 + 4 * 30 / len(y)) + 1e-9 * abs(high)
        assert low - reach <= centre.min() and centre.max() <= high + reach
        assert low < 0 or lower.min() >= 0


@pytest.mark.parametrize("count", [15, 150])
@pytest.mark.parametrize("kind", ["walk", "noise", "skewed"])
def test_intervals_hold_nine_in_ten(kind, count):
    noise = np.random.default_rng(count).normal(size=(120, count + 6))
    y = {"walk": noise.cumsum(axis=1), "noise": 50 + noise, "skewed": np.exp(noise / 2)}[kind]

    centre, lower, upper = forecasts(y[:, :count], 6)

    # A short series cannot show that it will keep its level, so its intervals allow for a drift.
    most = 0.95 if count > 100 or kind == "walk" else 0.99
    assert 0.85 < np.mean((lower <= y[:, count:]) & (y[:, count:] <= upper)) < most
    assert np.median((upper - lower)[:, -1] / (upper - lower)[:, 0]) > 1 + 0.9 * (kind == "walk")
    assert kind != "skewed" or np.median((upper - centre) / (centre - lower)) > 1.2


def test_the_recurrence_is_holts():
    y, (level, slope) = np.random.default_rng(0).normal(size=20), (1.0, 0.5)
    steps = np.column_stack([y, np.arange(20) != 7, np.zeros(20), np.ones((20, 2))])

    states = smoothed(steps, level, Settings(0.4, 0.2, 0.9, slope))[1]

    for k, value in enumerate(y):
        expected = level + 0.9 * slope
        new = expected if k == 7 else 0.4 * value + 0.6 * expected
        level, slope = new, 0.2 * (new - level) + 0.8 * 0.9 * slope
    np.testing.assert_allclose(states[-1], [level, slope])


def test_intermittent_counts_get_their_rate():
    centre, lower, upper = forecasts(np.random.default_rng(0).poisson(0.3, (20, 300)), 5)
    assert centre.mean() == pytest.approx(0.3, abs=0.04)
    assert (lower == 0).all() and set(upper.ravel()) <= {1, 2, 3}


def test_a_season_that_grows_with_the_level():
    t = np.arange(42)
    y = (100 + 3 * t) * (1 + 0.3 * np.sin(t * np.pi / 6))
    np.testing.assert_allclose(forecasts([y[:30]], 12, season=12)[0, 0], y[30:], rtol=0.04)


@pytest.mark.parametrize("place", [200, 398, 399])
def test_a_lone_spike_is_left_out(place):
    usual = 100 + 50.0 * (np.arange(414) % 7 == 4)
    y = np.random.default_rng(0).normal(usual[:400], 3)
    y[place] = 999_999

    centre, lower, upper = forecasts([y], 14, season=7)[:, 0]

    np.testing.assert_allclose(centre, usual[400:], atol=3)
    assert (upper - lower).max() < 100


def test_what_happens_on_a_date_keeps_to_that_date():
    days = pd.date_range("2019-01-01", "2024-01-05")
    usual = 100 + 500.0 * (days.strftime("%m%d") == "1224") + 200 * (days.day == 1)
    y = np.random.default_rng(0).normal(usual[:-30], 3)
    found = fl.Forecaster().fit({"day": days[:-30], "y": y}).predict(30)
    np.testing.assert_allclose(found["forecast"], usual[-30:], rtol=0.12)


@pytest.mark.parametrize("count", [5, 8, 12])
def test_a_short_line_goes_on(count):
    np.testing.assert_allclose(forecasts([np.arange(count)], 20)[0, 0], count + np.arange(20), 0.01)


def test_a_flag_that_closes_and_a_holiday_among_blanks():
    rng = np.random.default_rng(0)
    is_open, is_holiday = rng.random(300) > 0.1, rng.random(300) < 0.1
    usual = is_open * (100.0 + 40 * is_holiday)
    table = pd.DataFrame({"open": is_open * 1, "holiday": np.where(is_holiday, "feast", None)})
    table["y"] = rng.normal(usual, 2 * is_open)

    forecaster = fl.Forecaster().fit(table[:260], target="y", known=["open", "holiday"])

    np.testing.assert_allclose(forecaster.predict(40, table[260:]).forecast, usual[260:], rtol=0.03)


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1), (0, 1e-12), (-1e3, 1e15)])
def test_units_and_offsets_do_not_hide_a_season(offset, unit):
    usual = 10.0 * (np.arange(107) % 7 == 3)
    y = (np.random.default_rng(0).normal(usual[:100], 0.3) + offset) * unit
    found = forecasts([y], 7, season=7)[0, 0]
    np.testing.assert_allclose(found / unit - offset, usual[100:], atol=0.6)


def test_a_short_series_says_that_it_is_only_a_mean():
    forecaster = fl.Forecaster().fit({"y": [3.0, 5.0]}, target="y")
    assert "Too few values" in repr(forecaster)
    assert forecaster.predict().iloc[0, 1:].tolist() == pytest.approx([4, 0, np.inf])


@pytest.mark.parametrize("settings", [{}, {"lags": 7}])
def test_update_moves_the_origin_on(settings):
    t = np.arange(140)
    y = np.random.default_rng(0).normal(50 + 10 * (t % 7 == 2) + 0.2 * t + 20 * (t > 105), 0.5)
    table = long_table([y, y[:80]])
    forecaster = fl.Forecaster(season=7, **settings).fit(table[table.t < 100], "t", "y", by="name")
    before = forecaster.predict(7)

    after = forecaster.update(table[table.t.between(95, 132)]).predict(7)

    assert after.time[:7].tolist() == list(t[133:])
    assert abs(after.forecast[:7] - y[133:]).mean() < abs(before.forecast[:7] + 7 - y[133:]).mean()
    pd.testing.assert_frame_equal(after[7:], before[7:])
    with pytest.raises(fl.FitlingError, match="value at 3 differs"):
        forecaster.update({"name": [0], "t": [3], "y": [1.0]})


def test_updates_in_turn_are_one_update():
    table = long_table([np.random.default_rng(0).normal(size=90).cumsum()])
    one, other = (fl.Forecaster().fit(table[:60], "t", "y") for _ in range(2))
    for rows in (table[60:61], table[64:80], table[80:]):
        one.update(rows)
    other.update(table[60:].drop(index=[61, 62, 63]))
    pd.testing.assert_frame_equal(one.predict(5), other.predict(5))


def test_many_series_share_a_network_that_sees_no_future(monkeypatch, tmp_path):
    monkeypatch.setattr(pooled, "_FEWEST_VALUES", 100)
    y = np.random.default_rng(0).normal(size=(40, 30)).cumsum(axis=1)
    changed = y + 100 * (np.arange(30) >= 28)
    first, second = (fl.Forecaster().fit(long_table(v), "t", "y", by="name") for v in (y, changed))
    first.save(tmp_path / "model")

    assert "a network of all the series" in repr(first)
    pd.testing.assert_frame_equal(fl.load(tmp_path / "model").predict(3), first.predict(3))
    np.testing.assert_array_equal(*(f.backtest(2, 2).forecasts.forecast for f in (first, second)))
