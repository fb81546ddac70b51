"""One small model of each kind, and a question for each. Run it to add a new format's files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import fitling as fl
from fitling.files.model_file import VERSION

FOLDER = Path(__file__).parent / "models"
T = np.linspace(0, 4, 30)
SIGNALS = np.sin(np.outer(T, np.arange(6)))
TABLE = pd.DataFrame(
    {
        "t": np.where(T == 0, np.nan, T),
        "kind": ["a", "b", "c"] * 10,
        "day": pd.date_range("2024-01-01", periods=30),
    }
)
SENTENCES = [[{"word": "new"}, {"word": "york"}], [{"word": "big"}]]
SMALL = {"layers": (4,), "members": 2, "epochs": 20}


def recurrent():
    def last_state(x, W):
        return fl.scan(lambda h, item: (np.tanh(W @ h + item), None), np.zeros(2), x)[0]

    return fl.stack(
        fl.conv1d(2, 3, fl.relu), fl.Block(last_state, lambda shape: {"W": (2, 2)}), fl.dense(1)
    )


MAKERS = {
    "formula": lambda: fl.fit("a * exp(-k * x)", T, 2 * np.exp(-T) + 0.01 * np.cos(9 * T)),
    "network": lambda: fl.fit(recurrent(), SIGNALS, T, epochs=5),
    "fits": lambda: fl.fit_many("a * x + b", T, [T + np.cos(9 * T), 1 - T]),
    "regressor": lambda: fl.Regressor(**SMALL).fit(TABLE, np.sin(2 * T)),
    "classifier": lambda: fl.Classifier(**SMALL).fit(
        TABLE, np.where(abs(T - 2) > 1, "far", "near")
    ),
    "forecaster": lambda: fl.Forecaster().fit(TABLE.assign(y=np.sin(5 * T)), "day", "y"),
    "tagger": lambda: fl.Tagger().fit(SENTENCES, [["B", "I"], ["O"]]),
}
QUESTIONS = {
    "formula": lambda model: [*model.band(T[:3])[0], *model.theta, model.loss],
    "network": lambda model: model.predict(SIGNALS[:3]),
    "fits": lambda model: [*model.predict(T[:2]).ravel(), *model.stderr["a"]],
    "regressor": lambda model: model.predict(TABLE[:3]),
    "classifier": lambda model: model.predict_proba(TABLE[:3]).ravel(),
    "forecaster": lambda model: model.predict(2).iloc[:, 1:].to_numpy().ravel(),
    "tagger": lambda model: list(model.predict_marginals(SENTENCES)[0][1].values()),
}

if __name__ == "__main__":
    answers = {}
    for kind, make in MAKERS.items():
        model = make()
        model.save(FOLDER / f"{kind}-{VERSION}.fitling")
        answers[kind] = list(map(float, QUESTIONS[kind](model)))
    (FOLDER / f"answers-{VERSION}.json").write_text(json.dumps(answers, indent=1) + "\n")
