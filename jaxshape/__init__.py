"""Tensor views for JAX: windows, strides, rolls and diagonals as pure, fast, exact functions."""

import contextlib
import importlib.metadata

from jaxshape import nn, shapes
from jaxshape._ops.axes import expand_dims, squeeze
from jaxshape._ops.coordinates import ravel_multi_index, unravel_index
from jaxshape._ops.einsum import einsum
from jaxshape._ops.fold import fold
from jaxshape._ops.mapping import map_tiles, map_windows
from jaxshape._ops.reduce import reduce_windows
from jaxshape._ops.roll import roll, roll_along_axis
from jaxshape._ops.slices import narrow, select
from jaxshape._ops.strided import as_strided, diagonal
from jaxshape._ops.unfold import unfold
from jaxshape._ops.views.view import View, view

with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # a clone, not installed
    __version__ = importlib.metadata.version("jaxshape")

__all__ = [
    "View",
    "as_strided",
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
    "squeeze",
    "unfold",
    "unravel_index",
    "view",
]
