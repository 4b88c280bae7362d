"""Timing contenders against each other, in turns, and printing the ratios.

A contender is a call with no arguments, which need not wait for its result.
"""

import statistics
import time

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import torches

# Results are compared at every so many cells. A prime meets every row and every channel.
CHECKED_EVERY = 97


def sample(*shape, dtype=jnp.float32, seed=0):
    return jnp.asarray(np.random.default_rng(seed).random(shape, np.float32)).astype(dtype)


class Jitted:
    """`fn(*args)`, compiled. With `donate`, each result is the next call's first argument."""

    def __init__(self, fn, *args, donate=False):
        start = time.perf_counter()
        self.fn = jax.jit(fn, donate_argnums=(0,) * donate)
        self.compiled = self.fn.lower(*args).compile()
        self.compile_seconds = time.perf_counter() - start
        self.args, self.donate = [args[0].copy(), *args[1:]] if donate else args, donate

    def __call__(self):
        out = self.fn(*self.args)
        if self.donate:
            self.args[0] = out
        return out

    @property
    def scratch(self):
        return self.compiled.memory_analysis().temp_size_in_bytes


def gradient(fn, x, cotangent, *rest):
    """The backward pass of `fn`, with whatever of the forward pass it needs."""
    return Jitted(
        lambda g, x, *rest: jax.vjp(lambda y: fn(y, *rest), x)[1](g)[0], cotangent, x, *rest
    )


def gradients(fn, *args):
    """The forward and backward passes of `fn`, for all of `args`."""

    def both(g, *args):
        return jax.vjp(fn, *args)[1](g)

    return Jitted(both, sample(*jax.eval_shape(fn, *args).shape), *args)


def copy(x):
    return Jitted(jnp.copy, x)


def seconds_per_call(fn, calls=1):
    """The time of `calls` that are queued one after another, with one wait at the end."""
    start = time.perf_counter()
    for _ in range(calls - 1):
        fn()
    result = jax.block_until_ready(fn())
    torches.wait_for(result)
    return (time.perf_counter() - start) / calls


def _wait_for_idle_cores():
    """One library's threads spin on after its call, and would slow the next one's severalfold."""
    for _ in range(100):
        used = time.process_time()
        time.sleep(0.002)
        if time.process_time() - used < 0.0004:
            return


@jax.jit
def _thinned(arrays):
    return jnp.concatenate([x.ravel().astype(jnp.float32) for x in arrays])[::CHECKED_EVERY]


def checked_cells(result):
    """Those cells of some arrays or tensors that are compared, in one row on the host."""
    leaves = jax.tree.leaves(result)
    if hasattr(leaves[0], "cpu"):
        return torches.flattened(leaves)[::CHECKED_EVERY].cpu().numpy()
    return np.asarray(_thinned(leaves))


def race(contenders, unchecked=(), rounds=7, tolerance=1e-3, to_array=None):
    """The best time of each contender, in seconds.

    Results must agree with the first contender's, but for those `unchecked`, which do other work.
    `to_array` has a function for each contender whose result comes in another form.
    A turn starts on idle cores and is several calls in a row. Every other round runs backwards.
    """
    expected, best = None, {}
    for name, fn in contenders.items():  # the first call may fault in new pages
        result = checked_cells(to_array[name](fn()) if name in (to_array or ()) else fn())
        expected = result if expected is None else expected
        if name not in ("copy", "read", *unchecked):
            np.testing.assert_allclose(result, expected, tolerance, tolerance, err_msg=name)
        _wait_for_idle_cores()
        best[name] = seconds_per_call(fn)
    for turn in range(rounds):
        for name, fn in list(contenders.items())[:: -1 if turn % 2 else 1]:
            if best[name] * turn < 0.15 and best[name] < 1:
                _wait_for_idle_cores()
                until = time.perf_counter() + 0.012
                while time.perf_counter() < until:
                    best[name] = min(best[name], seconds_per_call(fn))
    return best


def peer_of(contender):
    """The column of a contender. "plain:gather" and "plain:slices" are two forms of one peer."""
    return contender.partition(":")[0]


class Table:
    """Rows of jaxshape's time and each peer's time over it: above 1, jaxshape is faster."""

    def __init__(self, title, *peers):
        self.ratios = {peer: [] for peer in peers}
        print(f"\n### {title}\n\n| case | jaxshape, ms | {' | '.join(peers)} | notes |")
        print("|---" * (len(peers) + 3) + "|")

    def row(self, case, times, notes=""):
        """Of a peer's several forms in `times`, the fastest counts, and the notes name it."""
        cells = []
        for peer, ratios in self.ratios.items():
            forms = [name for name in times if peer_of(name) == peer]
            if not forms:
                cells.append("")
                continue
            fastest = min(forms, key=times.get)
            ratios.append(times[fastest] / times["jaxshape"])
            cells.append(f"{ratios[-1]:.2f}")
            if fastest != peer:
                notes = f"{fastest}; {notes}".removesuffix("; ")
        print(
            f"| {case} | {times['jaxshape'] * 1e3:.3g} | {' | '.join(cells)} | {notes} |",
            flush=True,
        )

    def close(self):
        for name, summary in ("geometric mean", statistics.geometric_mean), ("lowest", min):
            cells = (f"{summary(ratios):.2f}" if ratios else "" for ratios in self.ratios.values())
            print(f"| **{name}** | | {' | '.join(cells)} | |")
