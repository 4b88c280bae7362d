"""The part of `View` that does arithmetic, which gives another view."""

import operator
from collections.abc import Callable
from typing import Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jaxshape._core.inputs import as_array
from jaxshape._views.api.chain import ViewSteps
from jaxshape._views.plan import expressions
from jaxshape._views.run import computed
from jaxshape._views.types.chain import Viewed
from jaxshape._views.types.expression import Expression, Number

Operand: TypeAlias = ArrayLike | ViewSteps


def as_expression(name: str, argument: str, value: object) -> Expression:
    """A view, an array or a number, which is the `argument` of the function `name`."""
    if isinstance(value, ViewSteps):
        return value._expression
    array = as_array(name, argument, value)
    if isinstance(value, int | float | complex):
        return Expression((Viewed.of(Number.as_array(value)),))
    return Expression((Viewed.of(jnp.asarray(array)),))


class ViewArithmetic(ViewSteps):
    """The operators. Each is that of `jax.Array`, traced on one element of each side."""

    __slots__ = ()
    __array_priority__ = 1000  # so that NumPy leaves `array - view` to the view

    def map(self, fn: Callable[..., ArrayLike], *others: Operand) -> Self:
        """`fn` of one element of this view and of each of `others`, which broadcast together.

        `fn` sees one element at a time, so `.map(jnp.median)` changes nothing. For a function of
        whole windows, use [`map_windows`][jaxshape.map_windows].

        The result is lazy, with two exceptions. Constant padding builds it, if `fn` holds arrays.
        And it is built at once if `fn` closes over an array that is typed with a mesh (by
        `shard_map` or Explicit axes), and also has a collective or a side effect, or passes
        something of that array to a custom derivative. To avoid that, give `fn` as a pytree, such
        as an Equinox module or `jax.tree_util.Partial(fn, table)`.

        Args:
            fn: Any JAX function from scalars to one scalar. It is traced now, and arrays that it
                closes over get gradients. It is fastest if it is plain arithmetic: one that loops,
                or that holds or makes any array but a scalar, runs on built blocks of the view,
                which may take twice as long as building it whole. If its own arrays are very wide,
                a mesh may then gather a split axis. It may make no weights of its own: call a layer
                of Flax's linen once before.
            others: Views, arrays and numbers.

        Examples:
            >>> w = js.view(jnp.array([1, -2, 3, -4])).unfold(0, 2)
            >>> (w > 0).map(jnp.where, w, 0).get().tolist()
            [[1, 0], [0, 3], [3, 0]]
        """
        call = self._call("map")
        call.arg("fn", fn).check_callable()
        given = [as_expression(call.name, "others", other) for other in others]
        try:
            return type(self)(computed.applied(call, fn, [self._expression, *given]))
        except (TypeError, ValueError, IndexError) as error:  # such as for an axis of a scalar
            error.add_note(
                ".map gives fn one element at a time: for whole windows, use map_windows"
            )
            raise

    def astype(self, dtype: DTypeLike) -> Self:
        """The values in `dtype`, as `jnp.astype` gives them."""
        expressions.check_dtype(self._call("astype"), dtype)
        return self._unary("astype", lambda cell: cell.astype(dtype))

    def _unary(self, name: str, fn: Callable[[jax.Array], jax.Array]) -> Self:
        return type(self)(computed.applied(self._call(name), fn, [self._expression]))

    def _binary(self, fn: Callable[..., jax.Array], left: object, right: object) -> Self:
        call = self._call(f"__{fn.__name__.rstrip('_')}__")
        both = [as_expression(call.name, "other", side) for side in (left, right)]
        return type(self)(computed.applied(call, fn, both, is_product=fn is operator.mul))

    def __neg__(self) -> Self:
        return self._unary("__neg__", operator.neg)

    def __pos__(self) -> Self:
        return self._unary("__pos__", operator.pos)

    def __abs__(self) -> Self:
        return self._unary("__abs__", operator.abs)

    def __invert__(self) -> Self:
        return self._unary("__invert__", operator.invert)

    def __pow__(self, other: Operand) -> Self:
        if isinstance(other, int | np.integer):  # which jnp turns into multiplications
            return self._unary("__pow__", lambda cell: cell**other)
        return self._binary(operator.pow, self, other)

    def __rpow__(self, other: Operand) -> Self:
        return self._binary(operator.pow, other, self)

    def __add__(self, other: Operand) -> Self:
        return self._binary(operator.add, self, other)

    def __radd__(self, other: Operand) -> Self:
        return self._binary(operator.add, other, self)

    def __sub__(self, other: Operand) -> Self:
        return self._binary(operator.sub, self, other)

    def __rsub__(self, other: Operand) -> Self:
        return self._binary(operator.sub, other, self)

    def __mul__(self, other: Operand) -> Self:
        return self._binary(operator.mul, self, other)

    def __rmul__(self, other: Operand) -> Self:
        return self._binary(operator.mul, other, self)

    def __truediv__(self, other: Operand) -> Self:
        return self._binary(operator.truediv, self, other)

    def __rtruediv__(self, other: Operand) -> Self:
        return self._binary(operator.truediv, other, self)

    def __floordiv__(self, other: Operand) -> Self:
        return self._binary(operator.floordiv, self, other)

    def __rfloordiv__(self, other: Operand) -> Self:
        return self._binary(operator.floordiv, other, self)

    def __mod__(self, other: Operand) -> Self:
        return self._binary(operator.mod, self, other)

    def __rmod__(self, other: Operand) -> Self:
        return self._binary(operator.mod, other, self)

    def __and__(self, other: Operand) -> Self:
        return self._binary(operator.and_, self, other)

    def __rand__(self, other: Operand) -> Self:
        return self._binary(operator.and_, other, self)

    def __or__(self, other: Operand) -> Self:
        return self._binary(operator.or_, self, other)

    def __ror__(self, other: Operand) -> Self:
        return self._binary(operator.or_, other, self)

    def __xor__(self, other: Operand) -> Self:
        return self._binary(operator.xor, self, other)

    def __rxor__(self, other: Operand) -> Self:
        return self._binary(operator.xor, other, self)

    def __lshift__(self, other: Operand) -> Self:
        return self._binary(operator.lshift, self, other)

    def __rlshift__(self, other: Operand) -> Self:
        return self._binary(operator.lshift, other, self)

    def __rshift__(self, other: Operand) -> Self:
        return self._binary(operator.rshift, self, other)

    def __rrshift__(self, other: Operand) -> Self:
        return self._binary(operator.rshift, other, self)

    def __lt__(self, other: Operand) -> Self:
        return self._binary(operator.lt, self, other)

    def __le__(self, other: Operand) -> Self:
        return self._binary(operator.le, self, other)

    def __gt__(self, other: Operand) -> Self:
        return self._binary(operator.gt, self, other)

    def __ge__(self, other: Operand) -> Self:
        return self._binary(operator.ge, self, other)

    def _compared(self, fn: Callable[..., jax.Array], other: object) -> Self:
        # As for an array, `view == None` is just False.
        if hasattr(other, "shape") or isinstance(other, int | float | complex | list | tuple):
            return self._binary(fn, self, other)
        return NotImplemented

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        return self._compared(operator.eq, other)

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        return self._compared(operator.ne, other)

    __hash__ = object.__hash__
