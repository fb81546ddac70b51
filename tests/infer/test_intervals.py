"""Intervals and criteria, against SciPy's optimizers and distributions, and published values."""

import math
import pickle

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats
from scipy.special import expit, log_softmax

import fitling as fl

T = np.linspace(0, 4, 14)
Y = np.random.default_rng(0).normal(2 * np.exp(-0.9 * T) + 0.3, 0.12)
SIGMA = np.linspace(0.08, 0.2, 14)
DAYS, DEMAND = [1, 2, 3, 4, 5, 7], [8.3, 10.3, 19, 16, 15.6, 19.8]  # Marske (1967)


def decay(t, a, k, c):
    return a * np.exp(-k * t) + c


def least(objective, start):
    options = {"xatol": 1e-9, "fatol": 1e-12, "maxfev": 5000}
    return optimize.minimize(objective, start, method="Nelder-Mead", options=options).fun


def rises(fit, ends, squares):
    """Of `squares(value, a, c)` at each end, over the fit's least."""
    start = fit.params["a"], fit.params["c"]
    return np.array([least(lambda p, v=v: squares(v, *p), start) for v in ends]) - fit.chi2


@pytest.mark.parametrize("engine", ["auto", "numpy", "python"])
@pytest.mark.parametrize("absolute", [False, True])
def test_the_loss_at_a_profiles_ends_is_at_the_cutoff(engine, absolute):
    fit = fl.fit(decay, T, Y, [1, 1, 0], sigma=SIGMA, absolute_sigma=absolute, engine=engine)

    def squares(k, a, c):
        return np.sum(((decay(T, a, k, c) - Y) / SIGMA) ** 2)

    cutoff = stats.chi2.ppf(0.9, 1) if absolute else stats.f.ppf(0.9, 1, 11) * fit.chi2 / 11
    assert rises(fit, fit.interval("k", 0.9), squares) == approx([cutoff] * 2, rel=1e-4)
    first_slopes = fit.interval("a * k", 0.9)
    found = rises(fit, first_slopes, lambda slope, a, c: squares(slope / a, a, c))
    assert found == approx([cutoff] * 2, rel=1e-3)
    half_lives = np.log(2) / np.array(fit.interval("k"))[::-1]
    assert fit.interval("log(2) / k") == approx(half_lives, rel=1e-4)


def test_the_oxygen_demands_rate_is_positive_and_its_level_may_have_no_end():
    fit = fl.fit("A * (1 - exp(-k * x))", DAYS, DEMAND)

    assert fit.interval("k", method="linear")[0] < 0
    assert fit.interval("k") == approx((0.1314, 1.8082), abs=2e-3)
    assert fit.interval("A", 0.99)[1] == fit.interval("k", 0.99)[1] == np.inf
    assert "0.13 to 1.81" in str(fit) and "chi-square 6.5 on 4" in str(fit)


def test_bounds_fixed_values_and_redundant_parameters():
    fit = fl.fit(decay, T, Y, bounds={"k": (0.9, 1.0)}, fixed={"c": 0.3})
    product = fl.fit("a * b * x + c", T, Y)
    line = stats.linregress(T, Y)

    assert fit.interval("k") == (0.9, 1.0) and fit.interval("c") == (0.3, 0.3)
    assert fit.interval("2 * k") == approx((1.8, 2.0)) and fit.derive("c + 1") == (1.3, 0)
    assert min(fit.interval("k", method="bootstrap")) >= 0.9 and np.isnan(fit.correlation[2, 0])
    assert product.interval("a") == (-np.inf, np.inf) and product.dof == 12
    assert product.derive("a * b") == approx((line.slope, line.stderr))
    reach = stats.t.ppf(0.975, 12) * line.stderr
    assert product.interval("a * b") == approx((line.slope - reach, line.slope + reach), rel=1e-4)


