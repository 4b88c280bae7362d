"""The part of `View` that reduces, which gives an array."""

from string import ascii_letters

import jax
from jax import lax

from jaxshape._core.call import methods_hint_at_torch
from jaxshape._core.fills import check_numbers
from jaxshape._rolling.plan.statistics import check_where, with_settings
from jaxshape._rolling.table import REDUCERS
from jaxshape._rolling.types import Interpolation
from jaxshape._types.dims import Ints
from jaxshape._views.api.arithmetic import Operand, ViewArithmetic, as_expression
from jaxshape._views.plan import reductions
from jaxshape._views.run import evaluation, programs
from jaxshape._views.run.evaluation import Wanted
from jaxshape._views.run.programs import as_data


@methods_hint_at_torch
class ViewReductions(ViewArithmetic):
    """The reductions. None builds the whole view, and nor does any gradient."""

    __slots__ = ()

    def sum(
        self, axis: Ints | None = None, *, keepdims: bool = False, where: Operand | None = None
    ) -> jax.Array:
        """The sum over `axis`, or over all. Like the other reductions, it builds no windows.

        Args:
            axis: One axis or several.
            keepdims: Whether they stay, with a length of 1.
            where: A view or an array of booleans that broadcasts to this one. A false element has
                no part in the result or the gradient, even if it is NaN. Where no element is left,
                a sum is 0, a product 1, a maximum the lowest value, and a mean, a variance or a
                quantile NaN, or 0 if the result's dtype is an integer.

        Examples:
            >>> w = js.view(jnp.arange(6)).unfold(0, 3)
            >>> w.sum(-1).tolist()
            [3, 6, 9, 12]
            >>> (w * w).sum(-1, where=w % 2 == 1).tolist()
            [1, 10, 9, 34]
        """
        return self._reduced("sum", axis, keepdims=keepdims, where=where)

    def prod(
        self, axis: Ints | None = None, *, keepdims: bool = False, where: Operand | None = None
    ) -> jax.Array:
        """The product over `axis`. Unless it slides, its gradient builds blocks of the view."""
        return self._reduced("prod", axis, keepdims=keepdims, where=where)

    def mean(
        self, axis: Ints | None = None, *, keepdims: bool = False, where: Operand | None = None
    ) -> jax.Array:
        """The mean over `axis`.

        That of equal elements is their value. After arithmetic on floats, it is as accurate as
        `jnp`'s.
        """
        return self._reduced("mean", axis, keepdims=keepdims, where=where)

    def max(
        self, axis: Ints | None = None, *, keepdims: bool = False, where: Operand | None = None
    ) -> jax.Array:
        """The maximum over `axis`. Its gradient goes to the first element that attains it."""
        return self._reduced("max", axis, keepdims=keepdims, where=where)

    def min(
        self, axis: Ints | None = None, *, keepdims: bool = False, where: Operand | None = None
    ) -> jax.Array:
        """The minimum over `axis`. Its gradient goes to the first element that attains it."""
        return self._reduced("min", axis, keepdims=keepdims, where=where)

    def var(
        self,
        axis: Ints | None = None,
        *,
        keepdims: bool = False,
        ddof: int = 0,
        where: Operand | None = None,
    ) -> jax.Array:
        """The variance over `axis`, which divides by the number of elements less `ddof`.

        It has the range of `reduce_windows`. Unless it slides, even equal elements may overflow
        from 1e24, as in `jnp.var`.
        """
        return self._reduced("var", axis, keepdims=keepdims, where=where, ddof=ddof)

    def std(
        self,
        axis: Ints | None = None,
        *,
        keepdims: bool = False,
        ddof: int = 0,
        where: Operand | None = None,
    ) -> jax.Array:
        """The root of `var`. Its gradient is 0 where all elements are equal."""
        return self._reduced("std", axis, keepdims=keepdims, where=where, ddof=ddof)

    def any(
        self, axis: Ints | None = None, *, keepdims: bool = False, where: Operand | None = None
    ) -> jax.Array:
        """Whether any element along `axis` is true, or is not 0."""
        return self._reduced("any", axis, keepdims=keepdims, where=where)

    def all(
        self, axis: Ints | None = None, *, keepdims: bool = False, where: Operand | None = None
    ) -> jax.Array:
        """Whether every element along `axis` is true, or is not 0."""
        return self._reduced("all", axis, keepdims=keepdims, where=where)

    def logsumexp(
        self, axis: Ints | None = None, *, keepdims: bool = False, where: Operand | None = None
    ) -> jax.Array:
        """The logarithm of the sum of exponentials over `axis`, with no overflow on the way."""
        return self._reduced("logsumexp", axis, keepdims=keepdims, where=where)

    def count(
        self, axis: Ints | None = None, *, keepdims: bool = False, where: Operand | None = None
    ) -> jax.Array:
        """How many elements `where` leaves along `axis`, be they true or false, padding or not."""
        return self._reduced("count", axis, keepdims=keepdims, where=where)

    def argmax(
        self, axis: Ints | None = None, *, keepdims: bool = False, where: Operand | None = None
    ) -> jax.Array:
        """The place of the first maximum. Over several axes, places count row by row.

        Elements that `where` leaves out keep their places. If none is left, it is -1.

        Examples:
            >>> js.view(jnp.array([[1, 5, 2], [7, 0, 9]])).unfold((0, 1), 2).argmax((2, 3)).tolist()
            [[2, 3]]
        """
        return self._reduced("argmax", axis, keepdims=keepdims, where=where)

    def argmin(
        self, axis: Ints | None = None, *, keepdims: bool = False, where: Operand | None = None
    ) -> jax.Array:
        """The place of the first minimum, counted as in `argmax`."""
        return self._reduced("argmin", axis, keepdims=keepdims, where=where)

    def median(
        self,
        axis: Ints | None = None,
        *,
        keepdims: bool = False,
        where: Operand | None = None,
        method: Interpolation = "linear",
    ) -> jax.Array:
        """The `quantile` at 0.5. torch's median is that of `method="lower"`."""
        return self._reduced("median", axis, keepdims=keepdims, where=where, method=method)

    def quantile(
        self,
        q: float,
        axis: Ints | None = None,
        *,
        keepdims: bool = False,
        where: Operand | None = None,
        method: Interpolation = "linear",
    ) -> jax.Array:
        """The quantile over `axis`, with `q` and `method` as in `reduce_windows`.

        Where the reduction cannot slide, it takes one pass over the view for each bit of the dtype.

        Examples:
            >>> js.view(jnp.array([4.0, 1.0, 3.0, 9.0])).unfold(0, 3).quantile(0.25, -1).tolist()
            [2.0, 2.0]
        """
        return self._reduced("quantile", axis, keepdims=keepdims, where=where, q=q, method=method)

    def _reduced(
        self,
        name: str,
        axis: Ints | None = None,
        *,
        keepdims: bool = False,
        where: object = None,
        ddof: int = 0,
        q: float | None = None,
        method: Interpolation = "linear",
    ) -> jax.Array:
        """The reduction that has `name` in the table."""
        call, expression = self._call(name), self._expression
        check_numbers(call, self.dtype)
        how = with_settings(call, REDUCERS[name], ddof, q, method)
        reduced = reductions.reduced_labels(call, how, axis, self.dtype, where is not None)
        kept, mask = tuple(label for label in range(self.ndim) if label not in reduced), None
        if where is not None:
            mask = as_expression(call.name, "where", where)
            check_where(call.arg("where", where), mask.type.dtype, mask.shape, [self.shape])
        elif name == "sum" and (pair := reductions.factors(how, reduced, expression)):
            every, left = ascii_letters[: self.ndim], "".join(ascii_letters[k] for k in kept)
            chains, subscripts = list(map(as_data, pair)), f"{every},{every}->{left}"
            total = programs.einsum(chains, subscripts, "auto", "highest", None, None)
            return lax.expand_dims(total, reduced) if keepdims else total
        return evaluation.reduce(expression, Wanted(how, kept, reduced if keepdims else ()), mask)
