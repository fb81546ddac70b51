"""`fit_many`: one model, fitted to each of many groups of points."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fitling.api.result import Fit
from fitling.api.setup import by_name_only, controls_for, given_values, with_bounds, with_fixed
from fitling.errors import FitlingError, suggest
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.graph.node import Array
from fitling.losses.data import Data
from fitling.losses.loss import Loss, mse_loss
from fitling.losses.problem import DataProblem
from fitling.models.examples import as_numbers, by_name, is_all_finite
from fitling.models.model import Recipe
from fitling.models.parameters import check_names, element_name, plain_value
from fitling.models.predictor import Predictor
from fitling.report import text
from fitling.training.many import Groups, Outcomes, Status
from fitling.training.outcome import Uncertainty, history_of
from fitling.training.residuals import MOST_COMPILED_PARAMETERS
from fitling.training.shared import Sharing
from fitling.training.uncertainty import has_errors, typical_variance

if TYPE_CHECKING:
    import pandas

_STATUS_TEXTS = np.array([status.name.lower().replace("_", " ") for status in Status])
_MOST_ROWS_PRINTED, _MOST_DRAWN = 12, 20


@dataclass(repr=False, eq=False)
class Fits:
    """A fit for each group. `params["k"]` has one value for each; `fits[group]` is a whole `Fit`."""

    groups: list[Any]
    points: Array
    engine: str
    _found: Outcomes
    _template: Fit
    """Holds the model, and the values of the fixed parameters."""
    _problem: tuple[DataProblem, Array] | None = None
    """The points in order of their groups, and the first of each. They are not saved."""

    @functools.cached_property
    def params(self) -> dict[str, Array]:
        return self._by_name(self._found.thetas, self._template.params)

    @functools.cached_property
    def stderr(self) -> dict[str, Array]:
        self._template.known_uncertainty()
        variances = np.diagonal(self._found.covariances, 0, 1, 2)
        return self._by_name(np.sqrt(variances), dict.fromkeys(self._template.params, 0.0))

    @property
    def about(self) -> dict[str, Any]:
        """Plain values that are saved with the fits."""
        return self._template.about

    @property
    def loss(self) -> Array:
        return self._found.losses

    @property
    def converged(self) -> Array:
        return self._found.statuses <= Status.UNDETERMINED

    @property
    def status(self) -> Array:
        """For each group, "converged" or what went wrong."""
        return _STATUS_TEXTS[self._found.statuses]

    def _by_name(self, vectors: Array, if_fixed: Mapping[str, Any]) -> dict[str, Array]:
        named, start = {}, 0
        for name, value in self._template.params.items():
            shape = (len(self), *np.shape(value))
            if name in self._template.fixed:
                named[name] = np.full(shape, if_fixed[name])
            else:
                named[name] = vectors[:, start : start + np.size(value)].reshape(shape)
                start += np.size(value)
        return named

    @functools.cached_property
    def _positions(self) -> dict[Any, int]:
        return {group: position for position, group in enumerate(self.groups)}

    def __len__(self) -> int:
        return len(self.groups)

    def __iter__(self) -> Iterator[Fit]:
        return (self[group] for group in self.groups)

    def __getitem__(self, group: Any) -> Fit:
        if group not in self._positions:
            raise NoSuchGroup(
                f"There is no group {group!r}. {suggest(str(group), map(str, self.groups))}"
            )
        k, found, template = self._positions[group], self._found, self._template
        values = {name: np.asarray(column[k]) for name, column in self.params.items()}
        noise = float(found.noise_variances[k]), float(found.freedoms[k])
        predictor = template.known_predictor()
        return replace(
            template,
            params={name: plain_value(value) for name, value in values.items()},
            loss=float(found.losses[k]),
            converged=bool(self.converged[k]),
            message=f"{_STATUS_TEXTS[found.statuses[k]].capitalize()}.",
            rows=int(self.points[k]),
            _predictor=Predictor(predictor.model, values, predictor.hardware),
            _uncertainty=template._uncertainty
            and Uncertainty.of_covariance(found.covariances[k], *noise),
            _sample=self._rows_of(k),
        )

    def _rows_of(self, position: int) -> DataProblem | None:
        if self._problem is None or self._found.statuses[position] > Status.NOT_CONVERGED:
            return None
        problem, firsts = self._problem
        return replace(
            problem, data=problem.data[firsts[position] : firsts[position] + self.points[position]]
        )

    def columns(self) -> dict[str, Any]:
        """The columns of `table()`."""
        values: dict[str, Any] = {}
        for name, estimates in self.params.items():
            for index in np.ndindex(estimates.shape[1:]):
                label = element_name(name, index)
                values[label] = estimates[:, *index]
                if self._template._uncertainty:
                    values[f"{label}_stderr"] = self.stderr[name][:, *index]
        first, last = (
            {"group": self.groups},
            {
                "loss": self.loss,
                "points": self.points,
                "converged": self.converged,
                "status": self.status,
            },
        )
        first, last = (
            {f"fit_{k}" if k in values else k: v for k, v in part.items()} for part in (first, last)
        )
        return first | values | last

    def table(self) -> pandas.DataFrame:
        """A row for each group: its parameters, their standard errors, and its status."""
        import pandas

        return pandas.DataFrame(self.columns())

    def predict(self, x: Any, by: Any = None) -> Array:
        """Every group's curve at x, a row for each; or with `by`, each row of x by its own group's."""
        if by is None:
            return np.array([fit.predict(x) for fit in self])
        predictor = self._template.known_predictor()
        rows, (groups, codes) = predictor.rows_of(x)[0], _grouped(by)
        predictions = np.full((len(rows), *predictor.model.output.shape), np.nan)
        order = np.argsort(codes, kind="stable")
        for group, own in zip(
            groups, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=False
        ):
            predictions[own] = self[group].predict(rows[own])
        return predictions

    def save(self, path: PathLike) -> None:
        model_file.write(path, "fits", self.to_record())

    def to_record(self) -> dict[str, Any]:
        groups = [g if isinstance(g, str | int | float) else str(g) for g in self.groups]
        found = asdict(self._found)
        return {
            "groups": groups,
            "points": self.points,
            "found": found,
            "template": self._template.to_record(),
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Fits:
        template = Fit.from_record(record["template"])
        return cls(
            list(record["groups"]),
            record["points"],
            template.engine,
            Outcomes(**record["found"]),
            template,
        )

    def plot(self, groups: Sequence[Any] | None = None, ax: Any = None) -> Any:
        """A grid with the data and the curve of these groups, or of the first twenty."""
        from fitling.api.pictures import plot_fits

        return plot_fits(self, self.groups[:_MOST_DRAWN] if groups is None else groups, ax)

    def report(self, path: PathLike) -> None:
        from fitling.api.pages import fits_page, write_page

        write_page(path, fits_page(self))

    def heading(self) -> str:
        return f"{len(self):,} fits, of which {self.converged.sum():,} converged ({self.engine} engine)"

    def first_rows(self, most: int | None) -> tuple[list[list[Any]], str]:
        """The top of the table as text, and a line about the rest."""
        columns = {
            name: column[:most] for name, column in self.columns().items() if name != "converged"
        }
        rows = [
            [text.figure(c, 6) if isinstance(c, float) else c for c in row]
            for row in zip(*columns.values(), strict=True)
        ]
        return [list(columns), *rows], f"... and {len(self) - len(rows):,} more." * (
            len(rows) < len(self)
        )

    def summary(self, most_rows: int | None = None) -> str:
        rows, rest = self.first_rows(most_rows)
        return f"{self.heading()}\n{text.table(rows)}\n{rest}".rstrip()

    def __repr__(self) -> str:
        return self.summary(_MOST_ROWS_PRINTED)

    def _repr_html_(self) -> str:
        from fitling.report.page import fragment

        return fragment(self.heading(), *self.first_rows(_MOST_ROWS_PRINTED))

    def __reduce__(self) -> tuple[Any, ...]:
        return Fits.from_record, (self.to_record(),)


class NoSuchGroup(FitlingError, LookupError):
    pass


def fit_many(
    model: Any,
    x: Any,
    y: Any,
    theta: Any = None,
    *,
    by: Any = None,
    shared: Sequence[str] = (),
    loss: Loss = mse_loss,
    weights: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    bounds: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
    client: Any = None,
) -> Fits:
    """Fits the model to each row of y or, with `by`, to each group of rows of a long table.

    Points that are NaN or masked are left out. Parameters named in `shared` take one value for all
    groups. A group that cannot be fitted gets NaN and a status, and stops nothing.
    """
    controls = controls_for(engine, threads, seed, client)
    bounds, fixed = (
        by_name_only(bounds, "bounds", "{'k': (0, np.inf)}"),
        by_name_only(fixed, "fixed", "{'c': 0}"),
    )
    shared = [shared] if isinstance(shared, str) else list(shared or ())
    recipe = Recipe.of(model, x, theta, declared=[*bounds, *fixed, *shared])
    given = {"x": by_name(x, recipe.columns), "y": y, "weights": weights, "sigma": sigma}
    arrays = {
        name: as_numbers(values, name) for name, values in given.items() if values is not None
    }
    groups, data, codes = _from_rows(arrays) if by is None else _from_long_table(arrays, by)
    start, held = with_fixed(recipe.start(data.x.shape[1:], theta), fixed)
    check_names(shared, list(start), "shared")
    data, counts, statuses = _usable(data, codes, len(groups))
    problem = with_bounds(
        DataProblem.of(recipe.traced(data.x.shape[1:], start), loss, data, held), start, bounds
    )
    if loss.stiffness is None or problem.size > MOST_COMPILED_PARAMETERS:
        raise FitlingError(
            f"fit_many takes up to {MOST_COMPILED_PARAMETERS} parameters, and a squared, absolute, Huber, "
            "quantile or Poisson loss. For other models, call fl.fit in a loop."
        )
    is_shared = (
        problem.flattened([np.full(p.shape, p.attrs[0] in shared) for p in problem.parameters]) > 0
    )
    points = counts * problem.prediction.size
    statuses[(statuses == Status.CONVERGED) & (points < np.sum(~is_shared))] = Status.TOO_FEW_POINTS
    found, fitted = (
        Outcomes.failed(len(groups), problem.size, statuses),
        statuses == Status.CONVERGED,
    )
    if not fitted.all():
        problem = replace(problem, data=problem.data[np.repeat(fitted, counts)])
    firsts = np.cumsum(counts * fitted) - counts * fitted
    if fitted.any():
        solver = Groups(
            problem, np.stack([firsts, counts], axis=1)[fitted], controls, absolute_sigma
        )
        engine, known = solver.runner.engine, given_values(problem, start)
        some = (
            Sharing(solver, solver.optima(known).theta, is_shared).fit()
            if is_shared.any()
            else solver.fit(known)
        )
        some.thetas[some.statuses == Status.NOT_FINITE] = some.covariances[
            some.statuses == Status.NOT_FINITE, 0
        ] = np.nan
        some.losses /= points[fitted] if problem.is_mean else 1
        some.noise_variances *= typical_variance(loss, problem.data)
        for field in fields(found):
            getattr(found, field.name)[fitted] = getattr(some, field.name)
    return Fits(
        groups,
        counts,
        engine,
        found,
        _template(problem, start, engine, controls.hardware),
        (problem, firsts),
    )


def _template(problem: DataProblem, start: Mapping[str, Any], engine: str, hardware: Any) -> Fit:
    fixed = [parameter.attrs[0] for parameter in problem.fixed]
    values = {
        name: value if name in fixed else np.zeros(value.shape) for name, value in start.items()
    }
    return Fit(
        params={name: plain_value(value) for name, value in values.items()},
        loss=np.nan,
        history=history_of(np.empty(0)),
        converged=False,
        message="",
        engine=engine,
        loss_name=problem.loss.name,
        rows=0,
        fixed=fixed,
        _predictor=Predictor(problem.model, values, hardware),
        _uncertainty=Uncertainty.of_covariance(np.eye(problem.size), 0, 0)
        if has_errors(problem.loss)
        else None,
        _targets=problem.loss.targets,
    )


def _from_rows(arrays: dict[str, Array]) -> tuple[list[Any], Data, Array | None]:
    x, y = arrays["x"], arrays["y"]
    if y.ndim < 2 or not y.size:
        raise FitlingError(
            f"y has shape {y.shape}, but needs a row of points for each fit. For a long table, pass by=."
        )
    if x.shape[:2] != y.shape[:2]:
        if x.shape[:1] != y.shape[1:2]:
            raise FitlingError(
                f"The lengths differ: each row of y has {y.shape[1]} points, but x has shape {x.shape}."
            )
        arrays["x"] = np.broadcast_to(x, (len(y), *x.shape))
    for name in {"weights", "sigma"} & set(arrays):
        if arrays[name].shape not in ((), y.shape[1:2], y.shape[:2], (len(y), 1)):
            raise FitlingError(f"{name} has shape {arrays[name].shape}, but y has {y.shape}.")
        arrays[name] = np.broadcast_to(arrays[name], y.shape[:2])
    long = {name: np.ascontiguousarray(a).reshape(-1, *a.shape[2:]) for name, a in arrays.items()}
    return list(range(len(y))), Data(**long), None


def _grouped(by: Any) -> tuple[list[Any], Array]:
    """The groups in order of first appearance, and each row's position among them."""
    import pandas

    codes, groups = pandas.factorize(
        pandas.Series(by.to_numpy() if hasattr(by, "to_numpy") else by)
    )
    if (codes < 0).any():
        raise FitlingError(
            f"Row {np.argmax(codes < 0)} (counting from 0) has no group. Fill it, or drop the row."
        )
    return groups.tolist(), codes


