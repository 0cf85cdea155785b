"""Keys that draw the very numbers of JAX's Threefry keys, but in one pass over memory.

On a CPU, JAX keeps the generator's rounds as a loop, and each round then reads and writes the whole
array. For noise on every weight at every step, that takes longer than the step.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl, threefry_prng_impl

# Threefry-2x32 with 20 rounds (Salmon et al., SC 2011).
ROTATIONS, PARITY = ((13, 15, 26, 6), (17, 29, 16, 24)), np.uint32(0x1BD11BDA)


def quick(key: jax.Array) -> jax.Array:
    """For one large draw. A key of another kind is returned as it is."""
    if jax.random.key_impl(key) != "threefry2x32":
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=_QUICK)


def _bits(key: jax.Array, bit_width: int, shape: tuple[int, ...]) -> jax.Array:
    count = math.prod(shape)
    if bit_width != 32 or count >= 2**32:
        return threefry_prng_impl.random_bits(key, bit_width, shape)
    words = key[0], key[1], key[0] ^ key[1] ^ PARITY
    left, right = jnp.full(count, words[0]), jnp.arange(count, dtype=jnp.uint32) + words[1]
    for block in range(1, 6):
        for by in ROTATIONS[(block - 1) % 2]:
            left += right
            right = left ^ (right << by | right >> (32 - by))
        left, right = left + words[block % 3], right + words[(block + 1) % 3] + block
    # Fused with what follows, the rounds would be computed again for each use of a number.
    return jax.lax.optimization_barrier(left ^ right).reshape(shape)


_QUICK = define_prng_impl(
    key_shape=threefry_prng_impl.key_shape,
    seed=threefry_prng_impl.seed,
    split=threefry_prng_impl.split,
    random_bits=_bits,
    fold_in=threefry_prng_impl.fold_in,
    name="quick_threefry2x32",
    tag="qfry",
)
