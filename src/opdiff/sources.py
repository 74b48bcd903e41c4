"""From what follows `opdiff run` to the sources of cases."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opdiff import catalog
from opdiff.compat import detect
from opdiff.core.case import Source
from opdiff.core.errors import UsageError, unknown
from opdiff.core.model_format import ModelFormat, all_formats, model_format
from opdiff.formats.names import Format
from opdiff.fuzz import ids as generated
from opdiff.suites.discovery import suite_files

ONNX_BACKEND, TORCH_OPINFO = "onnx-backend", "torch-opinfo"
_NATIVE = "opdiff.suites.files:load"
_TEST_DATA = "opdiff.compat.onnx_data:load_folder"


@dataclass
class Sources:
    """`left_out` counts the catalog's suites whose framework is not installed, by what installs it.

    `named` holds the sources that each name stands for, less those.
    """

    found: list[Source] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    named: dict[str, list[Source]] = field(default_factory=dict)


def resolve(names: Sequence[str], arguments: Sequence[str] = (), ids: Sequence[str] = ()) -> Sources:
    """No names mean the whole catalog. `arguments` go to files written for other harnesses.

    The id of a generated case is its own source, so those among `ids` need no name.
    """
    if own := list(filter(generated.is_id, ids)):
        names = [name for name in names if not any(each.startswith(name) for each in own)]
        names = [*(names or catalog.FRAMEWORKS * (len(own) < len(ids))), *own]
    sources = Sources()
    meant = {name: _named(name, tuple(arguments)) for name in names or catalog.FRAMEWORKS}
    distinct = {_identity(source): source for each in meant.values() for source in each}
    for identity, source in list(distinct.items()):
        if source.plain and (missing := _format_of(source).missing()):
            sources.left_out[missing[0]] += 1
            del distinct[identity]
    sources.found = list(distinct.values())
    for name in names:
        sources.named[name] = [distinct[key] for key in map(_identity, meant[name]) if key in distinct]
    if arguments and not any(source.arguments for source in sources.found):
        raise UsageError(f"none of these suites takes flags of its own, such as {arguments[0]}")
    return sources


def _format_of(source: Source) -> ModelFormat:
    if catalog.owns(source):
        return model_format(catalog.suites()[source.location].format)
    if generated.is_id(source.location):
        return model_format(generated.info_of(source.location).formats[0])
    return model_format(Format.TORCH if source.location == TORCH_OPINFO else Format.ONNX)


def _identity(source: Source) -> object:
    return source.location if source.plain else Path(source.location).resolve(), source.part


def _named(name: str, arguments: tuple[str, ...]) -> list[Source]:
    path, folded = Path(name), name.strip().lower()
    if generated.is_id(name.strip()):
        return [generated.source([name.strip()], arguments)]
    if folded == ONNX_BACKEND:
        return [Source("opdiff.compat.onnx_data:load_backend", ONNX_BACKEND, plain=True, fixed=True)]
    if folded == TORCH_OPINFO:
        return [Source("opdiff.compat.torch_opinfo:load", TORCH_OPINFO, arguments, plain=True)]
    if name and path.is_file():
        return _in_zip(path) if path.suffix.lower() == ".zip" else [_file(path, arguments)]
    # A folder that merely shares a catalog name, such as `onnx` in ONNX's checkout, is written ./onnx.
    if not name.startswith((".", "/")) and folded in catalog.names():
        return [catalog.source(suite) for suite in catalog.names()[folded]]
    if name and path.is_dir():
        if found := _folder(path, arguments):
            return found
        raise UsageError(f"{name} holds no suite: no Python file with suites or tests, and no ONNX test data")
    if path.suffix or name.startswith((".", "/")):
        raise UsageError(f"no such file or folder: {name}")
    raise unknown("suite", name, [*catalog.names(), ONNX_BACKEND, TORCH_OPINFO])


def _in_zip(path: Path) -> list[Source]:
    from opdiff.bundles import loader

    return loader.sources(path)


def _file(path: Path, arguments: tuple[str, ...]) -> Source:
    suffix = path.suffix.lower()
    if suffix != ".py":
        hint = "; a model is checked with `opdiff check`" * any(
            each.recognizes(path) for _, each in all_formats([])
        )
        raise UsageError(f"{path} is neither a Python file nor a bundle (.zip){hint}")
    loader = detect.loader_for(path)
    return Source(loader, str(path), arguments) if loader else Source(_NATIVE, str(path))


def _folder(folder: Path, arguments: tuple[str, ...]) -> list[Source]:
    sources = {
        path: Source(_TEST_DATA, str(path)) if path.is_dir() else _file(path, arguments)
        for path in _contents(folder, set())
    }
    decorators = frozenset(each.suite_decorator for _, each in all_formats([]) if each.suite_decorator)
    native = suite_files([path for path, source in sources.items() if source.loader == _NATIVE], decorators)
    return [
        replace(source, optional=not native[path]) if path in native else source
        for path, source in sources.items()
        if source.loader != _NATIVE or path in native
    ]


def _contents(folder: Path, seen: set[Path], *, among_test_data: bool = False) -> Iterator[Path]:
    """The Python files and the folders of test data in and below it."""
    from opdiff.compat import onnx_data

    seen.add(folder.resolve())
    if onnx_data.is_test_data(folder, among_others=among_test_data):
        yield folder
        return
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    holds_test_data = any(map(onnx_data.is_test_data, paths))
    for path in paths:
        if not path.is_dir():
            yield from [path] if path.suffix.lower() == ".py" else []
        elif path.resolve() not in seen and not (path / "pyvenv.cfg").exists():
            yield from _contents(path, seen, among_test_data=holds_test_data)
