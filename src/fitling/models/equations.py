"""Differential equations as text, such as "dN/dt = -k * N; N(0) = N0"."""

from __future__ import annotations

import inspect
import keyword
import math
import re
from collections.abc import Sequence

import numpy as np

from fitling.data.examples import column_names
from fitling.errors import FitlingError, suggest
from fitling.graph.symbolic import Untraceable, contains_traced
from fitling.graph.traced import Tensor, lift
from fitling.models.calls import quietly
from fitling.models.formula import MOST_CHARACTERS, Formula
from fitling.standins.arrays import as_array
from fitling.standins.known import plain
from fitling.standins.registry import stand_in_for

_NAME = r"[^\W\d]\w*"
_RATE = re.compile(rf"d({_NAME})\s*/\s*d({_NAME})\s*=(?!=)(.*)")
_START = re.compile(rf"({_NAME})\s*\(\s*(-?\d+\.?\d*)\s*\)\s*=(?!=)(.*)")
_DEFINITION = re.compile(rf"({_NAME})\s*=(?!=)(.*)")
_EXAMPLE = "dN/dt = -k * N; N(0) = N0; y = N + c"


def parsed(text: str) -> Formula | Equations:
    return Equations(text) if are_equations(text) else Formula(text)


def are_equations(text: str) -> bool:
    return len(text) <= MOST_CHARACTERS and bool(_RATE.search(text))


class Equations:
    """It is a function of all the times and of θ, written as for SciPy.

    It gives the quantities that follow "->", or else the definitions that nothing uses, or else
    the states.
    """

    def __init__(self, text: str) -> None:
        self.text = self.__name__ = text
        self._statements, _, chosen = text.partition("->")
        self._rates, self._starts = dict[str, Formula](), dict[str, Formula]()
        self._definitions, times, firsts = dict[str, Formula](), set[str](), set[float]()
        for statement in filter(None, map(str.strip, re.split(r"[;\n]", self._statements))):
            if match := _RATE.fullmatch(statement):
                kind, times = self._rates, times | {match[2]}
            elif match := _START.fullmatch(statement):
                kind, firsts = self._starts, firsts | {float(match[2])}
            elif match := _DEFINITION.fullmatch(statement):
                kind = self._definitions
            else:
                raise FitlingError(f"Cannot read {statement!r:.80}. Write as in {_EXAMPLE}.")
            if match[1] in kind:
                raise FitlingError(f"{statement!r:.80} is the second of its kind for {match[1]}.")
            kind[match[1]] = Formula(match.groups()[-1].strip())
        self._check_states(times, firsts)
        (self._time,), (self._first,) = times, firsts
        formulas = [*self._rates.values(), *self._starts.values(), *self._definitions.values()]
        used = list(dict.fromkeys(name for formula in formulas for name in formula.names))
        own = [*self._rates, *self._definitions]
        self.parameters = [name for name in used if name not in (*own, self._time, "pi")]
        self.names = [self._time, *self.parameters]
        if reserved := list(filter(keyword.iskeyword, self.parameters)):
            raise FitlingError(
                f"In equations a parameter cannot be named {reserved[0]}. Rename it."
            )
        unused = [name for name in self._definitions if name not in used]
        self._observed = chosen.replace(",", " ").split() or unused or list(self._rates)
        if unknown := [name for name in self._observed if name not in own]:
            raise FitlingError(
                f"The equations define no {unknown[0]!r}. {suggest(unknown[0], own)}"
            )
        arguments = [
            inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in self.names
        ]
        self.__signature__ = inspect.Signature(arguments)

    def _check_states(self, times: set[str], firsts: set[float]) -> None:
        if odd := sorted(self._rates.keys() ^ self._starts.keys()):
            raise FitlingError(
                f"{odd[0]} needs both a rate and a first value, as in {_EXAMPLE}. A first value "
                "that is a new name is fitted."
            )
        if len(times) != 1 or len(firsts) != 1:
            raise FitlingError("All the equations need one variable of time, and one first time.")
        if twice := sorted(self._definitions.keys() & {*self._rates, *times}):
            raise FitlingError(f"{twice[0]} is both defined and a state or the time.")

    def observing(self, names: Sequence[str] | None) -> Equations:
        """Where y's columns are named after quantities, those are what it gives."""
        if not names or not set(names) <= {*self._rates, *self._definitions}:
            return self
        is_same = list(names) == self._observed
        return self if is_same else Equations(f"{self._statements.strip()} -> {', '.join(names)}")

    def inputs_among(self, columns: Sequence[str], declared: Sequence[str] = ()) -> dict[str, str]:
        if len(columns) == 1:
            return {self._time: columns[0]}
        if not (found := Formula(self._time).inputs_among(columns)):
            raise FitlingError(
                f"No column is named {self._time!r}. Name the time as its column is named, as in "
                f"dN/dday. {suggest(self._time, columns)}"
            )
        return found

    def __call__(self, x: Tensor, *theta: Tensor) -> Tensor:
        from scipy.integrate import odeint

        if contains_traced(x) or column_names(x):
            raise Untraceable("Equations are solved for all the times at once, as numbers.")
        is_traced, given = contains_traced(theta), dict(zip(self.parameters, theta, strict=True))
        times, places = np.unique(np.ravel(plain(x)).astype(float), return_inverse=True)
        if times[0] < self._first:
            raise FitlingError(
                f"The time {times[0]:g} is before the first values', {self._first:g}."
            )

        def scope(t: Tensor, states: Sequence[Tensor] = ()) -> _Scope:
            known = given | {self._time: t} | dict(zip(self._rates, states, strict=False))
            return _Scope(known, self._definitions, lift if is_traced else np.float64)

        def rates(t: Tensor, states: Tensor) -> list[Tensor]:
            return list(map(scope(t, states).value_of, self._rates.values()))

        start = [scope(self._first).value_of(self._starts[name]) for name in self._rates]
        # At a blow-up, odeint gives up where solve_ivp may step for ever.
        options = {"rtol": 1e-9, "atol": 1e-14, "mxstep": 50_000, "tfirst": True}
        if is_traced:
            solution = stand_in_for(odeint)(rates, start, [self._first, *times], **options)
        else:
            with quietly():
                try:
                    solution = odeint(rates, start, [self._first, *times], **options)
                except Warning:
                    raise FitlingError(
                        f"At this θ the solution blows up before {times[-1]:g}. Try another start."
                    ) from None
        last = scope(times, solution[1:].T)
        columns = [as_array(last[name]) + 0 * times for name in self._observed]
        return (np.stack(columns, axis=1) if columns[1:] else columns[0])[places]


class _Scope(dict[str, Tensor]):
    """The names' values. A definition is worked out when it is first needed."""

    def __init__(
        self, known: dict[str, Tensor], definitions: dict[str, Formula], number: Tensor
    ) -> None:
        super().__init__(known, pi=math.pi)
        self._pending, self._number = dict(definitions), number

    def value_of(self, formula: Formula) -> Tensor:
        return formula.term(self, self._number)

    def __missing__(self, name: str) -> Tensor:
        if name not in self._pending:
            raise FitlingError(f"{name} is needed before it has a value. Check for a circle.")
        return self.setdefault(name, self.value_of(self._pending.pop(name)))
