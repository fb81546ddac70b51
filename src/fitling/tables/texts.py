"""Free text as a few numbers: what a linear model of its words makes of the target.

A network that saw the words would learn rows by heart from them. So it sees scores, and in training
each row's score comes from a model that did not see that row.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fitling.data.encoding import Encoding
from fitling.data.rows import Data
from fitling.data.standardize import Standardizer
from fitling.graph.node import Array
from fitling.graph.traced import Tensor
from fitling.models.blocks import lookup

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_FOLDS, _MOST_SCORES, _MOST_ROWS = 10, 16, 100_000
_PENALTIES = (1.0, 4.0, 16.0, 64.0)


@dataclass(frozen=True)
class TextScores:
    places: list[slice]
    """Where each text's codes lie in the matrix. They are side by side."""
    weights: list[Array]
    """For each text: by fold, code and score."""

    @classmethod
    def learn(
        cls, encoding: Encoding, data: Data, classes: int, groups: Array | None
    ) -> TextScores:
        texts = [source for source in encoding.sources if source.kind == "text"]
        if not texts:
            return cls([], [])
        firsts = [encoding.origins.index(text.name) for text in texts]
        places = [slice(k, k + text.words) for k, text in zip(firsts, texts, strict=True)]
        some = np.random.default_rng(0).permutation(len(data))[:_MOST_ROWS]
        x, y = data.x[some], data.y[some].reshape(len(some), -1)
        y = (
            np.eye(classes)[y[:, 0].astype(int), classes == 2 :]
            if classes
            else Standardizer.of(y)(y)
        )
        if y.shape[1] > _MOST_SCORES:
            y = y @ np.random.default_rng(0).normal(size=(y.shape[1], _MOST_SCORES))
        folds = _folds_of(data.x, places, groups)[some]
        designs = [
            _design(x[:, p], text.buckets + 1) for p, text in zip(places, texts, strict=True)
        ]
        return cls(
            places, [_weights_by_fold(design, y - y.mean(axis=0), folds) for design in designs]
        )

    def __call__(self, row: Tensor) -> Tensor:
        """One row, with scores in place of its words."""
        pairs = zip(self.places, self.weights, strict=True)
        return self._among(
            row, [_shares(row[p]) @ lookup(w.mean(axis=0), row[p]) for p, w in pairs]
        )

    def out_of_fold(self, x: Array, groups: Array | None = None) -> Array:
        scores = []
        for place, weights in zip(self.places, self.weights, strict=True):
            design, folds = (
                _design(x[:, place], weights.shape[1]),
                _folds_of(x, self.places, groups),
            )
            scores.append(np.zeros((len(x), weights.shape[2])))
            for fold, own in enumerate(weights):
                scores[-1][folds == fold] = design[folds == fold] @ own
        return self._among(x, scores)

    def _among(self, x: Tensor, scores: list[Tensor]) -> Tensor:
        if not scores:
            return x
        before, after = x[..., : self.places[0].start], x[..., self.places[-1].stop :]
        return np.concatenate([before, *scores, after], axis=-1)


def _shares(codes: Tensor) -> Tensor:
    """Each word's weight in its text, so that long texts and short ones weigh alike."""
    is_word = np.minimum(codes, 1)
    return is_word / np.sqrt(np.maximum(is_word.sum(axis=-1, keepdims=True), 1))


def _folds_of(x: Array, places: list[slice], groups: Array | None) -> Array:
    """By group, or else by the words, so that a row has one fold in whichever piece it comes."""
    keys = x[:, places[0].start : places[-1].stop].sum(axis=1) if groups is None else groups
    return keys.astype(int) % _FOLDS


def _design(codes: Array, size: int) -> csr_array:
    from scipy.sparse import csr_array

    where = np.indices(codes.shape)[0][codes > 0], codes[codes > 0].astype(int)
    return csr_array((_shares(codes)[codes > 0], where), (len(codes), size))


def _weights_by_fold(design: csr_array, y: Array, folds: Array) -> Array:
    from sklearn.linear_model import Ridge

    # Common words say less, so their weights are held nearer to zero.
    rarity = 1 + np.log((1 + len(y)) / (1 + (design > 0).sum(axis=0))) / 2

    def fitted(rows: Array, penalty: float) -> Array:
        if not rows.any():
            return np.zeros((design.shape[1], y.shape[1]))
        model = Ridge(penalty, solver="sparse_cg", tol=1e-3).fit(design[rows] * rarity, y[rows])
        return (np.atleast_2d(model.coef_) * rarity).T

    def error(penalty: float) -> float:
        misses = y[folds < 3] - design[folds < 3] @ fitted(folds >= 3, penalty)
        return float(np.var(misses, axis=0).sum()) if len(misses) else 0

    best = min(_PENALTIES, key=error)
    return np.array([fitted(folds != fold, best) for fold in range(_FOLDS)])
