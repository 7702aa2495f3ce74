"""The model file: one document, as strict JSON or in binary. See docs/model-file.md."""

from typing import Any

import msgspec
import numpy as np

from gbgpu.formats import binary_encoding, json_encoding
from gbgpu.formats.fields import get, get_array, get_items, require, require_finite
from gbgpu.formats.forest_checks import MAX_SCORE, check_forest
from gbgpu.formats.params import check_chosen, complete_params
from gbgpu.formats.reading import parse_json
from gbgpu.formats.schema import decode_schema, encode_schema
from gbgpu.records.data import Task, split_integer
from gbgpu.records.model import CLASSIFIER, Forest, Model
from gbgpu.records.modes import HALF_LOGIT, IDENTITY, LINK_NAMES, LOG, LOGIT, SOFTMAX, SORTED

FORMAT, VERSION = "gbgpu", 1

# Arrays with an entry for each node, and for each split.
_NODE_FIELDS = {"left": int, "cover": float, "rows": int}
_SPLIT_FIELDS = {
    "feature": int,
    "set_index": int,
    "statistic": int,
    "missing_left": bool,
    "gain": float,
}
_JSON_DECODER = json_encoding.make_decoder(
    (
        "format",
        "version",
        "estimator",
        "params",
        "chosen",
        "input",
        "classes",
        "link",
        "init_score",
        "needs_offset",
        "fragile_columns",
    ),
    ("output", "n_nodes", "leaf_width", "threshold", "sets"),
    _NODE_FIELDS | _SPLIT_FIELDS | {"value": float},
)
_INFINITIES = {"inf": np.inf, "-inf": -np.inf}
_CLASS_TYPES = {
    np.dtype(code).name: {"b": bool, "i": int, "u": int, "f": float}[np.dtype(code).kind]
    for code in "?bhiqBHIQefd"
} | {"str": str}


def encode(model: Model, *, binary: bool = False) -> bytes:
    classes = model.classes
    document = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": model.estimator,
        "params": model.params,
        "chosen": model.chosen,
        "input": encode_schema(model.schema),
        "classes": None if classes is None else _encode_classes(classes),
        "link": LINK_NAMES[model.link],
        "init_score": model.init_score.tolist(),
        "needs_offset": model.needs_offset,
        "fragile_columns": model.fragile_columns,
    }
    stored: dict[str, Any] = {
        key: json_encoding.as_python_spells(value) for key, value in document.items()
    }
    stored["trees"] = _encode_forest(model.forest, binary)
    return (binary_encoding if binary else json_encoding).encode(stored)


def _encode_forest(forest: Forest, binary: bool) -> dict[str, Any]:
    splits, leaves = _splits_and_leaves(forest.left)
    trees: dict[str, Any] = {"output": forest.output, "n_nodes": np.diff(forest.starts)}
    trees |= {name: getattr(forest, name) for name in _NODE_FIELDS}
    trees |= {name: getattr(forest, name)[splits] for name in _SPLIT_FIELDS}
    trees |= {"leaf_width": forest.leaf_width, "value": forest.value.take(leaves, axis=0).ravel()}
    for name in ("cover", "gain", "value"):
        require_finite(trees[name], name)
    threshold, remainder = forest.threshold[splits], forest.remainder[splits]
    is_raw = binary and not remainder.any()
    trees["threshold"] = threshold if is_raw else _encode_thresholds(threshold, remainder)
    trees["sets"] = forest.sets  # msgspec writes bytes as base64
    return trees


