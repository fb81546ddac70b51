"""What Fitling chooses by itself must not change the meaning of the user's model or data."""

import numpy as np
import pandas as pd
import pytest

import fitling as fl

X = np.linspace(1, 10, 300)


def test_a_final_softmax_is_not_rescaled():
    x = np.random.default_rng(0).normal(size=(300, 2))
    y = np.eye(2)[(x[:, 0] > 0).astype(int)]
    network = fl.stack(fl.dense(2), fl.Block(fl.softmax, lambda shape: {}))
    shares = fl.fit(network, x, y).predict(x)
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-5)
    assert shares.min() >= 0


def test_a_first_logarithm_sees_x_as_it_is():
    network = fl.stack(fl.Block(np.log, lambda shape: {}), fl.dense(1))
    fit = fl.fit(network, X[:, None], 3 * np.log(X) + 1)
    np.testing.assert_allclose(fit.predict(X).ravel(), 3 * np.log(X) + 1, atol=0.05)


@pytest.mark.parametrize("options", [{"validation": np.float32(0.2)}, {"batch_size": 32}])
def test_a_formula_is_still_guessed_with_validation_or_batches(options):
    fit = fl.fit("a*sin(w*x)", X, 2 * np.sin(7 * X), **options)
    assert abs(fit.params["w"]) == pytest.approx(7)


def test_a_formula_reads_arrays_in_the_tables_order_and_rows_by_name():
    table = pd.DataFrame({"u": X, "v": np.cos(X)})
    fit = fl.fit("a*v + b*u", table, 2 * table.v + 3 * table.u)
    np.testing.assert_allclose(fit.predict(table.to_numpy()), fit.predict(table))
    assert fit.predict(pd.Series({"v": 1.0, "u": 0.0})) == pytest.approx(2)


def test_many_fits_take_the_rows_names_and_check_the_length_of_by():
    fits = fl.fit_many("a*x", X, pd.DataFrame([2 * X, 3 * X], index=["p", "q"]))
    np.testing.assert_allclose(fits.predict([1.0, 2.0], by="q"), [3, 6])
    with pytest.raises(fl.FitlingError, match="by has 1"):
        fits.predict([1.0, 2.0], by=["q"])


def test_a_start_at_the_minimum_has_converged_and_one_at_the_maximum_is_left():
    assert fl.minimize(lambda a: (a - 1) ** 2 + 5, [1.0]).converged
    assert fl.minimize(lambda a: np.cos(a), [0.0]).loss == pytest.approx(-1)
    assert fl.minimize(lambda a, b: a * a + (b * b - 1) ** 2, [1.0, 0.0]).loss < 1e-12
    assert fl.minimize(lambda a: 1 + np.maximum(a, 0) ** 0 * np.tanh(a), [50.0]).status == "stuck"


def test_a_parameter_of_another_scale_is_not_overlooked():
    fit = fl.minimize(lambda a, b: (a - 2) ** 2 + (b / 1e12 - 3) ** 2 + 1, [0.0, 0.0])
    np.testing.assert_allclose(fit.theta, [2, 3e12], rtol=1e-4)


def test_the_size_of_one_example_is_not_taken_for_the_columns():
    with pytest.raises(fl.FitlingError, match="one example at a time"):
        fl.fit(lambda x, a: a * x / x.size, X, X)


def test_the_users_own_except_cannot_hide_a_branch():
    def model(x, a):
        try:
            return a * x if x > 5 else a
        except Exception:
            return a

    with pytest.raises(fl.FitlingError, match=r"np\.where"):
        fl.fit(model, X, X)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_hand_written_network_learns_from_columns_of_any_scale(is_transposed):
    z = np.random.default_rng(0).normal(size=(1000, 3))
    x, y = z * [1e-3, 1, 1e4] + [5, 2000, 0], abs(z[:, 0]) + z[:, 1] * z[:, 2]

    def network(x, W, b, c, offset):
        return np.maximum((x @ W if is_transposed else W @ x) + b, 0) @ c + offset

    shape = (3, 24) if is_transposed else (24, 3)
    fit = fl.fit(network, x, y, [fl.unknown(*shape), fl.unknown(24), fl.unknown(24), None])
    loss = np.mean((np.array([network(row, *fit.theta) for row in x]) - y) ** 2)
    assert loss == pytest.approx(fit.loss) and loss < 0.05 * y.var()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fl.search(lambda rate: rate, {"rate": 0.1}), "list of values"),
        (lambda: fl.Block(np.log, {}), "two functions"),
        (lambda: fl.curve_fit(lambda x, a: a * x, X, X, bounds=5), "a pair"),
        (lambda: fl.curve_fit(lambda x, a: a * x, X, X, bounds=(0, None)), "np.inf"),
        (lambda: fl.Regressor().fit({"u": 1.0}, [1.0]), "list of values"),
        (lambda: fl.Classifier(class_weight="even").fit(X[:, None], X > 5), "class_weight"),
    ],
)
def test_a_slip_in_an_argument_is_named(call, cause):
    with pytest.raises(fl.FitlingError, match=cause):
        call()


def test_groups_that_are_dates_are_found_after_loading(tmp_path):
    days = pd.date_range("2024-01-01", periods=2)
    fl.fit_many("a*x", X, pd.DataFrame([2 * X, 3 * X], index=days)).save(tmp_path / "fits")
    assert fl.load(tmp_path / "fits")[days[1]].params["a"] == pytest.approx(3)
