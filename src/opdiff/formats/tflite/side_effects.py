"""What a TFLite model would do besides computing."""

from collections.abc import Iterator

from opdiff.core.model import Model, Signature
from opdiff.formats.tensorflow.side_effects import of_operator
from opdiff.formats.tflite import tflite_model


def side_effects(model: Model) -> dict[str, str]:
    """Only a Flex operator, which is TensorFlow's own, can have any."""
    content = model.read()
    if b"Flex" not in content:
        return {}
    root, parsed = tflite_model.schema.Model.GetRootAs(content, 0), tflite_model.parse(model)
    names = tflite_model.operator_names(root)

    def effects(signature: Signature) -> Iterator[str]:
        for subgraph in tflite_model.reached_subgraphs(parsed, tflite_model.subgraph_index(root, signature)):
            for operator in parsed.subgraphs[subgraph].operators or ():
                op = names[operator.opcodeIndex].removeprefix("Flex")
                attributes = b"" if operator.customOptions is None else bytes(operator.customOptions)
                names_file = op.startswith("CacheDataset") or b"file://" in attributes
                yield f"{op} writes files" if names_file else of_operator(op)

    return {each.name: max(effects(each), default="") for each in model.signatures}
