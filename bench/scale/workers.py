"""One and two Dask workers, beside XGBoost on the same cluster."""

import logging
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from operator import itemgetter
from time import perf_counter
from typing import Any

import numpy as np
import psutil
from sklearn.metrics import log_loss

from bench.scale.data import BATCH_ROWS, DEPTH, batch, classifier, held_out
from bench.tables import Row

_FEATURES = 28
_LOOPBACK = "127.0.0.1"


def _table(client: Any, n_rows: int) -> tuple[Any, Any]:
    """Each worker makes and keeps an equal, consecutive part."""
    import dask.array
    import distributed

    workers, size = sorted(client.nthreads()), min(BATCH_ROWS, n_rows // 2)
    n_batches, blocks = n_rows // size, []
    for index in range(n_batches):
        place = {"workers": [workers[index * len(workers) // n_batches]], "pure": False}
        both = client.submit(batch, size, _FEATURES, index + 1, **place)
        blocks.append([client.submit(tuple.__getitem__, both, side, **place) for side in (0, 1)])
    distributed.wait(blocks)
    X = [dask.array.from_delayed(each, (size, _FEATURES), np.float32) for each, _ in blocks]
    y = [dask.array.from_delayed(each, (size,), bool) for _, each in blocks]
    return dask.array.concatenate(X), dask.array.concatenate(y)


def _gbgpu(client: Any, X: Any, y: Any, rounds: int) -> Row:
    import gbgpu.dask

    began = perf_counter()
    model = gbgpu.dask.fit(client, classifier(rounds), X, y)
    seconds, (test, labels) = perf_counter() - began, held_out(_FEATURES)
    loss = log_loss(labels, model.predict_proba(test))
    return {"Fit, s": seconds, "Boosting, s": model.timings_["boosting"], "Test loss": loss}


def _apart(client: Any, X: Any, y: Any, rounds: int) -> Row:
    """The slower of two workers that each fit their half, at once and with no exchange."""
    halves = slice(len(y) // 2), slice(len(y) // 2, None)
    with ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda half: _gbgpu(client, X[half], y[half], rounds), halves)
        return max(found, key=itemgetter("Boosting, s"))


def _xgboost(client: Any, X: Any, y: Any, rounds: int) -> Row:
    import xgboost.collective
    import xgboost.dask

    params = {"objective": "binary:logistic", "max_depth": DEPTH, "eta": 0.1}
    tracker = xgboost.collective.Config(tracker_host_ip=_LOOPBACK)
    began = perf_counter()
    rows = xgboost.dask.DaskQuantileDMatrix(client, X, y)
    booster = xgboost.dask.train(client, params, rows, rounds, coll_cfg=tracker)["booster"]
    seconds, (test, labels) = perf_counter() - began, held_out(_FEATURES)
    return {"Fit, s": seconds, "Test loss": log_loss(labels, booster.inplace_predict(test))}


def _is_isolated() -> bool:
    return [name for name, each in psutil.net_if_stats().items() if each.isup] == ["lo"]


def dask(scale: float, rounds: int) -> list[Row]:
    """28 features, on single-thread worker processes, after a warm-up fit.

    "Halves apart" makes two models. It shows what the machine allows if exchanges cost nothing.
    XGBoost opens sockets of its own, so it runs only where loopback is the only interface:
    `unshare -rn sh -c 'ip link set lo up; python -m bench.scale dask'`.
    """
    from distributed import Client, LocalCluster

    fits, found = {"gbgpu": _gbgpu}, []
    for n_workers in (1, 2):
        if n_workers == 2:
            fits["gbgpu, halves apart"] = _apart
            if find_spec("xgboost") and _is_isolated():
                fits["xgboost"] = _xgboost
        cluster = LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host=_LOOPBACK,
            dashboard_address=f"{_LOOPBACK}:0",
            worker_dashboard_address=f"{_LOOPBACK}:0",
            silence_logs=logging.ERROR,
        )
        with cluster, Client(cluster) as client:
            small, table = _table(client, 40_000), _table(client, round(10e6 * scale))
            for name, fit in fits.items():
                fit(client, *small, 2)
                row = {"Library": name, "Rows": f"{len(table[1]):,}", "Workers": n_workers}
                found.append(row | fit(client, *table, rounds))
    return found
