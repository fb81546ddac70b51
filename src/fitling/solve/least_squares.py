"""Least squares for a batch of starts: one fit, a fit for each group, or a search's candidates."""

from __future__ import annotations

import copy
from dataclasses import replace

import numpy as np

from fitling.engines.cancellation import check_cancelled
from fitling.engines.loop import Task
from fitling.graph.node import Array
from fitling.graph.recurrence import has_open_ended_loop
from fitling.losses.problem import DataProblem
from fitling.solve import marquardt
from fitling.solve.called import residuals_of
from fitling.solve.curvature import Curvature, of_triangular
from fitling.solve.marquardt import Lapack, Search, Triangular
from fitling.solve.residuals import AS_SQUARES, Residuals
from fitling.solve.runtime import Runtime
from fitling.solve.solution import Solution, Status, history_of, statuses_of

MOST_COMPILED_PARAMETERS = 40
"""Up to here the step is unrolled into the compiled loop. LAPACK is faster beyond."""
PRECISION, BATCH_PRECISION = 1e-9, 1e-5
"""How near one fit, and each of a batch, goes to its optimum, in standard errors."""
_LEAST_SHARE = 1e-20
"""Of the loss. With many points a standard error is itself tiny, so fewer of its digits will do."""
_CRAWL, _FEW_PARAMETERS = 1e-6, 10
"""In a long sum the optimum often lies at infinity, as when a peak outside the data grows ever
taller and thinner. With few parameters a crawl is cheap, and more often leads somewhere."""
_USUAL_STEPS = 12
_MOST_STEPS, _MOST_QR_STEPS = 3000, 200
_MOST_BATCH_STEPS, _MOST_BATCH_QR_STEPS = 300, 40
_WORTH_COMPILING, _WORK_BETWEEN_INTERRUPTS, _WORK_IN_ALL = 2 * 10**7, 2 * 10**9, 10**12


