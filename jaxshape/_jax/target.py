"""What is known only once a program is lowered."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from jax.extend.core import Primitive
from jax.interpreters import mlir


class Target(NamedTuple):
    """Where a kernel will run."""

    cpu: bool
    local: bool  # compiled here and now, for one device or one shard


def is_local(context: Any) -> bool:
    """Whether XLA will neither partition nor export the program that `context` lowers.

    This reads fields that JAX does not document. Without them the answer is no, which is always
    safe: kernels then keep to forms that are slower, but partition and export.
    """
    try:
        module = context.module_context
        if module.lowering_parameters.for_export:
            return False
        if isinstance(axes := module.axis_context, mlir.ShardingContext):
            return bool(axes.num_devices == 1)
        return bool(axes.manual_axes == set(axes.mesh.axis_names))  # inside shard_map
    except AttributeError:
        return False


def lower_by(primitive: Primitive, kernel: Callable[..., Any]) -> None:
    """Compile `primitive` as `kernel(target, *operands, **parameters)`."""

    def rule(cpu: bool, context: Any, *args: Any, **parameters: Any) -> Any:
        run = functools.partial(kernel, Target(cpu, is_local(context)))
        return mlir.lower_fun(run, primitive.multiple_results)(context, *args, **parameters)

    mlir.register_lowering(primitive, functools.partial(rule, False))
    mlir.register_lowering(primitive, functools.partial(rule, True), platform="cpu")
