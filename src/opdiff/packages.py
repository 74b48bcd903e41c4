"""Whether a package is installed goes by what imports: a nightly, a GPU wheel or a source build counts.

Another environment's Python runs this file too, so it needs only the standard library.
"""

import functools
import importlib.util
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

# Those that are not named as their package is, and the frameworks, which another environment is asked for.
MODULES = {
    "iree-base-compiler": "iree.compiler",
    "iree-base-runtime": "iree.runtime",
    "iree-turbine": "iree.turbine",
    "ai-edge-litert": "ai_edge_litert",
    "absl-py": "absl",
    **{name: name for name in ("tensorflow", "onnx", "onnxruntime", "openvino", "torch", "jax", "jaxlib")},
}
_ASK_VERSION = """
import importlib, sys
sys.modules["openvino_telemetry"] = None
sys.path[:] = sys.argv[2:]
print("\\n", getattr(importlib.import_module(sys.argv[1]), "__version__", "unknown"))
"""


def module_of(package: str) -> str:
    return MODULES.get(package, package.replace("-", "_"))


@functools.cache
def origin(package: str) -> Path | None:
    """The file that importing it would run."""
    top, _, inner = module_of(package).partition(".")
    try:
        spec = importlib.util.find_spec(top)
        if spec and inner:  # Asking for the whole name would import its first part.
            spec = PathFinder.find_spec(inner, list(spec.submodule_search_locations or ()))
    except (ImportError, ValueError):
        return None
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


@functools.cache
def distribution(package: str) -> metadata.Distribution | None:
    """The one that installed what imports, whatever it is called. None for a source build."""
    named, file = next(iter(metadata.distributions(name=package)), None), origin(package)
    if file is None:
        return named
    root = file.parents[module_of(package).count(".") + (file.stem == "__init__")]
    if named and (Path(str(named.locate_file(""))) == root or _is_editable(named)):
        return named
    own = f"\n{file.relative_to(root).as_posix()},"
    beside = metadata.distributions(path=[str(root)])
    return next((each for each in beside if own in f"\n{each.read_text('RECORD')}"), None)


def _is_editable(found: metadata.Distribution) -> bool:
    return bool(json.loads(found.read_text("direct_url.json") or "{}").get("dir_info", {}).get("editable"))


# A worker starts with its parent's.
known_versions: dict[str, str | None] = {}


def installed_version(package: str) -> str | None:
    if package not in known_versions:
        known_versions[package] = _installed_version(package)
    return known_versions[package]


def field_of(found: metadata.Distribution, name: str) -> str:
    """`metadata` would parse the whole description that follows the fields, as a mail."""
    match = re.search(rf"^{name}: *(\S+)", found.read_text("METADATA") or "", re.MULTILINE)
    return match[1] if match else str(found.metadata[name])


def _installed_version(package: str) -> str | None:
    if found := distribution(package):
        return field_of(found, "Version")
    if origin(package) is None:
        return None
    # Only the build itself knows, and frameworks are not imported in this process.
    asked = subprocess.run(
        [sys.executable, "-c", _ASK_VERSION, module_of(package), *sys.path],
        env={**os.environ, "ORT_DISABLE_TELEMETRY": "1"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    return None if asked.returncode else asked.stdout.splitlines()[-1].strip()


def versions(packages: Iterable[str]) -> dict[str, str]:
    """Of those that are installed. One that came under another name, such as tf-nightly, has both."""
    found: dict[str, str] = {}
    for package in packages:
        if number := installed_version(package):
            own = distribution(package)
            found |= {package: number, normalized(field_of(own, "Name")) if own else package: number}
    return found


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def of_environment() -> dict[str, dict[str, str]]:
    """`versions` of every distribution, and of the frameworks."""
    listed = (each for each in metadata.distributions() if each.metadata["Name"])
    found = {name: {name: each.version} for each in reversed([*listed]) for name in [normalized(each.name)]}
    return found | {package: known for package in MODULES if (known := versions([package]))}
