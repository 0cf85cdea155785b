"""A matrix product whose gradients take the forms that XLA runs well on a CPU."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from rdbp_jax.kernels.pooling import fence

MANY_ROWS = 512


def product(rows: jax.Array, matrix: jax.Array, precision: Any = None) -> jax.Array:
    """``rows @ matrix``, for two matrices."""
    on_cpu = jax.default_backend() == "cpu"
    return (_product if on_cpu else _product.fun)(rows, matrix, precision)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _product(rows: jax.Array, matrix: jax.Array, precision: Any) -> jax.Array:
    return jnp.matmul(rows, matrix, precision=precision)


@functools.partial(_product.defjvp, symbolic_zeros=True)
def _product_jvp(precision: Any, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    (rows, matrix), (of_rows, of_matrix) = primals, tangents
    outputs = _product(rows, matrix, precision)
    if isinstance(of_matrix, SymbolicZero):
        return outputs, jnp.matmul(of_rows, matrix, precision=precision)
    from_matrix = _through_matrix(rows, of_matrix, precision)
    if isinstance(of_rows, SymbolicZero):
        return outputs, from_matrix
    # The matrix's gradient now waits for that of the rows. Otherwise XLA copies the matrix at each
    # step, in case the update overwrites it while it is still being read.
    of_rows, from_matrix = fence((of_rows, from_matrix))
    return outputs, jnp.matmul(of_rows, matrix, precision=precision) + from_matrix


def _through_matrix(rows: jax.Array, matrix: jax.Array, precision: Any) -> jax.Array:
    if len(rows) < MANY_ROWS or len(matrix) < matrix.shape[1]:
        return jnp.matmul(rows, matrix, precision=precision)
    # The matrix's gradient is up to three times as fast with the narrower operand transposed.
    return jax.lax.dot_general(fence(matrix.T), rows, (((1,), (1,)), ((), ())), precision).T
