"""Least squares, the guess, and many fits at once, against SciPy and linear algebra."""

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.special

import fitling as fl


def line(x, w, b):
    return w * x + b


def peak(x, height, centre, width):
    return height * np.exp(-((x - centre) ** 2) / (2 * width**2))


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


X = np.linspace(0, 5, 40)
Y = decay(X, 3, 1.2, 0.5) + np.random.default_rng(0).normal(0, 0.05, 40)
SIGMA = np.linspace(0.03, 0.08, 40)
TIGHT = {"xtol": 1e-14, "ftol": 1e-14}


@pytest.mark.parametrize("engine", ["numpy", "native", "jax"])
@pytest.mark.parametrize("noise", [{}, {"sigma": SIGMA}, {"sigma": SIGMA, "absolute_sigma": True}])
def test_theta_and_covariance_match_scipy(noise, engine):
    theta, covariance = scipy.optimize.curve_fit(decay, X, Y, **noise, **TIGHT)

    fit = fl.fit(decay, X, Y, [1, 1, 1], engine=engine, **noise)

    assert fit.converged
    np.testing.assert_allclose(fit.vector, theta, rtol=1e-7)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "x", "theta"),
    [
        (lambda x, a, k: a * np.sin(k * x), np.linspace(0, 10, 41), [2, 3]),
        (peak, np.arange(490, 511, 2), [7, 501, 3]),
        (
            lambda x, top, half, n: top / (1 + (half / x) ** n),
            np.logspace(-11, -5, 20),
            [4e5, 3e-9, 1.3],
        ),
        (
            lambda x, a, t, k, c: a * np.exp(-x / t) * np.cos(k * x) + c,
            np.linspace(0, 1e9, 300),
            [1e-7, 4e8, 2e-7, 3e-7],
        ),
        (
            lambda x, a, m, s: a * scipy.special.erf((x - m) / s),
            np.linspace(-3, 9, 50),
            [2, 4, 1.5],
        ),
    ],
)
def test_no_start_is_needed(model, x, theta):
    assert fl.fit(model, x, model(x, *theta)).theta == pytest.approx(theta, rel=1e-7)


@pytest.mark.parametrize("seed", range(6))
def test_a_noisy_wave_is_not_taken_for_one_of_its_aliases(seed):
    x, formula = np.linspace(0, 4, 120), "a * exp(-k * x) * cos(2 * pi * f * x)"
    y = np.random.default_rng(seed).normal(
        3 * np.exp(-0.6 * x) * np.cos(3.4 * np.pi * x), 0.25, (20, 120)
    )

    assert fl.fit(formula, x, y[0]).params["f"] == pytest.approx(1.7, abs=0.05)
    assert fl.fit_many(formula, x, y).params["f"] == pytest.approx([1.7] * 20, abs=0.05)


def test_a_rival_optimum_is_named():
    x = np.linspace(0, 100, 60)

    fit = fl.fit(peak, x, peak(x, 5, 20, 3) + peak(x, 5.01, 80, 3))

    assert fit.params["centre"] == pytest.approx(80)
    assert "rival optimum, another curve, fits about as well: centre = 20" in fit.message


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("start", [None, [np.zeros(4), 0]])
def test_absolute_error_matches_linear_programming(seed, start):
    rng = np.random.default_rng(seed)
    x = rng.poisson(3, (60, 4))
    y = np.maximum(x @ [1, -1, 2, 0] + np.round(rng.standard_t(2, 60)), 0)
    constraints = np.column_stack([x, np.ones(60), np.eye(60), -np.eye(60)])
    limits = [(None, None)] * 5 + [(0, None)] * 120
    least = scipy.optimize.linprog([0] * 5 + [1] * 120, A_eq=constraints, b_eq=y, bounds=limits).fun

    fit = fl.fit(lambda x, w, b: w @ x + b, x, y, start or {"w": fl.unknown(4)}, loss=fl.mae_loss)

    assert fit.loss == pytest.approx(least / 60, rel=1e-5)


def test_a_line_far_from_the_origin():
    k = np.arange(6)

    fit = fl.fit(line, 1.7e9 + k, 20 + 0.5 * k + 0.01 * np.array([1, -1, 0, 0, -1, 1]))

    assert fit.converged
    assert fit.params["w"] == pytest.approx(0.5, abs=1e-6)
    assert fit.stderr["w"] == pytest.approx(0.00239, rel=1e-3)


