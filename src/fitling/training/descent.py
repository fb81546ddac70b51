"""The descent loop, as Python sees it: slices of updates, with looks at the loss between them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fitling.engines.loop import Batches, Task
from fitling.errors import FitlingError
from fitling.graph.node import Array
from fitling.losses.problem import Meter, Problem
from fitling.models.chance import NOISE_KEY
from fitling.report.text import counted
from fitling.training.checkpoint import Keeper
from fitling.training.outcome import INTERRUPTED, Controls, Outcome, history_of
from fitling.training.stopping import EarlyStopping
from fitling.training.update_graph import UPDATES_DONE, Rule, UpdateGraph

_SECONDS_IN_A_SLICE = 0.05
_WORK_IN_THE_FIRST_SLICE = 10**8
_MOST_PARAMETERS_WITH_A_PATH = 16


@dataclass(frozen=True)
class Course:
    rules: Sequence[Rule]
    updates: int
    batch_size: int | None = None
    loss_scale: float = 1.0
    """The optimizers see the loss divided by this."""
    validation: Problem | None = None
    epochs_between_checks: int = 1
    patience: float = 20
    """How many checks in a row may bring no better validation loss."""
    memory: float = 0
    """Checks judge a running average of θ, of which this share lasts from one to the next."""
    load_epoch: Callable[[int], None] | None = None
    """Where the rows outgrow memory: fills the problem's arrays with those for an epoch."""


