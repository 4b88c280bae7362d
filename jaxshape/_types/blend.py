"""How the tiles of one of `map_tiles`' results are put together."""

from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

from jaxshape._types.geometry import Geometry

# An amount at the low end of an axis, and one at the high end.
Ends: TypeAlias = tuple[int, int]


class Blend(NamedTuple):
    """Tiles at `geometry`, less `margins` between them, make a result of `dtype`.

    Along each axis, a result's tile starts `cuts` cells into the input's, and is `scales` as dense.
    """

    geometry: Geometry
    dtype: Any
    margins: tuple[Ends, ...]
    cuts: tuple[Fraction, ...]
    scales: tuple[Fraction, ...]
