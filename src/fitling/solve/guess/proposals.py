"""Values for a new term, made from a bump or a wave in the residuals.

Each of a term's numbers may play any role: a position, a width, a rate, a frequency, a phase. At
first all roles are tried, and those that explain the residuals are then drawn more often.
"""

from __future__ import annotations

import numpy as np

from fitling.graph.node import Array
from fitling.solve.survey.leftover import Leftover

_TEACHERS = 4
_DOUBT = 0.1
"""The weight of chance in choosing a role, beside up to 2 for one that has done well lately."""


class Proposals:
    """For one family, with a `stock` of rows of values that owe nothing to the residuals."""

    def __init__(self, stock: Array, rng: np.random.Generator) -> None:
        self._stock, self._rng = stock, rng
        self._prior: Array | None = None
        self._credit: Array | float = 0.0
        self._roles = np.empty(0, int)

    def drawn(self, leftover: Leftover, count: int, relatives: Array) -> Array:
        """Rows of values. `relatives` has those of the family's terms that are in place."""
        shares, values = zip(*self._menu(leftover, count, relatives), strict=True)
        prior = np.array(shares) / sum(shares)
        odds = (self._credit + _DOUBT * prior) * (prior > 0) + np.zeros((self._size, 1))
        odds /= odds.sum(axis=1, keepdims=True)
        dice = self._rng.random((count, self._size, 1))
        self._roles = np.sum(dice > np.cumsum(odds, axis=1)[:, :-1], axis=2)
        self._prior = prior
        menu = np.stack([np.broadcast_to(value, self._roles.shape) for value in values])
        return np.take_along_axis(menu, self._roles[None], 0)[0]

    def learn(self, merits: Array) -> None:
        """From how well each of the rows that were last drawn did, where 1 is very well."""
        assert self._prior is not None
        best = np.argsort(-merits)[:_TEACHERS]
        weights = np.minimum(merits[best], 1) ** 2 / _TEACHERS
        credit = np.eye(len(self._prior))[self._roles[best]].transpose(1, 2, 0) @ weights
        self._credit = 0.6 * self._credit + credit

    @property
    def _size(self) -> int:
        return self._stock.shape[1]

    def _menu(self, left: Leftover, count: int, relatives: Array) -> list[tuple[float, Array]]:
        """Each role's share of first tries, and its values."""
        rng, shape = self._rng, (count, self._size)
        merits = left.merits(left.bumps.strengths, left.bumps.supports)
        bump = rng.permutation(np.hstack([self._by_strength(row, count) for row in merits]))[:count]
        centres, widths = left.bumps.centres[bump], left.bumps.widths[bump]
        centres = centres + 0.2 * widths * rng.normal(size=centres.shape)
        scatter = rng.lognormal(-0.3, 0.4, shape)
        inherited = rng.choice(relatives, count) if len(relatives) else np.zeros(shape)
        menu = [
            (2.0, rng.choice(self._stock, count)),
            (1.0, rng.random(shape)),
            (6.0 * bool(len(relatives)), inherited * rng.lognormal(0, 0.1, shape)),
        ]
        for centre, width in zip(centres.T[..., None], widths.T[..., None], strict=True):
            width = width * scatter
            menu += [(5, centre), (0.5, -centre), (0.5, np.log(abs(centre))), (4, width)]
            menu += [(1.5, 1 / width), (0.5, -1 / width), (0.5, width**2), (0.5, width**-2)]
        if left.waves is not None:
            menu.append((3, rng.uniform(-np.pi, np.pi, shape)))
            known = left.waves.frequencies
            wave = self._by_strength(left.waves.strengths, count) if len(known) else None
            for column in (known[wave] if len(known) else 1 / widths).T[..., None]:
                menu += [(2, column), (0.5, -column), (2, column / 2 / np.pi)]
                menu += [(0.5, -column / 2 / np.pi), (1, 2 * np.pi / column)]
        return menu

    def _by_strength(self, strengths: Array, count: int) -> Array:
        odds = (strengths / (strengths.max() or 1)) ** 2 + 1e-9
        return self._rng.choice(len(odds), count, p=odds / odds.sum())
