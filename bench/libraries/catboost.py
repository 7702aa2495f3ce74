"""CatBoost. It is slow, so of the features it is matched only on those that quicker peers lack."""

from functools import partial
from typing import Any

from bench.data import Split
from bench.libraries.interface import Fitted, Storage, Task
from bench.libraries.matching import Rules, no_params, translate

_DEEPEST = 16
RULES: Rules = {
    **dict.fromkeys(("frame", "levels", "sparse"), no_params),
    # Repeated Newton steps in each leaf, as many as CatBoost's default for log loss.
    "step": {"leaf_search": {"leaf_estimation_iterations": 10}},
}


def fit(task: Task, split: Split) -> Fitted:
    import catboost

    workload, trees, X = task.workload, task.workload.trees, split.train.X
    model = (catboost.CatBoostClassifier if workload.classes else catboost.CatBoostRegressor)(
        loss_function=task.objective("RMSE", "Logloss", "MultiClass"),
        iterations=trees.rounds,
        grow_policy="Lossguide" if trees.leaves else "SymmetricTree",
        depth=trees.depth or _DEEPEST,
        max_leaves=trees.leaves,
        learning_rate=trees.learning_rate,
        l2_leaf_reg=trees.reg_lambda,
        border_count=trees.bins - 1,
        boosting_type="Plain",
        bootstrap_type="No",
        random_strength=0,
        leaf_estimation_method="Newton",
        boost_from_average=workload.classes <= 2,
        metric_period=trees.rounds,
        task_type="GPU" if task.cuda else "CPU",
        devices="0" if task.cuda else None,
        thread_count=task.threads,
        logging_level="Silent",
        allow_writing_files=False,
        cat_features=list(X.select_dtypes("category")) if hasattr(X, "select_dtypes") else None,
        **{"leaf_estimation_iterations": 1} | translate(RULES, workload),
    ).fit(X, split.train.y)

    def predictor(model: Any) -> Any:
        predict = model.predict_proba if workload.classes else model.predict
        return partial(predict, thread_count=task.threads)

    def storage(kind: str) -> Storage:
        def load(path: str) -> Any:
            return predictor(type(model)().load_model(path, format=kind))

        save = partial(model.save_model, format=kind)
        return Storage(f"model.{kind}", save, load, is_text=kind == "json", syncs=True)

    return Fitted(
        predictor(model),
        lambda: model.get_all_params()["task_type"] == "GPU",
        (storage("cbm"), storage("json")),
    )
