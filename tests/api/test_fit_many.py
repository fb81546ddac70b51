"""Many fits at once, against one fit at a time."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
from curves import GRID, TIGHT, X, decay, line, peak

import fitling as fl


def test_many_fits_need_no_start_and_one_failure_stops_nothing():
    rng, x = np.random.default_rng(4), np.linspace(0, 100, 60)
    truth = rng.uniform([1, 10, 2], [9, 90, 6], (200, 3))
    y = peak(x, *truth.T[..., None]) + rng.normal(0, 0.05, (200, 60))
    y[0], y[1, 2:], y[2, ::7] = np.nan, np.nan, np.nan

    fits = fl.fit_many(peak, x, y)

    assert fits.status[:3].tolist() == ["no points", "too few points", "converged"]
    assert fits.converged[2:].all()
    np.testing.assert_allclose(np.transpose(list(fits.params.values()))[2:], truth[2:], rtol=0.1)
    theta, covariance = scipy.optimize.curve_fit(peak, x, y[5], truth[5], **TIGHT)
    np.testing.assert_allclose(fits[5].vector, theta, rtol=1e-6)
    np.testing.assert_allclose(
        list(fits[5].stderr.values()), np.sqrt(np.diag(covariance)), rtol=1e-3
    )
    assert fits.table().shape == (200, 11)


def test_shared_parameters_match_one_joint_fit():
    rng = np.random.default_rng(5)
    table = pd.DataFrame(
        {"well": rng.choice(["A01", "B07", "C12"], 70), "t": rng.uniform(0, 5, 70)}
    )
    codes, wells = pd.factorize(table.well)

    def joint(t, k, *own):
        return decay(t, np.take(own[:3], codes), k, np.take(own[3:], codes))

    y = joint(table.t, 0.8, 1, 2, 3, 0, 1, 0.5) + rng.normal(0, 0.03, 70)
    theta, covariance = scipy.optimize.curve_fit(joint, table.t, y, np.ones(7), **TIGHT)

    fits = fl.fit_many("a * exp(-k * t) + c", table, y, by=table.well, shared=["k"])

    assert fits.groups == list(wells)
    assert fits.converged.all()
    for found, expected in [(fits.params, theta), (fits.stderr, np.sqrt(np.diag(covariance)))]:
        np.testing.assert_allclose([found["k"][0], *found["a"], *found["c"]], expected, rtol=1e-4)
    np.testing.assert_allclose(
        fits.predict(table, by=table.well), joint(table.t, *theta), atol=1e-6
    )


def test_many_fits_take_the_rows_names_and_check_the_length_of_by():
    fits = fl.fit_many("a*x", GRID, pd.DataFrame([2 * GRID, 3 * GRID], index=["p", "q"]))
    np.testing.assert_allclose(fits.predict([1.0, 2.0], by="q"), [3, 6])
    with pytest.raises(fl.FitlingError, match="by has 1"):
        fits.predict([1.0, 2.0], by=["q"])


def test_groups_that_are_dates_are_found_after_loading(tmp_path):
    days = pd.date_range("2024-01-01", periods=2)
    fl.fit_many("a*x", GRID, pd.DataFrame([2 * GRID, 3 * GRID], index=days)).save(tmp_path / "fits")
    assert fl.load(tmp_path / "fits")[days[1]].params["a"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("formula", "truth", "pair"),
    [
        ("a * exp(-k * x) + b * exp(-m * x)", {"a": 3, "k": 2.5, "b": 1, "m": 0.3}, "km"),
        ("d * k / (k - m) * (exp(-m * x) - exp(-k * x))", {"d": 5, "k": 2.0, "m": 0.3}, "km"),
        (
            "a*exp(-((x-m)/s)^2) + b*exp(-((x-n)/t)^2)",
            {"a": 3, "m": 2, "s": 0.6, "b": 3, "n": 6, "t": 0.6},
            "mn",
        ),
    ],
)
def test_all_groups_take_the_same_one_of_twin_optima(formula, truth, pair):
    rng, x = np.random.default_rng(0), np.linspace(0.1, 8, 50)
    truths = {name: value * rng.lognormal(0, 0.1, (40, 1)) for name, value in truth.items()}
    y = eval(formula.replace("^", "**"), {"exp": np.exp, "x": x, **truths})
    params = fl.fit_many(formula, x, rng.normal(y, 0.02)).params
    assert len(set(params[pair[0]] > params[pair[1]])) == 1
    assert all(len(set(np.sign(values))) == 1 for values in params.values())


@pytest.mark.parametrize("model", ["k * t", lambda x, k: k * x[0]])
def test_by_may_name_a_column(model):
    table = pd.DataFrame({"well": list("aabb"), "t": [1.0, 2, 1, 2]})
    fits = fl.fit_many(model, table, [2, 4, 5, 10], by="well")
    assert fits.params["k"] == pytest.approx([2, 5])
    assert fits.predict(table, by="well") == pytest.approx([2, 4, 5, 10])
    with pytest.raises(fl.FitlingError, match="Did you mean 'well'"):
        fl.fit_many("k * t", table, [2, 4, 5, 10], by="wel")


def test_a_group_that_starts_far_from_its_peak_is_searched():
    rng, x = np.random.default_rng(1), np.linspace(0, 100, 120)
    centres = np.append(rng.normal(30, 1, 98), [75, 88])
    y = rng.normal(peak(x, 5, centres[:, None], 3), 0.1)
    fits = fl.fit_many(peak, x, y, [5, 30, 3])
    assert fits.converged.all()
    np.testing.assert_allclose(fits.params["centre"], centres, atol=0.3)


def test_shared_parameters_beside_a_bound_match_one_joint_fit():
    y = np.random.default_rng(2).normal(
        decay(X, np.c_[[1, 2, 3]], 0.8, np.c_[[-0.2, 1, 0.5]]), 0.03
    )
    theta, _ = scipy.optimize.curve_fit(
        lambda x, k, *own: decay(x, np.c_[list(own[:3])], k, np.c_[list(own[3:])]).ravel(),
        X,
        y.ravel(),
        np.ones(7),
        bounds=(0, np.inf),
        **TIGHT,
    )
    fits = fl.fit_many(decay, X, y, shared="k", bounds={"c": (0, None)})
    assert fits.converged.all()
    found = [fits.params["k"][0], *fits.params["a"], *fits.params["c"]]
    np.testing.assert_allclose(found, theta, rtol=1e-5, atol=1e-8)


def test_no_group_need_have_any_points():
    fits = fl.fit_many(decay, X, np.full((2, 40), np.nan))
    assert fits.status.tolist() == ["no points"] * 2
    assert np.isnan(fits.table()[["a", "a_stderr"]].to_numpy()).all()


@pytest.mark.parametrize("name", ["k", "m"])
def test_either_of_two_like_terms_may_be_the_shared_one(name):
    x, slow = np.linspace(0, 10, 80), np.linspace(0.1, 0.4, 8)[:, None]
    y = np.random.default_rng(0).normal(2 * np.exp(-3 * x) + 2 * np.exp(-slow * x), 0.03)
    fits = fl.fit_many("a * exp(-k * x) + b * exp(-m * x)", x, y, shared=name)
    assert fits.params[name] == pytest.approx([3] * 8, abs=0.1)


def test_a_linear_model_with_a_shared_slope_converges():
    y = np.random.default_rng(0).normal(2 * np.log(GRID) + np.arange(30)[:, None], 0.1)
    fits = fl.fit_many("a * log(x) + b", GRID, y, shared="a")
    assert fits.converged.all()
    assert fits.params["a"][0] == pytest.approx(np.polyfit(np.log(GRID), y.mean(axis=0), 1)[0])


def test_as_many_points_as_parameters_leave_the_errors_undetermined():
    fits = fl.fit_many(line, [1, 2, 3], [[1, 2, np.nan], [1, 2, 4]])
    assert fits.status.tolist() == ["undetermined", "converged"]
