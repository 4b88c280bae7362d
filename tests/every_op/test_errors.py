"""Bad calls: each raises at once, and names the function, the argument and the input's shape."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from table import equal

import jaxshape as js

X, W = (4, 6), (4, 3, 2)
BAD = [
    ("unfold", X, (2, 1), {}, IndexError, "axis=2 is out of range: valid axes are -2 to 1"),
    ("unfold", X, (1.0, 2), {}, TypeError, "axis=1.0 has a float"),
    ("unfold", X, (1, True), {}, TypeError, "size=True has a bool"),
    ("unfold", X, (1, np.float32(2)), {}, TypeError, "size=2.0 has a float32"),
    ("unfold", X, (-1, 7), {}, ValueError, "size=7 does not fit"),
    ("unfold", X, (1, 4), {"dilation": 2}, ValueError, "spans 7 elements, and axis 1 has 6"),
    ("unfold", X, (1, 2, 0), {}, ValueError, "step=0 is too small"),
    ("unfold", X, (1, 2), {"dilation": 0}, ValueError, "dilation=0 is too small"),
    ("unfold", X, ([0, 1], [2, 2, 2]), {}, ValueError, "size=[2, 2, 2] has 3 entries"),
    ("unfold", X, ((1, -1), 2), {}, ValueError, "axis=(1, -1) has a repeated axis"),
    ("unfold", X, ((), 2), {}, ValueError, "names no axis"),
    ("unfold", X, (1, 2), {"padding": "full"}, ValueError, "padding='full' is not one of"),
    ("unfold", X, (1, 2), {"padding": (1, 2, 3)}, ValueError, "padding=(1, 2, 3) must be"),
    ("unfold", X, (1, 2), {"padding": 0.5}, TypeError, "padding=0.5 has a float"),
    ("unfold", X, (1, 2), {"padding": -4}, ValueError, "crops more than the 6 elements"),
    ("unfold", X, (1, 2), {"pad_mode": "mirror"}, ValueError, "pad_mode='mirror'"),
    ("unfold", (0,), (0, 2), {"padding": 1, "pad_mode": "edge"}, ValueError, "no elements to copy"),
    ("unfold", X, (1, 4, 4), {"tail": "error"}, ValueError, "forbids the 2 elements left"),
    ("unfold", X, (1, 7), {"tail": "shift"}, ValueError, "size=7 does not fit"),
    ("unfold", X, (1, 2), {"tail": None}, ValueError, "tail=None is not one of"),
    ("unfold", X, (1, 2), {"window_axis": 0}, ValueError, "window_axis=0 is not one of"),
    ("unfold", X, (1, 2), {"fill_value": np.zeros(2)}, ValueError, "must be a scalar"),
    ("unfold", X, (1, 2), {"fill_value": "0"}, TypeError, "fill_value='0' must be a number"),
    ("fold", W, (1, 5), {}, ValueError, "length=5 disagrees with the windows"),
    ("fold", W, (1, 1), {}, ValueError, "length=1 does not fit"),
    ("fold", W, (2, 4), {}, IndexError, "axis=2 is out of range"),
    ("fold", W, ((0, 1), 4), {}, ValueError, "at least 4 axes"),
    ("fold", (4, 3, 0), (1, 4), {}, ValueError, "windows have size (0,)"),
    ("fold", W, (1, 4), {"weights": np.ones(3)}, ValueError, "one window's shape, (2,)"),
    ("fold", W, (1, 4), {"weights": np.ones(2), "reduce": "max"}, ValueError, "takes no weights"),
    ("fold", W, (1, 4), {"reduce": "prod"}, ValueError, "reduce='prod' is not one of"),
    ("reduce_windows", X, (1, 2), {"reduce": "mode"}, ValueError, "reduce='mode'"),
    ("map_windows", X, (1, 2), {"batch_size": 0}, ValueError, "batch_size=0 is too small"),
    ("map_tiles", X, (1, 2, 1), {}, ValueError, "fn turned a tile of shape (4, 2) into ()"),
    ("map_tiles", X, (1, 2, 1), {"weights": np.ones(3)}, ValueError, "one window's shape"),
    ("diagonal", X, (0, 1, -1), {}, ValueError, "axis2=-1 is the same axis as axis1=1"),
    ("diagonal", X, (0.0,), {}, TypeError, "offset=0.0 has a float"),
    ("as_strided", X, ((5, 5), (5, 1)), {}, ValueError, "reaches elements 0 to 24"),
    ("as_strided", X, ((2,), (-1,)), {}, ValueError, "reaches elements -1 to 0"),
    ("as_strided", X, ((2, 2), (1,)), {}, ValueError, "strides=(1,) must have one entry"),
    ("select", X, (1, -7), {}, IndexError, "-7 is out of range: axis 1 takes indices from -6 to 5"),
    ("select", X, (1, np.int64(2**32 + 1)), {}, IndexError, "index=4294967297 is out of range"),
    ("select", X, (1, True), {}, TypeError, "index=True has a bool"),
    ("select", X, (1, jnp.float32(1)), {}, TypeError, "has dtype float32"),
    ("select", X, (1, jnp.arange(2)), {}, TypeError, "must be a scalar"),
    ("select", X, (1, 0), {"mode": "drop"}, ValueError, "mode='drop' is not one of"),
    ("narrow", X, (1, 5, 2), {}, IndexError, "start=5 is out of range"),
    ("narrow", X, (1, 0, 7), {"mode": "clip"}, ValueError, "length=7 is out of range"),
    ("roll", X, ([1, 2, 3, 4], 1), {}, ValueError, "use roll_along_axis"),
    ("roll", X, (jnp.arange(4), 1), {}, ValueError, "use roll_along_axis"),
    ("roll", X, (0.5, 1), {}, TypeError, "shift=0.5 has a float"),
    ("roll_along_axis", X, ([1, 2], 1), {}, ValueError, "broadcast to (4,)"),
    ("roll_along_axis", X, ([[1]], 1), {}, ValueError, "have rank 1"),
    ("roll_along_axis", X, ([1.0] * 4, 1), {}, TypeError, "has a float"),
    ("roll_along_axis", X, (True, 1), {}, TypeError, "shifts=True has a bool"),
    ("expand_dims", X, (None,), {}, ValueError, "axis=None names no axis"),
    ("expand_dims", X, ((3, -1),), {}, ValueError, "ambiguous"),
    ("squeeze", X, (0,), {}, ValueError, "axis=0 names an axis of length 4"),
    ("unravel_index", X, ((2, -3),), {}, ValueError, "shape=(2, -3) has a negative size"),
    ("unravel_index", X, ((2, 3.0),), {}, TypeError, "has a float"),
    ("ravel_multi_index", X, ((2, 3),), {}, ValueError, "must stack 2 coordinates"),
]  # fmt: skip


@pytest.mark.parametrize(("name", "shape", "args", "kwargs", "kind", "words"), BAD)
def test_the_op_and_its_shape_rule_raise(name, shape, args, kwargs, kind, words):
    first = (jnp.sum,) * name.startswith("map_")
    pattern = f"^{name}: .*{re.escape(words)}.*{re.escape(f'(input shape {shape})')}"
    for fn, x in (getattr(js, name), jnp.zeros(shape, int)), (getattr(js.shapes, name), shape):
        with pytest.raises(kind, match=pattern):
            fn(*first, x, *args, **kwargs)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda x: js.unfold("text", 0, 1), TypeError, "x='text' is not an array"),
        (lambda x: js.unfold([[1], [2, 3]], 0, 1), TypeError, "is not an array"),
        (lambda x: js.roll(np.array([2**40]), 1), ValueError, "enable x64"),
        (lambda x: js.unfold(x, 0, 2, fill_value=0.5), ValueError, "not a value of dtype int32"),
        (lambda x: js.unfold(x, 0, 2, fill_value=2**31), ValueError, "not a value of dtype int32"),
        (lambda x: js.roll_along_axis(x, 1, 0, fill_value=jnp.float32(1)), ValueError, "int32"),
        (lambda x: js.fold(jax.random.key(0)[None], 0, 1), TypeError, "needs numbers"),
        (lambda x: js.reduce_windows(x, 0, 2, reduce=jnp.vdot), ValueError, "element by element"),
        (lambda x: js.map_windows(x, x, 0, 2), TypeError, "must be a function"),
        (lambda x: js.unravel_index(6, (2, 3)), IndexError, "valid values are 0 to 5"),
        (lambda x: js.unravel_index(1.0, (2, 3)), TypeError, "indices=1.0 has a float"),
        (lambda x: js.unravel_index(x > 0, (2, 3)), TypeError, "has dtype bool"),
        (lambda x: js.ravel_multi_index((0, -1), (2, 3)), IndexError, "axis 1 of length 3"),
        (lambda x: js.ravel_multi_index((x, x[:2]), (9, 9)), ValueError, "broadcast together"),
        (lambda x: js.ravel_multi_index(jnp.zeros(2), (2, 3)), TypeError, "has dtype float32"),
        (lambda x: js.shapes.roll((2, -1), 1), ValueError, "input_shape=(2, -1)"),
        (lambda x: js.view(x).select(0, 4), IndexError, "view.select: index=4"),
        (lambda x: js.view(x).flip().as_strided((1,), (1,)), ValueError, "first in a chain"),
        (lambda x: js.view(x).transpose((0, 0)), ValueError, "repeated axis"),
        (lambda x: js.view(x).transpose(()), ValueError, "must list each"),
        (lambda x: js.view(x).narrow(0, 3, 2, mode="wrap"), ValueError, "may wrap around"),
        (lambda x: js.view(x).set(x[:3]), ValueError, "values of shape (3,) cannot broadcast"),
        (lambda x: js.view(x).add(x[None]), ValueError, "the view's shape (4,)"),
    ],
)  # fmt: skip
def test_bad_values(call, kind, words):
    with pytest.raises(kind, match=re.escape(words)):
        call(jnp.arange(4))


@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("axis", lambda x, n: js.roll(x, 1, n)),
        ("axis", lambda x, n: js.expand_dims(x, (0, n))),
        ("size", lambda x, n: js.unfold(x, 0, n)),
        ("step", lambda x, n: js.view(x).unfold(0, 1, n)),
        ("padding", lambda x, n: js.reduce_windows(x, 0, 1, padding=(0, n))),
        ("length", lambda x, n: js.fold(x, 0, n)),
        ("length", lambda x, n: js.narrow(x, 0, 0, n)),
        ("offset", lambda x, n: js.diagonal(x, n)),
        ("shape", lambda x, n: js.as_strided(x, n[None], (1,))),
    ],
)
def test_a_traced_argument_is_named(argument, call):
    with pytest.raises(TypeError, match=f"make `{argument}` static"):
        jax.jit(call)(jnp.zeros((1, 1)), 1)


@pytest.mark.parametrize(
    "kind", [list, tuple, np.array, jnp.array, lambda v: [np.uint8(n) for n in v]]
)
def test_static_arguments_of_every_kind(kind):
    x = jnp.arange(6).reshape(2, 3)
    equal(js.unfold(x, kind([0, 1]), kind([2, 2]), padding=kind([0, 0]))[0, 1], [[1, 2], [4, 5]])
    equal(js.roll(x, kind([1, 1]), kind([0, 1])), [[5, 3, 4], [2, 0, 1]])
    equal(js.as_strided(x, kind([2]), kind([5])), [0, 5])
    assert js.squeeze(js.expand_dims(x, kind([0, 3])), kind([3, 0])).shape == (2, 3)


def test_equal_arguments_of_other_types_are_not_cached_as_one():
    x = jnp.zeros((2, 2))
    js.unfold(x, (0, 1), 1)
    for axis in (0, True), (0, 1.0):
        with pytest.raises(TypeError):
            js.unfold(x, axis, 1)
    for fill in 0.0, -0.0:
        assert np.signbit(js.unfold(x, 0, 1, padding=1, fill_value=fill)[0, 0, 0]) == np.signbit(
            fill
        )


@pytest.mark.parametrize(
    ("name", "axis", "shape"), [("expand_dims", (0, 0), (1, 1, 3)), ("squeeze", (0, -2), (3,))]
)
def test_every_call_with_a_repeated_axis_warns(name, axis, shape):
    for _ in range(2):
        with pytest.warns(UserWarning, match="counts once") as caught:
            assert getattr(js, name)(jnp.zeros((1, 3)), axis).shape == shape
        assert [warning.filename for warning in caught] == [__file__]
