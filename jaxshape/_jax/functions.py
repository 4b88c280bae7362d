"""A user's function, as it is at the call.

A function may change between calls with nothing to show for it, so it is traced at each one. The
arrays that it reaches become data, and the trace's own structure picks the compiled program. So an
unchanged function compiles once, new weights need no compiling, and no cache holds the function.

A trace does not show a custom derivative, which is Python that runs later. So no cached program has
one. Where no derivative can be taken, such rules are cut out. Elsewhere, the program is made anew.
"""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax
from jax.extend import core

from jaxshape._jax.dispatch import compiled
from jaxshape._jax.traces import Fingerprint, calls_back, without_rules

_MOST_PROGRAMS = 256

_shared: dict[Hashable, Any] = {}
# Programs that hold on to something of their function's live only as long as it does.
_owned: dict[int, dict[Hashable, Any]] = {}

# Under `jit` this returns a tracer, though it is given none.
_zero = jax.jit(lambda: 0)


def _transformed(operands: Any) -> bool:
    """Whether a transform sees a call on `operands`. `jit` sees even one that has none."""
    return any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((operands, _zero())))


class Traced:
    """`fn` of arguments of `types`, which came from `given`. `results` has its results' types."""

    def __init__(self, given: Any, fn: Callable[..., Any], *types: Any) -> None:
        # The new lambda keeps JAX from serving an earlier trace.
        closed, shapes = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(*types)
        self._closed, self._tree = closed, jax.tree.structure(shapes)
        self._owner = getattr(given, "__self__", given)
        self.results = jax.tree.unflatten(self._tree, closed.out_avals)

    @property
    def calls_back(self) -> bool:
        """Whether the function holds a callback."""
        return calls_back(self._closed.jaxpr)

    def run(self, program: Callable[..., Any], data: Any, *static: Any) -> Any:
        """`program(fn, data, *static)`, compiled. There `fn` is a pytree of its arrays."""
        consts, tree = self._closed.consts, self._tree
        jaxpr = self._closed.jaxpr
        jaxpr = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
        transformed = _transformed((consts, data))
        if not transformed:
            jaxpr = without_rules(jaxpr)
        found = Fingerprint(jaxpr)

        def fn(*args: Any) -> Any:
            evaluate = core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, []))
            return jax.tree.unflatten(tree, evaluate(*jax.tree.leaves(args)))

        def with_fn(both: Any, *rest: Any) -> Any:
            return program(jax.tree_util.Partial(fn, both[0]), both[1], *rest)

        with_fn.__name__ = program.__name__
        hides_rules = transformed and not found.shows_all_rules
        # A callback may refer to the function's owner, which a cache would then keep for ever.
        if hides_rules or self.calls_back:
            return compiled(with_fn)((consts, data), *static)
        cache = self._cache(found.keeps_user_objects)
        key = program, tree, found.key
        cache[key] = jitted = cache.pop(key, None) or compiled(with_fn)
        if len(cache) > _MOST_PROGRAMS:
            del cache[next(iter(cache))]
        return jitted((consts, data), *static)

    def _cache(self, keeps_user_objects: bool) -> dict[Hashable, Any]:
        # A pytree is rebuilt for each set of weights, so its programs must outlive it.
        if not keeps_user_objects or not jax.tree_util.all_leaves([self._owner]):
            return _shared
        if (key := id(self._owner)) not in _owned:
            try:
                weakref.finalize(self._owner, functools.partial(_owned.pop, key))
            except TypeError:  # it takes no weak reference
                return {}
        return _owned.setdefault(key, {})
