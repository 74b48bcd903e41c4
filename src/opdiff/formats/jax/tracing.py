"""A function's jaxpr as a listing. It imports JAX."""

import enum
import functools
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from textwrap import indent
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend import core

from opdiff.core.errors import Unsupported, one_line
from opdiff.core.graph import Node
from opdiff.core.model import Example, Signature
from opdiff.core.semantics import Function, Semantics
from opdiff.core.tensors import Array
from opdiff.formats.eager.listing import Listing, ListingGraph, number
from opdiff.formats.jax import semantics
from opdiff.formats.jax.live import PRELUDE, Body, Flat
from opdiff.formats.names import Format

# By primitive, the parameter that holds the function that it only calls.
_CALLS = {
    **dict.fromkeys(("jit", "pjit", "remat2", "checkpoint", "composite"), "jaxpr"),
    **dict.fromkeys(("closed_call", "core_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}
_SCATTERS = ("scatter", "scatter-add", "scatter-sub", "scatter-mul", "scatter-min", "scatter-max")
_SCATTER_OPTIONS = ("dimension_numbers", "indices_are_sorted", "unique_indices", "mode")
_LIBRARIES = (
    "/jax/",
    "/flax/",
    "/equinox/",
    "/haiku/",
    "/contextlib.py",
    str(Path(__file__).parents[1]),
    "<",
)
_HOMES = {"lax": lax, "lax.linalg": lax.linalg}


class JaxGraph(ListingGraph):
    format = Format.JAX
    prelude = PRELUDE

    def __init__(self, listing: Listing, signature: Signature, x64: bool) -> None:
        super().__init__(listing, signature)
        self.x64 = x64

    def call(self, function: Any, operands: Sequence[Any], node: Node) -> Iterable[Array]:
        wide = any(each.dtype.itemsize > (8 if each.dtype.kind == "c" else 4) for each in operands)
        with jax.enable_x64(self.x64 or wide):
            return [np.asarray(each) for each in function(*map(jax.numpy.asarray, operands))]

    def wrapped(self, listing: Listing) -> Any:
        return Body(listing, self.x64)


def listing_of(flat: Flat, signature: Signature, example: Example) -> Listing:
    """Raises Unsupported."""
    outputs = tuple(spec.tensor for spec in signature.outputs)
    if isinstance(flat.body.function, Listing):
        return replace(flat.body.function, outputs=outputs)
    inputs = {spec.tensor: example.inputs[spec.tensor] for spec in signature.inputs}
    with flat:
        try:
            traced = jax.make_jaxpr(flat)(*inputs.values())
        except Exception as error:  # A user's code may raise anything.
            raise Unsupported(
                f"it cannot be traced: {one_line(f'{type(error).__name__}: {error}')[:150]}"
            ) from error
        return _Lister(inputs).listing(traced, outputs)


class _Lister:
    def __init__(self, inputs: Iterable[str]) -> None:
        self._inputs = tuple(inputs)
        self._nodes: list[Node] = []
        self._constants: dict[str, Array] = {}
        self._taken, self._counts = set(self._inputs), Counter[str]()

    def listing(self, traced: Any, outputs: Sequence[str]) -> Listing:
        self._taken.update(outputs)
        renamed: dict[str, str] = {}
        for name, own in zip(outputs, self._walk(traced, self._inputs, "", ""), strict=True):
            if own in renamed or own in self._constants or own in self._inputs:
                copy = Node(
                    "", "lax.copy", (own,), ("",), {"code": "jnp.array(_0)"}, Semantics(Function.IDENTITY)
                )
                (own,) = self._add(copy)
            renamed[own] = name

        def new(names: Sequence[str]) -> tuple[str, ...]:
            return tuple(renamed.get(name, name) for name in names)

        nodes = tuple(
            replace(node, inputs=new(node.inputs), outputs=new(node.outputs)) for node in self._nodes
        )
        return Listing(self._inputs, tuple(outputs), nodes, self._constants).pruned()

    def _name(self, stem: str) -> str:
        while (name := f"{stem}_{self._counts[stem]}" if self._counts[stem] else stem) in self._taken:
            self._counts[stem] += 1
        self._taken.add(name)
        return name

    def _add(self, node: Node) -> tuple[str, ...]:
        name = self._name(node.op.partition(".")[2])
        outputs = (
            tuple(f"{name}.{at}" for at in range(len(node.outputs))) if len(node.outputs) > 1 else (name,)
        )
        self._nodes.append(replace(node, name=name, outputs=outputs))
        return outputs

    def _constant(self, value: Any, aval: Any) -> str:
        self._constants[name := self._name("constant")] = np.asarray(value, _dtype(aval))
        return name

    def _walk(self, closed: Any, inputs: Sequence[str], scope: str, line: str) -> list[str]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        names = dict(zip(jaxpr.invars, inputs, strict=True))
        names |= {
            var: self._constant(each, var.aval) for var, each in zip(jaxpr.constvars, constants, strict=True)
        }

        def read(var: Any) -> str:
            return self._constant(var.val, var.aval) if isinstance(var, core.Literal) else names[var]

        for equation in jaxpr.eqns:
            name, operands = equation.primitive.name, [read(each) for each in equation.invars]
            scopes = (
                each.name for each in equation.source_info.name_stack.stack if type(each).__name__ == "Scope"
            )
            module, own = ".".join(filter(None, [scope, *scopes])), _line(equation) or line
            if name in _CALLS:
                results: Sequence[str] = self._walk(equation.params[_CALLS[name]], operands, module, own)
            elif equation.effects:
                raise Unsupported(f"{name} has a side effect")
            else:
                code, helpers = _spelled(equation)
                dtypes = [_dtype(each.aval) for each in (*equation.invars, *equation.outvars)]
                attributes = {
                    "code": code,
                    "unpacks": equation.primitive.multiple_results,
                    "helpers": helpers,
                }
                counts = name == "sort" and any(
                    n.op == "lax.iota" and operands[-1] in n.outputs for n in self._nodes
                )
                meaning = semantics.of(
                    name, {**equation.params, "of_iota": counts}, dtypes, len(equation.outvars)
                )
                outputs = ("",) * len(equation.outvars)
                op = f"lax.{name.replace('-', '_')}"
                results = self._add(Node("", op, tuple(operands), outputs, attributes, meaning, module, own))
            names.update(zip(equation.outvars, results, strict=True))
        return [read(each) for each in jaxpr.outvars]


def _dtype(aval: Any) -> Any:
    if not isinstance(getattr(aval, "dtype", None), np.dtype):
        raise Unsupported("it computes with random keys or tokens, which are no arrays")
    return aval.dtype


def _line(equation: Any) -> str:
    """The innermost outside the libraries. A jitted one's lines have none, rather than its first caller's."""
    for frame in equation.source_info.traceback.frames if equation.source_info.traceback else ():
        if frame.function_name.endswith(("by_name", "trace_to_jaxpr_dynamic", "trace_to_jaxpr")):
            break
        if not any(each in frame.file_name for each in _LIBRARIES):
            return f"{Path(frame.file_name).name}:{frame.line_num}"
    return ""


def _spelled(equation: Any) -> tuple[str, tuple[str, ...]]:
    name, params, helpers = equation.primitive.name, equation.params, list[str]()
    operands = [f"_{at}" for at in range(len(equation.invars))]

    def listed(items: Sequence[str]) -> str:
        return f"[{', '.join(items)}]"

    if name in _SCATTERS:
        options = ", ".join(f"{key}={_literal(params[key])}" for key in _SCATTER_OPTIONS)
        if name == "scatter" and params["update_jaxpr"] is not None:
            raise Unsupported("scatter applies a function")
        return f"lax.{name.replace('-', '_')}({', '.join(operands)}, {options})", ()
    if name == "cond":
        branches = [_function(each, helpers) for each in params["branches"]]
        return f"lax.switch({', '.join([operands[0], listed(branches), *operands[1:]])})", tuple(helpers)
    if name == "while":
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        test, body = (_function(params[key], helpers) for key in ("cond_jaxpr", "body_jaxpr"))
        going_on = f"lambda _c: {test}({', '.join([*operands[:first], '*_c'])})[0]"
        step = f"lambda _c: list({body}({', '.join([*operands[first:second], '*_c'])}))"
        return f"lax.while_loop({going_on}, {step}, {listed(operands[second:])})", tuple(helpers)
    if name == "scan":
        first, carried = params["num_consts"], params["num_carry"]
        body = f"{_function(params['jaxpr'], helpers)}({', '.join([*operands[:first], '*_c', '*_x'])})"
        step = f"lambda _c, _x: (lambda _y: (list(_y[:{carried}]), list(_y[{carried}:])))({body})"
        options = ", ".join(f"{key}={params[key]!r}" for key in ("length", "reverse", "unroll"))
        arguments = f"{listed(operands[first : first + carried])}, {listed(operands[first + carried :])}"
        return f"sum(lax.scan({step}, {arguments}, {options}), [])", tuple(helpers)
    homes = (
        f"{home}.{key}"
        for home, module in _HOMES.items()
        for key in _primitives(module).get(equation.primitive, ())
    )
    if (primitive := next(homes, None)) is None:
        if name not in semantics.BY_FUNCTION:
            raise Unsupported(f"the primitive {name} is not public")
        return semantics.BY_FUNCTION[name].format(
            *operands, **{k: _literal(v) for k, v in params.items()}
        ), ()
    words = [*operands, *(f"{key}={_literal(value)}" for key, value in params.items())]
    return f"{primitive}.bind({', '.join(words)})", ()


@functools.cache
def _primitives(module: Any) -> Mapping[Any, list[str]]:
    return {value: [key] for key, value in vars(module).items() if isinstance(value, core.Primitive)}


def _function(closed: Any, helpers: list[str]) -> str:
    """Defines a branch or a loop's body among the helpers, and gives its name."""
    inputs = [f"x{at}" for at in range(len(closed.jaxpr.invars))]
    listing = _Lister(inputs).listing(closed, [f"y{at}" for at in range(len(closed.jaxpr.outvars))])
    if any(value.size > 1 for value in listing.constants.values()):
        raise Unsupported("a branch or a loop holds weights of its own")
    constants = (
        f"{name} = np.full({x.shape}, {_literal(x.item())}, {_literal(x.dtype)})"
        for name, x in listing.weights.items()
    )
    body = indent("\n".join([*constants, *listing.lines("{}")]), " " * 4)
    name = f"body_{hashlib.sha256(repr((inputs, body)).encode()).hexdigest()[:8]}"
    helpers += [*listing.helpers, f"def {name}({', '.join(inputs)}):\n{body}"]
    return name


def _literal(value: Any) -> str:
    kind = type(value)
    if isinstance(value, enum.Enum) or hasattr(kind, "_fields"):
        if getattr(lax, kind.__name__, None) is not kind:
            raise Unsupported(f"a primitive takes a {kind.__name__}")
        fields = [] if isinstance(value, enum.Enum) else map(_literal, value)
        return f"lax.{kind.__name__}" + (
            f".{value.name}" if isinstance(value, enum.Enum) else f"({', '.join(fields)})"
        )
    if value is None or isinstance(value, jax.sharding.Sharding):
        return "None"
    if isinstance(value, np.dtype) or (isinstance(value, type) and hasattr(value, "dtype")):
        return f"np.dtype({np.dtype(value).name!r})"
    if isinstance(value, tuple | list | range):
        return f"({''.join(_literal(each) + ', ' for each in value).removesuffix(' ')})"
    if isinstance(value, int | float | complex | np.number | np.bool_):
        return number(value.item() if isinstance(value, np.generic) else value)
    if isinstance(value, str):
        return repr(value)
    raise Unsupported(f"a primitive takes a {kind.__name__}")
