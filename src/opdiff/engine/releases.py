"""Published releases of a target's packages, each in an environment that uv makes.

Such an environment holds those releases and what they need in other versions than ours. It borrows all else
from this one, so that it differs in as little as it can.
"""

import functools
import hashlib
import importlib
import logging
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import timedelta
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from opdiff.core import entry_points
from opdiff.core.errors import ToolError, UsageError, one_line, unknown
from opdiff.core.files import NewFolder, new_folder
from opdiff.core.foreign import Foreign
from opdiff.core.plugins import PYTHON, RELEASES, VERSION, Runtime
from opdiff.core.target import Target
from opdiff.engine import cache, registry
from opdiff.packages import installed_version

_log = logging.getLogger(__name__)

_UNREACHABLE = re.compile(r"Failed to (fetch|download)|error sending request|network was disabled|offline")


class Uninstallable(UsageError):
    """That release cannot be had here, but others may."""


def version_of(text: str) -> str:
    """In its normal form, which is all that an installer is ever given."""
    try:
        return str(Version(text))
    except InvalidVersion:
        raise UsageError(f"{text!r} is not a version number, such as 1.20.1") from None


def own_package(target: Target) -> str:
    runtime = registry.runtime(target)
    if PYTHON not in runtime.options:
        raise UsageError(f"{target.runtime} cannot run in another environment, so it has no releases")
    return runtime.packages[0]


def package_named(name: str, target: Target) -> str:
    """Raises UsageError unless the runtime or a built-in converter uses it."""
    converters = map(registry.converter, entry_points.names(entry_points.CONVERTERS, built_in=True))
    known = {each for tool in (registry.runtime(target), *converters) for each in tool.packages}
    if (folded := str(canonicalize_name(name.strip()))) not in known:
        raise unknown("package", name, known)
    return folded


def with_release(target: Target, package: str, version: str) -> Target:
    """Not installed yet. The runtime's own package takes along those that are released with it."""
    runtime = registry.runtime(target)
    along = runtime.released_with if package == own_package(target) else ()
    pins = {**target.pairs(RELEASES.name), **dict.fromkeys((package, *along), version_of(version))}
    spelled = ";".join(f"{name}={number}" for name, number in sorted(pins.items()))
    return target.without(PYTHON.name, VERSION.name).with_option(RELEASES.name, spelled)


def pinned(target: Target) -> Target:
    """With every release that its options name checked, and listed under one of them."""
    pins = target.pairs(RELEASES.name)
    if VERSION.name in target.options:
        pins = {own_package(target): target.options[VERSION.name], **pins}
    if pins and PYTHON.name in target.options:
        raise UsageError(f"target {str(target)!r}: python names an environment, so it takes no release")
    found = target.without(RELEASES.name)
    for name, version in pins.items():
        found = with_release(found, package_named(name, target), version.lstrip("="))
    return replace(found, label=target.label)


def installed(target: Target) -> Target:
    """A `pinned` target with its environment, which is made if need be. Raises UsageError."""
    if not (pins := target.pairs(RELEASES.name)):
        return target
    key = hashlib.sha256(repr((pins, sys.executable, sys.version, _borrowed())).encode()).hexdigest()[:12]
    place = _folder() / f"{'-'.join(min(pins.items()))}-{key}"
    if not place.is_dir():
        _folder().mkdir(parents=True, exist_ok=True)
        try:
            with new_folder([place], _folder()) as made:
                _make(made, pins, registry.runtime(target))
        except OSError:
            if not place.is_dir():  # Or else another run was quicker.
                raise
    return replace(target.with_option(PYTHON.name, str(_python(place))), label=target.label)


def _folder() -> Path:
    return cache.folder().absolute() / "releases"


def environments() -> list[Path]:
    return sorted(path.parent for path in _folder().glob("*/pyvenv.cfg"))


def remove_all() -> None:
    for path in environments():
        # It ceases to count at once, however long the rest takes.
        shutil.rmtree(path.rename(path.with_name(f".{path.name}")), ignore_errors=True)


def _python(folder: Path) -> Path:
    return folder / "bin" / "python"


def _borrowed() -> list[str]:
    return [each for each in sys.path if each.endswith(("site-packages", "dist-packages"))]


