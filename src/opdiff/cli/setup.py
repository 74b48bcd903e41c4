"""opdiff setup: creates the environment of a converter that cannot share ours."""

import argparse
import subprocess
import sys

from opdiff.converters import environments
from opdiff.core.errors import UsageError
from opdiff.packages import installed_version

STARTED = "opdiff-started"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tool", type=str.lower, choices=list(environments.ALL), help="what to set up")
    places = (f"{each.folder}, or where {each.variable} says" for each in environments.ALL.values())
    parser.epilog = f"They go into {'; and '.join(places)}."


def run(args: argparse.Namespace) -> int:
    own = environments.ALL[args.tool]
    folder = own.folder
    if lacking := [name for name in own.shared if not installed_version(name)]:
        raise UsageError(f'{own.name} needs {lacking[0]}; run pip install "opdiff[{lacking[0]}]" first')
    if own.versions() != own.wanted:
        try:
            if folder.exists() and any(folder.iterdir()) and not (folder / STARTED).exists():
                raise UsageError(f"{folder} holds other files; set {own.variable} to a new folder")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / STARTED).touch()
            (folder / environments.READY).unlink(missing_ok=True)
        except OSError as error:
            raise UsageError(f"cannot write {folder}: {error.strerror}") from error
        pins = [f"{name}=={number}" for name, number in own.wanted.items()]
        print(f"Installing {' and '.join(pins)} into {folder} (about {own.gigabytes} GB).", flush=True)
        _step("create the environment", sys.executable, "-m", "venv", str(folder))
        pip = [own.python, "-E", "-m", "pip", "--disable-pip-version-check"]
        _step(f"install {own.name}", *pip, "install", "--quiet", *pins)
        (folder / environments.READY).touch()
    print(f"{own.name} is ready in {folder}. {own.adds}.")
    return 0


def _step(purpose: str, *command: str) -> None:
    if subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode:
        raise UsageError(f"could not {purpose}; the cause is printed above")
