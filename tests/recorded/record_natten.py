"""Record NATTEN's attention again: `pip install torch natten`, and run this file.

On a CPU, NATTEN runs its masks through torch's flex attention.
"""

from pathlib import Path

import natten
import numpy as np
import torch

CASES = [  # each axis's length, size, dilation and stride, and whether it is causal
    [(23, 5, 1, 1, False)],
    [(23, 6, 1, 1, False)],
    [(23, 7, 3, 1, False)],
    [(23, 4, 2, 1, True)],
    [(23, 7, 1, 3, False)],
    [(23, 6, 2, 4, False)],
    [(23, 5, 1, 4, True)],
    [(23, 5, 2, 2, True)],
    [(9, 3, 2, 1, False), (11, 5, 1, 1, False)],
    [(9, 4, 1, 4, False), (11, 3, 3, 1, True)],
    [(4, 2, 1, 1, True), (5, 3, 1, 2, False), (7, 3, 2, 1, False)],
]

results, rng = {}, np.random.default_rng(0)
for k, axes in enumerate(CASES):
    lengths, size, dilation, stride, causal = zip(*axes, strict=True)
    arrays = rng.integers(-8, 9, (3, 1, *lengths, 1, 8)).astype(np.float32) / 8
    attend = getattr(natten, f"na{len(axes)}d")
    out = attend(*torch.from_numpy(arrays), size, stride, dilation, causal)
    name = f"natten {natten.__version__}, case {k}"
    results[f"{name}/arrays"] = np.stack([*arrays, out])
    results[f"{name}/windows"] = np.array([size, dilation, stride, causal])
np.savez_compressed(Path(__file__).with_name("natten.npz"), **results)
