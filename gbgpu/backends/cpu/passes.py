"""Runs a kernel over a table's rows. Binding one costs far more than a few rows do."""

import ctypes
import struct
from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gbgpu.backends.columns import COLUMN, describe_layout, places_of
from gbgpu.backends.cpu.arguments import pack
from gbgpu.backends.cpu.compiler import Kernel, compile_kernel
from gbgpu.backends.cuda import driver
from gbgpu.records.arrays import address_of, to_host
from gbgpu.records.data import Cuts, Table

if TYPE_CHECKING:
    from gbgpu.backends.cpu.backend import CpuBackend

_DIRECT = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)  # releases the GIL
_KEPT_PASSES = 8  # for a model
_KEPT_SCRATCH_BYTES = 2**21  # for a pass


def _writer(words: np.ndarray, n_words: int) -> Callable[..., None]:
    """Sets the first words to its arguments, several times as fast as NumPy does."""
    return partial(struct.Struct(f"{n_words}q").pack_into, words.data, 0)


class RowPass:
    """A kernel with its scratch space, for tables of one layout and for one caller at a time.

    The kernel's `shared` is `values` and `scratch`, whose arrays have a first axis for threads. Its
    `part` describes a chunk of rows, and has a matrix for each name in `matrices`.
    """

    def __init__(
        self,
        backend: "CpuBackend",
        kernel: Kernel,
        values: dict[str, Any],
        scratch: dict[str, np.ndarray],
        table: Table,
        cuts: Cuts,
        task_rows: int,
        matrices: tuple[str, ...] = (),
    ) -> None:
        self._kernel, self._task_rows = kernel, task_rows
        self._n_threads = len(scratch["scratch"])
        is_small = sum(array.nbytes for array in scratch.values()) <= _KEPT_SCRATCH_BYTES
        self._worth_keeping = is_small and not table.is_sparse
        self._has_entries = bool(values.get("sparse"))  # the rows are then among the values
        if self._has_entries:
            sources, keys = np.zeros(0, COLUMN), np.zeros(0, np.int64)
        else:
            sources, keys = describe_layout(table, cuts)
        places = np.zeros((len(table.blocks), 3), np.int64)
        changing = {"first_row": 0, "n_rows": 0} | dict.fromkeys(matrices, np.zeros((0, 0)))
        fixed = {"task_rows": task_rows, "sources": sources, "keys": keys, "places": places}
        self._shared, self._part = pack(values | scratch), pack(changing | fixed)
        self._write_part = _writer(self._part.words, 2 + 3 * len(matrices))
        self._write_places = _writer(places, places.size)
        with backend.stopwatch.phase("compiling"):
            compiled = compile_kernel(kernel, self._shared.layout, self._part.layout, None)
        addresses = address_of(self._shared.words), address_of(self._part.words), 0, 0
        # Runs the first task of the last chunk, whose arrays must still be alive.
        self.first_task = partial(_DIRECT(compiled.address), *map(ctypes.c_void_p, addresses))

    def run(self, backend: "CpuBackend", table: Table, *matrices: np.ndarray) -> None:
        """The matrices are contiguous and float64."""
        words: list[int] = []
        for matrix in matrices:
            words += address_of(matrix), *matrix.shape
        first = table.blocks[0]
        if type(first) is np.ndarray and table.rows is None and len(first) <= self._task_rows:
            self._run_chunk(backend, 0, len(first), table.blocks, words, matrices)
        elif self._has_entries:
            self._run_chunk(backend, 0, table.n_rows, (), words, matrices)
        else:
            with driver.device_of(first):
                for row, chunk in table.chunks(backend.chunk_rows(table, self._n_threads)):
                    blocks = tuple(map(to_host, chunk))
                    self._run_chunk(backend, row, len(blocks[0]), blocks, words, matrices)

    def keep(self, idle: dict, key: Hashable) -> None:
        """For a later call to `pop`, which no two threads can both succeed in."""
        if self._worth_keeping:
            if len(idle) >= _KEPT_PASSES:
                idle.clear()
            idle[key] = self

    def _run_chunk(
        self,
        backend: "CpuBackend",
        first_row: int,
        n_rows: int,
        blocks: tuple,
        words: list[int],
        matrices: tuple,
    ) -> None:
        self._write_part(first_row, n_rows, *words)
        if blocks:
            self._write_places(*places_of(blocks))
        if n_rows > self._task_rows:
            backend.stream.use_threads(self._n_threads)
            n_tasks = -(-n_rows // self._task_rows)
            backend.launch(self._kernel, self._shared, self._part, n_tasks, blocks, matrices)
        elif n_rows:
            self.first_task()
