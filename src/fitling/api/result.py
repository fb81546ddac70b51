"""The result that users hold after a fit."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fitling.api.inference import Inference
from fitling.api.printout import Printout
from fitling.api.remarks import message_for
from fitling.errors import FitlingError
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.files.records import Record, built
from fitling.graph.node import value_of
from fitling.graph.recurrence import has_open_ended_loop
from fitling.infer.evidence import Evidence
from fitling.infer.goodness import Goodness
from fitling.infer.uncertainty import Uncertainty
from fitling.losses.problem import DataProblem, Problem
from fitling.models.backed_predictor import predictor_for, predictor_from
from fitling.models.calls import Function
from fitling.models.parameters import plain_value
from fitling.pickling import Held, by_record
from fitling.solve.plan import Plan
from fitling.solve.runtime import Runtime
from fitling.solve.solution import Solution, Status, history_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LEAST_ROWS_DRAWN, _MOST_NUMBERS_DRAWN = 2000, 2**16
_NUMBERS = ("loss", "history", "rows", "_path")
_PLAIN_FIELDS = (*_NUMBERS, "message", "engine", "loss_name", "fixed", "_targets", "about")


def sample_of(problem: DataProblem) -> DataProblem:
    """A copy of the rows for pictures: all of them, or of very many, evenly spaced ones."""
    data = problem.data
    most = max(_MOST_NUMBERS_DRAWN // (data.x[0].size + data.y[0].size), _LEAST_ROWS_DRAWN)
    return replace(problem, data=data.thinned(-(-len(data) // most) | 1), spans=None)


class Fit(Inference):
    """θ, how it was reached, and how far to trust it. Print it for a summary.

    Attributes
    ----------
    params, theta, vector, stderr, covariance
        θ by name, as a list and as one vector; and, after least squares, its errors.
    loss, converged, status, message, history, plan, engine
        How the fit ended, and how Fitling went about it.
    dof, chi2, log_likelihood, aic, bic, correlation
        What a paper reports. See also `interval`, `derive` and `inverse`.

    Examples
    --------
    >>> fit = fl.fit("a * x", [1, 2, 3], [2.1, 3.9, 6.0])
    >>> print(fit.status, fit.predict(10).round(1), round(fit.stderr["a"], 3))
    converged 19.9 0.026
    """

    @classmethod
    def of(cls, problem: Problem, solution: Solution, runtime: Runtime) -> Fit:
        """Of the first group, where there are several."""
        hardware, values = runtime.hardware, problem.values_of(solution.thetas[0])
        each = uncertainty = None
        if isinstance(problem, DataProblem) and problem.spans is None:
            uncertainty = (each := Uncertainty.of(problem, solution, hardware)) and each[0]
        why = (
            "compiling pays" if solution.engine == "native" else "the work is too small to compile"
        )
        engine = solution.engine, why if hardware.engine == "auto" else "you chose it"
        if isinstance(problem, DataProblem) and problem.model.whole and problem.model.calls:
            engine = "python", problem.model.whole.why_called
        elif has_open_ended_loop(problem.term):
            engine = "native", "differential equations are always compiled"
        plan = Plan(solution.plan.choices | {"engine": engine}, method=solution.plan.method)
        params = {parameter.attrs[0]: plain_value(value) for parameter, value in values.items()}
        ending = solution.status, message_for(problem, solution, uncertainty), solution.history
        found = cls(params, float(solution.losses[0]), *ending, plan, engine[0], problem.rows)
        found._uncertainty, found._path = uncertainty, solution.path
        if isinstance(problem, DataProblem):
            values |= {parameter: value_of(value) for parameter, value in problem.fixed.items()}
            theta = {name: values[node] for name, node in problem.model.parameters.items()}
            found.params = {name: plain_value(value) for name, value in theta.items()}
            found.fixed = [parameter.attrs[0] for parameter in problem.fixed]
            found.loss_name, found._targets = problem.loss.name, problem.loss.targets
            found._predictor = predictor_for(problem.model, theta, hardware)
            found._sample = sample_of(problem)
            if each and found._sample:
                is_whole = found._sample.rows == problem.rows
                kept = found._sample if is_whole else problem
                found._evidence = Evidence(
                    kept, solution.thetas, solution.losses, each, runtime.aside(), is_whole
                )
        return found

    def plot(self, kind: str | None = None, ax: Axes | None = None) -> Axes:
        """Draws on a Matplotlib axes, and returns it.

        The kinds are "curve", "peaks", "terms", "nyquist", "bode", "image", "residuals", "actual",
        "profile", "confusion", "loss" (by epoch) and "loss by update".
        By default it is the one that suits the model best.
        """
        from fitling.api.pictures import Pictures

        return Pictures(self).draw(kind, ax)

    def report(self, path: PathLike) -> None:
        """Writes one self-contained HTML page about the fit."""
        from fitling.api.pages import fit_page, write_page

        write_page(path, fit_page(self))

    def save(self, path: PathLike) -> None:
        """Writes a file that `fl.load` opens without the model's source."""
        model_file.write(path, "fit", self.to_record())

    def to_record(self) -> Record:
        predictor, uncertainty = self._predictor, self._uncertainty
        return {
            "params": None if predictor else [[k, np.asarray(v)] for k, v in self.params.items()],
            "predictor": predictor and predictor.to_record(),
            "uncertainty": uncertainty and vars(uncertainty),
            "goodness": (goodness := self._goodness()) and vars(goodness),
            "parts": [part.to_record() for part in self.parts],
            "status": str(self.status),
            "plan": dict(self.plan.choices),
            **{name.lstrip("_"): getattr(self, name) for name in _PLAIN_FIELDS},
        }

    @classmethod
    def from_record(cls, record: Record, function: Function | None = None) -> Fit:
        saved = record["predictor"]
        predictor = None if saved is None else predictor_from(saved, function)
        values = predictor.theta if predictor else dict(record["params"])
        params = {name: plain_value(value) for name, value in values.items()}
        choices = {topic: (str(what), str(why)) for topic, (what, why) in record["plan"].items()}
        plain = {name: record[name.lstrip("_")] for name in _PLAIN_FIELDS}
        fit = built(cls, plain, params=params, status=Status(record["status"]), plan=Plan(choices))
        fit._predictor = predictor
        fit._uncertainty = Uncertainty.from_record(record["uncertainty"], (), fit.size)
        fit._saved_goodness = Goodness.from_record(record.get("goodness"), ())
        fit.parts = [cls.from_record(part) for part in record.get("parts", ())]
        shapes = {fit.history[name].shape for name in history_of([])}
        if len(shapes) != 1 or not set(fit.fixed) <= set(params):
            raise FitlingError("the history or the fixed names do not suit the fit")
        return fit

    def __reduce__(self) -> tuple[object, ...]:
        model = self._predictor and self._predictor.model
        function = model.function if model and model.whole else None
        return by_record(Fit, self.to_record(), function and Held(function))

    def __repr__(self) -> str:
        return Printout(self).text()

    def _repr_html_(self) -> str:
        from fitling.report.page import fragment

        shown = Printout(self)
        return fragment(self.heading(), shown.table, "\n".join(shown.remarks))
