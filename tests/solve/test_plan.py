"""The plan goes by what the model is. It is made without fitting anything."""

import numpy as np
import pytest

import fitling as fl
from fitling.api.arguments import Constraints, given_values
from fitling.data.rows import Data
from fitling.engines import Hardware
from fitling.models.model import Recipe
from fitling.solve.plan import Method, plan_for
from fitling.solve.request import Request


def plan_of(model, theta, width=(), loss=fl.mse_loss, **asked):
    x = np.ones((5000, *width))
    recipe = Recipe.of(model, x, theta)
    start, data = recipe.start(width, theta), Data.of(recipe.dtype, x, np.ones(5000))
    problem = Constraints(None, None).problem_of(recipe.traced(width, start), loss, data, start)
    return plan_for(
        problem,
        given_values(problem, start),
        Request(is_block=recipe.is_block, **asked),
        Hardware(),
    )


def peaks(x, height, centre):
    return np.sum(height / (1 + (x - centre) ** 2))


@pytest.mark.parametrize("count", [1, 9, 21, 251, 1000])
def test_the_size_of_a_formula_does_not_change_its_method(count):
    assert plan_of(peaks, [fl.unknown(count), np.arange(count)]).method is Method.LEAST_SQUARES
    linear = plan_of(lambda x, w: w @ x, [fl.unknown(2 * count)], (2 * count,))
    assert linear.method is Method.LEAST_SQUARES


@pytest.mark.parametrize(
    ("model", "theta", "reason"),
    [
        (fl.dense(1), None, "block"),
        (lambda x, W, c: c @ np.tanh(W @ x), [np.ones((20, 3)), np.ones(20)], "hidden layer"),
        (lambda x, u, v: u[x[0]] @ v[x[1]], [fl.unknown(30, 4)] * 2, "hidden layer"),
        (lambda x, w: np.sum(fl.dropout(0.1)(w * x)), None, "dropout"),
        (lambda x, h, c: peaks(x[0], h, c), [np.ones(1001)] * 2, "over 2,000"),
        (lambda x, h, c: peaks(x[0], h, c), [fl.unknown(500)] * 2, "give a start"),
    ],
)
def test_a_network_is_trained_in_batches_and_the_plan_says_why(model, theta, reason):
    plan = plan_of(model, theta, (3,))
    assert plan.method is Method.DESCENT
    assert reason in repr(plan).splitlines()[0]


def test_what_the_user_sets_is_kept():
    plan = plan_of("a * x", None, optimizer=fl.sgd(0.1), epochs=3, batch_size=2000)
    assert (plan.updates, plan.batch_size, plan.held_out, plan.is_scaled) == (9, 2000, 0, False)
    assert (
        plan_of("a * x", None, loss=fl.Loss(lambda p, y: (p - y) ** 4)).method
        is Method.QUASI_NEWTON
    )
