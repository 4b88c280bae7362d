"""A function of scalars, traced once, which a view keeps until it is computed."""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxshape._jax.shardings import off_mesh
from jaxshape._jax.traces import Fingerprint
from jaxshape._types.dims import Shape, rough
from jaxshape._types.dtypes import DType
from jaxshape._types.values import PyTree

Trace: TypeAlias = core.Jaxpr


class CellFunction:
    """The trace of a function. It takes the arrays that the function closed over, and then cells.

    It is part of a view's pytree structure, so `jit` compares it. Two are equal only if their
    derivatives are sure to be.
    """

    def __init__(self, jaxpr: core.Jaxpr) -> None:
        self._jaxpr = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])

    def __call__(self, *args: jax.Array) -> jax.Array:
        (result,) = core.jaxpr_as_fun(core.ClosedJaxpr(self._jaxpr, []))(*args)
        return jnp.asarray(result)

    @functools.cached_property
    def _key(self) -> Hashable:
        found = Fingerprint(self._jaxpr)
        return found.key if found.shows_all_rules else id(self)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CellFunction) and self._key == other._key


class TracedOnCells:
    """`fn` of scalars of `types`: its trace, the `constants` that it closes over, its `result`."""

    def __init__(self, fn: Callable[..., PyTree], types: Sequence[jax.ShapeDtypeStruct]) -> None:
        with off_mesh():  # The new lambda keeps JAX from serving an earlier trace.
            closed, shapes = jax.make_jaxpr(lambda *cells: fn(*cells), return_shape=True)(*types)
        self.function = CellFunction(closed.jaxpr)
        self.constants: list[jax.Array] = list(map(jnp.asarray, closed.consts))
        self.result = jax.tree.unflatten(jax.tree.structure(shapes), closed.out_avals)
        self.width = width_of(closed.jaxpr)


# XLA fuses none of these into a loop over cells, even where they only take scalars.
_LOOPS = "while", "scan"


def _within(equations: Iterable[core.JaxprEqn]) -> Iterator[core.JaxprEqn]:
    """`equations`, and all that are nested in them."""
    for eqn in equations:
        yield eqn
        for inner in core.jaxprs_in_params(eqn.params):
            yield from _within(inner.eqns)


def _on_cells(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """The equations that depend on the arguments, and not just on what a function closes over."""
    varying = set(jaxpr.invars)
    for eqn in jaxpr.eqns:
        if any(isinstance(atom, core.Var) and atom in varying for atom in eqn.invars):
            varying.update(eqn.outvars)
            yield eqn


def _shapes(atoms: Iterable[core.Var | core.Literal]) -> list[Shape]:
    return [getattr(atom.aval, "shape", ()) for atom in atoms]


def _is_plain(eqn: core.JaxprEqn) -> bool:
    is_opaque = eqn.primitive.name in _LOOPS or eqn.primitive.name.endswith("callback")
    return not is_opaque and not eqn.effects and not any(_shapes([*eqn.invars, *eqn.outvars]))


def width_of(jaxpr: core.Jaxpr) -> int | None:
    """The largest array that a trace makes for one cell; None if it is plain scalar arithmetic."""
    if all(map(_is_plain, _within(jaxpr.eqns))):
        return None
    sizes = [1]
    for eqn in _within(_on_cells(jaxpr)):
        sizes += [math.prod(map(rough, shape)) for shape in _shapes(eqn.outvars)]
        if eqn.primitive.name == "scan":
            sizes.append(rough(eqn.params["length"]))  # its gradient keeps each trip
    return max(sizes)


# Roughly how many instructions each primitive takes, if it is not one of the long series.
_STEPS = {
    **dict.fromkeys(["add", "add_any", "sub", "mul", "neg", "abs", "sign", "max", "min"], 1),
    **dict.fromkeys(["eq", "ne", "lt", "le", "gt", "ge", "and", "or", "xor", "not", "select_n"], 1),
    **dict.fromkeys(["integer_pow", "square", "floor", "ceil", "is_finite", "shift_left"], 1),
    **dict.fromkeys(["convert_element_type", "bitcast_convert_type", "broadcast_in_dim"], 0),
    **dict.fromkeys(["div", "exp", "exp2", "sqrt", "rsqrt"], 10),
}
_STEPS_OF_SERIES = 40


def cost_of(jaxpr: core.Jaxpr) -> int:
    """Roughly how many instructions a trace of scalars takes."""
    leaves = (eqn for eqn in _within(jaxpr.eqns) if not any(core.jaxprs_in_params(eqn.params)))
    return sum(_STEPS.get(eqn.primitive.name, _STEPS_OF_SERIES) for eqn in leaves)


def trace_of(fn: Callable[..., jax.Array], dtypes: Sequence[DType]) -> Trace:
    """The trace of `fn`, on a scalar of each of `dtypes`."""
    with off_mesh():
        return jax.make_jaxpr(fn)(*(jax.ShapeDtypeStruct((), dtype) for dtype in dtypes)).jaxpr


def has_slopes(jaxpr: Trace) -> bool:
    """Whether its gradient is just the cotangent times a derivative, even if that cotangent is NaN.

    A choice may keep the cotangent out, and a custom rule may do anything with it.
    """
    chooses = any(eqn.primitive.name in ("select_n", "cond") for eqn in _within(jaxpr.eqns))
    return not chooses and Fingerprint(jaxpr).shows_all_rules
