"""Primitives that rearrange an array without computing, and `assemble`, their reverse."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from fitling.errors import FitlingError
from fitling.graph.node import Array, Node, Primitive, Shape, constant

Region = tuple[tuple[int, int, int], ...]
"""Part of an array: a start, a step and a count for each axis."""


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def whole(shape: Shape) -> Region:
    return tuple((0, 1, length) for length in shape)


def region_shape(region: Region) -> Shape:
    return tuple(count for _, _, count in region)


def region_strides(region: Region, strides: Shape) -> tuple[int, Shape]:
    """The offset and strides of a region, within an array that has these strides."""
    pairs = list(zip(region, strides, strict=True))
    offset = sum(start * stride for (start, _, _), stride in pairs)
    return offset, tuple(step * stride for (_, step, _), stride in pairs)


def margins_of(region: Region, shape: Shape) -> list[Region]:
    """The parts of an array that lie around a region with no gaps in it."""
    return [
        (*region[:axis], (first, 1, end - first), *whole(shape[axis + 1 :]))
        for axis, (start, _, count) in enumerate(region)
        for first, end in ((0, start), (start + count, shape[axis]))
        if first < end
    ]


def as_slices(region: Region) -> tuple[slice, ...]:
    ends = [start + step * count for start, step, count in region]
    return (
        slice(None),
        *(
            slice(start, end if end >= 0 else None, step)
            for (start, step, _), end in zip(region, ends, strict=True)
        ),
    )


def _check_region(region: Region, shape: Shape) -> None:
    if len(region) != len(shape):
        raise FitlingError(f"The slice {region} does not suit an array of shape {shape}.")
    for (start, step, count), length in zip(region, shape, strict=True):
        last = start + step * (count - 1)
        if count > 0 and not (
            0 <= start < length and 0 <= last < length and 0 < abs(step) <= length
        ):
            raise FitlingError(f"The slice {region} lies outside an array of shape {shape}.")


class View(Primitive):
    """Another way to index the same elements."""

    def restride(self, node: Node, strides: Shape) -> tuple[int, Shape]:
        """The node's offset and strides, given those of its input."""
        return 0, strides


class _Reshape(View):
    attributes = ("shape",)

    def __call__(self, x: Node, shape: Shape) -> Node:
        if math.prod(shape) != x.size:
            raise FitlingError(f"An array of shape {x.shape} cannot be reshaped to {shape}.")
        if x.op is constant:
            return constant.node((), (x.attrs[0], shape, x.dtype), shape, x.dtype)
        if x.op is self:
            x = x.inputs[0]
        return x if shape == x.shape else self.node((x,), (shape,), shape, x.dtype)

    def numpy(self, node: Node) -> Callable[..., Array]:
        shape = (-1, *node.shape)
        return lambda x: x.reshape(shape)

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return reshape(cotangent, node.inputs[0].shape)

    def restride(self, node: Node, strides: Shape) -> tuple[int, Shape]:
        """Holds only for a reshape that `splits`."""
        lengths = node.inputs[0].shape
        old = iter((n, stride) for n, stride in zip(lengths, strides, strict=True) if n != 1)
        new, left, stride = [], 1, 0
        for length in node.shape:
            if length > 1 == left:
                left, stride = next(old)
            left //= length
            new.append(left * stride * (length > 1))
        return 0, tuple(new)

    def splits(self, node: Node) -> bool:
        """Whether it joins no axes, so that any strides can be kept."""
        old, new = (itertools.accumulate(n.shape, operator.mul) for n in (node.inputs[0], node))
        return set(old) <= {1, *new}


class _Transpose(View):
    attributes = ("axes",)

    def __call__(self, x: Node, axes: Shape) -> Node:
        if sorted(axes) != list(range(x.ndim)):
            raise FitlingError(f"The axes {axes} do not reorder an array of shape {x.shape}.")
        if x.op is self:
            x, axes = x.inputs[0], tuple(x.attrs[0][axis] for axis in axes)
        if list(axes) == sorted(axes):
            return x
        return self.node((x,), (axes,), tuple(x.shape[axis] for axis in axes), x.dtype)

    def numpy(self, node: Node) -> Callable[..., Array]:
        axes = (0, *(axis + 1 for axis in node.attrs[0]))
        return lambda x: x.transpose(axes)

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return transpose(cotangent, tuple(map(node.attrs[0].index, range(node.ndim))))

    def restride(self, node: Node, strides: Shape) -> tuple[int, Shape]:
        return 0, tuple(strides[axis] for axis in node.attrs[0])


