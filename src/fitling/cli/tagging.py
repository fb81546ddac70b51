"""`fitling fit` and `fitling predict` on CoNLL-U files."""

from __future__ import annotations

import itertools
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from fitling.api.pages import write_page
from fitling.cli.output import Result
from fitling.errors import FitlingError
from fitling.files.atomic import replacing
from fitling.files.conllu import FIELDS, Treebank, field_named
from fitling.report import plots, text
from fitling.report.page import Page
from fitling.tagging.tagger import Tagger
from fitling.tagging.words import word_features

_FORM, _HELD_OUT = field_named("FORM"), 0.2

Tagged = list[tuple[Any, list[str]]]


def _features(treebank: Treebank) -> list[Any]:
    return list(map(word_features, treebank.field(_FORM)))


def _tagged(path: Path, field: int, encoding: str) -> Tagged:
    treebank = Treebank.read(path, encoding)
    return list(zip(_features(treebank), treebank.field(field), strict=True))


def _words(sentences: Any) -> list[Any]:
    return list(itertools.chain(*sentences))


def fit_tagger(
    data: Path, target: str, test: Path | None, encoding: str, seed: int, **settings: Any
) -> Result:
    field = field_named(target)
    everything = _tagged(data, field, encoding)
    if test:
        training, held_out = everything, _tagged(test, field, encoding)
    else:
        shuffled = [everything[k] for k in np.random.default_rng(seed).permutation(len(everything))]
        count = max(round(_HELD_OUT * len(everything)), 1)
        training, held_out = shuffled[count:], shuffled[:count]
    seen = Counter(_words(tags for _, tags in training))
    if len(seen) < 2:
        raise FitlingError(
            f"The field {FIELDS[field]} has only {list(seen)} in the training sentences, so there "
            "is nothing to tell apart."
        )
    tagger = Tagger(seed=seed, progress=True, **settings).fit(*zip(*training, strict=True))
    tagger.about["field"] = field
    parts = {"training": training, "held out": held_out}
    wanted = {name: np.array(_words(tags for _, tags in part)) for name, part in parts.items()}
    found = {
        name: np.array(_words(tagger.predict([words for words, _ in part])))
        for name, part in parts.items()
    }
    constant = {
        name: float(np.mean(tags == seen.most_common(1)[0][0])) for name, tags in wanted.items()
    }
    accuracy = {name: float(np.mean(tags == found[name])) for name, tags in wanted.items()}
    table = [
        ["accuracy", *parts],
        *(
            [name, *(f"{share:.1%}" for share in row.values())]
            for name, row in (("constant guess", constant), ("tagger", accuracy))
        ),
    ]
    words = sum(len(tags) for _, tags in everything)
    heading = (
        f"Tagging {FIELDS[field]} ({len(seen)} tags): {len(everything):,} sentences, {words:,} "
        f"words, {len(held_out):,} sentences held out ({tagger.engine_} engine)."
    )
    tags, codes = np.unique([wanted["held out"], found["held out"]], return_inverse=True)
    actual, predicted = codes.reshape(2, -1)
    page = Page(f"A tagger of {FIELDS[field]}", [heading], {"Beside the constant guess": table})
    page.pictures["Confusion matrix (held out)"] = lambda ax: plots.confusion(
        ax, actual, predicted, tags
    )
    page.pictures["Loss in training"] = lambda ax: plots.losses(
        ax, tagger.history_, "negative log-likelihood"
    )
    summary = {
        "task": "tagging",
        "rows": words,
        "sentences": len(everything),
        "engine": tagger.engine_,
        "metric": "error rate",
        "test_error": 1 - accuracy["held out"],
        "baseline_error": 1 - constant["held out"],
        "accuracy": accuracy["held out"],
        "dropped": {},
    }
    return Result(
        [heading, "", text.table(table)], summary, tagger, lambda path: write_page(path, page)
    )


def tag_file(tagger: Tagger, data: Path, encoding: str, out: Path | None) -> None:
    """Writes the file again, with the field that the tagger learnt filled in."""
    if "field" not in tagger.about:
        raise FitlingError(
            "This tagger was fitted in Python on features of your own, so it predicts there."
        )
    treebank = Treebank.read(data, encoding)
    lines = treebank.with_field(tagger.about["field"], tagger.predict(_features(treebank)))
    if out is None:
        sys.stdout.writelines(lines)
        return
    with replacing(out) as temporary:
        temporary.write_text("".join(lines), encoding="utf-8")
