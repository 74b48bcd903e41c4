"""Attention and rotary embeddings."""

from typing import Any

import numpy as np

from opdiff.catalog.onnx.common import Sizes, integers
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid, pairwise
from opdiff.suites.values import uniform

_HEADS, _QUERIES, _KEYS, _SIZE = 4, 3, 5, 4


@onnx_suite(
    grid(opset=[23])
    * (
        pairwise(
            kv_heads=[4, 2, 1],
            mask=[None, "bool", "float32"],
            causal=[0, 1],
            packed=[False, True],
            scale=[None, 0.9],
        )
        + grid(softcap=[0.7], mask=[None, "float32"])
        + grid(past=[2], causal=[0, 1], queries=[_QUERIES, 1])
    ),
    grid(opset=[24], lengths=[(5, 3)]) + grid(opset=[25], causal=[1], left_window_size=[1]),
    ops=["Attention"],
)
def attention(
    case: OnnxCase,
    kv_heads: int = _HEADS,
    mask: str | None = None,
    causal: int = 0,
    packed: bool = False,
    past: int = 0,
    queries: int = _QUERIES,
    lengths: Sizes | None = None,
    **attributes: Any,
) -> Any:
    attributes.pop("opset")

    def heads(name: str, count: int, length: int) -> Any:
        return case.input(name, (2, length, count * _SIZE) if packed else (2, count, length, _SIZE))

    allowed = case.array((queries, _KEYS), mask or "bool")
    # A query that may attend to nothing has no softmax.
    allowed[:, 0] = 1
    return case.op.Attention(
        heads("q", _HEADS, queries),
        heads("k", kv_heads, _KEYS),
        heads("v", kv_heads, _KEYS),
        case.input("mask", values=allowed) if mask else None,
        *(heads(name, kv_heads, past) if past else None for name in ("past_k", "past_v")),
        integers(case, "lengths", lengths, constant=False),
        is_causal=causal,
        q_num_heads=_HEADS if packed else None,
        kv_num_heads=kv_heads if packed else None,
        outputs=3 if past else 1,
        **attributes,
    )


@onnx_suite(
    grid(opset=[23])
    * pairwise(interleaved=[0, 1], rotated=[0, 4], packed=[False, True], positions=[True, False]),
    ops=["RotaryEmbedding"],
)
def rotary_embedding(case: OnnxCase, interleaved: int, rotated: int, packed: bool, positions: bool) -> Any:
    angles = case.array((*((6,) if positions else (2, 3)), (rotated or 8) // 2))
    return case.op.RotaryEmbedding(
        case.input("x", (2, 3, 16) if packed else (2, 2, 3, 8)),
        case.input("cos", values=np.cos(angles)),
        case.input("sin", values=np.sin(angles)),
        case.input("positions", (2, 3), "int64", uniform(0, 5)) if positions else None,
        interleaved=interleaved,
        rotary_embedding_dim=rotated,
        num_heads=2 if packed else None,
    )
