"""`unfold`."""

import jax
from jax.typing import ArrayLike

from jaxshape._core import fills
from jaxshape._core.call import Call, hints_at_torch
from jaxshape._core.inputs import as_array
from jaxshape._geometry.operands import Windowed
from jaxshape._geometry.plan.arguments import Padding, PadMode, Tail, WindowAxis, Windowing
from jaxshape._geometry.plan.windows import check_even, check_positions
from jaxshape._jax import meshes
from jaxshape._jax.dispatch import compiled
from jaxshape._sharding.entry import read_move
from jaxshape._types.dims import Ints
from jaxshape._types.values import Fill
from jaxshape._windows.kernels import ops
from jaxshape._windows.plan import checks


@hints_at_torch
def unfold(
    x: ArrayLike,
    axis: Ints,
    size: Ints,
    step: Ints = 1,
    *,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadMode = "constant",
    fill_value: ArrayLike = 0,
    tail: Tail = "drop",
    window_axis: WindowAxis = "last",
) -> jax.Array:
    """Sliding windows of `x`.

    Each windowed axis comes to count the windows, and gains an axis for the elements of one. The
    gradient is `fold`, with reflected or wrapped padding added back to its source.

    Args:
        x: The array. A 0-d one counts as length 1.
        axis: The axis to slide along, or a tuple of them for N-d windows. `size`, `step` and
            `dilation` then take one integer for all, or one each.
        size: The elements in a window.
        step: The distance from one window to the next.
        dilation: The distance from one element of a window to the next.
        padding: `"valid"` for none; `"same"` for `ceil(n / step)` windows, with an odd element of
            padding after, as in `lax`; `"centered"` for as many, with that element before, as in
            pandas and SciPy; `"causal"` for windows that end at each element; an integer; or
            `(low, high)`. With a tuple of axes: a string, an integer, or one string, integer or
            pair per axis. A negative amount crops, before any padding is made.
        pad_mode: `"constant"`, `"reflect"`, `"symmetric"`, `"edge"` or `"wrap"`, as in `jnp.pad`;
            or one per axis. Through any but the first, a gradient of -0.0 may become 0.0.
        fill_value: The constant to pad with, which `x`'s dtype must hold. It may be traced.
        tail: What to do with elements after the last whole window. `"drop"` them; `"pad"` until a
            window reaches the end; `"shift"` one more window back so that it ends at the edge; or
            raise an `"error"`.
        window_axis: Where the new axes go, in the order of `axis`: `"last"`, or `"adjacent"` to
            follow the last windowed axis.

    Examples:
        >>> js.unfold(jnp.arange(7), 0, 3, 2).tolist()
        [[0, 1, 2], [2, 3, 4], [4, 5, 6]]
        >>> js.unfold(jnp.arange(1, 6), 0, 2, 2, tail="pad").tolist()
        [[1, 2], [3, 4], [5, 0]]
        >>> images = jnp.zeros((8, 32, 32, 3))
        >>> js.unfold(images, (1, 2), 3, padding="same", window_axis="adjacent").shape
        (8, 32, 32, 3, 3, 3)
    """
    x = as_array("unfold", "x", x)
    asked = Windowing(axis, size, step, dilation, padding, pad_mode, tail, window_axis)
    return _unfold((x, fills.fill_of("unfold", x, fill_value)), asked)


@compiled
def _unfold(data: tuple[jax.Array, Fill], asked: Windowing) -> jax.Array:
    given, fill = data
    call = Call("unfold", given.shape)
    x = given if given.ndim else given[None]
    geometry = checks.unfold(call, asked)
    check_positions(call, geometry)
    check_even(call, asked, geometry, x)
    spec = meshes.spec_of(x)
    spec[geometry.taps_at : geometry.taps_at] = [None] * len(geometry.axes)
    windows = read_move(ops.unfold, geometry, spec, Windowed(x, geometry.axes, fill))
    return windows if given.ndim else windows[0]
