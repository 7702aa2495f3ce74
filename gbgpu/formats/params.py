"""Parameters as a model file holds them."""

from functools import cache
from typing import Any

from gbgpu.formats.fields import get, require
from gbgpu.params import (
    CUSTOM,
    FIELDS,
    ClassifierParams,
    RankerParams,
    RegressorParams,
    as_list,
    model_params,
)
from gbgpu.records.model import CLASSIFIER, RANKER, REGRESSOR
from gbgpu.rules import check_value

_PARAMS = {REGRESSOR: RegressorParams, CLASSIFIER: ClassifierParams, RANKER: RankerParams}


def encode_params(params: dict[str, Any]) -> dict[str, Any]:
    """Users' code is left out. A dict becomes pairs, because JSON's keys are only strings."""
    stored = {
        name: {"pairs": list(map(list, value.items()))} if isinstance(value, dict) else value
        for name, value in params.items()
    }
    if not isinstance(params["loss"], str):
        stored["loss"] = CUSTOM
    if not all(isinstance(metric, str) for metric in as_list(params["eval_metric"])):
        stored["eval_metric"] = None
    return stored


@cache
def _defaults(estimator: str) -> dict[str, Any]:
    return encode_params(model_params(_PARAMS[estimator]()))


def complete_params(estimator: str, stored: dict[str, Any]) -> dict[str, Any]:
    """Checks them. One that is absent, as from the file of an older release, takes its default."""
    require(estimator in _PARAMS, f"there is no estimator {estimator!r}")
    defaults = _defaults(estimator)
    unknown = sorted(stored.keys() - defaults.keys())
    require(not unknown, f"'params' has {unknown[:10]}, which this release does not know")
    model_params(_PARAMS[estimator](**decode_params(stored)))
    return defaults | stored


def check_chosen(params: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
    for name, value in chosen.items():
        is_choice = params.get(name) == "auto" and value != "auto" and name != "n_estimators"
        require(is_choice, f"'chosen' has {name!r}, which was not left to be chosen")
        check_value(name, FIELDS[name].metadata["rule"], value)
    return chosen


def decode_params(stored: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _decode_pairs(value) if isinstance(value, dict) else value
        for name, value in stored.items()
    }


def _decode_pairs(stored: dict) -> dict:
    pairs = get(stored, "pairs", list)
    for pair in pairs:
        is_pair = isinstance(pair, list) and len(pair) == 2 and not isinstance(pair[0], list | dict)
        require(is_pair, "an item of 'pairs' is not a key and a value")
    return dict(pairs)
