"""A model stays on the device between calls, and leaves it with the model."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gbgpu.backends.columns import COLUMN
from gbgpu.backends.cuda import driver, residence
from tests.emulator.ordering import Timeline
from tests.helpers import base_data, regressor

X, Y = base_data(300)
every_method = pytest.mark.parametrize(
    "method", ["predict", "shap_values", "shap_interaction_values"]
)


@pytest.fixture(autouse=True)
def _no_collections():
    """Memory must not wait for one."""
    gc.disable()
    yield
    gc.enable()


def fitted(backend="cuda"):
    return regressor(n_estimators=3, max_depth=4).fit(X, Y).set_params(backend=backend)


def used_bytes(emulator, device=0):
    with emulator.cuda.Device(device):
        return emulator.get_default_memory_pool().used_bytes()


def uploads(emulator, call, rows):
    """The bytes of each that the call makes."""
    emulator.reset()
    call(rows)
    return [entry.n_bytes for entry in emulator.log if entry.kind == "upload"]


@every_method
def test_a_second_call_uploads_only_where_its_columns_are_and_waits_once(emulator, method):
    model, rows = fitted(), emulator.asarray(X)
    n_used = np.count_nonzero(model.feature_importances_)
    assert len(uploads(emulator, getattr(model, method), rows)) > 5
    assert uploads(emulator, getattr(model, method), rows) == [n_used * COLUMN.itemsize]
    assert emulator.count("synchronize") + emulator.count("read") == 1


@every_method
def test_device_memory_goes_with_the_model_or_its_next_fit(emulator, method):
    model = fitted()
    getattr(model, method)(X)
    assert used_bytes(emulator) > 0
    model.set_params(warm_start=True, n_estimators=5).fit(X, Y)
    assert used_bytes(emulator) == 0
    getattr(model, method)(X)
    assert used_bytes(emulator) > 0
    del model
    assert used_bytes(emulator) == 0


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda one: pickle.loads(pickle.dumps(one))])
def test_a_copy_takes_nothing_from_the_device(emulator, duplicate):
    model = fitted()
    expected = model.predict(X), model.shap_values(X)
    emulator.reset()
    other = duplicate(model)
    del model
    assert (emulator.log, used_bytes(emulator)) == ([], 0)
    np.testing.assert_equal((other.predict(X), other.shap_values(X)), expected)


def test_stages_leave_nothing_on_the_device(emulator):
    assert [used_bytes(emulator) for _ in fitted().staged_predict(X)] == [0] * 3


@pytest.mark.emulated(devices=2)
def test_each_device_has_its_own_copy(emulator):
    model, expected = fitted(), fitted("numpy").predict(X)
    for device in (0, 1, 0):
        assert_array_equal(model.set_params(backend=f"cuda:{device}").predict(X), expected)
    assert used_bytes(emulator, 0) == used_bytes(emulator, 1) > 0


def test_layouts_have_their_own_keys_and_only_a_few_are_kept(emulator, monkeypatch):
    monkeypatch.setattr(residence, "_MAX_PARTS", 3)
    model, on_cpu, used = fitted(), fitted("numpy"), []
    for dtype in (np.float64, np.float32, np.int32, np.int64) * 2:
        rows = np.nan_to_num(2 * X).astype(dtype)
        assert_array_equal(model.predict(rows), on_cpu.predict(rows))
        used.append(used_bytes(emulator))
    assert used[0] < used[1]
    assert set(used[1:]) == {used[1]}


@every_method
def test_another_stream_may_start_before_the_first_call_has_launched(emulator, monkeypatch, method):
    """The emulator raises if two streams use an array in no certain order."""
    call, rows = getattr(fitted(), method), [emulator.asarray(X) for _ in range(2)]
    fitted().predict(X)  # the first use of a GPU tries it out
    launch, state, found = driver.Launch.__call__, emulator._machine.states[0], []

    def overtaken(self):
        monkeypatch.setattr(driver.Launch, "__call__", launch)
        own, state.stream = state.stream, Timeline()
        found.append(call(rows[1]).get())
        state.stream = own
        launch(self)

    monkeypatch.setattr(driver.Launch, "__call__", overtaken)
    found.append(call(rows[0]).get())
    np.testing.assert_equal(found, [getattr(fitted("numpy"), method)(X)] * 2)


def test_a_call_that_uploads_nothing_still_waits_for_its_kernel(emulator):
    model, rows = regressor().fit(X, 0 * Y).set_params(backend="cuda"), emulator.asarray(X)
    model.predict(rows)
    assert uploads(emulator, model.predict, rows) == []
    assert emulator.log[-1].kind == "synchronize"


def test_threads_share_one_copy(emulator):
    alone, model = fitted(), fitted()
    expected = alone.predict(X)
    one_copy = used_bytes(emulator)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(model.predict, [X] * 8):
            assert_array_equal(found, expected)
    assert used_bytes(emulator) == 2 * one_copy
