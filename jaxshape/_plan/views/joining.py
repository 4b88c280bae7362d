"""Joining the expressions of several views into one, with nothing in it twice.

In `k * w`, where `k` was computed from `w`, both read the same operand. So a gradient makes one
pass for it, and `v = v * v` can be repeated without the expression doubling.
"""

from dataclasses import dataclass, field

import jax
import numpy as np

from jaxshape._types.expression import Expression, Operation, Ref
from jaxshape._types.values import PyTree
from jaxshape._types.view import Viewed


def _same(a: PyTree, b: PyTree) -> bool:
    """Whether two pytrees hold the very same arrays, and are otherwise equal."""

    def same_leaf(one: object, other: object) -> bool:
        if isinstance(one, jax.Array | np.ndarray) or isinstance(other, jax.Array | np.ndarray):
            return one is other
        return bool(one == other)

    (leaves, tree), (other_leaves, other_tree) = jax.tree.flatten(a), jax.tree.flatten(b)
    return tree == other_tree and all(map(same_leaf, leaves, other_leaves))  # type: ignore[operator]


def _number_in(entries: list[PyTree], entry: PyTree) -> int:
    """Where `entry` is among `entries`. If it is not, it is added."""
    number = next((k for k, other in enumerate(entries) if _same(entry, other)), len(entries))
    if number == len(entries):
        entries.append(entry)
    return number


@dataclass
class Joined:
    """Several expressions of one shape, as they are added."""

    operands: list[Viewed] = field(default_factory=list)
    constants: list[jax.Array] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)
    _numbers: dict[tuple[int, tuple[Ref, ...]], int] = field(default_factory=dict)

    def add_constant(self, constant: jax.Array) -> Ref:
        """Add an array that is read whole."""
        return Ref("constant", _number_in(self.constants, constant))

    def add_operation(self, operation: Operation) -> Ref:
        """Add an operation on what has been added."""
        key = id(operation.fn), operation.inputs
        if key not in self._numbers:
            self._numbers[key] = len(self.operations)
            self.operations.append(operation)
        return Ref("result", self._numbers[key])

    def add(self, expression: Expression) -> Ref:
        """Add all of `expression`, and return its value."""
        moved = {
            "operand": [Ref("operand", _number_in(self.operands, x)) for x in expression.operands],
            "constant": list(map(self.add_constant, expression.constants)),
            "result": [],
        }
        for operation in expression.operations:
            inputs = tuple(moved[ref.kind][ref.number] for ref in operation.inputs)
            moved["result"].append(self.add_operation(operation._replace(inputs=inputs)))
        return moved[expression.value.kind][expression.value.number]

    def ending_in(self, operation: Operation) -> Expression:
        """The expression whose value is a new `operation`."""
        operations = (*self.operations, operation)
        return Expression(tuple(self.operands), tuple(self.constants), operations)
