"""Finds the classes in y."""

import numpy as np

from gbgpu.data.numbers import as_numbers, is_null
from gbgpu.data.vectors import finite, user_row

_COUNTABLE_SPAN = 2**16  # labels this close together are counted, not sorted


def encode_classes(labels: np.ndarray, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's position among them."""
    if len(labels) == 0:
        return labels, np.zeros(0)
    if np.ma.is_masked(labels) or labels.dtype.kind in "OT":
        classes, positions = _encode_objects(labels.tolist(), rows)
    elif labels.dtype.kind == "U":
        classes, positions = np.unique(np.asarray(labels), return_inverse=True)
        classes = classes.astype(object)
    else:
        classes, positions = _encode_numbers(as_numbers(np.asarray(labels), "y"), rows)
    return classes, positions.astype(np.float64, copy=False)


def _encode_objects(labels: list, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    kinds = set(map(type, labels))
    if all(issubclass(kind, str) for kind in kinds):
        position = {label: index for index, label in enumerate(sorted(set(labels)))}
        positions = np.fromiter(map(position.__getitem__, labels), np.float64, len(labels))
        return np.array(list(position), object), positions
    for index, label in enumerate(labels):
        if is_null(label):
            raise ValueError(f"y must have no missing label, but row {user_row(index, rows)} does.")
    if not all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
        found = sorted(kind.__name__ for kind in kinds)
        raise ValueError(f"Unknown label type: y must be all numbers or all strings, not {found}.")
    return _encode_numbers(as_numbers(np.array(labels), "y"), rows)


def _encode_numbers(labels: np.ndarray, rows: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    if labels.dtype.kind == "f":
        finite(labels, "y", rows)
        if (fractional := labels != np.floor(labels)).any():
            at = np.argmax(fractional)
            raise ValueError(
                "Unknown label type: continuous. Classes must be whole numbers or strings, but "
                f"row {user_row(at, rows)} of y is {labels[at]}. Use GBRegressor for numbers."
            )
    low, high = int(labels.min()), int(labels.max())
    if high - low >= _COUNTABLE_SPAN or max(high, -low) >= 2**62:
        return np.unique(labels, return_inverse=True)
    codes, present = np.empty(len(labels), np.uint16), np.zeros(high - low + 1, bool)
    np.subtract(labels, low, out=codes, dtype=np.int64, casting="unsafe")
    present[codes] = True
    classes = (np.flatnonzero(present) + low).astype(labels.dtype)
    return classes, (np.cumsum(present) - 1.0)[codes]
