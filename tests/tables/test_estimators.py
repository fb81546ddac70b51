import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fitling as fl
from fitling.tables.base import UnknownCategoryWarning

QUICK = {"layers": (16,), "members": 2, "epochs": 25}


@parametrize_with_checks([fl.Regressor(**QUICK), fl.Classifier(**QUICK)])
def test_scikit_learns_conventions(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def shop():
    rng, rows = np.random.default_rng(0), 600
    table = pd.DataFrame(
        {
            "order_id": rng.permutation(rows) + 5000,
            "note": [f"note {k}" for k in range(rows)],
            "size": rng.uniform(-2, 2, rows),
            "colour": rng.choice(["a", "b", "c"], rows),
            "gift": rng.random(rows) < 0.5,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, rows), "D"),
            "same": 1,
        }
    )
    y = (
        table["size"] ** 2
        + 3 * (table.colour == "b")
        + table.gift
        + 2 * (table.day.dt.day_of_week > 4)
    )
    table.loc[:30, "size"], y[:31] = np.nan, 10
    return table, y, fl.Regressor().fit(table[:500], y[:500])


def test_a_raw_table_needs_no_preparing(shop):
    table, y, model = shop

    assert model.score(table[500:], y[500:]) > 0.93
    assert model.predict(table[:5]) == pytest.approx([10] * 5, abs=1)
    assert {name: reason.split(":")[0] for name, reason in model.dropped_.items()} == {
        "order_id": "an identifier",
        "note": "an identifier",
        "same": "constant",
    }


def test_columns_and_categories_keep_their_meaning(shop, tmp_path):
    table, _, model = shop
    is_later = table.colour != "a"
    reordered = table.loc[is_later, ["day", "gift", "colour", "size"]]
    expected = model.predict(table)[is_later]
    model.save(tmp_path / "model")

    for same in (model, pickle.loads(pickle.dumps(model)), fl.load(tmp_path / "model")):
        np.testing.assert_allclose(same.predict(reordered), expected)
    np.testing.assert_allclose(model.predict(pl.DataFrame(reordered.to_dict("list"))), expected)
    with pytest.warns(UnknownCategoryWarning, match="2 in 'colour'"):
        assert np.isfinite(model.predict(table[:2].assign(colour="z"))).all()
    with pytest.raises(fl.FitlingError, match="Did you mean 'color'"):
        model.predict(table.rename(columns={"colour": "color"}))


def test_rounding_noise_is_not_magnified():
    x = np.linspace(0, 1, 200)
    table = np.column_stack([x, np.tile([0.3, float(np.float32(0.3))], 100)])

    assert fl.Regressor().fit(table, x).predict([[0.5, 0.31]]) == pytest.approx([0.5], abs=0.02)
    assert fl.fit(fl.stack(fl.dense(8, fl.relu), fl.dense(1)), table, x).predict(
        [0.5, 0.31]
    ) == pytest.approx(0.5, abs=0.02)


def test_a_noisy_linear_table_does_not_suffer():
    rng = np.random.default_rng(1)
    x, weights = rng.normal(size=(2200, 10)), rng.normal(size=10)
    y = x @ weights + rng.normal(0, 3, 2200)
    least_squares = np.mean((x[200:] @ np.linalg.lstsq(x[:200], y[:200])[0] - y[200:]) ** 2)

    assert (
        np.mean((fl.Regressor().fit(x[:200], y[:200]).predict(x[200:]) - y[200:]) ** 2)
        < 1.05 * least_squares
    )


def test_numbers_as_text_never_become_categories():
    table = pd.DataFrame({"dose": [f"{k},5" for k in range(39)] + ["n/a"]})

    assert (
        fl.Regressor(**QUICK).fit(table, np.arange(40.0)).model_.encoding.sources[0].kind
        == "number"
    )
    with pytest.raises(fl.FitlingError, match="In row 39, the column 'dose' holds 'oops'"):
        fl.Regressor().fit(table.replace("n/a", "oops"), np.arange(40.0))


def test_an_own_network_loss_and_validation_set():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(1500, 1))
    y = 100 + 10 * x[:, 0] + rng.normal(0, 5, 1500)
    model = fl.Regressor(
        network=fl.stack(fl.dense(8, np.tanh), fl.dense(1)), loss=fl.quantile_loss(0.9), members=2
    )

    model.fit(x[:1000], y[:1000], validation=(x[1000:], y[1000:]))

    assert np.mean(y < model.predict(x)) == pytest.approx(0.9, abs=0.03)


def test_class_weights_shift_the_probabilities():
    rng = np.random.default_rng(3)
    x, y = rng.normal(size=(1000, 1)), np.where(rng.random(1000) < 0.1, "rare", "usual")

    plain, balanced = (
        fl.Classifier(class_weight=weight, **QUICK).fit(x, y).predict_proba(x)[:, 0].mean()
        for weight in (None, "balanced")
    )

    assert (plain, balanced) == pytest.approx((0.1, 0.5), abs=0.06)


def test_pipelines_and_grid_search():
    x = np.random.default_rng(4).normal(size=(120, 2))
    pipeline = make_pipeline(StandardScaler(), fl.Classifier(**QUICK))

    search = GridSearchCV(pipeline, {"classifier__layers": [(16,), (8, 8)]}, cv=2).fit(
        x, x[:, 0] > 0
    )

    assert search.best_score_ > 0.9
