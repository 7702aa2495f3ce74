"""Lays a model out for the prediction kernels."""

import numpy as np

from gbgpu.formulas.routing import TOP_RANK, make_set_word, make_word
from gbgpu.records.data import Cuts
from gbgpu.records.model import MAX_FEATURE_THRESHOLDS, Forest, Model
from gbgpu.records.packed import TREE, PackedForest


def pack_model(model: Model) -> PackedForest:
    sizes = {column: len(each.categories) for column, each in model.schema.special.items()}
    return pack_forest(model.forest, sizes, model.init_score)


def pack_forest(
    forest: Forest, n_categories: dict[int, int], init_score: np.ndarray
) -> PackedForest:
    n_nodes = len(forest.left)
    by_value = np.flatnonzero((forest.left >= 0) & (forest.set_index < 0))
    by_set = np.flatnonzero(forest.set_index >= 0)
    cuts, last_left_rank = _gather_cuts(forest, n_categories, by_value, by_set)
    if last_left_rank.max(initial=0) > MAX_FEATURE_THRESHOLDS:
        raise ValueError(f"A feature may have up to {MAX_FEATURE_THRESHOLDS} distinct thresholds.")

    feature_place = np.zeros(cuts.features.max(initial=0) + 1, np.int64)
    feature_place[cuts.features] = np.arange(len(cuts.features))
    gap = forest.left + forest.starts[:-1].repeat(np.diff(forest.starts)) - np.arange(n_nodes)
    missing_right = (~forest.missing_left[by_value]).astype(np.int64)
    words = np.full(n_nodes, make_word(0, 0, TOP_RANK))
    column = 2 * feature_place[forest.feature[by_value]] + missing_right
    words[by_value] = make_word(gap[by_value], column, last_left_rank - missing_right)
    words[by_set] = make_set_word(gap[by_set], 2 * feature_place[forest.feature[by_set]])
    values, vectors = forest.value[:, 0].copy(), np.zeros((0, 0))
    if forest.leaf_width > 1:
        leaves = np.flatnonzero(forest.left < 0)
        values.view(np.int64)[leaves], vectors = np.arange(len(leaves)), forest.value[leaves]
    values.view(np.int64)[by_set], sets = _sets_by_rank(forest, by_set)

    trees = np.zeros(len(forest.output), TREE)
    trees["start"], trees["output"] = forest.starts[:-1], forest.output
    trees["depth"] = np.maximum.reduceat(forest.depths(), forest.starts[:-1])
    trees["index"] = np.arange(len(trees))
    trees = trees[np.argsort(forest.output, kind="stable")]
    return PackedForest(cuts, trees, words, values, vectors, sets, init_score, forest.rows)


def _gather_cuts(
    forest: Forest, n_categories: dict[int, int], by_value: np.ndarray, by_set: np.ndarray
) -> tuple[Cuts, np.ndarray]:
    """Each used feature's distinct thresholds, and each `by_value` node's rank among them.

    A categorical feature gets one at each category's position, so that category c has rank c + 1.
    """
    parts = [(forest.remainder[by_value], forest.threshold[by_value], forest.feature[by_value])]
    for column in np.unique(forest.feature[by_set]).tolist():
        positions = np.arange(max(1, n_categories[column] - 1))
        parts.append((0 * positions, positions, np.full(len(positions), column)))
    fields = [np.concatenate(field) for field in zip(*parts, strict=True)]
    order = _sort_cuts(*fields)
    remainder, threshold, feature = (field[order] for field in fields)

    def changes(values: np.ndarray) -> np.ndarray:
        return np.append(True, values[1:] != values[:-1])[: len(values)]

    new_feature = changes(feature)
    new_cut = new_feature | changes(threshold) | changes(remainder)
    feature_heads, cut_heads = np.flatnonzero(new_feature), np.flatnonzero(new_cut)
    cut = np.cumsum(new_cut) - 1
    starts = np.append(cut[feature_heads], len(cut_heads))
    ranks = np.empty_like(cut)
    ranks[order] = cut - (starts[:-1] - 1).repeat(np.diff(feature_heads, append=len(cut)))
    cuts = Cuts(feature[feature_heads], starts, threshold[cut_heads], remainder[cut_heads])
    return cuts, ranks[: len(by_value)]


def _sort_cuts(remainder: np.ndarray, threshold: np.ndarray, feature: np.ndarray) -> np.ndarray:
    if remainder.any():
        return np.lexsort((remainder, threshold, feature))
    # Several times as quick: NumPy vectorises the first sort, and counts short integers.
    order, short = np.argsort(threshold), np.min_scalar_type(feature.max(initial=0))
    return order[np.argsort(feature[order].astype(short), kind="stable")]


def _sets_by_rank(forest: Forest, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each node's set starts, and the sets with a first bit added for missing values."""
    keys, which = np.unique(
        2 * forest.set_index[nodes] + forest.missing_left[nodes], return_inverse=True
    )
    sets = [forest.sets[index] for index in (keys // 2).tolist()]
    starts = np.cumsum([0, *map(len, sets)]) + np.arange(len(sets) + 1)
    members = np.frombuffer(b"\0".join([*sets, b""]), np.uint8)  # each has a byte to carry into
    shifted = members << 1
    shifted[1:] |= members[:-1] >> 7
    shifted[starts[:-1]] |= (keys % 2).astype(np.uint8)
    return starts[which], shifted
