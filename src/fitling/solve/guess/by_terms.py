"""The guess for a sum of terms, put in the form that its author would expect."""

from __future__ import annotations

import numpy as np

from fitling.engines.blas import one_blas_thread
from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.solve.guess.budget import Budget
from fitling.solve.guess.growth import Growth
from fitling.solve.guess.optima import Guess
from fitling.solve.guess.partial_sums import Bench, PartialSum, Tangent
from fitling.solve.runtime import Runtime
from fitling.solve.survey.candidates import has_waves
from fitling.solve.survey.leftover import Grid, Leftover
from fitling.solve.survey.terms import Family, Terms, are_alike

_MOST_ATTEMPTS = 5
_MUCH = 0.03
"""Of y's variation, to leave unexplained."""
_ALIKE = 1.15
"""Two attempts whose losses are this near have found the same features, and confirm each other."""


def term_by_term(
    problem: DataProblem,
    terms: Terms,
    known: Array,
    near: Array | None,
    runtime: Runtime,
    budget: Budget,
) -> Guess:
    """From a sum that is `near`, or else from none, holding the known values until it is whole."""
    given = known if near is None else np.full(len(known), np.nan)
    with one_blas_thread():
        growth = Growth(problem, terms, runtime, budget)
        bench, is_free = growth.bench, np.isnan(given)
        bench.take_side(background := growth.background())
        likelier, found, is_far = bench.side, list[PartialSum](), False
        for attempt in range(_MOST_ATTEMPTS):
            # If the terms' shape is not quite the data's, the optimum has some on each side of
            # zero. If much is left, the likelier side may be wrong: deep dips look like peaks.
            bench.side = likelier if attempt == 0 else -likelier if attempt == 2 and is_far else 0
            start = growth.filled(given) if near is None or attempt else PartialSum.whole(near)
            found.append(growth.rearranged(start, is_free))
            is_noise = bench.leftover(found[-1]).is_noise
            found = [bench.refitted(one, 0) for one in found]
            least = min(one.loss for one in found)
            is_far = least > _MUCH * bench.refitted(background, 0).loss
            is_repeated = sum(one.loss < _ALIKE * least for one in found) > 1
            is_confirmed = is_noise or (is_repeated and (attempt >= 2 or not is_far))
            if is_confirmed or budget.is_spent:
                break
        best = next(one for one in found if not one.loss > least + bench.chance(least))
        theta = tidied(bench, terms, best, np.isnan(known))
        worth, family, k = growth.by_worth(best.at(theta))[0]
    spare = int(family.amplitudes[k, 0]) if worth < bench.chance(least) else None
    return Guess(
        theta, is_confirmed=is_confirmed and least < np.inf, engine=bench.engine, spare=spare
    )


def leaves_only_noise(problem: DataProblem, theta: Array, runtime: Runtime) -> bool:
    data = problem.data
    errors = (problem.predictions(theta[None], runtime.hardware) - data.y) * np.sqrt(
        data.precisions
    )
    return Leftover(Grid(problem.model.points(data.x)), errors, has_waves(problem)).is_noise


def tidied(bench: Bench, terms: Terms, whole: PartialSum, is_free: Array) -> Array:
    """The same curve, with few minus signs, phases within a turn, and terms in order."""
    theta, tangent = whole.theta, Tangent(bench, whole)
    telling = {family: _most_telling(family, whole, tangent) for family in terms.families}
    for family in terms.families:
        for numbers in (*family.own.T, *family.shared[:, None]):
            theta = _rewritten(bench, family, theta, numbers, abs(theta[numbers]))
        for other in family.own.T:
            # A wave's frequency changes sign together with its phase.
            pair = np.array([family.own[:, telling[family]], other])
            flipped = np.where(theta[pair[0]] < 0, -theta[pair], theta[pair])
            theta = _rewritten(bench, family, theta, pair, flipped)
        for numbers in family.own.T:
            theta = _rewritten(bench, family, theta, numbers, _in_a_turn(theta[numbers]))
            is_negative = (theta[family.amplitudes] < 0).all(axis=1)
            opposite = np.where(is_negative, _in_a_turn(theta[numbers] + np.pi), theta[numbers])
            theta = _rewritten(bench, family, theta, numbers, opposite)
    for family in terms.families:
        is_loose = is_free[family.numbers].all(axis=1) & whole.has(family)
        numbers, ordered = family.numbers[is_loose], theta.copy()
        ordered[numbers] = theta[numbers[np.argsort(theta[family.own[is_loose, telling[family]]])]]
        theta = ordered if np.array_equal(np.clip(ordered, *bench.limits), ordered) else theta
    return theta


def _most_telling(family: Family, whole: PartialSum, tangent: Tangent) -> int:
    """Which of their own numbers tells the terms apart best: a position, and not a width."""
    if not (has := whole.has(family)).any():
        return 0
    sizes = abs(whole.theta[family.own]) / tangent.reach(family)
    return int(np.argmax(np.nan_to_num(np.median(sizes[has], axis=0))))


def _in_a_turn(angles: Array) -> Array:
    return np.where(abs(angles) > np.pi, (angles + np.pi) % (2 * np.pi) - np.pi, angles)


def _rewritten(bench: Bench, family: Family, theta: Array, numbers: Array, values: Array) -> Array:
    """With the new values, in each term where they keep its shape or only turn it upside down."""
    if np.array_equal(theta[numbers], values):
        return theta
    trial, wanted = theta.copy(), np.isin(np.arange(len(theta)), family.amplitudes)
    trial[numbers] = values
    old, new = (bench.slopes(t, wanted)[:, family.amplitudes] for t in (theta, trial))
    is_seen, is_flipped = old.any(axis=0), are_alike(old, -new)
    trial[family.amplitudes] *= np.where(is_flipped, -1, 1)
    is_inside = trial == np.clip(trial, *bench.limits)
    is_kept = (is_seen & (are_alike(old, new) | is_flipped)).all(axis=1)
    is_kept &= is_inside[family.numbers].all(axis=1)
    if np.isin(numbers, family.shared).any():
        # Other families may share it too, so the whole curve must stay as it is.
        curves = [bench.slopes(t, False)[:, -1] for t in (theta, trial)]
        return trial if is_inside.all() and are_alike(*curves) else theta
    trial[family.numbers[~is_kept]] = theta[family.numbers[~is_kept]]
    return trial
