"""Several networks, each stopped early on rows of its own, blended with the linear model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fitling.engines.rowwise import Rowwise
from fitling.graph.node import FLOAT32, FLOAT64, Array, Node, placeholder
from fitling.graph.tracing import trace
from fitling.graph.views import spread
from fitling.losses.baseline import rough_constant_loss
from fitling.losses.data import Data
from fitling.losses.loss import Loss, cross_entropy_loss, mse_loss
from fitling.losses.problem import DataProblem
from fitling.models.activations import softmax
from fitling.models.blocks import Block, stack
from fitling.models.model import Model, Recipe
from fitling.models.predictor import Predictor
from fitling.tasks import table_network
from fitling.tasks.table_linear import Linear
from fitling.tasks.table_network import Scaling
from fitling.training.descent import Course, Descent
from fitling.training.initial import he_start
from fitling.training.optimizers import adam, cosine_decay
from fitling.training.outcome import Controls, Outcome
from fitling.training.scaling import centre_and_spread
from fitling.training.update_graph import Rule

_FEW_ROWS = 3000
_MOST_VALIDATION_ROWS = 10_000
_FOLDS, _CHECKS, _PATIENCE, _MEMORY = 10, 40, 20, 0.7
_RATE, _BETA2, _WEIGHT_DECAY = 1e-2, 0.95, 0.2
_USUAL_EPOCHS, _MOST_EPOCHS, _LEAST_UPDATES, _ROWS_IN_ALL_EPOCHS = 50, 300, 2000, 3_000_000
_FIRST_SIZES = {"ramp": 0.3, "table": 0.5}
"""Beside He's, so that the plain numbers lead at first."""


@dataclass(frozen=True)
class Settings:
    """What a user may choose. Whatever is None follows from the size of the table."""

    layers: Sequence[int] | None = None
    network: Block | None = None
    loss: Loss | None = None
    members: int | None = None
    epochs: int | None = None


@dataclass
class Ensemble:
    predictor: Predictor
    """From a row of the encoded matrix to the targets, or to the classes' probabilities."""
    linear: Predictor
    constant: Array
    linear_share: float
    layers: list[int] | None
    members: list[Outcome]


