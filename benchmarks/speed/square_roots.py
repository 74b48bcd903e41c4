"""A thousand ONNX cases with as many elements each as OPDIFF_BENCH_ELEMENTS says."""

import os

import opdiff


@opdiff.onnx_suite(opdiff.grid(index=range(1000)))
def square_root(case, index):
    shape = (int(os.environ["OPDIFF_BENCH_ELEMENTS"]),)
    return case.op.Sqrt(case.input("x", shape, values=opdiff.uniform(0, 4)))
