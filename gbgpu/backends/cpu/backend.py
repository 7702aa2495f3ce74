"""The `numpy` backend's side of the protocol."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gbgpu.backends.buffers import Buffers
from gbgpu.backends.cpu import binning, placement, sparse
from gbgpu.backends.cpu.arguments import pack
from gbgpu.backends.cpu.binder import CpuBinder
from gbgpu.backends.cpu.compiler import Kernel
from gbgpu.backends.cpu.explaining import explain_rows
from gbgpu.backends.cpu.passes import RowPass
from gbgpu.backends.cpu.predicting import RowPredictor, predict_rows
from gbgpu.backends.cpu.stream import Stream, prepare
from gbgpu.backends.host_memory import aligned_zeros, free_host_bytes, shortage
from gbgpu.backends.protocol import Binder
from gbgpu.backends.rows import PageBuffers
from gbgpu.backends.sparse import in_pieces, sparse_page
from gbgpu.backends.stopwatch import Stopwatch
from gbgpu.records.arrays import Array, on_device, to_host
from gbgpu.records.data import Cuts, Page, Table
from gbgpu.records.packed import Output, PackedForest
from gbgpu.records.paths import Paths
from gbgpu.records.plan import Plan

WAVE_BYTES = 2**22  # so that a histogram is still in cache when it is searched
KEPT_BYTES = 2**30
CHUNK_BYTES = 2**24
_BINNING_THREAD_CELLS = 2**13  # fewer do not pay for a thread
_BINNING_TASK_CELLS = 2**16


class CpuBackend:
    name = "numpy"
    arrays: Any = np

    def __init__(self, n_threads: int) -> None:
        self.n_threads = n_threads

    # A prediction of a few rows needs neither of these.
    @cached_property
    def stopwatch(self) -> Stopwatch:
        return Stopwatch()

    @cached_property
    def stream(self) -> Stream:
        with self.stopwatch.phase("compiling"):
            return Stream(self.n_threads)

    def running(self) -> "CpuBackend":
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: Any, traceback: object) -> None:
        if "stream" in self.__dict__:
            self.stream.close()
        if isinstance(error, MemoryError) and hasattr(error, "shape"):
            failed: Any = error  # NumPy's says what it tried to allocate
            needed = math.prod(failed.shape) * failed.dtype.itemsize
            raise shortage("on the host", needed, free_host_bytes()) from error

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return aligned_zeros(shape, dtype)

    empty = zeros

    def upload(self, array: np.ndarray) -> Array:
        return np.require(array, requirements=["C", "A"])

    def write(self, target: Array, source: np.ndarray) -> None:
        self.stream.flush()
        target[...] = source

    def read(self, source: Array, length: int | None = None) -> np.ndarray:
        self.stream.flush()
        return source[:length].copy()

    def settle(self) -> None:
        self.stream.flush()

    def reach(self, table: Table) -> Table:
        return (
            replace(table, blocks=tuple(map(to_host, table.blocks))) if table.on_device else table
        )

    def histogram_budget(self, reserved_bytes: int) -> tuple[int, int]:
        return WAVE_BYTES, KEPT_BYTES

    def release_memory(self) -> None:
        """NumPy keeps no pool."""

    def binder(self, plan: Plan, buffers: Buffers, pages: list[PageBuffers]) -> Binder:
        return CpuBinder(self.stream, self.stopwatch, plan, buffers, pages)

    has_room = staticmethod(placement.has_room)
    choose_layout = staticmethod(placement.choose_layout)

    def holds(self, page: Page) -> bool:
        return page.columns is not None or (page.cells is not None and not on_device(page.cells))

    def bin(self, table: Table, cuts: Cuts, page: Page, first_row: int, piece_bytes: int) -> None:
        n_rows, n_features = table.n_rows, table.n_features
        n_threads = self.stream.use_threads(n_rows * n_features // _BINNING_THREAD_CELLS)
        values = {
            "tiles": page.tiles,
            "columns": np.zeros((0, 0), np.uint8) if page.columns is None else page.columns,
            "has_missing": page.has_missing,
            "first_row": first_row,
        }
        scratch = {"scratch": aligned_zeros((n_threads, 3, binning.BATCH_ROWS), np.int64)}
        task_rows = binning.BATCH_ROWS * -(
            -_BINNING_TASK_CELLS // (n_features * binning.BATCH_ROWS)
        )
        RowPass(self, binning.bin_rows, values, scratch, table, cuts, task_rows).run(self, table)

    def bin_sparse(self, table: Table, cuts: Cuts) -> Page:
        return sparse_page(self, self.rank_entries, table, cuts)

    def predict(
        self, forest: PackedForest, table: Table, offsets: np.ndarray | None, output: Output
    ) -> Array:
        if not table.is_sparse:
            return predict_rows(self, forest, output, table, offsets)
        return in_pieces(partial(predict_rows, self, forest, output), table, offsets, CHUNK_BYTES)

    def bind_row(
        self, forest: PackedForest, row: np.ndarray, output: Output
    ) -> Callable[[np.ndarray], np.ndarray]:
        return RowPredictor(self, forest, output, row).predict

    def explain(self, paths: Paths, table: Table) -> Array:
        return explain_rows(self, paths, table)

    def chunk_rows(self, table: Table, n_threads: int) -> int:
        return table.rows_within(CHUNK_BYTES * n_threads)

    def rank_entries(self, values: dict[str, Any]) -> None:
        n_tasks = -(-values["n_entries"] // sparse.RANK_TASK_ENTRIES)
        self.stream.use_threads(n_tasks)
        self.launch(sparse.rank_entries, pack(values), pack({}), n_tasks)

    def launch(self, kernel: Kernel, *arguments: Any) -> None:
        with self.stopwatch.phase("compiling"):
            launch = prepare(kernel, *arguments)
        self.stream.push([launch], max_queued=1)
