"""A callable's nested arguments and results as flat, named tensors."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from opdiff.core.errors import UsageError, unknown
from opdiff.core.model import MAIN, Example, Signature, TensorSpec
from opdiff.core.model_format import Arguments
from opdiff.core.tensors import Array
from opdiff.formats.common import unused_name
from opdiff.formats.eager.listing import spec_of

Invocation: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class Template:
    """The arguments of a call without their tensors, which go at the places `slots` among the `leaves`."""

    tree: Any
    leaves: tuple[Any, ...]
    slots: tuple[int, ...]

    def with_tensors(self, tensors: Sequence[Any]) -> list[Any]:
        leaves = list(self.leaves)
        for at, slot in enumerate(self.slots):
            leaves[slot] = tensors[at]
        return leaves


def invocations(function: Callable[..., Any], example: Arguments) -> list[Invocation]:
    """A tuple or a list holds positional arguments, a dictionary keywords, and anything else is the one."""
    found: list[Invocation] = []
    for call in example.calls or ([()] if example.keywords else []):
        positional = () if isinstance(call, Mapping) else call if isinstance(call, list | tuple) else (call,)
        found.append((tuple(positional), {**(call if isinstance(call, Mapping) else {}), **example.keywords}))
    if not found:
        raise UsageError("the model needs example inputs, as in inputs=(x,)")
    signature = _signature(function)
    order = list(signature.parameters) if signature else []
    for positional, keywords in found if signature else ():
        try:
            signature.bind(*positional, **keywords)  # type: ignore[union-attr]
        except TypeError as error:
            raise UsageError(f"the example inputs do not fit the model: {error}") from None
    # Tracers put keyword arguments in the order of the parameters.
    return [(a, dict(sorted(k.items(), key=lambda each: [*order, each[0]].index(each[0])))) for a, k in found]


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # A built-in function has none.
        return None


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    parameters = signature.parameters.values() if (signature := _signature(function)) else []
    named = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [*named, *(f"input_{at}" for at in range(len(named), count))][:count]


def _key(entry: Any) -> Any:
    """Of a step on a path, in either framework's form."""
    return next((getattr(entry, each) for each in ("key", "idx", "name") if hasattr(entry, each)), entry)


def path_names(paths: Iterable[Sequence[Any]]) -> Iterator[str]:
    """Distinct ones."""
    taken: set[str] = set()
    for path in paths:
        words = map(_key, path)
        name = unused_name(re.sub(r"\W", "_", "_".join(map(str, words)), flags=re.ASCII), taken)
        taken.add(name)
        yield name


def output_names(paths: Iterable[Sequence[Any]], inputs: Iterable[str]) -> list[str]:
    """A dictionary's results keep their keys, and others are named after "output"."""
    rooted = (path if path and not hasattr(path[0], "idx") else ("output", *path) for path in paths)
    given = [(name,) for name in inputs]
    return list(path_names([*given, *rooted]))[len(given) :]


def flattened(
    function: Callable[..., Any],
    example: Arguments,
    flatten: Callable[[Any], tuple[Sequence[tuple[Sequence[Any], Any]], Any]],
    as_array: Callable[[Any], Array | None],
) -> tuple[Template, Signature, tuple[Example, ...]]:
    """`flatten` gives leaves with their paths, and a tree. `as_array` gives None for a leaf that is fixed.

    The signature has no outputs. An axis along which the examples differ is dynamic too.
    """
    templates, examples, declared = [], [], {}
    for positional, keywords in invocations(function, example):
        heads = [*parameter_names(function, len(positional)), *keywords]
        pairs, tree = flatten([*positional, *keywords.values()])
        arrays = {at: array for at, (_, leaf) in enumerate(pairs) if (array := as_array(leaf)) is not None}
        paths = [[_key(each) for each in pairs[at][0]] for at in arrays]
        names = list(path_names((heads[first], *rest) for first, *rest in paths))
        leaves = tuple(None if at in arrays else leaf for at, (_, leaf) in enumerate(pairs))
        templates.append(Template((tree, tuple(keywords)), leaves, tuple(arrays)))
        examples.append(Example(dict(zip(names, arrays.values(), strict=True))))
        declared = {n: _declared(example.dynamic_shapes, heads, p) for n, p in zip(names, paths, strict=True)}
    forms = [[(value.dtype, value.ndim) for value in each.inputs.values()] for each in examples]
    if any(each != templates[0] for each in templates[1:]) or any(each != forms[0] for each in forms):
        raise UsageError(
            "the calls differ in more than their tensors' values and sizes; check each by itself"
        )
    inputs = tuple(_spec(name, [each.inputs[name] for each in examples], declared[name]) for name in declared)
    return templates[0], Signature(MAIN, inputs, ()), tuple(examples)


def _declared(shapes: Any, heads: Sequence[str], path: Sequence[Any]) -> Mapping[int, Any]:
    """By axis, what `dynamic_shapes` has for the tensor at this path."""
    if isinstance(shapes, Mapping) and (stray := [name for name in shapes if name not in heads]):
        raise unknown("argument in dynamic_shapes", str(stray[0]), heads)
    keys = [heads[path[0]] if isinstance(shapes, Mapping) else path[0], *path[1:]]
    try:
        for key in keys:
            shapes = shapes and (shapes.get(key) if isinstance(shapes, Mapping) else shapes[key])
        return dict(shapes if isinstance(shapes, Mapping) else enumerate(shapes or ()))
    except (TypeError, IndexError):
        raise UsageError(f"dynamic_shapes does not have the form of the input {heads[path[0]]!r}") from None


def _spec(name: str, values: Sequence[Array], declared: Mapping[int, Any]) -> TensorSpec:
    shape, limits = list[int | str | None](), list[tuple[int, int | None]]()
    for axis, size in enumerate(values[0].shape):
        dim = declared.get(axis, declared.get(axis - values[0].ndim))
        if dim is None or isinstance(dim, int) or "STATIC" in str(dim):
            dim = None
            shape.append(size if all(each.shape[axis] == size for each in values) else None)
        else:
            shape.append(dim if isinstance(dim, str) else getattr(dim, "__name__", None))
        least, most = (getattr(dim, end, None) for end in ("min", "max"))
        limits.append((least if isinstance(least, int) else 0, most if isinstance(most, int) else None))
    stated = tuple(limits) if set(limits) - {(0, None)} else ()
    return replace(spec_of(name, values[0]), shape=tuple(shape), limits=stated)


def invoke(function: Callable[..., Any], values: Sequence[Any], keywords: Sequence[str]) -> Any:
    """The last values are those of the keywords."""
    count = len(values) - len(keywords)
    return function(*values[:count], **{name: values[count + at] for at, name in enumerate(keywords)})
