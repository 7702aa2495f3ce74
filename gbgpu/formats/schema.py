"""The part of the model file that says how to read input."""

import math
import operator
from typing import Any

from gbgpu.formats.fields import get, get_array, require
from gbgpu.records.model import MAX_FEATURES
from gbgpu.records.schema import (
    CATEGORY,
    EMPTY,
    MAX_SET_CATEGORIES,
    NUMBER,
    OFFSET,
    OTHER_CODE,
    TEMPORAL_KINDS,
    TEMPORAL_UNITS,
    Feature,
    Schema,
)


def encode_schema(schema: Schema) -> dict[str, Any]:
    special = []
    for column, feature in schema.special.items():
        if feature.kind != OFFSET:
            detail: dict[str, Any] = {"unit": feature.unit} if feature.unit else {}
            if feature.kind == CATEGORY:
                detail = {"categories": feature.categories, "many": feature.many}
                detail |= {"coded": True} if feature.coded else {}
            elif feature.missing:
                detail = {"missing": feature.missing}
            special.append({"column": column, "kind": feature.kind, **detail})
    return {
        "n_features": schema.n_features,
        "names": schema.names,
        "special": special,
        "offset_columns": schema.offset_columns,
    }


def decode_schema(stored: dict) -> Schema:
    n_features = get(stored, "n_features", int)
    require(1 <= n_features <= MAX_FEATURES, f"'n_features' is not from 1 to {MAX_FEATURES}")
    names = None
    if get(stored, "names", list, type(None)) is not None:
        names = tuple(get_array(stored, "names", str, n_features))
        require(len(set(names)) == n_features, "'names' repeats a name")
    offsets = tuple(get_array(stored, "offset_columns", int).tolist())
    listed = [(column, Feature(OFFSET)) for column in offsets]
    for entry in get(stored, "special", list):
        require(isinstance(entry, dict), "an item of 'special' is not an object")
        listed.append((get(entry, "column", int), _decode_feature(entry)))
    special = dict(sorted(listed, key=lambda item: item[0]))
    distinct = len(special) == len(listed) and all(0 <= column < n_features for column in special)
    require(distinct, "a special column is repeated or out of range")
    return Schema(n_features, names, special, offsets)


def _decode_feature(entry: dict) -> Feature:
    kind = get(entry, "kind", str)
    if kind == EMPTY:
        return Feature(EMPTY)
    if kind == NUMBER:
        low, high = get_array(entry, "missing", float, 2).tolist()
        require(low <= high, "'missing' is not a range")
        return Feature(missing=(low, high))
    if kind != CATEGORY:
        require(kind in TEMPORAL_KINDS, f"a column cannot be of kind {kind!r}")
        require(get(entry, "unit", str) in TEMPORAL_UNITS, "a column has an unknown unit")
        return Feature(kind, unit=entry["unit"])
    categories = get(entry, "categories", list)
    kinds = set(map(type, categories))
    require(
        kinds <= {str} or kinds <= {int, float}, "categories are not all strings or all numbers"
    )
    require(
        all(map(operator.lt, categories, categories[1:])), "categories are not in increasing order"
    )
    require(math.inf not in categories and -math.inf not in categories, "a category is infinite")
    many, coded = get(entry, "many", bool), "coded" in entry and get(entry, "coded", bool)
    require(many or len(categories) <= MAX_SET_CATEGORIES, "'many' is false of many categories")
    are_codes = kinds == {int} and categories[0] == OTHER_CODE and categories[-1] < 2**31
    require(are_codes or not coded, f"codes are not 32-bit integers that start with {OTHER_CODE}")
    return Feature(kind, tuple(categories), many=many, coded=coded)