def test_a_profile_that_finds_a_better_optimum_says_so():
    x = np.linspace(0, 10, 30)
    y = np.exp(-((x - 6) ** 2)) + 0.9 * np.exp(-((x - 3.4) ** 2)) + 0.3 * np.sin(7 * x)
    local = fl.fit("exp(-(x - m)^2)", x, y, [3], optimizer=fl.levenberg_marquardt())

    with pytest.raises(fl.FitlingError, match=r"better optimum.*m = [56]\."):
        local.interval("m", 1 - 1e-12)


def test_a_lines_bootstrap_is_its_t_interval():
    fit = fl.fit(
        lambda x, w: w[0] * x + w[1], T, T + Y - decay(T, 2, 0.9, 0.3), {"w": fl.unknown(2)}
    )

    found, exact = (np.array(fit.interval("w", method=m)) for m in ("bootstrap", "linear"))

    assert (abs(found - exact) < 0.25 * fit.stderr["w"]).all()
    np.testing.assert_allclose(fit.interval("w"), exact, 1e-6)
    assert fit.interval("w[1]") == approx(tuple(exact[:, 1]))


def test_likelihoods_are_scipys():
    counts, trials = np.rint(100 * Y), np.arange(250, 264)
    free, known = (fl.fit(decay, T, Y, sigma=SIGMA, absolute_sigma=a) for a in (False, True))
    poisson = fl.fit(decay, T, counts, loss=fl.poisson_loss)
    binomial = fl.fit(
        "sigmoid(a + b * x)", T, counts / (trials + 5), loss=fl.binomial_loss, weights=trials + 5
    )

    expected = [
        stats.norm.logpdf(Y, free.predict(T), SIGMA * np.sqrt(free.chi2 / 14)),
        stats.norm.logpdf(Y, known.predict(T), SIGMA),
        stats.poisson.logpmf(counts, mean := poisson.predict(T)),
        stats.binom.logpmf(counts, trials + 5, binomial.predict(T)),
    ]

    for fit, terms, size in zip(
        (free, known, poisson, binomial), expected, (4, 3, 3, 2), strict=True
    ):
        assert fit.log_likelihood == approx(terms.sum())
        assert (fit.aic, fit.bic) == approx(size * np.array([2, np.log(14)]) - 2 * terms.sum())
    assert poisson.chi2 == approx(np.sum((counts - mean) ** 2 / mean))
    for fit in (poisson, binomial):
        gap = np.subtract(fit.interval("a", method="bootstrap"), fit.interval("a"))
        assert abs(gap).max() < 0.4 * fit.stderr["a"]


def test_logistic_regression_has_fishers_errors_by_either_loss():
    rng = np.random.default_rng(0)
    x = rng.normal(size=80)
    y = rng.random(80) < expit(0.5 + 1.5 * x)

    fit = fl.fit("a + b * x", x, y, loss=fl.cross_entropy_loss)
    shares = fl.fit("sigmoid(a + b * x)", x, y, loss=fl.binomial_loss)

    p, design = expit(fit.predict(x)), np.column_stack([np.ones(80), x])
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(design.T * p * (1 - p) @ design), 1e-6)
    assert (fit.aic, fit.dof, *fit.interval("b")) == approx(
        (shares.aic, 78, *shares.interval("b")), 1e-4
    )
    assert fit.interval("-a / b") == approx(shares.interval("-a / b"), rel=1e-3)
    assert shares.inverse(0.5)[0] == approx(fit.derive("-a / b")[0], rel=1e-5)


def test_a_softmax_has_errors_for_its_contrasts_alone():
    labels, x = np.repeat([0, 1, 2], [10, 20, 40]), np.zeros(70)

    fit = fl.fit(lambda x, b: b + x, x, labels, {"b": fl.unknown(3)}, loss=fl.cross_entropy_loss)

    assert np.isinf(fit.stderr["b"]).all()
    assert fit.derive("b[1] - b[0]") == approx((np.log(2), (1 / 10 + 1 / 20) ** 0.5), rel=1e-5)
    assert fit.log_likelihood == approx(log_softmax(fit.params["b"])[labels].sum())