class Descent:
    """Trains from one start, or from several side by side, each on a thread."""

    def __init__(
        self,
        problem: Problem,
        starts: Sequence[Sequence[Array]],
        course: Course,
        controls: Controls,
    ) -> None:
        self.problem, self.course, self.controls = problem, course, controls
        graph = UpdateGraph(problem, course.rules, starts[0], course.loss_scale)
        batches = Batches(course.batch_size, controls.seed % 2**31, problems=len(starts))
        self.runner = controls.hardware.runner(
            graph.loop, problem.rows, course.updates * len(starts), batches
        )
        self.state = self.runner.new_state(len(starts))
        for member, theta in enumerate(starts):
            first = dict(zip(problem.parameters, theta, strict=True)) | graph.first_slots(theta)
            for node, value in first.items():
                self.state[node][member] = value
        self.state[NOISE_KEY] = np.random.default_rng(controls.seed).integers(
            2**31, size=len(starts)
        )
        self.in_epoch = batches.in_epoch(problem.rows)
        self.log = np.zeros((len(starts), 0))
        self.hardware = controls.on(self.runner.engine).hardware
        self.stopping = None
        if course.validation is not None:
            self.stopping = EarlyStopping(
                Meter(course.validation, self.hardware), course.patience, self.thetas, course.memory
            )
        self.path = (
            [problem.flattened(starts[0])] if problem.size <= _MOST_PARAMETERS_WITH_A_PATH else None
        )
        self.interrupted = False
        self.keeper = controls.checkpoint and Keeper(
            controls.checkpoint, self.runner, self.state, problem.arrays, controls.seed
        )

    @property
    def thetas(self) -> list[Array]:
        """Each parameter, with a leading axis of starts."""
        return [self.state[parameter] for parameter in self.problem.parameters]

    @property
    def done(self) -> int:
        return int(self.state[UPDATES_DONE].min())

    def run(self) -> list[Outcome]:
        try:
            self._descend()
        except KeyboardInterrupt:
            self.interrupted = True
        return self.outcomes()

    def _descend(self) -> None:
        course, (per_example, shared) = self.course, self.runner.loop.work
        batch_rows = min(course.batch_size or self.problem.rows, self.problem.rows)
        work = (per_example * batch_rows + shared + 2000) * len(self.state)
        pace = max(
            _WORK_IN_THE_FIRST_SLICE // (work if self.runner.engine == "native" else 100 * work), 1
        )
        loaded = None
        has_stopped = self._resumed()
        while not has_stopped and (done := self.done) < course.updates:
            if course.load_epoch and loaded != done // self.in_epoch:
                course.load_epoch(loaded := done // self.in_epoch)
            count, began = self._slice(done, pace), time.perf_counter()
            self._advance(count)
            pace = max(int(count / (time.perf_counter() - began + 1e-6) * _SECONDS_IN_A_SLICE), 1)
            is_last = self.done == course.updates
            if self.stopping and (
                is_last or self.done % (self.in_epoch * course.epochs_between_checks) == 0
            ):
                has_stopped = self.stopping.check(self._epochs(), self.thetas)
            if self.keeper and (is_last or has_stopped or self.keeper.is_due()):
                self.keeper.save(
                    {
                        "log": self.log,
                        "stopping": self.stopping and self.stopping.to_record(),
                        "has_stopped": has_stopped,
                    }
                )

    def _slice(self, done: int, count: int) -> int:
        """About this many updates, but none past the next moment that Python needs."""
        if self.path is not None:
            count = min(count, 1 + done // 6)
        if self.runner.takes_whole_epochs:
            count = -(-count // self.in_epoch) * self.in_epoch
        if self.stopping or self.course.load_epoch:
            period = self.in_epoch * (
                1 if self.course.load_epoch else self.course.epochs_between_checks
            )
            count = min(count, period - done % period)
        return min(count, self.course.updates - done)

    def _resumed(self) -> bool:
        """Takes up where a checkpoint left off, and says whether that was after an early stop."""
        if not self.keeper or not (saved := self.keeper.restore()):
            return False
        if self.done > self.course.updates or bool(saved["stopping"]) != bool(self.stopping):
            raise self.keeper.mismatch()
        self.log, self.path = saved["log"].copy(), None
        if self.stopping:
            self.stopping.restore(saved["stopping"])
        return saved["has_stopped"]

    def _advance(self, count: int) -> None:
        done = self.done
        first_epoch, end_epoch = done // self.in_epoch, -(-(done + count) // self.in_epoch)
        if end_epoch > self.log.shape[1]:
            self.log = np.concatenate([self.log, np.zeros((len(self.log), end_epoch))], axis=1)
        self.runner.run(
            self.state,
            Task(
                self.problem.arrays,
                count,
                done,
                log=self.log[:, first_epoch:],
                spans=self.problem.spans,
                has_new_rows=bool(self.course.load_epoch),
            ),
        )
        if not np.isfinite(self.log[:, first_epoch:end_epoch]).all():
            raise diverged(int(np.argmin(np.isfinite(self.log).all(axis=0))) + 1)
        if self.path is not None:
            self.path.append(self.problem.flattened([values[0] for values in self.thetas]))
        last = self.log[:, end_epoch - 1].mean() / self._divisors(end_epoch, done + count)
        self.controls.progress(done + count, self.course.updates, last)

    def _epochs(self) -> int:
        return -(-self.done // self.in_epoch)

    def _divisors(self, epoch: int | Array, done: int) -> Array:
        """What turns an epoch's summed loss into the problem's: the rows it saw, or their share."""
        rows = self.problem.rows
        seen = np.minimum(
            (done - (epoch - 1) * self.in_epoch) * float(self.course.batch_size or rows), rows
        )
        return seen if self.problem.is_mean else seen / rows

    def outcomes(self) -> list[Outcome]:
        epochs = np.arange(1, self._epochs() + 1)
        updates = np.minimum(epochs * self.in_epoch, self.done)
        thetas = self.stopping.best if self.stopping and self.stopping.checks else self.thetas
        losses = Meter(self.problem, self.hardware).losses(thetas)
        if not np.isfinite(losses).all():
            raise diverged(len(epochs))
        outcomes = []
        for member, loss in enumerate(losses):
            history = history_of(
                self.log[member, : len(epochs)] / self._divisors(epochs, self.done), updates
            )
            for epoch, validation in self.stopping.checks.items() if self.stopping else ():
                history["validation"][epoch - 1] = validation[member]
            theta = [values[member].copy() for values in thetas]
            path = np.array(self.path) if self.path is not None and not member else None
            verdict = self._verdict(history, float(loss))
            outcomes.append(
                Outcome(theta, float(loss), history, *verdict, self.runner.engine, path=path)
            )
        return outcomes

    def _verdict(self, history: dict[str, Array], loss: float) -> tuple[bool, str]:
        if self.interrupted:
            return False, INTERRUPTED
        ran = f"Ran {counted(self.done, 'update')} in {counted(len(history['loss']), 'epoch')}"
        if self.stopping and not np.isnan(history["validation"]).all():
            best = int(np.nanargmin(history["validation"])) + 1
            return best < len(
                history["loss"]
            ), f"{ran}, and kept epoch {best:,}, the best on validation."
        losses = history["loss"]
        if len(losses) < 2:
            return False, f"{ran}."
        earlier = losses[-max(len(losses) // 10, 2)]
        if losses[-1] > losses[0] + 1e-6 * abs(losses[0]):
            return False, f"{ran}. The loss rose: the rate may be too high."
        has_fallen = losses[-1] < losses[0]
        is_level = math.isclose(earlier, losses[-1], rel_tol=1e-4, abs_tol=1e-12 * abs(losses[0]))
        if is_level and has_fallen:
            return True, f"{ran}. The loss has levelled off."
        return False, f"{ran}. The loss {'is still changing' if has_fallen else 'did not fall'}."


def diverged(epoch: int) -> FitlingError:
    return FitlingError(
        f"The loss diverged in epoch {epoch:,}: it grew without bound, or is not a number. Lower "
        "the rate, scale the data to about 1, and check that the model is defined at this θ (no "
        "log or root of a negative number). With optimizer=None, Fitling sets rate and scale."
    )
