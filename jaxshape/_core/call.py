"""Parsing of arguments, and the one format of every error."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpy.exceptions import AxisError

from jaxshape._jax.dispatch import is_traced
from jaxshape._types.dims import Axes, Dim, Shape, at_least, symbolic
from jaxshape._types.dtypes import DType, widest
from jaxshape._types.values import Array, Index, Mode

# No machine holds more cells, and XLA's own sums of sizes overflow not far beyond.
MOST_CELLS = 2**48

Option = TypeVar("Option", bound=str | None)
Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# For each of torch's keywords, those that may stand for it here.
_TORCHS_KEYWORDS = {
    "correction": ["ddof"],
    "dim": ["axis", "axes"],
    "dims": ["axis", "axes"],
    "dimension": ["axis"],
    "dim1": ["axis1"],
    "dim2": ["axis2"],
    "input": ["x", "columns"],
    "keepdim": ["keepdims"],
    "kernel_size": ["size"],
    "mode": ["pad_mode"],
    "padding_mode": ["pad_mode"],
    "shifts": ["shift"],
    "size": ["shape"],
    "stride": ["strides", "step"],
    "storage_offset": ["offset"],
    "unbiased": ["ddof"],
}
# Hints for the functions of one name alone. `F.unfold` and `F.fold` do another job than their
# namesakes here, and torch counts the axes of `swapaxes` from 0.
_OWN_HINTS = {
    "unfold": {"kernel_size": "js.nn.unfold"},
    "fold": {"kernel_size": "js.nn.fold", "output_size": "js.nn.fold"},
    "swapaxes": {"dim0": "axis1= and axis2=", "dim1": "axis1= and axis2="},
}


def is_sequence(value: object) -> bool:
    """Whether `value` holds several arguments rather than one."""
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _integral(dtype: DType) -> bool:
    return jnp.issubdtype(dtype, jnp.integer) and dtype.kind != "m"  # NumPy counts timedeltas in


def _show(value: object) -> str:
    if is_traced(value) or isinstance(value, jax.ShapeDtypeStruct):
        return f"<{value.dtype} array of shape {value.shape}>"
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        keys = isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.extended)
        small = value.size <= 16 and not keys
        return repr(value.tolist()) if small else f"<{value.dtype} array of shape {value.shape}>"
    if isinstance(value, list | tuple) and any(hasattr(item, "shape") for item in value):
        return f"[{', '.join(map(_show, value))}]"
    return repr(value)


@dataclass(frozen=True)
class Arg:
    """One argument of one call, as the user gave it."""

    call: "Call"
    name: str
    value: Any

    def error(self, problem: str, kind: type[Exception] = ValueError) -> Exception:
        """The exception to raise; `problem` continues the sentence that `name=value` starts."""
        return self.call.error(f"{self.name}={_show(self.value)} {problem}", kind)

    def require(self, a: Dim, b: Dim, problem: str, kind: type[Exception] = ValueError) -> None:
        """Raise unless `a >= b`. If only a constraint can settle that, name it."""
        holds = at_least(a, b)
        if holds is None:
            raise self.error(
                f"needs {a} >= {b}, which the symbolic shape does not guarantee: pass "
                f"constraints=['{a} >= {b}'] to jax.export.symbolic_shape"
            )
        if not holds:
            raise self.error(problem, kind)

    def check_static(self, item: object, instead: str) -> None:
        """Raise if `item`, the whole value or a part of it, is traced. Suggest what to give."""
        if any(is_traced(leaf) for leaf in jax.tree.leaves(item)):
            raise self.error(
                f"is traced, but must be known at compile time: make `{self.name}` static, with "
                f"{instead} or jit's static_argnums",
                TypeError,
            )

    def check_callable(self, what: str = "a function") -> None:
        """Raise unless the value can be called."""
        if not callable(self.value):
            raise self.error(f"must be {what}", TypeError)

    def parse(self, item: Any, *, symbols: bool = False) -> Dim:
        """`item`, the whole value or a part of it, as a static integer."""
        if type(item) is int:
            return item
        if symbolic(item):
            if symbols:
                return item
            raise self.error("cannot be symbolic: give a fixed integer", TypeError)
        self.check_static(item, "a Python integer")
        if isinstance(item, np.ndarray) and item.dtype == object and item.ndim == 0:
            return self.parse(item.item())
        if isinstance(item, np.ndarray | np.generic | jax.Array):
            if item.ndim == 0 and _integral(item.dtype) and not np.ma.is_masked(item):
                return int(item)
        elif isinstance(item, int) and not isinstance(item, bool):
            return int(item)
        raise self.error(f"has a {type(item).__name__} where an integer is expected", TypeError)

    def integer(self, *, symbols: bool = False) -> Dim:
        """The value as one static integer."""
        return self.parse(self.value, symbols=symbols)

    def bounded(self, number: Dim, least: int) -> Dim:
        """`number`, the whole value or a part of it, which must be at least `least`."""
        self.require(number, least, f"is too small: it must be at least {least}")
        return number

    def at_least(self, least: int) -> int:
        """The value as one static integer, which must be at least `least`."""
        return self.bounded(self.integer(), least)

    def items(self) -> tuple[object, ...]:
        """The entries of a sequence, or a lone value as one entry."""
        value = self.value
        if isinstance(value, jax.Array) and not is_traced(value):
            value = np.asarray(value)
        return tuple(value) if is_sequence(value) else (value,)

    def integers(self, *, symbols: bool = False) -> Shape:
        """The value as static integers, any number of them."""
        return tuple(self.parse(item, symbols=symbols) for item in self.items())

    def sizes(self) -> Shape:
        """The value as a static shape."""
        sizes = self.integers(symbols=True)
        for size in sizes:
            self.require(size, 0, "has a negative size; each must be at least 0")
        return sizes

    def operand(self, item: object) -> Index:
        """`item` as an index or a shift: a static integer, or a scalar JAX array of integers."""
        if not isinstance(item, jax.Array):
            return self.parse(item, symbols=True)
        self.check_integers(item)
        if item.ndim:
            raise self.error("must be a scalar; use jax.vmap for a batch of them", TypeError)
        return item

    def check_integers(self, array: Array) -> None:
        """Raise unless `array`, from JAX or NumPy, holds integers."""
        if isinstance(array, np.ndarray) and array.dtype == object:
            for item in array.flat:
                self.parse(item)
        elif not _integral(array.dtype):
            raise self.error(f"has dtype {array.dtype}; integers are expected", TypeError)

    def check_fits(self, largest: Dim) -> None:
        """Raise unless the widest enabled integer holds `largest`."""
        if symbolic(largest):
            return
        if not -(2**63) <= largest < 2**63:
            raise self.error(
                f"leads to {largest}, which overflows int64, the widest type even with x64"
            )
        if not -(2**31) <= largest < 2**31 and widest() == jnp.int32:
            raise self.error(
                f"leads to {largest}, which overflows int32: enable x64, with "
                "jax.config.update('jax_enable_x64', True)"
            )

    def from_front(self, axis: int, rank: int) -> int:
        """`axis`, the whole value or a part of it, counted from the front of `rank` axes."""
        if not -rank <= axis < rank:
            valid = f"valid axes are {-rank} to {rank - 1}" if rank else "there are no axes"
            raise self.error(f"is out of range: {valid}", AxisError)
        return axis % rank

    def axis(self, rank: int) -> int:
        """The value as one of `rank` axes."""
        return self.from_front(self.integer(), rank)

    def axes(self, rank: int) -> Axes:
        """The value as any number of `rank` axes."""
        return tuple(self.from_front(axis, rank) for axis in self.integers())

    def distinct_axes(self, rank: int) -> Axes:
        """As `axes`, with none given twice."""
        axes = self.axes(rank)
        if len(set(axes)) < len(axes):
            raise self.error("has a repeated axis; each may appear once")
        return axes

    def choice(self, *options: Option) -> Option:
        """The value, which must be one of `options`."""
        return self.pick(self.value, *options)

    def pick(self, item: object, *options: Option) -> Option:
        """`item`, the whole value or a part of it, which must be one of `options`."""
        if not (isinstance(item, str | None) and item in options):
            raise self.error(f"is not one of {', '.join(map(repr, options))}")
        return next(option for option in options if option == item)


@dataclass(frozen=True)
class Call:
    """A call of the function `name` on an input of `shape`."""

    name: str
    shape: Shape

    @classmethod
    def parse(cls, name: str, input_shape: Sequence[int]) -> "Call":
        """A call on a shape that the user wrote."""
        return cls(name, cls(name, input_shape).arg("input_shape", input_shape).sizes())  # type: ignore[arg-type]

    @property
    def rank(self) -> int:
        """The input's number of axes."""
        return len(self.shape)

    def arg(self, name: str, value: object) -> Arg:
        """The argument `name` of this call."""
        return Arg(self, name, value)

    def result(self, shape: Shape) -> Shape:
        """`shape`, which is that of the result, if any machine could hold it."""
        if not symbolic(*shape) and math.prod(shape) > max(MOST_CELLS, self.size):
            raise self.error(
                f"the result, of shape {shape}, would pass the limit of 2**48 elements"
            )
        return shape

    @property
    def size(self) -> int:
        """The input's number of cells, with each symbolic length as 1."""
        return math.prod(n for n in self.shape if not symbolic(n))

    def error(self, problem: str, kind: type[Exception] = ValueError) -> Exception:
        """The exception to raise for `problem`."""
        return kind(f"{self.name}: {problem} (input shape {self.shape})")


