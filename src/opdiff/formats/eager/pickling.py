"""Sending a user's object to a worker. The bytes run code when they load, so they are never stored."""

import functools
import importlib
import io
import json
import marshal
import mmap
import pickle
import pkgutil
import site
import struct
import sys
import sysconfig
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from urllib.parse import unquote, urlparse

from opdiff.core.errors import UsageError, one_line
from opdiff.core.model import Model
from opdiff.frameworks import lazy

cloudpickle = lazy("cloudpickle")

_ALIGNMENT = 64

_registering = threading.Lock()


@functools.cache
def _libraries() -> tuple[str, ...]:
    own = (sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib"))
    return (*own, *site.getsitepackages(), site.getusersitepackages())


@functools.cache
def _distributions() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()


@functools.cache
def _homes(package: str) -> tuple[str, ...]:
    """The folders in which it is installed, also for editing."""
    homes = []
    for distribution in map(metadata.distribution, _distributions().get(package, ())):
        source = json.loads(distribution.read_text("direct_url.json") or "{}")
        editable = source.get("dir_info", {}).get("editable")
        homes.append(unquote(urlparse(source["url"]).path) if editable else str(distribution.locate_file("")))
    return tuple(homes)


def is_users(module: str) -> bool:
    """Such code is sent as it is now. Imported anew, it might lack an edit, or draw other weights."""
    if module == "__main__" or module not in sys.modules:
        return True
    top, file = module.partition(".")[0], getattr(sys.modules[module], "__dict__", {}).get("__file__")
    if top == "opdiff" or not isinstance(file, str) or not file.startswith("/"):
        return False
    return not file.startswith(_libraries()) and not file.startswith(_homes(top))


@contextmanager
def _by_value() -> Iterator[None]:
    with _registering:
        names = {name for name in list(sys.modules) if is_users(name)}
        names -= cloudpickle.list_registry_pickle_by_value()
        modules = [each for name in names if getattr(each := sys.modules.get(name), "__name__", "") == name]
        for module in modules:
            cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)


class Calling:
    """Calls the function as it is unpickled."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def dumps(body: Any, *first: Calling, reduce: Callable[[Any], Any] = lambda value: NotImplemented) -> bytes:
    """`reduce` is a `reducer_override`. Raises UsageError for what cannot be sent."""

    class Pickler(cloudpickle.Pickler):  # type: ignore[name-defined,misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, CodeType):  # cloudpickle would drop the name of its file.
                return marshal.loads, (marshal.dumps(value),)
            if (
                isinstance(value, ModuleType)
                and type(value) is not ModuleType
                and not is_users(value.__name__.partition(".")[0])
            ):
                top, _, rest = value.__name__.partition(".")  # Such as torch.ops, which is no plain module.
                known = sys.modules.get(value.__name__) is value
                return (
                    (importlib.import_module, (value.__name__,))
                    if known
                    else (pkgutil.resolve_name, (f"{top}:{rest}",))
                )
            found = reduce(value)
            return super().reducer_override(value) if found is NotImplemented else found

    buffer, arrays = io.BytesIO(), list[pickle.PickleBuffer]()
    try:
        with _by_value():
            Pickler(buffer, protocol=5, buffer_callback=arrays.append).dump((first, body))
    except (pickle.PicklingError, TypeError, RuntimeError, AttributeError) as error:
        raise UsageError(f"the model cannot be copied to a worker: {one_line(str(error))}") from error
    # Weights lie outside the pickle, so that a file of them is mapped rather than read.
    pieces = [buffer.getbuffer(), *(each.raw() for each in arrays)]
    pieces.insert(0, memoryview(struct.pack(f"<{len(pieces) + 1}Q", len(pieces), *map(len, pieces))))
    return b"".join(part for each in pieces for part in (each, bytes(-len(each) % _ALIGNMENT)))


def load(model: Model) -> Any:
    """A copy of the caller's own."""
    if isinstance(model.content, Path):
        with model.content.open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    else:
        data = memoryview(bytearray(model.content))
    (count,) = struct.unpack_from("<Q", data)
    pieces, start = [], 0
    for size in (8 * (count + 1), *struct.unpack_from(f"<{count}Q", data, 8)):
        pieces.append(data[start : start + size])
        start += size + -size % _ALIGNMENT
    # PyTorch warns of its own classes.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return pickle.loads(pieces[1], buffers=pieces[2:])[1]
