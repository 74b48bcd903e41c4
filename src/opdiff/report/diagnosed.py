"""What was diagnosed of one failing result, as far as it bears on its cause."""

import re
from dataclasses import dataclass
from functools import cached_property

from opdiff.core.result import Difference, Result, Severity, TensorInfo, Verdict
from opdiff.core.target import QUANTIZED_MODES
from opdiff.judge.special_values import EMPTY, HUGE, INFINITE, NAN, NEGATIVE_ZERO, TINY, TOP_BIT
from opdiff.report.messages import signature
from opdiff.report.subjects import blamed_ops, is_generated, is_model, name_for

_MOST_SPELLED = 5
_NUMBER = re.compile(r"-?\d[\d.e+-]*")
_ASSERTION = re.compile("Assertion|Check failed|UNREACHABLE")
# An assertion in a header, as in a checked cast, guards against any number of faults.
_PLACE = re.compile(r"\b\w{1,80}\.(?:cpp|cc):\d+")


@dataclass(frozen=True, eq=False)
class Diagnosed:
    result: Result

    @property
    def is_shrunk(self) -> bool:
        return is_generated(self.result) and bool(self.result.culprits)

    @cached_property
    def ops(self) -> tuple[str, ...]:
        """Those that really failed. A case with several culprits goes by its first, and a model by all."""
        result = self.result
        if self.is_shrunk:
            return tuple(sorted(blamed_ops(result)))
        if result.culprits and not is_model(result):
            return tuple(dict.fromkeys(result.culprits[0].ops))
        return blamed_ops(result) if result.culprits else result.named_ops or result.ops

    @cached_property
    def subject(self) -> str:
        ops = self.ops
        if not self.result.culprits or is_model(self.result):
            return name_for(ops, self.result)
        return " + ".join(ops if len(ops) <= _MOST_SPELLED else [*ops[:2], "…", ops[-1]])

    @property
    def difference(self) -> Difference | None:
        """The culprit's own, whose operands are not the model's inputs."""
        return next((each.difference for each in self.result.culprits[:1]), None) or self.result.difference

    @property
    def form(self) -> str:
        return self.difference.form if self.difference else ""

    @cached_property
    def tensors(self) -> tuple[TensorInfo, ...]:
        graph = next((each.graph for each in self.result.culprits[:1]), None) or self.result.graph
        return tuple(graph.tensors.values()) if graph else ()

    @cached_property
    def dtypes(self) -> frozenset[str]:
        named = (self.result.params.get("dtype"), self.difference.dtype if self.difference else None)
        return frozenset(filter(None, (*named, *(each.dtype for each in self.tensors))))

    @property
    def only_with(self) -> tuple[str, ...]:
        return self.result.difference.only_with if self.result.difference else ()

    @cached_property
    def edge(self) -> str:
        """The kind of special value without which it would be right."""
        if self.result.severity is not Severity.EDGE:
            return ""
        kinds = self.only_with or {kind for each in self.tensors for kind in each.special}
        if self.difference and self.difference.symptom == "non-finite" and not {EMPTY, HUGE, TINY} & {*kinds}:
            return NAN
        first = next(
            (kind for kind in (EMPTY, NAN, INFINITE, HUGE, TINY, NEGATIVE_ZERO) if kind in kinds), HUGE
        )
        return NAN if first == INFINITE else first

    @cached_property
    def manner(self) -> tuple[object, ...]:
        """Equal for results that fail in the same way, whichever operators they are of."""
        result, difference = self.result, self.difference
        common = (result.target, result.known, result.verdict, result.suspect, result.severity)
        if self.is_shrunk:
            # Only the first result of a cause is diagnosed in full, and the graph around it decides the rest.
            way = difference.symptom.replace("non-finite", "values") if difference else signature(result)
            return result.target, result.known, result.verdict, way, result.params.get("quantize")
        if result.verdict is not Verdict.MISMATCH or difference is None:
            top_bit = result.verdict is Verdict.CRASH and any(
                TOP_BIT in each.special for each in self.tensors
            )
            return (*common, signature(result), self.place, top_bit and not self.place)
        symptom = difference.symptom.replace("non-finite", "values")
        # A quantized operator has a kernel of its own.
        quantized = result.params.get("quantize") in QUANTIZED_MODES
        # Ordinary values may fit a form by chance, while each special one has its own way through a kernel.
        form = _NUMBER.sub("", self.form) if self.edge == NAN or symptom == "dtype" else ""
        # Each kind of number overflows in its own way.
        kind = difference.dtype.rstrip("0123456789") if self.edge == HUGE else ""
        return (*common, symptom, quantized, self.edge, form, kind, self.gives_nan)

    @property
    def gives_nan(self) -> bool:
        return self.form.startswith(("NaN for", "all NaN"))

    @cached_property
    def place(self) -> str:
        """The assertion in the target's source at which it died, if its log says."""
        lines = filter(_ASSERTION.search, self.result.log.splitlines())
        found = _PLACE.search(next(lines, "")) if self.result.verdict is Verdict.CRASH else None
        return found[0] if found else ""
