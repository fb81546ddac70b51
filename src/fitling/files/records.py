"""Dataclasses from the plain values in a model file, checked against their annotations."""

from __future__ import annotations

import collections.abc
import functools
import types
import typing
from typing import Any, TypeVar

import numpy as np

from fitling.errors import FitlingError

Record = dict[str, Any]
"""Nested dicts and lists of JSON's values, in which arrays may stand anywhere."""
Built = TypeVar("Built")

_annotations: Any = functools.cache(typing.get_type_hints)


def built(kind: type[Built], plain: Record, **others: object) -> Built:
    """`others` are fields that have been built already."""
    for name, value in plain.items():
        if name not in others:
            checked(name, value, _annotations(kind)[name])
    return kind(**{**plain, **others})


def checked(name: str, value: Built, annotation: object) -> Built:
    if not _is_a(value, annotation):
        raise FitlingError(f"its {name.strip('_')} is {value!r:.40}")
    return value


def _is_a(value: Any, annotation: Any) -> bool:
    annotation = getattr(annotation, "__value__", annotation)
    kind, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (types.UnionType, typing.Union):
        return any(_is_a(value, part) for part in parts)
    if kind is typing.Literal:
        return isinstance(value, str) and value in parts
    if kind is dict:
        return type(value) is dict and all(_is_a(item, parts[1]) for item in value.values())
    if kind in (list, collections.abc.Sequence):
        return type(value) in (list, tuple) and all(_is_a(item, parts[0]) for item in value)
    if getattr(kind, "__value__", None) or kind is np.ndarray:
        return isinstance(value, np.ndarray) and value.dtype.kind in "bif"
    if kind in (int, float):
        return (isinstance(value, kind | int | np.integer) and not abs(value) > 2**62) or (
            kind is float and isinstance(value, float)
        )
    return kind is Any or isinstance(value, kind)
