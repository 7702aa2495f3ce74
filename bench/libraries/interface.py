"""What every library is asked, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from bench.data import Split
from bench.libraries.matching import Rules, first_lacking
from bench.workloads import Trees, Workload
from gbgpu.records.arrays import Array, to_host


@dataclass(frozen=True)
class Task:
    workload: Workload
    threads: int
    device: str = "cpu"

    @property
    def cuda(self) -> bool:
        return self.device == "cuda"

    def objective(self, regression: str, binary: str, multiclass: str) -> str:
        return {0: regression, 2: binary}.get(self.workload.classes, multiclass)

    def trees_for_curvature(self, factor: float) -> Trees:
        """What gives the same model when softmax's Hessian is `factor * p(1-p)`.

        gbgpu's factor is K/(K-1). Scaling H, lambda and the rate alike leaves each leaf as it was.
        """
        trees, classes = self.workload.trees, self.workload.classes
        if classes <= 2:
            return trees
        ratio = factor * (classes - 1) / classes
        return replace(
            trees,
            learning_rate=trees.learning_rate * ratio,
            reg_lambda=trees.reg_lambda * ratio,
            min_child_weight=trees.min_child_weight * ratio,
        )


class Storage(NamedTuple):
    """One of a library's formats for a model."""

    name: str  # of a file
    save: Callable[[str], object]
    load: Callable[[str], Callable[[Array], Array]]  # gives what predicts
    is_text: bool = False
    syncs: bool = False  # whether `save` calls fsync


class Fitted(NamedTuple):
    predict: Callable[[Array], Array]  # values or probabilities, at an offset of 0
    on_gpu: Callable[[], bool]  # the library's own word on where it trained
    storages: tuple[Storage, ...] = ()


def averaged(predictors: Sequence[Callable[[Array], Array]]) -> Callable[[Array], Array]:
    """How the models of a cross-validation predict the test rows."""
    return lambda X: np.mean([to_host(predict(X)) for predict in predictors], axis=0)


@dataclass(frozen=True)
class Library:
    module: str
    fit: Callable[[Task, Split], Fitted]
    rules: Rules | None  # None for gbgpu, whose words a workload is written in
    cuda_inputs: tuple[str, ...]  # where the arrays may be when it trains on a GPU
    unmatched: str = ""

    def installed(self) -> bool:
        return find_spec(self.module) is not None

    def inputs(self, device: str) -> tuple[str, ...]:
        return self.cuda_inputs if device == "cuda" else ("host",)

    def lacks(self, workload: Workload) -> str | None:
        return None if self.rules is None else first_lacking(self.rules, workload)
