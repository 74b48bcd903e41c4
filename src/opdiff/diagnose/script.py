"""A script that shows a fault with nothing but the frameworks."""

from dataclasses import replace
from importlib import resources
from pprint import pformat

from opdiff.converters.iree_compile import IreeCompile, flags
from opdiff.core.model import Model
from opdiff.core.target import Target
from opdiff.formats.names import Format

REPRODUCED = "REPRODUCED"

# By runtime and format, the files of `steps/` that make up the way there.
ROUTES = {
    ("onnxruntime", Format.ONNX): ("onnxruntime",),
    ("onnxruntime", Format.SAVED_MODEL): ("tf2onnx", "onnxruntime"),
    ("onnx-reference", Format.ONNX): ("onnx_reference",),
    ("onnx-reference", Format.SAVED_MODEL): ("tf2onnx", "onnx_reference"),
    ("litert", Format.TFLITE): ("litert",),
    ("litert", Format.SAVED_MODEL): ("tflite", "litert"),
    ("iree", Format.ONNX): ("iree_import", "iree"),
    ("iree", Format.SAVED_MODEL): ("stablehlo", "iree"),
    ("iree", Format.TFLITE): ("tosa", "iree"),
    ("tensorflow", Format.SAVED_MODEL): ("tensorflow",),
    **{("openvino", each): ("openvino",) for each in (Format.ONNX, Format.SAVED_MODEL, Format.TFLITE)},
}
IREE_INPUTS = {
    Format.ONNX: Format.TORCH_MLIR,
    Format.SAVED_MODEL: Format.STABLEHLO,
    Format.TFLITE: Format.TOSA,
}


def script_for(model: Model, file: str, target: Target) -> str | None:
    """None if no script can take that route. Users' text enters only as literals."""
    steps = ROUTES.get((target.runtime, Format(model.format)))
    if steps is None:
        return None
    signature = model.signature()
    facts: dict[str, object] = {
        "MODEL": file,
        "OPTIONS": dict(target.options),
        "INPUTS": {spec.name: (spec.tensor, spec.dtype) for spec in signature.inputs},
        "OUTPUTS": {spec.name: (spec.tensor, spec.dtype) for spec in signature.outputs},
    }
    if target.runtime == "iree":
        facts["FLAGS"] = flags(
            replace(model, format=IREE_INPUTS[Format(model.format)]), IreeCompile().settings(target)
        )
    constants = "\n".join(
        f"{name} = {pformat(value, width=100, sort_dicts=False)}" for name, value in facts.items()
    )
    functions = [_step(name) for name in steps]
    if len(steps) == 1:
        ending = _step("compare").replace("convert(str(HERE / MODEL), inputs, scratch)", "str(HERE / MODEL)")
    else:
        ending = _step("compare")
    return "\n\n\n".join([f"{_step('header')}\n{constants}", *functions, ending]) + "\n"


def _step(name: str) -> str:
    return (resources.files(__package__) / "steps" / f"{name}.txt").read_text(encoding="utf-8").strip()
