"""Bins that do not fit a device or the host give the same model, and memory comes back."""

import gc
import mmap
import pickle
import re
import shutil
import weakref
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import gbgpu
from gbgpu.backends.cpu import backend as cpu_backend
from gbgpu.backends.cpu import placement
from gbgpu.backends.cuda import driver, tuning
from gbgpu.backends.cuda.pager import Pager
from gbgpu.backends.cuda.placement import Placement
from gbgpu.backends.layout import Layout
from gbgpu.backends.pages import PageRequest, adopt_pages, bin_pages, take_rows
from gbgpu.backends.switch import choose_backend
from gbgpu.records.arrays import on_device, to_host
from gbgpu.records.data import Cuts, Page, Table
from tests.emulator import EmulatorError, streams
from tests.helpers import base_data, regressor, saved

N_FEATURES = 37  # two tiles, of 19 and 18 when lean
THRESHOLDS = np.array([-0.5, 0.0, 0.5])
CUTS = Cuts(
    np.arange(N_FEATURES),
    3 * np.arange(N_FEATURES + 1),
    np.tile(THRESHOLDS, N_FEATURES),
    np.zeros(3 * N_FEATURES, np.int64),
)


def data(is_sparse=False, n_rows=700, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, N_FEATURES)).astype(np.float32)
    X[:, 1] = rng.integers(5, size=n_rows)
    X *= rng.random(X.shape) < (0.05 if is_sparse else 1)
    y = X[:, [0, 18, 19, -1]].sum(axis=1) + X[:, 1] % 2 + 0.1 * rng.normal(size=n_rows)
    X[-3, -1] = np.nan
    return sparse.csr_array(X) if is_sparse else X, y


CASES = {
    "dense": {},
    "sparse": {"is_sparse": True},
    "sampled": {"subsample": 0.6, "colsample_bytree": 0.4},
    "categories": {"categorical_features": [1]},
    "best-first": {"max_leaves": 4, "min_samples_leaf": 5},
    "eval_set": {"evaluates": True},
    "sparse eval_set": {"evaluates": True, "is_sparse": True, "subsample": 0.6},
    "early stopping": {"early_stopping_rounds": 1},
    "sparse early stopping": {"early_stopping_rounds": 1, "is_sparse": True},
    "Dataset": {"as_dataset": True},
    "sparse Dataset": {"as_dataset": True, "is_sparse": True},
}


def outcome(backend, is_sparse=False, evaluates=False, as_dataset=False, **params):
    examples = data(is_sparse)
    if as_dataset:
        examples = [gbgpu.Dataset(*examples, max_bin=8, backend=backend)]
    eval_set = [data(is_sparse, 300, seed=1)] if evaluates else None
    model = regressor(backend, max_bin=8, **params).fit(*examples, eval_set=eval_set)
    return saved(model), getattr(model, "evals_result_", None)


def force_paging(monkeypatch, page_bytes, keeps_some=False):
    """Whatever room the device has."""
    layout = Layout(paged=True, piece_bytes=page_bytes, host_bytes=2**30)
    monkeypatch.setattr(Placement, "choose_layout", lambda self, need: layout)
    monkeypatch.setattr(Placement, "has_room", lambda self, need: False)
    room = 1.5 * page_bytes * keeps_some
    monkeypatch.setattr("gbgpu.backends.cuda.pager.less_spare", lambda free: room)


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(getattr(array, "obj", None), mmap.mmap)


@pytest.fixture(
    params=[
        pytest.param("cuda-emulated", marks=pytest.mark.emulated),
        pytest.param("cuda", marks=pytest.mark.cuda),
    ]
)
def gpu(request):
    if request.param == "cuda-emulated":
        request.getfixturevalue("emulator")
    return "cuda"


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_paging_does_not_change_the_model(gpu, monkeypatch, case):
    fetch, fetched = Pager._fetch, []
    monkeypatch.setattr(Pager, "_fetch", lambda *given: fetched.append(fetch(*given)))
    force_paging(monkeypatch, 2500 if case.get("is_sparse") else 10_000, keeps_some=True)
    assert outcome(gpu, **case) == outcome("numpy", **case)
    assert len(fetched) > 10


