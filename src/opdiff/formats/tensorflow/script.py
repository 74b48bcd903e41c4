"""Lines that the tools which read TensorFlow's formats share in a reproducer's script."""

from opdiff.core.model import Model
from opdiff.formats.names import Format
from opdiff.formats.tensorflow.saved_model import DEFAULT_SIGNATURE

_SAVE = """
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(Path(source).read_bytes()), name="")
        fed = {f"input_{at}": session.graph.get_tensor_by_name(x) for at, x in enumerate(inputs.values())}
        given = {f"output_{at}": session.graph.get_tensor_by_name(x) for at, x in enumerate(outputs.values())}
        source, inputs, outputs = f"{source}.saved", dict(zip(inputs, fed)), dict(zip(outputs, given))
        tf.compat.v1.saved_model.simple_save(session, source, fed, given)
"""

# Follows `as_saved_model`.
LOAD = """
    model = tf.saved_model.load(source)
    function = model.signatures[entry]
"""

# Follows LOAD. The inputs and outputs of `frozen` are in the order of `inputs` and `outputs`.
FREEZE = """
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
    def in_order(*values):
        given = function(**dict(zip(inputs.values(), values)))
        return [given[key] for key in outputs.values()]
    specs = [function.structured_input_signature[1][key] for key in inputs.values()]
    traced = tf.function(in_order, autograph=False).get_concrete_function(*specs)
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False, aggressive_inlining=True)
"""


def as_saved_model(model: Model) -> list[str]:
    """Imports `tf`. `source` is then a SavedModel, and `inputs` and `outputs` give the keys of `entry`."""
    return [
        "import tensorflow as tf",
        f"entry = {model.signature().symbol or DEFAULT_SIGNATURE!r}",
        _SAVE if model.format == Format.GRAPHDEF else "",
    ]
