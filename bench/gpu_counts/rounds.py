"""What a round asks of the device, from the emulator's log."""

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from bench.data import generate
from bench.libraries.gbgpu import fit_estimator
from bench.libraries.interface import Task
from bench.workloads import Workload

_HISTOGRAM_KERNELS = ("build_histograms", "build_sparse_histograms")
_ROUNDS = 3  # a round is counted from one of its launches up to the same of the next


class Counts(NamedTuple):
    """Of the second round. Atomics are those of the histogram kernels."""

    waits: int
    launches: int  # with CuPy's own operations, such as fills
    changed_launches: int  # whose grid or arguments are not those of the round before
    allocations: int
    uploads: int
    histogram_rows: int
    shared_atomics: int  # of threads
    shared_instructions: int  # of warps, which is what takes time
    global_atomics: int
    bank_conflicts: int


def split_rounds(log: list[Any]) -> list[list[Any]]:
    """The log from one launch of each round up to the same of the next."""
    starts = [i for i, entry in enumerate(log) if entry.name == "start_trees"]
    return [log[start:end] for start, end in pairwise(starts)]


def count_workload(emulator: Any, workload: Workload) -> Counts:
    """The emulator must have `counts_atomics` set."""
    workload = workload.with_rounds(_ROUNDS)
    emulator.reset()
    model = fit_estimator(Task(workload, 1, "cuda"), generate(workload))
    return count_round(emulator.log, model)


def count_round(log: list[Any], model: Any) -> Counts:
    """Of the last round but one in the log of the model's fit."""
    before, entries = split_rounds(log)[-2:]

    def of_kind(*kinds: str, among: list[Any] = entries) -> list[Any]:
        return [entry._replace(atomics=None) for entry in among if entry.kind in kinds]

    earlier = set(of_kind("launch", among=before))
    atomics = [entry.atomics for entry in entries if entry.name in _HISTOGRAM_KERNELS]
    return Counts(
        waits=len(of_kind("read", "synchronize")),
        launches=len(of_kind("launch", "operation")),
        changed_launches=sum(entry not in earlier for entry in of_kind("launch")),
        allocations=len(of_kind("allocate")),
        uploads=len(of_kind("upload")),
        histogram_rows=_histogram_rows(model, model.n_estimators - 2),
        shared_atomics=sum(each.in_shared for each in atomics),
        shared_instructions=sum(each.shared_instructions for each in atomics),
        global_atomics=sum(each.in_global for each in atomics),
        bank_conflicts=sum(each.bank_conflicts for each in atomics),
    )


def _histogram_rows(model: Any, round_index: int) -> int:
    """Those of each root, and of the smaller child of each split whose children are searched."""
    nodes = model.trees_to_frame()
    n_trees = nodes["tree"].nunique() // model.n_estimators
    total = 0
    for _, tree in nodes[nodes["tree"] // n_trees == round_index].groupby("tree"):
        rows, splits = tree["rows"].to_numpy(), tree[~tree["is_leaf"]]
        if model.max_leaves is None:
            splits = splits[splits["depth"] + 1 < model.max_depth]
        total += rows[0] + sum(map(min, rows[splits["left"]], rows[splits["right"]]))
    return int(total)


def scaled_down(workload: Workload, rows: int, **keywords: Any) -> Workload:
    """With every row and column in every tree, unless the keywords say otherwise."""
    keywords = {"subsample": 1.0, "colsample_bynode": 1.0} | workload.keywords | keywords
    return replace(workload, rows=rows, test_rows=rows // 10, keywords=keywords)
