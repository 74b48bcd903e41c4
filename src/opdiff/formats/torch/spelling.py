"""A call of an operator as a line of Python, with its arguments by name for the table of semantics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opdiff.core.errors import Unsupported
from opdiff.core.semantics import Operand
from opdiff.formats.eager.listing import number
from opdiff.formats.torch.semantics import NUMBER_OPERANDS
from opdiff.frameworks import lazy

torch = lazy("torch")

# The operators of quantized programs are known only once this is imported.
QUANTIZED = "import torch.ao.quantization.fx._decomposed"


def op_name(operator: Any) -> str:
    return f"{operator.namespace}.{operator.overloadpacket.__name__}"


def functional_name(operator: Any) -> str:
    """That of its row: `add` for `add_`, and `__and__` for `__iand__`."""
    name: str = operator.overloadpacket.__name__
    if name.startswith("__i") and operator._schema.is_mutable:
        return name.replace("__i", "__")
    return name if name.endswith("__") else name.removesuffix("_")


@dataclass
class Spelled:
    """`operands` are tensors and Python numbers. In `arguments`, an `Operand` stands for each.

    The operator writes to the operands at the positions `written`, which the code therefore copies first.
    """

    operator: Any
    code: str = ""
    operands: list[Any] = field(default_factory=list)
    arguments: dict[str, Any] = field(default_factory=dict)
    written: list[int] = field(default_factory=list)

    @property
    def helpers(self) -> tuple[str, ...]:
        return (QUANTIZED,) if self.operator.namespace == "quantized_decomposed" else ()


def spell(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Spelled:
    """Raises Unsupported for an argument that has no literal."""
    spelled, words = Spelled(operator), []
    numbers = NUMBER_OPERANDS.get(functional_name(operator), ())
    reshapes = torch.Tag.inplace_view in operator.tags
    for at, parameter in enumerate(operator._schema.arguments):
        name = parameter.name
        if at >= len(args) and name not in kwargs:
            spelled.arguments[name] = parameter.default_value
            continue
        value = args[at] if at < len(args) else kwargs[name]
        writes = bool(parameter.alias_info and parameter.alias_info.is_write)
        suffix = "" if not writes else ".detach()" if reshapes else ".clone()"
        first = len(spelled.operands)
        text, spelled.arguments[name] = _value(value, spelled.operands, suffix, name in numbers)
        spelled.written += range(first, len(spelled.operands)) if writes and not reshapes else ()
        words.append(text if at < len(args) else f"{name}={text}")
    home = "aten" if operator.namespace == "aten" else f"torch.ops.{operator.namespace}"
    spelled.code = f"{home}.{operator.__name__}({', '.join(words)})"
    return spelled


def _value(value: Any, operands: list[Any], suffix: str, is_operand: bool) -> tuple[str, Any]:
    if isinstance(value, torch.Tensor) or (is_operand and isinstance(value, int | float | complex)):
        operands.append(value)
        return f"_{len(operands) - 1}{suffix}", Operand(len(operands) - 1)
    if isinstance(value, list | tuple):
        items = [_value(each, operands, suffix, False) for each in value]
        return f"[{', '.join(text for text, _ in items)}]", tuple(item for _, item in items)
    if isinstance(value, int | float | complex):
        return number(value), value
    if isinstance(value, torch.device):
        return repr(str(value)), value
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return str(value), value
    if value is None or isinstance(value, str):
        return repr(value), value
    raise Unsupported(f"an operator takes a {type(value).__name__}")
