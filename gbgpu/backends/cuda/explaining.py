"""Sizes and launches the kernel of kernels/shapley.cu, a chunk of rows at a time."""

import math
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np

from gbgpu.backends.cuda import tuning
from gbgpu.backends.cuda.driver import Geometry
from gbgpu.backends.cuda.residence import path_arrays
from gbgpu.backends.cuda.variants import Variant
from gbgpu.backends.sparse import prediction_entries
from gbgpu.records.arrays import Array
from gbgpu.records.data import Table
from gbgpu.records.paths import Paths

if TYPE_CHECKING:
    from gbgpu.backends.cuda.backend import CudaBackend


def explain_rows(backend: "CudaBackend", paths: Paths, table: Table) -> Array:
    table, cuts, shape = backend.reach(table), paths.forest.cuts, paths.row_shape
    max_rows = max(1, min(table.n_rows, tuning.EXPLAIN_RESULT_BYTES // (8 * math.prod(shape))))
    geometry, memory = _working_memory(backend, paths, max_rows)
    variant = Variant(spills=geometry.shared_bytes == 0, vectors=len(paths.forest.vectors) > 0)
    shared: dict[str, Any] = {
        **path_arrays(backend._gpu, paths, table),
        **prediction_entries(backend, backend._rank_entries, table, cuts),
        **memory,
        "n_outputs": len(paths.bias),
        "n_pairs": len(paths.partners.features),
        "walk_words": _walk_words(paths),
        "max_points": paths.max_points,
        "matrix_width": paths.matrix_width,
        "output_size": math.prod(shape[1:]),
    }
    result = (backend.zeros if table.on_device else np.empty)((table.n_rows, *shape), np.float64)
    # Every chunk writes the same entries, so the others stay 0.
    staged = backend.zeros((0 if table.on_device else max_rows, *shape), np.float64)
    with closing(backend._staging.chunks(table, cuts, max_rows)) as chunks:
        for chunk in chunks:
            rows = slice(chunk["first_row"], chunk["first_row"] + chunk["chunk_rows"])
            target = result[rows] if table.on_device else staged
            chunk |= {"result": target, "row_starts": shared["row_starts"][rows.start :]}
            backend._launcher.bind("explain", geometry, shared | chunk, variant)()
            if not table.on_device:
                result[rows] = backend.read(staged, chunk["chunk_rows"])
    return result


def _walk_words(paths: Paths) -> int:
    """The level of the deepest leaves needs no reach and no sums."""
    return paths.walk_words - 3 * paths.max_points


def _working_memory(
    backend: "CudaBackend", paths: Paths, n_rows: int
) -> tuple[Geometry, dict[str, Array]]:
    """A block keeps its walks in shared memory if they fit. Fewer blocks run if they need much."""
    threads, n_features = tuning.SHAPES["explain"].threads, len(paths.forest.cuts.features)
    n_tasks = -(-n_rows // threads) * len(paths.bias)
    walk_bytes = 8 * threads * _walk_words(paths)
    fits = walk_bytes <= min(tuning.EXPLAIN_SHARED_BYTES, backend._gpu.limits.shared_bytes)
    spill_words = 0 if fits else _walk_words(paths)
    block_bytes = threads * (8 * (spill_words + paths.n_cells) + 4 * n_features)
    blocks = backend._launcher.geometry("explain", n_tasks * threads).blocks
    blocks = max(1, min(blocks, tuning.EXPLAIN_SCRATCH_BYTES // max(1, block_bytes)))
    return Geometry(blocks, threads, walk_bytes * fits), {
        "ranks": backend.empty((blocks, n_features, threads), np.int32),
        "cells": backend.empty((blocks, paths.n_cells, threads), np.float64),
        "spill": backend.empty((blocks, spill_words, threads), np.float64),
    }
