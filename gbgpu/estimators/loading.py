"""Turns a model file, or another library's model, into a fitted estimator."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypedDict, Unpack

import numpy as np
from sklearn.base import is_classifier, is_regressor

from gbgpu.estimators.classifier import GBClassifier
from gbgpu.estimators.ranker import GBRanker
from gbgpu.estimators.regressor import GBRegressor
from gbgpu.formats import lightgbm_reader, model_file, ubjson, xgboost_reader
from gbgpu.formats.fields import explained
from gbgpu.formats.importing import Like
from gbgpu.formats.params import decode_params
from gbgpu.formats.reading import MAX_BYTES, read_limited
from gbgpu.params import backend_params
from gbgpu.records.model import Model

Estimator = GBClassifier | GBRegressor | GBRanker
_ESTIMATORS: dict[str, Any] = {kind._kind: kind for kind in (GBClassifier, GBRegressor, GBRanker)}


def load(
    path: str | os.PathLike,
    *,
    backend: str = "auto",
    n_jobs: int | None = None,
    max_bytes: int = MAX_BYTES,
) -> Estimator:
    """The estimator that `save` wrote. A file that is damaged or too large raises ValueError."""
    with explained(f"{os.fspath(path)} is not a usable gbgpu model"):
        estimator = _estimator(model_file.decode(read_limited(path, max_bytes)))
    return _running(estimator, backend, n_jobs)


class _Options(TypedDict, total=False):
    backend: str
    n_jobs: int | None
    max_bytes: int


def from_xgboost(x: Any, *, like: Any = None, **options: Unpack[_Options]) -> Estimator:
    """An estimator that predicts as XGBoost's Booster, scikit-learn model or file does.

    `like` is the pandas frame that it was trained on, or some of its rows. It supplies the
    categories that XGBoost did not record. `backend`, `n_jobs` and `max_bytes` are as in `load`.
    An unsupported kind of model raises ValueError.
    """
    is_file, wrapper, columns = isinstance(x, str | os.PathLike), None, _read_like(like)
    if hasattr(x, "get_booster"):
        kind = "classifier" if is_classifier(x) else "regressor" if is_regressor(x) else ""
        wrapper = xgboost_reader.Wrapper(kind, np.nan if x.missing is None else float(x.missing))
        x = x.get_booster()
    if not (is_file or hasattr(x, "save_raw")):
        raise TypeError(f"x must be an XGBoost model or a path, but it is a {type(x).__name__}.")

    def decode(content: bytes) -> Model:
        content = ubjson.to_json(content) if ubjson.is_ubjson(content) else content
        return xgboost_reader.decode(content, wrapper, columns, is_file)

    return _import("XGBoost", x if is_file else bytes(x.save_raw("json")), decode, **options)


def from_lightgbm(x: Any, *, like: Any = None, **options: Unpack[_Options]) -> Estimator:
    """An estimator that predicts as LightGBM's Booster, scikit-learn model or text file does.

    `like` is the pandas frame that it was trained on, or some of its rows. It restores spaces in
    names, and says which columns held categories. `backend`, `n_jobs` and `max_bytes` are as in
    `load`. An unsupported kind of model raises ValueError.
    """
    is_file, wrapper, columns = isinstance(x, str | os.PathLike), None, _read_like(like)
    if hasattr(type(x), "booster_"):
        wrapper, x = x, x.booster_
    if not (is_file or hasattr(x, "model_to_string")):
        raise TypeError(f"x must be a LightGBM model or a path, but it is a {type(x).__name__}.")
    decode = partial(lightgbm_reader.decode, wrapper=wrapper, like=columns)
    return _import("LightGBM", x if is_file else x.model_to_string().encode(), decode, **options)


def _import(
    library: str,
    source: bytes | str | os.PathLike,
    decode: Callable[[bytes], Model],
    backend: str = "auto",
    n_jobs: int | None = None,
    max_bytes: int = MAX_BYTES,
) -> Estimator:
    """`source` is a file's content or its path."""
    name = "This model" if isinstance(source, bytes) else os.fspath(source)
    with explained(f"{name} cannot be imported from {library}"):
        content = source if isinstance(source, bytes) else read_limited(source, max_bytes)
        estimator = _estimator(decode(content))
    return _running(estimator, backend, n_jobs)


def _read_like(frame: Any) -> Like | None:
    if frame is None:
        return None
    if not hasattr(frame, "iloc") or frame.ndim != 2:
        raise TypeError(f"like must be a pandas frame, but it is a {type(frame).__name__}.")
    levels = {
        column: dtype.categories.tolist()
        for column, dtype in enumerate(frame.dtypes)
        if hasattr(dtype, "categories")
    }
    return Like(tuple(map(str, frame.columns)), levels)


def _estimator(model: Model) -> Estimator:
    estimator = _ESTIMATORS[model.estimator](**decode_params(model.params))
    estimator._set_model(model)
    return estimator


def _running(estimator: Estimator, backend: str, n_jobs: int | None) -> Estimator:
    estimator.backend, estimator.n_jobs = backend, n_jobs  # `set_params` inspects a signature
    backend_params(estimator)
    return estimator
