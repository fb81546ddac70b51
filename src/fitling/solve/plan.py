"""Every choice that Fitling makes for the user, with its reason. Nothing here fits anything."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

import numpy as np

from fitling.engines import Hardware
from fitling.engines.loop import work_of
from fitling.errors import FitlingError
from fitling.graph.node import Node, in_order
from fitling.graph.views import window
from fitling.losses.problem import DataProblem, Problem
from fitling.report import text
from fitling.solve.optimizers import LBFGS, LevenbergMarquardt, Optimizer
from fitling.solve.request import Request, Tuning
from fitling.solve.structure import has_hidden_layer, has_neurons, nonlinear_size
from fitling.solve.survey.terms import Terms

MOST_PARAMETERS = 2000
"""For least squares."""
_MOST_IN_A_HANDFUL = 40
MOST_SEARCHED, _MOST_SEARCHED_IN_TERMS = 48, 400
"""Beyond this many nonlinear parameters, random candidates are hopeless, unless term by term."""
_WORK_OF_A_MINUTE = 6.5e11
"""On two cores. It is no clock, so a faster machine gives the same θ sooner."""
_LEAST_ROWS_TO_HOLD_SOME_OUT, _MOST_HELD_OUT_ROWS = 200, 20_000


class TooFewPoints(FitlingError, TypeError):
    """It is a TypeError too, because SciPy's curve_fit raises one."""


class Method(enum.StrEnum):
    LEAST_SQUARES = "Levenberg-Marquardt"
    QUASI_NEWTON = "L-BFGS"
    DESCENT = "gradient descent"


