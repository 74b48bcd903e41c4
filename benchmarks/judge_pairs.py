"""Pairs of ONNX models whose verdict is known: equal over the real numbers, or with a planted fault."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx.reference import ReferenceEvaluator

from opdiff import Model, OnnxCase
from opdiff.formats.onnx import onnx_model
from opdiff.suites.values import generator

SCALES = {"float32": (1e-3, 1.0, 1e3), "float64": (1e-3, 1.0, 1e3), "float16": (0.25, 1.0)}
# A fault counts if it moves the float64 result by this share; anything less may be rounding in that type.
VISIBLE = {"float32": 1e-4, "float64": 1e-6, "float16": 0.1}

Sizes = tuple[int, ...]
Draw = Callable[[np.random.Generator, Sizes], np.ndarray]


@dataclass(frozen=True)
class Tensor:
    """Each ONNX operator is a method. A Python float becomes a constant of the model's type."""

    case: OnnxCase
    name: str
    real: np.dtype

    def apply(self, op: str, *operands: Any, **attributes: Any) -> "Tensor":
        read = [
            each.name
            if isinstance(each, Tensor)
            else np.array(each, self.real)
            if isinstance(each, float)
            else each
            for each in operands
        ]
        return Tensor(self.case, self.case.node(op, *read, **attributes), self.real)

    def __getattr__(self, op: str) -> Callable[..., "Tensor"]:
        return lambda *operands, **attributes: self.apply(op, self, *operands, **attributes)

    def __add__(self, other: Any) -> "Tensor":
        return self.Add(other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.Sub(other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.Mul(other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.Div(other)

    def __matmul__(self, other: Any) -> "Tensor":
        return self.MatMul(other)

    def mean(self) -> "Tensor":
        return self.ReduceMean([-1])

    def total(self) -> "Tensor":
        return self.ReduceSum([-1])

    def through(self, dtype: type) -> "Tensor":
        return self.Cast(to=dtype).Cast(to=self.real)


def normal(rng: np.random.Generator, shape: Sizes) -> np.ndarray:
    return rng.standard_normal(shape)


def positive(rng: np.random.Generator, shape: Sizes) -> np.ndarray:
    return rng.uniform(0.1, 2, shape)


def ramp(rng: np.random.Generator, shape: Sizes) -> np.ndarray:
    return np.sort(rng.standard_normal(shape))


def decades(rng: np.random.Generator, shape: Sizes) -> np.ndarray:
    return rng.choice([-1, 1], shape) * 10 ** rng.uniform(-8, 0, shape)


def halves(rng: np.random.Generator, shape: Sizes) -> np.ndarray:
    return rng.integers(-40, 40, shape) + 0.5


def tenths(rng: np.random.Generator, shape: Sizes) -> np.ndarray:
    return np.full(shape, 0.1)


def tokens(rng: np.random.Generator, shape: Sizes) -> np.ndarray:
    return rng.integers(0, 500, shape)


@dataclass(frozen=True)
class Family:
    """`shapes` follow the functions' parameters. A parameter named `w...` is a constant, and not an input.

    A `local` fault is measured against each element, and an `exact` one counts however small it is.
    """

    model: Callable[..., Tensor]
    against: Callable[..., Tensor]
    shapes: tuple[Sizes, ...]
    draws: Mapping[str, Draw] = field(default_factory=dict)
    scaled: bool = True
    dtypes: tuple[str, ...] = tuple(SCALES)
    local: bool = False
    exact: bool = False


def sequential(x: Tensor) -> Tensor:
    return x.CumSum(np.array(-1)).Gather([-1], axis=-1)


def softmax(x: Tensor) -> Tensor:
    raised = (x - x.ReduceMax([-1])).Exp()
    return raised / raised.total()


def log_softmax(x: Tensor) -> Tensor:
    shifted = x - x.ReduceMax([-1])
    return shifted - shifted.Exp().total().Log()


def variance(x: Tensor) -> Tensor:
    centred = x - x.mean()
    return (centred * centred).mean()


def folded_batch_norm(
    x: Tensor, w: Tensor, g: Tensor, b: Tensor, m: Tensor, v: Tensor, epsilon: float = 2.0**-10
) -> Tensor:
    scale = g / (v + epsilon).Sqrt()
    return x.Conv(w * scale.Unsqueeze([1, 2, 3]), b - m * scale)


def batch_norm(x: Tensor, w: Tensor, g: Tensor, b: Tensor, m: Tensor, v: Tensor) -> Tensor:
    return x.Conv(w).BatchNormalization(g, b, m, v, epsilon=2.0**-10)


def attention(q: Tensor, k: Tensor, v: Tensor, divisor: float = 8.0) -> Tensor:
    return (q @ k / divisor).Softmax() @ v


def embed(ids: Tensor, w_table: Tensor, w: Tensor) -> Tensor:
    return (w_table.Gather(ids) @ w).Tanh()


def network(x: Tensor, w: Tensor, slope: float = 0.0) -> Tensor:
    for _ in range(6):
        x = x + (x @ w / 16.0).LeakyRelu(alpha=slope)
    return x


SQUARE, ROWS, LONG = ((48, 48),), ((16, 512),), ((4, 20_000),)
CONVOLUTION = ((1, 8, 9, 9), (6, 8, 3, 3), *[(6,)] * 4)
HEADS = ((2, 24, 64), (2, 64, 24), (2, 24, 64))
TEXT = ((4, 16), (500, 64), (64, 32))
WIDE, SINGLE = ("float32", "float64"), ("float32",)

EQUAL = {
    "folded batch norm": Family(
        batch_norm, folded_batch_norm, CONVOLUTION, {"v": positive}, dtypes=("float32", "float16")
    ),
    "attention scaled first": Family(attention, lambda q, k, v: softmax(q * 0.125 @ k) @ v, HEADS),
    "log-softmax": Family(lambda x: x.LogSoftmax(), log_softmax, ROWS, scaled=False),
    "log-sum-exp": Family(
        lambda x: x.ReduceLogSumExp([-1]), lambda x: x.Exp().total().Log(), ROWS, scaled=False
    ),
    "variance in one pass": Family(variance, lambda x: (x * x).mean() - x.mean() * x.mean(), ROWS),
    "sum left to right": Family(lambda x: x.total(), sequential, LONG, dtypes=WIDE),
    "positive sum left to right": Family(lambda x: x.total(), sequential, LONG, {"x": positive}, dtypes=WIDE),
    "sorted sum left to right": Family(lambda x: x.total(), sequential, LONG, {"x": ramp}, dtypes=WIDE),
    "constant sum left to right": Family(lambda x: x.total(), sequential, LONG, {"x": tenths}, dtypes=WIDE),
    "running sum from the end": Family(
        lambda x: x.CumSum(np.array(1)) + x.CumSum(np.array(1), reverse=1, exclusive=1),
        lambda x: x.total() + x * 0.0,
        ROWS,
        dtypes=WIDE,
    ),
    "distributed product": Family(lambda a, b, c: a * (b + c), lambda a, b, c: a * b + a * c, SQUARE * 3),
    "factored squares": Family(lambda a, b: (a + b) * (a - b), lambda a, b: a * a - b * b, SQUARE * 2),
    "expanded square": Family(
        lambda a, b: (a - b).Pow(2.0) + a * b, lambda a, b: a * a - a * b + b * b, SQUARE * 2
    ),
    "Horner's rule": Family(
        lambda x: ((x - 3.0) * x + 3.0) * x - 1.0, lambda x: x * x * x - x * x * 3.0 + x * 3.0 - 1.0, SQUARE
    ),
    "interpolation": Family(lambda a, b, t: a + (b - a) * t, lambda a, b, t: a - a * t + b * t, SQUARE * 3),
    "distributed matmul": Family(lambda a, b, w: (a + b) @ w, lambda a, b, w: a @ w + b @ w, SQUARE * 3),
    "ReLU after scaling": Family(
        lambda a, w: (a @ w).Relu() * 3.0, lambda a, w: (a @ (w * 3.0)).Relu(), ((256, 64), (64, 512))
    ),
    "tanh by sigmoid": Family(lambda x: x.Tanh(), lambda x: (x * 2.0).Sigmoid() * 2.0 - 1.0, ROWS),
    "sigmoid by exp": Family(lambda x: x.Sigmoid(), lambda x: (x.Neg().Exp() + 1.0).Reciprocal(), ROWS),
    "softplus by exp": Family(
        lambda x: x.Softplus(), lambda x: x.Relu() + (x.Abs().Neg().Exp() + 1.0).Log(), ROWS, scaled=False
    ),
    "GELU by erf": Family(
        lambda x: x.Gelu(),
        lambda x: x * 0.5 * ((x / math.sqrt(2)).Erf() + 1.0),
        ROWS,
        dtypes=("float32", "float16"),
    ),
    "power by exp": Family(lambda x: x.Pow(2.5), lambda x: (x.Log() * 2.5).Exp(), ROWS, {"x": positive}),
    "exp of a sum": Family(
        lambda a, b: (a + b).Exp(), lambda a, b: a.Exp() * b.Exp(), SQUARE * 2, scaled=False
    ),
    "normalized by rsqrt": Family(
        lambda x: x.LpNormalization(), lambda x: x * (x * x).total().Sqrt().Reciprocal(), ROWS
    ),
    "floor after arithmetic": Family(
        lambda x: (x / 5.0 * 10.0).Floor(),
        lambda x: (x * 2.0 / 5.0 * 5.0).Floor(),
        SQUARE,
        {"x": halves},
        False,
    ),
    "select by comparison": Family(
        lambda x, b: x.apply("Where", (x / 3.0 * 3.0).Greater(x / 7.0 * 7.0 * b.Abs().Min(1.0)), x, b),
        lambda x, b: x.apply("Where", (x / 9.0 * 9.0).Greater(x / 11.0 * 11.0 * b.Abs().Min(1.0)), x, b),
        SQUARE * 2,
        scaled=False,
    ),
    "argmax of a product": Family(
        lambda a, b, w: (a @ b @ w).ArgMax(axis=1),
        lambda a, b, w: (a @ (b @ w)).ArgMax(axis=1),
        ((2000, 48), *SQUARE * 2),
    ),
    "tokens in": Family(
        embed, lambda ids, w_table, w: (w_table @ w).Tanh().Gather(ids), TEXT, {"ids": tokens}
    ),
    "residual network": Family(
        network, lambda x, w: network(x * 3.0, w) / 3.0, ((16, 64), (64, 64)), scaled=False
    ),
    "a million elements": Family(
        lambda a, b, w: a @ b @ w,
        lambda a, b, w: a @ (b @ w),
        ((1000, 16), (16, 16), (16, 1000)),
        scaled=False,
    ),
}

FAULTY = {
    "batch norm epsilon": Family(
        batch_norm,
        lambda x, w, g, b, m, v: folded_batch_norm(x, w, g, b, m, v, 2.0**-9),
        CONVOLUTION,
        {"v": positive},
        dtypes=("float32", "float16"),
    ),
    "attention divisor": Family(attention, lambda q, k, v: attention(q, k, v, 8.01), HEADS),
    "attention divisor doubled": Family(attention, lambda q, k, v: attention(q, k, v, 16.0), HEADS),
    "softmax temperature": Family(lambda x: x.Softmax(), lambda x: (x * 1.001).Softmax(), ROWS),
    "softmax with a floor": Family(
        lambda x: (x * 4.0).Softmax(),
        lambda x: (x * 4.0).Softmax().Max(1e-9),
        ROWS,
        scaled=False,
        dtypes=WIDE,
        local=True,
    ),
    "variance without the mean": Family(variance, lambda x: (x * x).mean(), ROWS),
    "long sum drops a term": Family(lambda x: x.total(), lambda x: x.Slice([1], [20_000], [1]).total(), LONG),
    "positive sum drops four": Family(
        lambda x: x.total(), lambda x: x.Slice([4], [20_000], [1]).total(), LONG, {"x": positive}, dtypes=WIDE
    ),
    "running sum is exclusive": Family(
        lambda x: x.CumSum(np.array(1)), lambda x: x.CumSum(np.array(1), exclusive=1), ROWS, dtypes=WIDE
    ),
    "small elements are lost": Family(
        lambda x: x * 3.0, lambda x: (x + 1.0 - 1.0) * 3.0, ROWS, {"x": decades}, dtypes=SINGLE, local=True
    ),
    "epsilon in a divisor": Family(
        lambda a, b: a / b, lambda a, b: a / (b + 1e-6), SQUARE * 2, {"b": positive}
    ),
    "transpose is an ulp off": Family(
        lambda x: x.Transpose(), lambda x: (x / 3.1 * 3.1).Transpose(), SQUARE, exact=True, dtypes=WIDE
    ),
    "maximum is an ulp off": Family(
        lambda a, b: a.Max(b), lambda a, b: (a + b + (a - b).Abs()) / 2.0, SQUARE * 2, exact=True, dtypes=WIDE
    ),
    "halves round away": Family(
        lambda x: x.Round(),
        lambda x: x.Sign() * (x.Abs() + 0.5).Floor(),
        SQUARE,
        {"x": halves},
        False,
        exact=True,
    ),
    "halves round up after scaling": Family(
        lambda x: (x * 3.0).Round(),
        lambda x: (x * 3.0 + 0.5).Floor(),
        SQUARE,
        {"x": halves},
        False,
        exact=True,
    ),
    "floor truncates": Family(lambda x: (x * 1.7).Floor(), lambda x: (x * 1.7).through(np.int32), SQUARE),
    "threshold is off": Family(
        lambda a, w: (a @ w).Greater(0.0),
        lambda a, w: (a @ w).Greater(a.Abs().mean() * w.Abs().ReduceMean() / 2.0),
        SQUARE * 2,
    ),
    "product through float32": Family(
        lambda a, w: a @ w,
        lambda a, w: a.through(np.float32) @ w,
        SQUARE * 2,
        dtypes=("float64",),
        exact=True,
    ),
    "exp through float16": Family(
        lambda x: x.Exp(), lambda x: x.Exp().through(np.float16), ROWS, scaled=False, dtypes=WIDE
    ),
    "tanh is clipped": Family(lambda x: x.Tanh(), lambda x: x.Clip(-3.0, 3.0).Tanh(), ROWS),
    "sigmoid is hard": Family(lambda x: x.Sigmoid(), lambda x: (x / 6.0 + 0.5).Clip(0.0, 1.0), ROWS),
    "norm with an epsilon": Family(
        lambda x: x.LpNormalization(), lambda x: x / ((x * x).total() + 1e-6).Sqrt(), ROWS
    ),
    "kernel is flipped": Family(
        lambda x, w: x.Conv(w),
        lambda x, w: x.Conv(w.Transpose(perm=[0, 1, 3, 2])),
        CONVOLUTION[:2],
        dtypes=("float32", "float16"),
    ),
    "tokens through float16": Family(
        embed,
        lambda ids, w_table, w: embed(ids, w_table.through(np.float16), w),
        TEXT,
        {"ids": tokens},
        dtypes=WIDE,
    ),
    "residual network leaks": Family(network, lambda x, w: network(x, w, 2.0**-12), ((16, 64), (64, 64))),
}


@dataclass(frozen=True)
class Pair:
    name: str
    equal: bool
    dtype: str
    model: Model
    against: Model
    inputs: dict[str, np.ndarray]


def build(
    function: Callable[..., Tensor], values: Mapping[str, np.ndarray], dtype: str
) -> tuple[Model, dict[str, np.ndarray]]:
    case, real = OnnxCase("pair", 20), np.dtype(dtype)
    typed = {name: value.astype(real) if value.dtype.kind == "f" else value for name, value in values.items()}
    tensors = [
        Tensor(case, case.input(name, values=value, constant=name.startswith("w")), real)
        for name, value in typed.items()
    ]
    program = case.finish(function(*tensors).name)
    proto = onnx_model.parse(program.model)
    proto.graph.node[-1].output[0] = proto.graph.output[0].name = "y"
    return onnx_model.from_proto(proto), dict(program.calls[0].inputs)


def _gap_in_float64(family: Family, values: Mapping[str, np.ndarray]) -> float:
    with np.errstate(all="ignore"):
        want, got = (
            ReferenceEvaluator(model.read()).run(None, inputs)[0].astype(np.float64)
            for model, inputs in (build(each, values, "float64") for each in (family.model, family.against))
        )
        return float(np.nanmax(np.abs(got - want) / (np.abs(want) if family.local else np.abs(want).max())))


def pairs(seed: int = 0, scales: Mapping[str, tuple[float, ...]] = SCALES) -> Iterator[Pair]:
    """An equal pair comes in both directions. A fault that a scale hides is left out at that scale."""
    for name, family in (EQUAL | FAULTY).items():
        for dtype in family.dtypes:
            for scale in (each for each in scales.get(dtype, ()) if family.scaled or each == 1):
                rng = generator(name, dtype, scale, seed)
                values = {}
                for parameter, shape in zip(
                    inspect.signature(family.model).parameters, family.shapes, strict=False
                ):
                    drawn = family.draws.get(parameter, normal)(rng, shape)
                    values[parameter] = (drawn * scale).astype(dtype) if drawn.dtype.kind == "f" else drawn
                (model, inputs), (against, _) = (
                    build(each, values, dtype) for each in (family.model, family.against)
                )
                label = f"{name}, {dtype} x {scale:g}"
                if name in EQUAL:
                    yield Pair(label, True, dtype, model, against, inputs)
                    yield Pair(f"{label}, reversed", True, dtype, against, model, inputs)
                elif family.exact or _gap_in_float64(family, values) >= VISIBLE[dtype]:
                    yield Pair(label, False, dtype, model, against, inputs)
