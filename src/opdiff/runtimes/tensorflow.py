"""TensorFlow on the CPU. Without options no graph optimizer runs, which makes it the reference."""

import functools
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from weakref import finalize

import numpy as np

from opdiff.core.errors import Unsupported
from opdiff.core.graph import Graph
from opdiff.core.model import Model, Signature, TensorSpec
from opdiff.core.plugins import PYTHON, Lines, Option, Session
from opdiff.core.target import Target
from opdiff.core.tensors import Array, Tensors, dtype_name
from opdiff.formats.names import Format
from opdiff.formats.tensorflow import graphdef, saved_model, script
from opdiff.frameworks import lazy, threads
from opdiff.runtimes.portable import PortableRuntime

tf = lazy("tensorflow")
xla = lazy("tensorflow.compiler.tf2xla.python.xla")

# Many of Grappler's fusions exist only with oneDNN, which is on or off for a whole process.
GRAPPLER_ENVIRONMENT = {"TF_ENABLE_ONEDNN_OPTS": "1"}


class TensorFlow(PortableRuntime):
    packages = ("tensorflow",)
    extra = "tensorflow"
    preload = ("tensorflow",)
    preload_on_demand = ("keras",)
    formats = (Format.GRAPHDEF, Format.SAVED_MODEL, Format.STABLEHLO)
    several_entries = True
    keeps_state = True
    options = (
        Option("grappler", "optimize the graph with Grappler and oneDNN, as tf.function does"),
        Option("xla", "compile with XLA"),
        PYTHON,
    )
    declines = (
        r"No OpKernel was registered",
        r"No registered '\w+' OpKernel",
        r"Could not find device for node",
        r"Detected unsupported operations",
        r"UnimplementedError|UNIMPLEMENTED",
        r"is not in the list of allowed values",
    )

    def load(self, model: Model, target: Target) -> Session:
        if "grappler" not in target.options:
            return super().load(model, target)
        python = target.options.get("python", sys.executable)
        session = self.open_in(model, target, python, **GRAPPLER_ENVIRONMENT)
        return self.with_versions(session, target)

    def open(self, model: Model, target: Target) -> Session:
        if model.format == Format.STABLEHLO:
            return _StableHloSession(model)
        if model.format == Format.GRAPHDEF and "xla" not in target.options:
            return _GraphSession(model, target)
        return _FunctionSession(model, target)

    def script(self, model: Model, target: Target) -> Lines | None:
        if model.format == Format.STABLEHLO:
            return None
        grappler = "grappler" in target.options
        return [
            f"os.environ.update({GRAPPLER_ENVIRONMENT!r})" if grappler else "",
            *script.as_saved_model(model),
            f"tf.config.optimizer.set_experimental_options({{'disable_meta_optimizer': {not grappler}}})",
            script.LOAD,
            "function = tf.function(function, jit_compile=True)" if "xla" in target.options else "",
            """
            with tf.device("/CPU:0"):
                given = function(**{key: tf.constant(arrays[name]) for name, key in inputs.items()})
            results = {name: given[key].numpy() for name, key in outputs.items()}
            """,
        ]

    def unoptimized(self, target: Target) -> Target | None:
        return target.without("grappler", "xla") if {"grappler", "xla"} & set(target.options) else None


class _Session(Session):
    def __init__(self, model: Model, target: Target) -> None:
        self.model = model
        self.optimizers = [name for name in ("grappler", "xla") if name in target.options]

    def facts(self, signature: Signature) -> Mapping[str, str]:
        return {"optimizer": ", ".join(self.optimizers) or "none"}


class _GraphSession(_Session):
    def __init__(self, model: Model, target: Target) -> None:
        super().__init__(model, target)
        self._graph = None if self.optimizers else _plain_graph(model)
        if self._graph is None:
            _ = self._session

    @functools.cached_property
    def _session(self) -> Any:
        config = tf.compat.v1.ConfigProto(
            device_count={"GPU": 0}, intra_op_parallelism_threads=threads(), inter_op_parallelism_threads=1
        )
        if "grappler" not in self.optimizers:
            config.graph_options.rewrite_options.disable_meta_optimizer = True
            # A second optimizer, older than Grappler, folds constants unless it is told not to.
            config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(graphdef.parse(self.model), name="")
        return tf.compat.v1.Session(graph=graph, config=config)

    def call(self, entry: str, inputs: Tensors) -> Tensors:
        signature = self.model.signature(entry)
        feeds = {spec.tensor: np.array(inputs[spec.name]) for spec in signature.inputs}
        if self._graph and all(_fits(spec, feeds[spec.tensor]) for spec in signature.inputs):
            # Only a session says that a graph is rejected, and why.
            with suppress(Exception), tf.device("/CPU:0"):
                values = self._graph.compute([spec.tensor for spec in signature.outputs], feeds)
                return {spec.name: _to_array(values[spec.tensor]) for spec in signature.outputs}
        outputs = self._session.run({spec.name: spec.tensor for spec in signature.outputs}, feeds)
        return {name: _to_array(value) for name, value in outputs.items()}


