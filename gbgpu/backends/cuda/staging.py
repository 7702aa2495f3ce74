"""Brings a table to the device in chunks, and describes each chunk to the kernels."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np

from gbgpu.backends.columns import COLUMN, describe
from gbgpu.backends.cuda import tuning
from gbgpu.backends.cuda.driver import Driver
from gbgpu.backends.stopwatch import Stopwatch
from gbgpu.records.arrays import Array
from gbgpu.records.data import Cuts, Table

_ALIGNMENT = 16
_COPY_BYTES = 2**21  # copied by one thread at a time


class Staging:
    """Two pinned buffers take turns: the host fills one while the other is copied and used."""

    def __init__(self, gpu: Driver, stopwatch: Stopwatch, n_threads: int) -> None:
        self._gpu, self._stopwatch, self._n_threads = gpu, stopwatch, n_threads

    def chunks(self, table: Table, cuts: Cuts, max_rows: int) -> Generator[dict[str, Any]]:
        """Each chunk's kernel arguments but `keys`. Queue its kernels before taking the next."""
        if table.stays_sparse:  # its entries go up whole, so its chunks are only ranges of rows
            columns = {"sources": self._gpu.upload(np.zeros(0, COLUMN))}
            for first_row in range(0, table.n_rows, max_rows):
                rows = {
                    "first_row": first_row,
                    "chunk_rows": min(max_rows, table.n_rows - first_row),
                }
                yield columns | rows | {"n_features": len(cuts.features)}
        else:
            yield from self.dense_chunks(table, cuts, max_rows, tuning.CHUNK_BYTES)

    def dense_chunks(
        self, table: Table, cuts: Cuts, max_rows: int, max_bytes: int
    ) -> Generator[dict[str, Any]]:
        in_place = table.on_device and table.rows is None
        step = max_rows if in_place else min(max_rows, table.rows_within(max_bytes))
        columns, uploaded = {"n_features": len(cuts.features)}, None
        source = table.chunks(step) if table.on_device else self._upload(table.chunks(step))
        with closing(source) as chunks:
            for first_row, blocks in chunks:
                sources = describe(table, blocks, cuts)
                # A copy from pageable memory may wait for the stream, so repeat none.
                if uploaded != sources.tobytes():
                    columns["sources"], uploaded = self._gpu.upload(sources), sources.tobytes()
                yield columns | {"first_row": first_row, "chunk_rows": len(blocks[0])}

    def _upload(self, chunks: Iterator[tuple[int, tuple]]) -> Generator[tuple[int, tuple]]:
        pinned: list[np.ndarray] = []
        copied: dict[int, Any] = {}
        target = None
        try:
            with ThreadPoolExecutor(self._n_threads) as pool:
                for index, (first_row, blocks) in enumerate(chunks):
                    turn = index % 2
                    with self._stopwatch.phase("transfer"):
                        sizes = [-(-block.nbytes // _ALIGNMENT) * _ALIGNMENT for block in blocks]
                        starts = np.cumsum([0, *sizes]).tolist()
                        n_bytes = starts[-1]  # no chunk is larger than an earlier one
                        target = self._gpu.empty((n_bytes,), np.uint8) if target is None else target
                        if index < 2:
                            pinned.append(self._gpu.pinned(n_bytes))
                        else:
                            copied[turn].synchronize()
                        copy_blocks(pool, _views(pinned[turn], starts, blocks), blocks)
                        self._gpu.send(target[:n_bytes], pinned[turn][:n_bytes])
                        copied[turn] = self._gpu.mark()
                    yield first_row, _views(target, starts, blocks)
        finally:
            # A pinned buffer returns to its pool when dropped, even with a copy under way.
            self._gpu.wait()


def _views(buffer: Array, starts: list[int], blocks: tuple) -> tuple:
    """Integer arrays in `buffer` with the blocks' shapes and order, so that copies are plain."""
    views = []
    for start, block in zip(starts, blocks, strict=False):
        flat = buffer[start : start + block.nbytes].view(f"i{block.itemsize}")
        by_column = abs(block.strides[0]) < abs(block.strides[1])
        views.append(flat.reshape(block.shape[::-1]).T if by_column else flat.reshape(block.shape))
    return tuple(views)


def copy_blocks(pool: ThreadPoolExecutor, targets: tuple, blocks: tuple) -> None:
    """In parts of about equal size: runs of small blocks, and slices of large ones."""
    parts: list[list[tuple[np.ndarray, np.ndarray]]] = []
    filled = _COPY_BYTES
    for target, block in zip(targets, blocks, strict=True):
        step = max(1, len(block) * _COPY_BYTES // max(1, block.nbytes))
        for first in range(0, len(block), step):
            if filled >= _COPY_BYTES // 2:
                parts.append([])
                filled = 0
            parts[-1].append((target[first : first + step], block[first : first + step]))
            filled += parts[-1][-1][0].nbytes

    def copy_part(part: list[tuple[np.ndarray, np.ndarray]]) -> None:
        for target, piece in part:
            target[...] = piece.view(target.dtype)

    list((map if len(parts) == 1 else pool.map)(copy_part, parts))
