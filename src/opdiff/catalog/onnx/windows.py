"""The sliding windows of convolutions and pools."""

from typing import Any

SPATIAL = (7, 6, 5)
KERNELS = {"odd": (3, 3, 3), "even": (2, 2, 2), "mixed": (3, 2, 2), "one": (1, 1, 1)}

_PADS = {"even": ((1, 1, 1), (1, 1, 1)), "uneven": ((1, 0, 1), (0, 1, 0))}


def window(
    rank: int, kernel: str, stride: int | str = 1, dilation: int = 1, padding: str = "none"
) -> dict[str, Any]:
    """The attributes. `padding` is "none", "even", "uneven" or a value of auto_pad."""
    attributes: dict[str, Any] = {"kernel_shape": KERNELS[kernel][:rank]}
    if stride != 1:
        attributes["strides"] = (3, 1, 2)[:rank] if stride == "mixed" else (stride,) * rank
    if dilation != 1:
        attributes["dilations"] = (dilation,) * rank
    if padding in _PADS:
        attributes["pads"] = [pad for side in _PADS[padding] for pad in side[:rank]]
    elif padding != "none":
        attributes["auto_pad"] = padding
    return attributes
