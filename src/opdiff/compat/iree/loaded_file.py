"""What an IREE test file finds around it while it runs, and no other code does."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import tensorflow as tf
from absl import app, flags
from absl.testing import absltest
from tensorflow.python.platform import googletest

from opdiff.compat.importing import attribute_set, module_of, provided
from opdiff.compat.iree import tf_test_utils, tf_utils, tracing
from opdiff.compat.unittests import run_main_block
from opdiff.core.errors import UsageError, unknown
from opdiff.suites.files import run_file

_KERAS_2 = "tf_keras.api._v2.keras"


class LoadedFile:
    """A file that has been run up to `tf.test.main()`, with its flags parsed.

    `settings` are the file's own flags that were given, and `selected` the arguments that are no flags.
    """

    def __init__(self, path: Path, arguments: Sequence[str]) -> None:
        self._path = path
        self._flags = _harness_flags()
        harness = set(self._flags)
        with self.active(), attribute_set(app, "run", self._call_main):
            self.module = self._run_defining_flags()
            self.selected = self._parse(arguments)
            run_main_block(self.module, googletest, absltest)
        own = (self._flags[name] for name in sorted(set(self._flags) - harness))
        self.settings = {flag.name: flag.value for flag in own if flag.value != flag.default}

    @contextmanager
    def active(self) -> Iterator[None]:
        with ExitStack() as undo:
            support = {"tf_test_utils": tf_test_utils, "tf_utils": tf_utils, "trace_utils": tracing}
            undo.enter_context(provided({f"iree.tf.support.{name}": each for name, each in support.items()}))
            _use_keras_2(undo)
            undo.callback(tf.random.set_seed, None)
            undo.callback(self._withdraw_flags)
            flags.FLAGS.append_flag_values(self._flags)
            flags.FLAGS.mark_as_parsed()
            tf_utils.set_random_seed()
            yield

    def _withdraw_flags(self) -> None:
        for name in set(self._flags) & set(flags.FLAGS):
            delattr(flags.FLAGS, name)

    def _run_defining_flags(self) -> ModuleType:
        before = set(flags.FLAGS)
        try:
            return run_file(self._path)
        finally:
            for name in set(flags.FLAGS) - before:
                if self._defined_here(name):
                    self._flags[name] = flags.FLAGS[name]

    def _defined_here(self, flag: str) -> bool:
        """A library that stays imported keeps its flags, since it will not define them again."""
        definer = sys.modules.get(flags.FLAGS.find_module_defining_flag(flag))
        return definer is None or getattr(definer, "__file__", None) == str(self._path.resolve())

    def _parse(self, arguments: Sequence[str]) -> list[str]:
        try:
            return list(self._flags([str(self._path), *arguments])[1:])
        except flags.UnrecognizedFlagError as error:
            known = (f"--{name}" for name in self._flags)
            raise UsageError(f"{self._path}: {unknown('flag', f'--{error.flagname}', known)}") from error
        except flags.Error as error:
            raise UsageError(f"{self._path}: {error}") from error

    def _call_main(self, main: Callable[[list[str]], object], *args: object, **kwargs: object) -> None:
        main([str(self._path)])


def _harness_flags() -> Any:
    """Files may read them. It is the command line that acts on them (see flags.py)."""
    values = flags.FlagValues()
    # Some files refuse to run with more or less than one backend, and a case runs on one at a time.
    flags.DEFINE_list("target_backends", ["tf"], "As -t.", flag_values=values)
    flags.DEFINE_string("reference_backend", "tf", "As --reference.", flag_values=values)
    flags.DEFINE_string("artifacts_dir", None, "Where to keep models and values.", flag_values=values)
    for name, default in (("summarize", True), ("log_all_traces", False), ("capture_crash_reproducer", True)):
        flags.DEFINE_bool(name, default, "Has no effect.", flag_values=values)
    return values


def _use_keras_2(undo: ExitStack) -> None:
    """These files predate Keras 3. TensorFlow's own switch would hold for the whole process."""
    installed = importlib.util.find_spec("tf_keras")
    if installed is None or "TF_USE_LEGACY_KERAS" in os.environ:
        return

    def member(name: str) -> Any:
        if name.startswith("__") and name not in ("__version__", "__internal__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(_KERAS_2), name)

    folder = Path(str(installed.origin)).parent.joinpath(*_KERAS_2.split(".")[1:])
    keras = module_of("tensorflow.keras", __getattr__=member, __path__=[str(folder)])
    undo.enter_context(provided({"tensorflow.keras": keras, "tensorflow.compat.v2.keras": keras}))
    undo.enter_context(attribute_set(tf.compat.v1, "keras", keras))
