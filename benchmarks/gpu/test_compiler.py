"""The figures are read from XLA's text. These fail if it changes, so no bound passes unseen."""

import jax
import jax.numpy as jnp
from jax import lax

from benchmarks.gpu.compiler import BYTES_PER_MICROSECOND, compile_for_h100

CELLS = 2**26
ARRAY = jax.ShapeDtypeStruct((CELLS,), jnp.float32)


def test_one_pass_is_estimated_at_about_the_speed_of_memory():
    program = compile_for_h100(lambda x: 2 * x, ARRAY)
    assert (program.launches, program.loops, program.conditionals) == (1, 0, 0)
    assert 0.8 < program.estimate / (8 * CELLS / BYTES_PER_MICROSECOND) < 1.5
    assert not program.atomics


def test_a_scatter_that_may_repeat_is_atomic():
    indices = jax.ShapeDtypeStruct((1000,), jnp.int32)
    assert compile_for_h100(lambda x, i: x.at[i].add(1), ARRAY, indices).atomics


def test_a_loop_launches_at_each_trip():
    program = compile_for_h100(lambda x: lax.fori_loop(0, 50, lambda _, y: jnp.sin(y), x), ARRAY)
    assert program.loops == 1
    assert program.launches >= 50


def test_a_conditional_has_no_estimate():
    def branch(x):  # XLA would make a select of cheaper branches
        return lax.cond(x[0] > 0, jnp.cumsum, jnp.cos, x)

    program = compile_for_h100(branch, ARRAY)
    assert program.conditionals == 1
    assert program.estimate is None
