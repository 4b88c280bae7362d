"""A piece of work in jaxshape and in its peers, which `make bench` and `make check-device` share.

A job only describes. It makes no array, and needs no peer's package, until it is timed.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import torches
from benchmarks.harness import Jitted, Table, copy, peer_of, race, sample

MIB = 2**20


def centred(*shape, seed=0):
    """Numbers around 0, whose long sums stay small."""
    return sample(*shape, seed=seed) - 0.5


class Input(NamedTuple):
    """One argument of a job."""

    shape: tuple
    make: Callable = sample  # given the lengths
    batch_axis: int | None = 0  # which may be made longer, to fill a device
    is_differentiated: bool = True  # in the job's gradient

    def array(self, dtype, growth):
        """It is `growth` times its size, and in `dtype` if it is of floats."""
        shape = [n * growth if axis == self.batch_axis else n for axis, n in enumerate(self.shape)]
        x = jnp.asarray(self.make(*shape))
        return x.astype(dtype) if jnp.issubdtype(x.dtype, jnp.floating) else x


def weights(*shape, make=sample):
    """An input that the whole batch shares."""
    return Input(shape, make, batch_axis=None)


def traced(value):
    """An integer, or several, that the compiler does not know."""
    return Input((), lambda: np.int32(value), batch_axis=None, is_differentiated=False)


def one_example_at_a_time(fn, *arrays):
    """`fn` of `arrays` with a leading batch, in the scratch that one example takes."""

    @jax.checkpoint
    def of_one(example):
        return fn(*(x[None] for x in example))[0]

    return jax.lax.map(of_one, arrays)


class HostForm(NamedTuple):
    """A library of NumPy's arrays or of tables, which has no gradient. Only `fn` is timed."""

    fn: Callable
    prepare: Callable = np.array  # each argument
    to_array: Callable = np.asarray  # the result, to compare it with jaxshape's


@dataclass(frozen=True)
class Job:
    """Each form takes the `inputs`. It goes by the name of its column, as in `peer_of`."""

    name: str
    inputs: tuple[Input, ...]
    ours: Callable
    plain: dict[str, Callable] = field(default_factory=dict)  # a device skips a job with none
    torch: dict[str, torches.Form] = field(default_factory=dict)
    cudnn: dict[str, Callable] = field(default_factory=dict)  # for 16-bit floats on a GPU
    # These two are for `make bench` alone: more forms in JAX, and other libraries.
    extras: dict[str, Callable] = field(default_factory=dict)
    on_host: dict[str, HostForm] = field(default_factory=dict)
    # A device checks each result against this, or else against the first plain form. Give one if
    # that form calls jaxshape, or may not fit the memory.
    reference: Callable | None = None
    unchecked: tuple[str, ...] = ()  # forms that do other work, and only give a scale
    tolerance: float = 1e-3  # between two forms on a CPU, in float32
    has_gradient: bool = True
    has_ties: bool = False  # libraries differ in which of equal cells gets the gradient
    is_narrow_too: bool = False  # people run it in bfloat16 as well
    is_headline: bool = False


class Work:
    """A job's arrays, and its forms as calls on them: forward, or for the `gradient`."""

    def __init__(self, job, arrays, gradient):
        self.job, self.arrays = job, arrays
        self.result = jax.eval_shape(job.ours, *arrays)
        self.varied = [k for k, one in enumerate(job.inputs) if one.is_differentiated]
        self.cotangent = None
        if gradient:  # unlike any input, so that a gradient cannot mistake one for the other
            self.cotangent = centred(*self.result.shape, seed=1).astype(self.result.dtype)

    @classmethod
    def of(cls, job, gradient=False, dtype="float32", growth=1):
        return cls(job, [one.array(dtype, growth) for one in job.inputs], gradient)

    @property
    def _types(self):
        return [*self.arrays, *jax.tree.leaves(self.result)]

    @property
    def nbytes(self):
        """Of the forward pass's arguments and results together."""
        return sum(x.size * x.dtype.itemsize for x in self._types)

    def _pulled(self, fn, cotangent, *arrays):
        def of_varied(*varied):
            given = dict(zip(self.varied, varied, strict=True))
            return fn(*(given.get(k, x) for k, x in enumerate(arrays)))

        value, pull = jax.vjp(of_varied, *(arrays[k] for k in self.varied))
        # torch always runs its forward pass. Beside it, XLA must not be able to drop that.
        return (value, *pull(cotangent)) if self.job.torch else pull(cotangent)

    def in_jax(self, fn, convert=lambda x: x):
        """`fn` compiled, for the arrays as `convert` leaves them."""
        if self.cotangent is None:
            return Jitted(fn, *map(convert, self.arrays))
        arrays = map(convert, (self.cotangent, *self.arrays))
        return Jitted(functools.partial(self._pulled, fn), *arrays)

    def in_torch(self, form):
        """A gradient comes after the value, as it does from `in_jax`."""
        first, *rest = map(torches.to_torch, self.arrays)
        tensors = [form.layout(first), *rest]
        if self.cotangent is None:
            return functools.partial(form.fn, *tensors)
        return torches.with_backward(form.fn, self.cotangent, tensors, self.varied)

    def copy(self):
        """A copy of the largest argument or result."""
        largest = max(self._types, key=lambda x: x.size)
        return copy(jnp.ones(largest.shape, largest.dtype))


@dataclass(frozen=True)
class JobTable:
    """One of the tables of `make bench`. Called, it times its jobs beside its `peers`."""

    jobs: Callable[[], Iterable[Job]]
    title: str
    peers: tuple[str, ...]
    gradients: bool  # whether it has rows for them. A device times those of its jobs in any case.

    @property
    def __name__(self):
        return self.jobs.__name__

    def _shown(self, forms):
        return {name: form for name, form in forms.items() if peer_of(name) in self.peers}

    def _row(self, table, job, gradient):
        work = Work.of(job, gradient)
        forms = {"jaxshape": job.ours} | self._shown(job.plain | job.extras)
        contenders = {name: work.in_jax(fn) for name, fn in forms.items()}
        contenders |= {name: work.in_torch(form) for name, form in self._shown(job.torch).items()}
        on_host = {} if gradient else job.on_host
        for name, form in on_host.items():
            contenders[name] = functools.partial(form.fn, *map(form.prepare, work.arrays))
        if "copy" in self.peers:
            contenders["copy"] = work.copy()

        unchecked = contenders if gradient and job.has_ties else job.unchecked
        to_array = {name: form.to_array for name, form in on_host.items()}
        times = race(contenders, unchecked, tolerance=job.tolerance, to_array=to_array)
        ours = contenders["jaxshape"]
        notes = f"scratch {ours.scratch / work.nbytes:.1f}, or {ours.scratch / MIB:.0f} MiB"
        if "built" in contenders:
            notes += f" (built, {contenders['built'].scratch / MIB:.0f})"
        case = "its gradient" if gradient else f"{job.name}, {job.inputs[0].shape}"
        table.row(case, times, f"{notes}; compiles in {ours.compile_seconds:.1f} s")

    def __call__(self):
        table = Table(self.title, *self.peers)
        for job in self.jobs():
            self._row(table, job, gradient=False)
            if self.gradients and job.has_gradient:
                self._row(table, job, gradient=True)
        table.close()
        return table


def table_of_jobs(title, *peers, gradients=True):
    """Makes a `JobTable` of a function that yields jobs."""
    return lambda jobs: JobTable(jobs, title, peers, gradients)
