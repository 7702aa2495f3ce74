"""Fits on a cluster of worker processes. test_workers.py has the cases that need no cluster."""

import asyncio
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import clone

from tests.dividing import FEW, MANY, NUMBERS, assert_same_fit, make_table, pick, ranker
from tests.helpers import classifier, regressor

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
dask = pytest.importorskip("dask")
psutil = pytest.importorskip("psutil")
on_dask = pytest.importorskip("gbgpu.dask")

LOOPBACK = "127.0.0.1"
TABLE = make_table()
ENDS = [0, 10, 200, 200, 330, 600]
STOPS = {"n_estimators": 4, "early_stopping_rounds": 2}


@contextmanager
def loopback_cluster(n_workers):
    """Dask's web servers take every interface unless each is given an address."""
    anywhere = f"{LOOPBACK}:0"
    with (
        # Or a partition might leave the worker that a test puts it on.
        dask.config.set({"distributed.scheduler.work-stealing": False}),
        distributed.LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=0,
            host=LOOPBACK,
            dashboard_address=anywhere,
            worker_dashboard_address=anywhere,
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client():
    with loopback_cluster(3) as client:
        yield client


def spread(client, owners, table=TABLE, ends=ENDS):
    """A Dask frame whose partitions are on these workers."""
    workers = sorted(client.nthreads())
    futures = [
        client.scatter([table[begin:end]], workers=[workers[owner]], hash=False)[0]
        for begin, end, owner in zip(ends[:-1], ends[1:], owners, strict=True)
    ]
    return dd.from_delayed(futures, meta=table[:0])


def check(client, estimator, owners, **names):
    found = on_dask.fit(client, clone(estimator), **pick(spread(client, owners), **names))
    assert_same_fit(found, clone(estimator).fit(**pick(TABLE, **names)))


def listening(pid):
    sockets = psutil.Process(pid).net_connections("inet")
    return {
        each.laddr.ip
        for each in sockets
        if each.status == psutil.CONN_LISTEN or each.type == socket.SOCK_DGRAM
    }


@pytest.mark.parametrize("size", [2, 3, 4])
def test_no_letter_changes_before_a_slow_worker_has_read_it(size):
    """Workers in one process get the sender's own buffer, not a copy."""

    class SlowMailbox(on_dask.comm.Mailbox):
        def take(self, step, sender, timeout):
            letter = super().take(step, sender, timeout)
            time.sleep(0.002 * (self is boxes[step // 3 % size]))
            return letter

    boxes = [SlowMailbox() for _ in range(size)]
    actors = [SimpleNamespace(put=lambda *a, box=box: asyncio.run(box.put(*a))) for box in boxes]

    def work(rank):
        comm = on_dask.comm.DaskComm(rank, actors, boxes[rank], 20)
        rng = np.random.default_rng(0)
        for _ in range(60):
            limits = 2 ** rng.choice([8, 31, 40], (size, 1))
            given = rng.integers(-limits, limits, (size, rng.choice([0, 5, 5000, 9001, 20000])))
            np.testing.assert_array_equal(comm.add(given[rank].copy()), given.sum(axis=0))
            if rng.random() < 0.3:
                assert comm.gather(rank) == list(range(size))

    with ThreadPoolExecutor(size) as pool:
        list(pool.map(work, range(size)))


def test_the_cluster_listens_on_loopback_only(client):
    check(client, regressor(), [0, 1, 2, 0, 1])
    for pid in (os.getpid(), *client.run(os.getpid).values()):
        assert listening(pid) == {LOOPBACK}


@pytest.mark.parametrize("owners", [[1] * 5, [2, 0, 0, 2, 0], [1, 2, 0, 1, 2], [0, 1, 1, 2, 0]])
def test_frames_on_one_two_and_three_workers(client, owners):
    names = {"X": MANY, "y": "name", "sample_weight": "weight", "groups": "group"}
    check(client, classifier(subsample=0.7, **STOPS), owners, **names)


def test_ranking(client):
    check(client, ranker(**STOPS), [0, 1, 1, 2, 0], y="grade", qid="query")


def test_arrays_in_any_chunks_with_an_eval_set(client):
    X, y = TABLE[NUMBERS].to_numpy(), TABLE.y.to_numpy()
    evaluated = da.from_array(X[:90], (50, 3)), da.from_array(y[:90], 90)
    estimator = regressor(max_depth=7, **STOPS)
    chunked = da.from_array(X, ((100, 0, 350, 150), 2)), da.from_array(y, 77)
    found = on_dask.fit(client, clone(estimator), *chunked, np.float32(2), eval_set=[evaluated])
    assert_same_fit(found, estimator.fit(X, y, 2.0, eval_set=[(X[:90], y[:90])]))


def test_warm_start(client):
    estimator, arguments = regressor(warm_start=True), pick(spread(client, [0, 1, 1, 2, 0]), FEW)
    on_dask.fit(client, estimator, **arguments)
    on_dask.fit(client, estimator.set_params(n_estimators=4), **arguments)
    assert_same_fit(estimator, regressor(n_estimators=4).fit(**pick(TABLE, FEW)))


def test_two_fits_at_once(client):
    with ThreadPoolExecutor(2) as pool:
        fits = [
            pool.submit(check, client, regressor(n_estimators=8, max_depth=depth), [0, 1, 1, 2, 0])
            for depth in (2, 3)
        ]
    for fit in fits:
        fit.result()


def test_a_query_on_two_workers_is_an_error(client):
    frame = spread(client, [0, 1], ends=[0, 305, 600])
    with pytest.raises(ValueError, match="Query 30 has rows on more than one worker"):
        on_dask.fit(client, ranker(), **pick(frame, y="grade", qid="query"))


def wait_until_idle(client):
    """No worker is left waiting for the others, and no actor is left behind."""

    def is_busy(dask_worker):
        state = dask_worker.state
        return bool(state.executing or state.long_running or state.actors)

    deadline = time.monotonic() + 60
    while any(client.run(is_busy).values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_bad_target_on_one_worker_is_the_error(client, monkeypatch):
    placed, place = {}, on_dask.training.place  # the scheduler may move partitions this small
    monkeypatch.setattr(on_dask.training, "place", lambda *a: placed.update(place(*a)) or placed)
    frame = spread(client, [0, 1, 1, 2, 0], TABLE.assign(y=TABLE.y.mask(TABLE.index == 250)))
    with pytest.raises(ValueError, match=r"y must be finite.* is NaN") as caught:
        on_dask.fit(client, regressor(), **pick(frame))
    (filled,) = (sorted(own.keys() - {2}) for own in placed.values() if 3 in own)  # 2 is empty
    assert f"partitions, {filled}" in caught.value.__notes__[0]
    wait_until_idle(client)


def test_a_callbacks_exception_passes_through(client):
    def fail(state):
        raise KeyError("pruned")

    with pytest.raises(KeyError, match="pruned"):
        check(client, regressor(callbacks=[fail]), [0, 1, 1, 2, 0])
    wait_until_idle(client)


def test_a_silent_worker_times_out(client, tmp_path):
    def stall(state):
        while not (tmp_path / "go").exists():
            time.sleep(0.02)

    arguments = pick(spread(client, [0, 1, 1, 0, 1]))
    try:
        with pytest.raises(TimeoutError):
            on_dask.fit(client, regressor(callbacks=[stall]), **arguments, timeout=0.5)
    finally:
        (tmp_path / "go").touch()
    wait_until_idle(client)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": TABLE[NUMBERS]}, "X must be a Dask array or frame"),
        ({"y": dd.from_pandas(TABLE.y, npartitions=2)}, "3 partitions, but y has 2"),
        ({"y": None}, "y is None"),
        ({"qid": 1}, "qid is for GBRanker"),
        ({"eval_set": (1, 2)}, "eval_set must be a list"),
    ],
)
def test_bad_arguments(client, change, message):
    with pytest.raises(ValueError, match=message):
        on_dask.fit(client, regressor(), **pick(dd.from_pandas(TABLE, npartitions=3)) | change)


@pytest.mark.parametrize(
    ("estimator", "y", "methods"),
    [
        (regressor(), "y", ["predict"]),
        (regressor(loss="quantile", quantile=[0.5]), "y", ["predict"]),
        (classifier(), "flag", ["predict", "predict_proba", "decision_function"]),
        (classifier(), "name", ["predict", "predict_proba", "predict_raw"]),
        (classifier(), ["flag", "other_flag"], ["predict", "predict_proba"]),
    ],
)
def test_predict(client, estimator, y, methods):
    model, X = clone(estimator).fit(TABLE[NUMBERS], TABLE[y]), TABLE[NUMBERS]
    inputs = spread(client, [0, 1, 1, 2, 0])[NUMBERS], da.from_array(X.to_numpy(), (250, 2))
    for method in methods:
        expected = getattr(model, method)(X)
        for lazy in (on_dask.predict(client, model, each, method=method) for each in inputs):
            assert (lazy.dtype, lazy.shape[1:]) == (expected.dtype, expected.shape[1:])
            np.testing.assert_array_equal(client.compute(lazy).result(), expected, strict=True)


def test_predict_with_offsets(client):
    model, frame = regressor().fit(**pick(TABLE, FEW, offset="c")), spread(client, [0, 1, 1, 2, 0])
    for lazy, offset in ((frame.c, TABLE.c), (0, 0)):
        found = client.compute(on_dask.predict(client, model, frame[FEW], offset=lazy)).result()
        np.testing.assert_array_equal(found, model.predict(TABLE[FEW], offset=offset))
    with pytest.raises(ValueError, match="method must be one of"):
        on_dask.predict(client, model, frame[FEW], method="predict_proba")


def test_a_killed_worker_is_an_error_and_the_fit_resumes(client, tmp_path):
    workers, pids = sorted(client.nthreads()), client.run(os.getpid)
    victim, path, log = pids[workers[2]], tmp_path / "fit", tmp_path / "rounds"

    def kill(state):
        if state.round == 2:
            os.kill(victim, signal.SIGKILL)

    def note(state):
        with log.open("a") as file:
            file.write(f"{state.round} ")

    estimator = regressor(n_estimators=5, subsample=0.7)
    saving = clone(estimator).set_params(checkpoint=path, callbacks=[kill])
    with pytest.raises(RuntimeError, match="was lost during the fit"):
        on_dask.fit(client, saving, **pick(spread(client, [0, 1, 1, 2, 0]), MANY))
    client.wait_for_workers(3)
    wait_until_idle(client)
    saving.set_params(callbacks=[note])
    on_dask.fit(client, saving, **pick(spread(client, [1, 1, 0, 0, 1]), MANY))
    assert log.read_text().split() == ["3", "4"]
    assert_same_fit(saving, estimator.fit(**pick(TABLE, MANY)))
