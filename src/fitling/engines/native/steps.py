"""Choosing the kernel for a piece of work, by its lengths and strides."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fitling.engines.native.arithmetic import argument
from fitling.engines.native.kernels import LIVE, Kernel, coalesced
from fitling.engines.native.kernels.fold import LONG_SUM, Fold, Gram, LongFold
from fitling.engines.native.kernels.lookup import Lookup
from fitling.engines.native.kernels.nest import Nest
from fitling.engines.native.kernels.rows import Transfer, Turn
from fitling.engines.native.memory import Access, Space, allocate, power_of_two_from, round_up
from fitling.engines.native.target import Target
from fitling.graph import elementwise as ew
from fitling.graph.node import BOOL, Node, Shape, constant, in_order
from fitling.graph.transcendental import is_costly

_ELEMENTS_WORTH_DIVIDING = 4096
_CHAINS, _MOST_SERIES_INTERLEAVED = 4, 8
LONG_TILE = 128
"""For matrices far larger than the cache, so that each fetch of one serves many examples."""
_PANELS_IN_THE_CACHE, _BANDS_IN_THE_CACHE = 5, 3


@dataclass(frozen=True)
class Step:
    kernel: Kernel
    arrays: tuple[Access, ...]
    is_tiny: bool = False
    """Whether a call would cost as much as the work."""
    divided: bool = False
    """Whether threads share it."""
    first_tile_only: bool = False


@dataclass(frozen=True)
class Repeat:
    """A scan's steps, run once for each position along its arrays."""

    count: int
    reverse: bool
    steps: Sequence[Step | Repeat]
    going: Sequence[Access] = ()
    """If there is one: a number that ends the loop when it is no longer positive."""
    divided = False

    @property
    def arrays(self) -> tuple[Access, ...]:
        return tuple(access for step in self.steps for access in step.arrays)


@dataclass(frozen=True)
class Reduction:
    """Each factor has strides for the result's axes, and then for the summed ones."""

    summed: Shape
    combine: str
    factors: tuple[Access, ...]

    def is_symmetric(self, lengths: Shape) -> bool:
        """Whether a square's rows come from the first factor as its columns do from the second."""
        if len(self.factors) != 2 or len(lengths) != 2 or lengths[0] != lengths[1]:
            return False
        (first, second), (down, across, *rest) = self.factors, self.factors[0].strides
        return not across and second == first.with_strides((0, down, *rest))

    def in_bands(self, band: int, rank: int) -> tuple[int, Reduction]:
        """How many bands the first summed axis has, and the sum over one, with those as axis 0."""
        factors = tuple(f.with_strides((band * f.strides[rank], *f.strides)) for f in self.factors)
        return self.summed[0] // band, Reduction((band, *self.summed[1:]), self.combine, factors)


def never() -> Access:
    """A flag that stays false."""
    return allocate(Space.CONSTANTS, (), BOOL, lasts=True, dense=True)