def test_an_own_loss_gets_whites_errors_whatever_its_scale():
    fit = fl.fit("a + b * x", T, Y, loss=fl.Loss(lambda p, y: 7 * (p - y) ** 2))

    bread = np.linalg.pinv(np.column_stack([np.ones(14), T])) * (Y - fit.predict(T))
    np.testing.assert_allclose(fit.covariance, bread @ bread.T * 14 / 12, 1e-5)
    assert fit.interval("b") == fit.interval("b", method="linear")


def test_comparing_nested_models():
    small, large = (fl.fit(decay, T, Y, fixed=fixed) for fixed in ({"c": 0}, None))

    found = fl.compare(small, large)

    t = (small.chi2 / large.chi2 * 11 - 11) ** 0.5
    assert found["p_value"][1] == approx(2 * stats.t.sf(t, 11)) and np.isnan(found["p_value"][0])
    assert found["aic"].tolist() == [small.aic, large.aic]
    with pytest.raises(fl.FitlingError, match="other y"):
        fl.compare(small, fl.fit(decay, T, Y + 0.1))


def test_reading_x_back_from_a_line_gives_fiellers_interval():
    fit, line = fl.fit("a + b * x", T, y := 3 * T + Y), stats.linregress(T, y)

    x, low, high = fit.inverse(7)

    ends = np.array([low, high])
    variance = fit.chi2 / 12 * (1 + 1 / 14 + (ends - T.mean()) ** 2 / (14 * T.var()))
    assert x == approx((7 - line.intercept) / line.slope)
    assert abs(fit.predict(ends) - 7) == approx(stats.t.ppf(0.975, 12) * variance**0.5)
    curve = fl.fit(decay, T, Y)
    assert curve.inverse(curve.params["c"] + 0.02)[2] == np.inf
    with pytest.raises(fl.FitlingError, match="never reaches"):
        curve.inverse(-1)
    with pytest.raises(fl.FitlingError, match="more than once"):
        fl.fit("a * (x - 2)^2", T, (T - 2) ** 2 + Y / 9).inverse(2)


def test_a_file_keeps_the_criteria_and_says_what_needs_the_data(tmp_path):
    fit = fl.fit(decay, T, Y)
    fit.save(tmp_path / "m.fitling")

    for loaded in (fl.load(tmp_path / "m.fitling"), pickle.loads(pickle.dumps(fit))):
        assert (loaded.aic, loaded.chi2, loaded.inverse(1)) == (fit.aic, fit.chi2, fit.inverse(1))
        assert loaded.interval("1 / k", method="linear") == fit.interval("1 / k", method="linear")
        assert "(linear)" in str(loaded) and "(profile)" in str(fit)
        with pytest.raises(fl.FitlingError, match="needs the data"):
            loaded.interval("k")


@pytest.mark.slow
def test_data_that_have_changed_since_are_not_used():
    t = np.linspace(0, 4, 100_000)
    y, few = decay(t, 2, 1, 0) + np.sin(t**5), Y.copy()
    large, small = fl.fit(decay, t, y, [2, 1, 0]), fl.fit(decay, T, few)

    y *= 2
    few *= 2

    assert small.interval("k") == fl.fit(decay, T, Y).interval("k")
    with pytest.raises(fl.FitlingError, match="changed"):
        large.interval("k")


def test_each_of_many_fits_has_what_one_has():
    curves = np.array([Y, np.full(14, np.nan), Y[::-1] * 0.1 + Y])
    fits, one = fl.fit_many(decay, T, curves), fl.fit(decay, T, curves[2])

    for method in ("profile", "linear", "bootstrap"):
        ends = np.array(fits.interval("1 / k", method=method))
        assert ends[:, 2] == approx(one.interval("1 / k", method=method), rel=1e-4)
        assert np.isnan(ends[:, 1]).all()
    assert fits[2].interval("k") == approx(one.interval("k"), rel=1e-4)
    assert (fits.aic[2], fits[2].dof, fits.derive("a / k")[1][2]) == approx(
        (one.aic, 11, one.derive("a / k")[1]), rel=1e-4
    )


