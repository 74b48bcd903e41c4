"""ONNX Runtime, made to go wrong in a chosen way (`-t faulty:segfault`) on inputs of several elements."""

import ctypes
import itertools
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import opdiff
from opdiff.runtimes.onnxruntime import OnnxRuntime

_kept = []
_calls = itertools.count()


def _segfault(value):
    os.write(2, b"native last words \xff\x1b[2J\n")
    ctypes.string_at(0)


def _hang(value):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    if path := os.environ.get("FAULTY_PIDS"):
        with Path(path).open("a") as file:
            file.write(f"{os.getpid()} {child.pid}\n")
    time.sleep(600)


def _allocate(value):
    for _ in range(100):
        _kept.append(np.ones(20 << 20, np.uint8))
        time.sleep(0.02)
    return value


def _raise(error):
    raise error


FAULTS = {
    "segfault": _segfault,
    "abort": lambda value: os.abort(),
    "exit": lambda value: os._exit(3),
    "hang": _hang,
    "slow": lambda value: time.sleep(1) or value,
    "allocate": _allocate,
    "raise": lambda value: _raise(RuntimeError("out of cheese")),
    "decline": lambda value: _raise(opdiff.Unsupported("no such kernel")),
    "erf": lambda value: _raise(opdiff.Unsupported("no kernel for Erf(13)")),
    "shape": lambda value: value[np.newaxis],
    "dtype": lambda value: value.astype(np.float64),
    "value": lambda value: value * np.float32(1.001),
    "once": lambda value: value if next(_calls) else -value,
    "sign": lambda value: -value,
    "finite": np.nan_to_num,
    "spoilt": lambda value: value,
    "nan": lambda value: value * np.float32("nan"),
}


class FaultySession(opdiff.Session):
    def __init__(self, session, fault):
        self.session, self.fault = session, fault

    def call(self, entry, inputs):
        os.write(2, b"faulty was called\n")
        outputs = self.session.call(entry, inputs)
        if self.fault is None or all(array.size == 1 for array in inputs.values()):
            return outputs
        if self.fault is FAULTS["spoilt"] and not all(np.isfinite(each).all() for each in inputs.values()):
            return {name: value + 1 for name, value in outputs.items()}
        return {name: self.fault(value) for name, value in outputs.items()}

    def facts(self, signature):
        return {"pid": str(os.getpid())}


class Faulty(opdiff.Runtime):
    formats = ("onnx",)
    options = (
        *(opdiff.Option(name, name, group="fault") for name in FAULTS),
        opdiff.Option("no-opt", "without the fault"),
        opdiff.Option("optimizing", "has an optimizer, in which the fault is"),
    )

    def load(self, model, target):
        fault = next((FAULTS[name] for name in target.options if name in FAULTS), None)
        session = OnnxRuntime().load(model, opdiff.Target("onnxruntime"))
        return FaultySession(session, None if "no-opt" in target.options else fault)

    def unoptimized(self, target):
        return target.with_option("no-opt") if "optimizing" in target.options else None
