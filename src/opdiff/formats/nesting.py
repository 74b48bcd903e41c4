"""Flat names for the tensors in nested lists, tuples and dictionaries."""

import re
from collections.abc import Iterator, Mapping
from typing import Any


def flatten(value: Any, root: str) -> dict[str, Any]:
    """The leaves other than None, in `tf.nest`'s order, under names such as "root_0_key"."""
    flat: dict[str, Any] = {}
    for path, leaf in _leaves(value, (root,) if root else ()):
        name = re.sub(r"\W", "_", "_".join(path), flags=re.ASCII)
        while name in flat:
            name += "_"
        flat[name] = leaf
    return flat


def flatten_outputs(value: Any) -> dict[str, Any]:
    """What a function returned: a dictionary keeps its keys, and anything else is named after "output"."""
    return flatten(value, "" if isinstance(value, Mapping) else "output")


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, Mapping):
        for key in sorted(value):
            yield from _leaves(value[key], (*path, str(key)))
    elif isinstance(value, list | tuple):
        for key, item in zip(getattr(value, "_fields", range(len(value))), value, strict=True):
            yield from _leaves(item, (*path, str(key)))
    elif value is not None:
        yield path, value
