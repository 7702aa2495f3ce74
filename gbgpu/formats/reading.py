"""Reads a file from outside, within limits that are checked before it is parsed."""

import json
import os
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import msgspec
import numpy as np

from gbgpu.formats.fields import require

MAX_BYTES = 2**30
MAX_NESTING = 16
MAX_CONTAINERS = 2**23  # an empty list takes three bytes in a file, and twenty times that parsed

_CHUNK_BYTES = 2**20
_ANY_DOCUMENT = msgspec.json.Decoder()
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}:'))
_DEPTH_STEPS = np.zeros(256, np.int8)
_DEPTH_STEPS[list(b"[{")], _DEPTH_STEPS[list(b"]}")] = 1, -1


def read_limited(path: str | os.PathLike, max_bytes: int) -> bytes:
    too_large = f"it is larger than max_bytes={max_bytes}"
    with open(os.fspath(path), "rb") as file:
        size = os.fstat(file.fileno()).st_size
        require(size <= max_bytes, too_large)
        chunks = [file.read(size)]
        for chunk in iter(partial(file.read, _CHUNK_BYTES), b""):  # a pipe has no size
            size += len(chunk)
            require(size <= max_bytes, too_large)
            chunks.append(chunk)
    return b"".join(chunks)


def parse_json(
    content: bytes, *, strict: bool = True, quick: msgspec.json.Decoder = _ANY_DOCUMENT
) -> Any:
    """`strict` refuses the words NaN and Infinity, which are not JSON.

    `quick` may refuse a valid document, or drop keys from one: that only costs time.
    """
    n_keys = _check_structure(content)
    # msgspec is several times as quick. It lets a repeated key pass, refuses a little that Python
    # takes, and says less about why, so Python's parser has the last word.
    with suppress(ValueError, msgspec.MsgspecError):
        document = quick.decode(content)
        if _count_keys(document) == n_keys:
            return document
    try:
        return json.loads(
            content.decode("utf-8-sig"),
            parse_constant=_refuse_word if strict else None,
            object_pairs_hook=_distinct_keys,
        )
    except ValueError as error:
        raise ValueError(f"it is not complete, valid JSON ({error})") from None


def _count_keys(value: Any) -> int:
    """Too few if a list has objects after a first item that is not a list or an object."""
    if isinstance(value, dict):
        return len(value) + sum(map(_count_keys, value.values()))
    nests = isinstance(value, list) and value and isinstance(value[0], dict | list)
    return sum(map(_count_keys, value)) if nests else 0


def _refuse_word(word: str) -> NoReturn:
    raise ValueError(f"{word} is not a JSON number")


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    require(len(found) == len(pairs), "an object repeats a key")
    return found


def _check_structure(content: bytes) -> int:
    """Counts the brackets that are not inside strings. Returns the number of keys."""
    depth = n_quotes = n_containers = n_keys = 0
    unpaired = b""
    for first in range(0, len(content), _CHUNK_BYTES):
        chunk = unpaired + content[first : first + _CHUNK_BYTES]
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"").replace(b'\\"', b"")
        unpaired = b"\\" if chunk.endswith(b"\\") else b""
        marks = np.frombuffer(chunk.translate(None, _NOT_STRUCTURE), np.uint8)
        is_quote = marks == ord('"')
        marks = marks[(n_quotes + np.cumsum(is_quote)) % 2 == 0]
        steps, n_keys = _DEPTH_STEPS[marks], n_keys + int((marks == ord(":")).sum())
        deepest = depth + np.cumsum(steps).max(initial=0)
        require(deepest <= MAX_NESTING, f"its JSON is nested more than {MAX_NESTING} deep")
        depth, n_quotes = depth + int(steps.sum()), n_quotes + int(is_quote.sum())
        n_containers += int((steps > 0).sum())
        require(
            n_containers <= MAX_CONTAINERS, f"its JSON has over {MAX_CONTAINERS} lists and objects"
        )
    return n_keys
