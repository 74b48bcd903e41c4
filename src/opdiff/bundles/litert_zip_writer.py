"""Writes the zip that LiteRT's C++ test driver reads."""

import hashlib
import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opdiff.bundles import driver_answers, driver_text
from opdiff.bundles.export import Item, Packaged, Writer, cannot_hold, file_name
from opdiff.bundles.fixed_answers import require_fixed_answers
from opdiff.bundles.litert_zip_contents import MANIFEST, MARK, TESTS, sizes_file
from opdiff.compat.litert.options import tolerance_of_label
from opdiff.core.case import CaseInfo
from opdiff.core.model import Model, Signature
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.core.tensors import Tensors
from opdiff.engine import registry
from opdiff.engine.executor import Executor
from opdiff.formats.names import Format
from opdiff.formats.tensorflow import graphdef
from opdiff.formats.tflite import tflite_model
from opdiff.frameworks import lazy

# With `_tests.txt`, a name must fit the 255 bytes that file systems allow.
_LONGEST_NAME = 245
_DTYPES = re.compile(r"bool|string|u?int(8|16|32|64)|b?float16|float(32|64)|complex(64|128)")
# Its text has no escapes, and takes a brace or a colon for syntax even in quotation marks.
_UNREADABLE_NAME = re.compile(r'["\r\n]|\A[{}:]\Z')


def label_of(suite: str, params: Mapping[str, str]) -> str:
    """As LiteRT's generator labels a case, less the folder. Known bugs are patterns on this."""
    return f"{suite.replace('/', '_')}_" + ",".join(f"{key}={params[key]}" for key in sorted(params))


def _label(info: CaseInfo, target: Target) -> str:
    params = dict(info.params)
    if registry.for_case(target, info).quantized_mode in ("int8", "int16x8"):
        # The driver picks its thresholds by these words.
        params["fully_quantize"] = "True"
    return re.sub(r"\s", "", label_of(info.suite, params))


def _test_name(label: str) -> bytes:
    """As the driver names a test, in one case since some file systems know only one."""
    return re.sub(rb"\W", b"_", re.split(r"[/\\]", label)[-1].encode()).lower()


@dataclass(frozen=True)
class _Record:
    line: str
    sizes: Mapping[str, int]


class LiteRTZipWriter(Writer):
    """The driver wants a slash in each label, so every file is in `folder`."""

    def __init__(
        self, folder: str, cases: Iterable[tuple[CaseInfo, Target]], save_graphs: bool = False
    ) -> None:
        self.folder = folder
        self.save_graphs = save_graphs
        names = {info.id: _test_name(_label(info, target)) for info, target in cases}
        counts = Counter(names.values())
        self._distinct = {case for case, name in names.items() if counts[name] == 1}

    def package(self, executor: Executor, item: Item) -> Packaged:
        if len(entries := {call.entry for call in item.calls}) > 1:
            raise cannot_hold("LiteRT's driver calls only one entry point")
        require_fixed_answers(executor, item, "LiteRT's driver")
        model = executor.call(_with_default_signature, item.model, _distinct_outputs(item, entries.pop()))
        _require_readable(model.signature())
        label = _label(item.info, item.target)
        if item.info.id not in self._distinct:
            # Two tests of one name abort the driver.
            label += f",id={hashlib.sha256(item.info.id.encode()).hexdigest()[:10]}"
        calls = driver_answers.calls_for(executor, item, model, tolerance_of_label(label))
        _require_runnable(model, calls)
        usable = len(label.encode()) <= _LONGEST_NAME and not re.search(r'["/\\]', label) and item.info.params
        name = label if usable else file_name(item.info.id)
        path = f"{self.folder}/{name}"
        files = {
            f"{path}.bin": model.read(),
            f"{path}.inputs": driver_text.inputs_text(calls).encode(),
            f"{path}{TESTS}": driver_text.tests_text(f"{name}.bin", calls, model.stateful).encode(),
        }
        if self.save_graphs and item.source.format == Format.GRAPHDEF:
            files[f"{path}.pbtxt"] = executor.call(_graph_text, item.source)
        line = path if usable else f"{path} {self.folder}/{label}"
        return Packaged(files, _Record(line, {name: len(content) for name, content in files.items()}))

    def finish(self, records: Sequence[_Record], results: Sequence[Result]) -> Mapping[str, bytes]:
        suites: dict[str, list[Result]] = defaultdict(list)
        for result in results:
            suites[result.suite.replace("/", "_")].append(result)
        reports = {
            f"report_{suite}.html" if len(suites) > 1 else "report.html": _report(suite, members)
            for suite, members in suites.items()
        }
        files = {**reports, MANIFEST: "".join(f"{record.line}\n" for record in records).encode()}
        sizes = {name: size for record in records for name, size in record.sizes.items()}
        return files | sizes_file(sizes | {name: len(content) for name, content in files.items()})


