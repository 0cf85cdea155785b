"""Which path convolutions take, and at what precision."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from rdbp_jax.errors import unknown_name

PATHS = ("winograd", "matmul", "patches", "reference")
DEFINITION = "rdbp_jax: the second choice defines the first"
AS_WRITTEN = "rdbp_jax_as_written"  # The named scope in which `fast_layers` replaces nothing.
PRECISIONS = ("float32", "tf32", "bfloat16")


class Kernels(NamedTuple):
    """``None`` leaves the path to the device, and the precision to JAX's own setting."""

    path: str | None = None
    precision: str | None = None
    deterministic: bool = False
    # Write each operation as its textbook definition, whatever the device and the model ask for.
    # Such a program is traced to tell what a config computes, and is never run.
    by_definition: bool = False
    # Trace that definition beside each fast form, so that `find_units` can read the program.
    with_definition: bool = False

    def checked(self) -> "Kernels":
        if self.path not in (None, *PATHS):
            raise unknown_name("kernel path", str(self.path), PATHS)
        if self.precision not in (None, *PRECISIONS):
            raise unknown_name("precision", str(self.precision), PRECISIONS)
        return self

    def compiler_options(self, splits_loops: bool = True) -> dict[str, Any]:
        if jax.default_backend() == "cpu":
            # XLA would drop the kernels' barriers just before it fuses, which is what they are for.
            skipped = "cse_barrier_expander" + ",cpu-parallel-task-assigner" * (not splits_loops)
            return {"xla_disable_hlo_passes": skipped, "xla_cpu_prefer_vector_width": 512}
        on_gpu = jax.default_backend() == "gpu"
        return {"xla_gpu_deterministic_ops": True} if on_gpu and self.deterministic else {}


# `with using(Kernels(...))` holds for whatever is traced inside, and is part of jit's cache key.
using = jax.make_user_context(Kernels())


def defined_as(fast: jax.Array, definition: Callable[[], jax.Array]) -> jax.Array:
    """``fast``. A trace that asks for it also gets the plain form, which is never computed."""
    if not using.value.with_definition or using.value.by_definition:
        return fast
    with jax.named_scope(AS_WRITTEN):
        plain = definition().astype(fast.dtype)
    return checkpoint_name(jax.lax.select_n(False, fast, plain), DEFINITION)


def exact_products() -> contextlib.AbstractContextManager[None]:
    """Products keep float32 inside. A CPU's always do, and saying so can slow JAX 0.12 tenfold."""
    return jax.default_matmul_precision("default" if jax.default_backend() == "cpu" else "float32")


def default_path() -> str:
    return using.value.path or ("winograd" if jax.default_backend() == "cpu" else "matmul")


@contextlib.contextmanager
def at_precision(x: jax.Array, kernel: jax.Array) -> Iterator[tuple[jax.Array, jax.Array]]:
    """The operands to convolve inside the block."""
    precision = using.value.precision
    if precision == "bfloat16":
        with jax.default_matmul_precision("default"):
            yield x.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    elif precision is None:
        yield x, kernel
    else:
        reduced = precision == "tf32" and jax.default_backend() != "cpu"
        with jax.default_matmul_precision("tensorfloat32") if reduced else exact_products():
            yield x, kernel
