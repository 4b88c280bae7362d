"""The names that ports expect, against NumPy and recorded torch; and torch's own spellings."""

import inspect
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from recorded import cases
from table import close, equal, same_bits

import jaxshape as js

RECORDED = np.load(Path(__file__).parents[1] / "recorded/ports.npz")
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def counting(shape):
    return np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("k", range(len(cases.COLUMNS)))
def test_columns(k):
    shape, *args = cases.COLUMNS[k]
    columns = RECORDED[f"unfold {k}"]
    equal(js.nn.unfold(counting(shape), *args), columns)
    equal(js.nn.fold(counting(columns.shape), shape[-2:], *args), RECORDED[f"fold {k}"])


@pytest.mark.parametrize("k", range(len(cases.DIAGONALS)))
def test_diag_embed(k):
    shape, *args = cases.DIAGONALS[k]
    equal(js.diag_embed(counting(shape), *args), RECORDED[f"diag_embed {k}"])
    assert js.shapes.diag_embed(shape, *args) == RECORDED[f"diag_embed {k}"].shape


def test_special_values_stay_on_the_diagonal():
    x = np.float32([np.nan, -0.0, np.inf])
    found, pull = jax.vjp(js.diag_embed, x)
    same_bits(found, np.diag(x))
    same_bits(pull(np.where(np.eye(3, dtype=bool), x, np.float32(np.nan)))[0], x)


@pytest.mark.parametrize(
    ("shape", "window", "axis"),
    [
        ((6,), 3, None),
        ((4, 5), (2, 3), None),
        ((4, 5), [3, 2], [-1, 0]),
        ((3, 8), (2, 3, 2), (1, -1, 0)),
        ((4, 5), 5, 1),
        ((4, 5), (0, 2), None),
        ((0, 5), (0, 0), (0, 0)),
        ((4,), (), ()),
        ((), (), None),
    ],
)
def test_sliding_window_view(shape, window, axis):
    x = counting(shape)
    expected = np.lib.stride_tricks.sliding_window_view(x, window, axis)
    found = js.sliding_window_view(x, window, axis)
    assert isinstance(found, js.View)
    equal(found.get(), expected)
    close(found.sum(), expected.sum())
    assert js.shapes.sliding_window_view(shape, window, axis) == expected.shape


def test_windows_of_a_computed_view_are_not_built():
    def energy(x):
        return js.sliding_window_view(js.view(x) ** 2, 500).mean(-1)

    x = jnp.ones(10**5)
    program = jax.jit(energy).lower(x).compile()
    assert program.memory_analysis().temp_size_in_bytes <= 8 * x.nbytes
    equal(program(2 * x), 4 * x[499:])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: js.sliding_window_view(X, 2), "one entry for each of the 3 axes of the input"),
        (lambda: js.sliding_window_view(X, (2, 2), 1), "each of the 1 in axis=1"),
        (lambda: js.sliding_window_view(X, (3, 3), (2, 2)), "does not fit axis 2, which has 2"),
        (lambda: js.sliding_window_view(X, -1, 0), "window_shape=-1 is too small"),
        (lambda: js.diag_embed(1.0), "one axis or more"),
        (lambda: js.diag_embed(X, 0, 3, -1), "they must differ"),
        (lambda: js.diag_embed(X, 0, 4), "axis1=4 is out of range"),
        (lambda: js.nn.unfold(X[0], 2), r"must be \(N, C, H, W\)"),
        (lambda: js.nn.unfold(X, 3, 2), r"kernel_size=3 spans \(5, 5\)"),
        (lambda: js.nn.unfold(X, 2, padding=-1), "padding=-1 is too small"),
        (lambda: js.nn.unfold(X, 2, stride=(1, 2, 3)), "stride=.* has 3 entries"),
        (lambda: js.nn.fold(X[0, 0], 3, 2), "columns must be"),
        (lambda: js.nn.fold(X, 3, 2), "is 3, which the kernel .* does not divide"),
        (lambda: js.nn.fold(X, 3, 1), "output_size=3 has 3 by 3 patches, and not 4"),
    ],
)
def test_errors(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize(
    ("call", "kind", "ours"),
    [
        (lambda: js.view(X).unsqueeze(0), AttributeError, ".expand_dims"),
        (lambda: js.view(X).permute(2, 0, 1), AttributeError, ".transpose"),
        (lambda: (js.view(X) + 1).contiguous(), AttributeError, ".get"),
        (lambda: js.view(X).sum(dim=1), TypeError, "axis="),
        (lambda: js.view(X).mean(1, keepdim=True), TypeError, "keepdims="),
        (lambda: js.view(X).unfold(dimension=1, size=2), TypeError, "axis="),
        (lambda: js.view(X).transpose(dims=(2, 1, 0)), TypeError, "axes="),
        (lambda: js.view(X).var(1, unbiased=True), TypeError, "ddof="),
        (lambda: js.view(X).swapaxes(dim1=1, dim0=0), TypeError, "axis1= and axis2="),
        (lambda: js.unfold(X, kernel_size=3, padding=1), TypeError, "js.nn.unfold"),
        (lambda: js.fold(X, output_size=3, kernel_size=3), TypeError, "js.nn.fold"),
        (lambda: js.nn.unfold(input=X, kernel_size=3), TypeError, "x="),
        (lambda: js.unfold(X, 1, 3, mode="replicate"), TypeError, "pad_mode="),
        (lambda: js.reduce_windows(X, 1, kernel_size=3), TypeError, "size="),
        (lambda: js.as_strided(X, size=(2,)), TypeError, "shape="),
        (lambda: js.roll(X, 1, dims=0), TypeError, "axis="),
        (lambda: js.diagonal(X, dim1=1), TypeError, "axis1="),
        (lambda: js.as_strided(X, (2,), stride=(1,)), TypeError, "strides="),
        (lambda: js.reduce_windows(X, 1, 2, stride=2), TypeError, "step="),
        (lambda: js.unfold(X, 1, 2, padding=1, pad_mode="replicate"), ValueError, "'edge'"),
        (lambda: js.view(X).unfold((1, 2), 2, pad_mode=("edge", "circular")), ValueError, "'wrap'"),
    ],
)
def test_torchs_spellings_name_ours(call, kind, ours):
    with pytest.raises(kind, match=f"torch's spelling; write {ours}"):
        call()


@pytest.mark.parametrize("module", [js, js.shapes])
def test_every_function_with_an_axis_knows_dim(module):
    members = (getattr(module, name) for name in module.__all__)
    functions = [fn for fn in members if inspect.isfunction(fn)]
    with_axis = [fn for fn in functions if "axis" in inspect.signature(fn).parameters]
    assert len(with_axis) >= 12
    for fn in with_axis:
        with pytest.raises(TypeError, match="write axis="):
            fn(X, dim=0)
