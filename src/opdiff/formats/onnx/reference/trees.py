"""The tree ensembles of ai.onnx.ml, on all rows and trees at once."""

from collections.abc import Callable, Mapping

import numpy as np

from opdiff.core.tensors import Array
from opdiff.formats.onnx.reference.activations import sigmoid
from opdiff.formats.onnx.reference.normalization import softmax
from opdiff.formats.onnx.reference.operation import Operation, in_domain, require

_BRANCHES: Mapping[str, np.ufunc] = {
    "BRANCH_LEQ": np.less_equal,
    "BRANCH_LT": np.less,
    "BRANCH_GTE": np.greater_equal,
    "BRANCH_GT": np.greater,
    "BRANCH_EQ": np.equal,
    "BRANCH_NEQ": np.not_equal,
}
_TRANSFORMS: Mapping[str, Callable[[Array], Array]] = {
    "NONE": lambda scores: scores,
    "LOGISTIC": sigmoid,
    "SOFTMAX": softmax,
}


def numbers(op: Operation, name: str) -> Array:
    return np.asarray(op.get(f"{name}_as_tensor", np.array(op.get(name, ()), np.float32)))


def positions(op: Operation, trees: str, nodes: str) -> Array:
    """Where the nodes that these two attributes name are in the lists of all nodes."""
    span = max(op["nodes_nodeids"]) + 1
    keys = np.array(op["nodes_treeids"]) * span + op["nodes_nodeids"]
    order = np.argsort(keys)
    found = np.searchsorted(keys[order], np.array(op[trees]) * span + op[nodes])
    return np.asarray(order.take(found, mode="clip"))


def _leaves(op: Operation, x: Array) -> Array:
    """The leaf that each row reaches in each tree."""
    rows = np.atleast_2d(x).astype(np.float64)
    kinds, modes = np.unique(op["nodes_modes"], return_inverse=True)
    branches, features = (kinds != "LEAF")[modes], np.array(op["nodes_featureids"])
    thresholds = numbers(op, "nodes_values")
    yes, no = (positions(op, "nodes_treeids", f"nodes_{side}nodeids") for side in ("true", "false"))
    missing = np.array(op.get("nodes_missing_value_tracks_true") or [0] * len(modes), bool)
    at = np.tile(np.setdiff1d(np.arange(len(modes)), [yes[branches], no[branches]]), (len(rows), 1))
    for _ in range(len(modes)):
        if not (moving := branches[at]).any():
            return at
        nodes = at[moving]
        values = rows[moving.nonzero()[0], features[nodes]]
        taken = np.isnan(values) & missing[nodes]
        for mode, kind in enumerate(kinds):
            if kind != "LEAF":
                taken |= (modes[nodes] == mode) & _BRANCHES[kind](values, thresholds[nodes])
        at[moving] = np.where(taken, yes[nodes], no[nodes])
    raise ValueError("a tree has a cycle")


def _votes(op: Operation, x: Array, prefix: str, columns: int) -> tuple[Array, Array]:
    """By row, tree and column: the weight, and whether the leaf has one."""
    places = positions(op, f"{prefix}_treeids", f"{prefix}_nodeids"), np.array(op[f"{prefix}_ids"])
    given = numbers(op, f"{prefix}_weights")
    weights = np.zeros((len(op["nodes_modes"]), columns), given.dtype)
    voted = np.zeros(weights.shape, bool)
    np.add.at(weights, places, given)
    voted[places] = True
    leaves = _leaves(op, x)
    return weights[leaves], voted[leaves]


def _base(op: Operation) -> Array:
    return values if (values := numbers(op, "base_values")).size else np.zeros(1, np.float32)


def regressor(op: Operation, x: Array) -> Array | None:
    if (transform := _TRANSFORMS.get(op.get("post_transform", "NONE"))) is None:
        return None
    weights, voted = _votes(op, x, "target", op["n_targets"])
    aggregate = op.get("aggregate_function", "SUM")
    if aggregate in ("SUM", "AVERAGE"):
        scores = weights.sum(1) if aggregate == "SUM" else weights.mean(1)
    else:
        sign = {"MIN": 1, "MAX": -1}[aggregate]
        scores = np.where(voted.any(1), sign * (sign * weights).min(1, where=voted, initial=np.inf), 0)
    return transform(scores + _base(op)).astype(np.float32)


def classifier(op: Operation, x: Array) -> tuple[Array, Array] | None:
    name = op.get("post_transform", "NONE")
    if name not in _TRANSFORMS:
        return None
    texts = op.get("classlabels_strings")
    labels = np.array(texts, object) if texts else np.array(op["classlabels_int64s"], np.int64)
    # Tree by tree in the weights' own type, as runtimes add them, since that decides a forest's ties.
    scores, base = _votes(op, x, "class", len(labels))[0].sum(1), _base(op)
    if len(labels) == 2 and len(set(op["class_ids"])) == 1:
        # The text is silent on this, but converters write a binary model as the second class's score alone:
        # a probability if no weight is negative, and otherwise a margin.
        is_probability = bool((numbers(op, "class_weights") >= 0).all())
        usual = name == "NONE" or (name == "LOGISTIC" and not is_probability)
        require(usual and len(base) == 1, "no kernel for this binary classifier")
        second = scores.sum(1) + base
        scores = np.stack([is_probability - second, second], 1)
    else:
        scores = scores + base
    return labels[scores.argmax(1)], _TRANSFORMS[name](scores).astype(np.float32)


def zip_map(op: Operation, x: Array) -> Array:
    """The maps stay a matrix, whose columns `TensorSpec.keys` names."""
    labels = op.get("classlabels_strings") or op["classlabels_int64s"]
    require(x.shape[-1] == len(labels), "there is not one label for each column")
    return np.atleast_2d(x)


KERNELS = in_domain(
    "ai.onnx.ml", TreeEnsembleRegressor=regressor, TreeEnsembleClassifier=classifier, ZipMap=zip_map
)
