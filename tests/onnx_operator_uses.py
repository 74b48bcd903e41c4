"""Seeded uses of ONNX operators, by family, which keep clear of ONNX Runtime's known faults."""

import math
from dataclasses import dataclass, field

import numpy as np
import onnx

from opdiff.formats.onnx.kernels import Context, Kernel
from opdiff.formats.onnx.stand_in import StandIn

MICROSOFT = "com.microsoft"


@dataclass
class Use:
    op: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    opset: int = 20
    outputs: tuple = ("y",)
    domain: str = ""

    def __post_init__(self):
        names = ["" if value is None else f"x{at}" for at, value in enumerate(self.inputs)]
        attributes = {name: np.asarray(value).tolist() for name, value in self.attributes.items()}
        self.node = onnx.helper.make_node(self.op, names, self.outputs, domain=self.domain, **attributes)
        self.opsets = {"": self.opset, MICROSOFT: 1, "ai.onnx.ml": 3}

    def ours(self):
        kernel = Kernel(self.node, Context(self.opsets, (), fallback=True))
        results = kernel.run(self.inputs)
        assert not kernel.stood_in()
        return list(results.values())

    def theirs(self):
        feed = {name: value for name, value in zip(self.node.input, self.inputs, strict=True) if name}
        return StandIn(self.node, self.opsets, ()).run(feed)


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def ints(self, low, high, shape=None):
        return self.rng.integers(low, high + 1, shape)

    def floats(self, *shape, low=-1, high=1):
        return np.asarray(self.rng.uniform(low, high, shape), np.float32)

    def bytes(self, *shape, high=255):
        return np.asarray(self.ints(0, high, shape), np.uint8)

    def scale(self, *shape):
        return self.floats(*shape, low=0.02, high=0.1)

    def maybe(self, value):
        return self.one(value, None)

    def window(self, rank):
        kernel = self.ints(2, 3, rank)
        # ONNX Runtime's SAME padding ignores dilation.
        padding = self.one(
            {"auto_pad": self.one("SAME_UPPER", "SAME_LOWER", "VALID")},
            {"pads": self.ints(0, 1, 2 * rank), "dilations": self.ints(1, 2, rank)},
        )
        return {"kernel_shape": kernel, "strides": self.ints(1, 2, rank), **padding}


def pool(d):
    rank, op = d.one(1, 2, 3), d.one("MaxPool", "AveragePool", "LpPool")
    attributes = d.window(rank)
    if "pads" in attributes:
        attributes["ceil_mode"] = d.one(0, 1)
    if op == "MaxPool":
        attributes["storage_order"] = d.one(0, 1)
    elif op == "LpPool":
        attributes["p"] = d.one(1, 2, 3)
    elif not attributes.get("ceil_mode"):
        attributes["count_include_pad"] = d.one(0, 1)
    x = d.floats(2, 3, *d.ints(5, 8, rank))
    return Use(op, [x], attributes, 22, ("y", "indices") if op == "MaxPool" else ("y",))


def convolution(d):
    rank, group, op = d.one(1, 2, 3), d.one(1, 2), d.one("Conv", "ConvTranspose")
    attributes, sizes = {**d.window(rank), "group": group}, d.ints(5, 7, rank)
    w = d.floats(*((3 * group, 2) if op == "Conv" else (2 * group, 3)), *attributes["kernel_shape"])
    if op == "ConvTranspose" and "pads" in attributes:
        attributes["output_padding"] = d.ints(0, attributes["strides"] - 1)
    elif op == "ConvTranspose" and d.one(True, False):
        attributes["output_shape"] = sizes * attributes["strides"] - d.ints(0, 1, rank)
    return Use(op, [d.floats(2, 2 * group, *sizes), w, d.maybe(d.floats(3 * group))], attributes)


