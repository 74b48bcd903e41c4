"""The float types that a compiled OpenVINO model computes in. Its precision hint only permits them."""

from collections.abc import Collection, Iterable
from typing import Any

FLOATS = {"bf16": "bfloat16", "f16": "float16", "f32": "float32", "f64": "float64"}
# The runtime model does not show what happens inside these.
BODIES = ("If", "Loop", "TensorIterator")


class Precisions:
    """`products` names the source's matrix products, which may narrow unseen inside a generated kernel."""

    def __init__(self, compiled: Any, hint: str, products: Collection[str]) -> None:
        self._graph = compiled.get_runtime_model()
        self._by_output = len(self._graph.get_results()) == len(compiled.outputs)
        self._hint = hint
        self._products = products

    def reaching(self, ports: Iterable[int]) -> str:
        """Of the nodes that these outputs depend on, such as "bfloat16, float32"."""
        results = self._graph.get_results()
        waiting = [results[port] for port in ports] if self._by_output else list(results)
        seen: set[str] = set()
        types: set[str] = set()
        while waiting:
            node = waiting.pop()
            if node.get_name() not in seen:
                seen.add(node.get_name())
                types.update(self._types(node))
                waiting += [source.get_node() for source in node.input_values()]
        return ", ".join(name for short, name in FLOATS.items() if short in types)

    def _types(self, node: Any) -> list[str]:
        info = node.get_rt_info()
        kind, precision, sources = (
            info[key].astype(str) if key in info else ""
            for key in ("layerType", "runtimePrecision", "originalLayersNames")
        )
        fused_product = kind == "Subgraph" and any(name in self._products for name in sources.split(","))
        hidden = [self._hint] if kind in BODIES or fused_product else []
        return [precision, *hidden, *(each.get_element_type().get_type_name() for each in node.outputs())]
