"""Which pictures suit a fit, and what goes into each."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fitling.api.inference import Inference
from fitling.data.form import Form, as_complex, as_pairs
from fitling.engines import Hardware
from fitling.engines.rowwise import Rowwise
from fitling.errors import FitlingError
from fitling.graph import elementwise as ew
from fitling.graph.node import Array, Node
from fitling.graph.reductions import contract, reduce
from fitling.graph.traced import Tensor, Traced
from fitling.graph.views import View
from fitling.losses.problem import DataProblem
from fitling.models.calls import quietly
from fitling.models.predictor import Predictor
from fitling.report import curve_plots, plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID_POINTS, _MOST_GRID_POINTS, _MOST_TERMS, _MOST_PROFILES = 400, 4000, 64, 12
_OF_COMPLEX = {
    "curve": curve_plots.complex_parts,
    "nyquist": curve_plots.nyquist,
    "bode": curve_plots.bode,
}


class Pictures:
    def __init__(self, fit: Inference, target: str | None = None) -> None:
        self.fit, self.sample = fit, fit._sample
        self.target = target or fit.about.get("target", "y")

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
                if is_complex and self.rows[0][0].size == 1:
                    found |= {kind: functools.partial(self.complex, kind) for kind in _OF_COMPLEX}
                found |= {"peaks": self.peaks} if "peaks" in self.fit.about else {}
                found |= {"image": self.image} if self.is_image else {}
                found |= {"curve": self.curve} if self.is_curve else {"actual": self.actual}
                found |= {"residuals": self.residuals, "actual": self.actual}
                has_terms = self.is_curve and "peaks" not in found and len(self.summands) > 1
                found |= {"terms": self.terms} if has_terms else {}
        found |= {"parts": self.parts} if any(part._sample for part in self.fit.parts) else {}
        evidence = self.fit._evidence
        if evidence and evidence.is_a_likelihood and self.profiled:
            found["profile"] = self.profile
        return found | {"loss": self.loss, "loss by update": lambda ax: self.loss(ax, "update")}

    @functools.cached_property
    def by_rows(self) -> Inference:
        """The fit, taking and giving rows as its graph does, whatever its function's own form."""
        predictor = self.fit.known_predictor()
        model = replace(predictor.model, form=Form())
        hardware = Hardware("numpy") if model.whole else predictor.hardware
        return replace(self.fit, _predictor=Predictor(model, predictor.theta, hardware))

    @functools.cached_property
    def rows(self) -> tuple[Array, Array]:
        assert self.sample
        data, x = self.sample.data, self.sample.model.points(self.sample.data.x)
        return x, np.where(data.precisions > 0, data.y, np.nan)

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
        count = int(np.clip(len(x), _GRID_POINTS, _MOST_GRID_POINTS))
        grid = np.union1d(np.linspace(x.min(), x.max(), count), near)
        if decades := curve_plots.decades_in(x):
            grid = np.union1d(
                grid, np.geomspace(decades[0] / (1 + 99 * decades[1]), x.max(), count)
            )
        return grid

    @functools.cached_property
    def line(self) -> tuple[Array, Inference, Array]:
        """Where the curve is drawn, a fit that gives it, and the x that this fit needs.

        A function of the whole array is drawn on a finer grid only if that gives the same curve.
        """
        assert self.sample
        if not self.sample.model.whole:
            return self.grid, self.by_rows, self.grid
        x = self.rows[0].ravel()
        finer = np.union1d(x, self.grid)
        with contextlib.suppress(Exception), quietly():
            curve = np.interp(x, finer, self.fit.predict(finer))
            gaps = (
                np.ravel(as_pairs(curve) if np.iscomplexobj(curve) else curve)
                - self.predicted.ravel()
            )
            if abs(gaps).max() <= 2e-3 * np.ptp(self.predicted):
                return finer, self.fit, finer
        return np.sort(x), self.by_rows, self.sample.data.x[np.argsort(x)]

    @functools.cached_property
    def summands(self) -> list[Tensor]:
        return _summands(self.fit.model.output)

    @functools.cached_property
    def measured(self) -> curve_plots.Measured:
        assert self.sample
        data, (x, y), fit = self.sample.data, self.rows, self.fit
        sigma = None if data.sigma is None else data.sigma.ravel()
        if self.sample.loss.targets == "shares" and data.weights is not None:
            chances = self.predicted.ravel()
            sigma = np.sqrt(chances * (1 - chances) / np.maximum(data.weights, 1))
        x_sigma = None if fit._x_sigma is None else fit._x_sigma.ravel()
        label = "data" + f" ({len(x):,} of {fit.rows:,})" * (len(x) < fit.rows)
        return curve_plots.Measured(
            x.ravel(), y.ravel(), (self.x_name, self.target), sigma, x_sigma, label
        )

    def curve(self, ax: Axes | None, may_log_y: bool = True) -> Axes:
        along, fit, x = self.line
        band = np.reshape(fit.band(x), (2, -1)) if fit._uncertainty else None
        residuals = self.measured.y - self.predicted.ravel()
        name = "residual"
        if fit._targets == "counts":
            residuals, name = (
                residuals / np.sqrt(self.predicted.ravel().clip(1e-9)),
                "residual / √fit",
            )
        may_log_y &= fit._targets != "shares"
        return curve_plots.curve(
            ax, self.measured, (name, residuals), along, fit.predict(x), band, may_log_y
        )

    def complex(self, kind: str, ax: Axes | None) -> Axes:
        (along, fit, x), y = self.line, as_complex(self.rows[1]).ravel()
        fitted = fit.predict(x)
        fitted = fitted if np.iscomplexobj(fitted) else as_complex(fitted)
        return _OF_COMPLEX[kind](ax, replace(self.measured, y=y), along, fitted.ravel())

    @functools.cached_property
    def pixels(self) -> tuple[DataProblem, list[tuple[Array, Array]]]:
        """All the rows; and for each input, its distinct values and each row's place among them."""
        evidence, problem = self.fit._evidence, self.sample
        assert problem
        if evidence and evidence.problem.model is problem.model and evidence.problem.spans is None:
            problem = evidence.problem
        x = problem.model.points(problem.data.x).reshape(problem.rows, -1)
        return problem, [np.unique(column, return_inverse=True) for column in x.T]

    @property
    def is_image(self) -> bool:
        if self.rows[0][0].size != 2 or self.rows[1][0].size != 1:
            return False
        problem, ((across, k), (down, m)) = self.pixels
        cells = len(across) * len(down)
        is_full = cells <= 2 * problem.rows == 2 * len(np.unique(k * len(down) + m))
        return is_full and min(len(across), len(down)) > 3

    def image(self, ax: Axes | None) -> Axes:
        problem, inputs = self.pixels
        names = list(problem.model.columns or ("x[0]", "x[1]"))
        if inputs[0][1][0] == inputs[0][1][1]:  # The input that changes along a row goes across.
            inputs, names = inputs[::-1], names[::-1]
        (across, columns), (down, rows) = inputs
        both = np.full((2, len(down), len(across)), np.nan)
        both[:, rows, columns] = (
            problem.data.y.ravel(),
            self.by_rows.predict(problem.data.x).ravel(),
        )
        return curve_plots.image(ax, across, down, both[0], both[1], names)

    def parts(self, ax: Axes | None) -> Axes:
        parts = self.fit.parts
        cells = curve_plots.panels(ax, -(-len(parts) // 2), min(len(parts), 2))
        for cell, part in zip(cells, parts, strict=False):
            Pictures(part).draw(None, cell).set_title(plots.literal(part.name), fontsize=10)
        for cell in cells[len(parts) :]:
            cell.set_axis_off()
        return cells[0]

    @property
    def profiled(self) -> list[int]:
        errors = self.fit.known_uncertainty().errors
        is_seen = np.isfinite(errors) & (errors > 1e-9 * abs(self.fit.vector[self.fit.is_free]))
        return np.flatnonzero(is_seen)[:_MOST_PROFILES].tolist()

    def profile(self, ax: Axes | None) -> Axes:
        fit, uncertainty, curves = self.fit, self.fit.known_uncertainty(), {}
        assert fit._evidence
        names, theta = np.array(fit.element_names())[fit.is_free], fit.vector[fit.is_free]
        for k in self.profiled:
            values, heights = fit._evidence.profile_curve(fit._group, k, 0.99)
            curves[names[k]] = values, heights, abs(values - theta[k]) / uncertainty.errors[k]
        return curve_plots.profiles(ax, curves, float(uncertainty.reach(0.95)))

    def terms(self, ax: Axes | None) -> Axes:
        predictor = self.by_rows.known_predictor()
        stacked: Any = np.stack(self.summands)
        parts = Rowwise([predictor.model.x], [stacked.node], predictor.values, Hardware("numpy"))
        return curve_plots.terms(
            self.curve(ax, False), self.grid, parts([predictor.rows_of(self.grid)[0]])[0].T
        )

    def peaks(self, ax: Axes | None) -> Axes:
        (along, fit, x), name = self.line, self.fit.about["amplitude"]
        predictor, sizes = fit.known_predictor(), np.asarray(self.fit.params[name])
        background, *each = (
            Predictor(predictor.model, predictor.theta | {name: only}, Hardware("numpy"))(x)
            for only in (0 * sizes, *np.diag(sizes))
        )
        return curve_plots.peaks(
            self.curve(ax, False), along, np.ravel(background), map(np.ravel, each)
        )

    def residuals(self, ax: Axes | None) -> Axes:
        (x, y), predicted = self.rows, self.predicted
        along, name = (x, self.x_name) if self.is_curve else (predicted, "predicted")
        return plots.residuals(ax, along, y - predicted, name)

    def actual(self, ax: Axes | None) -> Axes:
        return plots.actual(ax, self.rows[1], self.predicted, self.target)

    def confusion(self, ax: Axes | None) -> Axes:
        logits, y = self.predicted, self.rows[1]
        if logits[0].size == 1 or (self.sample and self.sample.loss.scores_each_label):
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


def draw_grid(fits: Sequence[tuple[object, Inference]], ax: Axes | None) -> Axes:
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
