"""A user's penalty on θ, as part of a problem."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace

from fitling.errors import FitlingError
from fitling.graph.node import Array, Node, substitute
from fitling.graph.traced import Tensor
from fitling.graph.tracing import trace
from fitling.graph.views import reshape
from fitling.losses.problem import DataProblem
from fitling.models.faithful import check_faithful
from fitling.models.model import Model
from fitling.standins.copies import tracing_copy

Penalty = Callable[..., Tensor]


def _taking_theta(penalty: Penalty, model: Model) -> Penalty:
    """It is given θ as the model is."""

    @functools.wraps(penalty, updated=())
    def call(*theta: Tensor) -> Tensor:
        return penalty(*theta[:-1], *theta[-1]) if model.form.is_starred else penalty(*theta)

    return call


def _traced(penalty: Penalty, model: Model) -> Node:
    if not callable(penalty):
        raise FitlingError(
            "penalty is a function of θ, as in lambda W, b: 0.01 * np.sum(W**2), not "
            f"{penalty!r:.60}."
        )
    try:
        inspect.signature(penalty).bind(*model.parameters)
    except TypeError:
        if not model.form.is_starred:
            names = ", ".join(model.parameters)
            raise FitlingError(
                f"The penalty takes all of θ, in order: lambda {names}: ..."
            ) from None
    except ValueError:
        pass  # NumPy's own functions may have no signature.
    node = trace(tracing_copy(_taking_theta(penalty, model)), list(model.parameters.values()))
    if node.size != 1:
        raise FitlingError(f"The penalty must be one number, not shape {node.shape}. Sum it.")
    return reshape(node, ())


def with_penalty(problem: DataProblem, penalty: Penalty) -> DataProblem:
    return replace(problem, penalty=substitute([_traced(penalty, problem.model)], problem.fixed)[0])


def check_penalty(problem: DataProblem, penalty: Penalty, theta: Mapping[str, Array]) -> None:
    """Refuses an answer at which its graph differs from a real call."""
    model = problem.model
    values = {node: theta[name] for name, node in model.parameters.items()}
    check_faithful(_taking_theta(penalty, model), _traced(penalty, model), values)
