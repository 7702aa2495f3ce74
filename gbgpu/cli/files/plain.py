"""Parses delimited text with Arrow, on all threads, for as long as the text is plain.

Plain text is UTF-8 with a full row on each line, and quotes only around whole cells. Every parser
reads that alike, whereas Arrow would pass over a stray quote and cannot pad a short row.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice, repeat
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

_PIECES_IN_BLOCK = 8


class NotPlain(Exception):
    pass


def plain_tables(
    path: Path, separator: str, n_columns: int, numbers: NumberTypes
) -> Iterator[pa.Table]:
    """Without empty rows. `numbers` may change between tables; the first table is all text."""
    pieces, names, n_rows = whole_lines(path), numbered(n_columns), 0
    for n_pieces in chain([1], repeat(_PIECES_IN_BLOCK)):
        if not (block := b"".join(islice(pieces, n_pieces))):
            return
        if not separator.isascii() or (b'"' in block and not _has_plain_quotes(block, separator)):
            raise NotPlain
        table = _with_numbers(block, separator, names, numbers) if n_rows and numbers else None
        if table is None:
            try:
                table = without_empty_rows(_parse(block, separator, names, {}))
            except pa.ArrowInvalid:
                raise NotPlain from None
        n_rows += len(table)
        yield table


def _has_plain_quotes(block: bytes, separator: str) -> bool:
    ends = rf"\x{ord(separator):02x}\r\n"
    cell = rf'("([^"\r\n]|"")*"|[^"{ends}]*)'
    text = pa.scalar(block.removeprefix("\ufeff".encode()))
    return pc.match_substring_regex(text, rf"\A({cell}[{ends}])*{cell}\z").as_py()


def _with_numbers(
    block: bytes, separator: str, names: list[str], numbers: NumberTypes
) -> pa.Table | None:
    """None unless that gives what the text would."""
    if b"x" in block or b"X" in block:  # Arrow would read hexadecimal
        numbers = {place: kind for place, kind in numbers.items() if kind != pa.int64()}
    with suppress(pa.ArrowInvalid):
        table = _parse(block, separator, names, numbers)
        if len(without_empty_rows(table)) == len(table):  # a row of NA looks empty, but is not
            return table
    return None


def _parse(block: bytes, separator: str, names: list[str], numbers: NumberTypes) -> pa.Table:
    types = {name: numbers.get(place, pa.string()) for place, name in enumerate(names)}
    return pa.csv.read_csv(
        pa.BufferReader(block),
        pa.csv.ReadOptions(column_names=names),
        pa.csv.ParseOptions(delimiter=separator),
        pa.csv.ConvertOptions(column_types=types, null_values=["", *MISSING_WORDS]),
    )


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
