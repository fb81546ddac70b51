"""A fit in words and a table, for the terminal, notebooks and reports."""

from __future__ import annotations

import functools
import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fitling.api.findings import Parameters
from fitling.api.inference import Inference
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.infer.peak_measures import MEASURES
from fitling.models.parameters import element_name
from fitling.report import text

_MOST_ELEMENTS_LISTED, _LONGEST_NAME = 40, 44
_STRONG = 0.9
Rows = list[list[str]]


class Printout:
    """`derived` has formulas to list too. With no `method`, intervals are profiles if quick."""

    def __init__(self, fit: Inference, derived: Sequence[str] = (), method: str | None = None):
        self.fit, self.derived, self._trouble = fit, derived, list[str]()
        is_quick = fit.converged and fit._evidence and fit._evidence.has_quick_profiles
        self.method = method or ("profile" if is_quick else "linear")

    def text(self) -> str:
        table = text.table(self.table, left=2 if self.table[0][0] == "block" else 1)
        return "\n".join([self.fit.heading(), table, *self.remarks])

    @functools.cached_property
    def intervals(self) -> dict[str, Any]:
        """For the parameters that are listed and free, and for the derived quantities."""
        fit = self.fit
        names = [n for n, v in fit.params.items() if np.size(v) <= _MOST_ELEMENTS_LISTED]
        names = [*(name for name in names if name not in fit.fixed), *self.derived]
        try:
            return {name: fit.interval(name, method=self.method) for name in names}
        except FitlingError as error:
            linear = {name: fit.interval(name, method="linear") for name in names}
            self.method, self._trouble = "linear", [str(error)]
            return linear

    @functools.cached_property
    def table(self) -> Rows:
        fit = self.fit
        if "peaks" in fit.about:
            return _peak_table(fit.about["peaks"])
        if fit._uncertainty:
            return self._with_errors()
        if "layers" in fit.about and fit.size > len(fit.params):
            return _layer_table(fit.about["layers"], fit.params)
        rows = [["parameter", "value"]]
        for name, values in fit.params.items():
            is_one = np.size(values) == 1
            shown = f"{np.ravel(values)[0]:.7g}" if is_one else f"array {np.shape(values)}"
            rows.append([element_name(name, (0,) * np.ndim(values) * is_one), shown])
        return rows

    def _with_errors(self) -> Rows:
        fit, intervals, stderr = self.fit, self.intervals, self.fit.stderr
        rows = [["parameter", "value", "std. error", f"95% interval ({self.method})"]]
        listed = {name: (values, stderr[name]) for name, values in fit.params.items()}
        for name, (values, errors) in (listed | {f: fit.derive(f) for f in self.derived}).items():
            if np.size(values) > _MOST_ELEMENTS_LISTED:
                rows.append([name, f"array {np.shape(values)}", "", ""])
                continue
            for index, value in np.ndenumerate(values):
                own, label = float(np.asarray(errors)[index]), element_name(name, index)
                if name in fit.fixed or np.isinf(own):
                    rows.append([label, f"{value:.7g}", "undetermined" if own else "fixed", ""])
                    continue
                ends = [float(np.asarray(end)[index]) for end in intervals[name]]
                # An interval can be far narrower on one side than the error says.
                unit = min([own, *(abs(end - value) for end in ends if end != value)])
                between = " to ".join(
                    text.rounded(end, max(unit, abs(end - value) / 10)) for end in ends
                )
                rows.append([label, text.rounded(value, unit), text.rounded(own, own), between])
        return rows

    @property
    def remarks(self) -> list[str]:
        said = [*self._goodness(), *self._correlations()] if self.table else []
        return [*said, *self.fit.message.splitlines(), *self._trouble]

    def _goodness(self) -> Iterator[str]:
        if not (goodness := self.fit._goodness()) or np.isnan(goodness.log_likelihood):
            return
        if (dof := int(goodness.dof)) > 0 and np.isfinite(goodness.aic):
            reduced = text.figure(float(goodness.chi2) / dof, 3)
            chi2 = f"Reduced chi-square {reduced} on {text.counted(dof, 'degree')} of freedom. "
            criteria = f"AIC {goodness.aic:,.1f}, BIC {goodness.bic:,.1f}."
            yield chi2 * bool(np.isfinite(goodness.chi2)) + criteria

    def _correlations(self) -> Iterator[str]:
        fit = self.fit
        if not fit._uncertainty or len(fit.vector) > 10 * _MOST_ELEMENTS_LISTED:
            return
        names, matrix = fit.element_names(), np.triu(np.nan_to_num(fit.correlation), 1)
        pairs = sorted(np.argwhere(abs(matrix) >= _STRONG), key=lambda at: -abs(matrix[*at]))
        said = [f"{names[i]} and {names[j]} ({matrix[i, j]:.3f})" for i, j in pairs[:5]]
        if said:
            yield f"Strongly correlated: {text.listed(said, most=4)}."


def _layer_table(layers: Sequence[Any], params: Parameters) -> Rows:
    rows, unused = [["block", "parameters", "output", "size"]], iter(params.items())
    for name, shape, count in layers:
        own = dict(itertools.islice(unused, count))
        listed = text.listed([f"{key} {np.shape(value)}" for key, value in own.items()], most=3)
        size = sum(map(np.size, own.values()))
        short = textwrap.shorten(name, _LONGEST_NAME, placeholder=" ...")
        rows.append([short, listed, str(tuple(shape)), f"{size:,}" * bool(size)])
    return [*rows, ["in all", "", "", f"{sum(map(np.size, params.values())):,}"]]


def _peak_table(columns: Mapping[str, Array]) -> Rows:
    rows = [["peak"], *([str(k + 1)] for k in range(len(columns["centre"])))]
    for name in MEASURES:
        rows[0] += [name, "±"]
        for row, value, error in zip(
            rows[1:], columns[name], columns[f"{name}_stderr"], strict=True
        ):
            row += [text.rounded(value, error), text.rounded(error, error)]
    return rows
