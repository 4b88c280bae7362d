"""How large `nn.local_attention` makes its parts and blocks, and how many a loop takes at once."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp

from jaxshape._jax import meshes, releases
from jaxshape._types.dims import ceil_div, rough, symbolic
from jaxshape._types.dtypes import DType, accumulator
from jaxshape.nn._attention.plan.axis import AttentionAxis
from jaxshape.nn._attention.types import Inputs

_MIB = 2**20
# A block has a query for so many keys of a window. At 64, a window of 1,024 is 1.5 times as slow.
KEYS_PER_QUERY = 6
# An Auto mesh does not tell what it splits. So an axis is cut into parts for it, but only while
# their edges leave the keys at most so many times as large. With no limit, 13x13 on 8 devices that
# split neither axis takes 3.6 times as long.
_MOST_HALO_GROWTH = 2


class BackEnd(NamedTuple):
    """What suits one kind of device."""

    least_queries: int  # of a block
    most_queries: int
    # A trip of the loop may hold this share of the arrays and the result, and `spare` bytes more.
    share: float
    spare: int
    cache: float  # it takes several blocks only while they fit so many bytes
    multiplies_narrow: bool  # whether it has matrix products of 16-bit floats


# With a `share` of 0, 7x7 takes 1.9 times as long. With no `cache`, long texts take 1.3 to 1.5.
CPU = BackEnd(16, 128, share=0.4, spare=2 * _MIB, cache=12 * _MIB, multiplies_narrow=False)
# Each trip launches its kernels again, so trips are as large as the bound on scratch lets them be.
ACCELERATOR = BackEnd(64, 256, share=1.8, spare=192 * _MIB, cache=math.inf, multiplies_narrow=True)


class Schedule(NamedTuple):
    """The plan for one back end."""

    axes: tuple[AttentionAxis, ...]
    blocks_per_trip: int
    factor_dtype: DType  # in which arrays reach the matrix products


def in_parts(axes: Sequence[AttentionAxis], inputs: Inputs) -> list[AttentionAxis]:
    """Each axis with a part for each device that splits it, or on an Auto mesh, that may."""
    arrays = inputs.query, inputs.key, inputs.value
    growth_left: float = _MOST_HALO_GROWTH
    parted = []
    for along, axis in enumerate(axes, 1):
        # In decoding, a cache may be split though every device has every query.
        deciding = arrays if axis.is_aligned else arrays[:1]
        chosen = replace(axis, parts=math.lcm(*(meshes.shards(x, along) for x in deciding)))
        for split in [] if symbolic(axis.queries, axis.keys) else meshes.auto_splits(*arrays):
            possible = replace(chosen, parts=chosen.parts * split)
            growth = possible.parts * possible.held_keys / axis.held_keys
            if growth <= growth_left and possible.parts <= axis.queries:
                chosen, growth_left = possible, growth_left / max(growth, 1)
                break
        parted.append(chosen)
    return parted


def _room(back_end: BackEnd, inputs: Inputs) -> float:
    """How many bytes a trip may hold for each of the batch. A symbolic batch counts as large."""
    result = *inputs.query.shape[:-1], inputs.value.shape[-1]
    shapes = inputs.query.shape, inputs.key.shape, inputs.value.shape, result
    cells = sum(math.prod(map(rough, shape[1:])) for shape in shapes)
    return back_end.share * cells * inputs.dtype.itemsize + back_end.spare / rough(result[0])


def schedule(back_end: BackEnd, parted: Sequence[AttentionAxis], inputs: Inputs) -> Schedule:
    """Double the block along whichever axis adds the fewest bytes, until it is large enough."""
    wide, (*_, heads, features) = accumulator(inputs.dtype), inputs.query.shape
    is_narrow = back_end.multiplies_narrow and inputs.dtype in (jnp.bfloat16, jnp.float16)
    factor_dtype = inputs.dtype if is_narrow else wide
    per_head = (features + inputs.value.shape[-1]) * factor_dtype.itemsize

    def held(axes: Sequence[AttentionAxis]) -> int:
        """The bytes of a block in every part, for one of the batch."""
        queries, keys = math.prod(a.block for a in axes), math.prod(a.most_span for a in axes)
        scores = heads * queries * keys * wide.itemsize
        vectors = (heads * queries + inputs.key.shape[-2] * keys) * per_head
        return math.prod(axis.parts for axis in axes) * (scores + vectors)

    def doubled(k: int) -> list[AttentionAxis]:
        return [*axes[:k], replace(axes[k], block=2 * axes[k].block), *axes[k + 1 :]]

    axes, room = list(parted), _room(back_end, inputs)
    # A long window's keys and values may fill the room alone. Scores still get half as much.
    most = max(room, held(axes) + room / 2)
    wanted = max(math.prod(axis.size for axis in axes) / KEYS_PER_QUERY, back_end.least_queries)
    while math.prod(axis.block for axis in axes) < min(wanted, back_end.most_queries):
        larger = [doubled(k) for k, axis in enumerate(axes) if axis.block < rough(axis.rows)]
        best = min(larger, key=held, default=None)
        if best is None or held(best) > most:
            break
        axes = best
    count = math.prod(axis.blocks * axis.sequences for axis in axes)
    has_eight_axes = sum(axis.parts > 1 for axis in axes) == 3  # if a trip has several blocks
    if symbolic(count) or (has_eight_axes and back_end is CPU and releases.EIGHT_AXES_ABORT):
        return Schedule(tuple(axes), 1, factor_dtype)
    # As many blocks and trips, but with the least left over.
    axes = [replace(axis, block=ceil_div(axis.rows, axis.blocks)) for axis in axes]
    fitting = min(room, back_end.cache / rough(inputs.query.shape[0])) // held(axes)
    # An odd number of blocks in a trip is not shared among a CPU's cores: 1.3 times as long.
    unit = 2 if min(fitting, count) >= 2 else 1
    trips = ceil_div(count, max(int(fitting // unit), 1) * unit)
    return Schedule(tuple(axes), ceil_div(count, trips * unit) * unit, factor_dtype)
