"""The classes of a target, and each label's position among them."""

from __future__ import annotations

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import type_of_target

from fitling.errors import FitlingError
from fitling.graph.node import Array

MOST_CLASSES = 1000


def classes_in(labels: Array) -> Array:
    classes = np.unique(labels)
    if len(classes) and type_of_target(classes[:20], raise_unknown=True) == "continuous":
        raise FitlingError(
            "Unknown label type: continuous. For a target that is a quantity, use regression."
        )
    if len(classes) < 2:
        raise FitlingError(
            f"The target has only one class, {classes.tolist()}, so there is nothing to tell apart."
        )
    check_class_count(len(classes))
    return classes


def check_class_count(count: int) -> None:
    if count > MOST_CLASSES:
        raise FitlingError(
            f"The target has {count:,} classes, and the limit is {MOST_CLASSES:,}. Is it the right "
            "column?"
        )


def codes_of(labels: Array, classes: Array) -> Array:
    codes = pd.Index(classes).get_indexer(labels)
    if (codes < 0).any():
        unseen = list(dict.fromkeys(labels[codes < 0].tolist()))[:5]
        raise FitlingError(
            f"The labels {unseen} were not seen in training, whose classes are "
            f"{classes[:10].tolist()}. Spell them alike in both tables."
        )
    return codes
