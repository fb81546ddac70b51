"""What `fit` and `minimize` take, refuse and say."""

import numpy as np
import pytest
from curves import BOOK_X, BOOK_Y, GRID, X, Y, decay, line

import fitling as fl


def test_a_fit_that_learns_nothing_says_so():
    assert (
        "no better than the constant guess"
        in fl.fit(lambda x, w: w * x, [1, -1, 2, -2], [5, 6, 5, 6]).message
    )
    assert "constant guess" not in fl.fit(line, BOOK_X, BOOK_Y).message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"y": [1, 2]}, "x has 4 rows, but y has 2"),
        ({"x": [], "y": []}, "empty"),
        ({"y": [1, np.nan, 3, 4]}, "nan in row 1"),
        ({"x": list("abcd")}, "not a number"),
        ({"theta": [0, 0], "optimizer": fl.sgd(1), "updates": 2000}, "diverged"),
        ({"theta": [0, 0], "optimizer": fl.sgd(1), "updates": 30}, "diverged"),
        ({"theta": {"bb": 1}}, "Did you mean 'b'"),
        ({"theta": [1]}, "1 entries"),
        ({"theta": [5, 0], "bounds": {"w": (0, 1)}}, "outside its bounds"),
        ({"x": [1], "y": [2]}, "fewer data points"),
        ({"sigma": [1, 0, 1, 1]}, "sigma is 0.0 in row 1"),
        ({"weights": [1, -1, 1, 1]}, "negative"),
        ({"loss": fl.huber_loss}, "not a loss"),
        ({"loss": fl.cross_entropy_loss}, "labels are 0 or 1"),
        ({"optimizer": fl.adam}, "not an optimizer"),
        ({"epochs": 0}, "whole number"),
        ({"engine": "nativ"}, "Did you mean 'native'"),
    ],
)
def test_refusals(arguments, cause):
    with pytest.raises(fl.FitlingError, match=cause):
        fl.fit(line, **{"x": BOOK_X, "y": BOOK_Y, **arguments})


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fl.search(lambda rate: rate, {"rate": 0.1}), "list of values"),
        (lambda: fl.Block(np.log, {}), "two functions"),
        (lambda: fl.curve_fit(lambda x, a: a * x, GRID, GRID, bounds=5), "a pair"),
        (lambda: fl.curve_fit(lambda x, a: a * x, GRID, GRID, bounds=(0, None)), "np.inf"),
        (lambda: fl.Regressor().fit({"u": 1.0}, [1.0]), "list of values"),
        (lambda: fl.Classifier(class_weight="even").fit(GRID[:, None], GRID > 5), "class_weight"),
    ],
)
def test_a_slip_in_an_argument_is_named(call, cause):
    with pytest.raises(fl.FitlingError, match=cause):
        call()


def test_keyword_only_parameters_are_fitted_unless_they_have_defaults():
    def model(x, w, *, b, power=1.0):
        return w * x**power + b

    assert fl.fit(model, X, 3 * X + 1).params == pytest.approx({"w": 3, "b": 1})
    found = fl.fit(model, GRID, 3 * GRID**2 + 1, {"power": 1.5}).params
    assert found == pytest.approx({"w": 3, "b": 1, "power": 2})


def test_minimize_takes_fixed_values_and_refuses_options_about_data():
    fit = fl.minimize(lambda a, *, b: np.sum((a - b) ** 2), fixed={"b": [3.0, 5.0]})
    assert fit.vector == pytest.approx([4, 3, 5])
    with pytest.raises(fl.FitlingError, match="no batch_size"):
        fl.minimize(lambda a: a * a, batch_size=3)


def test_a_formula_given_a_batch_size_is_trained_in_batches():
    fit = fl.fit(decay, X, Y, batch_size=8)
    assert fit.history["update"][0] == 5
    assert fit.loss == pytest.approx(fl.fit(decay, X, Y).loss)


def test_options_that_the_method_has_no_use_for_are_named(tmp_path):
    fit = fl.fit(decay, X, Y, loss=fl.mae_loss, absolute_sigma=True, checkpoint=tmp_path / "state")
    assert "checkpoint was not used" in fit.message
    assert "absolute_sigma was not used" in fit.message


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: fl.Regressor(layers=[4], network=fl.dense(1)).fit({"x": X}, Y), "not both"),
        (lambda: fl.Regressor(keep=["xx"]).fit({"x": X}, Y), "no such column"),
        (lambda: fl.Forecaster(theta=[1]), "model of your own"),
        (lambda: fl.Forecaster().fit({"y": Y}, target="y").predict(1, {"z": [1]}), "has none"),
    ],
)
def test_options_that_would_do_nothing_are_refused(call, cause):
    with pytest.raises(fl.FitlingError, match=cause):
        call()
