"""The distributions of `scipy.stats`. Their own formulas are traced, inside a plainer frame."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fitling.graph.special import special
from fitling.graph.symbolic import Untraceable, contains_traced
from fitling.graph.traced import Tensor, lift
from fitling.standins.copies import Copier, Proxy
from fitling.standins.known import known, plain
from fitling.standins.registry import ADAPTERS, Function, stands_for

_OUTSIDE = {
    "pdf": (0, 0), "pmf": (0, 0), "cdf": (0, 1), "sf": (1, 0),
    "logpdf": (-np.inf, -np.inf), "logpmf": (-np.inf, -np.inf),
    "logcdf": (-np.inf, 0), "logsf": (0, -np.inf),
}  # fmt: skip
"""Each method's values below and above the support."""
_CDFS: dict[str, Function] = {
    "skewnorm": lambda z, a: special("ndtr", z) - 2 * special("owens_t", z, a),
    "beta": lambda z, a, b: special("betainc", a, b, z),
    "binom": lambda k, n, p: special("betainc", n - np.floor(k), np.floor(k) + 1, 1 - p),
    "nbinom": lambda k, n, p: special("betainc", n, np.floor(k) + 1, p),
}
"""SciPy computes these with routines that it does not export."""


class _Distribution:
    """With the arguments that it was frozen with, if any."""

    def __init__(self, original: Any, copier: Any, /, *arguments: Any, **options: Any) -> None:
        self._original, self._copier = original, copier
        self._arguments, self._options = arguments, options

    def __call__(self, *arguments: Any, **options: Any) -> _Distribution:
        return _Distribution(self._original, self._copier, *arguments, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # One distribution's formula may use another's.
            return getattr(Proxy(self._original, self._copier), name)
        if not callable(found := getattr(self._original, name)):
            return found

        def method(*arguments: Any, **options: Any) -> Any:
            arguments, options = (*arguments, *self._arguments), options | self._options
            if not contains_traced([*arguments, *options.values()]):
                return known(found(*plain(arguments), **{k: plain(v) for k, v in options.items()}))
            if name not in (*_OUTSIDE, "ppf", "isf"):
                raise Untraceable(f"A distribution's {name} cannot be traced.")
            return _Evaluation(self._original, self._copier, arguments, options).value(name)

        return method


class _Evaluation:
    def __init__(self, original: Any, copier: Copier, arguments: Any, options: Any) -> None:
        self.name, self.formulas = original.name, Proxy(original, copier)
        self.is_discrete = hasattr(original, "pmf")
        names = (original.shapes or "").replace(",", " ").split()
        given = dict(zip(["x", *names, "loc", "scale"], arguments, strict=False)) | options
        self.x = next(given[name] for name in ("x", "k", "q") if name in given)
        self.loc, self.scale = given.get("loc", 0), given.get("scale", 1)
        self.shapes = [lift(given[name]) for name in names]

    def value(self, method: str) -> Tensor:
        is_valid = np.logical_and(self.formulas._argcheck(*self.shapes), self.scale > 0)
        if method not in _OUTSIDE:
            value = self.loc + self.scale * self._standard(method, lift(self.x))
            return np.where(lift(is_valid), value, np.nan)
        z, (below, above) = lift((self.x - self.loc) / self.scale), _OUTSIDE[method]
        low, high = self.formulas._get_support(*self.shapes)
        value = self._standard(method, z)
        if method.endswith("pdf"):
            value = value / self.scale if method == "pdf" else value - np.log(self.scale)
        if contains_traced(low) or low > -np.inf:
            value = np.where(
                z < low if below == above or self.is_discrete else z <= low, below, value
            )
        if contains_traced(high) or high < np.inf:
            value = np.where(z > high if below == above else z >= high, above, value)
        if method.endswith("pmf"):
            value = np.where(z == np.floor(z), value, below)
        return np.where(lift(is_valid), value, np.nan)

    def _standard(self, method: str, z: Tensor) -> Tensor:
        if self.name in _CDFS and method in ("cdf", "sf"):
            cdf = _CDFS[self.name](z, *self.shapes)
            return cdf if method == "cdf" else 1 - cdf
        try:
            return getattr(self.formulas, f"_{method}")(z, *self.shapes)
        except Untraceable:
            if method not in ("pdf", "pmf"):
                raise
            return np.exp(self._standard(f"log{method}", z))


def _frozen(original: Any, copier: Callable[[Any], Any]) -> _Distribution:
    return _Distribution(original.dist, copier, *original.args, **original.kwds)


ADAPTERS.update(rv_continuous=_Distribution, rv_discrete=_Distribution, rv_frozen=_frozen)


@stands_for("scipy._external.array_api_extra.apply_where")
@stands_for("scipy._lib.array_api_extra.apply_where")
def _apply_where(
    cond: Tensor, args: Any, f1: Function, f2: Function | None = None, *, fill_value: Tensor = None
) -> Tensor:
    args = args if isinstance(args, tuple) else (args,)
    return np.where(lift(cond), f1(*args), f2(*args) if f2 else fill_value)


@stands_for("scipy._lib._util._lazywhere")
def _lazywhere(
    cond: Tensor, arrays: Any, f: Function, fillvalue: Tensor = None, f2: Function | None = None
) -> Tensor:
    return _apply_where(cond, tuple(arrays), f, f2, fill_value=fillvalue)
