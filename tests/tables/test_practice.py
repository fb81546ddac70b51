"""Honest splits, intervals, scores for each class, free text and effects."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import fitling as fl
from fitling.data import words
from fitling.data.rows import Data
from fitling.files.tables import open_table
from fitling.report.importance import importances
from fitling.tables import job, learner, linear
from fitling.tables.calibration import Calibration
from fitling.tables.job import Roles, TableJob
from fitling.tables.pages import effect_of
from fitling.tables.splits import folds

SMALL = {"layers": (16,), "members": 3, "epochs": 30}


@pytest.mark.parametrize("seed", range(20))
def test_no_group_lies_on_both_sides_of_a_fold(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.geometric(0.05, rng.integers(2, 40))
    groups = np.arange(len(sizes)).repeat(sizes)
    for spans in zip(*folds(groups, rng.integers(1, 14)), strict=True):
        learnt, checked = ({*groups[(k + np.arange(n)) % len(groups)]} for k, n in spans)
        assert learnt and checked and not learnt & checked


def visits():
    """A patient's numbers tell who it is, and y is that patient's own noise."""
    rng = np.random.default_rng(0)
    patients = pd.DataFrame(rng.normal(size=(100, 5)), columns=[*"abcdy"])
    rows = patients.rename_axis("patient").reset_index().iloc[np.arange(1000) % 100]
    return rows.assign(day=rng.integers(0, 50, 1000))


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("roles", [{"group": "patient"}, {"time": "day"}])
def test_what_is_held_out_is_never_learnt_from(roles, is_streamed, tmp_path, monkeypatch):
    visits().to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setattr(job, "MOST_CELLS_IN_MEMORY", 1000 if is_streamed else 10**6)
    (name,) = roles.values()
    with open_table(tmp_path / "t.csv") as file:
        work = TableJob(file, Roles("y", **roles), seed=0)
        _, training, held_out, rows = work._fit(job.Choices((8,), epochs=2), True, None)

    learnt, later = (part.frame[name].astype(int) for part in (training, held_out))
    assert rows == 1000 and 150 < len(later) < 250 and not {*learnt} & {*later}
    assert "group" in roles or learnt.max() < later.min()


def test_groups_make_intervals_honest_for_new_patients():
    rows, new = visits(), np.random.default_rng(1).normal(size=(2000, 5))
    model = fl.Regressor(layers=(64,), epochs=30).fit(
        rows[[*"abcd", "patient"]], rows.y, groups="patient"
    )

    low, high = model.predict_interval(pd.DataFrame(new[:, :4], columns=[*"abcd"]))

    assert 0.8 < np.mean((low < new[:, 4]) & (new[:, 4] < high)) < 0.97
    with pytest.raises(fl.FitlingError, match="one group"):
        model.fit(rows[["a"]], rows.y, groups=[1] * 1000)


def test_intervals_cover_widen_with_the_noise_and_are_saved(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 10, (16_000, 1))
    y = x[:, 0] * rng.gamma(9, 1 / 9, len(x))
    fl.Regressor(**SMALL).fit(x[:8000], y[:8000]).save(tmp_path / "m")

    low, high = fl.load(tmp_path / "m").predict_interval(x[8000:], level=0.8)

    for part in (x[8000:, 0] < 4, x[8000:, 0] > 7):
        assert np.mean(((low < y[8000:]) & (y[8000:] < high))[part]) == pytest.approx(0.8, abs=0.04)


def test_too_few_rows_promise_nothing():
    calibration = Calibration.of(np.zeros(19), np.arange(19.0) - 9, has_classes=False)
    assert np.ravel(calibration.interval(np.ones(1), 0.9)).tolist() == [-8, 10]
    assert np.isinf(calibration.interval(np.ones(1), 0.95)).all()
    with pytest.raises(fl.FitlingError, match="probability"):
        calibration.interval(np.ones(1), 90)


def test_scores_for_each_class_are_scikit_learns_and_sets_cover():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 3)).round()
    y = np.argmax(x + rng.gumbel(size=x.shape), axis=1)
    model = fl.Classifier(**SMALL).fit(x[:2000], y[:2000])
    x, y = x[2000:], y[2000:]

    found = pd.DataFrame(model.scored(x, y).by_class()).T

    precision, recall, _, _ = metrics.precision_recall_fscore_support(
        y, model.predict(x), average=None
    )
    areas = metrics.roc_auc_score(y, model.predict_proba(x), multi_class="ovr", average=None)
    np.testing.assert_allclose(found[["precision", "recall", "auc"]].T, [precision, recall, areas])
    assert model.predict_set(x)[np.arange(2000), y].mean() == pytest.approx(0.9, abs=0.04)


def test_free_text_is_learnt_from_and_its_noise_is_not(tmp_path):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice([*"abcdefgh"], 5)) for _ in range(300)]
    is_bad, x = rng.random(1500) < 0.5, rng.uniform(-3, 3, 1500)
    notes = [" ".join(rng.permutation([*rng.choice(words, 6), "Broken!" * int(b)])) for b in is_bad]
    rows = pd.DataFrame({"note": notes, "x": x, "code": [f"K-{k}" for k in range(1500)]})
    y = 2 * is_bad + np.sin(2 * x)

    model = fl.Regressor(**SMALL).fit(rows[:1200], y[:1200])
    model.save(tmp_path / "m")

    assert list(model.dropped_) == ["code"]
    assert fl.load(tmp_path / "m").score(rows[1200:], y[1200:]) > 0.93
    assert b"broken" not in (tmp_path / "m").read_bytes().lower()


def test_an_effect_is_the_curve_that_made_the_data():
    x = np.random.default_rng(0).uniform(-1, 1, (2000, 2))
    model = fl.Regressor(**SMALL).fit(x, x[:, 0] ** 2 + x[:, 1]).model_

    values, means = effect_of(model, x, model.encoding.sources[0])

    np.testing.assert_allclose(means[:, 0], values**2 + x[:200, 1].mean(), atol=0.1)


def test_the_columns_that_matter_are_found_among_a_thousand_in_few_tries():
    x, tries = np.random.default_rng(0).normal(size=(100, 1000)), []

    def error(shuffled):
        tries.append(1)
        return np.mean(((shuffled - x)[:, [3, 500, 999]] @ [1, 2, 3]) ** 2)

    rises = importances(error, x, [f"c{k}" for k in range(1000)])

    assert sorted(rises, key=rises.get)[-3:] == ["c3", "c500", "c999"] and len(tries) < 300


def test_labels_keep_their_names_in_an_input():
    X = pd.DataFrame({"version": ["1.1", "1.10"] * 30, "region": ["NA", "EU", "AS"] * 20})
    model = fl.Regressor(epochs=1).fit(X.astype("category"), np.arange(60.0) % 6)

    assert model.model_.encoding.sources[1].levels == ["AS", "EU", "NA"]
    with pytest.raises(fl.FitlingError, match="dtype=str"):
        model.predict(X.astype({"version": float}))


def test_a_large_table_in_memory_is_streamed_and_keeps_a_rare_class(monkeypatch):
    for name, value in {
        "MOST_CELLS_IN_MEMORY": 100,
        "_FEW_ROWS": 100,
        "CELLS_IN_A_SAMPLE": 600,
    }.items():
        monkeypatch.setattr(learner, name, value)
    x = np.sort(np.random.default_rng(0).normal(size=(3000, 2)), axis=0)
    labels = np.append(np.where(x[:-1, 0] > 0, "high", "low"), "rare")
    model = fl.Classifier(members=1, epochs=20).fit(x, labels)
    assert model.classes_.tolist() == ["high", "low", "rare"]
    assert model.score(x, labels) > 0.97


def test_layers_may_be_an_array():
    x = np.random.default_rng(0).normal(size=(40, 2))
    one, other = (fl.Regressor(layers=own, epochs=1) for own in (np.array([4, 3]), [4, 3]))
    np.testing.assert_array_equal(*(model.fit(x, x[:, 0]).predict(x) for model in (one, other)))


def test_the_linear_model_keeps_all_of_a_rare_class(monkeypatch):
    monkeypatch.setattr(linear, "_MOST_ROWS", 8000)
    x = np.random.default_rng(0).normal(size=(40_000, 4))
    x[:60] += 1
    y = np.arange(len(x)) < 60

    found = linear.Linear.fit(Data(x, y * 1.0), [], classes=2)

    peer = LogisticRegression(tol=1e-8).fit(x, y)
    np.testing.assert_allclose(np.diff(found.weights).T, peer.coef_, atol=0.2)
    np.testing.assert_allclose(np.diff(found.intercept), peer.intercept_, atol=0.3)


@pytest.mark.parametrize("labels", [[False, True], [0.5, 1.5]])
def test_a_files_classes_match_those_that_pandas_reads(labels, tmp_path):
    rows = pd.DataFrame({"x": np.arange(60.0) % 20}).assign(y=lambda t: np.take(labels, t.x > 9))
    rows.to_csv(tmp_path / "t.csv", index=False)
    with open_table(tmp_path / "t.csv") as file:
        choices = job.Choices((8,), 30, "balanced")
        TableJob(file, Roles("y"), 0).run(None, None, choices).table.save(tmp_path / "model")

    model = fl.load(tmp_path / "model")

    assert model.score(rows, rows.y) > 0.9
    assert labels[1] is not True or model.classes_.tolist() == labels


def test_a_loaded_estimator_does_not_quietly_fit_another_model(tmp_path):
    x, y = np.arange(40.0)[:, None], np.arange(40) % 2
    small = {"members": 1, "epochs": 1}
    fl.Classifier(class_weight={0: 1, 1: 5}, **small).fit(x, y).save(tmp_path / "weighed")
    fl.Regressor(loss=fl.mae_loss, **small).fit(x, y).save(tmp_path / "own")

    assert fl.load(tmp_path / "weighed").class_weight == {0: 1, 1: 5}
    with pytest.raises(fl.FitlingError, match="not kept in the model file"):
        fl.load(tmp_path / "own").fit(x, y)


def test_a_few_words_keep_their_own_codes():
    vocabulary = [
        "good",
        "bad",
        "fine",
        "awful",
        "nice",
        "poor",
        "the",
        "a",
        "of",
        "and",
        "cat",
        "dog",
        "sun",
        "rain",
        "tree",
        "road",
    ]
    meaning = words.meaning_as_text("note", [f"{a} {b}" for a in vocabulary for b in vocabulary])
    assert len(set(words.hashed(vocabulary, meaning)[:, 0])) == len(vocabulary)
