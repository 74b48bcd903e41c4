"""Telling from their syntax which Python files of a folder may make suites. None of them is run."""

import ast
import sys
import sysconfig
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class _Outline:
    """It `defines` suites if it decorates a function that is inside no other, or if it cannot be parsed."""

    mentions: bool
    defines: bool
    imports: frozenset[Path] = frozenset()


def suite_files(paths: Collection[Path], decorators: frozenset[str]) -> dict[Path, bool]:
    """Those that name a suite decorator or import a file that does, and whether each must make a suite.

    A helper that only makes suites for the files that import it is left to them.
    """
    outlines: dict[Path, _Outline] = {}
    waiting = [path.resolve() for path in paths]
    while waiting:
        if (path := waiting.pop()) not in outlines:
            outlines[path] = _outline(path, decorators)
            waiting.extend(outlines[path].imports)
    making = {path for path, outline in outlines.items() if outline.mentions}
    while more := {path for path, each in outlines.items() if each.imports & making} - making:
        making |= more
    found = {path: outlines[path.resolve()] for path in paths if path.resolve() in making}
    imported = {each for outline in found.values() for each in outline.imports}
    return {
        path: outline.defines
        for path, outline in found.items()
        if outline.defines or path.resolve() not in imported or not _is_in_package(path)
    }


def _is_in_package(path: Path) -> bool:
    """Such a module may use relative imports, and so need not load by itself."""
    return (path.parent / "__init__.py").exists()


def _outline(path: Path, decorators: frozenset[str]) -> _Outline:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return _Outline(mentions=True, defines=True)
    imports = frozenset(file for node in ast.walk(tree) for file in _imported(node, path.parent))
    aliases = {
        node.asname for node in ast.walk(tree) if isinstance(node, ast.alias) and node.name in decorators
    }

    def uses(nodes: Iterable[ast.AST]) -> bool:
        names = (getattr(node, "id", "") or getattr(node, "attr", "") for node in nodes)
        return not (decorators | aliases).isdisjoint(names)

    return _Outline(uses(ast.walk(tree)), uses(_decorators(tree)), imports)


def _decorators(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(node, ast.FunctionDef):
        yield from (each for decorator in node.decorator_list for each in ast.walk(decorator))
    elif not isinstance(node, ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _decorators(child)


def _imported(node: ast.AST, folder: Path) -> Iterator[Path]:
    """The files that an import statement may mean, except those of Python and of installed packages."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return
    level, base = getattr(node, "level", 0), getattr(node, "module", None) or ""
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    own = [Path(each) for each in sys.path if each and not each.startswith(libraries)]
    for alias in node.names:
        parts = [part for part in f"{base}.{alias.name}".split(".") if part]
        if not level and parts[0] == "opdiff":
            continue
        for root in [folder, *folder.parents][level - 1 : level] if level else [folder, *own]:
            for length in range(1, len(parts) + 1):
                stem = root.joinpath(*parts[:length])
                files = (stem.with_name(f"{stem.name}.py"), stem / "__init__.py")
                yield from (file.resolve() for file in files if file.is_file())
