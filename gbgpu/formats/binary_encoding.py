"""A model's document with its trees' arrays as raw bytes, after a line of JSON for the rest."""

from typing import Any

import msgspec
import numpy as np

from gbgpu.formats.fields import get, require
from gbgpu.formats.reading import parse_json
from gbgpu.formats.sealing import seal, unseal

SUFFIX, SIGNATURE = ".gbgpu", b"\x89gbgpu\r\n"

_ALIGNMENT = 8
_INTEGERS = {"int8": "<i1", "int16": "<i2", "int32": "<i4", "int64": "<i8"}
_TYPES = {"bool": "<u1", "float64": "<f8"} | _INTEGERS


def encode(document: dict[str, Any]) -> bytes:
    parts: list[Any] = []

    def store(array: np.ndarray) -> dict[str, Any]:
        name, start = _narrowest_type(array), sum(map(len, parts))
        stored = np.ascontiguousarray(array, _TYPES[name]).view(np.uint8)
        parts.extend([stored, bytes(-len(stored) % _ALIGNMENT)])
        return {"type": name, "start": start, "length": len(array)}

    text = msgspec.json.encode(document, enc_hook=store)
    return seal(SIGNATURE, [text, b" " * (-(len(text) + 1) % _ALIGNMENT), b"\n", *parts])


def _narrowest_type(array: np.ndarray) -> str:
    if array.dtype.kind not in "iu":
        return "bool" if array.dtype.kind == "b" else "float64"
    size = max(int(array.max(initial=0)), ~int(array.min(initial=0)))
    return next(name for name in _INTEGERS if size.bit_length() < 8 * np.dtype(name).itemsize)


def decode(content: bytes) -> Any:
    """The document. Its arrays are views of `content`."""
    sealed = unseal(SIGNATURE, content)
    first = len(content) - len(sealed)
    end = content.find(b"\n", first)
    require(end >= 0, "its line of JSON has no end")
    document, data = parse_json(content[first:end]), memoryview(content)[end + 1 :]
    if isinstance(document, dict) and isinstance(trees := document.get("trees"), dict):
        n_bytes = 0
        for key, place in trees.items():
            if isinstance(place, dict):
                trees[key] = _view(key, place, data)
                n_bytes += trees[key].nbytes
                # Otherwise the file's size would not limit the memory and time that checks take.
                require(n_bytes <= len(data), "its arrays share bytes")
    return document


def _view(key: str, place: dict, data: memoryview) -> np.ndarray:
    name = get(place, "type", str)
    start, length = get(place, "start", int), get(place, "length", int)
    require(name in _TYPES, f"{key!r} cannot be of type {name!r}")
    dtype = np.dtype(_TYPES[name])
    is_inside = 0 <= start <= start + length * dtype.itemsize <= len(data)
    require(is_inside, f"{key!r} is not inside the file")
    array = np.frombuffer(data, dtype, length, start)
    if name != "bool":
        return array
    require(array.max(initial=0) <= 1, f"{key!r} has an item that is no bool")
    return array.view(bool)
