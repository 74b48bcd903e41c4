"""The environments of converters whose pins conflict with ours. `opdiff setup` makes them."""

import os
from dataclasses import dataclass
from pathlib import Path

from opdiff.core import foreign
from opdiff.frameworks import lazy
from opdiff.packages import installed_version

# These environments, which import their converters' modules, lack it.
platformdirs = lazy("platformdirs")

# Written last, so that an interrupted setup does not count.
READY = "opdiff-ready"


@dataclass(frozen=True)
class Environment:
    """`shared` are packages that it must have in our own version. `adds` says what it is good for."""

    name: str
    release: str
    gigabytes: int
    adds: str
    shared: tuple[str, ...] = ()

    @property
    def variable(self) -> str:
        return f"OPDIFF_{self.name.upper().replace('-', '_')}"

    @property
    def setup_command(self) -> str:
        return f"opdiff setup {self.name}"

    @property
    def folder(self) -> Path:
        chosen = os.environ.get(self.variable)
        return (
            Path(chosen).expanduser().absolute()
            if chosen
            else Path(platformdirs.user_data_path("opdiff"), self.name)
        )

    @property
    def python(self) -> str:
        return str(self.folder / "bin" / "python")

    @property
    def wanted(self) -> dict[str, str]:
        ours = {name: number for name in self.shared if (number := installed_version(name))}
        return {**ours, self.name: self.release}

    def versions(self) -> dict[str, str]:
        """Of the packages in `wanted`. Empty if it has not been set up."""
        if not (self.folder / READY).is_file() or not Path(self.python).exists():
            return {}
        there = foreign.installed(self.python)
        return {name: there[name] for name in self.wanted if name in there} if self.name in there else {}


# The last release for Python 3.11.
ONNX2TF = Environment("onnx2tf", "1.29.24", 3, "ONNX cases now also run on tensorflow and litert")
# It needs an older LiteRT. With our build of PyTorch it reads our programs, and takes no CUDA that we lack.
LITERT_TORCH = Environment("litert-torch", "0.10.0", 2, "PyTorch cases now also run on litert", ("torch",))
ALL = {each.name: each for each in (ONNX2TF, LITERT_TORCH)}
