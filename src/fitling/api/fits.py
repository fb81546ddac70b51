"""The result of `fit_many`."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fitling.api.result import Fit
from fitling.errors import FitlingError, suggest
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.models.parameters import element_name, plain_value
from fitling.models.predictor import Predictor
from fitling.report import text
from fitling.training.many import Outcomes, Status
from fitling.training.outcome import Uncertainty

if TYPE_CHECKING:
    import pandas

_STATUS_TEXTS = np.array([status.name.lower().replace("_", " ") for status in Status])
_MOST_ROWS_PRINTED, _MOST_DRAWN = 12, 20


@dataclass(repr=False, eq=False)
class Fits:
    """A fit for each group. `params["k"]` has a value for each; `fits[group]` is a `Fit`."""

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
        if hasattr(group, "isoformat") and group not in self._positions:
            group = str(group)  # A saved file holds dates as text.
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
        about = {
            "loss": self.loss,
            "points": self.points,
            "converged": self.converged,
            "status": self.status,
        }

        def unlike_a_parameter(part: Mapping[str, Any]) -> dict[str, Any]:
            return {
                f"fit_{name}" if name in values else name: column for name, column in part.items()
            }

        return unlike_a_parameter({"group": self.groups}) | values | unlike_a_parameter(about)

    def table(self) -> pandas.DataFrame:
        """A row for each group: its parameters, their standard errors, and its status."""
        import pandas

        return pandas.DataFrame(self.columns())

    def predict(self, x: Any, by: Any = None) -> Array:
        """Every group's curve at x or, with `by`, each row of x by its own group's curve."""
        if by is None:
            return np.array([fit.predict(x) for fit in self])
        predictor = self._template.known_predictor()
        rows = predictor.rows_of(x)[0]
        groups, codes = grouped(by if np.ndim(by) else [by] * len(rows))
        if len(codes) != len(rows):
            raise FitlingError(f"x has {len(rows)} rows, but by has {len(codes)}.")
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
        converged = self.converged.sum()
        return f"{len(self):,} fits, of which {converged:,} converged ({self.engine} engine)"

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


def grouped(by: Any) -> tuple[list[Any], Array]:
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
