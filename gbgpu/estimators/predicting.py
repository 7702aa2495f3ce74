"""The estimators' way from X to scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from gbgpu.backends.protocol import Backend
from gbgpu.data.dataset import Dataset
from gbgpu.inference.prediction import Predictor
from gbgpu.params import Params
from gbgpu.records.arrays import Array
from gbgpu.records.model import Model
from gbgpu.records.modes import SORTED


class Predicting(Params):
    """A part of GBEstimator."""

    _model: Model
    _predictor: Predictor
    _unpickled = False

    def predict_raw(self, X: Any, *, offset: Any = None) -> Array:
        """Scores before the link function: (rows,), or (rows, outputs) if there are several."""
        return self._flat(self._predict(X, offset, linked=False))

    def apply(self, X: Any) -> Array:
        """(rows, trees) int32: each row's leaf in each tree, as `trees_to_frame` numbers nodes."""
        return self._predictor_for(X).leaves(self._prediction_backend, X)

    def _fitted_model(self) -> Model:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        return self._model

    def _prediction_backend(self) -> Backend:
        # A pickle may have come from a machine with a GPU to one without.
        return self._predictor.open_backend(self, optional_gpu=self._unpickled)

    def _predictor_for(self, X: Any) -> Predictor:
        if not hasattr(self, "_predictor"):
            self._fitted_model()
        if isinstance(X, Dataset):
            raise TypeError("A Dataset holds bins and is only for fit: predict from X itself.")
        return self._predictor

    def _predict(self, X: Any, offset: Any, linked: bool) -> Array:
        predictor = self._predictor_for(X)
        output = predictor.linked if linked else predictor.raw
        if type(X) is np.ndarray and offset is None:
            result = predictor.predict_again(self, X, output)
            if result is not None:
                return result
        return predictor.predict(self._prediction_backend, X, offset, output)

    def _stages(self, X: Any, offset: Any, linked: bool) -> Iterator[Array]:
        predictor = self._predictor_for(X)
        output = predictor.linked if linked else predictor.raw
        return map(self._flat, predictor.stages(self._prediction_backend, X, offset, output))

    def _flat(self, scores: Array) -> Array:
        return scores[:, 0] if scores.shape[1] == 1 and self._model.link != SORTED else scores

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")
