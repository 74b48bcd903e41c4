"""A script that shows a fault with nothing but the frameworks. Each tool on the route supplies its lines."""

import re
from dataclasses import replace
from importlib import resources
from pathlib import Path
from pprint import pformat
from string import Template
from textwrap import dedent, indent

from opdiff.core.model import Model
from opdiff.core.model_format import model_format
from opdiff.core.plugins import Converter, Lines
from opdiff.engine import registry
from opdiff.engine.registry import Route
from opdiff.frameworks import SCRIPT_ENVIRONMENT, TELEMETRY_MODULES

REPRODUCED = "REPRODUCED"
CALIBRATION = "calibration.npz"

_CALIBRATION = f"""
    def calibration():
        with np.load(HERE / {CALIBRATION!r}) as file:
            count = len(file) // len(INPUTS) if INPUTS else 1
            return [{{name: file[f"{{at}}/{{name}}"] for name in INPUTS}} for at in range(count)]
"""
_UNDER = '''
    def under(python, step, *arguments):
        """Runs this file again under another Python, for one step."""
        with tempfile.TemporaryDirectory() as folder:
            message = Path(folder, "message.json")
            message.write_text(json.dumps(arguments))
            done = subprocess.run([python, "-E", __file__, step.__name__, message])
            if done.returncode > 0:
                sys.exit(done.returncode)
            done.check_returncode()
            return json.loads(message.read_text())


    def one_step(name, message):
        Path(message).write_text(json.dumps(globals()[name](*json.loads(Path(message).read_text()))))
'''
_ENDING = """
    try:
        {main}
    except subprocess.CalledProcessError as error:
        if error.returncode < 0:
            sys.exit(f"REPRODUCED: {{Path(error.cmd[0]).name}} died of signal {{-error.returncode}}")
        raise
"""


def calibrates(route: Route) -> bool:
    return any(
        isinstance(tool, Converter) and tool.calibrates(tool.settings(route.target)) for tool in route.tools
    )


def script_for(written: Model, route: Route) -> str | None:
    """None if a tool on the route has no lines. Users' text enters only as literals. Runs in a worker."""
    model, target = written, route.target
    functions, main = [], ["model = str(HERE / MODEL), INPUTS, OUTPUTS"]
    for at, (name, tool) in enumerate(zip(route.converters, route.tools, strict=False)):
        assert isinstance(tool, Converter)
        if (lines := tool.script(model, tool.settings(target))) is None:
            return None
        step = "convert_with_" + re.sub(r"\W", "_", name, flags=re.ASCII)
        functions.append(
            _function(f"{step}(result, source, inputs, outputs)", lines, "result, inputs, outputs")
        )
        model = Model(tool.produces, b"", (replace(model.signature(), symbol=""),))
        file = f"/{at}{'' if model_format(model.format).is_folder else model.suffix}"
        main.append(f"model = {_call(step, tool.python(target), f'scratch + {file!r}, *model')}")
    runtime = registry.runtime(target)
    if (lines := runtime.script(model, target)) is None:
        return None
    functions.append(_function("run(source, inputs, outputs, arrays)", lines, "results"))
    main.append(_call("compare", runtime.python(target), "*model"))
    if route.converters:
        main = ["with tempfile.TemporaryDirectory() as scratch:", *(f"    {line}" for line in main)]
    moves = any(tool.python(target) for tool in route.tools)
    parts = [
        _header(written, moves),
        *functions,
        _CALIBRATION if calibrates(route) else "",
        _text("compare"),
        _UNDER if moves else "",
        _function("main()", "\n".join(main)),
        _ENDING.format(main="one_step(*sys.argv[1:]) if sys.argv[1:] else main()" if moves else "main()"),
    ]
    return "\n\n\n".join(dedent(part).strip() for part in parts if part) + "\n"


def _header(written: Model, moves: bool) -> str:
    signature = written.signature()
    constants = {
        "MODEL": Path(str(written.content)).name,
        "INPUTS": {spec.name: spec.tensor for spec in signature.inputs},
        "OUTPUTS": {spec.name: spec.tensor for spec in signature.outputs},
        "DTYPES": {spec.name: spec.dtype for spec in (*signature.inputs, *signature.outputs)},
    }
    header = Template(_text("header")).substitute(
        imports="import json\n" if moves else "",
        environment=repr(SCRIPT_ENVIRONMENT),
        blocked=repr(list(TELEMETRY_MODULES)),
    )
    return header + "\n".join(
        f"{name} = {pformat(value, width=100, sort_dicts=False)}" for name, value in constants.items()
    )


def _function(head: str, lines: Lines, returns: str = "") -> str:
    body = "\n".join(
        dedent(piece).strip("\n") for piece in ([lines] if isinstance(lines, str) else lines) if piece
    )
    return f"def {head}:\n" + indent(f"{body}\nreturn {returns}" if returns else body, " " * 4)


def _call(step: str, python: str | None, arguments: str) -> str:
    return f"under({python!r}, {step}, {arguments})" if python else f"{step}({arguments})"


def _text(name: str) -> str:
    return (resources.files(__package__) / "steps" / f"{name}.txt").read_text(encoding="utf-8")
