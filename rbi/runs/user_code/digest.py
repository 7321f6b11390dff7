"""A digest of Python source that ignores comments, docstrings and layout."""

import ast
import hashlib
import warnings
from typing import Any

_LENGTH = 12
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.Import, ast.ImportFrom)


def short_hash(text: str) -> str:
    """Return the first digits of the text's SHA-256."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:_LENGTH]


def parsed(source: str | bytes) -> ast.Module | None:
    """Return the syntax tree of `source`, or None if it is not valid Python."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Importing it has given them already.
        try:
            return ast.parse(source)
        except (SyntaxError, ValueError):
            return None


def defining_part(source: bytes) -> ast.Module | None:
    """Return the syntax tree of a file, without what it does as a script.

    Of the block under `if __name__ == "__main__"`, only definitions and imports stay. The rest
    calls `rbi.train`, and is edited from one seed to the next.
    """
    if tree := parsed(source):
        tree.body = [kept for statement in tree.body for kept in _unguarded(statement)]
    return tree


def source_digest(source: bytes) -> str:
    """Return the digest of a file's defining part, or of its bytes if it is not valid Python.

    It does not use `ast.dump`, whose text changes with the version of Python.
    """
    if (tree := defining_part(source)) is None:
        return short_hash(source.hex())
    described, nodes = [], list[ast.AST]([tree])
    for node in nodes:  # The list grows, in breadth-first order.
        described.append(type(node).__name__)
        for field, value in ast.iter_fields(node):
            items = value if isinstance(value, list) else [] if value is None else [value]
            if (items := list(filter(_has_effect, items))) and field != "kind":
                nodes += [item for item in items if isinstance(item, ast.AST)]
                shown = ["." if isinstance(item, ast.AST) else ascii(item) for item in items]
                described.append(f"{field}={','.join(shown)}")
    return short_hash("\n".join(described))


def _unguarded(statement: ast.stmt) -> list[ast.stmt]:
    """Return a statement, or in place of a main guard the definitions under it."""
    if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
        return [one for one in statement.body if isinstance(one, _DEFINITIONS)] + statement.orelse
    return [statement]


def _has_effect(item: Any) -> bool:
    """Return False for a docstring, and for the `pass` or `...` that may stand in its place."""
    is_constant = isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant)
    return not (is_constant or isinstance(item, ast.Pass))
