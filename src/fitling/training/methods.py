"""Choosing how to fit: the method, the start, the batches and when to stop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fitling.engines import Hardware
from fitling.errors import FitlingError, check_count
from fitling.graph.node import Array, Node
from fitling.losses.baseline import is_no_better_than_constant, rough_constant_loss
from fitling.losses.loss import mse_loss
from fitling.losses.problem import DataProblem, Meter, Problem
from fitling.training import least_squares as lsq
from fitling.training.candidates import linear_parameters
from fitling.training.descent import Course, Descent, diverged
from fitling.training.first_layer import FirstLayer
from fitling.training.guess import guess
from fitling.training.initial import he_start, network_start
from fitling.training.magnitudes import Magnitudes
from fitling.training.optima import Guess
from fitling.training.optimizers import LBFGS, LevenbergMarquardt, Optimizer, adam, cosine_decay
from fitling.training.outcome import INTERRUPTED, Controls, Outcome
from fitling.training.quasi_newton import minimize_by_lbfgs
from fitling.training.residuals import MOST_COMPILED_PARAMETERS
from fitling.training.update_graph import Rule

_MOST_PARAMETERS_FOR_WHOLE_STEPS = 500
_MOST_SEARCHED_IN_ARRAYS = 16
_LEAST_ROWS_TO_HOLD_SOME_OUT = 200
_MOST_HELD_OUT_ROWS = 20_000
_LEAST_UPDATES, _USUAL_EPOCHS, _CHECKS = 6000, 60, 60
_RANDOM_STARTS = 8


@dataclass(frozen=True)
class Request:
    """What the user asked for. Whatever is None is Fitling's to choose."""

    optimizer: Any = None
    epochs: int | None = None
    updates: int | None = None
    batch_size: int | None = None
    validation: Problem | None = None
    absolute_sigma: bool = False
    is_block: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, Optimizer | LBFGS | LevenbergMarquardt | None):
            raise FitlingError(
                f"{self.optimizer!r:.60} is not an optimizer. Call one, as in fl.adam(1e-3)."
            )
        for name in ("epochs", "updates", "batch_size"):
            if (count := getattr(self, name)) is not None:
                check_count(name, count)
        if self.epochs and self.updates:
            raise FitlingError("Give epochs or updates, not both.")
        if isinstance(self.optimizer, LBFGS | LevenbergMarquardt) and (
            self.batch_size or self.validation
        ):
            raise FitlingError(
                "L-BFGS and Levenberg-Marquardt use all the rows until they converge. For batches "
                "or early stopping, use fl.adam()."
            )

    @property
    def length(self) -> int | None:
        return self.updates or self.epochs


