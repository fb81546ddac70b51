"""θ as users give it: a list, a dict by name, or nothing, with `unknown` for a bare shape."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitling.data.examples import as_numbers
from fitling.errors import FitlingError, check_count, suggest
from fitling.graph.node import Array, DType, Shape
from fitling.graph.traced import Tensor


@dataclass(frozen=True)
class Unknown:
    shape: Shape


def unknown(*shape: int) -> Unknown:
    """A parameter of this shape, whose starting values Fitling chooses.

    Examples
    --------
    >>> fl.fit(lambda x, w: x @ w, [[1, 0], [1, 1]], [2, 5], {"w": fl.unknown(2)}).vector.round(6)
    array([2., 3.])
    """
    lengths = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], Iterable) else shape
    for length in lengths:
        check_count("Each length in fl.unknown", length)
    return Unknown(tuple(map(int, lengths)))


Value = ArrayLike | Unknown | None
Theta = Mapping[str, Value] | Sequence[Value] | Value
"""θ as users give it."""
Start = dict[str, Array | Unknown]


def check_names(given: Iterable[str], names: Sequence[str], where: str) -> None:
    for name in given:
        if name not in names:
            raise FitlingError(
                f"{where} names {name!r}, but the model has no such parameter. "
                + suggest(str(name), names)
            )


def _signature(function: Callable[..., Tensor]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        raise FitlingError(
            f"A model is a function, a block or a formula, not {function!r:.60}."
        ) from None


def is_starred(function: Callable[..., Tensor], theta: Theta) -> bool:
    """Whether θ gives the function's `*args` as one array, under their own name."""
    arguments = _signature(function).parameters.values()
    rest = [a.name for a in arguments if a.kind is a.VAR_POSITIONAL]
    return isinstance(theta, Mapping) and any(np.ndim(_shaped(theta.get(n))) == 1 for n in rest)


def _shaped(value: Value) -> Any:
    return np.empty(value.shape) if isinstance(value, Unknown) else value


def _unstarred(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function, updated=())
    def call(*values: Tensor) -> Tensor:
        return function(*values[:-1], *values[-1])

    arguments = [a for a in _signature(function).parameters.values() if a.kind <= a.VAR_POSITIONAL]
    ordered = [a.replace(kind=a.POSITIONAL_OR_KEYWORD) for a in arguments]
    call.__signature__ = inspect.Signature(ordered, __validate_parameters__=False)  # type: ignore[attr-defined]
    return call


def positional(
    function: Callable[..., Tensor], named: Iterable[str], is_starred: bool = False
) -> Callable[..., Tensor]:
    """The function, taking by position the keyword-only arguments that are parameters.

    Those are the ones that have no default, or that the user has named.
    """
    if is_starred:
        return _unstarred(function)
    arguments = _signature(function).parameters.values()
    keywords = [
        a
        for a in arguments
        if a.kind is a.KEYWORD_ONLY and (a.default is a.empty or a.name in named)
    ]
    if not keywords:
        return function
    if any(a.kind is a.VAR_POSITIONAL for a in arguments):
        raise FitlingError(
            f"The model takes both *args and the keyword {keywords[0].name}. Name each parameter."
        )
    leading = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
    leading = list(
        itertools.takewhile(lambda a: a.default is a.empty or _is_numeric(a.default), leading)
    )

    @functools.wraps(function, updated=())
    def call(*values: Tensor) -> Tensor:
        by_name = {
            a.name: value for a, value in zip(keywords, values[len(leading) :], strict=False)
        }
        return function(*values[: len(leading)], **by_name)

    moved = [a.replace(kind=a.POSITIONAL_OR_KEYWORD) for a in keywords]
    call.__signature__ = inspect.Signature([*leading, *moved], __validate_parameters__=False)  # type: ignore[attr-defined]
    return call


def parameters_of(function: Callable[..., Tensor], theta: Theta, inputs: int) -> dict[str, Value]:
    """A function's parameters, in order, each with its default value or as an unknown number."""
    arguments = list(_signature(function).parameters.values())
    ordered = [a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)]
    found: dict[str, Value] = {}
    count = None if theta is None or isinstance(theta, Mapping) else len(as_list(theta))
    for position, argument in enumerate(ordered[inputs:]):
        if argument.default is argument.empty:
            found[argument.name] = Unknown(())
        elif position < count if count is not None else _is_numeric(argument.default):
            found[argument.name] = argument.default
        else:
            break
    if rest := next((a.name for a in arguments if a.kind is a.VAR_POSITIONAL), None):
        if theta is None:
            raise FitlingError(
                f"The model takes *{rest}, so give theta, to say how many there are."
            )
        names: Any = theta if count is None else [f"{rest}{k}" for k in range(count - len(found))]
        found |= {name: Unknown(()) for name in names if name not in found}
    return found


def _is_numeric(value: Any) -> bool:
    return (
        isinstance(value, int | float | np.number | np.ndarray | Unknown)
        and type(value) is not bool
    )


def as_list(theta: Theta) -> list[Any]:
    return list(theta) if np.iterable(theta) else [theta]


def by_names(theta: Theta, names: Sequence[str]) -> dict[str, Any]:
    if theta is None:
        return {}
    if isinstance(theta, Mapping):
        check_names(theta, names, "theta")
        return dict(theta)
    if len(values := as_list(theta)) != len(names):
        raise FitlingError(
            f"theta has {len(values)} entries, but the model's parameters are {list(names)}."
        )
    return dict(zip(names, values, strict=True))


def start_from(defaults: Mapping[str, Any], theta: Theta, dtype: DType) -> Start:
    """Each parameter's starting value, or its shape where it has none."""
    given = {name: v for name, v in by_names(theta, list(defaults)).items() if v is not None}
    start: Start = {}
    for name, value in {**defaults, **given}.items():
        if not isinstance(value, Unknown):
            value = as_numbers(value, f"The value of {name}", dtype)
            if not np.isfinite(value).all():
                raise FitlingError(
                    f"The value of {name} is not finite. Leave it out to have it guessed."
                )
        start[name] = value
    if not start:
        raise FitlingError("The model has no parameters. Write it as f(x, a, b, ...).")
    return start


def plain_value(array: Array) -> Any:
    """A number as a Python float, and anything else as an array of its own."""
    return float(array) if np.ndim(array) == 0 else np.array(array)


def element_name(name: str, index: tuple[int, ...]) -> str:
    return f"{name}{list(index)}" if index else name
