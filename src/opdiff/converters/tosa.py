"""Arm's converter from TFLite to TOSA, which is how a TFLite model reaches IREE."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from opdiff.converters.child import run_tool
from opdiff.core.errors import Unsupported
from opdiff.core.model import Model
from opdiff.core.plugins import Converter
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.tflite import tflite_model

# A process of its own, since its copy of LLVM and TensorFlow's cannot share one.
PROGRAM = "import sys, tosa_converter_for_tflite.cli as cli; sys.exit(cli.main())"


class Tosa(Converter):
    packages = ("tosa-converter-for-tflite", "ai-edge-litert")
    extra = "iree,litert"
    sources = (Format.TFLITE,)
    produces = Format.TOSA
    declines = (r"(?i)failed to legalize|illegal operations still remain|\bnot supported|\bunsupported\b",)

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        signature, parsed = model.signature(), tflite_model.parse(model)
        root = tflite_model.schema.Model.GetRootAs(model.read(), 0)
        graph = parsed.subgraphs[tflite_model.subgraph_index(root, signature)]
        # Arguments and results follow the subgraph's lists. Without signatures it is "main".
        indices = {name: index for index, name in enumerate(tflite_model.tensor_names(graph))}
        graph.inputs = [indices[spec.tensor] for spec in signature.inputs]
        graph.outputs = [indices[spec.tensor] for spec in signature.outputs]
        parsed.signatureDefs = None
        if all(op not in model.ops for op in ("IF", "WHILE")):
            parsed.subgraphs = [graph]
        elif graph is not parsed.subgraphs[0]:
            raise Unsupported("in a model with control flow, only the first entry point can be converted")
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "model.tflite"), Path(folder, "model.mlirbc")
            source.write_bytes(tflite_model.serialize(parsed))
            command = [sys.executable, "-c", PROGRAM, str(source), "--bytecode", "-o", str(result)]
            run_tool("tosa-converter-for-tflite", command)
            content = result.read_bytes()
        return replace(
            model, format=Format.TOSA, content=content, signatures=(replace(signature, symbol="main"),)
        )
