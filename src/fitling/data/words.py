"""Free text as the codes of its words. They are hashed, so a model file holds none of them."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from fitling.data.labels import is_gap
from fitling.data.meaning import Meaning
from fitling.graph.node import Array

_MOST_WORDS, _MOST_BUCKETS, _TEXTS_JUDGED = 128, 2**15, 20_000
_BUCKETS_FOR_A_WORD = 512
"""Among few words each one matters, so two must seldom share a bucket."""
# Chinese and Japanese are written with no spaces, so there each character counts as a word.
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+")


def words_in(text: object) -> list[str]:
    """Each once, in the order in which they first come."""
    return [] if is_gap(text) else list(dict.fromkeys(_WORD.findall(str(text).casefold())))


def meaning_as_text(name: str, texts: Sequence[str]) -> Meaning | None:
    """If these distinct cells are phrases that share words, as identifiers do not."""
    some = sorted(texts)[:: len(texts) // _TEXTS_JUDGED + 1]
    phrases = list(map(words_in, some))
    counts = Counter(word for phrase in phrases for word in phrase)
    shared = sum(n for word, n in counts.items() if 1 < n < len(some) and word.isalpha())
    are_phrases = sum(" " in text or not text.isascii() for text in some) > len(some) / 4
    if not (are_phrases and shared >= len(some) / 2):
        return None
    words = min(int(np.quantile(list(map(len, phrases)), 0.99)) + 1, _MOST_WORDS)
    buckets = min(_BUCKETS_FOR_A_WORD * len(counts), _MOST_BUCKETS)
    return Meaning(name, "text", words=words, buckets=buckets)


def hashed(texts: Sequence[object], meaning: Meaning) -> Array:
    """A row for each text: its first words' codes, which count from 1, and then zeros."""
    codes = np.zeros((len(texts), meaning.words))
    for row, text in zip(codes, texts, strict=True):
        words = words_in(text)[: meaning.words]
        row[: len(words)] = [1 + zlib.crc32(word.encode()) % meaning.buckets for word in words]
    return codes
