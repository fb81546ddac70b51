"""Making the guess: thousands of short fits from random starts, of which the best go on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fitling.engines.loop import Task
from fitling.engines.rowwise import Rowwise
from fitling.errors import FitlingError
from fitling.graph.node import Array, Node
from fitling.losses.problem import DataProblem
from fitling.training.candidates import draws_for
from fitling.training.least_squares import tolerance_for
from fitling.training.marquardt import Search
from fitling.training.outcome import Controls
from fitling.training.residuals import Residuals
from fitling.training.uncertainty import typical_variance

_MOST_ROWS = 512
_MOST_CANDIDATES = 12_000
_WORK_FOR_CANDIDATES = 2 * 10**9
_HEATS = ((8, 12), (8, 100))
"""After the linear solve: one in how many go on, and for how many steps."""
_FINALISTS = 24
_LEAST_ROUNDS, _MOST_ROUNDS = 2, 8
_STATE_BYTES_AT_ONCE = 2**25


class Tournament:
    """Runs many starts on each of some groups of rows. θ is shaped (groups, starts, parameters)."""

    def __init__(
        self, problem: DataProblem, controls: Controls, usual_rows: int, steps: int
    ) -> None:
        self.problem, self.residuals = problem, Residuals.of(problem)
        self.runner = self.residuals.runner(controls.hardware, usual_rows, steps)
        self.lower, self.upper = problem.limits()
        linear = self.residuals.linear
        self.is_linear = (
            problem.flattened([np.full(p.shape, p in linear) for p in problem.parameters]) > 0
        )

    def stepped(
        self, spans: Array, thetas: Array, steps: int, solve_for: Array | None = None
    ) -> tuple[Array, Array]:
        """θ and the loss after some steps, or after solving for the given linear parameters."""
        groups, starts, size = thetas.shape
        flat, spans = thetas.reshape(-1, size), np.repeat(spans, starts, axis=0)
        found, losses = np.empty_like(flat), np.empty(len(flat))
        at_once = _STATE_BYTES_AT_ONCE // (8 * (size + 8) ** 2)
        for some in (slice(k, k + at_once) for k in range(0, len(flat), at_once)):
            first = Search(
                flat[some],
                self.lower,
                self.upper,
                tolerance_for(self.problem, spans[some, 1], 1e-5),
            )
            if solve_for is not None:
                lower, upper = (
                    np.where(solve_for, b, flat[some]) for b in (self.lower, self.upper)
                )
                first = first._replace(lower=lower, upper=upper, damping=1e-11)
            task = Task(self.problem.arrays, steps, spans=spans[some])
            searches = self.residuals.run(
                self.runner, first, task, as_squares=solve_for is not None
            )
            found[some], losses[some] = searches.theta, searches.loss
        return found.reshape(thetas.shape), losses.reshape(groups, starts)

    def solved(self, spans: Array, thetas: Array, free: Array) -> tuple[Array, Array]:
        """The starts with the best values for those of the free parameters that are linear."""
        solve_for = self.is_linear & free
        cleared = np.clip(np.where(solve_for, 0, thetas), self.lower, self.upper)
        thetas, losses = self.stepped(spans, cleared, 1 + bool(solve_for.any()), solve_for)
        if self.problem.loss.targets == "counts":
            # Least squares may dip below zero, where no count could come from.
            flipped = np.clip(np.where(solve_for, abs(thetas), thetas), self.lower, self.upper)
            thetas = np.where(
                np.isfinite(self.stepped(spans, thetas, 1)[1])[..., None], thetas, flipped
            )
            return self.stepped(spans, thetas, 1)
        return thetas, losses

    def winners(self, spans: Array, thetas: Array, free: Array) -> tuple[Array, Array]:
        """The few best of each group's starts, near their optima, best first."""
        thetas, losses = self.solved(spans, thetas, free)
        for one_in, steps in _HEATS:
            thetas, _ = best_of(thetas, losses, -(-thetas.shape[1] // one_in) + 1)
            thetas, losses = self.stepped(spans, thetas, steps)
        return best_of(thetas, losses, thetas.shape[1])


def best_of(thetas: Array, losses: Array, count: int) -> tuple[Array, Array]:
    order = np.argsort(losses, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(thetas, order[..., None], 1), np.take_along_axis(losses, order, 1)


@dataclass(frozen=True)
class Guess:
    theta: Array
    rival: Array | None = None
    """Another curve that fits about as well."""
    twin: Array | None = None
    """Other values that give the very same curve."""


@np.errstate(all="ignore")
def guess(
    problem: DataProblem, given: Mapping[Node, Array], controls: Controls, keeps_given: bool = True
) -> Guess:
    """A start near the best optimum.

    Given values are kept, at first, in every candidate. Or, if they have proved poor, they only
    decide between optima that tie.
    """
    controls = controls.locally()
    known = problem.flattened([given.get(p, np.full(p.shape, np.nan)) for p in problem.parameters])
    given = given if keeps_given else {}
    free, rng = np.isnan(known) | (not keeps_given), np.random.default_rng(controls.seed)
    linear = Residuals.of(problem).linear
    if Residuals.of(problem).is_linear:
        return Guess(np.clip(np.nan_to_num(known), *problem.limits()))
    sample = replace(
        problem, data=problem.data.sample(max(_MOST_ROWS, 20 * problem.size), controls.seed)
    )
    spans = np.array([[0, sample.rows]])
    if all(parameter in linear or parameter in given for parameter in problem.parameters):
        thetas, losses = Tournament(sample, controls, sample.rows, 3).solved(
            spans, np.nan_to_num(known)[None, None], free
        )
        if np.isfinite(losses).all():
            return Guess(thetas[0, 0])
    per_example, shared = Residuals.of(problem).loop.work
    count = int(
        np.clip(
            _WORK_FOR_CANDIDATES // (per_example * sample.rows + shared), 1000, _MOST_CANDIDATES
        )
    )
    tournament = Tournament(sample, controls, sample.rows, 10 * count)
    count //= 1 if tournament.runner.engine == "native" else 20
    draws = draws_for(problem, rng)

    def fresh(count: int) -> Array:
        return np.where(free, np.stack([draw(count) for draw in draws], axis=-1), known)

    thetas, losses = _distinct(*tournament.winners(spans, fresh(count)[None], free))
    if not len(losses):
        raise FitlingError(
            "The model is not finite for any θ that was tried. Check that it is defined for every "
            "row (no log of 0, no root of a negative number), or give a start in theta."
        )
    # Keep most of a good start, and draw the rest anew: one peak may be right and another wrong.
    quiet_rounds = 0
    for _ in range(_MOST_ROUNDS):
        parents = thetas[(rng.random(count // 4) ** 3 * len(thetas)).astype(int)]
        redrawn = rng.random(parents.shape) < rng.uniform(0.15, 0.7, (len(parents), 1))
        children = np.where(redrawn, fresh(len(parents)), parents)
        more, more_losses = tournament.winners(spans, children[None], np.ones_like(free))
        thetas, kept_losses = tournament.stepped(spans, thetas[None], 300)
        best = losses[0]
        thetas, losses = _distinct(np.hstack([thetas, more]), np.hstack([kept_losses, more_losses]))
        quiet_rounds = quiet_rounds + 1 if losses[0] > best * (1 - 1e-4) else 0
        if quiet_rounds >= _LEAST_ROUNDS:
            break
    if sample.rows < problem.rows:
        # A sample may favour another optimum than all the rows do.
        sample = replace(problem, data=problem.data.sample(100 * _MOST_ROWS, controls.seed))
        tournament.problem = sample
        thetas, losses = _distinct(
            *tournament.stepped(np.array([[0, sample.rows]]), thetas[None], 15)
        )
    return _plainest(sample, thetas, losses, known, controls)


def _distinct(thetas: Array, losses: Array) -> tuple[Array, Array]:
    """The best starts of the one group, less repeats. Of those that tie, the smallest stay."""
    thetas, losses = thetas[0, np.isfinite(losses[0])], losses[0, np.isfinite(losses[0])]
    order = np.argsort(losses)
    thetas, losses = thetas[order], losses[order]
    level = np.cumsum(
        np.diff(losses, prepend=losses[:1]) > 1e-7 * losses + 1e-22 * np.max(losses, initial=0)
    )
    kept: list[int] = []
    for k in np.lexsort((np.log(abs(thetas) + 1e-300).sum(axis=1), level)):
        tied = [other for other in kept if level[other] == level[k]]
        is_repeat = (abs(thetas[tied] - thetas[k]) <= 1e-3 * abs(thetas[k])).all(axis=1).any()
        if not is_repeat and len(tied) < (_FINALISTS if level[k] == 0 else 1):
            kept.append(k)
        if len(kept) == 2 * _FINALISTS:
            break
    return thetas[kept], losses[kept]


def _plainest(
    problem: DataProblem, thetas: Array, losses: Array, known: Array, controls: Controls
) -> Guess:
    """Among optima that tie, the one with the calmest curve between the data, then the least odd.

    On evenly spaced x, a wave ties with infinitely many faster ones.
    """
    x = problem.data.sample(_MOST_ROWS).x
    x = x[np.argsort(x.reshape(len(x), -1)[:, 0])]
    between = np.stack(
        [x[:-1] + share * np.diff(x, axis=0) for share in (0, 0.27, 0.5, 0.81)], axis=1
    )
    between = between.reshape(-1, *x.shape[1:]) if len(x) > 1 else x
    theta = dict.fromkeys(problem.parameters, np.zeros(()))
    predict = Rowwise([problem.model.x], [problem.prediction], theta, controls.on("numpy").hardware)
    y_squares = np.mean(problem.data.y**2) * problem.data.y.size
    is_close = losses <= losses[0] * (
        1 + 4 / max(problem.data.y.size - problem.size, 1)
    ) + 1e-20 * y_squares / typical_variance(problem.loss, problem.data)
    thetas, losses = thetas[is_close], losses[is_close]
    try:
        curves = np.array(
            [predict([between], problem.unflattened(theta))[0].ravel() for theta in thetas]
        )
    except FitlingError:
        return Guess(thetas[0])  # The model uses x as an index, so nothing lies between its values.
    curves = np.nan_to_num(curves, posinf=0, neginf=0)
    wiggle = abs(np.diff(curves, axis=1)).sum(axis=1)
    is_tied = losses <= losses[0] * (1 + 1e-6) + 1e-20 * y_squares / typical_variance(
        problem.loss, problem.data
    )
    is_calm = is_tied & (wiggle <= wiggle[is_tied].min() * (1 + 1e-3))
    oddness = (thetas < 0).sum(axis=1) + np.log(
        abs(thetas) + 1e-3 * abs(thetas).max(axis=0) + 1e-300
    ).sum(axis=1)
    oddness += 100 * np.nansum(abs(thetas - known) / (abs(thetas) + abs(known)), axis=1)
    chosen = int(np.argmin(np.where(is_calm, oddness, np.inf)))
    gap = abs(curves - curves[chosen]).max(axis=1) / (np.ptp(curves[chosen]) or 1)
    differs = (abs(thetas - thetas[chosen]) > 0.05 * abs(thetas[chosen])).any(axis=1)
    rivals, twins = thetas[differs & (gap > 0.02)], thetas[differs & (gap < 1e-5)]
    rivals = rivals[np.argsort(wiggle[differs & (gap > 0.02)])]
    return Guess(
        thetas[chosen], *(others[0] if len(others) else None for others in (rivals, twins))
    )
