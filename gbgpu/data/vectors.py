"""Reads and checks what has an entry for each row. Errors number the rows as the user does."""

import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from gbgpu.data.numbers import as_array, as_floats
from gbgpu.records.arrays import to_host
from gbgpu.records.data import Task
from gbgpu.rules import MAX_MAGNITUDE

Rows = np.ndarray | None  # those that remain, if not all


def take(values: Any, rows: Rows) -> Any:
    return values if rows is None or values is None else values[rows]


def user_row(position: Any, rows: Rows) -> int:
    return int(position if rows is None else rows[position])


def levels_to_the_user() -> int:
    """The `stacklevel` at which the caller's warning points outside the package."""
    package = Path(__file__).parents[1]
    frames = reversed(traceback.extract_stack())
    return next(i for i, frame in enumerate(frames) if package not in Path(frame.filename).parents)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Says where in the input an error arose."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In {place}: {error}") from None


def read_rows(values: Any, name: str, n_rows: int, columns: bool = False) -> np.ndarray:
    """A host vector, or with `columns` also a matrix."""
    array = values.toarray() if sparse.issparse(values) else to_host(as_array(values, name))
    if array.ndim == 2 and array.shape[1] == 1:
        message = f"A column-vector {name} was passed when a 1d array was expected."
        warnings.warn(message, DataConversionWarning, stacklevel=levels_to_the_user())
        array = array[:, 0]
    if not (array.ndim == 1 or (columns and array.ndim == 2 and array.shape[1])):
        shapes = "a 1d array" + " or have a column for each output" * columns
        raise ValueError(f"{name} should be {shapes}, but its shape is {array.shape}.")
    if len(array) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {name} has {len(array)}.")
    return array


def require_all(valid: np.ndarray, values: np.ndarray, rows: Rows, requirement: str) -> None:
    if not valid.all():
        at = tuple(np.argwhere(~valid)[0])
        found = "NaN" if np.isnan(values[at]) else values[at]
        raise ValueError(f"{requirement}, but row {user_row(at[0], rows)} is {found}.")


def finite(values: np.ndarray, name: str, rows: Rows) -> np.ndarray:
    values = np.ascontiguousarray(values, np.float64)
    if values.size and not -MAX_MAGNITUDE <= values.min() <= values.max() <= MAX_MAGNITUDE:
        requirement = f"{name} must be finite and at most {MAX_MAGNITUDE:g} in size"
        require_all(np.abs(values) <= MAX_MAGNITUDE, values, rows, requirement)
    return values


def read_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    name = "sample_weight"
    if isinstance(sample_weight, int | float | np.number):
        sample_weight = np.full(n_rows, sample_weight)
    weights = finite(as_floats(read_rows(sample_weight, name, n_rows), name), name, None)
    require_all(weights >= 0, weights, None, f"{name} must not be negative")
    return weights


def read_offsets(offset: Any, n_rows: int, task: Task, rows: Rows = None) -> np.ndarray | None:
    """(rows, outputs). Quantiles may share one offset."""
    if offset is None:
        return None
    offsets, shape = as_floats(as_array(offset, "offset"), "offset"), (n_rows, task.n_outputs)
    is_shared = offsets.shape in ((n_rows,), (n_rows, 1))
    if is_shared and task.takes_offsets(1):
        offsets = offsets.reshape(n_rows, 1)
    elif offsets.ndim and offsets.shape != shape:
        raise ValueError(
            f"offset must be a number or have shape {shape[: 1 + (task.n_outputs > 1)]}, "
            f"but its shape is {offsets.shape}."
        )
    return finite(take(np.broadcast_to(offsets, shape), rows), "offset", rows)
