"""A plain function that every transform sees, standing in for the form that is compiled.

An exact mean compares and splits bits, and a move of bfloat16 goes through integers. Neither has
a derivative or a transpose, but each has a plain twin, equal up to rounding, that does.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad

from jaxshape._jax.dispatch import arrays_of
from jaxshape._jax.lowering import ANYWHERE, Settings, Target, lower_by, under_settings
from jaxshape._jax.ops import batch_by

Result = TypeVar("Result")
# A function from arrays to a list of arrays.
_Flat: TypeAlias = Callable[..., list[jax.Array]]

_stand_in_p = Primitive("jaxshape_stand_in")
_stand_in_p.multiple_results = True


def stand_in(
    plain: Callable[..., Result] | None,
    on_target: Callable[..., Result],
    *args: object,
    batches: bool = True,
    transposes: bool = False,
) -> Result:
    """`on_target(target, *args)`, with the derivatives of `plain(*args)`, or with None, zero ones.

    Both return the same pytree of types, and close over no tracer.

    Args:
        plain: What transforms see.
        on_target: What the compiler sees.
        args: Pytrees, whose leaves need not all be arrays.
        batches: Whether `on_target` works under `vmap`. If not, `plain` is needed, to run there.
        transposes: Whether a gradient runs the transpose of `on_target`, not that of `plain`. This
            only matters where a `custom_jvp` rule applies the stand-in to tangents.
    """
    # `unpack(*arrays)` gives `args` back.
    arrays, unpack = arrays_of(lambda *given: given, *args)
    typed = plain or functools.partial(on_target, ANYWHERE)
    traced, shapes = jax.make_jaxpr(lambda *xs: typed(*unpack(*xs)), return_shape=True)(*arrays)
    if plain and traced.is_high and not transposes:
        # Under JAX_REMAT3 the `jvp` of a checkpoint recomputes nothing. So `plain` runs out here,
        # where a gradient meets it directly, and XLA drops it from any other program.
        def of_args(target: Target, _: Result, given: Sequence[object]) -> Result:
            return on_target(target, *given)

        return stand_in(lambda twin, _: twin, of_args, plain(*args), args, batches=batches)
    results = _stand_in_p.bind(
        *arrays,
        plain=plain and (lambda *xs: jax.tree.leaves(plain(*unpack(*xs)))),
        on_target=lambda target, *xs: jax.tree.leaves(on_target(target, *unpack(*xs))),
        batches=batches,
        transposes=transposes,
        types=tuple(traced.out_avals),
        settings=Settings.current(),
    )
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def of_some(
    fn: Callable[..., Result], args: Sequence[jax.Array], varied: Sequence[int]
) -> Callable[..., Result]:
    """`fn` as a function of the arguments whose numbers are `varied`. The rest stay at `args`."""

    def partial(*chosen: jax.Array) -> Result:
        new = dict(zip(varied, chosen, strict=True))
        return fn(*(new.get(k, arg) for k, arg in enumerate(args)))

    return partial


@under_settings
def _jvp(
    primals: Sequence[jax.Array], tangents: Sequence[object], **parameters: Any
) -> tuple[list[jax.Array], list[object]]:
    results = _stand_in_p.bind(*primals, **parameters, settings=Settings.current())
    if parameters["plain"] is None:
        return results, [ad.Zero(t.to_tangent_aval()) for t in parameters["types"]]
    varied = [k for k, tangent in enumerate(tangents) if type(tangent) is not ad.Zero]
    plain = of_some(parameters["plain"], primals, varied)
    _, derivatives = jax.jvp(plain, [primals[k] for k in varied], [tangents[k] for k in varied])
    return results, derivatives


@under_settings
def _transpose(
    cotangents: Sequence[jax.Array],
    *args: Any,
    plain: _Flat | None,
    on_target: _Flat,
    transposes: bool,
    **_: object,
) -> list[jax.Array | None]:
    if plain is None:
        return [None] * len(args)
    varied = [k for k, arg in enumerate(args) if ad.is_undefined_primal(arg)]
    at = [ad.zeros_like_aval(arg.aval) if k in varied else arg for k, arg in enumerate(args)]
    given = list(map(ad.instantiate_zeros, cotangents))

    def pull(fn: _Flat, at: list[jax.Array], given: list[jax.Array]) -> Sequence[jax.Array]:
        _, backward = jax.vjp(of_some(fn, at, varied), *(at[k] for k in varied))
        return backward(given)

    def pull_on_target(target: Target, *lists: list[jax.Array]) -> Sequence[jax.Array]:
        return pull(functools.partial(on_target, target), *lists)

    pull_plain = functools.partial(pull, plain)
    if transposes:
        results = stand_in(pull_plain, pull_on_target, at, given)
    else:
        results = pull_plain(at, given)
    pulled = {k: x for k, x in zip(varied, results, strict=True) if x.dtype != jax.dtypes.float0}
    return [pulled.get(k) for k in range(len(args))]


@under_settings
def _batch(
    args: Sequence[jax.Array],
    dims: Sequence[int | None],
    *,
    plain: _Flat | None,
    on_target: _Flat,
    batches: bool,
    transposes: bool,
    **_: object,
) -> tuple[list[jax.Array], list[int]]:
    def on_target_of_each(target: Target, *xs: jax.Array) -> list[jax.Array]:
        return jax.vmap(functools.partial(on_target, target), tuple(dims))(*xs)

    plain_of_each = None if plain is None else jax.vmap(plain, tuple(dims))
    if batches:
        arrays = map(jnp.asarray, args)
        results = stand_in(plain_of_each, on_target_of_each, *arrays, transposes=transposes)
    else:
        assert plain_of_each
        results = plain_of_each(*args)
    return results, [0] * len(results)


_stand_in_p.def_abstract_eval(lambda *_, types, **__: types)
ad.primitive_jvps[_stand_in_p] = _jvp
ad.primitive_transposes[_stand_in_p] = _transpose
batch_by(_stand_in_p, _batch)
lower_by(_stand_in_p, lambda target, *args, on_target, **_: on_target(target, *args))
