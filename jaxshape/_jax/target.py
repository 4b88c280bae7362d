"""What is known only once a program is lowered."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxshape._jax.settings import under_settings

# Any other back end, such as a TPU, gets forms whose memory is bounded whatever its compiler fuses.
Platform: TypeAlias = Literal["cpu", "gpu", "other"]


class Target(NamedTuple):
    """Where a kernel will run."""

    platform: Platform
    local: bool  # compiled here and now, for one device or one shard

    @property
    def cpu(self) -> bool:
        """Whether XLA:CPU compiles it."""
        return self.platform == "cpu"

    @property
    def gpu(self) -> bool:
        """Whether XLA:GPU compiles it, which fuses a gather into the reduction that reads it."""
        return self.platform == "gpu"


# A kernel's forms for this target are right on all.
ANYWHERE = Target("other", local=False)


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


def lower_by(primitive: Primitive, kernel: Callable[..., object]) -> None:
    """Compile `primitive` as `kernel(target, *operands, **parameters)`, under its settings."""

    @under_settings
    def rule(
        platform: Platform, context: mlir.LoweringRuleContext, *args: object, **parameters: object
    ) -> Any:
        run = functools.partial(kernel, Target(platform, is_local(context)))
        return mlir.lower_fun(run, primitive.multiple_results)(context, *args, **parameters)

    mlir.register_lowering(primitive, functools.partial(rule, "other"))
    mlir.register_lowering(primitive, functools.partial(rule, "cpu"), platform="cpu")
    for name in "cuda", "rocm":
        mlir.register_lowering(primitive, functools.partial(rule, "gpu"), platform=name)
