"""Writes a table batch by batch, and lets it be seen only once it is whole."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from gbgpu.cli.files.spellings import map_distinct
from gbgpu.cli.files.streams import codec_of
from gbgpu.formats.atomic import replacing

# Takes the columns that pass through unchanged, and those that are ours.
Write = Callable[[dict[str, pa.Array], dict[str, np.ndarray]], None]

_FORMULA = re.compile(r"(?![-+]?[\d.]+\Z)(\s*[-+=@]|[\t\r])")


def require_writable(path: Path, inputs: Iterable[Path | None]) -> None:
    """Before the work, not after it."""
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise ValueError(f"{path} is an input, so it cannot be the output.")
    if path.exists() and not path.is_file():
        raise ValueError(f"Cannot write {path}: it exists and is not a regular file.")
    if not os.access(path.resolve().parent, os.W_OK):
        raise ValueError(f"Cannot write {path}: its folder is missing or read-only.")


def _as_text(text: str) -> str:
    """A spreadsheet would run it as a formula without the apostrophe."""
    return f"'{text}" if _FORMULA.match(text) else text


@contextmanager
def _standard_output() -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()


@contextmanager
def writing(path: Path | None, inputs: Iterable[Path]) -> Iterator[Write]:
    """In the format that the path's ending names, or as CSV."""
    if path is not None:
        require_writable(path, inputs)
    endings = [each.lower() for each in path.suffixes[-2:]] if path else []
    is_parquet, codec = endings[-1:] == [".parquet"], codec_of(path) if path else None
    safe: Callable[[str], str] = str if is_parquet else _as_text
    writer: Any = None
    written: list[Future] = []
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        file = stack.enter_context(replacing(path) if path else _standard_output())
        # Arrow closes what it writes to, so it gets a handle of its own.
        sink = stack.enter_context(open(file.fileno(), "wb", closefd=False))
        sink = stack.enter_context(pa.output_stream(sink, compression=codec))

        def write(ids: dict[str, pa.Array], columns: dict[str, np.ndarray]) -> None:
            nonlocal writer
            if shared := ids.keys() & columns.keys():
                raise ValueError(f"--id cannot be {shared.pop()!r}: the output has such a column.")
            arrays = [
                map_distinct(pa.array(each, pa.string()), safe, pa.string())
                if each.dtype == object
                else pa.array(each)
                for each in columns.values()
            ]
            table = pa.table([*ids.values(), *arrays], [safe(name) for name in (*ids, *columns)])
            if writer is None and is_parquet:
                writer = stack.enter_context(pa.parquet.ParquetWriter(sink, table.schema))
            elif writer is None:
                style = pa.csv.WriteOptions(delimiter="\t" if ".tsv" in endings else ",")
                writer = pa.csv.CSVWriter(sink, table.schema, write_options=style)
                stack.enter_context(writer)
            wait()
            written.append(pool.submit(writer.write_table, table))  # while the next is worked out

        def wait() -> None:
            while written:
                written.pop().result()

        yield write
        wait()
