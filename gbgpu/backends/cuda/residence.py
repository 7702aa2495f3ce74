"""Keeps a model's arrays on a device between calls, for as long as the model lives.

Any thread may read them, on any stream. CuPy's pool orders the reuse of a block only within the
stream that allocated it, so a call must wait for its kernels before it lets go of the model.
"""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from gbgpu.backends.columns import describe_layout, layout_of
from gbgpu.backends.cuda.driver import Driver
from gbgpu.records.arrays import Array
from gbgpu.records.data import Table
from gbgpu.records.packed import PackedForest
from gbgpu.records.paths import Paths

_MAX_PARTS = 9  # the trees, and the keys of eight layouts of input; others go up with each call
# Beside the model and not in it, so that no pickle or copy takes them.
_kept: WeakKeyDictionary[PackedForest | Paths, dict[tuple, dict]] = WeakKeyDictionary()


def forest_arrays(gpu: Driver, forest: PackedForest, table: Table) -> dict[str, Array]:
    """The arguments of `predict` that depend only on the model and the table's layout."""
    names = ("sets", "trees", "words", "values", "vectors", "init_score")
    return _arrays(gpu, forest, lambda: {name: getattr(forest, name) for name in names}, table)


def path_arrays(gpu: Driver, paths: Paths, table: Table) -> dict[str, Array]:
    """Those of `explain`."""
    return _arrays(gpu, paths, paths.arrays, table)


def _arrays(
    gpu: Driver, owner: PackedForest | Paths, trees: Callable[[], dict[str, Any]], table: Table
) -> dict[str, Array]:
    forest = owner.forest if isinstance(owner, Paths) else owner
    known = _kept.setdefault(owner, {}).setdefault((gpu.arrays, gpu.index), {})

    def part(key: Hashable, on_host: Callable[[], dict[str, Any]]) -> dict[str, Array]:
        if key in known:
            return known[key]
        keeps = not forest.is_stage and len(known) < _MAX_PARTS
        if keeps:
            gpu.release_memory()  # a piece cut from a large free block would hold on to all of it
        uploaded = {name: gpu.upload(array) for name, array in on_host().items()}
        if not keeps:
            return uploaded
        gpu.wait()  # before another stream can find them
        return known.setdefault(key, uploaded)

    found = part("trees", trees)
    if table.stays_sparse:  # its entries arrive ranked
        return found | {"keys": gpu.empty((0,), np.int64)}
    return found | part(layout_of(table), lambda: {"keys": describe_layout(table, forest.cuts)[1]})
