"""`fast_layers`: swaps the slow operations in any network's trace for our kernels."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Jaxpr

from rdbp_jax.kernels.general import convolution
from rdbp_jax.kernels.pooling import max_pool
from rdbp_jax.kernels.products import product
from rdbp_jax.kernels.settings import AS_WRITTEN, defined_as, using

# Operations that run another program as it stands. One with a derivative of its own is left alone.
CALLS = {"jit", "pjit", "closed_call", "checkpoint", "remat2", "scan", "while", "cond"}
LARGE_MATRIX = 2**15  # A smaller one costs less to copy than `product` does to keep it in place.

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def fast_layers(forward: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """``forward``, with the same results and gradients up to rounding, but faster on a CPU.

    It replaces convolutions, 2x2 max pooling and dense layers, whichever library wrote them. The
    runner does this for every model. Each call traces ``forward``, so use it inside a jitted step.

    >>> import flax.linen as nn
    >>> pool = lambda x: nn.max_pool(x, (2, 2), (2, 2))
    >>> fast_layers(pool)(jnp.arange(8.0).reshape(1, 2, 4, 1)).ravel().tolist()
    [5.0, 7.0]
    """

    def rewritten(*args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if using.value.by_definition:
            return forward(*args, **keywords)
        traced, shapes = jax.make_jaxpr(lambda: forward(*args, **keywords), return_shape=True)()
        results = jax.core.eval_jaxpr(_swapped(traced.jaxpr), traced.consts)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _swapped(value: Any) -> Any:
    """A program, or any parameter of a call. Where nothing changes, JAX's caches still know it."""
    if isinstance(value, Jaxpr):
        equations = [_equation(equation) for equation in value.eqns]
        return value if _same(equations, value.eqns) else value.replace(eqns=equations)
    if isinstance(value, ClosedJaxpr):
        jaxpr = _swapped(value.jaxpr)
        return value if jaxpr is value.jaxpr else value.replace(jaxpr=jaxpr)
    if type(value) is tuple:
        items = tuple(map(_swapped, value))
        return value if _same(items, value) else items
    return value


def _same(new: Any, old: Any) -> bool:
    return all(a is b for a, b in zip(new, old, strict=True))


def _equation(old: Any) -> Any:
    name = old.primitive.name
    if name in CALLS:
        params = {key: _swapped(value) for key, value in old.params.items()}
        return old if _same(params.values(), old.params.values()) else old.replace(params=params)
    if name not in KERNELS or AS_WRITTEN in str(old.source_info.name_stack):
        return old
    shapes = [jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in old.invars]
    if not all(x.size and jnp.issubdtype(x.dtype, jnp.floating) for x in shapes):
        return old
    if not KERNELS[name][0](*shapes, **old.params):
        return old
    [new] = jax.make_jaxpr(_call(old.primitive, tuple(old.params.items())))(*shapes).eqns
    # They differ where the arrays are split over devices by hand, which only the original knows.
    if new.outvars[0].aval != old.outvars[0].aval:
        return old
    return new.replace(invars=old.invars, outvars=old.outvars, source_info=old.source_info)


@functools.lru_cache(256)
def _call(primitive: Any, settings: tuple[tuple[str, Any], ...]) -> Callable[..., jax.Array]:
    """Jitted, so that it is one operation, and is traced once for all layers of its shape."""

    def fast(*operands: jax.Array) -> jax.Array:
        plain = functools.partial(primitive.bind, *operands, **dict(settings))
        outputs = KERNELS[primitive.name][1](*operands, **dict(settings))
        return defined_as(outputs.astype(jax.eval_shape(plain).dtype), plain)

    return jax.jit(fast)


def _is_convolution(x: Any, kernel: Any, *, batch_group_count: int, **params: Any) -> bool:
    return batch_group_count == 1 and params["preferred_element_type"] in (None, x.dtype)


def _is_pooling(x: Any, *, window_dimensions: Any, window_strides: Any, **params: Any) -> bool:
    is_plain = params["base_dilation"] == params["window_dilation"] == (1, 1, 1, 1)
    is_plain &= not any(map(any, params["padding"]))
    return _on_cpu() and is_plain and window_dimensions == window_strides == (1, 2, 2, 1)


def _is_dense(rows: Any, matrix: Any, *, dimension_numbers: Any, **params: Any) -> bool:
    is_plain = rows.ndim == matrix.ndim == 2 and dimension_numbers == (((1,), (0,)), ((), ()))
    one_type = params["preferred_element_type"] in (None, rows.dtype) and rows.dtype == matrix.dtype
    return _on_cpu() and is_plain and one_type and matrix.size >= LARGE_MATRIX


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"


# By operation: whether our kernel applies, and that kernel.
KERNELS: dict[str, tuple[Callable[..., bool], Callable[..., jax.Array]]] = {
    "conv_general_dilated": (_is_convolution, convolution),
    "reduce_window_max": (_is_pooling, lambda x, **_: max_pool(x)),
    "dot_general": (
        _is_dense,
        lambda rows, matrix, precision, **_: product(rows, matrix, precision),
    ),
}
