"""How departures from a slow level die away. Yule and Walker's equations keep that stable."""

from __future__ import annotations

import numpy as np

from fitling.graph.node import Array

_RIDGE = 2.0
"""In values' worth of pure noise, added to what was seen."""


def lag_weights(departures: Array, weights: Array, lags: int) -> Array:
    """For each series, the newest lag's first. A gap counts as no departure."""
    own, length = np.where(weights > 0, departures * weights, 0), departures.shape[1]
    products = [np.einsum("st,st->s", own[:, k:], own[:, : length - k]) for k in range(lags + 1)]
    moments = np.transpose(products)
    moments[:, 0] = moments[:, 0] * (1 + _RIDGE / np.maximum(weights.sum(axis=1), 1)) + 1e-18
    apart = abs(np.subtract.outer(np.arange(lags), np.arange(lags))).astype(int)
    return np.linalg.solve(moments[:, apart], moments[:, 1:, None])[..., 0]


def echoes(weights: Array, leads: Array) -> Array:
    """By series, lead and lag: how much of a departure is left after so many steps."""
    found, current = np.zeros((len(weights), len(leads), weights.shape[1])), weights
    places = {lead: k for k, lead in enumerate(leads.tolist())}
    for lead in range(1, leads.max(initial=0) + 1):
        if lead in places:
            found[:, places[lead]] = current
        following = current[:, :1] * weights
        following[:, :-1] += current[:, 1:]
        if abs(current := following).max() < 1e-18:
            break
    return found
