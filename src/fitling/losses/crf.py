"""A linear-chain conditional random field, in plain NumPy over `scan`.

A path's score adds up `scores[t, tag]` for each item, and `transitions[tag, next_tag]` for each
step. Transitions have one more row and column than there are tags: the last of each stands for the
edge of the sequence. Items that are not live are gaps, which part one sequence from the next.
"""

from __future__ import annotations

import numpy as np

from fitling.graph.scanning import scan
from fitling.graph.traced import Tensor, stop_gradient
from fitling.losses.loss import Loss, describe
from fitling.models.blocks import Block, as_block, lookup

IMPOSSIBLE = -1e20
"""A score that no path recovers from. Unlike -inf, it can be subtracted from itself."""
_FAINTEST, _UNREACHED = 1e-36, -1000.0
"""A tag with less chance than this, beside the likeliest way into it, gets a log whose exp is 0."""


def _with_edge(scores: Tensor, is_live: Tensor) -> tuple[Tensor, Tensor]:
    """The scores with the edge as one more tag, which every gap must take, and those of a start."""
    column = np.reshape(is_live, (-1, 1))
    edged = np.concatenate(
        [np.where(column, scores, IMPOSSIBLE), np.where(column, IMPOSSIBLE, 0)], axis=1
    )
    return edged, np.append(np.full(np.shape(scores)[1], IMPOSSIBLE), 0)


def log_partition(scores: Tensor, transitions: Tensor, is_live: Tensor) -> Tensor:
    """The log of the sum of exp(score) over all paths. Its gradient is the marginals."""

    # As factors, the transitions make each step a product, with no exp for each pair of tags.
    likeliest = stop_gradient(np.max(transitions, axis=0))
    factors = np.exp(transitions - likeliest)

    def step(reach: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        chances = np.exp(reach) @ factors
        logs = np.where(chances > _FAINTEST, np.log(np.maximum(chances, _FAINTEST)), _UNREACHED)
        reach = logs + likeliest + item
        # Taking the peak out at each step keeps long sequences within a float's precision.
        peak = stop_gradient(np.max(reach))
        return reach - peak, peak

    edged, start = _with_edge(scores, is_live)
    reach, peaks = scan(step, start, edged)
    return np.logaddexp.reduce(reach + transitions[:, -1]) + np.sum(peaks)


def path_score(scores: Tensor, transitions: Tensor, tags: Tensor) -> Tensor:
    """Tags count from 0, and -1 marks a gap."""
    count = np.shape(scores)[1]
    states = np.concatenate([[count], np.where(tags < 0, count, tags), [count]])
    steps = lookup(np.ravel(transitions), states[:-1] * (count + 1) + states[1:])
    return np.sum(np.where(tags[:, None] == np.arange(count), scores, 0)) + np.sum(steps)


def best_path(scores: Tensor, transitions: Tensor, is_live: Tensor) -> Tensor:
    """Viterbi's path: the tag of each item, with the number of tags standing for a gap."""

    def forward(reach: Tensor, item: Tensor) -> tuple[Tensor, Tensor]:
        ahead = np.max(reach[:, None] + transitions, axis=0) + item
        return ahead - np.max(ahead), reach

    def backward(tag: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
        # Only the path's own tag needs to know where it came from.
        return np.argmax(reach + lookup(np.transpose(transitions), tag)), tag

    edged, start = _with_edge(scores, is_live)
    reach, before = scan(forward, start, edged)
    return scan(backward, np.argmax(reach + transitions[:, -1]), before, reverse=True)[1]


def crf(block: Block) -> Block:
    """Puts learnt transitions on top of a block that scores each tag for each item.

    The output holds the scores and then the transitions, as `crf_loss` takes it.

    Examples
    --------
    >>> fl.crf(fl.dense(3)).shapes((10, 4))
    {'W': (3, 4), 'b': (3,), 'transitions': (4, 4)}
    """
    block = as_block(block)

    def packed(x: Tensor, *theta: Tensor) -> Tensor:
        scores = block(x, *theta[:-1])
        return np.concatenate(
            [np.concatenate([scores, np.zeros((len(scores), 1))], axis=1), theta[-1]]
        )

    return Block(
        packed,
        lambda shape: (
            block.shapes(shape) | {"transitions": (block.output_shape(shape)[-1] + 1,) * 2}
        ),
    )


def unpacked(output: Tensor) -> tuple[Tensor, Tensor]:
    """The scores and the transitions in the output of a `crf` block."""
    items = len(output) - np.shape(output)[1]
    return output[:items][:, :-1], output[items:]


def _negative_log_likelihood(output: Tensor, tags: Tensor) -> Tensor:
    scores, transitions = unpacked(output)
    return log_partition(scores, transitions, tags >= 0) - path_score(scores, transitions, tags)


crf_loss = Loss(_negative_log_likelihood, name="negative log-likelihood")
describe(
    crf_loss,
    "For a `crf` block. A row of y holds a tag for each item, with -1 where there is no item.",
    "fl.fit(fl.crf(fl.dense(2)), [np.eye(2)], [[0, 1]], loss=fl.crf_loss).loss < 0.01\nTrue",
)
