"""Quantized models that are written as float operators between conversions."""

from collections.abc import Sequence
from dataclasses import replace

from opdiff.core.semantics import Function as F
from opdiff.core.semantics import Quantized, Semantics
from opdiff.judge.operators import RULES


class Fusing:
    """Runtimes make one fixed-point kernel of an operator between a dequantizer and a quantizer."""

    def __init__(self) -> None:
        self._dequantized: set[str] = set()
        self._computed: set[str] = set()

    def in_turn(self, inputs: Sequence[str], outputs: Sequence[str], semantics: Semantics) -> Semantics:
        """Given each node in order, it lets the quantizer of such a kernel be a step off."""
        function, first = semantics.function, next(iter(inputs), "")
        if function is F.DEQUANTIZE:
            self._dequantized.update(outputs)
        elif function is F.QUANTIZE:
            return replace(semantics, quantized=Quantized.RESULTS) if first in self._computed else semantics
        elif (first in self._computed and function in (F.RELU, F.CLIP)) or (
            RULES[function].inexact and first in self._dequantized
        ):
            self._computed.update(outputs)
        return semantics