def parse_mode(call: Call, mode: object) -> Mode:
    """The rule for indices that are out of range."""
    return call.arg("mode", mode).choice(None, "fill", "clip", "wrap")


def _hints(fn: Callable[..., object]) -> dict[str, str]:
    """What to write for each of torch's keywords that `fn` has by another name."""
    taken, hints = inspect.signature(fn).parameters, {}
    for theirs, names in _TORCHS_KEYWORDS.items():
        ours = next((name for name in names if name in taken), None)
        if ours:
            hints[theirs] = f"{ours}="
    hints |= _OWN_HINTS.get(fn.__name__, {})
    return {theirs: hint for theirs, hint in hints.items() if theirs not in taken}


def hints_at_torch(fn: Function) -> Function:
    """`fn`, with an error for a keyword of torch's that names the one to write."""
    hints = _hints(fn)

    @functools.wraps(fn)
    def checked(*args: object, **keywords: object) -> object:
        for name in keywords:
            if name in hints:
                raise TypeError(f"{fn.__name__}: {name}= is torch's spelling; write {hints[name]}")
        return fn(*args, **keywords)

    return cast(Function, checked)


def methods_hint_at_torch(cls: Class) -> Class:
    """`cls`, each of whose own public methods `hints_at_torch`."""
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and not name.startswith("_"):
            setattr(cls, name, hints_at_torch(member))
    return cls
