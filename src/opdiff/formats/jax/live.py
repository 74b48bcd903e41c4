"""A user's function as one that takes and gives flat arrays. It imports JAX."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from textwrap import indent
from typing import Any, Self

import jax
import numpy as np
from jax._src import tree_util

from opdiff.core.model import Model
from opdiff.core.model_format import Arguments
from opdiff.core.tensors import Array, as_dtype
from opdiff.formats.eager import arguments, pickling
from opdiff.formats.eager.arguments import Template
from opdiff.formats.eager.format import Pack
from opdiff.formats.eager.listing import Listing
from opdiff.formats.names import Format

PRELUDE = "import jax\nimport jax.numpy as jnp\nimport numpy as np\nfrom jax import lax"


@dataclass(frozen=True)
class Body:
    """A function with the `template` of its arguments, or a listing. `x64` is JAX's switch of that name."""

    function: Any
    x64: bool
    template: Template | None = None


def _register(kind: type, entry: Any) -> None:
    if kind not in tree_util._registry:
        jax.tree_util.register_pytree_node(kind, entry.to_iter, entry.from_iter)


def _is_key(value: Any) -> bool:
    return bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


def _as_array(leaf: Any) -> Array | None:
    """In the type that JAX would give it. A random key stays as it is, like a number or a text."""
    if not isinstance(leaf, np.ndarray | np.generic | jax.Array) or _is_key(leaf):
        return None
    return np.array(leaf, jax.dtypes.canonicalize_dtype(leaf.dtype))


def model_of(function: Any, example: Arguments) -> Model:
    """It does not run the function."""
    flatten = jax.tree_util.tree_flatten_with_path
    template, signature, examples = arguments.flattened(function, example, flatten, _as_array)
    own = [(kind, entry) for kind, entry in tree_util._registry.items() if pickling.is_users(kind.__module__)]
    # A pickled structure holds how its classes were registered, and a worker registers them its own way.
    tree, keywords = template.tree
    template = replace(template, tree=(tree.unflatten(range(tree.num_leaves)), keywords))
    body = Body(function, bool(jax.config.jax_enable_x64), template)
    content = pickling.dumps(body, *(pickling.Calling(_register, *each) for each in own))
    return Model(Format.JAX, content, (signature,), examples=examples)


def function_of(listing: Listing) -> str:
    body = indent("\n".join(listing.lines('weights["{}"]')), " " * 4)
    return f"def model({', '.join(listing.parameters)}):\n{body}"


class Flat:
    """Takes and gives the tensors of the model's signature, in order. It is used as a context manager."""

    __name__ = "model"

    def __init__(self, model: Model) -> None:
        self._signature, body = model.signature(), pickling.load(model)
        self._members = (
            [(prefix, Flat(each)) for prefix, each in body.members] if isinstance(body, Pack) else []
        )
        self.body: Body = self._members[0][1].body if self._members else body
        self._function = self.body.function
        if isinstance(self._function, Listing):
            names: dict[str, Any] = {"weights": self._function.weights}
            exec("\n".join([PRELUDE, *self._function.helpers, function_of(self._function)]), names)
            self._function = names["model"]
        parameters = (
            inspect.Parameter(f"x{at}", inspect.Parameter.POSITIONAL_ONLY)
            for at in range(len(self._signature.inputs))
        )
        self.__signature__ = inspect.Signature(list(parameters))

    def __enter__(self) -> Self:
        self._width = jax.enable_x64(self.body.x64)
        self._width.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._width.__exit__(*exception)

    def by_name(self, *arrays: Any) -> dict[str, Any]:
        if self._members:
            results, start = {}, 0
            for prefix, member in self._members:
                own = member.by_name(*arrays[start : (start := start + len(member._signature.inputs))])
                results.update({prefix + name: array for name, array in own.items()})
            return results
        if (template := self.body.template) is None:
            return dict(zip(self.body.function.outputs, self._function(*arrays), strict=True))
        (numbered, keywords), leaves = template.tree, template.with_tensors(arrays)
        returned = arguments.invoke(self._function, jax.tree.map(leaves.__getitem__, numbered), keywords)
        leaves = jax.tree_util.tree_flatten_with_path(returned)[0]
        names = arguments.output_names(
            (path for path, _ in leaves), (spec.tensor for spec in self._signature.inputs)
        )
        return {name: _as_result(leaf) for name, (_, leaf) in zip(names, leaves, strict=True)}

    def __call__(self, *arrays: Any) -> tuple[Any, ...]:
        results = self.by_name(*arrays)
        return tuple(results[spec.tensor] for spec in self._signature.outputs)

    def shapes(self) -> list[tuple[int | str, ...]]:
        """With a name for each dynamic dimension."""
        names: dict[object, str] = {}
        return [
            tuple(
                size
                if isinstance(size, int)
                else names.setdefault(size or (spec.tensor, axis), f"d{len(names)}")
                for axis, size in enumerate(spec.shape or ())
            )
            for spec in self._signature.inputs
        ]

    def specs(self) -> list[Any]:
        scope = jax.export.SymbolicScope()
        shapes = (jax.export.symbolic_shape(", ".join(map(str, each)), scope=scope) for each in self.shapes())
        dtypes = (as_dtype(spec.dtype) for spec in self._signature.inputs)
        return list(map(jax.ShapeDtypeStruct, shapes, dtypes))


def _as_result(leaf: Any) -> Any:
    array = jax.numpy.asarray(leaf)
    return jax.random.key_data(array) if _is_key(array) else array


def run(function: Any, arrays: Sequence[Array]) -> Any:
    return function(*map(jax.numpy.asarray, arrays))
