"""Deep ONNX networks with random weights, against copies that are rewritten or have one planted fault.

The judge may be tuned on `TUNING`. Nothing may be tuned on `HELD_OUT`: a family or a seed that has led to
a change moves to `TUNING`, and a new one takes its place.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from judge_pairs import Pair, Tensor

from opdiff import Model, OnnxCase
from opdiff.core.model_format import open_graph
from opdiff.formats.onnx import onnx_model
from opdiff.suites.values import generator

DTYPES = ("float32", "float16")
# By how much a fault moves the tensor that it is in, as a share of its root mean square.
SIZE = {"float32": 0.002, "float16": 0.03}
# A fault counts if it moves the float64 outputs by this share. Otherwise another place is drawn.
VISIBLE = {"float32": 1e-4, "float16": 1e-3}
FAULTS = ("gain", "offset", "one channel")
WIDTH, LENGTH = 48, 12


class Net:
    """Draws the same weights in every type. If `rewritten`, layers are spelled out or folded."""

    def __init__(self, name: str, dtype: str, rounded_to: str, rewritten: bool) -> None:
        self.case, self.real = OnnxCase("network", 20), np.dtype(dtype)
        self.rng, self.rounded_to, self.rewritten = generator(name), rounded_to, rewritten

    def draw(self, *shape: int, scale: float = 1.0, mean: float = 0.0) -> np.ndarray:
        return self.rng.normal(mean, scale, shape).astype(self.rounded_to).astype(self.real)

    def input(self, *shape: int) -> Tensor:
        return Tensor(self.case, self.case.input("x", values=self.draw(*shape)), self.real)

    def dense(self, x: Tensor, rows: int, columns: int, gain: float = 1.0) -> Tensor:
        weights, bias = self.draw(rows, columns, scale=gain / rows**0.5), self.draw(columns, scale=0.05)
        return x.Gemm(weights.T.copy(), bias, transB=1) if self.rewritten else x @ weights + bias

    def conv(self, x: Tensor, fed: int, made: int, size: int = 3, group: int = 1, **more: object) -> Tensor:
        weights = self.draw(made, fed // group, size, size, scale=(fed // group) ** -0.5 / size)
        bias, more = self.draw(made, scale=0.05), {"pads": [size // 2] * 4, "group": group, **more}
        return (
            x.Conv(weights, **more) + bias[:, None, None] if self.rewritten else x.Conv(weights, bias, **more)
        )

    def layer_norm(self, x: Tensor, width: int) -> Tensor:
        scale, bias = self.draw(width, scale=0.1, mean=1), self.draw(width, scale=0.05)
        if not self.rewritten:
            return x.LayerNormalization(scale, bias, epsilon=2.0**-12)
        centred = x - x.mean()
        return centred / ((centred * centred).mean() + 2.0**-12).Sqrt() * scale + bias

    def batch_norm(self, x: Tensor, width: int) -> Tensor:
        scale, bias, mean = (self.draw(width, scale=0.1, mean=centre) for centre in (1, 0, 0))
        variance = np.abs(self.draw(width, scale=0.1, mean=1))
        if not self.rewritten:
            return x.BatchNormalization(scale, bias, mean, variance, epsilon=0.0)
        factor = scale.astype(np.float64) / np.sqrt(variance.astype(np.float64))
        factor, shift = (each.astype(self.real)[:, None, None] for each in (factor, bias - mean * factor))
        return x * factor + shift

    def gelu(self, x: Tensor) -> Tensor:
        return x * ((x * 0.5**0.5).Erf() + 1.0) * 0.5 if self.rewritten else x.Gelu()

    def sigmoid(self, x: Tensor) -> Tensor:
        return (x * 0.5).Tanh() * 0.5 + 0.5 if self.rewritten else x.Sigmoid()

    def attention(
        self, x: Tensor, turn: Callable[[Tensor], Tensor] = lambda x: x, causal: bool = False
    ) -> Tensor:
        q, k, v = (
            self.dense(x, WIDTH, WIDTH).Reshape([LENGTH, 3, 16]).Transpose(perm=[1, 0, 2]) for _ in range(3)
        )
        q, k = turn(q), turn(k).Transpose(perm=[0, 2, 1])
        scores = (q * 0.25) @ k if self.rewritten else (q @ k) * 0.25
        if causal:
            scores += np.triu(np.full((LENGTH, LENGTH), -10000, self.real), 1)
        joined = (scores.Softmax() @ v).Transpose(perm=[1, 0, 2]).Reshape([LENGTH, WIDTH])
        return self.dense(joined, WIDTH, WIDTH, 0.5)


def encoder(net: Net) -> Tensor:
    x = net.input(LENGTH, WIDTH)
    for _ in range(8):
        x += net.attention(net.layer_norm(x, WIDTH))
        x += net.dense(net.gelu(net.dense(net.layer_norm(x, WIDTH), WIDTH, 96)), 96, WIDTH, 0.5)
    return x


def residual(net: Net) -> Tensor:
    x = net.input(1, 12, 10, 10)
    for _ in range(16):
        x = (x + net.conv(net.batch_norm(net.conv(x, 12, 12), 12).Relu(), 12, 12) * 0.25).Relu()
    return x


def lstm(net: Net) -> Tensor:
    x = net.input(4, WIDTH)
    hidden = cell = x.Tanh()
    for _ in range(12):
        both = x.Concat(hidden, axis=1)
        take, keep, show = (net.sigmoid(net.dense(both, 2 * WIDTH, WIDTH)) for _ in range(3))
        cell = keep * cell + take * net.dense(both, 2 * WIDTH, WIDTH).Tanh()
        hidden = show * cell.Tanh()
    return hidden


def decoder(net: Net) -> Tensor:
    """RMS normalization, rotary positions, a causal mask and a gated feed-forward layer."""
    angles = np.tile(np.arange(LENGTH)[:, None] * 100 ** -np.linspace(0, 1, 8), 2)
    cos, sin = (each(angles).astype(net.rounded_to).astype(net.real) for each in (np.cos, np.sin))

    def turn(x: Tensor) -> Tensor:
        return x * cos + x.Slice([8], [16], [2]).Neg().Concat(x.Slice([0], [8], [2]), axis=2) * sin

    def norm(x: Tensor) -> Tensor:
        root = ((x * x).mean() + 2.0**-12).Sqrt()
        return (x * root.Reciprocal() if net.rewritten else x / root) * net.draw(WIDTH, scale=0.1, mean=1)

    x = net.input(LENGTH, WIDTH)
    for _ in range(6):
        x += net.attention(norm(x), turn, causal=True)
        gate = net.dense(normed := norm(x), WIDTH, 96)
        x += net.dense(gate * net.sigmoid(gate) * net.dense(normed, WIDTH, 96), 96, WIDTH, 0.5)
    return x


def mobile(net: Net) -> Tensor:
    """Inverted residuals with squeeze and excitation, and a classifier."""
    x = net.input(2, 8, 8, 8)
    for _ in range(10):
        wide = net.batch_norm(net.conv(x, 8, 24, 1), 24).Clip(0.0, 6.0)
        wide = net.batch_norm(net.conv(wide, 24, 24, group=24), 24).HardSwish()
        wide *= net.conv(wide.GlobalAveragePool(), 24, 24, 1).HardSigmoid()
        x += net.conv(wide, 24, 8, 1)
    return net.dense(x.GlobalAveragePool().Flatten(), 8, 40, 2.0).Softmax()


def u_net(net: Net) -> Tensor:
    def block(x: Tensor, fed: int) -> Tensor:
        for width in (fed, 8):
            scale, bias = net.draw(8, scale=0.1, mean=1), net.draw(8, scale=0.1)
            x = net.conv(x, width, 8).InstanceNormalization(scale, bias).Elu()
        return x

    x, skipped = net.input(1, 8, 32, 32), []
    for _ in range(3):
        skipped.append(block(x, 8))
        x = skipped[-1].MaxPool(kernel_shape=[2, 2], strides=[2, 2])
    for earlier in reversed(skipped):
        x = block(
            block(x, 8).Resize(None, np.float32([1, 1, 2, 2]), mode="linear").Concat(earlier, axis=1), 16
        )
    return net.sigmoid(net.conv(x, 8, 2, 1))


def mixer(net: Net) -> Tensor:
    x = net.input(LENGTH, WIDTH)
    for _ in range(10):
        across = net.dense(net.layer_norm(x, WIDTH).Transpose(), LENGTH, 24).Softplus()
        x += net.dense(across, 24, LENGTH, 0.5).Transpose()
        x += net.dense(net.dense(net.layer_norm(x, WIDTH), WIDTH, 64).Mish(), 64, WIDTH, 0.5)
    return net.dense(x, WIDTH, 10).LogSoftmax()


def gru(net: Net) -> Tensor:
    x = net.input(4, WIDTH)
    hidden = x.Softsign()
    for _ in range(16):
        update, reset = (net.sigmoid(net.dense(x.Concat(hidden, axis=1), 2 * WIDTH, WIDTH)) for _ in range(2))
        new = (net.dense(x, WIDTH, WIDTH) + reset * net.dense(hidden, WIDTH, WIDTH)).Tanh()
        hidden = (
            new + update * (hidden - new) if net.rewritten else (update.Neg() + 1.0) * new + update * hidden
        )
    return hidden


def conv_next(net: Net) -> Tensor:
    x = net.input(1, 16, 7, 7)
    for _ in range(9):
        rows = net.conv(x, 16, 16, 5, group=16).Reshape([16, 49]).Transpose()
        rows = net.dense(net.gelu(net.dense(net.layer_norm(rows, 16), 16, 64)), 64, 16)
        x += (rows * net.draw(16, scale=0.1, mean=0.5)).Transpose().Reshape([1, 16, 7, 7])
    return x


def dense_net(net: Net) -> Tensor:
    x = net.input(1, 8, 16, 16)
    for _ in range(3):
        for width in range(8, 32, 4):
            x = x.Concat(net.conv(net.batch_norm(x, width).Relu(), width, 4), axis=1)
        x = net.conv(x, 32, 8, 1).AveragePool(kernel_shape=[2, 2], strides=[2, 2])
    return net.dense(x.Flatten(), 32, 20)


def wave_net(net: Net) -> Tensor:
    """Causal, dilated and gated convolutions, whose outputs are summed."""
    x = total = net.input(1, 16, 1, 64)
    for step in (1, 2, 4, 8) * 3:
        causal = {"dilations": [1, step], "pads": [1, 2 * step, 1, 0]}
        gated = net.conv(x, 16, 16, **causal).Tanh() * net.sigmoid(net.conv(x, 16, 16, **causal))
        x, total = x + net.conv(gated, 16, 16, 1), total + net.conv(gated, 16, 16, 1)
    return net.conv(total.Relu(), 16, 8, 1)


def graph_net(net: Net) -> Tensor:
    """Each vertex takes the mean and the largest of five neighbours, and is scaled to a length of 4."""
    x, neighbours = net.input(20, WIDTH), net.rng.integers(20, size=(20, 5))
    for _ in range(10):
        near = x.Gather(neighbours)
        mean = near.ReduceSum([1], keepdims=0) * 0.2 if net.rewritten else near.ReduceMean([1], keepdims=0)
        x += net.dense(mean.Concat(near.ReduceMax([1], keepdims=0), axis=1), 2 * WIDTH, WIDTH, 0.5).Selu()
        x = x / x.ReduceL2([1]) * 4.0
    return x


def upsampler(net: Net) -> Tensor:
    x = net.input(1, 8, 3, 3)
    for _ in range(3):
        x = x.ConvTranspose(net.draw(8, 8, 4, 4, scale=0.2), strides=[2, 2], pads=[1] * 4)
        for _ in range(4):
            x += net.batch_norm(net.conv(x, 8, 8), 8).PRelu(net.draw(8, 1, 1, scale=0.05, mean=0.2)) * 0.25
    return net.conv(x, 8, 12).DepthToSpace(blocksize=2).Tanh()


@dataclass(frozen=True)
class Part:
    families: tuple[Callable[[Net], Tensor], ...]
    seeds: tuple[int, ...]


TUNING = Part((encoder, residual, lstm, decoder, mobile, u_net, mixer, gru), (102,))
HELD_OUT = Part((conv_next, dense_net, wave_net, graph_net, upsampler), (201, 202))


def build(
    family: Callable[[Net], Tensor], seed: int, dtype: str, rounded_to: str, rewritten: bool = False
) -> tuple[Model, dict[str, np.ndarray]]:
    net = Net(f"{family.__name__} {seed}", dtype, rounded_to, rewritten)
    program = net.case.finish(family(net).name)
    proto = onnx_model.parse(program.model)
    proto.graph.node[-1].output[0] = proto.graph.output[0].name = "y"
    return onnx_model.from_proto(proto), dict(program.calls[0].inputs)


def with_fault(model: Model, at: int, fault: str, size: float, exact: np.ndarray) -> Model:
    """The output of node `at`, whose right value is `exact`, goes through one more operator."""
    proto = onnx_model.parse(model)
    real = onnx.helper.tensor_dtype_to_np_dtype(proto.graph.input[0].type.tensor_type.elem_type)
    # Channels are the second axis of an image, and otherwise the last.
    shape = (exact.shape[1], 1, 1) if exact.ndim == 4 else exact.shape[-1:]
    op, operand = {
        "gain": ("Mul", 1 + size),
        "offset": ("Add", size * _root_mean_square(exact)),
        "one channel": ("Mul", 1 + size * shape[0] ** 0.5 * (np.arange(shape[0]) == 0).reshape(shape)),
    }[fault]
    name, proto.graph.node[at].output[0] = proto.graph.node[at].output[0], "before"
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(operand, real), "fault"))
    proto.graph.node.insert(at + 1, onnx.helper.make_node(op, ["before", "fault"], [name]))
    return onnx_model.from_proto(proto)


def _root_mean_square(value: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(value))))


def _visible_fault(
    wide: Model, inputs: Mapping[str, np.ndarray], fault: str, dtype: str, rng: np.random.Generator
) -> tuple[int, np.ndarray]:
    """A node at which the fault moves the float64 outputs, and its output."""
    values = {name: value for _, held in open_graph(wide).walk(inputs) for name, value in held.items()}
    nodes = onnx_model.parse(wide).graph.node
    for at in map(int, rng.permutation(len(nodes))):
        exact = values[nodes[at].output[0]]
        moved = open_graph(with_fault(wide, at, fault, SIZE[dtype], exact)).run(inputs)["y"] - values["y"]
        if _root_mean_square(moved) >= VISIBLE[dtype] * _root_mean_square(values["y"]):
            return at, exact
    raise ValueError(f"the fault {fault!r} shows at no node")


def networks(part: Part) -> Iterator[Pair]:
    """Each network against itself and its rewriting, and against both with each fault."""
    for family, seed, dtype in itertools.product(part.families, part.seeds, DTYPES):
        model, inputs = build(family, seed, dtype, dtype)
        for rewritten in (False, True):
            name = f"{family.__name__} {seed}, {dtype}{', rewritten' * rewritten}"
            against, rng = build(family, seed, dtype, dtype, rewritten)[0], generator(name)
            yield Pair(name, True, dtype, model, against, inputs)
            wide, wide_inputs = build(family, seed, "float64", dtype, rewritten)
            for fault in FAULTS:
                at, exact = _visible_fault(wide, wide_inputs, fault, dtype, rng)
                faulty = with_fault(against, at, fault, SIZE[dtype], exact)
                yield Pair(f"{name}, {fault} at node {at}", False, dtype, model, faulty, inputs)
