"""Every row of the tests' table, on a large array, beside the same work in plain JAX."""

import functools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from table import ENDS, OPS

from benchmarks import idioms, plain
from benchmarks.gpu import maps
from benchmarks.gpu.case import Case, all_wide

BATCH, LENGTH = 4096, 1020
# The manual lists these among the gradients that add in no fixed order.
ATOMIC_GRADIENTS = "reduce_windows-median", "map_windows", "map_tiles", "view-picked"


def _padded(x, amount, **how):
    return jnp.pad(x, ((0, 0), amount, (0, 0)), **how)


def _unfold_2d(x):
    x = _padded(x, (2, 1), mode="reflect")
    starts = np.unique([*range(0, x.shape[1] - 4, 2), x.shape[1] - 5])
    rows = x[:, starts[:, None] + 2 * np.arange(3)].swapaxes(2, 3)
    return jnp.stack([rows[:, :, :2], rows[:, :, 1:]], 3)


def _spread(w, op, blank):
    """Combine windows of 3 at step 2, each tap as a padded array."""
    taps = (lax.pad(w[..., j], blank, [(0, 0, 0), (j, 2 - j, 1)]) for j in range(3))
    return functools.reduce(op, taps)


def _fold_mean(w, exact):
    weights = jnp.array([[[1.0, 2.0, 1.0]]])
    total = _spread(w * weights, lax.add, 0.0)
    count = _spread(jnp.broadcast_to(weights, (1, *w.shape[1:])), lax.add, 0.0)
    if not exact:
        return total / count
    high, low = _spread(w, lax.max, -np.inf), _spread(w, lax.min, np.inf)
    return jnp.where(high == low, high, plain.quotient(total, count))


def _fold_max(exact):
    """JAX's own derivative shares a tie of three unevenly, and passes nothing to a NaN."""
    value = partial(_spread, op=lax.max, blank=-np.inf)

    def mean_of_winners(w):
        best = plain.gathered(value(lax.stop_gradient(w)), (1,), 3, 2)
        won = (best == w) | jnp.isnan(w)
        ties = _spread(won.astype(w.dtype), lax.add, 0.0)
        return _spread(jnp.where(won, w, 0), lax.add, 0.0) / ties

    return plain.with_derivative(value, mean_of_winners) if exact else value


def _statistic(name):
    def after_padding(forms):
        return {key: lambda x, fn=fn: fn(_padded(x, (1, 1))) for key, fn in forms.items()}

    return tuple(map(after_padding, plain.statistic(name, (1,), 10, 2)))


def _footprint_mean(mean):
    def slide(x, op, start):
        x = _padded(x, (1, 1), constant_values=start)
        return functools.reduce(op, (x[:, j : x.shape[1] - 3 + j] for j in (0, 2, 3)))

    return {"slices": lambda x: mean(slide, slide(jnp.ones((1, x.shape[1], 1)), lax.add, 0.0))(x)}


def _reflected(work):
    """`work(windows, x)`, where `windows` builds windows of 3 with reflected padding."""

    def form(unfold, x):
        return work(lambda y: unfold(_padded(y, (1, 1), mode="reflect")), x)

    return {name: partial(form, fn) for name, fn in idioms.unfolds((1,), 3, 1).items()}


def _added(windows, values, x):
    return x + jax.vjp(windows, jnp.zeros_like(x))[1](values)[0]


def _view_add(unfold, x):
    return _added(unfold, jnp.broadcast_to(x[:, :1, :, None], jax.eval_shape(unfold, x).shape), x)


def _roll_along_axis(x):
    return jax.vmap(partial(jnp.roll, axis=1), (2, 0), 2)(x, np.array([1, -2, 15]))


def _masked(name):
    options = {"initial": -np.inf} if name == "max" else {}
    return _reflected(lambda windows, x: getattr(windows(x), name)(-1, where=ENDS, **options))


def _columns(x):
    return lax.collapse(plain.gathered(x, (1,), 4, 2).transpose(0, 3, 2, 1), 1, 3)


