"""Parses delimited text with Arrow, on several threads, for as long as the text is plain.

Plain text is UTF-8 with a full row on each line, and quotes only around whole cells. Every parser
reads that alike, whereas Arrow would pass over a stray quote and cannot pad a short row.
"""

from codecs import BOM_UTF8
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gbgpu.cli.files.header import numbered
from gbgpu.cli.files.spellings import MISSING_WORDS
from gbgpu.cli.files.streams import whole_lines

# By place, the columns that need not come as text where all their cells have that type.
NumberTypes = Mapping[int, pa.DataType]

_PIECES_IN_BLOCK, _MAX_THREADS = 4, 8  # each thread holds a block
# Arrow passes over its text once for each column, so it takes what fits in a core's cache.
_PARSED_BYTES, _PARSED_COLUMN_BYTES = 2**18, 2**10


class NotPlain(Exception):
    pass


def plain_tables(
    path: Path, separator: str, n_columns: int, numbers: NumberTypes
) -> Iterator[pa.Table]:
    """Without empty rows. `numbers` may change between tables."""
    if not separator.isascii():
        raise NotPlain
    pieces, read = whole_lines(path), partial(_read, separator, n_columns)
    # The first has the header, and shows which columns hold numbers.
    yield read(next(pieces).removeprefix(BOM_UTF8), {})
    blocks = iter(lambda: b"".join(islice(pieces, _PIECES_IN_BLOCK)), b"")
    n_threads = min(pa.cpu_count(), _MAX_THREADS)
    ahead: deque[tuple[bytes, dict[int, pa.DataType], Future[pa.Table]]] = deque()
    with ThreadPoolExecutor(n_threads) as pool:
        while True:
            for block in islice(blocks, n_threads + 1 - len(ahead)):
                given = dict(numbers)
                ahead.append((block, given, pool.submit(read, block, given)))
            if not ahead:
                return
            block, given, table = ahead.popleft()
            yield table.result() if given.items() <= numbers.items() else read(block, numbers)


def _read(separator: str, n_columns: int, block: bytes, numbers: NumberTypes) -> pa.Table:
    if block.startswith(BOM_UTF8) or (b'"' in block and not _has_plain_quotes(block, separator)):
        raise NotPlain
    # Arrow would read hexadecimal. Most blocks have no x at all, which is far quicker to see.
    if (b"x" in block or b"X" in block) and _matches(block, "0[xX]"):
        numbers = {place: kind for place, kind in numbers.items() if kind != pa.int64()}
    if numbers:
        with suppress(NotPlain):
            table = _parse(separator, n_columns, block, numbers)
            if len(without_empty_rows(table)) == len(table):  # a row of NA only looks empty
                return table
    return without_empty_rows(_parse(separator, n_columns, block, {}))


def _has_plain_quotes(block: bytes, separator: str) -> bool:
    ends = rf"\x{ord(separator):02x}\r\n"
    cell = rf'("([^"\r\n]|"")*"|[^"{ends}]*)'
    return _matches(block, rf"\A({cell}[{ends}])*{cell}\z")


def _matches(block: bytes, pattern: str) -> bool:
    """Unlike `re`, in linear time and without the GIL."""
    return pc.match_substring_regex(pa.scalar(block), pattern).as_py()


def _parse(separator: str, n_columns: int, block: bytes, numbers: NumberTypes) -> pa.Table:
    names, size = numbered(n_columns), _PARSED_BYTES + _PARSED_COLUMN_BYTES * n_columns
    types = {name: numbers.get(place, pa.string()) for place, name in enumerate(names)}
    try:
        return pa.csv.read_csv(
            pa.BufferReader(block),
            pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=size),
            pa.csv.ParseOptions(delimiter=separator),
            pa.csv.ConvertOptions(column_types=types, null_values=["", *MISSING_WORDS]),
        ).combine_chunks()
    except pa.ArrowInvalid:
        raise NotPlain from None


def is_filled(cells: pa.Array) -> pa.Array:
    if cells.type != pa.string():
        return cells.is_valid()
    return pc.not_equal(pc.utf8_trim_whitespace(cells), "").fill_null(False)


def without_empty_rows(rows: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
    filled = np.zeros(len(rows), bool)
    for column in rows.itercolumns():
        filled |= is_filled(column).to_numpy(zero_copy_only=False)
        if filled.all():
            return rows
    return rows.filter(pa.array(filled))
