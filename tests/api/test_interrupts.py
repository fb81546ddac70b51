"""An interrupted fit never passes for a finished one."""

import contextlib
import signal
import threading

import numpy as np
import pytest
from curves import GRID, decay, line

import fitling as fl

pytestmark = pytest.mark.usefixtures("attentive")
TABLE, FOR_EVER = {"x": GRID}, 10**7


@contextlib.contextmanager
def ctrl_c(after=1.0):
    """The body must end with KeyboardInterrupt, and leave no thread of its own running."""
    threads = set(threading.enumerate())
    timer = threading.Timer(after, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        timer.cancel()
    assert all(isinstance(new, threading.Timer) for new in set(threading.enumerate()) - threads)


def endless(rate):
    return fl.fit(line, GRID, GRID, [0, 0], optimizer=fl.sgd(rate), epochs=100 * FOR_EVER)


@pytest.mark.parametrize("threads", [1, 2])
def test_a_search_stops_with_all_its_trials(threads):
    with ctrl_c():
        fl.search(endless, {"rate": [1e-3] * 50}, threads=threads)


def test_an_estimator_raises_and_stays_as_it_was():
    model = fl.Classifier(epochs=2, members=1).fit(TABLE, GRID > 5)
    before = model.predict_proba(TABLE)
    with ctrl_c():
        model.set_params(epochs=FOR_EVER).fit({"other": GRID}, np.round(GRID))
    np.testing.assert_array_equal(model.predict_proba(TABLE), before)


def test_a_tagger_raises_and_stays_unfitted():
    tagger = fl.Tagger(epochs=FOR_EVER)
    with ctrl_c():
        tagger.fit([[{"word": "a"}, {"word": "b"}]], [["A", "B"]])
    assert not hasattr(tagger, "tags_")


def test_many_fits_raise():
    with ctrl_c(0.3):
        fl.fit_many(decay, GRID, np.tile(np.exp(-GRID), (3000, 1)), [1, 2, 3], engine="numpy")


@pytest.mark.parametrize("optimizer", [fl.levenberg_marquardt(), fl.lbfgs()])
def test_a_fit_returns_its_theta_with_that_status(optimizer, monkeypatch):
    def interrupt(runtime, done, planned, loss):
        raise KeyboardInterrupt

    monkeypatch.setattr("fitling.solve.runtime.Runtime.report", interrupt)
    fit = fl.fit(decay, GRID, np.exp(-GRID), [1, 2, 3], optimizer=optimizer)
    assert (fit.status, fit.converged) == ("interrupted", False)
    assert fit.loss == pytest.approx(np.mean((fit.predict(GRID) - np.exp(-GRID)) ** 2), abs=1e-12)
