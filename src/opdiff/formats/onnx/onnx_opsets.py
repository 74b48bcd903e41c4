"""Moving an ONNX model to another opset or IR version without changing what it computes."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

from opdiff.core.errors import Unsupported
from opdiff.core.model import Model
from opdiff.formats.onnx import external_data, onnx_model
from opdiff.formats.onnx.onnx_model import DEFAULT_DOMAINS
from opdiff.frameworks import lazy

onnx = lazy("onnx")


def with_ir_version(model: Model, version: int) -> tuple[Model, str]:
    """The model under an older IR version, and a note that says so."""
    proto = onnx_model.outline(model)
    note = f"IR version {proto.ir_version} to {version}"
    proto.ir_version = version
    return replace(model, content=external_data.content(proto)), note


def lowered(model: Model, domain: str, version: int) -> tuple[Model, str]:
    """The model under an older opset of one domain, and a note that says so. Raises Unsupported."""
    proto = onnx_model.outline(model)
    domains = DEFAULT_DOMAINS if domain in DEFAULT_DOMAINS else (domain,)
    current = max((entry.version for entry in _imports(proto) if entry.domain in domains), default=version)
    changed = _changed_ops(proto, domains, version, current)
    if changed:
        refusal = f"the runtime stops at opset {version}, and {', '.join(changed)} changed by opset {current}"
        if domain not in DEFAULT_DOMAINS:
            raise Unsupported(refusal)
        if added := [op for op in changed if _since(op, domains[0], version) is None]:
            raise Unsupported(f"the runtime stops at opset {version}, which lacks {', '.join(added)}")
        proto = _converted(proto, version, refusal)
    _stamp(proto, domains, version)
    note = f"opset {current} to {version}" + (" by ONNX's version converter" if changed else "")
    return replace(model, content=external_data.content(proto)), note


def raised(proto: Any, version: int) -> Any:
    """The model under a newer default opset. `proto` may be changed. Raises Unsupported."""
    current = onnx_model.opset_of(proto) or version
    if _changed_ops(proto, DEFAULT_DOMAINS, current, version):
        proto = _converted(proto, version, f"it needs opset {version}, and the model has {current}")
    _stamp(proto, DEFAULT_DOMAINS, version)
    # Before IR version 4, the initializers that the version converter adds would have to be inputs too.
    proto.ir_version = max(proto.ir_version, 4)
    return proto


def _imports(proto: Any) -> Iterable[Any]:
    return [entry for owner in (proto, *proto.functions) for entry in owner.opset_import]


def _stamp(proto: Any, domains: tuple[str, ...], version: int) -> None:
    for entry in _imports(proto):
        if entry.domain in domains:
            entry.version = version


def _changed_ops(proto: Any, domains: tuple[str, ...], older: int, newer: int) -> list[str]:
    ops = sorted({node.op_type for node in onnx_model.all_nodes(proto) if node.domain in domains})
    return [op for op in ops if _since(op, domains[0], older) != _since(op, domains[0], newer)]


@cache
def _since(op: str, domain: str, version: int) -> int | None:
    try:
        return int(onnx.defs.get_schema(op, version, domain).since_version)
    except onnx.defs.SchemaError:
        return None


def _converted(proto: Any, version: int, refusal: str) -> Any:
    from onnx import inliner, version_converter

    try:
        # The version converter leaves functions as they are.
        whole = inliner.inline_local_functions(proto) if proto.functions else proto
        converted = version_converter.convert_version(whole, version)
        onnx.shape_inference.infer_shapes(converted, check_type=True, strict_mode=True)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        reason = str(error).strip().partition("\n")[0].rpartition("failed: ")[2]
        raise Unsupported(f"{refusal}; ONNX's version converter says: {reason}") from error
    return converted
