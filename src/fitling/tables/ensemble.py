"""Several networks, each stopped early on rows of its own, blended with the linear model."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fitling.data.encoding import Encoding
from fitling.data.rows import Data
from fitling.data.standardize import Standardizer
from fitling.errors import FitlingError, check_count
from fitling.files.atomic import PathLike
from fitling.graph.node import FLOAT32, FLOAT64, Array
from fitling.graph.traced import Tensor
from fitling.losses.loss import Loss, cross_entropy_loss, mse_loss
from fitling.losses.problem import DataProblem
from fitling.models.activations import softmax
from fitling.models.blocks import Block
from fitling.models.model import Recipe
from fitling.models.networks import stack
from fitling.models.predictor import Predictor
from fitling.solve.path import solve
from fitling.solve.request import Request, Stream, Tuning
from fitling.solve.runtime import Runtime
from fitling.tables import network
from fitling.tables.calibration import Calibration
from fitling.tables.linear import Linear
from fitling.tables.model import TableModel
from fitling.tables.splits import folds
from fitling.tables.texts import TextScores

_FEW_ROWS, _MANY_ROWS = 3000, 3_000_000
_ROWS_FOR_KNOTS, _ROWS_TO_JUDGE = 100_000, 2000
_TUNING = Tuning(
    rate=1e-2,
    beta2=0.95,
    warmup=1 / 20,
    weight_decay=0.2,
    least_epochs=1,
    usual_epochs=35,
    most_epochs=300,
    least_updates=2000,
    most_examples=1_000_000,
    checks=40,
    averaging=0.7,
)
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
    checkpoint: PathLike | None = None

    def __post_init__(self) -> None:
        if self.layers is not None:
            object.__setattr__(self, "layers", np.ravel(self.layers).tolist())
        if self.members is not None:
            check_count("members", self.members)
        if not isinstance(self.network, Block | None):
            raise FitlingError(
                f"network is {self.network!r:.60}. Set it to a block, such as "
                "fl.stack(fl.dense(64, fl.relu), fl.dense(1))."
            )
        if isinstance(self.loss, str):
            raise FitlingError(f"loss is {self.loss!r:.60}. Set it to one such as fl.mae_loss.")
        if self.network and self.layers:
            raise FitlingError(
                "Give layers or a network, not both: the network has its own layers."
            )


class Trainer:
    """`data.x` is the encoded matrix, shuffled by group. `classes` is 0 for regression."""

    def __init__(
        self,
        encoding: Encoding,
        data: Data,
        groups: Array | None,
        classes: int,
        settings: Settings,
        runtime: Runtime,
    ) -> None:
        self.encoding, self.groups, self.classes = encoding, groups, classes
        self.settings, self.runtime = settings, runtime
        self.columns, categories = data.x.shape[1], encoding.category_counts
        self.texts = TextScores.learn(encoding, data, classes, groups)
        x = self.texts.out_of_fold(data.x, groups)
        self.numbers = network.Numbers.learn(x[:, : x.shape[1] - len(categories)])
        self.loss = settings.loss or (cross_entropy_loss if classes else mse_loss)
        self.target_shape = (classes,) if classes else data.y.shape[1:]
        self.target = Standardizer.of(data.y)
        self.constant = np.average(data.y, axis=0, weights=data.weights)
        if classes:
            counts = np.bincount(data.y.astype(int), data.weights, classes)
            self.constant = counts / counts.sum()
        self.data = self.prepared(data, groups)
        usual = [] if settings.network else network.usual_widths(len(data))
        self.layers = list(settings.layers or usual)
        knots = network.Knots.of(self.data.sample(_ROWS_FOR_KNOTS).x[:, : self.numbers.width])
        body = settings.network or network.hidden_layers(self.layers, math.prod(self.target_shape))
        self.network = stack(network.inputs(self.numbers.width, knots, categories), body)

    def prepared(self, data: Data, groups: Array | None = None) -> Data:
        """The rows as the networks take them. With the default loss, y is standardized too."""
        y = data.y if self.classes or self.settings.loss else self.target(data.y)
        weights = None if data.weights is None else data.weights / data.weights.mean()
        x = self.numbers(self.texts.out_of_fold(data.x, groups))
        return Data(np.ascontiguousarray(x), y, weights).astype(FLOAT32)

    def _output(self, row: Tensor, *theta: Tensor) -> Tensor:
        """One network's prediction, on the scale of the prepared y."""
        raw = self.network(row, *theta)
        if self.classes or not self.settings.loss:
            return raw
        is_count = self.loss.targets == "counts"
        centre, deviation = self.target.centre, self.target.deviation
        return centre * np.exp(raw) if is_count else centre + deviation * raw

    def _finished(self, output: Tensor) -> Tensor:
        return self._finished_rows(output.reshape(1, -1))[0]

    def _finished_rows(self, outputs: Tensor) -> Tensor:
        """The classes' chances, or predictions on the scale of y."""
        if self.classes:
            logits = outputs.reshape(len(outputs), -1)
            is_one_logit = logits.shape[1] == 1
            return softmax(np.concatenate([0 * logits, logits], 1) if is_one_logit else logits)
        outputs, target = outputs.reshape(-1, *self.target_shape), self.target
        return outputs if self.settings.loss else target.centre + target.deviation * outputs

    def fit(
        self, training: Data, held_out: Data | None, stream: Stream | None = None
    ) -> TableModel:
        """On prepared rows. With none held out, each network holds out a fold of its own."""
        settings, rows = self.settings, len(training) * (stream.pieces if stream else 1)
        members = settings.members or (10 if rows < _FEW_ROWS else 4 if rows < _MANY_ROWS else 2)
        has_folds, groups = held_out is None and rows > 1, self.groups
        checked = training if held_out is None else held_out
        spans, checked_spans = (np.array([[0, len(d)]] * members) for d in (training, checked))
        if has_folds:
            spans, checked_spans = folds(np.arange(rows) if groups is None else groups, members)
            training = checked = training[np.arange(spans.sum(axis=1).max()) % rows]
        recipe = Recipe(Block(self._output, self.network.shapes), None, FLOAT32)
        model = recipe.traced(training.x.shape[1:])
        problem = replace(DataProblem.of(model, self.loss, training), spans=spans)
        validation = replace(problem.on(checked), spans=checked_spans)
        names = list(model.parameters)
        sizes = {name: _FIRST_SIZES.get(name.rstrip("0123456789_"), 1.0) for name in names}
        # With the last weights at zero, every network starts as the constant guess.
        sizes |= {names[-2]: 0} if self.layers else {}
        tuning = replace(_TUNING, first_sizes=sizes, largest_batch=256 if rows > 60_000 else 128)
        request = Request(epochs=settings.epochs, checkpoint=settings.checkpoint, is_block=True)
        request = replace(request, validation=validation, tuning=tuning, stream=stream)
        solution = solve(problem, {}, request, self.runtime).finished()

        thetas, linear = problem.unflattened(solution.thetas), self._linear(self.data)
        # On many rows a linear model hardly overfits, so its own training rows judge it fairly.
        is_fair = groups is None and rows >= max(_FEW_ROWS, 10 * linear.weights.size)
        # Otherwise each fold needs a linear model of its own, so no more are judged than needed.
        is_refitted = has_folds and not is_fair
        enough = (
            -(-_ROWS_TO_JUDGE // validation.rows) if is_refitted and groups is None else members
        )
        unseen = validation.of_groups(judged := np.arange(min(enough, members)))
        net = self._finished_rows(
            unseen.predictions(solution.thetas[judged], self.runtime.hardware).astype(float)
        )
        y, share = unseen.data.y, 0.0
        if not (self.classes or settings.loss):
            y = self.target.centre + self.target.deviation * y
        if not (settings.loss or settings.network):
            own = (problem.group(k).data for k in judged.tolist())
            linears = map(self._linear, own) if is_refitted else [linear] * len(judged)
            lines = [one(unseen.group(k).data.x) for k, one in enumerate(linears)]
            line = self._finished_rows(np.concatenate(lines))
            share = self._share_of(net, line, y, unseen.data.weights)
            net = (1 - share) * net + share * line
        if not has_folds:
            net, y = net.reshape(members, -1, *net.shape[1:]).mean(axis=0), y[: len(checked)]
        calibration = Calibration.of(net, y, bool(self.classes)) if rows > 1 else None

        def blended(row: Tensor, *values: Tensor) -> Tensor:
            own = [values[k : k + len(names)] for k in range(0, len(values), len(names))]
            mean = sum(self._finished(self._output(row, *one)) for one in own) / len(own)
            return (1 - share) * mean + share * self._finished(linear(row)) if share else mean

        pairs = list(zip(names, thetas, strict=True))
        theta = {f"{name} of {k}": v[k].astype(float) for k in range(members) for name, v in pairs}
        layers = "-".join(map(str, self.layers)) + " hidden units" if self.layers else "your own"
        epochs = solution.history["epoch"].max(initial=0)
        description = f"{members} networks ({layers}), {epochs:.3g} epochs"
        description += f", blended with {share:.0%} of the linear model" * bool(share)
        alone = self._predictor(lambda row: self._finished(linear(row)), {})
        models = self._predictor(blended, theta), alone, np.asarray(self.constant)
        about = description, solution.engine, solution.history
        return TableModel(self.encoding, *models, *about, calibration)

    def _predictor(self, function: Callable[..., Tensor], theta: dict[str, Array]) -> Predictor:
        def whole(row: Tensor, *values: Tensor) -> Tensor:
            return function(self.numbers(self.texts(row)), *values)

        model = Recipe(whole, None, FLOAT64).traced((self.columns,), theta, once=True)
        return Predictor(model, theta, self.runtime.hardware)

    def _linear(self, data: Data) -> Linear:
        return Linear.fit(data, self.encoding.category_counts, self.classes)

    def _share_of(self, net: Array, line: Array, y: Array, weights: Array | None) -> float:
        """The share of the linear model that does best on held-out rows."""

        def loss(share: float) -> float:
            blend = (1 - share) * net + share * line
            if self.classes:
                errors = -np.log(blend[np.arange(len(y)), y.astype(int)] + 1e-12)
            else:
                errors = (((blend - y) * self.target.factor) ** 2).reshape(len(y), -1).mean(axis=1)
            return float(np.average(errors, weights=weights))

        return min(np.linspace(0, 1, 11).tolist(), key=loss)
