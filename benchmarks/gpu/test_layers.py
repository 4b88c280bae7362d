"""What the GPU's compiler makes of `jaxshape.nn`."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxshape as js
from benchmarks.gpu.case import Case
from benchmarks.gpu.compiler import compile_for_h100, lower_for_h100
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


def check_scratch(fn, *types, most):
    """The program, whose scratch is at `most` so many times its arrays, and 512 MiB."""
    program = compile_for_h100(fn, *types)
    arrays = jax.tree.leaves((types, jax.eval_shape(fn, *types)))
    assert program.scratch <= most + 2**29 / sum(x.size * x.dtype.itemsize for x in arrays)
    assert program.conditionals == 0
    return program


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
    check_scratch(*case.program(attend, dtype, gradient), most=4 if gradient else 3)


@pytest.mark.parametrize("has_extras", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("shape", "size"),
    [((2, 4096, 8, 64), 1024), ((4, 8192, 16, 128), 1024), ((64, 56, 56, 2, 32), 7)],
)
def test_the_launches_of_attention(shape, size, dtype, has_extras):
    def attend(query, key, value):
        ids = key[..., 0, 0].astype(int)
        extras = {"soft_cap": 30, "sinks": jnp.ones(shape[-2]), "segment_ids": ids}
        options = {"causal": len(shape) == 4} | (extras if has_extras else {})
        return js.nn.local_attention(query, key, value, size, **options)

    def with_gradient(cotangent, *arrays):
        result, pull = jax.vjp(attend, *arrays)
        return result, pull(cotangent)

    x = jax.ShapeDtypeStruct(shape, dtype)
    assert check_scratch(attend, x, x, x, most=3).launches <= 100
    assert check_scratch(with_gradient, x, x, x, x, most=4).launches <= 200
    lines = lower_for_h100(with_gradient, x, x, x, x).as_text().splitlines()
    factors = [line.split(" : ")[1].split("->")[0] for line in lines if "dot_general" in line]
    assert factors
    assert all(types.count("xbf16>" if dtype == "bfloat16" else "xf32>") == 2 for types in factors)


@pytest.mark.parametrize("starts", [(), (4,)])
def test_a_step_of_decoding_copies_no_cache(starts):
    def step(query, key, value, start):
        return js.nn.local_attention(query, key, value, 512, causal=True, query_start=start)

    query, cache = (jax.ShapeDtypeStruct((4, n, 8, 128), "bfloat16") for n in (1, 2**16))
    program = compile_for_h100(step, query, cache, cache, jax.ShapeDtypeStruct(starts, "int32"))
    assert program.scratch < 0.02
    assert program.loops == 0
    assert program.launches <= 16
