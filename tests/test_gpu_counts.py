"""The counts of `python -m bench.gpu_counts` do not rise, and each counter can fire.

Counts are not timings. The compiler's are in test_kernels_compile.py.
"""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from bench.gpu_counts.rounds import count_round, count_workload, scaled_down
from bench.workloads import WORKLOADS, Trees
from gbgpu.backends.cuda import driver, variants
from gbgpu.backends.cuda.occupancy import fitted
from gbgpu.backends.workspace import Workspace
from gbgpu.data import binning
from gbgpu.training import planning
from tests.helpers import base_data, classifier, regressor, saved, to_classes

pytest.importorskip("pandas")
counting = pytest.mark.emulated(counts_atomics=True)

UNSAMPLED = {"subsample": 1.0, "colsample_bynode": 1.0}
SAMPLED = {"subsample": 0.8, "colsample_bynode": 0.8}
# Few bins, because the emulator spends its time searching them.
TREES = Trees(depth=8, bins=8, min_child_weight=10.0)


@pytest.fixture(autouse=True)
def _gradients_of_16_bits(monkeypatch):
    monkeypatch.setattr(planning, "ALWAYS_WIDE_ROWS", 0)


def fit(X, y, backend="cuda", **params):
    sizes = {"n_estimators": 3, "learning_rate": 0.5, "max_depth": 1, "max_bin": 255}
    return regressor(backend, **sizes | UNSAMPLED | params).fit(X, y)


def counted(emulator, X, **params):
    model = fit(X, np.random.default_rng(0).normal(size=X.shape[0]), **params)
    return count_round(emulator.log, model)


@counting
@pytest.mark.parametrize(
    ("name", "rows", "features"), [("tall", 2000, 28), ("wide", 200, 150), ("multiclass", 500, 54)]
)
@pytest.mark.parametrize(
    ("keywords", "waits", "launches"),
    [(UNSAMPLED, 0, 46), (SAMPLED | {"eval_metric": "log_loss"}, 1, 50)],
    ids=["plain", "sampled, with a metric"],
)
def test_a_round_of_depth_8_keeps_to_its_counts(
    emulator, name, rows, features, keywords, waits, launches
):
    workload = replace(WORKLOADS[name], features=features, trees=TREES)
    counts = count_workload(emulator, scaled_down(workload, rows, **keywords))
    assert counts.waits == waits
    assert counts.launches <= launches
    assert (counts.changed_launches, counts.allocations, counts.uploads) == (0, 0, 0)
    assert counts.shared_atomics >= 2 * features * counts.histogram_rows > 0
    assert counts.bank_conflicts == 0


@counting
@pytest.mark.parametrize(("n_classes", "allocations"), [(2, 17), (4, 61)])
@pytest.mark.parametrize(("others", "waits"), [([], 1), (["log_loss"], 2)])
def test_auc_waits_once_for_all_classes(emulator, n_classes, allocations, others, waits):
    X, y = base_data(400)
    y = to_classes(y, n_classes)
    params = UNSAMPLED | {"n_estimators": 3, "max_depth": 2, "eval_metric": ["auc", *others]}
    on_gpu, on_cpu = (
        classifier(backend, **params).fit(X, y, eval_set=(X[::2], y[::2]))
        for backend in ("cuda", "numpy")
    )
    counts = count_round(emulator.log, on_gpu)
    assert (counts.waits, counts.uploads) == (waits, 0)
    assert counts.allocations <= allocations
    np.testing.assert_equal(on_gpu.evals_result_, on_cpu.evals_result_)


def bins_of(kind, n_rows, n_features):
    rows, features = np.indices((n_rows, n_features))
    return {
        "random": np.random.default_rng(0).integers(255, size=rows.shape),
        "constant": rows == 0,
        # These put a warp on one bank of a table laid out by feature, without and with padding.
        "multiples of 32": np.where(rows < 255, rows, rows % 8 * 32),
        "diagonals": np.where(rows < 255, rows, (rows - features) % 32),
    }[kind].astype(float)


