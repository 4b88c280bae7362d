"""What the GPU's compiler makes of `jaxshape.nn`."""

import re
from functools import partial

import jax
import numpy as np
import pytest
from jax import lax

import jaxshape as js
from benchmarks.gpu.case import Case
from benchmarks.gpu.compiler import compile_for_h100
from benchmarks.layer_cases import LAYERS


def work_of(program):
    """Each instruction's operation and types, without the names that tracing gave it.

    Under one more `jit`, XLA may list the results of a fusion in another order.
    """
    found = re.findall(r"^ +(?:ROOT )?%\S+ = (\S.*?) ([\w-]+)\(", program.text, re.M)
    return sorted((name, sorted(types.strip("()").split(", "))) for types, name in found)


@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.name)
def test_a_convolution_is_that_of_lax(layer, gradient):
    case = Case(layer.name, layer.shapes(channels_first=False), None, {})
    ours, theirs = (
        work_of(compile_for_h100(*case.program(partial(layer.run, fn, False), "float32", gradient)))
        for fn in (js.nn.conv_general_dilated, lax.conv_general_dilated)
    )
    assert any(name in ("custom-call", "fusion") for name, _ in ours)
    assert ours == theirs


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize(
    ("shape", "size", "options"),
    [
        ((1, 4096, 4, 64), 1024, {"causal": True}),
        ((2, 16384, 8, 128), 4096, {"causal": True}),
        ((2, 8191, 8, 64), 20000, {}),
        ((8, 4096, 8, 64), 5, {"dilation": 7}),
        ((32, 56, 56, 2, 32), 13, {"border": "shift"}),
        ((32, 57, 59, 2, 32), 57, {"dilation": (1, 2)}),
        ((1, 14, 15, 9, 2, 32), 7, {"dilation": (3, 3, 1)}),
        ((2, 16, 56, 56, 4, 32), (5, 7, 7), {"causal": (True, False, False)}),
    ],
    ids=str,
)
def test_the_scratch_of_attention(shape, size, options, gradient, dtype):
    def attend(query, key, value, bias, where):
        return js.nn.local_attention(query, key, value, size, bias=bias, where=where, **options)

    bias = shape[-2], *np.broadcast_to(2 * np.array(size) - 1, len(shape) - 3)
    case = Case("", (shape, shape, shape, bias, jax.ShapeDtypeStruct(shape[:-2], bool)), None, {})
    program = compile_for_h100(*case.program(attend, dtype, gradient))
    assert program.scratch <= (4 if gradient else 3)
    assert program.conditionals == 0
