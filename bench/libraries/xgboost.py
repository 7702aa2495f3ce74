"""XGBoost, through `train` on a `QuantileDMatrix`."""

import json
from functools import partial
from typing import Any

from bench import user_loss
from bench.data import Rows, Split
from bench.libraries.interface import Fitted, Storage, Task, averaged
from bench.libraries.matching import (
    BY_WEIGHTS,
    Params,
    Rules,
    no_params,
    signs,
    translate,
    weighted,
)
from bench.workloads import QUERY_ROWS

_USER_LOSS = {"obj": lambda score, data: user_loss.derivatives(data.get_label(), score)}
RULES: Rules = {
    **BY_WEIGHTS,
    **dict.fromkeys(
        ("frame", "levels", "sparse", "outputs", "folds", "unlimited_depth"), no_params
    ),
    "loss": {
        "absolute_error": {"objective": "reg:absoluteerror"},
        "huber": {"objective": "reg:pseudohubererror"},
        "quantile": {"objective": "reg:quantileerror"},
        "poisson": {"objective": "count:poisson", "max_delta_step": 0},  # 0.7 by default
        "gamma": {"objective": "reg:gamma"},
        "tweedie": {"objective": "reg:tweedie"},
        "ndcg": {"objective": "rank:ndcg", "lambdarank_pair_method": "topk"},
        "pairwise": {
            "objective": "rank:pairwise",
            "lambdarank_pair_method": "topk",
            "lambdarank_num_pair_per_sample": QUERY_ROWS,  # every pair
        },
        user_loss.COMPILED: _USER_LOSS,
        user_loss.ARRAY_FUNCTION: _USER_LOSS,
    },
    "huber_delta": "huber_slope",
    "quantile": "quantile_alpha",
    "tweedie_power": "tweedie_variance_power",
    "ndcg_truncation": "lambdarank_num_pair_per_sample",
    "init_score": {0.0: {"base_score": 0.0}},
    "multi_strategy": "multi_strategy",
    "reg_alpha": "reg_alpha",
    "max_delta_step": "max_delta_step",
    "monotone_constraints": lambda value, workload: {
        "monotone_constraints": tuple(signs(value, workload))
    },
    "interaction_constraints": lambda groups, _: {"interaction_constraints": json.dumps(groups)},
    "subsample": "subsample",
    "sampling": {"gradient": {"sampling_method": "gradient_based"}},
    "colsample_bytree": "colsample_bytree",
    "colsample_bynode": "colsample_bynode",
    "eval_metric": {"log_loss": {"eval_metric": "logloss"}, "auc": {"eval_metric": "auc"}},
}


def _params(task: Task) -> Params:
    workload, trees = task.workload, task.trees_for_curvature(2)
    return {
        "objective": task.objective("reg:squarederror", "binary:logistic", "multi:softprob"),
        "num_class": workload.classes if workload.classes > 2 else 0,
        "tree_method": "hist",
        "grow_policy": "lossguide" if trees.leaves else "depthwise",
        "max_depth": trees.depth or 0,
        "max_leaves": trees.leaves or 0,
        "learning_rate": trees.learning_rate,
        "reg_lambda": trees.reg_lambda,
        "min_child_weight": trees.min_child_weight,
        "max_bin": trees.bins,
        "device": task.device,
        "nthread": task.threads,
    } | translate(RULES, workload)


def _cross_validate(task: Task, rows: Rows) -> list[Any]:
    import xgboost

    models: list[Any] = []

    class KeepModels(xgboost.callback.TrainingCallback):
        def after_training(self, model: Any) -> Any:
            models.extend(fold.bst for fold in model.cvfolds)
            return model

    xgboost.cv(
        _params(task),
        xgboost.DMatrix(rows.X, rows.y, nthread=task.threads),  # `cv` takes no QuantileDMatrix
        task.workload.trees.rounds,
        nfold=task.workload.folds,
        stratified=bool(task.workload.classes),
        callbacks=[KeepModels()],
    )
    return models


def _train(task: Task, split: Split) -> Any:
    import xgboost

    workload, params, (train, test) = task.workload, _params(task), split
    binned = partial(
        xgboost.QuantileDMatrix,
        max_bin=workload.trees.bins,
        nthread=task.threads,
        enable_categorical=True,
    )
    y, weight = weighted(train, workload)
    data = binned(train.X, y, weight=weight, qid=train.qid)
    evals = [(binned(test.X, test.y, ref=data), "test")] if workload.evaluates else []
    objective = params.pop("obj", None)
    return xgboost.train(
        params, data, workload.trees.rounds, evals=evals, obj=objective, verbose_eval=False
    )


def fit(task: Task, split: Split) -> Fitted:
    if task.workload.folds:
        models = _cross_validate(task, split.train)
        model, predict = models[0], averaged([model.inplace_predict for model in models])
    else:
        model = _train(task, split)
        predict = model.inplace_predict

    def on_gpu() -> bool:  # without a usable GPU, XGBoost only warns
        return "cuda" in json.loads(model.save_config())["learner"]["generic_param"]["device"]

    def load(path: str) -> Any:
        return type(model)({"nthread": task.threads}, model_file=path).inplace_predict

    binary = Storage("model.ubj", model.save_model, load)
    text = Storage("model.json", model.save_model, load, is_text=True)
    return Fitted(predict, on_gpu, (binary, text))