def _from_long_table(arrays: dict[str, Array], by: Any) -> tuple[list[Any], Data, Array]:
    if np.ndim(by) != 1 or not len(by):
        raise FitlingError("by holds the group of each row, as in by=table['well'].")
    groups, codes = _grouped(by)
    arrays = {
        name: array if array.ndim else np.full(len(codes), array) for name, array in arrays.items()
    }
    if any(len(array) != len(codes) for array in arrays.values()):
        lengths = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise FitlingError(f"The lengths differ: by has {len(codes)} rows, but {lengths}.")
    order = np.argsort(codes, kind="stable")
    return groups, Data(**arrays)[order], codes[order]


def _usable(data: Data, codes: Array | None, groups: int) -> tuple[Data, Array, Array]:
    """The points that are not missing, their count in each group, and what already ails a group."""
    statuses = np.full(groups, Status.CONVERGED)
    if (
        codes is None
        and data.weights is None
        and data.sigma is None
        and all(map(is_all_finite, data.columns))
    ):
        return data, np.full(groups, len(data) // groups), statuses

    def in_row(condition: Array) -> Array:
        return condition.reshape(len(data), -1).any(axis=1)

    codes = np.arange(len(data)) // (len(data) // groups) if codes is None else codes
    kept = ~in_row(~np.isfinite(data.x)) & ~in_row(~np.isfinite(data.y))
    kept &= True if data.weights is None else data.weights != 0
    counts = np.bincount(codes[kept], minlength=groups)
    statuses[counts == 0] = Status.NO_POINTS
    for values in (data.weights, data.sigma):
        if values is not None:
            statuses[codes[kept & in_row(~((values > 0) & (values < np.inf)))]] = (
                Status.BAD_SIGMA_OR_WEIGHT
            )
    return data if kept.all() else data[kept], counts, statuses
