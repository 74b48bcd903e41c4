"""What the cache holds, as MessagePack. It makes objects of a few plain types only, and runs no code."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from opdiff.core import case, expectation, model
from opdiff.core.model_format import PackTraits
from opdiff.core.result import Stage, Verdict
from opdiff.core.tensors import Array, as_dtype, dtype_name
from opdiff.engine.failure import Failure

_RECORDS: tuple[Any, ...] = (
    *(case.Call, case.Program, case.CaseInfo, case.RejectionCount),
    *(expectation.Tolerance, expectation.DriverTolerance),
    *(expectation.Answer, expectation.AnyOrder, expectation.Expectation),
    *(model.Outer, model.TensorSpec, model.Signature, model.Example, model.Model),
    *(PackTraits, Failure),
)
_PLAIN = frozenset({type(None), bool, int, float, str, bytes})


def _numbers(dtype: str, shape: tuple[int, ...], data: bytes) -> Array:
    return np.frombuffer(data, as_dtype(dtype)).reshape(shape).copy()


def _objects(shape: tuple[int, ...], *items: Any) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)


# All else is a list that starts with its maker's place here, or with the complement of a known array's.
_MAKERS: tuple[Callable[..., Any], ...] = (
    lambda *items: items,
    lambda *items: list(items),
    lambda *items: frozenset(items),
    lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    _numbers,
    _objects,
    Verdict,
    Stage,
    *_RECORDS,
)
_TAGS = {maker: tag for tag, maker in enumerate(_MAKERS)} | {tuple: 0, list: 1, frozenset: 2, dict: 3}
# Their names and their defaults. The last fields are left out as far as they have those.
_FIELDS = {
    kind: [*zip(*((each.name, each.default) for each in dataclasses.fields(kind)), strict=True)]
    for kind in _RECORDS
}


def encode(value: object, known: Sequence[Array] = ()) -> bytes:
    """Raises TypeError for what would not come back the same, such as a path.

    The `known` arrays are only referred to, and `decode` must be given them too.
    """
    try:
        return msgspec.msgpack.encode(_flat(value, {id(each): at for at, each in enumerate(known)}))
    except (OverflowError, UnicodeError) as error:
        raise TypeError(str(error)) from error


def decode(content: bytes, known: Sequence[Array] = ()) -> Any:
    flat = msgspec.msgpack.decode(content)
    return _made(flat, known) if type(flat) is list else flat


def _made(flat: list[Any], known: Sequence[Array]) -> Any:
    if flat[0] < 0:
        return known[~flat[0]]
    return _MAKERS[flat[0]](*[_made(each, known) if type(each) is list else each for each in flat[1:]])


def _flat(value: Any, known: Mapping[int, int]) -> Any:
    kind = type(value)
    if kind in _FIELDS:
        names, defaults = _FIELDS[kind]
        items = [getattr(value, name) for name in names]
        while items and type(items[-1]) is type(default := defaults[len(items) - 1]) and items[-1] == default:
            items.pop()
    elif kind in (tuple, list, frozenset):
        items = value
    elif isinstance(value, np.ndarray):
        if id(value) in known:
            return [~known[id(value)]]
        kind, items = _of_array(value)
    elif kind in (Verdict, Stage):
        items = [value.value]
    elif isinstance(value, Mapping):
        kind, items = dict, [each for pair in value.items() for each in pair]
    elif kind in _PLAIN or isinstance(value, str):
        return str(value) if isinstance(value, str) else value
    elif isinstance(value, np.generic):
        return value.item()
    else:
        raise TypeError(f"a {kind.__name__} cannot be stored")
    return [_TAGS[kind], *[each if type(each) in _PLAIN else _flat(each, known) for each in items]]


def _of_array(array: Array) -> tuple[Any, list[Any]]:
    dtype = array.dtype
    if dtype.kind == "O":
        return _objects, [array.shape, *array.flat]
    if dtype.names or dtype.kind in "SUT" or not dtype.isnative:
        raise TypeError(f"an array of {dtype} cannot be stored")
    return _numbers, [dtype_name(dtype), array.shape, array.tobytes()]
