"""Calls whose results in torch and MONAI are in `results.npz`, so that tests need neither."""

import numpy as np

# The image's shape, then the size, the step, the padding and ceil_mode.
POOLS = [
    ((9, 10), 3, 2, 1, False),
    ((9, 10), 2, 2, 0, True),
    ((9, 10), 4, 3, 2, False),
    ((9, 10), 3, 2, 1, True),
    ((6, 6), 2, 3, 0, True),
    ((7, 5), 2, 2, 1, True),
]
# The image's shape, then the kernel's size, the dilation, the padding and the stride.
COLUMNS = [
    ((2, 3, 7, 9), 3, 1, 0, 1),
    ((2, 3, 7, 9), (2, 3), (2, 1), (0, 2), (1, 3)),
    ((3, 7, 9), 2, 3, 1, 2),
    ((1, 2, 8, 8), 4, 1, 0, 4),
    ((1, 1, 2, 3), (4, 1), 1, (1, 4), (5, 2)),
]
# The shape, then the offset and the two axes.
DIAGONALS = [
    ((4,), 0, -2, -1),
    ((2, 3), 2, -2, -1),
    ((2, 3), -1, 2, 0),
    ((2, 5, 3), 1, 0, 2),
    ((2, 5, 3), -2, -1, 1),
    ((2, 0), 2, 1, 0),
]
# The volume's shape, the tile, the step, the blending, and the scale of each result.
TILINGS = [
    ((21, 26), (8, 8), 4, "constant", [1]),
    ((21, 26), (8, 12), 4, "gaussian", [1]),
    ((22, 26), (8, 8), 6, "gaussian", [1, 2, 0.5]),
    ((5, 26), (8, 8), 4, "gaussian", [1]),
    ((10, 12, 14), (8, 8, 8), 4, "constant", [1, 0.5]),
    ((9, 13, 3), (6, 6, 6), 3, "gaussian", [1, 2]),
]


def image(shape):
    """Ties, a flat corner, infinities and a NaN."""
    x = np.random.default_rng(0).integers(0, 5, shape).astype(np.float32)
    x[:3, :3], x[0, -1], x[-1, 0], x[-1, -1] = 2, np.inf, -np.inf, np.nan
    return x


def volume(shape):
    return np.random.default_rng(0).normal(size=(2, 1, *shape)).astype(np.float32)


def model(tile, scales):
    """Results that depend on where the tile lies. It takes NumPy's arrays or JAX's."""
    space = tuple(range(2, tile.ndim))
    tile, results = tile - tile.max(space, keepdims=True), []
    for scale in scales:
        y = tile
        for axis in space:
            y = (
                y.repeat(scale, axis)
                if scale >= 1
                else y.take(np.arange(0, y.shape[axis], 2), axis)
            )
        results.append(y)
    return results
