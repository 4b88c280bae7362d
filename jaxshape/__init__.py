"""Tensor views for JAX: windows, strides, rolls and diagonals as pure, fast, exact functions."""

import contextlib
import importlib.metadata

from jaxshape import nn, shapes
from jaxshape._axes.api import expand_dims, squeeze
from jaxshape._coordinates.api import ravel_multi_index, unravel_index
from jaxshape._ports.api import diag_embed, sliding_window_view
from jaxshape._roll.api import roll, roll_along_axis
from jaxshape._rolling.api import reduce_windows
from jaxshape._slices.api import narrow, select
from jaxshape._strided.api import as_strided, diagonal
from jaxshape._tiles.api import map_tiles, map_windows
from jaxshape._views.api.einsum import einsum
from jaxshape._views.api.view import View, view
from jaxshape._windows.api.fold import fold
from jaxshape._windows.api.unfold import unfold

with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # a clone, not installed
    __version__ = importlib.metadata.version("jaxshape")

__all__ = [
    "View",
    "as_strided",
    "diag_embed",
    "diagonal",
    "einsum",
    "expand_dims",
    "fold",
    "map_tiles",
    "map_windows",
    "narrow",
    "nn",
    "ravel_multi_index",
    "reduce_windows",
    "roll",
    "roll_along_axis",
    "select",
    "shapes",
    "sliding_window_view",
    "squeeze",
    "unfold",
    "unravel_index",
    "view",
]
