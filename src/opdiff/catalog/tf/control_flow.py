"""Branches, loops and the recurrent layers that are built from them."""

from typing import Any

from opdiff.catalog.tf.common import BOTH, one_at_a_time, tf
from opdiff.formats.tensorflow.builder import ModuleCase, TensorFlowCase, module_suite, tensorflow_suite
from opdiff.frameworks import lazy
from opdiff.suites.grid import grid

keras = lazy("tf_keras")


def _each_call(*values: Any) -> dict[str, Any]:
    """Arguments for a scalar input that has each of these values in turn."""
    remaining = iter(values)
    return {"shape": (), "shapes": [()] * len(values), "values": lambda *_: next(remaining)}


@tensorflow_suite(grid(branches=["arithmetic", "constants", "unlike-shapes", "nested"]), ops=["StatelessIf"])
def cond(case: TensorFlowCase, branches: str) -> Any:
    x, flag = case.input("x", (3, 4)), case.input("flag", dtype="bool", **_each_call(True, False))
    taken, other = {
        "arithmetic": (lambda: x * x, lambda: x - 1),
        "constants": (lambda: tf.constant([1, 2]), lambda: tf.constant([3, 4])),
        "unlike-shapes": (lambda: x[:2], lambda: x),
        "nested": (lambda: tf.cond(x[0, 0] > 0, lambda: x + 1, lambda: -x), lambda: x),
    }[branches]
    return tf.cond(flag, taken, other)


@tensorflow_suite(grid(indices=[(0, 1, 2), (-1, 7)]), ops=["StatelessCase"])
def switch(case: TensorFlowCase, indices: tuple[int, ...]) -> Any:
    """An index that is out of range takes the last branch."""
    x, index = case.input("x", (3, 4)), case.input("index", dtype="int32", **_each_call(*indices))
    return tf.switch_case(index, [lambda: x + 1, lambda: x * x, lambda: -x])


BODIES = {
    "accumulate": lambda a, b: (a + b, b),
    "swap": lambda a, b: (b, a),
    "fibonacci": lambda a, b: (b, a + b),
    "grow": lambda a, b: (tf.concat([a, b], 0), b),
}


@tensorflow_suite(
    grid(body=BODIES),
    grid(body=["fibonacci"]) * one_at_a_time(most=[2], dtype=["int32"]),
    ops=["StatelessWhile"],
)
def while_loop(case: TensorFlowCase, body: str, most: int | None = None, dtype: str = "float32") -> Any:
    count = case.input("count", dtype="int32", **_each_call(3, 0, 1))
    start = (0, case.input("a", (2, 3), dtype), case.input("b", (2, 3), dtype))
    shapes = ((), (None if body == "grow" else 2, 3), (2, 3))
    return tf.while_loop(
        lambda step, *_: step < count,
        lambda step, a, b: (step + 1, *BODIES[body](a, b)),
        start,
        shape_invariants=tuple(map(tf.TensorShape, shapes)),
        maximum_iterations=most,
    )


@tensorflow_suite(grid(reverse=BOTH, steps=[4, None]), ops=["StatelessWhile", "TensorListStack"])
def scan(case: TensorFlowCase, reverse: bool, steps: int | None) -> Any:
    return tf.scan(
        lambda state, x: tf.tanh(state + x), case.input("x", (steps, 3)), tf.ones(3), reverse=reverse
    )


@module_suite(
    grid(layer=["LSTM", "GRU", "SimpleRNN"], backwards=BOTH),
    grid(layer=["LSTM", "GRU"], bidirectional=[True]),
    grid(layer=["LSTM"], activation=["relu"]),
    ops=["MatMul"],
)
def recurrent(
    case: ModuleCase,
    layer: str,
    backwards: bool = False,
    bidirectional: bool = False,
    activation: str = "tanh",
) -> Any:
    """Built with Keras 2, whose layers the converters know and fuse."""
    cell = getattr(keras.layers, layer)(3, activation, return_sequences=True, go_backwards=backwards)
    module = tf.Module()
    module.layer = keras.layers.Bidirectional(cell) if bidirectional else cell
    module.layer.build((2, 4, 5))
    module.layer.set_weights([case.array(each.shape) / 2 for each in module.layer.weights])
    module.predict = tf.function(lambda x: module.layer(x))
    # A second call shows whether state was left behind.
    for _ in range(2):
        case.call("predict", case.array((2, 4, 5)))
    return module
