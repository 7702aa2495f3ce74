"""The serving benchmark runs, and compares like with like."""

from time import perf_counter

import pytest
from numpy.testing import assert_allclose

from bench import serving
from bench.data import generate
from bench.libraries import LIBRARIES
from bench.libraries.interface import Task


@pytest.mark.parametrize("name", ["small", "categorical"])
def test_every_call_is_timed_beside_a_peer(name):
    pytest.importorskip("lightgbm")
    pytest.importorskip("pandas")
    rows = serving.measure(name, ["lightgbm"], serving.Settings(0.001, 1, 1, perf_counter))
    calls = ["predict 1", "predict 10", "predict 200"]
    for call in ("save", "save, sync", "load, predict 1"):
        calls += [f"{call}: text", f"{call}: fastest"]
    assert [row["Call"] for row in rows] == calls
    for row in rows:
        assert row["Speed"] == pytest.approx(row["lightgbm (ms)"] / row["gbgpu (ms)"])
    for text, fastest in zip(rows[3::2], rows[4::2], strict=True):
        assert fastest["gbgpu (ms)"] <= text["gbgpu (ms)"]
        assert fastest["lightgbm (ms)"] == text["lightgbm (ms)"]  # its only format


@pytest.mark.parametrize("name", ["gbgpu", "xgboost", "lightgbm", "catboost", "bonsai"])
def test_a_loaded_model_predicts_as_the_saved_one(name, tmp_path):
    pytest.importorskip(LIBRARIES[name].module)
    workload = serving.WORKLOADS["small"].scaled(0.001).with_rounds(3)
    split = generate(workload)
    fitted = LIBRARIES[name].fit(Task(workload, 1), split)
    assert fitted.storages
    for storage in fitted.storages:
        storage.save(path := str(tmp_path / storage.name))
        assert_allclose(storage.load(path)(split.test.X), fitted.predict(split.test.X))
