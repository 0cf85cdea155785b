"""The compilation cache, after a kill has damaged an entry."""

import os

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from rdbp_jax.runner.compile_cache import use_compile_cache

SETTINGS = (
    "jax_compilation_cache_dir",
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_min_compile_time_secs",
)


@pytest.fixture
def start(tmp_path):
    """Starts as a new command would, compiles a sum with each number, and lists the entries."""
    before = {name: jax.config.values[name] for name in SETTINGS}

    def start(*numbers):
        jax.config.update("jax_compilation_cache_dir", None)
        use_compile_cache(tmp_path)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        for number in numbers:
            jax.jit(lambda x, number=number: x + number).lower(1.0).compile()
        return set(tmp_path.glob("compiled/*-cache"))

    yield start
    for name, value in before.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()


@pytest.mark.filterwarnings("error:Error .* persistent compilation cache")
@pytest.mark.parametrize("damage", ["no time of use", "cut short", "empty"])
def test_a_damaged_entry_is_replaced_and_the_others_stay(damage, start):
    [sound] = start(1)
    [damaged] = start(2) - {sound}
    start()
    written = sound.stat().st_mtime_ns
    if damage == "no time of use":
        damaged.with_name(damaged.name.replace("-cache", "-atime")).unlink()
    else:
        os.truncate(damaged, 100 if damage == "cut short" else 0)

    assert len(start(3, 2, 1)) == 3
    assert damaged.stat().st_size > 100 and sound.stat().st_mtime_ns == written
