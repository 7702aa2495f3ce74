"""Areas under ROC and precision-recall curves, from the backend's array operations.

Weights are integers and rows of equal score share one point, so no order of rows matters.
"""

from collections.abc import Callable, Iterator
from itertools import starmap
from typing import Any

import numpy as np

from gbgpu.backends.protocol import Backend
from gbgpu.formulas.sums import count, fixed_point
from gbgpu.records.arrays import Array, to_host
from gbgpu.records.comm import Comm
from gbgpu.records.data import Targets
from gbgpu.records.modes import SOFTMAX

POINTS_PER_WORKER = 2**14

# Each takes the positive and negative weight before each position in order of score, and where
# each row's ties begin and end. It returns what a positive row there contributes, from 0 to 1.


def _share_outranked(positive: Array, negative: Array, begin: Array, end: Array) -> Array:
    twice_below = negative[begin]
    twice_below += negative[end]
    return twice_below / (2 * negative[-1:])


def _precision(positive: Array, negative: Array, begin: Array, end: Array) -> Array:
    found = positive[-1:] - positive[begin]
    return found / (found + (negative[-1:] - negative[begin]))


CURVES = {"auc": _share_outranked, "average_precision": _precision}


def mixed_outputs(targets: Targets) -> Iterator[tuple[int, np.ndarray]]:
    """Each output that has rows of both kinds, and which are positive."""
    columns = targets.columns
    for output in range(targets.n_outputs):
        positive = columns[:, output % columns.shape[1]] == (
            output if targets.task.link == SOFTMAX else 1
        )
        if 0 < count(positive, targets.comm) < targets.share.n_total:
            yield output, positive


def _shared_area(curve: Callable, ranked: np.ndarray, before: np.ndarray, comm: Comm) -> float:
    """Scores between two of the workers' quantiles count as tied. Few distinct ones are exact."""
    distinct = np.unique(ranked)
    own = distinct[:: -max(1, len(distinct) // POINTS_PER_WORKER)]
    ends = np.searchsorted(ranked, np.unique(np.concatenate(comm.gather(own))), "right")
    positive, negative = comm.add(before[:, np.append(0, ends)].copy())
    points = np.arange(len(ends))
    shares = np.rint(curve(positive, negative, points, points + 1) * np.diff(positive))
    return int(shares.astype(np.int64).sum()) / int(positive[-1])


def bind_curve(backend: Backend, curve: Callable, targets: Targets) -> Callable[[Array], float]:
    """A function of (n_rows, n_outputs) scores: the mean area over outputs."""
    arrays: Any = backend.arrays
    weights = np.ones(len(targets.labels)) if targets.weights is None else targets.weights
    weights = np.maximum(fixed_point(weights, targets.comm, 60)[0], 1)
    whole, outputs, totals = backend.upload(weights), [], []
    for output, flags in mixed_outputs(targets):
        outputs.append((output, backend.upload(flags)))
        totals.append(int(weights[flags].sum()))

    def rank(scores: Array, is_positive: Array) -> tuple[Array, Array, Array]:
        """In order: the scores, the positive rows' weights, and each kind's weight before each."""
        order = arrays.argsort(scores)
        other, before = whole[order], backend.empty((2, len(order) + 1), np.int64)
        own = other * is_positive[order]
        other -= own
        before[:, 0] = 0
        for kind, weight in enumerate((own, other)):
            arrays.cumsum(weight, out=before[kind, 1:])
        return scores[order], own, before

    def credit(ranked: Array, own: Array, before: Array) -> Array:
        """The area times the positive weight, in backend memory."""
        ties = [arrays.searchsorted(ranked, ranked, side) for side in ("left", "right")]
        shares = curve(before[0], before[1], *ties)
        shares *= own
        return arrays.rint(shares).astype(np.int64).sum()

    def mean_area(scores: Array) -> float:
        ranks = (rank(scores[:, output], flags) for output, flags in outputs)
        if targets.comm.size > 1:
            areas = [
                _shared_area(curve, to_host(ranked), to_host(before), targets.comm)
                for ranked, _, before in ranks
            ]
        else:
            credits = to_host(arrays.stack(list(starmap(credit, ranks)))).tolist()
            areas = [found / total for found, total in zip(credits, totals, strict=True)]
        return sum(areas) / len(areas)

    return mean_area
