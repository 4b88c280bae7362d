"""Range checks that `checkify` reports.

A bare `checkify.debug_check` leaves an effect in the user's program. That takes every call of it
off jit's fast path, and stops `jax.export` from serialising it. Up to JAX 0.12.1, `checkify` opens
any primitive that has a `call_jaxpr`, so the check hides in one that all else sees as the identity.
Later releases open only JAX's own primitives, which pass effects on, so there the check is bare.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import checkify
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from jaxshape._jax.linear import leading
from jaxshape._types.dims import Shape, symbolic

HIDDEN = jax.__version_info__ < (0, 12, 2)


def possible(shape: Shape) -> bool:
    """Whether to report on an input of `shape`. Symbols mean an export, which an effect spoils."""
    return HIDDEN or not symbolic(*shape)


def report(
    result: jax.Array, ok: jax.Array, index: jax.Array | None, message: str | None
) -> jax.Array:
    """Return `result`. Under `checkify`, fail with any `message` unless all is `ok`.

    If there is an `index`, a cell of it that is not `ok` takes the place of `{}` in the message.
    """
    if message is None:
        return result
    check = _hidden_check if HIDDEN else _check
    indices = [] if index is None else [index]
    return check(result, ok, *indices, message=message)


def _check(result: jax.Array, ok: jax.Array, *indices: jax.Array, message: str) -> jax.Array:
    lowest = [index.dtype.type(jnp.iinfo(index.dtype).min) for index in indices]
    culprits = [
        jnp.where(ok, low, i).max(initial=low) for i, low in zip(indices, lowest, strict=True)
    ]
    checkify.debug_check(ok.all(), message, *culprits)
    return result


class _Report(Primitive):
    multiple_results = True

    def bind(self, *args: Any, **params: Any) -> Any:
        if "subfuns" in params:  # checkify's version of the jaxpr, which it asks us to call
            return params["subfuns"][0].call_wrapped(*args)
        return Primitive.bind(self, *args, **params)


_report_p: Primitive = _Report("jaxshape_report")


def _hidden_check(*args: jax.Array, message: str) -> jax.Array:
    jaxpr = jax.make_jaxpr(partial(_check, message=message))(*args)
    return _report_p.bind(*args, call_jaxpr=jaxpr, message=message)[0]


def _batch(
    args: Sequence[jax.Array], dims: Sequence[int | None], *, message: str, **_: object
) -> tuple[list[jax.Array], Sequence[int | None]]:
    return [_hidden_check(args[0], *leading(args[1:], dims[1:]), message=message)], dims[:1]


_report_p.def_impl(lambda result, *args, **_: [result])
_report_p.def_abstract_eval(lambda result, *args, **_: [result])
batching.primitive_batchers[_report_p] = _batch
mlir.register_lowering(_report_p, lambda ctx, result, *args, **_: [result])
