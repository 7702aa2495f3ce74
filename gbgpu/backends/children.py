"""Lets workers agree on the smaller child of each split, mostly without an exchange.

They all build the histogram of the same child, and either gives the same model. Counting the rows
takes an exchange, but every worker already has the Hessians on each side. Those mislead where some
rows have far larger ones than the rest, so now and then a round counts, and judges the guesses.
"""

import numpy as np

from gbgpu.backends.buffers import Buffers
from gbgpu.backends.protocol import Backend
from gbgpu.formulas.routing import goes_left
from gbgpu.records.comm import Comm
from gbgpu.records.growth import MAX_BINS, NONE, SET_SPLIT
from gbgpu.records.plan import Plan

ROUNDS_PER_COUNT = 16
EXCHANGE_CELLS = 2**22  # that a worker adds to histograms in about the time of an exchange


class ChildSizes:
    def __init__(self, backend: Backend, plan: Plan, buffers: Buffers, comm: Comm) -> None:
        self._backend, self._buffers, self._comm = backend, buffers, comm
        self._offsets = backend.read(buffers.bin_offsets)
        self._exchange_rows = EXCHANGE_CELLS * comm.size // (plan.n_features * plan.n_lanes)
        self._channel = plan.n_channels - 1  # counts, if histograms have them
        self._n_rounds, self._guesses = 0, False
        self._saved_rows = 0  # the work that guesses would have saved, since counting last began

    def start_round(self) -> None:
        if self._n_rounds % ROUNDS_PER_COUNT == 0:
            self._saved_rows = 0
        self._n_rounds, self._guesses = self._n_rounds + 1, self._saved_rows > 0

    def agree(self) -> None:
        """After a partition: replaces this worker's `child_rows` by sizes that all workers have."""
        sizes = self._guess()
        child_rows = self._buffers.child_rows[: sizes.size]
        if self._guesses:
            self._backend.write(child_rows, sizes.ravel())
            return
        self._comm.sum(self._backend, child_rows)
        rows = self._backend.read(child_rows).reshape(sizes.shape)
        built = np.where(sizes[:, 1] < sizes[:, 0], rows[:, 1], rows[:, 0])
        wasted = (built - rows.min(axis=1))[sizes.any(axis=1)].sum()
        self._saved_rows += self._exchange_rows - int(wasted)

    def _guess(self) -> np.ndarray:
        """(n_splits, 2). Zeros where the parent's histogram is gone, and both are built."""
        backend, buffers, bins = self._backend, self._buffers, np.arange(MAX_BINS)
        progress = backend.read(buffers.progress)[0]
        splits = backend.read(buffers.splits, progress["n_splits"])
        nodes = backend.read(buffers.nodes, progress["n_nodes"])[splits, None]
        _, n_channels, total_bins = buffers.kept.shape
        first, end = self._offsets[nodes["feature"]], self._offsets[nodes["feature"] + 1]
        start = (nodes["slot"].clip(0).astype(np.int64) * n_channels + self._channel) * total_bins
        cells = backend.upload(start + np.minimum(first + bins, end - 1))
        running = backend.read(buffers.kept.reshape(-1)[cells]) * (nodes["slot"] != NONE)

        is_left = goes_left(bins, nodes["bin"], nodes["missing_left"])
        if (by_set := nodes["bin"][:, 0] == SET_SPLIT).any():
            sets = backend.read(buffers.node_sets, progress["n_nodes"])[splits[by_set]]
            is_left[by_set] = np.unpackbits(sets.view(np.uint8), axis=1, bitorder="little")
        left = (np.diff(running, prepend=0) * is_left).sum(axis=1)
        return np.column_stack([left, running[:, -1] - left])
