"""Typed fields of a JSON document from outside. Anything unexpected is a ValueError."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_DTYPE_KINDS = {bool: "b", int: "i", float: "if", str: ""}


def require(condition: Any, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Puts what failed before the problem that a ValueError states."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{what}: {str(error).rstrip('.')}.") from None


def get(parent: dict, key: str, *kinds: type) -> Any:
    require(key in parent, f"it has no {key!r}")
    require(type(parent[key]) in kinds, f"{key!r} is not of type {kinds[0].__name__}")
    return parent[key]


def get_items(parent: dict, key: str) -> list | np.ndarray:
    """A list, which a decoder may have made an array."""
    return parent[key] if isinstance(parent.get(key), np.ndarray) else get(parent, key, list)


def get_array(
    parent: dict,
    key: str,
    kind: type,
    length: int | None = None,
    dtype: Any = None,
    finite: bool = True,
) -> np.ndarray:
    values = get_items(parent, key)
    require(length in (None, len(values)), f"{key!r} has {len(values)} items, not {length}")
    unsuitable = f"{key!r} has an item that is no {kind.__name__}"
    if isinstance(values, np.ndarray):
        require(values.dtype.kind in _DTYPE_KINDS[kind], unsuitable)
        array = np.array(values, dtype or kind)
    else:
        require(set(map(type, values)) <= ({int, float} if kind is float else {kind}), unsuitable)
        try:
            with np.errstate(over="ignore"):
                array = np.fromiter(values, object if kind is str else dtype or kind, len(values))
        except OverflowError:
            raise ValueError(f"{key!r} has a number that is too large") from None
    if kind is float and finite:
        require_finite(array, key)
    return array


def require_finite(array: np.ndarray, key: str) -> None:
    require(np.isfinite(array).all(), f"{key!r} has an infinite number or NaN")


def parse_numbers(
    text: str, key: str, length: int | None = None, dtype: Any = np.float64
) -> np.ndarray:
    """Numbers with spaces between them."""
    try:
        array = np.array(text.split(), dtype)
    except (ValueError, OverflowError):
        raise ValueError(f"{key!r} has an item that is no {np.dtype(dtype).name}") from None
    require(length in (None, len(array)), f"{key!r} has {len(array)} items, not {length}")
    return array
