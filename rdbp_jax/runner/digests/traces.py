"""A digest of a traced program: of its operations and constants, and of nothing else.

Each value's digest is made from those of the values that it is computed from. So names, the order
of independent operations, and operations whose results are not used make no difference.
"""

import dataclasses
import hashlib
import re
from collections.abc import Mapping
from types import FunctionType
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from rdbp_jax.runner.digests.sources import PLAIN, array_digest, read_source

# Settings that say where an operation came from or where it runs, and not what it computes.
INCIDENTAL = re.compile("^name|debug|origin|src|mesh|sharding")


def trace_digest(traced: ClosedJaxpr, *more: Any) -> str:
    """``more`` are arrays, text and numbers that the digest should also depend on."""
    programs: dict[int, str] = {}

    def of_program(jaxpr: Jaxpr) -> str:
        known = {
            variable: _digest(index, variable.aval.str_short())
            for index, variable in enumerate([*jaxpr.constvars, *jaxpr.invars])
        }

        def of_atom(atom: Any) -> str:
            if isinstance(atom, Literal):
                return _digest(describe(np.asarray(atom.val)), atom.aval.str_short())
            return known[atom]

        for equation in jaxpr.eqns:
            inputs = [of_atom(atom) for atom in equation.invars]
            operation = _digest(equation.primitive.name, describe(equation.params), inputs)
            known |= {out: f"{operation}.{i}" for i, out in enumerate(equation.outvars)}
        return _digest([of_atom(atom) for atom in jaxpr.outvars])

    def describe(value: Any) -> Any:
        if isinstance(value, ClosedJaxpr | Jaxpr):
            # Where a JAX has only one of the two types, `jaxpr` is the program itself.
            jaxpr: Any = getattr(value, "jaxpr", value)
            if id(jaxpr) not in programs:
                programs[id(jaxpr)] = of_program(jaxpr)
            return programs[id(jaxpr)], describe(list(getattr(value, "consts", ())))
        if isinstance(value, (*PLAIN, type)):
            return str(value)
        if isinstance(value, tuple | list):
            return [describe(item) for item in value]
        if isinstance(value, jax.core.ShapedArray):
            return value.str_short()
        if hasattr(value, "dtype") and hasattr(value, "shape"):
            return array_digest(value)
        if isinstance(value, Mapping):
            named = {str(k): v for k, v in value.items() if not INCIDENTAL.search(str(k))}
            return [(name, describe(named[name])) for name in sorted(named)]
        if dataclasses.is_dataclass(value):
            return describe({f.name: getattr(value, f.name) for f in dataclasses.fields(value)})
        if isinstance(value, FunctionType):  # A callback, which runs on the host.
            return read_source(value).user
        return type(value).__name__

    return _digest(describe([traced, *more]))[:16]


def _digest(*facts: Any) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
