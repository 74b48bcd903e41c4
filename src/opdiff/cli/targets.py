"""`opdiff targets`."""

import argparse
from collections.abc import Iterator

from opdiff.core.errors import UsageError
from opdiff.core.target import Target
from opdiff.engine import config, registry
from opdiff.formats.names import Format

_ORIGINS = {"TensorFlow": Format.GRAPHDEF, "ONNX": Format.ONNX, "TFLite": Format.TFLITE}


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def run(args: argparse.Namespace) -> int:
    print("\n\n".join("\n".join(_describe(Target(name))) for name in registry.runtime_names()))
    named = config.find()
    if named.targets:
        print(f"\nNamed in {named.path}:")
    for name, text in named.targets.items():
        print(f"  {name:17} {text}")
    return 0


def _describe(target: Target) -> Iterator[str]:
    try:
        runtime = registry.runtime(target)
    except UsageError as error:
        yield f"{target}: {error}"
        return
    missing = registry.what_to_install([runtime])
    installed = ", ".join(f"{name} {registry.version(name)}" for name in runtime.packages) or "ready"
    yield f"{target}: " + (f"not installed; run {missing[0]}" if missing else installed)
    for origin, format_name in _ORIGINS.items():
        if route := registry.route(format_name, target):
            needs = [command for command in route.missing if command not in missing]
            way = " > ".join(route.converters) or "direct"
            yield f"  {f'from {origin}':18}{way}" + (f" (run {' and '.join(needs)})" if needs else "")
    for option in runtime.options:
        spelled = f":{option.name}={option.value}" if option.value else f":{option.name}"
        yield f"  {spelled:17} {option.help}" if len(spelled) <= 17 else f"  {spelled}\n{'':20}{option.help}"
