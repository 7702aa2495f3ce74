"""The `cuda` backend's side of the protocol."""

import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gbgpu.backends.buffers import Buffers
from gbgpu.backends.columns import describe_layout
from gbgpu.backends.cuda import driver, tuning
from gbgpu.backends.cuda.binder import CudaBinder
from gbgpu.backends.cuda.explaining import explain_rows
from gbgpu.backends.cuda.launching import Launcher
from gbgpu.backends.cuda.placement import Placement
from gbgpu.backends.cuda.residence import forest_arrays
from gbgpu.backends.cuda.staging import Staging
from gbgpu.backends.cuda.variants import Variant
from gbgpu.backends.layout import Layout, Need
from gbgpu.backends.protocol import Binder
from gbgpu.backends.rows import PageBuffers
from gbgpu.backends.sparse import Answer, in_pieces, prediction_entries, sparse_page
from gbgpu.backends.stopwatch import Stopwatch
from gbgpu.records.arrays import Array, on_device
from gbgpu.records.data import Cuts, Page, Table
from gbgpu.records.modes import LEAVES
from gbgpu.records.packed import Output, PackedForest
from gbgpu.records.paths import Paths
from gbgpu.records.plan import Plan


def _forget_frames(error: BaseException) -> None:
    """A traceback would keep the buffers alive, in a notebook until the next error."""
    link = error.__traceback__
    traceback.clear_frames(link)
    while link is not None:  # even a cleared frame holds its function's closure
        link.tb_next, link = None, link.tb_next


