"""Running one ONNX node from Python."""

from collections.abc import Mapping, Sequence
from typing import Any

from opdiff.core.case import Call
from opdiff.core.errors import ToolError, Unsupported, UsageError
from opdiff.core.model import Model
from opdiff.core.result import Verdict
from opdiff.core.tensors import Tensors
from opdiff.engine import target_text
from opdiff.engine.executor import Executor, preload
from opdiff.engine.failure import Failure
from opdiff.engine.settings import Settings
from opdiff.formats.onnx import onnx_node


def run_node(
    node: Any,
    inputs: Sequence[Any] | Mapping[str, Any],
    target: str = "onnxruntime",
    *,
    opset: int | None = None,
) -> Any:
    """Runs an `onnx.NodeProto` on a target, in a worker, and returns its outputs by name and by position.

    Raises Unsupported if the target declines it, and ToolError if it fails, dies or hangs.
    """
    chosen, *others = target_text.parse_targets(target)
    if others:
        raise UsageError(f"run_node takes one target, not {target!r}")

    def run(model: Model, feeds: Tensors) -> Tensors:
        with Executor(Settings(jobs=1)) as executor:
            try:
                preload([executor.route(model, chosen)])
                return executor.run(model, chosen, [Call(feeds)]).outputs[0]
            except Failure as failure:
                if failure.verdict is Verdict.UNSUPPORTED:
                    raise Unsupported(failure.message) from None
                raise ToolError(failure.message, failure.log) from None

    return onnx_node.run_node(run, node, inputs, opset=opset)
