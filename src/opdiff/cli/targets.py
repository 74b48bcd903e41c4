"""`opdiff targets`."""

import argparse
from collections.abc import Iterator

from opdiff.core import entry_points
from opdiff.core.errors import UsageError
from opdiff.core.model_format import all_formats
from opdiff.core.plugins import Converter
from opdiff.core.target import Target
from opdiff.engine import config, registry
from opdiff.packages import installed_version


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def run(args: argparse.Namespace) -> int:
    print("\n\n".join("\n".join(_describe(Target(name))) for name in registry.runtime_names()))
    print("\nConverters, which any target can name with :via=NAME:")
    problems: list[str] = []
    for name, converter in entry_points.loadable(entry_points.CONVERTERS, Converter, problems):
        print(f"  {name:17} {', '.join(converter.sources)} > {converter.produces}")
    list(all_formats(problems))
    print("".join(f"  {problem}\n" for problem in problems), end="")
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
    missing = runtime.missing()
    installed = ", ".join(f"{name} {installed_version(name)}" for name in runtime.packages) or "ready"
    yield f"{target}: " + (f"not installed; run {missing[0]}" if missing else installed)
    origins = {each.title: name for name, each in reversed(list(all_formats([]))) if each.reference}
    for origin, format_name in sorted(origins.items()):
        if route := registry.route(format_name, target):
            needs = [command for command in route.missing if command not in missing]
            way = " > ".join(route.converters) or "direct"
            yield f"  {f'from {origin}':18}{way}" + (f" (run {' and '.join(needs)})" if needs else "")
    for option in runtime.options:
        spelled = f":{option.name}={option.value}" if option.value else f":{option.name}"
        yield f"  {spelled:17} {option.help}" if len(spelled) <= 17 else f"  {spelled}\n{'':20}{option.help}"
