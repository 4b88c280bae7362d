"""`view`, and the rest of `View`: reading and writing, and how JAX and Python see one."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import PrecisionLike
from jax.typing import ArrayLike

from jaxshape._core import fills
from jaxshape._core.inputs import as_array
from jaxshape._jax.dispatch import is_traced
from jaxshape._jax.weak_types import weakly
from jaxshape._rolling.table import REDUCERS
from jaxshape._views.api.arithmetic import as_expression
from jaxshape._views.api.reductions import ViewReductions
from jaxshape._views.plan import expressions, packing, steps
from jaxshape._views.plan.einsum import labels_added
from jaxshape._views.plan.expressions import check_written
from jaxshape._views.plan.packing import Packed, Skeleton
from jaxshape._views.run import evaluation, folds, products, programs
from jaxshape._views.run.programs import as_data
from jaxshape._views.types.chain import Viewed
from jaxshape._views.types.expression import Expression
from jaxshape._windows.api.fold import LazyWindows
from jaxshape._windows.run import FoldData, FoldSettings

_INSTEAD = (
    "call .get() for its values; or write v.map(fn) for a function of one element at a time, such "
    "as jnp.exp; for a function of whole windows, such as jnp.median, use a method such as "
    "v.median(axis), or call js.map_windows on the array that it views"
)
# For each of torch's methods that has another name here, what to write.
_TORCHS_METHODS = {
    "unsqueeze": ".expand_dims(axis)",
    "permute": ".transpose(axes)",
    "contiguous": ".get(), if you need an array; a view reshapes without it",
    "view": ".reshape(shape)",
    "expand": ".broadcast_to(shape)",
    "flatten": ".reshape(shape)",
    "dim": ".ndim",
    "float": ".astype(jnp.float32)",
    "amax": ".max(axis)",
    "amin": ".min(axis)",
}


def view(x: "ArrayLike | View") -> "View":
    """A lazy view of `x`, to chain and then to compute on, read or write through.

    Like `x.at[...]` it is pure: a write returns a new array, which `jit` makes in place when `x`
    is donated or no longer needed. Given a view, it returns that view.

    Examples:
        >>> js.view(jnp.zeros((3, 3), int)).diagonal(1).set(7).tolist()
        [[0, 7, 0], [0, 0, 7], [0, 0, 0]]
        >>> js.view(jnp.arange(1_000_000)).unfold(0, 3).select(0, 500).get().tolist()
        [500, 501, 502]
    """
    if isinstance(x, View):
        return x
    return View(Expression((Viewed.of(jnp.asarray(as_array("view", "x", x))),)), fresh=True)


class _NamesTheWayOut(type):
    """All that `jnp.exp(view)` says of its argument is its class. So the class says the rest.

    `__jax_array__` could raise that, but with it `array - view` never reaches `__rsub__`.
    """

    def __repr__(cls) -> str:
        return f"<class 'jaxshape.View', which is lazy: {_INSTEAD}>"


class View(ViewReductions, LazyWindows, metaclass=_NamesTheWayOut):
    """What [`view`][jaxshape.view] returns: a lazy array. It is not to be built directly.

    A method that rearranges takes the arguments of the function of its name, and raises its errors.
    Those methods, `map`, `astype` and the operators `+ - * / // % ** & | ^ ~ << >> < <= > >= == !=`
    and `abs` give another view, and compute nothing. Only a reduction, `get`, a write or
    [`einsum`][jaxshape.einsum] does.

    A view is a pytree, so it passes through `jit`, `checkpoint` and a loop's carry. Only its arrays
    are leaves, so `jit` traces again for each Python index or number in it, and for each `map` that
    holds a custom derivative, such as `jax.nn.relu`'s.

    For export: a view whose strides are symbolic, such as the diagonal of a matrix of symbolic
    size, is built. A reduction over an axis of symbolic length reads each window in full, and
    cannot be a quantile. Over such an axis, `prod` has no gradient.

    Examples:
        >>> x = jnp.array([1, 4, 2, 8])
        >>> w = js.view(x).unfold(0, 3, padding="same", pad_mode="edge")
        >>> abs(w - x[:, None]).sum(-1).tolist()
        [3, 5, 8, 6]
    """

    __slots__ = ()

    def get(self) -> jax.Array:
        """The values. It costs what this view holds, whatever the steps before it would.

        Examples:
            >>> js.view(jnp.arange(6).reshape(2, 3)).flip(1).transpose().get().tolist()
            [[2, 5], [1, 4], [0, 3]]
        """
        return evaluation.get(self._expression)

    def set(self, values: ArrayLike) -> jax.Array:
        """A new array with `values` in the viewed elements. Raises if an element is shown twice.

        `values` broadcast to `shape`, and their dtype is treated as `x.at[...].set` treats it. With
        JAX 0.10, a CPU copies a bfloat16 array even if it is donated.

        Examples:
            >>> js.view(jnp.arange(5)).narrow(0, 1, 2).set(0).tolist()
            [0, 0, 0, 3, 4]
        """
        cells = expressions.distinct_cells(self._call("set"), self._writable("set"))
        return programs.write((as_data(cells), self._written("set", values)))

    def add(self, values: "ArrayLike | View") -> jax.Array:
        """A new array with `values` added to the viewed elements. Overlaps sum.

        Narrow floats add in float32. Integers wrap as `+` does, so cast to a wider type first.
        `values` may be a view, which is not built.

        Examples:
            >>> js.view(jnp.zeros(5, int)).unfold(0, 3).add(1).tolist()
            [1, 2, 3, 2, 1]
        """
        fills.check_numbers(self._call("add"), self.dtype)
        if isinstance(values, View):
            cell = values._expression.type
            whole = jax.ShapeDtypeStruct(values.shape, cell.dtype, weak_type=cell.weak_type)
            check_written(self._call("add"), whole, self._writable("add").x, adds=True)
            return self.add_einsum("...->...", values, precision="highest")
        return programs.add((as_data(self._writable("add")), self._written("add", values)))

    def add_einsum(
        self, subscripts: str, *operands: "ArrayLike | View", precision: PrecisionLike = None
    ) -> jax.Array:
        """`add` of what [`einsum`][jaxshape.einsum] would give, which is never built.

        Through windows this is a transposed convolution, or splatting. `precision` is `einsum`'s.
        Products are taken in the array's dtype if that is wider, so narrow integers do not wrap.
        A computed operand is built if it is no larger than its arrays. Otherwise the products are
        taken element by element, at full precision.

        Examples:
            >>> windows = js.view(jnp.zeros(5, int)).unfold(0, 3, 2)
            >>> windows.add_einsum("i,t->it", jnp.array([1, 10]), jnp.array([1, 2, 3])).tolist()
            [1, 2, 13, 20, 30]
        """
        given = [as_expression("view.add_einsum", "operands", one) for one in operands]
        chain = self._writable("add_einsum")
        if all(map(expressions.may_be_built, given)):
            chains = [chain, *map(evaluation.as_chain, given)]
            return programs.add_einsum(list(map(as_data, chains)), subscripts, precision)
        shapes, types = [one.shape for one in given], [one.type.scalar for one in given]
        labels = labels_added(chain, subscripts, shapes, types, precision)
        return products.add_through(self._call("add_einsum"), chain, given, labels)

    def apply(self, fn: Callable[[jax.Array], ArrayLike]) -> jax.Array:
        """A new array with `fn` applied to the viewed elements. Raises if one is shown twice.

        Examples:
            >>> js.view(jnp.arange(4)).unfold(0, 1, 2).apply(lambda v: v + 10).tolist()
            [10, 1, 12, 3]
        """
        call = self._call("apply")
        data = as_data(expressions.distinct_cells(call, self._writable("apply")))
        call.arg("fn", fn).check_callable()
        return programs.write((data, self._written("apply", fn(programs.get_nearest(data)))))

    def __repr__(self) -> str:
        try:
            expression = self._expression
        except (TypeError, ValueError):  # a transform has changed its arrays
            return f"View(of {', '.join(map(_described, _flatten(self)[0]))})"
        where = steps.why_no_strides(expression)
        if where is None:
            offset = "<traced>" if is_traced(self.offset) else self.offset
            where = f"strides={self.strides}, offset={offset}"
        shapes = dict.fromkeys(str(chain.x.shape) for chain in expression.operands if chain.x.ndim)
        arrays = " and ".join(shapes) or "()"
        return f"View(shape={self.shape}, dtype={self.dtype}, {where}, of shape {arrays})"

    def _refuse(self, instead: str) -> NoReturn:
        raise TypeError(f"{self!r} is lazy, and not an array: {instead}")

    def _not_an_array(self, *args: Any, **kwargs: object) -> NoReturn:
        self._refuse(_INSTEAD)

    __array__ = __iter__ = __float__ = __int__ = __complex__ = _not_an_array

    def __bool__(self) -> NoReturn:
        self._refuse("write v.any() or v.all(), and & or | for `and` or `or`")

    if not TYPE_CHECKING:  # or a type checker would take any name for a member

        def __getattr__(self, name: str) -> object:
            if name in REDUCERS and not REDUCERS[name].takes_pair:  # which has no method of its own
                return functools.partial(self._reduced, name)
            if name in _TORCHS_METHODS:
                raise AttributeError(f"{name} is torch's spelling; write {_TORCHS_METHODS[name]}")
            if isinstance(vars(np).get(name), np.ufunc):
                raise AttributeError(f"a View has no method {name}(): {_INSTEAD}")
            return object.__getattribute__(self, name)  # which raises its own error again

    def __matmul__(self, other: object) -> NoReturn:
        self._refuse("write js.einsum for a matrix product, or call .get() for its values")

    __rmatmul__ = __matmul__

    def _folded(self, data: FoldData, settings: FoldSettings) -> jax.Array:
        if zeros := folds.zeros_to_add_to(self._expression, data, settings):
            return weakly(View(Expression((zeros,))).add(self), self._expression.type.scalar)
        return evaluation.run(folds.fold, self._expression, settings, data)

    def _writable(self, method: str) -> Viewed:
        """The chain that `method` writes through."""
        expressions.check_bare(self._call(method), self._expression)
        return self._expression.operands[0]

    def _written(self, method: str, given: object) -> jax.Array | np.ndarray:
        """The values for `method` to write, once checked."""
        call = self._call(method)
        array = as_array(call.name, "values", given)
        check_written(call, array, self._writable(method).x, adds=method == "add")
        return array


def _described(leaf: object) -> str:
    return jax.typeof(leaf).str_short() if isinstance(leaf, jax.Array | np.ndarray) else repr(leaf)


def _flatten(view: View) -> tuple[Sequence[object], tuple[Skeleton, bool]]:
    held = view._held if isinstance(view._held, Packed) else packing.packed(view._held)
    return held.arrays, (held.skeleton, view._fresh)


def _unflatten(structure: tuple[Skeleton, bool], arrays: Iterable[object]) -> View:
    skeleton, fresh = structure
    return View(Packed(tuple(arrays), skeleton), fresh)


jax.tree_util.register_pytree_node(View, _flatten, _unflatten)
