"""Part-of-speech tagging on the English Web Treebank, beside CRFsuite, from the same dicts."""

from pathlib import Path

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
