"""The result that users hold after a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from fitling.engines.rowwise import Rowwise
from fitling.errors import FitlingError
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.models.parameters import element_name, plain_value
from fitling.models.predictor import Predictor
from fitling.report import text
from fitling.training.outcome import Uncertainty
from fitling.training.residuals import jacobian

_MOST_ELEMENTS_LISTED = 12


@dataclass(repr=False, eq=False)
class Fit:
    """θ, how it was reached, and how far to trust it. Print it for a summary."""

    params: dict[str, Any]
    loss: float
    history: dict[str, Array]
    converged: bool
    message: str
    engine: str
    loss_name: str
    rows: int
    fixed: list[str]
    _predictor: Predictor | None
    _uncertainty: Uncertainty | None
    _targets: str = "any"
    _path: Array | None = None
    _sample: DataProblem | None = None
    """Some of the rows that were fitted, for pictures. They are not saved."""
    about: dict[str, Any] = field(default_factory=dict)
    """Plain values that are saved with the fit."""

    @property
    def theta(self) -> list[Any]:
        """The parameters in argument order."""
        return list(self.params.values())

    @property
    def name(self) -> str:
        """The formula, or the function's name."""
        return self._predictor.model.name if self._predictor else "a function"

    @property
    def vector(self) -> Array:
        """All of θ as one vector."""
        return np.concatenate([np.ravel(value) for value in self.params.values()])

    @property
    def covariance(self) -> Array:
        """In the order of `vector`. What the data do not determine is infinite."""
        uncertainty, is_free = self.known_uncertainty(), self._is_free()
        covariance = np.zeros((len(is_free), len(is_free)))
        covariance[np.ix_(is_free, is_free)] = uncertainty.full_covariance
        return covariance

    @property
    def stderr(self) -> dict[str, Any]:
        """Standard errors by name: `inf` where undetermined, and 0 where fixed."""
        return by_parameter(np.sqrt(np.diagonal(self.covariance)), self.params)

    def predict(self, x: Any) -> Array:
        """The model's output for each row of x, or for one example."""
        return self.known_predictor()(x)

    def band(self, x: Any, level: float = 0.95, prediction: bool = False) -> tuple[Array, Array]:
        """Where the true curve lies at each x or, with `prediction`, where a new point will."""
        from scipy.special import stdtrit

        if not 0 < level < 1:
            raise FitlingError(f"level is a probability such as 0.95, not {level}.")
        uncertainty, predictor = self.known_uncertainty(), self.known_predictor()
        model, (rows, _) = predictor.model, predictor.rows_of(x)
        free = [node for name, node in model.parameters.items() if name not in self.fixed]
        slopes_at = Rowwise(
            [model.x], [jacobian(model.output, free).node], predictor.values, predictor.hardware
        )
        (slopes,), centre = slopes_at([rows]), predictor(x)
        variance = np.sum((slopes @ uncertainty.spread.T) ** 2, axis=-1)
        blind = uncertainty.blind_directions.T
        variance[(abs(slopes @ blind) > 1e-6 * (abs(slopes) @ abs(blind))).any(axis=-1)] = np.inf
        variance = variance.reshape(np.shape(centre))
        if prediction:
            variance += centre if self._targets == "counts" else uncertainty.noise_variance
        reach = stdtrit(max(uncertainty.degrees_of_freedom, 1), (1 + level) / 2) * np.sqrt(variance)
        return centre - reach, centre + reach

    def plot(self, kind: str | None = None, ax: Any = None) -> Any:
        """Draws on a Matplotlib axes, and returns it.

        The kinds are "curve", "terms", "residuals", "actual", "confusion", "loss" (by epoch) and
        "loss by update". By default it is the one that suits the model best.
        """
        from fitling.api.pictures import plot_fit

        return plot_fit(self, kind, ax)

    def report(self, path: PathLike) -> None:
        """Writes one self-contained HTML page about the fit."""
        from fitling.api.pages import fit_page, write_page

        write_page(path, fit_page(self))

    def save(self, path: PathLike) -> None:
        """Writes a file that `fl.load` opens without the model's source."""
        model_file.write(path, "fit", self.to_record())

    def to_record(self) -> dict[str, Any]:
        predictor, uncertainty = self._predictor, self._uncertainty
        return {
            "params": None if predictor else [[k, np.asarray(v)] for k, v in self.params.items()],
            "predictor": predictor and predictor.to_record(),
            "uncertainty": uncertainty and asdict(uncertainty),
            **{name.lstrip("_"): getattr(self, name) for name in _PLAIN_FIELDS},
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Fit:
        predictor = record["predictor"] and Predictor.from_record(record["predictor"])
        values = predictor.theta if predictor else dict(record["params"])
        return cls(
            params={name: plain_value(value) for name, value in values.items()},
            _predictor=predictor,
            _uncertainty=record["uncertainty"] and Uncertainty(**record["uncertainty"]),
            **{name: record[name.lstrip("_")] for name in _PLAIN_FIELDS},
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Fit.from_record, (self.to_record(),)

    def heading(self) -> str:
        rows = f" on {self.rows:,} rows" if self._predictor else ""
        name = self.loss_name[:1].upper() + self.loss_name[1:]
        return f"{name} {text.figure(self.loss, 6)}{rows} ({self.engine} engine)"

    def __repr__(self) -> str:
        return "\n".join([self.heading(), text.table(self.parameter_table()), self.message])

    def _repr_html_(self) -> str:
        from fitling.report.page import fragment

        return fragment(self.heading(), self.parameter_table(), self.message)

    def parameter_table(self) -> list[list[str]]:
        errors = self.stderr if self._uncertainty else None
        rows = [["parameter", "value", *["std. error"] * bool(errors)]]
        for name, values in self.params.items():
            if np.size(values) > (_MOST_ELEMENTS_LISTED if errors else 1):
                rows.append([name, f"array {np.shape(values)}", *[""] * bool(errors)])
                continue
            for index, value in np.ndenumerate(values):
                error = float(np.asarray(errors[name])[index]) if errors else 0.0
                said = (
                    "fixed"
                    if name in self.fixed
                    else "undetermined"
                    if np.isinf(error)
                    else f"{error:.3g}"
                )
                rows.append(
                    [
                        element_name(name, index),
                        text.to_its_error(value, error),
                        *[said] * bool(errors),
                    ]
                )
        return rows

    def _is_free(self) -> Array:
        return np.concatenate(
            [np.full(np.size(v), k not in self.fixed) for k, v in self.params.items()]
        )

    def known_predictor(self) -> Predictor:
        if self._predictor is None:
            raise FitlingError(
                "This is the minimum of a plain function, so there is no model to run."
            )
        return self._predictor

    def known_uncertainty(self) -> Uncertainty:
        if self._uncertainty is None:
            raise NoUncertainty(
                "Standard errors come from least squares. Fit with "
                "optimizer=fl.levenberg_marquardt() and a squared, Huber or Poisson loss."
            )
        return self._uncertainty


_PLAIN_FIELDS = (
    "loss",
    "history",
    "converged",
    "message",
    "engine",
    "loss_name",
    "rows",
    "fixed",
    "_targets",
    "_path",
    "about",
)


class NoUncertainty(FitlingError, AttributeError):
    """It is an AttributeError too, so that `hasattr(fit, "stderr")` answers."""


def by_parameter(vector: Array, like: Mapping[str, Any]) -> dict[str, Any]:
    """A vector, cut and shaped like the parameters."""
    pieces = np.split(vector, np.cumsum([np.size(value) for value in like.values()])[:-1])
    return {
        k: plain_value(piece.reshape(np.shape(v)))
        for (k, v), piece in zip(like.items(), pieces, strict=True)
    }
