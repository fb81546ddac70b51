"""Every export runs in ONNX Runtime, against `predict`."""

import sys
import zlib

import numpy as np
import onnxruntime
import pytest
import scipy.special
from random_functions import random_function
from saved_models import FOLDER, SIGNALS, TABLE, T
from test_tracing import FUNCTIONS

import fitling as fl


def run_exported(model, folder, inputs):
    fl.export(model, folder / "model.onnx")
    return onnxruntime.InferenceSession(str(folder / "model.onnx")).run(None, inputs)[0]


def unmoved_fit(function, x, theta):
    y = np.array([function(row, *theta) for row in x])
    return fl.fit(function, x, y, theta, optimizer=fl.sgd(0), updates=1), y


@pytest.mark.parametrize("seed", range(40))
def test_random_functions(seed, tmp_path):
    rng = np.random.default_rng(seed)
    function, shape, theta = random_function(rng)
    x = rng.normal(size=(3, *shape))
    fit, y = unmoved_fit(function, x, theta)

    np.testing.assert_allclose(run_exported(fit, tmp_path, {"x": x}), y, atol=1e-9)


@pytest.mark.parametrize(
    "function", [*FUNCTIONS[:-2], FUNCTIONS[-1], scipy.special.erfc, fl.sigmoid]
)
def test_numpys_functions(function, tmp_path):
    x = np.random.default_rng(0).normal(size=(5, 3, 4))
    fit, y = unmoved_fit(lambda x, gain: function(gain * x), x, [1.0])

    np.testing.assert_allclose(run_exported(fit, tmp_path, {"x": x}), y, atol=1e-6)


@pytest.mark.parametrize(("kind", "x"), [("formula", T), ("network", SIGNALS)])
def test_saved_fits(kind, x, tmp_path):
    fit = fl.load(FOLDER / f"{kind}-1.fitling")

    np.testing.assert_allclose(run_exported(fit, tmp_path, {"x": x}), fit.predict(x), atol=1e-5)


@pytest.mark.filterwarnings("ignore:Rows with an unknown category")
@pytest.mark.parametrize(
    ("kind", "method"), [("regressor", "predict"), ("classifier", "predict_proba")]
)
def test_table_models_with_their_preprocessing(kind, method, tmp_path):
    model, table = fl.load(FOLDER / f"{kind}-1.fitling"), TABLE.replace({"kind": {"c": "unseen"}})
    days = table.day.to_numpy("M8[D]").astype(float)

    found = run_exported(
        model, tmp_path, {"t": table.t.to_numpy(), "kind": table.kind.to_numpy(object), "day": days}
    )

    np.testing.assert_allclose(found, getattr(model, method)(table), atol=1e-9)


def test_free_text_goes_in_as_the_codes_that_the_manual_gives(tmp_path):
    rng = np.random.default_rng(0)
    words = [rng.choice([*"abcdefghijkl"], 4, replace=False) for _ in range(100)]
    table = {"note": list(map(" ".join, words))}
    model = fl.Regressor(layers=(4,), members=2, epochs=3).fit(table, ["a" in w for w in words])
    (text,), codes = model.model_.encoding.sources, np.zeros((100, 5))
    codes[:, :4] = [[1 + zlib.crc32(word.encode()) % text.buckets for word in w] for w in words]

    found = run_exported(model, tmp_path, {"note": codes})

    np.testing.assert_allclose(found, model.predict(table), atol=1e-9)


def test_what_cannot_be_exported_is_named(tmp_path, monkeypatch):
    with pytest.raises(fl.FitlingError, match="gammaln"):
        fl.export(fl.fit("a * gammaln(x)", T + 3, T), tmp_path / "model.onnx")
    with pytest.raises(fl.FitlingError, match="Forecaster"):
        fl.export(fl.load(FOLDER / "forecaster-1.fitling"), tmp_path / "model.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(fl.FitlingError, match=r'pip install "\.\[onnx\]"'):
        fl.export(fl.load(FOLDER / "formula-1.fitling"), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_the_far_tail_of_erfc_survives(tmp_path):
    x = np.linspace(-3, 20, 50)
    fit = fl.fit(lambda x, a: a * scipy.special.erfc(x), x, scipy.special.erfc(x))
    fl.export(fit, tmp_path / "tail.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "tail.onnx").run(None, {"x": x})
    np.testing.assert_allclose(found, scipy.special.erfc(x), rtol=1e-10)
