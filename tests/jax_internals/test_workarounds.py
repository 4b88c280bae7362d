"""Each fault of JAX or XLA that the library works around, provoked in plain JAX.

A function here has the name of a workaround, and says whether this release has the fault. If one
fails on a new release, its workaround has expired there: bound it in `_jax/releases.py`.
"""

import re
import signal
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import floats
from jax import lax
from jax.experimental import checkify
from jax.extend import core
from meshes import mesh, place

import jaxshape as js
from jaxshape._jax import releases

FAULTS = {}
# These cost only time, so `make bench-thresholds` has their trials.
ONLY_TIMED = {"tiles_transposes", "slow_fused_bytes"}


def fault(probe):
    FAULTS[probe.__name__] = probe
    return probe


def fails(call, words):
    """Whether `call` raises, with these `words`. Any other error is a fault of the probe."""
    try:
        jax.block_until_ready(call())
    except Exception as error:
        if not re.search(words, f"{type(error).__name__}: {error}"):
            raise
        return True
    return False


def scratch(fn, *types):
    """As a multiple of the first argument, which is of float32."""
    return (
        jax.jit(fn).lower(*types).compile().memory_analysis().temp_size_in_bytes / 4 / types[0].size
    )


def shifted(x, count=9):
    return [x[:, k : k + x.shape[1] - count + 1] for k in range(count)]


@fault
def wrong_reductions():
    """By the maximum. Its other faults come and go, and `test_random_large.py` looks for those."""
    x = np.ones((64, 4096), np.float32)
    x[:, 1000] = np.nan
    return not np.isnan(jax.jit(lambda y: y.max(1))(x)).all()


@fault
def eight_axes_abort():
    program = (
        "import jax.numpy as jnp; x = jnp.ones((2,) * 6 + (48, 48));"
        "jnp.einsum('...qf,...kf->...qk', x, x).block_until_ready()"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert ended.returncode in (0, -signal.SIGABRT), ended.stderr
    return ended.returncode != 0


@fault
def convolution_reads_outside():
    x, kernel = np.random.default_rng(0).normal(size=(2, 8, 8, 8, 8)).astype(np.float32)
    x, kernel = x[:2, :7], kernel[:3, :3]

    def convolved(y, padding):
        numbers = "NHWC", "HWIO", "NHWC"
        return lax.conv_general_dilated(y, kernel, (1, 1), padding, dimension_numbers=numbers)

    padded = np.pad(x[:, 1:], ((0, 0), (0, 1), (0, 0), (0, 0)))
    return not np.allclose(convolved(x, [(-1, 1), (0, 0)]), convolved(padded, "VALID"), atol=1e-3)


@fault
def stores_shared_values():
    def slopes(x):
        swish = jax.vmap(jax.vmap(jax.grad(lambda v: v * jax.nn.sigmoid(v))))
        taps = shifted(x)
        return sum(swish(tap - taps[4]) for tap in taps)

    return scratch(slopes, floats(64, 4096)) > 4


@fault
def fuses_across_barriers():
    return scratch(lambda x: sum(shifted(lax.optimization_barrier(x + 1))), floats(64, 4096)) < 0.5


@fault
def takes_sums_apart():
    return scratch(lambda x: sum(shifted(x)).sum(1), floats(64, 4096)) > 4


@fault
def merges_through_barriers():
    def both(x):
        one, other = (lax.optimization_barrier(x) for _ in range(2))
        return jnp.exp(one) + 1, jnp.exp(other) * 2

    return jax.jit(both).lower(floats(4096)).compile().as_text().count(" exponential(") == 1


def _rewrites_a_nan(dtype, bits):
    x = np.array([bits, 0], f"uint{8 * jnp.dtype(dtype).itemsize}")
    chosen = jax.jit(
        lambda y: jnp.where(jnp.arange(3) < 2, jnp.pad(y, (0, 1)), 1),
        compiler_options={"xla_backend_optimization_level": 0},  # or LLVM may undo the widening
    )
    return np.asarray(chosen(x.view(dtype))).view(x.dtype)[0] != bits


@fault
def widens_bfloat16():
    return _rewrites_a_nan(jnp.bfloat16, 0x7F81)


@fault
def widens_float8():
    return _rewrites_a_nan(jnp.float8_e5m2, 0x7D)


@fault
def divides_by_reciprocal():
    return jax.jit(lambda x: x / 41)(np.full(8, 41, np.float32))[0] != 1


@fault
def takes_constants_out_of_sums():
    large = np.full(8, 3e38, np.float32)
    return np.isinf(jax.jit(lambda a, b: a * 0.5 + b * 0.5)(large, large)).all()


@fault
def sums_from_positive_zero():
    return not np.signbit(lax.reduce(np.full(2, -0.0, "f"), np.float32(-0.0), lax.add, [0]))


@fault
def pad_value_spreads_nan():
    _, pull = jax.vjp(lambda x, value: lax.pad(x, value, [(0, 1, 0)]), jnp.zeros(1), jnp.float32(0))
    _, of_value = pull(jnp.array([np.nan, 1]))
    return np.isnan(of_value)


@fault
def integer_slices_do_not_transpose():
    def pulled(start):
        cells = jnp.ones(2, int)
        back = jax.linear_transpose(lambda x: lax.dynamic_slice(x, [start], [2]), jnp.ones(4, int))
        return back(cells)

    return fails(lambda: pulled(jnp.int32(1)), "float0|void")


@fault
def integer_loops_do_not_transpose():
    def summed(x):
        return lax.scan(lambda total, _: (total + x, None), jnp.zeros_like(x), length=2)[0]

    ones = jnp.ones(2, int)
    return fails(lambda: jax.linear_transpose(summed, ones)(ones), "float0|void|Assertion")


@fault
def symbolic_product_has_no_gradient():
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), jnp.float32)
    gradient = jax.jit(jax.grad(lambda y: y.prod(1).sum()))
    return fails(
        lambda: jax.export.export(gradient)(x).serialize(), "_DimExpr|symbolic|Inconclusive"
    )