class CudaBackend:
    def __init__(self, index: int | None, n_threads: int) -> None:
        self.name = "cuda" if index is None else f"cuda:{index}"
        self.stopwatch, self.n_threads = Stopwatch(), n_threads
        self._gpu = driver.Driver(driver.current_device() if index is None else index)
        self.arrays = self._gpu.arrays
        self._launcher = Launcher(self._gpu, self.stopwatch)
        self._staging = Staging(self._gpu, self.stopwatch, n_threads)
        self._placement = Placement(self._gpu)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._gpu.active():
            try:
                yield
            except (MemoryError, KeyboardInterrupt) as error:
                is_cupys = isinstance(error, self._gpu.out_of_memory)
                message = str(self._placement.explain(error)) if is_cupys else None
                _forget_frames(error)
                self._gpu.release_memory()
                if message is None:
                    raise
                raise MemoryError(message) from error

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return self._gpu.empty(shape, dtype)

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return self._gpu.zeros(shape, dtype)

    def upload(self, array: np.ndarray) -> Array:
        with self.stopwatch.phase("transfer"):
            return self._gpu.upload(array)

    def write(self, target: Array, source: np.ndarray) -> None:
        self._gpu.write(target, source)

    def read(self, source: Array, length: int | None = None) -> np.ndarray:
        return self._gpu.read(source[:length])

    def settle(self) -> None:
        """Kernels and CuPy's own operations share a stream, which keeps them in order."""

    def reach(self, table: Table) -> Table:
        if not table.on_device:
            return table
        return replace(table, blocks=tuple(map(driver.adopt, table.blocks)))

    def histogram_budget(self, reserved_bytes: int) -> tuple[int, int]:
        free = self._placement.free_bytes() - reserved_bytes
        return int(free * tuning.WAVE_SHARE), int(free * tuning.KEPT_SHARE)

    def release_memory(self) -> None:
        self._gpu.release_memory()

    def binder(self, plan: Plan, buffers: Buffers, pages: list[PageBuffers]) -> Binder:
        return CudaBinder(self._launcher, plan, buffers, pages, self.n_threads)

    def has_room(self, need: Need) -> bool:
        return self._placement.has_room(need)

    def choose_layout(self, need: Need) -> Layout:
        return self._placement.choose_layout(need)

    def holds(self, page: Page) -> bool:
        return on_device(page.bins) and page.bins.device.id == self._gpu.index

    def bin(self, table: Table, cuts: Cuts, page: Page, first_row: int, piece_bytes: int) -> None:
        has_missing = self.zeros((table.n_features,), np.int32)
        values = {"n_rows": page.n_rows, "tiles": page.tiles, "has_missing": has_missing}
        values["keys"] = self._gpu.upload(describe_layout(table, cuts)[1])
        max_bytes = min(piece_bytes, tuning.CHUNK_BYTES)
        with closing(self._staging.dense_chunks(table, cuts, table.n_rows, max_bytes)) as chunks:
            for chunk in chunks:
                chunk["first_row"] += first_row
                self._run("bin_rows", len(page.tiles) * chunk["chunk_rows"], values | chunk)
        page.has_missing[self.read(has_missing) > 0] = True

    def bin_sparse(self, table: Table, cuts: Cuts) -> Page:
        return sparse_page(self, self._rank_entries, table, cuts)

    def _rank_entries(self, values: dict[str, Any]) -> None:
        self._run("rank_entries", values["n_entries"], values)

    def _run(self, name: str, useful_threads: int, values: dict[str, Any]) -> None:
        geometry = self._launcher.geometry(name, useful_threads)
        self._launcher.bind(name, geometry, values, Variant())()

    def predict(
        self, forest: PackedForest, table: Table, offsets: np.ndarray | None, output: Output
    ) -> Array:
        return self._answer(partial(self._predict, forest, output), table, offsets)

    def bind_row(self, forest: PackedForest, row: np.ndarray, output: Output) -> None:
        """A row's copies and launch have to be queued anew each time."""

    def _answer(self, answer: Answer, table: Table, offsets: np.ndarray | None) -> Array:
        pooled = self._gpu.pool.total_bytes()
        try:
            result = in_pieces(answer, table, offsets, tuning.CHUNK_BYTES)
        finally:
            if table.on_device:  # else reading the result has waited
                self._gpu.wait()  # see residence.py
        if self._gpu.pool.total_bytes() - pooled > tuning.POOLED_BYTES:
            self._gpu.release_memory()
        return result

    def _predict(
        self, forest: PackedForest, output: Output, table: Table, offsets: np.ndarray | None
    ) -> Array:
        table, width = self.reach(table), output.width
        geometry, spill = self._prediction_geometry(table.n_rows, forest)
        variant = Variant(
            spills=spill.size > 0, vectors=len(forest.vectors) > 0 and output.link != LEAVES
        )
        shared: dict[str, Any] = {
            **forest_arrays(self._gpu, forest, table),
            **prediction_entries(self, self._rank_entries, table, forest.cuts),
            "n_trees": len(forest.trees),
            "n_outputs": len(forest.init_score),
            "has_offsets": offsets is not None,
            "width": width,
            "link": output.link,
            "spill": spill,
        }
        result = (self.empty if table.on_device else np.empty)((table.n_rows, width), np.float64)
        max_rows = table.n_rows if table.on_device else tuning.CHUNK_BYTES // max(1, 8 * width)
        # A chunk is read back once the next is on its way, so the host and the device overlap.
        unread: list[tuple[slice, Array]] = []
        with closing(self._staging.chunks(table, forest.cuts, max(1, max_rows))) as chunks:
            for chunk in chunks:
                while unread:
                    rows, scores = unread.pop()
                    result[rows] = self.read(scores)
                rows = slice(chunk["first_row"], chunk["first_row"] + chunk["chunk_rows"])
                if table.on_device:
                    scores = result[rows]
                else:
                    scores = self.empty((chunk["chunk_rows"], width), np.float64)
                    unread.append((rows, scores))
                chunk["offsets"] = self.upload(np.zeros(0) if offsets is None else offsets[rows])
                chunk |= {"result": scores, "row_starts": shared["row_starts"][rows.start :]}
                self._launcher.bind("predict", geometry, shared | chunk, variant)()
        for rows, scores in unread:
            result[rows] = self.read(scores)
        return result

    def explain(self, paths: Paths, table: Table) -> Array:
        return self._answer(lambda piece, _: explain_rows(self, paths, piece), table, None)

    def _prediction_geometry(
        self, n_rows: int, forest: PackedForest
    ) -> tuple[driver.Geometry, Array]:
        """A block keeps its rows' ranks in shared memory if they fit, else in the array."""
        geometry, n_features = self._launcher.geometry("predict", n_rows), len(forest.cuts.features)
        n_ranks, n_bytes = geometry.threads * n_features, 4 * geometry.threads * -(-n_features // 2)
        room = min(tuning.PREDICT_SHARED_BYTES, self._gpu.limits.shared_bytes)
        if forest.has_short_ranks and n_bytes <= room:
            return replace(geometry, shared_bytes=n_bytes), self.empty((0,), np.uint32)
        blocks = max(1, min(geometry.blocks, tuning.PREDICT_SPILL_BYTES // (4 * n_ranks)))
        return replace(geometry, blocks=blocks), self.empty((blocks * n_ranks,), np.uint32)
