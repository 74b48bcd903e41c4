"""What tools work out for the case at hand, for the cache to keep with it, and the packages that they use."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar, TypeVarTuple, cast

from opdiff.core.errors import Unsupported
from opdiff.core.model import Model

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


@dataclass
class Memo:
    """An outcome is a function's value and None, or None and why it declined."""

    packages: set[str] = field(default_factory=set)
    outcomes: dict[str, tuple[Any, str | None]] = field(default_factory=dict)


_current: Memo | None = None


@contextmanager
def filling(memo: Memo | None) -> Iterator[None]:
    global _current
    before, _current = _current, memo
    try:
        yield
    finally:
        _current = before


def depends_on(package: str) -> None:
    """What is kept of the case holds only for this build of the package, or while it is missing."""
    if _current is not None:
        _current.packages.add(package)


def kept(package: str, function: Callable[[Model, *Arguments], T], model: Model, *arguments: *Arguments) -> T:
    """For a function that uses no package but this one. It may raise Unsupported."""
    if _current is None or not isinstance(model.content, bytes):
        return function(model, *arguments)
    call = repr((function.__module__, function.__name__, model.description, arguments))
    key, outcomes = hashlib.sha256(call.encode() + model.content).hexdigest(), _current.outcomes
    if key not in outcomes:
        depends_on(package)
        try:
            outcomes[key] = function(model, *arguments), None
        except Unsupported as refusal:
            outcomes[key] = None, str(refusal)
    value, reason = outcomes[key]
    if reason is not None:
        raise Unsupported(reason)
    return cast(T, value)