class LeastSquares:
    """`fits` says about how many searches will run. With `updates` of 0, θ is only measured."""

    def __init__(
        self, problem: DataProblem, runtime: Runtime, updates: int | None = None, fits: int = 0
    ) -> None:
        self.problem, self.runtime, self.updates = problem, runtime, updates
        self.residuals, self.is_single = residuals_of(problem), problem.spans is None and not fits
        is_rough = problem.model.calls or has_open_ended_loop(problem.prediction)
        self.precision = PRECISION if self.is_single and not is_rough else BATCH_PRECISION
        self.algebra = Triangular(self.residuals.null_below)
        self.work = problem.rows * self.residuals.cells * (problem.size + 20)
        """Roughly how many operations a step takes."""
        is_large = self.work * max(fits, len(problem.groups)) > _WORTH_COMPILING
        auto = "native" if is_large else "numpy"
        self.runner, self.engine = None, runtime.hardware.engine.replace("auto", auto)
        if isinstance(self.residuals, Residuals) and problem.size <= MOST_COMPILED_PARAMETERS:
            # Reweighting takes many more steps, and so does each trial of a shared parameter.
            steps = _USUAL_STEPS * (fits or len(problem.groups)) * (1 + 9 * bool(problem.shared))
            steps *= 1 + 4 * (problem.loss.is_robust and updates != 0)
            self.runner = self.residuals.runner(runtime.hardware, problem.rows, steps)
            self.engine, (per_example, shared) = self.runner.engine, self.runner.loop.work
            self.work = per_example * problem.rows + shared
        usual = _MOST_STEPS if self.is_single else _MOST_BATCH_STEPS
        usual = min(usual, max(_WORK_IN_ALL // self.effort, 100))
        # If four are not enough for a linear model, the normal equations lack the digits.
        usual = 4 if self.residuals.is_linear and not (problem.bounds or problem.shared) else usual
        self.most_steps = usual if updates is None else updates + 1
        self._crawl = _CRAWL * (problem.loss.is_smooth and problem.size > _FEW_PARAMETERS)
        self._trail: list[float] = []
        self._latest = np.empty(0)

    def on_slopes_of(self, engine: str | None) -> LeastSquares:
        """With the step in Python. From near the optimum, that is sooner than compiling it."""
        if engine is None or self.runtime.hardware.client is not None:
            return self
        other = copy.copy(self)
        other.runner, other.engine = None, engine
        return other

    @property
    def effort(self) -> int:
        return self.work * (1 if self.engine == "native" else 20)

    def tolerance(self, points: Array) -> Array:
        """The share of the loss that a step of the wanted precision is worth."""
        share = np.maximum(self.precision**2 / points, _LEAST_SHARE)
        return share if self.problem.loss.is_smooth else np.array(1e-12)

    def solve(self, starts: Array) -> Solution:
        """From a start for each group."""
        self._trail = []
        try:
            solution = self.finish(self.iterate(starts))
        except KeyboardInterrupt:
            if not self._trail:
                raise
            statuses, losses = statuses_of(1, Status.INTERRUPTED), self._means(self._trail[-1:])
            solution = Solution(self._latest[None], losses, statuses, self.engine)
        if self.is_single:
            solution.history = history_of(self._means(self._trail[: self.updates]))
            solution.path = np.vstack([starts, solution.thetas])
        return solution

    def iterate(
        self,
        starts: Array,
        groups: Array | slice = slice(None),
        steps: int | None = None,
        pinned: Array | None = None,
        as_squares: bool = False,
    ) -> Search:
        """Steps on the normal equations, from each start on its group's rows.

        `pinned` numbers keep their starts. `as_squares` takes an undamped step on squared errors.
        """
        problem, (lower, upper) = self.problem, self.problem.limits
        if pinned is not None:
            lower, upper = np.where(pinned, starts, lower), np.where(pinned, starts, upper)
        first = Search(
            starts, lower, upper, self.tolerance(problem.points[groups]), crawl=self._crawl
        )
        if problem.model.calls and self.is_single:
            # A refused step costs one call here, and an accepted one many, so the first is bold.
            first = first._replace(damping=1e-5, growth=10.0)
        if as_squares or self.residuals.is_linear:
            first = first._replace(damping=1e-11 if as_squares else 1e-15)
        run = self._compiled if self.runner else self._by_lapack
        return run(first, problem.groups[groups], steps or self.most_steps, as_squares)

    def _compiled(self, first: Search, spans: Array, steps: int, as_squares: bool) -> Search:
        assert self.runner and isinstance(self.residuals, Residuals)
        state, searches = self.residuals.state_for(self.runner, first)
        state[AS_SQUARES], done = as_squares, 0
        while done < steps and (running := len(spans) - np.count_nonzero(searches.finished)):
            check_cancelled()
            pace = max(_WORK_BETWEEN_INTERRUPTS // (self.effort * int(running)), 1)
            count = min(pace, steps - done)
            if not self.is_single:
                self.runner.run(state, Task(self.problem.arrays, count, spans=spans))
            else:
                log = np.zeros((1, count))
                self.runner.run(state, Task(self.problem.arrays, count, log=log))
                self._note(searches.theta[0], log[0, : int(searches.steps[0]) - done].tolist())
            done += count
        return searches

    @np.errstate(all="ignore")
    def _by_lapack(self, first: Search, spans: Array, steps: int, as_squares: bool) -> Search:
        starts, lower, upper = np.broadcast_arrays(*first[:3])
        ends = []
        for k, tolerance in enumerate(np.broadcast_to(first.tolerance, len(starts))):
            own = Search(starts[k], lower[k], upper[k], tolerance, first.damping, crawl=self._crawl)
            end = self._in_python(own, spans[k], steps, by_qr=False, as_squares=as_squares)
            ends.append(marquardt.concluded(end, Lapack()))
        return Search(*map(np.array, zip(*ends, strict=True)))

    def _in_python(
        self, first: Search, span: Array, steps: int, by_qr: bool, as_squares: bool = False
    ) -> Search:
        arrays = [array[span[0] : span[0] + span[1]] for array in self.problem.arrays]
        first = first._replace(matrix=np.zeros((self.problem.size + 1,) * 2))
        hardware = self.runtime.aside().hardware
        hardware = hardware if self.runner else replace(hardware, engine=self.engine)
        measure = self.residuals.measurer(hardware, arrays, by_qr, as_squares)
        algebra = self.algebra if by_qr else Lapack()
        for search in marquardt.iterated(first, measure, algebra, self.residuals.eps, steps):
            self._note(search.theta, [float(search.loss)])
        return search

    def _note(self, theta: Array, losses: list[float]) -> None:
        check_cancelled()
        if self.is_single:
            self._latest, self._trail = theta.copy(), self._trail + losses
            self.runtime.report(len(self._trail), self.most_steps, self._means(losses[-1:])[0])

    def _means(self, sums: Array | list[float]) -> Array:
        return np.array(sums) / (1 if self.problem.loss.is_sum else self.problem.cells)

    @np.errstate(all="ignore")
    def finish(self, searches: Search) -> Solution:
        """Judges each group's search. One that normal equations cannot settle goes on with QR."""
        problem, thetas, losses = self.problem, searches.theta.copy(), searches.loss.copy()
        norm, freedom = np.sqrt(searches.matrix[:, -1, -1]), problem.points - problem.size
        is_null = np.zeros(thetas.shape, bool)
        curvature = Curvature(searches.root.copy(), is_null, norm, freedom)
        statuses = statuses_of(len(losses), Status.CONVERGED)
        statuses[~np.isfinite(losses)] = Status.NOT_FINITE
        is_sound = np.isfinite(searches.root[:, 0, 0])
        is_settled = is_sound if self.updates == 0 else searches.has_arrived
        for k in np.flatnonzero(~is_settled & np.isfinite(losses)):
            steps = _MOST_QR_STEPS if self.is_single else _MOST_BATCH_QR_STEPS
            steps = steps if self.updates is None else self.most_steps - int(searches.steps[k]) + 1
            # Near an optimum these steps begin undamped: damping hides the directions they are for.
            first = Search(
                thetas[k], *problem.limits, searches.tolerance[k], 1e-30, 1e4, self._crawl
            )
            search = self._in_python(first, problem.groups[k], steps, by_qr=True)
            thetas[k], losses[k] = marquardt.last_theta(search), search.loss
            factor, faintest = search.matrix[:, :-1], self.residuals.null_below
            curvature.directions[k], is_null[k], sizes = of_triangular(factor, faintest)
            norm[k], freedom[k] = np.linalg.norm(search.matrix[:, -1]), freedom[k] + sum(is_null[k])
            statuses[k] = self._verdict(search, sizes[~is_null[k]], problem.points[k])
        return Solution(thetas, self._means(losses), statuses, self.engine, curvature=curvature)

    def _verdict(self, search: Search, seen: Array, points: int) -> Status:
        """`seen` holds the singular values that are above rounding."""
        factor, is_exact = search.matrix, search.loss <= search.rounding
        if not np.isfinite(search.loss):
            return Status.NOT_FINITE
        if not len(seen):
            return Status.UNDETERMINED if is_exact else Status.STUCK
        lengths = np.linalg.norm(factor[:, :-1], axis=0)
        is_free = marquardt.movable(search, search.theta, factor[:, -1] @ factor[:, :-1])
        scale = np.where(is_free & (lengths > 1e-150), 1 / lengths, 0)

        def is_within(errors: float, damping: float) -> bool:
            """Whether the step that remains is shorter than this many standard errors."""
            gain = self.algebra.fall(factor, self.algebra.step(factor, scale, damping) * scale)
            return bool(gain <= errors**2 * search.loss / points + 16 * search.rounding)

        # Where no step helps, an optimum may lie at infinity along a faint direction. That will do
        # if the data cannot tell it from here, and the clear directions are settled.
        room = max(self.problem.size / 4, 1) ** 0.5
        is_at_a_limit = search.finished and is_within(room, 1e-6) and is_within(room / 10, 1e-2)
        # Reweighting can make a direction faint too, though the data see it well.
        has_arrived = is_within(0.01, 0) or (is_at_a_limit and self.problem.loss.is_squared)
        if not (has_arrived or (search.finished and not self.problem.loss.is_smooth)):
            return Status.STUCK if search.finished else Status.NOT_CONVERGED
        if len(seen) == self.problem.size:
            return Status.CONVERGED
        # A redundant parameter leaves a gap below the singular values. Rounding cuts off a slope.
        is_graded = seen[-1] < 1e-5 * seen[0] and self.problem.loss.is_smooth
        return Status.ROUNDING if is_graded and not is_exact else Status.UNDETERMINED
