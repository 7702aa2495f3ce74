"""From the trees of another library to a checked Model."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gbgpu.formats import model_file
from gbgpu.formats.fields import require
from gbgpu.formats.layout import breadth_first
from gbgpu.formats.reading import MAX_BYTES
from gbgpu.records.model import CLASSIFIER, MAX_FEATURES, Forest, Model
from gbgpu.records.modes import LOGIT, SOFTMAX
from gbgpu.records.schema import CATEGORY, MAX_SET_CATEGORIES, OTHER_CODE, Feature, Schema

_NODE_FIELDS = ("feature", "threshold", "missing_left", "value", "gain", "cover", "rows")


@dataclass(frozen=True)
class ForeignTree:
    """Nodes in any order after the root, with the meanings that Forest gives them."""

    left: np.ndarray
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    value: np.ndarray
    gain: np.ndarray
    cover: np.ndarray
    rows: np.ndarray
    sets: dict[int, np.ndarray]  # the codes that a node sends left; all others go right


@dataclass(frozen=True)
class ForeignInput:
    n_features: int
    names: tuple[str, ...] | None
    levels: dict[int, list]  # each code's category, in the columns where those are known
    missing: dict[int, tuple[float, float]] = field(default_factory=dict)  # see Feature


@dataclass(frozen=True)
class Goal:
    estimator: str
    link: int
    params: dict[str, Any]


@dataclass(frozen=True)
class Like:
    """What a frame like the training one tells of the columns."""

    names: tuple[str, ...]
    levels: dict[int, list]


def require_width(n_features: int, like: Like | None) -> None:
    require(1 <= n_features <= MAX_FEATURES, f"it does not have from 1 to {MAX_FEATURES} features")
    if like is not None:
        found = len(like.names)
        require(found == n_features, f"it has {n_features} features, but like has {found} columns")


def assemble(
    trees: list[ForeignTree],
    columns: ForeignInput,
    goal: Goal,
    init_score: np.ndarray,
    classes: np.ndarray | None = None,
) -> Model:
    """The trees add to the outputs in turn. Classes are 0, 1, 2 and so on unless given."""
    forest, sets = _join(trees)
    per_round = max(1, len(init_score) // forest.leaf_width)
    special = {column: Feature(missing=each) for column, each in columns.missing.items()}
    forest, categorical = _with_sets(forest, sets, columns)
    if goal.estimator == CLASSIFIER and classes is None:
        classes = np.arange(max(2, len(init_score)))
    if classes is not None and classes.dtype.kind in "OUT":
        is_text = all(isinstance(each, str) for each in classes.tolist())
        classes = classes.astype(object) if is_text else np.array(classes.tolist())
    params = {"n_estimators": len(trees) // per_round, "learning_rate": 1.0, **goal.params}
    if forest.leaf_width > 1:
        params["multi_strategy"] = "multi_output_tree"
    require(classes is None or goal.link in (LOGIT, SOFTMAX), "its objective gives no probability")
    model = Model(
        estimator=goal.estimator,
        params=params,
        schema=Schema(columns.n_features, columns.names, special | categorical),
        classes=classes,
        link=goal.link,
        init_score=init_score,
        needs_offset=False,
        forest=replace(forest, output=np.arange(len(trees)) % per_round),
    )
    return model_file.checked(model)


def _join(trees: list[ForeignTree]) -> tuple[Forest, dict[int, np.ndarray]]:
    """A forest that lacks its outputs and sets, and the codes of each node that has any."""
    require(trees, "it has no trees")
    require(len({tree.value.shape[1] for tree in trees}) == 1, "it mixes vector and scalar leaves")

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    sizes = np.array([len(tree.left) for tree in trees])
    roots, left, right = np.cumsum(sizes) - sizes, joined("left"), joined("right")
    is_inside = (np.minimum(left, right) >= 0) & (np.maximum(left, right) < sizes.repeat(sizes))
    require((is_inside | (left == -1)).all(), "a child index is out of range")
    shifts = roots.repeat(sizes)
    order, starts, left = breadth_first(roots, left + shifts * is_inside, right + shifts)
    nodes = {name: joined(name)[order] for name in _NODE_FIELDS}
    require(np.isfinite(nodes["value"][left < 0]).all(), "a leaf's value is not finite")
    nodes["gain"] = np.nan_to_num(nodes["gain"])
    unset = np.full(len(order), -1)
    forest = Forest(
        starts, roots, (), left, remainder=0 * unset, set_index=unset, statistic=unset, **nodes
    )
    given = {
        root + node: codes
        for root, tree in zip(roots.tolist(), trees, strict=True)
        for node, codes in tree.sets.items()
    }
    by_set = np.flatnonzero(np.isin(order, list(given)) & (left >= 0)).tolist()
    return forest, {node: given[order[node]] for node in by_set}


def _with_sets(
    forest: Forest, sets: dict[int, np.ndarray], columns: ForeignInput
) -> tuple[Forest, dict[int, Feature]]:
    """Turns codes into categories, in sets and where a split compares them with a threshold."""
    set_index, features, n_bytes = forest.set_index.copy(), {}, 0
    known: dict[bytes, int] = {}
    for column in sorted({*columns.levels, *forest.feature[list(sets)].tolist()}):
        nodes = np.flatnonzero((forest.feature == column) & (forest.left >= 0)).tolist()
        if column in columns.levels:
            features[column], codes = _by_value(columns.levels[column])
        else:
            features[column], codes = _by_code([sets[node] for node in nodes if node in sets])
            is_constant = all(node in sets or abs(forest.threshold[node]) > 2**31 for node in nodes)
            require(is_constant, f"column {column} is split both as numbers and as categories")
        n_bytes += len(nodes) * len(codes) // 8
        require(n_bytes <= MAX_BYTES, f"its sets of categories take more than {MAX_BYTES} bytes")
        for node in nodes:
            left = np.isin(codes, sets[node]) if node in sets else codes <= forest.threshold[node]
            members = np.packbits(left, bitorder="little").tobytes()
            set_index[node] = known.setdefault(members, len(known))
    threshold = np.where(set_index < 0, forest.threshold, 0.0)
    require(not np.isnan(threshold[forest.left >= 0]).any(), "a threshold is NaN")
    return replace(forest, sets=tuple(known), set_index=set_index, threshold=threshold), features


def _by_value(levels: list) -> tuple[Feature, np.ndarray]:
    """The feature, and the code of each of its categories."""
    kinds = set(map(type, levels))
    require(
        kinds <= {str} or kinds <= {bool, int, float},
        "a column's categories are not all strings or all numbers",
    )
    if str not in kinds:
        levels = [int(each) if each % 1 == 0 else each for each in levels]
    codes = sorted(range(len(levels)), key=levels.__getitem__)
    categories = tuple(levels[code] for code in codes)
    return Feature(CATEGORY, categories, many=len(codes) > MAX_SET_CATEGORIES), np.array(codes, int)


def _by_code(sets: list[np.ndarray]) -> tuple[Feature, np.ndarray]:
    codes = np.unique(np.concatenate(sets))
    require((codes >= 0).all(), "a category's code is negative")
    feature, _ = _by_value([OTHER_CODE, *codes.tolist()])
    return replace(feature, coded=True), np.array(feature.categories)
