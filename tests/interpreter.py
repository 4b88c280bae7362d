"""Running an exported program in StableHLO's reference interpreter."""

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir


def copy_before_scatter(op):
    """The interpreter's scatter overwrites its operand."""
    if op.name == "stablehlo.scatter":
        with ir.InsertionPoint(op):
            op.operands[0] = stablehlo.reverse(op.operands[0], [])
    return ir.WalkResult.ADVANCE


def interpret(platform, fn, *args):
    exported = jax.export.export(jax.jit(fn, keep_unused=True), platforms=[platform])(*args)
    with mlir.make_ir_context(), ir.Location.unknown():
        module = ir.Module.parse(exported.mlir_module())
        module.operation.walk(copy_before_scatter)
        results = stablehlo.eval_module(
            module, [ir.DenseElementsAttr.get(np.array(x)) for x in args]
        )
        return [np.array(result) for result in results]
