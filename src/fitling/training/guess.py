"""Making the guess: a tournament of random starts, then rounds of variations on its winners."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array, Node
from fitling.losses.problem import DataProblem
from fitling.training.candidates import draws_for
from fitling.training.optima import Guess, distinct, plainest
from fitling.training.outcome import Controls
from fitling.training.residuals import Residuals
from fitling.training.tournament import Tournament

_MOST_ROWS, _ROWS_FOR_FINALISTS = 512, 50_000
_LEAST_CANDIDATES, _MOST_CANDIDATES = 1000, 12_000
_WORK_FOR_CANDIDATES = 2 * 10**9
_QUIET_ROUNDS, _MOST_ROUNDS = 2, 8


@np.errstate(all="ignore")
def guess(
    problem: DataProblem, given: Mapping[Node, Array], controls: Controls, keeps_given: bool = True
) -> Guess:
    """A start near the best optimum.

    Given values are kept, at first, in every candidate. Or, if they have proved poor, they only
    decide between optima that tie.
    """
    controls, residuals = controls.locally(), Residuals.of(problem)
    known = problem.flattened([given.get(p, np.full(p.shape, np.nan)) for p in problem.parameters])
    free = np.isnan(known) | (not keeps_given)
    if residuals.is_linear:
        return Guess(np.clip(np.nan_to_num(known), *problem.limits()))
    sample = replace(
        problem, data=problem.data.sample(max(_MOST_ROWS, 20 * problem.size), controls.seed)
    )
    if all(p in residuals.linear or (keeps_given and p in given) for p in problem.parameters):
        solver, start = Tournament(sample, controls, sample.rows, 3), np.nan_to_num(known)
        thetas, losses = solver.solved(_all_rows(sample), start[None, None], free)
        if np.isfinite(losses).all():
            return Guess(thetas[0, 0])

    per_example, shared = residuals.loop.work
    count = _WORK_FOR_CANDIDATES // (per_example * sample.rows + shared)
    count = min(max(count, _LEAST_CANDIDATES), _MOST_CANDIDATES)
    tournament = Tournament(sample, controls, sample.rows, 10 * count)
    count //= 1 if tournament.runner.engine == "native" else 20
    rng = np.random.default_rng(controls.seed)
    draws = draws_for(problem, rng)

    def fresh(count: int) -> Array:
        return np.where(free, np.stack([draw(count) for draw in draws], axis=-1), known)

    thetas, losses = distinct(*tournament.winners(_all_rows(sample), fresh(count)[None], free))
    if not len(losses):
        raise FitlingError(
            "The model is not finite for any θ that was tried. Check that it is defined for every "
            "row (no log of 0, no root of a negative number), or give a start in theta."
        )
    thetas, losses = _varied(tournament, thetas, losses, fresh, count // 4, rng)
    if sample.rows < problem.rows:
        # A sample may favour another optimum than all the rows do.
        sample = replace(problem, data=problem.data.sample(_ROWS_FOR_FINALISTS, controls.seed))
        tournament.problem = sample
        finalists = distinct(*tournament.stepped(_all_rows(sample), thetas[None], 15))
        thetas, losses = finalists if len(finalists[1]) else (thetas, losses)
    return plainest(sample, thetas, losses, known)


def _all_rows(problem: DataProblem) -> Array:
    return np.array([[0, problem.rows]])


def _varied(
    tournament: Tournament,
    thetas: Array,
    losses: Array,
    fresh: Callable[[int], Array],
    count: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Keeps most of a good start, and draws the rest: one peak may be right and another wrong."""
    spans, quiet_rounds = _all_rows(tournament.problem), 0
    for _ in range(_MOST_ROUNDS):
        parents = thetas[(rng.random(count) ** 3 * len(thetas)).astype(int)]
        redrawn = rng.random(parents.shape) < rng.uniform(0.15, 0.7, (count, 1))
        children = np.where(redrawn, fresh(count), parents)
        new, new_losses = tournament.winners(spans, children[None], np.ones(thetas.shape[1], bool))
        old, old_losses = tournament.stepped(spans, thetas[None], 300)
        least = losses[0]
        thetas, losses = distinct(np.hstack([old, new]), np.hstack([old_losses, new_losses]))
        quiet_rounds = quiet_rounds + 1 if losses[0] > least * (1 - 1e-4) else 0
        if quiet_rounds >= _QUIET_ROUNDS:
            break
    return thetas, losses
