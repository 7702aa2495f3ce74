"""What training and prediction ask of a backend."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from gbgpu.backends.layout import Layout, Need
from gbgpu.backends.options import Options
from gbgpu.backends.stopwatch import Stopwatch
from gbgpu.records.arrays import Array
from gbgpu.records.data import Cuts, Page, Table
from gbgpu.records.packed import Output, PackedForest
from gbgpu.records.paths import Paths
from gbgpu.records.plan import Plan

if TYPE_CHECKING:
    from gbgpu.backends.buffers import Buffers
    from gbgpu.backends.rows import PageBuffers

# Takes a kernel's name, the page to run on and options. Returns a call that queues that kernel
# without waiting for it.
Binder = Callable[[str, int, Options], Callable[[], None]]


class Backend(Protocol):
    """Serves one call of the user's, inside `with backend.running():`."""

    name: str
    n_threads: int
    arrays: Any  # NumPy or CuPy

    @property
    def stopwatch(self) -> Stopwatch: ...

    def running(self) -> AbstractContextManager[None]: ...

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array: ...

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array: ...

    def upload(self, array: np.ndarray) -> Array:
        """The array in backend memory. It may not be a copy."""

    def write(self, target: Array, source: np.ndarray) -> None: ...

    def read(self, source: Array, length: int | None = None) -> np.ndarray:
        """A host copy of the first `length` items. The only call that waits for queued work."""

    def settle(self) -> None:
        """Lets operations of `arrays` see the results of all queued kernels."""

    def reach(self, table: Table) -> Table:
        """The table, copied here if it is on a device that this backend cannot read."""

    def histogram_budget(self, reserved_bytes: int) -> tuple[int, int]:
        """Bytes for the histograms built at once, and for those kept for subtraction.

        `reserved_bytes` have yet to be allocated for rows and nodes.
        """

    def release_memory(self) -> None:
        """Gives back what finished work has freed."""

    def has_room(self, need: Need) -> bool:
        """Whether the bins and the reserve fit backend memory."""

    def choose_layout(self, need: Need) -> Layout:
        """Raises MemoryError if none can work."""

    def holds(self, page: Page) -> bool:
        """Whether the page is in backend memory, in the layout that is quickest to read."""

    def bin(self, table: Table, cuts: Cuts, page: Page, first_row: int, piece_bytes: int) -> None:
        """Fills rows of a dense page in backend memory, and adds to its `has_missing`."""

    def bin_sparse(self, table: Table, cuts: Cuts) -> Page: ...

    def binder(self, plan: Plan, buffers: "Buffers", pages: list["PageBuffers"]) -> Binder: ...

    def predict(
        self, forest: PackedForest, table: Table, offsets: np.ndarray | None, output: Output
    ) -> Array:
        """(n_rows, output.width) float64, where the table is."""

    def bind_row(
        self, forest: PackedForest, row: np.ndarray, output: Output
    ) -> Callable[[np.ndarray], np.ndarray] | None:
        """A quicker `predict`, if there is one, for host arrays of one row and of this type.

        It outlives this call of the user's, and serves one thread at a time.
        """

    def explain(self, paths: Paths, table: Table) -> Array:
        """(n_rows, *paths.row_shape) float64 Shapley values, where the table is."""
