"""Tiled inference with a model that costs almost nothing, beside MONAI."""

from functools import partial

import jaxshape as js
from benchmarks import plain, torches
from benchmarks.jobs import HostForm, Input, Job, table_of_jobs

AXES = (2, 3, 4)
# The side of a volume, and that of its tiles.
SIDES = [(288, 192), (320, 160), (256, 128), (240, 96), (256, 96), (256, 64), (256, 32), (128, 32)]


def _model(tile):
    return 2 * tile


def _by_loop(tile, x):
    _, usual = plain.looped_tiles(_model, AXES, tile, tile // 2, plain.gaussian(tile))
    return usual["loop"](x)


@table_of_jobs("Tiles at half overlap, with Gaussian weights", "monai", gradients=False)
def volumes():
    for side, tile in SIDES:
        count = js.shapes.unfold((side,), 0, tile, tile // 2, tail="shift")[0] ** 3
        yield Job(
            f"{count} tiles of {tile}^3",
            (Input((1, 1, side, side, side)),),
            partial(js.map_tiles, _model, axis=AXES, size=tile, step=tile // 2, weights="gaussian"),
            plain={"loop": partial(_by_loop, tile)},
            on_host={
                f"monai:by {batch}": HostForm(partial(torches.monai_tiles, _model, tile, batch))
                for batch in (1, 4)
            },
        )


TABLES = [volumes]
