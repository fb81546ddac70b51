"""Which inputs matter: how much worse a model gets when one is shuffled among the rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_MOST_INPUTS = 200


def importances(error_of: Callable[[Any], float], x: Any, names: Sequence[str]) -> dict[str, float]:
    """Columns of x that share a name are shuffled together."""
    usual, order, rises = error_of(x), np.random.default_rng(0).permutation(len(x)), {}
    for name in list(dict.fromkeys(names))[:_MOST_INPUTS]:
        shuffled = np.where([own == name for own in names], x[order], x)
        rises[name] = error_of(shuffled) - usual
    return rises
