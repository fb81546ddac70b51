"""The constant guess: the yardstick that any useful fit must beat."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fitling.engines import Hardware
from fitling.graph.node import Array, placeholder
from fitling.graph.views import spread
from fitling.losses.evaluator import Evaluator
from fitling.losses.problem import DataProblem
from fitling.losses.terms import columns_of, term_of

_ROWS_FOR_A_FIRST_LOOK = 2048


def constant_guess(problem: DataProblem) -> Array | None:
    """The best prediction that ignores x, where the loss's kind says what that is."""
    data, shape = problem.data, problem.prediction.shape
    weights = data.weights
    if data.sigma is not None and data.sigma.ndim == 1:
        weights = (1 if weights is None else weights) / data.sigma ** (1 + problem.loss.is_squared)
    if data.observed is not None and problem.is_regression:
        cells = zip(*(a.reshape(len(a), -1).T for a in (data.y, data.observed)), strict=True)
        weights = np.ones(len(data)) * (1 if weights is None else weights)
        each = [(y, seen * weights + 1e-300) for y, seen in cells]
        return np.reshape([problem.loss.best_constant(*pair) for pair in each], shape)
    if problem.loss.targets != "classes":
        return problem.loss.best_constant(data.y, weights) if data.y.shape[1:] == shape else None
    if data.y.shape[1:] == shape:
        shares = np.average(data.y, axis=0, weights=weights)
    else:
        repeated = None if weights is None else np.repeat(weights, data.y[0].size)
        shares = np.bincount(data.y.astype(np.intp).ravel(), repeated, shape[-1])
    logits = np.log(shares + 1e-30)
    if problem.prediction.size == 1 or problem.loss.scores_each_label:
        logits -= np.log(1 - shares + 1e-30)
    return np.broadcast_to(logits, shape)


@np.errstate(all="ignore")
def constant_loss(problem: DataProblem, guess: Array | None = None) -> float | None:
    guess = constant_guess(problem) if guess is None else guess
    if guess is None:
        return None
    if problem.loss.is_squared:
        squares = np.sum((problem.data.y - guess) ** 2 * problem.data.precisions)
        return float(squares / (1 if problem.loss.is_sum else problem.cells.sum()))
    name = placeholder("constant guess", problem.prediction.shape, problem.prediction.dtype)
    term = term_of(problem.loss, spread(name), columns_of(problem.data))
    constant = replace(problem, parameters=(name,), term=term, penalty=None)
    return Evaluator(constant, Hardware("numpy")).loss(np.ravel(guess))


def rough_constant_loss(problem: DataProblem) -> float | None:
    """The constant guess's loss, as estimated from evenly spaced rows."""
    some = problem.data[:: -(-problem.rows // _ROWS_FOR_A_FIRST_LOOK)]
    if some.weights is not None and not some.weights.any():
        some = problem.data
    loss = constant_loss(replace(problem, data=some, spans=None))
    return loss if loss is None or not problem.loss.is_sum else loss * problem.rows / len(some)


def is_no_better_than_constant(problem: DataProblem, loss: float) -> bool:
    baseline = rough_constant_loss(problem)
    if baseline is not None and problem.rows > _ROWS_FOR_A_FIRST_LOOK and loss > 0.7 * baseline:
        baseline = constant_loss(problem)
    return baseline is not None and baseline != 0 and loss >= baseline - 1e-6 * abs(baseline)
