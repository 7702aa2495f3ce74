"""Divides a table's rows among the threads of the loops in prediction.py."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from gbgpu.backends.columns import layout_of
from gbgpu.backends.cpu import prediction
from gbgpu.backends.cpu.passes import RowPass
from gbgpu.backends.cpu.sweeps import NO_SWEEPS, TREES_AT_ONCE, plan_sweeps
from gbgpu.backends.cpu.vectors import SEARCH_LANES, SWEEP_LANES
from gbgpu.backends.cuda import driver
from gbgpu.backends.host_memory import aligned_zeros
from gbgpu.backends.sparse import prediction_entries
from gbgpu.records.arrays import Array
from gbgpu.records.data import Table
from gbgpu.records.packed import Output, PackedForest

if TYPE_CHECKING:
    from gbgpu.backends.cpu.backend import CpuBackend

FEW_ROWS = 16  # at most, for which a sweep of a whole batch costs more than their walks
_THREAD_WORK = 2**17  # rows times trees and features; less does not pay for a thread
_NO_OFFSETS = np.zeros((0, 0))
_planned: WeakKeyDictionary[PackedForest, dict[str, np.ndarray]] = WeakKeyDictionary()


def predict_rows(
    backend: "CpuBackend",
    forest: PackedForest,
    output: Output,
    table: Table,
    offsets: np.ndarray | None,
) -> Array:
    n_rows, n_threads = table.n_rows, 1
    if n_rows > SWEEP_LANES:
        work = n_rows * (len(forest.trees) + len(forest.cuts.features))
        n_threads = max(1, min(work // _THREAD_WORK, -(-n_rows // SWEEP_LANES), backend.n_threads))
    key = (output.link, n_rows > FEW_ROWS, n_threads, table.is_sparse, layout_of(table))
    bound = forest.idle.pop(key, None) or _bind(backend, forest, table, *key[:3])
    result = np.empty((n_rows, output.width))
    bound.run(backend, table, result, _NO_OFFSETS if offsets is None else backend.upload(offsets))
    bound.keep(forest.idle, key)
    return driver.adopt(result) if table.on_device else result


class RowPredictor:
    """Predicts rows like `row`, for one caller at a time.

    Copying a row in and its answer out costs less than telling the kernel where they are.
    """

    def __init__(
        self, backend: "CpuBackend", forest: PackedForest, output: Output, row: np.ndarray
    ) -> None:
        self._row, self._result = np.array(row), np.empty((1, output.width))
        table = Table((self._row,))
        self._pass = _bind(backend, forest, table, output.link, many_rows=False, n_threads=1)
        self._pass.run(backend, table, self._result, _NO_OFFSETS)

    def predict(self, row: np.ndarray) -> np.ndarray:
        self._row[...] = row
        self._pass.first_task()
        return self._result.copy()


def _bind(
    backend: "CpuBackend",
    forest: PackedForest,
    table: Table,
    link: int,
    many_rows: bool,
    n_threads: int,
) -> RowPass:
    sweeps, batch = NO_SWEEPS, SWEEP_LANES if many_rows else FEW_ROWS
    if many_rows and not forest.is_stage:
        sweeps = _planned[forest] = _planned.get(forest) or plan_sweeps(forest)
    cuts, rank_type = forest.cuts, np.uint16 if forest.has_short_ranks else np.int32
    values = {
        **prediction_entries(backend, backend.rank_entries, table, cuts),
        **sweeps,
        "trees": forest.trees,
        "words": forest.words,
        "values": forest.values,
        "vectors": forest.vectors,
        "sets": forest.sets,
        "init_score": forest.init_score,
        "link": link,
    }

    def each_thread(dtype: type, *shape: int) -> np.ndarray:
        return aligned_zeros((n_threads, *shape), dtype)

    scratch = {
        "scratch": each_thread(np.int64, 3, max(batch, SEARCH_LANES)),
        "ranks": each_thread(rank_type, max(1, len(cuts.features)), batch),
        "plane_bytes": each_thread(np.uint8, len(sweeps["planes"]), SWEEP_LANES),
        "slots": each_thread(np.uint8, TREES_AT_ONCE, SWEEP_LANES),
        "walks": each_thread(np.int64, SWEEP_LANES),
        "leaves": each_thread(np.int64, SWEEP_LANES),
        "scores": each_thread(np.float64, len(forest.init_score), batch),
    }
    if table.stays_sparse:
        scratch["ranks"][:, : len(cuts.features)] = cuts.zero_ranks[:, None]
    matrices = ("result", "offsets")
    return RowPass(backend, prediction.predict, values, scratch, table, cuts, batch, matrices)
