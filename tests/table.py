"""One row for each way to call an op. The contract's tests run over all of them.

Every row takes an array whose first axis it leaves alone and whose second it works on, so that
the same rows serve `shard_map`, sharded meshes and symbolic shapes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from jax import lax

import jaxshape as js


@dataclass(frozen=True)
class Op:
    name: str
    fn: Callable
    reference: Callable
    shape: tuple = (2, 12, 3)
    moves: bool = False  # it only moves values, so any dtype must pass bit for bit
    linear: bool = True
    real: bool = False  # it refuses complex numbers
    flattens: bool = False  # it works on all axes at once

    def sample(self, dtype=np.float32, seed=0, batch=None):
        shape = self.shape if batch is None else (batch, *self.shape[1:])
        values = np.random.default_rng(seed).permutation(np.prod(shape)).reshape(shape)
        return (values / 8 - 2).astype(dtype)


def _same(name, *args, reference=None, moves=False, linear=True, label="", **kwargs):
    reference = reference or getattr(ref, name)
    return Op(
        name + label,
        lambda x: getattr(js, name)(x, *args, **kwargs),
        lambda x: reference(x, *args, **kwargs),
        moves=moves,
        linear=linear,
    )


def _fold(label, linear=True, **kwargs):
    return Op(
        "fold" + label,
        lambda w: js.fold(w, 1, 2 * w.shape[1] + 1, 2, **kwargs),
        lambda w: ref.fold(w, (len(w), 2 * w.shape[1] + 1), 1, 3, 2, **kwargs),
        linear=linear,
    )


def _reduce(how):
    linear = how in ("sum", "mean")
    zeros = {"padding": 1, "fill_value": 0}
    op = _same("reduce_windows", 1, 10, 2, reduce=how, **zeros, linear=linear, label="-" + how)
    return replace(op, real=how == "median")


def _map_tiles_reference(x):
    tiles = ref.unfold(x, 1, 5, 3, tail="shift")
    return ref.fold(tiles[..., ::-1], x.shape, 1, 5, 3, tail="shift", reduce="mean")


def _set_reference(x):
    out = x.copy()
    out[:, [1, 2, 3], [0, 1, 2]] = x[:, 0]
    return out


def _diag_embed_reference(x):
    out = np.zeros_like(x, shape=(*x.shape[:2], 4, 4))
    out[..., [0, 1, 2], [1, 2, 3]] = x
    return out


def _add_reference(x):
    sources = ref.unfold(ref.cells(x.shape), 1, 3, 2)
    return x + ref.scatter(x.shape, sources, x[:, :1, :, None])


AROUND = {"padding": "same", "pad_mode": "reflect"}
ENDS = np.array([True, False, True])


def _taps(x):
    return lax.select(
        np.array([True, False, True]), *(lax.full_like(x, n, shape=(3,)) for n in (1, 0))
    )


def _windows(x):
    return js.view(x).unfold(1, 3, **AROUND)


OPS = [
    _same("unfold", 1, 4, 2, moves=True),
    _same("unfold", 1, 3, 3, moves=True, label="-blocks"),
    _same(
        "unfold", (2, 1), (2, 3), (1, 2), dilation=(1, 2), padding=(0, (2, 1)), pad_mode="reflect",
        tail="shift", window_axis="adjacent", moves=True, label="-2d",
    ),
    _fold(""),
    _fold("-mean", reduce="mean", weights=np.array([1, 2, 1], np.int32)),
    _fold("-max", reduce="max", linear=False),
    *map(_reduce, ["sum", "mean", "max", "var", "std", "median"]),
    Op(
        "reduce_windows-gaps",
        lambda x: js.reduce_windows(
            x, 1, 4, padding=1, pad_mode="omit", where=np.array([1, 1, 1], bool), reduce="mean",
            footprint=[True, False, True, True],
        ),
        lambda x: np.nanmean(
            ref.unfold(x.astype(float), 1, 4, padding=1, fill_value=np.nan)[..., [0, 2, 3]], -1
        ),
    ),
    Op(
        "map_windows",
        lambda x: js.map_windows(lambda w: w[:, ::-2], x, 1, 4, 2, batch_size=2).swapaxes(0, 1),
        lambda x: ref.unfold(x, 1, 4, 2, window_axis="adjacent")[:, :, ::-2],
        moves=True,
    ),
    Op(
        "map_tiles",
        lambda x: js.map_tiles(lambda t: t[:, ::-1], x, 1, 5, 3, batch_size=3),
        _map_tiles_reference,
    ),
    _same("diagonal", -1, 1, 2, reference=np.diagonal, moves=True),
    Op("diag_embed", lambda x: js.diag_embed(x, 1), _diag_embed_reference),
    Op(
        "sliding_window_view",
        lambda x: js.sliding_window_view(x, (3, 2), (1, 1)).get(),
        lambda x: np.lib.stride_tricks.sliding_window_view(x, (3, 2), (1, 1)),
        moves=True,
    ),
    Op(
        "nn.unfold",
        lambda x: js.nn.unfold(x[:, None], (4, 3), stride=2),
        lambda x: ref.unfold(x, 1, 4, 2).transpose(0, 3, 2, 1).reshape(len(x), 12, -1),
        moves=True,
    ),
    Op(
        "nn.fold",
        lambda x: js.nn.fold(x.swapaxes(1, 2), (2 * x.shape[1] + 1, 1), (3, 1), stride=2),
        lambda x: ref.fold(x, (len(x), 2 * x.shape[1] + 1), 1, 3, 2)[:, None, :, None],
    ),
    Op(
        "as_strided",
        lambda x: js.as_strided(x, (3, 4, 2), (-6, 2, 0), 20),
        lambda x: ref.as_strided(x, (3, 4, 2), (-6, 2, 0), 20),
        moves=True,
        flattens=True,
    ),
    Op("select", lambda x: js.select(x, 1, -2), lambda x: x[:, -2], moves=True),
    Op("select-traced", lambda x: js.select(x, 1, jnp.int8(-2)), lambda x: x[:, -2], moves=True),
    Op("narrow", lambda x: js.narrow(x, 1, jnp.uint8(3), 4), lambda x: x[:, 3:7], moves=True),
    _same("roll", (5, -1), (1, 2), reference=np.roll, moves=True),
    _same("roll", jnp.int32(-7), 1, reference=np.roll, moves=True, label="-traced"),
    Op("roll-flat", lambda x: js.roll(x, 5), lambda x: np.roll(x, 5), moves=True, flattens=True),
    _same("roll_along_axis", np.array([[1, -2, 15]], np.int32), 1, moves=True),
    _same("expand_dims", (-1, 1), reference=np.expand_dims, moves=True),
    Op("squeeze", lambda x: js.squeeze(x, 2), lambda x: x[:, :, 0], shape=(2, 12, 1), moves=True),
    Op(
        "view-get",
        lambda x: js.view(x).unfold(1, 4, 2).flip(3).select(2, jnp.int32(1)).get(),
        lambda x: ref.unfold(x, 1, 4, 2)[:, :, 1, ::-1],
        moves=True,
    ),
    Op(
        "view-set",
        lambda x: js.view(x).diagonal(-1, 1, 2).set(js.select(x, 1, 0)),
        _set_reference,
        moves=True,
    ),
    Op(
        "view-add",
        lambda x: js.view(x).unfold(1, 3, 2).add(js.narrow(x, 1, 0, 1)[..., None]),
        _add_reference,
    ),
    Op(
        "view-max",
        lambda x: _windows(x).max((2, 3)),
        lambda x: ref.unfold(x, 1, 3, **AROUND).max((2, 3)),
        linear=False,
    ),
    Op(
        "einsum",
        lambda x: js.einsum("bnct,t->bnc", _windows(x), _taps(x)),
        lambda x: ref.unfold(x, 1, 3, **AROUND) @ [1, 0, 1],
    ),
    Op(
        "einsum-pair",
        lambda x: js.einsum("bnct,bnc->bnt", js.view(x)[..., :1].unfold(1, 3, **AROUND), x),
        lambda x: np.einsum("bnct,bnc->bnt", ref.unfold(x[..., :1], 1, 3, **AROUND), x),
        linear=False,
    ),
    Op(
        "view-add_einsum",
        lambda x: _windows(x).add_einsum("bnc,t->bnct", x, _taps(x)),
        lambda x: x + ref.scatter(
            x.shape, ref.unfold(ref.cells(x.shape), 1, 3, **AROUND), x[..., None] * [1, 0, 1]
        ),
    ),
    Op(
        "view-formula",
        lambda x: (_windows(x) * x[..., None]).sum(-1, where=ENDS),
        lambda x: (ref.unfold(x, 1, 3, **AROUND) * x[..., None])[..., ::2].sum(-1),
        linear=False,
    ),
    *(
        Op(
            f"view-masked-{name}",
            lambda x, name=name: getattr(_windows(x), name)(-1, where=ENDS),
            lambda x, name=name: getattr(ref.unfold(x, 1, 3, **AROUND)[..., ::2], name)(-1),
            linear=name in ("sum", "mean"),
        )
        for name in ("sum", "mean", "max", "var", "prod")
    ),
    Op(
        "view-picked",
        lambda x: _windows(x)[:, jnp.array([5, 0, 5])].get(),
        lambda x: ref.unfold(x, 1, 3, **AROUND)[:, [5, 0, 5]],
        moves=True,
    ),
]  # fmt: skip


def over(condition=lambda op: True):
    return pytest.mark.parametrize("op", list(filter(condition, OPS)), ids=lambda op: op.name)


def close(actual, expected, tolerance=1e-5):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def equal(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_array_equal(actual, expected)


def same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()
