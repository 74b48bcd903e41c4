"""Small ONNX cases of ten kinds: as many as OPDIFF_BENCH_CASES says."""

import os

import opdiff

GRAPHS = {
    "Relu": lambda case, x: case.op.Relu(x),
    "Tanh": lambda case, x: case.op.Tanh(x),
    "Exp": lambda case, x: case.op.Exp(x),
    "Softmax": lambda case, x: case.op.Softmax(x),
    "Add": lambda case, x: case.op.Add(x, case.input("y", ())),
    "Mul": lambda case, x: case.op.Mul(x, case.input("y", ())),
    "Transpose": lambda case, x: case.op.Transpose(x),
    "ReduceMean": lambda case, x: case.op.ReduceMean(x, [1]),
    "Concat": lambda case, x: case.op.Concat(x, case.op.Neg(x), axis=1),
    "Gemm": lambda case, x: case.op.Gemm(x, x, transB=1),
}


@opdiff.onnx_suite(opdiff.grid(op=GRAPHS, index=range(int(os.environ["OPDIFF_BENCH_CASES"]) // len(GRAPHS))))
def mixed(case, op, index):
    return GRAPHS[op](case, case.input("x", (2 + index % 7, 3 + index % 11)))
