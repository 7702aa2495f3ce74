"""Binary files that start with a signature, then a checksum of all that follows."""

from collections.abc import Sequence
from typing import Any

import xxhash

from gbgpu.formats.fields import require

_DIGEST_BYTES = 16


def seal(signature: bytes, parts: Sequence[Any]) -> bytes:
    """The parts are contiguous buffers."""
    checksum = xxhash.xxh3_128()
    for part in parts:
        checksum.update(part)
    return b"".join([signature, checksum.digest(), *parts])


def unseal(signature: bytes, content: bytes) -> memoryview:
    """What was sealed. A checksum finds accidents: anyone can seal anything."""
    require(content.startswith(signature), "it has another format")
    start = len(signature) + _DIGEST_BYTES
    digest, sealed = content[len(signature) : start], memoryview(content)[start:]
    require(xxhash.xxh3_128_digest(sealed) == digest, "it is damaged or incomplete")
    return sealed
