"""Several networks, each stopped early on rows of its own, blended with the linear model."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fitling.engines.rowwise import Rowwise
from fitling.graph.node import FLOAT32, FLOAT64, Array, Node, placeholder
from fitling.graph.traced import Traced
from fitling.graph.tracing import trace
from fitling.graph.views import spread
from fitling.losses.baseline import rough_constant_loss
from fitling.losses.data import Data
from fitling.losses.loss import Loss, cross_entropy_loss, mse_loss
from fitling.losses.problem import DataProblem
from fitling.models.activations import log_softmax, softmax
from fitling.models.blocks import Block, stack
from fitling.models.model import Model, Recipe
from fitling.models.predictor import Predictor
from fitling.tasks import table_network
from fitling.tasks.table_linear import Linear
from fitling.tasks.table_network import K, Scaling
from fitling.training.descent import Course, Descent
from fitling.training.initial import he_start
from fitling.training.optimizers import adam, cosine_decay
from fitling.training.outcome import Controls, Outcome
from fitling.training.scaling import centre_and_spread
from fitling.training.update_graph import Rule

_FEW_ROWS = 3000
_MOST_VALIDATION_ROWS = 10_000
_CHECKS = 40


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
    linear_share: float
    layers: list[int] | None
    members: list[Outcome]


class Trainer:
    """`data.x` is the encoded matrix, in random order. `classes` is 0 for regression."""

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
        self.centre, self.spread = (0.0, 1.0) if classes else centre_and_spread(data.y)
        self.data = self.prepared(data)
        width = int(np.clip(K["width"] * (len(data) / 16000) ** 0.25 // 32 * 32, 64, K["width"]))
        self.layers = None if settings.network else list(settings.layers or [width] * K["depth"])
        body = settings.network or table_network.hidden_layers(
            self.layers or [], math.prod(self.target_shape)
        )
        self.network = stack(table_network.inputs(self.scaling.width, category_counts), body)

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

    def descent(
        self, problem: DataProblem, validation: DataProblem, members: int, rows: int
    ) -> Descent:
        batch_size = int(
            np.clip(2 ** round(math.log2(rows) / 2), 32, K["batch"] * (2 if rows > 60_000 else 1))
        )
        in_epoch = -(-rows // batch_size)
        epochs = self.settings.epochs or max(
            min(K["epochs"], 3_000_000 // rows), min(-(-K["least"] // in_epoch), 300), 3
        )
        updates, rng = epochs * in_epoch, np.random.default_rng(self.controls.seed)
        rate = cosine_decay(K["rate"], updates, warmup=updates // 20)
        names = list(problem.model.parameters)
        rules = [
            Rule(
                adam(
                    lambda s, name=name: (
                        rate(s)
                        * (
                            K["frate"]
                            if name.startswith("freq")
                            else K["emb_rate"]
                            if name.startswith(("gain", "table", "mix"))
                            else 1
                        )
                    ),
                    beta2=K["b2"],
                    weight_decay=K["decay"] * (name[0] == "W"),
                )
            )
            for name in names
        ]
        starts = []
        for _ in range(members):
            usual = he_start(problem.prediction, problem.parameters, rng)
            starts.append(
                [table_network.first_values(n, v, rng) for n, v in zip(names, usual, strict=True)]
            )
            if self.layers:
                starts[-1][-2] *= K["final"]
        loss_scale = abs(rough_constant_loss(problem) or 1.0) if self.settings.loss else 1.0
        course = Course(
            rules, updates, batch_size, loss_scale, validation, -(-epochs // _CHECKS), _CHECKS
        )
        return Descent(problem, starts, course, self.controls)

    def fit(self, validation: Data | None = None) -> Ensemble:
        data, rows = self.data, len(self.data)
        members = self.settings.members or (10 if rows < _FEW_ROWS else K["members"])
        if validation is None and rows > 1:
            # With the rows laid out twice, each member's share of them is one unbroken span.
            fold = int(np.clip(rows // K["folds"], 1, _MOST_VALIDATION_ROWS))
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
        outcomes = self.descent(problem, checked, members, problem.rows).run()
        return self.combined(outcomes, problem, checked)

    def combined(
        self, outcomes: list[Outcome], problem: DataProblem, checked: DataProblem
    ) -> Ensemble:
        linear = self._linear(self.data)
        share, sharpness = (
            (0.0, 1.0)
            if self.settings.loss or self.settings.network
            else self._blend(outcomes, problem, checked, linear)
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
            mean = sum(self._finished(sharpness * self.output(row, *one)) for one in own) / len(own)
            return (1 - share) * mean + share * self._finished(linear(row)) if share else mean

        def predictor(function: Any, parameters: dict[str, Node]) -> Predictor:
            output = spread(trace(function, [x, *parameters.values()], once=True))
            return Predictor(Model(x, parameters, output, output), theta, self.controls.hardware)

        alone = predictor(lambda row: self._finished(linear(self.scaling(row))), {})
        return Ensemble(predictor(blended, parameters), alone, share, self.layers, outcomes)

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
        self, outcomes: list[Outcome], problem: DataProblem, checked: DataProblem, linear: Linear
    ) -> tuple[float, float]:
        """The linear model's share, and a factor on the logits, that do best on held-out rows."""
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
            is_fair = (
                len(self.data) >= max(_FEW_ROWS, 30 * linear.weights.size)
                or problem.data is not checked.data
                or linear.weights.size > 300
                and len(self.data) >= _FEW_ROWS
            )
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
        )  # type: ignore[misc]

        def loss(share: float, sharpness: float) -> float:
            if not self.classes:
                errors = ((1 - share) * net + share * line - y.reshape(net.shape)) ** 2
                return float(np.average(errors.mean(axis=1), weights=weights))
            truth = np.arange(len(y)), y.astype(int)
            chances = (1 - share) * softmax(sharpness * net)[truth] + share * softmax(line)[truth]
            return float(-np.average(np.log(chances + 1e-12), weights=weights))

        return min(
            ((share, 1.0) for share in np.linspace(0, 1, 11).tolist()), key=lambda pair: loss(*pair)
        )
