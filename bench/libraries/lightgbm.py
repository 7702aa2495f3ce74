"""LightGBM, through `train`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench import user_loss
from bench.data import Split
from bench.libraries.interface import Fitted, Storage, Task, averaged
from bench.libraries.matching import (
    BY_WEIGHTS,
    Params,
    Rules,
    goss_rates,
    most_leaves,
    no_params,
    one_level,
    signs,
    translate,
    weighted,
)
from bench.workloads import Workload
from gbgpu.records.arrays import Array


def _sampling(share: float, workload: Workload) -> Params:
    if workload.keywords.get("sampling") == "gradient":
        top, other = goss_rates(share)
        return {"data_sample_strategy": "goss", "top_rate": top, "other_rate": other}
    return {"bagging_fraction": share, "bagging_freq": 1}


_USER_LOSS = {"objective": lambda score, data: user_loss.derivatives(data.get_label(), score)}
INPUT_RULES: Rules = dict.fromkeys(("frame", "levels", "sparse"), no_params)
RULES: Rules = {
    **INPUT_RULES,
    **BY_WEIGHTS,
    **dict.fromkeys(("outputs", "folds", "unlimited_depth", "sampling"), no_params),
    "loss": {
        "absolute_error": {"objective": "l1"},
        "huber": {"objective": "huber"},
        "quantile": {"objective": "quantile"},
        # The Hessian is multiplied by exp(poisson_max_delta_step): 0.7 by default, and never 0.
        "poisson": {"objective": "poisson", "poisson_max_delta_step": 1e-12},
        "gamma": {"objective": "gamma"},
        "tweedie": {"objective": "tweedie"},
        "ndcg": {"objective": "lambdarank"},
        user_loss.COMPILED: _USER_LOSS,
        user_loss.ARRAY_FUNCTION: _USER_LOSS,
    },
    "huber_delta": "alpha",
    "quantile": one_level("alpha"),
    "tweedie_power": "tweedie_variance_power",
    "ndcg_truncation": "lambdarank_truncation_level",
    "init_score": {0.0: {"boost_from_average": False}},
    "reg_alpha": "lambda_l1",
    "max_delta_step": "max_delta_step",
    "monotone_constraints": lambda value, workload: {
        "monotone_constraints": signs(value, workload)
    },
    "interaction_constraints": "interaction_constraints",
    "subsample": _sampling,
    "colsample_bytree": "feature_fraction",
    "colsample_bynode": "feature_fraction_bynode",
    "eval_metric": {"log_loss": {"metric": "binary_logloss"}, "auc": {"metric": "auc"}},
}


def _params(task: Task) -> Params:
    workload, trees = task.workload, task.workload.trees
    return {
        "objective": task.objective("regression", "binary", "multiclass"),
        "num_class": workload.classes if workload.classes > 2 else 1,
        "metric": "None",
        "max_depth": trees.depth or -1,
        # With room for every leaf, best-first growth ends at the depth-wise tree.
        "num_leaves": most_leaves(workload),
        "learning_rate": trees.learning_rate,
        "lambda_l2": trees.reg_lambda,
        "min_sum_hessian_in_leaf": trees.min_child_weight,
        "min_data_in_leaf": trees.min_samples_leaf,
        "max_bin": trees.bins,
        "device_type": task.device,  # raises in a build without CUDA
        "num_threads": task.threads,
        "verbose": -1,
    } | translate(RULES, workload)


def fit(task: Task, split: Split, quantised: bool = False) -> Fitted:
    import lightgbm

    workload, rounds, (train, test) = task.workload, task.workload.trees.rounds, split
    params = _params(task) | {"use_quantized_grad": quantised}
    y, weight = weighted(train, workload)
    data = lightgbm.Dataset(
        train.X, weight=weight, group=train.query_sizes if workload.ranks else None
    )

    def predictor(model: Any) -> Callable[[Array], Array]:
        return partial(model.predict, num_threads=task.threads)

    def load(path: str) -> Callable[[Array], Array]:
        return predictor(lightgbm.Booster(model_file=path))

    def fit_output(y: Array) -> Fitted:
        data.set_label(y)
        if workload.folds:
            result: Any = lightgbm.cv(
                params,
                data,
                rounds,
                nfold=workload.folds,
                stratified=bool(workload.classes),
                return_cvbooster=True,
            )
            predictors = [predictor(model) for model in result["cvbooster"].boosters]
            return Fitted(averaged(predictors), lambda: task.cuda)
        valid = [data.create_valid(test.X, test.y)] if workload.evaluates else None
        model = lightgbm.train(params, data, rounds, valid_sets=valid)
        storage = Storage("model.txt", model.save_model, load, is_text=True)
        return Fitted(predictor(model), lambda: task.cuda, (storage,))

    if workload.outputs == 1:
        return fit_output(y)
    outputs = [fit_output(each).predict for each in np.ascontiguousarray(y.T)]  # binned only once
    return Fitted(lambda X: np.column_stack([each(X) for each in outputs]), lambda: task.cuda)
