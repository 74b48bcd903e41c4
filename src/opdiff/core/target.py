"""A runtime with options."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

QUANTIZED_MODES = ("float16", "dynamic-range", "int8", "int16x8")


@dataclass(frozen=True)
class Target:
    """An option without a value maps to "". `label` is the target as it was asked for."""

    runtime: str
    options: Mapping[str, str] = field(default_factory=dict)
    label: str = field(default="", compare=False)

    def __str__(self) -> str:
        return self.label or self.spelling

    def __hash__(self) -> int:
        return hash(self.spelling)

    @property
    def spelling(self) -> str:
        options = (f"{name}={value}" if value else name for name, value in sorted(self.options.items()))
        return ":".join([self.runtime, *options])

    @property
    def quantized_mode(self) -> str | None:
        return next((mode for mode in QUANTIZED_MODES if mode in self.options), None)

    def pairs(self, name: str) -> dict[str, str]:
        """The settings in an option that is written KEY=VALUE;KEY=VALUE, or with commas between them."""
        parts = re.split(r"[;,](?=\s*[\w.-]+\s*=)", self.options[name]) if name in self.options else []
        return {key.strip(): value.strip() for key, _, value in (part.partition("=") for part in parts)}

    def with_option(self, name: str, value: str = "") -> "Target":
        return replace(self, options={**self.options, name: value}, label="")

    def without(self, *names: str) -> "Target":
        kept = {name: value for name, value in self.options.items() if name not in names}
        return self if kept == self.options else replace(self, options=kept, label="")
