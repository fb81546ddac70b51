"""One network for many series, which learns from all of them how a recent shape goes on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fitling.api.fitting import fit
from fitling.forecasts.series import Series, mean_of
from fitling.graph.node import FLOAT32, Array
from fitling.losses.loss import mae_loss
from fitling.models.activations import relu
from fitling.models.blocks import dense
from fitling.models.networks import stack
from fitling.models.predictor import Predictor
from fitling.solve.runtime import Runtime

LEADS = 7
"""The network forecasts the first of a blend's leads."""
_ORIGINS = 64
"""How many of its latest origins a series gives."""
_FEWEST_SERIES, _FEWEST_VALUES, _MOST_ROWS = 30, 20_000, 200_000
_WIDTH, _EPOCHS, _BATCH, _FURTHEST = 32, 10, 128, 30


class Lessons(NamedTuple):
    """By series and origin."""

    recent: Array
    actual: Array
    """At each lead, or NaN."""
    local: Array
    """What the series' own blend forecast."""

    @classmethod
    def of(cls, recent: Array, actual: Array, local: Array) -> Lessons:
        """From the last two by series, lead and origin."""
        missing = [(0, 0), (0, max(LEADS - actual.shape[1], 0)), (0, 0)]
        padded = (np.pad(one, missing, constant_values=np.nan) for one in (actual, local))
        parts = [recent, *(one[:, :LEADS].swapaxes(1, 2) for one in padded)]
        return cls(*(part[:, -_ORIGINS:].copy() for part in parts))


def are_many(series: Sequence[Series]) -> bool:
    """Only values that follow another, and that are not zero, have something to teach."""
    if len(series) < _FEWEST_SERIES:
        return False
    return sum(int(np.sum(abs(one.values[1:]) > 0)) for one in series) >= _FEWEST_VALUES


def _scaled(recent: Array) -> tuple[Array, Array, Array]:
    """The network's inputs, and the centre and the unit that go with them."""
    centre = recent[..., :1]
    unit = abs(np.diff(recent)).mean(axis=-1, keepdims=True) + 1e-6
    size = np.tanh(unit / (abs(centre) + 1e-6))
    return (
        np.concatenate([np.arcsinh((recent[..., 1:] - centre) / unit / 4), size], -1),
        centre,
        unit,
    )


def trained(lessons: Sequence[Lessons], runtime: Runtime) -> tuple[Predictor, str]:
    """With the engine that trained it."""
    rng, xs, ys = np.random.default_rng(runtime.seed), [], []
    share = _MOST_ROWS / sum(one.actual[..., 0].size for one in lessons)
    for recent, actual, _ in lessons:
        is_used = np.isfinite(actual).any(axis=-1) & (rng.random(actual.shape[:2]) < share)
        x, centre, unit = _scaled(recent[is_used])
        xs.append(x)
        ys.append(((actual[is_used] - centre) / unit).clip(-_FURTHEST, _FURTHEST))
    x, y = (
        np.concatenate(xs, dtype=FLOAT32),
        np.ma.masked_invalid(np.concatenate(ys, dtype=FLOAT32)),
    )
    network, hardware = (
        stack(dense(_WIDTH, relu), dense(_WIDTH, relu), dense(LEADS)),
        runtime.hardware,
    )
    found = fit(
        network,
        x,
        y,
        loss=mae_loss,
        epochs=_EPOCHS,
        batch_size=_BATCH,
        seed=runtime.seed,
        engine=hardware.engine,
        threads=hardware.threads,
        progress=False,
    )
    return found.known_predictor(), found.engine


def forecasts(network: Predictor, recent: Array) -> Array:
    x, centre, unit = _scaled(recent)
    return centre + unit * network(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)


def shares(network: Predictor, lessons: Lessons) -> Array:
    """For each series. One that its own blend forecasts far better takes little from the rest."""
    is_seen = np.isfinite(lessons.actual).reshape(len(lessons.actual), -1)
    pooled, local = (
        mean_of(abs(one - lessons.actual).reshape(is_seen.shape), is_seen) ** 2
        for one in (forecasts(network, lessons.recent), lessons.local)
    )
    return local / (local + pooled + 1e-300)
