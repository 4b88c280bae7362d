"""Rules of `einsum`: from subscripts and shapes to numbered labels."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxshape._plan.call import Call
from jaxshape._types.contraction import Labels, ProductDtypes
from jaxshape._types.dims import Dim, Shape
from jaxshape._types.dtypes import working_dtype

_WORD = re.compile(r"[^.,>-]*(\.\.\.)?[^.,>-]*")


def labels(
    name: str, subscripts: Any, shapes: Sequence[Shape], into: Shape | None = None
) -> Labels:
    """The labels of each operand and of the result, which must broadcast `into` any given shape."""
    call = Call(name, shapes[0] if into is None and shapes else into or ())
    arg = call.arg("subscripts", subscripts)
    if not isinstance(subscripts, str):
        raise arg.error("must be a string, such as 'ij,jk->ik'", TypeError)
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    words = left.split(",")
    if not all(_WORD.fullmatch(word) for word in (*words, right)) or not re.fullmatch(
        r"[^\W\d_]*", re.sub("[.,]", "", left + right)
    ):
        raise arg.error("must be letters, with at most one '...' in each term, and one '->'")
    if len(words) != len(shapes):
        raise arg.error(f"has {len(words)} terms, for {len(shapes)} operands")

    def spelled(word: str, spare: int) -> list[str | int]:
        """A word's letters, with the axes under its dots numbered from the end."""
        before, _, after = word.partition("...")
        return [*before, *range(-spare, 0), *after]

    terms = []
    for k, (word, shape) in enumerate(zip(words, shapes, strict=True)):
        spare = len(shape) - len(word.replace("...", ""))
        if spare < 0 or (spare and "..." not in word):
            raise arg.error(f"has the term {word!r} for operand {k}, whose shape is {shape}")
        terms.append(spelled(word, spare))
    sizes: dict[str | int, Dim] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            known, own = sizes.get(label, 1), shape[term.index(label)]
            if size != own or (1 not in (known, size) and known != size):
                raise arg.error(
                    f"gives {label if isinstance(label, str) else '...'!r} the sizes "
                    f"{known if size == own else own} and {size}, in the shapes {list(shapes)}"
                )
            sizes[label] = known if size == 1 else size
    if not arrow:
        right = "..." + "".join(
            sorted(k for k, n in Counter(re.sub("[.,]", "", left)).items() if n == 1)
        )
    result = spelled(right, sum(isinstance(label, int) for label in sizes) * ("..." in right))
    if len(set(result)) < len(result) or not set(result) <= set(sizes):
        raise arg.error("must name each label of the result once, and in some operand too")
    number = list(sizes).index
    found = Labels(
        tuple(tuple(map(number, term)) for term in terms),
        tuple(map(number, result)),
        tuple(sizes.values()),
    )
    if into is None:
        call.result(found.shape)
        return found
    if len(result) > len(into) or any(
        n not in (1, m) for n, m in zip(found.shape[::-1], into[::-1], strict=False)
    ):
        raise arg.error(f"gives the shape {found.shape}, which cannot broadcast to the view's")
    # An axis of the view that the result only broadcasts along gets a label of its own.
    axes, more = [-1] * (len(into) - len(result)) + list(found.result), list(found.sizes)
    for axis, size in enumerate(into):
        if axes[axis] < 0 or more[axes[axis]] != size:
            axes[axis] = len(more)
            more.append(size)
    return Labels(found.operands, tuple(axes), tuple(more))


def check_optimize(call: Call, count: int, optimize: Any) -> None:
    """Raise unless `jnp.einsum` of `count` operands takes `optimize`."""
    cells = [jax.ShapeDtypeStruct((2,), jnp.float32)] * count
    try:
        jax.eval_shape(functools.partial(_inner_product, optimize=optimize), *cells)
    except Exception:  # a path is the user's own code, or indexes a list
        raise call.arg("optimize", optimize).error(
            "is not one that jnp.einsum takes, such as 'auto', True or a path"
        ) from None


def resharded(call: Call, result: jax.Array, out_sharding: Any) -> jax.Array:
    """`result`, split over an explicit mesh as `out_sharding` says, if it does."""
    if out_sharding is None:
        return result
    try:
        return jax.reshard(result, out_sharding)
    except (TypeError, ValueError) as error:
        arg = call.arg("out_sharding", out_sharding)
        raise arg.error(f"cannot split a result of shape {result.shape}: {error}") from None


def _inner_product(*xs: jax.Array, **settings: Any) -> jax.Array:
    return jnp.einsum(",".join("i" * len(xs)) + "->", *xs, **settings)


def result_type(call: Call, operands: Sequence[Any], precision: Any, preferred: Any) -> Any:
    """The type of `jnp.einsum`'s result, without its shape."""
    for x in operands:
        if jnp.issubdtype(x.dtype, jax.dtypes.extended):
            raise call.error(
                f"cannot combine values of dtype {x.dtype}; it needs numbers", TypeError
            )
    cells = [
        jax.ShapeDtypeStruct((1,), x.dtype, weak_type=jax.typeof(x).weak_type) for x in operands
    ]
    if preferred is None:
        jnp.result_type(*cells)  # JAX's own error, for dtypes that it will not promote
    try:
        jax.eval_shape(
            lambda x: _inner_product(x, x, precision=precision),
            jax.ShapeDtypeStruct((1,), jnp.float32),
        )
    except (TypeError, ValueError):
        raise call.arg("precision", precision).error(
            "is not one that jnp.einsum takes, such as 'highest'"
        ) from None
    try:
        return jax.eval_shape(
            functools.partial(_inner_product, preferred_element_type=preferred), *cells
        )
    except (TypeError, ValueError):
        arg = call.arg("preferred_element_type", preferred)
        raise arg.error(
            f"is not a dtype that can hold products of {operands[0].dtype}", TypeError
        ) from None


def product_dtypes(result: Any, operands: Sequence[Any]) -> ProductDtypes:
    """The dtypes for a product of `operands` whose result has the dtype `result`.

    Operands stay narrow wherever `jnp.einsum` would multiply them so.
    """
    wide = working_dtype(result, *(x.dtype for x in operands))
    try:
        common = jnp.result_type(*operands)
    except ValueError:  # such as float8 with bfloat16, which only a preferred type lets meet
        return ProductDtypes(operands=wide, result=wide)
    whole_bytes = common != jnp.bool_ and jax.dtypes.itemsize_bits(common) >= 8
    if whole_bytes and common == result:
        return ProductDtypes(operands=common, result=common)
    if whole_bytes and all(x.dtype == common for x in operands):
        return ProductDtypes(operands=common, result=wide)
    return ProductDtypes(operands=wide, result=wide)


def added_dtypes(array: Any, operands: Sequence[Any]) -> ProductDtypes:
    """As `product_dtypes`, for a product that is added to an array whose dtype is `array`.

    The write is a transposed read, and JAX transposes no cast between integers, reals and complex
    numbers. So operands of a lower kind than the array's are widened first.
    """
    dtypes = product_dtypes(array, operands)
    kinds = jnp.integer, jnp.floating, jnp.complexfloating
    if any(all(jnp.issubdtype(dtype, kind) for dtype in dtypes) for kind in kinds):
        return dtypes
    return ProductDtypes(operands=dtypes.result, result=dtypes.result)
