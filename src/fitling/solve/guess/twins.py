"""Giving all groups the same one of several θ that make the very same curve.

A typical group shows which changes of sign, and which exchanges of two parameters, cost nothing.
"""

from __future__ import annotations

import itertools

import numpy as np

from fitling.graph.node import Array
from fitling.solve.guess.tournament import Tournament

_STEPS = 40


@np.errstate(all="ignore")
def align_twins(
    tournament: Tournament, thetas: Array, ceilings: Array, typical: int, reference: Array
) -> list[Array]:
    """Gives `thetas` the reference's signs and order, wherever the loss stays below its ceiling.

    Returns the orders of θ's numbers that exchange two terms.
    """
    if tournament.solver.runner is None:
        return []
    limits, size, theta = tournament.problem.limits, len(reference), thetas[typical].copy()

    def tried(groups: Array, starts: Array, pinned: Array | None = None) -> tuple[Array, Array]:
        steps = 1 if pinned is None else _STEPS
        found, losses = tournament.stepped(groups, np.clip(starts, *limits)[:, None], steps, pinned)
        return found[:, 0], losses[:, 0] <= ceilings[groups]

    def adopt(is_odd: Array, starts: Array, pinned: Array | None = None) -> bool:
        if not len(groups := np.flatnonzero(is_odd)):
            return False
        found, is_tied = tried(groups, starts[groups], pinned)
        thetas[groups[is_tied]] = found[is_tied]
        return bool(is_tied.any())

    flips = _masks(size, list(itertools.combinations_with_replacement(range(size), 2)))
    for flip in flips[tried(np.full(len(flips), typical), np.where(flips, -theta, theta))[1]]:
        wanted = np.where(reference == 0, theta, reference)
        adopt((thetas[:, flip] * wanted[flip] < 0).all(axis=1), np.where(flip, -thetas, thetas))

    # Of a peak's centre and width, the one that tells the terms apart best is to order them.
    theta, usual = thetas[typical].copy(), np.flatnonzero(~tournament.is_linear).tolist()
    pairs = [(i, j) for i, j in itertools.combinations(usual, 2) if theta[i] != theta[j]]
    if not pairs:
        return []
    pins, orders = _masks(size, pairs), np.tile(np.arange(size), (len(pairs), 1))
    orders[pins] = np.array(pairs)[:, ::-1].ravel()
    twins, is_twin = tried(np.full(len(pairs), typical), theta[orders], pins)
    exchanges, follows = [], np.zeros(size, bool)
    for k in sorted(np.flatnonzero(is_twin), key=lambda k: -_separation(thetas[:, pins[k]])):
        if not follows[pins[k]].any():
            is_same = np.isclose(twins[k][:, None], theta, rtol=1e-2, atol=0)
            is_moved = ~np.diagonal(is_same)
            follows |= is_moved & ~pins[k]
            others = np.where(is_moved & is_same.any(axis=1), is_same.argmax(axis=1), orders[k])
            exchanges.append((*pairs[k], pins[k], np.where(pins[k], orders[k], others)))
    for _ in exchanges:
        has_changed = False
        for i, j, pinned, order in exchanges:
            wanted = reference[i] - reference[j] or theta[i] - theta[j]
            is_odd = (thetas[:, i] - thetas[:, j]) * wanted < 0
            has_changed |= adopt(is_odd, thetas[:, order], pinned)
        if not has_changed:
            break
    return [order for *_, order in exchanges]


def _masks(size: int, pairs: list[tuple[int, int]]) -> Array:
    return (np.array(pairs)[..., None] == np.arange(size)).any(axis=1)


def _separation(pairs: Array) -> float:
    """The usual gap between a pair's values, beside how much each varies from group to group."""
    low, middle, high = np.nanquantile(np.sort(pairs[:1000], axis=1), [0.25, 0.5, 0.75], axis=0)
    return float(np.nan_to_num(np.ptp(middle) / np.sum(high - low)))
