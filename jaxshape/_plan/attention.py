"""Rules of `nn.local_attention`, and how each axis is cut up for it.

A dilation of 2 makes two sequences of an axis: its even positions, and its odd ones. No window
joins them, so each is a problem with no dilation. The positions of such a sequence are its rows.

Queries are taken in blocks. For windows of 5, rows 8 to 11 make a block of 4, which needs a span
of 8 keys: rows 6 to 13. On a mesh, each device first gets a part of the rows, with a halo of keys.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias, get_args

import jax
import jax.numpy as jnp
import numpy as np

from jaxshape._jax import shardings
from jaxshape._plan.call import Arg, Call, is_sequence
from jaxshape._types.dims import Dim, Ints, Shape, ceil_div, rough, symbolic
from jaxshape._types.dtypes import DType, accumulator

Border: TypeAlias = Literal["omit", "shift"]

# A block has a query for every so many keys of a window. At 1, 13x13 takes 1.6 times as long. At
# 64, a causal window of 1,024 takes 2.0.
KEYS_PER_QUERY = 6
# But it has at least so many queries. With 1, 3x3 takes 1.7 times as long, and so does 7x7 with 64.
LEAST_QUERIES = 16
# And at most so many. With 64, a causal window of 1,024 takes 1.2 times as long.
MOST_QUERIES = 128
# The scores, keys and values of one trip may take this share of the arguments and the result. At
# 0.1, a causal window of 1,024 takes 1.6 times as long. At 1.6, 13x13 takes 2.5 times the scratch.
SHARE_OF_ARRAYS = 0.4
# A trip may hold so many bytes anyway. Otherwise, 40 positions take 1.4 times as long.
_FEW_BYTES = 2**14
# An Auto mesh does not tell what it splits. So an axis is cut into parts for it, but only while
# their halos leave the keys at most so many times as large. With no limit, 13x13 on 8 devices that
# split neither axis takes 4.4 times as long.
_MOST_HALO_GROWTH = 2


class Inputs(NamedTuple):
    """The arguments that are data."""

    query: jax.Array
    key: jax.Array
    value: jax.Array
    bias: jax.Array | None
    where: jax.Array | None
    scale: jax.Array | None


class Asked(NamedTuple):
    """The arguments that place the windows, as the user gave them."""

    size: Ints
    dilation: Ints
    step: Ints
    causal: bool | Sequence[bool]
    border: Border


class Halo(NamedTuple):
    """How many rows of keys a part has before its queries, and after them."""

    before: Dim
    after: Dim


@dataclass(frozen=True)
class AttentionAxis:
    """One axis of positions."""

    queries: Dim
    keys: Dim
    size: int
    dilation: int
    step: int
    causal: bool
    shifts: bool  # a window moves inward at the border
    parts: int = 1
    block: int = 1

    @property
    def before(self) -> int:
        """How many rows a window has before its own, away from the border."""
        return self.size - 1 if self.causal else self.size // 2

    @property
    def first_row(self) -> Dim:
        """That of the first query."""
        return (self.keys - self.queries) // self.dilation

    @property
    def lead(self) -> Dim:
        """How many positions of that row come before the first query."""
        return (self.keys - self.queries) % self.dilation

    @property
    def rows(self) -> Dim:
        """How many rows of queries each part has."""
        return ceil_div(self.lead + self.queries, self.dilation * self.parts)

    @property
    def halo(self) -> Halo:
        """That of each part."""
        after = self.size - 1 - self.before
        if self.shifts:
            low = high = self.size - 1
        elif self.causal:
            low, high = self.before, 0
        else:
            low, high = self.before + self.step - 1, after + self.step - 1
        if self.parts == 1 and not symbolic(self.keys, self.queries):
            return Halo(min(low, self.first_row), 0)  # there are no more
        return Halo(low, high)

    @property
    def key_rows(self) -> Dim:
        """How many rows of keys each part has. A symbolic number is made to hold a whole span."""
        rows = self.rows + sum(self.halo)
        return rows + self.block + self.step if symbolic(rows) else rows

    @property
    def blocks(self) -> Dim:
        """How many each part has."""
        return ceil_div(self.rows, self.block)

    @property
    def span(self) -> int:
        """How many rows of keys a block meets."""
        wanted = self.block + self.size - 1 + self.step - 1
        return wanted if symbolic(self.key_rows) else min(wanted, self.key_rows)


class Attention(NamedTuple):
    """A checked call. Each trip of its loop takes a `group` of blocks."""

    axes: tuple[AttentionAxis, ...]
    group: int
    dtype: DType


def _check_shapes(call: Call, inputs: Inputs) -> None:
    query, key, value = inputs.query, inputs.key, inputs.value
    if not 4 <= query.ndim <= 6:
        raise call.arg("query", query).error(
            "must be (batch, *positions, heads, features), with one to three axes of positions"
        )
    batch, *_, features = query.shape
    if key.ndim != query.ndim or (key.shape[0], key.shape[-1]) != (batch, features):
        raise call.arg("key", key).error("must have the query's rank, batch and features")
    if value.shape[:-1] != key.shape[:-1]:
        raise call.arg("value", value).error(
            f"must have the key's shape, {key.shape}, but for its features"
        )
    if symbolic(*query.shape[-2:], *key.shape[-2:], value.shape[-1]):
        raise call.error("only the batch and the positions can be symbolic", TypeError)
    if key.shape[-2] == 0 or query.shape[-2] % key.shape[-2] != 0:
        raise call.arg("key", key).error("must have a number of heads that divides the query's")


def _dtype(call: Call, inputs: Inputs) -> DType:
    """That of the result."""
    for name in "query", "key", "value", "bias":
        x = getattr(inputs, name)
        if x is not None and not jnp.issubdtype(x.dtype, jnp.floating):
            raise call.arg(name, x).error("must hold real floats; cast it", TypeError)
    if inputs.scale is not None and (inputs.scale.ndim or jnp.iscomplexobj(inputs.scale)):
        raise call.arg("scale", inputs.scale).error("must be one real number", TypeError)
    return jnp.result_type(inputs.query, inputs.key, inputs.value)


def _for_each_axis(arg: Arg) -> tuple[object, ...]:
    count = arg.call.rank - 3
    if not is_sequence(arg.value):
        return (arg.value,) * count
    arg.check_static(arg.value, "a tuple")
    if len(arg.items()) != count:
        raise arg.error(f"must be one value, or one for each of the {count} axes of positions")
    return arg.items()


def _positive(arg: Arg) -> list[int]:
    return [arg.bounded(arg.parse(item), 1) for item in _for_each_axis(arg)]


def _flags(arg: Arg) -> list[bool]:
    arg.check_static(arg.value, "a Python bool")
    items = _for_each_axis(arg)
    if not all(isinstance(item, bool | np.bool_) for item in items):
        raise arg.error("must be True or False, or one of those for each axis", TypeError)
    return list(map(bool, items))


def _axes(call: Call, inputs: Inputs, asked: Asked) -> list[AttentionAxis]:
    sizes, dilations, steps = (
        _positive(call.arg(name, getattr(asked, name))) for name in ("size", "dilation", "step")
    )
    flags = _flags(call.arg("causal", asked.causal))
    border = call.arg("border", asked.border).choice(*get_args(Border))
    axes = []
    for k, (size, step, causal) in enumerate(zip(sizes, steps, flags, strict=True)):
        queries, keys = inputs.query.shape[1 + k], inputs.key.shape[1 + k]
        if queries != keys:
            problem = f"has {keys} positions on axis {1 + k}, where the query has {queries}"
            if not causal:
                raise call.arg("key", inputs.key).error(f"{problem}; only a causal axis may differ")
            call.arg("key", inputs.key).require(keys, queries, f"{problem}; it cannot have fewer")
        if step > size:
            raise call.arg("step", asked.step).error("must be at most the window's size")
        dilation = dilations[k]
        if not symbolic(keys):  # larger ones change nothing, and might overflow
            dilation = min(dilation, keys + 1)
            size, step = min(size, 2 * keys + 1), min(step, 2 * keys + 1)
        shifts = border == "shift" and not causal
        axes.append(AttentionAxis(queries, keys, size, dilation, step, causal, shifts))
    return axes


def _check_extras(call: Call, inputs: Inputs, sizes: Sequence[int]) -> None:
    bias, where = inputs.bias, inputs.where
    table = (inputs.query.shape[-2], *(2 * size - 1 for size in sizes))
    if bias is not None and bias.shape != table:
        raise call.arg("bias", bias).error(
            f"must have the shape {table}: the query's heads, and 2 * size - 1 offsets on each axis"
        )
    if where is not None and where.dtype != jnp.bool_:
        raise call.arg("where", where).error("must hold booleans", TypeError)
    if where is not None and where.shape != inputs.key.shape[:-2]:
        raise call.arg("where", where).error(
            f"must have the shape {inputs.key.shape[:-2]}: the key's batch and positions"
        )


def _in_parts(axes: Sequence[AttentionAxis], inputs: Inputs) -> list[AttentionAxis]:
    """Each axis with a part for each device that splits it, or on an Auto mesh, that may."""
    arrays = inputs.query, inputs.key, inputs.value
    auto_devices, growth, parted = shardings.auto_devices(*arrays), 1.0, []
    for k, axis in enumerate(axes):
        if symbolic(axis.queries, axis.keys) or axis.queries != axis.keys or axis.keys == 0:
            parted.append(axis)
            continue
        certain = replace(axis, parts=math.lcm(*(shardings.shards(x, 1 + k) for x in arrays)))
        possible = replace(axis, parts=certain.parts * auto_devices)
        grown = growth * possible.parts * possible.key_rows / axis.key_rows
        if grown <= _MOST_HALO_GROWTH:
            growth = grown
        parted.append(possible if grown <= _MOST_HALO_GROWTH else certain)
    return parted


def _block_bytes(axes: Sequence[AttentionAxis], inputs: Inputs, dtype: DType) -> int:
    """What one block of each sequence holds for one of the batch: scores, keys and values."""
    sequences = math.prod(axis.parts * axis.dilation for axis in axes)
    queries, span = math.prod(axis.block for axis in axes), math.prod(axis.span for axis in axes)
    of_key = math.prod(inputs.key.shape[-2:]) + math.prod(inputs.value.shape[-2:])
    cells = span * (queries * inputs.query.shape[-2] + of_key)
    return sequences * cells * accumulator(dtype).itemsize


def _room(inputs: Inputs, dtype: DType) -> float:
    """How many bytes a trip of the loop may hold, for one of the batch."""
    arrays = inputs.query, inputs.key, inputs.value, inputs.query  # the last is for the result
    cells = sum(math.prod(map(rough, x.shape[1:])) for x in arrays)
    return max(SHARE_OF_ARRAYS * cells * dtype.itemsize, _FEW_BYTES)


def _evened(axis: AttentionAxis) -> AttentionAxis:
    """With as many blocks, but the least left over."""
    return axis if symbolic(axis.rows) else replace(axis, block=ceil_div(axis.rows, axis.blocks))


def _in_blocks(axes: list[AttentionAxis], inputs: Inputs, dtype: DType) -> list[AttentionAxis]:
    """Double the block along whichever axis adds the fewest keys, until it is large enough."""

    def doubled(k: int) -> list[AttentionAxis]:
        return [*axes[:k], replace(axes[k], block=2 * axes[k].block), *axes[k + 1 :]]

    # A long window's keys and values may fill the room alone. Scores still get half as much.
    room = _room(inputs, dtype)
    most = max(room, _block_bytes(axes, inputs, dtype) + room / 2)
    window = math.prod(axis.size for axis in axes)
    wanted = min(max(window / KEYS_PER_QUERY, LEAST_QUERIES), MOST_QUERIES)
    while math.prod(axis.block for axis in axes) < wanted:
        options = [doubled(k) for k, axis in enumerate(axes) if axis.block < rough(axis.rows)]
        best = min(options, key=lambda one: _block_bytes(one, inputs, dtype), default=None)
        if best is None or _block_bytes(best, inputs, dtype) > most:
            break
        axes = best
    return list(map(_evened, axes))


def _group(axes: Sequence[AttentionAxis], inputs: Inputs, dtype: DType) -> int:
    """As many blocks as fit the room, and leave none over."""
    blocks = math.prod(axis.blocks for axis in axes)
    if symbolic(blocks):
        return 1
    most = int(_room(inputs, dtype) // max(_block_bytes(axes, inputs, dtype), 1))
    return next(n for n in range(max(min(most, blocks), 1), 0, -1) if blocks % n == 0)


def result_shape(inputs: Inputs) -> Shape:
    """The query's, with the value's features."""
    return (*inputs.query.shape[:-1], inputs.value.shape[-1])


def plan(inputs: Inputs, asked: Asked) -> Attention:
    """Check a call, and cut up its axes."""
    call = Call("nn.local_attention", inputs.query.shape)
    _check_shapes(call, inputs)
    dtype, axes = _dtype(call, inputs), _axes(call, inputs, asked)
    _check_extras(call, inputs, _positive(call.arg("size", asked.size)))
    if 0 in result_shape(inputs):
        return Attention(tuple(axes), 1, dtype)
    axes = _in_blocks(_in_parts(axes, inputs), inputs, dtype)
    return Attention(tuple(axes), _group(axes, inputs, dtype), dtype)
