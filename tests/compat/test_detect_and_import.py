import importlib
import json
import sys

import pytest

from opdiff.compat.detect import loader_for
from opdiff.compat.importing import attribute_set, module_of, provided


@pytest.mark.parametrize(
    ("source", "harness"),
    [
        (b"from tflite.testing.zip_test_utils import make_zip_of_tests", "litert"),
        (b"from tensorflow.lite.testing import zip_test_utils as z", "litert"),
        (b"\xef\xbb\xbfimport os\r\nimport tflite.testing.zip_test_utils\r\n", "litert"),
        (b"def f():\n  from iree.tf.support import tf_test_utils\nraise SystemExit", "iree"),
        (b"# coding: latin-1\n# \xe9\nimport onnx_tf.backend as b", "onnx_tf"),
        (b"import onnx_tflite, iree.runtime, tflite", None),
        (b"# import onnx_tf\ntext = 'import onnx_tf'", None),
        (b"from .onnx_tf import backend", None),
        (b"import onnx_tf\ndef broken(", None),
        (b"\x00\xff", None),
    ],
)
def test_a_file_is_known_by_its_imports(tmp_path, source, harness):
    path = tmp_path / "tests.py"
    path.write_bytes(source)
    assert loader_for(path) == (harness and f"opdiff.compat.{harness}.loader:load")


def test_provided_modules_leave_no_trace_after_an_error(tmp_path):
    (tmp_path / "child.py").write_text("VALUE = 3")
    modules = {"absent.inner.leaf": module_of("leaf", __path__=[str(tmp_path)]), "json.more": module_of("m")}
    with pytest.raises(KeyError), provided(modules):
        assert importlib.import_module("absent.inner.leaf.child").VALUE == 3
        assert json.more is modules["json.more"]
        raise KeyError
    assert not [name for name in sys.modules if name.startswith(("absent", "json.more"))]
    assert not hasattr(json, "more")


def test_an_installed_module_is_hidden_and_comes_back():
    decoder = sys.modules["json.decoder"]
    with provided({"json": module_of("json")}), pytest.raises(ModuleNotFoundError):
        importlib.import_module("json.decoder")
    assert (sys.modules["json"], sys.modules["json.decoder"]) == (json, decoder)


def test_an_attribute_gets_its_value_back():
    module = module_of("m", old=1)
    with attribute_set(module, "old", 2), attribute_set(module, "new", 3):
        assert (module.old, module.new) == (2, 3)
    assert module.old == 1
    assert not hasattr(module, "new")
