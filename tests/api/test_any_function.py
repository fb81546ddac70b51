"""Functions that do not compile, that need the whole array, or whose x and y are not plain rows."""

import collections
import functools
import math
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.special
from curves import SIGMA, TIGHT, X, Y, decay, peak
from scipy.integrate import quad, solve_ivp

import fitling as fl

KERNEL = np.array([0.2, 0.5, 0.3])


def opaque(function):
    """The same function, behind a step that no tracing can follow."""
    return lambda x, *theta: function(x, *np.frombuffer(np.array(theta).tobytes()))


def hidden(x, a, k, c):
    return opaque(decay)(x, a, k, c)


def blurred(x, a, k, c):
    return np.convolve(decay(x, a, k, c), KERNEL, "same")


def impedance(w, series, parallel, tau):
    return series + parallel / (1 + 1j * w * tau)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"theta": [1, 1, 1], "sigma": SIGMA, "absolute_sigma": True},
        {"bounds": {"k": (0, 1)}},
        {"fixed": {"c": 0.4}, "weights": SIGMA},
        {"theta": [2, 1, 1], "loss": fl.huber_loss(0.05)},
    ],
)
def test_a_called_function_fits_as_its_compiled_twin(options):
    called, compiled = (fl.fit(model, X, Y, **options) for model in (hidden, decay))

    assert (called.engine, called.converged) == ("python", True)
    assert "tobytes" in called.message and "tobytes" in repr(called.plan)
    assert called.vector == pytest.approx(compiled.vector, rel=1e-5)
    assert called.covariance == pytest.approx(compiled.covariance, rel=1e-3)
    assert np.array(called.band([0.5, 9])) == pytest.approx(np.array(compiled.band([0.5, 9])), 1e-4)
    assert called.predict(2.0) == pytest.approx(compiled.predict(2.0), rel=1e-5)


@pytest.mark.parametrize("model", [hidden, blurred])
@pytest.mark.parametrize(
    "options", [{"optimizer": fl.lbfgs()}, {"validation": (X[:9], Y[:9])}, {"loss": fl.l2_loss}]
)
def test_every_solver_takes_it(model, options):
    expected = scipy.optimize.curve_fit(model, X, Y, [2, 1, 1], **TIGHT)[0]

    assert fl.fit(model, X, Y, [2, 1, 1], **options).vector == pytest.approx(expected, rel=1e-4)


def test_masked_points_are_left_out_of_the_loss_but_not_of_the_array():
    y = np.ma.array(blurred(X, 3, 1.2, 0.5), mask=np.arange(len(X)) % 3 == 1)

    assert fl.fit(blurred, X, y).theta == pytest.approx([3, 1.2, 0.5])


@pytest.mark.parametrize(("centre", "width", "height"), [(1e9, 2.0, 1e-9), (0.0, 3e-12, 1e14)])
def test_difference_steps_suit_each_parameter(centre, width, height):
    x, noise = centre + width * np.linspace(-4, 4, 60), np.random.default_rng(0).normal(size=60)
    y, start = peak(x, height, centre, width) + 0.01 * height * noise, [height, centre, 1.3 * width]
    called, compiled = (fl.fit(model, x, y, start) for model in (opaque(peak), peak))

    assert np.diag(called.covariance) == pytest.approx(
        np.diag(compiled.covariance), rel=1e-2, abs=0
    )
    assert called.loss == pytest.approx(compiled.loss, rel=1e-6, abs=0)


def test_a_redundant_parameter_is_seen_through_the_differences():
    fit = fl.fit(opaque(lambda x, a, b, c: a * b * x + c), X, Y, [1.3, 0.7, 1])

    assert [np.isinf(error) for error in fit.stderr.values()] == [True, True, False]


def test_the_search_survives_candidates_that_raise_warn_or_never_return():
    hangs = iter(range(2))

    def touchy(x, a, k, c):
        if k < 0:
            raise RuntimeError("no")
        warnings.warn("careful", stacklevel=1)
        if k > 100 and next(hangs, None) is not None:
            while True:
                try:
                    np.exp(x)
                except Exception:
                    continue
        return decay(x, a, k, c) if k < 30 else x * np.nan

    with warnings.catch_warnings(action="error"):
        fit = fl.fit(touchy, X, Y, engine="python")

    assert fit.vector == pytest.approx(fl.fit(decay, X, Y).vector, rel=1e-5)
    assert next(hangs, None) is None


