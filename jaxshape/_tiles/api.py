"""`map_windows` and `map_tiles`: a function of each window, a batch of windows at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from jax.typing import ArrayLike

from jaxshape._core import fills
from jaxshape._core.call import hints_at_torch
from jaxshape._geometry.plan.arguments import (
    Padding,
    PadMode,
    PadModeOrOmit,
    Tail,
    WindowAxis,
    Windowing,
)
from jaxshape._jax.dispatch import static
from jaxshape._tiles.plan import maps as plan
from jaxshape._tiles.plan import tiles
from jaxshape._tiles.plan.tiles import Crop
from jaxshape._tiles.run import maps as run_maps
from jaxshape._tiles.run import tiles as run_tiles
from jaxshape._types.dims import Ints
from jaxshape._types.values import PyTree
from jaxshape._windows.plan.weights import Weights, as_weights

# An array, or a pytree of them.
Result = TypeVar("Result")


@hints_at_torch
def map_windows(
    fn: Callable[..., Result],
    x: ArrayLike | Mapping[str, PyTree],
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
    batch_size: int | None = None,
    args: Sequence[object] = (),
) -> Result:
    """Call `fn` on each window of `x`, holding one batch of windows at a time.

    The gradient recomputes each batch, so it holds one batch too. Stacking the results may turn a
    bfloat16 or float8 NaN into another NaN.

    An eager call traces `fn`, which takes about a millisecond for a small one. An eager gradient or
    `vmap` also compiles each time if `fn` holds a custom derivative (such as `jax.nn.relu`'s), a
    `jax.checkpoint` or linear algebra; so does any eager call if it holds a callback, such as
    `jax.debug.print`. So in a hot loop, use `jit`.

    Args:
        fn: A pure function of one window, which is a slice of `x` with `x`'s rank. It may return a
            pytree. It is traced at each call, so a module's new weights are seen, and it is
            compiled again only if it computes something else. Under `jit` that trace happens once.
        x: The array, or a dict of arrays that agree along `axis`; `fn` gets the same structure.
            A list or a tuple of arrays is stacked into one, with a warning.
        axis: As in [`unfold`][jaxshape.unfold], like the other arguments that place the windows.
            `window_axis` has no effect, since a window keeps the axes of `x`.
        size: The elements in a window.
        step: The distance from one window to the next.
        batch_size: How many windows `fn` is vectorised over. By default, about as many as take
            the memory of `x`. At 1 it is not vectorised, as in `lax.map`.
        args: Further arguments of `fn`, such as weights, which are data and have gradients.

    Returns:
        The results, stacked on new leading axes, one per windowed axis.

    Examples:
        >>> js.map_windows(jnp.median, jnp.array([1.0, 9.0, 2.0, 4.0, 3.0]), 0, 3).tolist()
        [2.0, 4.0, 3.0]
    """
    asked = Windowing(axis, size, step, dilation, padding, pad_mode, tail, window_axis)
    mapped = plan.mapped("map_windows", fn, x, args, asked, batch_size)
    inputs = run_maps.MapInputs(mapped.x, fills.fill_of_each("map_windows", mapped.x, fill_value))
    return mapped.fn.run(run_maps.map_windows, inputs, mapped.geometries, mapped.batch)


@hints_at_torch
def map_tiles(
    fn: Callable[..., Result],
    x: ArrayLike | Mapping[str, PyTree],
    axis: Ints,
    size: Ints,
    step: Ints,
    *,
    dilation: Ints = 1,
    padding: Padding = "valid",
    pad_mode: PadModeOrOmit = "constant",
    fill_value: ArrayLike = 0,
    tail: Tail = "shift",
    window_axis: WindowAxis = "last",
    weights: Weights = None,
    crop: Crop = 0,
    batch_size: int | None = None,
    args: Sequence[object] = (),
) -> Result:
    """Tiled inference: call `fn` on each tile of `x`, and blend the results by a weighted mean.

    It holds one batch of tiles at a time, in the gradient too. The mean of integers is a float.

    The blend has the range of a weighted mean in [`fold`][jaxshape.fold]: for large linear tiles,
    cotangents overflow from 1e33. With `weights` by name it rounds at each tile, so may overflow
    within a few units in the last place of the largest float. If one part of a complex number is
    not finite, both may become NaN. A gradient of -0.0 may become 0.0.

    Args:
        fn: A pure function of one tile, used as in [`map_windows`][jaxshape.map_windows]. Each leaf
            of its result keeps the tiled axes in their places, and is blended on its own. A leaf
            may scale those axes, as in super-resolution or a strided backbone, or lack a margin of
            up to `crop`, as after a valid convolution. To tell which, `fn` is then also traced on
            tiles of other sizes, and a result that follows the tile in neither way raises.
        x: The array, or a dict of arrays that agree along `axis`; `fn` gets the same structure.
            A list or a tuple of arrays is stacked into one, with a warning.
        axis: As in [`unfold`][jaxshape.unfold], like the other arguments that place the tiles.
            `window_axis` has no effect, since a tile keeps the axes of `x`.
        size: The elements in a tile. With `tail="shift"`, a shorter axis is padded at both ends by
            `pad_mode`, and the result cropped. A network of several layers then differs from
            itself run whole, whatever the `crop`: use `pad_mode="omit"`.
        pad_mode: As in `unfold`, or `"omit"` to give `fn` a shorter axis as it is.
        step: The distance from one tile to the next.
        fill_value: The constant to pad with, and the result where no weight lands.
        weights: The weight of each element of a tile, with an entry of the shape per tiled axis; 0
            keeps even a NaN out. Or a name, which is never 0: `"gaussian"` has a sigma of an eighth
            of the tile and a floor of 0.001, as in MONAI, and `"linear"` is
            `2 * min(i + 1, size - i) / (size + 1)`, multiplied over the axes. Weights are those of
            the input's whole tile. Each element of a scaled or cropped result takes the nearest.
        crop: The margin of each tile that `fn` gets wrong, in elements of `x`: an integer, or for
            each axis an integer or `(low, high)`. A causal network has `(reach, 0)` on a lone
            axis, or `[(reach, 0)]` on a tuple of one. It is left out of the blend, except at the
            array's own border. If it is at least a convolutional network's reach, the result is
            that of the network run whole. What `fn` cuts off itself is taken to come from the two
            ends in the same proportion. If `fn` takes one size only, it must cut off all of `crop`
            or nothing.
        batch_size: How many tiles `fn` is vectorised over on each device; by default, one. At
            1 it is not vectorised, so a `lax.cond` skips its other branch and callbacks work. Where
            a mesh shares the tiles out, a `cond` runs both; with a callback, they are not shared.
            A batch need not hold neighbouring tiles.
        args: Further arguments of `fn`, such as weights, which are data and have gradients.

    Examples:
        >>> js.map_tiles(lambda t: t - t.min(), jnp.arange(6.0), 0, 4, 2).tolist()
        [0.0, 1.0, 1.0, 2.0, 2.0, 3.0]
    """
    asked = Windowing(axis, size, step, dilation, padding, pad_mode, tail, window_axis)
    mapped = plan.mapped("map_tiles", fn, x, args, asked, batch_size)
    given_weights, weights_dtype = as_weights("map_tiles", weights)
    tiling = tiles.tiling(mapped, crop, given_weights, weights_dtype)
    data = run_tiles.TilesData(
        inputs=run_maps.MapInputs(mapped.x, fills.fill_of_each("map_tiles", mapped.x, fill_value)),
        weights=static(given_weights) if isinstance(given_weights, str) else given_weights,
        fills=[fills.fill(mapped.call, fill_value, blend.dtype) for blend in tiling.blends],
    )
    static_args = tiling.geometries, mapped.batch or 1, tiling.blends, mapped.fn.calls_back
    return mapped.fn.run(run_tiles.map_tiles, data, *static_args)
