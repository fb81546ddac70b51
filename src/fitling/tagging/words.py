"""Features of words, for tagging text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any


def _shape(word: str) -> str:
    """Xx for "Paris", d.d for "3.14"."""
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word
    )
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))


def word_features(words: Sequence[str]) -> list[dict[str, Any]]:
    """For each word: itself, its beginnings and endings, its shape, and its neighbours."""
    lower = ["", *(word.lower() for word in words), ""]
    return [
        {
            "bias": 1.0,
            "word": own,
            "shape": _shape(word) + "^" * (not before),
            **{f"last {count}": own[-count:] for count in (1, 2, 3, 4)},
            **{f"first {count}": own[:count] for count in (1, 2, 3)},
            "before": before,
            "after": after,
            "before ends": before[-2:],
            "after ends": after[-2:],
        }
        for word, before, own, after in zip(words, lower, lower[1:], lower[2:], strict=False)
    ]