def test_a_differential_equation_with_a_loose_tolerance_converges():
    """Called, to the rough solution's optimum. Compiled, to that of the equation itself."""

    def infected(t, beta, gamma, *, rtol=1e-3):
        def rates(_, y):
            return [-beta * y[0] * y[1] / 763, beta * y[0] * y[1] / 763 - gamma * y[1]]

        return solve_ivp(rates, (0, t[-1]), [762, 1], t_eval=t, rtol=rtol).y[1]

    t = np.arange(1.0, 15)
    y = infected(t, 1.7, 0.45) + np.random.default_rng(1).normal(0, 8, len(t))

    for engine, rtol, within in (("python", 1e-3, 1e-3), ("auto", 1e-11, 1e-5)):
        fit = fl.fit(infected, t, y, [2, 0.6], engine=engine)

        exact = functools.partial(infected, rtol=rtol)
        expected = scipy.optimize.curve_fit(exact, t, y, [2, 0.6])[0]
        assert fit.converged and fit.vector == pytest.approx(expected, rel=within)


def test_ctrl_c_stops_a_search():
    calls = iter(range(200))

    def interrupted(x, a, k, c):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return decay(x, a, k, c)

    with pytest.raises(KeyboardInterrupt):
        fl.fit(interrupted, X, Y, engine="python")


def test_a_function_of_one_example_is_called_on_each():
    def stepwise(row, a, b):
        return a * float(str(row[0])) + b * row[1]

    x = np.column_stack([X, X**2])
    fit = fl.fit(stepwise, x, 2 * X - X**2)

    assert (fit.engine, fit.theta) == ("python", pytest.approx([2, -1]))
    assert fit.predict([1, 5]) == pytest.approx(-3)


def test_the_users_x_is_never_changed():
    def shifting(x, a, k, c):
        x -= 1
        return hidden(x, a, k, c)

    x = X.copy()

    assert fl.fit(shifting, x, Y, [1, 1, 1]).predict(x) == pytest.approx(Y, abs=0.3)
    assert (x == X).all()


@pytest.mark.parametrize("model", [hidden, blurred])
def test_its_file_predicts_once_it_has_the_function(model, tmp_path):
    fit, path = fl.fit(model, X, Y, [2, 1, 1]), tmp_path / "m"
    fit.save(path)

    assert (fl.load(path).params, fl.load(path).stderr) == (fit.params, fit.stderr)
    for again in (fl.load(path, model=model), pickle.loads(pickle.dumps(fit))):
        assert again.predict(X[:7]) == pytest.approx(model(X[:7], *fit.theta))
    with pytest.raises(fl.FitlingError, match="model=function"):
        fl.load(path).predict(X[:7])
    with pytest.raises(fl.FitlingError, match=f"cannot express {model.__name__}"):
        fl.export(fit, tmp_path / "m.onnx")
    if model is blurred:
        assert np.array(fl.load(path).band(X)) == pytest.approx(np.array(fit.band(X)))


@pytest.mark.parametrize("engine", ["numpy", "native", "jax"])
def test_special_functions_run_on_every_engine_and_save(engine, tmp_path):
    def model(x, a, k):
        return a * scipy.special.jv(1.5, k * x) + scipy.special.wofz(k * x - 0.3j).real

    fit = fl.fit(model, X, model(X, 2, 0.8), [2.1, 0.7], engine=engine)
    fit.save(tmp_path / "m")

    assert fl.load(tmp_path / "m").predict(X + 1) == pytest.approx(model(X + 1, 2, 0.8))
    with pytest.raises(fl.FitlingError, match=r"no operator for (scipy\.jv|wofz)"):
        fl.export(fit, tmp_path / "m.onnx")


@pytest.mark.parametrize("model", [hidden, blurred])
@pytest.mark.parametrize("lengths", [(40, 40, 40), (40, 25, 31)])
def test_many_fits_give_each_group_its_own_array(model, lengths):
    truths = np.array([[3, 1.2, 0.5], [2, 0.7, 0.1], [4, 2, 1]])
    curves = [model(X[:n], *theta) for n, theta in zip(lengths, truths, strict=True)]
    x, by = np.concatenate([X[:n] for n in lengths]), np.repeat(list("abc"), lengths)
    mixed = np.argsort(x, kind="stable")

    fits = fl.fit_many(model, x[mixed], np.concatenate(curves)[mixed], [2, 1, 1], by=by[mixed])

    assert np.array([fit.vector for fit in fits]) == pytest.approx(truths)
    assert fits.predict(x, by=by) == pytest.approx(np.concatenate(curves))
    assert (fits.engine == "python") == (model is hidden or len(set(lengths)) > 1)
    assert pickle.loads(pickle.dumps(fits))["b"].predict(X) == pytest.approx(model(X, *truths[1]))


