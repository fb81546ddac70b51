"""Model files open whole, and are safe to receive."""

import contextlib
import copy
import json
import os
import pickle
import random
import warnings

import numpy as np
import pytest
from saved_models import FOLDER, MAKERS, QUESTIONS, SENTENCES, SIGNALS, TABLE, T

import fitling as fl
from fitling.files import model_file
from fitling.models.formula import Formula


@pytest.mark.parametrize("version", range(1, model_file.VERSION + 1))
@pytest.mark.parametrize("kind", MAKERS)
def test_files_of_every_released_format_open(kind, version):
    expected = json.loads((FOLDER / f"answers-{version}.json").read_text())[kind]

    found = QUESTIONS[kind](fl.load(FOLDER / f"{kind}-{version}.fitling"))

    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("kind", MAKERS)
def test_a_model_comes_back_as_it_was_saved(kind, tmp_path):
    model = MAKERS[kind]()
    model.save(tmp_path / "model")
    fl.load(tmp_path / "model").save(tmp_path / "again")

    loaded = fl.load(tmp_path / "again")

    assert type(loaded) is type(model)
    np.testing.assert_array_equal(QUESTIONS[kind](loaded), QUESTIONS[kind](model))


@pytest.mark.parametrize("kind", MAKERS)
def test_a_model_comes_back_from_a_pickle(kind):
    model = MAKERS[kind]()
    np.testing.assert_array_equal(
        QUESTIONS[kind](pickle.loads(pickle.dumps(model))), QUESTIONS[kind](model)
    )


def test_a_users_own_functions_pickle_with_their_model():
    own = fl.Block(lambda x, w: w @ x, lambda shape: {"w": shape})
    regressor = fl.Regressor(network=own, loss=fl.quantile_loss(0.9), epochs=2).fit(TABLE, T)
    forecaster = fl.Forecaster(2, lambda x, a: a * x[-1]).fit({"y": 1 + T}, target="y")
    tagger = fl.Tagger(fl.dense(3, lambda x: np.tanh(x)), epochs=2).fit(
        SENTENCES, [["B", "I"], ["O"]]
    )
    copies = pickle.loads(pickle.dumps([regressor, forecaster, tagger]))
    np.testing.assert_array_equal(copies[0].fit(TABLE, T).predict(TABLE), regressor.predict(TABLE))
    assert copies[1].backtest(2).mae == forecaster.backtest(2).mae
    assert copies[2].predict_marginals(SENTENCES) == tagger.predict_marginals(SENTENCES)


def test_damage_is_noticed(tmp_path):
    content, rng = (FOLDER / "formula-1.fitling").read_bytes(), random.Random(0)
    for place in rng.sample(range(len(content)), 100):
        for damaged in (
            content[:place],
            content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :],
        ):
            (tmp_path / "model").write_bytes(damaged)
            with pytest.raises(fl.FitlingError, match="damaged"):
                fl.load(tmp_path / "model")


def test_a_newer_format_is_named(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(model_file, "VERSION", 99)
        model_file.write(tmp_path / "model", "fit", {})

    with pytest.raises(fl.FitlingError, match="version 99"):
        fl.load(tmp_path / "model")


def places_in(value):
    keys = (
        value.keys()
        if isinstance(value, dict)
        else range(len(value))
        if isinstance(value, list)
        else ()
    )
    for key in keys:
        yield value, key
        yield from places_in(value[key])


ODD_VALUES = [
    None,
    -1,
    0,
    1,
    2,
    5,
    2**27,
    10**30,
    0.5,
    "",
    "exp",
    "take",
    "bool",
    [],
    [2**20, 2**20],
    [[0, 9, 9]],
    {},
    np.zeros(3),
    np.zeros((), np.int8),
]


USES = {"formula": lambda fit: fit.band(T), "fits": lambda fits: (fits.table(), fits.predict(T))}


@pytest.mark.parametrize("kind", MAKERS)
def test_a_forged_file_loads_or_is_refused(kind, tmp_path):
    """These have a right checksum, so they reach the readers. What loads must also work."""
    names = ["fit", "fits", "regressor", "classifier", "forecaster", "tagger"]
    saved_as, record = model_file.read(
        FOLDER / f"{kind}-1.fitling", {name: lambda r, name=name: (name, r) for name in names}
    )
    rng, refusals = random.Random(1), 0
    for _ in range(int(os.environ.get("FITLING_FUZZ_RUNS", 150))):
        forged = copy.deepcopy(record)
        holder, key = rng.choice(list(places_in(forged)))
        holder[key] = rng.choice(ODD_VALUES)
        model_file.write(tmp_path / "model", saved_as, forged)
        try:
            model = fl.load(tmp_path / "model")
        except fl.FitlingError:
            refusals += 1
        else:
            with contextlib.suppress(fl.FitlingError), warnings.catch_warnings(action="ignore"):
                repr(model)
                USES.get(kind, QUESTIONS[kind])(model)
            if kind == "network":
                with contextlib.suppress(fl.FitlingError):
                    predictor = type(model._predictor).from_record(
                        forged["predictor"], fl.engines.Hardware("native")
                    )
                    np.testing.assert_allclose(
                        predictor(SIGNALS), model.predict(SIGNALS), rtol=1e-3, atol=1e-3
                    )
    assert refusals > 10


def test_any_text_is_a_formula_or_is_refused():
    words = "x a 1 2.5 1e999 9 exp where lambda v0 _ if j é ² 0x 1_ ** =="
    pieces = [*words.split(), *"()()[]+-*/^,.<=`': \n\0"]
    rng, formulas = random.Random(2), 0
    for _ in range(100 * int(os.environ.get("FITLING_FUZZ_RUNS", 150))):
        text = "".join(rng.choices(pieces, k=rng.randint(1, 7)))
        with contextlib.suppress(fl.FitlingError):
            names = Formula(text).names
            formulas += 1
            fl.mse_loss(text)([1, 2], [1, 2])({name: 1 for name in names if name != "x"})
    assert formulas > 100


def test_a_failed_save_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "model").write_text("earlier")
    monkeypatch.setattr(os, "fsync", no_space)

    with pytest.raises(fl.FitlingError, match="No space left"):
        fl.load(FOLDER / "formula-1.fitling").save(tmp_path / "model")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model", "earlier")]
