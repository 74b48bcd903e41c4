"""What each format says that its operators mean, and what the judge makes of that."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import parser

import opdiff.judge
from opdiff import catalog
from opdiff.core.case import Call
from opdiff.core.graph import Graph, Node
from opdiff.core.model import Signature, TensorSpec
from opdiff.core.model_format import open_graph
from opdiff.core.semantics import Function, Open, Semantics
from opdiff.engine.expect import expectations
from opdiff.formats.onnx import onnx_model
from opdiff.formats.onnx.semantics import DOMAINS
from opdiff.formats.operator_table import Use
from opdiff.formats.tensorflow.semantics import OPERATORS
from opdiff.formats.tflite.semantics import BUILTINS
from opdiff.frameworks import lazy
from opdiff.judge.budget import for_graph
from opdiff.judge.operators import RULES

tf = lazy("tensorflow")
schema = lazy("ai_edge_litert.schema_py_generated")
X = np.linspace(-2, 2, 24, dtype=np.float32).reshape(2, 3, 4)

# These get the generic rule. Give a new operator a row in its format's table, or else list it here.
ONNX_WITHOUT = {
    "": """AffineGrid Attention BlackmanWindow CausalConvWithState DFT DeformConv DequantizePacked Det
        GeGLU GridSample GroupedMatMul HammingWindow HannWindow ImageDecoder LinearAttention LogCumSumExp
        MelWeightMatrix NegativeLogLikelihoodLoss NonMaxSuppression QLinearConv QLinearMatMul
        RotaryEmbedding STFT SequenceMap SwiGLU TfIdfVectorizer""",
    "ai.onnx.ml": """CastMap DictVectorizer FeatureVectorizer Imputer LinearClassifier LinearRegressor
    Normalizer SVMClassifier SVMRegressor Scaler""",
    "ai.onnx.preview": "FlexAttention",
    "ai.onnx.preview.training": "Adagrad Adam Gradient Momentum",
}
TFLITE_WITHOUT = """BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN CALL CALL_ONCE CONCAT_EMBEDDINGS
CUSTOM DELEGATE EMBEDDING_LOOKUP_SPARSE HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_LOOKUP
HASHTABLE_SIZE LSH_PROJECTION LSTM NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5
PLACEHOLDER_FOR_GREATER_OP_CODES REDUCE_WINDOW RFFT2D RNN SKIP_GRAM SVDF UNIDIRECTIONAL_SEQUENCE_LSTM
UNIDIRECTIONAL_SEQUENCE_RNN"""
STABLEHLO_WITHOUT = """ABS ADD AND BROADCAST_IN_DIM CASE CBRT CLAMP COMPARE COMPOSITE CONCATENATE CONVERT
CONVOLUTION COSINE CUSTOM_CALL DIVIDE DOT_GENERAL DYNAMIC_SLICE DYNAMIC_UPDATE_SLICE EXPONENTIAL FLOOR
GATHER IOTA LOG LOGISTIC MAXIMUM MINIMUM MULTIPLY NEGATE OR PAD POWER REDUCE REDUCE_WINDOW REMAINDER RESHAPE
RNG_BIT_GENERATOR RSQRT SCATTER SELECT SHIFT_LEFT SLICE SORT SUBTRACT TANH TRANSPOSE WHILE"""
TENSORFLOW_WITHOUT = """AssignAddVariableOp AssignSubVariableOp CropAndResize DenseBincount Dilation2D FFT
FFT2D HashTable HashTableV2 IFFT IRFFT LookupTableFindV2 LookupTableSizeV2 NonMaxSuppression
NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5 RFFT RFFT2D
ResourceScatterAdd SparseSoftmaxCrossEntropyWithLogits TensorListStack TensorScatterSub"""


def without_semantics(table, names):
    return {name for name in names if not table or table.functions([name]) == {Function.UNKNOWN}}


def builtins():
    return {name for name in vars(schema.BuiltinOperator) if name.isupper()}


def test_every_function_has_a_rule():
    assert RULES.keys() == set(Function)


def test_the_onnx_operators_without_semantics():
    schemas = onnx.defs.get_all_schemas_with_history()
    names = {each.domain: {s.name for s in schemas if s.domain == each.domain} for each in schemas}
    found = {domain: without_semantics(DOMAINS.get(domain), own) for domain, own in names.items()}
    assert found == {domain: set(listed.split()) for domain, listed in ONNX_WITHOUT.items()}
    for each in lazy("onnxruntime").capi.onnxruntime_pybind11_state.get_all_operator_schema():
        names.setdefault(each.domain, set()).add(each.name)
    assert not {name for domain, table in DOMAINS.items() for name in table.names - names[domain]}


def test_the_tflite_builtins_without_semantics():
    listed = {*TFLITE_WITHOUT.split(), *(f"STABLEHLO_{name}" for name in STABLEHLO_WITHOUT.split())}
    assert without_semantics(BUILTINS, builtins()) == listed
    assert not BUILTINS.names - builtins()


def test_the_tensorflow_operators_without_semantics():
    """Of those in the catalog, and those that a TFLite builtin is named after."""
    known = {*dir(tf.raw_ops), "XlaDynamicUpdateSlice"}
    cases = [case for name in catalog.names()["tf"] for case in catalog.load(catalog.source(name))]
    stems = {re.sub(r"_V\d$", "", name).replace("_", "") for name in builtins()}
    used = {op for case in cases for op in case.info.ops}
    used |= {op for op in known if re.sub(r"V\d$", "", op).upper() in stems}
    assert without_semantics(OPERATORS, used) == set(TENSORFLOW_WITHOUT.split())
    assert not OPERATORS.names - known


def test_the_judge_reads_neither_names_nor_attributes():
    sources = Path(opdiff.judge.__file__).parent.glob("*.py")
    assert [each.name for each in sources if re.search(r"\.(ops?|attributes)\b", each.read_text())] == []


def parsed(text, opset=20):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "own": 1]>'
    return onnx_model.from_proto(parser.parse_model(f"{header} {text}"))


def expected(model, inputs, outputs=None):
    outputs = outputs or open_graph(model).run(inputs)
    return expectations(model, [Call(inputs)], [outputs], None, lambda calls: [])[0]


@pytest.mark.parametrize("domain", ["own", ""])
def test_a_local_function_is_not_the_operator_of_its_name(domain):
    model = parsed(f"""g (float[2, 3, 4] x) => (float[2, 3, 4] y, float[2, 3, 4] z) {{
        r = {domain and "own."}Relu(x)  y = Neg(r)  z = Neg(x) }}
        <domain: "{domain}", opset_import: ["": 20]> Relu (a) => (b) {{ b = Exp(a) }}""")
    found = expected(model, {"x": X})
    assert (found["y"].rule, found["y"].notes) == ("budget", ())
    assert (found["z"].rule, found["z"].notes) == ("exact", ())


def test_a_custom_operator_that_nothing_runs_is_not_exact_and_the_result_says_why():
    model = parsed("g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = own.Relu(x) }")
    found = expected(model, {"x": X}, {"y": np.exp(X)})["y"]
    assert found.rule == "budget (precision only)"
    assert [note for note in found.notes if "not derived operator by operator: Relu" in note]


@pytest.mark.parametrize(("opset", "contested"), [(11, 2), (13, 0)])
def test_an_old_hardmax_has_rivals_along_all_later_axes(opset, contested):
    model = parsed("g (float[1, 2, 2] x) => (float[1, 2, 2] y) { e = Exp(x)  y = Hardmax(e) }", opset)
    found = expected(model, {"x": np.float32([[[0.5, 0.1], [0.2, 0.5]]])})["y"]
    assert np.count_nonzero(found.allowed >= 1) == contested


def test_an_old_batch_normalization_trains_if_it_gives_its_statistics():
    found = [DOMAINS[""].semantics("BatchNormalization", Use({}, 9, count)).function for count in (1, 5)]
    assert found == [Function.BATCH_NORM, Function.BATCH_NORM_TRAINING]


class OneCall(Graph):
    """A format of which the judge has never heard."""

    def __init__(self, call, semantics):
        self.call, self.constants = call, {}
        x, y = (TensorSpec(name, "float32", None, name) for name in "xy")
        self.signature = Signature("main", (x,), (y,))
        self.nodes = [Node("y", "mystery", ("x",), ("y",), semantics=semantics)]

    def evaluate(self, node, inputs):
        return [np.asarray(self.call(*inputs))]

    def extract(self, *arguments, **options):
        raise NotImplementedError

    def budget(self, value):
        return for_graph(self, {"x": value}, self.run({"x": value}))["y"]


def test_semantics_alone_decide_the_budget():
    assert OneCall(np.transpose, Semantics(Function.MOVE)).budget(X).allowed is None
    known, unknown = (OneCall(np.exp, each).budget(X) for each in (Semantics(Function.EXP), Semantics()))
    assert (known.allowed > 0).all()
    assert (known.allowed < unknown.allowed).all()
    assert (known.notes, unknown.notes) == ((), ("budget: the generic rule was used for mystery",))


@pytest.mark.parametrize(
    ("conditions", "rule"), [(Open.NEVER, "exact"), (Open.OVERFLOW, "exact where specified")]
)
def test_a_result_is_open_only_where_its_format_says_so(conditions, rule):
    assert OneCall(np.square, Semantics(Function.SQUARE, conditions)).budget(np.int8([3, 100])).rule == rule