@pytest.mark.parametrize("model", [hidden, blurred])
def test_many_fits_share_a_parameter_and_need_no_start(model):
    fits = fl.fit_many(model, X, [model(X, a, 1.2, 0.5) for a in (1, 3)], shared=["k"])

    assert np.array([fit.vector for fit in fits]) == pytest.approx(
        np.array([[1, 1.2, 0.5], [3, 1.2, 0.5]])
    )


@pytest.mark.parametrize("model", [impedance, opaque(impedance), "r + p / (1 + 1j * x * tau)"])
def test_complex_data_fit_as_their_two_parts(model, tmp_path):
    w, noise = np.logspace(-1, 2, 30), np.random.default_rng(0).normal(0, 0.05, (2, 30))
    z = impedance(w, 2, 10, 0.3) + noise[0] + 1j * noise[1]
    expected = scipy.optimize.curve_fit(
        lambda w, *theta: impedance(w, *theta).view(float), w, z.view(float), [2, 9, 0.3], **TIGHT
    )

    fit = fl.fit(model, w, z, [1, 5, 1])

    assert fit.vector == pytest.approx(expected[0], rel=1e-5)
    assert fit.covariance == pytest.approx(expected[1], rel=1e-3)
    assert fit.predict(w) == pytest.approx(impedance(w, *fit.theta))
    assert (fit.band(w)[1].imag > fit.predict(w).imag).all()
    assert fl.fit_many(model, w, [z, z], [1, 5, 1])[1].vector == pytest.approx(fit.vector, rel=1e-4)
    with pytest.raises(fl.FitlingError, match="complex numbers, but y is real"):
        fl.fit(model, w, z.real, [1, 5, 1])


@pytest.mark.parametrize("wrap", [lambda f: f, opaque])
@pytest.mark.parametrize("finish", [np.ravel, lambda z: z])
def test_a_pair_of_grids(wrap, finish):
    def spot(xy, a, x0, y0):
        x, y = xy
        return finish(a * np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / 8))

    grids, others = (tuple(np.meshgrid(np.arange(n), np.arange(9.0))) for n in (12.0, 5.0))
    fit = fl.fit(wrap(spot), grids, spot(grids, 3, 8, 4), [1, 7, 5])

    assert fit.theta == pytest.approx([3, 8, 4])
    assert fit.predict(others) == pytest.approx(spot(others, 3, 8, 4))
    assert (fit.engine == "python") == (wrap is opaque)


@pytest.mark.parametrize(
    ("model", "is_pointwise"),
    [
        (lambda table, a, b: a * table["t"] + b * table.u.values, True),
        (lambda table, a, b: (table.values - table.values.mean(axis=0)) @ [a, b], False),
        (lambda table, a, b: a * table.t + b * table["kind"].map({"one": 0, "two": 1}), False),
    ],
)
def test_a_function_of_a_frame(model, is_pointwise):
    table = pd.DataFrame({"t": X, "u": X**2})
    table = table.assign(kind=["one", "two"] * 20) if "kind" in model.__code__.co_consts else table
    fit = fl.fit(model, table, model(table, 2, 3))

    assert fit.predict(table[5:9]) == pytest.approx(np.asarray(model(table[5:9], 2, 3)))
    assert (fit.model.whole is None) == is_pointwise


def test_starred_parameters_as_one_array():
    def series(x, c, *p):
        return c + sum(term * x ** (k + 1) for k, term in enumerate(p))

    fit = fl.fit(series, X, series(X, 1, 2, -1, 0.5), {"p": fl.unknown(3)})

    assert fit.params["p"] == pytest.approx([2, -1, 0.5])
    assert series(X, *fit.theta) == pytest.approx(fit.predict(X))


