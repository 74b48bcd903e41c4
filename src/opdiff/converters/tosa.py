"""Arm's converter from TFLite to TOSA, which is how a TFLite model reaches IREE."""

import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from opdiff.converters.child import run_tool
from opdiff.core.errors import Unsupported
from opdiff.core.model import Model
from opdiff.core.plugins import Converter, Lines
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.formats.names import Format
from opdiff.formats.tflite import tflite_model

# A process of its own, since its copy of LLVM and TensorFlow's cannot share one.
PROGRAM = "import sys, tosa_converter_for_tflite.cli as cli; sys.exit(cli.main())"
_IN_ORDER = """
    import flatbuffers
    from ai_edge_litert.schema_py_generated import ModelT
    model, builder = ModelT.InitFromPackedBuf(Path(source).read_bytes(), 0), flatbuffers.Builder()
    graph, model.signatureDefs = model.subgraphs[0], None
    indices = {tensor.name.decode(): at for at, tensor in enumerate(graph.tensors)}
    graph.inputs, graph.outputs = ([indices[x] for x in side.values()] for side in (inputs, outputs))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    Path(source).write_bytes(builder.Output())
"""


class Tosa(Converter):
    packages = ("tosa-converter-for-tflite", "ai-edge-litert")
    own_packages = ("tosa-converter-for-tflite",)
    # The extra holds it only where it has wheels. Elsewhere pip says which there are.
    extra = "iree,litert" if sys.platform == "linux" and sys.version_info < (3, 14) else ""
    sources = (Format.TFLITE,)
    produces = Format.TOSA
    declines = (r"(?i)failed to legalize|illegal operations still remain|\bnot supported|\bunsupported\b",)

    def prepared(self, model: Model, target: Target) -> Model:
        return _alone(model)

    def script(self, model: Model, settings: Mapping[str, str]) -> Lines:
        run = f"""
            program = {PROGRAM!r}
            subprocess.run([sys.executable, "-c", program, source, "--bytecode", "-o", result], check=True)
        """
        # A model that was written is `prepared` already.
        return run if model.content else [_IN_ORDER, run]

    def convert(self, model: Model, settings: Mapping[str, str], calibration: Sequence[Tensors]) -> Model:
        signature = model.signature()
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "model.tflite"), Path(folder, "model.mlirbc")
            source.write_bytes(_alone(model).read())
            command = [sys.executable, "-c", PROGRAM, str(source), "--bytecode", "-o", str(result)]
            run_tool("tosa-converter-for-tflite", command)
            content = result.read_bytes()
        return replace(
            model, format=Format.TOSA, content=content, signatures=(replace(signature, symbol="main"),)
        )


def _alone(model: Model) -> Model:
    """With one function, "main", whose arguments and results are in the signature's order."""
    root = tflite_model.schema.Model.GetRootAs(model.read(), 0)
    entry = tflite_model.subgraph_index(root, model.signature())
    calls_others = len(tflite_model.reached_subgraphs(tflite_model.parse(model), entry)) > 1
    if calls_others and entry:
        raise Unsupported("of entry points that call other subgraphs, only the first can be converted")
    model = tflite_model.entry_first(model)
    signature, parsed = model.signature(), tflite_model.parse(model)
    graph = parsed.subgraphs[0]
    indices = {name: index for index, name in enumerate(tflite_model.tensor_names(graph))}
    graph.inputs = [indices[spec.tensor] for spec in signature.inputs]
    graph.outputs = [indices[spec.tensor] for spec in signature.outputs]
    if not calls_others:
        parsed.subgraphs = [graph]
    return replace(model, content=tflite_model.serialize(parsed))
