"""Formulas as text."""

import numpy as np
import pandas as pd
import pytest
from curves import GRID, X, Y

import fitling as fl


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
        ("a * b", "uses no input"),
        ("2 * time", "no parameters"),
        ("a" + "+time" * 1000, "too long"),
        ("-" * 900 + "a*time", "too long"),
    ],
)
def test_formulas_are_refused_with_the_cause(formula, cause):
    with pytest.raises(fl.FitlingError, match=cause):
        fl.fit(formula, {"time": X}, Y)


def test_a_formula_reads_arrays_in_the_tables_order_and_rows_by_name():
    table = pd.DataFrame({"u": GRID, "v": np.cos(GRID)})
    fit = fl.fit("a*v + b*u", table, 2 * table.v + 3 * table.u)
    np.testing.assert_allclose(fit.predict(table.to_numpy()), fit.predict(table))
    assert fit.predict(pd.Series({"v": 1.0, "u": 0.0})) == pytest.approx(2)
