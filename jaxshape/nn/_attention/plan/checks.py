"""Rules of `nn.local_attention`'s arguments."""

import math
from collections.abc import Sequence
from typing import get_args

import jax.numpy as jnp
import numpy as np

from jaxshape._core.call import Arg, Call
from jaxshape._geometry.plan.arguments import integer_per_axis, per_axis
from jaxshape._types.dims import Shape, broadcasts, ceil_div, symbolic
from jaxshape._views.plan.einsum import check_precision
from jaxshape.nn._attention.plan.axis import AttentionAxis
from jaxshape.nn._attention.types import Asked, Border, Inputs

NAME = "nn.local_attention"
_FLOATS = jnp.floating, "real floats; cast it"
_KINDS = {
    **dict.fromkeys(["query", "key", "value", "bias", "sinks"], _FLOATS),
    "where": (jnp.bool_, "booleans"),
    "mask": (jnp.bool_, "booleans; in Flax, use js.nn.attention_fn"),
    **dict.fromkeys(["segment_ids", "query_start"], (jnp.integer, "integers")),
}


def _check_shapes(call: Call, inputs: Inputs) -> None:
    query, key, value = inputs.query, inputs.key, inputs.value
    if not 4 <= query.ndim <= 6:
        problem = "must be (batch, *positions, heads, features), with 1 to 3 axes of positions"
        raise call.arg("query", query).error(problem)
    batch, *_, features = query.shape
    if key.ndim != query.ndim or (key.shape[0], key.shape[-1]) != (batch, features):
        raise call.arg("key", key).error("must have the query's rank, batch and features")
    if value.shape[:-1] != key.shape[:-1]:
        problem = f"must have the key's shape, {key.shape}, but for its features"
        raise call.arg("value", value).error(problem)
    if symbolic(*query.shape[-2:], *key.shape[-2:], value.shape[-1]):
        raise call.error("only the batch and the positions can be symbolic", TypeError)
    if key.shape[-2] == 0 or query.shape[-2] % key.shape[-2] != 0:
        raise call.arg("key", key).error("must have a number of heads that divides the query's")


def _check_dtypes(call: Call, inputs: Inputs) -> None:
    for name, (kind, wanted) in _KINDS.items():
        x = getattr(inputs, name)
        if x is not None and not jnp.issubdtype(x.dtype, kind):
            raise call.arg(name, x).error(f"must hold {wanted}", TypeError)
    if inputs.scale is not None and (inputs.scale.ndim or jnp.iscomplexobj(inputs.scale)):
        raise call.arg("scale", inputs.scale).error("must be one real number", TypeError)


def _check_extras(call: Call, inputs: Inputs, sizes: Sequence[int]) -> None:
    def check(name: str, shape: Shape, meaning: str) -> None:
        x, is_weight = getattr(inputs, name), name in ("bias", "sinks")
        if x is not None and not (x.shape == shape if is_weight else broadcasts(x.shape, shape)):
            verb = "have" if is_weight else "broadcast to"
            raise call.arg(name, x).error(f"must {verb} the shape {shape}: {meaning}")

    batch, queries, *_, heads, _ = inputs.query.shape
    table = heads, *(2 * size - 1 for size in sizes)
    check("bias", table, "the query's heads, and 2 * size - 1 offsets on each axis")
    check("sinks", (heads,), "the query's heads")
    for name in "where", "segment_ids":
        check(name, inputs.key.shape[:-2], "the key's batch and positions")
    for name in "mask", "query_start":
        if len(sizes) > 1 and (x := getattr(inputs, name)) is not None:
            raise call.arg(name, x).error("is only for one axis of positions")
    check("mask", (batch, heads, queries, inputs.key.shape[1]), "(batch, heads, queries, keys)")
    check("query_start", (batch,), "the batch")
    if inputs.mask is not None and inputs.query_start is None and queries != inputs.key.shape[1]:
        raise call.arg("mask", inputs.mask).error("needs query_start, for fewer queries than keys")


def number(arg: Arg) -> float:
    """The value as one static real number."""
    arg.check_static(arg.value, "a Python number")
    if np.ndim(arg.value) or np.asarray(arg.value).dtype.kind not in "iuf":
        raise arg.error("must be one real number", TypeError)
    return float(arg.value)


def _flags(arg: Arg) -> list[bool]:
    arg.check_static(arg.value, "a Python bool")
    items = per_axis(arg, arg.call.rank - 3, "bool")
    if not all(isinstance(item, bool | np.bool_) for item in items):
        raise arg.error("must be True or False, or one of those for each axis", TypeError)
    return list(map(bool, items))


def _axes(call: Call, inputs: Inputs, asked: Asked, sizes: Sequence[int]) -> list[AttentionAxis]:
    of_step, of_border = call.arg("step", asked.step), call.arg("border", asked.border)
    dilations = integer_per_axis(call.arg("dilation", asked.dilation), len(sizes))
    names = per_axis(of_border, len(sizes), "name")
    borders: list[Border] = [of_border.pick(name, *get_args(Border)) for name in names]
    flags = _flags(call.arg("causal", asked.causal))
    each = zip(sizes, dilations, integer_per_axis(of_step, len(sizes)), flags, borders, strict=True)
    axes = []
    for along, (size, dilation, step, causal, border) in enumerate(each, 1):
        queries, keys = inputs.query.shape[along], inputs.key.shape[along]
        problem = f"has {keys} positions on axis {along}, where the query has {queries}"
        if queries != keys and not causal and inputs.query_start is None:
            problem += "; only a causal axis may differ, unless query_start is given"
            raise call.arg("key", inputs.key).error(problem)
        call.arg("key", inputs.key).require(keys, queries, f"{problem}; it cannot have fewer")
        if step > size:
            raise of_step.error("must be at most the window's size")
        border = "omit" if causal or keys == 0 else border
        if border == "wrap":
            of_border.check_fits(2 * size * dilation)
            # The keys of a window are distinct until it has gone once round its ring.
            ring = ceil_div(keys, dilation) if symbolic(keys) else keys // math.gcd(keys, dilation)
            of_border.require(ring, size, f"would meet a key twice on axis {along}, of {keys}")
        elif not symbolic(keys):  # larger ones change nothing, and might overflow
            dilation = min(dilation, max(keys, 1))
            covers_all = 2 * ceil_div(keys, dilation) + 1
            size, step = min(size, covers_all), min(step, covers_all)
        is_aligned = queries == keys and inputs.query_start is None
        axes.append(AttentionAxis(queries, keys, size, dilation, step, causal, border, is_aligned))
    return axes


def checked_axes(inputs: Inputs, options: Asked) -> list[AttentionAxis]:
    """Each axis of positions, once the whole call has been checked."""
    call = Call(NAME, inputs.query.shape)
    _check_shapes(call, inputs)
    _check_dtypes(call, inputs)
    check_precision(call, options.precision)
    cap = call.arg("soft_cap", options.soft_cap)
    if cap.value is not None and not 0 < number(cap) < math.inf:
        raise cap.error("must be positive and finite, or None")
    sizes = integer_per_axis(call.arg("size", options.size), call.rank - 3)
    _check_extras(call, inputs, sizes)
    return _axes(call, inputs, options, sizes)
