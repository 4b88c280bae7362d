"""How the tiles of one of `map_tiles`' results are put together."""

from fractions import Fraction
from typing import Any, NamedTuple

from jaxshape._types.dims import Shape
from jaxshape._types.geometry import Geometry


class Blend(NamedTuple):
    """Tiles at `geometry`, less `margins` between them, make a result of `dtype`.

    Along each axis, a result's tile is the input's with `cuts` off each end, times `scales`.
    """

    geometry: Geometry
    dtype: Any
    margins: Shape
    cuts: Shape
    scales: tuple[Fraction, ...]