class _Cut(View):
    attributes = ("region",)

    def __call__(self, x: Node, region: Region) -> Node:
        region = tuple((start, step if count > 1 else 1, count) for start, step, count in region)
        _check_region(region, x.shape)
        if region == whole(x.shape):
            return x
        if x.op is assemble and region in x.attrs[1] and assemble.joined_along(x) is not None:
            return x.inputs[x.attrs[1].index(region)]
        return self.node((x,), (region,), region_shape(region), x.dtype)

    def numpy(self, node: Node) -> Callable[..., Array]:
        slices = as_slices(node.attrs[0])
        return lambda x: x[slices]

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return assemble(cotangent, shape=node.inputs[0].shape, regions=(node.attrs[0],))

    def restride(self, node: Node, strides: Shape) -> tuple[int, Shape]:
        return region_strides(node.attrs[0], strides)


class _Broadcast(View):
    """Stretches axes of length 1. The backward pass sums them again, as for any stretched input."""

    attributes = ("shape",)

    def __call__(self, x: Node, shape: Shape) -> Node:
        if x.ndim > len(shape):
            raise FitlingError(f"An array of shape {x.shape} cannot be broadcast to {shape}.")
        x = with_rank(x, len(shape))
        if any(have not in (1, want) for have, want in zip(x.shape, shape, strict=True)):
            raise FitlingError(f"An array of shape {x.shape} cannot be broadcast to {shape}.")
        return x if shape == x.shape else self.node((x,), (shape,), shape, x.dtype)

    def numpy(self, node: Node) -> Callable[..., Array]:
        shape = node.shape
        return lambda x: np.broadcast_to(x, (len(x), *shape))

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return cotangent

    def restride(self, node: Node, strides: Shape) -> tuple[int, Shape]:
        lengths = node.inputs[0].shape
        return 0, tuple(s if n != 1 else 0 for s, n in zip(strides, lengths, strict=True))


class _Window(View):
    """Every run of `width` neighbours along an axis. The runs' own axis comes last."""

    attributes = ("axis", "width")

    def __call__(self, x: Node, axis: int, width: int) -> Node:
        if not (0 <= axis < x.ndim and 0 < width <= x.shape[axis]):
            raise FitlingError(f"A window of {width} does not fit along axis {axis} of {x.shape}.")
        shape = (*x.shape[:axis], x.shape[axis] - width + 1, *x.shape[axis + 1 :], width)
        return self.node((x,), (axis, width), shape, x.dtype)

    def numpy(self, node: Node) -> Callable[..., Array]:
        axis, width = node.attrs
        return lambda x: np.lib.stride_tricks.sliding_window_view(x, width, axis + 1)

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return overlap_add(cotangent, node.attrs[0])

    def restride(self, node: Node, strides: Shape) -> tuple[int, Shape]:
        return 0, (*strides, strides[node.attrs[0]])


class _OverlapAdd(Primitive):
    """The reverse of `window`: each element is the sum of its places in all the runs."""

    attributes = ("axis",)

    def __call__(self, runs: Node, axis: int) -> Node:
        if not 0 <= axis < runs.ndim - 1 or runs.dtype.kind != "f":
            raise FitlingError(f"The shape {runs.shape} holds no windows along axis {axis}.")
        *shape, width = runs.shape
        shape[axis] += width - 1
        return self.node((runs,), (axis,), tuple(shape), runs.dtype)

    def numpy(self, node: Node) -> Callable[..., Array]:
        shape, axis = node.shape, node.attrs[0] + 1

        def add_up(runs: Array) -> Array:
            result = np.zeros((len(runs), *shape), runs.dtype)
            for k in range(runs.shape[-1]):
                result[(slice(None),) * axis + (slice(k, k + runs.shape[axis]),)] += runs[..., k]
            return result

        return add_up

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return window(cotangent, node.attrs[0], node.inputs[0].shape[-1])


