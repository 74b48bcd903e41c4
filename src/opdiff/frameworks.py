"""Importing frameworks late, quietly and without telemetry."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

THREADS_VARIABLE = "OPDIFF_THREADS"
THREAD_VARIABLES = (THREADS_VARIABLE, "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS")

# OpenVINO falls back to a silent stub when its module cannot be imported.
TELEMETRY_MODULES = ("openvino_telemetry",)
# What a reproducer's script sets too.
SCRIPT_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    # oneDNN changes which cases TensorFlow rejects.
    "TF_ENABLE_ONEDNN_OPTS": "0",
}
WORKER_ENVIRONMENT = {
    **SCRIPT_ENVIRONMENT,
    # OpenBLAS starts its threads on import, and a process with threads cannot fork safely.
    "OPENBLAS_NUM_THREADS": "1",
    # Once a worker has them, they would spin for 2^26 cycles beside the runtime's.
    "OPENBLAS_THREAD_TIMEOUT": "20",
    # glibc then reuses the memory of large tensors, which takes a third of the time of mapping it anew.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    # Its default, which it would otherwise read from a file while some suite is being recorded.
    "MALLOC_ARENA_MAX": str(8 * (os.cpu_count() or 1)),
    # Converters walk sets, and the same model must convert to the same bytes.
    "PYTHONHASHSEED": "0",
    "TF_CPP_MIN_LOG_LEVEL": "1",
    # The reference is the processor, and workers would each claim most of a GPU's memory.
    "JAX_PLATFORMS": "cpu",
}


# Native code reads these, and may build or compute otherwise for them.
NATIVE_VARIABLES = ("TF_", "XLA_", "KERAS_", "ONEDNN_", "DNNL_", "MKL_", "OPENBLAS_", "NPY_", "ONNX_", "LD_")
# Native functions that tell a suite of the world without reading a byte, by module. One with a pattern does
# so only for the operators that match it.
_OPERATORS = (
    r"File|(?<!Stateless)(Random|Multinomial|TruncatedNormal)|Dataset|Iterator|Timestamp|^__inference"
)
NATIVE_QUERIES = {
    "tensorflow.python.lib.io._pywrap_file_io": dict.fromkeys(
        ("FileExists", "GetChildren", "GetMatchingFiles", "IsDirectory", "Stat"), ""
    ),
    "tensorflow.python.pywrap_tfe": dict.fromkeys(("TFE_Py_FastPathExecute", "TFE_Py_Execute"), _OPERATORS),
}
# What a framework imports only if it is installed, and needs only beside that. It is half of the time.
UNNEEDED_IMPORTS = {"tensorflow": ("keras", "jax", "pandas", "scipy")}


def disable_telemetry() -> None:
    """Must run before ONNX Runtime or OpenVINO is imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for name in TELEMETRY_MODULES:
        sys.modules[name] = None  # type: ignore[assignment]


def threads() -> int:
    """This worker's share of the processor."""
    return int(os.environ.get(THREADS_VARIABLE, "1"))


def can_fork() -> bool:
    return sys.platform == "linux" and len(list(Path("/proc/self/task").iterdir())) == 1


class _LazyModule:
    def __init__(self, name: str) -> None:
        self.__name = name
        self.__module: Any = None

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__") and attribute != "__version__":
            raise AttributeError(attribute)
        if self.__module is None:
            disable_telemetry()
            self.__module = importlib.import_module(self.__name)
        return getattr(self.__module, attribute)

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name,)


def lazy(name: str) -> Any:
    """A stand-in for a module that imports it on first use, and that exists even if the module does not."""
    return _LazyModule(name)
