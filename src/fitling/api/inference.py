"""What a paper asks of a fit: intervals, derived quantities, bands and criteria."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from fitling.api.findings import Findings, NoUncertainty
from fitling.data.examples import as_numbers
from fitling.data.form import as_complex, as_pairs
from fitling.errors import FitlingError, suggest
from fitling.graph.node import Array
from fitling.infer import bands
from fitling.infer.calibration import read_back
from fitling.infer.evidence import Evidence
from fitling.infer.goodness import Goodness
from fitling.infer.quantities import Estimates, quantity_of
from fitling.infer.uncertainty import check_level
from fitling.models.calls import quietly
from fitling.models.parameters import plain_value

METHODS = ("profile", "linear", "bootstrap")
Number = float | Array


def needs_data(method: str, evidence: Evidence | None) -> bool:
    """A loss that is no likelihood has no scale for a profile, so its errors give the interval."""
    if method not in METHODS:
        raise FitlingError(f"There is no method {method!r}. {suggest(str(method), METHODS)}")
    if method != "linear" and not evidence:
        raise FitlingError(
            f"A {method} interval needs the data, which a model file does not hold, nor one part "
            "of a joint fit. Use method='linear', or make the fit again."
        )
    return method == "bootstrap" or bool(
        method == "profile" and evidence and evidence.is_a_likelihood
    )


class Inference(Findings):
    @property
    def dof(self) -> int:
        """How many more points there are than numbers that they determine."""
        return int(self._known_goodness().dof)

    @property
    def chi2(self) -> float:
        """The sum of the squared residuals, each over its sigma. For counts it is Pearson's."""
        return self._criterion("chi2")

    @property
    def log_likelihood(self) -> float:
        return self._criterion("log_likelihood")

    @property
    def aic(self) -> float:
        """As in R, a variance that is estimated counts as a parameter."""
        return self._criterion("aic")

    @property
    def bic(self) -> float:
        return self._criterion("bic")

    @property
    def correlation(self) -> Array:
        """In the order of `vector`. It is NaN for what is fixed or undetermined."""
        found = np.full((len(self.is_free),) * 2, np.nan)
        found[np.ix_(self.is_free, self.is_free)] = self.known_uncertainty().correlation
        return found

    def derive(self, formula: str) -> tuple[Number, Number]:
        """The value and the standard error of a formula of the parameters, such as "log(2) / k"."""
        estimates = self._estimates(formula)
        value, error = (estimates.shaped(own)[0] for own in (estimates.values, estimates.errors))
        return plain_value(value), plain_value(error)

    def interval(
        self, formula: str, level: float = 0.95, method: str = "profile"
    ) -> tuple[Number, Number]:
        """The low and high ends for a parameter, or for a formula of them. An end may be infinite.

        Parameters
        ----------
        method : "profile", "linear" or "bootstrap"
            A profile refits the other parameters as this moves, until the fit is clearly worse.
            The linear interval is the value ± t standard errors, and alone needs no data. The
            bootstrap makes 2,000 fits to data with the noise drawn anew.
        """
        estimates = self._estimates(formula)
        check_level(level)
        if needs_data(method, self._evidence):
            groups = np.array([self._group])
            ends = getattr(self._evidence, method)(groups, estimates.quantity, level)
        else:
            ends = estimates.linear(level)
        low, high = (plain_value(estimates.shaped(ends[..., side])[0]) for side in (0, 1))
        return low, high

    def band(
        self, x: ArrayLike, level: float = 0.95, prediction: bool = False
    ) -> tuple[Array, Array]:
        """The low and high edges of where the true curve lies, or with `prediction` a new point."""
        uncertainty = self.known_uncertainty()
        reach, (centre, error) = uncertainty.reach(level), self._curve(x)
        if self._targets == "counts":
            return bands.band_of_counts(centre, error, level, prediction)
        if self._targets == "shares" and prediction:
            raise FitlingError("Where a new share will lie depends on its number of trials.")
        if self._targets == "shares":
            return bands.band_of_shares(centre, error, reach)
        low, high = bands.band_of_numbers(centre, error, uncertainty, level, prediction)
        return (as_complex(low), as_complex(high)) if self.model.form.is_complex else (low, high)

    def inverse(self, readings: ArrayLike, level: float = 0.95) -> tuple[float, float, float]:
        """The x that gave one new reading of y, or its replicates; and that x's interval.

        The interval allows for the readings' noise and for the curve's error. After a binomial
        loss the reading is an exact probability, so 0.5 gives the median dose.
        """
        uncertainty, (low, high) = self.known_uncertainty(), self._known_goodness().x_range
        new = as_numbers(readings, "The readings").ravel()
        if not (len(new) and np.isfinite(new).all()):
            raise FitlingError(
                f"The readings must be one or more finite numbers, not {readings!r:.60}."
            )
        shape = self.known_predictor().example_shape
        if np.prod(shape) * self.model.output.size > 1 or self.model.form.columns:
            raise FitlingError("x can be read back only from a curve of one number against one.")
        noise, freedom = np.nan_to_num(uncertainty.noise), uncertainty.freedom
        if np.isfinite(freedom) and noise:  # The replicates say something of the noise too.
            squares, freedom = freedom * noise**2 + len(new) * new.var(), freedom + len(new) - 1
            noise = np.sqrt(squares / freedom)
        reach = replace(uncertainty, freedom=freedom).reach(level)

        @quietly()
        def gaps(x: Array) -> Array:
            curve, error = map(np.ravel, self._curve(x.reshape(-1, *shape)))
            variances = {"counts": np.maximum(curve, 0), "shares": 0}
            variance = variances.get(self._targets, noise**2) / len(new)
            return np.array([curve - new.mean(), reach * np.hypot(np.sqrt(variance), error)])

        return read_back(gaps, low, high, f"{new.mean():.6g}")

    def _curve(self, x: ArrayLike) -> tuple[Array, Array]:
        """The prediction in real numbers, and its standard error."""
        centre, slopes = self.predict(x), self.known_predictor().slopes(x, self.fixed)
        centre = as_pairs(centre) if self.model.form.is_complex else centre
        return centre, self.known_uncertainty().error_along(slopes).reshape(np.shape(centre))

    def _estimates(self, formula: str) -> Estimates:
        quantity = quantity_of(formula, self.params, self.fixed)
        return Estimates(quantity, self.vector[None, self.is_free], self.known_uncertainty())

    def _goodness(self) -> Goodness | None:
        return self._evidence.goodness[self._group] if self._evidence else self._saved_goodness

    def _known_goodness(self) -> Goodness:
        self.known_uncertainty()
        if (goodness := self._goodness()) is None or np.isnan(goodness.dof):
            raise NoUncertainty(
                "This needs the data, which this fit does not hold: it is a part of a joint fit, "
                "a group that could not be fitted, or from an older file."
            )
        return goodness

    def _criterion(self, name: str) -> float:
        if np.isnan(value := float(getattr(self._known_goodness(), name))):
            raise NoUncertainty(
                f"This fit has no {name}: it is not defined for the {self.loss_name}."
            )
        return value
