"""`.pt2` archives, read without running anything that they hold.

`torch.export.load` unpickles weights and inputs, evaluates sizes with SymPy, executes guards, imports the
modules that a pytree names, looks operators up among all attributes of `torch`, and loads compiled libraries.
Here the program's JSON is checked first, and nothing else but raw tensors is taken from the archive.
"""

import ast
import copy
import io
import json
import operator
import pickle
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from opdiff.core.errors import Unsupported, UsageError, one_line
from opdiff.core.model import Model
from opdiff.formats.eager.arguments import path_names
from opdiff.frameworks import lazy

torch = lazy("torch")
pytree = lazy("torch.utils._pytree")
serde = lazy("torch._export.serde.serialize")

_NESTING = ("cond", "while_loop", "scan", "map_impl", "wrap_with_set_grad_enabled", "wrap_with_autocast")
_TOUCHING_FILES = re.compile(
    r"torch\.ops\.(aten\.(from_file|save)\b|(?!(aten|prims|quantized_decomposed|torchao)\.))"
)
_SIZE_FUNCTIONS = """Symbol Integer Float Rational Add Mul Pow Max Min Abs Mod And Or Not Eq Ne Equality
    Unequality LessThan GreaterThan StrictLessThan StrictGreaterThan Piecewise ExprCondPair true false oo
    floor ceiling FloorDiv CleanDiv CeilDiv PythonMod Where CeilToInt FloorToInt TruncToInt TruncToFloat
    RoundToInt ToFloat LShift RShift PowByNatural FloatPow FloatTrueDiv IntTrueDiv Identity"""
_SIZE_SYNTAX = (
    ast.Expression,
    ast.Call,
    ast.keyword,
    ast.Load,
    ast.UnaryOp,
    ast.USub,
    ast.Name,
    ast.Constant,
)
# These go into generated code as they are.
_PLAIN_NAME = re.compile(r"[\w.:/@-]*")
_KEPT_METADATA = ("stack_trace", "nn_module_stack", "torch_fn", "source_fn_stack")


@dataclass(frozen=True)
class Archive:
    """`program` takes and gives flat values, which `outputs` names. Any `samples` are flat too."""

    program: Any
    outputs: list[str]
    samples: list[Any] | None


def save(program: Any) -> bytes:
    """With flat arguments and results, and with neither a pickle nor what differs from run to run."""
    flat = copy.copy(program)
    root = copy.copy(program.module_call_graph[0])
    root.signature = copy.copy(root.signature)
    root.signature.in_spec, root.signature.out_spec = _flat_specs(
        program.call_spec.in_spec.num_leaves, program.call_spec.out_spec.num_leaves
    )
    root.signature.forward_arg_names = None
    flat._module_call_graph, flat._example_inputs = [root], None
    # It holds the addresses of graphs.
    origins = {node: node.meta.pop("from_node") for node in program.graph.nodes if "from_node" in node.meta}
    try:
        torch.export.save(flat, buffer := io.BytesIO())
    finally:
        for node, origin in origins.items():
            node.meta["from_node"] = origin
    return buffer.getvalue()


def _flat_specs(inputs: int, outputs: int) -> tuple[Any, Any]:
    return pytree.tree_structure(((0,) * inputs, {})), pytree.tree_structure((0,) * outputs)


