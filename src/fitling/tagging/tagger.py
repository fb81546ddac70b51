"""`Tagger`: a tag for each item of a sequence, from a CRF on top of a block."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from fitling.data.examples import as_numbers
from fitling.data.rows import Data
from fitling.data.standardize import Standardizer
from fitling.engines import Hardware
from fitling.engines.rowwise import Rowwise
from fitling.errors import FitlingError
from fitling.files import model_file
from fitling.files.atomic import PathLike
from fitling.files.records import Record, checked
from fitling.graph.derivatives import jacobian_row
from fitling.graph.node import FLOAT32, FLOAT64, Array, Node, placeholder
from fitling.graph.traced import Tensor, Traced
from fitling.losses import crf
from fitling.losses.problem import DataProblem
from fitling.models.blocks import Block, dense, lookup
from fitling.models.model import Recipe
from fitling.models.networks import stack
from fitling.models.predictor import Predictor
from fitling.models.signals import padded_beyond
from fitling.report.progress import progress_bar
from fitling.solve.path import solve
from fitling.solve.request import Request, Tuning
from fitling.solve.runtime import Runtime
from fitling.tagging.sequences import (
    ROW_LENGTHS,
    Rows,
    Sentence,
    feature_scaling,
    is_named,
    named_items,
    pieces,
    row_length_for,
)
from fitling.tagging.tags import Tag, checked_lengths, illegal_in_bio, penalties_for, tags_in

_LONGEST_PIECE_IN_TRAINING = 512
_BATCH, _FEATURE_WIDTH = 16, 32
_TUNING = Tuning(warmup=1 / 20, least_epochs=20, usual_epochs=20, least_updates=300)


class Tagger:
    """Learns to tag sequences. A sequence is a list of feature dicts, or a 2-D array.

    Parameters
    ----------
    network : Block, optional
        It runs on a whole sequence, before each item's tags are scored.
    forbidden : list of (tag, next tag), optional
        Never predicted. None is the sequence's edge. By default, those that BIO tags rule out.
    l2 : float
        The penalty on the squared weights.

    Examples
    --------
    >>> sentence = [{"word": "dogs"}, {"word": "bark"}]
    >>> fl.Tagger().fit([sentence], [["NOUN", "VERB"]]).predict([sentence])
    [['NOUN', 'VERB']]
    """

    _scaling: Array

    def __init__(
        self,
        network: Block | None = None,
        *,
        forbidden: Iterable[tuple[Tag | None, Tag | None]] | None = None,
        l2: float = 0.05,
        epochs: int | None = None,
        seed: int = 0,
        engine: str = "auto",
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.network, self.l2, self.epochs, self.progress = network, l2, epochs, progress
        self.forbidden = None if forbidden is None else list(forbidden)
        self._runtime = Runtime(Hardware(engine, threads), seed)
        self.about: dict[str, Any] = {}
        """Plain values that are saved with the model."""

    def fit(self, sentences: Sequence[Sentence], tags: Sequence[Sequence[Tag]]) -> Self:
        """Learns from a list of tags for each sentence. A failure leaves it as it was."""
        fitted = copy.copy(self)
        fitted._learn(list(sentences), [list(sequence) for sequence in tags])
        self.__dict__ = vars(fitted)
        return self

    def _learn(self, sentences: list[Sentence], tags: list[list[Tag]]) -> None:
        lengths = checked_lengths(sentences, tags)
        first_item = next(iter(sentence) for sentence in sentences if len(sentence))
        self.tags_ = tags_in(tags)
        self._features: dict[str, int] | None = {} if is_named(next(first_item)) else None
        items = self._items(sentences, is_first=True)
        codes = {tag: code for code, tag in enumerate(self.tags_)}
        y = np.array([codes[tag] for tag in itertools.chain(*tags)])
        forbidden = illegal_in_bio(self.tags_) if self.forbidden is None else self.forbidden
        self._penalties = penalties_for(self.tags_, forbidden)
        # Only a model that scores each item alone can have several sequences in a row.
        share = 0.995 if self.network is None else 0.95
        usual = np.quantile(lengths, share, weights=lengths, method="inverted_cdf")
        length = row_length_for(min(int(usual), _LONGEST_PIECE_IN_TRAINING))
        rows = Rows.of(*pieces(lengths, length), length, packed=self.network is None)
        data = Data(rows.filled(items), rows.filled(y, gap=-1))
        self._train(data)

    def _items(self, sentences: Sequence[Sentence], is_first: bool = False) -> Array:
        if self._features is not None:
            table = named_items(list(itertools.chain(*sentences)), self._features, grows=is_first)
            if is_first:
                self._scaling = feature_scaling(table, len(self._features))
            centre, factor = self._scaling[:, table[:, 0].astype(int)]
            table[:, 1] = (table[:, 1] - centre) * factor
            table = table.astype(FLOAT32)
        else:
            arrays = [as_numbers(sentence, "A sequence") for sentence in sentences if len(sentence)]
            widths = {a.shape[1:] for a in (arrays if is_first else [*arrays, self._scaling])}
            if len(widths) > 1 or len(next(iter(widths))) != 1:
                raise FitlingError(
                    "Each sequence must be a 2-D array of one width, but items have shapes "
                    f"{sorted(widths)}."
                )
            table = np.concatenate(arrays)
            if is_first:
                columns = Standardizer.of(np.nan_to_num(table))
                self._scaling = np.stack([columns.centre, columns.factor])
            table = (table - self._scaling[0]) * self._scaling[1]
        if not np.isfinite(table).all():
            raise FitlingError(
                "A feature's value is NaN or infinite. Fill it, or leave the feature out."
            )
        return _marked_live(table)

    def _train(self, data: Data) -> None:
        count, blocks = len(self.tags_), []
        head = _head(self.network, count) if self.network or self._features is None else None
        if self._features is not None:
            shape = len(self._features) + 1, _FEATURE_WIDTH if head else count
            blocks.append(Block(_embedded, lambda _: {"table": shape}))
        network = crf.crf(stack(*blocks, head or (lambda x: x[:, :-1])))
        model = Recipe(network, None, FLOAT32).traced(data.x.shape[1:])
        problem, names = DataProblem.of(model, crf.crf_loss, data), list(model.parameters)
        sizes = dict.fromkeys(names[: len(blocks)], 0.1 * bool(head)) | {names[-1]: 0}
        rate = 0.04 if self.network is None else 0.02
        tuning = replace(_TUNING, rate=rate, penalty=self.l2 / len(data), first_sizes=sizes)
        request = Request(epochs=self.epochs, batch_size=_BATCH, is_block=True, tuning=tuning)
        with progress_bar(self.progress) as show:
            solution = solve(problem, {}, request, replace(self._runtime, progress=show)).finished()
        *theta, self.transitions_ = problem.unflattened(solution.thetas[0])
        self.history_, self.engine_, self._heads = solution.history, solution.engine, {}
        if blocks:
            self._table = theta.pop(0)
            self._table[0] = 0
        # A graph has a fixed length, so the head is traced for each that a row can have.
        width = self._table.shape[1] if blocks else self._scaling.shape[1]
        for length in ROW_LENGTHS if head else ():
            recipe, shape = Recipe(head, None, FLOAT32), (length, width + 1)  # type: ignore[arg-type]
            values = dict(zip(recipe.start(shape, None), theta, strict=True))
            model = recipe.traced(shape, values)
            self._heads[length] = Predictor(model, values, self._runtime.hardware)

    def predict(self, sentences: Sequence[Sentence]) -> list[list[Tag]]:
        """The best sequence of tags for each sentence."""
        paths = self._decoded(sentences, _best_path)
        return [[self.tags_[code] for code in path.astype(int).tolist()] for path in paths]

    def predict_marginals(self, sentences: Sequence[Sentence]) -> list[list[dict[Tag, float]]]:
        """For each item, the probability of each tag."""
        chances = [own.tolist() for own in self._decoded(sentences, _marginals)]
        return [[dict(zip(self.tags_, item, strict=True)) for item in own] for own in chances]

    def score(self, sentences: Sequence[Sentence], tags: Sequence[Sequence[Tag]]) -> float:
        """The share of items that are tagged right."""
        checked_lengths(sentences, tags)
        pairs = zip(itertools.chain(*self.predict(sentences)), itertools.chain(*tags), strict=True)
        return float(np.mean([found == wanted for found, wanted in pairs]))

    def _decoded(
        self, sentences: Sequence[Sentence], decode: Callable[[Traced, Traced], Node]
    ) -> list[Array]:
        if not hasattr(self, "transitions_"):
            raise FitlingError("This Tagger is not fitted yet. Call fit first.")
        sentences = list(sentences)
        lengths = np.array([len(sentence) for sentence in sentences], int)
        results = [np.empty(0)] * len(sentences)
        if not lengths.any():
            return results
        items, firsts = self._items(sentences), np.cumsum(lengths) - lengths
        items = items if self._features is None else _embedded(items, self._table)
        row_lengths = np.array([row_length_for(n) * bool(n) for n in lengths.tolist()])
        transitions = placeholder("transitions", self.transitions_.shape, FLOAT64)
        for length in np.unique(row_lengths[lengths > 0]).tolist():
            chosen = np.flatnonzero(row_lengths == length)
            rows = Rows.of(firsts[chosen], lengths[chosen], length, packed=False).filled(items)
            if self._heads:
                rows = np.concatenate([self._heads[length](rows), rows[..., -1:]], axis=-1)
            scores = placeholder("scores", rows.shape[1:], FLOAT64, per_example=True)
            output = decode(Traced(scores), Traced(transitions))
            shared = {transitions: self.transitions_ + self._penalties}
            decoder = Rowwise([scores], [output], shared, self._runtime.hardware)
            for position, row in zip(chosen, decoder([rows.astype(float)])[0], strict=True):
                results[position] = row[: lengths[position]]
        return results

    def save(self, path: PathLike) -> None:
        """Writes a file that `fl.load` opens."""
        model_file.write(path, "tagger", self.to_record())

    def to_record(self) -> Record:
        heads = [head.to_record() for head in self._heads.values()]
        return {
            "features": self._features and list(self._features),
            "heads": [head["graph"] for head in heads],
            "theta": heads[0]["theta"] if heads else [],
            **{name: getattr(self, name) for name in _SAVED if hasattr(self, name)},
        }

    @classmethod
    def from_record(cls, record: Record) -> Tagger:
        tagger, features = cls(), checked("features", record["features"] or [], list[str])
        for name in _SAVED.keys() & record.keys():
            setattr(tagger, name, checked(name, record[name], _SAVED[name]))
        numbers = {name: k + 1 for k, name in enumerate(features)}
        tagger._features = numbers if "_table" in record else None
        head = {"theta": record["theta"], "columns": None, "name": "a head"}
        heads = [Predictor.from_record(head | {"graph": graph}) for graph in record["heads"]]
        tagger._heads, count = {head.model.x.shape[0]: head for head in heads}, len(tagger.tags_)
        rows, width = tagger._table.shape if "_table" in record else tagger._scaling.shape[1:] * 2
        shapes = {(head.model.x.shape[1] - 1, head.model.output.shape[1]) for head in heads}
        is_sound = (shapes or {(width, width)}) == {(width, count)}
        is_sound &= list(tagger._heads) in ([], ROW_LENGTHS) and tagger._scaling.shape == (2, rows)
        is_sound &= tagger._features is None or len(tagger._features) + 1 == rows
        is_sound &= tagger.transitions_.shape == tagger._penalties.shape == (count + 1,) * 2
        if not is_sound:
            raise FitlingError("the weights do not suit the tags and the features")
        return tagger


_SAVED = {"tags_": list[Tag], "history_": dict[str, Array], "engine_": str, "l2": float}
_SAVED |= {"about": dict[str, Any]}
_SAVED |= dict.fromkeys(["transitions_", "_penalties", "_table", "_scaling"], Array)


def _marked_live(items: Array) -> Array:
    """Ends each item with a 1, which tells it from a gap's zeros."""
    mark = np.zeros((*items.shape[:-1], 1), items.dtype)
    mark.reshape(len(items), -1)[:, -1] = 1
    return np.concatenate([items, mark], axis=-1)


def _embedded(items: Tensor, table: Tensor) -> Tensor:
    """For each item, its features' rows of the table, weighted and summed, and then its mark."""
    sums = np.einsum("tf,tfk->tk", items[:, 1, :-1], lookup(table, items[:, 0, :-1]))
    return np.concatenate([sums, items[:, 1, -1:]], axis=1)


def _head(network: Block | None, tags: int) -> Block:
    layers = stack(network, dense(tags)) if network else dense(tags)

    def scores(x: Tensor, *theta: Tensor) -> Tensor:
        with padded_beyond(x[:, -1] > 0):
            return layers(x[:, :-1], *theta)

    return Block(scores, lambda shape: layers.shapes((shape[0], shape[1] - 1)))


def _best_path(marked: Traced, transitions: Traced) -> Node:
    return crf.best_path(marked[:, :-1], transitions, marked[:, -1] > 0).node


def _marginals(marked: Traced, transitions: Traced) -> Node:
    log_partition = crf.log_partition(marked[:, :-1], transitions, marked[:, -1] > 0)
    return Traced(jacobian_row(log_partition.node, [marked.node])[0])[:, :-1].node