def test_tiny_values_within_bounds():
    x, positive = np.arange(5), dict.fromkeys("ak", (0, np.inf))

    fit = fl.fit("a * exp(-k * x)", x, 3e-9 * np.exp(-x / 2), [1e-9, 1], bounds=positive)

    assert fit.theta == pytest.approx([3e-9, 0.5], rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("model", "undetermined"), [(lambda x, a, b: a * x, "b"), (lambda x, a, b: a * b * x, "a, b")]
)
@pytest.mark.parametrize("theta", [None, [1, 1]])
def test_undetermined_parameters_are_named(model, undetermined, theta):
    fit = fl.fit(model, [1, 2, 3, 4, 5], [2.1, 3.9, 6, 8.1, 9.9], theta)

    assert fit.predict(1) == pytest.approx(1.996364)
    assert f"Undetermined: {undetermined}." in fit.message
    assert ", ".join(name for name, error in fit.stderr.items() if error == np.inf) == undetermined
    assert np.isfinite(fit.band([2.0])).all()


def test_bounds_and_fixed_values():
    expected, _ = scipy.optimize.curve_fit(lambda x, a: decay(x, a, 1, 0.4), X, Y)

    fit = fl.fit(decay, X, Y, bounds={"k": (None, 1)}, fixed={"c": 0.4})

    assert fit.theta == pytest.approx([*expected, 1, 0.4])
    assert fit.converged
    assert "At the upper bound: k." in fit.message
    assert fit.stderr["c"] == 0


def test_a_stuck_start_is_left_behind_or_owned_up_to():
    x, far = np.arange(490, 511, 2), [1, 1, 1]

    rescued = fl.fit(peak, x, peak(x, 7, 501, 3), far)
    stuck = fl.fit(peak, x, peak(x, 7, 501, 3), far, optimizer=fl.levenberg_marquardt())
    on_a_cusp = fl.fit(
        lambda x, p: np.sqrt(p) ** 2 * x, [1, 2], [2, 4], [0], bounds={"p": (0, np.inf)}
    )

    assert rescued.theta == pytest.approx([7, 501, 3])
    assert not stuck.converged
    assert on_a_cusp.theta == pytest.approx([2])
    with pytest.raises(fl.FitlingError, match="not finite"):
        fl.fit(lambda x, a: np.log(a * x), [1, 2], [0, 1], [-1])


@pytest.mark.parametrize(
    "loss",
    [
        fl.mae_loss,
        fl.huber_loss(1.0),
        fl.quantile_loss(0.8),
        fl.poisson_loss,
        fl.Loss(lambda p, y: np.log1p((p - y) ** 2)),
    ],
)
def test_other_losses_reach_their_own_optimum(loss):
    counts = np.random.default_rng(1).poisson(decay(X, 30, 1.2, 0.3))
    objective = loss(decay)(X, counts)

    fit = fl.fit(decay, X, counts, loss=loss)

    polished = scipy.optimize.minimize(objective, fit.theta, method="Nelder-Mead")
    assert fit.converged
    assert fit.loss == pytest.approx(objective(fit.theta))
    assert fit.loss <= min(polished.fun * (1 + 1e-5), objective([30, 1.2, 0.3]))


def test_several_outputs_and_many_parameters():
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(80, 30)), rng.normal(size=(80, 2))

    fit = fl.fit(lambda x, W: x @ W, x, y, [fl.unknown(30, 2)])

    np.testing.assert_allclose(fit.params["W"], np.linalg.lstsq(x, y)[0], atol=1e-10)


@pytest.mark.parametrize("loss", [fl.mse_loss, fl.poisson_loss, fl.huber_loss(3.0)])
def test_intervals_and_bands_cover_as_they_claim(loss):
    rng, truth, x = np.random.default_rng(3), [90, 1.2, 20], X[::2]
    curve, at = decay(x, *truth), decay(1.0, *truth)
    draw = rng.poisson if loss is fl.poisson_loss else lambda mean, size: rng.normal(mean, 2, size)
    fits = fl.fit_many(decay, x, draw(curve, (2000, len(x))), truth, loss=loss)
    new_points, reach = draw(at, 2000), 1.96 if loss is fl.poisson_loss else 2.11

    bands = np.array([[fit.band(1.0), fit.band(1.0, prediction=True)] for fit in fits])

    assert 0.93 < np.mean(abs(fits.params["k"] - 1.2) < reach * fits.stderr["k"]) < 0.97
    assert 0.93 < np.mean((bands[:, 0, 0] < at) & (at < bands[:, 0, 1])) < 0.97
    assert 0.93 < np.mean((bands[:, 1, 0] < new_points) & (new_points < bands[:, 1, 1])) < 0.97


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