def _distinct_outputs(item: Item, entry: str) -> Signature:
    """The signature with one output for each tensor, since the driver rejects a second expectation."""
    signature = item.model.signature(entry)
    first = {spec.tensor: spec for spec in reversed(signature.outputs)}
    for spec in signature.outputs:
        kept = first[spec.tensor].name
        for expected in (call.expectations or {} for call in item.calls if kept != spec.name):
            one, other = (driver_text.format_values(expected[name].value) for name in (kept, spec.name))
            if one != other:
                raise cannot_hold(f"the converter made one tensor of {kept} and {spec.name}, which differ")
    return replace(signature, outputs=tuple(spec for spec in signature.outputs if first[spec.tensor] is spec))


def _require_readable(signature: Signature) -> None:
    for spec in signature.inputs + signature.outputs:
        if _UNREADABLE_NAME.search(spec.name):
            raise cannot_hold(f"LiteRT's driver cannot read the name {spec.name!r}")
        if not _DTYPES.fullmatch(spec.dtype):
            raise cannot_hold(f"LiteRT's driver cannot read {spec.dtype} values")


def _require_runnable(model: Model, calls: Sequence[tuple[Tensors, Tensors]]) -> None:
    shapes = [driver_text.input_shapes(inputs) for inputs, _ in calls]
    if model.stateful and any(each != shapes[0] for each in shapes):
        raise cannot_hold("LiteRT's driver resets a model's state when the shape of an input changes")
    for value in (value for call in calls for tensors in call for value in tensors.values()):
        if value.dtype.kind == "c":
            parts = np.abs([value.real, value.imag])
            # It reads these with std::stof, which throws on an underflow.
            if ((parts > 0) & (parts < np.finfo(value.dtype).smallest_normal)).any():
                raise cannot_hold("LiteRT's driver cannot read a complex number with a subnormal part")


def _with_default_signature(model: Model, signature: Signature) -> Model:
    """The driver reaches tensors only through the signature `serving_default`."""
    schema = tflite_model.schema
    parsed = tflite_model.parse(model)
    subgraph = tflite_model.subgraph_index(schema.Model.GetRootAs(model.read(), 0), signature)
    names = tflite_model.tensor_names(parsed.subgraphs[subgraph])
    inputs, outputs = (
        [schema.TensorMapT(spec.name, names.index(spec.tensor)) for spec in specs]
        for specs in (signature.inputs, signature.outputs)
    )
    parsed.signatureDefs = [schema.SignatureDefT(inputs, outputs, tflite_model.DEFAULT_SIGNATURE, subgraph)]
    return replace(tflite_model.from_bytes(tflite_model.serialize(parsed)), stateful=model.stateful)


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
    title = f"<title>Conversion of {html.escape(suite)}</title>"
    head = f'<!doctype html>\n<meta charset="utf-8">\n{MARK}\n{title}\n'
    titles = row(["Case", "TensorFlow", "Converter", "Message"], "th")
    return f"{head}<table border>\n{titles}{''.join(rows)}</table>\n".encode()
