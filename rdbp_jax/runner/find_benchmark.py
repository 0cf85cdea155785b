"""Finds the benchmark that ``--benchmark`` names."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from rdbp_jax.benchmarks import BENCHMARKS, imported
from rdbp_jax.core.benchmark import Benchmark, size_names
from rdbp_jax.core.protocols import under_protocol
from rdbp_jax.errors import unknown_name
from rdbp_jax.runner.user_files import names_in_file


def find_benchmark(given: Any) -> type[Benchmark]:
    """A built-in name, ``my_file.py:MyBenchmark``, or the class or an instance of it."""
    if isinstance(given, str):
        if given in BENCHMARKS:
            return imported(*BENCHMARKS[given])
        if ":" not in given and not given.endswith(".py"):
            raise unknown_name("benchmark", given, BENCHMARKS)
        names, name = names_in_file(given, "benchmark", "MyBenchmark")
        own = [k for k, value in names.items() if _is_benchmark(value) and value is not Benchmark]
        if name not in names:
            raise unknown_name("benchmark", name, own)
        given = names[name]
    kind = type(given) if isinstance(given, Benchmark) else given
    if not _is_benchmark(kind):
        raise ValueError(f"{given!r} is no benchmark: write a subclass of rdbp_jax.Benchmark")
    if bare := [f.name for f in dataclasses.fields(kind) if not hasattr(kind, f.name)]:
        raise ValueError(f"{bare[0]} of {kind.__name__} has no default: give it a plain value")
    # Otherwise the parent's value would be used, without a word.
    if lost := [f.name for f in dataclasses.fields(kind) if _is_hidden(kind, f)]:
        raise ValueError(
            f"{lost[0]} of {kind.__name__} is not a field: put @dataclass(frozen=True) above the "
            f"class, and give each size a type, as in `{lost[0]}: int = ...`"
        )
    return kind


def sized_benchmark(
    given: Any, protocol: str | None, sizes: Mapping[str, Any], has_data: bool
) -> Benchmark:
    """The sizes that an instance was made with count as if they were given too."""
    kind = find_benchmark(given)
    if isinstance(given, Benchmark):
        changed = (name for name in size_names(kind) if getattr(given, name) != getattr(kind, name))
        sizes = {name: getattr(given, name) for name in changed} | dict(sizes)
        protocol = protocol or given.protocol
    return under_protocol(kind, protocol or kind.default_protocol(has_data), **sizes)


def _is_benchmark(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, Benchmark)


def _is_hidden(kind: type[Benchmark], field: dataclasses.Field[Any]) -> bool:
    return getattr(kind, field.name) is not field.default