@counting
@pytest.mark.parametrize("kind", ["random", "constant", "multiples of 32", "diagonals"])
@pytest.mark.parametrize(
    ("n_rows", "n_features", "added", "issued"),
    [
        (1024, 32, 32, 32),
        (1001, 28, 32, 32),
        (771, 3, 8, 8),
        (1283, 13, 16, 16),
        (301, 41, 48, 48),
        (5, 17, 24, 32),
        (1024, 24, 24, 32),
        (1001, 54, 56, 64),
    ],
)
def test_histograms_take_two_atomics_a_byte_of_each_used_word_and_no_bank_twice(
    emulator, kind, n_rows, n_features, added, issued
):
    counts = counted(emulator, bins_of(kind, n_rows, n_features))
    assert (counts.histogram_rows, counts.bank_conflicts) == (n_rows, 0)
    # In each tile, one warp may add zeros for three of its four steps of eight bins to a lane.
    past_the_end = 0 if n_rows == 1024 else -(-n_features // 32) * 3 * 8 * 32
    assert 2 * n_features * n_rows <= counts.shared_atomics <= 2 * (added * n_rows + past_the_end)
    # A warp's last instructions may also have lanes that are beyond the last row.
    last_warp = 0 if n_rows == 1024 else -(-n_features // 32) * 4 * 8 * 32
    assert counts.shared_atomics <= 32 * counts.shared_instructions
    assert 32 * counts.shared_instructions <= 2 * (issued * n_rows + last_warp)


@counting
@pytest.mark.parametrize(
    ("wide_rows", "min_samples_leaf", "atomics"), [(0, 1, 2), (0, 5, 3), (2000, 1, 4), (2000, 5, 5)]
)
def test_counted_rows_and_wide_gradients_take_more_atomics_and_no_bank_twice(
    emulator, monkeypatch, wide_rows, min_samples_leaf, atomics
):
    monkeypatch.setattr(planning, "ALWAYS_WIDE_ROWS", wide_rows)
    X, weights = bins_of("random", 1024, 32), 1.0 + np.arange(1024) % 2
    model = regressor("cuda", **UNSAMPLED, n_estimators=3, learning_rate=0.5, max_depth=1)
    model.set_params(min_samples_leaf=min_samples_leaf).fit(X, X[:, 0], weights)
    counts = count_round(emulator.log, model)
    assert (counts.shared_atomics, counts.bank_conflicts) == (atomics * X.size, 0)


@counting
def test_histograms_whose_rows_all_start_at_one_byte_have_conflicts(emulator, monkeypatch):
    text = variants.kernel_text

    def unrotated(*names):
        return text(*names).replace("turn = lane_index() / WORDS_PER_ROW", "turn = 0")

    monkeypatch.setattr(variants, "kernel_text", unrotated)
    counts = counted(emulator, bins_of("random", 1024, 32))
    # A warp's eight rows then share four banks.
    assert counts.bank_conflicts == counts.shared_atomics * 7 // 8 > 0


@counting
def test_a_round_that_waits_allocates_and_changes_an_argument_is_seen(emulator, monkeypatch):
    set_leaves, kept = Workspace.set_leaves, []

    def wasteful(workspace):
        set_leaves(workspace)
        workspace.read_progress()
        kept.append(workspace.backend.upload(np.zeros(1)))
        values = {"init_score": kept[0], "offsets": kept[0], "scores": kept[-1], "has_offsets": 0}
        workspace.backend._run("set_scores", 1, values | {"n_outputs": 1, "n_rows": 1})

    monkeypatch.setattr(Workspace, "set_leaves", wasteful)
    counts = counted(emulator, bins_of("random", 50, 2))
    assert (counts.waits, counts.allocations, counts.uploads, counts.changed_launches) == (1,) * 4


@counting
def test_a_common_sparse_column_takes_global_atomics_by_block_and_not_by_row(emulator):
    common, rare = np.ones((3000, 4)), sparse.eye_array(3000, 2000)
    counts = counted(emulator, sparse.hstack([common, rare], "csr"))
    blocks = max(e.blocks for e in emulator.log if e.name == "build_sparse_histograms")
    # Two channels, and one more cell for the node's totals, which each of 8 warps may add to.
    assert counts.global_atomics <= 2 * (rare.nnz + blocks * (4 + 8))


@pytest.mark.emulated(shared_bytes=64 * 1024)
@pytest.mark.parametrize("min_samples_leaf", [1, 5])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_kernels_that_do_the_work_of_others_give_the_model_of_the_cpu(
    emulator, monkeypatch, n_classes, min_samples_leaf
):
    """Offsets make the first score a search, whose gradients must not be sampled."""
    monkeypatch.setattr(binning, "PAGE_ROWS", 233)
    X, y = base_data(600, 5)
    params = SAMPLED | {"n_estimators": 2, "learning_rate": 0.5, "max_depth": 3}
    offset = X[:, 2:] if n_classes > 2 else X[:, 2]
    on_gpu, on_cpu = (
        classifier(backend, min_samples_leaf=min_samples_leaf, **params).fit(
            X, to_classes(y, n_classes), offset=offset
        )
        for backend in ("cuda", "numpy")
    )
    assert saved(on_gpu) == saved(on_cpu)
    assert emulator.count("launch", "sample_rows") == 0


@counting
@pytest.mark.parametrize("method", ["shap_values", "shap_interaction_values"])
def test_shap_is_one_launch_without_atomics_and_four_blocks_fit_at_depth_8(emulator, method):
    X = bins_of("random", 300, 10)
    model = fit(X, X.sum(axis=1), "numpy", n_estimators=1, max_depth=8).set_params(backend="cuda")
    assert model.trees_to_frame()["depth"].max() == 8
    getattr(model, method)(X[:1])  # the first use of a GPU tries it out
    emulator.reset()
    getattr(model, method)(X)
    (launch,) = (entry for entry in emulator.log if entry.kind == "launch")
    assert (emulator.count("read"), launch.atomics) == (1, (0, 0, 0, 0))
    assert 0 < 4 * (launch.shared_bytes + 1024) <= H100.resident_shared_bytes


H100 = driver.Limits(132, 227 * 1024, 2048, 228 * 1024)


@pytest.mark.parametrize(
    ("registers", "shared_bytes", "asked", "expected"),
    [
        (32, 0, 8 * 132, 8 * 132),
        (94, 0, 3 * 132, 2 * 132),  # 96 x 256 registers fit twice in 65,536
        (78, 0, 8 * 132, 6 * 132),  # and 80 x 256 three times
        (32, 100 * 1024, 3 * 132, 2 * 132),
        (94, 0, 200, 200),
    ],
)
def test_a_grid_is_whole_waves_of_the_blocks_that_fit(registers, shared_bytes, asked, expected):
    kernel = SimpleNamespace(num_regs=registers, max_threads_per_block=512, shared_size_bytes=0)
    launch = driver.Launch("", kernel, driver.Geometry(asked, 256, shared_bytes), ())
    assert fitted(launch, H100).geometry == driver.Geometry(expected, 256, shared_bytes)


@pytest.mark.emulated(registers=168)
def test_blocks_shrink_to_fit_a_compiler_that_takes_many_registers(emulator):
    X = bins_of("random", 2000, 3)
    models = [fit(X, X[:, 0], backend, max_depth=3) for backend in ("cuda", "numpy")]
    assert {entry.threads for entry in emulator.log if entry.name == "sum_leaves"} == {384}
    assert saved(models[0]) == saved(models[1])
