"""Part-of-speech tagging on the English Web Treebank, beside CRFsuite, from the same dicts."""

from pathlib import Path

from harness import seconds, show

import fitling as fl
from fitling.files.conllu import Treebank, field_named


def features(words):
    lower = ["<start>", *(word.lower() for word in words), "<end>"]
    return [
        {
            "bias": 1.0,
            "word": own,
            "last3": own[-3:],
            "last2": own[-2:],
            "first2": own[:2],
            "title": word.istitle(),
            "upper": word.isupper(),
            "digit": word.isdigit(),
            "before": before,
            "after": after,
        }
        for word, before, own, after in zip(words, lower, lower[1:], lower[2:], strict=False)
    ]


def load(data_folder, part):
    treebank = Treebank.read(Path(data_folder, "sequences", f"en_ewt-ud-{part}.conllu"))
    return list(map(features, treebank.field(field_named("FORM")))), treebank.field(
        field_named("UPOS")
    )


def taggers(data_folder):
    from sklearn_crfsuite import CRF

    training, test, rows = load(data_folder, "dev"), load(data_folder, "test"), []
    for name, tagger in {
        "CRFsuite, L-BFGS (c2 = 0.1, 100 iterations)": CRF(c2=0.1, max_iterations=100),
        "CRFsuite, averaged perceptron (10 iterations)": CRF(algorithm="ap", max_iterations=10),
        "Fitling": fl.Tagger(),
    }.items():
        times = [seconds(lambda tagger=tagger: tagger.fit(*training)) for _ in range(3)]
        rows.append([name, tagger.score(*test), times[0], min(times)])
    show(
        "Tagging (target: CRFsuite's accuracy at twice its speed, warm)",
        ["tagger", "accuracy", "cold, s", "warm, s"],
        rows,
    )
