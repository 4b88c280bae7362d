"""The plan of a view, from its steps to what its kernel is given. No test here makes an array."""

import numpy as np
import pytest

from jaxshape._contraction.types import Labels
from jaxshape._core.call import Call
from jaxshape._geometry.plan import windows
from jaxshape._geometry.plan.arguments import Windowing
from jaxshape._geometry.types import Axis
from jaxshape._rolling.table import REDUCERS
from jaxshape._rolling.types import Statistic
from jaxshape._strided.plan import recipes
from jaxshape._strided.types import Layout
from jaxshape._views.plan import indexing, normal_form, parts, reductions, stages, steps
from jaxshape._views.types.chain import Stage, Viewed


def view(*shape):
    return (Stage(Layout.whole(shape)),)


def unfold(chain, axis, size, step=1, padding="valid", mode="constant"):
    asked = Windowing(axis, size, step, 1, padding, mode, "drop", "last")
    geometry = windows.windows(Call("unfold", chain[-1].layout.shape), asked)
    return *chain[:-1], *steps.unfolded(chain[-1], geometry)


def index(chain, items):
    call = Call("index", chain[-1].layout.shape)
    return indexing.indexed(call, Viewed(None, chain), indexing.parse(call, items)).stages


def lines(plan):
    return str(plan).splitlines()


def test_the_normal_form_prints_as_its_module_shows():
    printed = lines(normal_form.lower(unfold(view(4, 9), 1, 3, 2, padding=1)))
    assert printed == [
        "the array, of shape (4, 9)",
        "axis 0: label 0 (4 by 1)",
        "axis 1: padded by (1, 1), constant; label 1 (5 by 2), label 2 (3 by 1)",
    ]
    assert all(line in normal_form.__doc__ for line in printed)


def test_the_normal_form_has_the_windows_that_unfold_was_given():
    form = normal_form.in_place(unfold(view(4, 9), 1, 3, 2, padding=1, mode="edge"))
    assert form.windows(1) == Axis(1, 9, 5, 3, 2, pad=(1, 1), most_pad=(1, 1), mode="edge")
    assert form.windows(2) is None  # a tap


def test_only_a_view_with_no_padding_is_direct():
    assert normal_form.lower(unfold(index(view(9), np.s_[2:]), 0, 3)).is_direct
    padded = normal_form.lower(unfold(index(view(9), np.s_[2:]), 0, 3, padding=1))
    assert not padded.is_direct
    assert lines(padded)[0] == "a copy, of shape (7,)"


def test_a_kernel_gets_a_diagonal_as_a_line():
    diagonal = Stage(Layout.whole((5, 5)).diagonal((0, 1), (0, 1), 4))
    assert lines(normal_form.in_place([diagonal])) == [
        "a copy, of shape (19,)",
        "axis 0: label 0 (4 by 6)",
    ]


def test_a_rolling_mean_is_one_pass_over_the_array_as_it_is():
    layout = unfold(view(100), 0, 7, 2)[-1].layout
    plan = reductions.plan(Statistic(REDUCERS["mean"]), (1,), layout)
    assert plan.geometry.axes == (Axis(1, length=99, count=47, size=7, step=2),)
    assert [type(step) for step in plan.before.steps] == [recipes.Broadcast]


@pytest.mark.parametrize(("name", "is_reversed"), [("max", True), ("sum", False)])
def test_only_a_tie_makes_flipped_taps_run_backward(name, is_reversed):
    layout = index(unfold(view(100), 0, 7), np.s_[:, ::-1])[-1].layout
    plan = reductions.plan(Statistic(REDUCERS[name]), (1,), layout)
    assert (recipes.Reverse((0,)) in plan.before.steps) == is_reversed


def test_padded_windows_of_windows_are_parted_at_their_ends():
    chain = unfold(unfold(view(10_049), 0, 50), 0, 5, padding=2)
    labels = Labels(((0, 1, 2),), (0,), (10_000, 50, 5))
    ends = [parts.Blocks(0, 2), parts.Blocks(2, 9996), parts.Blocks(9998, 2)]
    assert parts.find([chain], labels) == parts.Parting(0, ends)
    assert len(stages.cropped(index(chain, np.s_[2:9998]))) == 1
    assert normal_form.lower(stages.cropped(index(chain, np.s_[:2]))).shape == (4, 50)
