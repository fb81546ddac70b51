"""Each group's own x, for a function that must be given it whole."""

from __future__ import annotations

import functools

import numpy as np

from fitling.data.examples import Table, as_numbers, in_row
from fitling.data.form import rows_among
from fitling.data.groups import groups_of, members_of
from fitling.graph.node import Array
from fitling.models.model import Recipe
from fitling.models.readings import Inputs
from fitling.models.subject import presented


class GroupInputs:
    """`rows` is x as numbers. Points whose x is missing belong to no group's input."""

    def __init__(self, recipe: Recipe, x: Table, rows: Table, y_shape: tuple[int, ...], by: Table):
        self._recipe, self._x, self._rows = recipe, x, as_numbers(rows, "x")
        self._by = x[by] if isinstance(by, str) else by
        self._is_common = by is None and self._rows.shape[:2] != y_shape[:2]
        self._shape = self._rows.shape[: 1 if by is not None or self._is_common else 2]
        self._flat = self._rows.reshape(-1, *self._rows.shape[len(self._shape) :])

    @functools.cached_property
    def _is_known(self) -> Array:
        return ~in_row(np.isnan(self._flat))

    @functools.cached_property
    def _members(self) -> list[Array]:
        every = np.arange(len(self._flat)).reshape(-1, self._shape[-1])
        members = every if self._by is None else members_of(groups_of(self._by)[1])
        if self._is_known.all():
            return list(members)
        return [kept for own in members if len(kept := own[self._is_known[own]])]

    def _input(self, own: Array) -> Table:
        if self._is_common and self._is_known.all():
            return presented(self._x)
        if self._recipe.form.columns:
            return self._flat[own].T
        is_array = len(self._shape) > 1 or isinstance(self._x, np.ndarray | list | tuple)
        return self._flat[own] if is_array else rows_among(self._x, own)

    @property
    def largest(self) -> tuple[Table, Array]:
        """One group's x, and its rows."""
        own = max(self._members, key=len, default=np.zeros(1, int))
        return self._input(own), self._flat[own]

    @functools.cached_property
    def _distinct(self) -> list[Array]:
        first, flat = self._members[0], self._flat
        are_same = all(np.array_equal(flat[own], flat[first]) for own in self._members)
        return [first] if are_same else self._members

    def inputs(self) -> Inputs:
        return Inputs(
            list(map(self._input, self._distinct)), [self._flat[m] for m in self._distinct]
        )

    def positions(self) -> Array:
        """In place of x: each point's place among all the inputs."""
        positions, first = np.full(len(self._flat), np.nan), 0
        for own in self._members:
            positions[own] = first + np.arange(len(own))
            first += len(own) * (len(self._distinct) > 1)
        return positions.reshape(self._shape)