@dataclass(repr=False)
class Plan:
    """What Fitling chose for a fit, and why. Print it."""

    choices: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each topic, the choice and its reason."""
    request: Request = field(default_factory=Request)
    method: Method = Method.LEAST_SQUARES
    guesses: bool = False
    """Whether what the start lacks comes from a search."""
    searches_again: bool = False
    is_scaled: bool = False
    updates: int | None = None
    batch_size: int | None = None
    held_out: float = 0
    tuning: Tuning = field(default_factory=Tuning)
    epochs_between_checks: int = 1
    patience: int = 20

    def optimizer_for(self, parameter: Node) -> Optimizer:
        if isinstance(self.request.optimizer, Optimizer):
            return self.request.optimizer
        return self.tuning.optimizer_for(parameter, self.updates or 1)

    def __repr__(self) -> str:
        return text.table([[topic, *said] for topic, said in self.choices.items()], left=3)


UNUSED = "not used"


def plan_for(
    problem: Problem, given: Collection[Node], request: Request, hardware: Hardware
) -> Plan:
    """`given` names the parameters that have a start."""
    can_search = functools.cache(lambda: _can_search(problem, given, hardware))
    network = _why_a_network(problem, given, request, can_search)
    method, why = _method(problem, request, network)
    _check_suits(method, problem, request)
    plan = Plan({"method": (str(method), why)}, request, method)
    plan.updates = request.updates or request.epochs
    _choose_start(plan, problem, given, lambda: not network and can_search())
    if method is Method.DESCENT:
        _choose_batches(plan, problem)
    for option in ("checkpoint", "callback"):
        if method is not Method.DESCENT and getattr(request, option) is not None:
            plan.choices[option] = UNUSED, f"{method} does not work in epochs"
    is_robust = isinstance(problem, DataProblem) and problem.loss.is_robust
    if request.absolute_sigma and (is_robust or method is not Method.LEAST_SQUARES):
        plan.choices["absolute_sigma"] = UNUSED, "it bears only on least squares' standard errors"
    return plan


def _why_a_network(
    problem: Problem, given: Collection[Node], request: Request, can_search: Callable[[], bool]
) -> str | None:
    if request.is_block:
        return "the model is a block"
    if not isinstance(problem, DataProblem) or problem.spans is not None:
        return None
    if problem.size > MOST_PARAMETERS:
        return f"the model has over {MOST_PARAMETERS:,} parameters"
    # A handful of neurons is a formula like any other, if the data can determine them.
    if problem.size <= min(_MOST_IN_A_HANDFUL, problem.points[0]):
        return None
    unknown = nonlinear_size(problem, but=given)
    if has_hidden_layer(problem) or (unknown and has_neurons(problem)):
        return "the model has a hidden layer"
    if problem.size - nonlinear_size(problem) > 1 and not can_search():
        return "the model is a sum of too many terms to search; for least squares, give a start"
    return None


def _can_search(problem: Problem, given: Collection[Node], hardware: Hardware) -> bool:
    assert isinstance(problem, DataProblem)
    nonlinear = nonlinear_size(problem, but=given)
    if not MOST_SEARCHED < nonlinear <= _MOST_SEARCHED_IN_TERMS:
        return nonlinear <= MOST_SEARCHED
    return problem.is_regression and Terms.of(problem, hardware).is_a_sum


def _method(problem: Problem, request: Request, network: str | None) -> tuple[Method, str]:
    if request.optimizer is not None:
        methods = {LevenbergMarquardt: Method.LEAST_SQUARES, LBFGS: Method.QUASI_NEWTON}
        return methods.get(type(request.optimizer), Method.DESCENT), "you chose the optimizer"
    if not isinstance(problem, DataProblem):
        return Method.QUASI_NEWTON, "the function has no data"
    if problem.spans is not None and not request.tuning:
        return Method.LEAST_SQUARES, "there are many fits"
    if network or request.batch_size or problem.has_dropout:
        why = "the model has dropout" if problem.has_dropout else "you gave a batch_size"
        return Method.DESCENT, network or why
    if problem.penalty is not None:
        return Method.QUASI_NEWTON, "there is a penalty"
    if problem.loss.reweighting is None:
        return Method.QUASI_NEWTON, f"this {problem.loss.name} is no sum of weighted squares"
    return Method.LEAST_SQUARES, "the model is a formula, and its loss a sum of weighted squares"


def _check_suits(method: Method, problem: Problem, request: Request) -> None:
    has_dropout = isinstance(problem, DataProblem) and problem.has_dropout
    has_batches = request.optimizer and (request.batch_size or request.validation)
    if method is not Method.DESCENT and (has_batches or has_dropout):
        raise FitlingError(
            "L-BFGS and Levenberg-Marquardt use all the rows, and the whole model, until they "
            "converge. For batches, early stopping or dropout, use fl.fit with fl.adam()."
        )
    if method is not Method.LEAST_SQUARES:
        return
    if not isinstance(problem, DataProblem):
        raise FitlingError("Levenberg-Marquardt needs a model and data. Use fl.lbfgs().")
    if problem.penalty is not None:
        raise FitlingError("Levenberg-Marquardt takes no penalty. Use fl.lbfgs(), or no optimizer.")
    if problem.loss.reweighting is None or problem.size > MOST_PARAMETERS:
        raise FitlingError(
            f"Least squares takes up to {MOST_PARAMETERS:,} parameters and a squared, absolute, "
            f"Huber, quantile or Poisson loss, but this is a {problem.loss.name} on "
            f"{problem.size:,}. Use fl.fit with fl.lbfgs() or fl.adam()."
        )
    if problem.spans is None and (points := int(problem.points[0])) < problem.size:
        raise TooFewPoints(
            f"There are fewer data points ({points}) than parameters ({problem.size}), so the data "
            "cannot determine them. Add points, hold some parameters fixed, or train it as a "
            "network with optimizer=fl.adam()."
        )


def _choose_start(
    plan: Plan, problem: Problem, given: Collection[Node], can_search: Callable[[], bool]
) -> None:
    request, by_squares = plan.request, plan.method is Method.LEAST_SQUARES
    has_own_rate, nonlinear, is_searchable = isinstance(request.optimizer, Optimizer), 0, False
    if isinstance(problem, DataProblem) and problem.is_regression:
        has_points = problem.spans is not None or problem.points[0] >= problem.size
        is_searchable = has_points and not has_own_rate and can_search()
        nonlinear = nonlinear_size(problem) if is_searchable else 0
    missing = [p.attrs[0] for p in problem.parameters if p not in given]
    why = f"you gave none for {text.listed(missing)}" if given else "you gave none"
    plan.guesses = is_searchable and bool(missing)
    if not missing:
        plan.choices["start"] = "yours", "you gave a value for each parameter"
    elif is_searchable:
        plan.choices["start"] = ("guessed", why) if nonlinear else ("any", "the model is linear")
    else:
        plan.choices["start"] = "trained briefly" if by_squares else "random", why
    is_free = by_squares and not (request.optimizer or plan.updates)
    plan.searches_again = is_free and 0 < nonlinear <= _MOST_SEARCHED_IN_TERMS
    if plan.searches_again and given:
        plan.choices["search"] = "if the fit is poor", "a start can lead to the wrong optimum"
    plan.is_scaled = not (by_squares or has_own_rate or request.tuning)
    if plan.is_scaled:
        plan.choices["scaling"] = "to the data", "one step must suit all; it does not show in θ"
    else:
        plan.choices["scaling"] = "none", "these steps ignore units" if by_squares else "your rate"


def _tuning_for(problem: Problem, request: Request) -> Tuning:
    tuning = Tuning(rate=5e-3 if request.is_block else 3e-2, most_work=_WORK_OF_A_MINUTE)
    is_of_classes = isinstance(problem, DataProblem) and problem.loss.targets == "classes"
    if is_of_classes and any(node.op is window for node in in_order([problem.term])):
        # Left alone, convolutions learn their training rows by heart within a few epochs.
        return replace(tuning, weight_decay=0.15, warmup=0.1, largest_batch=128)
    return tuning


def _choose_batches(plan: Plan, problem: Problem) -> None:
    request, rows = plan.request, problem.rows
    pieces = request.stream.pieces if request.stream else 1
    why = "you set the length" if plan.updates else "they suit this many rows"
    if request.optimizer and plan.updates:
        plan.batch_size = request.batch_size
        plan.updates = request.updates or plan.updates * -(-rows // (plan.batch_size or rows))
    else:
        tuning = plan.tuning = request.tuning or _tuning_for(problem, request)
        may_hold_out = not (request.validation or request.tuning or plan.guesses)
        if may_hold_out and rows >= _LEAST_ROWS_TO_HOLD_SOME_OUT:
            plan.held_out = min(0.15, _MOST_HELD_OUT_ROWS / rows)
            plan.choices["held out"] = f"{plan.held_out:.0%} of rows", "they choose the best epoch"
        rows -= round(rows * plan.held_out)
        usual = int(np.clip(2 ** round(math.log2(rows * pieces) / 2), 32, tuning.largest_batch))
        plan.batch_size = request.batch_size or usual
        in_piece = -(-rows // plan.batch_size)
        work = max(sum(work_of(node) for node in in_order([problem.term]) if node.per_example), 1)
        epochs = request.epochs or tuning.epochs_for(rows * pieces, in_piece * pieces, work)
        if not plan.updates and (epochs + 1) * rows * work > tuning.most_work:
            why = "more would take long; set epochs for more"
        plan.updates = request.updates or epochs * in_piece * pieces
        plan.epochs_between_checks = -(-plan.updates // in_piece // tuning.checks)
        plan.patience = tuning.checks // 2
    batch = text.counted(min(plan.batch_size or rows, rows), "row")
    plan.choices["updates"] = f"{plan.updates:,} of {batch}", why
    if not request.optimizer:
        decay = f", with weight decay {plan.tuning.weight_decay:g}" * bool(plan.tuning.weight_decay)
        plan.choices["optimizer"] = (
            f"Adam{decay}",
            f"its rate rises to {plan.tuning.rate:g}, and falls",
        )
