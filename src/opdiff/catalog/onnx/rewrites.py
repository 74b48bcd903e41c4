"""Short chains that optimizers simplify by algebra, where the algebra holds and where it does not."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opdiff.catalog import depth
from opdiff.catalog.onnx.common import (
    Sizes,
    data,
    table,
    weights,
)
from opdiff.core.tensors import as_dtype
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid

_Chain = Callable[[Any, str, str, Callable[[Any], str]], Any]
_OPSET = 17

# Each takes the operators, x, y, and `k`, which makes a constant of their dtype.
_ARITHMETIC: Mapping[str, tuple[str, _Chain]] = {
    "x+0": ("Add", lambda op, x, y, k: op.Sub(op.Add(x, k(0)), y)),
    "0-x": ("Sub", lambda op, x, y, k: op.Sub(op.Sub(k(0), x), y)),
    "1/x": ("Div", lambda op, x, y, k: op.Sub(op.Div(k(1), x), y)),
    "x*ones": ("Mul", lambda op, x, y, k: op.Neg(op.Mul(x, k([[[1]], [[1]]])))),
    "x+zeros": ("Add", lambda op, x, y, k: op.Neg(op.Add(x, k([[[0]]])))),
    "x*0": ("Mul", lambda op, x, y, k: op.Add(op.Mul(x, k(0)), y)),
    "x-x": ("Sub", lambda op, x, y, k: op.Add(op.Sub(x, x), y)),
    "x/x": ("Div", lambda op, x, y, k: op.Add(op.Div(x, x), y)),
    "1/x*y": ("Div", lambda op, x, y, k: op.Mul(op.Div(k(1), x), y)),
    "x/y*y": ("Div", lambda op, x, y, k: op.Mul(op.Div(x, y), y)),
    "x/4*4": ("Div", lambda op, x, y, k: op.Mul(op.Div(x, k(4)), k(4))),
    "x*3/2": ("Div", lambda op, x, y, k: op.Div(op.Mul(x, k(3)), k(2))),
    "x/2/3": ("Div", lambda op, x, y, k: op.Div(op.Div(x, k(2)), k(3))),
    "(x+3)/2": ("Div", lambda op, x, y, k: op.Div(op.Add(x, k(3)), k(2))),
    "(x+3)*2+5": ("Mul", lambda op, x, y, k: op.Add(op.Mul(op.Add(x, k(3)), k(2)), k(5))),
    "3-(5-x)": ("Sub", lambda op, x, y, k: op.Sub(k(3), op.Sub(k(5), x))),
    "(x-y)*(y-x)": ("Sub", lambda op, x, y, k: op.Mul(op.Sub(x, y), op.Sub(y, x))),
    "x==x": ("Equal", lambda op, x, y, k: op.Equal(x, x)),
    "!(x<y)": ("Not", lambda op, x, y, k: op.Not(op.Less(x, y))),
    "!(x>y)?x:y": ("Where", lambda op, x, y, k: op.Where(op.Not(op.Greater(x, y)), x, y)),
}


@onnx_suite(
    grid(chain=_ARITHMETIC, dtype=["float32", "int32"]),
    ops=lambda params: [_ARITHMETIC[params["chain"]][0]],
    opset=_OPSET,
)
def arithmetic_chain(case: OnnxCase, chain: str, dtype: str) -> Any:
    """Laws of real numbers fail for integers, which truncate, and for NaN and infinity."""
    left, right = depth.pairs(
        "nonfinite", dtype, (lambda a, b: a // b + b // a) if dtype == "int32" else None
    )
    x, y = case.input("x", values=left), case.input("y", values=right)
    return _ARITHMETIC[chain][1](case.op, x, y, lambda value: case.constant(value, dtype))


@onnx_suite(
    table(
        "first second",
        *(
            ("Log", "Exp"),
            ("Exp", "Log"),
            ("Neg", "Neg"),
            ("Reciprocal", "Reciprocal"),
            ("Sqrt", "Reciprocal"),
        ),
        *(("Neg", "Abs"), ("Abs", "Relu"), ("Neg", "Relu"), ("Softmax", "Log"), ("Sigmoid", "Log")),
    ),
    ops=lambda params: [params["first"], params["second"]],
    opset=_OPSET,
)
def function_chain(case: OnnxCase, first: str, second: str) -> Any:
    return case.node(second, case.node(first, data(case, "matrix")))


@onnx_suite(
    table("inner outer", (2.0, 0.5), (0.5, 2.0), (2.0, 1.5), (3.0, 2.0), (-1.0, -1.0)),
    ops=["Pow"],
    opset=_OPSET,
)
def power_chain(case: OnnxCase, inner: float, outer: float) -> Any:
    return case.op.Pow(case.op.Pow(data(case, "matrix"), inner), outer)


@onnx_suite(
    grid(first=["Relu", "Clip"], bounds=[(-1, 1), (1, 2), (-2, -1), (None, 1), (None, -1)]),
    grid(first=["Relu"], bounds=[(-10, 10), (-20, -10)], dtype=["int32"]),
    ops=lambda params: [params["first"], "Clip"],
    opset=_OPSET,
)
def clip_chain(case: OnnxCase, first: str, bounds: Sequence[int | None], dtype: str = "float32") -> Any:
    x = data(case, "matrix", dtype)
    x = case.op.Relu(x) if first == "Relu" else case.op.Clip(x, -0.5, 0.5)
    return case.op.Clip(x, *(None if bound is None else case.constant(bound, dtype) for bound in bounds))


@onnx_suite(
    table("dtype values", ("float32", "wide"))
    * grid(through=["int32", "int8", "bool", "float16", "bfloat16", "float64"], to=["float32"]),
    table("dtype values", ("int32", "beyond_24"))
    * grid(through=["float32", "int8", "uint16", "bool", "int64"], to=["int32"]),
    table(
        "dtype values through to",
        ("float32", "ordinary", "int32", "bool"),
        ("float32", "ordinary", "bool", "int32"),
        ("float32", "wide", "int32", "float16"),
        ("int8", "ordinary", "uint8", "int32"),
        ("uint8", "top_bit", "int8", "float32"),
        ("int64", "beyond_32", "int32", "int64"),
        ("float64", "ordinary", "float32", "float64"),
    ),
    ops=["Cast"],
    opset=_OPSET,
)
def cast_chain(case: OnnxCase, dtype: str, values: str, through: str, to: str) -> Any:
    return case.op.Cast(
        case.op.Cast(data(case, "matrix", dtype, values), to=as_dtype(through)), to=as_dtype(to)
    )


@onnx_suite(
    grid(first=["Relu", "Clip", "DequantizeLinear"], dtype=["uint8", "int8"], zero=[0, 20]),
    ops=lambda params: [params["first"], "QuantizeLinear"],
)
def quantize_chain(case: OnnxCase, first: str, dtype: str, zero: int) -> Any:
    """A clamp or an earlier quantization may be dropped only if the last one covers it."""
    op, x, point = case.op, data(case, "matrix", values="wide"), np.array(zero, dtype)
    if first == "DequantizeLinear":
        x = op.DequantizeLinear(op.QuantizeLinear(x, 2.0, point), 2.0, point)
    else:
        x = op.Relu(x) if first == "Relu" else op.Clip(x, 0.0, 6.0)
    return op.DequantizeLinear(op.QuantizeLinear(x, 0.125, point), 0.125, point)


# Each takes a tensor shaped (3, 3, 3).
_BETWEEN_TRANSPOSES: Mapping[str, Callable[[Any, str], Any]] = {
    "Identity": lambda op, x: op.Identity(x),
    "Add": lambda op, x: op.Add(x, [1.0, 2.0, 3.0]),
    "PRelu": lambda op, x: op.PRelu(x, [[0.5], [2.0], [-1.0]]),
    "Softmax": lambda op, x: op.Softmax(x, axis=1),
    "ReduceMean": lambda op, x: op.ReduceMean(x, axes=[-1]),
    "ArgMax": lambda op, x: op.ArgMax(x, axis=0),
    "Pad": lambda op, x: op.Pad(x, [1, 0, 2, 0, 0, 1]),
    "Slice": lambda op, x: op.Slice(x, [1, 0], [3, 1]),
    "Tile": lambda op, x: op.Tile(x, [1, 2, 3]),
    "Concat": lambda op, x: op.Concat(x, op.Neg(x), axis=-1),
    "Split": lambda op, x: op.Split(x, [1, 2], axis=-2, outputs=2)[1],
    "Gather": lambda op, x: op.Gather(x, [2, -3], axis=-1),
    "CumSum": lambda op, x: op.CumSum(x, -1),
    "Resize": lambda op, x: op.Resize(x, None, [1.0, 1.0, 2.0]),
    "Squeeze": lambda op, x: op.Squeeze(op.Unsqueeze(op.Slice(x, [0], [1]), [-1]), [0]),
}


@onnx_suite(grid(op=_BETWEEN_TRANSPOSES, back=[(2, 0, 1), (1, 2, 0)]), opset=_OPSET)
def between_transposes(case: OnnxCase, op: str, back: Sizes) -> Any:
    """Optimizers push the first transpose through the operator, in the hope that it cancels the second."""
    x = case.op.Transpose(data(case, (3, 3, 3)), perm=[1, 2, 0])
    return case.op.Transpose(_BETWEEN_TRANSPOSES[op](case.op, x), perm=back)


# Each takes a tensor shaped (2, 4, 4).
_MOVES: Mapping[str, tuple[str, Callable[[Any, str], Any]]] = {
    "reshape_copying_sizes": ("Reshape", lambda op, x: op.Reshape(op.Reshape(x, [8, 4]), [0, 2, -1])),
    "reshape_to_own_shape": ("Shape", lambda op, x: op.Reshape(x, op.Gather(op.Shape(x), [2, 0, 1]))),
    "slice_twice": ("Slice", lambda op, x: op.Slice(op.Slice(x, [1], [4], [2], [2]), [-1], [-9], [2], [-1])),
    "slice_all_with_step": ("Slice", lambda op, x: op.Neg(op.Slice(x, [0], [2**63 - 1], [1], [2]))),
    "pad_twice": ("Pad", lambda op, x: op.Pad(op.Pad(x, [0, 1, 0, 0, 0, 1], 1.0), [0, 1, 0, 0, 0, 1], 2.0)),
    "crop_then_pad": ("Pad", lambda op, x: op.Pad(op.Slice(x, [1], [4], [1]), [0, 1, 0, 0, 0, 0])),
    "split_and_join": ("Split", lambda op, x: op.Concat(*op.Split(x, axis=1, outputs=2), axis=1)),
    "split_and_swap": ("Split", lambda op, x: op.Concat(*op.Split(x, axis=1, outputs=2)[::-1], axis=1)),
    "split_and_turn": ("Split", lambda op, x: op.Concat(*op.Split(x, axis=1, outputs=2), axis=2)),
    "join_twice": (
        "Concat",
        lambda op, x: op.Concat(op.Concat(x, x, axis=1), op.Concat(x, op.Neg(x), axis=1), axis=2),
    ),
    "gather_each": ("Gather", lambda op, x: [op.Gather(x, at, axis=1) for at in (3, 0, -2, 1)]),
    "gather_range": ("Range", lambda op, x: op.Gather(x, op.Range(-3, 1, 1), axis=1)),
    "expand_by_ones": ("Expand", lambda op, x: op.Neg(op.Expand(x, [1, 1, 1, 1]))),
    "expand_then_sum": ("Expand", lambda op, x: op.ReduceSum(op.Expand(x, [3, 1, 1, 1]), [0])),
    "sum_twice": ("ReduceSum", lambda op, x: op.ReduceSum(op.ReduceSum(x, [0], keepdims=0), [1], keepdims=0)),
    "max_twice": ("ReduceMax", lambda op, x: op.ReduceMax(op.ReduceMax(x, axes=[-1], keepdims=0), axes=[-1])),
    "max_of_negated": ("ReduceMax", lambda op, x: op.ReduceMax(op.Mul(x, -2.0), axes=[1])),
    "alike_but_for_attribute": (
        "LeakyRelu",
        lambda op, x: [op.LeakyRelu(x, alpha=alpha) for alpha in (0.1, 0.2)],
    ),
    "alike_but_for_sign_of_zero": ("Div", lambda op, x: [op.Div(x, zero) for zero in (0.0, -0.0)]),
}


@onnx_suite(grid(chain=_MOVES), ops=lambda params: [_MOVES[params["chain"]][0]], opset=_OPSET)
def move_chain(case: OnnxCase, chain: str) -> Any:
    return _MOVES[chain][1](case.op, data(case, (2, 4, 4)))


@onnx_suite(
    grid(perm=[(0, 3, 4, 1, 5, 2), (0, 1, 4, 2, 5, 3), (0, 3, 4, 2, 5, 1), (0, 3, 1, 4, 2, 5)]),
    ops=["Reshape", "Transpose"],
    opset=_OPSET,
)
def spelled_depth_to_space(case: OnnxCase, perm: Sizes) -> Any:
    blocks = case.op.Reshape(data(case, (1, 8, 2, 2)), [1, 2, 2, 2, 2, 2])
    return case.op.Reshape(case.op.Transpose(blocks, perm=perm), [1, 2, 4, 4])


@onnx_suite(
    grid(rate=[2, 3], back=["same", "swapped"]), ops=["SpaceToDepth", "Conv", "DepthToSpace"], opset=_OPSET
)
def space_to_batch_conv(case: OnnxCase, rate: int, back: str) -> Any:
    """A dilated convolution, as converters from TensorFlow write it."""
    op, swap = case.op, [1, 0, 2, 3]
    batches = op.Transpose(
        op.SpaceToDepth(op.Transpose(data(case, (2, 2, 6, 6)), perm=swap), blocksize=rate), perm=swap
    )
    y = op.Transpose(op.Conv(batches, weights(case, 3, 2, 2, 2)), perm=swap)
    return op.Transpose(
        op.DepthToSpace(y, blocksize=rate, mode="DCR" if back == "same" else "CRD"), perm=swap
    )
