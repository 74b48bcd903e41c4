"""FILE.py:NAME, a function that returns a model and its example inputs."""

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from opdiff.core.case import Source
from opdiff.core.errors import UsageError, unknown
from opdiff.core.model import Model
from opdiff.core.model_format import Arguments, model_format
from opdiff.core.result import Stage
from opdiff.diagnose import models
from opdiff.diagnose.request import Request
from opdiff.engine import steps
from opdiff.engine.executor import Executor, preload
from opdiff.engine.failure import Failure, describe
from opdiff.engine.plan import formats_named_by
from opdiff.engine.settings import Settings
from opdiff.engine.worker import announce, on_each_import
from opdiff.suites.files import running

_FORM = re.compile(r"(.+\.py):([^/:]*)", re.IGNORECASE | re.DOTALL)


def file_of(given: object) -> Path | None:
    """None unless it is a path of that form."""
    found = _FORM.fullmatch(str(given)) if isinstance(given, Path) else None
    return Path(found[1]) if found else None


def resolved(request: Request, settings: Settings, scratch: Path) -> Request:
    """With the models that its Python files make. They run in a worker."""
    model = _resolved(request.model, settings, scratch / "model-made")
    against = request.against and _resolved(request.against, settings, scratch / "against-made")
    return replace(request, model=model, against=against)


def _resolved(given: Path | Model, settings: Settings, scratch: Path) -> Path | Model:
    if (file := file_of(given)) is None:
        return given
    preload([model_format(name) for name in formats_named_by(Source("", str(file)))])
    with Executor(replace(settings, jobs=1)) as executor:
        try:
            return executor.call(resolved_here, given, scratch, stage=Stage.BUILD)
        except Failure as failure:
            raise UsageError(f"{given}: {failure.message}") from None


def resolved_here(given: Path | Model, scratch: Path) -> Model | Path:
    if (file := file_of(given)) is None:
        return given
    if not file.is_file():
        raise UsageError(f"cannot read {file}: No such file or directory")
    return _made(file, str(given).rpartition(":")[2].strip(), scratch)


def _made(file: Path, name: str, scratch: Path) -> Model | Path:
    def progress() -> None:
        announce(Stage.BUILD, str(file), slow=True)

    progress()
    sys.argv = [str(file)]
    try:
        with on_each_import(progress), running(file) as module:
            if not callable(make := getattr(module, name, None)):
                own = (
                    key
                    for key, value in vars(module).items()
                    if getattr(value, "__module__", "") == module.__name__
                )
                raise unknown(f"function of {file}", name, own)
            returned = make()
            model, *rest = returned if isinstance(returned, tuple) and returned else [returned]
            if rest[3:] or (rest[1:] and not isinstance(rest[1], Mapping | None)):
                raise UsageError(
                    f"{file}:{name} must return (model, inputs), and then at most keywords and dynamic shapes"
                )
            inputs, keywords, shapes = [*rest, None, None, None][:3]
            return models.from_object(
                model, Arguments(models.as_calls(inputs), keywords or {}, shapes), scratch
            )
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{steps.place_of(error, str(file))}: {describe(error)}") from error
