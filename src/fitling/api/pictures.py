"""Which pictures suit a fit, and what goes into each."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fitling.api.findings import Findings
from fitling.data.form import Form
from fitling.engines import Hardware
from fitling.engines.rowwise import Rowwise
from fitling.errors import FitlingError
from fitling.graph import elementwise as ew
from fitling.graph.node import Array, Node
from fitling.graph.reductions import contract, reduce
from fitling.graph.traced import Tensor, Traced
from fitling.graph.views import View
from fitling.models.calls import quietly
from fitling.models.predictor import Predictor
from fitling.report import plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID_POINTS, _MOST_TERMS = 400, 64


class Pictures:
    def __init__(self, fit: Findings, target: str = "y") -> None:
        self.fit, self.sample, self.target = fit, fit._sample, target

    def draw(self, kind: str | None, ax: Axes | None) -> Axes:
        kinds = self.kinds()
        if kind is not None and kind not in kinds:
            lacks_data = "" if self.sample else " It holds no data to draw, as is so after loading."
            raise FitlingError(
                f"This fit has the pictures {list(kinds)}, and no {kind!r}.{lacks_data}"
            )
        return kinds[kind or next(iter(kinds))](ax)

    def kinds(self) -> dict[str, Callable[[Axes | None], Axes]]:
        """Those that suit the fit, the most telling first."""
        found: dict[str, Callable[[Axes | None], Axes]] = {}
        if self.sample is not None:
            prediction, y = self.sample.prediction, self.sample.data.y
            if self.sample.loss.targets == "classes":
                found["confusion"] = self.confusion
            elif prediction.shape == y.shape[1:]:
                is_complex = self.sample.model.form.is_complex and y[0].size == 2
                found |= {"curve": self.parts} if is_complex and self.rows[0][0].size == 1 else {}
                found |= {"peaks": self.peaks} if "peaks" in self.fit.about else {}
                found |= {"curve": self.curve} if self.is_curve else {"actual": self.actual}
                found |= {"residuals": self.residuals, "actual": self.actual}
                has_terms = self.is_curve and "peaks" not in found and len(self.summands) > 1
                found |= {"terms": self.terms} if has_terms else {}
        return found | {"loss": self.loss, "loss by update": lambda ax: self.loss(ax, "update")}

    @functools.cached_property
    def by_rows(self) -> Findings:
        """The fit, taking and giving rows as its graph does, whatever its function's own form."""
        predictor = self.fit.known_predictor()
        model = replace(predictor.model, form=Form())
        hardware = Hardware("numpy") if model.whole else predictor.hardware
        return replace(self.fit, _predictor=Predictor(model, predictor.theta, hardware))

    @functools.cached_property
    def rows(self) -> tuple[Array, Array]:
        assert self.sample
        data, x = self.sample.data, self.sample.model.points(self.sample.data.x)
        return x, data.y if data.observed is None else np.where(data.observed, data.y, np.nan)

    @functools.cached_property
    def predicted(self) -> Array:
        assert self.sample
        return self.by_rows.predict(self.sample.data.x)

    @property
    def is_curve(self) -> bool:
        return self.rows[0][0].size == self.rows[1][0].size == 1

    @property
    def x_name(self) -> str:
        return self.fit.model.x_label

    @property
    def grid(self) -> Array:
        """As fine as the data are, and finer at a peak that was found."""
        x, peaks = self.rows[0].ravel(), self.fit.about.get("peaks", {"centre": [], "fwhm": []})
        near = np.outer(np.linspace(-2, 2, 41), peaks["fwhm"]) + peaks["centre"]
        near = near[(near > x.min()) & (near < x.max())]
        return np.union1d(np.linspace(x.min(), x.max(), max(_GRID_POINTS, len(x))), near)

    @functools.cached_property
    def line(self) -> tuple[Array, Findings, Array]:
        """Where the curve is drawn, a fit that gives it, and the x that this fit needs.

        A function of the whole array is drawn on a finer grid only if that gives the same curve.
        """
        assert self.sample
        if not self.sample.model.whole:
            return self.grid, self.by_rows, self.grid
        x = self.rows[0].ravel()
        finer = np.union1d(x, self.grid)
        with contextlib.suppress(Exception), quietly():
            gaps = np.interp(x, finer, self.fit.predict(finer)) - self.predicted.ravel()
            if abs(gaps).max() <= 2e-3 * np.ptp(self.predicted):
                return finer, self.fit, finer
        return np.sort(x), self.by_rows, self.sample.data.x[np.argsort(x)]

    @functools.cached_property
    def summands(self) -> list[Tensor]:
        return _summands(self.fit.model.output)

    def curve(self, ax: Axes | None) -> Axes:
        (along, fit, x), names = self.line, (self.x_name, self.target)
        band = np.reshape(fit.band(x), (2, -1)) if fit._uncertainty else None
        return plots.curve(ax, *self.rows, along, fit.predict(x), band, names)

    def parts(self, ax: Axes | None) -> Axes:
        order = np.argsort(x := self.rows[0].ravel())
        return plots.complex_curve(
            ax, x[order], self.rows[1][order], self.predicted[order], (self.x_name, self.target)
        )

    def terms(self, ax: Axes | None) -> Axes:
        predictor = self.by_rows.known_predictor()
        stacked: Any = np.stack(self.summands)
        parts = Rowwise([predictor.model.x], [stacked.node], predictor.values, Hardware("numpy"))
        return plots.terms(self.curve(ax), self.grid, parts([predictor.rows_of(self.grid)[0]])[0].T)

    def peaks(self, ax: Axes | None) -> Axes:
        (along, fit, x), name = self.line, self.fit.about["amplitude"]
        predictor, sizes = fit.known_predictor(), np.asarray(self.fit.params[name])
        background, *each = (
            Predictor(predictor.model, predictor.theta | {name: only}, Hardware("numpy"))(x)
            for only in (0 * sizes, *np.diag(sizes))
        )
        return plots.peaks(self.curve(ax), along, np.ravel(background), map(np.ravel, each))

    def residuals(self, ax: Axes | None) -> Axes:
        (x, y), predicted = self.rows, self.predicted
        along, name = (x, self.x_name) if self.is_curve else (predicted, "predicted")
        return plots.residuals(ax, along, y - predicted, name)

    def actual(self, ax: Axes | None) -> Axes:
        return plots.actual(ax, self.rows[1], self.predicted, self.target)

    def confusion(self, ax: Axes | None) -> Axes:
        logits, y = self.predicted, self.rows[1]
        if logits[0].size == 1:
            return plots.confusion(ax, y > 0.5, (logits > 0).astype(int), [0, 1])
        labels = y.argmax(axis=-1) if y.shape == logits.shape else y
        return plots.confusion(ax, labels, logits.argmax(axis=-1), range(logits.shape[-1]))

    def loss(self, ax: Axes | None, by: str = "epoch") -> Axes:
        return plots.losses(ax, self.fit.history, self.fit.loss_name, by)


