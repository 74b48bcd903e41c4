"""From options to settings, with the configuration file's defaults, for commands and for Python alike."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from opdiff.core.errors import UsageError, unknown
from opdiff.core.expectation import Tolerance
from opdiff.engine import builds, cache, config, target_text
from opdiff.engine.settings import DEFAULT_TIMEOUT, Settings, default_jobs

_MEMORY_UNITS = {"k": 1 << 10, "": 1 << 20, "m": 1 << 20, "g": 1 << 30}


def _number(text: str, wanted: str, low: float) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not low <= value < math.inf:
        raise UsageError(f"{text!r} is not {wanted}")
    return value


def count_of(value: Any) -> int:
    if not str(value).strip().isdecimal() or int(value) < 1:
        raise UsageError(f"{str(value)!r} is not a whole number of 1 or more")
    return int(value)


def seconds_of(value: Any) -> float:
    return _number(str(value).removesuffix("s"), "a number of seconds above 0", math.ulp(0))


def _tolerance(value: Any) -> float:
    return _number(str(value), "a number of 0 or more", 0)


def _memory(value: Any) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(?:([kmg])(?:i?b)?)?", str(value).strip().lower())
    size = int(float(match[1]) * _MEMORY_UNITS[match[2] or ""]) if match else 0
    if size < 16 << 20:
        raise UsageError(f"{str(value)!r} is not a size of 16M or more, such as 500M or 2G")
    return size


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError("must be true or false")
    return value


def _targets(value: Any) -> str:
    listed = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(target, str) for target in listed):
        raise UsageError("must be text, or a list of such")
    return ",".join(listed)


def _whose_tolerance(value: Any) -> str:
    if (text := str(value).strip()) not in (choices := ("budget", "upstream")):
        raise unknown("tolerance", text, choices)
    return text


_PARSERS: Mapping[str, Callable[[Any], Any]] = {
    "targets": _targets,
    "reference": _targets,
    "rtol": _tolerance,
    "atol": _tolerance,
    "tolerance": _whose_tolerance,
    "jobs": count_of,
    "timeout": seconds_of,
    "memory": _memory,
    "no-cache": _switch,
    "no-pack": _switch,
}


def _parsed(name: str, value: Any, place: str) -> Any:
    try:
        return _PARSERS[name](value)
    except UsageError as error:
        raise UsageError(f"{place}{name}: {error}") from None


def configured(given: Mapping[str, Any]) -> tuple[str | None, Settings]:
    """The text of the targets, if any were chosen, and the settings. A value of None was not given."""
    found, values = config.find(), {}
    for key, value in found.defaults.items():
        if (name := key.replace("_", "-")) not in _PARSERS:
            raise UsageError(f"{found.path}: [defaults]: {unknown('key', key, _PARSERS)}")
        values[name] = _parsed(name, value, f"{found.path}: [defaults]: ")
    for name in _PARSERS:
        if (value := given.get(name.replace("-", "_"))) is not None:
            values[name] = _parsed(name, value, "--")
    cache.limit()
    builds.forget()
    references = target_text.parse_targets(values["reference"]) if "reference" in values else [None]
    if len(references) > 1:
        raise UsageError(f"--reference takes one target, not {values['reference']!r}")
    fixed = "rtol" in values or "atol" in values
    return values.get("targets"), Settings(
        jobs=values.get("jobs", default_jobs()),
        timeout=values.get("timeout", DEFAULT_TIMEOUT),
        timeout_was_set="timeout" in values,
        memory=values.get("memory"),
        tolerance=Tolerance(values.get("rtol", 0.0), values.get("atol", 0.0)) if fixed else None,
        upstream_tolerance=values.get("tolerance") == "upstream",
        reference=references[0],
        cache=not values.get("no-cache"),
        pack=not values.get("no-pack"),
    )