def deformable_convolution(d):
    group, offset_group, stride, pad = d.one(1, 2), d.one(1, 2), d.one(1, 2), d.one(0, 1)
    shape = [(size + 2 * pad - kernel) // stride + 1 for size, kernel in ((5, 2), (6, 3))]
    inputs = [
        d.floats(2, 4, 5, 6),
        d.floats(6, 4 // group, 2, 3),
        3 * d.floats(2, 12 * offset_group, *shape),
        d.maybe(d.floats(6)),
        d.maybe(d.floats(2, 6 * offset_group, *shape)),
    ]
    attributes = {"group": group, "offset_group": offset_group, "strides": [stride] * 2, "pads": [pad] * 4}
    return Use("DeformConv", inputs, attributes, 22)


def resize(d):
    x, mode = d.floats(1, 2, *d.ints(5, 9, 2)), d.one("nearest", "linear", "cubic")
    transformation = d.one(
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    )
    attributes = {"mode": mode, "coordinate_transformation_mode": transformation}
    roi = np.float32([0, 0, *d.floats(2, low=-0.2, high=0.4), 1, 1, *d.floats(2, low=0.6, high=1.2)])
    scales = np.float32(
        [1, 1, *(d.floats(1, low=low, high=high)[0] for low, high in ((0.4, 0.9), (1.3, 2.6)))]
    )
    if mode == "nearest":
        attributes["nearest_mode"] = d.one("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
        # A coordinate that is a tie would show how ONNX Runtime rounds the scale.
        if transformation in ("align_corners", "half_pixel_symmetric"):
            attributes["coordinate_transformation_mode"] = "half_pixel"
    elif mode == "cubic":
        attributes |= {"exclude_outside": d.one(0, 1), "cubic_coeff_a": d.one(-0.5, -0.75)}
    if mode != "nearest" and transformation == "half_pixel" and d.one(True, False):
        attributes |= {"antialias": 1, "exclude_outside": d.one(0, 1)}
    sizes = np.int64([1, 2, *d.ints(2, 4, 1), *d.ints(10, 14, 1)])
    by_scale = mode == "nearest" or d.one(True, False)
    return Use("Resize", [x, roi, *((scales,) if by_scale else (None, sizes))], attributes)


def old_resize(d):
    op, opset, low = d.one(("Upsample", 9, 1.3), ("Resize", 10, 1.3), ("Resize", 10, 0.3))
    scales = np.float32([1, 1, *d.floats(2, low=low, high=2.5 * low)])
    return Use(op, [d.floats(1, 2, 5, 7), scales], {"mode": d.one("nearest", "linear")}, opset)


def grid_sample(d):
    rank = d.one(2, 3)
    attributes = {
        "mode": d.one(*("nearest", "linear", "cubic")[: 5 - rank]),
        "padding_mode": d.one("zeros", "border", "reflection"),
        "align_corners": d.one(0, 1),
    }
    grid = d.floats(2, *d.ints(2, 4, rank), rank) * d.one(1, 4)
    return Use("GridSample", [d.floats(2, 3, *d.ints(2, 5, rank)), grid], attributes)


def regions(d):
    x, starts = d.floats(2, 3, 8, 9), d.floats(4, 2, low=-2, high=7)
    rois, images = np.hstack([starts, starts + d.floats(4, 2, low=0.2, high=6)]), d.ints(0, 1, 4)
    attributes = {"spatial_scale": d.one(1.0, 0.5)}
    if d.one(True, False, False):
        return Use("MaxRoiPool", [x, np.float32(np.c_[images, rois])], {**attributes, "pooled_shape": [2, 4]})
    attributes |= {"output_height": 2, "output_width": 3, "sampling_ratio": d.one(0, 1, 2)}
    return Use("RoiAlign", [x, rois, images], attributes, d.one(10, 16))


def recurrent(d):
    op, gates, functions = d.one(("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3))
    direction = d.one("forward", "reverse", "bidirectional")
    ways = 1 + (direction == "bidirectional")
    inputs = [d.floats(5, 3, 2), d.floats(ways, gates * 4, 2), d.floats(ways, gates * 4, 4)]
    inputs += map(d.maybe, [d.floats(ways, gates * 8), np.int32(d.ints(1, 5, 3)), d.floats(ways, 3, 4)])
    attributes = {"hidden_size": 4, "direction": direction, **d.one({}, {"clip": 0.6})}
    if d.one(True, False):
        names = [d.one("Tanh", "Sigmoid", "Softsign", "HardSigmoid") for _ in range(ways * functions)]
        attributes |= {
            "activations": names,
            "activation_alpha": [0.3] * len(names),
            "activation_beta": [0.4] * len(names),
        }
    if op == "GRU":
        attributes["linear_before_reset"] = d.one(0, 1)
    if op == "LSTM":
        attributes["input_forget"] = d.one(0, 1)
        inputs += map(d.maybe, [d.floats(ways, 3, 4), d.floats(ways, 12)])
    return Use(op, inputs, attributes, outputs=("y", "h", "c")[: 2 + (op == "LSTM")])


def normalization(d):
    x = d.floats(2, 3, 4, 2)
    if d.one(True, False, False):
        spatial = d.one(0, 1)
        parameters = [d.floats(*x.shape[1 : 2 if spatial else 4], low=0.5) for _ in range(4)]
        return Use("BatchNormalization", [x, *parameters], {"spatial": spatial}, 7)
    return Use(d.one("Softmax", "LogSoftmax", "Hardmax"), [x], {"axis": d.one(0, 1, 2, -1)}, d.one(11, 13))


def linear_quantization(d):
    shape, attributes = d.one(((), {}), ((3,), {"axis": 0}), ((3, 3), {"axis": 1, "block_size": 2}))
    op, x = d.one(("QuantizeLinear", 20 * d.floats(3, 5)), ("DequantizeLinear", d.bytes(3, 5)))
    opset = 21 if len(shape) == 2 else d.one(13, 19)
    return Use(op, [x, d.scale(*shape), d.maybe(d.bytes(*shape))], attributes, opset)


def quantized_product(d):
    # Larger weights saturate ONNX Runtime's 16-bit sums on some processors.
    a, b, per = d.bytes(3, 8), d.bytes(8, 5, high=60), d.one((), (5,))
    a_zero, b_zero, bias = d.bytes(), d.bytes(*per, high=60), d.maybe(d.floats(5))
    op, inputs = d.one(
        ("MatMulInteger", [a, b, a_zero, b_zero]),
        ("MatMulIntegerToFloat", [a, b, d.scale(), d.scale(*per), a_zero, b_zero, bias]),
        ("DynamicQuantizeMatMul", [d.floats(2, 3, 8), b, d.scale(*per), b_zero, bias]),
        ("QGemm", [a, d.scale(), a_zero, b, d.scale(*per), b_zero, np.int32(d.ints(-99, 99, 5))]),
    )
    return Use(op, inputs, domain="" if op == "MatMulInteger" else MICROSOFT)


def quantized_operator(d):
    a, b = ([d.bytes(1, 2, 3, 3), d.scale(), d.bytes()] for _ in range(2))
    result = [d.scale(), d.bytes()]
    op, inputs, attributes = d.one(
        (d.one("QLinearAdd", "QLinearMul"), a + b + result, {}),
        (
            "QLinearSoftmax",
            [*a, np.array(1 / 256, "f"), np.array(0, "B")],
            {"axis": 1, "opset": d.one(11, 13)},
        ),
        ("QLinearSigmoid", a + result, {}),
        ("QLinearLeakyRelu", a + result, {"alpha": 0.3}),
        ("QLinearGlobalAveragePool", a + result, {"channels_last": d.one(0, 1)}),
        ("QLinearAveragePool", a + result, {"kernel_shape": [2, 2]}),
        ("QLinearConcat", result + a + b, {"axis": 1}),
    )
    return Use(op, inputs, attributes, domain=MICROSOFT)


def narrow_weights(d):
    bits, depth = d.one(4, 8), d.one(40, 48)
    zeros = d.maybe(d.bytes(5, math.ceil(3 * bits / 8)))
    inputs = [
        d.floats(2, 3, depth),
        d.bytes(5, 3, 2 * bits),
        d.scale(5, 3),
        zeros,
        None,
        d.maybe(d.floats(5)),
    ]
    return Use("MatMulNBits", inputs, {"K": depth, "N": 5, "bits": bits, "block_size": 16}, domain=MICROSOFT)


def fused(d):
    x, row, matrix = 3 * d.floats(4, 4, 4), d.floats(4), d.floats(4, 4)
    flags = {name: d.one(0, 1) for name in ("transA", "transB", "transBatchA", "transBatchB")}
    activation = d.one({"activation": "Relu"}, {"activation": "Clip", "activation_params": [-0.5, 1.0]})
    op, inputs, attributes = d.one(
        (d.one("Gelu", "QuickGelu", "FastGelu"), [x], {}),
        (d.one("BiasGelu", "FastGelu"), [x, row], {}),
        ("FusedMatMul", [x, d.floats(4, 4, 4)], {**flags, "alpha": 0.5}),
        ("FusedGemm", [x[0], matrix, row], {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1}),
        ("FusedConv", [x, d.floats(4, 4, 1), row, d.maybe(d.floats(4, 4, 4))], activation),
    )
    return Use(op, inputs, attributes, domain=MICROSOFT)


def fused_normalization(d):
    x, skip, (gamma, beta, bias) = d.floats(2, 3, 8), d.floats(2, 3, 8), d.floats(3, 8)
    ids, segments, mask = np.int32(d.ints(0, 4, (2, 3))), np.int32(d.ints(0, 1, (2, 3))), np.tri(2, 3, 0, "i")
    tables = [d.floats(5, 8), d.floats(6, 8), d.floats(2, 8)]
    op, inputs, outputs = d.one(
        ("SkipLayerNormalization", [x, skip, gamma, d.maybe(beta), d.maybe(bias)], ("y", "", "", "sum")),
        ("SkipSimplifiedLayerNormalization", [x, skip, gamma, d.maybe(bias)], ("y", "", "", "sum")),
        (
            "EmbedLayerNormalization",
            [ids, segments, *tables, gamma, beta, d.maybe(mask)],
            ("y", "lengths", "sum"),
        ),
        ("SimplifiedLayerNormalization", [x, gamma], ("y",)),
    )
    return Use(op, inputs, {"epsilon": 0.01}, 17, outputs, "" if op.startswith("Simplified") else MICROSOFT)


def attention(d):
    past = d.one(0, 2)
    keys, attributes = 3 + past, {"num_heads": 2, "unidirectional": d.one(0, 1), **d.one({}, {"scale": 0.3})}
    raw = np.int32(d.ints(0, 1, (2, keys)))
    raw[:, 0] = 1
    mask, bias = d.one(None, raw, np.int32(d.ints(1, keys, 2))), d.maybe(d.floats(1, 2, 3, keys))
    states = d.floats(2, 2, 2, past, 4)
    if d.one(True, False):
        inputs = [
            d.floats(2, 3, 5),
            d.floats(5, 24),
            d.floats(24),
            mask,
            *([states] if past else [None, bias]),
        ]
        return Use(
            "Attention", inputs, attributes, outputs=("y", "present")[: 1 + bool(past)], domain=MICROSOFT
        )
    inputs = [*d.floats(3, 2, 3, 8), d.maybe(d.floats(24)), mask, bias, *(states if past else ())]
    return Use("MultiHeadAttention", inputs, attributes, outputs=("y", "k", "v"), domain=MICROSOFT)


def rotary(d):
    past, interleaved, caches = d.one(0, 2), d.one(0, 1), d.floats(2, 9, 8)
    if d.one(True, False):
        inputs = [
            d.one(d.floats(2, 3, 32), d.floats(2, 2, 3, 16)),
            d.one(np.int64([past]), d.ints(0, 8, (2, 3))),
            *caches,
        ]
        return Use("RotaryEmbedding", inputs, {"interleaved": interleaved}, domain=MICROSOFT)
    parts = d.one([d.floats(1, 3, 128), None, None], [d.floats(1, 3, 64), *d.floats(2, 1, 3, 32)])
    inputs = [
        *parts,
        *d.floats(2, 1, 2, past, 16),
        np.int32([past + 2]),
        np.array(past + 3, np.int32),
        *caches,
    ]
    attributes = {
        "num_heads": 4,
        "kv_num_heads": 2,
        "do_rotary": d.one(0, 1),
        "rotary_interleaved": interleaved,
    }
    return Use("GroupQueryAttention", inputs, attributes, outputs=("y", "k", "v"), domain=MICROSOFT)


def trees(d):
    count, leaves = 4, [1, 3, 4]
    modes = [
        d.one("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ") for _ in range(5 * count)
    ]
    attributes = {
        "nodes_treeids": np.repeat(range(count), 5),
        "nodes_nodeids": [0, 1, 2, 3, 4] * count,
        "nodes_modes": ["LEAF" if at % 5 in leaves else mode for at, mode in enumerate(modes)],
        "nodes_featureids": d.ints(0, 2, 5 * count),
        "nodes_values": d.ints(-1, 1, 5 * count) / 2,
        "nodes_truenodeids": [1, 0, 3, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 4, 0, 0] * count,
        "nodes_missing_value_tracks_true": d.ints(0, 1, 5 * count),
    }
    x = np.float32(d.ints(-2, 2, (9, 3)) / 2)
    x[0, 0] = np.nan
    prefix, columns = d.one(("target", 1), ("target", 3), ("class", 1), ("class", 3))
    transform = d.one(
        "NONE",
        *{("class", 1): ["LOGISTIC"], ("target", 1): []}.get((prefix, columns), ["SOFTMAX", "LOGISTIC"]),
    )
    low = d.one(0, -0.25) if transform == "NONE" else -0.25
    attributes |= {
        f"{prefix}_treeids": np.repeat(range(count), 3 * columns),
        f"{prefix}_nodeids": np.tile(np.repeat(leaves, columns), count),
        f"{prefix}_ids": list(range(columns)) * 3 * count,
        f"{prefix}_weights": d.floats(3 * count * columns, low=low, high=0.25),
        "post_transform": transform,
        **d.one({}, {"base_values": d.floats(columns) / 4}),
    }
    if prefix == "target":
        attributes |= {"n_targets": columns, "aggregate_function": d.one("SUM", "AVERAGE", "MIN", "MAX")}
        return Use("TreeEnsembleRegressor", [x], attributes, domain="ai.onnx.ml")
    attributes["classlabels_strings"] = ["ash", "elm", "oak"][: max(2, columns)]
    return Use("TreeEnsembleClassifier", [x], attributes, outputs=("label", "y"), domain="ai.onnx.ml")


FAMILIES = [
    pool,
    convolution,
    deformable_convolution,
    resize,
    old_resize,
    grid_sample,
    regions,
    recurrent,
    normalization,
    linear_quantization,
    quantized_product,
    quantized_operator,
    narrow_weights,
    fused,
    fused_normalization,
    attention,
    rotary,
    trees,
]
