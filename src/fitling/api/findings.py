"""What a fit found: θ, how it was reached, and how far to trust it."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fitling.data.form import as_complex, as_pairs
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.infer import bands
from fitling.infer.peak_measures import MEASURES
from fitling.infer.uncertainty import Uncertainty
from fitling.losses.problem import DataProblem
from fitling.models.model import Model
from fitling.models.parameters import element_name, plain_value
from fitling.models.predictor import Predictor
from fitling.report import text
from fitling.solve.plan import Plan
from fitling.solve.solution import Status

if TYPE_CHECKING:
    import pandas

_MOST_ELEMENTS_LISTED, _LONGEST_NAME = 40, 44
Parameters = dict[str, float | Array]


class NoUncertainty(FitlingError, AttributeError):
    """It is an AttributeError too, so that `hasattr(fit, "stderr")` answers."""


@dataclass(repr=False, eq=False)
class Findings:
    params: Parameters
    loss: float
    status: Status
    message: str
    history: dict[str, Array]
    plan: Plan
    engine: str
    rows: int
    loss_name: str = "minimum"
    fixed: list[str] = field(default_factory=list)
    _predictor: Predictor | None = None
    _uncertainty: Uncertainty | None = None
    _targets: str = "any"
    _path: Array | None = None
    _sample: DataProblem | None = None
    """Some of the rows that were fitted, for pictures. They are not saved."""
    about: dict[str, Any] = field(default_factory=dict)
    """Plain values that are saved with the fit."""

    @property
    def converged(self) -> bool:
        """Whether θ passed the test for an optimum. `status` and `message` say more."""
        return self.status in (Status.CONVERGED, Status.UNDETERMINED)

    @property
    def theta(self) -> list[float | Array]:
        """The parameters in argument order, so that `model(x, *fit.theta)` is the prediction."""
        *leading, last = self.params.values()
        is_starred = self._predictor is not None and self.model.form.is_starred
        return [*leading, *np.ravel(last).tolist()] if is_starred else [*leading, last]

    @property
    def model(self) -> Model:
        return self.known_predictor().model

    @property
    def name(self) -> str:
        """The formula, or the function's name."""
        return self._predictor.model.name if self._predictor else "a function"

    @property
    def vector(self) -> Array:
        """All of θ as one vector."""
        return np.concatenate([np.ravel(value) for value in self.params.values()])

    @property
    def size(self) -> int:
        """How many numbers were fitted."""
        return sum(np.size(value) for name, value in self.params.items() if name not in self.fixed)

    @property
    def covariance(self) -> Array:
        """In the order of `vector`. What the data do not determine is infinite."""
        sizes = list(map(np.size, self.params.values()))
        is_free = np.repeat([name not in self.fixed for name in self.params], sizes)
        covariance = np.zeros((len(is_free), len(is_free)))
        covariance[np.ix_(is_free, is_free)] = self.known_uncertainty().covariance
        return covariance

    @property
    def stderr(self) -> Parameters:
        """Standard errors by name: `inf` where undetermined, and 0 where fixed."""
        errors = self.by_name(self.known_uncertainty().errors, dict.fromkeys(self.fixed, 0.0))
        return {name: plain_value(values) for name, values in errors.items()}

    def by_name(self, vectors: Array, if_fixed: Mapping[str, float | Array]) -> dict[str, Array]:
        """Vectors over the free parameters, cut and shaped like all the parameters."""
        named, end = {}, 0
        for name, value in self.params.items():
            shape = (*vectors.shape[:-1], *np.shape(value))
            if name in self.fixed:
                named[name] = np.full(shape, if_fixed[name])
            else:
                named[name] = vectors[..., end : (end := end + np.size(value))].reshape(shape)
        return named

    def predict(self, x: ArrayLike) -> Array:
        """The model's output for each row of x, or for one example."""
        return self.known_predictor()(x)

    def band(
        self, x: ArrayLike, level: float = 0.95, prediction: bool = False
    ) -> tuple[Array, Array]:
        """The low and high edges of where the true curve lies, or with `prediction` a new point."""
        if not 0 < level < 1:
            raise FitlingError(f"level is a probability such as 0.95, not {level}.")
        uncertainty, centre = self.known_uncertainty(), self.predict(x)
        error = bands.curve_error(self.known_predictor(), self.fixed, uncertainty, x)
        centre = as_pairs(centre) if (is_complex := self.model.form.is_complex) else centre
        error = error.reshape(np.shape(centre))
        if self._targets == "counts":
            return bands.band_of_counts(centre, error, level, prediction)
        low, high = bands.band_of_numbers(centre, error, uncertainty, level, prediction)
        return (as_complex(low), as_complex(high)) if is_complex else (low, high)

    def heading(self) -> str:
        rows = f" on {self.rows:,} rows" if self._predictor else ""
        name = self.loss_name[:1].upper() + self.loss_name[1:]
        return f"{name} {text.figure(self.loss, 6)}{rows} ({self.engine} engine){self.measures}"

    @property
    def measures(self) -> str:
        """What the inputs count, where the parameters cannot be read without that."""
        meanings = self._predictor.model.meanings if self._predictor else ()
        return "".join(f", with {m.name} in {m.measure}" for m in meanings if m.measure)

    def table(self) -> pandas.DataFrame:
        """A row for each peak that `fit_peaks` found, or else for each number in θ."""
        import pandas

        if "peaks" in self.about:
            return pandas.DataFrame(self.about["peaks"])
        shapes = {name: np.shape(values) for name, values in self.params.items()}
        names = [element_name(name, k) for name, shape in shapes.items() for k in np.ndindex(shape)]
        errors = np.hstack([*map(np.ravel, self.stderr.values())]) if self._uncertainty else np.nan
        return pandas.DataFrame({"parameter": names, "value": self.vector, "stderr": errors})

    def parameter_table(self) -> list[list[str]]:
        if "peaks" in self.about:
            return _peak_table(self.about["peaks"])
        errors = self.stderr if self._uncertainty else {}
        if "layers" in self.about and not errors and self.size > len(self.params):
            return _layer_table(self.about["layers"], self.params)
        rows = [["parameter", "value", "std. error"]]
        for name, values in self.params.items():
            if np.size(values) > (_MOST_ELEMENTS_LISTED if errors else 1):
                rows.append([name, f"array {np.shape(values)}", ""])
                continue
            for index, value in np.ndenumerate(values):
                error = float(np.asarray(errors[name])[index]) if errors else 0.0
                said = "undetermined" if np.isinf(error) else f"{error:.3g}"
                said = "fixed" if name in self.fixed else said
                rows.append([element_name(name, index), text.to_its_error(value, error), said])
        return rows if errors else [row[:2] for row in rows]

    def known_predictor(self) -> Predictor:
        if self._predictor is None:
            raise FitlingError(
                "This is the minimum of a plain function, so there is no model to run."
            )
        return self._predictor

    def known_uncertainty(self) -> Uncertainty:
        if self._uncertainty is None:
            raise NoUncertainty(
                "This fit has no standard errors. They come from least squares, with a squared, "
                "absolute, Huber, quantile or Poisson loss; `plan` says how this fit was made."
            )
        return self._uncertainty


def _layer_table(layers: Sequence[Any], params: Parameters) -> list[list[str]]:
    rows, unused = [["block", "parameters", "output", "size"]], iter(params.items())
    for name, shape, count in layers:
        own = dict(itertools.islice(unused, count))
        listed = text.listed([f"{key} {np.shape(value)}" for key, value in own.items()], most=3)
        size = sum(map(np.size, own.values()))
        short = textwrap.shorten(name, _LONGEST_NAME, placeholder=" ...")
        rows.append([short, listed, str(tuple(shape)), f"{size:,}" * bool(size)])
    return [*rows, ["in all", "", "", f"{sum(map(np.size, params.values())):,}"]]


def _peak_table(columns: Mapping[str, Array]) -> list[list[str]]:
    rows = [["peak"], *([str(k + 1)] for k in range(len(columns["centre"])))]
    for name in MEASURES:
        rows[0] += [name, "±"]
        for row, value, error in zip(
            rows[1:], columns[name], columns[f"{name}_stderr"], strict=True
        ):
            row += [text.to_its_error(value, 10 * error), f"{error:.2g}"]
    return rows
