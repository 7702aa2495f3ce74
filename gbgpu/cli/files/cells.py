"""The cells of a CSV, TSV or Parquet file, without titles, header or empty rows."""

import glob
import re
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gbgpu.cli.files.header import find_header, require_width
from gbgpu.cli.files.names import Names, folded, shown
from gbgpu.cli.files.plain import NotPlain, NumberTypes, is_filled, plain_tables, without_empty_rows
from gbgpu.cli.files.records import BATCH_CELLS
from gbgpu.cli.files.spellings import POINT
from gbgpu.cli.files.streams import MAX_LINE_BYTES, codec_of, whole_lines
from gbgpu.cli.options import Layout

# With no extension, DuckDB has no way to reach a URL.
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}
_CSV_BYTES, _CSV_COLUMN_BYTES = 2**28, 2**17  # unless limited, DuckDB keeps all that it has read
_NEVER_A_CELL = "\x1e\x1f"  # as DuckDB's null, so that only a cell that is absent is null
_TOTALS = ("total", "totals", "grand total", "sum")
_MIN_BATCH_ROWS, _BATCH_BYTES = 256, 2**26
_TOO_LONG = "Its rows are too long: 2,048 of them together must fit in about 200 MB."
NOT_TEXT = "It is not {} text. Save it as UTF-8, or give --encoding."


@contextmanager
def _query(path: Path, reader: str, options: dict[str, Any], **settings: Any) -> Iterator[Any]:
    import duckdb  # plain text does without it

    named = "".join(f", {name} = ${name}" for name in options)
    sql = f"SELECT * FROM {reader}($path, hive_partitioning = false{named})"
    try:
        with duckdb.connect(config=_SETTINGS | settings) as connection:
            connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            yield connection.sql(sql, params=options | {"path": glob.escape(str(path.absolute()))})
    except (duckdb.Error, OSError) as error:  # the latter when it comes through Arrow
        # DuckDB goes on to quote the line and to suggest options of its own.
        problem = re.split(r"\n\s*(?:Possible|LINE \d|file =)", str(error))[0]
        problem = re.sub(r"(?s)Original Line:.*\n(?=\S)|^[\w ]+ Error: ", "", problem.strip())
        problem = re.sub(r"Expected Number of Columns.*", "It has too many cells.", problem)
        problem = re.sub(r"Invalid unicode.*", NOT_TEXT.format(options.get("encoding")), problem)
        problem = re.sub(r"(?s)^(could not|failed to) allocate.*", _TOO_LONG, problem)
        raise ValueError(problem[:300]) from None


