"""The result that users hold after a fit."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fitling.api.findings import Findings
from fitling.api.remarks import message_for
from fitling.engines import Hardware
from fitling.errors import FitlingError
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.files.records import Record, built
from fitling.graph.node import value_of
from fitling.infer.uncertainty import Uncertainty
from fitling.losses.problem import DataProblem, Problem
from fitling.models.parameters import plain_value
from fitling.models.predictor import Predictor
from fitling.pickling import by_record
from fitling.report import text
from fitling.solve.plan import Plan
from fitling.solve.solution import Solution, Status, history_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS_DRAWN = 2000
_PLAIN_FIELDS = (
    "loss",
    "history",
    "message",
    "engine",
    "loss_name",
    "rows",
    "fixed",
    "_targets",
    "_path",
    "about",
)


class Fit(Findings):
    """θ, how it was reached, and how far to trust it. Print it for a summary."""

    @classmethod
    def of(
        cls,
        problem: Problem,
        plan: Plan,
        solution: Solution,
        uncertainty: Uncertainty | None,
        hardware: Hardware,
    ) -> Fit:
        """Of the first group, where there are several."""
        values = problem.values_of(solution.thetas[0])
        why = (
            "compiling pays for this much work"
            if solution.engine == "native"
            else "the work is too little to compile"
        )
        engine = solution.engine, why if hardware.engine == "auto" else "you chose it"
        found = cls(
            {parameter.attrs[0]: plain_value(value) for parameter, value in values.items()},
            float(solution.losses[0]),
            solution.status,
            message_for(problem, plan, solution, uncertainty),
            solution.history,
            replace(plan, choices={**plan.choices, "engine": engine}),
            solution.engine,
            "minimum",
            problem.rows,
            [],
            None,
            uncertainty,
            _path=solution.path,
        )
        if isinstance(problem, DataProblem):
            values |= {parameter: value_of(value) for parameter, value in problem.fixed.items()}
            theta = {
                name: values[parameter] for name, parameter in problem.model.parameters.items()
            }
            found.params = {name: plain_value(value) for name, value in theta.items()}
            found.fixed = [parameter.attrs[0] for parameter in problem.fixed]
            found.loss_name, found._targets = problem.loss.name, problem.loss.targets
            found._predictor = Predictor(problem.model, theta, hardware)
            some = problem.data[:: -(-len(problem.data) // _MOST_ROWS_DRAWN) | 1]
            found._sample = replace(problem, data=some.astype(some.x.dtype), spans=None)
        return found

    def plot(self, kind: str | None = None, ax: Axes | None = None) -> Axes:
        """Draws on a Matplotlib axes, and returns it.

        The kinds are "curve", "terms", "residuals", "actual", "confusion", "loss" (by epoch) and
        "loss by update". By default it is the one that suits the model best.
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
            "status": str(self.status),
            "plan": dict(self.plan.choices),
            **{name.lstrip("_"): getattr(self, name) for name in _PLAIN_FIELDS},
        }

    @classmethod
    def from_record(cls, record: Record) -> Fit:
        predictor = (
            None if record["predictor"] is None else Predictor.from_record(record["predictor"])
        )
        values = predictor.theta if predictor else dict(record["params"])
        uncertainty = (
            None if record["uncertainty"] is None else built(Uncertainty, record["uncertainty"])
        )
        fit = built(
            cls,
            {name: record[name.lstrip("_")] for name in _PLAIN_FIELDS},
            params={name: plain_value(value) for name, value in values.items()},
            status=Status(record["status"]),
            plan=Plan(
                {
                    str(topic): (str(choice), str(why))
                    for topic, (choice, why) in record["plan"].items()
                }
            ),
            _predictor=predictor,
            _uncertainty=uncertainty,
        )
        if (
            not set(fit.fixed) <= set(fit.params)
            or len({np.shape(v) for v in fit.history.values()}) != 1
            or set(fit.history) != set(history_of([]))
        ):
            raise FitlingError("the fixed names or the history do not suit the fit")
        if uncertainty:
            uncertainty.check_shapes((), fit.free_size)
        return fit

    @property
    def free_size(self) -> int:
        return sum(np.size(value) for name, value in self.params.items() if name not in self.fixed)

    def __reduce__(self) -> tuple[object, ...]:
        return by_record(Fit, self.to_record())

    def __repr__(self) -> str:
        return "\n".join([self.heading(), text.table(self.parameter_table()), self.message])

    def _repr_html_(self) -> str:
        from fitling.report.page import fragment

        return fragment(self.heading(), self.parameter_table(), self.message)
