"""Running suites, or one ONNX node, from Python."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from opdiff.cli.main import INTERRUPTED, parser_for
from opdiff.cli.run import carry_out
from opdiff.core.case import Call
from opdiff.core.errors import ToolError, Unsupported, UsageError
from opdiff.core.model import Model
from opdiff.core.result import Result, Verdict
from opdiff.core.tensors import Tensors
from opdiff.engine import target_text
from opdiff.engine.executor import Executor, preload
from opdiff.engine.failure import Failure
from opdiff.engine.options import configured
from opdiff.formats.onnx import onnx_node


def run(
    suites: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = (),
    *more: str | os.PathLike[str],
    targets: str | Sequence[str] | None = None,
    flags: Sequence[str] = (),
    **options: Any,
) -> list[Result]:
    """`opdiff run`, without its summary. Raises UsageError for bad input.

    Each option is a flag of the command, such as `no_cache=True`, `op=["Add", "Mul"]` or `json="out.json"`.
    `flags` are what would follow `--`. The command would exit with 0 if each result is `ok`.
    """
    words = []
    for name, value in {"targets": targets, **options}.items():
        flag = "-" * min(len(name), 2) + name.replace("_", "-")
        for each in value if isinstance(value, list | tuple) else [value]:
            if each is not None and each is not False:
                words.append(flag if each is True else f"{flag}={each}")
    if isinstance(targets, list | tuple) and not targets:
        raise UsageError("the list of targets is empty")
    args = parser_for("run").parse_args(words)
    named = [suites] if isinstance(suites, str | os.PathLike) else suites
    args.suites, args.file_flags, args.summary = [str(each) for each in (*named, *more)], tuple(flags), False
    results, status = carry_out(args)
    if status == INTERRUPTED:
        raise KeyboardInterrupt
    return results.results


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
        with Executor(configured({"jobs": 1})[1]) as executor:
            try:
                preload(executor.route(model, chosen).tools)
                return executor.run(model, chosen, [Call(feeds)]).outputs[0]
            except Failure as failure:
                if failure.verdict is Verdict.UNSUPPORTED:
                    raise Unsupported(failure.message) from None
                raise ToolError(failure.message, failure.log) from None

    return onnx_node.run_node(run, node, inputs, opset=opset)
