"""RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from opdiff.core.tensors import Array
from opdiff.formats.onnx.reference.activations import NAMED
from opdiff.formats.onnx.reference.operation import Operation, in_domain, require, widened

Activation: TypeAlias = Callable[[Array], Array]


@dataclass(frozen=True, slots=True)
class _Cell:
    """Of one direction, with `r` transposed. A step takes `X W + Wb` and the states, and gives new ones."""

    op: Operation
    r: Array
    r_bias: Array
    peepholes: Array | None
    activations: Sequence[Activation]

    def gate(self, which: int, value: Array) -> Array:
        clip = self.op.get("clip")
        return self.activations[which](value if clip is None else np.clip(value, -clip, clip))

    def rnn(self, x: Array, h: Array) -> list[Array]:
        return [self.gate(0, x + h @ self.r + self.r_bias)]

    def gru(self, x: Array, h: Array) -> list[Array]:
        size = h.shape[1]
        gates = self.gate(0, x[:, :-size] + h @ self.r[:, :-size] + self.r_bias[:-size])
        update, reset = gates[:, :size], gates[:, size:]
        if self.op.get("linear_before_reset"):
            recurrence = reset * (h @ self.r[:, -size:] + self.r_bias[-size:])
        else:
            recurrence = (reset * h) @ self.r[:, -size:] + self.r_bias[-size:]
        return [(1 - update) * self.gate(1, x[:, -size:] + recurrence) + update * h]

    def lstm(self, x: Array, h: Array, c: Array) -> list[Array]:
        i, o, f, candidate = (x + h @ self.r + self.r_bias).reshape(len(h), 4, h.shape[1]).swapaxes(0, 1)
        i = self.gate(0, self._peeping(i, 0, c))
        f = 1 - i if self.op.get("input_forget") else self.gate(0, self._peeping(f, 2, c))
        c = f * c + i * self.gate(1, candidate)
        return [self.gate(0, self._peeping(o, 1, c)) * self.activations[2](c), c]

    def _peeping(self, value: Array, which: int, c: Array) -> Array:
        return value if self.peepholes is None else value + self.peepholes.reshape(3, -1)[which] * c


def _activations(op: Operation, names: Sequence[str]) -> list[Activation]:
    """Each takes the next alpha and beta only if it has one."""
    given = iter(op.get("activation_alpha", ())), iter(op.get("activation_beta", ()))

    def bound(name: str) -> Activation:
        function, defaults = NAMED[name.lower()]
        parameters = [next(values, default) for values, default in zip(given, defaults, strict=False)]
        return lambda x: function(x, *parameters)

    return [bound(name) for name in op.get("activations") or names]


def _recur(
    step: Callable[..., list[Array]],
    defaults: Sequence[str],
    op: Operation,
    x: Array,
    w: Array,
    r: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    peepholes: Array | None = None,
) -> tuple[Array, ...]:
    def time_major(value: Array) -> Array:
        return value.swapaxes(0, 1) if op.get("layout") else value

    directions = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[op.get("direction", "forward")]
    inputs, size = widened(time_major(x)), r.shape[2]
    steps, batch, _ = inputs.shape
    require(len(w) == len(directions) and op.get("hidden_size", size) == size, "the weights do not fit")
    lengths = np.full(batch, steps) if lengths is None else lengths
    require(lengths.shape == (batch,) and ((lengths >= 0) & (lengths <= steps)).all(), "wrong sequence_lens")
    biases = np.zeros((len(w), 2 * w.shape[1]), inputs.dtype) if bias is None else widened(bias)
    activations = _activations(op, [*defaults] * len(directions))
    y = np.zeros((steps, len(directions), batch, size), inputs.dtype)
    last = np.zeros((2 if step is _Cell.lstm else 1, *y.shape[1:]), inputs.dtype)
    for state, initial in zip(last, (initial_h, initial_c), strict=False):
        state[...] = 0 if initial is None else time_major(initial)
    for way, order in enumerate(directions):
        w_bias, r_bias = np.split(biases[way], 2)
        peeping = None if peepholes is None else widened(peepholes[way])
        cell = _Cell(op, widened(r[way]).T, r_bias, peeping, activations[way * len(defaults) :])
        projected = np.tensordot(inputs, widened(w[way]), (2, 1)) + w_bias
        for time in range(steps)[::order]:
            running = (time < lengths)[:, None]
            np.copyto(last[:, way], step(cell, projected[time], *last[:, way]), where=running)
            np.copyto(y[time, way], last[0, way], where=running)
    # These are the last outputs, and an empty sequence has none.
    last[:, :, lengths == 0] = 0
    outputs = (y.transpose(2, 0, 1, 3) if op.get("layout") else y, *map(time_major, last))
    return tuple(each.astype(x.dtype, copy=False) for each in outputs)


KERNELS = in_domain(
    "",
    RNN=partial(_recur, _Cell.rnn, ["Tanh"]),
    GRU=partial(_recur, _Cell.gru, ["Sigmoid", "Tanh"]),
    LSTM=partial(_recur, _Cell.lstm, ["Sigmoid", "Tanh", "Tanh"]),
)