def _make(made: NewFolder, pins: Mapping[str, str], runtime: Runtime) -> None:
    wanted = [f"{name}=={number}" for name, number in pins.items()]
    what, folder, python = " and ".join(wanted), made.path, str(_python(made.path))
    uv = functools.partial(_uv, what, hold=[made.hold])
    if sys.stderr.isatty():
        print(f"Installing {what}", file=sys.stderr, flush=True)
    uv("venv", "--relocatable", "--no-project", "--python", sys.executable, str(folder))
    # A release without a wheel would have its build script run.
    install = ("pip", "install", "--python", python, "--only-binary", ":all:", "--compile-bytecode")
    uv(*install, "--no-deps", *wanted)
    (own,) = folder.glob("lib/python*/site-packages")
    (own / "borrowed.pth").write_text("".join(f"{each}\n" for each in _borrowed()))
    if unmet := sorted({*_unmet(own), *["numpy<2"] * any(map(_is_for_old_numpy, own.rglob("*.so")))}):
        uv(*install, *unmet)
    # A converter that is named after its package.
    named = [name for name in entry_points.names(entry_points.CONVERTERS, built_in=True) if name in pins]
    tools = [runtime, *map(registry.converter, named)]
    modules = [each for tool in tools for each in tool.preload if not each.startswith("opdiff.")]
    if (problem := _import_problem(python, modules)) and (day := _uploaded(wanted)):
        # It needs its frameworks as they were then, and those may trip over whatever else is borrowed.
        beside = sorted({name for tool in tools[1:] for name in tool.packages} - pins.keys())
        if not any("+" in (installed_version(name) or "") for name in beside):  # A build that only we have.
            (own / "borrowed.pth").unlink()
            uv(*install, "--upgrade", "--exclude-newer", day, *wanted, *beside)
        if (name := runtime.packages[0]) not in pins and (version := installed_version(name)):
            uv(*install, "--no-deps", f"{name}=={version}")
        problem = _import_problem(python, modules)
    if problem:
        raise Uninstallable(
            f"{what} installs, but cannot be imported here: {problem.replace(str(folder), '')}"
        )


def _uploaded(wanted: Sequence[str]) -> str | None:
    """The day after the last of these releases, if the index says."""
    locked = tomllib.loads(_resolved(wanted[0], "\n".join(wanted), "--format", "pylock.toml"))
    times = [wheel.get("upload-time") for each in locked["packages"] for wheel in each.get("wheels", ())]
    return str(max(times).date() + timedelta(days=1)) if times and all(times) else None


def _resolved(what: str, requirements: str, *flags: str) -> str:
    command = ("pip", "compile", "-", "--python", sys.executable, "--no-deps", "--no-header")
    return _uv(what, *command, "--only-binary", ":all:", *flags, given=requirements)


def _is_for_old_numpy(library: Path) -> bool:
    """Releases from before NumPy 2 do not say that they crash with it. They know only its old module name."""
    content = library.read_bytes()
    return b"numpy.core" in content and b"numpy._core" not in content


def _unmet(folder: Path) -> Iterator[str]:
    """The requirements of the releases in the folder that neither they nor our own packages meet."""
    there = {canonicalize_name(each.name): each for each in metadata.distributions(path=[str(folder)])}
    for text in (text for each in there.values() for text in each.requires or ()):
        needed, version = Requirement(text), None
        if (needed.marker and not needed.marker.evaluate({"extra": ""})) or canonicalize_name(
            needed.name
        ) in there:
            continue
        with suppress(metadata.PackageNotFoundError):
            version = metadata.version(needed.name)
        if version is None or not needed.specifier.contains(version, prereleases=True):
            yield f"{needed.name}{needed.specifier}"


def _import_problem(python: str, modules: Sequence[str]) -> str:
    with closing(Foreign("Python", python, quiet=True)) as child:
        try:
            for module in modules:
                child.call(exec, f"import {module}", {})
        except ToolError as error:
            return one_line(str(error))
    return ""


def _uv(what: str, *arguments: str, given: str = "", hold: Sequence[int] = ()) -> str:
    command = [importlib.import_module("uv").find_uv_bin(), "--quiet", "--color", "never", *arguments]
    # Our own pins are no business of another environment.
    environment = {
        name: value for name, value in os.environ.items() if name not in ("UV_CONSTRAINT", "VIRTUAL_ENV")
    }
    _log.info("uv %s", " ".join(arguments))
    done = subprocess.run(
        command,
        input=given,
        capture_output=True,
        text=True,
        env=environment,
        cwd="/",
        check=False,
        pass_fds=hold,
    )
    said = one_line(re.sub(r"[^ -~]|error:", " ", done.stderr))
    if done.returncode < 0:
        raise UsageError(f"the installer was killed while it fetched {what}")
    if done.returncode and (_UNREACHABLE.search(said) or "No solution" not in said):
        raise UsageError(f"cannot get {what}: {said}")
    if done.returncode:
        raise Uninstallable(f"{what} cannot be installed here: {said[max(said.find('Because'), 0) :]}")
    return done.stdout


def published(package: str) -> list[str]:
    """Its final releases for this Python, oldest first. uv only gives the last before another."""
    found: list[str] = []
    with suppress(Uninstallable):
        while True:
            bound = f"<{found[-1]}" if found else ""
            text = _resolved(package, f"{package}{bound}", "--universal")
            found.append(version_of(text.partition("==")[2].split()[0]))
    if not found:
        raise UsageError(f"no release of {package} can be found for this Python")
    return [each for each in found[::-1] if not Version(each).is_prerelease]