def test_the_functions_own_error_is_the_one_raised():
    with pytest.raises(NameError):
        fl.fit(lambda x, a: a * missing(x), X, Y)  # noqa: F821
    with pytest.raises(fl.FitlingError, match="another value on each call"):
        fl.fit(opaque(lambda x, a: a * x + np.random.default_rng().normal()), X, Y, [1])


@pytest.mark.parametrize("model", [hidden, blurred])
def test_its_curve_is_drawn_through_its_own_predictions(model, tmp_path):
    fit = fl.fit(model, X, Y, [2, 1, 1])
    x, drawn = fit.plot().lines[0].get_data()
    fit.report(tmp_path / "page.html")

    assert np.interp(X, x, drawn) == pytest.approx(model(X, *fit.theta))
    assert (len(x) > len(X)) == (model is hidden)


def test_a_shared_parameter_of_a_called_function_is_fitted():
    curves = [Y, 2 * Y[::-1].cumsum()[::-1] / 10, Y + 0.2 * np.cos(X)]
    called, compiled = (fl.fit_many(f, X, curves, [2, 1, 1], shared=["k"]) for f in (hidden, decay))

    assert called.params["k"] == pytest.approx(compiled.params["k"], rel=1e-4)
    assert called.stderr["k"] == pytest.approx(compiled.stderr["k"], rel=1e-3)


def test_a_complex_point_that_lacks_one_part_is_a_gap():
    z = impedance(X, 2, 10, 0.3)
    z[5] = np.nan

    assert fl.fit_many(impedance, X, [z], [1, 9, 0.4])[0].theta == pytest.approx([2, 10, 0.3])


@pytest.mark.parametrize(
    "in_hours",
    [
        lambda x: x / 60 if x.max() > 11 else x,
        lambda x: x / 60 if np.any(x > 11) else x,
        lambda x: x - min(x[0], 0),
    ],
)
def test_a_test_of_the_whole_array_counts_though_the_data_never_set_it_off(in_hours):
    def model(x, a, k):
        return a * np.exp(-k * in_hours(x))

    other = np.linspace(-2, 200, 30)
    x, by = np.append(X, other), np.repeat([0, 1], [len(X), len(other)])
    fits = fl.fit_many(model, x, np.append(model(X, 2, 0.3), model(other, 2, 0.3)), [1, 0.4], by=by)

    assert fits.params["k"] == pytest.approx([0.3, 0.3])
    assert fl.fit(model, X, model(X, 2, 0.3)).predict(other) == pytest.approx(model(other, 2, 0.3))


def test_the_function_predicts_where_a_fixed_rule_cannot():
    def fresnel(x, a, k):
        return np.array([a * quad(lambda u: math.cos(k * u * u), 0, t, limit=500)[0] for t in x])

    fit, far = fl.fit(fresnel, X, fresnel(X, 2, 0.5), [2.1, 0.49]), np.array([1.0, 30.0])

    assert fit.engine != "python" and fit.predict(far) == pytest.approx(fresnel(far, 2, 0.5))
    assert np.isfinite(fit.band(far)).all()


def test_integers_reach_a_function_that_needs_them():
    def poisson(counts, total, mean):
        return np.array([total * mean**n / math.factorial(n) for n in counts])

    def since(ns, a, k):
        return a * np.exp(-k * (ns - 1_700_000_000_000_000_000))

    counts, ns = np.arange(9), 1_700_000_000_000_000_000 + np.arange(0, 4000, 100)
    for model, x, truth in ((poisson, counts, [9, 2.5]), (since, ns, [2, 1e-3])):
        fit = fl.fit(model, x, model(x, *truth), 1.1 * np.array(truth))
        assert fit.theta == pytest.approx(truth)
        assert fit.predict(x[:3]) == pytest.approx(model(x[:3], *truth))


def test_x_may_be_nothing_and_a_log_holds_real_calls_alone():
    log = collections.deque(maxlen=99)

    def model(_, a):
        log.append(a)
        return a * X

    assert fl.fit(model, None, 3 * X).theta == pytest.approx([3])
    assert np.isfinite(np.array(log, float)).all()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda x, a: a * np.diff(x), r"shape \(39,\), but y has"),
        (lambda x, a: None, "returns nothing"),
    ],
)
def test_a_mistake_in_the_function_is_named(model, cause):
    with pytest.raises(fl.FitlingError, match=cause):
        fl.fit(model, X, Y)
