"""The curvature of a loss that is no sum of squares, as a classifier's is not.

It is the loss's Hessian by the prediction, carried to θ by the Jacobian. For a cross-entropy that
is Fisher's information.
"""

from __future__ import annotations

import numpy as np

from fitling.engines import Hardware
from fitling.engines.rowwise import by_group
from fitling.graph.derivatives import jacobian_row
from fitling.graph.jacobian import jacobian
from fitling.graph.node import FLOAT64, Array, placeholder, substitute
from fitling.graph.reductions import total
from fitling.graph.traced import Tensor, Traced, converted
from fitling.graph.views import spread
from fitling.losses.problem import DataProblem
from fitling.losses.terms import columns_of, term_of
from fitling.solve.marquardt import Measurement

_MOST_WORK = 2 * 10**10


def is_affordable(problem: DataProblem) -> bool:
    outputs = problem.prediction.size
    return problem.rows * outputs * (problem.size + outputs) ** 2 <= _MOST_WORK


def scores_in_a_row(problem: DataProblem) -> int:
    """How many numbers an example's loss is the mean of."""
    output, loss = problem.prediction, problem.loss
    if loss.is_sum:
        return 1
    if loss.targets != "classes":
        return problem.data.y[0].size
    is_binary = output.size == 1 or loss.scores_each_label
    return output.size if is_binary else output.size // output.shape[-1]


class Information:
    """Of the loss summed over all the rows and scores."""

    def __init__(self, problem: DataProblem, hardware: Hardware) -> None:
        self.problem, self.hardware, prediction = problem, hardware, problem.prediction
        output = placeholder("output", prediction.shape, prediction.dtype, per_example=True)
        term = term_of(problem.loss, output, columns_of(problem.data))
        (slope,) = jacobian_row(term, [output])
        parts = substitute([term, slope, jacobian(slope, [output]).node], {output: prediction})
        loss, slopes, bend = (converted(Traced(spread(part)), FLOAT64) for part in parts)
        rows = jacobian(prediction, problem.parameters)
        score = slopes.flatten() @ rows
        products: list[Tensor] = [np.einsum("ki,kj->ij", rows, bend @ rows), np.outer(score, score)]
        self._totals = [total(value.node) for value in (loss, score, *products)]

    def at(self, theta: Array, arrays: list[Array]) -> list[Array]:
        """The loss, its gradient, its curvature, and the sum of the rows' gradients' squares."""
        problem, count = self.problem, scores_in_a_row(self.problem)
        columns = dict(zip(problem.columns, arrays, strict=True))
        values, span = problem.values_of(theta[None]), np.array([[0, len(arrays[0])]])
        found = by_group(self._totals, columns, values, span, self.hardware)
        return [own[0] * count**power for own, power in zip(found, (1, 1, 1, 2), strict=True)]

    def as_squares(self, theta: Array, arrays: list[Array]) -> Measurement:
        """In the form in which Marquardt's step takes a sum of squares."""
        loss, slope, bend, _ = self.at(theta, arrays)
        matrix = np.block([[bend, slope[:, None]], [slope, 2 * loss]]) / 2
        return Measurement(loss, matrix, np.zeros(()))
