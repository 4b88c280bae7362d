"""Tiled inference with a model that costs almost nothing, beside MONAI."""

from functools import partial

from monai.inferers import sliding_window_inference

import jaxshape as js
from benchmarks.harness import Jitted, Table, race, sample
from benchmarks.torches import to_torch


def model(tile):
    return 2 * tile


def volumes():
    table = Table("Tiles at half overlap, with Gaussian weights", "monai")
    for side, tile in (
        (288, 192),
        (320, 160),
        (256, 128),
        (240, 96),
        (256, 96),
        (256, 64),
        (256, 32),
        (128, 32),
    ):
        x = sample(1, 1, side, side, side)
        ours = Jitted(
            lambda x, n=tile: js.map_tiles(model, x, (2, 3, 4), n, n // 2, weights="gaussian"), x
        )
        theirs = partial(
            sliding_window_inference,
            to_torch(x),
            tile,
            predictor=model,
            overlap=0.5,
            mode="gaussian",
        )
        times = race(
            {"jaxshape": ours} | {f"by {n}": partial(theirs, sw_batch_size=n) for n in (1, 4)}
        )
        count = js.shapes.unfold((side,), 0, tile, tile // 2, tail="shift")[0] ** 3
        notes = f"scratch {ours.scratch / x.nbytes:.2f}, compiles in {ours.compile_seconds:.1f} s"
        table.row(
            f"{side}^3 in {count} tiles of {tile}^3",
            times | {"monai": min(times["by 1"], times["by 4"])},
            notes,
        )


TABLES = [volumes]