def load(data: bytes, name: str = "the program") -> Archive:
    """Raises UsageError."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return _load(_Files(archive), name)
    except UsageError:
        raise
    except Exception as error:  # A damaged program fails anywhere in PyTorch's reader.
        reason = one_line(f"{type(error).__name__}: {error}")[:200]
        raise UsageError(f"{name} is damaged, or no archive of torch.export.save: {reason}") from error


def program_of(model: Model) -> Any:
    """For a converter, which is not to blame for what PyTorch saves but cannot load."""
    try:
        return _with_aliases(load(model.read(), "the exported program").program)
    except UsageError as error:
        raise Unsupported(
            str(error).replace("is damaged, or no archive of torch.export.save", "does not load")
        ) from error


def _with_aliases(program: Any) -> Any:
    """Saving forgets which tensors share memory, by which OpenVINO follows a write through a view."""
    schemas = {node: getattr(node.target, "_schema", None) for node in program.graph.nodes}
    if not any(schema and schema.is_mutable for schema in schemas.values()):
        return program
    again = set()
    for node, schema in schemas.items():
        takes_one = node.target is operator.getitem and node.args[0] in again
        if takes_one or (schema and schema.returns and schema.returns[0].alias_info):
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
            writes = schema and schema.is_mutable and torch.Tag.inplace_view not in node.target.tags
            if writes or not (schema and schema.is_mutable):
                node.meta["val"] = kwargs.get("out", args[0]) if writes else node.target(*args, **kwargs)
                again.add(node)
    return program


class _Files:
    """By their paths below the archive's one folder."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.names = {name.partition("/")[2]: name for name in archive.namelist()}

    def read(self, name: str) -> bytes:
        return self._archive.read(self.names[name])


def _load(files: _Files, name: str) -> Archive:
    if not {"archive_format", "version"} & {*files.names, *files.names.values()}:
        raise ValueError("it names no format")
    if "models/model.json" not in files.names or "data/weights/model_weights_config.json" not in files.names:
        compiled = any(each.startswith("data/aotinductor") for each in files.names)
        what = "compiled code of AOTInductor" if compiled else "no exported program of PyTorch 2.9 or later"
        raise UsageError(f"{name} holds {what}; give the model as FILE.py:NAME")
    stored = json.loads(files.read("models/model.json"))
    module = stored["graph_module"]
    root = module["module_call_graph"][0]
    trees = [json.loads(root["signature"][key])[1] for key in ("in_spec", "out_spec")]
    paths = [list(_paths(tree, ())) for tree in trees]
    specs = map(pytree.treespec_dumps, _flat_specs(*map(len, paths)))
    root["signature"] = {
        "inputs": [],
        "outputs": [],
        **dict(zip(("in_spec", "out_spec"), specs, strict=True)),
    }
    module["module_call_graph"], module["treespec_namedtuple_fields"], stored["guards_code"] = [root], {}, []
    if problem := next(_objections(stored, ""), None):
        raise UsageError(f"{name} is not loaded, since {problem}")
    weights, constants = (_tensors(files, kind, name) for kind in ("weights", "constants"))
    described = serde._dict_to_dataclass(serde.ExportedProgram, stored)
    program = serde.ExportedProgramDeserializer().deserialize(described, weights, constants, None)
    rooted = (path if path and isinstance(path[0], str) else ("output", *path) for path in paths[1])
    return Archive(program, list(path_names(rooted)), _samples(files, len(paths[0])))


