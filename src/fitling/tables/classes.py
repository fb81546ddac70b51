"""The classes of a target, and each label's position among them."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from fitling.data.labels import codes_among
from fitling.data.rows import Data
from fitling.errors import FitlingError
from fitling.graph.node import FLOAT64, Array

MOST_CLASSES = 1000


def classes_in(labels: Array) -> Array:
    classes = np.unique(labels)
    if len(classes) < 2:
        raise FitlingError(
            f"The target has only one class, {classes.tolist()}, so there is nothing to tell apart."
        )
    check_class_count(len(classes))
    return classes


def class_weights(
    given: Mapping[Hashable, float] | str | None, classes: Array, codes: Array
) -> Array | None:
    """One for each class. scikit-learn's own function would look for the class "007" under 7."""
    if given is None or given == "balanced":
        return None if given is None else len(codes) / len(classes) / np.bincount(codes)
    labels = classes.tolist()
    if not isinstance(given, Mapping) or (set(given) - set(labels) and set(labels) - set(given)):
        raise FitlingError(
            f'class_weight is "balanced", or a weight for some of the classes {labels[:10]}, not '
            f"{given!r:.80}."
        )
    positions = np.arange(len(labels))
    return Data.of(FLOAT64, positions, positions, [given.get(k, 1) for k in labels]).weights


def check_class_count(count: int) -> None:
    if count > MOST_CLASSES:
        raise FitlingError(
            f"The target has {count:,} classes, and the limit is {MOST_CLASSES:,}. Is it the right "
            "column?"
        )


def matched(labels: Array, classes: Array) -> Array:
    """Each label's class, or -1. As with a cell, a file's class "0.5" is also the number 0.5."""
    positions, distinct = pd.factorize(labels)
    codes = pd.Index(classes, dtype=object).get_indexer(pd.Index(distinct, dtype=object))
    alike = codes_among(distinct.tolist(), classes.tolist()) - 1
    return np.append(np.where(codes < 0, alike, codes), -1)[positions]


def codes_of(labels: Array, classes: Array) -> Array:
    codes = matched(labels, classes)
    if (codes < 0).any():
        unseen = list(dict.fromkeys(labels[codes < 0].tolist()))[:5]
        raise FitlingError(
            f"The labels {unseen} were not seen in training, whose classes are "
            f"{classes[:10].tolist()}. Spell them alike in both tables."
        )
    return codes
