"""The guess for few parameters: a tournament of random starts, then variations on its winners."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.losses.problem import DataProblem
from fitling.solve.guess.budget import Budget
from fitling.solve.guess.optima import Guess, distinct, plainest
from fitling.solve.guess.tournament import ALL_ROWS, Tournament
from fitling.solve.runtime import Runtime
from fitling.solve.survey.candidates import Draw, drawer, echoes, neighbours

_MOST_ROWS, _ROWS_FOR_FINALISTS = 512, 50_000
_LEAST_CANDIDATES, _MOST_CANDIDATES = 1000, 12_000
_WORK_FOR_CANDIDATES = 2 * 10**9
_QUIET_ROUNDS, _MOST_ROUNDS = 2, 8


class NowhereFinite(FitlingError):
    pass


def few_rows(problem: DataProblem, seed: int) -> DataProblem:
    # A model of the whole array computes every point, whichever are wanted.
    most_rows = problem.rows if problem.model.whole else max(_MOST_ROWS, 20 * problem.size)
    return problem.sample(most_rows, seed)


def all_at_once(
    problem: DataProblem, known: Array, near: Array | None, runtime: Runtime, budget: Budget
) -> Guess:
    rng, sample = np.random.default_rng(runtime.seed), few_rows(problem, runtime.seed)
    free = np.isnan(known) | (near is not None)
    tournament = Tournament(sample, runtime, _LEAST_CANDIDATES, budget)
    count = max(_WORK_FOR_CANDIDATES // tournament.solver.work, _LEAST_CANDIDATES)
    count = min(count, _MOST_CANDIDATES) // (1 if tournament.is_fast else 20)
    count = budget.candidates(count)
    draw = drawer(problem, rng)

    def fresh(count: int) -> Array:
        return np.where(free, draw(count), known)

    thetas, losses, independent = np.empty((0, problem.size)), np.empty(0), np.empty(0)
    while True:
        new = [tournament.winners(ALL_ROWS, fresh(count)[None], free)]
        if near is not None and not len(independent):
            new.append(tournament.stepped(ALL_ROWS, near[None, None], 100))
        independent = np.hstack([independent, *(found[0] for _, found in new)])
        thetas, losses = distinct(
            *map(np.hstack, zip((thetas[None], losses[None]), *new, strict=True))
        )
        if len(losses):
            thetas, losses = _varied(tournament, (thetas, losses), fresh, count // 4, rng)
        is_confirmed = len(losses) and np.sum(independent <= losses[0] * (1 + 1e-3)) > 1
        if not budget.calls_for_more(thetas[:1], bool(is_confirmed)):
            break
        count = budget.candidates(count)
    if not len(losses):
        raise NowhereFinite(
            "The model is not finite for any θ that was tried. Check that it is defined for every "
            "row (no log of 0, no root of a negative number), or give a start in theta."
        )
    if sample.rows < problem.rows:
        # A sample may favour another optimum than all the rows do.
        sample = problem.sample(_ROWS_FOR_FINALISTS, runtime.seed)
        tournament = Tournament(sample, runtime, _LEAST_CANDIDATES)
        finalists = distinct(*tournament.stepped(ALL_ROWS, thetas[None], 15))
        thetas, losses = finalists if len(finalists[1]) else (thetas, losses)
    found = replace(plainest(sample, thetas, losses, known), is_confirmed=bool(is_confirmed))
    if sample.rows == problem.rows:
        return found
    # Beside all the rows, a sample's small errors would look like a term that is missing.
    everyone = Tournament(problem, runtime, _LEAST_CANDIDATES)
    return replace(found, theta=everyone.stepped(ALL_ROWS, found.theta[None, None], 3)[0][0, 0])


def _varied(
    tournament: Tournament, best: tuple[Array, Array], fresh: Draw, count: int, rng: Generator
) -> tuple[Array, Array]:
    """Keeps most of a good start, and draws the rest: one peak may be right and another wrong."""
    (thetas, losses), quiet_rounds = best, 0
    kept, steps = max(_WORK_FOR_CANDIDATES // (100 * tournament.solver.effort), 3), 300
    kept, steps = (2, 30) if tournament.problem.model.calls else (kept, steps)
    for _ in range(_MOST_ROUNDS):
        parents, least = thetas[(rng.random(count) ** 3 * len(thetas)).astype(int)], losses[0]
        redrawn = rng.random(parents.shape) < rng.uniform(0.15, 0.7, (count, 1))
        others = fresh(count)
        if tournament.problem.model.calls:
            others[::2] = np.clip(echoes(rng, parents[::2]), *tournament.problem.limits)
            redrawn = neighbours(rng, count, ~tournament.is_linear)
        new = tournament.winners(ALL_ROWS, np.where(redrawn, others, parents)[None])
        old = tournament.stepped(ALL_ROWS, thetas[None, :kept], steps)
        rest = thetas[None, kept:], losses[None, kept:]
        thetas, losses = distinct(*map(np.hstack, zip(old, rest, new, strict=True)))
        quiet_rounds = quiet_rounds + 1 if losses[0] > least * (1 - 1e-4) else 0
        if quiet_rounds >= _QUIET_ROUNDS or tournament.budget.is_spent:
            break
    return thetas, losses
