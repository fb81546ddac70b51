"""Each primitive in JAX. As on NumPy, arrays have a leading axis: the examples, or 1 if shared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np

from fitling.errors import FitlingError
from fitling.graph import elementwise as ew
from fitling.graph import views
from fitling.graph.interpreter import Interpreter, Library
from fitling.graph.lookup import scatter_add, take
from fitling.graph.node import Node, constant
from fitling.graph.recurrence import scan, scan_result
from fitling.graph.reductions import contract, reduce, total
from fitling.graph.transcendental import by_natural_log

Function = Callable[..., Any]

_ELEMENTWISE: dict[str, Function] = {
    "log2": by_natural_log(2, jnp),
    "log10": by_natural_log(10, jnp),
    "chain": lambda a, b: jnp.where((a != 0) & (b != 0), a * b, 0),
    "expit": jax.nn.sigmoid,
    **{name: getattr(jax.scipy.special, name) for name in ("erf", "erfc", "gammaln", "digamma")},
}
_REDUCTIONS: dict[str, Function] = {
    "add": jnp.sum,
    "multiply": jnp.prod,
    "maximum": jnp.max,
    "minimum": jnp.min,
}


class Lowering:
    """`on_bad_index` is called from running code, since JAX itself would take the nearest row."""

    def __init__(self, on_bad_index: Callable[[], None]) -> None:
        self.on_bad_index = on_bad_index
        self.library: Library = self.function_for, jnp.broadcast_to

    def function_for(self, node: Node) -> Function:
        op, attrs = node.op, node.attrs
        if op in (views.reshape, views.transpose, views.cut, views.detach, scan_result):
            return op.numpy(node)
        if op is ew.cast:
            return lambda x: x.astype(node.dtype)
        if isinstance(op, ew.Elementwise):
            return _ELEMENTWISE.get(op.name) or getattr(jnp, op.name, None) or _on_the_host(node)
        if op is views.broadcast:
            return lambda x: jnp.broadcast_to(x, (len(x), *node.shape))
        if op is views.window:
            axis, count = attrs[0] + 1, node.shape[attrs[0]]
            return lambda x: jnp.stack(
                [jax.lax.slice_in_dim(x, k, k + count, axis=axis) for k in range(attrs[1])], -1
            )
        if op is reduce:
            return lambda x: _REDUCTIONS[attrs[0]](x, tuple(axis + 1 for axis in attrs[1]))
        if op is total:
            return lambda x: jnp.sum(x, 0, keepdims=True)
        return {
            contract: _contract,
            views.assemble: _assemble,
            views.overlap_add: _overlap_add,
            take: self._take,
            scatter_add: self._scatter_add,
            scan: self._scan,
        }[op](node)

    def _rows(self, node: Node, index: Any, length: int) -> Any:
        if node.inputs[1].op is not constant:
            is_good = (index >= -length) & (index < length) & (index == jnp.trunc(index))
            jax.lax.cond(is_good.all(), lambda: None, lambda: jax.debug.callback(self.on_bad_index))
        return jnp.asarray(index, jnp.int32)

    def _take(self, node: Node) -> Function:
        length = node.inputs[0].shape[0]
        return lambda table, at: jnp.asarray(table)[
            _example_numbers(len(table), at), self._rows(node, at, length)
        ]

    def _scatter_add(self, node: Node) -> Function:
        def scatter(values: Any, index: Any) -> Any:
            examples = max(len(values), len(index))
            table = jnp.zeros((examples if node.per_example else 1, *node.shape), node.dtype)
            rows = jnp.broadcast_to(
                self._rows(node, index, node.shape[0]), (examples, *index.shape[1:])
            )
            return table.at[_example_numbers(len(table), index), rows].add(values)

        return scatter

    def _scan(self, node: Node) -> Function:
        body, reverse = node.attrs
        if body.is_open_ended:
            raise FitlingError("The JAX engine solves no differential equations. Leave engine out.")
        compute = Interpreter(body.placeholders, body.results, self.library)
        carried, arrays = (
            len(body.carried),
            slice(len(body.carried), len(body.carried) + len(body.sliced)),
        )
        summed = slice(len(body.outputs) - len(body.summed), len(body.outputs))

        def loop(*inputs: Any) -> list[Any]:
            def step(carry: Any, slices: Any) -> tuple[Any, Any]:
                made = compute([*carry[0], *slices, *inputs[arrays.stop :]], len(slices[0]))
                return (made[:carried], list(map(jnp.add, carry[1], made[summed]))), made[
                    carried : summed.start
                ] + made[summed.stop :]

            zeros = [jnp.zeros((1, *one.shape), one.dtype) for one in body.summed]
            by_step = [jnp.moveaxis(array, 1, 0) for array in inputs[arrays]]
            (last, sums), stacks = jax.lax.scan(
                step, (list(inputs[:carried]), zeros), by_step, reverse=reverse
            )
            stacks = [jnp.moveaxis(stack, 0, 1) for stack in stacks]
            return [*last, *stacks[: len(body.stacked)], *sums, *stacks[len(body.stacked) :]]

        return loop


def _on_the_host(node: Node) -> Function:
    """For the special functions that only SciPy has.

    Numbers cross as bytes, since the callback's thread may not have float64 switched on.
    """

    def compute(*arrays: Any) -> Any:
        numbers = (np.array(array).view(node.dtype) for array in arrays)
        return node.op.numpy(node)(*numbers).astype(node.dtype).view(np.uint8)

    def call(*arrays: Any) -> Any:
        raw = [jax.lax.bitcast_convert_type(a, np.uint8) for a in jnp.broadcast_arrays(*arrays)]
        result = jax.pure_callback(compute, jax.ShapeDtypeStruct(raw[0].shape, np.uint8), *raw)
        return jax.lax.bitcast_convert_type(result, node.dtype)

    return call


def _example_numbers(count: int, index: Any) -> Any:
    return np.arange(count).reshape((-1,) + (1,) * (index.ndim - 1))


def _contract(node: Node) -> Function:
    examples = max((label for labels in node.attrs[:3] for label in labels), default=-1) + 1
    left, right, result = (
        [examples] * n.per_example + list(labels)
        for n, labels in zip((*node.inputs, node), node.attrs, strict=False)
    )

    def multiply(*factors: Any) -> Any:
        a, b = (
            value if source.per_example else value[0]
            for value, source in zip(factors, node.inputs, strict=True)
        )
        # By default a GPU would round float32 factors to fewer bits.
        product = jnp.einsum(a, left, b, right, result, precision=jax.lax.Precision.HIGHEST)
        return product if node.per_example else product[None]

    return multiply


def _overlap_add(node: Node) -> Function:
    width, axis = node.inputs[0].shape[-1], node.attrs[0]

    def moved(runs: Any, k: int) -> Any:
        margins = [(k, width - 1 - k) if a == axis else (0, 0) for a in range(-1, node.ndim)]
        return jnp.pad(runs[..., k], margins)

    return lambda runs: sum(moved(runs, k) for k in range(width))


def _assemble(node: Node) -> Function:
    axis = views.assemble.joined_along(node)

    def add_up(*pieces: Any) -> Any:
        examples = max(map(len, pieces))
        if axis is not None:
            return jnp.concatenate(
                [jnp.broadcast_to(p, (examples, *p.shape[1:])) for p in pieces], axis + 1
            )
        result = jnp.zeros((examples, *node.shape), node.dtype)
        for region, piece in zip(node.attrs[1], pieces, strict=True):
            result = result.at[views.as_slices(region)].add(piece)
        return result

    return add_up
