"""Tells kernels how to read the user's columns in place and rank their values exactly.

Values are compared as order-preserving integer keys, at the column's own precision. No value is
converted, so 64-bit integers stay exact and a GPU cannot flush small floats to zero.
"""

from collections.abc import Sequence
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np

from gbgpu.formulas.routing import order_key
from gbgpu.records.arrays import Array, address_of
from gbgpu.records.data import NULLABLE_INTEGER, Cuts, Table

COLUMN = np.dtype(
    [
        ("block", "i4"),
        ("place", "i4"),  # in its block
        ("address", "i8"),
        ("stride", "i8"),
        ("itemsize", "i8"),
        ("negative_flip", "i8"),
        ("positive_flip", "i8"),
        ("null_flip", "i8"),
        ("magnitude_mask", "i8"),
        ("infinity", "i8"),
        ("first_key", "i8"),
        ("n_keys", "i8"),  # its last key is above every value's
        ("first_rank", "i8"),
    ],
    align=True,
)

_INT64 = np.iinfo(np.int64)
_REMEMBERED_LAYOUTS = 8
_keyed: WeakKeyDictionary[Cuts, dict[tuple, tuple[np.ndarray, np.ndarray]]] = WeakKeyDictionary()


def describe(table: Table, blocks: Sequence[Array], cuts: Cuts) -> np.ndarray:
    """A COLUMN for each feature of `cuts` in a chunk of the table."""
    template, _ = describe_layout(table, cuts)
    places = np.reshape(places_of(blocks), (-1, 3))[template["block"]]
    columns = template.copy()
    columns["address"] = places[:, 0] + template["place"] * places[:, 2]
    columns["stride"] = places[:, 1]
    return columns


def describe_entries(table: Table, values: Array, cuts: Cuts) -> tuple[np.ndarray, np.ndarray]:
    """A sparse table's COLUMNs and keys: row i of every column is item i of the bytes `values`."""
    template, keys = describe_layout(table, cuts)
    columns = template.copy()
    columns["address"], columns["stride"] = address_of(values), columns["itemsize"]
    return columns, keys


def places_of(blocks: Sequence[Array]) -> list[int]:
    """Each block's address and two strides."""
    places: list[int] = []
    for block in blocks:
        places += address_of(block), *block.strides
    return places


def layout_of(table: Table) -> tuple:
    return tuple([(block.dtype, block.shape[1]) for block in table.blocks])


def describe_layout(table: Table, cuts: Cuts) -> tuple[np.ndarray, np.ndarray]:
    """For any table of this layout: COLUMNs without addresses or strides, and their keys."""
    layout = layout_of(table)
    known = _keyed.setdefault(cuts, {})
    found = known.get(layout)
    if found is None:
        if len(known) >= _REMEMBERED_LAYOUTS:
            known.clear()
        found = known[layout] = _key_cuts(layout, cuts)
    return found


def _key_cuts(layout: tuple, cuts: Cuts) -> tuple[np.ndarray, np.ndarray]:
    n_columns = len(cuts.features)
    first_feature = np.cumsum([0] + [width for _, width in layout])
    block = np.searchsorted(first_feature, cuts.features, side="right") - 1
    n_cuts = np.diff(cuts.starts)
    column_of_cut = np.repeat(np.arange(n_columns), n_cuts)
    keys = np.full(len(column_of_cut) + n_columns, _INT64.max)
    n_below = np.zeros(n_columns, np.int64)
    columns = np.zeros(n_columns, COLUMN)
    for dtype in {dtype for dtype, _ in layout}:
        chosen = np.array([other == dtype for other, _ in layout])[block]
        for name, value in _encoding(dtype).items():
            columns[name][chosen] = value
        cut = np.flatnonzero(chosen[column_of_cut])
        values, below = _round_down(cuts.threshold[cut], cuts.remainder[cut], dtype)
        flips = _encoding(dtype)["negative_flip"], _encoding(dtype)["positive_flip"]
        keys[cut + column_of_cut[cut]] = order_key(_signed_bits(values), *flips)
        n_below += np.bincount(column_of_cut[cut[below]], minlength=n_columns)
    columns["place"], columns["block"] = cuts.features - first_feature[block], block
    columns["first_key"] = cuts.starts[:-1] + np.arange(n_columns) + n_below
    columns["n_keys"] = n_cuts + 1 - n_below
    columns["first_rank"] = 1 + n_below
    return columns, keys


def _signed_bits(values: np.ndarray) -> np.ndarray:
    return values.view(f"i{values.itemsize}").astype(np.int64)


@cache
def _encoding(dtype: np.dtype) -> dict[str, int]:
    if dtype.kind == "f":
        mask = 2 ** (8 * dtype.itemsize - 1) - 1
        infinity = int(_signed_bits(np.array([np.inf], dtype))[0])
        flips, missing = (mask, 0), (0, mask, infinity)
    elif dtype == NULLABLE_INTEGER:
        flips, missing = (0, 0), (-1, -1, _INT64.max - 1)
    else:
        # Unsigned values flip their own top bit, so that a key is no wider than its value.
        flip = 0 if dtype.kind == "i" else -(2 ** (8 * dtype.itemsize - 1))
        flips, missing = (flip, flip), (0, 0, 0)
    names = (
        "itemsize",
        "negative_flip",
        "positive_flip",
        "null_flip",
        "magnitude_mask",
        "infinity",
    )
    return dict(zip(names, (dtype.itemsize, *flips, *missing), strict=True))


def _round_down(
    threshold: np.ndarray, remainder: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The largest value of `dtype` not above each threshold, and where there is none."""
    if dtype.kind == "f":
        with np.errstate(over="ignore", under="ignore"):
            values = threshold.astype(dtype)
            values = np.where(values > threshold, np.nextafter(values, -np.inf), values)
        # Adding 0 turns -0 into +0, whose key is the higher, so both zeros go left.
        return values + dtype.type(0), np.zeros(len(values), bool)
    limits = np.iinfo(f"{'u' if dtype.kind in 'bu' else 'i'}{dtype.itemsize}")
    whole = np.floor(threshold)
    below, above = whole < limits.min, whole >= float(limits.max + 1)
    values = np.where(below | above, 0, whole).astype(limits.dtype) + remainder.astype(limits.dtype)
    values[above] = limits.max
    return values, below
