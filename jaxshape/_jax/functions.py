"""A user's function, as it is at the call.

A function may change between calls with nothing to show for it, so it is traced at each one. The
arrays that it reaches become data, and the trace's own structure picks the compiled program. So an
unchanged function compiles once, new weights need no compiling, and no cache holds the function.
"""

import functools
import os
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxshape._jax.dispatch import cache_key, compiled

_MOST_PROGRAMS = 256
# Derivative rules that are defined in these packages hold no state.
_TRUSTED = tuple(
    os.path.dirname(path) + os.sep for path in (jax.__file__, os.path.dirname(__file__))
)

_shared: dict[Hashable, Any] = {}
# Programs that hold on to something of their function's live only as long as it does.
_owned: dict[int, dict[Hashable, Any]] = {}


class _Fingerprint:
    """A key that is equal for traces that compute the same."""

    def __init__(self, jaxpr: Any) -> None:
        self.holds = False  # an array inside a nested jit, a callback or a rule
        self.has_rules = False  # the user's own derivatives, which a trace does not show
        self.key = self._of_jaxpr(jaxpr)

    def _of_jaxpr(self, jaxpr: Any) -> Hashable:
        numbers: dict[Any, int] = {}

        def name(atom: Any) -> Hashable:
            if isinstance(atom, core.Literal):
                return atom.aval, self._of_array(atom.val)
            return atom.aval, numbers.setdefault(atom, len(numbers))

        inputs = tuple(map(name, (*jaxpr.constvars, *jaxpr.invars)))
        steps = tuple(
            (eqn.primitive, tuple(map(name, (*eqn.invars, *eqn.outvars))), self._of_settings(eqn))
            for eqn in jaxpr.eqns
        )
        return inputs, steps, tuple(map(name, jaxpr.outvars))

    def _of_settings(self, eqn: Any) -> Hashable:
        settings = eqn.params
        if eqn.primitive.name in ("custom_jvp_call", "custom_vjp_call"):
            body = settings["call_jaxpr"]
            if not (body.jaxpr.debug_info.func_filename or "").startswith(_TRUSTED):
                self.holds = self.has_rules = True
            settings = {"call_jaxpr": body}
        return tuple((name, self._of(value)) for name, value in settings.items())

    def _of(self, value: Any) -> Hashable:
        if isinstance(value, core.ClosedJaxpr):
            return self._of_jaxpr(value.jaxpr), tuple(map(self._of_array, value.consts))
        if isinstance(value, core.Jaxpr):
            return self._of_jaxpr(value)
        if isinstance(value, tuple | list):
            return type(value), *map(self._of, value)
        if callable(value) and not isinstance(value, type):
            self.holds |= not str(getattr(value, "__module__", "")).startswith("jaxshape.")
        return cache_key(value)

    def _of_array(self, value: Any) -> Hashable:
        self.holds |= np.size(value) > 256
        return id(value) if isinstance(value, jax.Array) else cache_key(np.asarray(value))


class Traced:
    """`fn` of arguments of `types`, which came from `given`. `results` has its results' types."""

    def __init__(self, given: Any, fn: Callable[..., Any], *types: Any) -> None:
        # The new lambda keeps JAX from serving an earlier trace.
        closed, shapes = jax.make_jaxpr(lambda *args: fn(*args), return_shape=True)(*types)
        self._closed, self._tree = closed, jax.tree.structure(shapes)
        self._owner = getattr(given, "__self__", given)
        self.results = jax.tree.unflatten(self._tree, closed.out_avals)

    def run(self, program: Callable[..., Any], data: Any, *static: Any) -> Any:
        """`program(fn, data, *static)`, compiled. There `fn` is a pytree of its arrays."""
        consts, tree = self._closed.consts, self._tree
        jaxpr = self._closed.jaxpr
        jaxpr = jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])
        found = _Fingerprint(jaxpr)
        derived = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves((consts, data)))

        def fn(*args: Any) -> Any:
            evaluate = core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, []))
            return jax.tree.unflatten(tree, evaluate(*jax.tree.leaves(args)))

        def with_fn(both: Any, *rest: Any) -> Any:
            return program(jax.tree_util.Partial(fn, both[0]), both[1], *rest)

        with_fn.__name__ = program.__name__
        cache = {} if found.has_rules and derived else self._cache(found.holds)
        key = program, tree, found.key
        cache[key] = jitted = cache.pop(key, None) or compiled(with_fn)
        if len(cache) > _MOST_PROGRAMS:
            del cache[next(iter(cache))]
        return jitted((consts, data), *static)

    def _cache(self, holds: bool) -> dict[Hashable, Any]:
        # A pytree is rebuilt for each set of weights, so its programs must outlive it.
        if not holds or not jax.tree_util.all_leaves([self._owner]):
            return _shared
        if (key := id(self._owner)) not in _owned:
            try:
                weakref.finalize(self._owner, functools.partial(_owned.pop, key))
            except TypeError:  # it takes no weak reference
                return {}
        return _owned.setdefault(key, {})
