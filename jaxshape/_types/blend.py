"""How the tiles of one of `map_tiles`' results are put together."""

from fractions import Fraction
from typing import Literal, NamedTuple, TypeAlias

from jaxshape._types.dims import Ends
from jaxshape._types.dtypes import DType
from jaxshape._types.geometry import Geometry

# Each cell is copied from its only tile, or is a running mean, or is a quotient of two sums.
Method: TypeAlias = Literal["placed", "running", "sums"]


class Blend(NamedTuple):
    """Tiles that lie at `geometry` make a result of `dtype`. The rest is for each axis."""

    geometry: Geometry
    dtype: DType
    method: Method
    margins: tuple[Ends, ...]  # the cells of a result's tile to leave out, where it faces another
    offsets: tuple[Fraction, ...]  # how many cells into the input's tile the result's starts
    scales: tuple[Fraction, ...]  # the result's cells for each of the input's
