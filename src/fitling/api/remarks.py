"""The words for how a fit ended, and for what its reader should know beyond the numbers."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fitling.graph.node import Array
from fitling.infer.uncertainty import Uncertainty
from fitling.losses.problem import DataProblem, Problem
from fitling.models.readings import CHOSEN
from fitling.report.text import counted, listed, named_figures, to_its_error
from fitling.solve.misfit import Misfit
from fitling.solve.plan import UNUSED, Method
from fitling.solve.solution import Solution, Status, history_of

_FEW_UPDATES = 100
_DEAD = "Stuck{}: training has found next to nothing."
ENDINGS = {
    Status.CONVERGED: "Converged{}.",
    Status.UNDETERMINED: "Converged{}.",
    Status.NOT_CONVERGED: "Not converged{}: the loss was still falling.",
    Status.STUCK: "Stuck{}: no step from here lowers the loss, but this is no optimum.",
    Status.RISING: "Not converged{}: the loss rose, so the rate may be too high.",
    Status.ROUNDING: (
        "Not converged{}: rounding hides some parameters' effects behind the others'. If x is far "
        "from 0, as times are, subtract a constant from it."
    ),
    Status.POOR: (
        "Not converged{}: this optimum fits poorly, and a search could not rule out a better one. "
        "Give a closer start, or try another seed."
    ),
    Status.INTERRUPTED: "Interrupted{}. This is the θ reached so far.",
    Status.STOPPED: "Stopped by the callback{}.",
    Status.RUNNING: "Still running{}.",
    Status.NOT_FINITE: "The model is not finite on these points.",
    Status.TOO_FEW_POINTS: "There are fewer points than parameters.",
    Status.NO_POINTS: "There are no points.",
    Status.BAD_SIGMA_OR_WEIGHT: "A sigma or a weight is not a positive number.",
}


def message_for(problem: Problem, solution: Solution, uncertainty: Uncertainty | None) -> str:
    said = [*_of_the_run(solution), *_of_theta(problem, solution, uncertainty)]
    if solution.misfit and isinstance(problem, DataProblem):
        said.append(_of_the_misfit(problem, solution.misfit))
    is_of_classes = isinstance(problem, DataProblem) and problem.loss.targets == "classes"
    if is_of_classes and solution.plan.method is Method.QUASI_NEWTON and solution.losses[0] < 1e-6:
        said.append("The classes are separable, so θ grows without bound: only its ratios count.")
    if isinstance(problem, DataProblem) and problem.loss.targets == "shares":
        is_separated = solution.losses[0] < 1e-6 and np.isin(problem.data.y, [0, 1]).any()
        said += ["The shares jump from 0 to 1, so only profile intervals mean anything."] * bool(
            is_separated
        )
    if not solution.beats_constant:
        said.append("This fit is no better than the constant guess, which ignores x.")
    whole = problem.model.whole if isinstance(problem, DataProblem) else None
    if whole and whole.calls and whole.why_called != CHOSEN:
        said.append(f"The function was called as it is, not compiled. {whole.why_called}")
    choices = solution.plan.choices.items()
    said += [f"{option} was {UNUSED}: {why}." for option, (what, why) in choices if what == UNUSED]
    return "\n".join(said)


def _of_the_run(solution: Solution) -> Iterator[str]:
    plan, history = solution.plan, solution.history
    checks, epochs = history["validation"], len(history["loss"])
    length = counted(epochs, "step")
    if plan.method is Method.DESCENT:
        updates = counted(int(history["update"].max(initial=0)), "update")
        length = f"{updates} of gradient descent, in {counted(epochs, 'epoch')}"
    is_dead = plan.method is Method.DESCENT and solution.status is Status.STUCK
    yield (_DEAD if is_dead else ENDINGS[solution.status]).format(f" after {length}")
    is_short = plan.method is Method.DESCENT and plan.request.epochs and epochs < _FEW_UPDATES
    if is_short and not plan.batch_size and solution.status is Status.NOT_CONVERGED:
        yield "With no batch_size, an epoch is one update on all the rows. Try batch_size=32."
    if solution.status is Status.RUNNING:
        return
    if solution.kept_the_start:
        yield "Training in batches did no better than its start, which was kept."
    elif not np.isnan(checks).all() and plan.method is Method.DESCENT:
        yield f"Kept epoch {np.nanargmin(checks) + 1:,}, the best on validation."
    elif not np.isnan(checks).all():
        yield f"The validation loss is {checks[-1]:.4g}."
    measured = [name for name in history if name not in history_of([])]
    if measured and epochs and not solution.kept_the_start:
        is_kept = plan.method is Method.DESCENT and not np.isnan(checks).all()
        at = np.nanargmin(checks) if is_kept else -1
        yield f"Metrics: {named_figures({name: history[name][at] for name in measured})}."
    if solution.left_the_start:
        yield "The given start led to a poor fit, so Fitling searched for another."


def _of_the_misfit(problem: DataProblem, misfit: Misfit) -> str:
    def where(low: Array, high: Array) -> str:
        if len(low) > 1:
            return f"({', '.join(map(to_its_error, (low + high) / 2, high - low))})"
        return " to ".join(to_its_error(end[0], high[0] - low[0]) for end in (low, high))

    size = f"{(misfit.overall or misfit.places[0][2]) ** 0.5:.3g} times the noise"
    places = [where(low, high) for low, high, _ in misfit.places]
    if places:
        name = problem.model.x_label if len(misfit.places[0][0]) == 1 else "x"
        size += f"{', most of all' * bool(misfit.overall)} at {name} = {' and at '.join(places)}"
    return (
        f"The residuals are {size}, so the curve misses something in the data. "
        "The standard errors do not allow for that."
    )


def _of_theta(
    problem: Problem, solution: Solution, uncertainty: Uncertainty | None
) -> Iterator[str]:
    theta, is_open = solution.thetas[0], uncertainty is not None and uncertainty.is_null.any()

    def named(is_chosen: Array, values: Array | None = None) -> str:
        names, chosen = problem.element_names(), np.flatnonzero(is_chosen)
        ends = [""] * len(theta) if values is None else [f" = {value:.5g}" for value in values]
        return listed([names[k] + ends[k] for k in chosen])

    if uncertainty and uncertainty.noise == np.inf:
        yield "With as many parameters as points, the standard errors are undetermined."
    elif uncertainty and is_open and solution.status in (Status.POOR, Status.STUCK):
        yield f"A term seems lost, and with it the effect of {named(uncertainty.undetermined)}."
    elif uncertainty and is_open and solution.status is not Status.ROUNDING:
        yield f"Undetermined: {named(uncertainty.undetermined)}. Other values fit just as well."
    if solution.spare is not None:
        name = problem.element_names()[solution.spare]
        yield f"The data may not need so many terms: the others could stand in for that of {name}."
    for side, limit in zip(("lower", "upper"), problem.limits, strict=True):
        if problem.bounds and (is_active := np.isclose(theta, limit, rtol=1e-15, atol=0)).any():
            yield f"At the {side} bound: {named(is_active)}."
    others = [
        (solution.rival, "A rival optimum, another curve, fits about as well"),
        (None if is_open else solution.twin, "Another optimum gives the very same curve"),
    ]
    for other, words in others:
        if other is not None and (differs := abs(other - theta) > 0.01 * abs(theta)).any():
            yield f"{words}: {named(differs, other)}."
            return
