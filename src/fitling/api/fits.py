"""The result of `fit_many`."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fitling.api.findings import NoUncertainty
from fitling.api.inference import needs_data
from fitling.api.remarks import ENDINGS
from fitling.api.result import Fit
from fitling.data.examples import check_indexes, column_names
from fitling.data.form import as_complex, as_pairs, rows_among
from fitling.data.groups import groups_of, members_of
from fitling.engines.rowwise import by_group
from fitling.errors import FitlingError, suggest
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.files.records import Record, checked
from fitling.graph.node import Array
from fitling.graph.views import spread
from fitling.infer.evidence import Evidence
from fitling.infer.goodness import Goodness
from fitling.infer.quantities import Estimates, quantity_of
from fitling.infer.uncertainty import Uncertainty
from fitling.losses.problem import DataProblem
from fitling.models.backed_predictor import predictor_for
from fitling.models.calls import Function
from fitling.models.model import Model
from fitling.models.parameters import element_name, plain_value
from fitling.report import text
from fitling.solve.plan import Plan
from fitling.solve.solution import Status, is_converged

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes

_MOST_ROWS_PRINTED, _MOST_ROWS_IN_A_PAGE, _MOST_DRAWN = 12, 200, 20
_STATUSES = np.array(list(map(str, Status)))


class NoSuchGroup(FitlingError, LookupError):
    pass


@dataclass(repr=False, eq=False)
class Fits:
    """A fit for each group. `params["k"]` has a value for each; `fits[group]` is a `Fit`.

    Examples
    --------
    >>> fits = fl.fit_many("k * x", [1, 2, 1], [2, 4, np.nan], by=["a", "a", "b"])
    >>> fits.status.tolist(), round(fits["a"].params["k"], 6)
    (['converged', 'no points'], 2.0)
    """

    groups: list[Hashable]
    points: Array
    status: Array
    _thetas: Array
    loss: Array
    _uncertainty: Uncertainty | None
    _template: Fit
    """Holds the model, and the values of the fixed parameters."""
    _problem: DataProblem | None = None
    """It holds the points, which are not saved."""
    _evidence: Evidence | None = None
    _fitted: Array | None = None
    """The positions of the evidence's groups."""
    _saved_goodness: Goodness | None = None

    dof, chi2, log_likelihood, aic, bic = (
        property(lambda self, name=name: getattr(self._known_goodness(), name))  # type: ignore[misc]
        for name in ("dof", "chi2", "log_likelihood", "aic", "bic")
    )

    def _for_all(self, values: Array) -> Array:
        """From values for the evidence's groups, with NaN for the others."""
        found = np.full((len(self), *values.shape[1:]), np.nan)
        found[self._fitted] = values
        return found

    @functools.cached_property
    def _goodness(self) -> Goodness | None:
        if not self._evidence:
            return self._saved_goodness
        return Goodness(*map(self._for_all, vars(self._evidence.goodness).values()))

    def _known_goodness(self) -> Goodness:
        if not self._goodness:
            raise NoUncertainty("These fits hold no criteria. Make them again.")
        return self._goodness

    def _as_one(self) -> Goodness:
        """Groups that share parameters already have one likelihood between them."""
        goodness = self._known_goodness()
        is_shared = self.about.get("shared")
        return (
            goodness[int(np.argmax(np.isfinite(goodness.dof)))] if is_shared else goodness.pooled()
        )

    def _estimates(self, formula: str) -> Estimates:
        if not self._uncertainty:
            raise NoUncertainty("No group could be fitted, so there are no errors.")
        quantity = quantity_of(formula, self._template.params, self._template.fixed)
        return Estimates(quantity, self._thetas, self._uncertainty)

    @property
    def correlation(self) -> Array:
        """For each group, of the free numbers of θ."""
        return self._estimates("0").uncertainty.correlation

    def derive(self, formula: str) -> tuple[Array, Array]:
        """For each group, the value and the standard error of a formula of the parameters."""
        estimates = self._estimates(formula)
        return estimates.shaped(estimates.values), estimates.shaped(estimates.errors)

    def interval(
        self, formula: str, level: float = 0.95, method: str = "profile"
    ) -> tuple[Array, Array]:
        """Each group's low end and high end, as `Fit.interval` gives them."""
        estimates = self._estimates(formula)
        ends = estimates.linear(level)
        if needs_data(method, self._evidence):
            assert self._evidence
            groups = np.arange(len(self._evidence.thetas))[np.isfinite(self._evidence.losses)]
            found = np.full((len(self._evidence.thetas), *ends.shape[1:]), np.nan)
            found[groups] = getattr(self._evidence, method)(groups, estimates.quantity, level)
            ends = self._for_all(found)
        return estimates.shaped(ends[..., 0]), estimates.shaped(ends[..., 1])

    @functools.cached_property
    def params(self) -> dict[str, Array]:
        return self._template.by_name(self._thetas, self._template.params)

    @functools.cached_property
    def stderr(self) -> dict[str, Array]:
        errors = self._uncertainty.errors if self._uncertainty else self._thetas * np.nan
        return self._template.by_name(errors, dict.fromkeys(self._template.fixed, 0.0))

    @property
    def converged(self) -> Array:
        return is_converged(self.status)

    @property
    def engine(self) -> str:
        return self._template.engine

    @property
    def model(self) -> Model:
        return self._template.model

    @property
    def plan(self) -> Plan:
        return self._template.plan

    @property
    def about(self) -> dict[str, Any]:
        """Plain values that are saved with the fits."""
        return self._template.about

    @functools.cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {group: position for position, group in enumerate(self.groups)}

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Fit]:
        return (self[group] for group in self.groups)

    def _position(self, group: Hashable) -> int:
        if hasattr(group, "isoformat") and group not in self._positions:
            group = str(group)  # A saved file holds dates as text.
        if group not in self._positions:
            raise NoSuchGroup(
                f"There is no group {group!r}. {suggest(str(group), map(str, self.groups))}"
            )
        return self._positions[group]

    def __getitem__(self, group: Hashable) -> Fit:
        k, predictor = self._position(group), self._template.known_predictor()
        values = {name: np.asarray(column[k]) for name, column in self.params.items()}
        has_data = self._problem is not None and np.isfinite(self.loss[k])
        return replace(
            self._template,
            _evidence=self._evidence if has_data else None,
            _group=int(np.searchsorted(self._fitted, k)) if self._fitted is not None else 0,
            _saved_goodness=self._saved_goodness and self._saved_goodness[k],
            params={name: plain_value(value) for name, value in values.items()},
            loss=float(self.loss[k]),
            status=Status(self.status[k]),
            message=ENDINGS[Status(self.status[k])].format(""),
            rows=int(self.points[k]),
            _predictor=predictor_for(predictor.model, values, predictor.hardware),
            _uncertainty=self._uncertainty and self._uncertainty[k],
            _sample=self._problem.group(k) if self._problem and has_data else None,
        )

    def _columns(self) -> dict[str, Array | list[Hashable]]:
        values = {}
        for name, estimates in self.params.items():
            for index in np.ndindex(estimates.shape[1:]):
                values[element_name(name, index)] = estimates[:, *index]
                values[f"{element_name(name, index)}_stderr"] = self.stderr[name][:, *index]
        about = {name: getattr(self, name) for name in ("loss", "points", "converged", "status")}
        group, *others = (f"fit_{name}" if name in values else name for name in ("group", *about))
        return {group: self.groups, **values, **dict(zip(others, about.values(), strict=True))}

    def table(self) -> pandas.DataFrame:
        """A row for each group: its parameters, their standard errors, and its status."""
        import pandas

        return pandas.DataFrame(self._columns())

    def predict(self, x: ArrayLike, by: ArrayLike | Hashable | None = None) -> Array:
        """Every group's curve at x or, with `by`, each row of x by its own group's curve."""
        predictor = self._template.known_predictor()
        model, form = predictor.model, predictor.model.form
        if by is None and model.whole:
            return np.array([fit.predict(x) for fit in self])
        if by is None:
            (rows, is_single), everyone = predictor.rows_of(x), np.arange(len(self))
            tiled = np.concatenate([rows] * len(self))
            curves = self._outputs(tiled, everyone, np.full(len(self), len(rows)))
            curves = curves.reshape(len(self), *[len(rows)] * (not is_single), *model.output.shape)
            return np.array([form.y_of(curve, x) for curve in curves])
        if isinstance(by, str) and by not in self._positions and by in (column_names(x) or ()):
            by = x[by]  # type: ignore[index,call-overload]
        check_indexes({"x": x, "by": by})
        rows = predictor.rows_of(x)[0]
        groups, codes = groups_of(by if np.ndim(by) else [by] * len(rows))  # type: ignore[arg-type]
        if len(codes) != len(rows):
            raise FitlingError(f"x has {len(rows)} rows, but by has {len(codes)}.")
        shape = model.output.shape[: -1 if form.is_complex else None]
        predictions = np.full((len(rows), *shape), np.nan, complex if form.is_complex else float)
        if model.whole:
            for group, own in zip(groups, members_of(codes), strict=False):
                predictions[own] = self[group].predict(
                    rows[own].T if form.columns else rows_among(x, own)
                )
        elif len(rows):
            order, positions = np.argsort(codes, kind="stable"), [*map(self._position, groups)]
            outputs = self._outputs(rows[order], np.array(positions), np.bincount(codes))
            predictions[order] = as_complex(outputs) if form.is_complex else outputs
        return predictions

    def _outputs(self, rows: Array, positions: Array, counts: Array) -> Array:
        """The graph's, for so many rows of each of these groups, which lie end to end."""
        model, hardware = self.model, self._template.known_predictor().hardware
        if not len(rows):
            return np.empty((0, *model.output.shape))
        spans = np.column_stack([np.cumsum(counts) - counts, counts])
        theta = {node: self.params[name][positions] for name, node in model.parameters.items()}
        (outputs,) = by_group([spread(model.output)], {model.x: rows}, theta, spans, hardware)
        # Where the graph gives NaN, a group's own fit may still get a number from the function.
        has_gap = np.logical_or.reduceat(
            np.isnan(outputs).reshape(len(rows), -1).any(axis=1), spans[:, 0]
        )
        for k in np.flatnonzero(has_gap & np.isfinite(self.loss[positions]) & bool(model.function)):
            own, fit = slice(spans[k, 0], spans[k].sum()), self[self.groups[positions[k]]]
            found = fit.predict(rows[own].T if model.form.columns else rows[own])
            outputs[own] = np.reshape(
                as_pairs(found) if model.form.is_complex else found, outputs[own].shape
            )
        return outputs

    def plot(self, groups: Sequence[Hashable] | None = None, ax: Axes | None = None) -> Axes:
        """A grid with the data and the curve of these groups, or of the first twenty."""
        from fitling.api.pictures import draw_grid

        groups = self.groups[:_MOST_DRAWN] if groups is None else groups
        if self._problem is None or not len(groups):
            raise FitlingError(
                "There is nothing to draw. A model file holds the fits, but not their data."
            )
        return draw_grid([(group, self[group]) for group in groups], ax)

    def report(self, path: PathLike) -> None:
        """Writes one self-contained HTML page about the fits."""
        from fitling.api.pages import write_page
        from fitling.report.page import Page

        heading, rows, rest = self._first_rows(_MOST_ROWS_IN_A_PAGE)
        page = Page(f"Fits of {self._template.name}", [f"{heading}."], {f"Parameters {rest}": rows})
        if self._problem is not None:
            page.pictures["The first groups"] = lambda ax: self.plot(ax=ax)
        write_page(path, page)

    def _first_rows(self, most: int | None) -> tuple[str, list[list[Any]], str]:
        """A heading, the top of the table as text, and a line about the rest."""
        columns = {k: column[:most] for k, column in self._columns().items() if k != "converged"}
        cells = zip(*columns.values(), strict=True)
        rows = [[text.figure(c, 6) if isinstance(c, float) else c for c in row] for row in cells]
        heading = f"{len(self):,} fits, of which {self.converged.sum():,} converged"
        rest = f"... and {len(self) - len(rows):,} more." * (len(rows) < len(self))
        return (
            f"{heading} ({self.engine} engine){self._template.measures}",
            [list(columns), *rows],
            rest,
        )

    def summary(self, most_rows: int | None = None) -> str:
        heading, rows, rest = self._first_rows(most_rows)
        return f"{heading}\n{text.table(rows)}\n{rest}".rstrip()

    def __repr__(self) -> str:
        return self.summary(_MOST_ROWS_PRINTED)

    def _repr_html_(self) -> str:
        from fitling.report.page import fragment

        return fragment(*self._first_rows(_MOST_ROWS_PRINTED))

    def save(self, path: PathLike) -> None:
        """Writes a file that `fl.load` opens without the model's source."""
        model_file.write(path, "fits", self.to_record())

    def to_record(self) -> Record:
        return {
            "groups": [g if isinstance(g, str | int | float) else str(g) for g in self.groups],
            "points": self.points,
            "statuses": np.argmax(self.status[:, None] == _STATUSES, axis=1),
            "thetas": self._thetas,
            "losses": self.loss,
            "uncertainty": self._uncertainty and vars(self._uncertainty),
            "goodness": self._goodness and vars(self._goodness),
            "template": self._template.to_record(),
        }

    @classmethod
    def from_record(cls, record: Record, function: Function | None = None) -> Fits:
        groups = checked("groups", record["groups"], list[str | float])
        template = Fit.from_record(record["template"], function)
        names, count, size = ("points", "statuses", "thetas", "losses"), len(groups), template.size
        points, codes, thetas, losses = (checked(name, record[name], Array) for name in names)
        if {points.shape, codes.shape, losses.shape} != {(count,)} or thetas.shape != (count, size):
            raise FitlingError("the arrays do not suit the groups")
        uncertainty = Uncertainty.from_record(record["uncertainty"], (count,), size)
        fits = cls(groups, points, _STATUSES[codes], thetas, losses, uncertainty, template)
        fits._saved_goodness = Goodness.from_record(record.get("goodness"), (count,))
        return fits

    def __getstate__(self) -> dict[str, object]:
        state = {f.name: getattr(self, f.name) for f in fields(self)}
        return state | {"_problem": None, "_evidence": None, "_saved_goodness": self._goodness}
