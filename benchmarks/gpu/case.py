"""One piece of work, in jaxshape and in plain JAX."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

# A traced index or shift.
INDEX = jax.ShapeDtypeStruct((), jnp.int32)


@dataclass(frozen=True)
class Case:
    """`ours` beside each form in `plain`, by name, which is as exact.

    Each of `args` is a shape of floats, which have gradients, or the whole type of other data.
    """

    name: str
    args: tuple
    ours: Callable
    plain: dict[str, Callable]
    # Forms that people write, but that break a rule of the contract. They are shown, and no bound.
    inexact: dict[str, Callable] = field(default_factory=dict)
    on_view: bool = False  # it computes on a view, so the bounds on scratch hold
    formula: bool = False  # it is arithmetic on a view, which has bounds of its own
    keeps_moments: bool = False  # between axes, so its bound in bfloat16 is another
    is_exact_mean: bool = False  # so its estimate may be a little longer
    most_launches: int | None = None  # of the forward pass
    differentiable: bool = True
    # The manual lists the work that may do each of these.
    atomic_gradient: bool = False  # add in no fixed order
    loops: bool = False
    branches: bool = False  # hold a conditional

    @property
    def floats(self):
        """The places of the arguments that are only shapes."""
        return [k for k, arg in enumerate(self.args) if not hasattr(arg, "dtype")]

    def program(self, fn, dtype, gradient):
        """One of the forms, or its gradient for all floats, and then the types of its arguments."""
        types = [
            jax.ShapeDtypeStruct(tuple(arg), dtype) if k in self.floats else arg
            for k, arg in enumerate(self.args)
        ]
        if not gradient:
            return fn, *types

        def backward(cotangent, *args):
            pulled = jax.vjp(fn, *args)[1](cotangent)
            return [pulled[k] for k in self.floats]

        return backward, jax.eval_shape(fn, *types), *types


def wide(fn):
    """`fn` in float32, as jaxshape adds narrow floats. Its first argument gives the dtype."""

    def widened(*args):
        floats = (x.astype(jnp.float32) if x.dtype == args[0].dtype else x for x in args)
        result = fn(*floats)
        return result.astype(args[0].dtype) if result.dtype == jnp.float32 else result

    return widened


def all_wide(forms):
    """Each of `forms`, in float32."""
    return {name.removeprefix("plain:"): wide(fn) for name, fn in forms.items()}