class _Detach(View):
    """The same value, which derivatives treat as a constant."""

    def __call__(self, x: Node) -> Node:
        return self.node((x,), (), x.shape, x.dtype)

    def numpy(self, node: Node) -> Callable[..., Array]:
        return lambda x: x

    def pullback(self, node: Node, cotangent: Node, position: int) -> None:
        return None

    pushforward = pullback  # type: ignore[assignment]


class _Spread(View):
    """A shared value, repeated for each example."""

    def __call__(self, x: Node) -> Node:
        return x if x.per_example else self.node((x,), (), x.shape, x.dtype, per_example=True)

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return cotangent


class _Assemble(Primitive):
    """Zeros, with each piece added into its region: concatenation and padding alike."""

    attributes = ("shape", "regions")

    def __call__(self, *pieces: Node, shape: Shape, regions: tuple[Region, ...]) -> Node:
        for piece, region in zip(pieces, regions, strict=True):
            _check_region(region, shape)
            if piece.shape != region_shape(region) or piece.dtype != pieces[0].dtype:
                raise FitlingError(f"An array of shape {piece.shape} does not fit into {shape}.")
        if regions == (whole(shape),):
            return pieces[0]
        return self.node(pieces, (shape, regions), shape, pieces[0].dtype)

    def pads(self, node: Node) -> bool:
        """Whether it only puts zeros around one piece."""
        return len(node.inputs) == 1 and all(step == 1 for _, step, _ in node.attrs[1][0])

    def joined_along(self, node: Node) -> int | None:
        """The axis along which the pieces follow each other, if they so fill the array exactly."""
        if sum(piece.size for piece in node.inputs) == node.size:
            for axis, length in enumerate(node.shape):
                if _in_a_row([piece.shape for piece in node.inputs], axis) == (
                    node.attrs[1],
                    length,
                ):
                    return axis
        return None

    def numpy(self, node: Node) -> Callable[..., Array]:
        shape, dtype = node.shape, node.dtype
        places = [as_slices(region) for region in node.attrs[1]]

        def add_up(*pieces: Array) -> Array:
            result = np.zeros((max(map(len, pieces)), *shape), dtype)
            for place, piece in zip(places, pieces, strict=True):
                result[place] += piece
            return result

        return add_up

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node:
        return cut(cotangent, node.attrs[1][position])

    def pushforward(self, node: Node, tangent: Node, position: int) -> Node:
        return self(tangent, shape=node.shape, regions=(node.attrs[1][position],))


reshape = _Reshape("reshape")
transpose = _Transpose("transpose")
cut = _Cut("cut")
broadcast = _Broadcast("broadcast")
window = _Window("window")
overlap_add = _OverlapAdd("overlap_add")
detach = _Detach("hold")
spread = _Spread("spread")
assemble = _Assemble("assemble")


def unviewed(node: Node) -> Node:
    """The node whose numbers this one shows."""
    return unviewed(node.inputs[0]) if isinstance(node.op, View) else node


def with_rank(x: Node, rank: int) -> Node:
    """The array with leading axes of length 1, as broadcasting adds them."""
    return x if x.ndim == rank else reshape(x, (1,) * (rank - x.ndim) + x.shape)


def _in_a_row(shapes: Sequence[Shape], axis: int) -> tuple[tuple[Region, ...], int]:
    regions, end = [], 0
    for shape in shapes:
        regions.append((*whole(shape[:axis]), (end, 1, shape[axis]), *whole(shape[axis + 1 :])))
        end += shape[axis]
    return tuple(regions), end


def concatenate(pieces: Sequence[Node], axis: int) -> Node:
    shapes = [piece.shape for piece in pieces]
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise FitlingError(f"Arrays of shapes {shapes} cannot be joined along axis {axis}.")
    regions, length = _in_a_row(shapes, axis)
    shape = (*shapes[0][:axis], length, *shapes[0][axis + 1 :])
    return assemble(*pieces, shape=shape, regions=regions)