class Trainer:
    """`data.x` is the encoded matrix, in random order. `classes` is 0 for regression."""

    centre: Array
    spread: Array

    def __init__(
        self,
        data: Data,
        category_counts: Sequence[int],
        classes: int,
        settings: Settings,
        controls: Controls,
    ) -> None:
        self.classes, self.settings, self.controls = classes, settings, controls
        self.category_counts, self.columns = category_counts, data.x.shape[1]
        self.scaling = Scaling.learn(data.x[:, : self.columns - len(category_counts)])
        self.loss = settings.loss or (cross_entropy_loss if classes else mse_loss)
        self.target_shape = (classes,) if classes else data.y.shape[1:]
        self.centre, self.spread = (
            (np.zeros(()), np.ones(())) if classes else centre_and_spread(data.y)
        )
        self.constant = np.average(data.y, axis=0, weights=data.weights)
        if classes:
            counts = np.bincount(data.y.astype(int), data.weights, classes)
            self.constant = counts / counts.sum()
        self.data = self.prepared(data)
        self.layers = (
            None
            if settings.network
            else list(settings.layers or table_network.usual_widths(len(data)))
        )
        body = settings.network or table_network.hidden_layers(
            self.layers or [], math.prod(self.target_shape)
        )
        self.network = stack(
            table_network.inputs(
                table_network.knots_of(self.data.x[:, : self.scaling.width]), category_counts
            ),
            body,
        )

    def prepared(self, data: Data) -> Data:
        """The rows as the networks take them. With the default loss, y is standardized too."""
        y = (
            data.y
            if self.settings.loss
            else (data.y - self.centre) / np.where(self.spread > 0, self.spread, 1)
        )
        weights = None if data.weights is None else data.weights / data.weights.mean()
        columns = self.scaling(data.x), y, weights
        return Data(*(None if a is None else np.ascontiguousarray(a, FLOAT32) for a in columns))  # type: ignore[arg-type]

    def output(self, row: Any, *theta: Any) -> Any:
        """One network's prediction, on the scale of the prepared y."""
        raw = self.network(row, *theta)
        if self.classes or not self.settings.loss:
            return raw
        if self.loss.targets == "counts":
            return self.centre * np.exp(raw)
        return self.centre + self.spread * raw

    def problem(self, data: Data) -> DataProblem:
        recipe = Recipe(Block(self.output, self.network.shapes), None, FLOAT32)
        shape = data.x.shape[1:]
        return DataProblem.of(recipe.traced(shape, recipe.start(shape, None)), self.loss, data)

    def members_for(self, rows: int) -> int:
        return self.settings.members or (
            _FOLDS if rows < _FEW_ROWS else 4 if rows < _ROWS_IN_ALL_EPOCHS else 2
        )

    def course(self, problem: DataProblem, validation: DataProblem, pieces: int = 1) -> Course:
        """The problem holds all the rows, or one at a time of that many pieces."""
        rows = problem.rows * pieces
        batch_size = int(
            np.clip(2 ** round(math.log2(rows) / 2), 32, 256 if rows > 60_000 else 128)
        )
        in_epoch = -(-problem.rows // batch_size) * pieces
        least = min(-(-_LEAST_UPDATES // in_epoch), _MOST_EPOCHS)
        epochs = self.settings.epochs or max(min(_USUAL_EPOCHS, _ROWS_IN_ALL_EPOCHS // rows), least)
        updates = epochs * in_epoch
        rate = cosine_decay(_RATE, updates, warmup=updates // 20)
        rules = [
            Rule(adam(rate, beta2=_BETA2, weight_decay=_WEIGHT_DECAY * (p.ndim > 1)))
            for p in problem.parameters
        ]
        loss_scale = abs(rough_constant_loss(problem) or 1.0) if self.settings.loss else 1.0
        return Course(
            rules,
            updates,
            batch_size,
            loss_scale,
            validation,
            -(-epochs * pieces // _CHECKS),
            _PATIENCE,
            _MEMORY,
        )

    def trained(self, problem: DataProblem, course: Course, members: int) -> list[Outcome]:
        rng = np.random.default_rng(self.controls.seed)
        sizes = [
            _FIRST_SIZES.get(name.rstrip("0123456789_"), 1.0) for name in problem.model.parameters
        ]
        if self.layers:
            sizes[-2] = (
                0  # With the last weights at zero, every network starts as the constant guess.
            )
        starts = [
            list(map(np.multiply, he_start(problem.prediction, problem.parameters, rng), sizes))
            for _ in range(members)
        ]
        return Descent(problem, starts, course, self.controls).run()

    def fit(self, validation: Data | None = None) -> Ensemble:
        data, rows = self.data, len(self.data)
        members = self.members_for(rows)
        if validation is None and rows > 1:
            # With the rows laid out twice, each member's share of them is one unbroken span.
            fold = int(np.clip(rows // _FOLDS, 1, _MOST_VALIDATION_ROWS))
            firsts = np.arange(members) * fold % rows
            training = data[np.arange(rows + firsts.max()) % rows]
            spans = np.stack([firsts + fold, np.full(members, rows - fold)], axis=1)
            held_out, held_out_spans = training, np.stack([firsts, np.full(members, fold)], axis=1)
        else:
            training, held_out = data, data if validation is None else self.prepared(validation)
            spans, held_out_spans = (
                np.array([[0, len(part)]] * members) for part in (training, held_out)
            )
        problem = replace(self.problem(training), spans=spans)
        checked = replace(problem.on(held_out), spans=held_out_spans)
        outcomes = self.trained(problem, self.course(problem, checked), members)
        return self.combined(outcomes, problem, checked, validation is not None)

    def combined(
        self,
        outcomes: list[Outcome],
        problem: DataProblem,
        checked: DataProblem,
        has_own_rows: bool,
    ) -> Ensemble:
        linear = self._linear(self.data)
        share = (
            0.0
            if self.settings.loss or self.settings.network
            else self._blend(outcomes, problem, checked, linear, has_own_rows)
        )
        x = placeholder("x", (self.columns,), FLOAT64, per_example=True)
        names = list(problem.model.parameters)
        theta = {
            f"{name} of {k}": np.asarray(v, float)
            for k, o in enumerate(outcomes)
            for name, v in zip(names, o.theta, strict=True)
        }
        parameters = {
            name: placeholder(name, value.shape, FLOAT64) for name, value in theta.items()
        }

        def blended(row: Any, *values: Any) -> Any:
            row = self.scaling(row)
            own = [values[k : k + len(names)] for k in range(0, len(values), len(names))]
            mean = sum(self._finished(self.output(row, *one)) for one in own) / len(own)
            return (1 - share) * mean + share * self._finished(linear(row)) if share else mean

        def predictor(function: Any, parameters: dict[str, Node]) -> Predictor:
            output = spread(trace(function, [x, *parameters.values()], once=True))
            return Predictor(Model(x, parameters, output, output), theta, self.controls.hardware)

        alone = predictor(lambda row: self._finished(linear(self.scaling(row))), {})
        return Ensemble(
            predictor(blended, parameters), alone, self.constant, share, self.layers, outcomes
        )

    def _finished(self, output: Any) -> Any:
        if self.classes:
            return softmax(output if output.size > 1 else np.concatenate([[0], output.ravel()]))
        output = output.reshape(self.target_shape)
        return output if self.settings.loss else self.centre + self.spread * output

    def _linear(self, data: Data) -> Linear:
        return Linear.fit(
            data.x, data.y.astype(float), data.weights, self.category_counts, self.classes
        )

    def _blend(
        self,
        outcomes: list[Outcome],
        problem: DataProblem,
        checked: DataProblem,
        linear: Linear,
        has_own_rows: bool,
    ) -> float:
        """The share of the linear model that does best on held-out rows."""
        assert problem.spans is not None and checked.spans is not None
        predict = Rowwise(
            [problem.model.x],
            [problem.prediction],
            dict(zip(problem.parameters, outcomes[0].theta, strict=True)),
            self.controls.hardware,
        )
        nets, lines, parts = [], [], []
        for outcome, (first, count), (held_first, held_count) in zip(
            outcomes, problem.spans, checked.spans, strict=True
        ):
            parts.append(checked.data[held_first : held_first + held_count])
            # On many rows a linear model hardly overfits, so its own training rows judge it fairly.
            is_fair = has_own_rows or len(self.data) >= max(_FEW_ROWS, 10 * linear.weights.size)
            lines.append(
                (linear if is_fair else self._linear(problem.data[first : first + count]))(
                    parts[-1].x
                )
            )
            nets.append(predict([parts[-1].x], outcome.theta)[0].reshape(lines[-1].shape))
        net, line, y = (
            np.concatenate(nets),
            np.concatenate(lines),
            np.concatenate([part.y for part in parts]),
        )
        weights = (
            None if parts[0].weights is None else np.concatenate([part.weights for part in parts])
        )

        def loss(share: float) -> float:
            if not self.classes:
                errors = ((1 - share) * net + share * line - y.reshape(net.shape)) ** 2
                return float(np.average(errors.mean(axis=1), weights=weights))
            truth = np.arange(len(y)), y.astype(int)
            chances = (1 - share) * softmax(net)[truth] + share * softmax(line)[truth]
            return float(-np.average(np.log(chances + 1e-12), weights=weights))

        return min(np.linspace(0, 1, 11).tolist(), key=loss)
