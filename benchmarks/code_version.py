"""A digest of the code that a measurement can reach, which tells when it is out of date."""

import ast
import hashlib
import inspect
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path

ROOT = Path(__file__).parents[1]


class _WithoutProse(ast.NodeTransformer):
    """Docstrings, printed text and the wording of errors change no result."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        match node.value:
            case ast.Constant() | ast.Call(func=ast.Name("print"), args=[ast.Constant()]):
                return None
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        return ast.Raise()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST | None:
        # It writes the advice in an error.
        return None if node.name == "conversion" else self.generic_visit(node)


@cache
def _parse(path: Path) -> ast.Module:
    return _WithoutProse().visit(ast.parse(path.read_bytes()))


def _files(module: str, name: str, root: Path) -> list[Path]:
    """What `from module import name` reaches. A package counts whole."""
    if module == "pyg_mer":
        for node in _parse(root / "pyg_mer" / "__init__.py").body:
            if isinstance(node, ast.ImportFrom) and name in [each.name for each in node.names]:
                module = str(node.module)
    for path in root.joinpath(*module.split("."), name), root.joinpath(*module.split(".")):
        if path.with_suffix(".py").is_file():
            return [path.with_suffix(".py")]
        if path.is_dir():
            return list(path.rglob("*.py"))
    return []


def _imported(path: Path, root: Path) -> Iterator[Path]:
    for node in ast.walk(_parse(path)):
        match node:
            case ast.Import(names):
                for each in names:
                    yield from _files(each.name, "", root)
            # A relative import stays inside a package that was imported whole.
            case ast.ImportFrom(module, names, level=0) if module != "benchmarks.store":
                for each in names:
                    yield from _files(module, each.name, root)


@cache
def digest(start: frozenset[Path], root: Path = ROOT) -> str:
    reached, new = set(), set(start)
    while new:
        reached |= new
        new = {found for path in new for found in _imported(path, root)} - reached
    text = "".join(ast.unparse(_parse(path)) for path in sorted(reached, key=Path.as_posix))
    return hashlib.sha256(text.encode()).hexdigest()[:10]


def code_version(values: Iterable[object]) -> str:
    """The digest for the functions and the paths of scripts among `values`."""
    files = set()
    for value in values:
        value = value.func if isinstance(value, partial) else value
        if callable(value) and hasattr(function := inspect.unwrap(value), "__code__"):
            value = Path(inspect.getfile(function))
        if isinstance(value, Path) and value.suffix == ".py":
            files.add(value.resolve())
    return digest(frozenset(path for path in files if path.is_relative_to(ROOT)))
