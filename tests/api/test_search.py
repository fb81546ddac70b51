"""`search` and `accuracy`."""

import pytest
from curves import BOOK_X, BOOK_Y, line

import fitling as fl


def test_search_returns_every_trial():
    def attempt(rate, updates):
        return fl.fit(line, BOOK_X, BOOK_Y, [0, 0], optimizer=fl.sgd(rate), updates=updates)

    trials = fl.search(attempt, {"rate": [0.001, 0.05, 5], "updates": [20, 200]})
    drawn = fl.search(lambda p: (p - 3) ** 2, {"p": lambda rng: rng.uniform(0, 5)}, trials=50)

    assert [bool(trial.error) for trial in trials] == [False] * 4 + [True] * 2
    assert trials.best.settings == {"rate": 0.05, "updates": 200}
    assert len(drawn) == 50
    assert drawn.best.settings["p"] == pytest.approx(3, abs=0.2)


def test_one_output_is_a_logit_or_a_probability():
    assert fl.accuracy([-2, 0.3, 4], [0, 1, 1]) == fl.accuracy([0.1, 0.6, 0.9], [0, 1, 1]) == 1
