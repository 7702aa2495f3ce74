"""Training data on its way from the user to a backend."""

import math
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gbgpu.records.arrays import Array, on_device
from gbgpu.records.comm import Comm, Share
from gbgpu.records.modes import SORTED

# 64-bit integers with NaT for a null, where float64 would lose digits. Only on the host.
NULLABLE_INTEGER = np.dtype("m8[ns]")
EXACT_IN_FLOAT = 2**53
SPARSE_CELLS_PER_ENTRY = 16


@dataclass(frozen=True)
class Table:
    """Numbers as the user holds them: 2-D blocks side by side, of any stride and dtype, or one
    CSR matrix."""

    blocks: tuple[Array, ...]
    rows: np.ndarray | None = None  # the rows of the blocks that belong to the table, if not all

    @property
    def n_rows(self) -> int:
        return self.blocks[0].shape[0] if self.rows is None else len(self.rows)

    @cached_property
    def n_features(self) -> int:
        return sum(block.shape[1] for block in self.blocks)

    @property
    def on_device(self) -> bool:
        return on_device(self.blocks[0])

    @property
    def is_sparse(self) -> bool:
        return hasattr(self.blocks[0], "indptr")

    @property
    def stays_sparse(self) -> bool:
        """Whether so little is stored that dense chunks would be slower or far larger."""
        cells = math.prod(self.blocks[0].shape)
        return self.is_sparse and cells > SPARSE_CELLS_PER_ENTRY * self.blocks[0].nnz

    def sparse_matrix(self) -> Any:
        return self.blocks[0] if self.rows is None else self.blocks[0][self.rows]

    def take(self, rows: slice | np.ndarray) -> "Table":
        """Some of the rows. Nothing dense is copied."""
        if isinstance(rows, slice) and rows.start == 0 and rows.stop >= self.n_rows:
            return self
        if self.rows is not None:
            return replace(self, rows=self.rows[rows])
        if isinstance(rows, slice):
            return replace(self, blocks=tuple(block[rows] for block in self.blocks))
        return replace(self, rows=rows)

    def rows_within(self, n_bytes: int) -> int:
        return max(
            1, n_bytes // sum(block.shape[1] * block.dtype.itemsize for block in self.blocks)
        )

    def chunks(self, step: int) -> Generator[tuple[int, tuple[Array, ...]]]:
        """Yields the first row and the dense blocks of each run of `step` rows."""
        for first in range(0, self.n_rows, step):
            rows = slice(first, first + step)
            chosen = rows if self.rows is None else self.rows[rows]
            blocks = tuple(block[chosen] for block in self.blocks)
            yield first, (blocks[0].toarray(),) if self.is_sparse else blocks


@dataclass(frozen=True, eq=False)
class Cuts:
    """Increasing thresholds for some features. A value's rank is 1 + the thresholds below it.

    A threshold is `threshold + remainder`, exactly. The remainder is 0 except between 64-bit
    integers that float64 cannot tell apart.
    """

    features: np.ndarray  # (n,)
    starts: np.ndarray  # (n + 1,) into the two arrays below
    threshold: np.ndarray
    remainder: np.ndarray
    fragile: Any = ()  # positions of the thresholds that training values cross as float32

    @property
    def bin_offsets(self) -> np.ndarray:
        """A feature with n cuts has a bin for missing values and n + 1 for the others."""
        return self.starts + 2 * np.arange(len(self.starts))

    @cached_property
    def zero_ranks(self) -> np.ndarray:
        """The rank of 0, which is what an entry absent from a sparse matrix holds."""
        negatives = np.append(0, np.cumsum(self.threshold < 0))[self.starts]
        return (1 + np.diff(negatives)).astype(np.int32)


@dataclass(frozen=True)
class Origins:
    """How the features that are binned stand for the user's columns."""

    column: np.ndarray  # (n_features,)
    set_sizes: dict[int, int]  # features that hold category positions, and how many there are
    statistics: dict[int, np.ndarray]  # features that hold a statistic, and each category's


def split_integer(value: int) -> tuple[float, int]:
    """An integer as a threshold and its remainder."""
    nearest = float(value)
    floor = nearest if nearest <= value else math.nextafter(nearest, -math.inf)
    return floor, value - int(floor)


@dataclass(frozen=True)
class Page:
    """The bins of consecutive rows: in backend memory, or on the host for a GPU to fetch."""

    n_rows: int
    has_missing: np.ndarray  # (n_features,) on the host
    # Dense:
    tiles: Array = None  # (n_tiles, n_rows, width) uint8: TILE_WIDTH, or less in a lean page
    columns: Array = None  # (n_features, n_rows): unless lean, the CPU routes rows from this copy
    # Sparse:
    row_starts: Array = None  # (n_rows + 1,) int64
    cells: Array = None  # int32: each stored entry's place in a histogram, increasing in a row

    @property
    def bins(self) -> Array:
        return self.tiles if self.cells is None else self.cells


@dataclass(frozen=True)
class FeatureRules:
    """What growth needs to know of each feature."""

    cuts: Cuts
    origins: Origins
    directions: np.ndarray  # (n_features,) int32: -1, 0 or 1
    groups: np.ndarray  # (n_features, n_words) uint64: a bit for each interaction group


@dataclass(frozen=True)
class Queries:
    """A *position* counts rows in the order of their queries."""

    starts: np.ndarray  # (n_queries + 1,) positions
    rows: np.ndarray  # the row at each position
    at: np.ndarray  # the query at each position
    gains: np.ndarray  # by position: 2**label - 1

    @property
    def n_queries(self) -> int:
        return len(self.starts) - 1

    @property
    def longest(self) -> int:
        return int(np.diff(self.starts).max(initial=0))


@dataclass(frozen=True, eq=False)
class Task:
    """How y is read, and what the scores stand for."""

    link: int  # see modes.py
    n_outputs: int
    n_columns: int = 1  # of y
    classes: np.ndarray | None = None  # with several columns, their positions
    ranks: bool = False

    def takes_offsets(self, n_columns: int) -> bool:
        """There may be none, or a column for each output. Quantiles may share one."""
        return n_columns in (0, self.n_outputs) or (n_columns == 1 and self.link == SORTED)


@dataclass(frozen=True)
class Targets:
    """Checked float64 host arrays of this worker's rows. No weight is 0."""

    labels: np.ndarray  # (n_rows,) numbers or class positions, or (n_rows, n_outputs)
    weights: np.ndarray | None
    offsets: np.ndarray | None  # (n_rows, n_outputs)
    task: Task
    share: Share
    queries: Queries | None = None
    given_weights: np.ndarray | None = None  # before any were scaled

    @property
    def n_outputs(self) -> int:
        return self.task.n_outputs

    @property
    def columns(self) -> np.ndarray:
        """The labels as (n_rows, 1 or n_outputs)."""
        return self.labels.reshape(len(self.labels), self.task.n_columns)

    def less_offsets(self) -> np.ndarray:
        return self.columns if self.offsets is None else self.columns - self.offsets

    @property
    def comm(self) -> Comm:
        return self.share.comm


@dataclass(frozen=True)
class RowSet:
    """Rows to train on, or to evaluate."""

    pages: list[Page]
    targets: Targets
    predicted: bool = False  # whether a metric needs scores through the link
    given: bool = False  # whether gradients come from a function of arrays
    # (1, n_queries) for training: 1 / ideal DCG. For each metric: what its rows are multiplied by.
    query_scales: np.ndarray | None = None
