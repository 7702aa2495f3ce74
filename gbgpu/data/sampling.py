"""Sorts a sample of each feature, and gathers the bin edges that it gives."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from queue import SimpleQueue
from typing import Any

import numpy as np

from gbgpu.backends.cuda import driver
from gbgpu.data.edges import EdgeRule, Edges
from gbgpu.data.joining import copy_to_host, join_tables
from gbgpu.formulas.hashing import BIN_SAMPLE, mix, row_key
from gbgpu.records.arrays import Array, to_host
from gbgpu.records.comm import Share
from gbgpu.records.data import Cuts, Table

_SAMPLE_CELLS = 2**25
_MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 2**15, 2**17
_GROUP_CELLS = 2**20  # sorted by one thread at a time
_GATHERED_CELLS = 2**16  # transposed while they are in cache
_WIDE_FEATURES = 512


def sample_rows(n_rows: int, limit: int, seed: int) -> np.ndarray | None:
    """One row from each run of 2**k, for the least k that gives at most `limit`; None for all.

    Runs are halved by hashes of their position, so a sample holds every coarser one and depends on
    row numbers alone.
    """
    levels = (-(-n_rows // limit) - 1).bit_length()
    if levels == 0:
        return None
    rows = np.arange(-(-n_rows >> levels))
    for level in range(levels, 0, -1):
        rows = 2 * rows + (mix(row_key(seed, BIN_SAMPLE, level), rows) < 0)
    return rows[rows < n_rows]


@dataclass(frozen=True)
class Sample:
    table: Table
    is_whole: bool


def draw_sample(tables: Iterable[Table], share: Share, n_features: int, seed: int) -> Sample:
    """The same rows on every worker, however they are divided."""
    limit = min(max(_SAMPLE_CELLS // n_features, _MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
    rows, parts = sample_rows(share.n_total, limit, seed), []
    is_alone = share.comm.size == 1 and np.count_nonzero(share.sizes) == 1
    for table, first in zip(tables, share.firsts[share.sizes > 0], strict=True):
        if rows is not None:
            begin, end = np.searchsorted(rows, [first, first + table.n_rows])
            table = table.take(rows[begin:end] - first)
        if is_alone or table.n_rows:
            parts.append(table if is_alone else copy_to_host(table))
    if not is_alone:
        parts = [join_tables([part for each in share.comm.gather(parts) for part in each])]
    return Sample(parts[0], rows is None)


def find_cuts(
    sample: Sample,
    set_sizes: dict[int, int],
    max_bin: int,
    has_missing: np.ndarray,
    n_threads: int,
) -> Cuts:
    """`has_missing` marks features known to need a bin for missing values, sampled or not."""
    table = sample.table
    rule = EdgeRule(max_bin, not sample.is_whole, table.n_features > _WIDE_FEATURES)
    if table.is_sparse:
        edges = _sparse_edges(table.sparse_matrix(), rule, has_missing)
    else:
        with driver.device_of(table.blocks[0]):
            edges = _dense_edges(table, rule, has_missing, n_threads)
    for feature, n_categories in set_sizes.items():  # a bin for each, sampled or not
        between = np.arange(n_categories - 1) + 0.5
        edges[feature] = between, np.zeros(len(between), np.int16), np.zeros(len(between), bool)
    thresholds, remainders, fragile = zip(*edges, strict=True)
    return Cuts(
        features=np.arange(table.n_features),
        starts=np.cumsum([0, *map(len, thresholds)]),
        threshold=np.concatenate(thresholds),
        remainder=np.concatenate(remainders),
        fragile=np.flatnonzero(np.concatenate(fragile)),
    )


def _sortable(dtype: np.dtype) -> np.dtype:
    """NumPy sorts wider types faster."""
    return np.dtype(np.float32) if dtype.itemsize < 4 else dtype


def _dense_edges(
    sample: Table, rule: EdgeRule, has_missing: np.ndarray, n_threads: int
) -> list[Edges]:
    width = max(1, _GROUP_CELLS // sample.n_rows)
    groups, first = [], 0
    for block in sample.blocks:
        for start in range(0, block.shape[1], width):
            groups.append((first + start, block[:, start : start + width]))
        first += block.shape[1]

    # Threads other than the caller's would not be on the caller's GPU stream.
    is_serial = sample.on_device or sample.n_rows * sample.n_features <= _GROUP_CELLS
    step = sample.n_rows if sample.on_device else max(1, _GATHERED_CELLS // width)
    # What a thread allocates stays in an arena of its own, where the fit cannot use it again.
    rooms: SimpleQueue[np.ndarray] = SimpleQueue()
    widest = max(block.shape[1] * _sortable(block.dtype).itemsize for _, block in groups)
    for _ in range(1 if is_serial else min(n_threads, len(groups))):
        rooms.put(np.empty(widest * sample.n_rows, np.uint8))

    def group_edges(group: tuple[int, Array]) -> list[Edges]:
        (first, block), room = group, rooms.get()
        try:
            columns = np.ndarray((block.shape[1], sample.n_rows), _sortable(block.dtype), room.data)
            for start in range(0, sample.n_rows, step):
                part = slice(start, start + step)
                rows = part if sample.rows is None else sample.rows[part]
                columns[:, part] = to_host(block[rows]).T
            columns.sort()
            return [rule.edges(column, has_missing[i]) for i, column in enumerate(columns, first)]
        finally:
            rooms.put(room)

    if is_serial:
        return [edges for group in groups for edges in group_edges(group)]
    with ThreadPoolExecutor(n_threads) as pool:
        return [edges for found in pool.map(group_edges, groups) for edges in found]


def _sparse_edges(sample: Any, rule: EdgeRule, has_missing: np.ndarray) -> list[Edges]:
    """The edges that the dense matrix would get."""
    by_column = sample.tocsc()
    values = by_column.data.astype(_sortable(by_column.dtype))

    # Columns of counts and flags repeat one another, most of all the empty ones.
    @lru_cache(4096)
    def column_edges(stored: bytes, needs_missing_bin: bool) -> Edges:
        n_absent = sample.shape[0] - len(stored) // values.itemsize
        ordered = np.sort(
            np.frombuffer(stored + bytes(values.itemsize * (n_absent > 0)), values.dtype)
        )
        return rule.edges(ordered, needs_missing_bin, max(0, n_absent - 1))

    spans = zip(pairwise(by_column.indptr.tolist()), has_missing.tolist(), strict=True)
    return [column_edges(values[first:end].tobytes(), needs) for (first, end), needs in spans]
