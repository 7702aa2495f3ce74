"""GBClassifier."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from gbgpu.backends.cuda import driver
from gbgpu.data.columns import lookup
from gbgpu.estimators.base import GBEstimator
from gbgpu.estimators.docstrings import documented
from gbgpu.params import ClassifierParams
from gbgpu.records.arrays import Array, to_host
from gbgpu.records.model import CLASSIFIER
from gbgpu.records.modes import SOFTMAX

_CLEAR_LEAD = 1e-6  # in probability: far more than rounding can add


@documented
@dataclass(kw_only=True, eq=False, repr=False)
class GBClassifier(ClassifierMixin, ClassifierParams, GBEstimator):
    """Gradient-boosted trees that predict one of two or more classes, or several 0/1 labels."""

    _kind: ClassVar[str] = CLASSIFIER

    def predict(self, X: Any, *, offset: Any = None) -> Array:
        """The likeliest class or labels: on the GPU if X is, unless classes are strings."""
        return self._likeliest(self.predict_raw(X, offset=offset))

    def predict_proba(self, X: Any, *, offset: Any = None) -> Array:
        """(rows, classes) in the order of `classes_`, or (rows, labels); on the GPU if X is."""
        return self._predict(X, offset, linked=True)

    def decision_function(self, X: Any, *, offset: Any = None) -> Array:
        """The same as `predict_raw`."""
        return self.predict_raw(X, offset=offset)

    def staged_predict(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """`predict` after each round."""
        return map(self._likeliest, self._stages(X, offset, linked=False))

    def staged_predict_proba(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """`predict_proba` after each round."""
        return self._stages(X, offset, linked=True)

    def staged_decision_function(self, X: Any, *, offset: Any = None) -> Iterator[Array]:
        """`decision_function` after each round."""
        return self._stages(X, offset, linked=False)

    def _labels_and_proba(self, X: Any, offset: Any) -> tuple[np.ndarray, np.ndarray]:
        """`predict` and `predict_proba` of rows on the host, nearly always in one pass."""
        proba = self.predict_proba(X, offset=offset)
        if self._model.link == SOFTMAX:
            leads = proba - proba.max(axis=1, keepdims=True)
            is_clear = ((leads > -_CLEAR_LEAD).sum(axis=1) == 1).all()
        else:
            leads = self._flat(proba[:, -len(self.init_score_) :]) - 0.5
            is_clear = (abs(leads) > _CLEAR_LEAD).all()
        # Scores that differ can round to the same probability.
        return self._likeliest(leads) if is_clear else self.predict(X, offset=offset), proba

    def _likeliest(self, scores: Array) -> Array:
        """With several labels, `classes_` is 0, 1, 2 and so on, so it maps flags to themselves."""
        scores = to_host(scores) if self.classes_.dtype.kind == "O" else scores
        with driver.device_of(scores):
            is_softmax = self._model.link == SOFTMAX
            places = scores.argmax(axis=1) if is_softmax else (scores > 0).astype(int)
            return lookup(self.classes_, places)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        tags.classifier_tags.multi_class = self.loss != "exponential"
        return tags
