"""Recurrent layers."""

from typing import Any

from opdiff.catalog.onnx.common import Sizes, data, integers, typed
from opdiff.catalog.onnx.schemas import FLOATS
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid, pairwise

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
_ACTIVATIONS = {"RNN": ["Relu"], "GRU": ["Tanh", "Sigmoid"], "LSTM": ["Tanh", "Relu", "Sigmoid"]}
_STEPS, _BATCH, _FEATURES, _HIDDEN = 3, 2, 4, 5


@onnx_suite(
    grid(op=_GATES)
    * pairwise(
        direction=["forward", "reverse", "bidirectional"],
        bias=[True, False],
        state=[False, True],
        constant=[True, False],
    ),
    grid(op=_GATES, layout=[1], state=[True]),
    grid(op=_GATES, lengths=[(3, 1)], direction=["forward", "bidirectional"]),
    grid(op=_GATES, clip=[0.4]) + grid(op=_GATES, activations=[True]) + grid(op=_GATES, opset=[11]),
    grid(op=["GRU"], linear_before_reset=[1], bias=[True, False]),
    grid(op=["LSTM"], peepholes=[True]) + grid(op=["LSTM"], input_forget=[1]),
    typed(list(_GATES), FLOATS[1:]) * grid(values=["small"]),
)
def recurrent(
    case: OnnxCase,
    op: str,
    direction: str = "forward",
    bias: bool = True,
    state: bool = False,
    constant: bool = True,
    lengths: Sizes | None = None,
    activations: bool = False,
    peepholes: bool = False,
    dtype: str = "float32",
    values: str = "small",
    **attributes: Any,
) -> Any:
    attributes.pop("opset", None)
    ways, rows = 1 + (direction == "bidirectional"), _GATES[op] * _HIDDEN

    def learned(name: str, *shape: int) -> Any:
        return data(case, (ways, *shape), dtype, values, name=name, constant=constant)

    def by_batch(name: str, first: int, last: int) -> Any:
        shape = (_BATCH, first, last) if attributes.get("layout") else (first, _BATCH, last)
        return data(case, shape, dtype, values, name=name)

    states = ("h", "c") if op == "LSTM" else ("h",)
    return case.node(
        op,
        by_batch("x", _STEPS, _FEATURES),
        learned("w", rows, _FEATURES),
        learned("r", rows, _HIDDEN),
        learned("b", 2 * rows) if bias else None,
        integers(case, "lengths", lengths, False, "int32"),
        *(by_batch(name, ways, _HIDDEN) if state else None for name in states),
        learned("p", 3 * _HIDDEN) if peepholes else None,
        outputs=1 + len(states),
        hidden_size=_HIDDEN,
        direction=direction,
        activations=_ACTIVATIONS[op] if activations else None,
        **attributes,
    )
