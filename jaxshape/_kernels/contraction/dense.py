"""A contraction in which no window overlaps another, as a plain call of `jnp.einsum`.

Nothing is gained by reading such views in place. Called as the program is traced, and not when it
is lowered, `jnp.einsum` is also seen by every transform, such as a policy of `jax.checkpoint`.
"""

import string
from collections.abc import Sequence

import jax
from jax import lax

from jaxshape._kernels.contraction import choice, terms
from jaxshape._kernels.views import strided
from jaxshape._kernels.views.lines import has_lines, lines_of, shown
from jaxshape._types.contraction import Contraction, Labels
from jaxshape._types.dims import Shape
from jaxshape._types.layout import Layout


def suits(c: Contraction) -> bool:
    """Whether `jnp.einsum` would add as widely as is promised, within the bound on scratch."""
    if 0 in c.sizes or len(c.sizes) > len(string.ascii_letters):
        return False
    if any(terms.only_moving(term).repeats() for term in c.terms):
        return False
    # It sums a label that only one operand has in the result's dtype, however narrow.
    if c.dtype != c.product_accumulator and c.summed_alone:
        return False
    return c.summed | c.labels(-1) <= c.held and choice.fits_built(c)


def _built(x: jax.Array, layout: Layout) -> jax.Array:
    """What `layout` shows of `x`. Windows are left to `unfold`, which suits each back end."""
    if not has_lines(layout):
        return strided.read(x, layout, layout.origin)
    lines, backward = lines_of(layout, layout.origin)
    cells, places = shown(x, lines, unfolds=True)
    cells = lax.broadcast_in_dim(cells, layout.shape, places)
    return lax.rev(cells, backward) if backward else cells


def run(c: Contraction, labels: Labels, arrays: Sequence[jax.Array]) -> jax.Array:
    """The sum, with the axes of each operand in the order that `labels` gives."""

    def word(own: Shape) -> str:
        return "".join(string.ascii_letters[label] for label in own)

    words, operands = [], []
    for term, (x, given) in enumerate(zip(arrays, labels.operands, strict=True)):
        # A repeated label is a diagonal already, and one that broadcasts needs no axis.
        layout, moving = c.terms[term], c.labels(term)
        own = tuple(k for k in dict.fromkeys(given) if k in moving or c.sizes[k] == 1)
        words.append(word(own))
        operands.append(_built(x, layout.with_axes([layout.axes[k] for k in own])))
    subscripts = f"{','.join(words)}->{word(labels.result)}"
    return terms.einsum(c, subscripts, operands, c.dtype)
