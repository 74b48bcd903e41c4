"""Rows of features that reach the leaves of a tree ensemble."""

from dataclasses import dataclass

import numpy as np

from opdiff.core.graph import LeafRows
from opdiff.core.tensors import Array
from opdiff.formats.onnx.reference.operation import Operation
from opdiff.formats.onnx.reference.trees import numbers, positions

# In the order of TreeEnsemble's `nodes_modes`.
MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")
_TESTS = (np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal)
LEAF = -1
MOST_ROWS = 8192
# Of rows times trees, and of rows times features.
MOST_ELEMENTS = 1 << 21
ROUNDS = 8


@dataclass(frozen=True, slots=True)
class _Forest:
    """Each array has an entry for every node, leaves too."""

    modes: Array
    features: Array
    thresholds: Array
    yes: Array
    no: Array

    def parents(self) -> Array:
        found, branches = np.full(len(self.modes), -1), np.flatnonzero(self.modes != LEAF)
        found[self.yes[branches]] = found[self.no[branches]] = branches
        return found

    def reached(self, rows: Array, roots: Array) -> Array:
        at = np.tile(roots, (len(rows), 1))
        for _ in self.modes:
            if not (moving := self.modes[at] != LEAF).any():
                break
            nodes = at[moving]
            sides = rows[moving.nonzero()[0], self.features[nodes]], self.thresholds[nodes]
            taken = np.select(
                [self.modes[nodes] == n for n in range(len(_TESTS))], [t(*sides) for t in _TESTS]
            )
            at[moving] = np.where(taken, self.yes[nodes], self.no[nodes])
        return np.unique(at)


def _forest(op: Operation) -> _Forest:
    features = np.array(op["nodes_featureids"])
    if op.get("nodes_splits") is None:
        modes = np.array([MODES.index(each) if each in MODES else LEAF for each in op["nodes_modes"]])
        yes, no = (positions(op, "nodes_treeids", f"nodes_{side}nodeids") for side in ("true", "false"))
        return _Forest(modes, features, numbers(op, "nodes_values").astype(np.float64), yes, no)
    # TreeEnsemble lists its leaves apart.
    yes, no = (
        np.add(op[f"nodes_{side}nodeids"], np.multiply(op[f"nodes_{side}leafs"], len(features)))
        for side in ("true", "false")
    )
    lists = (op["nodes_modes"].astype(int), features, op["nodes_splits"].astype(np.float64), yes, no)
    return _Forest(*(np.append(each, [LEAF] * len(op["leaf_targetids"])) for each in lists))


def leaf_rows(op: Operation, features: int) -> LeafRows:
    """A row reaches a leaf in every tree, so each round aims at those that the earlier ones missed."""
    forest, random = _forest(op), np.random.default_rng(0)
    parents = forest.parents()
    roots, leaves = np.flatnonzero(parents < 0), np.flatnonzero(forest.modes == LEAF)
    most = max(min(MOST_ROWS, MOST_ELEMENTS // max(len(roots), features)), ROUNDS)
    rounds, missed, tried = [], leaves, np.zeros(0, int)
    for _ in range(ROUNDS):
        aims = random.permutation(np.setdiff1d(missed, tried))[: most // ROUNDS]
        rounds.append(_leading_to(aims, forest, parents, features, random))
        missed, tried = np.setdiff1d(missed, forest.reached(rounds[-1], roots)), np.append(tried, aims)
    branches = random.permutation(np.flatnonzero(forest.modes != LEAF))[: most // 4]
    borders = _leading_to(branches, forest, parents, features, random)
    borders[np.arange(len(branches)), forest.features[branches]] = forest.thresholds[branches]
    finite = borders[np.isfinite(borders).all(1)]
    return LeafRows(np.concatenate(rounds), finite, len(leaves), len(leaves) - len(missed))


def _leading_to(
    nodes: Array, forest: _Forest, parents: Array, features: int, random: np.random.Generator
) -> Array:
    """A row for each, drawn from the box that the way to it leaves."""
    tested = (forest.modes != LEAF) & (np.abs(forest.thresholds) < np.finfo(np.float32).max / 4)
    least, most = np.full(features, np.inf), np.full(features, -np.inf)
    np.minimum.at(least, forest.features[tested], forest.thresholds[tested])
    np.maximum.at(most, forest.features[tested], forest.thresholds[tested])
    least, most = np.nan_to_num(least, posinf=0), np.nan_to_num(most, neginf=0)
    margin = np.maximum(np.maximum(most - least, np.abs(most) / 2) / 4, 1)
    low, high = (np.tile(end, (len(nodes), 1)) for end in (least - margin, most + margin))
    rows, at = np.arange(len(nodes)), nodes
    for _ in parents:
        rows, at = rows[parents[at] >= 0], at[parents[at] >= 0]
        if not len(at):
            break
        taken, at = forest.yes[parents[at]] == at, parents[at]
        # By pairs of `MODES`: whether the feature must lie below the threshold, above it, or on it.
        pair, place = forest.modes[at] // 2, (rows, forest.features[at])
        equal = (pair == 2) & (taken == (forest.modes[at] % 2 == 0))
        below, above = (((pair < 2) & (taken == (pair == side)) | equal) & tested[at] for side in (0, 1))
        high[place] = np.where(below, np.minimum(high[place], forest.thresholds[at]), high[place])
        low[place] = np.where(above, np.maximum(low[place], forest.thresholds[at]), low[place])
    return np.asarray(low + (high - low) * random.uniform(0.1, 0.9, low.shape))
