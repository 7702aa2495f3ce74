"""A model's document as JSON.

Long arrays pass through Python's numbers one array at a time, in both directions. To hold all of
those at once costs more in fresh memory than the digits take to write or read.
"""

import json
import struct
from collections.abc import Iterable
from typing import Any, ClassVar, TypedDict

import msgspec
import numpy as np

# msgspec spells floats of these sizes as Python does.
_SMALLEST_PLAIN, _LARGEST_PLAIN = 1e-4, 1e15
_ENCODER = json.JSONEncoder(allow_nan=False, separators=(",", ":"))


def encode(document: dict[str, Any]) -> bytes:
    return msgspec.json.Encoder(enc_hook=spelt_items).encode_lines([document])


def as_python_spells(value: Any) -> msgspec.Raw:
    """A file's bytes must not depend on the release of msgspec, which writes its long arrays."""
    return msgspec.Raw(_ENCODER.encode(value).encode())


def spelt_items(array: np.ndarray) -> list:
    """Items that msgspec writes as Python would."""
    items = array.tolist()
    if array.dtype.kind == "f":
        sizes = np.abs(array)
        is_plain = (sizes <= _LARGEST_PLAIN) & ((sizes >= _SMALLEST_PLAIN) | (sizes == 0))
        unusual = np.flatnonzero(~is_plain)
        texts = _ENCODER.encode(array[unusual].tolist())[1:-1].encode().split(b",")
        for index, text in zip(unusual.tolist(), texts, strict=False):
            items[index] = msgspec.Raw(text)
    return items


class _Array(np.ndarray):
    """msgspec tells its hook only the class that is wanted, so each kind of item has one."""

    kind: ClassVar[Any]
    code: ClassVar[str]  # for both struct and NumPy


_ARRAYS = {
    kind: type(f"_{kind.__name__}s", (_Array,), {"kind": list[kind], "code": code})  # type: ignore[valid-type]
    for kind, code in {bool: "?", int: "q", float: "d"}.items()
}


def _decode_array(wanted: type[_Array], items: Any) -> np.ndarray:
    """Several times as quick as `get_array`, which has the last word on a list that fails."""
    try:
        packed = struct.Struct(f"{len(items)}{wanted.code}").pack(*items)
    except (struct.error, OverflowError, TypeError) as error:
        raise ValueError(error) from None
    # This checks types. It comes second because msgspec 0.19 mishandles an integer beyond floats.
    msgspec.convert(items, wanted.kind)
    return np.frombuffer(packed, wanted.code).view(wanted)


def make_decoder(
    keys: Iterable[str], tree_keys: Iterable[str], arrays: dict[str, type]
) -> msgspec.json.Decoder:
    """For `parse_json`. The `arrays` of the trees, with items of these types, become NumPy's."""
    record: Any = TypedDict
    fields = dict.fromkeys(tree_keys, Any) | {key: _ARRAYS[kind] for key, kind in arrays.items()}
    parts = dict.fromkeys(keys, Any) | {"trees": record("Trees", fields, total=False)}
    return msgspec.json.Decoder(record("Document", parts, total=False), dec_hook=_decode_array)