@pytest.mark.parametrize("on_disk", [False, True], ids=["lean", "mapped"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_lean_and_mapped_bins_do_not_change_the_model(monkeypatch, case, on_disk):
    expected, seen = outcome("numpy", **case), []
    binder = cpu_backend.CpuBackend.binder

    def watching(self, plan, buffers, pages):
        seen.extend(pages)
        return binder(self, plan, buffers, pages)

    layout = Layout(tile_width=19, piece_bytes=3000, host_bytes=0 if on_disk else 2**30)
    monkeypatch.setattr(cpu_backend.CpuBackend, "binder", watching)
    monkeypatch.setattr(cpu_backend.CpuBackend, "choose_layout", lambda self, need: layout)
    monkeypatch.setattr(cpu_backend.CpuBackend, "has_room", lambda self, need: False)
    assert outcome("numpy", **case) == expected
    for page in seen:
        assert page.columns.size == 0
        assert is_mapped(page.cells if case.get("is_sparse") else page.tiles) == on_disk


@pytest.mark.parametrize("n_features", [1, 2, 3, 4, 7, 32, 33, 65])
def test_lean_tiles_of_any_width_give_the_same_model(monkeypatch, n_features):
    X, _ = base_data(300, n_features)
    y = X[:, -1] + X[:, n_features // 2]
    expected = saved(regressor().fit(X, y))
    monkeypatch.setattr(placement, "FULL_SHARE", 0)
    assert saved(regressor().fit(X, y)) == expected


# A device that is really too small.

SMALL_DEVICE = 2**20


def fit_wide(backend, n_rows=3500, **params):
    """1.1 MB of bins."""
    X = np.random.default_rng(0).integers(3, size=(n_rows, 320), dtype=np.uint8)
    params = {"max_bin": 4, "max_depth": 2} | params
    return regressor(backend, **params).fit(X, X[:, 0] + 2.0 * X[:, -1])


def rounds_of(emulator):
    log = list(emulator.log)
    starts = [i for i, entry in enumerate(log) if entry.name == "compute_gradients"]
    starts = [i for i in starts if log[i - 1].name != "compute_gradients"]
    return [log[start:end] for start, end in pairwise(starts)]


@pytest.mark.emulated(memory_bytes=SMALL_DEVICE)
def test_bins_larger_than_the_device_fill_it_and_stream_the_rest(emulator, monkeypatch):
    monkeypatch.setenv("GBGPU_HOST_BYTES", "100000")  # so they come from disk, too
    model = fit_wide("cuda", n_estimators=3)
    monkeypatch.delenv("GBGPU_HOST_BYTES")
    assert saved(model) == saved(fit_wide("numpy", n_estimators=3))
    assert 0.8 * SMALL_DEVICE < emulator._machine.states[0].peak_bytes <= SMALL_DEVICE
    last = rounds_of(emulator)[-1]
    assert {entry.kind for entry in last} == {"launch", "upload", "synchronize"}
    uploads = [entry for entry in last if entry.kind == "upload"]
    assert {entry.name for entry in uploads} == {"overlapped"}
    assert sum(entry.n_bytes for entry in uploads) < 4 * 0.75 * 3500 * 320
    assert emulator.get_default_memory_pool().total_bytes() == 0


@pytest.mark.parametrize(("subsample", "passes"), [(1.0, 6), (0.5, 7)])
def test_only_kernels_that_read_bins_fetch_pages(emulator, monkeypatch, subsample, passes):
    force_paging(monkeypatch, 100 * 32)
    regressor("cuda", n_estimators=3, max_depth=3, subsample=subsample).fit(*base_data(400))
    copied = sum(entry.n_bytes for entry in rounds_of(emulator)[-1] if entry.kind == "upload")
    assert copied == passes * 400 * 32


@pytest.mark.emulated(memory_bytes=SMALL_DEVICE)
def test_memory_returns_after_each_fit_whether_or_not_it_works(emulator):
    pool = emulator.get_default_memory_pool()
    gc.disable()  # the memory must not wait for a collection
    try:
        for _ in range(2):
            with pytest.raises(MemoryError) as kept:
                regressor("cuda").fit(*base_data(50_000))
            needed, free = bytes_in(kept.value)
            assert needed > free
            assert free <= SMALL_DEVICE
            assert pool.total_bytes() == 0
            fit_wide("cuda", n_estimators=1, max_depth=1)
            assert pool.total_bytes() == 0
    finally:
        gc.enable()


def bytes_in(error):
    found = re.search(r"([\d,]+) bytes are needed, but ([\d,]+) are free", str(error))
    return [int(number.replace(",", "")) for number in found.groups()]


# Each wait.


def skip_on(monkeypatch, method, is_copy_stream):
    original = getattr(streams.Stream, method)

    def skipping(self, *arguments):
        is_current = self._timeline is self._machine.states[0].stream
        return None if is_current != is_copy_stream else original(self, *arguments)

    monkeypatch.setattr(streams.Stream, method, skipping)


def fetch_pages(emulator, n_pages):
    """Then drops the pager with copies under way, as Ctrl-C does."""
    pages = {i: {"tiles": np.full((1, 4, 32), i, np.uint8)} for i in range(n_pages)}
    pager = Pager(driver.Driver(0), pages, 1)
    for page in pages:
        pager.fetching(page, lambda bins: bins["tiles"].sum)()
    del pager
    emulator.cuda.get_current_stream().synchronize()


@pytest.mark.parametrize(
    ("remove", "fault"),
    [
        (lambda patch: skip_on(patch, "wait_event", False), r"makes kernel \w+ wait"),
        (lambda patch: skip_on(patch, "wait_event", True), "makes an upload wait"),
        (
            lambda patch: patch.setattr(streams.Event, "synchronize", lambda self: None),
            "pinned memory",
        ),
    ],
    ids=["kernel for copy", "copy for slot", "host for pinned buffer"],
)
def test_a_fit_needs_each_wait(emulator, monkeypatch, remove, fault):
    force_paging(monkeypatch, 100 * 32)
    remove(monkeypatch)
    with pytest.raises(EmulatorError, match=fault):
        regressor("cuda").fit(*base_data(400))


@pytest.mark.parametrize("n_pages", [2, 3], ids=["fresh from the pool", "read by a kernel"])
def test_a_slot_must_not_be_overwritten_in_use(emulator, monkeypatch, n_pages):
    fetch_pages(emulator, n_pages)
    real = [driver.Driver.mark] * 2 * (n_pages > 2)  # for the slots' first use only

    def mark(self):
        return real.pop()(self) if real else emulator.cuda.Event()

    monkeypatch.setattr(driver.Driver, "mark", mark)
    with pytest.raises(EmulatorError, match="makes an upload wait"):
        fetch_pages(emulator, n_pages)


def test_pinned_buffers_outlive_their_copies(emulator, monkeypatch):
    fetch_pages(emulator, 2)
    skip_on(monkeypatch, "synchronize", True)
    with pytest.raises(EmulatorError, match="pinned memory"):
        fetch_pages(emulator, 2)


# Making pages.


def expected_bins(X):
    X = X.toarray() if sparse.issparse(X) else X
    return np.where(np.isnan(X), 0, 1 + np.searchsorted(THRESHOLDS, X))


def bins_of(pages):
    parts = []
    for page in pages:
        if page.cells is None:
            bins = np.hstack(to_host(page.tiles))[:, :N_FEATURES]
            assert page.columns is None or (bins == page.columns.T).all()
        else:
            bins, cells = np.tile(CUTS.zero_ranks, (page.n_rows, 1)), to_host(page.cells)
            rows = np.arange(page.n_rows).repeat(np.diff(to_host(page.row_starts)))
            bins[rows, cells // 5] = cells % 5
        assert len(bins) == page.n_rows
        parts.append(bins)
    return np.vstack(parts)


def binned(name, X, reserved_bytes=0, streamed=False):
    backend = choose_backend(name, 1)
    request = PageRequest([X.shape[0]], sparse.issparse(X), streamed, reserved_bytes)
    with backend.running():
        return bin_pages(backend, [Table((X,))], CUTS, request)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_tables_of_any_kind_make_one_page_for_each_run(backend, is_sparse):
    X, alive = data(True)[0], []

    def table(index, rows):
        assert not any(each() for each in alive)
        block = X[rows].astype([np.float32, np.float64][index % 2])
        if not is_sparse and index % 3:
            block = block.toarray()
            block = driver.adopt(block) if backend == "cuda" and index % 3 == 2 else block
        alive.append(weakref.ref(block))
        return Table((block,))

    edges = [0, 1, 2, 2, 90, 300, 500, 501, 700]
    tables = (table(i, slice(*ends)) for i, ends in enumerate(pairwise(edges)))
    chosen = choose_backend(backend, 1)
    with chosen.running():
        pages = bin_pages(chosen, tables, CUTS, PageRequest([300, 200, 200], is_sparse, True, 0))
        assert bin_pages(chosen, [], CUTS, PageRequest([], is_sparse, True, 0)) == []
        assert adopt_pages(chosen, [], 0) == take_rows(chosen, [], np.zeros(0, bool), 0) == []
    assert [page.n_rows for page in pages] == [300, 200, 200]
    assert [page.has_missing.sum() for page in pages] == [0, 0, 1]
    assert all(chosen.holds(page) and (page.cells is not None) == is_sparse for page in pages)
    assert_array_equal(bins_of(pages), expected_bins(X))


@pytest.mark.parametrize("runs", [[699], [701], [300, 400]])
def test_tables_must_match_the_runs(runs):
    backend = choose_backend("numpy", 1)
    with backend.running(), pytest.raises(ValueError, match="were expected"):
        bin_pages(backend, [Table((data()[0],))], CUTS, PageRequest(runs, False, False, 0))


@pytest.mark.parametrize(
    ("free", "reserved", "streamed", "row_bytes", "mapped"),
    [
        (4 * 700 * 101, 0, False, 64 + 37, False),
        (4 * 700 * 101 - 1, 0, False, 38, False),
        (10**6, 0, True, 38, False),
        (10**6, 10**6 - 700 * 38, False, 38, False),
        (10**6, 10**6 - 700 * 38 + 1, False, 38, True),
    ],
)
def test_the_cpu_layout_follows_free_memory(
    monkeypatch, free, reserved, streamed, row_bytes, mapped
):
    monkeypatch.setenv("GBGPU_HOST_BYTES", str(free))
    monkeypatch.setattr(placement, "STREAMED_FULL_BYTES", 1000)
    X = data()[0]
    (page,) = binned("numpy", X, reserved, streamed)
    assert page.tiles.nbytes + getattr(page.columns, "nbytes", 0) == 700 * row_bytes
    assert is_mapped(page.tiles) == mapped
    assert_array_equal(bins_of([page]), expected_bins(X))


@pytest.mark.emulated(memory_bytes=SMALL_DEVICE, devices=2)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_pages_convert_between_any_two_layouts(emulator, monkeypatch, is_sparse):
    X, flags = data(is_sparse)[0], np.arange(700) % 300 < 100
    monkeypatch.setattr(placement, "PIECE_BYTES", 3000)
    # The backend, the host's free bytes and the reserve.
    places = {
        "full": ("numpy", 10**9, 0),
        "lean": ("numpy", 50_000, 0),
        "mapped": ("numpy", 100, 0),
        "resident": ("cuda:0", 10**9, 0),
        "second GPU": ("cuda:1", 10**9, 0),
        "paged": ("cuda:0", 10**9, SMALL_DEVICE - 20_000),
        "paged from disk": ("cuda:0", 100, SMALL_DEVICE - 20_000),
    }
    for source in places.values():
        for target, (name, free, reserved) in places.items():
            monkeypatch.setenv("GBGPU_HOST_BYTES", str(source[1]))
            pages = binned(source[0], X, source[2])
            monkeypatch.setenv("GBGPU_HOST_BYTES", str(free))
            backend = choose_backend(name, 1)
            with backend.running():
                pages = adopt_pages(backend, pages, reserved)
                taken = take_rows(backend, pages, flags, 0)
            if target in ("full", "resident", "second GPU"):
                assert all(map(backend.holds, pages))
            elif not is_sparse:
                assert not any(on_device(page.tiles) for page in pages)
            with driver.device_of(pages[0].bins):
                assert_array_equal(bins_of(pages), expected_bins(X))
            assert_array_equal(bins_of(taken), expected_bins(X)[flags])
            assert any(page.has_missing[-1] for page in pages)
            del pages, taken


@pytest.mark.emulated(memory_bytes=SMALL_DEVICE)
def test_kept_pages_leave_the_device_when_a_fit_needs_the_room(emulator):
    X = data(n_rows=8000)[0]
    kept, backend = binned("cuda", X), choose_backend("cuda", 1)
    assert on_device(kept[0].tiles)
    with backend.running():
        pages = adopt_pages(backend, kept, 3 * SMALL_DEVICE // 4)
    assert emulator.get_default_memory_pool().used_bytes() == 0
    assert_array_equal(bins_of(pages), expected_bins(X))
    assert_array_equal(bins_of(kept), expected_bins(X))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_pickle_of_paged_or_mapped_bins_trains_anywhere(emulator, monkeypatch, is_sparse):
    X, y = data(is_sparse)
    with monkeypatch.context() as patch:
        force_paging(patch, 4000)
        patch.setattr(placement, "free_host_bytes", lambda: 10**5)
        datasets = [gbgpu.Dataset(X, y, max_bin=8, backend=name) for name in ("cuda", "numpy")]
    for dataset in datasets:
        for name in ("numpy", "cuda"):
            model = regressor(name, max_bin=8).fit(pickle.loads(pickle.dumps(dataset)))
            assert saved(model) == saved(regressor(max_bin=8).fit(X, y))


def test_rows_beyond_two_billion_cells_are_binned_in_place():
    X, n_rows = data()[0], 2**26 + 700
    tiles = np.zeros((2, n_rows, 19), np.uint8)  # memory that is never touched costs nothing
    page, backend = Page(n_rows, np.zeros(N_FEATURES, bool), tiles), choose_backend("numpy", 1)
    with backend.running():
        backend.bin(Table((X,)), CUTS, page, n_rows - 700, 2**20)
    assert_array_equal(np.hstack(tiles[:, -700:])[:, :N_FEATURES], expected_bins(X))


# When nothing can work.


@pytest.mark.parametrize("name", ["numpy", "cuda"])
def test_a_reserve_that_cannot_be_met_is_refused_before_any_work(emulator, monkeypatch, name):
    monkeypatch.setenv("GBGPU_HOST_BYTES", str(SMALL_DEVICE))
    emulator.settings.memory_bytes = SMALL_DEVICE
    with pytest.raises(MemoryError) as kept:
        binned(name, data()[0], 2 * SMALL_DEVICE)
    needed, free = bytes_in(kept.value)
    assert (needed >= 2 * SMALL_DEVICE, free) == (True, SMALL_DEVICE)
    assert emulator.count("launch", "bin_rows") == 0


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_full_disk_is_a_memory_error(monkeypatch, is_sparse):
    monkeypatch.setenv("GBGPU_HOST_BYTES", "100")
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    with pytest.raises(MemoryError, match="TMPDIR") as kept:
        binned("numpy", data(is_sparse)[0])
    assert bytes_in(kept.value)[1] == 1000


def test_a_limit_on_host_memory_must_be_a_number(monkeypatch):
    monkeypatch.setenv("GBGPU_HOST_BYTES", "4G")
    with pytest.raises(ValueError, match=r"GBGPU_HOST_BYTES .* '4G'"):
        regressor().fit(*base_data())


# Prediction.


@pytest.mark.parametrize("is_sparse", [False, True])
def test_prediction_works_in_bounded_chunks(emulator, monkeypatch, is_sparse):
    X, y = data(is_sparse, 8000)
    offset = np.arange(8000.0)
    model = regressor().fit(X, y + offset, offset=offset)
    expected = model.predict(X, offset=offset)
    monkeypatch.setattr(cpu_backend, "CHUNK_BYTES", 2**14)
    assert_array_equal(model.predict(X, offset=offset), expected)

    model.set_params(backend="cuda").predict(X[:1], offset=0)
    emulator.settings.memory_bytes = 2**16
    with pytest.raises(MemoryError, match="bytes are needed"):
        model.predict(X, offset=offset)
    monkeypatch.setattr(tuning, "CHUNK_BYTES", 2**14)
    assert_array_equal(model.predict(X, offset=offset), expected)


def test_only_a_small_prediction_leaves_memory_in_the_pool(emulator, monkeypatch):
    monkeypatch.setattr(tuning, "POOLED_BYTES", 2**15)
    X, y = data()
    model, pool = regressor().fit(X, y), emulator.get_default_memory_pool()
    model.set_params(backend="cuda").predict(X[:5])
    forest_bytes = pool.used_bytes()
    assert pool.free_bytes() > 0
    model.predict(X)
    assert pool.total_bytes() == forest_bytes
    del model
    assert pool.used_bytes() == 0
