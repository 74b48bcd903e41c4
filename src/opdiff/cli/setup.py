"""opdiff setup: creates the environment of a converter that cannot share ours."""

import argparse
import subprocess
import sys

from opdiff.converters import onnx2tf
from opdiff.core.errors import UsageError

STARTED = "opdiff-started"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tool", type=str.lower, choices=["onnx2tf"], help="what to set up")
    parser.epilog = f"It goes into {onnx2tf.folder()}, or where {onnx2tf.FOLDER_VARIABLE} says."


def run(args: argparse.Namespace) -> int:
    folder = onnx2tf.folder()
    if f"onnx2tf=={onnx2tf.version()}" != onnx2tf.REQUIREMENT:
        try:
            if folder.exists() and any(folder.iterdir()) and not (folder / STARTED).exists():
                raise UsageError(f"{folder} holds other files; set {onnx2tf.FOLDER_VARIABLE} to a new folder")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / STARTED).touch()
            (folder / onnx2tf.READY).unlink(missing_ok=True)
        except OSError as error:
            raise UsageError(f"cannot write {folder}: {error.strerror}") from error
        print(f"Installing {onnx2tf.REQUIREMENT} into {folder} (about 3 GB).", flush=True)
        _step("create the environment", sys.executable, "-m", "venv", str(folder))
        pip = [onnx2tf.python(), "-E", "-m", "pip", "--disable-pip-version-check"]
        _step("install onnx2tf", *pip, "install", "--quiet", onnx2tf.REQUIREMENT)
        (folder / onnx2tf.READY).touch()
    print(f"onnx2tf is ready in {folder}. ONNX cases now also run on tensorflow and litert.")
    return 0


def _step(purpose: str, *command: str) -> None:
    if subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode:
        raise UsageError(f"could not {purpose}; the cause is printed above")
