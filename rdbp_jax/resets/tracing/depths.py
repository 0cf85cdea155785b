"""Orders a network's parameters from its input to its output."""

from rdbp_jax.resets.tracing.graph import Graph
from rdbp_jax.resets.tracing.products import PRODUCTS
from rdbp_jax.resets.units import bare


def layers_in_order(graph: Graph) -> tuple[tuple[str, ...], ...]:
    """Path prefixes by depth, which is the most kernels that lie between a layer and the input.

    A bias or a norm shares the depth of the kernel before it.
    """
    made_from = {value: {bare(path)} for value, path in graph.paths.items()}
    value_depths: dict[int, int] = {}
    depths: dict[str, int] = {}
    for node in graph.readable:
        paths = set().union(*(made_from.get(value, ()) for value in node.inputs))
        if graph.varying.isdisjoint(node.inputs):
            made_from |= dict.fromkeys(node.outputs, paths)
            continue
        depth = max(value_depths.get(value, 0) for value in node.inputs)
        depth += bool(paths) and node.name in (*PRODUCTS, "gather", "scan", "while")
        value_depths |= dict.fromkeys(node.outputs, depth)
        depths = dict.fromkeys(paths, max(depth, 1)) | depths
    depths = dict.fromkeys(map(bare, graph.paths.values()), 1) | depths

    modules: dict[str, set[int]] = {}
    for path, depth in depths.items():
        modules.setdefault(path.rpartition("/")[0], set()).add(depth)
    by_depth: dict[int, set[str]] = {}
    for path, depth in depths.items():
        module = path.rpartition("/")[0]
        by_depth.setdefault(depth, set()).add(
            module if module and modules[module] == {depth} else path
        )
    return tuple(tuple(sorted(by_depth[depth])) for depth in sorted(by_depth))
