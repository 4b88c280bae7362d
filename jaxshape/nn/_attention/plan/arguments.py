"""Rules for those arguments of `nn.local_attention` that are read before it is compiled."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxshape._core.call import Arg, Call
from jaxshape._jax import meshes
from jaxshape._jax.functions.cells import TracedOnCells
from jaxshape._jax.functions.programs import Traced
from jaxshape._types.dims import Shape, symbolic
from jaxshape._types.dtypes import accumulator
from jaxshape.nn._attention.plan.checks import checked_axes, number
from jaxshape.nn._attention.types import Asked, Inputs

_OF_THE_LAYER = "mask", "dropout_rate", "dropout_rng", "broadcast_dropout", "deterministic"


def dropout_key(rate: Arg, rng: object, deterministic: bool) -> jax.Array | None:
    """The key to drop by, if anything is to be dropped."""
    if not 0 <= number(rate) < 1:
        raise rate.error("is out of range: it must be at least 0, and under 1")
    if rate.value == 0 or deterministic:
        return None
    if not isinstance(rng, jax.Array | np.ndarray):
        raise rate.error("needs a dropout_rng from jax.random.key, or else deterministic=True")
    return jnp.asarray(rng)


def check_start(arg: Arg, inputs: Inputs) -> None:
    """Raise if `query_start` is known, and puts a query outside the keys."""
    is_known = not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arg.value))
    if arg.value is None or not is_known or min(inputs.query.ndim, inputs.key.ndim) < 4:
        return
    starts, most = np.asarray(arg.value), inputs.key.shape[1] - inputs.query.shape[1]
    if not symbolic(most) and most >= 0 and ((starts < 0) | (starts > most)).any():
        raise arg.error(f"puts a query outside the keys: it must be from 0 to {most}")


def traced_score_fn(arg: Arg, inputs: Inputs) -> Traced:
    """`score_fn` as it is now, which then takes each axis's position as an argument of its own."""
    arg.check_callable()
    score = jax.ShapeDtypeStruct((), accumulator(inputs.dtype))
    index = jax.ShapeDtypeStruct((), jnp.int32)
    position = (index,) * (inputs.query.ndim - 3)
    types: list[Any] = [score, index, index, position, position]
    fn = TracedOnCells(arg.value, types)
    is_scalar = getattr(fn.result, "shape", None) == ()
    if not is_scalar or not jnp.issubdtype(fn.result.dtype, jnp.floating):
        raise arg.error(f"must return one real float, not {fn.result}", TypeError)
    with meshes.off_mesh():
        indices = index, index, *position, *position
        return Traced(arg.value, fn.function, score, *indices, held=fn.constants)


def cudnn_window(call: Call, inputs: Inputs, options: Asked, score_fn: object) -> int:
    """The size of the window, if cuDNN gives for it what `local_attention` does."""
    axis, *other_axes = checked_axes(inputs, options)
    query, key, value = inputs.query, inputs.key, inputs.value
    extras = inputs._replace(query=None, key=None, value=None, scale=None)._asdict()  # type: ignore[arg-type]
    extras |= {"soft_cap": options.soft_cap, "score_fn": score_fn}
    needs = {f"no {name}": given is None for name, given in extras.items()} | {
        "no return_residual": not options.return_residual,
        "one causal axis of positions": axis.causal and not other_axes,
        "as many queries as keys": axis.queries == axis.keys,
        "a dilation and a step of 1": axis.dilation == axis.step == 1,
        "bfloat16 or float16": query.dtype in (jnp.bfloat16, jnp.float16),
        "arrays of one dtype": query.dtype == key.dtype == value.dtype,
        "the key's features in the value": key.shape == value.shape,
        "a multiple of 8 features": key.shape[-1] % 8 == 0,
    }
    if unmet := [need for need, is_met in needs.items() if not is_met]:
        raise call.arg("implementation", "cudnn").error(f"needs {', and '.join(unmet)}")
    return axis.size


def check_from_flax(
    shape: Shape, options: dict[str, Any], asked: dict[str, bool], is_causal: bool, decodes: bool
) -> None:
    """Raise if any of what a layer may have `asked` is so, or `options` do not suit the layer."""
    asked = asked | {"return_residual": bool(options.get("return_residual"))}
    asked["is_causal, unless it has causal=True"] = is_causal and not np.all(options.get("causal"))
    asked |= {f"{name}, which is the layer's to give": name in options for name in _OF_THE_LAYER}
    for name in "where", "segment_ids":  # the new token's entry would broadcast over the cache
        is_one = options.get(name) is not None and np.shape(options[name])[-1:] in ((), (1,))
        asked[f"{name} in decoding, unless it covers the whole cache"] = decodes and is_one
    if unmet := [name for name, is_asked in asked.items() if is_asked]:
        raise Call("nn.attention_fn", shape).error(f"cannot honour {', or '.join(unmet)}")