def _rows_per_batch(n_columns: int) -> int:
    return max(_MIN_BATCH_ROWS, BATCH_CELLS // n_columns)


class ParquetCells:
    is_typed, usual_mark, n_titles = True, POINT, 0

    def __init__(self, path: Path) -> None:
        self._path = path
        with _query(path, "read_parquet", {}) as result:
            schema = result.to_arrow_reader(1).schema
        require_width(len(schema))
        # pandas stores its index under such a name.
        self.names = Names([re.sub(r"^__index_level_\d+__$", "", name) for name in schema.names])
        self.types = schema.types

    def batches(self, numbers: NumberTypes) -> Iterator[pa.RecordBatch]:
        with _query(self._path, "read_parquet", {}) as result:
            yield from result.to_arrow_reader(_rows_per_batch(len(self.types)))


class DelimitedCells:
    """Arrow reads as far as the text is plain. DuckDB reads the rest, or says what is wrong."""

    is_typed = False

    def __init__(self, path: Path, start: str, layout: Layout, wanted: Collection[str]) -> None:
        self._path, self._header = path, find_header(start, layout, wanted)
        self.names, self.n_titles = Names(self._header.names), max(0, self._header.n_rows - 1)
        self.types = [pa.string()] * len(self._header.names)
        self.usual_mark = None if self._header.separator == ";" else POINT
        self._encoding = layout.encoding

    def batches(self, numbers: NumberTypes) -> Iterator[pa.RecordBatch]:
        """Of text, but for any of `numbers`, which may change between batches."""
        n_rows, labels = 0, deque[pa.Array](maxlen=2)
        with suppress(NotPlain):
            for batch in self._plain_batches(numbers):
                n_rows += len(batch)
                labels.append(batch.column(0))
                yield batch
            return _refuse_total(labels)
        for batch in self._padded_batches(n_rows):
            labels.append(batch.column(0))
            yield batch
        _refuse_total(labels)

    def _plain_batches(self, numbers: NumberTypes) -> Iterator[pa.RecordBatch]:
        if self._encoding != "utf-8":
            raise NotPlain
        to_skip, step = self._header.n_rows, _rows_per_batch(len(self.types))
        for table in plain_tables(self._path, self._header.separator, len(self.types), numbers):
            yield from filter(len, table.slice(to_skip).to_batches(step))
            to_skip = max(0, to_skip - len(table))

    def _padded_batches(self, n_rows: int) -> Iterator[pa.RecordBatch]:
        """Those after the first `n_rows` rows."""
        line_bytes, has_mixed_ends = _measure_lines(self._path)
        batch_rows = min(_rows_per_batch(len(self.types)), _BATCH_BYTES // line_bytes)
        n_read = max(len(self.types) + 1, self._header.widest)
        # Left to itself, DuckDB takes a ragged file for one column, or its first rows for a
        # title. So it pads short rows, and spare columns catch long ones.
        options = {
            "auto_detect": False,
            "header": False,
            "columns": {f"c{place}": "VARCHAR" for place in range(n_read)},
            "delim": self._header.separator,
            "quote": '"',
            "escape": '"',
            "encoding": self._encoding,
            "nullstr": _NEVER_A_CELL,
            "null_padding": True,
            "strict_mode": not has_mixed_ends,
            "compression": codec_of(self._path) or "none",
            "parallel": False,
            "max_line_size": MAX_LINE_BYTES,
        }
        to_skip = self._header.n_rows + n_rows
        memory = f"{_CSV_BYTES + _CSV_COLUMN_BYTES * len(self.types)} bytes"
        with _query(self._path, "read_csv", options, memory_limit=memory) as result:
            for padded in result.to_arrow_reader(batch_rows):
                padded = without_empty_rows(padded)
                padded, to_skip = padded.slice(to_skip), max(0, to_skip - len(padded))
                if len(padded):
                    self._require_full_rows(padded, n_rows)
                    n_rows += len(padded)
                    yield padded.select(range(len(self.types)))

    def _require_full_rows(self, padded: pa.RecordBatch, n_before: int) -> None:
        final, *spare = padded.columns[len(self.types) - 1 :]
        checks = [(final.is_null(), "fewer"), *((is_filled(each), "more") for each in spare)]
        for is_odd, amount in checks:
            if (index := pc.index(is_odd, True).as_py()) >= 0:
                cells = [each[index].as_py() for each in padded.columns if each[index].is_valid]
                raise ValueError(
                    f"Row {n_before + index + 1:,} has {amount} cells than the table's "
                    f"{len(self.types)} columns: {shown(self._header.separator.join(cells))}. Look "
                    "for a cut line, a stray quote or a separator in a value without quotes."
                )


def full_batches(cells: DelimitedCells | ParquetCells, places: list[int]) -> Iterator[pa.Table]:
    """Those columns as the file has them, in batches that do not depend on the parser's blocks."""
    step, held = _rows_per_batch(len(cells.types)), list[pa.RecordBatch]()
    for batch in cells.batches({}):
        held.append(pa.record_batch(batch.select(places).columns, list(map(str, places))))
        if len(rows := pa.Table.from_batches(held)) >= step:  # no batch is longer
            yield rows[:step]
            held = rows[step:].to_batches()
    if held:
        yield pa.Table.from_batches(held)


def _refuse_total(labels: Sequence[pa.Array]) -> None:
    """`labels` are the first column of the last batches."""
    if sum(map(len, labels)) > 1 and labels[-1].type == pa.string():
        label = labels[-1][-1].as_py()
        text = pa.chunked_array([each for each in labels if each.type == pa.string()])
        if folded(label).rstrip(":") in _TOTALS and pc.sum(pc.equal(text, label)).as_py() == 1:
            raise ValueError(f"The last row is a {shown(label)} of the others: remove it.")


def _measure_lines(path: Path) -> tuple[int, bool]:
    """The bytes in a line where they are longest, and whether lines end in both LF and CRLF."""
    line_bytes, n_lf, n_crlf, n_quotes = 1, 0, 0, 0
    for lines in whole_lines(path):
        n_ends = lines.count(b"\n")
        line_bytes = max(line_bytes, len(lines) // (n_ends or lines.count(b"\r") or 1))
        n_lf, n_crlf = n_lf + n_ends, n_crlf + lines.count(b"\r\n")
        n_quotes += lines.count(b'"')
    is_mixed = 0 < n_crlf < n_lf
    if is_mixed and n_quotes % 2:  # the reader that takes mixed ends would run rows together
        raise ValueError("It has a quote that is never closed, and lines that end in two ways.")
    return line_bytes, is_mixed
