"""The tags of sequences: which there are, and which may follow which."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence, Sized

import numpy as np

from fitling.errors import FitlingError, suggest
from fitling.graph.node import Array

Tag = str | int
MOST_TAGS = 500
_FORBIDDEN = -1e9


def checked_lengths(sentences: Sequence[Sized], tags: Sequence[Sequence[Tag]]) -> list[int]:
    if len(sentences) != len(tags):
        raise FitlingError(
            f"The lengths differ: there are {len(sentences)} sequences, but {len(tags)} lists of "
            "tags."
        )
    for position, (sentence, own) in enumerate(zip(sentences, tags, strict=True)):
        if len(sentence) != len(own):
            raise FitlingError(
                f"The lengths differ: sequence {position} (counting from 0) has {len(sentence)} "
                f"items, but {len(own)} tags."
            )
    if not (lengths := [len(own) for own in tags if len(own)]):
        raise FitlingError("The data are empty: no sequence has an item.")
    return lengths


def tags_in(tags: Sequence[Sequence[Tag]]) -> list[Tag]:
    distinct = dict.fromkeys(itertools.chain(*tags))
    found = [tag.item() if isinstance(tag, np.generic) else tag for tag in distinct]
    if len(found) > MOST_TAGS:
        raise FitlingError(
            f"There are {len(found):,} different tags, and the limit is {MOST_TAGS}."
        )
    if not all(isinstance(tag, str | int) for tag in found):
        raise FitlingError("Each tag must be text or a whole number.")
    return sorted(found, key=lambda tag: (isinstance(tag, str), tag))


def illegal_in_bio(tags: Sequence[Tag]) -> list[tuple[Tag | None, Tag | None]]:
    """If the tags are BIO, BIOES or BILOU: a span goes on only once begun, and in its own kind."""
    parsed = {tag: re.fullmatch(r"([BIOESLU])(?:[-_](.+))?", str(tag)) for tag in tags}
    roles = {match[1] for match in parsed.values() if match}
    if not all(parsed.values()) or "B" not in roles:
        return []
    role, kind = ({tag: m[k] for tag, m in parsed.items() if m} | {None: "O"} for k in (1, 2))
    has_ends = not roles.isdisjoint("EL")

    def is_illegal(tag: Tag | None, following: Tag | None) -> bool:
        is_open, goes_on = role[tag] in "BI", role[following] in "IEL"
        return not (is_open and kind[tag] == kind[following]) if goes_on else is_open and has_ends

    return [(a, b) for a in (*tags, None) for b in (*tags, None) if is_illegal(a, b)]


def penalties_for(tags: Sequence[Tag], forbidden: Iterable[tuple[Tag | None, Tag | None]]) -> Array:
    codes = {tag: code for code, tag in enumerate([*tags, None])}
    penalties = np.zeros((len(codes), len(codes)))
    for pair in forbidden:
        for tag in pair:
            if tag not in codes:
                raise FitlingError(
                    f"forbidden names the tag {tag!r}, which training lacks. "
                    f"{suggest(str(tag), map(str, tags))}"
                )
        penalties[codes[pair[0]], codes[pair[1]]] = _FORBIDDEN
    return penalties
