"""Record torch's `unfold`, `fold` and `diag_embed` again: `pip install torch`, and run this."""

from pathlib import Path

import cases
import numpy as np
import torch
import torch.nn.functional as F


def counting(shape):
    return torch.arange(1.0, np.prod(shape) + 1).reshape(shape)


results = {"version": f"torch {torch.__version__}"}
for k, (shape, *args) in enumerate(cases.COLUMNS):
    columns = results[f"unfold {k}"] = F.unfold(counting(shape), *args)
    results[f"fold {k}"] = F.fold(counting(columns.shape), shape[-2:], *args)
for k, (shape, *args) in enumerate(cases.DIAGONALS):
    results[f"diag_embed {k}"] = torch.diag_embed(counting(shape), *args)
np.savez_compressed(Path(__file__).with_name("ports.npz"), **results)
