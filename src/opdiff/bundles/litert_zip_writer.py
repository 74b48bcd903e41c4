"""Writes the zip that LiteRT's C++ test driver reads."""

import html
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from opdiff.bundles import driver_text
from opdiff.bundles.export import Item, Packaged, Writer, cannot_hold, file_name
from opdiff.core.case import Call
from opdiff.core.frameworks import lazy
from opdiff.core.model import Format, Model
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors, as_dtype
from opdiff.engine import registry
from opdiff.engine.lab import Lab
from opdiff.formats import graphdef, tflite_model
from opdiff.suites.values import Uniform, generator

MANIFEST = "manifest.txt"
# With `_tests.txt`, a name must fit the 255 bytes that file systems allow.
_LONGEST_NAME = 245


def label_of(suite: str, params: Mapping[str, str]) -> str:
    """As LiteRT's generator labels a case, less the folder. Known bugs are patterns on this."""
    return f"{suite.replace('/', '_')}_" + ",".join(f"{key}={params[key]}" for key in sorted(params))


@dataclass(frozen=True)
class LiteRTZipWriter(Writer):
    """The driver wants a slash in each label, so every file is in `folder`."""

    folder: str
    save_graphs: bool = False

    def package(self, lab: Lab, item: Item) -> Packaged:
        if len(entries := {call.entry for call in item.calls}) > 1:
            raise cannot_hold("LiteRT's driver calls only one entry point")
        model = lab.call(_with_default_signature, item.model, entries.pop())
        signature = model.signature()
        if any('"' in spec.name for spec in signature.inputs + signature.outputs):
            raise cannot_hold("LiteRT's driver cannot read a name that holds a quotation mark")
        calls = [_values(lab, item, model, call) for call in item.calls]
        params = dict(item.info.params)
        if registry.with_case_options(item.target, item.info.options).quantized_mode in ("int8", "int16x8"):
            # The driver picks its thresholds by these words.
            params["fully_quantize"] = "True"
        label = re.sub(r"\s", "", label_of(item.info.suite, params))
        usable = len(label.encode()) <= _LONGEST_NAME and not re.search(r'["/\\]', label) and item.info.params
        name = label if usable else file_name(item.info.id)
        path = f"{self.folder}/{name}"
        files = {
            f"{path}.bin": model.read(),
            f"{path}.inputs": driver_text.inputs_text(calls).encode(),
            f"{path}_tests.txt": driver_text.tests_text(f"{name}.bin", calls).encode(),
        }
        if self.save_graphs and item.source.format == Format.GRAPHDEF:
            files[f"{path}.pbtxt"] = lab.call(_graph_text, item.source)
        return Packaged(files, path if usable else f"{path} {self.folder}/{label}")

    def finish(self, records: Sequence[str], results: Sequence[Result]) -> Mapping[str, bytes]:
        suites: dict[str, list[Result]] = defaultdict(list)
        for result in results:
            suites[result.suite.replace("/", "_")].append(result)
        reports = {
            f"report_{suite}.html" if len(suites) > 1 else "report.html": _report(suite, members)
            for suite, members in suites.items()
        }
        return {**reports, MANIFEST: "".join(f"{line}\n" for line in records).encode()}


def _with_default_signature(model: Model, entry: str) -> Model:
    """The driver reaches tensors only through the signature `serving_default`."""
    schema, signature = tflite_model.schema, model.signature(entry)
    parsed = tflite_model.parse(model)
    subgraph = tflite_model.subgraph_index(schema.Model.GetRootAs(model.read(), 0), signature)
    names = tflite_model.tensor_names(parsed.subgraphs[subgraph])
    inputs, outputs = (
        [schema.TensorMapT(spec.name, names.index(spec.tensor)) for spec in specs]
        for specs in (signature.inputs, signature.outputs)
    )
    parsed.signatureDefs = [schema.SignatureDefT(inputs, outputs, tflite_model.DEFAULT_SIGNATURE, subgraph)]
    return replace(tflite_model.from_bytes(tflite_model.serialize(parsed)), stateful=model.stateful)


def _values(lab: Lab, item: Item, model: Model, call: Call) -> tuple[Tensors, Tensors]:
    assert call.expectations is not None
    inputs = {spec.name: call.inputs[spec.name] for spec in model.signature().inputs}
    if "io" not in item.target.options:
        return inputs, {name: each.value for name, each in call.expectations.items()}
    # With integer inputs and outputs, an accelerator is held to the reference kernels over the whole range.
    for spec in model.signature().inputs:
        if (dtype := as_dtype(spec.dtype)) != inputs[spec.name].dtype:
            rng = generator(item.info.id, spec.name)
            inputs[spec.name] = Uniform(-(2**15), 2**15)(rng, inputs[spec.name].shape, dtype)
    return inputs, lab.run(model, Target("litert", {"reference": ""}), [Call(inputs)]).outputs[0]


def _graph_text(model: Model) -> bytes:
    return str(lazy("google.protobuf.text_format").MessageToString(graphdef.parse(model))).encode()


def _report(suite: str, results: Sequence[Result]) -> bytes:
    def row(cells: Sequence[str], tag: str = "td") -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>\n"

    def outcome(result: Result) -> list[str]:
        if result.stage in (Stage.BUILD, Stage.REFERENCE):
            return ["FAILED", "NOTRUN"]
        return ["SUCCESS", "SUCCESS" if result.verdict is Verdict.PASS else "FAILED"]

    rows = (row([label_of(suite, each.params), *outcome(each), each.message]) for each in results)
    head = f'<!doctype html>\n<meta charset="utf-8">\n<title>Conversion of {html.escape(suite)}</title>\n'
    titles = row(["Case", "TensorFlow", "Converter", "Message"], "th")
    return f"{head}<table border>\n{titles}{''.join(rows)}</table>\n".encode()
