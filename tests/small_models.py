"""Small models, with the verdicts that answers to them get."""

import numpy as np
from onnx import numpy_helper, parser

from opdiff.core.case import Call
from opdiff.core.model_format import open_graph
from opdiff.engine.expect import expectations, for_converted
from opdiff.formats.onnx import onnx_model
from opdiff.judge.compare import judge


def onnx_text(body, inputs, outputs="y", opset=21, **weights):
    """The outputs' types are left to the reference."""
    names = {"float32": "float", "float64": "double"}
    declared = ", ".join(
        f"{names.get(each.dtype.name, each.dtype.name)}{list(each.shape) or ''} {name}"
        for name, each in inputs.items()
    )
    results = ", ".join(f"float[] {name}" for name in outputs)
    proto = parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> g ({declared}) => ({results}) {{ {body} }}'
    )
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items())
    return onnx_model.from_proto(proto)


class Judged:
    def __init__(self, model, inputs, against=None, stored=None):
        self.calls = [Call(inputs)]
        self.right = stored or open_graph(model).run(inputs)
        self.expected = expectations(model, self.calls, [self.right], None, None)
        if against:
            self.expected = for_converted(model, against, self.calls, self.expected)

    def judgement(self, *answers):
        got = {
            name: np.asarray(answer).astype(right.dtype).reshape(right.shape)
            for (name, right), answer in zip(self.right.items(), answers, strict=True)
        }
        return judge(self.calls, self.expected, [got])

    def verdict(self, *answers):
        return self.judgement(*answers).verdict

    def check(self, right, wrong):
        """Of a model with one output."""
        verdicts = [self.verdict(each) for each in (*right, *wrong)]
        assert verdicts == ["pass"] * len(right) + ["mismatch"] * len(wrong)


def judged(body, x, outputs="y", opset=21, **weights):
    """A list stands for float32."""
    inputs = {"x": np.float32(x) if isinstance(x, list) else x}
    return Judged(onnx_text(body, inputs, outputs, opset, **weights), inputs)
