"""ONNX Runtime behind a compiler with three faults. The last two need the inner tensor to be hidden.

Cosh becomes Sinh; Softplus into Sqrt loses the Sqrt; Atan into Erf aborts.
"""

import os
from dataclasses import replace

import opdiff
from opdiff.formats.onnx import onnx_model
from opdiff.runtimes.onnxruntime import OnnxRuntime


class Fusing(opdiff.Runtime):
    formats = ("onnx",)

    def load(self, model, target):
        proto = onnx_model.parse(model)
        exposed = {each.name for each in proto.graph.output}
        hidden = {node.output[0]: node.op_type for node in proto.graph.node if node.output[0] not in exposed}
        for node in proto.graph.node:
            pair = (hidden.get(next(iter(node.input), "")), node.op_type)
            if pair == ("Atan", "Erf"):
                os.abort()
            node.op_type = (
                "Identity" if pair == ("Softplus", "Sqrt") else node.op_type.replace("Cosh", "Sinh")
            )
        return OnnxRuntime().load(
            replace(model, content=proto.SerializeToString()), opdiff.Target("onnxruntime")
        )