@fault
def loops_drop_derivative_rules():
    @jax.custom_jvp
    def flat(x):
        return lax.stop_gradient(x)

    flat.defjvp(lambda primals, tangents: (flat(*primals), *tangents))  # as the identity
    second = jax.hessian(lambda x: lax.map(lambda y: flat(y) ** 2, x).sum())(jnp.ones(2))
    return second[0, 0] != 2


@fault
def partitioner_mistakes_crops():
    def rolled(x):
        def by(shift):
            tail, head = (lax.pad(x, 0.0, [ends]) for ends in [(shift - 4, 0, 0), (0, -shift, 0)])
            return lax.concatenate([tail, head], 0)

        return by(1) + by(3)

    x = place(np.arange(4, dtype=np.float32), mesh("Auto", (4,)), "a")
    return fails(lambda: jax.jit(rolled)(x), "hlo verifier")


@fault
def partitioner_mistakes_strides():
    """In the gradient of a few strided cells."""
    devices = mesh("Auto", (8,))

    def spread(cotangent):
        terms = (lax.pad(cotangent, 0.0, [(tap, 7 - tap, 1)]) for tap in range(8))
        gradient = lax.pad(sum(terms), 0.0, [(-6, 0, 0)])
        return lax.with_sharding_constraint(gradient, jax.NamedSharding(devices, jax.P("a")))

    return fails(lambda: jax.jit(spread)(place(np.ones(4, np.float32), devices)), "hlo verifier")


@fault
def no_collective_for_complex():
    def lesser(a, b):
        return jnp.where(a.real < b.real, a, b)

    def least(x):
        return lax.reduce(x, np.complex64(np.inf), lesser, [0])

    x = place(np.arange(8, dtype=np.complex64), mesh("Auto", (4,)), "a")
    return fails(lambda: jax.jit(least)(x), "JaxRuntimeError")


@fault
def shard_map_loses_residuals():
    grid = mesh("Explicit", (2, 2))
    of_shard = jax.sharding.auto_axes(
        lambda x: jnp.sin(jnp.sin(x)), axes=("b",), out_sharding=jax.P(None, "b")
    )
    fn = jax.shard_map(of_shard, in_specs=jax.P("a"), out_specs=jax.P("a"), axis_names={"a"})
    with jax.set_mesh(grid):
        x = place(np.ones((4, 4), np.float32), grid, "a", "b")
        return fails(lambda: jax.jit(jax.grad(lambda y: fn(y).sum()))(x), "Closing over inputs")


@fault
def debug_check_has_an_effect():
    return bool(jax.make_jaxpr(lambda i: checkify.debug_check(i < 3, "too large"))(5).effects)


@fault
def checkify_needs_rules():
    class Call(core.Primitive):
        multiple_results = True

        def bind(self, *args, **params):
            if "subfuns" in params:  # checkify's own version of the body
                return params["subfuns"][0].call_wrapped(*args)
            return super().bind(*args, **params)

    call = Call("call")
    call.def_impl(lambda x, **_: [x])
    call.def_abstract_eval(lambda x, **_: [x])
    body = jax.make_jaxpr(lambda x: x)(1.0)
    checked = checkify.checkify(lambda x: call.bind(x, call_jaxpr=body))
    return fails(lambda: checked(1.0), "rule for 'call' not implemented")


@fault
def checkify_fails_on_checkpoint():
    if jax.config.jax_remat3:
        pytest.skip("JAX's coming checkpoint lacks this fault, but is not yet the default")
    first_two = jax.jit(jax.checkpoint(lambda x: x[jnp.arange(2)]))
    checked = checkify.checkify(first_two, checkify.all_checks)
    return fails(lambda: checked(jnp.ones(2)), "too many values to unpack")


@fault
def wraps_jaxprs():
    return core.ClosedJaxpr is not core.Jaxpr


@pytest.mark.parametrize("name", FAULTS)
def test_the_workaround_is_needed_just_where_it_is_used(name):
    assert bool(FAULTS[name]()) == getattr(releases, name.upper(), True)


def test_each_workaround_is_here():
    sources = "".join(path.read_text() for path in Path(js.__file__).parent.rglob("*.py"))
    unwrapped = re.sub(r"\s*\n\s*(# )?", " ", sources)
    for_every_release = set(re.findall(r"[Ww]orkaround `(\w+)`, for every release", unwrapped))
    for_some = {name.lower() for name in vars(releases) if re.fullmatch("[A-Z][A-Z_0-9]+", name)}
    assert for_every_release.isdisjoint(for_some)
    assert for_every_release | for_some == {*FAULTS, *ONLY_TIMED}
