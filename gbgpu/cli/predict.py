"""The columns of `gbgpu predict`."""

from typing import Any

import numpy as np

from gbgpu.cli.files.records import Batch
from gbgpu.cli.serving import class_name, output_names
from gbgpu.estimators.classifier import GBClassifier


def predictions(estimator: Any, batch: Batch, raw: bool) -> dict[str, np.ndarray]:
    X, offset, outputs = batch.X, batch.outcomes.get("offset"), output_names(estimator)
    if raw:
        return _named("score", estimator.predict_raw(X, offset=offset), outputs)
    if not isinstance(estimator, GBClassifier):
        return _named("prediction", estimator.predict(X, offset=offset), outputs)
    labels, proba = estimator._labels_and_proba(X, offset)
    classes = list(map(class_name, estimator.classes_.tolist()))
    return _named("prediction", labels, outputs) | _named("probability", proba, classes)


def _named(stem: str, values: np.ndarray, names: list[str]) -> dict[str, np.ndarray]:
    if values.ndim == 1:
        return {stem: values}
    return {f"{stem}_{name}": column for name, column in zip(names, values.T, strict=True)}
