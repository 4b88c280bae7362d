"""The way from a public call to one cached, jitted program."""

import functools
from collections.abc import Callable
from typing import Generic, TypeGuard, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxshape._types.values import PyTree

Result = TypeVar("Result")
Value = TypeVar("Value")

_INT32 = range(-(2**31), 2**31)
# The metadata of a field of a dataclass that is a pytree, if that field holds no arrays.
STATIC = {"static": True}


def is_traced(x: object) -> TypeGuard[jax.Array]:
    """Whether `x` is an array that a transform stands in for."""
    return isinstance(x, jax.core.Tracer)


def cache_key(value: object) -> object:
    """A key that, unlike `==`, tells 1 from 1.0 and True, and 0.0 from -0.0."""
    kind = type(value)
    if kind is int or kind is str or value is None:
        return value
    if isinstance(value, list | tuple):
        return tuple(map(cache_key, value))
    if isinstance(value, float | complex):
        return kind, repr(value)
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, jax.Array) and not is_traced(value):
        return cache_key(np.asarray(value))
    try:
        return kind, hash(value), value
    except TypeError:
        return object()


@jax.tree_util.register_static
class Static(Generic[Value]):
    """A value that jit caches on, kept as the user wrote it for the sake of error messages."""

    __slots__ = ("key", "value")

    def __init__(self, value: Value) -> None:
        self.value = value
        self.key = cache_key(value)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.key == other.key


def static(value: Value) -> Value:
    """`value` as a part of a program's data that is not traced. The program gets `value` itself."""
    return cast(Value, Static(value))


def takes_constants(*arrays: object) -> bool:
    """Whether the Python numbers of an op on `arrays` are to be constants of its program.

    Under `jit` they are, so that XLA can fold them. Eagerly they are operands, so that a loop over
    them compiles once.
    """
    if not any(map(is_traced, arrays)):
        return False
    # An eager `grad` or `vmap` has tracers too, but makes none of a number.
    return is_traced(lax.stage(0))


def number(x: object, value: Value) -> Value:
    """An index or a shift for an op on `x`, as part of a program's data."""
    if isinstance(value, jax.Array):
        return value
    fits = type(value) is int and value in _INT32
    if fits and not takes_constants(x):
        return value
    return static(value)


def _unwrapped(leaf: object) -> object:
    return leaf.value if type(leaf) is Static else jnp.asarray(leaf)  # for jax.disable_jit


def compiled(function: Callable[..., Result]) -> Callable[..., Result]:
    """Jit a function of data, which is a pytree of arrays and `Static`s, then static arguments.

    Checks inside the function run once for each program.
    """

    def program(arguments: Static[tuple[object, ...]], data: PyTree) -> Result:
        data = jax.tree.map(_unwrapped, data, is_leaf=lambda leaf: type(leaf) is Static)
        return function(data, *arguments.value)

    program.__name__ = function.__name__.lstrip("_")
    jitted = jax.jit(program, static_argnums=0)
    return lambda data, *arguments: jitted(Static(arguments), data)


def _plain(value: object) -> bool:
    if type(value) is tuple:
        return all(map(_plain, value))
    return type(value) is int or type(value) is str or value is None


def remembered(plan: Callable[..., Result]) -> Callable[..., Result]:
    """Cache a plan that runs on every call, where its arguments are plain integers and strings."""
    cached = functools.lru_cache(1024)(plan)
    return lambda *args: cached(*args) if _plain(args) else plan(*args)


def arrays_of(
    fn: Callable[..., Result], *args: object
) -> tuple[list[jax.Array], Callable[..., Result]]:
    """The arrays in `args`, and `fn` as a function of those alone."""
    leaves, tree = jax.tree.flatten(args)
    count = len(leaves)
    fixed = {i: leaf for i, leaf in enumerate(leaves) if not isinstance(leaf, jax.Array)}

    def call(*arrays: jax.Array) -> Result:
        given = iter(arrays)
        merged = [fixed[i] if i in fixed else next(given) for i in range(count)]
        return fn(*jax.tree.unflatten(tree, merged))

    return [leaf for i, leaf in enumerate(leaves) if i not in fixed], call
