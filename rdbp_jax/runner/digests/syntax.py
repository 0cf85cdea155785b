"""A function's syntax, in a form that layout, comments and the version of Python do not change."""

import ast
import functools
import linecache
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

NO_EFFECT = ("annotation", "returns", "kind", "type_comment", "ctx")


class Syntax(NamedTuple):
    form: str
    text: str  # As it was written. Empty for code that has no file or cell, as from `exec`.
    imports: tuple[str, ...]  # The modules that the function imports when it is called.


@functools.lru_cache(4096)
def syntax_of(code: CodeType) -> Syntax:
    linecache.checkcache(code.co_filename)
    file = "".join(linecache.getlines(code.co_filename))
    # Several lambdas can start on one line, and then all of them stand for each.
    nodes = _functions(file).get((code.co_name, code.co_firstlineno), [])
    if not nodes:
        return Syntax(repr(list(_bytecode(code))), "", ())
    lines = file.split("\n")[code.co_firstlineno - 1 : max(node.end_lineno for node in nodes)]
    imports = (name for node in nodes for inner in ast.walk(node) for name in _imported(inner))
    return Syntax(repr(_form(nodes)), "\n".join(lines), tuple(imports))


def names_in(code: CodeType) -> list[str]:
    """The global and attribute names that the code uses, in the functions inside it too."""
    inner = (names_in(value) for value in code.co_consts if isinstance(value, CodeType))
    return sorted(set(code.co_names).union(*inner))


@functools.lru_cache(64)
def _functions(file: str) -> dict[tuple[str, int], list[Any]]:
    """By the name and first line that their code objects have."""
    found: dict[tuple[str, int], list[Any]] = {}
    try:
        tree = ast.parse(file)
    except SyntaxError:  # The file was edited after it was imported.
        return found
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(part.lineno for part in node.decorator_list)])
            found.setdefault((node.name, first), []).append(node)
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
    return found


def _form(node: Any) -> Any:
    if isinstance(node, list):
        return [_form(item) for item in node if not _does_nothing(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return node
    # Each version of Python adds fields, which are empty in code that does not use them.
    fields = ((k, _form(v)) for k, v in ast.iter_fields(node) if k not in NO_EFFECT)
    return type(node).__name__, [(k, v) for k, v in fields if v]


def _does_nothing(node: Any) -> bool:
    """A docstring, or the empty text that some versions of Python put into an f-string."""
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    return isinstance(node, ast.Constant) and node.value == ""


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module]
    return []


def _bytecode(code: CodeType) -> Iterator[Any]:
    yield code.co_code, code.co_names
    for value in code.co_consts:
        if isinstance(value, CodeType):
            yield from _bytecode(value)
        else:
            yield sorted(map(ascii, value)) if isinstance(value, frozenset) else value
