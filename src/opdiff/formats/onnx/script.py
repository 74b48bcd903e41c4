"""Lines that the runtimes which load ONNX share in a reproducer's script."""

from opdiff.core.model import Model


def feeds(model: Model) -> str:
    """Sets `feeds`, the arrays by tensor. ONNX's runtimes take strings as text."""
    lines = ["feeds = {tensor: arrays[name] for name, tensor in inputs.items()}"]
    for spec in model.signature().inputs:
        if spec.dtype == "string":
            text = f"np.char.decode(arrays[{spec.name!r}], 'utf-8').astype(object)"
            lines.append(f"feeds[inputs[{spec.name!r}]] = {text}")
    return "\n".join(lines)
