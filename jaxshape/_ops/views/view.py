"""`view`, and the half of `View` that ends a chain: in a read, a write or a reduction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import PrecisionLike
from jax.typing import ArrayLike

from jaxshape._ops.views import programs
from jaxshape._ops.views.chain import ViewSteps
from jaxshape._ops.views.programs import as_data
from jaxshape._plan import values as value_plan
from jaxshape._plan.inputs import as_array
from jaxshape._plan.views import reductions
from jaxshape._plan.views.repeats import check_distinct
from jaxshape._types.dims import Ints
from jaxshape._types.view import Viewed


def view(x: ArrayLike) -> "View":
    """A lazy view of `x`, to chain and then to compute on, read or write through.

    Like `x.at[...]` it is pure: a write returns a new array, which `jit` makes in place when `x`
    is donated or no longer needed.

    Examples:
        >>> js.view(jnp.zeros((3, 3), int)).diagonal(1).set(7).tolist()
        [[0, 7, 0], [0, 0, 7], [0, 0, 0]]
        >>> js.view(jnp.arange(1_000_000)).unfold(0, 3).select(0, 500).get().tolist()
        [500, 501, 502]
    """
    return View(Viewed.of(jnp.asarray(as_array("view", "x", x))), _fresh=True)


@dataclass(frozen=True, repr=False, eq=False)
class View(ViewSteps):
    """What [`view`][jaxshape.view] returns; not to be built directly.

    Each method that returns a view takes the arguments of the function of its name, raises its
    errors, and touches no data.
    """

    def get(self) -> jax.Array:
        """The values. It costs what this view holds, whatever the steps before it would.

        Examples:
            >>> js.view(jnp.arange(6).reshape(2, 3)).flip(1).transpose().get().tolist()
            [[2, 5], [1, 4], [0, 3]]
        """
        return programs.get(as_data(self._view))

    def set(self, values: ArrayLike) -> jax.Array:
        """A new array with `values` in the viewed cells. Raises if a cell is shown twice.

        `values` broadcast to `shape`, and their dtype is treated as `x.at[...].set` treats it.

        Examples:
            >>> js.view(jnp.arange(5)).narrow(0, 1, 2).set(0).tolist()
            [0, 0, 0, 3, 4]
        """
        check_distinct(self._call("set"), self._view.stages)
        return programs.write((as_data(self._view), self._written("set", values)))

    def add(self, values: ArrayLike) -> jax.Array:
        """A new array with `values` added to the viewed cells. Overlaps sum.

        Narrow floats add in float32. Integers wrap as `+` does, so cast to a wider type first.

        Examples:
            >>> js.view(jnp.zeros(5, int)).unfold(0, 3).add(1).tolist()
            [1, 2, 3, 2, 1]
        """
        value_plan.check_numbers(self._call("add"), self.dtype)
        return programs.add((as_data(self._view), self._written("add", values)))

    def add_einsum(
        self, subscripts: str, *operands: "ArrayLike | View", precision: PrecisionLike = None
    ) -> jax.Array:
        """`add` of what [`einsum`][jaxshape.einsum] would give, which is never built.

        Through windows this is a transposed convolution, or splatting. `precision` is `einsum`'s.

        Examples:
            >>> windows = js.view(jnp.zeros(5, int)).unfold(0, 3, 2)
            >>> windows.add_einsum("i,t->it", jnp.array([1, 10]), jnp.array([1, 2, 3])).tolist()
            [1, 2, 13, 20, 30]
        """
        views = as_operands("view.add_einsum", (self, *operands))
        return programs.add_einsum(views, subscripts, precision)

    def apply(self, fn: Callable[[jax.Array], ArrayLike]) -> jax.Array:
        """A new array with the viewed cells set to `fn(values)`. Raises if a cell is shown twice.

        Examples:
            >>> js.view(jnp.arange(4)).unfold(0, 1, 2).apply(lambda v: v + 10).tolist()
            [10, 1, 12, 3]
        """
        call, data = self._call("apply"), as_data(self._view)
        check_distinct(call, self._view.stages)
        call.arg("fn", fn).check_callable()
        return programs.write((data, self._written("apply", fn(programs.get_nearest(data)))))

    def sum(self, axis: Ints | None = None, *, keepdims: bool = False) -> jax.Array:
        """The sum over `axis`, or over all. Like the other reductions, it builds no windows.

        Examples:
            >>> js.view(jnp.arange(6)).unfold(0, 3).sum(-1).tolist()
            [3, 6, 9, 12]
        """
        return self._reduced("sum", axis, keepdims)

    def mean(self, axis: Ints | None = None, *, keepdims: bool = False) -> jax.Array:
        """The mean over `axis`, as exact as that of [`reduce_windows`][jaxshape.reduce_windows]."""
        return self._reduced("mean", axis, keepdims)

    def max(self, axis: Ints | None = None, *, keepdims: bool = False) -> jax.Array:
        """The maximum over `axis`. Its gradient goes to the first cell that attains it."""
        return self._reduced("max", axis, keepdims)

    def min(self, axis: Ints | None = None, *, keepdims: bool = False) -> jax.Array:
        """The minimum over `axis`. Its gradient goes to the first cell that attains it."""
        return self._reduced("min", axis, keepdims)

    def var(self, axis: Ints | None = None, *, keepdims: bool = False, ddof: int = 0) -> jax.Array:
        """The variance over `axis`, which divides by the number of cells less `ddof`."""
        return self._reduced("var", axis, keepdims, ddof)

    def std(self, axis: Ints | None = None, *, keepdims: bool = False, ddof: int = 0) -> jax.Array:
        """The root of `var`. Its gradient is 0 where all cells are equal."""
        return self._reduced("std", axis, keepdims, ddof)

    def __repr__(self) -> str:
        where = "padded"
        if len(self._view.stages) == 1:
            offset = "<traced>" if isinstance(self.offset, jax.core.Tracer) else self.offset
            where = f"strides={self.strides}, offset={offset}"
        array = self._view.x.shape
        return f"View(shape={self.shape}, dtype={self.dtype}, {where}, of shape {array})"

    def _not_an_array(self, *args: Any, **kwargs: object) -> NoReturn:
        raise TypeError(f"{self!r} is lazy, and not an array: call .get() for its values")

    __array__ = __jax_array__ = __iter__ = __neg__ = _not_an_array
    __add__ = __sub__ = __mul__ = __truediv__ = __matmul__ = __pow__ = _not_an_array
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rmatmul__ = __rpow__ = _not_an_array

    def _written(self, method: str, given: object) -> jax.Array | np.ndarray:
        """The values for `method` to write, once checked."""
        call = self._call(method)
        array = as_array(call.name, "values", given)
        value_plan.check_written(call, array, self._view.x, adds=method == "add")
        return array

    def _reduced(self, name: str, axis: Ints | None, keepdims: bool, ddof: int = 0) -> jax.Array:
        call = self._call(name)
        value_plan.check_numbers(call, self.dtype)
        how, reduced = reductions.statistic(call, name, axis, ddof)
        return programs.reduce(as_data(self._view), how, reduced, bool(keepdims))


def as_operands(name: str, operands: Sequence[ArrayLike | View]) -> list[Viewed]:
    """Arrays and views, as a program's data."""
    views = (x if isinstance(x, View) else view(as_array(name, "operands", x)) for x in operands)
    return [as_data(one._view) for one in views]


# jit and the jnp functions flatten their arguments first, so this is where they meet a view.
jax.tree_util.register_pytree_node(View, View._not_an_array, View._not_an_array)
