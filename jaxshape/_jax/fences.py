"""The four ways to tell XLA where a fused loop ends.

XLA fuses each pass of a kernel into the next when it can. That repeats work, and puts the edge
cases of both passes in the innermost loop, which then runs 3 to 30 times slower. It may also round
each repeat differently.

- `fence` stores an array: use it where a result, or a bound on memory, rests on that.
- `end_pass` does so too, but not on a GPU: use it where only speed is at stake.
  `before_reads` takes one for a kernel's input, if it pays.
- `seal` stores nothing: use it after a sum of shifted terms, to keep that sum in one loop.
- `apart` stores nothing: use it around a formula that may share steps with another.
"""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import layout

from jaxshape._jax import ops
from jaxshape._jax.lowering import Target

Side: TypeAlias = Literal["value", "gradient", "both"]
# A step that changes no value.
_IdleStep: TypeAlias = Callable[[Target, jax.Array], jax.Array]

# From so many reads of a cell, a computed input is worth an `end_pass`. Without one, windows of 4
# of a tanh take 3 times as long.
LEAST_READS = 1.5
# The same on a mesh or in an export, where that also copies an input that is not computed. At 1.5,
# 3x3 maxima by 2 take 4 times as long there.
LEAST_READS_IF_COPIED = 4

_ALL_BITS = jnp.finfo(jnp.float64)


@dataclass(frozen=True)
class _Identity(ops.LinearOp):
    """An idle step that is taken on an array, on its gradient, or on both."""

    on_value: _IdleStep | None
    on_gradient: _IdleStep | None

    def run(self, target: Target, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return self.on_value(target, x) if self.on_value else x

    def pull(self, operand: int, cotangent: jax.Array, /, *_: jax.Array) -> jax.Array:
        return ops.apply(_Identity(self.on_gradient, self.on_value), cotangent)

    def batched(self, x: jax.Array, /, *_: jax.Array) -> jax.Array:
        return ops.apply(self, x)


def _take(step: _IdleStep, x: jax.Array, of: Side) -> jax.Array:
    on_value = None if of == "gradient" else step
    on_gradient = None if of == "value" else step
    return ops.apply(_Identity(on_value, on_gradient), x)


def _stored(target: Target, x: jax.Array) -> jax.Array:
    if not target.cpu:
        return lax.optimization_barrier(x)
    # The workaround for `releases.FUSES_ACROSS_BARRIERS`. XLA:CPU does not fuse across a fixed
    # layout, nor across a loop, even of no trips. Only the loop can be partitioned and exported,
    # but it copies an argument. Later releases get the same: kernels are tuned to the fixed layout,
    # and an export may run on an earlier one.
    if target.local and jax.dtypes.itemsize_bits(x.dtype) >= 8:
        return layout.with_layout_constraint(x, layout.Layout(tuple(range(x.ndim))))
    trips = lax.optimization_barrier(jnp.int32(0))
    return lax.fori_loop(jnp.int32(0), trips, lambda _, y: lax.full_like(y, 0), x)


def fence(x: jax.Array) -> jax.Array:
    """`x`, written to memory before anything reads it. So is its gradient."""
    return _take(_stored, x, "both")


def _stored_but_on_gpu(target: Target, x: jax.Array) -> jax.Array:
    return x if target.gpu else _stored(target, x)


def end_pass(x: jax.Array, *, of: Side = "both") -> jax.Array:
    """As `fence`. But a GPU's compiler weighs each fusion's cost, so it is left to decide.

    A kernel's input wants it `of` the "value" alone, so that its gradient fuses into what made it.
    """
    return _take(_stored_but_on_gpu, x, of)


def _stored_if_free(target: Target, x: jax.Array) -> jax.Array:
    return _stored_but_on_gpu(target, x) if target.local or not target.cpu else x


def before_reads(x: jax.Array, reads: float, *, of: Side = "both") -> jax.Array:
    """A kernel's input, after an `end_pass` if so many `reads` of each cell pay for one."""
    if reads < LEAST_READS:
        return x
    step = _stored_but_on_gpu if reads >= LEAST_READS_IF_COPIED else _stored_if_free
    return _take(step, x, of)


def _sealed(target: Target, x: jax.Array) -> jax.Array:
    """Workaround `takes_sums_apart`, for every release.

    XLA:CPU hands a reduction to the YNNPACK library, with the arithmetic that leads to it. The
    library takes no slices, so each term is stored for it: 28 arrays, for a 7x7 filter before a
    layer norm. And where a sum has several uses, XLA may add it all up again for each.
    """
    if not target.cpu or x.dtype not in (jnp.float32, jnp.float64, jnp.bfloat16, jnp.float16):
        return x
    # The library lacks this op, so it takes nothing from before it. No bit is dropped.
    x = lax.reduce_precision(x, _ALL_BITS.nexp, _ALL_BITS.nmant)
    # XLA counts a division as too costly to repeat, and cannot see that this one is by 1.
    return x / lax.optimization_barrier(jnp.ones((), x.dtype))


def seal(x: jax.Array, *, of: Side = "value") -> jax.Array:
    """`x`, whose terms are combined once, and in one loop.

    Unlike a fence, this lets the next step join that loop: a filter of 3 before a ReLU would take
    1.6 times as long. What is sealed must come from arithmetic, since a CPU's division would flush
    a copied subnormal number to 0.
    """
    return _take(_sealed, x, of)


def apart(
    target: Target,
    kernel: Callable[[Sequence[jax.Array]], jax.Array],
    arrays: Sequence[jax.Array],
    unused: jax.Array,
    name: str,
) -> jax.Array:
    """`kernel(arrays)`, which shares no step with a kernel of other arrays or of another `name`.

    Given two kernels that compute the same value for each tap, XLA would compute it once, and store
    it for all taps. `unused` is any array of the result's type. Plain barriers would not do: this
    is the workaround `merges_through_barriers`, for every release.
    """
    if not target.gpu:  # XLA:CPU merges no steps through a conditional
        return lax.cond(lax.optimization_barrier(True), lambda: kernel(arrays), lambda: unused)
    # Each barrier holds a number of its own, and must keep it.
    number = np.uint32(zlib.crc32(name.encode()))
    hidden, tied = lax.optimization_barrier((number, list(arrays)))
    return jnp.where(hidden == number, kernel(tied), unused)