def _paths(tree: Any, path: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    if tree["type"] is None:
        yield path
    children, keys = tree["children_spec"], None
    if isinstance(tree["context"], str) and tree["context"].startswith("["):
        keys = json.loads(tree["context"])
    named = isinstance(keys, list) and len(keys) == len(children) and all(isinstance(k, str) for k in keys)
    for at, child in enumerate(children):
        yield from _paths(child, (*path, keys[at] if keys and named else at))


def _objections(value: Any, key: str) -> Iterator[str]:
    """It also drops the metadata that nothing here reads."""
    if isinstance(value, dict):
        if key == "metadata":
            for each in value.keys() - set(_KEPT_METADATA):
                del value[each]
            return
        for inner, each in value.items():
            if key != "range_constraints" and not _PLAIN_NAME.fullmatch(inner):
                yield f"it has the name {inner[:40]!r}"
            yield from _objections(each, inner)
    elif isinstance(value, list):
        for each in value:
            yield from _objections(each, key)
    elif isinstance(value, str) and (problem := _objection(value, key)):
        yield problem


def _objection(text: str, key: str) -> str:
    if key in ("target", "as_operator"):
        return (
            "" if _is_operator(text) else f"it calls {text[:60]!r}, which is no operator that only computes"
        )
    if key == "expr_str":
        return "" if _is_size(text) else f"it has code in place of a size: {text[:60]!r}"
    is_text = key in ("as_string", "as_strings", "in_spec", "out_spec", "torch_version")
    return "" if is_text or _PLAIN_NAME.fullmatch(text) else f"it has the name {text[:40]!r}"


def _is_operator(target: str) -> bool:
    if target.startswith("torch.ops.higher_order."):
        return target.removeprefix("torch.ops.higher_order.") in _NESTING
    if target.startswith("torch.ops.quantized_decomposed."):
        __import__("torch.ao.quantization.fx._decomposed")
    if not re.fullmatch(r"(torch|_operator|math)(\.\w+)+", target) or _TOUCHING_FILES.match(target):
        return False
    found = serde.GraphModuleDeserializer().deserialize_operator(target)
    return isinstance(found, torch._ops.OpOverload) or any(found is each for each in serde._SYM_OPS)


def _is_size(text: str) -> bool:
    try:
        nodes = list(ast.walk(ast.parse(text, mode="eval")))
    except SyntaxError:
        return False
    names = (node.id for node in nodes if isinstance(node, ast.Name))
    texts = (
        node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
    )
    return (
        all(isinstance(node, _SIZE_SYNTAX) for node in nodes)
        and all(name in _SIZE_FUNCTIONS.split() or re.fullmatch(r"[a-z]{1,3}\d+", name) for name in names)
        and all(re.fullmatch(r"[a-z]{1,3}\d+|-?[\d.]+(e[-+]?\d+)?", str(each)) for each in texts)
    )


def _tensors(files: _Files, kind: str, name: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    storages: dict[str, Any] = {}
    for key, entry in json.loads(files.read(f"data/{kind}/model_{kind}_config.json"))["config"].items():
        if entry["use_pickle"] or not entry["tensor_meta"] or not _PLAIN_NAME.fullmatch(key):
            raise UsageError(
                f"{name} is not loaded, since {key[:60]!r} is a pickle, which could run code; "
                "if you trust the file, load it yourself and give it as FILE.py:NAME"
            )
        meta, file = serde._dict_to_dataclass(serde.TensorMeta, entry["tensor_meta"]), entry["path_name"]
        dtype, sizes = serde.deserialize_scalar_type(meta.dtype), serde.deserialize_size(meta.sizes)
        if file not in storages:
            data = bytearray(files.read(f"data/{kind}/{file}"))
            storages[file] = torch.frombuffer(data, dtype=dtype) if data else torch.zeros(0, dtype=dtype)
        layout = serde.deserialize_stride(meta.strides), serde.deserialize_storage_offset(meta.storage_offset)
        tensor = storages[file].as_strided(sizes, *layout)
        found[key] = torch.nn.Parameter(tensor, meta.requires_grad) if entry["is_param"] else tensor
    return found


def _samples(files: _Files, count: int) -> list[Any] | None:
    """None too if they hold more than tensors and plain containers."""
    data = files.read("data/sample_inputs/model.pt") if "data/sample_inputs/model.pt" in files.names else b""
    try:
        given = torch.load(io.BytesIO(data), "cpu", weights_only=True) if data else None
    except pickle.UnpicklingError:
        return None
    leaves = pytree.tree_leaves(given) if given is not None else None
    return leaves if leaves is not None and len(leaves) == count else None


def user_inputs(program: Any) -> dict[str, Any]:
    """By name: a fake tensor, a symbolic size or a constant."""
    values = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    specs = (each for each in program.graph_signature.input_specs if each.kind.name == "USER_INPUT")
    return {spec.arg.name: getattr(spec.arg, "value", values[spec.arg.name]) for spec in specs}


def stand_ins(program: Any) -> list[Any]:
    """Inputs of the forms that it was exported with."""

    def plain(size: Any) -> Any:
        return size.node.hint if isinstance(size, torch.SymInt) else size

    return [
        torch.zeros([plain(size) for size in each.shape], dtype=each.dtype)
        if isinstance(each, torch.Tensor)
        else plain(each)
        for each in user_inputs(program).values()
    ]
