"""Normalizations and losses."""

from typing import Any

from opdiff.catalog.onnx.common import Sizes, data, in_turn, typed
from opdiff.catalog.onnx.schemas import FLOATS
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid, pairwise
from opdiff.suites.values import permutation

_HARD = ("offset", "all_equal", "small")


@onnx_suite(
    grid(shape=[(2, 3, 4, 5), (4, 3), (2, 3, 5), (1, 3, 2, 2, 2)]),
    grid(epsilon=[0.5], constant=[False]),
    grid(opset=[11, 14]),
    grid(dtype=["float16", "float64"]),
    grid(training=[1], momentum=[0.7]),
    ops=["BatchNormalization"],
)
def batch_normalization(
    case: OnnxCase,
    shape: Sizes = (2, 3, 4, 5),
    dtype: str = "float32",
    epsilon: float | None = None,
    constant: bool = True,
    training: int | None = None,
    momentum: float | None = None,
) -> Any:
    statistics = [
        data(
            case,
            shape[1:2],
            dtype,
            "positive" if name == "variance" else "ordinary",
            name=name,
            constant=constant,
        )
        for name in ("scale", "bias", "mean", "variance")
    ]
    return case.op.BatchNormalization(
        data(case, shape, dtype),
        *statistics,
        epsilon=epsilon,
        momentum=momentum,
        training_mode=training,
        outputs=3 if training else 1,
    )


@onnx_suite(
    grid(op=["LayerNormalization"])
    * pairwise(
        axis=[-1, 1, 0], epsilon=[None, 0.5], bias=[True, False], constant=[True, False], outputs=[1, 3]
    ),
    grid(op=["RMSNormalization"], opset=[23], axis=[-1, 1, 0], epsilon=[None, 0.5]),
    typed(("LayerNormalization", "RMSNormalization"), FLOATS),
    grid(op=["LayerNormalization"], values=_HARD)
    + grid(op=["LayerNormalization"], dtype=["float16"], values=["wide"]),
    grid(op=["LayerNormalization"], shape=[(3, 1), (2, 67), (0, 4)]),
    grid(op=["LayerNormalization"], axis=[1], scale=[(4,), (3, 1), (2, 3, 4)]),
)
def layer_normalization(
    case: OnnxCase,
    op: str,
    shape: Sizes = (2, 3, 4),
    dtype: str = "float32",
    values: str = "ordinary",
    axis: int = -1,
    epsilon: float | None = None,
    scale: Sizes | None = None,
    bias: bool = True,
    constant: bool = True,
    outputs: int = 1,
) -> Any:
    names = ["scale", "bias"] if bias and op == "LayerNormalization" else ["scale"]
    learned = [data(case, scale or shape[axis:], dtype, name=name, constant=constant) for name in names]
    return case.node(
        op, data(case, shape, dtype, values), *learned, axis=axis, epsilon=epsilon, outputs=outputs
    )


_BY_CHANNEL = ("InstanceNormalization", "GroupNormalization")


@onnx_suite(
    grid(op=_BY_CHANNEL)
    * in_turn(shape=[(2, 6, 3, 4), (2, 6, 5), (1, 6, 2, 2, 3), (2, 6, 1, 1)], epsilon=[None, 0.5]),
    typed(_BY_CHANNEL, FLOATS),
    grid(op=_BY_CHANNEL, values=_HARD[:2]) + grid(op=_BY_CHANNEL, constant=[False]),
    grid(op=["GroupNormalization"], groups=[1, 6]),
)
def channel_normalization(
    case: OnnxCase,
    op: str,
    shape: Sizes = (2, 6, 3, 4),
    dtype: str = "float32",
    values: str = "ordinary",
    epsilon: float | None = None,
    groups: int = 2,
    constant: bool = True,
) -> Any:
    learned = [data(case, shape[1:2], dtype, name=name, constant=constant) for name in ("scale", "bias")]
    num_groups = groups if op == "GroupNormalization" else None
    return case.node(op, data(case, shape, dtype, values), *learned, epsilon=epsilon, num_groups=num_groups)


@onnx_suite(
    grid(op=["LpNormalization"], p=[2, 1], axis=[-1, 0, 1]),
    grid(op=["LpNormalization"], p=[2, 1], values=["all_zero", "negative"]),
    grid(op=["MeanVarianceNormalization"], axes=[(0, 2, 3), (1,), (2, 3), (0, -1)]),
    grid(op=["MeanVarianceNormalization"], opset=[29], epsilon=[0.5]),
    grid(op=["LRN"], size=[3, 1, 2, 4, 7], alpha=[0.8], beta=[0.6], bias=[1.5]),
    grid(op=["LRN"], size=[3], values=["wide"]),
    typed(["LpNormalization"], FLOATS[1:]) + typed(["LRN"], FLOATS[1:]) * grid(size=[3]),
)
def other_normalization(
    case: OnnxCase, op: str, dtype: str = "float32", values: str = "ordinary", **attributes: Any
) -> Any:
    attributes.pop("opset", None)
    return case.node(op, data(case, (2, 5, 3, 4), dtype, values), **attributes)


_LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")


@onnx_suite(
    grid(op=_LOSSES)
    * pairwise(
        reduction=["mean", "sum", "none"],
        shape=[(6, 4), (2, 4, 3, 2)],
        weighted=[False, True],
        ignore=[None, 1, -100],
    ),
    grid(op=_LOSSES, values=["offset"]),
    grid(op=_LOSSES, label_dtype=["int32"], opset=[12]),
)
def loss(
    case: OnnxCase,
    op: str,
    reduction: str = "mean",
    shape: Sizes = (6, 4),
    weighted: bool = False,
    ignore: int | None = None,
    values: str = "ordinary",
    label_dtype: str = "int64",
) -> Any:
    labels = case.array((shape[0], *shape[2:]), label_dtype, permutation()) % shape[1]
    if ignore is not None:
        labels.flat[0] = ignore
    weight = data(case, shape[1:2], values="positive", name="weight") if weighted else None
    scores = data(case, shape, values=values)
    return case.node(
        op, scores, case.input("labels", values=labels), weight, reduction=reduction, ignore_index=ignore
    )
