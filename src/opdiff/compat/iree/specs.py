"""The tables from which IREE's larger files generate their tests."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from opdiff.compat.iree.tf_utils import InputGeneratorType, apply_function, remove_special_characters, uniform


@dataclass(eq=False)
class UnitTestSpec:
    unit_test_name: str
    input_signature: Sequence[Any]
    input_generator: InputGeneratorType | None = None
    input_args: Sequence[Any] | None = None
    kwargs: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.unit_test_name = remove_special_characters(self.unit_test_name)
        self.kwargs = self.kwargs or {}

    def __str__(self) -> str:
        return self.unit_test_name

    def with_name(self, new_name: str) -> "UnitTestSpec":
        return replace(self, unit_test_name=new_name)


def unit_test_specs_from_signatures(
    signature_shapes: Sequence[Sequence[Sequence[int]]],
    signature_dtypes: Sequence[Any] = (tf.float32,),
    input_generators: Sequence[InputGeneratorType] | Mapping[str, InputGeneratorType] = (uniform,),
    kwargs_to_values: Mapping[str, Sequence[Any]] | None = None,
) -> list[UnitTestSpec]:
    """One for each combination, named like "2x3_3__f32__uniform__axis_0"."""
    axes = (
        {_shapes_name(shapes): shapes for shapes in signature_shapes},
        {_dtype_name(dtype): dtype for dtype in map(tf.as_dtype, signature_dtypes)},
        _named_generators(input_generators),
        _named_kwargs(kwargs_to_values),
    )
    return [
        UnitTestSpec(name, [tf.TensorSpec(shape, dtype) for shape in shapes], generator, kwargs=kwargs)
        for name, (shapes, dtype, generator, kwargs) in _combinations(*axes)
    ]


def unit_test_specs_from_args(
    names_to_input_args: Mapping[str, Sequence[Any]],
    kwargs_to_values: Mapping[str, Sequence[Any]] | None = None,
) -> list[UnitTestSpec]:
    def spec_of(value: Any) -> Any:
        tensor = tf.convert_to_tensor(value)
        return tf.TensorSpec(tensor.shape, tensor.dtype)

    return [
        UnitTestSpec(name, apply_function(arguments, spec_of), input_args=arguments, kwargs=kwargs)
        for name, (arguments, kwargs) in _combinations(names_to_input_args, _named_kwargs(kwargs_to_values))
    ]


def _combinations(*axes: Mapping[str, Any]) -> list[tuple[str, list[Any]]]:
    return [
        ("__".join(filter(None, names)), [axis[name] for axis, name in zip(axes, names, strict=True)])
        for names in itertools.product(*axes)
    ]


def _shapes_name(shapes: Sequence[Sequence[int]]) -> str:
    if not isinstance(shapes, Sequence) or not all(isinstance(shape, Sequence) for shape in shapes):
        raise TypeError(
            f"each of signature_shapes must be a list of shapes, such as [[2, 3]]; got {shapes!r}"
        )
    return "_".join("x".join(map(str, shape)) for shape in shapes)


def _dtype_name(dtype: Any) -> str:
    kind = dtype.name.rstrip("0123456789")
    bits = dtype.name.removeprefix(kind)
    return str(kind[0] + bits if bits else kind)


def _named_generators(
    generators: Sequence[InputGeneratorType] | Mapping[str, InputGeneratorType],
) -> Mapping[str, InputGeneratorType]:
    if isinstance(generators, Mapping):
        return generators
    named = {generator.__name__: generator for generator in generators}
    if "<lambda>" in named:
        raise TypeError("a lambda has no name: give input_generators as a dictionary")
    return named


def _named_kwargs(choices: Mapping[str, Sequence[Any]] | None) -> dict[str, dict[str, Any]]:
    choices = choices or {}
    axes = [{f"{key}_{_spelled(value)}": value for value in values} for key, values in choices.items()]
    return {name: dict(zip(choices, values, strict=True)) for name, values in _combinations(*axes)}


def _spelled(value: Any) -> str:
    """An address would differ between processes, so a function goes by its name and line."""
    if code := getattr(value, "__code__", None):
        return f"{value.__name__}_{code.co_firstlineno}"
    return str(value).partition(" at 0x")[0]