def _splits_and_leaves(left: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions, which index several times as quickly as a mask does."""
    return np.flatnonzero(left >= 0), np.flatnonzero(left < 0)


def _encode_classes(classes: np.ndarray) -> dict[str, Any]:
    kind = "str" if classes.dtype.kind == "O" else classes.dtype.name
    return {"type": kind, "values": classes.tolist()}


def _encode_thresholds(threshold: np.ndarray, remainder: np.ndarray) -> list:
    values = json_encoding.spelt_items(np.where(np.isinf(threshold), 0.0, threshold))
    for index in np.flatnonzero(np.isinf(threshold)):
        values[index] = str(threshold[index])
    for index in np.flatnonzero(remainder):
        values[index] = int(threshold[index]) + int(remainder[index])
    return values


def decode(content: bytes) -> Model:
    """Raises ValueError unless every index is in range and every tree is a tree."""
    is_binary = content.startswith(binary_encoding.SIGNATURE)
    document = (
        binary_encoding.decode(content) if is_binary else parse_json(content, quick=_JSON_DECODER)
    )
    require(isinstance(document, dict), "it is not a JSON object")
    require(document.get("format") == FORMAT, f"its 'format' is not {FORMAT!r}")
    version = get(document, "version", int)
    require(version <= VERSION, f"its format version is {version}, so it needs a newer gbgpu")
    require(version >= 1, f"there is no format version {version}")

    schema = decode_schema(get(document, "input", dict))
    classes = _decode_classes(get(document, "classes", dict, type(None)))
    require(get(document, "link", str) in LINK_NAMES, "its 'link' is unknown")
    link, init_score = LINK_NAMES.index(document["link"]), get_array(document, "init_score", float)
    n_outputs, needs_offset = len(init_score), get(document, "needs_offset", bool)
    _check_outputs(link, n_outputs, classes)
    forest = _decode_forest(get(document, "trees", dict))
    check_forest(forest, schema, n_outputs)
    suits = Task(link, n_outputs).takes_offsets(len(schema.offset_columns))
    require(suits, "the offset columns do not match the outputs")
    require(not (needs_offset and schema.offset_columns), "it has two sources of offsets")
    require(np.abs(init_score).max() <= MAX_SCORE, f"'init_score' is beyond {MAX_SCORE}")
    estimator = get(document, "estimator", str)
    suits = (classes is not None) == (estimator == CLASSIFIER)
    require(suits, f"'classes' does not suit the estimator {estimator!r}")
    params = complete_params(estimator, get(document, "params", dict))
    sizes = [len(each.categories) for each in schema.special.values() if not each.many]
    require(max(sizes, default=0) < params["max_bin"], "a column's categories exceed 'max_bin'")
    fragile = get_array(document, "fragile_columns", int)
    in_range = ((fragile >= 0) & (fragile < schema.n_features)).all()
    require(in_range, "a fragile column is out of range")
    return Model(
        estimator=estimator,
        params=params,
        schema=schema,
        classes=classes,
        link=link,
        init_score=init_score,
        needs_offset=needs_offset,
        forest=forest,
        fragile_columns=tuple(fragile.tolist()),
        chosen=check_chosen(params, get({"chosen": {}} | document, "chosen", dict)),
    )


def checked(model: Model) -> Model:
    """Reading it as a file makes every check, and shows that it can be saved."""
    return decode(encode(model, binary=True))


def _check_outputs(link: int, n_outputs: int, classes: np.ndarray | None) -> None:
    links = (IDENTITY, LOG, LOGIT, SORTED) if classes is None else (LOGIT, HALF_LOGIT, SOFTMAX)
    require(link in links, "its 'link' does not suit its 'classes'")
    suits = n_outputs >= 1
    if classes is not None:
        is_binary = link != SOFTMAX and (n_outputs, len(classes)) == (1, 2)
        is_multilabel = link != SOFTMAX and classes.tolist() == list(range(n_outputs))
        suits = is_binary or is_multilabel or (link == SOFTMAX and n_outputs == len(classes))
    require(suits, "'init_score' does not have a score for each output")


def _decode_classes(stored: dict | None) -> np.ndarray | None:
    if stored is None:
        return None
    name = get(stored, "type", str)
    require(name in _CLASS_TYPES, f"classes cannot be of type {name!r}")
    classes = get_array(stored, "values", _CLASS_TYPES[name], dtype=name)
    increasing = len(classes) >= 2 and (classes[1:] > classes[:-1]).all()
    require(increasing, "the classes are not two or more in increasing order")
    return classes


def _decode_forest(trees: dict) -> Forest:
    output = get_array(trees, "output", int)
    n_nodes = len(get_items(trees, "left"))
    sizes = get_array(trees, "n_nodes", int, len(output))
    in_range = len(sizes) and sizes.min() >= 1 and sizes.max() <= n_nodes == sizes.sum()
    require(in_range, "'n_nodes' does not divide the nodes among the trees")
    fields = {name: get_array(trees, name, kind, n_nodes) for name, kind in _NODE_FIELDS.items()}
    splits, leaves = _splits_and_leaves(fields["left"])
    n_splits, width = len(splits), get(trees, "leaf_width", int)
    for name, kind in _SPLIT_FIELDS.items():
        fields[name] = np.full(n_nodes, -1 if kind is int else 0, kind)
        fields[name][splits] = get_array(trees, name, kind, n_splits)
    require(width >= 1 and n_nodes > 2 * n_splits, "it has too few leaves, or they hold no value")
    values = get_array(trees, "value", float, len(leaves) * width)
    fields["value"] = np.zeros((n_nodes, width))
    fields["value"][leaves] = values.reshape(-1, width)
    threshold, remainder = np.zeros(n_nodes), np.zeros(n_nodes, np.int64)
    stored = get_items(trees, "threshold")
    require(len(stored) == n_splits, "'threshold' does not have an item for each split")
    threshold[splits], remainder[splits] = _decode_thresholds(stored)
    starts, texts = np.concatenate([[0], np.cumsum(sizes)]), get(trees, "sets", list)
    try:
        sets = msgspec.convert(texts, tuple[bytes, ...])
    except (ValueError, msgspec.ValidationError):
        raise ValueError("a set of categories is not base64") from None
    return Forest(starts, output, sets, threshold=threshold, remainder=remainder, **fields)


def _decode_thresholds(stored: list | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    remainder = np.zeros(len(stored), np.int64)
    if isinstance(stored, np.ndarray):
        require(stored.dtype.kind == "f" and not np.isnan(stored).any(), "a threshold is no float")
        return stored, remainder
    values = stored.copy()
    for index in [index for index, value in enumerate(stored) if type(value) is not float]:
        values[index], remainder[index] = _decode_other_threshold(stored[index])
    return np.fromiter(values, float, len(values)), remainder


def _decode_other_threshold(value: Any) -> tuple[float, int]:
    if type(value) is str and value in _INFINITIES:
        return _INFINITIES[value], 0
    require(type(value) is int and abs(value) <= 2**64, "a threshold is not a 64-bit number")
    return split_integer(value)