@dataclass(frozen=True)
class Steps:
    target: Target
    tile: int
    threaded: bool
    is_first_tile: Access

    def nest(
        self,
        lengths: Shape,
        formula: Sequence[Node],
        inputs: Sequence[Access],
        outputs: Sequence[Access],
        reduction: Reduction | None = None,
    ) -> Step:
        lengths, reduction, arrays = _tightened(lengths, reduction, [*inputs, *outputs], rank=1)
        nodes = in_order(formula)
        widest = max((node.dtype for node in nodes), key=lambda dtype: dtype.itemsize)
        lanes = min(self.target.lanes(widest), power_of_two_from(lengths[-1]))
        size = math.prod(lengths)
        is_shared = outputs[0].buffer.space is not Space.PART
        divided = self.threaded and is_shared and size >= _ELEMENTS_WORTH_DIVIDING
        unroll = 1 if len(nodes) > 16 or any(map(is_costly, nodes)) else 4
        # A series is one long chain of dependent steps. Wider vectors interleave several chains.
        is_series = not is_shared and 0 < sum(map(is_costly, nodes)) <= _MOST_SERIES_INTERLEAVED
        while (
            is_series
            and lengths[-1] % (2 * lanes) == 0
            and lanes * widest.itemsize < _CHAINS * self.target.vector_bytes
        ):
            lanes *= 2
        kernel = Nest(
            lengths,
            reduction.summed,
            reduction.combine,
            len(reduction.factors),
            tuple(formula),
            lanes,
            unroll,
            divided,
            self._panel(reduction),
        )
        is_tiny = size <= lanes * unroll and not (reduction.factors or is_series)
        return Step(kernel, (*reduction.factors, *arrays), is_tiny, divided)

    def _panel(self, reduction: Reduction) -> int:
        """How many of a product's rows stay in the cache while a long tile's vectors pass."""
        if self.tile < LONG_TILE or len(reduction.factors) != 2:
            return 0
        terms = math.prod(self.tile if length == LIVE else length for length in reduction.summed)
        row_bytes = terms * reduction.factors[0].layout.dtype.itemsize
        return max(self.target.cache_bytes // _PANELS_IN_THE_CACHE // row_bytes, 1)

    def copy(self, lengths: Shape, source: Access, destination: Access) -> Step:
        return self.nest(lengths, [argument(0, source.layout.dtype)], [source], [destination])

    def clear(self, lengths: Shape, array: Access) -> Step:
        return self.nest(lengths, [constant(0, array.layout.dtype)], [], [array])

    def add_into(self, lengths: Shape, source: Access, destination: Access) -> Step:
        dtype = source.layout.dtype
        add = ew.bitwise_or if dtype == BOOL else ew.add
        formula = [add(argument(0, dtype), argument(1, dtype))]
        return self.nest(lengths, formula, [source, destination], [destination])

    def add_windows(self, lengths: Shape, source: Access, destination: Access) -> Step:
        """For shared windows. They overlap, so one thread adds one place of each at a time."""
        order = (-1, *range(len(lengths) - 1))
        alone = replace(self, threaded=False)
        return alone.add_into(_picked(lengths, order), *_reordered([source, destination], order))

    def add_product(self, lengths: Shape, product: Reduction, destination: Access) -> Step:
        """Axes along which only the weights move go inside, where their rows merge."""
        *own, lane = range(len(lengths))
        examples = [f.strides for f in product.factors if f.strides[lane]]
        own.sort(key=lambda k: (not any(s[k] for s in examples), -destination.strides[k]))
        product = replace(product, factors=_reordered(product.factors, own))
        dtype, arrays = destination.layout.dtype, _reordered([destination], own)
        formula = [ew.add(argument(0, dtype), argument(1, dtype))]
        return self.nest(_picked(lengths, [*own, lane]), formula, arrays, arrays, product)

    def shared_reduction(self, lengths: Shape, reduction: Reduction, output: Access) -> Step:
        """Vectors run along whichever axis is contiguous, kept or summed."""
        lengths, reduction, (output,) = _tightened(lengths, reduction, [output], rank=1)
        axes = range(len(lengths) - 1, len(lengths) + len(reduction.summed))
        contiguous = [k for k in axes if all(f.strides[k] in (0, 1) for f in reduction.factors)]
        if (
            not contiguous
            or contiguous[-1] == axes[0]
            or (contiguous[0] == axes[0] and lengths[-1] > 4)
        ):
            return self.nest(lengths, [argument(0, output.layout.dtype)], [], [output], reduction)
        order = [k for k in range(axes.stop) if k != contiguous[-1]] + contiguous[-1:]
        summed = _picked((*lengths, *reduction.summed), order[len(lengths) :])
        factors = _reordered(reduction.factors, order)
        return self._fold(lengths, Reduction(summed, reduction.combine, factors), [output])

    def total(self, lengths: Shape, reduction: Reduction, output: Access) -> list[Step]:
        """Adds a tile's share into a total. The last summed axis is that of the examples."""
        lengths, reduction, (output,) = _tightened(lengths, reduction, [output], rank=1)
        is_first = self.is_first_tile.with_strides((0,) * len(lengths))
        last, dtype = len(lengths) - 1, output.layout.dtype
        if reduction.is_symmetric(lengths) and output.strides[-1] == 1:
            return [self._fold(lengths, reduction, [output, is_first], Gram)]
        moving = [factor for factor in reduction.factors if factor.strides[last]]
        steps: list[Step] = []
        band = self._band(lengths, reduction)
        if turns := (
            len(reduction.factors) == 2
            and [factor.strides[-1] for factor in moving] == [1]
            and self._turning_pays(lengths, reduction)
        ):
            turn, turned = self._turn((*lengths, *reduction.summed[:-1]), last, moving[0])
            factors = tuple(turned if f is moving[0] else f for f in reduction.factors)
            steps, reduction = [turn], replace(reduction, factors=factors)
        if band:
            kept = ew.where(argument(0, BOOL), constant(0, dtype), argument(1, dtype))
            steps.append(self.nest(lengths, [kept], [is_first, output], [output]))
            count, reduction = reduction.in_bands(band, len(lengths))
            lengths, output = (count, *lengths), output.with_strides((0, *output.strides))
            is_first = never().with_strides((0,) * len(lengths))
        if not turns:
            is_long = len(reduction.factors) == 2 and math.prod(reduction.summed[:-1]) >= LONG_SUM
            kind = LongFold if is_long else Fold
            return [*steps, self._fold(lengths, reduction, [output, is_first], kind)]
        share, old = argument(0, dtype), argument(2, dtype)
        formula = [ew.where(argument(1, BOOL), share, ew.add(share, old))]
        return [*steps, self.nest(lengths, formula, [is_first, output], [output], reduction)]

    def _band(self, lengths: Shape, reduction: Reduction) -> int:
        """How much of the first summed axis stays in the cache, if not all of it does.

        Every block of a product's results reads its factors anew, so those go a band at a time.
        """
        if len(reduction.factors) != 2 or len(reduction.summed) < 2:
            return 0
        count, strides = reduction.summed[0], [f.strides[len(lengths)] for f in reduction.factors]
        row_bytes = sum(map(abs, strides)) * reduction.factors[0].layout.dtype.itemsize
        most = max(self.target.cache_bytes // _BANDS_IN_THE_CACHE // max(row_bytes, 1), 1)
        band = max(n for n in range(1, min(most, count) + 1) if count % n == 0)
        is_long = band * math.prod(reduction.summed[1:-1]) >= LONG_SUM
        return band if band < count and is_long else 0

    def _turning_pays(self, lengths: Shape, reduction: Reduction) -> bool:
        """Compares instruction counts: transposing one factor, against folding every result."""
        lanes = self.target.lanes(reduction.factors[0].layout.dtype)
        rows, terms = math.prod(lengths[:-1]), math.prod(reduction.summed[:-1])
        turning = (rows + 4) * terms * round_up(lengths[-1], lanes) * self.tile / lanes
        folding = rows * lengths[-1] * (1.2 * terms * -(-self.tile // lanes) + 2.5)
        return turning < folding

    def _turn(self, lengths: Shape, axis: int, source: Access) -> tuple[Step, Access]:
        """A copy of a per-example array in which the given axis is contiguous."""
        dtype = source.layout.dtype
        lanes = min(self.target.lanes(dtype), power_of_two_from(lengths[axis]))
        outer = [k for k in range(len(lengths)) if k != axis and source.strides[k]]
        unit, own = source.strides[axis], source.strides[: len(lengths)]
        if unit > 0 and all(stride >= 0 and stride % unit == 0 for stride in own):
            span = 1 + sum((n - 1) * stride // unit for n, stride in zip(lengths, own, strict=True))
            if span < math.prod(_picked(lengths, [*outer, axis])):
                # Windows overlap, so the array that they are taken from is turned instead.
                step, turned = self._turn((span,), 0, source.with_strides((unit, 1)))
                return step, turned.part_of(0, (*(s // unit for s in own), turned.strides[-1]))
        shape = (*(lengths[k] for k in outer), self.tile, round_up(lengths[axis], lanes))
        turned = allocate(Space.PART, shape, dtype, lasts=False, dense=False)
        axes = [*outer, axis, len(lengths)]
        strides = dict(zip(axes, (*turned.strides[:-2], 1, turned.strides[-2]), strict=True))
        arrays = (
            source.with_strides(tuple(source.strides[k] for k in axes)),
            turned.with_strides(tuple(strides.values())),
        )
        step = Step(Turn((*shape[:-2], lengths[axis], self.tile), lanes), arrays)
        return step, turned.with_strides(tuple(strides.get(k, 0) for k in range(len(lengths) + 1)))

    def _fold(
        self,
        lengths: Shape,
        reduction: Reduction,
        arrays: Sequence[Access],
        kind: type[Fold] = Fold,
    ) -> Step:
        lengths, reduction, arrays = _tightened(lengths, reduction, arrays, rank=2)
        lanes = self.target.lanes(arrays[0].layout.dtype)
        if reduction.summed[-1] == LIVE:
            lanes = min(lanes, self.tile & -self.tile)
        kernel = kind(lengths, reduction.summed, reduction.combine, len(reduction.factors), lanes)
        return Step(kernel, (*reduction.factors, *arrays), is_tiny=math.prod(lengths) == 1)

    def transfer(self, array: int, width: int, rows: Access, tile: Access, **how: bool) -> Step:
        lanes = min(self.target.lanes(tile.layout.dtype), self.tile & -self.tile)
        return Step(Transfer(array, width, self.tile, lanes, **how), (rows, tile))

    def lookup(
        self, lookups: Shape, table_shape: Shape, table_stride: int, *arrays: Access, adds: bool
    ) -> Step:
        """The arrays are indices, table and values, with strides for the lookups and a row."""
        outer = len(lookups)
        row, strides = coalesced(table_shape[1:], [array.strides[outer:] for array in arrays])
        arrays = tuple(
            array.with_strides((*array.strides[:outer], *(in_row or (0,))))
            for array, in_row in zip(arrays, strides, strict=True)
        )
        lanes = self.target.lanes(arrays[1].layout.dtype) if arrays[1].strides[-1] == 1 else 1
        return Step(Lookup(lookups, row or (1,), table_shape[0], table_stride, adds, lanes), arrays)


def _picked(values: Shape, axes: Sequence[int]) -> Shape:
    return tuple(values[axis] for axis in axes)


def _reordered(arrays: Sequence[Access], order: Sequence[int]) -> tuple[Access, ...]:
    """With their first axes in this order."""
    return tuple(
        a.with_strides(_picked(a.strides, order) + a.strides[len(order) :]) for a in arrays
    )


def _tightened(
    lengths: Shape, reduction: Reduction | None, arrays: Sequence[Access], rank: int
) -> tuple[Shape, Reduction, list[Access]]:
    """The same work in the fewest loops, but with at least `rank` of them for the result."""
    reduction = reduction or Reduction((), "add", ())
    factors, split = reduction.factors, len(lengths)
    kept, outer = coalesced(lengths, [array.strides[:split] for array in (*factors, *arrays)])
    summed, inner = coalesced(reduction.summed, [factor.strides[split:] for factor in factors])
    missing = max(rank - len(kept), 0)
    new = [
        array.with_strides((0,) * missing + strides + (inner[k] if k < len(factors) else ()))
        for k, (array, strides) in enumerate(zip((*factors, *arrays), outer, strict=True))
    ]
    tight = Reduction(summed, reduction.combine, tuple(new[: len(factors)]))
    return (1,) * missing + kept, tight, new[len(factors) :]
