"""Gradient descent, as Python sees it: slices of updates, with looks at the loss between them."""

from __future__ import annotations

import math
import time
from dataclasses import replace

import numpy as np

from fitling.engines.loop import Batches, Task
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.losses.baseline import rough_constant_loss
from fitling.losses.evaluator import Evaluator
from fitling.losses.problem import DataProblem, Problem
from fitling.models.chance import NOISE_KEY
from fitling.solve.checkpoint import Checkpoint
from fitling.solve.metrics import Metrics
from fitling.solve.plan import Plan
from fitling.solve.runtime import Runtime
from fitling.solve.solution import Solution, Status, history_of, statuses_of
from fitling.solve.stopping import EarlyStopping
from fitling.solve.update_graph import UPDATES_DONE, UpdateGraph

_SECONDS_IN_A_SLICE = 0.05
_WORK_IN_THE_FIRST_SLICE = 10**8
_UPDATES_THAT_TELL = 2000
_MOST_PARAMETERS_WITH_A_PATH = 16


class Descent:
    """Trains a θ for each group, side by side."""

    def __init__(
        self, problem: Problem, validation: Problem | None, plan: Plan, runtime: Runtime
    ) -> None:
        assert plan.updates
        self.problem, self.validation, self.plan, self.runtime = problem, validation, plan, runtime
        self.updates, self.stream = plan.updates, plan.request.stream
        self.own = plan.request.optimizer
        self.loss_scale = 1.0 if self.own else abs(self._constant_loss())
        """The optimizers see the loss divided by this."""
        self.batches = Batches(plan.batch_size, runtime.seed % 2**31, len(problem.groups))
        self.in_epoch = self.batches.in_epoch(problem.rows)
        self.between_checks = self.in_epoch * plan.epochs_between_checks

    def _constant_loss(self) -> float:
        of_data = isinstance(self.problem, DataProblem) and rough_constant_loss(self.problem)
        return (of_data or 0) + self.problem.penalty_at_zero or 1.0

    def _prepare(self, starts: Array) -> None:
        problem, runtime, members = self.problem, self.runtime, len(starts)
        optimizers = [self.plan.optimizer_for(parameter) for parameter in problem.parameters]
        graph = UpdateGraph(problem, optimizers, problem.unflattened(starts[0]), self.loss_scale)
        updates = self.updates * members
        self.runner = runtime.hardware.runner(graph.loop, problem.rows, updates, self.batches)
        self.state = self.runner.new_state(members)
        for member, theta in enumerate(map(problem.unflattened, starts)):
            for node, value in graph.first_state(theta):
                self.state[node][member] = value
        self.state[NOISE_KEY] = np.random.default_rng(runtime.seed).integers(2**31, size=members)
        self.log, self.stopping, self.checkpoint = np.zeros((members, 0)), None, None
        self.path = [starts[0]] if problem.size <= _MOST_PARAMETERS_WITH_A_PATH else None
        hardware = replace(runtime.hardware, engine=self.runner.engine)
        self.metrics = Metrics(self.plan.request.metrics, problem, self.validation, hardware)
        self.measured: dict[str, list[float]] = {name: [] for name in self.metrics.names}
        if self.validation is not None:
            self.stopping = EarlyStopping(
                Evaluator(self.validation, hardware), self.plan, self.thetas
            )
        if (path := self.plan.request.checkpoint) is not None:
            data = [*problem.arrays, *(self.validation.arrays if self.validation else ())]
            self.checkpoint = Checkpoint(path, self.runner, self.state, data, runtime.seed)

    @property
    def thetas(self) -> Array:
        pieces = [self.state[p].reshape(len(self.state), -1) for p in self.problem.parameters]
        return np.concatenate(pieces, axis=1)

    @property
    def done(self) -> int:
        return int(self.state[UPDATES_DONE].min())

    @property
    def epochs(self) -> int:
        return -(-self.done // self.in_epoch)

    def solve(self, starts: Array) -> Solution:
        """Its losses are those of the last epoch's batches."""
        self._prepare(starts)
        try:
            return self._solution(self._descend())
        except KeyboardInterrupt:
            return self._solution(Status.INTERRUPTED)

    def _solution(self, status: Status | None) -> Solution:
        epochs = np.arange(1, self.epochs + 1)
        losses = self.log[:, : len(epochs)] / self._divisors(epochs, self.done)
        history = history_of(losses.mean(axis=0), np.minimum(epochs * self.in_epoch, self.done))
        for epoch, checked in self.stopping.checks.items() if self.stopping else ():
            history["validation"][epoch - 1] = checked.mean()
        for name, values in self.measured.items():
            history[name] = np.array([*values, np.nan][: len(epochs)])
        if self.stream:
            history["epoch"] = epochs / self.stream.pieces
        thetas = self.thetas
        if self.stopping and self.stopping.checks and status is not Status.RUNNING:
            thetas = self.stopping.best
        statuses = statuses_of(len(thetas), status or self._verdict(history))
        path = None if self.path is None else np.array(self.path)
        found = thetas.astype(float), losses[:, -1:].ravel()
        return Solution(*found, statuses, self.runner.engine, history, path, self.plan)

    def _descend(self) -> Status | None:
        """Gives a status only if the callback stopped it."""
        per_example, shared = self.runner.loop.work
        batch_rows = min(self.batches.size or self.problem.rows, self.problem.rows)
        work = (per_example * batch_rows + shared + 2000) * len(self.state)
        slowness = 1 if self.runner.engine == "native" else 100
        pace = max(_WORK_IN_THE_FIRST_SLICE // (work * slowness), 1)
        loaded, has_stopped = None, self._resumed()
        while not has_stopped and (done := self.done) < self.updates:
            if self.stream and loaded != done // self.in_epoch:
                self.stream.load((loaded := done // self.in_epoch) % self.stream.pieces)
            count, began = self._slice(done, pace), time.perf_counter()
            self._advance(count)
            pace = max(int(count / (time.perf_counter() - began + 1e-6) * _SECONDS_IN_A_SLICE), 1)
            is_last = self.done == self.updates
            if ends_an_epoch := is_last or self.done % self.in_epoch == 0:
                for name, value in self.metrics.at(self.thetas).items() if self.measured else ():
                    self.measured[name].append(value)
            self._report()
            if self.stopping and (is_last or self.done % self.between_checks == 0):
                has_stopped = self.stopping.check(self.epochs, self.thetas)
            callback = self.plan.request.callback if ends_an_epoch else None
            is_told_to_stop = callback and callback(self._solution(Status.RUNNING))
            is_ending = is_last or has_stopped or is_told_to_stop
            if self.checkpoint and (is_ending or self.checkpoint.is_due()):
                stopping = self.stopping and self.stopping.to_record()
                measured = {name: np.array(values) for name, values in self.measured.items()}
                self.checkpoint.save(
                    log=self.log, stopping=stopping, has_stopped=has_stopped, measured=measured
                )
            if is_told_to_stop:
                return Status.STOPPED
        return None

    def _slice(self, done: int, count: int) -> int:
        """About this many updates, but none past the next moment that Python needs."""
        if self.path is not None:
            count = min(count, 1 + done // 6)
        if self.runner.takes_whole_epochs:
            count = -(-count // self.in_epoch) * self.in_epoch
        needs_each_epoch = self.stream or self.measured or self.plan.request.callback
        if self.stopping or needs_each_epoch:
            period = self.in_epoch if needs_each_epoch else self.between_checks
            count = min(count, period - done % period)
        return min(count, self.updates - done)

    def _resumed(self) -> bool:
        """Takes up where a checkpoint left off, and says whether that was after an early stop."""
        if not self.checkpoint or not (saved := self.checkpoint.restore()):
            return False
        if self.done > self.updates:
            raise self.checkpoint.mismatch()
        self.log, self.path = saved["log"].copy(), None
        finished = self.epochs if self.done == self.updates else self.done // self.in_epoch
        for name, values in self.measured.items():
            values[:] = saved.get("measured", {}).get(name, [np.nan] * finished)
        if self.stopping:
            self.stopping.restore(saved["stopping"])
        return saved["has_stopped"]

    def _advance(self, count: int) -> None:
        done, problem = self.done, self.problem
        first_epoch, end_epoch = done // self.in_epoch, -(-(done + count) // self.in_epoch)
        if end_epoch > self.log.shape[1]:
            self.log = np.concatenate([self.log, np.zeros((len(self.log), end_epoch))], axis=1)
        log, is_new = self.log[:, first_epoch:], bool(self.stream)
        task = Task(problem.arrays, count, done, log=log, spans=problem.spans, has_new_rows=is_new)
        self.runner.run(self.state, task)
        if not np.isfinite(self.log[:, first_epoch:end_epoch]).all():
            raise _diverged(int(np.argmin(np.isfinite(self.log).all(axis=0))) + 1)
        if self.path is not None:
            self.path.append(self.thetas[0].astype(float))

    def _report(self) -> None:
        loss = self.log[:, self.epochs - 1].mean() / self._divisors(self.epochs, self.done)
        latest = {name: values[-1] for name, values in self.measured.items() if values}
        self.runtime.report(self.done, self.updates, float(loss), **latest)

    def _divisors(self, epoch: int | Array, done: int) -> Array:
        """What turns an epoch's summed loss into the problem's, given the rows that it saw."""
        rows = self.problem.rows
        seen = (done - (epoch - 1) * self.in_epoch) * float(self.batches.size or rows)
        return np.minimum(seen, rows) * (self.problem.divisor / rows)

    def _verdict(self, history: dict[str, Array]) -> Status:
        """A descent has converged if more of it would gain nothing."""
        checks = history["validation"][~np.isnan(history["validation"])]
        losses = np.minimum.accumulate(checks) if len(checks) else history["loss"]
        if self.done < self.updates or (self.own and len(checks) and checks[-1] > losses[-1]):
            return Status.CONVERGED
        if len(losses) < 2 or (self.own and len(checks)):
            return Status.NOT_CONVERGED
        if not self.own:
            # The falling rate levels any loss at the very end, so the last third is what tells.
            gain = losses[2 * (len(losses) - 1) // 3] - losses[-1]
            # A short run gains little there even when it is far from done.
            length = min(self.updates / _UPDATES_THAT_TELL, 1)
            is_level = gain <= max(0.05 * length * abs(losses[-1]), 1e-3 * self.loss_scale)
            return Status.CONVERGED if is_level else Status.NOT_CONVERGED
        if losses[-1] >= losses[0]:
            return Status.RISING if losses[-1] > losses[0] + 1e-6 * abs(losses[0]) else Status.STUCK
        earlier = losses[-max(len(losses) // 10, 2)]
        is_level = math.isclose(earlier, losses[-1], rel_tol=1e-4, abs_tol=1e-12 * abs(losses[0]))
        return Status.CONVERGED if is_level else Status.NOT_CONVERGED

    def check_has_not_diverged(self, solution: Solution) -> None:
        losses, last = solution.history["loss"], solution.losses.max()
        if np.isfinite(last) and (not len(losses) or last <= 1e6 * abs(losses[0])):
            return
        # Any step multiplies the loss of a start at the very optimum, so the data set a scale too.
        if not last <= 1e6 * abs(self._constant_loss()):
            raise _diverged(len(losses))


def _diverged(epoch: int) -> FitlingError:
    return FitlingError(
        f"The loss diverged in epoch {epoch:,}: it grew without bound, or is not a number. Lower "
        "the rate, scale the data to about 1, and check that the model is defined at this θ (no "
        "log or root of a negative number). With optimizer=None, Fitling sets rate and scale."
    )
