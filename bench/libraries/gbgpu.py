"""gbgpu, through its public interface."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gbgpu
from bench import user_loss
from bench.data import Split
from bench.libraries.interface import Fitted, Storage, Task, averaged
from bench.workloads import Workload
from gbgpu.records.arrays import Array


def _estimator(task: Task) -> Any:
    workload, trees = task.workload, task.workload.trees
    keywords = dict(workload.keywords)
    if workload.loss == user_loss.COMPILED:
        keywords["loss"] = user_loss.compiled()
    elif workload.loss == user_loss.ARRAY_FUNCTION:
        keywords["loss"] = user_loss.derivatives
    kind = gbgpu.GBClassifier if workload.classes else gbgpu.GBRegressor
    return (gbgpu.GBRanker if workload.ranks else kind)(
        n_estimators=trees.rounds,
        learning_rate=trees.learning_rate,
        max_depth=trees.depth,
        max_leaves=trees.leaves,
        reg_lambda=trees.reg_lambda,
        min_child_weight=trees.min_child_weight,
        min_samples_leaf=trees.min_samples_leaf,
        max_bin=trees.bins,
        backend="cuda" if task.cuda else "numpy",
        n_jobs=task.threads,
        **keywords,
    )


def fit_estimator(task: Task, split: Split) -> Any:
    arguments = {name: part for name, part in split.train._asdict().items() if part is not None}
    if task.workload.evaluates:
        arguments["eval_set"] = [(split.test.X, split.test.y)]
    return _estimator(task).fit(**arguments)


def predictor(estimator: Any, workload: Workload) -> Callable[[Array], Array]:
    predict = estimator.predict_proba if workload.classes else estimator.predict
    return partial(predict, offset=0) if workload.offset else predict


def fit(task: Task, split: Split) -> Fitted:
    workload = task.workload
    if workload.folds:
        models = gbgpu.cv(_estimator(task), split.train.X, split.train.y, cv=workload.folds).models
        model, predict = models[0], averaged([predictor(model, workload) for model in models])
    else:
        model = fit_estimator(task, split)
        predict = predictor(model, workload)

    def load(path: str) -> Callable[[Array], Array]:
        return predictor(gbgpu.load(path, backend=model.backend, n_jobs=task.threads), workload)

    storages = (
        Storage("model.gbgpu", model.save, load, syncs=True),
        Storage("model.json", model.save, load, is_text=True, syncs=True),
    )
    return Fitted(predict, lambda: model.backend_.startswith("cuda"), storages)
