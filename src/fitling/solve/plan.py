"""Every choice that Fitling makes for the user, with its reason. Nothing here fits anything."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from fitling.errors import FitlingError, check_count
from fitling.graph.node import Node
from fitling.losses.problem import DataProblem, Problem
from fitling.report import text
from fitling.solve.least_squares import MOST_COMPILED_PARAMETERS, MOST_PARAMETERS
from fitling.solve.optimizers import (
    LBFGS,
    AnyOptimizer,
    LevenbergMarquardt,
    Optimizer,
    adam,
    cosine_decay,
)
from fitling.solve.structure import has_hidden_layer, has_neurons, linear_parameters

_MOST_SEARCHED = 48
"""Beyond this many nonlinear parameters, random candidates are hopeless."""
_LEAST_ROWS_TO_HOLD_SOME_OUT, _MOST_HELD_OUT_ROWS = 200, 20_000


class TooFewPoints(FitlingError, TypeError):
    """It is a TypeError too, because SciPy's curve_fit raises one."""


class Method(enum.StrEnum):
    LEAST_SQUARES = "Levenberg-Marquardt"
    QUASI_NEWTON = "L-BFGS"
    DESCENT = "gradient descent"


@dataclass(frozen=True)
class Tuning:
    """The one recipe for networks: Adam, with a rate that rises briefly and falls along a cosine."""

    rate: float = 5e-3
    beta2: float = 0.99
    warmup: float = 1 / 50
    weight_decay: float = 0
    """It applies to matrices."""
    penalty: float = 0
    """The weight of θ² in one example's loss."""
    largest_batch: int = 256
    least_epochs: int = 3
    usual_epochs: int = 60
    most_epochs: int = 10**6
    least_updates: int = 6000
    most_examples: int = 2 * 10**7
    checks: int = 60
    """How often the held-out rows are scored. Training stops when half bring nothing better."""
    averaging: float = 0
    """Checks judge a running average of θ, of which this share lasts from one to the next."""
    first_sizes: Mapping[str, float] = field(default_factory=dict)
    """Beside He's, by parameter name."""

    def epochs_for(self, rows: int, updates_in_epoch: int) -> int:
        least = min(-(-self.least_updates // updates_in_epoch), self.most_epochs)
        return max(min(self.usual_epochs, self.most_examples // rows), least, self.least_epochs)

    def optimizer_for(self, parameter: Node, updates: int) -> Optimizer:
        rate = cosine_decay(self.rate, updates, warmup=int(self.warmup * updates))
        plain = adam(rate, beta2=self.beta2, weight_decay=self.weight_decay * (parameter.ndim > 1))
        if not (pull := 2 * self.penalty):
            return plain
        return replace(
            plain, update=lambda p, slope, *rest: plain.update(p, slope + pull * p, *rest)
        )


class Stream(NamedTuple):
    """Rows that outgrow memory: `load(k)` fills the problem's arrays with the kth piece."""

    pieces: int
    load: Callable[[int], None]


@dataclass(frozen=True)
class Request:
    """What the caller asked for. Whatever is None is Fitling's to choose."""

    optimizer: AnyOptimizer | None = None
    epochs: int | None = None
    updates: int | None = None
    batch_size: int | None = None
    validation: DataProblem | None = None
    absolute_sigma: bool = False
    is_block: bool = False
    trusts_start: bool = False
    """Whether any determined optimum near the start will do, as it does for SciPy."""
    tuning: Tuning | None = None
    """A caller that has its own has also scaled its data, and held out what it wants to."""
    stream: Stream | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, AnyOptimizer | None):
            raise FitlingError(
                f"{self.optimizer!r:.60} is not an optimizer. Call one, as in fl.adam(1e-3)."
            )
        for name in ("epochs", "updates", "batch_size"):
            if (count := getattr(self, name)) is not None:
                check_count(name, count)
        if self.epochs and self.updates:
            raise FitlingError("Give epochs or updates, not both.")


@dataclass(frozen=True, repr=False)
class Plan:
    """What Fitling chose for a fit, and why. Print it."""

    choices: Mapping[str, tuple[str, str]]
    """For each topic, the choice and its reason."""
    method: Method = Method.LEAST_SQUARES
    is_block: bool = False
    guesses: bool = False
    """Whether the start comes from a search, rather than from random values."""
    searches_again: bool = False
    is_scaled: bool = False
    updates: int | None = None
    batch_size: int | None = None
    held_out: float = 0
    """The share of the rows."""
    tuning: Tuning = field(default_factory=Tuning)
    epochs_between_checks: int = 1
    patience: int = 20
    unused: Sequence[str] = ()
    """A sentence for each option that was given, and that this method has no use for."""

    def __repr__(self) -> str:
        return text.table([[topic, *said] for topic, said in self.choices.items()], left=3)


def plan_for(
    problem: Problem, given: Collection[Node], request: Request, has_checkpoint: bool = False
) -> Plan:
    """`given` names the parameters that have a start."""
    network = _why_a_network(problem, given, request)
    method, why = _method(problem, request, network)
    _check_suits(method, problem, request)
    plan = Plan(
        {"method": (str(method), why)},
        method,
        request.is_block,
        updates=request.updates or request.epochs,
    )
    plan = _with_start(plan, problem, given, request, network)
    has_known_noise = (
        method is Method.LEAST_SQUARES
        and isinstance(problem, DataProblem)
        and not problem.loss.is_robust
    )
    unused = {
        "absolute_sigma was not used: it bears only on the standard errors of squared errors.": request.absolute_sigma
        and not has_known_noise,
        f"The checkpoint was not used: {method} does not work in epochs.": has_checkpoint
        and method is not Method.DESCENT,
    }
    plan = replace(plan, unused=[sentence for sentence, applies in unused.items() if applies])
    return _with_batches(plan, problem, request) if method is Method.DESCENT else plan


def _chosen(plan: Plan, **choices: tuple[str, str]) -> Plan:
    return replace(
        plan, choices={**plan.choices, **{k.replace("_", " "): v for k, v in choices.items()}}
    )


def _why_a_network(problem: Problem, given: Collection[Node], request: Request) -> str | None:
    if request.is_block:
        return "the model is a block"
    if not isinstance(problem, DataProblem) or problem.spans is not None:
        return None
    if problem.has_dropout:
        return "the model has dropout"
    if problem.size > MOST_PARAMETERS:
        return f"the model has over {MOST_PARAMETERS:,} parameters"
    # A handful of neurons is a formula like any other, if the data can determine them.
    if problem.size <= min(MOST_COMPILED_PARAMETERS, problem.points[0]):
        return None
    unknown = _nonlinear_size(problem, but=given)
    if has_hidden_layer(problem) or (unknown and has_neurons(problem)):
        return "the model has a hidden layer"
    if unknown > _MOST_SEARCHED:
        return f"{unknown} parameters are too many to search for; for least squares, give a start"
    return None


def _nonlinear_size(problem: DataProblem, but: Collection[Node] = ()) -> int:
    linear = linear_parameters(problem.prediction, problem.parameters)
    return sum(p.size for p in problem.parameters if p not in linear and p not in but)


def _method(problem: Problem, request: Request, network: str | None) -> tuple[Method, str]:
    if request.optimizer is not None:
        methods = {LevenbergMarquardt: Method.LEAST_SQUARES, LBFGS: Method.QUASI_NEWTON}
        return methods.get(type(request.optimizer), Method.DESCENT), "you chose the optimizer"
    if not isinstance(problem, DataProblem):
        return Method.QUASI_NEWTON, "the function has no data"
    if network or request.batch_size:
        return Method.DESCENT, network or "you gave a batch_size"
    if problem.loss.reweighting is None:
        return Method.QUASI_NEWTON, f"this {problem.loss.name} is no sum of weighted squares"
    return (
        Method.LEAST_SQUARES,
        "the model is a formula"
        + ", and the loss is reweighted squares" * (not problem.loss.is_squared),
    )


def _check_suits(method: Method, problem: Problem, request: Request) -> None:
    if method is Method.DESCENT:
        return
    has_dropout = isinstance(problem, DataProblem) and problem.has_dropout
    if request.optimizer and (request.batch_size or request.validation or has_dropout):
        raise FitlingError(
            "L-BFGS and Levenberg-Marquardt use all the rows, and the whole model, until they "
            "converge. For batches, early stopping or dropout, use fl.adam()."
        )
    if method is Method.QUASI_NEWTON:
        return
    if not isinstance(problem, DataProblem):
        raise FitlingError("Levenberg-Marquardt needs a model and data. Use fl.lbfgs().")
    if problem.loss.reweighting is None or problem.size > MOST_PARAMETERS or has_dropout:
        raise FitlingError(
            f"Least squares takes up to {MOST_PARAMETERS:,} parameters, no dropout, and a squared, "
            f"absolute, Huber, quantile or Poisson loss, not {problem.size:,} and this "
            f"{problem.loss.name}. Use fl.fit with fl.lbfgs() or fl.adam()."
        )
    if problem.spans is None and (points := int(problem.points[0])) < problem.size:
        raise TooFewPoints(
            f"There are fewer data points ({points}) than parameters ({problem.size}), so the data "
            "cannot determine them. Add points, hold some parameters fixed, or train it as a "
            "network with optimizer=fl.adam()."
        )


def _with_start(
    plan: Plan, problem: Problem, given: Collection[Node], request: Request, network: str | None
) -> Plan:
    is_exact, nonlinear, is_searchable = isinstance(request.optimizer, Optimizer), 0, False
    if isinstance(problem, DataProblem) and not (network or is_exact):
        nonlinear, has_points = (
            _nonlinear_size(problem),
            problem.spans is not None or problem.points[0] >= problem.size,
        )
        is_searchable = (
            problem.is_regression
            and has_points
            and _nonlinear_size(problem, given) <= _MOST_SEARCHED
        )
    missing = [p.attrs[0] for p in problem.parameters if p not in given]
    which = f"you gave none for {text.listed(missing)}" if given else "you gave none"
    if not missing:
        start = "yours", "you gave a value for each parameter"
    elif is_searchable:
        start = ("guessed", which) if nonlinear else ("solved for", "the model is linear in θ")
    else:
        start = "trained briefly" if plan.method is Method.LEAST_SQUARES else "random", which
    is_free = plan.method is Method.LEAST_SQUARES and not (request.optimizer or plan.updates)
    searches_again = is_searchable and is_free and 0 < nonlinear <= _MOST_SEARCHED
    is_scaled = plan.method is not Method.LEAST_SQUARES and not (is_exact or request.tuning)
    plan = replace(
        plan,
        guesses=is_searchable and bool(missing),
        searches_again=searches_again,
        is_scaled=is_scaled,
    )
    plan = _chosen(plan, start=start)
    if searches_again and given:
        plan = _chosen(plan, search=("if the fit is poor", "a start can lead to the wrong optimum"))
    if is_scaled:
        return _chosen(
            plan, scaling=("to the data", "one step must suit all parameters; θ is unscaled")
        )
    why = "the steps ignore units" if plan.method is Method.LEAST_SQUARES else "you set the rate"
    return _chosen(plan, scaling=("none", why))


def _with_batches(plan: Plan, problem: Problem, request: Request) -> Plan:
    if request.optimizer and plan.updates:
        size = request.batch_size or problem.rows
        updates = request.updates or plan.updates * -(-problem.rows // size)
        plan = replace(plan, updates=updates, batch_size=request.batch_size)
        return _chosen(
            plan, updates=(f"{updates:,} of {text.counted(size, 'row')}", "you set the length")
        )
    tuning = request.tuning or Tuning(rate=5e-3 if request.is_block else 3e-2)
    held_out, (pieces, _) = 0.0, request.stream or (1, None)
    if (
        not (request.validation or request.tuning or plan.guesses)
        and problem.rows >= _LEAST_ROWS_TO_HOLD_SOME_OUT
    ):
        held_out = min(0.15, _MOST_HELD_OUT_ROWS / problem.rows)
        plan = _chosen(plan, held_out=(f"{held_out:.0%} of the rows", "they choose the best epoch"))
    rows = problem.rows - round(problem.rows * held_out)
    size = request.batch_size or int(
        np.clip(2 ** round(math.log2(rows * pieces) / 2), 32, tuning.largest_batch)
    )
    in_piece = -(-rows // size)
    epochs = request.epochs or tuning.epochs_for(rows * pieces, in_piece * pieces)
    updates = request.updates or epochs * in_piece * pieces
    between = -(-updates // in_piece // tuning.checks) or 1
    plan = replace(plan, updates=updates, batch_size=size, held_out=held_out, tuning=tuning)
    plan = replace(plan, epochs_between_checks=between, patience=tuning.checks // 2)
    why = "you set the length" if request.epochs or request.updates else "they suit this many rows"
    plan = _chosen(plan, updates=(f"{updates:,} of {text.counted(min(size, rows), 'row')}", why))
    if request.optimizer:
        return plan
    return _chosen(plan, optimizer=("Adam", f"its rate rises to {tuning.rate:g}, and falls to 0"))
