"""The arguments of `nn.local_attention`, as its steps hand them on."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax.lax import PrecisionLike

from jaxshape._types.dims import Ints
from jaxshape._types.dtypes import DType

Border: TypeAlias = Literal["omit", "shift", "wrap"]


class Inputs(NamedTuple):
    """Those that are data."""

    query: jax.Array
    key: jax.Array
    value: jax.Array
    bias: jax.Array | None
    where: jax.Array | None
    segment_ids: jax.Array | None
    mask: jax.Array | None
    query_start: jax.Array | None
    scale: jax.Array | None
    sinks: jax.Array | None
    dropout_rng: jax.Array | None

    @property
    def dtype(self) -> DType:
        """That of the result."""
        return jnp.result_type(self.query, self.key, self.value)


class Asked(NamedTuple):
    """Those that are static, as the user gave them."""

    size: Ints
    dilation: Ints
    step: Ints
    causal: bool | Sequence[bool]
    border: Border | Sequence[Border]
    soft_cap: float | None
    dropout_rate: float
    broadcast_dropout: bool
    return_residual: bool
    precision: PrecisionLike


class Queries(NamedTuple):
    """What each query has. Every array starts with (batch, *positions), or broadcasts to that."""

    query: jax.Array
    mask: jax.Array | None  # (batch, queries, heads, keys)


class Keys(NamedTuple):
    """What each key has. Every array starts with (batch, *positions)."""

    key: jax.Array
    value: jax.Array
    where: jax.Array | None
    segment_ids: jax.Array | None
