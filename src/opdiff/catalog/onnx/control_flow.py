"""Branches, loops, sequences and optionals."""

from typing import Any

from opdiff.catalog.onnx.common import data, integers, table
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.frameworks import lazy
from opdiff.suites.grid import grid, pairwise

onnx = lazy("onnx")


def _graph(text: str) -> Any:
    return onnx.parser.parse_graph(text)


@onnx_suite(
    grid(condition=[True, False], constant=[False, True]),
    grid(condition=[False], same_shape=[False]),
    grid(opset=[11]),
    ops=["If"],
)
def branch(case: OnnxCase, condition: bool = True, constant: bool = False, same_shape: bool = True) -> Any:
    """Both branches read `x` from the graph around them."""
    case.input("x", (2, 3))
    otherwise = "(float[2,3] n) { n = Neg(x) }" if same_shape else "(float[3,2] t) { t = Transpose(x) }"
    return case.op.If(
        case.input("condition", (), "bool", condition, constant=constant),
        then_branch=_graph("chosen () => (float[2,3] s) { s = Mul(x, x) }"),
        else_branch=_graph(f"otherwise () => {otherwise}"),
    )


_LOOP_BODY = """
body (int64 i, bool go, float[3] a, float[3] b) => (bool more, float[3] c, float[3] d, float[3] seen) {{
    last = Constant<value = int64 {{{last}}}>()
    more = Less(i, last)
    step = Cast<to = 1>(i)
    c = Identity(b)
    d = Add(a, step)
    seen = Sub(a, b)
}}"""


@onnx_suite(
    table(
        "trips start last",
        (4, True, 99),
        (1, True, 99),
        (0, True, 99),
        (9, True, 2),
        (None, True, 2),
        (4, False, 99),
    )
    * grid(constant=[False, True]),
    grid(trips=[3], start=[True], last=[99], constant=[False], opset=[11]),
    ops=["Loop"],
)
def loop(case: OnnxCase, trips: int | None, start: bool, last: int, constant: bool) -> Any:
    """The two carried values swap places, which shows a runtime that updates them in place."""
    a, b, seen = case.op.Loop(
        integers(case, "trips", trips, constant),
        case.input("start", (), "bool", start, constant=constant),
        case.input("x", (3,)),
        case.input("y", (3,)),
        body=_graph(_LOOP_BODY.format(last=last)),
        outputs=3,
    )
    carried = [case.declare(a, (3,)), case.declare(b, (3,))]
    # After no iteration, the shape of what was collected is open.
    return [*carried, case.declare(seen, (None, 3))] if start and trips != 0 else carried


@onnx_suite(
    pairwise(input_axis=[0, -1], output_axis=[0, 1], read_backwards=[0, 1], write_backwards=[0, 1]),
    ops=["Scan"],
)
def scan(case: OnnxCase, input_axis: int, output_axis: int, read_backwards: int, write_backwards: int) -> Any:
    return case.op.Scan(
        case.input("start", (3,)),
        case.input("x", (3, 3)),
        body=_graph(
            "body (float[3] s, float[3] e) => (float[3] t, float[3] u) { t = Sub(e, s) u = Mul(t, e) }"
        ),
        num_scan_inputs=1,
        scan_input_axes=[input_axis],
        scan_output_axes=[output_axis],
        scan_input_directions=[read_backwards],
        scan_output_directions=[write_backwards],
        outputs=2,
    )


@onnx_suite(
    grid(op=["SequenceAt", "SequenceInsert", "SequenceErase"], position=[1, 0, -1, -3]),
    table("op position", ("SequenceInsert", None), ("SequenceInsert", 3), ("SequenceErase", None)),
    grid(op=["SequenceConstruct", "SequenceLength", "SequenceEmpty", "SequenceMap"]),
)
def sequence(case: OnnxCase, op: str, position: int | None = None) -> Any:
    """The result is joined into a tensor, which every runtime can return."""
    x, y, z = (case.input(name, (2, 3)) for name in "xyz")
    items = case.op.SequenceEmpty() if op == "SequenceEmpty" else case.op.SequenceConstruct(x, y, z)
    if op in ("SequenceAt", "SequenceLength"):
        return case.node(op, items, position)
    if op in ("SequenceInsert", "SequenceEmpty"):
        items = case.op.SequenceInsert(items, case.op.Neg(y), position)
    elif op == "SequenceErase":
        items = case.op.SequenceErase(items, position)
    elif op == "SequenceMap":
        body = _graph("body (float[2,3] a, float[2,3] b) => (float[2,3] c) { c = Sub(a, b) }")
        items = case.op.SequenceMap(items, y, body=body)
    return case.declare(case.op.ConcatFromSequence(items, axis=0), (None, 3))


@onnx_suite(
    table(
        "split axis keepdims stack",
        (None, 0, 1, 0),
        (None, -1, 0, 1),
        (2, 1, 1, 0),
        ((1, 4), -1, 1, 0),
        (None, 1, 1, 1),
    ),
    ops=["SplitToSequence", "ConcatFromSequence"],
)
def split_to_sequence(case: OnnxCase, split: Any, axis: int, keepdims: int, stack: int) -> Any:
    items = case.op.SplitToSequence(case.input("x", (3, 5)), split, axis=axis, keepdims=keepdims)
    joined = case.op.ConcatFromSequence(items, axis=-1, new_axis=stack)
    return case.declare(joined, (None,) * (1 + keepdims + stack))


@onnx_suite(grid(opset=[18, 15]), ops=["Optional", "OptionalHasElement", "OptionalGetElement"])
def optional(case: OnnxCase) -> Any:
    held = case.op.Optional(data(case))
    nothing = case.op.Optional(type=onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [2]))
    return (
        case.op.OptionalGetElement(held),
        case.op.OptionalHasElement(held),
        case.op.OptionalHasElement(nothing),
    )
