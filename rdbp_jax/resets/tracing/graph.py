"""A traced function as one flat list of operations, which can be read and also run."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from rdbp_jax.kernels.settings import DEFINITION, using
from rdbp_jax.resets.units import path_of

# Calls that only group operations, and those that also change their derivative or its memory.
PLAIN_CALLS = {"jit", "pjit", "closed_call", "core_call"}
OPAQUE_CALLS = {"custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "checkpoint", "remat2"}
# A value that is computed in one way and read in another. Its inputs are those two, in that order.
EITHER = "either"


class Node(NamedTuple):
    """Values are numbered, and each node comes after those that make its inputs."""

    name: str
    inputs: Sequence[int]
    outputs: Sequence[int]
    equation: Any = None

    @property
    def params(self) -> dict[str, Any]:
        return self.equation.params


class Graph:
    """``forward(params, *inputs)``, traced.

    Attributes:
      paths: of the values that are parameters.
      varying: the values that depend on the inputs.
      readable: the operations that lead to the outputs, with each call replaced by its contents.
      stand_ins: the values that exist only to be read, and would be slow to compute.
    """

    def __init__(self, forward: Callable[..., Any], params: Any, inputs: Any) -> None:
        self.shapes: list[tuple[int, ...]] = []
        self.maker: dict[int, Node] = {}
        self.stand_ins: set[int] = set()
        self._nodes: list[Node] = []
        self._known: dict[int, Any] = {}
        self._copies: set[int] = set()  # The nodes that repeat what an opaque call does.
        given = _Arrays((params, inputs))

        def flat_forward(*arrays: Any) -> list[Any]:
            own_params, (args, keywords) = given.rebuilt(arrays)
            self._results = _Arrays(forward(own_params, *args, **keywords))
            return self._results.arrays

        with using(using.value._replace(with_definition=True)):
            traced = jax.make_jaxpr(flat_forward)(*given.arrays)
        arguments = [self._constant(array) for array in given.arrays]
        self.outputs = self._inline(traced, arguments)

        keys = dict(zip(arguments, given.keys, strict=True))
        self.paths = {value: path_of(key[1:]) for value, key in keys.items() if key[0].idx == 0}
        self.varying = keys.keys() - self.paths.keys()
        # A vector that comes beside a batch is a norm's running statistic, and no data.
        if any(len(self.shapes[value]) > 1 for value in self.varying):
            self.varying -= {value for value in self.varying if self._is_float_vector(value)}
        self.readable = self._leading_to(self.outputs, reading=True)
        for node in self.readable:
            if not self.varying.isdisjoint(node.inputs):
                self.varying.update(node.outputs)

    def run(self, wanted: Sequence[int]) -> tuple[Any, list[Any]]:
        """What ``forward`` returns, and the ``wanted`` values of the same pass."""
        values = dict(self._known)
        for node in self._leading_to([*self.outputs, *wanted], reading=False):
            results = [values[value] for value in node.inputs]
            if node.name != EITHER:
                results = _applied(node.equation, results)
            values.update(zip(node.outputs, results, strict=True))
        outputs = self._results.rebuilt([values[value] for value in self.outputs])
        return outputs, [values[value] for value in wanted]

    def _is_float_vector(self, value: int) -> bool:
        array = self._known[value]
        return len(array.shape) == 1 and jnp.issubdtype(array.dtype, jnp.floating)

    def _leading_to(self, ends: Iterable[int], reading: bool) -> list[Node]:
        needed, nodes = set(ends), []
        for node in reversed(self._nodes):
            has_effects = node.equation is not None and node.equation.effects and not reading
            if not needed.isdisjoint(node.outputs) or (
                has_effects and id(node) not in self._copies
            ):
                if node.name == EITHER:
                    node = node._replace(inputs=[node.inputs[reading]])
                needed.update(node.inputs)
                nodes.append(node)
        return nodes[::-1]

    def _inline(self, traced: Any, arguments: Sequence[int], is_copy: bool = False) -> list[int]:
        jaxpr = getattr(traced, "jaxpr", traced)
        constants = map(self._constant, getattr(traced, "consts", ()))
        names = itertools.chain(jaxpr.constvars, jaxpr.invars)
        known = dict(zip(names, [*constants, *arguments], strict=True))

        def value_of(atom: Any) -> int:
            return self._constant(atom.val) if isinstance(atom, core.Literal) else known[atom]

        for equation in jaxpr.eqns:
            results = self._add(equation, [value_of(atom) for atom in equation.invars], is_copy)
            known.update(zip(equation.outvars, results, strict=True))
        return [value_of(atom) for atom in jaxpr.outvars]

    def _add(self, equation: Any, inputs: list[int], is_copy: bool) -> list[int]:
        name, params = equation.primitive.name, equation.params
        body = params.get("jaxpr") or params.get("call_jaxpr") or params.get("call")
        if name in PLAIN_CALLS:
            return self._inline(body, inputs, is_copy)
        if name == "name" and params["name"] == DEFINITION:
            _, fast, plain = self.maker[inputs[0]].inputs
            self._mark_stand_ins(fast, plain)
            return [self._either(fast, plain)]
        shapes = (getattr(variable.aval, "shape", ()) for variable in equation.outvars)
        outputs = self._append(Node(name, inputs, [*map(self._new, shapes)], equation), is_copy)
        if name not in OPAQUE_CALLS:
            return outputs
        return list(map(self._either, outputs, self._inline(body, inputs, is_copy=True)))

    def _mark_stand_ins(self, fast: int, plain: int) -> None:
        """The definition is traced straight after the fast form, so its values lie between."""
        self.stand_ins.update(range(fast + 1, plain + 1))

    def _either(self, computed: int, read: int) -> int:
        return self._append(Node(EITHER, [computed, read], [self._new(self.shapes[read])]))[0]

    def _append(self, node: Node, is_copy: bool = False) -> list[int]:
        self._nodes.append(node)
        self.maker.update(dict.fromkeys(node.outputs, node))
        if is_copy:
            self._copies.add(id(node))
        return list(node.outputs)

    def _constant(self, value: Any) -> int:
        self._known[number := self._new(jnp.shape(value))] = value
        return number

    def _new(self, shape: tuple[int, ...]) -> int:
        self.shapes.append(tuple(shape))
        return len(self.shapes) - 1


class _Arrays:
    """The arrays of a tree. Its other leaves, such as an Equinox module's functions, stay put."""

    def __init__(self, tree: Any) -> None:
        pairs, self._structure = jax.tree.flatten_with_path(tree)
        self._leaves = [leaf for _, leaf in pairs]
        self.keys = [keys for keys, leaf in pairs if _is_array(leaf)]
        self.arrays = list(filter(_is_array, self._leaves))

    def rebuilt(self, arrays: Iterable[Any]) -> Any:
        supply = iter(arrays)
        leaves = [next(supply) if _is_array(leaf) else leaf for leaf in self._leaves]
        return jax.tree.unflatten(self._structure, leaves)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct)


def _applied(equation: Any, arguments: list[Any]) -> list[Any]:
    """JAX's own evaluator knows how each version binds a call, so it gets a program of one step."""
    inputs = [core.Var(atom.aval) for atom in equation.invars]
    outputs = [core.Var(atom.aval) for atom in equation.outvars]
    step = equation.replace(invars=inputs, outvars=outputs)
    jaxpr = _TEMPLATE.replace(invars=inputs, outvars=outputs, eqns=[step], effects=step.effects)
    return jax.core.eval_jaxpr(jaxpr, (), *arguments)


_TEMPLATE = jax.make_jaxpr(lambda: ())().jaxpr
