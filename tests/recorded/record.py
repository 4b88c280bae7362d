"""Record `cases.py` again: run `python tests/recorded/record.py` with the `bench` extra."""

from pathlib import Path

import cases
import monai
import numpy as np
import torch
import torch.nn.functional as F

results = {"versions": f"torch {torch.__version__}, monai {monai.__version__}"}
for k, (shape, *args, ceil) in enumerate(cases.POOLS):
    x = torch.from_numpy(cases.image(shape))[None]
    results[f"pool {k} mean"] = F.avg_pool2d(x, *args, ceil, count_include_pad=False)[0]
    results[f"pool {k} padded mean"] = F.avg_pool2d(x, *args, ceil)[0]
    highest, cells = F.max_pool2d(x, *args, ceil_mode=ceil, return_indices=True)
    results[f"pool {k} max"], results[f"pool {k} cells"] = highest[0], cells[0]
for k, (shape, size, step, mode, scales) in enumerate(cases.TILINGS):
    outs = monai.inferers.sliding_window_inference(
        torch.from_numpy(cases.volume(shape)),
        size,
        1,
        lambda tile, own=scales: tuple(map(torch.from_numpy, cases.model(tile.numpy(), own))),
        overlap=[1 - (step + 0.01) / n for n in size],
        mode=mode,
    )
    for j, out in enumerate(outs if len(scales) > 1 else [outs]):
        results[f"tiles {k} {j}"] = out
np.savez_compressed(Path(__file__).with_name("results.npz"), **results)
