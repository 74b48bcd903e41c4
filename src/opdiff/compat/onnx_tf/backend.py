"""onnx-tensorflow's back end, answered by whichever target the test is running on."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from opdiff.core.case import RunModel
from opdiff.core.model import Model
from opdiff.core.result import Verdict
from opdiff.core.tensors import Tensors
from opdiff.formats.onnx import onnx_model, onnx_node
from opdiff.formats.onnx.onnx_node import Outputs
from opdiff.frameworks import lazy

onnx = lazy("onnx")


class Refusal(RuntimeError, ValueError):
    """A target's failure as a test sees it: of each type with which onnx-tensorflow refuses a node."""

    def __init__(self, error: Exception, model: Model) -> None:
        Exception.__init__(self, str(error))
        self.error, self.model = error, model

    def __str__(self) -> str:
        return str(self.error)

    def uncaught(self) -> Exception:
        """What the result should say. A target is right to refuse what is not ONNX."""
        if flaw := onnx_node.flaw_in(onnx_model.parse(self.model)):
            return ValueError(f"the test's model is not valid ONNX: {flaw}")
        return self.error


def _refusal(error: Exception, model: Model) -> Refusal:
    if (tf := sys.modules.get("tensorflow")) is None:
        return Refusal(error, model)
    kind = type("Refusal", (Refusal, tf.errors.InvalidArgumentError), {"message": str(error)})
    refusal: Refusal = kind(error, model)
    return refusal


@dataclass(slots=True)
class Prepared:
    """What `prepare` returns. `inputs` and `outputs` are names."""

    _run: RunModel
    _model: Model

    @property
    def inputs(self) -> list[str]:
        return [spec.name for spec in self._model.signature().inputs]

    @property
    def outputs(self) -> list[str]:
        return [spec.name for spec in self._model.signature().outputs]

    def run(self, inputs: Any, **options: object) -> Outputs:
        return onnx_node.run_model(self._run, self._model, inputs)

    def export_graph(self, path: str) -> None:
        raise NotImplementedError("export_graph makes a SavedModel, which only onnx-tensorflow itself can")


@dataclass(slots=True)
class Backend:
    """Devices and onnx-tensorflow's own options are ignored: the target decides where and how to compute.

    `target` is set while a test runs. `present_day` lifts the file's old environment for the target.
    """

    opset: int
    present_day: Callable[[], AbstractContextManager[None]]
    target: RunModel | None = None

    def run_node(
        self, node: Any, inputs: Any, device: str = "CPU", outputs_info: object = None, **options: Any
    ) -> Outputs:
        return onnx_node.run_node(
            self._run, node, inputs, opset=options.get("opset_version"), near=self.opset
        )

    def prepare(self, model: Any, *settings: object, **options: object) -> Prepared:
        return Prepared(self._run, onnx_model.from_proto(model))

    def run_model(self, model: Any, inputs: Any, *settings: object, **options: object) -> Outputs:
        return self.prepare(model).run(inputs)

    def onnx_graph_to_tensorflow_rep(self, graph_def: Any, *settings: object, **options: object) -> Prepared:
        return self.prepare(onnx_node.model_of_graph(graph_def, {"": self.opset}))

    @staticmethod
    def supports_device(device: str) -> bool:
        """One device, so that a test that loops over them runs once."""
        return device == "CPU"

    def _run(self, model: Model, inputs: Tensors) -> Tensors:
        if self.target is None:
            raise RuntimeError("a model can be run only inside a test")
        with self.present_day():
            try:
                return self.target(model, inputs)
            except Exception as error:
                # A test that expects a refusal must not pass because something died, or opdiff slipped.
                if getattr(error, "verdict", None) in (Verdict.CRASH, Verdict.INTERNAL):
                    raise
                raise _refusal(error, model) from error