def _plain_graph(model: Model) -> Graph | None:
    """A small one whose kernels can be called one by one, in a fifth of the time that a session takes."""
    from opdiff.formats.tensorflow import graph

    with suppress(Exception):
        if graph.is_small(model) and (found := graph.open_graph(model, None)).is_all_that_runs():
            return found
    return None


def _fits(spec: TensorSpec, array: Array) -> bool:
    if dtype_name(array.dtype) != spec.dtype:
        return False
    return spec.shape in (None, array.shape) or graphdef.tensor_shape(spec).is_compatible_with(array.shape)


class _FunctionSession(_Session):
    def __init__(self, model: Model, target: Target) -> None:
        super().__init__(model, target)
        with suppress(RuntimeError):  # Raised if TensorFlow has started its threads already.
            tf.config.threading.set_intra_op_parallelism_threads(threads())
            tf.config.threading.set_inter_op_parallelism_threads(1)
        self.functions = {}
        with self._configured():
            if model.format == Format.GRAPHDEF:
                self.functions[model.signature().name] = _by_name(model)
            else:
                self._restore()

    def _restore(self) -> None:
        # Assets, such as a table's vocabulary, may be read at any time.
        files = ExitStack()
        finalize(self, files.close)
        self.restored = saved_model.load(files.enter_context(saved_model.folder(self.model)))
        for signature in self.model.signatures:
            function = self.restored.signatures[signature.symbol]
            if "xla" in self.optimizers:
                function = tf.function(function, jit_compile=True, autograph=False)
            self.functions[signature.name] = function

    def call(self, entry: str, inputs: Tensors) -> Tensors:
        specs = self.model.signature(entry).inputs
        with self._configured():
            tensors = {spec.name: tf.constant(inputs[spec.name], tf.as_dtype(spec.dtype)) for spec in specs}
            outputs = self.functions[entry](**tensors)
            return {name: _to_array(value.numpy()) for name, value in (outputs or {}).items()}

    @contextmanager
    def _configured(self) -> Iterator[None]:
        # The switch belongs to the process, which other targets share.
        before = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
        _disable_grappler("grappler" not in self.optimizers)
        try:
            with tf.device("/CPU:0"):
                yield
        finally:
            _disable_grappler(before)


class _StableHloSession(Session):
    """XLA, as a second implementation of what IREE compiles."""

    def __init__(self, model: Model) -> None:
        self.model, self.text = model, model.read().decode()
        if model.stateful or re.search(r"= (shape|tensor|arith|ml_program)\.", self.text):
            raise Unsupported("XLA reads only plain StableHLO, without variables or dynamic shapes")

    def call(self, entry: str, inputs: Tensors) -> Tensors:
        signature = self.model.signature(entry)
        if any(spec.is_static and spec.shape != inputs[spec.name].shape for spec in signature.inputs):
            raise Unsupported("XLA takes StableHLO for one shape of each input")
        module = re.sub(rf'@"?{re.escape(signature.symbol)}"?\(', "@main(", self.text)
        run = functools.partial(
            xla.call_module,
            version=xla.call_module_maximum_supported_version(),
            module=module,
            Tout=[tf.as_dtype(spec.dtype) for spec in signature.outputs],
            Sout=[None] * len(signature.outputs),
            platforms=["CPU"],
        )
        with tf.device("/CPU:0"):
            operands = [tf.constant(inputs[spec.name]) for spec in signature.inputs]
            results = tf.function(run, jit_compile=True, autograph=False)(operands)
        return {
            spec.name: _to_array(value.numpy())
            for spec, value in zip(signature.outputs, results, strict=True)
        }

    def facts(self, signature: Signature) -> Mapping[str, str]:
        return {"optimizer": "xla"}


def _disable_grappler(disabled: bool) -> None:
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": disabled})


def _by_name(model: Model) -> Any:
    function, signature = graphdef.as_xla_function(model), model.signature()

    def call(**inputs: Any) -> dict[str, Any]:
        outputs = function(*(inputs[spec.name] for spec in signature.inputs))
        return {spec.name: value for spec, value in zip(signature.outputs, outputs, strict=True)}

    return call


def _to_array(value: Any) -> Array:
    array = np.array(value, object if isinstance(value, bytes) else None)
    # The quantized types, such as qint8, are records of one integer.
    return array.view(array.dtype[0]) if array.dtype.names else array
