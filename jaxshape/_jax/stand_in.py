"""A plain function that every transform sees, standing in for the form that is compiled.

An exact mean compares and splits bits, and a move of bfloat16 goes through integers. Neither has
a derivative or a transpose, but each has a plain twin, equal up to rounding, that does.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from jaxshape._jax.settings import Settings, under_settings
from jaxshape._jax.target import ANYWHERE, Target, lower_by

_stand_in_p = Primitive("jaxshape_stand_in")
_stand_in_p.multiple_results = True


def arrays_of(fn: Callable[..., Any], *args: Any) -> tuple[list[jax.Array], Callable[..., Any]]:
    """The arrays in `args`, and `fn` as a function of those alone."""
    leaves, tree = jax.tree.flatten(args)
    count = len(leaves)
    fixed = {i: leaf for i, leaf in enumerate(leaves) if not isinstance(leaf, jax.Array)}

    def call(*arrays: jax.Array) -> Any:
        given = iter(arrays)
        merged = [fixed[i] if i in fixed else next(given) for i in range(count)]
        return fn(*jax.tree.unflatten(tree, merged))

    return [leaf for i, leaf in enumerate(leaves) if i not in fixed], call


def stand_in(
    plain: Callable[..., Any] | None,
    real: Callable[..., Any],
    *args: Any,
    batches: bool = True,
    transposes: bool = False,
) -> Any:
    """`real(target, *args)`, with the derivatives of `plain(*args)`, or with None, zero ones.

    Both return the same pytree of types, and close over no tracer.

    Args:
        plain: What transforms see.
        real: What the compiler sees.
        args: Pytrees, whose leaves need not all be arrays.
        batches: Whether `real` works under `vmap`. If not, `plain` must be given, to run there.
        transposes: Whether a gradient runs the transpose of `real`, and not that of `plain`. This
            only matters where a `custom_jvp` rule applies the stand-in to tangents.
    """
    # `unpack(*arrays)` gives `args` back.
    arrays, unpack = arrays_of(lambda *given: given, *args)
    typed = plain or functools.partial(real, ANYWHERE)
    traced, shapes = jax.make_jaxpr(lambda *xs: typed(*unpack(*xs)), return_shape=True)(*arrays)
    results = _stand_in_p.bind(
        *arrays,
        plain=plain and (lambda *xs: jax.tree.leaves(plain(*unpack(*xs)))),
        real=lambda target, *xs: jax.tree.leaves(real(target, *unpack(*xs))),
        batches=batches,
        transposes=transposes,
        types=tuple(traced.out_avals),
        settings=Settings.current(),
    )
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _of_some(fn: Callable[..., Any], args: Sequence[Any], places: Sequence[int]) -> Any:
    def partial(*chosen: jax.Array) -> Any:
        new = dict(zip(places, chosen, strict=True))
        return fn(*(new.get(place, arg) for place, arg in enumerate(args)))

    return partial


@under_settings
def _jvp(primals: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> Any:
    results = _stand_in_p.bind(*primals, **parameters, settings=Settings.current())
    if parameters["plain"] is None:
        return results, [ad.Zero(t.to_tangent_aval()) for t in parameters["types"]]
    places = [place for place, t in enumerate(tangents) if type(t) is not ad.Zero]
    at, along = ([values[place] for place in places] for values in (primals, tangents))
    return results, jax.jvp(_of_some(parameters["plain"], primals, places), at, along)[1]


@under_settings
def _transpose(
    cotangents: Sequence[Any], *args: Any, plain: Any, real: Any, transposes: bool, **_: Any
) -> list[Any]:
    if plain is None:
        return [None] * len(args)
    places = [place for place, arg in enumerate(args) if ad.is_undefined_primal(arg)]
    at = [ad.zeros_like_aval(arg.aval) if ad.is_undefined_primal(arg) else arg for arg in args]
    given = list(map(ad.instantiate_zeros, cotangents))

    def pull(fn: Callable[..., Any], at: Sequence[Any], given: list[Any]) -> Any:
        return jax.vjp(_of_some(fn, at, places), *(at[place] for place in places))[1](given)

    def pull_real(target: Target, at: Sequence[Any], given: list[Any]) -> Any:
        return pull(functools.partial(real, target), at, given)

    pull_plain = functools.partial(pull, plain)
    results = stand_in(pull_plain, pull_real, at, given) if transposes else pull_plain(at, given)
    pulled = zip(places, results, strict=True)
    found = {place: x for place, x in pulled if x.dtype != jax.dtypes.float0}
    return [found.get(place) for place in range(len(args))]


@under_settings
def _batch(
    args: Sequence[Any],
    dims: Any,
    *,
    plain: Any,
    real: Any,
    batches: bool,
    transposes: bool,
    **_: Any,
) -> Any:
    def each(target: Target, *xs: jax.Array) -> Any:
        return jax.vmap(functools.partial(real, target), tuple(dims))(*xs)

    plain = plain and jax.vmap(plain, tuple(dims))
    if batches:
        results = stand_in(plain, each, *map(jnp.asarray, args), transposes=transposes)
    else:
        results = plain(*args)
    return results, [0] * len(results)


def _evaluate(*args: Any, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return jax.jit(lambda *xs: _stand_in_p.bind(*xs, **parameters))(*args)


_stand_in_p.def_impl(_evaluate)
_stand_in_p.def_abstract_eval(lambda *_, types, **__: types)
ad.primitive_jvps[_stand_in_p] = _jvp
ad.primitive_transposes[_stand_in_p] = _transpose
batching.primitive_batchers[_stand_in_p] = _batch
lower_by(_stand_in_p, lambda target, *args, real, **_: real(target, *args))
