"""Rules of the user's own function in `reduce_windows`."""

import inspect
from collections.abc import Callable, Sequence

import jax

from jaxshape._core.call import Arg, Call
from jaxshape._jax import meshes
from jaxshape._jax.functions.programs import Traced
from jaxshape._jax.meshes import ArrayType, Typed, type_of
from jaxshape._rolling.plan.statistics import NAME
from jaxshape._rolling.table import REDUCERS
from jaxshape._types.dims import Ints
from jaxshape._types.dtypes import DType
from jaxshape._types.values import PyTree


def _check_takes_two(arg: Arg, fn: Callable[..., object]) -> None:
    name = str(getattr(fn, "__name__", "")).removeprefix("nan")
    name = {"amax": "max", "amin": "min", "average": "mean"}.get(name, name)
    packages = str(getattr(fn, "__module__", "")).split(".")
    if name in REDUCERS and ("numpy" in packages or "special" in packages):
        raise arg.error(f"is a function of one array, not two; pass reduce={name!r}", TypeError)
    try:
        inspect.signature(fn).bind(None, None)
    except TypeError:
        problem = f"must take two arrays; for a statistic, pass one of {tuple(REDUCERS)}"
        raise arg.error(problem, TypeError) from None
    except ValueError:  # it has no signature to check
        pass


def _cell_type(x: Typed, axis: Ints, dtype: DType) -> ArrayType:
    """The type of `x` with one cell along `axis`."""
    shape = x.shape or (1,)
    axes = Call(NAME, x.shape).arg("axis", axis).axes(len(shape))
    return meshes.kernel_type(x, tuple(1 if a in axes else n for a, n in enumerate(shape)), dtype)


def combining(fn: Callable[..., object], x: PyTree, axis: Ints) -> Traced:
    """The user's function, traced on one cell of each window. Its results give the dtypes."""
    leaves, tree = jax.tree.flatten(x)
    arg = Call(NAME, leaves[0].shape).arg("reduce", fn)
    _check_takes_two(arg, fn)

    def traced_in(dtypes: Sequence[DType]) -> tuple[Traced, list[DType]]:
        with meshes.kernel_context(*leaves):
            types = [_cell_type(y, axis, dtype) for y, dtype in zip(leaves, dtypes, strict=True)]
            cell = jax.tree.unflatten(tree, types)
            traced = Traced(fn, fn, cell, cell)
        results = jax.tree.leaves(traced.results)
        same_tree = jax.tree.structure(traced.results) == tree  # type: ignore[operator]
        if not same_tree or [y.shape for y in results] != [y.shape for y in types]:
            raise arg.error(
                "must combine two arrays element by element, and return one array of their shape"
            )
        return traced, [result.dtype for result in results]

    given = [type_of(leaf).dtype for leaf in leaves]
    traced, promoted = traced_in(given)
    if promoted == given:
        return traced
    traced, returned = traced_in(promoted)
    if returned != promoted:
        raise arg.error(f"must return the dtype that it is given, {promoted}", TypeError)
    return traced
