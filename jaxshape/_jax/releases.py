"""The workarounds that only some releases of JAX need. No other file compares versions.

Each flag is true where its fault is. A comment that says "for every release" marks each of the
other workarounds: those are needed from 0.10.2 to 0.12.2, the newest that has been tried.

`tests/jax_internals/test_workarounds.py` provokes the faults in plain JAX, and fails on a release
where this is wrong. Two flags cost only time, so `make bench-thresholds` tries those. Once no
supported release needs a flag, delete it, with the code that names it.
"""

import jax

_RELEASE = jax.__version_info__

# XLA:CPU's library of reductions gives wrong results: see `ynnpack.py`.
WRONG_REDUCTIONS = _RELEASE < (0, 12, 2)
# XLA:CPU ends the process on a large matrix product of exactly 8 axes.
EIGHT_AXES_ABORT = _RELEASE < (0, 12, 2)
# XLA:CPU's convolution reads outside an array whose start it crops:
# github.com/openxla/xla/issues/48713.
CONVOLUTION_READS_OUTSIDE = _RELEASE < (0, 12, 2)
# XLA:CPU stores, for each tap, a value that a formula uses twice: see `functions/sharing.py`.
STORES_SHARED_VALUES = _RELEASE < (0, 12, 2)
# In a loop, a second derivative differentiates a function's body, and not its `custom_jvp` rule.
LOOPS_DROP_DERIVATIVE_RULES = _RELEASE < (0, 12, 2)
# XLA:CPU fuses across an `optimization_barrier`: see `fences.py`.
FUSES_ACROSS_BARRIERS = _RELEASE < (0, 11, 2)
# Transposing a `dynamic_slice` of integers puts the cotangent into zeros of `float0`.
INTEGER_SLICES_DO_NOT_TRANSPOSE = _RELEASE < (0, 11, 2)
# XLA:CPU pads and selects bfloat16 by way of float32, which rewrites a NaN's payload.
WIDENS_BFLOAT16 = _RELEASE < (0, 12)
# A jaxpr's constants are in a wrapper, the `ClosedJaxpr`: see `functions/jaxprs.py`.
WRAPS_JAXPRS = _RELEASE < (0, 11)
# XLA:CPU tiles a loop that has no broadcast, by powers of two. That is slow for other lengths.
TILES_TRANSPOSES = _RELEASE >= (0, 12)
# XLA:CPU is slow in a loop that both tests floats and reduces the answers as bytes.
SLOW_FUSED_BYTES = _RELEASE < (0, 12, 2)
# `checkify` opens only the primitives in a private table: see `checkify_rules.py`.
CHECKIFY_NEEDS_RULES = _RELEASE >= (0, 12, 2)
