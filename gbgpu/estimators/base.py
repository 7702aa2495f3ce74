"""What the regressor, the classifier and the ranker share."""

import os
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from gbgpu.backends.switch import choose_backend
from gbgpu.data.dataset import Dataset
from gbgpu.data.examples import Examples, read_examples
from gbgpu.data.training_data import read_training_data
from gbgpu.data.vectors import naming
from gbgpu.estimators.explaining import Explaining
from gbgpu.estimators.exporting import Exporting
from gbgpu.estimators.predicting import Predicting
from gbgpu.formats import binary_encoding, model_file
from gbgpu.formats.atomic import write_atomically
from gbgpu.inference.listing import trees_to_frame
from gbgpu.inference.prediction import Predictor
from gbgpu.params import RUNNING_PARAMS, backend_params, checked, model_params
from gbgpu.records.model import RANKER, Model
from gbgpu.training.fitting import Fit, fit
from gbgpu.training.problem import Problem, pose


class GBEstimator(Predicting, Explaining, Exporting, BaseEstimator):
    _kind: ClassVar[str]  # the name in a model file, which subclasses keep
    best_iteration_: int | None
    evals_result_: dict[str, dict[str, list[float]]]

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        groups: Any = None,
        eval_set: Any = None,
    ) -> Self:
        """Trains the model, and returns once the device has finished.

        X is a frame, an array or a sparse matrix, on the host or a GPU, or a Dataset on its own.
        Rows of weight 0 are dropped. `offset` adds to each row's raw score, and must then be
        passed to every prediction. Rows of one of the `groups` are held out together. `eval_set`
        is a list of `(X, y)` or Dataset.
        """
        return self._fit(X, (y, sample_weight, offset, groups, None), eval_set)

    def _fit(self, X: Any, others: tuple, eval_set: Any) -> Self:
        params, previous = self._model_params()
        schema = previous.schema if previous else None
        if isinstance(X, Dataset):
            params, data = X._for_fit(params, *others)
            if schema not in (None, data.schema):
                data = read_training_data(data.examples, params, schema)
        else:
            examples = read_examples(X, *others, names=schema.names if schema else None)
            data = read_training_data(examples, params, schema)
        eval_sets = _read_eval_sets(eval_set, data.schema.names)
        self._set_fit(self._train(pose(self._kind, params, data, eval_sets, previous)))
        return self

    def _model_params(self) -> tuple[dict[str, Any], Model | None]:
        """The parameters of a fit, once all are checked, and the model that it adds to."""
        params, running = model_params(self), checked(self, RUNNING_PARAMS)
        previous = self._model if running["warm_start"] and self.__sklearn_is_fitted__() else None
        if not isinstance(self.random_state, Integral):
            if running["checkpoint"] is not None:
                raise ValueError(
                    "checkpoint needs an integer random_state, to resume the same fit."
                )
            if previous is not None:  # another seed would hold out rows that its trees have seen
                params["random_state"] = previous.params["random_state"]
        for name in ("categorical_features", "offset_column") if previous else ():
            assert previous is not None
            params[name] = previous.params[name] if params[name] is None else params[name]
        return params, previous

    def _train(self, problem: Problem) -> Fit:
        running = checked(self, RUNNING_PARAMS)
        return fit(problem, running, lambda: choose_backend(**backend_params(self)))

    def _set_fit(self, result: Fit) -> None:
        earlier, first = getattr(self, "evals_result_", {}), result.first_round
        self._set_model(result.model)
        self._unpickled = False
        self.backend_, self.timings_ = result.backend, result.timings
        self.evals_result_ = {} if result.metrics else earlier

        def values(rows: str, name: str) -> list[float]:
            before = [*earlier.get(rows, {}).get(name, ()), *[np.nan] * first][:first]
            return before + [each[rows][name] for each in result.metrics]

        for rows, metrics in result.metrics[0].items() if result.metrics else ():
            self.evals_result_[rows] = {name: values(rows, name) for name in metrics}
        if self.best_iteration_ is None and self.evals_result_:
            watched = np.array(next(iter(list(self.evals_result_.values())[-1].values())))
            losses = -watched if result.greater_is_better else watched
            self.best_iteration_ = int(np.where(np.isnan(losses), np.inf, losses).argmin())

    def trees_to_frame(self, library: str = "pandas") -> Any:
        """A row for each node, as a frame of 'pandas', 'polars' or 'pyarrow'."""
        return trees_to_frame(self._fitted_model(), library)

    def save(self, path: str | os.PathLike) -> None:
        """Writes the model as JSON, or in binary if `path` ends in '.gbgpu'.

        If that fails, a file already at `path` stays whole.
        """
        binary = os.fsdecode(path).endswith(binary_encoding.SUFFIX)
        write_atomically(path, model_file.encode(self._fitted_model(), binary=binary))

    def _set_model(self, model: Model) -> None:
        self._predictor = Predictor(model)
        self._model = model
        self.n_features_in_ = model.schema.n_features
        self.n_estimators_ = model.n_rounds
        rate = model.params["learning_rate"]
        self.learning_rate_ = model.chosen.get("learning_rate", np.nan) if rate == "auto" else rate
        is_found = model.params["n_estimators"] == "auto"
        self.chosen_params_ = ({"n_estimators": model.n_rounds} if is_found else {}) | model.chosen
        self.init_score_ = model.init_score.copy()
        stopped = is_found or model.params["early_stopping_rounds"] is not None
        self.best_iteration_ = model.n_rounds - 1 if stopped else None
        self.evals_result_ = {}
        self.__dict__.pop("feature_names_in_", None)
        if model.schema.names is not None:
            self.feature_names_in_ = np.array(model.schema.names, object)
        if model.classes is not None:
            self.classes_ = model.classes.copy()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_predictor"}
        if "_model" in state:
            state["_model"] = model_file.encode(self._model, binary=True)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_model" in state:
            self._set_model(model_file.decode(state["_model"]))
            state = state | {"_model": self._model, "_unpickled": True}
        self.__dict__.update(state)


def check_given(estimator: Any, qid: Any, function: str) -> None:
    """For a function that takes any estimator, and `qid` for a ranker."""
    if not isinstance(estimator, GBEstimator):
        found = type(estimator).__name__
        raise TypeError(f"{function} takes a gbgpu estimator, but got a {found}.")
    if qid is not None and estimator._kind != RANKER:
        raise ValueError("qid is for GBRanker: pass groups to keep rows together.")


def _read_eval_sets(eval_set: Any, names: tuple[str, ...] | None) -> dict[str, Examples]:
    is_one = isinstance(eval_set, Dataset) or (
        isinstance(eval_set, tuple) and not all(isinstance(e, tuple | Dataset) for e in eval_set)
    )
    sets = [] if eval_set is None else [eval_set] if is_one else eval_set
    if not isinstance(sets, list | tuple):
        raise ValueError(f"eval_set must be a list, but it is a {type(eval_set).__name__}.")
    found = {}
    for index, each in enumerate(sets):
        with naming(name := f"eval_set[{index}]"):
            if isinstance(each, Dataset):
                found[name] = each._data.examples
            elif isinstance(each, tuple | list) and len(each) == 2:
                found[name] = read_examples(*each, names=names)
            else:
                raise ValueError("Each must be (X, y), or a Dataset to give more than those.")
    return found