def test_shared_parameters_are_profiled_as_a_joint_fits_are():
    other = np.random.default_rng(1).normal(decay(T, 5, 0.9, 1), 0.12)
    fits = fl.fit_many(decay, T, [Y, other], shared=["k"])
    joint = fl.fit_jointly([(decay, T, Y), ("a2 * exp(-k * x) + c2", T, other)])

    for name, own in {"k": "k", "a": "a2", "a + c": "a2 + c2"}.items():
        assert fits[1].interval(name) == approx(joint.interval(own), rel=1e-4)
    assert (fits[0].dof, fits[0].aic) == approx((joint.dof, joint.aic))


STEPS, DOSES = np.arange(1.0, 7), [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30]


def test_a_formula_of_one_parameter_takes_its_values_over_that_ones_interval():
    straight = fl.fit("V * x / (K + x)", STEPS, [1.1, 1.9, 3.2, 3.7, 4.9, 5.5])
    bent = fl.fit(decay, STEPS - 1, [5, 4.7, 4.1, 3.8, 3.0, 2.6])
    oxygen = fl.fit("A * (1 - exp(-k * x))", DAYS, DEMAND)

    assert straight.interval("1 / K") == approx((0, 1 / straight.interval("K")[0]))
    assert straight.interval("log10(K)")[1] == np.inf
    assert oxygen.interval("abs(k - 0.6)") == approx((0, oxygen.interval("k")[1] - 0.6), abs=2e-3)
    low, high = bent.interval("1 / k")
    assert low < 1 / bent.params["k"] < high == approx(1 / bent.interval("k")[0])


def test_a_profile_does_not_leap_to_the_mirror_optimum():
    y = [105.1, 110.9, 99.5, 83.0, 66.0, 55.5, 22.8, 1.2]

    fit = fl.fit("b + (t - b) / (1 + (x / e)^h)", DOSES, y, [0, 100, 1, 1])

    assert fit.interval("h") == approx((0.09, 1.01), abs=0.02)


def test_separated_shares_still_bound_the_slope_and_the_median_dose():
    trials = np.full(5, 20)

    fit = fl.fit(
        "sigmoid(a + b * x)",
        [1, 2, 4, 8, 16],
        [0, 0, 0, 1, 1],
        loss=fl.binomial_loss,
        weights=trials,
    )

    assert 0 < fit.interval("b")[0] < 3 and "only profile" in fit.message
    assert fit.interval("-a / b", method="bootstrap") == (-np.inf, np.inf)


def test_x_is_not_read_from_a_pole_an_underflow_or_outside_the_domain():
    saturating = fl.fit("V * x / (K + x)", STEPS, [2, 3.1, 3.9, 4.2, 4.8, 4.9])
    counts = fl.fit("a * exp(-k * x)", np.arange(8), [9, 5, 4, 0, 2, 0, 1, 0], loss=fl.poisson_loss)
    called = fl.fit(
        lambda x, a, b: a + b * math.log(x), STEPS, 3 - np.log(STEPS) + Y[:6] / 9, engine="python"
    )

    assert saturating.predict(saturating.inverse(6.9)[0]) == approx(6.9)
    assert called.predict(called.inverse(2)[0]) == approx(2)
    assert counts.inverse(4)[1] == -np.inf
    for fit, reading in ((saturating, 7.5), (counts, 0)):
        with pytest.raises(fl.FitlingError, match="never reaches"):
            fit.inverse(reading)


def test_whether_a_parameter_is_shared_is_an_f_test():
    curves = [Y, np.random.default_rng(1).normal(decay(T, 5, 1.1, 1), 0.12)]
    common, apart = (fl.fit_many(decay, T, curves, shared=shared) for shared in (["k"], []))
    joint = fl.fit_jointly([(decay, T, Y), ("a2 * exp(-k2 * x) + c2", T, curves[1])])

    found = fl.compare(common, apart)

    ratio = (common[0].chi2 / joint.chi2 - 1) * 22
    assert (found["p_value"][1], found["aic"][1]) == approx(
        (stats.f.sf(ratio, 1, 22), joint.aic), 1e-4
    )
