"""What must hold of a forest from outside before compiled code may walk it."""

import numpy as np

from gbgpu.formats.fields import require
from gbgpu.records.model import MAX_TREE_NODES, Forest
from gbgpu.records.schema import EMPTY, Schema

MAX_SCORE = 1e290  # no sum of such values overflows


def check_forest(forest: Forest, schema: Schema, n_outputs: int) -> None:
    sizes = np.diff(forest.starts)
    require(sizes.max() <= MAX_TREE_NODES, f"a tree has more than {MAX_TREE_NODES} nodes")
    require(forest.leaf_width in (1, n_outputs), "'leaf_width' is neither 1 nor all outputs")
    per_round = n_outputs // forest.leaf_width
    in_turn = np.arange(len(sizes)) % per_round
    require((forest.output == in_turn).all(), "a tree's output is out of range or out of turn")
    require(len(sizes) % per_round == 0, "the last round lacks a tree for some output")
    known = (forest.statistic == -1) | ((forest.statistic >= 0) & (forest.set_index >= 0))
    require(known.all(), "a split has a statistic but no set")
    require(forest.left.min() >= -1, "a child index is out of range")
    require(forest.rows.min() >= 0 and forest.cover.min() >= 0, "a node's size is negative")

    splits = np.flatnonzero(forest.left >= 0)
    left, feature, tree = forest.left[splits], forest.feature[splits], forest.tree_of_node[splits]
    require((left < sizes[tree] - 1).all(), "a child index is out of range")
    child = forest.starts[tree] + left
    require((child > splits).all(), "a child comes before its parent, which allows a cycle")
    require(
        ((feature >= 0) & (feature < schema.n_features)).all(), "a split's feature is out of range"
    )
    heads = np.concatenate([forest.starts[:-1], child, child + 1])
    is_head = np.zeros(len(forest.left), bool)
    is_head[heads] = True
    require(len(heads) == len(is_head) and is_head.all(), "a node has no parent, or more than one")
    empty = [column for column, each in schema.special.items() if each.kind == EMPTY]
    require(not np.isin(feature, empty).any(), "a split is on a column that was empty")
    _check_sets(forest, schema, feature, forest.set_index[splits])
    many = [column for column, each in schema.special.items() if each.many]
    suits = np.isin(forest.feature[forest.statistic >= 0], many)
    require(suits.all(), "a split has a statistic, but its column has few categories")
    require(np.abs(forest.value).max() <= MAX_SCORE, f"a leaf's value is beyond {MAX_SCORE}")


def _check_sets(forest: Forest, schema: Schema, feature: np.ndarray, index: np.ndarray) -> None:
    require(((index >= -1) & (index < len(forest.sets))).all(), "a set index is out of range")
    require(not np.isin(feature, schema.offset_columns).any(), "a split is on an offset column")
    suits = np.isin(feature, schema.categorical_columns()) == (index >= 0)
    require(suits.all(), "a split does not suit its feature: categories, and only they, take sets")
    if (on_sets := np.flatnonzero(index >= 0)).size:
        columns, which = np.unique(feature[on_sets], return_inverse=True)
        n_categories = np.array([len(schema.feature(c).categories) for c in columns.tolist()])[
            which
        ]
        n_bytes = np.array(list(map(len, forest.sets)))[index[on_sets]]
        last_byte = np.array([each[-1] if each else 0 for each in forest.sets])[index[on_sets]]
        n_spare_bits = 8 * n_bytes - n_categories
        fits = ((n_spare_bits >= 0) & (n_spare_bits < 8)).all()
        fits = fits and not (last_byte >> 8 - n_spare_bits).any()
        require(fits, "a set does not have a bit for each of its feature's categories")
