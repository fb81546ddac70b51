"""What a fit found: θ, how it was reached, and how far to trust it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.infer.evidence import Evidence
from fitling.infer.goodness import Goodness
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
    _evidence: Evidence | None = None
    """All the data, for intervals. They are not saved either."""
    _group: int = 0
    """Which of the evidence's groups this fit is."""
    _saved_goodness: Goodness | None = None
    _x_sigma: Array | None = None
    """For the rows of the sample."""
    parts: list[Any] = field(default_factory=list)
    """Of a joint fit: a `Fit` for each model, to predict or plot with."""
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
        return (
            self._predictor.model.name if self._predictor else self.about.get("name", "a function")
        )

    @property
    def vector(self) -> Array:
        """All of θ as one vector."""
        return np.concatenate([np.ravel(value) for value in self.params.values()])

    @property
    def size(self) -> int:
        """How many numbers were fitted."""
        return sum(np.size(value) for name, value in self.params.items() if name not in self.fixed)

    @property
    def is_free(self) -> Array:
        """For each number in `vector`, whether it was fitted."""
        sizes = list(map(np.size, self.params.values()))
        return np.repeat([name not in self.fixed for name in self.params], sizes)

    def element_names(self) -> list[str]:
        shapes = {name: np.shape(values) for name, values in self.params.items()}
        return [element_name(name, k) for name, shape in shapes.items() for k in np.ndindex(shape)]

    @property
    def covariance(self) -> Array:
        """In the order of `vector`. What the data do not determine is infinite."""
        is_free = self.is_free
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

    def heading(self) -> str:
        rows = f" on {self.rows:,} rows" * (self.loss_name != "minimum")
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
        names = self.element_names()
        errors = np.hstack([*map(np.ravel, self.stderr.values())]) if self._uncertainty else np.nan
        return pandas.DataFrame({"parameter": names, "value": self.vector, "stderr": errors})

    def known_predictor(self) -> Predictor:
        if self._predictor is None and self.about.get("is_joint"):
            raise FitlingError("A joint fit has several models. Use one, as in fit.parts[0].")
        if self._predictor is None:
            raise FitlingError(
                "This is the minimum of a plain function, so there is no model to run."
            )
        return self._predictor

    def known_uncertainty(self) -> Uncertainty:
        if self._uncertainty is None:
            raise NoUncertainty(
                "This fit has no standard errors. They come from a converged fit of a formula or "
                "function with no penalty, by least squares or L-BFGS; `plan` says how this fit "
                "was made."
            )
        return self._uncertainty