def _summands(node: Node) -> list[Tensor]:
    """The terms of the sum that makes a single number: a layer's neurons, or a formula's parts."""
    terms: list[Tensor] = []
    pending: list[tuple[Node, Tensor]] = [(node, 1.0)]
    while pending:
        node, factor = pending.pop()
        shared = [source for source in node.inputs if not source.per_example]
        is_sum = node.op is contract or (node.op is reduce and node.attrs[0] == "add")
        if not node.per_example or len(terms) + len(pending) >= _MOST_TERMS:
            terms.append(factor * Traced(node).reshape(()))
        elif (isinstance(node.op, View) or node.op is ew.cast) and node.inputs[0].size == 1:
            pending.append((node.inputs[0], factor))
        elif node.op in (ew.add, ew.subtract):
            sign = 1 if node.op is ew.add else -1
            pending += zip(node.inputs, (factor, sign * factor), strict=True)
        elif node.op is ew.multiply and shared:
            factor = factor * Traced(shared[0]).reshape(())
            pending += [(source, factor) for source in node.inputs if source.per_example]
        elif is_sum and node.inputs[0].size <= 4 * _MOST_TERMS:
            terms += list(factor * math.prod(Traced(source).flatten() for source in node.inputs))
        else:
            terms.append(factor * Traced(node).reshape(()))
    constants = [term for term in terms if not term.node.per_example]
    return [term for term in terms if term.node.per_example] + [sum(constants)] * bool(constants)


def draw_grid(fits: Sequence[tuple[object, Findings]], ax: Axes | None) -> Axes:
    titles = [name if fit.converged else f"{name}: {fit.status}" for name, fit in fits]
    ax, cells = plots.grid(ax, titles)
    for cell, (_, fit) in zip(cells, fits, strict=True):
        if (pictures := Pictures(fit)).sample is None:
            cell.set(xticks=[], yticks=[])
        elif pictures.is_curve:
            along, own, x = pictures.line
            plots.small_curve(cell, *pictures.rows, along, own.predict(x))
        else:
            ends = [np.nanmin(pictures.rows[1]), np.nanmax(pictures.rows[1])]
            plots.small_curve(cell, pictures.rows[1], pictures.predicted, ends, ends)
    return ax
