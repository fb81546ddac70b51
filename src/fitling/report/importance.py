"""Which inputs matter: how much worse a model gets when one is shuffled among the rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_BLOCKS, _BLOCKS_KEPT = 64, 24


def importances(error_of: Callable[[Any], float], x: Any, names: Sequence[str]) -> dict[str, float]:
    """Columns of x that share a name are shuffled together.

    Very many names are shuffled in blocks, and the blocks that matter most are halved in turn.
    """
    usual, shuffled = error_of(x), x[np.random.default_rng(0).permutation(len(x))]
    distinct, owners = np.unique(names, return_inverse=True)
    blocks, changed = (
        np.array_split(np.arange(len(distinct)), min(len(distinct), _BLOCKS)),
        x.copy(),
    )

    def rise(block: Any) -> float:
        columns = np.isin(owners, block)
        changed[:, columns] = shuffled[:, columns]
        error, changed[:, columns] = error_of(changed), x[:, columns]
        return error - usual

    while any(len(block) > 1 for block in blocks):
        kept = sorted(blocks, key=rise)[-_BLOCKS_KEPT:]
        blocks = [half for block in kept for half in np.array_split(block, 2) if len(half)]
    return {str(distinct[block[0]]): rise(block) for block in blocks}