def _exact_forms():
    twice = np.arange(LENGTH - 3)[:, None, None] + np.arange(3)[:, None] + np.arange(2)
    taps, usual_mean = np.float32([1, 0, 1]), partial(_fold_mean, exact=False)
    strided = 20 - 6 * np.arange(3)[:, None, None] + 2 * np.arange(4)[:, None] + np.zeros(2, int)
    return {
        "unfold": idioms.unfolds((1,), 4, 2),
        "unfold-blocks": idioms.unfolds((1,), 3, 3),
        "unfold-2d": _unfold_2d,
        "fold": plain.folds((BATCH, 2 * LENGTH + 1), (1,), 3, 2),
        "fold-mean": plain.with_derivative(partial(_fold_mean, exact=True), usual_mean),
        "fold-max": _fold_max(exact=True),
        **{
            f"reduce_windows-{name}": _statistic(name)[0]
            for name in ("sum", "mean", "max", "var", "std", "median")
        },
        "reduce_windows-gaps": _footprint_mean(plain.exact_mean),
        "map_windows": lambda x: maps.looped_windows(lambda w: w[:, ::-2], x, 4, 2, 2).swapaxes(
            0, 1
        ),
        "map_tiles": plain.looped_tiles(lambda tile: tile[:, ::-1], (1,), 5, 3)[0],
        "diagonal": lambda x: jnp.diagonal(x, -1, 1, 2),
        "diag_embed": lambda x: jnp.vectorize(partial(jnp.diag, k=1), signature="(n)->(m,m)")(x),
        "sliding_window_view": lambda x: x[:, twice].transpose(0, 1, 4, 2, 3),
        "nn.unfold": _columns,
        "nn.fold": lambda x: _spread(x, lax.add, 0.0)[:, None, :, None],
        "as_strided": lambda x: x.ravel()[strided],
        "select": lambda x: x[:, -2],
        "select-traced": lambda x: x[:, jnp.int8(-2).astype(int)],
        "narrow": lambda x: lax.dynamic_slice_in_dim(x, jnp.uint8(3), 4, 1),
        "roll": lambda x: jnp.roll(x, (5, -1), (1, 2)),
        "roll-traced": lambda x: jnp.roll(x, jnp.int32(-7), 1),
        "roll-flat": lambda x: jnp.roll(x, 5),
        "roll_along_axis": _roll_along_axis,
        "expand_dims": lambda x: jnp.expand_dims(x, (-1, 1)),
        "squeeze": lambda x: jnp.squeeze(x, 2),
        "view-get": lambda x: plain.gathered(x[:, :, 1], (1,), 4, 2)[..., ::-1],
        "view-set": lambda x: x.at[:, 1 + np.arange(3), np.arange(3)].set(
            x[:, 0], unique_indices=True
        ),
        "view-add": {
            name: partial(_view_add, fn) for name, fn in idioms.unfolds((1,), 3, 2).items()
        },
        "view-max": _reflected(lambda windows, x: windows(x).max((2, 3))),
        "view-formula": _reflected(
            lambda windows, x: (windows(x) * x[..., None]).sum(-1, where=ENDS)
        ),
        **{f"view-masked-{name}": _masked(name) for name in ("sum", "max", "prod")},
        **{f"view-masked-{name}": {} for name in ("mean", "var")},
        "view-picked": {},
        "einsum": _reflected(lambda windows, x: jnp.einsum("bnct,t->bnc", windows(x), taps)),
        "einsum-pair": _reflected(
            lambda windows, x: jnp.einsum("bnct,bnc->bnt", windows(x[..., :1]), x)
        ),
        "view-add_einsum": _reflected(lambda windows, x: _added(windows, x[..., None] * taps, x)),
    }


def _inexact_forms():
    return {
        "fold-mean": {"jnp": partial(_fold_mean, exact=False)},
        "fold-max": {"jnp": _fold_max(exact=False)},
        "reduce_windows-mean": _statistic("mean")[1],
        "reduce_windows-gaps": _footprint_mean(plain.mean),
        "map_tiles": plain.looped_tiles(lambda tile: tile[:, ::-1], (1,), 5, 3)[1],
        **{f"view-masked-{name}": _masked(name) for name in ("mean", "var")},
        # This clips an index that is out of range.
        "view-picked": _reflected(lambda windows, x: windows(x)[:, jnp.array([5, 0, 5])]),
    }


def table():
    exact, inexact = _exact_forms(), _inexact_forms()
    for op in OPS:
        forms = exact[op.name]
        yield Case(
            op.name,
            ((BATCH, LENGTH, op.shape[2]),),
            op.fn,
            all_wide({"jnp": forms} if callable(forms) else forms),
            all_wide(inexact.get(op.name, {})),
            on_view="einsum" in op.name or op.name == "view-max",
            formula=op.name.startswith(("view-formula", "view-masked")),
            is_exact_mean=op.name == "reduce_windows-gaps",
            atomic_gradient=op.name in ATOMIC_GRADIENTS,
            loops=op.name.startswith(("map_", "view-masked-prod", "view-masked-var")),
        )


SUITES = [table]