CORRELATED = 0.01 * 0.5 ** abs(np.subtract.outer(range(40), range(40)))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (decay, {}),
        (decay, {"p0": [1, 1, 1], "sigma": SIGMA, "absolute_sigma": True, "maxfev": 5000}),
        (decay, {"sigma": CORRELATED}),
        (decay, {"bounds": ([0, 0, 0], [10, 1, 1])}),
        (decay, {"p0": [1, 1, 1], "bounds": (0, 9), "loss": "soft_l1"}),
        (decay, {"ydata": np.where(X == 0, np.nan, Y), "nan_policy": "omit"}),
        (lambda x, *p: p[0] * x[0] + p[1] * x[1], {"xdata": np.stack([X, X**2]), "p0": [1, 1]}),
        (lambda x, a, b: a * x[:, 0] + b * x[:, 1], {"xdata": np.column_stack([X, X**2])}),
        (lambda x, a, b: a * (x[0] - x.mean()) + b, {"xdata": np.stack([X, X**2])}),
        (lambda x, a, b: a * (x - x.mean()) + b, {}),
        (lambda x, a, b: a * (x - x[3]) + b / len(x), {}),
        (lambda x, a, b: a * x / x.size + b, {}),
        (lambda x, a, b: a * np.cumsum(x) + b * Y[::-1], {}),
        (lambda table, a, b: a * table["t"] + b, {"xdata": {"t": X}}),
    ],
)
def test_curve_fit_gives_scipys_answer(function, arguments):
    arguments = {"xdata": X, "ydata": Y, **arguments}
    expected = scipy.optimize.curve_fit(function, **arguments)

    found = fl.curve_fit(function, **arguments)

    np.testing.assert_allclose(found[0], expected[0], rtol=1e-4)
    np.testing.assert_allclose(found[1], expected[1], rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize("function", [peak, lambda x, a, m, s: peak(np.asarray(x), a, m, s)])
def test_curve_fit_needs_no_start(function):
    x = np.arange(490, 511, 2)

    assert abs(fl.curve_fit(function, x, peak(x, 7, 501, 3))[0]) == pytest.approx([7, 501, 3])


def test_curve_fit_in_a_loop_sees_every_change():
    rng = np.random.default_rng(6)
    for offset in [0.5] * 20 + [0.7, 0.7, 0.5, 0.5001]:
        y, function = rng.normal(Y, 0.02), lambda x, a, k, c=offset: decay(x, a, k, c)
        found, expected = (
            fl.curve_fit(function, X, y, [1, 1]),
            scipy.optimize.curve_fit(function, X, y, [1, 1], **TIGHT),
        )

        np.testing.assert_allclose(found[0], expected[0], rtol=1e-7)
        np.testing.assert_allclose(found[1], expected[1], rtol=1e-5)


def test_curve_fit_raises_and_reports_as_scipy_does():
    theta, _, details, _, flag = fl.curve_fit(decay, X, Y, full_output=True)

    np.testing.assert_allclose(details["fvec"], decay(X, *theta) - Y)
    assert flag == 1
    with pytest.raises(TypeError):
        fl.curve_fit(decay, [1, 2], [1, 2])
    with pytest.raises(ValueError, match="infs or NaNs"):
        fl.curve_fit(line, [1, 2, 3], [1, np.nan, 2])
    with pytest.raises(ValueError, match="row 0"):
        fl.curve_fit(line, [0, 1, 2], [0, 3, 6], sigma=np.sqrt([0, 3, 6]))
    with pytest.raises(RuntimeError, match="Optimal parameters not found"):
        fl.curve_fit(decay, X, Y, [1, 9, 1], maxfev=2)
    with pytest.warns(scipy.optimize.OptimizeWarning):
        fl.curve_fit(lambda x, a, b: a * x, X, Y)


def test_formulas_take_any_column_name():
    table = pd.DataFrame({"time (s)": X, "lambda": X % 1 + 1})
    y = -2 * X**2 + np.log(table["lambda"]) * np.pi * 1e-3

    fit = fl.fit(
        "-a * `time (s)`^2 + np.log(lambda) * pi * 1e-3 * 2^-b^2 * c", table, y, fixed={"b": 1}
    )

    assert fit.params == pytest.approx({"a": 2, "b": 1, "c": 2})


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("__import__('os').system('true')", "not arithmetic"),
        ("a * time.real", "not arithmetic"),
        ("[a for a in time]", "not arithmetic"),
        ("y = a * time", "not arithmetic"),
        ("2time + a", "not arithmetic"),
        ("a * time # + b", "not arithmetic"),
        ("a * exxp(time)", "Did you mean 'exp'"),
        ("a * exp(time, 2)", "takes 1"),
        ("a * tiem", "nearly the column 'time'"),
        ("a * Time", "nearly the column 'time'"),
        ("a * b", "uses no input"),
        ("2 * time", "no parameters"),
        ("a" + "+time" * 1000, "too long"),
        ("-" * 900 + "a*time", "too long"),
    ],
)
def test_formulas_are_refused_with_the_cause(formula, cause):
    with pytest.raises(fl.FitlingError, match=cause):
        fl.fit(formula, {"time": X}, Y)