def train(
    problem: Problem, given: Mapping[Node, Array], request: Request, controls: Controls
) -> Outcome:
    """Fits from the given values, guessing those that are missing."""
    optimizer = request.optimizer or _choose(problem, given, request)
    if isinstance(optimizer, LevenbergMarquardt):
        if not isinstance(problem, DataProblem):
            raise FitlingError("Levenberg-Marquardt needs a model and data. Use fl.lbfgs().")
        return _validated(_by_least_squares(problem, given, request, controls), request, controls)
    if isinstance(optimizer, LBFGS):
        return _validated(_by_lbfgs(problem, given, request, controls), request, controls)
    is_free = optimizer is None and not (given or request.is_block)
    if is_free and isinstance(problem, DataProblem) and (layer := FirstLayer.of(problem)):
        return _on_standardized_columns(problem, layer, request, controls)
    theta = _start(problem, given, request, controls)
    if optimizer is None or not request.length:
        return _by_chosen_descent(problem, theta, request, controls)
    in_epoch = -(-problem.rows // (request.batch_size or problem.rows))
    updates = request.updates or request.length * in_epoch
    course = Course(
        [Rule(optimizer)] * len(theta), updates, request.batch_size, validation=request.validation
    )
    (outcome,) = Descent(problem, [theta], course, controls).run()
    _check_has_not_exploded(problem, outcome)
    return outcome


def _on_standardized_columns(
    problem: DataProblem, layer: FirstLayer, request: Request, controls: Controls
) -> Outcome:
    problem = layer.standardized(problem)
    if isinstance(request.validation, DataProblem):
        request = replace(request, validation=layer.standardized(request.validation))
    theta = _start(problem, {}, request, controls)
    outcome = _by_chosen_descent(problem, theta, request, controls)
    outcome.theta, outcome.path = layer.for_raw_columns(outcome.theta), None
    return outcome


def _validated(outcome: Outcome, request: Request, controls: Controls) -> Outcome:
    """A fit of all the rows at once has no early stop, so the held-out rows only measure it."""
    if request.validation:
        loss = Meter(request.validation, controls.hardware).loss(outcome.theta)
        outcome.history["validation"] = np.full(len(outcome.history["loss"]), np.nan)
        outcome.history["validation"][-1:] = loss
        outcome.notes.append(f"The validation loss is {loss:.4g}.")
    return outcome


def _is_searchable(problem: DataProblem) -> bool:
    """Whether the model is a formula, with few enough parameters to try all their scales."""
    linear = linear_parameters(problem.prediction, problem.parameters)
    in_arrays = sum(p.size for p in problem.parameters if p.size > 1 and p not in linear)
    is_small = problem.size <= MOST_COMPILED_PARAMETERS and in_arrays <= _MOST_SEARCHED_IN_ARRAYS
    is_linear = (
        len(linear) == len(problem.parameters) and problem.size <= _MOST_PARAMETERS_FOR_WHOLE_STEPS
    )
    return (is_small or is_linear) and problem.prediction.size <= lsq.MOST_OUTPUTS


def _choose(
    problem: Problem, given: Mapping[Node, Array], request: Request
) -> LBFGS | LevenbergMarquardt | None:
    """A method that takes all the rows at once, or None for a descent in batches."""
    if request.is_block:
        return None
    if not isinstance(problem, DataProblem):
        return LBFGS()
    has_start = (
        len(given) == len(problem.parameters)
        and problem.size <= _MOST_PARAMETERS_FOR_WHOLE_STEPS
        and not (request.batch_size or request.validation)
    )
    if not (has_start or _is_searchable(problem)):
        return None
    suits = problem.loss.stiffness and problem.prediction.size <= lsq.MOST_OUTPUTS
    return LevenbergMarquardt() if suits else LBFGS()


def _start(
    problem: Problem, given: Mapping[Node, Array], request: Request, controls: Controls
) -> list[Array]:
    if len(given) == len(problem.parameters):
        return [given[parameter] for parameter in problem.parameters]
    rng = np.random.default_rng(controls.seed)
    if not isinstance(problem, DataProblem):
        drawn = [rng.uniform(0.5, 1.5, parameter.shape) for parameter in problem.parameters]
    elif request.is_block:
        drawn = he_start(problem.prediction, problem.parameters, rng)
    else:
        magnitudes = Magnitudes.of(problem)
        starts = [network_start(problem, given, magnitudes, rng) for _ in range(_RANDOM_STARTS)]
        sample = replace(problem, data=problem.data.sample(256))
        losses = Meter(sample, Hardware("numpy")).losses(
            list(map(np.array, zip(*starts, strict=True)))
        )
        drawn = starts[int(np.argmin(np.nan_to_num(losses, nan=np.inf)))]
    return [
        given.get(p, np.clip(value, *problem.bounds[p]) if p in problem.bounds else value)
        for p, value in zip(problem.parameters, drawn, strict=True)
    ]


def _scales(problem: Problem, theta: Sequence[Array], request: Request) -> list[float]:
    """The size of a sensible change in each parameter."""
    if request.is_block:
        return [1.0] * len(theta)
    if isinstance(problem, DataProblem):
        return list(map(Magnitudes.of(problem).typical, problem.parameters))
    return [max(float(abs(value).max()), 1.0) for value in theta]


def _by_least_squares(
    problem: DataProblem, given: Mapping[Node, Array], request: Request, controls: Controls
) -> Outcome:
    lsq.check_suits_least_squares(problem)

    def from_guess(found: Guess) -> Outcome:
        outcome = lsq.least_squares(
            problem,
            found.theta,
            controls,
            updates=request.length,
            absolute_sigma=request.absolute_sigma,
        )
        outcome.rival, outcome.twin = found.rival, found.twin
        return outcome

    if len(given) == len(problem.parameters) or request.is_block or not _is_searchable(problem):
        outcome = from_guess(Guess(problem.flattened(_start(problem, given, request, controls))))
    else:
        outcome = from_guess(guess(problem, given, controls))
    may_search = given and not (
        request.optimizer or request.length or outcome.message == INTERRUPTED
    )
    if may_search and is_doubtful(problem, outcome) and _is_searchable(problem):
        other = from_guess(guess(problem, given, controls, keeps_given=False))
        if other.loss < outcome.loss * (1 - 1e-6) or (
            other.converged > outcome.converged and other.loss <= outcome.loss * (1 + 1e-6)
        ):
            other.notes.append(
                "The given start led to a poor fit, so Fitling searched for another."
            )
            return other
    return outcome


def is_doubtful(problem: DataProblem, outcome: Outcome) -> bool:
    """Whether the start may have led astray: to where θ hardly matters, or to a poor fit."""
    if not outcome.converged:
        return True
    if (uncertainty := outcome.uncertainty) is not None:
        is_vague = (
            np.diagonal(uncertainty.covariance) > (10 * problem.flattened(outcome.theta)) ** 2
        )
        if uncertainty.undetermined.any() or is_vague.sum() > 1:
            return True
    return is_no_better_than_constant(problem, 2 * outcome.loss)


def _by_lbfgs(
    problem: Problem, given: Mapping[Node, Array], request: Request, controls: Controls
) -> Outcome:
    theta = _start(problem, given, request, controls)
    scales = _scales(problem, theta, request)
    elementwise = problem.flattened(
        [np.full(p.shape, s) for p, s in zip(problem.parameters, scales, strict=True)]
    )
    starts = [theta]
    if isinstance(problem, DataProblem) and len(given) < len(theta) and not request.is_block:
        is_like_y = (
            problem.loss.targets != "classes"
            and problem.prediction.shape == problem.data.y.shape[1:]
        )
        if is_like_y and _is_searchable(problem) and lsq.observations(problem) >= problem.size:
            # Least squares can find the right valley, whose floor the user's own loss then decides.
            squares = replace(problem, loss=mse_loss)
            near = _by_least_squares(squares, given, Request(), controls).theta
            starts += [near] * bool(np.isfinite(Meter(problem, controls.hardware).loss(near)))
    outcomes: list[Outcome] = []
    for start in reversed(starts):
        if not outcomes or np.isfinite(Meter(problem, controls.hardware).loss(start)):
            outcomes.append(
                minimize_by_lbfgs(problem, start, controls, request.length, elementwise)
            )
        if outcomes[-1].message == INTERRUPTED:
            break
    return min(outcomes, key=lambda outcome: outcome.loss)


def split(problem: DataProblem, share: float, seed: int) -> tuple[DataProblem, DataProblem]:
    """Rows for training, and a random share of them held out."""
    held_out = round(problem.rows * share)
    if not 0 < held_out < problem.rows:
        raise FitlingError(
            f"A validation share of {share} leaves one side of {problem.rows} rows empty."
        )
    order = np.random.default_rng(seed).permutation(problem.rows)
    return tuple(
        replace(problem, data=problem.data[np.sort(rows)])
        for rows in (order[held_out:], order[:held_out])
    )  # type: ignore[return-value]


def _by_chosen_descent(
    problem: Problem, theta: Sequence[Array], request: Request, controls: Controls
) -> Outcome:
    whole, validation = problem, request.validation
    if (
        isinstance(problem, DataProblem)
        and not validation
        and problem.rows >= _LEAST_ROWS_TO_HOLD_SOME_OUT
    ):
        problem, validation = split(
            problem, min(0.15, _MOST_HELD_OUT_ROWS / problem.rows), controls.seed
        )
    batch_size = request.batch_size or int(np.clip(2 ** round(np.log2(problem.rows) / 2), 32, 256))
    in_epoch = -(-problem.rows // batch_size)
    usual = min(_USUAL_EPOCHS, max(2 * 10**7 // problem.rows, 3))
    epochs = request.epochs or max(usual, -(-_LEAST_UPDATES // in_epoch))
    updates = request.updates or epochs * in_epoch
    rules, loss_scale = [Rule(request.optimizer)] * len(theta), 1.0
    if request.optimizer is None:
        rate = cosine_decay(5e-3 if request.is_block else 3e-2, updates, warmup=updates // 50)
        rules = [Rule(adam(rate, beta2=0.99), scale) for scale in _scales(problem, theta, request)]
        if isinstance(problem, DataProblem):
            loss_scale = abs(rough_constant_loss(problem) or 1.0)
    course = Course(
        rules,
        updates,
        batch_size,
        loss_scale,
        validation,
        -(-updates // in_epoch // _CHECKS) or 1,
        _CHECKS // 2,
    )
    (outcome,) = Descent(problem, [theta], course, controls).run()
    if whole is not problem:
        outcome.loss = Meter(whole, controls.on(outcome.engine).hardware).loss(outcome.theta)
    if request.optimizer is None and outcome.message != INTERRUPTED:
        # The rate has fallen to nothing, so the loss has settled.
        outcome.converged = True
        outcome.message = outcome.message.partition(". ")[0].rstrip(".") + "."
    return outcome


def _check_has_not_exploded(problem: Problem, outcome: Outcome) -> None:
    losses = outcome.history["loss"]
    if not len(losses) or outcome.loss <= 1e6 * abs(losses[0]):
        return
    # A start at the very optimum has a loss that any step multiplies, so the data set a scale too.
    usual = rough_constant_loss(problem) if isinstance(problem, DataProblem) else None
    if outcome.loss > 1e6 * abs(usual or 1.0):
        raise diverged(len(losses))
